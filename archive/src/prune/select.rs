//! Decides which sessions are retired. It reads their journals, and never the catalogue.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use serde::Serialize;
use verbatim_format::ledger::{History, ListedRetirement, Retirement};
use verbatim_format::{Home, HomeError, MissingJournal, SessionId, UserError};
use verbatim_inspect::view::{Filter, Summary, Time, View};

use super::files::{is_locked, load_whole};
use super::{Progress, restores};
use crate::catalogue;

/// Which sessions to retire. The default selects none.
#[derive(Default)]
pub struct Selection {
    /// Sessions by id or the start of one, by `last`, or by a journal's file. Their journals may be gone or damaged.
    pub names: Vec<PathBuf>,
    /// The sessions that ended at least this long ago, and that also match `filter` if there is one.
    pub older_than: Option<Duration>,
    /// The sessions that `ls` lists for this filter.
    pub filter: Option<Filter>,
    /// The sessions whose journals are gone.
    pub missing: bool,
}

/// A session that is retired.
#[derive(Serialize)]
pub struct RetiredSession {
    /// What is signed of it.
    #[serde(flatten)]
    pub retirement: Retirement,
    /// Its name, if its journal could be read.
    pub name: Option<String>,
    /// When it began, if its journal could be read.
    pub time: Option<Time>,
    /// Where its journal was last known to be.
    pub journal: String,
    /// Whether a file stays there, because it is outside the home or holds another session.
    pub file_stays: bool,
    /// The size of the journal that is removed from the home.
    pub bytes: u64,
}

/// A session that is not retired.
#[derive(Serialize)]
pub struct KeptSession {
    /// The session.
    pub session: SessionId,
    /// Why, in words for the user.
    pub cause: String,
}

impl Selection {
    /// Whether it selects nothing, whatever the home holds.
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && !self.missing && !self.judges_journals()
    }

    fn judges_journals(&self) -> bool {
        self.older_than.is_some() || self.filter.is_some()
    }

    fn matches(&self, path: &Path, summary: &Summary) -> Result<bool> {
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as i128;
        let age = now - i128::from(summary.time.after(summary.duration_us).0);
        if !self.judges_journals() || self.older_than.is_some_and(|limit| age < limit.as_micros() as i128) {
            return Ok(false);
        }
        self.filter.as_ref().map_or(Ok(true), |filter| catalogue::matches(path, summary, filter))
    }
}

struct Selector<'a> {
    home: &'a Home,
    selection: &'a Selection,
    history: History,
    named: BTreeSet<SessionId>,
    retired: HashMap<SessionId, ListedRetirement>,
    is_home_idle: bool,
}

impl Selector<'_> {
    /// Gives None for a session that is not selected, and an error for one that is kept for a cause.
    fn judge(&self, session: SessionId) -> Result<Option<RetiredSession>> {
        let listed = self.home.listed_path(session);
        let is_named = self.named.contains(&session);
        let missing = MissingJournal::at(&listed);
        let is_in_use = is_locked(&listed);
        let summary = if missing.is_some() {
            let is_finished = self.retired.contains_key(&session) && !listed.is_symlink();
            if !is_named && (!self.selection.missing || is_finished) {
                return Ok(None);
            }
            // A recorder writes its journal again at the end, if the file was removed.
            let has_ended = self.is_home_idle || self.history.has_seal(session) || self.retired.contains_key(&session);
            ensure!(has_ended, "its journal is gone, but it may be a session that is still being recorded");
            None
        } else if is_named {
            self.summary(&listed).ok()
        } else if self.selection.judges_journals() {
            // Retiring a journal that was tampered with would hide that, so the user has to name it.
            let summary =
                self.summary(&listed).context("its journal cannot be judged, so it is retired only by name")?;
            if !self.selection.matches(&listed, &summary)? {
                return Ok(None);
            }
            Some(summary)
        } else {
            return Ok(None);
        };
        ensure!(!is_in_use || missing.is_some(), "it is still being recorded or resumed");
        ensure!(!restores::is_under_way(self.home, session), "it is being restored");
        let is_removed = missing.is_none() && !listed.is_symlink();
        Ok(Some(RetiredSession {
            retirement: Retirement { session, was_lost: summary.is_none() },
            time: summary.as_ref().map(|summary| summary.time),
            name: summary.map(|summary| summary.name),
            journal: self.home.last_known_path(session).to_string_lossy().into(),
            file_stays: !is_removed && listed.exists(),
            bytes: listed.metadata().ok().filter(|_| is_removed).map_or(0, |file| file.len()),
        }))
    }

    fn summary(&self, path: &Path) -> Result<Summary> {
        let journal = load_whole(path, &self.history)?;
        View::new(&journal).summary()?.context("it does not begin as a journal does")
    }
}

/// Gives the sessions to retire, oldest first, and those that are kept for a cause.
pub(super) fn select(
    home: &Home,
    selection: &Selection,
    progress: Progress,
) -> Result<(Vec<RetiredSession>, Vec<KeptSession>)> {
    let history = home.ledger().read()?;
    let known = home.known_sessions(&history)?;
    let find = |name: &PathBuf| match home.session_named(name, &known) {
        Err(HomeError::NoJournal(_)) => bail!(UserError::new(
            format!("`{}` is not a session of this home", name.display()),
            "`verbatim ls` lists them, and a filter goes after --filter"
        )),
        found => Ok(found?),
    };
    let named = selection.names.iter().map(find).collect::<Result<_>>()?;
    if known.is_empty() {
        return Ok(Default::default());
    }
    let retired = home.ledger().retirements(&history, &home.trust()?);
    // This comes after the sessions are listed, so that an idle home shows that all of them have ended.
    let is_home_idle = home.lock_if_idle()?.is_some();
    let selector = Selector { home, selection, history, named, retired, is_home_idle };
    let done = AtomicU64::new(0);
    let judge = |session: &SessionId| {
        progress("Choosing sessions", done.fetch_add(1, Ordering::Relaxed), known.len() as u64);
        (*session, selector.judge(*session))
    };
    let mut retired = Vec::new();
    let mut kept = Vec::new();
    for (session, judged) in known.par_iter().map(judge).collect::<Vec<_>>() {
        match judged {
            Ok(None) => {}
            Ok(Some(mut chosen)) => {
                // What was signed first is what counts, and a run that was killed may have removed the journal since.
                if let Some(earlier) = selector.retired.get(&session) {
                    chosen.retirement = earlier.retirement;
                }
                retired.push(chosen);
            }
            Err(error) => kept.push(KeptSession { session, cause: format!("{error:#}") }),
        }
    }
    retired.sort_by_key(|session| session.time);
    Ok((retired, kept))
}
