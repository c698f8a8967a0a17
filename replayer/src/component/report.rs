//! What a replay found.

use std::fmt;
use std::path::Path;

use serde::Serialize;
use verbatim_format::text::{count, inert_line};
use verbatim_format::{Origin, ReadError, SessionId};
use verbatim_inspect::json_diff::Difference;

/// Whether the session happened again as it was recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    /// Everything was compared, and nothing differed.
    Matched,
    /// No difference was found, but a match cannot be proven.
    Incomplete,
    /// The replay differed from the journal.
    Diverged,
    /// The journal failed verification.
    Broken,
}

impl Verdict {
    /// The verdict's name, as reports print it.
    pub fn into_str(self) -> &'static str {
        self.into()
    }
}

/// How much of a replay is compared with the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    /// Every effect is compared, in order.
    Exact,
    /// Only model and tool calls, requests, writes and results are compared.
    Outward,
}

/// The way in which a replay differed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
pub enum DivergenceKind {
    /// The component made another kind of call.
    #[strum(serialize = "other call")]
    OtherCall,
    /// The component made the same kind of call with other arguments.
    #[strum(serialize = "other arguments")]
    OtherArguments,
    /// The component made a call that the journal has no answer for.
    #[strum(serialize = "extra call")]
    ExtraCall,
    /// A recorded call was not made.
    #[strum(serialize = "missing call")]
    MissingCall,
    /// The run or tool call ended with another result.
    #[strum(serialize = "other result")]
    OtherResult,
    /// The same code used another amount of fuel.
    #[strum(serialize = "other fuel")]
    OtherFuel,
}

impl DivergenceKind {
    /// The kind's name, as reports print it.
    pub fn into_str(self) -> &'static str {
        self.into()
    }
}

/// A point at which the replay differed from the journal.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Divergence {
    /// The recorded step that differs. For an extra call, a result or fuel, it is the run or tool call itself.
    pub step: u64,
    /// The name of the component that differed.
    pub component: String,
    /// The way in which it differed.
    pub kind: DivergenceKind,
    /// What the journal shows, in one line.
    pub recorded: String,
    /// What the replay did, in one line.
    pub replayed: String,
    /// The fields that differ between the two.
    pub differences: Vec<Difference>,
    /// The last step that had happened by then. Of several divergences, the one with the lowest is reported.
    #[serde(skip)]
    pub(super) reached: u64,
}

impl std::error::Error for Divergence {}

impl fmt::Display for Divergence {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "step {}, {}: {}", self.step, inert_line(&self.component), self.kind)?;
        write!(formatter, "\n  recorded: {}\n  replayed: {}", inert_line(&self.recorded), inert_line(&self.replayed))?;
        self.differences
            .iter()
            .try_for_each(|difference| write!(formatter, "\n  {}", difference.to_string().replace('\n', "\n  ")))
    }
}

/// The result of replaying a journal's components.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    /// Whether the session happened again.
    pub verdict: Verdict,
    /// The recorded session, if the journal's start could be read.
    pub session: Option<SessionId>,
    /// How the journal was made.
    pub origin: Option<Origin>,
    /// Whether a trusted key signed the journal.
    pub trusted: bool,
    /// It is `Outward` if any replacement was executed.
    pub comparison: Comparison,
    /// Fuel is compared only for the recorded code under the recording's engine.
    pub fuel_compared: bool,
    /// How many runs and tool calls were executed.
    pub executed: u64,
    /// Why it is incomplete or broken.
    pub reason: Option<String>,
    /// The first difference, if the replay diverged.
    pub divergence: Option<Divergence>,
}

/// Error context that names the step that was being read.
#[derive(Debug)]
pub(super) struct AtStep(pub u64);

impl fmt::Display for AtStep {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "at step {}", self.0)
    }
}

/// Why a new build that did as recorded in the replay might not do so live.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Unproven(pub &'static str);

impl Report {
    pub(super) fn new(checked: &verbatim_format::Report) -> Self {
        Self {
            verdict: Verdict::Matched,
            session: checked.session,
            origin: checked.origin,
            trusted: checked.trusted,
            comparison: Comparison::Exact,
            fuel_compared: true,
            executed: 0,
            reason: None,
            divergence: None,
        }
    }

    pub(super) fn mark_incomplete(&mut self, reason: impl Into<String>) {
        if self.verdict == Verdict::Matched {
            self.verdict = Verdict::Incomplete;
            self.reason = Some(reason.into());
        }
    }

    pub(super) fn mark_broken(&mut self, reason: &str) {
        self.verdict = Verdict::Broken;
        self.reason = Some(reason.into());
        self.divergence = None;
    }

    pub(super) fn is_decided_before(&self, step: u64) -> bool {
        self.verdict == Verdict::Broken || self.divergence.as_ref().is_some_and(|first| first.reached < step)
    }

    /// Records the error that kept a step from matching. One that is not a divergence or damage makes the replay
    /// incomplete.
    pub(super) fn add_failure(&mut self, step: u64, error: anyhow::Error) {
        match error.downcast::<Divergence>() {
            Ok(found) if self.divergence.as_ref().is_some_and(|first| first.reached < found.reached) => {}
            Ok(found) => {
                self.verdict = Verdict::Diverged;
                self.reason = None;
                self.divergence = Some(found);
            }
            Err(error) => match error.downcast_ref() {
                Some(changed @ ReadError::Changed) => self.mark_broken(&changed.to_string()),
                Some(ReadError::Erased) => {
                    let step = error.downcast_ref().map_or(step, |AtStep(step)| *step);
                    self.mark_incomplete(format!("some of step {step} was erased, and the replay cannot go past it"));
                }
                _ if error.is::<Unproven>() => {
                    self.mark_incomplete(format!("step {step} might go differently live: {error}"))
                }
                _ => self.mark_incomplete(format!("step {step} cannot be replayed to its end: {error:#}")),
            },
        }
    }

    /// The report as text for people, with recorded text made safe for a terminal.
    pub fn describe(&self, journal: &Path) -> String {
        let name = journal.to_string_lossy();
        let mut lines = vec![format!("{}  {}", self.verdict.into_str(), inert_line(&name))];
        lines.extend(self.reason.as_deref().map(|reason| inert_line(reason).into_owned()));
        if let Some(divergence) = &self.divergence {
            lines.extend(divergence.to_string().lines().map(String::from));
            let quoted = shlex::try_quote(&name).unwrap_or_default();
            lines.push(format!("see it with: verbatim view {} --step {}", inert_line(&quoted), divergence.step));
        }
        if self.executed > 0 {
            let how = match self.comparison {
                Comparison::Exact if self.fuel_compared => "compared exactly, with fuel",
                Comparison::Exact => "compared exactly, but not by fuel: another engine recorded it",
                Comparison::Outward => "replacements compared outwardly, all else exactly",
            };
            lines.push(format!("{} executed again; {how}", count(self.executed, "instance")));
        }
        if !self.trusted && self.verdict != Verdict::Broken {
            lines.push("the journal's signer is not trusted".into());
        }
        lines.join("\n  ")
    }
}
