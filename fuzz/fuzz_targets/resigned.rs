//! A stranger can sign anything. Whatever they sign, the verifier, the reader and the views neither panic nor disagree.

#![no_main]

use std::sync::LazyLock;

use verbatim_format::frame::{Chain, ChainCheckpoint, Frame, HEADER_LEN, MAGIC, kind, parse_header};
use verbatim_format::{Journal, ReadError, SigningKey, Verdict, verify_bytes};
use verbatim_inspect::view::{Filter, Matcher, Tree, View};

static KEY: LazyLock<SigningKey> = LazyLock::new(verbatim_fuzz::key);
static FILTER: LazyLock<Filter> = LazyLock::new(|| Filter::parse("-host:a.example -path:/x -tool:y bug").unwrap());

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

/// The file does not change, and nothing is wrong with the disk.
fn check<T>(result: Result<T, ReadError>) {
    if let Err(error @ (ReadError::Changed | ReadError::Io(_) | ReadError::NoStep(_))) = result {
        panic!("{error}");
    }
}

fn read_everything(journal: &Journal) {
    let mut view = View::new(journal);
    let mut matcher = Matcher::new(&FILTER);
    for component in journal.components() {
        check(journal.read_grants(&component));
        check(journal.read_code(&component));
    }
    assert_eq!(Tree::new(journal).count() as u64, journal.step_count());
    for (outline, _) in Tree::new(journal).take(12) {
        let step = journal.step(outline.step).unwrap();
        let data = step.intent.call.data;
        if let (Ok(whole), Ok(window)) = (journal.read(data), journal.read_part_marked(data, 1, 70)) {
            assert!(whole.iter().skip(1).take(70).eq(&window));
        }
        check(journal.extents(data));
        check(journal.read_stream(&step));
        check(view.describe(outline.step).map(|description| description.headline(40)));
        check(view.bodies(outline.step));
        check(view.conversation(outline.step));
        check(matcher.matches(&mut view, &outline));
    }
    check(view.summary());
    check(journal.signed_prefix(1, 1));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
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
        read_everything(&journal);
    }
});
