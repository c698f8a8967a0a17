//! Snapshots of the folders of a contained session: taking them, keeping their contents, and reading them back.
//!
//! [`Snapshotter`] records them. [`History`] reads a journal's snapshots and gives a [`State`] for each, which can be
//! compared with another or with the disk, written out, or put back by [`Restore`]. [`JournalContents`] gives a
//! journal's contents, from its trailer or from the home's [`Store`].
//!
//! This crate is internal to Verbatim: its Rust API may change in any release.

#![warn(missing_docs)]

mod bundle;
mod changes;
mod checkout;
mod compare;
mod contents;
mod entry;
mod folder;
mod git;
mod git_pack;
mod history;
mod inventory;
mod journal_contents;
mod manifest;
mod patch;
mod paths;
mod restore;
mod scan;
mod scope;
mod snapshotter;
mod stat_cache;
mod store;

pub use bundle::{check_bundle, write_bundle};
pub use changes::Change;
pub use compare::{Difference, DifferenceKind};
pub use contents::{Contents, NO_CONTENTS, UncheckedContent, content_id, running_hash};
pub use entry::{ChangeKind, ContentId, Entry, EntryKind, Omission, Time};
pub use git::{Commit, MovedRef, RepositoryChange};
pub use git_pack::{PackedObject, is_git_pack, packed_objects};
pub use history::{History, Scan, State};
pub use inventory::{Inventory, NamedContent};
pub use journal_contents::JournalContents;
pub use manifest::{ManifestLine, Moment};
pub use patch::{PatchSide, write_patch};
pub use restore::{RESTORES, Restore, RestoreTo};
pub use scan::MAX_FILE;
pub use scope::Scope;
pub use snapshotter::Snapshotter;
pub use store::{ExclusiveStore, Freed, Store};
