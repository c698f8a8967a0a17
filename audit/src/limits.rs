//! Judges limits. The journal shows fuel and sizes; it does not show how much memory or how many handles were held.

use verbatim_format::{Body, Code, Limits, Op};

use super::case::StepAudit;
use super::report_builder::FindingKind;

const STOPS: [(Code, &str); 7] = [
    (Code::TimeLimit, "it was stopped at its time limit"),
    (Code::MemoryLimit, "it was stopped at its memory limit"),
    (Code::FuelLimit, "it was stopped at its fuel limit"),
    (Code::HandleLimit, "it was stopped at its limit of handles"),
    (Code::BodyLimit, "it was stopped at its body limit"),
    (Code::JournalLimit, "it was stopped at its journal limit"),
    (Code::Interrupted, "it was interrupted"),
];

pub(super) fn list_stop(case: &mut StepAudit) {
    if let Some((_, reason)) = STOPS.iter().find(|(code, _)| Some(code) == case.code()) {
        case.add_finding(FindingKind::Stop, reason);
    }
}

pub(super) fn judge_instance(case: &mut StepAudit) {
    let fuel_limit = case.grants.limits.fuel;
    let Some(outcome) = &case.step.outcome else { return };
    match outcome.answer.fuel {
        Some(fuel) if fuel > fuel_limit => case.violate(&format!("it used more fuel than its limit of {fuel_limit}")),
        Some(_) => {}
        None => case.doubt("the fuel that it used is not recorded"),
    }
    if case.step.intent.call.op == Op::Tool {
        judge_size(case, "result", &[outcome.answer.data]);
    }
    doubt_if_lowered(case, "memory", |limits| limits.memory);
    doubt_if_lowered(case, "handles", |limits| limits.handles);
    judge_process(case);
}

/// Judges the limits that a contained process has. A component has them too.
pub(super) fn judge_process(case: &mut StepAudit) {
    let Some(outcome) = &case.step.outcome else { return };
    if outcome.at.saturating_sub(case.step.intent.at) / 1000 >= case.grants.limits.time {
        doubt_if_lowered(case, "time", |limits| limits.time);
    }
    // The `body` limit also bounds sums that no step shows, such as the size of all requests being written at once.
    doubt_if_lowered(case, "body", |limits| limits.body);
    doubt_if_lowered(case, "journal", |limits| limits.journal);
}

fn doubt_if_lowered(case: &mut StepAudit, name: &str, limit: fn(Limits) -> u64) {
    if limit(case.grants.limits) < limit(case.declared.limits) {
        case.doubt(&format!("the spec has a lower `{name}` limit, and the journal does not show that it would do"));
    }
}

pub(super) fn judge_size(case: &mut StepAudit, what: &str, parts: &[Body]) {
    let limit = case.grants.limits.body;
    // A stream is stopped by the part that crosses the limit, so that part may have been recorded.
    let was_stopped = case.code() == Some(&Code::BodyLimit) && limit >= case.declared.limits.body;
    let exceeds = |size: &dyn Fn(&Body) -> u64| parts.iter().map(size).fold(0, u64::saturating_add) > limit;
    // A span is an upper bound on the size, so it is checked first to avoid reading the body.
    if !was_stopped && exceeds(&|part| part.span) && exceeds(&|part| case.journal.size(*part)) {
        case.violate(&format!("the {what} is larger than the body limit of {limit} bytes"));
    }
}
