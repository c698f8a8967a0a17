//! Content ids, and reading contents from wherever they are kept.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, ensure};
use verbatim_format::{Digest, Hex, UserError};

use crate::entry::ContentId;

/// The id of a content, from its plain BLAKE3 hash. The salt is kept and travels only with the content.
pub fn content_id(salt: &Digest, plain: &Digest) -> ContentId {
    Hex(blake3::keyed_hash(&salt.0, &plain.0).into())
}

/// The running hash of a session's content ids before it has named any.
pub const NO_CONTENTS: Digest = Hex([0; 32]);

/// The running hash of a session's content ids, after one more.
pub fn running_hash(before: &Digest, id: &ContentId) -> Digest {
    Hex(blake3::Hasher::new().update(&before.0).update(&id.0).finalize().into())
}

/// A content as a source gives it, not yet checked against its id.
pub struct UncheckedContent<'a> {
    /// The salt of its id.
    pub salt: Digest,
    /// Its size in bytes.
    pub size: u64,
    /// Its bytes.
    pub bytes: Box<dyn Read + 'a>,
}

/// A source of contents. It implements [`Self::open`]; the other methods check what that gives.
pub trait Contents: Sync {
    /// Opens a content, or gives None if this source lacks it.
    fn open(&self, id: &ContentId) -> Result<Option<UncheckedContent<'_>>>;

    /// Fails if a content is missing. It does not read the content.
    fn ensure_has(&self, id: &ContentId) -> Result<()> {
        self.open(id)?.map(drop).with_context(missing)
    }

    /// Streams a content that must have this size. After an error, what was written is not to be used.
    fn copy(&self, id: &ContentId, size: u64, output: &mut dyn Write) -> Result<()> {
        let content = self.open(id)?.with_context(missing)?;
        let damaged = || UserError::plain("its stored content is damaged");
        ensure!(content.size == size, damaged());
        let mut input = HashingReader::new(content.bytes.take(size));
        let mut buffer = vec![0; size.clamp(1, 128 << 10) as usize];
        loop {
            match input.read(&mut buffer).with_context(damaged)? {
                0 => break,
                length => output.write_all(&buffer[..length])?,
            }
        }
        let (plain, length) = input.finish();
        ensure!(length == size && content_id(&content.salt, &plain) == *id, damaged());
        Ok(())
    }

    /// Reads a whole content that must have this size.
    fn read(&self, id: &ContentId, size: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.copy(id, size, &mut bytes).map(|()| bytes)
    }

    /// Whether bytes with this plain hash are the content. It needs no secret of the home that recorded it.
    fn is_hash_of(&self, id: &ContentId, plain: &Digest) -> Result<bool> {
        Ok(content_id(&self.open(id)?.with_context(missing)?.salt, plain) == *id)
    }
}

fn missing() -> UserError {
    UserError::new("its content is neither in this home nor in the journal", "use the home that recorded the session")
}

/// Two sources, of which the first is asked first.
impl<A: Contents, B: Contents> Contents for (A, B) {
    fn open(&self, id: &ContentId) -> Result<Option<UncheckedContent<'_>>> {
        self.0.open(id)?.map_or_else(|| self.1.open(id), |content| Ok(Some(content)))
    }
}

impl<C: Contents + ?Sized> Contents for &C {
    fn open(&self, id: &ContentId) -> Result<Option<UncheckedContent<'_>>> {
        (**self).open(id)
    }
}

/// Hashes what is read through it.
pub(crate) struct HashingReader<R> {
    input: R,
    hasher: blake3::Hasher,
}

impl<R: Read> HashingReader<R> {
    pub fn new(input: R) -> Self {
        Self { input, hasher: blake3::Hasher::new() }
    }

    /// The plain hash and the size of what was read.
    pub fn finish(self) -> (Digest, u64) {
        (Hex(self.hasher.finalize().into()), self.hasher.count())
    }
}

impl<R: Read> Read for HashingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        self.hasher.update(&buffer[..length]);
        Ok(length)
    }
}

/// The plain hash and the size of all that a reader gives.
pub(crate) fn hash_all(input: impl Read) -> io::Result<(Digest, u64)> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(input)?;
    Ok((Hex(hasher.finalize().into()), hasher.count()))
}
