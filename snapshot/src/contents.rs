//! Content ids, and reading contents from wherever they are kept.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, ensure};
pub use verbatim_format::content_list::{NO_CONTENTS, content_id, running_hash};
use verbatim_format::{Digest, Hex, UserError};

use crate::entry::ContentId;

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
        ensure!(content.size == size, damaged());
        copy_checked(id, content, output).inspect_err(|_| self.report_damage(id))
    }

    /// Is told that copying a content failed, perhaps because it is damaged.
    fn report_damage(&self, _id: &ContentId) {}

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

fn damaged() -> UserError {
    UserError::plain("its stored content is damaged")
}

/// Streams a content, and fails if it does not have this id.
pub(crate) fn copy_checked(id: &ContentId, content: UncheckedContent, output: &mut dyn Write) -> Result<()> {
    let mut input = HashingReader::new(content.bytes.take(content.size));
    let mut buffer = vec![0; content.size.clamp(1, 128 << 10) as usize];
    loop {
        match input.read(&mut buffer).with_context(damaged)? {
            0 => break,
            length => output.write_all(&buffer[..length])?,
        }
    }
    let (plain, length) = input.finish();
    ensure!(length == content.size && content_id(&content.salt, &plain) == *id, damaged());
    Ok(())
}

pub(crate) fn missing() -> UserError {
    UserError::new(
        "its content is neither in this home nor in the journal",
        "use the home that recorded the session, or a copy that `pack --replayable` made there",
    )
}

/// Two sources, of which the first is asked first.
impl<A: Contents, B: Contents> Contents for (A, B) {
    fn open(&self, id: &ContentId) -> Result<Option<UncheckedContent<'_>>> {
        self.0.open(id)?.map_or_else(|| self.1.open(id), |content| Ok(Some(content)))
    }

    fn report_damage(&self, id: &ContentId) {
        self.0.report_damage(id);
        self.1.report_damage(id);
    }
}

impl<C: Contents + ?Sized> Contents for &C {
    fn open(&self, id: &ContentId) -> Result<Option<UncheckedContent<'_>>> {
        (**self).open(id)
    }

    fn report_damage(&self, id: &ContentId) {
        (**self).report_damage(id);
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
