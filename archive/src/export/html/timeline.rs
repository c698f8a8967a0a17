//! The steps in order, each of which opens to show the start of its bodies.

use std::collections::HashSet;

use maud::{Markup, html};
use verbatim_audit::Report;
use verbatim_format::text::{count, inert, shorten};
use verbatim_format::{Body, Journal, Kind, Outline, ReadError, Status, Step};
use verbatim_inspect::view::{self, Description, Tree, View};
use verbatim_providers::Block;

use super::recorded;

/// At most this many commands are shown, as many other successful steps, and as many of the rest. Steps that findings
/// name are always shown.
const MAX_STEPS: u64 = 1500;
const MAX_CHARACTERS: usize = 2000;
const MAX_DEPTH: usize = 6;

pub fn section(journal: &Journal, audit: &Report, named: &HashSet<u64>) -> Markup {
    let outlines = (1..=journal.step_count()).filter_map(|step| journal.outline(step));
    let length = outlines.map(|outline| outline.ended.unwrap_or(0).max(outline.began)).fold(1, u64::max);
    let mut view = View::new(journal);
    let mut rows = Vec::new();
    let mut seen = [0; 3];
    let mut routine = 0;
    let mut left_out = 0;
    for (outline, depth) in Tree::new(journal) {
        if !named.contains(&outline.step) {
            // An import keeps many records that say nothing of what the agent did.
            if view::is_noise(journal, &outline) || outline.kind == Kind::Unrecognised {
                routine += 1;
                continue;
            }
            let group = if outline.kind == Kind::Command { 2 } else { usize::from(outline.status == Some(Status::Ok)) };
            let seen = &mut seen[group];
            *seen += 1;
            if *seen > MAX_STEPS {
                left_out += 1;
                continue;
            }
        }
        rows.push(row(&mut view, audit, &outline, depth, length).unwrap_or_else(|error| {
            html! { p.unreadable id={ "step-" (outline.step) } { "Step " (outline.step) " cannot be shown: " (recorded(&error.to_string())) } }
        }));
    }
    html! {
        section id="timeline" {
            h2 { "Timeline" }
            p.aside {
                "Open a step to see the start of what it sent and received."
                @if routine > 0 { " Not shown: " (count(routine, "routine or unrecognised step")) "." }
                @if left_out > 0 { " " b { "The session is long, so " (count(left_out, "later step")) " did not fit." } }
                " " code { "verbatim log" } " has everything."
            }
            div.steps { @for row in rows { (row) } }
        }
    }
}

fn tone(outcome: Option<Status>) -> &'static str {
    match outcome {
        Some(Status::Ok) => "plain",
        Some(Status::Denied | Status::Error) => "bad",
        Some(Status::Incomplete) | None => "unsure",
    }
}

fn row(view: &mut View, audit: &Report, outline: &Outline, depth: usize, length: u64) -> Result<Markup, ReadError> {
    let step = view.describe(outline.step)?;
    let excerpts = excerpts(view, &step)?;
    let share = |microseconds: u64| format!("{:.2}%", 100.0 * microseconds as f64 / length as f64);
    let bar =
        format!("left:min({},calc(100% - 2px));width:{}", share(outline.began), share(step.duration_us.unwrap_or(0)));
    let ruling = audit.ruling(step.step);
    Ok(html! {
        details id={ "step-" (step.step) } class=(tone(step.outcome)) open[step.outcome == Some(Status::Denied)] {
            summary {
                span.number { (step.step) }
                span.what style={ "--depth:" (depth.min(MAX_DEPTH)) } {
                    @if !step.proven { span.tag.bad { "unproven" } " " }
                    b { (step.kind.into_str()) } " " bdi { (step.headline(120)) }
                }
                span.outcome { (step.result()) }
                span.took { (step.duration_us.map(view::duration).unwrap_or_default()) }
                span.track { span.bar style=(bar) {} }
            }
            dl.facts {
                dt { "By" }
                dd {
                    (recorded(&step.component)) ", at " (step.began)
                    @if step.inherited { ", inherited from the parent session" }
                    @if step.erased { ", partly erased" }
                }
                @if let Some(message) = step.explanation() { dt { "Cause" } dd { (recorded(message)) } }
                @if let Some(ruling) = ruling { dt { "Audit" } dd { (ruling.decision.into_str()) ": " (recorded(&ruling.rule)) } }
                @if let Some(path) = &step.facts.real_path { dt { "On the host" } dd { code { (recorded(path)) } } }
                @for secret in &step.facts.secrets { dt { "Secret sent" } dd { (recorded(secret)) } }
                @if let Some(masks) = step.facts.masks_summary() { dt { "Masked" } dd { (masks) } }
                @if let Some(usage) = step.model.as_ref().and_then(|model| model.usage) {
                    dt { "Tokens" } dd { (view::token_counts(usage)) }
                }
                @for (label, text) in excerpts.iter().filter(|(_, text)| !text.is_empty()) {
                    dt { (label) } dd { pre { (inert(&shorten(text, MAX_CHARACTERS))) } }
                }
            }
        }
    })
}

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

fn new_input_text(view: &mut View, step: &Step) -> Result<String, ReadError> {
    let blocks = view.new_messages(step)?.into_iter().flat_map(|news| news.messages).flat_map(|message| message.blocks);
    let texts = blocks.filter_map(|block| match block {
        Block::Text(text) => Some(text),
        Block::ToolResult(result) => Some(result.content),
        Block::ToolCall(_) | Block::Opaque(_) => None,
    });
    Ok(texts.collect::<Vec<_>>().join("\n\n"))
}

fn excerpts(view: &mut View, described: &Description) -> Result<Vec<(&'static str, String)>, ReadError> {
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
    let mut excerpts = vec![
        ("Newly told", new_input_text(view, &step)?),
        ("Reasoning", model.reasoning.clone()),
        ("Said", model.text.clone()),
    ];
    excerpts.extend(model.tool_calls.iter().map(|call| ("Asked for", format!("{} {}", call.name, call.arguments))));
    excerpts.extend(
        model.cut_tool_calls.iter().map(|call| ("Cut short in a call", format!("{} {}", call.name, call.arguments))),
    );
    excerpts.extend(
        model.provider_tools.iter().map(|tool| ("Ran at the provider", format!("{} {}", tool.name, tool.text))),
    );
    excerpts.extend(
        described
            .sub
            .iter()
            .filter_map(|sub| Some(("Reported result", format!("{}: {}", sub.target, sub.result.as_ref()?)))),
    );
    excerpts.truncate(50);
    Ok(excerpts)
}
