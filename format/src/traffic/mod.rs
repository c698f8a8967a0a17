//! Views of model traffic. Parsing is only ever a view: the journal keeps the bytes.

mod message;

pub use message::*;
