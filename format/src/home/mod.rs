//! The folder where Verbatim keeps its state: keys, the ledger, journals, large components, caches and stores.

mod components;
mod context;
mod continuations;
mod drafts;
mod folder;
mod git;
mod journals;
mod key_source;
mod keys;
mod links;
mod recording;
mod retirement;

pub use context::{Invocation, Label};
pub use folder::Home;
pub use journals::MissingJournal;
pub use recording::Recording;
