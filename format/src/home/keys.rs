//! The home's keys: the one that signs, those it trusts, and those it has revoked.

use std::io;
use std::path::{Path, PathBuf};

use super::folder::Home;
use super::key_source::{KEY_VARIABLE, KeySource};
use crate::home_error::HomeError;
use crate::key::{KeyError, PublicKey, SigningKey, key_lines};
use crate::merkle::TreeHead;
use crate::transparency::{Checkpoint, History, LedgerError};
use crate::trust::{Revocation, Trust};
use crate::{home_files, os};

const MAX_KEY_MEBIBYTES: u64 = 1;

fn parse_private(text: &str, place: String) -> Result<SigningKey, HomeError> {
    let key = key_lines(text).next().map_or("", |(_, line)| line).parse();
    key.map_err(|cause| HomeError::Key { place, cause })
}

fn key_file_line(key: &SigningKey) -> Vec<u8> {
    format!("{}\n", key.private_text()).into_bytes()
}

fn read_list<T>(path: &Path, parse: impl Fn(&str) -> Result<T, KeyError>) -> Result<Vec<T>, HomeError> {
    let text = home_files::read_text_if_present(path)?.unwrap_or_default();
    let parse = |(line, text)| parse(text).map_err(|cause| HomeError::List { path: path.into(), line, cause });
    key_lines(&text).map(parse).collect()
}

/// Adds a line to a list, and keeps whatever people have written in it.
fn add_line(path: &Path, line: &str) -> Result<(), HomeError> {
    let text = home_files::read_text_if_present(path)?.unwrap_or_default();
    let lines: String = text.lines().chain([line]).flat_map(|line| [line, "\n"]).collect();
    os::replace(path, lines.as_bytes()).map_err(HomeError::io("write", path))
}

impl Home {
    /// The files that may hold a signing key, including one outside the home.
    pub fn key_files(&self) -> Vec<PathBuf> {
        let supplied = if let KeySource::File(path) = &self.key_source { Some(path.clone()) } else { None };
        [self.root().join("key")].into_iter().chain(supplied).collect()
    }

    fn stored_key(&self) -> Result<Option<SigningKey>, HomeError> {
        let path = self.root().join("key");
        home_files::read_limited_if_present(&path, MAX_KEY_MEBIBYTES)?
            .map(|text| parse_private(&text, path.display().to_string()))
            .transpose()
    }

    fn supplied_key(&self) -> Result<Option<SigningKey>, HomeError> {
        match &self.key_source {
            KeySource::Home => return Ok(None),
            KeySource::Both => return Err(HomeError::TwoKeys),
            KeySource::Variable => parse_private(&std::env::var(KEY_VARIABLE).unwrap_or_default(), KEY_VARIABLE.into()),
            KeySource::File(path) => {
                // The path is not shown, in case the key itself was put in the wrong variable.
                let text = os::read_text(path, MAX_KEY_MEBIBYTES).map_err(HomeError::KeyFile)?;
                parse_private(&text, path.display().to_string())
            }
        }
        .map(Some)
    }

    /// The public half of the key that would sign. This never makes a key.
    pub fn own_key(&self) -> Result<Option<PublicKey>, HomeError> {
        let key = self.supplied_key().transpose().or_else(|| self.stored_key().transpose()).transpose()?;
        Ok(key.map(|key| key.public().clone()))
    }

    /// The key that signs. It is made on first use, and a key that is lost later is an error.
    pub fn signing_key(&self) -> Result<SigningKey, HomeError> {
        let key = self.supplied_key()?.map_or_else(|| self.stored_or_first_key(), Ok)?;
        self.refuse_revoked(key.public())?;
        Ok(key)
    }

    fn stored_or_first_key(&self) -> Result<SigningKey, HomeError> {
        // This is checked first, because another process may make the key and then the ledger meanwhile.
        let has_recorded = self.ledger().exists();
        match self.stored_key()? {
            Some(key) => return Ok(key),
            None if has_recorded => return Err(HomeError::KeyLost(self.root().join("key"))),
            None => (),
        }
        let path = self.folder("")?.join("key");
        let key = SigningKey::generate();
        match os::write_new(&path, &key_file_line(&key)) {
            Ok(()) => Ok(key),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                self.stored_key()?.ok_or(HomeError::KeyLost(path))
            }
            Err(error) => Err(HomeError::io("create the signing key", &path)(error)),
        }
    }

    fn refuse_revoked(&self, key: &PublicKey) -> Result<(), HomeError> {
        let is_revoked = self.revocations()?.iter().any(|revocation| revocation.key.is_same_as(key));
        if is_revoked { Err(HomeError::Revoked(key.label())) } else { Ok(()) }
    }

    fn trusted_keys(&self) -> Result<Vec<PublicKey>, HomeError> {
        read_list(&self.root().join("trusted"), str::parse)
    }

    fn revocations(&self) -> Result<Vec<Revocation>, HomeError> {
        read_list(&self.root().join("revoked"), str::parse)
    }

    /// The home's own key and its trust list. Writes nothing.
    pub fn trust(&self) -> Result<Trust, HomeError> {
        let own = self.supplied_key()?.into_iter().chain(self.stored_key()?).map(|key| key.public().clone());
        self.trust_only(own.chain(self.trusted_keys()?))
    }

    /// Trusts these keys alone, subject to this home's revocations.
    pub fn trust_only(&self, keys: impl IntoIterator<Item = PublicKey>) -> Result<Trust, HomeError> {
        let mut revocations = self.revocations()?;
        if !revocations.is_empty() {
            let history = self.ledger().read()?;
            for revocation in &mut revocations {
                revocation.sealed_before = history.sealed_in(&revocation.tree).collect();
            }
        }
        Ok(Trust::of(keys).with_revocations(revocations))
    }

    fn lock_keys(&self) -> Result<std::fs::File, HomeError> {
        home_files::lock(&self.folder("")?.join("keys.lock"))
    }

    /// Adds a key to the trust list. Gives false if it was there already.
    pub fn trust_key(&self, key: &PublicKey) -> Result<bool, HomeError> {
        let _lock = self.lock_keys()?;
        self.refuse_revoked(key)?;
        self.add_trusted(key)
    }

    fn add_trusted(&self, key: &PublicKey) -> Result<bool, HomeError> {
        let is_new = !self.trusted_keys()?.contains(key);
        if is_new {
            add_line(&self.root().join("trusted"), &key.to_string())?;
        }
        Ok(is_new)
    }

    /// Replaces the signing key. Gives the old public key, which stays trusted, and the new one. They share a name,
    /// which is the ledger's.
    pub fn rotate_key(&self) -> Result<(Option<PublicKey>, PublicKey), HomeError> {
        if self.key_source != KeySource::Home {
            return Err(HomeError::KeySupplied);
        }
        let _lock = self.lock_keys()?;
        let old = self.stored_key()?.map(|key| key.public().clone());
        let new = match &old {
            Some(old) => self.add_trusted(old).map(|_| SigningKey::from_seed(old.name(), &os::random()))?,
            None => SigningKey::generate(),
        };
        let path = self.root().join("key");
        os::replace(&path, &key_file_line(&new)).map_err(HomeError::io("write the signing key", &path))?;
        Ok((old, new.public().clone()))
    }

    /// Revokes a key. From now on its journals are trusted only if their seals are in the returned tree. That is the
    /// tree of `kept`, a checkpoint from before the key was lost, or else this home's ledger as it is now.
    pub fn revoke_key(&self, key: &PublicKey, kept: Option<&Checkpoint>) -> Result<TreeHead, LedgerError> {
        let _lock = self.lock_keys()?;
        if self.own_key()?.is_some_and(|own| own.is_same_as(key)) {
            return Err(HomeError::KeyInUse.into());
        }
        let earlier =
            Trust::default().with_revocations(self.revocations()?).revocation(key).map(|earlier| earlier.tree);
        let tree = match (kept, earlier) {
            (Some(kept), _) if kept.is_signed_by(key)? => kept.tree,
            (Some(kept), _) => kept.authenticate(&self.trust()?, &[]).map(|()| kept.tree)?,
            (None, Some(earlier)) => return Ok(earlier),
            (None, None) => self.ledger().durable_history()?.tree(),
        };
        // A thief can sign checkpoints too, so with_revocations twice must not vouch for more.
        if let Some(earlier) = earlier.filter(|earlier| *earlier != tree) {
            let history = self.ledger().read()?;
            if tree.size > earlier.size || [earlier, tree].iter().any(|tree| history.extends(tree).is_err()) {
                return Err(LedgerError::RevokedAlready(self.root().join("revoked")));
            }
        }
        add_line(&self.root().join("revoked"), &format!("{key} {tree}"))?;
        Ok(tree)
    }

    /// The name for a new ledger. A supplied key may sign in many homes, whose ledgers must not pass for one.
    pub(crate) fn new_origin(&self, key: &PublicKey) -> String {
        match self.key_source {
            KeySource::Home => key.name().into(),
            _ => format!("{}/{}", key.name(), hex::encode(os::random::<8>())),
        }
    }

    /// Fails unless the checkpoint is of this home's ledger. If the ledger is gone, the key's name identifies it.
    pub fn ensure_own_ledger(&self, history: &History, checkpoint: &Checkpoint) -> Result<(), LedgerError> {
        let origin = &checkpoint.origin;
        let is_own = history.origin.as_ref() == Some(origin)
            || self.stored_key()?.is_some_and(|key| key.public().name() == origin);
        if is_own { Ok(()) } else { Err(LedgerError::OtherLedger(origin.clone())) }
    }
}
