//! Frames, starts, signatures, tampering and crashes.

use serde_json::json;
use verbatim_format::SigningKey;
use verbatim_format::frame::kind::*;

use super::Cases;
use crate::forge::*;

pub fn add(cases: &mut Cases) {
    frames(cases);
    starts(cases);
    signatures(cases);
    tampering(cases);
    crashes(cases);
}

#[rustfmt::skip]
fn frames(cases: &mut Cases) {
    let file = sealed().file();
    cases.add("session", "intact", "Two steps, with a piece of each codec and a copy", sealed())
        .reads(format!("{PROMPT}{}", ".".repeat(100)));
    cases.add("session-least", "intact", "A start, an end and a seal", Forge::start(1, |_| ()).end().seal());
    cases.add_file("magic-empty", "unsealed", "An empty file", Vec::new());
    cases.add_file("magic-cut", "unsealed cut", "Part of the magic", file[..5].into());
    cases.add_file("magic-only", "unsealed", "The magic alone", MAGIC.into());
    cases.add_file("magic-other", "broken magic", "Another kind of file", b"{\"steps\": []}\n".into());
    cases.add_file("magic-line-endings", "broken magic", "CRLF was made LF", [&file[..4], &file[5..]].concat());
    cases.add_file("magic-zeroed", "broken magic", "Zeros for a magic, before later commits", [&[0; 8], &file[8..]].concat());
    cases.add("frame-length-changed", "broken header", "A length that would reach past the end of the file",
        sealed().flip(at::INTENT, 3));
    cases.add("frame-kind-changed", "broken header", "A kind that its CRC does not cover", sealed().flip(at::INTENT, 0));
    cases.add("frame-huge", "broken size", "A frame of 4 GiB before a seal",
        sealed().edit(|frames| frames.insert(at::INTENT, header(RECORD, u32::MAX as usize))));
    cases.add("frame-huge-last", "unsealed size", "A frame one byte past the limit, with no later commit",
        two_steps(opened()).raw(header(PIECE, (2 << 20) + 1)));
    cases.add("frame-swallows-seal", "broken cut", "A long frame that would hide the commits after it",
        sealed().edit(|frames| frames.insert(at::INTENT, header(PIECE, 1 << 20))));
    cases.add("frame-short-piece", "broken size", "A piece of 20 bytes", opened().chained(PIECE, &[1; 20]).close());
    cases.add("frame-long-copy", "broken size", "A copy of 13 bytes", opened().chained(COPY, &[1; 13]).close());
    cases.add("frame-short-erased", "broken size", "An erased frame of 35 bytes", opened().chained(ERASED, &[1; 35]).close());
    cases.add("frame-unknown", "unsupported unknown", "A signed frame of kind 10", opened().chained(10, b"new").close());
    cases.add("frame-unknown-zero", "unsupported unknown", "A signed frame of kind 0", opened().chained(0, b"").close());
    cases.add("frame-unknown-unsigned", "unsealed", "An unknown frame that no signature covers", opened().chained(127, b"new"));
    cases.add("frame-unknown-inserted", "broken checkpoint", "An unknown frame put into a sealed journal",
        sealed().edit(|frames| frames.insert(at::INTENT, frame(10, b"new"))));
    cases.add("frame-unknown-then-changed", "broken signature", "A signed unknown frame does not excuse a later change",
        finished(opened().chained(10, b"new")).flip(at::PROMPT + 1, 40));
}

#[rustfmt::skip]
fn starts(cases: &mut Cases) {
    let with = |key: &str, value| Forge::start(1, |start| start[key] = value).commit().close();
    let signer = named_key("recorder").public().to_string();
    cases.add("start-unknown-key", "intact", "A key that a later release added", with("region", json!(["eu", {"zone": 1}])));
    cases.add("start-before-1970", "intact", "A negative time", with("time", json!(-5)));
    cases.add("start-version-2", "unsupported version", "A later version", with("version", json!(2)));
    cases.add("start-version-2-only", "unsupported version", "A later version, with nothing else in common",
        opened().edit(|frames| *frames = vec![frame(START, &cbor(&json!({"version": 2}))), b"anything".into()]));
    cases.add("start-version-0", "broken start", "Zero is no version", with("version", json!(0)));
    cases.add("start-version-text", "broken start", "A version that is not a number", with("version", json!("1")));
    cases.add("start-unknown-origin", "broken start", "An origin that version 1 lacks", with("origin", json!("attested")));
    cases.add("start-short-session", "broken start", "A session id of 15 bytes", with("session", bytes(&[1; 15])));
    cases.add("start-session-array", "broken start", "A session id as an array", with("session", json!(vec![1; 16])));
    cases.add("start-wrong-key-id", "broken start", "A key whose id is not its own",
        with("signer", json!(signer.replacen("recorder", "recorded", 1))));
    cases.add("start-setting-repeated", "broken start", "Two settings of one name", with("settings", json!("cbor:a26161617861616179")));
    cases.add("start-too-long", "broken start", "A start of more than 64 KiB", with("name", json!("x".repeat(1 << 16))));
    cases.add("start-missing", "broken start", "The first frame was removed", sealed().edit(|frames| drop(frames.remove(0))));
    cases.add("start-twice", "broken start", "A signed second start", opened().chained(START, &opened().frames[0][9..]).close());
}

/// Adds the order of the group to `S`, which leaves a signature good for a lax verifier.
fn unreduce(checkpoint: &mut [u8]) {
    let order = hex::decode("edd3f55c1a631258d69cf7a2def9de1400000000000000000000000000000010").unwrap();
    let mut carry = 0;
    for (digit, addend) in checkpoint[64..].iter_mut().zip(order) {
        carry = (carry >> 8) + u16::from(*digit) + u16::from(addend);
        *digit = carry as u8;
    }
}

/// A journal that names the neutral point as its key, for which one signature fits every message.
fn by_weak_key() -> Forge {
    use base64::prelude::*;
    use sha2::Digest;
    let key = [&[1, 1][..], &[0; 31]].concat();
    let id = sha2::Sha256::digest([b"weak\n", &key[..]].concat());
    let signer = format!("weak+{}+{}", hex::encode(&id[..4]), BASE64_STANDARD.encode(&key));
    Forge::start(1, |start| start["signer"] = signer.into()).end().signed(SEAL, |seal| {
        seal[32..].fill(0);
        seal[32] = 1;
    })
}

#[rustfmt::skip]
fn signatures(cases: &mut Cases) {
    let by = |key| finished(Forge::start_by(key, 1, |_| ()).commit().component(1));
    let seed = *blake3::hash(b"recorder").as_bytes();
    let ended = || two_steps(opened()).end().commit();
    let spoil = |checkpoint: &mut [u8]| checkpoint[40] ^= 1;
    cases.add("key-none-trusted", "untrusted", "The list of trusted keys is empty", sealed()).trusting(&[]);
    cases.add("key-among-several", "intact", "The signer is one of two trusted keys", sealed()).trusting(&["stranger", "recorder"]);
    cases.add("key-stranger", "untrusted", "Signed again, with a key that the file carries", by(named_key("stranger")));
    cases.add("key-same-name", "untrusted", "Another key of the trusted name", by(SigningKey::from_seed("recorder", &[9; 32])));
    cases.add("key-other-name", "untrusted", "The trusted key under another name", by(SigningKey::from_seed("other", &seed)));
    cases.add("key-stranger-unsealed", "untrusted", "Untrusted goes before unsealed", two_steps(opened())).trusting(&["stranger"]);
    cases.add("key-stranger-unknown", "unsupported unknown", "Unsupported goes before untrusted",
        opened().chained(10, b"new").close()).trusting(&["stranger"]);
    cases.add("key-claimed", "broken signature", "It names the trusted key, and another signs",
        Forge { key: named_key("stranger"), ..Forge::start(1, |_| ()) }.commit().close());
    cases.add("key-small-order", "broken signature", "A key and an R of small order", by_weak_key());
    cases.add("seal-by-stranger", "broken signature", "A crashed journal that someone else sealed",
        Forge { key: named_key("stranger"), ..ended() }.seal());
    cases.add("seal-unreduced", "broken signature", "A second signature made from the first", ended().signed(SEAL, unreduce));
    cases.add("seal-from-checkpoint", "broken signature", "The last checkpoint, relabelled as a seal",
        ended().edit(|frames| frames.last_mut().unwrap()[..9].copy_from_slice(&header(SEAL, 100))));
    cases.add("seal-before-end", "broken record", "A seal with no end record", two_steps(opened()).seal());
    cases.add("seal-twice", "broken trailer", "A second good seal", sealed().seal());
    cases.add("seal-then-commit", "broken trailer", "A good commit after the seal", sealed().component(2).commit());
    cases.add("seal-then-byte", "broken cut", "One byte after the seal", sealed().raw(vec![b'\n']));
    cases.add("seal-then-zeros", "broken header", "Zeros after the seal", sealed().raw(vec![0; 512]));
    cases.add_file("seal-then-journal", "broken header", "Two journals joined", sealed().file().repeat(2));
    cases.add("checkpoint-covered", "intact", "A bad signature that the key holder signed over",
        opened().signed(CHECKPOINT, spoil).close());
    cases.add("checkpoint-fails-last", "unsealed signature", "The last commit does not match", opened().signed(CHECKPOINT, spoil));
    cases.add("checkpoint-fails-then-frame", "broken signature", "A frame follows a commit that does not match",
        opened().signed(CHECKPOINT, spoil).component(2));
    cases.add("checkpoint-wrong-session", "broken checkpoint", "A good signature beside another session id",
        opened().signed(CHECKPOINT, |checkpoint| checkpoint[0] ^= 1));
    cases.add("checkpoint-wrong-count", "broken checkpoint", "A signed count that is one too high",
        Forge { count: 4, ..opened() }.close());
    cases.add("checkpoint-wrong-previous", "broken checkpoint", "A signed `previous` that skips a commit",
        Forge { previous: 0, ..opened() }.close());
    cases.add("checkpoint-long", "broken checksum", "A checkpoint of 101 bytes",
        sealed().edit(|frames| frames[1] = frame(CHECKPOINT, &[&frames[1][9..], &[0]].concat())));
}

#[rustfmt::skip]
fn tampering(cases: &mut Cases) {
    let other = finished(Forge::start(2, |_| ()).commit().component(1));
    let replace = |at: usize, old: &str, new: &str| sealed().edit(|frames| {
        let from = memchr::memmem::find(&frames[at], old.as_bytes()).unwrap();
        frames[at][from..][..new.len()].copy_from_slice(new.as_bytes());
    });
    cases.add("changed-text", "broken signature", "A word of a body", replace(at::PROMPT, "List", "Wipe"));
    cases.add("changed-salt", "broken signature", "A bit of a salt", sealed().flip(at::PROMPT, 9));
    cases.add("changed-padding", "broken signature", "A bit that no reader is given", sealed().flip(at::ANSWER, 90));
    cases.add("changed-zstd-window", "broken signature", "A zstd frame that decodes alike", sealed().flip(at::COMPRESSED, 35));
    cases.add("changed-copy", "broken signature", "A copy of other bytes", sealed().flip(at::COPY, 9));
    cases.add("changed-record", "broken signature", "One operation for another", replace(at::INTENT, "say", "run"));
    cases.add("changed-to-unknown", "broken signature", "An operation made unknown", replace(at::INTENT, "say", "zap"));
    cases.add("changed-start", "broken signature", "The session's origin", replace(0, "confined", "observed"));
    cases.add("changed-checkpoint", "broken checksum", "A bit of an early signature", sealed().flip(at::FIRST_COMMIT, 60));
    cases.add("changed-checkpoint-and-crc", "broken signature", "An early signature, with its CRC put right",
        sealed().flip(1, 60).edit(|frames| frames[1] = frame(CHECKPOINT, &with_crc(&frames[1][9..105]))));
    cases.add("changed-unsealed", "broken signature", "A body, two commits before a crash", two_steps(opened()).flip(at::PROMPT, 40));
    cases.add("removed-outcome", "broken checkpoint", "One record", sealed().edit(|frames| drop(frames.remove(at::OUTCOME))));
    cases.add("removed-intent", "broken checkpoint", "An intent", sealed().edit(|frames| drop(frames.remove(at::INTENT))));
    cases.add("removed-piece", "broken record", "A piece", sealed().edit(|frames| drop(frames.remove(at::PROMPT))));
    cases.add("removed-checkpoint", "broken checkpoint", "The checkpoint before the seal",
        sealed().edit(|frames| drop(frames.remove(at::LAST_COMMIT))));
    cases.add("removed-commit", "broken record", "A whole commit",
        sealed().edit(|frames| drop(frames.drain(at::ANSWER..=at::SECOND_COMMIT))));
    cases.add("repeated-intent", "broken record", "A record twice",
        sealed().edit(|frames| frames.insert(at::INTENT, frames[at::INTENT].clone())));
    cases.add("swapped-frames", "broken signature", "Two frames that make sense in either order",
        sealed().edit(|frames| frames.swap(at::COPY, at::COMPRESSED)));
    cases.add("spliced-piece", "broken signature", "The same text, from another session of the same key",
        sealed().edit(|frames| frames[at::PROMPT] = other.frames[at::PROMPT].clone()));
    cases.add("spliced-tail", "broken checkpoint", "The second half of another session of the same key",
        sealed().edit(|frames| frames[at::ANSWER..].clone_from_slice(&other.frames[at::ANSWER..])));
}

#[rustfmt::skip]
fn crashes(cases: &mut Cases) {
    let cut = |frame: usize, length: usize| sealed().edit(|frames| {
        frames.truncate(frame + 1);
        frames[frame].truncate(length);
    });
    let hole = |forge: Forge, frame: usize| forge.edit(|frames| frames[frame].fill(0));
    let first_commit = Forge::start(1, |_| ()).commit().file();
    let own_copy = two_steps(opened()).file();
    cases.add("cut-in-start", "unsealed cut", "The start is cut", cut(0, 30));
    cases.add("cut-after-start", "unsealed", "A start that nothing signs, by a stranger", cut(1, 0)).trusting(&[]);
    cases.add("cut-in-header", "unsealed cut", "Four bytes of a header", cut(at::ANSWER, 4));
    cases.add("cut-after-intent", "unsealed", "An intent with no outcome", cut(at::ANSWER, 0)).reads(PROMPT);
    cases.add("cut-before-commit", "unsealed", "Whole frames past the last checkpoint", cut(at::SECOND_COMMIT, 0));
    cases.add("cut-before-seal", "unsealed", "All but the seal", cut(at::SEAL, 0));
    cases.add("cut-in-seal", "unsealed cut", "All but the last byte", cut(at::SEAL, 108));
    cases.add("torn-seal", "unsealed checksum", "The seal's second half is zeros", sealed().edit(|frames| frames[at::SEAL][60..].fill(0)));
    cases.add_file("torn-magic", "unsealed magic", "A hole at the front of the first commit", [&[0; 40], &first_commit[40..]].concat());
    cases.add("torn-version", "unsealed start", "A hole where the version was", Forge::start(1, |_| ()).commit().flip(0, 18));
    cases.add("torn-last-commit", "unsealed header", "A hole in the last commit", hole(two_steps(opened()), at::OUTCOME));
    cases.add("torn-last-body", "unsealed signature", "A hole within a piece of the last commit",
        two_steps(opened()).edit(|frames| frames[at::ANSWER][9..25].fill(0)));
    cases.add("torn-own-copy", "unsealed header", "The torn commit holds a copy of the journal so far",
        hole(two_steps(opened()).component(2).piece(0, own_copy.len(), &own_copy).commit(), 12));
    cases.add("torn-other-journal", "unsealed header", "The torn commit holds another session, with its seal", {
        let other = finished(Forge::start(2, |_| ()).commit().component(1)).file();
        hole(opened().piece(0, other.len(), &other).commit(), 2)
    });
    cases.add("hole-before-byte", "broken header", "One byte follows the damaged commit",
        hole(two_steps(opened()), at::OUTCOME).raw(vec![2]));
    cases.add("hole-over-checkpoint", "broken header", "The last checkpoint names one that was lost",
        hole(two_steps(opened()), at::FIRST_COMMIT));
    cases.add("hole-before-seal", "broken header", "Only the seal follows the damage", hole(sealed(), at::LAST_COMMIT));
}
