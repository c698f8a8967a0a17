//! Remembers which files were found equal to which objects, so that a later run passes over those that have not changed.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use verbatim_format::os::{self, Stamp};
use verbatim_format::{Digest, Home};

use super::{Bucket, Object};

pub struct Receipts {
    folder: PathBuf,
    known: HashSet<Digest>,
    file: File,
}

fn receipt(object: &Object, stamp: Stamp) -> Option<Digest> {
    Some(Digest::of(format!("{} {stamp:?}", object.version()?).as_bytes()))
}

/// Stands for the file in the receipt that an object is whole. No file has this stamp.
const WHOLE: Stamp = [-1; 4];

impl Receipts {
    pub fn open(home: &Home) -> Result<Self> {
        let folder = home.folder("transfers")?;
        let path = folder.join("receipts");
        let file = File::options()
            .create(true)
            .append(true)
            .open(&path)
            .with_context(|| format!("cannot open {}", path.display()))?;
        let known =
            String::from_utf8_lossy(&std::fs::read(&path)?).lines().filter_map(|line| line.parse().ok()).collect();
        Ok(Self { folder, known, file })
    }

    /// Where the state of an unfinished transfer is kept.
    pub fn state_path(&self, what: &str, extension: &str) -> PathBuf {
        self.folder.join(format!("{}.{extension}", Digest::of(what.as_bytes())))
    }

    pub fn has(&self, object: &Object, file: &Path) -> bool {
        os::stamp(file)
            .ok()
            .and_then(|stamp| receipt(object, stamp))
            .is_some_and(|receipt| self.known.contains(&receipt))
    }

    pub fn add(&self, object: &Object, stamp: Stamp) -> io::Result<()> {
        receipt(object, stamp).map_or(Ok(()), |receipt| (&self.file).write_all(format!("{receipt}\n").as_bytes()))
    }

    /// Whether a bundle was found to hold its contents, or a journal to have all of its own beside it.
    pub fn is_whole(&self, object: &Object) -> bool {
        receipt(object, WHOLE).is_some_and(|receipt| self.known.contains(&receipt))
    }

    pub fn add_whole(&self, object: &Object) -> io::Result<()> {
        self.add(object, WHOLE)
    }

    /// Whether an object and a file have the same bytes. The object is read unless a receipt already says so.
    pub fn are_equal(&self, bucket: &Bucket, object: &Object, file: &Path) -> Result<bool> {
        if self.has(object, file) {
            return Ok(true);
        }
        let stamp = os::stamp(file)?;
        let local = File::open(file)?;
        if local.metadata()?.len() != object.meta.size {
            return Ok(false);
        }
        let mut here = blake3::Hasher::new();
        let mut there = blake3::Hasher::new();
        bucket.read(object, 0, |part| there.write_all(part))?;
        let is_equal = here.update_reader(local)?.finalize() == there.finalize();
        if is_equal {
            self.add(object, stamp)?;
        }
        Ok(is_equal)
    }
}
