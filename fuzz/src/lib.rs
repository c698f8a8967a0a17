//! What the targets share.

pub mod contained;
mod patch;
mod reading;

use verbatim_format::{Digest, SigningKey, Trust};

pub use self::reading::read_everything;

/// The key of the format vectors.
pub fn key() -> SigningKey {
    SigningKey::from_seed("recorder", &Digest::of(b"recorder").0)
}

pub fn trust() -> Trust {
    Trust::of([key().public().clone()])
}
