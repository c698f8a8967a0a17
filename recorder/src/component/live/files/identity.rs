//! Tells whether the file at a path is the one that a resumed session had open.

use verbatim_format::{Answer, Code, OpenMode};

use super::disk::Disk;
use super::{GrantedFolder, split_granted};
use crate::component::live::EffectResult;
use crate::component::workload::LoadedComponent;

/// Tells a file from others. A new file can get the number of a removed one, but not the time of its creation.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Identity {
    pub number: u64,
    created: Option<u64>,
}

impl Identity {
    /// What is recorded for a replacement where there was no file.
    pub const ABSENT: Self = Self { number: 0, created: None };

    pub fn of(opened: &Answer) -> Self {
        Self { number: opened.opened_identity().unwrap_or_default(), created: opened.opened_creation() }
    }

    /// Fails unless `found` is the same file. One that can be changed must be proven to be.
    pub fn check(self, found: Self, mode: OpenMode, path: &str) -> EffectResult<()> {
        let cause = match self.created {
            _ if self.number != found.number => "the file that was open is no longer at",
            Some(_) if self != found => "the file that was open is no longer at",
            None if mode.changes() && self != Self::ABSENT => "it cannot be proven that the file that was open is at",
            _ => return Ok(()),
        };
        Err(Answer::error(Code::NoEntry, format!("{cause} {path}")).into())
    }
}

impl LoadedComponent {
    /// What opening `path` under this component's grants would answer now, if it would succeed. Nothing is changed.
    pub fn describe_file(&self, path: &str, mode: OpenMode) -> Option<Answer> {
        let (grant, rest) = split_granted(&self.enforced.folders, path)?;
        let mut disk = Disk::default();
        let folder = disk.add(GrantedFolder::open(&self.enforced.folders[grant]).ok()?.0, grant);
        let node =
            disk.open(folder, &rest, OpenMode { read: true, follow: mode.follow, ..OpenMode::default() }).ok()?;
        disk.describe(node, false).ok()
    }
}
