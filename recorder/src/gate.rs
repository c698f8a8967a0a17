//! The one way out of a component. Behind it is either the world, on the record, or a record.

use anyhow::Result;
use bytesize::ByteSize;
use verbatim_format::{Answer, Call, Limits, Op, Status};

/// The effects of one instance, in order. A refusal is an answer; an error ends the instance with no outcome.
pub trait Line: Send {
    /// [`Op::Http`] is answered at once, with nothing: the component learns more only by asking.
    fn effect(&mut self, call: Call) -> Result<Answer>;

    /// Tool calls that run at the same time.
    fn tools(&mut self, calls: Vec<Call>) -> Result<Vec<Answer>>;

    /// Is asked while the instance computes.
    fn alarm(&self) -> Alarm;

    fn end(self: Box<Self>, answer: &Answer) -> Result<()>;
}

pub type Alarm = Box<dyn Fn() -> Option<Stop>>;

/// Why the host ends an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.code())]
pub enum Stop {
    Time,
    Memory,
    Fuel,
    Handles,
    Body,
    Journal,
    Interrupted,
}

impl Stop {
    const ALL: [Self; 7] =
        [Self::Time, Self::Memory, Self::Fuel, Self::Handles, Self::Body, Self::Journal, Self::Interrupted];

    pub fn code(self) -> &'static str {
        match self {
            Self::Time => "time-limit",
            Self::Memory => "memory-limit",
            Self::Fuel => "fuel-limit",
            Self::Handles => "handle-limit",
            Self::Body => "body-limit",
            Self::Journal => "journal-limit",
            Self::Interrupted => "interrupted",
        }
    }

    pub fn of<B>(answer: &Answer<B>) -> Option<Self> {
        Self::ALL.into_iter().find(|stop| answer.has_code(stop.code()))
    }

    /// The stop that an answer brings on whoever made the call. Tools and requests that began end on their own.
    pub fn of_caller<B>(op: &Op, answer: &Answer<B>) -> Option<Self> {
        Self::of(answer).filter(|_| answer.status == Status::Denied || !matches!(op, Op::Tool | Op::Http { .. }))
    }

    /// As a spec spells it.
    pub fn limit_name(self) -> &'static str {
        if self == Self::Handles { "handles" } else { self.code().trim_end_matches("-limit") }
    }

    pub fn answer(self, status: Status, limits: &Limits) -> Answer {
        let limit = match self {
            Self::Interrupted => return Answer::failure(status, self.code(), "the session was interrupted"),
            Self::Time => humantime::format_duration(std::time::Duration::from_millis(limits.time)).to_string(),
            Self::Memory => ByteSize(limits.memory).to_string(),
            Self::Fuel => limits.fuel.to_string(),
            Self::Handles => limits.handles.to_string(),
            Self::Body => ByteSize(limits.body).to_string(),
            Self::Journal => ByteSize(limits.journal).to_string(),
        };
        Answer::failure(status, self.code(), format!("stopped at its `{}` limit of {limit}", self.limit_name()))
    }
}
