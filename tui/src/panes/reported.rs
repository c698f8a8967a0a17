//! The Call pane for a prompt or a tool call that is known only from a process's model traffic.

use verbatim_inspect::view::{Description, ReportedCall};

use super::call::{cause_fields, unproven_field};
use crate::document::Document;
use crate::state::checks::Checks;
use crate::state::labels::outcome_tone;
use crate::state::row::RowId;
use crate::styled::{Line, Tone};

pub fn prompt(step: &Description, text: &str, checks: &Checks) -> Document {
    let mut document = Document::default();
    unproven_field(&mut document, step, checks);
    document.item(Line::of(Tone::Accent, "user      "), Tone::Strong, "asks");
    let by = format!("by the agent, in its request at step {}, {} UTC", step.step, step.began.to_seconds());
    document.field("reported", Tone::Plain, &by);
    document.gap();
    document.quote(Tone::Plain, text);
    document
}

pub fn call(step: &Description, call: &ReportedCall, row: RowId, checks: &Checks) -> Document {
    let mut document = Document::default();
    unproven_field(&mut document, step, checks);
    let name = if call.target.is_empty() { &format!("result of the earlier call {}", call.id) } else { &call.target };
    document.item(Line::of(Tone::Accent, "tool      "), Tone::Strong, name);
    let outcome = match call.outcome {
        None if checks.expects_more() => "none yet",
        None => "unknown: no result was sent to the model, so the call may or may not have run",
        Some(_) => &call.result_summary(),
    };
    document.field("outcome", outcome_tone(call.outcome), outcome);
    cause_fields(&mut document, checks, row);
    let place = call.result_step.map(|step| format!(", in its request at step {step}")).unwrap_or_default();
    document.field("reported", Tone::Plain, &format!("by the agent{place}"));
    call.result_step.into_iter().for_each(|step| document.link(step));
    if !call.target.is_empty() {
        document.heading("Arguments");
        document.quote(Tone::Plain, &call.arguments.to_string());
    }
    if let Some(result) = call.result.as_deref().filter(|result| !result.is_empty()) {
        document.heading("Result");
        document.quote(Tone::Plain, result);
    }
    document
}
