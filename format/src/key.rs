//! Ed25519 keys, written as C2SP signed notes write them.

use std::fmt;
use std::str::FromStr;

use base64::prelude::*;
use ed25519_dalek::{Signature, Signer, VerifyingKey};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const ED25519: u8 = 1;
const PRIVATE_PREFIX: &str = "PRIVATE+KEY+";

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("it is not of the form NAME+ID+KEY that `verbatim key show` prints")]
    Form,
    #[error("it is not an Ed25519 key")]
    Algorithm,
    #[error("its id does not match its name and key, so part of it was changed or lost")]
    Id,
    #[error("it is a private key; give the public key that `verbatim key show` prints")]
    Private,
    #[error("it is not a private key of the form PRIVATE+KEY+NAME+ID+KEY")]
    NotPrivate,
}

fn parse(text: &str) -> Result<(&str, &str, [u8; 32]), KeyError> {
    let mut parts = text.splitn(3, '+');
    let (Some(name), Some(id), Some(key)) = (parts.next(), parts.next(), parts.next()) else {
        return Err(KeyError::Form);
    };
    if name.is_empty() || name.contains(|letter: char| letter.is_whitespace() || letter.is_control()) {
        return Err(KeyError::Form);
    }
    match BASE64_STANDARD.decode(key).map_err(|_| KeyError::Form)?.split_first() {
        Some((&ED25519, key)) => Ok((name, id, key.try_into().map_err(|_| KeyError::Algorithm)?)),
        _ => Err(KeyError::Algorithm),
    }
}

fn encode(key: &[u8; 32]) -> String {
    BASE64_STANDARD.encode([&[ED25519][..], key].concat())
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PublicKey {
    name: String,
    key: VerifyingKey,
}

impl PublicKey {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn id(&self) -> [u8; 4] {
        let hash = Sha256::digest([self.name.as_bytes(), &[b'\n', ED25519], self.key.as_bytes()].concat());
        [hash[0], hash[1], hash[2], hash[3]]
    }

    /// `NAME+ID`: a label for people, and no proof of anything.
    pub fn label(&self) -> String {
        format!("{}+{}", self.name, hex::encode(self.id()))
    }

    pub fn verifies(&self, message: &[u8], signature: &[u8; 64]) -> bool {
        self.key.verify_strict(message, &Signature::from_bytes(signature)).is_ok()
    }

    fn with_id(self, id: &str) -> Result<Self, KeyError> {
        if hex::encode(self.id()) == id { Ok(self) } else { Err(KeyError::Id) }
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}+{}", self.label(), encode(self.key.as_bytes()))
    }
}

impl FromStr for PublicKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        if text.starts_with(PRIVATE_PREFIX) {
            return Err(KeyError::Private);
        }
        let (name, id, key) = parse(text)?;
        Self { name: name.into(), key: VerifyingKey::from_bytes(&key).map_err(|_| KeyError::Algorithm)? }.with_id(id)
    }
}

impl TryFrom<String> for PublicKey {
    type Error = KeyError;

    fn try_from(text: String) -> Result<Self, KeyError> {
        text.parse()
    }
}

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> Self {
        key.to_string()
    }
}

#[derive(Clone)]
pub struct SigningKey {
    public: PublicKey,
    key: ed25519_dalek::SigningKey,
}

impl SigningKey {
    pub fn generate() -> Self {
        Self::from_seed(&format!("verbatim-{}", hex::encode(crate::os::random::<4>())), &crate::os::random())
    }

    pub fn from_seed(name: &str, seed: &[u8; 32]) -> Self {
        let key = ed25519_dalek::SigningKey::from_bytes(seed);
        Self { public: PublicKey { name: name.into(), key: key.verifying_key() }, key }
    }

    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.key.sign(message).to_bytes()
    }

    pub fn private_text(&self) -> String {
        format!("{PRIVATE_PREFIX}{}+{}", self.public.label(), encode(self.key.as_bytes()))
    }
}

impl FromStr for SigningKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let (name, id, seed) = parse(text.strip_prefix(PRIVATE_PREFIX).ok_or(KeyError::NotPrivate)?)?;
        let key = Self::from_seed(name, &seed);
        key.public.clone().with_id(id).map(|_| key)
    }
}

/// The keys that a verifier believes. They always come from outside the journal.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    keys: Vec<PublicKey>,
}

impl Trust {
    pub fn of(keys: impl IntoIterator<Item = PublicKey>) -> Self {
        Self { keys: keys.into_iter().collect() }
    }

    pub fn trusts(&self, key: &PublicKey) -> bool {
        self.keys.contains(key)
    }
}
