//! Everything that this crate needs from the operating system beyond portable `std`.

mod files;
mod group;
mod processes;

pub(crate) use self::files::*;
pub use self::processes::*;
