//! Reading a journal. It is checked as it is indexed, and bytes that are read again are checked again.

mod bodies;
mod cache;
mod carried;
mod content_list;
mod contents;
mod context;
mod error;
mod index;
mod journal;
mod pages;
mod prefix;
mod step;

pub use bodies::Extent;
pub use content_list::{CarriedContent, ContentList};
pub use context::Context;
pub use error::ReadError;
pub use index::Outline;
pub use journal::Journal;
pub use step::Step;
