//! Filters, keys, signed notes and proofs: none panics, and what is accepted reads the same once it is written again.

#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;
use std::sync::LazyLock;

use verbatim_format::ledger::{Checkpoint, LedgerEntry, Proof};
use verbatim_format::{PublicKey, SigningKey, Trust, WitnessKey, key_lines, text};
use verbatim_inspect::view::{Filter, Time};

static TRUST: LazyLock<Trust> = LazyLock::new(verbatim_fuzz::trust);
static SIGNED: LazyLock<Checkpoint> = LazyLock::new(|| include_str!("../seeds/text/checkpoint").parse().unwrap());

fn round_trip<T: FromStr + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    assert_eq!(value.to_string().parse().ok().as_ref(), Some(&value));
    Some(value)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    LedgerEntry::parse(bytes);
    let Ok(text) = str::from_utf8(bytes) else { return };
    assert!(!text::inert_line(text).contains(char::is_control));
    for (_, line) in key_lines(text).take(3) {
        round_trip::<PublicKey>(line);
        let _ = line.parse::<WitnessKey>();
        assert!(line.parse::<SigningKey>().ok().is_none_or(|key| key.private_text() == line));
    }
    for checkpoint in [round_trip(text), round_trip(text).map(|proof: Proof| proof.checkpoint)].into_iter().flatten() {
        if checkpoint.authenticate(&TRUST, &[]).is_ok() {
            assert_eq!((&checkpoint.origin, checkpoint.tree), (&SIGNED.origin, SIGNED.tree));
        }
    }
    // Each term compiles a regular expression, which is slow, and a filter is one line.
    if !text.contains('\n') {
        let _ = Filter::parse_at(text, Time(1_700_000_000_000_000));
    }
});
