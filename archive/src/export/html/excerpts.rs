//! The start of each text that a step sent or received, under a label.

use verbatim_format::{Body, Journal, Kind, ReadError, Step};
use verbatim_inspect::view::{self, Description, View};
use verbatim_providers::{Block, Role};

pub const MAX_CHARACTERS: usize = 2000;
const MAX_EXCERPTS: usize = 50;

pub type Excerpts = Vec<(&'static str, String)>;

fn start_of(journal: &Journal, parts: &[Body], encoding: String) -> Result<String, ReadError> {
    // Enough for more letters than are shown, so that a cut is marked.
    const BYTES: usize = 4 * MAX_CHARACTERS + 4;
    let mut bytes = Vec::new();
    for part in parts {
        if bytes.len() < BYTES {
            bytes.extend(journal.read_part_marked(*part, 0, (BYTES - bytes.len()) as u64)?);
        }
    }
    let size = view::byte_size(parts.iter().map(|part| journal.size(*part)).fold(0, u64::saturating_add));
    Ok(match str::from_utf8(&bytes) {
        _ if !encoding.is_empty() && !bytes.is_empty() => format!("({size}, encoded as {encoding})"),
        Err(error) if error.error_len().is_some() => format!("({size} that are not text)"),
        _ => String::from_utf8_lossy(&bytes).into(),
    })
}

/// Gives each new text its own excerpt, so that a long one cannot push the others out. What has a row of its own is
/// left out.
fn new_input(view: &mut View, step: &Step, described: &Description) -> Result<Excerpts, ReadError> {
    let Some(news) = view.new_messages(step)? else {
        return Ok(vec![("Sent", start_of(view.journal(), &[step.intent.call.data], view.request_encoding(step)?)?)]);
    };
    let mut excerpts = Vec::new();
    for message in news.messages {
        let label = if message.role == Role::System { "Instructions" } else { "Newly told" };
        excerpts.extend(message.blocks.into_iter().filter_map(|block| match block {
            Block::Text(text) if !described.prompts.contains(&text) => Some((label, text)),
            Block::ToolResult(result) => Some(("Given a result", result.content)),
            _ => None,
        }));
    }
    excerpts.truncate(MAX_EXCERPTS / 2);
    Ok(excerpts)
}

pub fn of(view: &mut View, described: &Description) -> Result<Excerpts, ReadError> {
    let journal = view.journal();
    let step = journal.step(described.step)?;
    if let Some(invocation) = &described.invocation {
        return Ok(vec![
            ("Command", format!("{} {}", described.target, invocation.line())),
            ("In", invocation.cwd.clone()),
        ]);
    }
    if described.kind == Kind::Sandbox
        && let Some(sandbox) = view.sandbox(&step)?
    {
        return Ok(sandbox.sections().into_iter().map(|section| (section.heading, section.lines.join("\n"))).collect());
    }
    let Some(model) = described.model.as_ref().filter(|_| described.unsent.is_empty()) else {
        let sent = start_of(journal, &[step.intent.call.data], view.request_encoding(&step)?)?;
        let received = start_of(journal, &View::response_parts(&step), view.response_encoding(&step)?)?;
        let target = if described.target.chars().count() > 60 { described.target.clone() } else { String::new() };
        return Ok(match described.kind {
            Kind::Tool => vec![("Arguments", sent), ("Result", received)],
            Kind::User => vec![("Told", sent), ("Asked", received)],
            Kind::Snapshot => Vec::new(),
            _ if !described.unsent.is_empty() => vec![("Target", target), ("Was about to send", sent)],
            _ => vec![("Target", target), ("Sent", sent), ("Received", received)],
        });
    };
    let mut excerpts = new_input(view, &step, described)?;
    excerpts.extend([("Reasoning", model.reasoning.clone()), ("Said", model.text.clone())]);
    excerpts.extend(model.tool_calls.iter().map(|call| ("Asked for", format!("{} {}", call.name, call.arguments))));
    excerpts.extend(
        model.cut_tool_calls.iter().map(|call| ("Cut short in a call", format!("{} {}", call.name, call.arguments))),
    );
    excerpts.extend(
        model.provider_tools.iter().map(|tool| ("Ran at the provider", format!("{} {}", tool.name, tool.text))),
    );
    excerpts.truncate(MAX_EXCERPTS);
    Ok(excerpts)
}
