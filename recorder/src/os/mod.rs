//! Everything that this crate needs from the operating system beyond portable `std`.

mod files;
mod processes;

pub(crate) use self::files::*;
pub use self::processes::*;
