//! A session in one line.

use std::io::Read;
use std::path::Path;

use serde::Serialize;
use verbatim_format::frame::{Frame, MAGIC};
use verbatim_format::{EndReason, Kind, Origin, ReadError, SessionId, Start, Status, text};
use verbatim_providers::Usage;

use super::{Time, View};

const MAX_PROMPT_LETTERS: usize = 500;

/// The totals of one session, as a list of sessions shows them.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    /// The session's identifier.
    pub session: SessionId,
    /// When it began.
    pub time: Time,
    /// How long it ran, in microseconds.
    pub duration_us: u64,
    /// The name that it was recorded under.
    pub name: String,
    /// The weakest origin among its components.
    pub origin: Origin,
    /// The start of the first thing that the user asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    /// The number of steps.
    pub steps: u64,
    /// The number of model calls.
    pub model_calls: u64,
    /// The number of tool calls, including those that the agent only reported.
    pub tool_calls: u64,
    /// The tokens of all model calls together.
    pub usage: Usage,
    /// The number of denied steps and reported calls. A declined approval and the step that it decided count as one.
    pub refusals: u64,
    /// How the session ended, or `None` if it has not ended or its end is lost.
    pub end: Option<EndReason>,
}

/// When a file says that its session began. Nothing is checked, so this is only for putting journals in order.
pub fn claimed_time(path: &Path) -> Option<Time> {
    let mut bytes = Vec::with_capacity(4096);
    path.is_file().then(|| std::fs::File::open(path).ok())??.take(4096).read_to_end(&mut bytes).ok()?;
    let first = Frame::split(bytes.strip_prefix(&MAGIC)?).next()?;
    verbatim_format::cbor::decode::<Start>(first.payload).map(|start| Time(start.time))
}

impl View<'_> {
    /// Summarises the steps that are indexed so far. Returns `None` if the journal has no readable start.
    pub fn summary(&mut self) -> Result<Option<Summary>, ReadError> {
        let journal = self.journal;
        let Some(start) = journal.start() else { return Ok(None) };
        let mut summary = Summary {
            session: start.session,
            time: Time(start.time),
            duration_us: journal.end().map_or(0, |end| end.at),
            name: start.name,
            origin: journal.components().iter().map(|component| component.origin).fold(start.origin, Origin::max),
            prompt: None,
            steps: journal.step_count(),
            model_calls: 0,
            tool_calls: 0,
            usage: Usage::default(),
            refusals: 0,
            end: journal.end().map(|end| end.reason),
        };
        for outline in (1..=summary.steps).filter_map(|step| journal.outline(step)) {
            summary.duration_us = summary.duration_us.max(outline.ended.unwrap_or(outline.began));
            summary.refusals += u64::from(outline.status == Some(Status::Denied) && outline.kind != Kind::Approval);
            let kind = self.kind(&outline)?;
            if summary.prompt.is_none() && matches!(kind, Kind::User | Kind::Model) {
                summary.prompt =
                    self.prompt(outline.step)?.map(|prompt| text::shorten(&prompt, MAX_PROMPT_LETTERS).into());
            }
            summary.tool_calls += u64::from(kind == Kind::Tool);
            if kind == Kind::Model {
                summary.model_calls += 1;
                let usage = self.answer(&journal.step(outline.step)?)?.reply.usage.unwrap_or_default();
                summary.usage = summary.usage.combine(usage, u64::saturating_add);
                let calls = self.reported_calls(outline.step)?;
                summary.tool_calls += calls.len() as u64;
                summary.refusals += calls.iter().filter(|call| call.outcome == Some(Status::Denied)).count() as u64;
            }
        }
        Ok(Some(summary))
    }

    /// The last of [`Self::prompts`], since a program may put notes of its own before the person's words.
    pub fn prompt(&mut self, number: u64) -> Result<Option<String>, ReadError> {
        Ok(self.prompts(number)?.pop())
    }
}
