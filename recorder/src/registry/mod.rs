//! Pulls components from OCI registries, and keeps them in the home.
//!
//! Each manifest and layer is kept under its digest, and is checked against it whenever it is read. So a kept component
//! is tied to its reference just as a pulled one is, and a damaged file is only a missing one.

mod connection;
mod credentials;
mod manifest;
mod reference;
mod token;
mod transport;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use verbatim_format::{Home, UserError, os};

use self::connection::Connection;
use self::manifest::Target;
use self::reference::Sha256;

pub use self::reference::Reference;

const FOLDER: &str = "pulled";
/// The size of the largest manifest, in bytes. It is the least that the OCI specification asks clients to take.
const MAX_MANIFEST: u64 = 4 << 20;
/// The size of the largest layer, in bytes. The engine loads no larger component.
const MAX_LAYER: u64 = 256 << 20;
/// The longest chain of indexes and a manifest.
const MAX_DEPTH: usize = 4;

/// Is told how many bytes of a component have come, and how many it has.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

/// A component that matches its reference.
pub struct Pulled {
    /// Its code.
    pub code: Vec<u8>,
    /// Where the home keeps it.
    pub path: PathBuf,
}

/// Gives the component, and asks the registry only for what the home lacks. A reference with no digest is refused.
pub fn pull(home: &Home, reference: &Reference, progress: Progress) -> Result<Pulled> {
    let work = || match &reference.digest {
        Some(digest) => Pull { home, reference, connection: None }
            .component(digest, progress)
            .with_context(|| format!("cannot pull {reference}")),
        None => Err(refuse_tag(reference)),
    };
    // The caller may be on a runtime's thread, where no other runtime can block.
    std::thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Whether a pull has ever finished in this home. It reads nothing, so [`pull`] may still find damage.
pub fn was_pulled(home: &Home, reference: &Reference) -> bool {
    reference.digest.as_ref().is_some_and(|digest| kept_path(home, digest).exists())
}

/// The hex digest of the manifest or layer that a manifest leads to. It is public for the fuzz targets.
#[doc(hidden)]
pub fn digest_in_manifest(bytes: &[u8]) -> Result<String> {
    let (Target::Manifest(digest) | Target::Layer { digest, .. }) = manifest::target(bytes)?;
    Ok(digest.hex().to_owned())
}

fn kept_path(home: &Home, digest: &Sha256) -> PathBuf {
    home.root().join(FOLDER).join(format!("sha256-{}", digest.hex()))
}

fn refuse_tag(reference: &Reference) -> anyhow::Error {
    let cause = format!("{reference} has no digest, and a tag can be moved to other code");
    let manifest = Connection::open(reference).and_then(|connection| connection.manifest(None));
    let digest = manifest.and_then(|bytes| manifest::target(&bytes).map(|_| Sha256::of(&bytes)));
    match digest {
        Ok(digest) => {
            UserError::new(cause, format!("pin what it names now: component = \"{reference}@{digest}\"")).into()
        }
        Err(error) => error.context(format!("{cause}. It needs @sha256:DIGEST, which could not be looked up")),
    }
}

struct Pull<'a> {
    home: &'a Home,
    reference: &'a Reference,
    /// It is opened only when something is missing.
    connection: Option<Connection<'a>>,
}

impl Pull<'_> {
    fn component(&mut self, digest: &Sha256, progress: Progress) -> Result<Pulled> {
        let mut next = digest.clone();
        let mut new = Vec::new();
        for _ in 0..MAX_DEPTH {
            let manifest = self.get(&next, MAX_MANIFEST, &mut new, |connection| connection.manifest(Some(&next)))?;
            match manifest::target(&manifest)? {
                Target::Manifest(digest) => next = digest,
                Target::Layer { digest, size } => {
                    ensure!(size <= MAX_LAYER, "it is larger than {} MiB", MAX_LAYER >> 20);
                    let code =
                        self.get(&digest, size, &mut new, |connection| connection.layer(&digest, size, progress))?;
                    ensure!(code.len() as u64 == size, "its layer is smaller than its manifest says");
                    // The first manifest is kept last, as the sign that the pull has finished.
                    new.iter().rev().try_for_each(|(digest, bytes)| self.keep(digest, bytes))?;
                    return Ok(Pulled { code, path: kept_path(self.home, &digest) });
                }
            }
        }
        bail!("its indexes are nested too deeply")
    }

    /// Reads what has this digest from the home, or else fetches it and adds it to `new`.
    fn get(
        &mut self,
        digest: &Sha256,
        limit: u64,
        new: &mut Vec<(Sha256, Vec<u8>)>,
        fetch: impl FnOnce(&Connection) -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let path = kept_path(self.home, digest);
        if let Some(bytes) = crate::read_within(&path, limit).ok().filter(|bytes| Sha256::of(bytes) == *digest) {
            return Ok(bytes);
        }
        let fetched = match &self.connection {
            Some(connection) => fetch(connection),
            None => Connection::open(self.reference).and_then(|opened| fetch(self.connection.insert(opened))),
        };
        let bytes = match fetched {
            Err(error) if path.exists() => return Err(error.context(format!("{} is damaged", path.display()))),
            fetched => fetched?,
        };
        ensure!(Sha256::of(&bytes) == *digest, "what the registry sent does not match its digest");
        new.push((digest.clone(), bytes.clone()));
        Ok(bytes)
    }

    fn keep(&self, digest: &Sha256, bytes: &[u8]) -> Result<()> {
        self.home.folder(FOLDER)?;
        let path = kept_path(self.home, digest);
        os::replace(&path, bytes).with_context(|| format!("cannot write {}", path.display()))
    }
}
