//! What a journal can say. Every name here is stored, so names are only ever added.

mod effect;
mod grants;
mod record;

pub use effect::*;
pub use grants::*;
pub use record::*;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
