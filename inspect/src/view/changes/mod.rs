//! What a session changed: from the calls of components, and from the snapshots of a contained session.

mod contents;
mod index;
mod snapshots;

pub use contents::{ContentHistory, KnownContent};
pub use index::{ChangeIndex, ChangeQuery, ChangeTarget, ComponentChange};
pub use snapshots::{repository_lines, uncaptured_lines};
