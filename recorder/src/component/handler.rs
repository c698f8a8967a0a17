//! Handles a component's effects: performs and records them live, or answers them from a journal in replay.

use anyhow::Result;
use bytesize::ByteSize;
use strum::IntoEnumIterator;
use verbatim_format::{Answer, Call, Code, Limits, Op, Status};

/// Answers the effects of one instance, in order. A refusal is an answer; an error ends the instance with no outcome.
pub trait EffectHandler: Send {
    /// Answers one effect. [`Op::Http`] gets an empty answer at once, and the component asks for the response with
    /// later effects.
    fn effect(&mut self, call: Call) -> Result<Answer>;

    /// Answers tool calls that run at the same time, in the order of `calls`.
    fn tools(&mut self, calls: Vec<Call>) -> Result<Vec<Answer>>;

    /// Says whether the `size` bytes in the instance's buffer are to be written now. Live, that is once the component has
    /// flushed them. A record may have written them sooner, because it was stopped, or later, because its release joined
    /// writes across flushes. An instance that follows it must write at the same points.
    fn is_write_due(&mut self, _size: u64, is_flushed: bool) -> bool {
        is_flushed
    }

    /// Says whether an instance that has been stopped may write out the `size` bytes in its buffer. If so, that write
    /// is the next effect, and no limit refuses it.
    fn admit_last_write(&mut self, _size: u64) -> bool {
        true
    }

    /// Returns the time that the component is shown for a reading that it asked for. The host's own readings, which set
    /// timers, do not pass through here.
    fn show_time(&mut self, _wall: bool, reading: u64) -> u64 {
        reading
    }

    /// Returns the reading of the monotonic clock at which the component would be shown this time.
    fn reading_at(&self, shown: u64) -> u64 {
        shown
    }

    /// Says whether the instance gets WASI as release 0.1.0 gave it, because its session was begun by that release.
    fn is_first_release(&self) -> bool;

    /// Returns the check that runs at intervals while the instance computes.
    fn stop_check(&self) -> StopCheck;

    /// Takes the instance's own answer, once it has ended.
    fn end(self: Box<Self>, answer: &Answer) -> Result<()>;
}

/// Says whether a running instance must stop now, and why.
pub type StopCheck = Box<dyn Fn() -> Option<Stop>>;

/// Builds the answer for an instance that passed a limit which no spec can change. `what` names the things counted.
pub(crate) fn fixed_limit_answer(status: Status, most: usize, what: &str) -> Answer {
    Answer::failure(status, Stop::Handles.code(), format!("stopped at the fixed limit of {most} {what}"))
}

/// Why the host ends an instance. A limit has the name that a spec gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[error("{}", self.code())]
pub enum Stop {
    /// It ran past its time limit.
    Time,
    /// Its memories and tables grew past their limit.
    Memory,
    /// It used all its fuel.
    Fuel,
    /// It held too many resources at once.
    Handles,
    /// It passed or asked for too large a body.
    Body,
    /// It used up its share of the journal.
    Journal,
    /// The session was interrupted.
    Interrupted,
}

impl Stop {
    /// The name of the limit in a spec.
    pub fn into_str(self) -> &'static str {
        self.into()
    }

    /// Returns the code that a journal stores for this stop.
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

    /// Returns the stop that an answer reports, if any.
    pub fn of<B>(answer: &Answer<B>) -> Option<Self> {
        Self::iter().find(|stop| answer.has_code(stop.code()))
    }

    /// Returns the stop that an answer imposes on the caller. A tool call or request that was stopped after it began
    /// does not stop its caller.
    pub fn of_caller<B>(op: &Op, answer: &Answer<B>) -> Option<Self> {
        Self::of(answer).filter(|_| answer.status == Status::Denied || !matches!(op, Op::Tool | Op::Http { .. }))
    }

    /// Builds the answer that reports this stop and names the limit.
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
