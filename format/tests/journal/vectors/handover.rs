//! Context records, and the proof of the ledger.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::json;
use verbatim_format::frame::kind::PROOF;
use verbatim_format::{Trust, verify_bytes};

use super::Cases;
use crate::forge::*;

pub fn add(cases: &mut Cases) {
    context(cases);
    proofs(cases);
}

#[rustfmt::skip]
fn context(cases: &mut Cases) {
    let with = |forge: Forge, kind: &str| forge.record(json!({"context": {"kind": kind, "value": [0, 3]}}));
    let many = |count| (0..count).fold(opened().text("a=b"), |forge, _| with(forge, "label")).close();
    let kinds = ["user", "machine", "folder", "commit", "command", "label", "cost"];
    cases.add("context", "intact", "Every kind of context", kinds.into_iter().fold(opened().text("a=b"), with).close());
    cases.add("context-unknown-kind", "unsupported unknown", "A kind of a later release", with(opened().text("a=b"), "mood").close());
    cases.add("context-past-run", "broken record", "Its value is not stored", with(opened(), "user").close());
    cases.add("context-most", "intact", "256 context records", many(256));
    cases.add("context-too-many", "broken record", "257 context records", many(257));
}

/// The first lines of a proof of the journal's seal, and then `rest`.
fn proof_of(journal: &Forge, rest: &[u8]) -> Vec<u8> {
    let report = verify_bytes(&journal.file(), &Trust::default());
    let entry = format!("verbatim/v1 seal {} {}\n", report.session.unwrap(), report.head.unwrap());
    let start = format!("c2sp.org/tlog-proof@v1\nextra {}\n", BASE64_STANDARD.encode(entry));
    frame(PROOF, &with_crc(&[start.as_bytes(), rest].concat()))
}

#[rustfmt::skip]
fn proofs(cases: &mut Cases) {
    const STOP: &str = "broken proof";
    let proof = || proof_of(&sealed(), b"index 1\n");
    let other = finished(Forge::start(2, |_| ()).commit().component(1));
    cases.add("proof", "intact", "A proof that names the seal; the walk reads no further", sealed().raw(proof()));
    cases.add("proof-before-note", "intact", "A proof, then a note", sealed().erase(at::PROMPT).raw(proof()).noted("recorder", &[at::PROMPT]));
    cases.add("proof-changed", STOP, "A bit of its last line", sealed().raw(proof()).flip(at::SEAL + 1, 197));
    cases.add("proof-of-other-journal", STOP, "It names another seal", sealed().raw(proof_of(&other, b"index 1\n")));
    cases.add("proof-twice", STOP, "The same proof again", sealed().raw(proof()).raw(proof()));
    cases.add("proof-unsealed", STOP, "The journal has no seal", two_steps(opened()).raw(proof()));
    cases.add("proof-not-text", STOP, "It is not UTF-8", sealed().raw(proof_of(&sealed(), b"\xff")));
    cases.add("proof-too-large", STOP, "It has over 64 KiB", sealed().raw(proof_of(&sealed(), &[b'a'; 1 << 16])));
}
