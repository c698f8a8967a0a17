//! Forks a contained session: its command is followed in a new folder up to a model call, and is live from there.
//!
//! All that the command may reach comes from the spec that the user names now. The journal gives the command line, the
//! first files and the answers before that call.

mod copier;
mod folders;
mod follower;
mod reply;
mod tools;
mod worktrees;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail, ensure};
use verbatim_format::{Home, Journal, Kind, Opening, Report as Checked, UserError, Verdict};
use verbatim_providers::api_of_path;
use verbatim_recorder::Spec;
use verbatim_recorder::process::contained::network::NetworkHandler;
use verbatim_recorder::process::contained::tools::ToolsHandler;
use verbatim_recorder::process::contained::{Interposer, LiveProcess};
use verbatim_snapshot::Contents;

use self::follower::{Follower, Following};
use self::tools::FollowedTools;
use super::folders::Copies;
use super::handler::Replayer;
use super::sandbox::recorded_umask;
use super::session::{RecordedSession, is_agent_step};
use super::tape::{Tape, TapeOptions};
use crate::fork::Supplied;

/// Where a contained session is forked, and what goes live there.
pub struct ForkPoint<'a> {
    /// The model call that is the first to be live.
    pub at: u64,
    /// Another answer for it.
    pub supplied: Option<Supplied>,
    /// The new folder.
    pub folder: &'a Path,
    /// The user's ignore rules.
    pub ignore: &'a [String],
}

/// A fork whose folders are written. It is recorded as a contained session, with this as its [`Interposer`].
pub struct Fork(Arc<Following>);

impl Fork {
    /// Writes the parent's first snapshot, and points the folders of `spec` at the copies. The journal must be trusted.
    pub fn prepare(
        journal: Arc<Journal>,
        checked: &Checked,
        point: ForkPoint,
        spec: &mut Spec,
        home: &Home,
        contents: Box<dyn Contents + Send>,
    ) -> Result<Self> {
        ensure!(
            !matches!(checked.verdict, Verdict::Broken | Verdict::Conflict | Verdict::Unsupported),
            UserError::new(format!("the journal is {}", checked.verdict), "`verbatim verify` says why")
        );
        let ForkPoint { at, supplied, folder, ignore } = point;
        let last = checked.proven.step;
        ensure!((1..=last).contains(&at), "the journal has signed steps 1 to {last}, and no step {at}");
        ensure!(
            is_model_call(&journal, at)?,
            UserError::new(format!("step {at} is not a model call of the command"), "`verbatim log` shows those")
        );
        let session = RecordedSession::read(&journal)?;
        session.history.at(at)?;
        let tape = Tape::read(&session, &*contents, &TapeOptions { ignore, cut: Some(at), masks_secrets: false })?;
        for step in tape.requests.steps().chain(tape.tools.calls.iter().copied()).filter(|step| *step < at) {
            ensure!(
                journal.outline(step).is_some_and(|step| step.is_proven && step.status.is_some()),
                UserError::new(format!("the journal does not say how step {step} ended"), "fork before it")
            );
        }
        if let Some(doubt) = tape.doubts().into_iter().next() {
            bail!("the session cannot be followed: {doubt}");
        }
        let copies: Copies = folders::write(&session, folder, spec, home, &*contents)?;
        let replayer = Replayer { journal, tape: Mutex::new(tape) };
        Ok(Self(Arc::new(Following::new(session, replayer, copies, contents, at, supplied))))
    }

    /// The recorded command.
    pub fn command(&self) -> Vec<OsString> {
        self.0.session.words.iter().map(Into::into).collect()
    }

    /// Each recorded folder that was copied, with its copy.
    pub fn folders(&self) -> impl Iterator<Item = &(PathBuf, PathBuf)> {
        self.0.copies.roots.iter().filter(|(root, _)| Some(&**root) != self.0.session.kept_home())
    }

    /// Call this when the command has ended. It points copied git worktrees at their copied repositories, and fails with
    /// the differences if the command did not go live.
    pub fn ensure_live(&self) -> Result<()> {
        let repointed = worktrees::repoint(&self.0.session.grants.folders, &self.0.copies);
        self.0.ensure_live().and(repointed)
    }
}

fn is_model_call(journal: &Journal, step: u64) -> Result<bool> {
    let is_request =
        journal.outline(step).is_some_and(|step| step.kind == Kind::Exchange && is_agent_step(journal, &step));
    let target = journal.read_text(journal.step(step)?.intent.call.target, 64 << 10)?;
    Ok(is_request && target.strip_prefix("POST ").and_then(api_of_path).is_some())
}

impl Interposer for Fork {
    /// Inherited steps keep their bodies, so the parent's frames are carried up to the last of theirs.
    fn opening(&self, opening: Opening) -> Result<Opening> {
        let journal = &self.0.session.journal;
        let cut = self.0.cut;
        let earlier = (1..cut).filter_map(|step| journal.outline(step));
        let calls = earlier.filter(|step| matches!(step.kind, Kind::Exchange | Kind::Mcp));
        let ends = calls.filter_map(|step| journal.frames_of(step.step).into_iter().max());
        let last = ends.chain(journal.frames_of(cut).first().map(|intent| intent - 1)).max().unwrap_or_default();
        Ok(Opening { parent: Some(journal.signed_prefix(last, cut)?), ..opening })
    }

    fn umask(&self) -> Option<u32> {
        recorded_umask(&self.0.session)
    }

    fn network(&self, live: LiveProcess) -> Arc<impl NetworkHandler> {
        Follower::start(self.0.clone(), live)
    }

    fn tools(&self, live: Arc<impl ToolsHandler>) -> Arc<impl ToolsHandler> {
        Arc::new(FollowedTools { following: self.0.clone(), live })
    }
}
