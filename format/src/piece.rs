//! Pieces: salted, separately compressed ranges of body text. Payload: salt, codec, span, stored bytes.

use std::cell::RefCell;

use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::CParameter;

const SALT_LEN: usize = 16;
pub(crate) const PREFIX_LEN: usize = SALT_LEN + 5;
pub(crate) const MAX_SPAN: u32 = 1 << 20;
/// Bodies shorter than this take exactly this span, so that an erased "yes" looks like an erased "no".
pub(crate) const PADDED_SPAN: usize = 64;

const RAW: u8 = 0;
const ZSTD: u8 = 1;
const PADDED: u8 = 2;

thread_local! {
    static THOROUGH: RefCell<Compressor<'static>> = compressor(&[CParameter::CompressionLevel(1)]);
    static QUICK: RefCell<Compressor<'static>> = compressor(&[CParameter::CompressionLevel(-1), CParameter::MinMatch(5)]);
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
    static SALTS: RefCell<Vec<u8>> = RefCell::default();
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effort {
    Thorough,
    /// Builds no Huffman table, which takes half of a small piece's time and saves a fifth of its bytes.
    Quick,
}

fn compressor(parameters: &[CParameter]) -> RefCell<Compressor<'static>> {
    let mut compressor = Compressor::default();
    for parameter in parameters {
        compressor.set_parameter(*parameter).expect("zstd takes these parameters");
    }
    compressor.into()
}

/// Asks the operating system for many at a time.
fn salt() -> [u8; SALT_LEN] {
    SALTS.with_borrow_mut(|salts| {
        if salts.is_empty() {
            salts.extend(crate::os::random::<{ 64 * SALT_LEN }>());
        }
        let salt = *salts.last_chunk().expect("salts are taken whole");
        salts.truncate(salts.len() - SALT_LEN);
        salt
    })
}

fn payload(codec: u8, span: usize, stored: &[u8]) -> Vec<u8> {
    [&salt()[..], &[codec], &(span as u32).to_le_bytes(), stored].concat()
}

pub(crate) fn encode(plain: &[u8], effort: Effort) -> Vec<u8> {
    let compressor = if effort == Effort::Quick { &QUICK } else { &THOROUGH };
    match compressor.with_borrow_mut(|compressor| compressor.compress(plain)) {
        Ok(compressed) if compressed.len() < plain.len() => payload(ZSTD, plain.len(), &compressed),
        _ => payload(RAW, plain.len(), plain),
    }
}

/// Makes the payload for a whole body that is shorter than the padded span of 64 bytes.
pub fn encode_padded(plain: &[u8]) -> Vec<u8> {
    let mut stored = [0; PADDED_SPAN];
    stored[0] = plain.len() as u8;
    stored[1..=plain.len()].copy_from_slice(plain);
    payload(PADDED, PADDED_SPAN, &stored)
}

pub(crate) fn span(payload: &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(*payload.get(SALT_LEN + 1..)?.first_chunk()?))
}

/// Checks what can be checked without decompressing. None for a codec of a later release.
pub(crate) fn is_well_formed(payload: &[u8]) -> Option<bool> {
    let span = span(payload)? as usize;
    let stored = &payload[PREFIX_LEN..];
    match payload[SALT_LEN] {
        RAW => Some(stored.len() == span),
        ZSTD => Some(stored.len() < span),
        PADDED => Some(span == PADDED_SPAN && stored.len() == span && usize::from(stored[0]) < span),
        _ => None,
    }
}

/// The plain bytes: `span` of them, or fewer if the piece is padded.
pub fn decode(payload: &[u8]) -> Option<Vec<u8>> {
    let span = span(payload).filter(|span| *span <= MAX_SPAN)? as usize;
    let stored = is_well_formed(payload)?.then_some(&payload[PREFIX_LEN..])?;
    match payload[SALT_LEN] {
        RAW => Some(stored.to_vec()),
        PADDED => Some(stored[1..=stored[0].into()].to_vec()),
        _ => {
            DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(stored, span)).ok().filter(|plain| plain.len() == span)
        }
    }
}
