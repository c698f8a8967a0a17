use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use verbatim_format::{Home, Journal, Report, SessionId, Trust, UserError, os};
use verbatim_replayer::fork::Plan;

use super::fork::ContinuationArguments;
use crate::exit::Exit;
use crate::journals;

const AGAIN: &str = "pass --again to do the remaining work once more";

/// Carry a crashed or interrupted session on, into a new journal
///
/// No finished effect is made again. For a call that may or may not have happened, you are asked.
#[derive(clap::Args)]
#[command(after_help = "Example: verbatim resume last --spec verbatim.toml")]
pub struct Arguments {
    journal: PathBuf,
    /// Resume even if this home knows that the session went further, or was carried on already
    #[arg(long)]
    again: bool,
    #[command(flatten)]
    continuation: ContinuationArguments,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let home = Home::from_environment()?;
    let path = home.find_journal(&arguments.journal)?;
    // Both locks are held until the command ends. One covers this file in any home, and the other its copies in this.
    let file = File::open(&path)?;
    ensure!(!matches!(file.try_lock(), Err(TryLockError::WouldBlock)), in_use(&path));
    let (journal, checked) = arguments.continuation.load_parent(&home, &path)?;
    let plan = Plan::resume(journal, &checked)?;
    let session = plan.parent()?;
    let _lock = home.lock_for_resuming(session)?.with_context(|| {
        UserError::new(format!("session {session} is being resumed by another command"), "stop that first")
    })?;
    let original = home.last_known_path(session);
    let is_copy = os::stamp(&original).ok() != os::stamp(&path).ok();
    let fuller = is_copy.then(|| load_session(&original, session)).flatten();
    ensure!(fuller.is_none() || !is_locked(&original), in_use(&original));
    if !arguments.again {
        refuse_if_carried_on(&home, session)?;
        refuse_if_cut(&home, session, &checked, fuller.map(|(_, report)| report))?;
    }
    arguments.continuation.run_plan(&home, plan, true)
}

fn in_use(journal: &Path) -> UserError {
    UserError::new(format!("{} is still being recorded or resumed", journal.display()), "stop that first")
}

fn is_locked(journal: &Path) -> bool {
    File::open(journal).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// The journal at `path`, if it can be read and is of this session. Its signer does not matter, since it can only
/// cause a refusal.
fn load_session(path: &Path, session: SessionId) -> Option<(Arc<Journal>, Report)> {
    let journal = journals::load(path).ok()?;
    let report = journal.report(&Trust::default());
    (report.session == Some(session)).then(|| (journal.into(), report))
}

/// Refuses if a fork or resumption may have done the remaining work. One that is out of reach may have.
fn refuse_if_carried_on(home: &Home, session: SessionId) -> Result<()> {
    for child in home.continuations(session)? {
        let path = home.last_known_path(child);
        let is_running = is_locked(&path);
        let seal = home.sealed_head(child)?;
        let whole = load_session(&path, child).filter(|(_, report)| seal.is_none() || report.head == seal);
        if is_running || !whole.is_some_and(|(journal, report)| Plan::stopped_before_live(journal, &report)) {
            bail!(UserError::new(
                format!("session {session} was carried on already, as session {child} in {}", path.display()),
                format!("if that one stopped too, resume it, or {AGAIN}")
            ));
        }
    }
    Ok(())
}

/// Refuses a journal that lacks the end of what was recorded. `original` describes the home's own copy.
fn refuse_if_cut(home: &Home, session: SessionId, given: &Report, original: Option<Report>) -> Result<()> {
    let seal = home.sealed_head(session)?.or(original.as_ref().and_then(|original| original.head));
    let is_longer = original.as_ref().is_some_and(|original| original.proven.step > given.proven.step);
    let cause = match seal {
        Some(_) if given.head != seal => format!("session {session} was sealed, and this journal lacks its end"),
        None if is_longer => format!("session {session} went further than this journal shows"),
        _ => return Ok(()),
    };
    let place = original.map(|_| format!(" in {}", home.last_known_path(session).display())).unwrap_or_default();
    bail!(UserError::new(cause, format!("use the whole journal{place}, or {AGAIN}")))
}
