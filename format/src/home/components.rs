//! Components that are too large to travel in journals.

use std::path::PathBuf;

use super::folder::Home;
use crate::home_error::HomeError;
use crate::os;
use crate::vocabulary::Digest;

impl Home {
    /// Where the home keeps the component that has this digest.
    pub fn component_path(&self, digest: &Digest) -> PathBuf {
        self.root().join("components").join(format!("{digest}.wasm"))
    }

    /// Keeps a component that is too large to travel in journals. It is not freed while this home or a clone exists.
    pub fn keep_component(&self, digest: &Digest, code: &[u8]) -> Result<(), HomeError> {
        if self.components_lock.get().is_none() {
            let _ = self.components_lock.set(self.lock_in_use()?);
        }
        let path = self.component_path(digest);
        // A damaged copy is replaced, or else no journal that names this component could be replayed.
        if !std::fs::read(&path).is_ok_and(|kept| kept == code) {
            self.folder("components")?;
            os::replace(&path, code).map_err(HomeError::io("write", &path))?;
        }
        Ok(())
    }

    /// The code of a kept component. Gives None if it is missing or does not match the digest.
    pub fn component(&self, digest: &Digest) -> Option<Vec<u8>> {
        std::fs::read(self.component_path(digest)).ok().filter(|code| Digest::of(code) == *digest)
    }
}
