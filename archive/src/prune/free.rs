//! Removes the contents and components that no remaining session needs.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Serialize;
use verbatim_format::{Digest, Home, SessionId};
use verbatim_snapshot::ExclusiveStore;

use super::Progress;
use super::files::{paths_in, stem};
use super::needs::{Needed, Needs};

/// What was removed from the home, besides journals.
#[derive(Default, Serialize)]
pub struct Freed {
    /// The number of stored contents of files.
    pub contents: u64,
    /// The number of components.
    pub components: u64,
    /// The bytes that they took on the disk.
    pub bytes: u64,
}

/// Gives what was freed, and why more was not.
pub(super) fn free(
    home: &Home,
    leaving: &HashSet<SessionId>,
    is_dry_run: bool,
    progress: Progress,
) -> Result<(Freed, Vec<String>)> {
    let mut freed = Freed::default();
    let mut not_freed = Vec::new();
    let has_store = home.root().join("contents").exists();
    if !has_store && kept_components(home)?.is_empty() {
        return Ok((freed, not_freed));
    }
    // A session that starts waits for the locks, so most of the reading is done before they are taken.
    let mut needs = Needs::default();
    needs.update(home, leaving, progress)?;
    let idle = home.lock_if_idle()?;
    let store = if has_store { ExclusiveStore::try_open(home)? } else { None };
    needs.update(home, leaving, progress)?;

    let mut components = kept_components(home)?;
    components.retain(|(digest, _)| !needs.components.ids.contains(digest));
    if !components.is_empty() {
        let obstacles = obstacles("components", &needs.components, idle.is_none());
        for (_, path) in components.iter().filter(|_| obstacles.is_empty()) {
            freed.components += 1;
            freed.bytes += path.metadata().map_or(0, |file| file.len());
            if !is_dry_run {
                std::fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))?;
            }
        }
        not_freed.extend(obstacles);
    }
    drop(idle);

    let obstacles = obstacles("contents", &needs.contents, store.is_none());
    match store {
        Some(store) if obstacles.is_empty() => {
            let contents = free_contents(store, &needs.contents, is_dry_run)?;
            freed.contents = contents.contents;
            freed.bytes += contents.bytes;
        }
        _ if has_store => not_freed.extend(obstacles),
        _ => {}
    }
    Ok((freed, not_freed))
}

fn obstacles(things: &str, needed: &Needed, is_in_use: bool) -> Vec<String> {
    let in_use =
        is_in_use.then_some("a running session or command may be using them; run `prune` again when it has ended");
    let causes = in_use.into_iter().chain(needed.doubts.iter().map(String::as_str));
    causes.map(|cause| format!("no {things} are freed, because {cause}")).collect()
}

fn free_contents(store: ExclusiveStore, needed: &Needed, is_dry_run: bool) -> Result<verbatim_snapshot::Freed> {
    if !is_dry_run {
        return store.retain(|id| needed.ids.contains(id));
    }
    let mut unneeded = store.store().list();
    unneeded.retain(|(id, _)| !needed.ids.contains(id));
    Ok(verbatim_snapshot::Freed { contents: unneeded.len() as u64, bytes: unneeded.iter().map(|(_, size)| size).sum() })
}

fn kept_components(home: &Home) -> Result<Vec<(Digest, PathBuf)>> {
    let paths = paths_in(&home.root().join("components"))?.into_iter();
    let named = paths.filter_map(|path| Some((stem(&path).parse().ok()?, path)));
    Ok(named.filter(|(digest, path)| home.component_path(digest) == *path).collect())
}
