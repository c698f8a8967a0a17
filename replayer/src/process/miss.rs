//! A call that the journal has no answer for, and how it differs from the nearest that it has.

use std::fmt;

use serde::Serialize;
use verbatim_format::text::inert_line;
use verbatim_inspect::json_diff::Difference;

use super::order::Inversion;
use super::rules::ORDER;
use super::spelling::Spelling;

/// The most differences that are collected for one miss.
pub(super) const MAX_DIFFERENCES: usize = 64;
/// The most differences that are printed for one miss.
const MAX_SHOWN: usize = 6;

/// Why a call had no answer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MissCause {
    /// No recorded call equals it.
    NoMatch,
    /// It was recorded, but fewer times.
    UsedUp,
    /// It came before a call on its MCP connection that had ended before it in the recording.
    OutOfOrder,
}

/// A call of the command that the journal has no answer for.
#[derive(Clone, Debug, Serialize)]
pub struct Miss {
    /// Where the call went, in one line.
    pub call: String,
    /// Why it had no answer.
    pub cause: MissCause,
    /// The recorded call that is most like it.
    pub nearest_step: Option<u64>,
    /// For a call that is out of order, the step that should have come first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overtaken_step: Option<u64>,
    /// How it differs from that call.
    pub differences: Vec<Difference>,
    /// The narrowest rules under which the nearest step would answer it.
    pub ignore: Vec<String>,
    /// How those rules are printed.
    #[serde(skip)]
    pub spelling: Spelling,
}

impl Miss {
    pub(crate) fn new(call: &str, cause: MissCause, nearest_step: Option<u64>) -> Self {
        Self {
            call: call.into(),
            cause,
            nearest_step,
            overtaken_step: None,
            differences: Vec::new(),
            ignore: Vec::new(),
            spelling: Spelling::default(),
        }
    }

    pub(super) fn out_of_order(call: &str, inversion: &Inversion) -> Self {
        let miss = Self::new(call, MissCause::OutOfOrder, Some(inversion.early));
        Self { overtaken_step: Some(inversion.overtaken), ignore: vec![ORDER.into()], ..miss }
    }

    /// Describes a miss by the most similar of `compared`, which are steps with their differences. The first wins a tie.
    pub(super) fn nearest(call: &str, compared: impl Iterator<Item = (u64, Vec<Difference>)>) -> Self {
        let distance =
            |found: &[Difference]| found.iter().map(|difference| 16 + difference.differing_bytes).sum::<usize>();
        let Some((step, differences)) = compared.min_by_key(|(_, found)| distance(found)) else {
            return Self::new(call, MissCause::NoMatch, None);
        };
        let paths = differences.iter().map(|difference| difference.path.clone());
        let ignore = if differences.len() < MAX_DIFFERENCES { paths.collect() } else { Vec::new() };
        Self { differences, ignore, ..Self::new(call, MissCause::NoMatch, Some(step)) }
    }
}

impl fmt::Display for Miss {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let call = inert_line(&self.call);
        match (self.cause, self.nearest_step) {
            (MissCause::UsedUp, Some(step)) => {
                write!(formatter, "{call}: its recorded answers are used up; the last was step {step}")?
            }
            (MissCause::OutOfOrder, Some(step)) => {
                let overtaken = self.overtaken_step.unwrap_or_default();
                write!(
                    formatter,
                    "{call}: step {step} came before step {overtaken}, but was recorded after that had ended"
                )?
            }
            (_, Some(step)) => write!(formatter, "{call}: no recorded call matches; the nearest is step {step}")?,
            (_, None) => write!(formatter, "{call}: no recorded call matches, and none like it is left")?,
        }
        for Difference { path, recorded, replayed, .. } in self.differences.iter().take(MAX_SHOWN) {
            let shown = |value: &Option<String>| inert_line(value.as_deref().unwrap_or("(nothing)")).into_owned();
            let path = inert_line(path);
            let recorded = shown(recorded);
            let replayed = shown(replayed);
            write!(formatter, "\n  at {path}\n    recorded: {recorded}\n    replayed: {replayed}")?;
        }
        if self.differences.len() > MAX_SHOWN {
            write!(formatter, "\n  and at other places, which --json lists")?;
        } else if !self.ignore.is_empty() {
            write!(formatter, "\n  if that does not matter: {}", self.spelling.ignore(&self.ignore))?;
        }
        Ok(())
    }
}
