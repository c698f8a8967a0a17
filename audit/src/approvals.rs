//! Checks that a step which took effect was approved first.

use verbatim_format::{FactKind, Gate, Kind, Op, Status};

use super::case::{StepAudit, display_text};
use super::effect::{Effect, first_effect};
use super::report::Decision;

/// Returns whether the step was approved. Ignoring a denial is a violation even at a gate that `approve` does not list.
pub(super) fn require(case: &mut StepAudit, gate: Gate) -> bool {
    let journal = case.journal;
    let name = gate.into_str();
    let has_happened = case.effect == Effect::Happened;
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
            Status::Ok if journal.frames_of(child).last().copied() < first_effect_frame(case) => {
                approver = Some(answer.detail)
            }
            Status::Ok => fault = format!("`approve` lists `{name}`, and the approval came after the effect"),
            Status::Denied | Status::Error | Status::Incomplete => {}
        }
    }
    match approver {
        Some(who) => case.rule(Decision::Allowed, &format!("`{name}` approved by: {}", display_text(journal, who))),
        None if has_happened && case.grants.approve.contains(&gate) => case.violate(&fault),
        None => {}
    }
    approver.is_some()
}

/// The first frame that shows the step taking effect. Frames are compared because their order does not depend on a
/// clock.
fn first_effect_frame(case: &StepAudit) -> Option<u64> {
    let own = case.journal.frames_of(case.number());
    let own = match case.step.intent.call.op {
        // A real path may be looked up beforehand, to be shown in the question.
        Op::File { .. } => own.last(),
        // Masks in the call are recorded with its intent, and show no effect.
        _ => own.get(1 + case.step.facts.iter().take_while(|fact| fact.kind == FactKind::Masks).count()),
    };
    let child =
        first_effect(case.journal, case.number()).and_then(|child| case.journal.frames_of(child).first().copied());
    own.copied().into_iter().chain(child).min()
}
