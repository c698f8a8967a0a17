//! The home's notes of what each restore replaced, which let it be undone.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use verbatim_format::{Home, SessionId};
use verbatim_snapshot::{ContentId, ManifestLine, RESTORES};

use super::files::{is_locked, paths_in, stem};

fn folder(home: &Home, session: SessionId) -> PathBuf {
    home.root().join(RESTORES).join(session.to_string())
}

pub(super) fn is_under_way(home: &Home, session: SessionId) -> bool {
    is_locked(&folder(home, session).join("lock"))
}

pub(super) fn remove(home: &Home, session: SessionId) -> Result<()> {
    let folder = folder(home, session);
    match std::fs::remove_dir_all(&folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", folder.display())),
    }
}

/// The contents that undoing a restore would need. The home need not list a session whose journal was restored from.
pub(super) fn contents(home: &Home, leaving: &HashSet<SessionId>) -> Result<Vec<ContentId>> {
    let mut contents = Vec::new();
    for folder in paths_in(&home.root().join(RESTORES))? {
        if stem(&folder).parse().is_ok_and(|session: SessionId| leaving.contains(&session)) {
            continue;
        }
        for path in paths_in(&folder)?.into_iter().filter(|path| stem(path).parse::<u64>().is_ok()) {
            let text = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            for line in ManifestLine::parse_all(&text) {
                let line = line.with_context(|| format!("{} is damaged", path.display()))?;
                contents.extend(line.entry.and_then(|entry| entry.content));
            }
        }
    }
    Ok(contents)
}
