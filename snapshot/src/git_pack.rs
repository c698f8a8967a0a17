//! Opens git's pack files, so that what they hold can be searched.

use std::io::Read;

const OFFSET_DELTA: u8 = 6;
const ID_DELTA: u8 = 7;
/// The lengths of an object's id under SHA-1 and SHA-256. A pack does not say which it uses.
const ID_LENGTHS: [usize; 2] = [20, 32];

/// An object of a pack, decompressed.
pub struct PackedObject {
    /// Its bytes.
    pub bytes: Vec<u8>,
    /// Whether they are only its differences from another object.
    pub is_delta: bool,
}

/// Whether bytes begin as a pack file does.
pub fn is_git_pack(bytes: &[u8]) -> bool {
    matches!(bytes, [b'P', b'A', b'C', b'K', 0, 0, 0, 2 | 3, ..])
}

/// The objects of a pack. The first that is damaged, or has more than `limit` bytes, is None and ends them.
pub fn packed_objects(pack: &[u8], limit: usize) -> impl Iterator<Item = Option<PackedObject>> {
    let count = pack.get(8..).and_then(<[u8]>::first_chunk).map_or(1, |count| u32::from_be_bytes(*count));
    (0..count).scan(Some(pack.get(12..).unwrap_or_default()), move |rest, _| {
        let found = next_object(rest.take()?, limit);
        *rest = found.as_ref().map(|(_, after)| *after);
        Some(found.map(|(object, _)| object))
    })
}

fn after_number(bytes: &[u8]) -> Option<&[u8]> {
    bytes.iter().position(|byte| byte & 0x80 == 0).map(|last| &bytes[last + 1..])
}

fn next_object(bytes: &[u8], limit: usize) -> Option<(PackedObject, &[u8])> {
    let kind = bytes.first()? >> 4 & 7;
    let rest = after_number(bytes)?;
    let (bytes, rest) = match kind {
        OFFSET_DELTA => inflate(after_number(rest)?, limit),
        ID_DELTA => ID_LENGTHS.into_iter().find_map(|length| inflate(rest.get(length..)?, limit)),
        _ => inflate(rest, limit),
    }?;
    Some((PackedObject { bytes, is_delta: matches!(kind, OFFSET_DELTA | ID_DELTA) }, rest))
}

/// Gives what the zlib stream at the front holds, and what follows it.
fn inflate(compressed: &[u8], limit: usize) -> Option<(Vec<u8>, &[u8])> {
    let mut decoder = flate2::bufread::ZlibDecoder::new(compressed);
    let mut bytes = Vec::new();
    (&mut decoder).take(limit as u64 + 1).read_to_end(&mut bytes).ok().filter(|length| *length <= limit)?;
    Some((bytes, decoder.into_inner()))
}
