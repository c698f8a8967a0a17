use verbatim_format::frame::{Frame, kind};
use verbatim_format::trailer::Note;
use verbatim_format::*;

use crate::support::*;

const SEAL_BYTES: usize = frame::HEADER_LEN + frame::ChainCheckpoint::LEN;

#[test]
fn every_bit_flip_is_caught() {
    let scratch = Scratch::new();
    let journal = scratch.small_journal("a.vbj", key());
    assert_eq!(check(&journal).verdict, Verdict::Intact);
    for bit in 0..journal.len() * 8 {
        let mut flipped = journal.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        let report = check(&flipped);
        let is_other_version = report.problem.as_ref().is_some_and(|problem| problem.kind == ProblemKind::Version);
        // A damaged seal is what a crash during its write leaves.
        let expected = match bit / 8 >= journal.len() - SEAL_BYTES {
            true => Verdict::Unsealed,
            false if is_other_version => Verdict::Unsupported,
            false => Verdict::Broken,
        };
        assert_eq!(report.verdict, expected, "bit {bit}: {report:?}");
        assert!(report.proven.offset <= bit as u64 / 8, "bit {bit}: {report:?}");
    }
}

#[test]
fn every_cut_is_unsealed() {
    let scratch = Scratch::new();
    let journal = scratch.small_journal("a.vbj", key());
    for length in 0..journal.len() {
        assert_eq!(check(&journal[..length]).verdict, Verdict::Unsealed, "cut at {length}");
    }
}

#[test]
fn frames_removed_repeated_swapped_or_spliced_are_broken() {
    let scratch = Scratch::new();
    let frames = split(&scratch.small_journal("a.vbj", key()));
    let other = split(&scratch.small_journal("b.vbj", key()));
    let assert_broken = |change: &dyn Fn(&mut Vec<Vec<u8>>)| {
        let mut changed = frames.clone();
        change(&mut changed);
        if changed != frames {
            let report = check(&join(&changed));
            assert!(report.verdict == Verdict::Broken && report.problem.is_some(), "{report:?}");
        }
    };
    for at in 0..frames.len() {
        assert_broken(&|frames| frames.insert(at, frames[at].clone()));
        if at + 1 < frames.len() {
            assert_broken(&|frames| frames[at] = other[at.min(other.len() - 1)].clone());
            assert_broken(&|frames| drop(frames.remove(at)));
            assert_broken(&|frames| frames.swap(at, at + 1));
        }
    }
    // A writer also commits by the clock, so the two seals may have different numbers.
    assert_broken(&|frames| *frames.last_mut().unwrap() = other.last().unwrap().clone());
    assert_broken(&|frames| frames.push(vec![0]));
}

#[test]
fn a_key_that_only_the_file_carries_is_untrusted() {
    let scratch = Scratch::new();
    let impostor = SigningKey::from_seed(key().public().name(), &[8; 32]);
    let report = check(&scratch.small_journal("a.vbj", impostor));
    assert_eq!((report.verdict, report.trusted), (Verdict::Untrusted, false));
}

#[test]
fn an_erasure_is_trusted_only_if_its_note_is() {
    let scratch = Scratch::new();
    let mut frames = split(&scratch.small_journal("a.vbj", key()));
    let at = frames.iter().position(|frame| frame[0] == kind::PIECE).unwrap();
    let leaf = Frame::split(&frames[at]).next().unwrap().leaf().unwrap();
    frames[at].clear();
    Frame { kind: kind::ERASED, payload: &leaf.erased_payload() }.append_to(&mut frames[at]);
    let noted_by = |key: SigningKey| {
        let note = Note {
            signer: key.public().clone(),
            time: 0,
            reason: "private".into(),
            pieces: vec![leaf.digest],
            component: None,
            contents: None,
        };
        [join(&frames), note.sign(&key)].concat()
    };
    assert_eq!(check(&join(&frames)).verdict, Verdict::Broken);
    assert_eq!(check(&noted_by(SigningKey::generate())).verdict, Verdict::Redacted);
    assert_eq!(check(&noted_by(key())).verdict, Verdict::Intact);

    let journal = scratch.load(&noted_by(key()));
    let copy_of_erased = journal.step(2).unwrap().intent.call.data;
    assert!(matches!(journal.read(copy_of_erased), Err(ReadError::Erased)));
    assert!(journal.read_marked(copy_of_erased).unwrap().starts_with(b"[erased]"));
}

#[test]
fn bytes_that_change_after_the_check_are_not_shown() {
    let scratch = Scratch::new();
    let mut bytes = scratch.small_journal("a.vbj", key());
    let journal = Journal::load(&scratch.path("a.vbj")).unwrap();
    let at = bytes.windows(4).position(|window| window == b"\x03yes").unwrap();
    bytes[at + 1] = b'n';
    std::fs::write(scratch.path("a.vbj"), bytes).unwrap();
    assert!(matches!(journal.step(1), Err(ReadError::Changed)));
}
