//! Journals too large to be vectors: those that take many batches to check, and those at a limit.

use std::io::Write;

use fastrand::Rng;
use serde_json::json;
use verbatim_format::frame::{MAX_COMPONENTS, MAX_ERASED, MAX_NOTES, kind};
use verbatim_format::*;

use crate::forge::{self, Forge};
use crate::support::*;

/// About 5 MB, in commits of very different sizes.
fn many_batches() -> Forge {
    let mut forge = forge::opened();
    let mut rng = Rng::with_seed(0);
    let mut run = 0;
    for step in 1..=400 {
        let span = if step % 100 == 50 { 1 << 20 } else { rng.usize(1..4000) };
        forge = forge.piece(0, span, &vec![step as u8; span]).say(step, run, span as u64);
        run += span as u64;
        if rng.u8(..3) == 0 {
            forge = forge.commit();
        }
    }
    forge.close()
}

#[test]
fn damage_anywhere_is_placed_within_its_commit() {
    let forge = many_batches();
    let mut rng = Rng::with_seed(1);
    let mut file = forge.file();
    let is_commit = |at: &usize| forge.frames[*at][0] == kind::CHECKPOINT;
    for _ in 0..30 {
        let frame = rng.usize(2..forge.frames.len() - 1);
        let offset = forge::MAGIC.len() + forge.frames[..frame].iter().map(Vec::len).sum::<usize>();
        let byte = offset + rng.usize(..forge.frames[frame].len());
        let bit = 1 << rng.u8(..8);
        file[byte] ^= bit;
        let report = check(&file);
        file[byte] ^= bit;
        let before = (0..frame).rfind(is_commit).unwrap();
        let after = (frame..).find(is_commit).unwrap();
        assert_eq!((report.verdict, report.proven.frame), (Verdict::Broken, before as u64 + 1), "byte {byte}");
        assert!((frame..=after).contains(&(report.problem.unwrap().place.frame as usize)), "byte {byte}");
    }
}

#[test]
fn a_file_that_grows_by_any_steps_reads_as_it_would_at_once() {
    let scratch = Scratch::new();
    let bytes = many_batches().file();
    for seed in 0..3 {
        let mut rng = Rng::with_seed(seed);
        let mut length = 0;
        let mut file = std::fs::File::create(scratch.path("a.vbj")).unwrap();
        let journal = Journal::open(&scratch.path("a.vbj")).unwrap();
        while length < bytes.len() {
            let most = [5, 200, 3 << 20][rng.usize(..3)];
            length += file.write(&bytes[length..bytes.len().min(length + rng.usize(..most))]).unwrap();
            while journal.advance().unwrap() {}
            assert_eq!(journal.report(&trust()), check(&bytes[..length]), "seed {seed}, {length} bytes");
        }
        assert_eq!((journal.report(&trust()).verdict, journal.step_count()), (Verdict::Intact, 400));
    }
}

fn assert_refused_at(forge: &Forge, kind: ProblemKind, frame: usize) {
    let report = check(&forge.file());
    let problem = report.problem.unwrap();
    assert_eq!((report.verdict, problem.kind, problem.place.frame), (Verdict::Broken, kind, frame as u64));
}

#[test]
fn one_note_too_many_is_refused() {
    let pieces = 3..3 + MAX_NOTES + 1;
    let forge = pieces.clone().fold(forge::opened(), |forge, _| forge.text("x")).close();
    let forge = pieces.fold(forge, |forge, at| forge.erase(at).noted("recorder", &[at]));
    assert_refused_at(&forge, ProblemKind::Note, forge.frames.len() - 1);
}

#[test]
fn one_erased_piece_too_many_is_refused() {
    let forge = (0..=MAX_ERASED).fold(forge::opened(), |forge, _| forge.chained(kind::ERASED, &[1, 0, 0, 0].repeat(9)));
    assert_refused_at(&forge.close(), ProblemKind::Run, 3 + MAX_ERASED);
}

#[test]
fn one_component_too_many_is_refused() {
    let last = u64::from(MAX_COMPONENTS) + 1;
    let forge = (2..=last).fold(forge::opened(), Forge::component);
    assert_refused_at(&forge.close(), ProblemKind::Record, 1 + last as usize);
}

#[test]
fn an_attachment_larger_than_a_batch_is_checked_and_read() {
    let scratch = Scratch::new();
    let code = vec![7; 3 << 20];
    let digest = forge::bytes(&Digest::of(&code).0);
    let component = json!({"id": 2, "name": "large", "role": "tool", "origin": "confined", "digest": digest});
    let packed = forge::opened().record(json!({"component": component})).close();
    let packed = packed.raw(forge::frame(kind::ATTACHMENT, &code));
    let journal = scratch.load(&packed.file());
    assert_eq!(journal.report(&trust()).verdict, Verdict::Intact);
    assert!(journal.read_code(&journal.component(2).unwrap()).unwrap() == Some(code));
    assert_refused_at(&packed.flip(7, 3 << 20), ProblemKind::Attachment, 7);
}

#[test]
fn a_body_of_millions_of_copies_is_refused() {
    let doubled = (0..26).fold(forge::opened().text("x"), |forge, times| forge.copy(0, 1 << times));
    let scratch = Scratch::new();
    let journal = scratch.load(&doubled.say(1, 0, 1 << 26).close().file());
    assert!(matches!(journal.read(Body { start: 0, span: 1 << 26 }), Err(ReadError::Malformed(_))));
}

#[test]
fn the_writer_refuses_a_list_that_no_verifier_would_read() {
    let scratch = Scratch::new();
    let writer = scratch.writer("a.vbj", Opening::new("lists", Origin::Confined), key());
    let poll = |waits| writer.begin(None, 1, &Call::new(Op::Poll { waits: vec![Wait::Until(0); waits], block: true }));
    assert!(matches!(poll((1 << 16) + 1), Err(WriteError::Refused(_))));
    assert_eq!(poll(1 << 16).unwrap(), 1);
    writer.seal(EndReason::Completed).unwrap();
    assert_eq!(check(&std::fs::read(scratch.path("a.vbj")).unwrap()).verdict, Verdict::Intact);
}
