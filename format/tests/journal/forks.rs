use verbatim_format::*;

use crate::support::*;

/// Forks `parent` at its first step, reusing that step's bodies.
fn fork(scratch: &Scratch, parent: &str, name: &str) -> Vec<u8> {
    let parent = Journal::load(&scratch.path(parent)).unwrap();
    let opening = Opening {
        parent: Some(parent.signed_prefix(parent.frames_of(1)[1], 1).unwrap()),
        ..Opening::new("fork", Origin::Confined)
    };
    let writer = scratch.writer(name, opening, key());
    let step = writer.begin_stored(None, 1, parent.step(1).unwrap().intent.call, true).unwrap();
    writer.finish(step, &Answer::ok("no")).unwrap();
    writer.seal(EndReason::Completed).unwrap();
    std::fs::read(scratch.path(name)).unwrap()
}

#[test]
fn a_fork_of_a_fork_carries_its_parents_bytes_and_stands_alone() {
    let scratch = Scratch::new();
    let original = split(&scratch.small_journal("a.vbj", key()));
    fork(&scratch, "a.vbj", "b.vbj");
    let bytes = fork(&scratch, "b.vbj", "c.vbj");
    assert_eq!(split(&bytes)[2..8], original[..6]);
    let journal = Journal::load(&scratch.path("c.vbj")).unwrap();
    assert_eq!((journal.report(&trust()).verdict, journal.step_count()), (Verdict::Intact, 1));
    assert!(journal.read(journal.step(1).unwrap().intent.call.data).unwrap().starts_with(b"a history"));
    for at in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[at] ^= 1;
        assert_ne!(check(&changed).verdict, Verdict::Intact, "byte {at}");
        assert_eq!(check(&bytes[..at]).verdict, Verdict::Unsealed, "cut at {at}");
    }
}

#[test]
fn a_fork_is_never_trusted_more_than_its_parent() {
    let scratch = Scratch::new();
    scratch.small_journal("a.vbj", SigningKey::generate());
    assert_eq!(check(&fork(&scratch, "a.vbj", "b.vbj")).verdict, Verdict::Untrusted);
}
