//! Many contents as one file, for remote storage. It is a zstd stream that has the salt, the size and the bytes of each.
//! The list of their ids travels beside it.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, ensure};
use verbatim_format::Hex;

use crate::contents::{Contents, UncheckedContent, content_id, hash_all, missing};
use crate::entry::ContentId;
use crate::scan::MAX_FILE;
use crate::store::Store;

const COMPRESSION_LEVEL: i32 = 3;

/// Writes a bundle of contents, checking each. Together they may have at most [`MAX_FILE`] bytes.
pub fn write_bundle(contents: &dyn Contents, ids: &[ContentId], output: impl Write) -> Result<()> {
    let mut output = zstd::Encoder::new(output, COMPRESSION_LEVEL)?;
    for id in ids {
        let UncheckedContent { salt, size, .. } = contents.open(id)?.with_context(missing)?;
        output.write_all(&salt.0)?;
        output.write_all(&size.to_le_bytes())?;
        contents.copy(id, size, &mut output)?;
    }
    Ok(output.finish()?.flush()?)
}

fn for_each(
    bundle: impl Read,
    ids: &[ContentId],
    mut visit: impl FnMut(&ContentId, UncheckedContent) -> Result<()>,
) -> Result<()> {
    let mut input = zstd::Decoder::new(bundle)?;
    let mut room = MAX_FILE;
    for id in ids {
        let mut salt = [0; 32];
        let mut size = [0; 8];
        input.read_exact(&mut salt)?;
        input.read_exact(&mut size)?;
        let size = u64::from_le_bytes(size);
        room = room.checked_sub(size).context("it is too large")?;
        let mut bytes = (&mut input).take(size);
        visit(id, UncheckedContent { salt: Hex(salt), size, bytes: Box::new(&mut bytes) })?;
        io::copy(&mut bytes, &mut io::sink())?;
    }
    Ok(())
}

/// Fails unless a bundle holds the contents that have these ids.
pub fn check_bundle(bundle: impl Read, ids: &[ContentId]) -> Result<()> {
    for_each(bundle, ids, |id, content| {
        let (plain, size) = hash_all(content.bytes)?;
        ensure!(size == content.size && content_id(&content.salt, &plain) == *id, "a content does not match its id");
        Ok(())
    })
}

impl Store {
    /// Durably adds the wanted contents of a bundle that has passed [`check_bundle`].
    pub fn import_bundle(
        &self,
        bundle: impl Read,
        ids: &[ContentId],
        is_wanted: impl Fn(&ContentId) -> bool,
    ) -> Result<()> {
        for_each(bundle, ids, |id, content| if is_wanted(id) { self.import(content).map(drop) } else { Ok(()) })?;
        self.commit()
    }
}
