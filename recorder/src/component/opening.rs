//! What the start of a confined session must say for its components to be replayed.

use verbatim_format::http::WASI_SETTING;
use verbatim_format::{Opening, Origin};

use super::engine;

/// The opening of a session of components that begins now.
pub fn confined_opening(name: &str) -> Opening {
    let mut opening = Opening { engine: engine::identity(), ..Opening::new(name, Origin::Confined) };
    opening.settings.insert(WASI_SETTING.0.into(), WASI_SETTING.1.into());
    opening
}
