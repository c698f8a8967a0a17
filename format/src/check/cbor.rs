//! The part of CBOR that journals use. Decoders differ over the rest, and two verifiers must read one record alike.

use serde::Deserialize;

pub(super) fn decode<'a, T: Deserialize<'a>>(payload: &'a [u8]) -> Option<T> {
    let mut deserializer = minicbor_serde::Deserializer::new(is_plain(payload).then_some(payload)?);
    let value = T::deserialize(&mut deserializer).ok()?;
    (deserializer.decoder().position() == payload.len()).then_some(value)
}

/// Exactly one item, with no tag, float, indefinite length, or simple value but `false`, `true` and `null`.
pub(super) fn is_plain(bytes: &[u8]) -> bool {
    after_item(bytes).is_some_and(<[u8]>::is_empty)
}

fn after_item(mut bytes: &[u8]) -> Option<&[u8]> {
    let mut due = 1u64;
    while due > 0 {
        let (&initial, rest) = bytes.split_first()?;
        let (argument, rest) = match initial & 31 {
            small @ 0..24 => (small.into(), rest),
            width @ 24..28 => {
                let (digits, rest) = rest.split_at_checked(1 << (width - 24))?;
                (digits.iter().fold(0, |number, digit| number << 8 | u64::from(*digit)), rest)
            }
            _ => return None,
        };
        (due, bytes) = (due - 1, rest);
        match initial >> 5 {
            0 | 1 => (),
            2 | 3 => bytes = bytes.get(usize::try_from(argument).ok()?..)?,
            4 => due = due.checked_add(argument)?,
            5 => due = due.checked_add(argument.checked_mul(2)?)?,
            _ if (0xf4..=0xf6).contains(&initial) => (),
            _ => return None,
        }
    }
    Some(bytes)
}
