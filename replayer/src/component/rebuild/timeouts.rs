//! Lets a new build give a request other time-outs, if the record shows that they would not have expired.

use verbatim_format::http::RequestDetail;
use verbatim_format::{Call, Code, Op, Step};

/// Gives `replayed` the time-outs of `recorded`, which is the call of `step`, unless its own might have changed the answer.
pub(super) fn as_recorded_if_harmless(replayed: Call, recorded: &Call, step: &Step) -> Call {
    let (Op::Http { .. }, Op::Http { .. }, Some(outcome)) = (&replayed.op, &recorded.op, &step.outcome) else {
        return replayed;
    };
    let may_have_expired = matches!(outcome.answer.code, Some(Code::Dns | Code::Timeout | Code::Abandoned));
    // An inherited step has the time at which it was copied.
    let took = outcome.at.saturating_sub(step.intent.at).saturating_add(1).saturating_mul(1000);
    let took = if step.intent.inherited { u64::MAX } else { took };
    let suffices = |then: Option<u64>, now: Option<u64>| now.is_none_or(|now| now >= took.min(then.unwrap_or(took)));
    let then = RequestDetail::decode(&recorded.detail).timeouts;
    let own = RequestDetail::decode(&replayed.detail);
    if may_have_expired
        || !suffices(then.connect, own.timeouts.connect)
        || !suffices(then.first_byte, own.timeouts.first_byte)
    {
        return replayed;
    }
    replayed.detail(RequestDetail { timeouts: then, ..own }.encode())
}
