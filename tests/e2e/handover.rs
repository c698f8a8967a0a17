//! A packed journal proves its place in the ledger by itself.

use crate::ledger::{keep, record};
use crate::support::{Output, World};

/// A home with `a.vbj`, its key and a checkpoint that covers it, and whose ledger has grown since.
fn recorder() -> World {
    let world = World::new();
    record(&world, Some("a.vbj"));
    keep(&world, "key.pub", &["key", "show"]);
    keep(&world, "monday", &["ledger", "checkpoint"]);
    record(&world, Some("b.vbj"));
    world
}

fn as_stranger(world: &World, arguments: &[&str]) -> Output {
    Output::of(world.command(arguments).env("VERBATIM_HOME", world.path("stranger")))
}

fn verify(world: &World, journal: &str, checkpoint: &str) -> Output {
    as_stranger(world, &["verify", journal, "--key", "key.pub", "--checkpoint", checkpoint])
}

#[test]
fn a_packed_journal_is_checked_against_a_checkpoint_in_an_empty_home() {
    let world = recorder();
    world.run(&["pack", "a.vbj", "--checkpoint", "monday", "-o", "packed.vbj"]).exits(0).says("first 2 entries");
    verify(&world, "packed.vbj", "monday").exits(0).says("the checkpoint covers its seal");
    verify(&world, "a.vbj", "monday").exits(2).says("verbatim pack");
    as_stranger(&world, &["verify", "packed.vbj", "--key", "key.pub"]).exits(0).says("counts only with --checkpoint");

    let report = world.run(&["pack", "a.vbj", "-o", "new.vbj", "--json"]).exits(0).json();
    keep(&world, "tuesday", &["ledger", "checkpoint"]);
    assert_eq!(report["checkpoint"].as_str().unwrap().as_bytes(), world.read("tuesday"));
    verify(&world, "new.vbj", "tuesday").exits(0).says("the checkpoint covers its seal");
    verify(&world, "new.vbj", "monday").exits(2).says("another checkpoint");
    world.run(&["pack", "b.vbj", "--checkpoint", "monday", "-o", "late.vbj"]).exits(2).says("covers no seal");
    assert!(!world.path("late.vbj").exists());
}

#[test]
fn trust_comes_only_from_outside_the_packed_file() {
    let world = recorder();
    world.run(&["pack", "a.vbj", "--checkpoint", "monday", "-o", "packed.vbj"]).exits(0);
    as_stranger(&world, &["verify", "packed.vbj"]).exits(3).says("untrusted");
    as_stranger(&world, &["verify", "packed.vbj", "--checkpoint", "monday"]).exits(2).says("no trusted key");

    // The key's holder starts the ledger again under its old name, with another session in the first one's place.
    let ledger = world.home().root().join("ledger");
    std::fs::write(ledger.join("entries"), "").unwrap();
    std::fs::remove_file(ledger.join("checkpoint")).unwrap();
    record(&world, Some("forged.vbj"));
    world.run(&["pack", "forged.vbj", "-o", "forged-packed.vbj"]).exits(0);
    verify(&world, "forged-packed.vbj", "monday").exits(1).says("two histories");
}

#[test]
fn no_changed_byte_of_a_carried_proof_leaves_the_journal_intact() {
    let world = recorder();
    world.run(&["pack", "a.vbj", "-o", "packed.vbj"]).exits(0);
    let trust = world.home().trust().unwrap();
    let packed = world.read("packed.vbj");
    let trailer = world.read("a.vbj").len()..packed.len();
    assert!(!trailer.is_empty());
    for at in trailer {
        let mut changed = packed.clone();
        changed[at] ^= 1;
        assert_eq!(verbatim_format::verify_bytes(&changed, &trust).verdict, verbatim_format::Verdict::Broken, "{at}");
    }
}

#[test]
fn the_proof_stays_through_a_redaction_and_another_pack() {
    let world = World::new();
    world.run(&["demo", "-o", "a.vbj"]).exits(0);
    keep(&world, "key.pub", &["key", "show"]);
    keep(&world, "monday", &["ledger", "checkpoint"]);
    world.run(&["pack", "a.vbj", "-o", "packed.vbj"]).exits(0);
    record(&world, None);
    world.run(&["redact", "packed.vbj", "--text", "bug-1042", "-o", "redacted.vbj"]).exits(0);
    as_stranger(&world, &["pack", "redacted.vbj", "-o", "again.vbj"]).exits(0).says("which was not checked");
    verify(&world, "again.vbj", "monday").exits(0).says("the checkpoint covers its seal");
    as_stranger(&world, &["pack", "a.vbj", "-o", "foreign.vbj"]).exits(0).says("no proof of a ledger");
}

#[test]
fn a_journal_that_its_ledger_contradicts_is_packed_with_no_proof() {
    let world = World::new();
    let original = record(&world, Some("a.vbj"));
    crate::ledger::forge(&original, &original.path, world.home().signing_key().unwrap());
    world.run(&["pack", "a.vbj", "-o", "packed.vbj"]).exits(0).says("another seal").says("no proof of a ledger");
    assert!(world.read("packed.vbj") == world.read("a.vbj"));
}
