//! Decides from a step's record whether the step took effect.

use verbatim_format::{Code, FactKind, Journal, Kind, Op, Status, Step};

/// What the record shows to have come of a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Effect {
    /// It was denied, and nothing in the record says otherwise.
    Refused,
    /// It ended badly, with no sign of having taken effect.
    Failed,
    /// It has no outcome, and there is no sign either way.
    Unknown,
    /// It took effect, at least in part.
    Happened,
}

impl Effect {
    /// A step's facts, data and children count for more than its status, which a faulty host could misstate.
    pub fn of(journal: &Journal, step: &Step) -> Self {
        let answer = step.answer();
        // A secret is inserted before the lookup, so its fact does not show that anything left the host.
        let left_the_host = step.facts.iter().any(|fact| matches!(fact.kind, FactKind::Address | FactKind::Head))
            || NetworkStage::shown_by_failure(step).is_some();
        let has_result = answer.is_some_and(|answer| {
            answer.is_ok() || answer.fuel.is_some() || !answer.data.is_empty() || !answer.numbers.is_empty()
        });
        if left_the_host || has_result || !step.chunks.is_empty() || first_effect(journal, step.intent.step).is_some() {
            return Self::Happened;
        }
        match answer.map(|answer| answer.status) {
            None => Self::Unknown,
            Some(Status::Denied) => Self::Refused,
            Some(Status::Incomplete) if matches!(step.intent.call.op, Op::File { .. } | Op::Store(_)) => Self::Happened,
            Some(Status::Ok | Status::Error | Status::Incomplete) => Self::Failed,
        }
    }
}

/// How far a request got.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum NetworkStage {
    /// Its name was looked up, which is enough to carry data out of the host.
    LookedUp,
    /// An address was dialled, so the journal must show which.
    Dialled,
}

impl NetworkStage {
    /// The stage that a step must have reached to fail with its code. None if the code shows nothing either way.
    pub fn shown_by_failure(step: &Step) -> Option<Self> {
        match step.answer()?.code.as_ref()? {
            Code::Dns => Some(Self::LookedUp),
            // The timeout of a model call also covers the lookup, so it can expire before there is an address.
            Code::Timeout if matches!(step.intent.call.op, Op::Model | Op::Exchange) => Some(Self::LookedUp),
            Code::Refused | Code::Timeout | Code::Tls | Code::Protocol | Code::Cut => Some(Self::Dialled),
            // These either need no network, or follow a response, which leaves its own facts.
            Code::NotGranted
            | Code::ReadOnly
            | Code::Outside
            | Code::GrantedFolder
            | Code::BlockedAddress
            | Code::NotApproved
            | Code::NotHarness
            | Code::Secret
            | Code::TimeLimit
            | Code::MemoryLimit
            | Code::FuelLimit
            | Code::HandleLimit
            | Code::BodyLimit
            | Code::JournalLimit
            | Code::Interrupted
            | Code::Trap
            | Code::Exit
            | Code::TooLong
            | Code::UnknownImport
            | Code::WriteFailed
            | Code::NotStarted
            | Code::Displaced
            | Code::UnknownTool
            | Code::BadArguments
            | Code::Failed
            | Code::BadRequest
            | Code::Provider
            | Code::Tool
            | Code::ServerEnded
            | Code::Encoding
            | Code::Unfinished
            | Code::Abandoned
            | Code::Store
            | Code::NotANumber
            | Code::NoEntry
            | Code::BadDescriptor
            | Code::Unsupported
            | Code::Supplied
            | Code::UnknownOutcome => None,
            // The meaning of an unknown code cannot be guessed.
            Code::Other(_) => None,
        }
    }
}

/// The first step beneath this one that is not an approval.
pub(super) fn first_effect(journal: &Journal, step: u64) -> Option<u64> {
    journal.outline(step).filter(|outline| outline.has_children)?;
    let is_effect = |child: &u64| journal.outline(*child).is_some_and(|child| child.kind != Kind::Approval);
    journal.children(Some(step)).into_iter().find(is_effect)
}
