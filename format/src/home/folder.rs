//! Where the home is, and the folders in it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use etcetera::BaseStrategy;

use super::key_source::KeySource;
use crate::home_error::HomeError;
use crate::os;
use crate::transparency::Ledger;

/// The folder of one user's state, and where its signing key comes from.
#[derive(Clone, Debug)]
pub struct Home {
    root: PathBuf,
    pub(crate) key_source: KeySource,
    /// Keeps the components that were kept through this value from being freed before a journal names them.
    pub(super) components_lock: Arc<OnceLock<File>>,
}

impl Home {
    /// The home that `VERBATIM_HOME` names, or else the one in the user's data folder. Creates nothing.
    pub fn from_environment() -> Result<Self, HomeError> {
        let root = match std::env::var_os("VERBATIM_HOME").filter(|root| !root.is_empty()) {
            Some(root) => root.into(),
            None => {
                let platform = etcetera::base_strategy::choose_native_strategy().map_err(|_| HomeError::NoHome)?;
                platform.data_dir().join("verbatim")
            }
        };
        Ok(Self { key_source: KeySource::from_environment(), ..Self::at(&root) })
    }

    /// The home in this folder, which signs with its stored key whatever the environment says.
    pub fn at(root: &Path) -> Self {
        let root = std::path::absolute(root).unwrap_or_else(|_| root.into());
        Self { root, key_source: KeySource::Home, components_lock: Arc::default() }
    }

    /// The home's folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A folder of the home, made owner-only if it is new.
    pub fn folder(&self, name: &str) -> Result<PathBuf, HomeError> {
        let path = self.root.join(name);
        os::create_private_folder(&path).map_err(HomeError::io("create", &path))?;
        Ok(path)
    }

    /// The home's ledger, which may not exist yet.
    pub fn ledger(&self) -> Ledger {
        Ledger::at(self.root.join("ledger"))
    }
}
