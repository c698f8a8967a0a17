//! The private home of a contained process.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use verbatim_format::os;
use verbatim_isolation::Mount;

use super::folders::View;
use crate::os::{create_folders_beneath, replace_file_beneath};

/// The real path of the user's own home.
pub(super) fn of_user() -> Option<PathBuf> {
    std::env::home_dir().map(|home| home.canonicalize().unwrap_or(home))
}

/// An earlier session may have left anything in a kept home, so no link in it is followed.
pub(super) fn mounts(
    at: &Path,
    kept: Option<&Path>,
    files: &BTreeMap<String, String>,
    views: &[View],
) -> Result<Vec<Mount>> {
    let Some(kept) = kept else {
        let files = files.iter().map(|(name, text)| Mount::File { at: at.join(name), contents: text.clone().into() });
        return Ok([Mount::Memory { at: at.into() }].into_iter().chain(files).collect());
    };
    let prepare = || {
        os::create_private_folder(kept)?;
        let is_outermost =
            |view: &&View| !views.iter().any(|outer| outer.at != view.at && view.at.starts_with(&outer.at));
        for mount_point in views.iter().filter(is_outermost).filter_map(|view| view.at.strip_prefix(at).ok()) {
            create_folders_beneath(kept, mount_point)?;
        }
        for (name, text) in files {
            replace_file_beneath(kept, Path::new(name), text.as_bytes())?;
        }
        kept.canonicalize()
    };
    let source = prepare().with_context(|| format!("cannot prepare the kept home {}", kept.display()))?;
    Ok(vec![Mount::Bind { source, at: at.into(), writable: true }])
}
