//! Snapshots of the folders of a contained session: taking them, keeping their contents, and reading them back.
//!
//! [`Snapshotter`] records them. [`History`] reads a journal's snapshots and gives a [`State`] for each, which can be
//! compared with another or with the disk, written out, or put back by [`Restore`]. Contents come from the home's [`Store`], or from any other
//! [`Contents`].
//!
//! This crate is internal to Verbatim: its Rust API may change in any release.

#![warn(missing_docs)]

mod changes;
mod checkout;
mod compare;
mod contents;
mod entry;
mod folder;
mod git;
mod history;
mod manifest;
mod patch;
mod paths;
mod restore;
mod scan;
mod scope;
mod snapshotter;
mod stat_cache;
mod store;

pub use changes::Change;
pub use compare::{Difference, DifferenceKind};
pub use contents::{Contents, NO_CONTENTS, UncheckedContent, content_id, running_hash};
pub use entry::{ChangeKind, ContentId, Entry, EntryKind, Omission, Time};
pub use git::{Commit, MovedRef, RepositoryChange};
pub use history::{History, Scan, State};
pub use manifest::{ManifestLine, Moment};
pub use patch::{PatchSide, write_patch};
pub use restore::{RESTORES, Restore, RestoreTo};
pub use scan::MAX_FILE;
pub use scope::Scope;
pub use snapshotter::Snapshotter;
pub use store::{ExclusiveStore, Freed, Store};
