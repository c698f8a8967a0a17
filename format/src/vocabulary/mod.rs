//! What a journal can say. Every name here is stored, so names are only ever added.

mod answer;
mod call;
mod code;
mod default;
mod grants;
mod meaning;
mod record;

pub use answer::*;
pub use call::*;
pub use code::*;
pub use grants::*;
pub use meaning::*;
pub use record::*;
