//! Turns other tools' logs into journals, marked `imported`.
//!
//! [`find`] turns paths into inputs, and an [`Importer`] makes the sessions of each input.

mod cassette;
mod claude;
mod codex;
mod counts;
mod earlier;
mod find;
mod formats;
mod gemini;
mod importer;
mod otlp;
mod row;
mod source;
mod transcript;
mod transcript_writer;
mod yaml;

pub use self::counts::Counts;
pub use self::find::{Found, Input, Rejected, agent_folders, find};
pub use self::formats::{Format, NotImportable};
pub use self::importer::{Destination, Imported, Importer, Outcome};
