//! Arguments and steps that the commands which read journals share.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use verbatim_format::{Home, Journal, PublicKey, Trust};

use crate::exit::Exit;
use crate::output;

#[derive(clap::Args)]
pub struct TrustArguments {
    /// Trust only this key, as `verbatim key show` prints it, or the keys in this file. May be repeated
    #[arg(long = "key", value_name = "KEY")]
    keys: Vec<String>,
}

impl TrustArguments {
    pub fn is_given(&self) -> bool {
        !self.keys.is_empty()
    }

    pub fn trust(&self, home: &Home) -> Result<Trust> {
        if !self.is_given() {
            return Ok(home.trust()?);
        }
        let keys: Result<Vec<_>> = self.keys.iter().map(|key| read_keys(key)).collect();
        Ok(Trust::of(keys?.concat()))
    }
}

/// `given` is a key, or a file with one key a line.
pub fn read_keys(given: &str) -> Result<Vec<PublicKey>> {
    if !Path::new(given).is_file() {
        return Ok(vec![given.trim().parse().context("the key is not a file, and cannot be used as a key")?]);
    }
    let text = std::fs::read_to_string(given).with_context(|| format!("cannot read {given}"))?;
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    let keys = lines
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .map(|(number, line)| line.parse().with_context(|| format!("line {number} of {given} cannot be used as a key")))
        .collect::<Result<Vec<_>>>()?;
    ensure!(!keys.is_empty(), "{given} holds no key; `verbatim key show` prints one");
    Ok(keys)
}

/// The journal that a name means, or all those beneath a folder.
pub fn find(home: &Home, name: &Path) -> Result<Vec<PathBuf>> {
    if !name.is_dir() {
        return Ok(vec![home.find_journal(name)?]);
    }
    let mut paths = Vec::new();
    for entry in walkdir::WalkDir::new(name).sort_by_file_name() {
        let path = entry?.into_path();
        if path.extension().is_some_and(|extension| extension == "vbj") && !path.is_dir() {
            paths.push(path);
        }
    }
    ensure!(!paths.is_empty(), "the folder {} holds no .vbj journal", name.display());
    Ok(paths)
}

/// Judges every journal, even when some cannot be read, and gives the status that goes first.
pub fn for_each(home: &Home, names: &[PathBuf], mut judge: impl FnMut(&Path) -> Result<Exit>) -> Exit {
    let mut exit = Exit::Yes;
    for name in names {
        match find(home, name) {
            Ok(paths) => {
                for path in paths {
                    exit = exit.max(judge(&path).unwrap_or_else(|error| output::report_error(&error)));
                }
            }
            Err(error) => exit = exit.max(output::report_error(&error)),
        }
    }
    exit
}

pub fn cannot_read(path: &Path) -> impl FnOnce() -> String {
    move || format!("cannot read {}", path.display())
}

/// Checks and indexes a journal, with progress.
pub fn load(path: &Path) -> Result<Journal> {
    let journal = Journal::open(path).with_context(cannot_read(path))?;
    let progress = output::byte_progress("Reading", journal.progress().1);
    while journal.advance().with_context(cannot_read(path))? {
        progress.set_position(journal.progress().0);
    }
    Ok(journal)
}
