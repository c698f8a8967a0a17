//! A view of the whole machine whose writes go to a scratch folder, to be listed and thrown away.

mod changes;
mod keep;
mod layout;
mod scratch;
mod upper;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

pub use changes::{FileChange, FileChangeKind};
pub use scratch::Scratch;

use crate::plan::Mount;

/// The machine as it is now, for one sandbox. Dropping the view removes all that was written in it.
///
/// `/proc` and `/dev` are the sandbox's own, `/sys` is read-only and `/run` is empty. The host's sockets and FIFOs are
/// listed, but lead nowhere. The kernel sets two limits: a file of another user or group cannot be changed, and renaming
/// a folder of the host fails with `EXDEV`.
#[derive(Debug)]
pub struct MachineView {
    mounts: Vec<Mount>,
    /// The folders that were in the upper layers before the sandbox ran.
    prepared: BTreeSet<PathBuf>,
    scratch: Scratch,
    start: keep::Start,
}

impl MachineView {
    /// `needed` names folders in which the command must be able to work, such as its own and its home. The temporary
    /// folders always count.
    pub fn new(needed: &[PathBuf]) -> io::Result<Self> {
        let start = keep::Start::now();
        let scratch = Scratch::create()?;
        let always = [std::env::temp_dir(), "/tmp".into(), "/var/tmp".into()];
        let real = needed.iter().chain(&always).filter_map(|folder| folder.canonicalize().ok());
        let needed: Vec<_> = real.filter(|folder| folder.is_dir()).collect();
        let mounts = layout::mounts(&needed, scratch.path())?;
        let prepared = upper::prepare(&mounts, &needed)?;
        Ok(Self { mounts, prepared, scratch, start })
    }

    /// The mounts with which a plan begins. A plan can add new paths beneath `/run`, and cover others.
    pub fn mounts(&self) -> Vec<Mount> {
        self.mounts.clone()
    }

    /// The folder of the host that holds the writes.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// Lists what the sandbox changed, in the order of the paths. The sandbox must be gone.
    pub fn changes(&self) -> io::Result<Vec<FileChange>> {
        changes::list(&self.mounts, &self.prepared)
    }

    /// Whether changes at this real path are listed, and so can be kept.
    pub fn is_overlaid(&self, path: &Path) -> bool {
        keep::upper_path(&self.mounts, path).is_some()
    }

    /// Makes some of [`Self::changes`] on the host. They must be in their order, and with a folder come those in it.
    ///
    /// Gives those that were made. A path that the host has changed since the view was made is left alone, and neither
    /// a socket nor a folder that is too deep is made.
    pub fn keep<'a>(&self, changes: &[&'a FileChange]) -> io::Result<Vec<&'a FileChange>> {
        let selected = keep::select(&self.mounts, changes, self.start);
        keep::apply(&self.mounts, &selected)?;
        Ok(selected)
    }
}
