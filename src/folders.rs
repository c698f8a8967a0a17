//! Finds every journal beneath a folder, and accounts for all else that is there.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use walkdir::{DirEntry, WalkDir};

use crate::files::{cannot_read, is_journal};

/// What lies beneath a folder.
#[derive(Default)]
pub struct FolderContents {
    pub journals: Vec<PathBuf>,
    /// The files that neither are named nor begin as a journal.
    pub others: Vec<PathBuf>,
    /// Why some entries could not be looked at. Each may hide a journal.
    pub errors: Vec<anyhow::Error>,
}

impl FolderContents {
    /// Follows links, and enters each folder once however many links lead to it.
    pub fn of(folder: &Path) -> Self {
        let mut contents = Self::default();
        let mut entered = HashSet::new();
        let is_new = |entry: &DirEntry| {
            !entry.file_type().is_dir() || entry.path().canonicalize().map_or(true, |real| entered.insert(real))
        };
        for entry in WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_new) {
            let added = match entry {
                Ok(entry) if entry.file_type().is_dir() => Ok(()),
                Ok(entry) => contents.add_file(entry.into_path()),
                // The link leads to a folder that is being read already.
                Err(error) if error.loop_ancestor().is_some() => Ok(()),
                Err(error) => {
                    let path = error.path().unwrap_or(folder).to_owned();
                    Err::<(), io::Error>(error.into_io_error().expect("only a loop has no I/O error"))
                        .with_context(cannot_read(&path))
                }
            };
            contents.errors.extend(added.err());
        }
        contents
    }

    fn add_file(&mut self, path: PathBuf) -> Result<()> {
        let is_named = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("vbj"));
        if is_named || is_journal(&path).with_context(cannot_read(&path))? {
            self.journals.push(path);
        } else {
            self.others.push(path);
        }
        Ok(())
    }
}
