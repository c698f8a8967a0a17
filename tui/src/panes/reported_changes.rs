//! The part of the Changes pane for an agent that was not confined: what its tool calls say they changed.

use serde_json::Value;
use verbatim_format::text::{count, shorten};
use verbatim_format::{ReadError, Status};
use verbatim_inspect::view::View;
use verbatim_providers::parse_json;

use super::changes::{Extent, MAX_SHOWN, diff, note_if_cut};
use crate::document::Document;
use crate::keys::{Action, Direction};
use crate::state::checks::Checks;
use crate::state::labels::outcome_tone;
use crate::state::row::{Part, RowId};
use crate::styled::{Line, Tone};

const MAX_LETTERS: usize = 20_000;
/// The arguments in which tools commonly take a file's text, a patch or a command.
const TEXT_KEYS: [&str; 5] = ["content", "patch", "input", "command", "cmd"];

pub fn add(document: &mut Document, checks: &Checks, view: &mut View, last: u64) -> Result<(), ReadError> {
    let caveat =
        "Verbatim did not see this agent's files. These are its calls that name a change; it may have made more.";
    document.paragraph(Tone::Faint, caveat);
    let Some(findings) = checks.current_findings() else {
        document.gap();
        document.paragraph(Tone::Faint, "They come with the audit, which has no result yet.");
        return Ok(());
    };
    let (so_far, later) = findings.changes.split_at(findings.changes.partition_point(|(row, _)| row.step <= last));
    for (row, paths) in so_far.iter().rev().take(MAX_SHOWN) {
        describe(document, view, *row, paths)?;
    }
    note_if_cut(document, so_far.len());
    if let Some((next, _)) = later.first() {
        let end = Action::Edge(Direction::Forward).key();
        document.gap();
        let words = format!("{} after this step. {end} goes to the end.", count(later.len() as u64, "such call"));
        document.paragraph(Tone::Plain, &words);
        document.link(*next);
    } else if so_far.is_empty() {
        document.gap();
        document.paragraph(Tone::Plain, "No call names a change.");
    }
    Ok(())
}

fn describe(document: &mut Document, view: &mut View, row: RowId, paths: &[String]) -> Result<(), ReadError> {
    let step = view.describe(row.step)?;
    let (tool, outcome, arguments) = match row.part {
        Part::Call(position) if let Some(call) = step.sub.get(position) => {
            (&call.target, call.outcome, call.arguments.to_string())
        }
        _ => (&step.target, step.outcome, view.tool_arguments(&view.journal().step(row.step)?)?),
    };
    document.gap();
    let proof = Line::of(Tone::Bad, if step.proven { "" } else { "UNPROVEN " });
    let title = format!("{}, by {tool} at step {}", paths.join(", "), row.step);
    document.item(proof.and(Tone::Accent, "reported  "), Tone::Strong, &title);
    document.link(row);
    if outcome != Some(Status::Ok) {
        document.field("outcome", outcome_tone(outcome), Status::name(outcome));
    }
    let value: Value = parse_json(arguments.as_bytes()).unwrap_or_default();
    let text = |key: &str| value[key].as_str().map(|text| shorten(text, MAX_LETTERS));
    match (text("old_string"), text("new_string")) {
        (Some(before), Some(now)) => diff(document, &before, &now, Extent::Fragment),
        _ => {
            let whole = || shorten(value.as_str().unwrap_or(&arguments), MAX_LETTERS);
            document.quote(Tone::Plain, &TEXT_KEYS.into_iter().find_map(text).unwrap_or_else(whole));
        }
    }
    Ok(())
}
