//! Whether a step that took effect had a yes first.

use verbatim_format::{Gate, Kind, Op, Status};

use super::case::{Case, shown};
use super::effect::{Effect, first_effect};
use super::report::Decision;

/// Says whether there was a yes. A no that was ignored is a violation even at a gate that `approve` does not list.
pub(super) fn require(case: &mut Case, gate: Gate) -> bool {
    let (journal, name, has_happened) = (case.journal, gate.into_str(), case.effect == Effect::Happened);
    let mut fault = format!("`approve` lists `{name}`, and nobody approved this step");
    let mut approver = None;
    for child in journal.children(Some(case.number())) {
        let Some(outline) = journal.outline(child).filter(|child| child.kind == Kind::Approval) else { continue };
        let Some(approval) = journal.step(child).ok().filter(|_| outline.is_proven) else {
            case.doubt("its approval is unreadable, or no signature covers it");
            return false;
        };
        let Some(answer) = approval.answer().filter(|_| approval.intent.call.op == Op::Approval { gate }) else {
            continue;
        };
        match answer.status {
            Status::Denied if has_happened => {
                case.violate(&format!("it took effect though `{name}` approval was refused"));
                return false;
            }
            Status::Ok if journal.frames_of(child).last().copied() < first_trace(case) => {
                approver = Some(answer.detail)
            }
            Status::Ok => fault = format!("`approve` lists `{name}`, and the approval came after the effect"),
            Status::Denied | Status::Error | Status::Incomplete => {}
        }
    }
    match approver {
        Some(who) => case.rule(Decision::Allowed, &format!("`{name}` approved by: {}", shown(journal, who))),
        None if has_happened && case.grants.approve.contains(&gate) => case.violate(&fault),
        None => {}
    }
    approver.is_some()
}

/// The first frame that shows the step taking effect. Frames give an order that no clock can blur.
fn first_trace(case: &Case) -> Option<u64> {
    let own = case.journal.frames_of(case.number());
    let own = match case.step.intent.call.op {
        // A real path may be looked up beforehand, to be shown in the question.
        Op::File { .. } => own.last(),
        _ => own.get(1),
    };
    let child =
        first_effect(case.journal, case.number()).and_then(|child| case.journal.frames_of(child).first().copied());
    own.copied().into_iter().chain(child).min()
}
