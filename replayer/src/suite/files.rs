//! Replaces and removes a test's journal and its text, and no other file.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::Access;
use verbatim_format::{Home, Journal, Origin, UserError, os};
use verbatim_inspect::view::calls_text::calls_text;

use crate::process::text_file;

const OTHER_NAME: &str = "move it away, or give the journal another name";

/// Fails before any call is made if the recording could not be kept. `earlier` is what is at `path` now.
pub(super) fn check_replaceable(home: &Home, path: &Path, earlier: Option<&Journal>) -> Result<()> {
    let absolute = std::path::absolute(path)?;
    let folder = absolute.ancestors().skip(1).find_map(|folder| folder.canonicalize().ok()).unwrap_or_default();
    rustix::fs::access(&folder, Access::WRITE_OK).with_context(|| format!("cannot write in {}", folder.display()))?;
    ensure!(
        !home.root().canonicalize().is_ok_and(|root| folder.starts_with(root.join("journals"))),
        UserError::new("the journals in Verbatim's home are never replaced", "name a file in your project")
    );
    if let Some(earlier) = earlier {
        // A damaged journal may be recorded again, and git's conversion of line ends damages even its first bytes.
        let is_replaceable = match earlier.start() {
            Some(start) => matches!(start.origin, Origin::Observed | Origin::Imported),
            None => path.extension().is_some_and(|extension| extension == "vbj"),
        };
        let cause = format!("{} is not the journal of an observed or imported session, so it is kept", path.display());
        ensure!(is_replaceable, UserError::new(cause, OTHER_NAME));
    }
    let text = text_file::path_beside(path);
    let is_ours = earlier.and_then(text_file::form_of).is_some() || text_file::has_heading(&text);
    ensure!(
        is_ours || !text.exists(),
        UserError::new(format!("{} exists and is not a journal's text, so it is kept", text.display()), OTHER_NAME)
    );
    Ok(())
}

/// Puts a draft at `path`. A crash before its text is written leaves two files that disagree, and so do not replay.
pub(super) fn replace(home: &Home, path: &Path, draft: &Journal) -> Result<()> {
    let folder = os::folder_of(path);
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    home.retire_sessions_at(path)?;
    home.add_draft(draft.path())?;
    let copy = |file: &mut File| io::copy(&mut File::open(draft.path())?, file).map(drop);
    os::replace_shared(path, copy).with_context(|| format!("cannot write {}", path.display()))?;
    write_text(path, draft)
}

/// Writes the text of `journal` beside `path`.
pub(super) fn write_text(path: &Path, journal: &Journal) -> Result<()> {
    let text = calls_text(journal)?;
    let path = text_file::path_beside(path);
    let written = os::replace_shared(&path, |file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot write {}", path.display()))
}

pub(super) fn remove(home: &Home, path: &Path) -> Result<()> {
    home.retire_sessions_at(path)?;
    for path in [path, &text_file::path_beside(path)].into_iter().filter(|path| path.exists()) {
        std::fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    Ok(())
}
