use std::os::unix::fs::PermissionsExt;

use verbatim_format::*;

use crate::ledger::{forge, keep, record};
use crate::support::{Output, World};

#[test]
fn the_key_is_owner_only_and_never_silently_replaced() {
    let world = World::new();
    record(&world, None);
    let path = world.home().root().join("key");
    let mode = || path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(), 0o600);
    let starts = || world.home().record(None, Opening::new("next", Origin::Confined)).is_ok();
    std::fs::write(&path, "PRIVATE+KEY+cut").unwrap();
    assert!(!starts());
    world.run(&["key", "show"]).exits(2).says("is unusable");
    world.run(&["key", "rotate"]).exits(2);
    assert_eq!(std::fs::read(&path).unwrap(), b"PRIVATE+KEY+cut");
    std::fs::remove_file(&path).unwrap();
    assert!(!starts());
    world.run(&["key", "show"]).exits(2).says("is missing");
    world.run(&["key", "rotate"]).exits(0);
    assert!(starts() && mode() == 0o600);
}

#[test]
fn a_key_can_be_supplied_by_variable_or_file() {
    let world = World::new();
    let key = SigningKey::generate();
    let private = key.private_text();
    let public = key.public().to_string();
    world.write("key", format!("\u{feff}{private}\r\n"));
    let run = |action, variables: &[(&str, &str)]| {
        let output = Output::of(world.command(&["key", action]).envs(variables.iter().copied()));
        assert!(!output.stderr.contains(&private[private.len() - 30..private.len() - 10]));
        output
    };
    run("show", &[("VERBATIM_KEY", &private)]).exits(0).says(&public);
    run("show", &[("VERBATIM_KEY_FILE", "key")]).exits(0).says(&public);
    run("show", &[("VERBATIM_KEY", "")]).exits(2).says("VERBATIM_KEY is unusable");
    run("show", &[("VERBATIM_KEY", &private[..private.len() - 4])]).exits(2);
    run("show", &[("VERBATIM_KEY_FILE", "missing")]).exits(2).says("VERBATIM_KEY_FILE");
    run("show", &[("VERBATIM_KEY_FILE", &private)]).exits(2).says("VERBATIM_KEY_FILE");
    run("show", &[("VERBATIM_KEY", &private), ("VERBATIM_KEY_FILE", "key")]).exits(2).says("both set");
    run("rotate", &[("VERBATIM_KEY", &private)]).exits(2).says("is supplied");
    assert!(!world.home().root().exists());
    world.run(&["key", "revoke", &public]).exits(0);
    run("show", &[("VERBATIM_KEY", &private)]).exits(2).says("is revoked");
}

#[test]
fn rotation_keeps_old_journals_and_checkpoints_trusted() {
    let world = World::new();
    record(&world, Some("old.vbj"));
    keep(&world, "old.pub", &["key", "show"]);
    keep(&world, "kept", &["ledger", "checkpoint"]);
    keep(&world, "new.pub", &["key", "rotate"]);
    record(&world, Some("new.vbj"));
    world.run(&["verify", "old.vbj", "new.vbj", "--checkpoint", "kept"]).exits(0);
    world.run(&["verify", "new.vbj", "--key", "new.pub"]).exits(0);
    world.run(&["verify", "new.vbj", "--key", "old.pub"]).exits(3);
    world.run(&["ledger", "verify", "--checkpoint", "kept"]).exits(0);
}

#[test]
fn a_stolen_key_cannot_backdate() {
    let world = World::new();
    let first = record(&world, Some("first.vbj"));
    let stolen = world.home().signing_key().unwrap();
    keep(&world, "early", &["ledger", "checkpoint"]);
    record(&world, Some("second.vbj"));
    keep(&world, "old.pub", &["key", "show"]);
    world.run(&["key", "revoke", "old.pub"]).exits(2).says("key rotate");
    world.run(&["key", "rotate"]).exits(0);
    world.run(&["key", "revoke", "old.pub"]).exits(0).says("first 4 entries");
    record(&world, None);
    world.run(&["key", "revoke", "old.pub"]).exits(0).says("first 4 entries");
    world.run(&["key", "trust", "old.pub"]).exits(2).says("is revoked");
    world.run(&["key", "list"]).exits(0).says(&format!("revoked  {}", stolen.public()));

    forge(&first, &world.path("forged.vbj"), stolen);
    world.run(&["verify", "first.vbj", "second.vbj"]).exits(0).says("before it was revoked");
    world.run(&["verify", "forged.vbj"]).exits(3).says("which is revoked");
    world.run(&["verify", "forged.vbj", "--key", "old.pub"]).exits(3);
    world.run(&["key", "revoke", "old.pub", "--checkpoint", "early"]).exits(0);
    world.run(&["verify", "first.vbj"]).exits(0);
    world.run(&["verify", "second.vbj"]).exits(3);
}

#[test]
fn elsewhere_only_a_proof_against_the_kept_checkpoint_vouches_for_a_revoked_key() {
    let recorder = World::new();
    let auditor = World::new();
    record(&recorder, Some("old.vbj"));
    keep(&recorder, "key", &["key", "show"]);
    keep(&recorder, "kept", &["ledger", "checkpoint"]);
    keep(&recorder, "old.proof", &["ledger", "prove", "old.vbj"]);
    record(&recorder, Some("thief.vbj"));
    keep(&recorder, "thief.proof", &["ledger", "prove", "thief.vbj"]);
    for name in ["key", "kept", "old.vbj", "old.proof", "thief.vbj", "thief.proof"] {
        auditor.write(name, recorder.read(name));
    }
    auditor.run(&["verify", "old.vbj"]).exits(3);
    auditor.run(&["key", "trust", "key"]).exits(0).says("now trusted");
    auditor.run(&["verify", "old.vbj", "thief.vbj"]).exits(0);
    auditor.run(&["key", "revoke", "key", "--checkpoint", "kept"]).exits(0);
    auditor.run(&["verify", "old.vbj"]).exits(3);
    auditor.run(&["verify", "old.vbj", "--proof", "old.proof"]).exits(0);
    auditor.run(&["verify", "thief.vbj", "--proof", "thief.proof"]).exits(2).says("is revoked");

    std::fs::write(auditor.home().root().join("revoked"), "# a comment\r\ndamaged").unwrap();
    auditor.run(&["verify", "thief.vbj"]).exits(2).says("line 2 of");
}

#[test]
fn revoking_never_adds_trust() {
    let recorder = World::new();
    let auditor = World::new();
    record(&recorder, Some("old.vbj"));
    keep(&recorder, "key", &["key", "show"]);
    keep(&recorder, "kept", &["ledger", "checkpoint"]);
    keep(&recorder, "old.proof", &["ledger", "prove", "old.vbj"]);
    record(&recorder, None);
    keep(&recorder, "later", &["ledger", "checkpoint"]);
    for name in ["key", "kept", "later", "old.vbj", "old.proof"] {
        auditor.write(name, recorder.read(name));
    }
    auditor.run(&["key", "revoke", "key", "--checkpoint", "kept"]).exits(0);
    auditor.run(&["key", "list"]).exits(0).says("revoked  ");
    auditor.run(&["verify", "old.vbj", "--proof", "old.proof"]).exits(2);
    auditor.run(&["verify", "old.vbj", "--proof", "old.proof", "--key", "key"]).exits(0);
    auditor.run(&["key", "revoke", "key", "--checkpoint", "later"]).exits(2).says("revoked already");
}
