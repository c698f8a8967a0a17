//! What the replay of a contained session found.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::Serialize;
use verbatim_format::text::{count, inert_line};
use verbatim_format::{Origin, SessionId};
use verbatim_inspect::json_diff::Difference;
use verbatim_snapshot::DifferenceKind;

use crate::component::{Comparison, Verdict};
use crate::process::{Miss, MissCause};

/// The most paths and background requests that the text names. The JSON has all.
const MAX_SHOWN: usize = 8;

/// The result of replaying a contained session.
#[derive(Debug, Serialize)]
pub struct Report {
    /// Whether the session happened again.
    pub verdict: Verdict,
    /// The recorded session.
    pub session: Option<SessionId>,
    /// How the journal was made.
    pub origin: Option<Origin>,
    /// Whether a trusted key signed the journal.
    pub trusted: bool,
    /// Always `outward`: calls, files and the exit status are compared, and not the execution.
    pub comparison: Comparison,
    /// Why it is incomplete or broken.
    pub reason: Option<String>,
    /// The agent that was recognised.
    pub agent: Option<&'static str>,
    /// Every rule that was applied.
    pub ignore: Vec<String>,
    /// How many calls the journal holds, without background requests.
    pub recorded_calls: u64,
    /// How many of them the command made again, whether or not they differed.
    pub answered_calls: u64,
    /// The command's exit status, or None if it was not run.
    pub status: Option<u8>,
    /// Its exit status when it was recorded.
    pub recorded_status: Option<u8>,
    /// Every difference.
    pub differences: Vec<Divergence>,
    /// The background requests that were missing or extra.
    pub background: Vec<BackgroundCall>,
    /// The names that the replay drew, by the recorded ones.
    pub renamed: BTreeMap<String, String>,
    /// The recorded paths that no snapshot holds, and that were read as they are now.
    pub read_in_place: Vec<String>,
    /// The last of what the command printed, unless it matched.
    pub output: Option<String>,
}

/// A background request that only one of the two runs made.
#[derive(Debug, Serialize)]
pub struct BackgroundCall {
    /// Its step, or None if only the replay made it.
    pub step: Option<u64>,
    /// Where it went.
    pub call: String,
}

/// The way in which a replay differed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum DivergenceKind {
    /// A call said something else.
    #[strum(serialize = "other request")]
    OtherRequest,
    /// The command made a call that the journal has no answer for.
    #[strum(serialize = "extra call")]
    ExtraCall,
    /// A recorded call was not made.
    #[strum(serialize = "missing call")]
    MissingCall,
    /// A request or an MCP call came before one that had ended before it.
    #[strum(serialize = "out of order")]
    OutOfOrder,
    /// A file is not as the session left it.
    #[strum(serialize = "other file")]
    OtherFile,
    /// The command ended with another status.
    #[strum(serialize = "other exit status")]
    OtherStatus,
}

/// One difference between a replay and its journal.
#[derive(Debug, Serialize)]
pub struct Divergence {
    /// The way in which it differs.
    pub kind: DivergenceKind,
    /// The recorded step. For an extra call, it is the one that is most like it, if any is.
    pub step: Option<u64>,
    /// The call, or the file's recorded path.
    pub subject: String,
    /// How a file differs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<DifferenceKind>,
    /// Where a call differs. Each path is also the rule that would ignore it.
    pub differences: Vec<Difference>,
}

impl Divergence {
    pub(super) fn new(kind: DivergenceKind, step: Option<u64>, subject: String) -> Self {
        Self { kind, step, subject, file: None, differences: Vec::new() }
    }

    pub(super) fn of_file(step: u64, path: &Path, kind: DifferenceKind) -> Self {
        Self { file: Some(kind), ..Self::new(DivergenceKind::OtherFile, Some(step), path.to_string_lossy().into()) }
    }

    pub(super) fn of_status(recorded: u8, replayed: u8) -> Self {
        Self::new(DivergenceKind::OtherStatus, None, format!("{replayed}, where the recording has {recorded}"))
    }

    pub(super) fn of_miss(miss: &Miss) -> Self {
        let kind = match miss.cause {
            MissCause::OutOfOrder => DivergenceKind::OutOfOrder,
            MissCause::NoMatch if !miss.ignore.is_empty() => DivergenceKind::OtherRequest,
            MissCause::NoMatch | MissCause::UsedUp => DivergenceKind::ExtraCall,
        };
        Self { differences: miss.differences.clone(), ..Self::new(kind, miss.nearest_step, miss.call.clone()) }
    }
}

impl fmt::Display for Divergence {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}: {}", self.kind, inert_line(&self.subject))?;
        match (self.file, self.step) {
            (Some(DifferenceKind::Missing), _) => write!(formatter, " (the replay has none)")?,
            (Some(DifferenceKind::Extra), _) => write!(formatter, " (the recording has none)")?,
            (Some(kind), _) => write!(formatter, " (its {kind} differs)")?,
            (None, Some(step)) if self.kind == DivergenceKind::ExtraCall => {
                write!(formatter, " (most like step {step})")?
            }
            (None, Some(step)) => write!(formatter, " (step {step})")?,
            (None, None) => {}
        }
        self.differences
            .iter()
            .try_for_each(|found| write!(formatter, "\n  {}", found.to_string().replace('\n', "\n  ")))
    }
}

fn short_list(heading: &str, items: impl ExactSizeIterator<Item = String>) -> Vec<String> {
    let more = items.len().saturating_sub(MAX_SHOWN);
    let shown = items.take(MAX_SHOWN).map(|item| format!("{heading}: {}", inert_line(&item)));
    shown.chain((more > 0).then(|| format!("{heading}: {more} more, which --json lists"))).collect()
}

impl Report {
    pub(super) fn new(checked: &verbatim_format::Report) -> Self {
        Self { session: checked.session, origin: checked.origin, trusted: checked.trusted, ..Self::empty() }
    }

    pub(super) fn empty() -> Self {
        Self {
            verdict: Verdict::Incomplete,
            session: None,
            origin: None,
            trusted: false,
            comparison: Comparison::Outward,
            reason: None,
            agent: None,
            ignore: Vec::new(),
            recorded_calls: 0,
            answered_calls: 0,
            status: None,
            recorded_status: None,
            differences: Vec::new(),
            background: Vec::new(),
            renamed: BTreeMap::new(),
            read_in_place: Vec::new(),
            output: None,
        }
    }

    /// The report as text for people, with recorded text made safe for a terminal.
    pub fn describe(&self, journal: &Path) -> String {
        let mut lines = vec![format!("{}  {}", self.verdict, inert_line(&journal.to_string_lossy()))];
        lines.extend(self.reason.as_deref().map(|reason| inert_line(reason).into_owned()));
        lines.extend(self.differences.iter().map(|difference| difference.to_string().replace('\n', "\n  ")));
        if self.status.is_some() {
            let recorded = count(self.recorded_calls, "recorded call");
            lines.push(format!("ran the command again in a sandbox; it made {} of {recorded}", self.answered_calls));
        } else {
            lines.push("the command was not run".into());
        }
        lines.extend(short_list("read as it is now", self.read_in_place.iter().cloned()));
        let describe = |call: &BackgroundCall| {
            format!("{} ({})", call.call, if call.step.is_some() { "not made again" } else { "extra" })
        };
        lines.extend(short_list("background", self.background.iter().map(describe)));
        if self.recorded_calls > 0 || !self.background.is_empty() {
            lines.extend(self.agent.map(|agent| format!("recognised {agent}")));
            lines.extend(self.ignore.iter().map(|rule| format!("ignoring {}", inert_line(rule))));
        }
        if let Some(output) = &self.output {
            lines.push("the command's output ended with:".into());
            lines.extend(output.lines().map(|line| format!("  {}", inert_line(line))));
        }
        if !self.trusted && self.verdict != Verdict::Broken {
            lines.push("the journal's signer is not trusted".into());
        }
        lines.join("\n  ")
    }
}
