//! Where the signing key comes from: the home, or the environment.

use std::path::PathBuf;

pub(super) const KEY_VARIABLE: &str = "VERBATIM_KEY";
const KEY_FILE_VARIABLE: &str = "VERBATIM_KEY_FILE";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum KeySource {
    Home,
    File(PathBuf),
    Variable,
    Both,
}

impl KeySource {
    /// A variable that is set but empty still counts. A missing CI secret looks like that, and must not cause a new key
    /// to be made.
    pub fn from_environment() -> Self {
        match (std::env::var_os(KEY_VARIABLE), std::env::var_os(KEY_FILE_VARIABLE)) {
            (None, None) => Self::Home,
            (None, Some(path)) => Self::File(std::path::absolute(&path).unwrap_or_else(|_| path.into())),
            (Some(_), None) => Self::Variable,
            (Some(_), Some(_)) => Self::Both,
        }
    }
}
