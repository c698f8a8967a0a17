//! A stranger can sign anything. Whatever they sign, the verifier, the reader and the audit neither panic nor disagree.
//!
//! An input is either the frames of a journal, or the texts of a contained session.

#![no_main]

use std::sync::LazyLock;

use verbatim_format::frame::{Chain, ChainCheckpoint, Frame, HEADER_LEN, MAGIC, kind, parse_header};
use verbatim_format::{Journal, SigningKey, Verdict, verify_bytes};
use verbatim_fuzz::{contained, read_everything};

static KEY: LazyLock<SigningKey> = LazyLock::new(verbatim_fuzz::key);

/// Bodies that are honestly large only slow the search.
const MAX_RUN: u64 = 256 << 10;

/// A frame runs up to the next good header, whatever its own says, so that the fuzzer can insert and delete bytes.
fn split(input: &[u8]) -> Vec<Frame<'_>> {
    let is_header = |bytes: &[u8; HEADER_LEN]| bytes[3..5] == [0, 0] && parse_header(bytes).is_some();
    let mut starts: Vec<_> = (0..input.len()).filter(|at| input[*at..].first_chunk().is_some_and(is_header)).collect();
    starts.push(input.len());
    let frame = |bytes| Some(Frame { payload: <[u8]>::get(bytes, HEADER_LEN..)?, kind: bytes[0] });
    starts.windows(2).filter_map(|pair| frame(&input[pair[0]..pair[1]])).collect()
}

fn resign(input: &[u8]) -> (Vec<u8>, u64) {
    // Each open session's chain, and the count of its last checkpoint.
    let mut file = MAGIC.to_vec();
    let mut sessions = Vec::<(Chain, u64)>::new();
    let mut run = 0;
    for Frame { kind, payload } in split(input) {
        let mut payload = payload.to_vec();
        match kind {
            kind::START => sessions.push(Default::default()),
            kind::CHECKPOINT | kind::SEAL => {
                let Some(found) = ChainCheckpoint::decode(&payload) else { continue };
                // A second "first checkpoint" is the fork's, after its parent.
                let is_nested = sessions.len() > 1;
                sessions.pop_if(|(_, previous)| is_nested && *previous > 0 && found.previous == 0);
                let Some((chain, previous)) = sessions.last_mut() else { continue };
                let mut checkpoint = ChainCheckpoint { count: chain.count, previous: *previous, ..found };
                checkpoint.signature = KEY.sign(&checkpoint.message(kind, &chain.head));
                (*previous, payload) = (chain.count, checkpoint.encode());
            }
            kind::NOTE if payload.len() >= 64 => {
                let message = [format!("{:\0<32}", "verbatim 1 erasure note").as_bytes(), &payload[64..]].concat();
                payload[..64].copy_from_slice(&KEY.sign(&message));
            }
            _ => (),
        }
        let frame = Frame { kind, payload: &payload };
        frame.append_to(&mut file);
        if let (Some((chain, _)), Some(leaf), ..kind::ATTACHMENT) = (sessions.last_mut(), frame.leaf(), kind) {
            chain.push(&leaf);
            run += u64::from(leaf.span);
        }
    }
    (file, run)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if contained::is_texts(input) {
        return contained::check(input);
    }
    let (file, run) = resign(input);
    let trust = verbatim_fuzz::trust();
    let path = std::env::temp_dir().join(format!("verbatim-fuzz-{}.vbj", std::process::id()));
    std::fs::write(&path, &file).unwrap();
    let journal = Journal::load(&path).unwrap();
    std::fs::remove_file(&path).unwrap();
    let report = journal.report(&trust);
    assert_eq!(report.steps, journal.step_count());
    if report.verdict == Verdict::Intact {
        assert!(journal.end().is_some());
        let cut = verify_bytes(&file[..report.proven.offset as usize - 1], &trust);
        assert!(cut.verdict != Verdict::Intact, "{cut:?}");
    }
    if run <= MAX_RUN {
        read_everything(&journal, &trust);
    }
});
