//! Everything that this crate needs from the operating system beyond portable `std`.

mod beneath;
mod descriptors;
mod files;
mod group;
mod processes;
mod replace;
mod worker;

pub(crate) use self::beneath::*;
pub(crate) use self::descriptors::*;
pub(crate) use self::files::*;
pub use self::processes::*;
pub(crate) use self::replace::replace_file;
pub(crate) use self::worker::*;
