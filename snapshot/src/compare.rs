//! Compares a folder on the disk with a recorded state, outside `.git` and what the spec leaves out.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::checkout::WRITTEN_MODE;
use crate::contents::Contents;
use crate::entry::{Entry, EntryKind, Omission};
use crate::folder::Folder;
use crate::history::State;
use crate::paths;
use crate::scan::{self, HiddenFiles, Node, Scanner, Totals};

/// The bit that a new folder takes from the one that holds it.
const SET_GROUP_ID: u32 = 0o2000;

/// A path at which a folder is not, or may not be, as recorded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    /// The path, relative to the folder. It is empty for the folder itself.
    pub path: PathBuf,
    /// How it differs.
    pub kind: DifferenceKind,
}

/// How a path differs from its record. Times are not compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DifferenceKind {
    /// Only the record has it.
    Missing,
    /// Only the disk has it.
    Extra,
    /// It is another kind of thing, such as a link for a file.
    Kind,
    /// Its content is another.
    Content,
    /// Only its mode is another.
    Mode,
    /// One side was too large or unreadable, so nothing shows whether they differ.
    Unknown,
}

impl State<'_> {
    /// Compares `folder` with the recorded folder `root`. It works in any home that has the contents.
    pub fn compare(&self, root: &Path, folder: &Path, contents: &dyn Contents) -> Result<Vec<Difference>> {
        let root = paths::as_bytes(root);
        let scanner = Scanner {
            scope: self.history.scope(),
            store: None,
            cached: &HashMap::new(),
            hidden: &HiddenFiles::new(),
            reread_since: None,
            progress: &|_| {},
            began: SystemTime::now(),
            totals: Totals::default(),
        };
        let found = scan::thread_pool()?.install(|| scanner.scan(&Folder::open(folder)?, root, None));
        let found = found.with_context(|| format!("cannot read {}", folder.display()))?;
        let mut pairs = Pairs::new();
        for (path, entry) in self.tree(root)?.into_iter().filter(|(path, _)| paths::git_folder(path).is_none()) {
            pairs.insert(path.into(), [Some(entry), None]);
        }
        add_found(&found, b"", &mut pairs);
        pairs.insert(Vec::new(), [self.entry(root), Some(&found.entry)]);
        let start = self.history.start()?;

        let mut differences = Vec::new();
        for (path, [recorded, found]) in &pairs {
            let is_closed = |folder| pairs.get(folder).into_iter().flatten().flatten().any(|entry| entry.is_closed());
            if !paths::ancestors(path).any(is_closed) {
                let real = if path.is_empty() { root.to_vec() } else { paths::join(root, path) };
                let kind = difference(*recorded, *found, &real, &start, contents);
                let kind = kind.with_context(|| format!("cannot compare {}", paths::shown(path)))?;
                differences.extend(kind.map(|kind| Difference { path: paths::as_path(path).into(), kind }));
            }
        }
        Ok(differences)
    }
}

/// The recorded and the found entry of each relative path.
type Pairs<'a> = BTreeMap<Vec<u8>, [Option<&'a Entry>; 2]>;

fn add_found<'a>(folder: &'a Node, prefix: &[u8], pairs: &mut Pairs<'a>) {
    for child in &folder.children {
        let path = [prefix, &child.name].concat();
        add_found(child, &paths::join(&path, b""), pairs);
        pairs.entry(path).or_default()[1] = Some(&child.entry);
    }
}

/// The bits of a recorded mode that a copy may lack, since the first snapshot had them and a checkout drops them.
fn dropped_bits(recorded: &Entry, path: &[u8], start: &State<'_>) -> u32 {
    let mode_at = |path: &[u8]| start.entry(path).map_or(0, |entry| entry.mode);
    let is_inherited = recorded.is_folder() && paths::ancestors(path).any(|above| mode_at(above) & SET_GROUP_ID != 0);
    let inherited = if is_inherited { SET_GROUP_ID } else { 0 };
    (mode_at(path) | inherited) & recorded.mode & !WRITTEN_MODE
}

/// A found entry has its plain hash as its content. `path` is the recorded one, and `start` the first snapshot.
fn difference(
    recorded: Option<&Entry>,
    found: Option<&Entry>,
    path: &[u8],
    start: &State<'_>,
    contents: &dyn Contents,
) -> Result<Option<DifferenceKind>> {
    let is_left_out = |entry: &Entry| entry.omission.is_some_and(Omission::is_by_rule);
    let is_skipped = |entry: &Entry| entry.omission == Some(Omission::Skipped);
    Ok(Some(match (recorded, found) {
        // A skipped path that the session found and kept must still be there, whatever it holds.
        (Some(recorded), None) if is_skipped(recorded) && start.entry(path).is_some_and(is_skipped) => {
            DifferenceKind::Missing
        }
        (Some(recorded), _) if is_left_out(recorded) && found.is_none_or(|found| found.kind == recorded.kind) => {
            return Ok(None);
        }
        (None, found) if found.is_none_or(is_left_out) => return Ok(None),
        (None, _) => DifferenceKind::Extra,
        // What was not captured was not written to the folder either.
        (Some(recorded), None) if recorded.omission.is_some() => DifferenceKind::Unknown,
        (Some(_), None) => DifferenceKind::Missing,
        (Some(recorded), Some(found)) if recorded.kind != found.kind => DifferenceKind::Kind,
        (Some(recorded), Some(found)) => match recorded.content.zip(found.content) {
            _ if recorded.size != found.size => DifferenceKind::Content,
            Some((id, plain)) if !contents.is_hash_of(&id, &plain)? => DifferenceKind::Content,
            _ if recorded.mode != found.mode
                && (recorded.mode ^ found.mode) & !dropped_bits(recorded, path, start) != 0 =>
            {
                DifferenceKind::Mode
            }
            None if recorded.kind != EntryKind::Special && recorded.omission.or(found.omission).is_some() => {
                DifferenceKind::Unknown
            }
            _ => return Ok(None),
        },
    }))
}
