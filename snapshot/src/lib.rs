//! Snapshots of folders.
