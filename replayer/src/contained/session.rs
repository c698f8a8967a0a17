//! What a journal says of its contained command, apart from the calls that it made.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use verbatim_format::{Code, EndReason, Grants, Journal, Kind, Origin, Outline, Role, SandboxReport, Step};
use verbatim_recorder::process::contained::settings;
use verbatim_snapshot::{Contents, History};

use crate::process::masks::lists_masks;

pub(super) const MASKED_COMMAND: &str = "the command line held a credential, and has a mask in its place";
/// A replay has this long, and [`TIME_FACTOR`] times what the recording took.
const BASE_TIME: Duration = Duration::from_secs(60);
const TIME_FACTOR: u32 = 3;
/// No command line or report of a sandbox is longer, and no longer reflog is read.
const MAX_TEXT: u64 = 64 << 20;

/// The command of a contained session, and the sandbox that it had.
pub(super) struct RecordedSession {
    pub journal: Arc<Journal>,
    /// The command's own `process` step. A fork also holds its parent's, which is inherited.
    pub process: Step,
    pub words: Vec<String>,
    pub grants: Grants,
    pub sandbox: SandboxReport,
    pub history: History,
    /// When the session began, or the first of those that it was forked from.
    pub began: Timestamp,
    pub ended: Timestamp,
}

/// Whether a step is one of the session's command, and not of a tool.
pub(super) fn is_agent_step(journal: &Journal, outline: &Outline) -> bool {
    let component = journal.component(outline.component);
    component.is_some_and(|component| component.role == Role::Process && component.origin == Origin::Contained)
}

/// The program and the arguments of a `process` step.
pub(super) fn words_of(journal: &Journal, process: &Step) -> Result<Vec<String>> {
    let call = &process.intent.call;
    ensure!(call.target.span.max(call.data.span) <= MAX_TEXT, "a command line is too long");
    let program = String::from_utf8_lossy(&journal.read(call.target)?).into_owned();
    let arguments: Vec<String> =
        serde_json::from_slice(&journal.read(call.data)?).context("a command's arguments are not understood")?;
    Ok([vec![program], arguments].concat())
}

/// The `sandbox` step beneath a `process` step.
pub(super) fn sandbox_of(journal: &Journal, process: u64) -> Option<u64> {
    let is_sandbox = |step: &u64| journal.outline(*step).is_some_and(|step| step.kind == Kind::Sandbox);
    journal.children(Some(process)).into_iter().find(is_sandbox)
}

fn is_plain(path: &str) -> bool {
    Path::new(path).is_absolute() && Path::new(path).components().all(|part| part != Component::ParentDir)
}

impl RecordedSession {
    pub fn read(journal: &Arc<Journal>) -> Result<Self> {
        let mut own = Vec::new();
        for outline in journal.children(None).into_iter().filter_map(|step| journal.outline(step)) {
            if outline.kind == Kind::Process && is_agent_step(journal, &outline) {
                own.extend(Some(journal.step(outline.step)?).filter(|step| !step.intent.inherited));
            }
        }
        let Ok([process]) = <[Step; 1]>::try_from(own) else { bail!("the journal does not hold exactly one command") };
        let component = journal.component(process.intent.component).context("the command is not declared")?;
        let grants = journal.read_grants(&component)?.filter(|grants| grants.process.is_some());
        let grants = grants.context("the command has no grants")?;
        let sandbox = journal.step(sandbox_of(journal, process.intent.step).context("the command never started")?)?;
        let sandbox = journal.read_part(sandbox.intent.call.data, 0, MAX_TEXT)?;
        let sandbox: SandboxReport = serde_json::from_slice(&sandbox).context("its sandbox is not understood")?;
        let places = grants.folders.iter().flat_map(|folder| [&folder.at, &folder.root]);
        ensure!(places.map(String::as_str).all(is_plain), "a folder of the journal has no plain, absolute path");

        let start = journal.start().context("the journal has no start")?;
        let starts = journal.ancestors()?.into_iter().filter_map(|ancestor| Some(ancestor.start()?.time));
        let last = journal.end().map(|end| end.at).or_else(|| Some(journal.outline(journal.step_count())?.began));
        let ended = start.time.saturating_add_unsigned(last.unwrap_or_default());
        Ok(Self {
            journal: journal.clone(),
            words: words_of(journal, &process)?,
            process,
            grants,
            sandbox,
            history: History::read(journal)?,
            began: Timestamp::from_microsecond(starts.fold(start.time, i64::min))?,
            ended: Timestamp::from_microsecond(ended)?,
        })
    }

    /// How the command ended. It fails if the host ended it, since a replay cannot do that at the same point.
    pub fn exit_status(&self) -> Result<u8> {
        let answer = self.process.answer().context("the journal does not show how the command ended")?;
        if !answer.is_ok() && !answer.has_code(Code::Exit) {
            bail!("the recorded command was stopped: {}", self.journal.read_text(answer.message, 4096)?);
        }
        answer.exit_status().and_then(|status| status.try_into().ok()).context("the command has no exit status")
    }

    pub fn time_limit(&self) -> Duration {
        let took = self.process.outcome.as_ref().map_or(0, |outcome| outcome.at.saturating_sub(self.process.intent.at));
        BASE_TIME + Duration::from_secs(took / 1_000_000) * TIME_FACTOR
    }

    /// Where the command had its home.
    pub fn home(&self) -> Result<PathBuf> {
        // The spec's `env` may have pointed HOME elsewhere, so the mount is told by where it would be now.
        let recorded = self.sandbox.environment.get("HOME").filter(|_| !self.grants.env.contains_key("HOME"));
        ensure!(recorded.is_none_or(|home| is_plain(home)), "the recorded home has no plain, absolute path");
        Ok(recorded.map_or_else(|| verbatim_recorder::spec::process_home(&self.grants.folders), PathBuf::from))
    }

    /// The real path of its kept home, if it had one.
    pub fn kept_home(&self) -> Option<&Path> {
        self.grants.process.as_ref()?.kept_home.as_deref().map(Path::new)
    }

    pub fn has_setting(&self, name: &str) -> bool {
        self.journal.start().is_some_and(|start| start.settings.contains_key(name))
    }

    /// Whether its input is known to have been empty.
    pub fn had_empty_input(&self) -> bool {
        self.has_setting(settings::EMPTY_INPUT)
    }

    /// The ids of the commits that the session made in its repositories, also those that only a reflog names.
    pub fn commits(&self, contents: &dyn Contents) -> Vec<String> {
        let (Ok(start), Ok(latest)) = (self.history.start(), self.history.latest()) else { return Vec::new() };
        let repositories = latest.repository_changes(&start, contents);
        let mut ids = BTreeSet::new();
        for repository in repositories {
            ids.extend(repository.commits.iter().map(|commit| commit.id.clone()));
            let log = latest.get(&repository.path.join("logs/HEAD")).filter(|entry| entry.size <= MAX_TEXT);
            let log = log.and_then(|entry| contents.read(&entry.content?, entry.size).ok()).unwrap_or_default();
            // A reflog also names the old commits that were checked out.
            let is_new = |id: &&str| {
                id.split_at_checked(2).is_some_and(|(folder, file)| {
                    let object = repository.path.join(format!("objects/{folder}/{file}"));
                    latest.get(&object).is_some() && start.get(&object).is_none()
                })
            };
            let log = String::from_utf8_lossy(&log);
            ids.extend(log.lines().filter_map(|line| line.split(' ').nth(1)).filter(is_new).map(String::from));
        }
        ids.into_iter().collect()
    }

    pub fn has_masked_command(&self) -> bool {
        lists_masks(&self.process)
    }

    /// What happened to the session that a replay does not repeat. Each could explain a difference.
    pub fn excuses(&self) -> Result<Vec<String>> {
        let mut excuses = Vec::new();
        excuses.extend(self.has_masked_command().then(|| MASKED_COMMAND.into()));
        if self.journal.end().is_some_and(|end| end.reason == EndReason::Interrupted) {
            excuses.push("the recorded command was interrupted".into());
        }
        let overlaps = |root: &str| {
            let holds = |outer: &str, inner: &str| Path::new(inner).starts_with(outer);
            self.grants.folders.iter().any(|own| holds(&own.root, root) || holds(root, &own.root))
        };
        let calls = (1..=self.journal.step_count()).filter_map(|step| self.journal.outline(step));
        let calls = calls.filter(|step| matches!(step.kind, Kind::Mcp | Kind::Tool));
        let used: BTreeSet<_> = calls.map(|step| step.component).collect();
        for tool in self.journal.components().iter().filter(|tool| tool.role != Role::Process) {
            let folders = self.journal.read_grants(tool)?.unwrap_or_default().folders;
            let shared = folders.iter().find(|folder| folder.writable && overlaps(&folder.root));
            if let Some(folder) = shared.filter(|_| used.contains(&tool.id)) {
                let name = &tool.name;
                excuses.push(format!("the tool `{name}` could write in {}, and is not run again", folder.root));
            }
        }
        Ok(excuses)
    }
}
