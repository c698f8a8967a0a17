//! Retires sessions, and frees what only they needed.
//!
//! The order is: sign, remove, free. Each step works from what is on the disk, so a second run finishes a first that
//! was killed.

mod files;
mod free;
mod needs;
mod restores;
mod select;

use std::collections::HashSet;

use anyhow::Result;
use serde::Serialize;
use verbatim_format::Home;

pub(crate) use self::files::load_whole;
pub use self::free::Freed;
pub use self::select::{KeptSession, RetiredSession, Selection};
use crate::catalogue;

/// Is given what is being done, how many journals it has been done to, and how many there are.
pub type Progress<'a> = &'a (dyn Fn(&'static str, u64, u64) + Sync);

/// What pruning did, or would do.
#[derive(Default, Serialize)]
pub struct PruneReport {
    /// Whether nothing was changed.
    pub dry_run: bool,
    /// The sessions that were retired.
    pub retired: Vec<RetiredSession>,
    /// The sessions that were or may have been selected, and that stay.
    pub kept: Vec<KeptSession>,
    /// What was removed besides journals.
    pub freed: Freed,
    /// Why more was not freed, in words for the user.
    pub not_freed: Vec<String>,
}

/// Retires the selected sessions, and frees the contents and components that no remaining session needs.
pub fn prune(home: &Home, selection: &Selection, is_dry_run: bool, progress: Progress) -> Result<PruneReport> {
    let (retired, kept) = select::select(home, selection, progress)?;
    if !is_dry_run {
        if !retired.is_empty() {
            let retirements: Vec<_> = retired.iter().map(|session| session.retirement).collect();
            home.retire(&retirements, || remove(home, &retired, progress))??;
        }
        catalogue::remove_unlisted_rows(home);
    }
    let leaving: HashSet<_> = retired.iter().map(|session| session.retirement.session).collect();
    let (freed, not_freed) = free::free(home, &leaving, is_dry_run, progress)?;
    Ok(PruneReport { dry_run: is_dry_run, retired, kept, freed, not_freed })
}

fn remove(home: &Home, retired: &[RetiredSession], progress: Progress) -> Result<()> {
    for (session, done) in retired.iter().map(|session| session.retirement.session).zip(0..) {
        progress("Removing journals", done, retired.len() as u64);
        // The journal goes last, because a second run finds the session by it.
        restores::remove(home, session)?;
        home.unlist(session)?;
    }
    Ok(())
}
