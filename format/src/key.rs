//! Ed25519 keys, written as C2SP signed notes write them.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use ed25519_dalek::{Signature, Signer, VerifyingKey};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::os;
use crate::text::without_bom;

const ED25519: u8 = 1;
const ED25519_COSIGNATURE: u8 = 4;
const PRIVATE_PREFIX: &str = "PRIVATE+KEY+";

/// Why the text of a key or a revocation cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    /// It is not `NAME+ID+KEY`.
    #[error("it is not of the form NAME+ID+KEY that `verbatim key show` prints")]
    Form,
    /// It is not an Ed25519 key.
    #[error("it is not an Ed25519 key")]
    Algorithm,
    /// Its id is not that of its name and key.
    #[error("its id does not match its name and key, so part of it was changed or lost")]
    Id,
    /// A private key was given where a public one belongs.
    #[error("it is a private key; give the public key that `verbatim key show` prints")]
    Private,
    /// Something else was given where a private key belongs.
    #[error("it is not a private key of the form PRIVATE+KEY+NAME+ID+KEY")]
    NotPrivate,
    /// It is not a cosignature key.
    #[error("it is not a witness's Ed25519 cosignature key, of the form NAME+ID+KEY with type 4")]
    NotWitness,
    /// It is not a line of the list of revoked keys.
    #[error("it is not of the form KEY SIZE ROOT")]
    NotRevocation,
}

/// The lines of a key file or list that are neither blank nor comments, with their numbers.
pub fn key_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = (1..).zip(without_bom(text).lines().map(str::trim));
    lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

fn parse(text: &str, algorithm: u8) -> Result<(&str, &str, [u8; 32]), KeyError> {
    let mut parts = text.splitn(3, '+');
    let (Some(name), Some(id), Some(key)) = (parts.next(), parts.next(), parts.next()) else {
        return Err(KeyError::Form);
    };
    if !(1..=255).contains(&name.len()) || name.contains(|letter: char| letter.is_whitespace() || letter.is_control()) {
        return Err(KeyError::Form);
    }
    match BASE64_STANDARD.decode(key).map_err(|_| KeyError::Form)?.split_first() {
        Some((found, key)) if *found == algorithm => Ok((name, id, key.try_into().map_err(|_| KeyError::Algorithm)?)),
        _ => Err(KeyError::Algorithm),
    }
}

fn encode(key: &[u8; 32]) -> String {
    BASE64_STANDARD.encode([&[ED25519][..], key].concat())
}

/// A named key that checks the signatures on journals, erasure notes and checkpoints.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PublicKey {
    name: String,
    key: VerifyingKey,
}

impl PublicKey {
    /// The name that the key was made with.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The first four bytes of the hash of its name and key, by which a signature line names it.
    pub fn id(&self) -> [u8; 4] {
        self.id_for(ED25519)
    }

    fn id_for(&self, algorithm: u8) -> [u8; 4] {
        let hash = Sha256::digest([self.name.as_bytes(), &[b'\n', algorithm], self.key.as_bytes()].concat());
        [hash[0], hash[1], hash[2], hash[3]]
    }

    /// Whether the two are the same key, even under different names.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.key == other.key
    }

    /// `NAME+ID`: a label for people, and no proof of anything.
    pub fn label(&self) -> String {
        format!("{}+{}", self.name, hex::encode(self.id()))
    }

    /// Whether this key made the signature over the message.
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
        let (name, id, key) = parse(text, ED25519)?;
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

/// A private key, with its public half.
#[derive(Clone)]
pub struct SigningKey {
    public: PublicKey,
    key: ed25519_dalek::SigningKey,
}

impl SigningKey {
    /// Makes a random key with a random name.
    pub fn generate() -> Self {
        Self::from_seed(&format!("verbatim-{}", hex::encode(os::random::<4>())), &os::random())
    }

    /// The key that these secret bytes determine.
    pub fn from_seed(name: &str, seed: &[u8; 32]) -> Self {
        let key = ed25519_dalek::SigningKey::from_bytes(seed);
        Self { public: PublicKey { name: name.into(), key: key.verifying_key() }, key }
    }

    /// The public half.
    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    /// Signs a message.
    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.key.sign(message).to_bytes()
    }

    /// The secret text that a key file holds.
    pub fn private_text(&self) -> String {
        format!("{PRIVATE_PREFIX}{}+{}", self.public.label(), encode(self.key.as_bytes()))
    }
}

impl FromStr for SigningKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let (name, id, seed) = parse(text.strip_prefix(PRIVATE_PREFIX).ok_or(KeyError::NotPrivate)?, ED25519)?;
        let key = Self::from_seed(name, &seed);
        key.public.clone().with_id(id).map(|_| key)
    }
}

/// A key that cosigns checkpoints. It has a type of its own, so that a witness is never trusted with journals.
#[derive(Clone, Debug)]
pub struct WitnessKey(PublicKey);

impl WitnessKey {
    /// The witness's name.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// The four bytes by which a cosignature line names this key.
    pub fn id(&self) -> [u8; 4] {
        self.0.id_for(ED25519_COSIGNATURE)
    }

    /// `NAME+ID`, to show to people.
    pub fn label(&self) -> String {
        format!("{}+{}", self.name(), hex::encode(self.id()))
    }

    pub(crate) fn verifies(&self, message: &[u8], signature: &[u8; 64]) -> bool {
        self.0.verifies(message, signature)
    }
}

impl FromStr for WitnessKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let (name, id, key) = parse(text, ED25519_COSIGNATURE).map_err(|_| KeyError::NotWitness)?;
        let key = VerifyingKey::from_bytes(&key).map_err(|_| KeyError::NotWitness)?;
        Some(Self(PublicKey { name: name.into(), key })).filter(|key| hex::encode(key.id()) == id).ok_or(KeyError::Id)
    }
}
