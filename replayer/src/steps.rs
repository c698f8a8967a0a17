//! Questions about a recorded step that both kinds of replay and forks ask.

use verbatim_format::{Code, InReplay, Journal, Kind, Outline, Status};

/// The reason why a journal that a revoked key signed cannot match.
pub(crate) const REVOKED: &str = "the journal's signer is revoked";

/// Whether the step is a run or a tool call.
pub(crate) fn is_instance(outline: &Outline) -> bool {
    outline.replay == InReplay::Instance
}

/// Whether the step is a call of a tool that does not exist. `serve` records such a call as a step of its client.
pub(crate) fn is_unknown_tool(journal: &Journal, outline: &Outline) -> bool {
    outline.kind == Kind::Tool
        && outline.status == Some(Status::Error)
        && !outline.is_executed
        && journal
            .step(outline.step)
            .is_ok_and(|step| step.answer().is_some_and(|answer| answer.has_code(Code::UnknownTool)))
}

/// The reason why a replay cannot match when it has no way to check this step.
pub(crate) fn not_replayed(outline: &Outline) -> String {
    format!("step {} is of kind `{}`, which this replay can neither execute nor answer", outline.step, outline.kind)
}
