//! The list of file contents in a trailer, and the notes that erase from it.

use serde_json::{Value, json};
use verbatim_format::frame::kind::*;

use super::Cases;
use crate::forge::*;

const FILES: [&str; 3] = ["the old text\n", "", "the new text\n"];
/// The number of the first frame after [`session`].
const TRAILER: usize = 10;

fn salt(text: &str) -> [u8; 32] {
    blake3::hash(format!("salt of {text}").as_bytes()).into()
}

fn id(text: &str) -> [u8; 32] {
    blake3::keyed_hash(&salt(text), blake3::hash(text.as_bytes()).as_bytes()).into()
}

fn absent(text: &str) -> Vec<u8> {
    [&[0][..], &id(text)].concat()
}

fn carried(text: &str) -> Vec<u8> {
    [&[1][..], &id(text), &salt(text), &(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn snapshot(forge: Forge, step: u64, files: &[&str]) -> Forge {
    let hash = files.iter().fold([0; 32], |hash, text| blake3::hash(&[hash, id(text)].concat()).into());
    forge.intent(step, json!({"op": {"snapshot": {"contents": bytes(&hash)}}})).outcome(step, json!({"status": "ok"}))
}

fn unsealed() -> Forge {
    snapshot(snapshot(opened(), 1, &FILES[..2]), 2, &FILES)
}

fn session() -> Forge {
    unsealed().close()
}

fn listing(forge: Forge, entries: &[Vec<u8>]) -> Forge {
    forge.raw(frame(CONTENTS, &entries.concat()))
}

fn noted(forge: Forge, signer: &str, session: u8, text: &str) -> Forge {
    let mut note: Value = note_of(&named_key(signer), &[]);
    note["contents"] = json!({"session": bytes(&[session; 16]), "ids": [bytes(&id(text))]});
    forge.note(&named_key(signer), &note)
}

#[rustfmt::skip]
pub fn add(cases: &mut Cases) {
    const WRONG: &str = "broken contents";
    let [old, empty, new] = FILES;
    let all = FILES.map(carried);
    let whole = all.concat();
    let without_old = [absent(old), carried(empty), carried(new)];
    let packed = || listing(session(), &all);
    let listed = |entries: &[Vec<u8>]| listing(session(), entries);
    let erased = || noted(session(), "recorder", 1, old);
    cases.add("contents", "intact", "Every content is carried, one of them empty", packed());
    cases.add("contents-some", "intact", "One content has only its id", listed(&without_old));
    cases.add("contents-split", "intact", "The list is cut into frames of 7 bytes",
        whole.chunks(7).fold(session(), |forge, part| forge.raw(frame(CONTENTS, part))));
    cases.add("contents-unsealed", "unsealed", "A crashed journal, packed", listing(unsealed().commit(), &all));
    cases.add("contents-changed", WRONG, "A bit of a content", packed().flip(TRAILER, 9 + 73));
    cases.add("contents-salt-changed", WRONG, "A bit of a salt", packed().flip(TRAILER, 9 + 33));
    cases.add("contents-id-changed", WRONG, "A bit of an id that has no content", listed(&without_old).flip(TRAILER, 9 + 1));
    cases.add("contents-replaced", WRONG, "Another content, with an id that fits it", listed(&[old, empty, "forged"].map(carried)));
    cases.add("contents-swapped", WRONG, "Two entries in another order", listed(&[new, empty, old].map(carried)));
    cases.add("contents-added", WRONG, "One entry more", listed(&[old, empty, new, "more"].map(carried)));
    cases.add("contents-too-few", WRONG, "The list of an earlier snapshot", listed(&all[..2]));
    cases.add("contents-cut", WRONG, "The list ends inside a content", listed(&[whole[..whole.len() - 1].to_vec()]));
    cases.add("contents-stray-byte", WRONG, "The list ends inside an entry", listed(&[whole.clone(), vec![0]]));
    cases.add("contents-unknown-entry", WRONG, "An entry begins with 02", listed(&[vec![2], whole[1..].to_vec()]));
    cases.add("contents-empty-frame", WRONG, "A frame with no payload", listing(packed(), &[]));
    cases.add("contents-apart", WRONG, "A reserved frame lies within the list", listing(listed(&all[..1]).raw(frame(255, b"new")), &all[1..]));
    cases.add("contents-no-snapshot", WRONG, "The session has no snapshot", listing(sealed(), &all));
    cases.add("contents-parents", WRONG, "Only the parent has the snapshots", listing(session().fork(|_| ()).close(), &all));
    cases.add("contents-in-parent", WRONG, "The list is among a parent's frames", packed().fork(|_| ()).close());
    cases.add("contents-before-seal", "broken trailer", "The list is within the chain", packed().edit(|frames| frames.swap(TRAILER - 1, TRAILER)));
    cases.add("contents-too-large", "broken size", "A frame that claims a byte over 2 MiB", session().raw(header(CONTENTS, (2 << 20) + 1)));
    cases.add("contents-erased", "intact", "A trusted key erased a content", listing(erased(), &without_old));
    cases.add("contents-erased-no-list", "intact", "A note needs no list", erased());
    cases.add("contents-erased-by-stranger", "redacted", "The note's key is not trusted", noted(session(), "stranger", 1, old));
    cases.add("contents-erased-yet-carried", WRONG, "The erased content is there", listing(erased(), &all));
    cases.add("contents-erased-in-parent", WRONG, "A fork carries what its parent's note erased",
        listing(snapshot(erased().fork(|_| ()).component(1), 1, &FILES).close(), &all));
    cases.add("contents-note-after-list", "broken note", "The note comes after the content", noted(packed(), "recorder", 1, old));
    cases.add("contents-note-repeated", "broken note", "A second note for the same content", noted(erased(), "recorder", 1, old));
    cases.add("contents-note-of-other-session", "broken note", "A trusted note from another journal", noted(session(), "recorder", 2, old));
}
