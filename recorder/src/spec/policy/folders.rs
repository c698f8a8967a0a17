//! Compares the folders of a party with those that a policy grants it.

use std::path::Path;

use verbatim_format::FolderGrant;

use crate::spec::patterns;

pub(super) fn excesses(asked: &[FolderGrant], ceiling: &[FolderGrant]) -> Vec<String> {
    let mut found = Vec::new();
    // Rights change only at a folder's root, so these paths stand for all others.
    for root in asked.iter().chain(ceiling).map(|folder| Path::new(&folder.root)) {
        match (is_writable(asked, root), is_writable(ceiling, root)) {
            (Some(_), None) => found.push(format!("asks for the folder {}", root.display())),
            (Some(true), Some(false)) => found.push(format!("asks to write in {}", root.display())),
            (Some(true), Some(true)) if has_no_snapshot(asked, root) && !has_no_snapshot(ceiling, root) => {
                found.push(format!("asks to write in {} with `snapshot = false`", root.display()))
            }
            _ => {}
        }
    }
    for hiding in ceiling {
        for folder in asked {
            found.extend(revealed(hiding, folder, asked));
        }
    }
    found.sort();
    found.dedup();
    found
}

/// The narrowest folder that holds a path decides. None if no folder holds it.
fn is_writable(folders: &[FolderGrant], path: &Path) -> Option<bool> {
    let holders = folders.iter().filter(|folder| path.starts_with(&folder.root));
    holders.map(|folder| (folder.root.len(), folder.writable)).max().map(|(_, writable)| writable)
}

/// Whether the narrowest folder that holds a path is left out of snapshots.
fn has_no_snapshot(folders: &[FolderGrant], path: &Path) -> bool {
    let holders = folders.iter().filter(|folder| path.starts_with(&folder.root));
    holders.map(|folder| (folder.root.len(), folder.no_snapshot)).max().is_some_and(|(_, no_snapshot)| no_snapshot)
}

/// What `folder` would show of the paths that a policy's folder hides. Any of the `asked` folders may hide them.
fn revealed(hiding: &FolderGrant, folder: &FolderGrant, asked: &[FolderGrant]) -> Vec<String> {
    let roots = [Path::new(&hiding.root), Path::new(&folder.root)];
    let Some(shared) = roots.into_iter().find(|inner| roots.iter().all(|root| inner.starts_with(root))) else {
        return Vec::new();
    };
    if patterns::hides(hiding, shared, true) {
        return vec![format!("asks for the folder {}, which the policy hides", shared.display())];
    }
    if asked.iter().any(|own| patterns::hides(own, shared, true)) {
        return Vec::new();
    }
    let mut missing = patterns::not_hidden(hiding, folder, shared);
    missing.retain(|pattern| asked.iter().all(|own| patterns::not_hidden(hiding, own, shared).contains(pattern)));
    missing.into_iter().map(|pattern| format!("does not hide `{pattern}` of {}", hiding.root)).collect()
}
