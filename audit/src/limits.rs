//! Judges limits. The journal shows fuel and sizes; it does not show how much memory or how many handles were held.

use verbatim_format::{Body, Code, Op};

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
    let asked = case.grants.limits;
    let enforced = case.declared.limits;
    let was_quick = outcome.at.saturating_sub(case.step.intent.at) / 1000 < asked.time;
    let lowered = [
        ("memory", asked.memory < enforced.memory),
        ("time", asked.time < enforced.time && !was_quick),
        ("handles", asked.handles < enforced.handles),
        // The `body` limit also bounds sums that no step shows, such as the size of all requests being written at once.
        ("body", asked.body < enforced.body),
        ("journal", asked.journal < enforced.journal),
    ];
    for (limit, _) in lowered.iter().filter(|(_, is_lower)| *is_lower) {
        case.doubt(&format!("the spec has a lower `{limit}` limit, and the journal does not show that it would do"));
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
