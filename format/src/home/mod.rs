//! The folder where Verbatim keeps its state: keys, the ledger, journals, large components, caches and stores.

mod components;
mod continuations;
mod folder;
mod journals;
mod key_source;
mod keys;
mod links;
mod recording;
mod retirement;

pub use folder::Home;
pub use journals::MissingJournal;
pub use recording::Recording;
