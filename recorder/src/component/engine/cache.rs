//! Keeps compiled code in a file that ends with a checksum, since wasmtime would run damaged code as it is.

use std::path::Path;

use verbatim_format::os;

/// The size of the largest file that is read, in bytes.
const MAX_COMPILED: u64 = 4 << 30;

/// Covers the file's name too, so that one component's code cannot stand in for another's.
fn checksum(path: &Path, compiled: &[u8]) -> [u8; blake3::OUT_LEN] {
    let name = blake3::hash(path.file_name().unwrap_or_default().as_encoded_bytes());
    blake3::keyed_hash(name.as_bytes(), compiled).into()
}

/// Returns the code that [`write`] kept at this path, unless any byte of it has changed.
pub(super) fn read(path: &Path) -> Option<Vec<u8>> {
    let mut bytes = crate::read_within(path, MAX_COMPILED).ok()?;
    let stored = bytes.split_off(bytes.len().checked_sub(blake3::OUT_LEN)?);
    (stored == checksum(path, &bytes)).then_some(bytes)
}

pub(super) fn write(path: &Path, mut compiled: Vec<u8>) -> std::io::Result<()> {
    compiled.extend(checksum(path, &compiled));
    os::replace(path, &compiled)
}
