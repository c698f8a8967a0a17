//! The one way out of a component. Behind it is either the world, on the record, or a record.

use anyhow::Result;
use bytesize::ByteSize;
use strum::IntoEnumIterator;
use verbatim_format::{Answer, Call, Code, Limits, Op, Status};

/// The effects of one instance, in order. A refusal is an answer; an error ends the instance with no outcome.
pub trait EffectHandler: Send {
    /// [`Op::Http`] is answered at once, with nothing: the component learns more only by asking.
    fn effect(&mut self, call: Call) -> Result<Answer>;

    /// Tool calls that run at the same time.
    fn tools(&mut self, calls: Vec<Call>) -> Result<Vec<Answer>>;

    /// Is asked while the instance computes.
    fn alarm(&self) -> StopCheck;

    fn end(self: Box<Self>, answer: &Answer) -> Result<()>;
}

pub type StopCheck = Box<dyn Fn() -> Option<Stop>>;

/// Why the host ends an instance. A limit has the name that a spec gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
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
    pub fn code(self) -> Code {
        match self {
            Self::Time => Code::TimeLimit,
            Self::Memory => Code::MemoryLimit,
            Self::Fuel => Code::FuelLimit,
            Self::Handles => Code::HandleLimit,
            Self::Body => Code::BodyLimit,
            Self::Journal => Code::JournalLimit,
            Self::Interrupted => Code::Interrupted,
        }
    }

    pub fn of<B>(answer: &Answer<B>) -> Option<Self> {
        Self::iter().find(|stop| answer.has_code(stop.code()))
    }

    /// The stop that an answer brings on whoever made the call. Tools and requests that began end on their own.
    pub fn of_caller<B>(op: &Op, answer: &Answer<B>) -> Option<Self> {
        Self::of(answer).filter(|_| answer.status == Status::Denied || !matches!(op, Op::Tool | Op::Http { .. }))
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
        Answer::failure(status, self.code(), format!("stopped at its `{}` limit of {limit}", self.into_str()))
    }
}
