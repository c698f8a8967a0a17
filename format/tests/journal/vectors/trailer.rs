//! Erasures, their notes, and attachments.

use serde_json::json;
use verbatim_format::frame::kind::*;

use super::Cases;
use crate::forge::*;

pub fn add(cases: &mut Cases) {
    erasures(cases);
    attachments(cases);
}

#[rustfmt::skip]
fn erasures(cases: &mut Cases) {
    const NOTED: usize = at::SEAL + 1;
    let one = &[at::PROMPT];
    let both = &[at::PROMPT, at::ANSWER];
    let erased = || sealed().erase(at::PROMPT);
    let two_erased = || erased().erase(at::ANSWER);
    let noted = || erased().noted("recorder", one);
    let recorder = named_key("recorder");
    let stranger = named_key("stranger");
    let note = note_of(&recorder, &[sealed().digest(at::PROMPT)]);
    let other = finished(Forge::start(2, |_| ()).commit().component(1));
    cases.add("erased-trusted", "intact", "A trusted key answers for it; its copy goes with it", noted()).reads_as_erased();
    cases.add("erased-by-officer", "intact", "A second trusted key answers for it", erased().noted("officer", one))
        .trusting(&["recorder", "officer"]);
    cases.add("erased-by-stranger", "redacted", "The note's key is not trusted", erased().noted("stranger", one)).reads_as_erased();
    cases.add("erased-recorder-untrusted", "untrusted", "Only the note's key is trusted", erased().noted("officer", one)).trusting(&["officer"]);
    cases.add("erased-twice-mixed", "redacted", "One of two notes is not trusted",
        two_erased().noted("recorder", one).noted("stranger", &[at::ANSWER]));
    cases.add("erased-note-names-more", "intact", "The note also names a piece that is there", erased().noted("recorder", both));
    cases.add("erased-unsealed", "unsealed", "A crashed journal, redacted", two_steps(opened()).erase(at::PROMPT).noted("stranger", one));
    cases.add("erased-no-note", "broken erasure", "Bytes are missing and nobody says why", erased());
    cases.add("erased-no-note-unsealed", "broken erasure", "The same in a crashed journal", two_steps(opened()).erase(at::PROMPT));
    cases.add("erased-beyond-note", "broken erasure", "A second erasure behind a trusted note for the first", two_erased().noted("recorder", one));
    cases.add("erased-span-changed", "broken signature", "An erased frame with another span",
        sealed().erase(at::COMPRESSED).flip(at::COMPRESSED, 9).noted("recorder", &[at::COMPRESSED]));
    cases.add("erased-digest-changed", "broken signature", "An erased frame with another digest",
        erased().flip(at::PROMPT, 20).noted("recorder", one));
    cases.add("erased-copy", "broken signature", "A copy passed off as an erased piece", sealed().erase(at::COPY).noted("recorder", &[at::COPY]));
    cases.add("erased-record", "broken run", "A record passed off as an erased piece", sealed().erase(at::OUTCOME).noted("recorder", &[at::OUTCOME]));
    cases.add("note-changed", "broken note", "A bit of the note's reason", noted().edit(|frames| {
        let reason = memchr::memmem::find(&frames[NOTED], b"private").unwrap();
        frames[NOTED][reason] ^= 1;
    }));
    cases.add("note-claimed", "broken note", "It names the trusted key, and another signs", erased().note(&stranger, &note));
    cases.add("note-of-other-journal", "broken note", "A trusted note for the same text in another session",
        erased().note(&recorder, &note_of(&recorder, &[other.digest(at::PROMPT)])));
    cases.add("note-needless", "broken note", "A note with nothing erased", sealed().noted("recorder", one));
    cases.add("note-repeated", "broken note", "A second note for the same piece", noted().noted("stranger", one));
    cases.add("note-short", "broken note", "A note shorter than a signature", erased().raw(frame(NOTE, b"erased")));
    cases.add("note-not-a-map", "broken note", "A signed note of another shape", erased().note(&recorder, &json!([note])));
    cases.add("note-cut", "broken cut", "The note lacks its last byte", noted().edit(|frames| _ = frames[NOTED].pop()));
    cases.add("note-before-seal", "broken trailer", "A note within the chain", noted().edit(|frames| frames.swap(at::SEAL, NOTED)));
}

#[rustfmt::skip]
fn attachments(cases: &mut Cases) {
    const CODE: &[u8] = b"\0asm\r\0\x01\0";
    const STOP: &str = "broken attachment";
    let digest = bytes(blake3::hash(CODE).as_bytes());
    let declared = || opened().record(json!({"component": {"id": 2, "name": "large", "role": "tool", "origin": "confined", "digest": digest}}));
    let attachment = || frame(ATTACHMENT, CODE);
    let packed = || declared().close().raw(attachment());
    cases.add("attached", "intact", "A declared component", packed());
    cases.add("attached-not", "intact", "A declared component need not be attached", declared().close());
    cases.add("attached-unsealed", "unsealed", "A crashed journal, packed", declared().commit().raw(attachment()));
    cases.add("attached-before-note", "intact", "An attachment, then a note",
        declared().text(PROMPT).close().erase(4).raw(attachment()).noted("recorder", &[4]));
    cases.add("attached-undeclared", STOP, "No component has this digest", sealed().raw(attachment()));
    cases.add("attached-changed", STOP, "A bit of the code", packed().flip(7, 12));
    cases.add("attached-twice", STOP, "The same component again", packed().raw(attachment()));
    cases.add("attached-first", STOP, "An attachment before the start", packed().edit(|frames| frames.rotate_right(1)));
    cases.add("attached-before-seal", "broken trailer", "An attachment within the chain", packed().edit(|frames| frames.swap(6, 7)));
    cases.add("attached-cut", "broken cut", "An attachment that claims 1 GiB", declared().close().raw(header(ATTACHMENT, 1 << 30)));
    cases.add("attached-too-large", "broken size", "One that claims a byte more", declared().close().raw(header(ATTACHMENT, (1 << 30) + 1)));
    cases.add("attached-parents", STOP, "Only the parent declares it", declared().commit().fork(|_| ()).close().raw(attachment()));
    cases.add("attached-in-parent", STOP, "An attachment among a parent's frames", packed().fork(|_| ()).close());
    cases.add("trailer-reserved", "unsupported unknown", "A trailer frame of a later release", packed().raw(frame(128, b"new")));
    cases.add("trailer-reserved-then-junk", STOP, "It does not excuse what follows", sealed().raw(frame(255, b"new")).raw(attachment()));
    cases.add("trailer-reserved-in-chain", "broken trailer", "It ends the chain", opened().raw(frame(128, b"new")).close());
    cases.add("trailer-chained-kind", "broken trailer", "An unknown chained kind after the seal", sealed().raw(frame(127, b"new")));
}
