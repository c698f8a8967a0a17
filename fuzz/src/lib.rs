//! What the targets share.

use verbatim_format::{Digest, SigningKey, Trust};

/// The key of the format vectors.
pub fn key() -> SigningKey {
    SigningKey::from_seed("recorder", &Digest::of(b"recorder").0)
}

pub fn trust() -> Trust {
    Trust::of([key().public().clone()])
}
