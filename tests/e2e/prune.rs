//! `prune`, and what `ledger verify` makes of it.

use std::fs;
use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};
use verbatim_format::ledger::Retirement;
use verbatim_format::*;

use crate::contained::contained_world;
use crate::ledger::{forge, keep, record};
use crate::support::World;

const DAY: i64 = 86_400_000_000;

/// A sealed session that began this many days ago. Gives its id.
fn aged(world: &World, name: &str, days: i64, output: Option<&str>) -> String {
    let mut opening = Opening::new(name, Origin::Confined);
    opening.time -= days * DAY;
    let session = opening.session;
    let output = output.map(|name| world.path(name));
    world.home().record(output.as_deref(), opening).unwrap().seal(EndReason::Completed).unwrap();
    wait_until_unlocked(&world.home().listed_path(session));
    session.to_string()
}

/// A program that another test is starting may hold a copy of a writer's lock for a moment.
fn wait_until_unlocked(journal: &Path) {
    let file = fs::File::open(journal).unwrap();
    file.lock_shared().unwrap();
    file.unlock().unwrap();
}

fn listed(world: &World, session: &str) -> std::path::PathBuf {
    world.home().listed_path(session.parse().unwrap())
}

#[track_caller]
fn prune(world: &World, arguments: &[&str], status: i32) -> Value {
    world.run(&[&["prune", "--json"], arguments].concat()).exits(status).json()
}

#[track_caller]
fn survey(world: &World, arguments: &[&str], status: i32) -> Value {
    world.run(&[&["ledger", "verify", "--json"], arguments].concat()).exits(status).json()
}

fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

/// Records a session through the binary, so that no lock of it can outlast it in this process.
fn call(world: &World, spec: &str, output: &str) {
    world.run(&["call", spec, "types.echo-bool", r#"{"value": true}"#, "-o", output]).exits(0);
}

#[test]
fn sessions_are_retired_by_age_and_filter_and_the_ledger_stays_intact() {
    let world = World::new();
    assert_eq!(prune(&world, &["--older-than", "0s"], 0)["retired"], json!([]));
    let oldest = aged(&world, "nightly", 50, None);
    let away = aged(&world, "review", 40, Some("away.vbj"));
    let recent = aged(&world, "nightly", 1, None);
    keep(&world, "before", &["ledger", "checkpoint"]);
    fs::copy(listed(&world, &oldest), world.path("copy.vbj")).unwrap();
    world.run(&["ls"]).exits(0);

    assert_eq!(prune(&world, &[], 0)["retired"], json!([]));
    world.run(&["prune", "--filter", " "]).exits(2);
    world.run(&["prune", "name:nightly"]).exits(2).says("--filter");
    assert_eq!(prune(&world, &["--filter", "kind:model"], 0)["retired"], json!([]));
    let planned = prune(&world, &["--older-than", "30d", "--dry-run"], 0);
    assert_eq!(column(&planned["retired"], "session"), json!([oldest, away]));
    assert_eq!(survey(&world, &[], 0)["entries"], 6);

    let report = prune(&world, &["--older-than", "30d", "--filter", "name:nightly"], 0);
    assert_eq!(column(&report["retired"], "session"), json!([oldest]));
    world.run(&["prune", "away.vbj"]).exits(0).says("away.vbj stays");
    world.run(&["verify", "away.vbj"]).exits(0);
    assert_eq!(world.home().journals().unwrap(), [listed(&world, &recent)]);
    assert_eq!(world.run(&["ls", "--json"]).exits(0).json()["session"], recent);

    world.run(&["ledger", "verify", "--checkpoint", "before"]).exits(0).says("2 of them after the checkpoint");
    assert_eq!(column(&survey(&world, &["copy.vbj"], 0)["retired"], "was_lost"), json!([false, false]));
    world.run(&["verify", "copy.vbj", "--checkpoint", "before"]).exits(0).says("covers its seal");
    keep(&world, "proof", &["ledger", "prove", "copy.vbj"]);
    world.run(&["verify", "copy.vbj", "--proof", "proof"]).exits(0);
}

#[test]
fn a_journal_that_is_gone_or_rewritten_is_retired_only_on_request_and_is_told_apart() {
    let world = World::new();
    let deleted = aged(&world, "deleted", 9, None);
    fs::remove_file(listed(&world, &deleted)).unwrap();
    let rewritten = record(&world, None);
    forge(&rewritten, &rewritten.path, world.home().signing_key().unwrap());
    wait_until_unlocked(&rewritten.path);
    let rewritten = rewritten.writer.start().session.to_string();

    let report = prune(&world, &["--older-than", "0s"], 3);
    assert_eq!(json!([report["retired"], column(&report["kept"], "session")]), json!([[], [rewritten]]));
    prune(&world, &["--missing"], 0);
    assert_eq!(column(&survey(&world, &[], 1)["findings"], "state"), json!(["rewritten"]));
    prune(&world, &[&rewritten[..12]], 0);
    assert_eq!(column(&survey(&world, &[], 0)["retired"], "was_lost"), json!([true, true]));
    world.run(&["ledger", "verify"]).exits(0).says(&format!("lost  session {deleted}"));
    assert_eq!(prune(&world, &["--missing"], 0)["retired"], json!([]));
}

#[test]
fn a_session_that_is_being_recorded_is_kept_even_if_its_file_is_gone() {
    let world = World::new();
    let live = world.home().record(None, Opening::new("live", Origin::Confined)).unwrap();
    world.run(&["prune", "last"]).exits(3).says("still being recorded");
    world.run(&["prune", "--older-than", "0s"]).exits(3).says("still being recorded");
    fs::remove_file(&live.path).unwrap();
    world.run(&["prune", "--missing"]).exits(3).says("still being recorded");
    live.seal(EndReason::Completed).unwrap();
    assert_eq!(survey(&world, &[], 0)["retired"], json!([]));
}

#[test]
fn a_second_run_finishes_one_that_was_killed_after_signing() {
    let world = World::new();
    let session = aged(&world, "old", 9, None);
    world.home().retire(&[Retirement { session: session.parse().unwrap(), was_lost: false }], || ()).unwrap();
    survey(&world, &[], 0);
    prune(&world, &["--older-than", "1d"], 0);
    assert!(!listed(&world, &session).exists());
    assert_eq!(column(&prune(&world, &["last"], 0)["retired"], "was_lost"), json!([false]));
    assert_eq!(survey(&world, &[], 0)["entries"], 3);
}

#[test]
fn a_retirement_counts_only_if_a_trusted_key_signed_it_for_that_session() {
    let world = World::new();
    let [retired, victim] = ["retired", "victim"].map(|name| aged(&world, name, 9, None));
    prune(&world, &[&retired], 0);
    let entries = world.home().root().join("ledger/entries");
    let entry = fs::read_to_string(&entries).unwrap().lines().last().unwrap().replace(&retired, &victim);
    writeln!(fs::File::options().append(true).open(&entries).unwrap(), "{entry}").unwrap();
    fs::remove_file(listed(&world, &victim)).unwrap();
    // A checkpoint covers whatever is in the ledger, and must not make the entry count.
    keep(&world, "early", &["ledger", "checkpoint"]);
    world.run(&["ledger", "verify", "--checkpoint", "early"]).exits(1).says("no trusted key has signed the entry");

    let stranger = SigningKey::generate().public().to_string();
    assert_eq!(column(&survey(&world, &["--key", &stranger], 1)["findings"], "state"), json!(["deleted", "deleted"]));

    prune(&world, &[&victim], 0);
    keep(&world, "old.pub", &["key", "show"]);
    world.run(&["key", "rotate"]).exits(0);
    survey(&world, &[], 0);
    world.run(&["key", "revoke", "old.pub", "--checkpoint", "early"]).exits(0);
    assert_eq!(column(&survey(&world, &[], 1)["findings"], "session"), json!([victim]));

    // A note that is changed has a bad signature, even under its new hash.
    let notes = world.home().root().join("ledger/retirements");
    let (front, digest) = entry.rsplit_once(' ').unwrap();
    let note = fs::read_to_string(notes.join(digest)).unwrap().replace(&retired, &victim);
    let key = world.home().signing_key().unwrap().public().to_string();
    let note = note.replace(String::from_utf8(world.read("old.pub")).unwrap().trim(), &key);
    let digest = Digest::of(note.as_bytes());
    fs::write(notes.join(digest.to_string()), note).unwrap();
    writeln!(fs::File::options().append(true).open(&entries).unwrap(), "{front} {digest}").unwrap();
    assert_eq!(column(&survey(&world, &[], 1)["findings"], "session"), json!([victim]));
}

#[test]
fn the_home_of_the_release_can_be_pruned() {
    let world = World::new();
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/golden");
    for entry in walkdir::WalkDir::new(golden.join("home")).into_iter().map(Result::unwrap) {
        let copy = world.home().root().join(entry.path().strip_prefix(golden.join("home")).unwrap());
        match entry.file_type().is_dir() {
            true => fs::create_dir_all(copy).unwrap(),
            false => os::write_new(&copy, &fs::read(entry.path()).unwrap()).unwrap(),
        }
    }
    prune(&world, &["--filter", "since:2000-01-01"], 0);
    assert_eq!(world.home().journals().unwrap().len(), 0);
    let survey = survey(&world, &["--checkpoint", golden.join("home.checkpoint").to_str().unwrap()], 0);
    assert_eq!(column(&survey["retired"], "was_lost"), json!([false, false]));
}

#[test]
fn a_component_is_freed_only_when_no_journal_can_need_it() {
    let world = World::new();
    // This adds a custom section of 2 MiB, which keeps the code out of the journal.
    let mut large = [&crate::support::lab::component("types")[..], b"\0\x80\x80\x80\x01\x01x"].concat();
    large.resize(large.len() + (2 << 20) - 2, 0);
    world.write("large.wasm", &large);
    world.write("spec.toml", "tools.types.component = 'large.wasm'");
    call(&world, "spec.toml", "one.vbj");
    call(&world, "spec.toml", "two.vbj");
    assert_eq!(prune(&world, &["one.vbj"], 0)["freed"]["components"], 0);
    world.run(&["replay", "two.vbj"]).exits(0);

    fs::rename(world.path("two.vbj"), world.path("moved.vbj")).unwrap();
    world.run(&["ledger", "forget", "--all"]).exits(0);
    world.run(&["prune"]).exits(3).says("out of reach");
    assert_eq!(prune(&world, &["--missing", "--dry-run"], 0)["freed"]["components"], 1);

    let preparing = world.home();
    preparing.keep_component(&Digest::of(&large), &large).unwrap();
    world.run(&["prune", "--missing", "--dry-run"]).exits(3).says("a running session");
    assert!(world.home().component(&Digest::of(&large)).is_some());
    drop(preparing);
    // A program that another test is starting may hold a copy of the lock for a moment.
    while world.home().lock_if_idle().unwrap().map(|lock| lock.unlock()).is_none() {}
    assert_eq!(prune(&world, &["--missing"], 0)["freed"]["components"], 1);
    assert!(world.home().component(&Digest::of(&large)).is_none());
}

#[test]
fn contents_are_freed_and_the_remaining_session_can_still_be_restored_and_undone() {
    let Some(world) = contained_world("[process]\nfolders = [{ path = 'project', writable = true }]") else { return };
    let contain = |script: &str, output: &str| {
        world.run_without_terminal(&["record", "--spec", "spec.toml", "-o", output, "--", "sh", "-c", script]).exits(0);
    };
    world.write("project/a", "first");
    contain("printf second > a", "one.vbj");
    world.run(&["restore", "one.vbj"]).exits(0);
    world.run(&["restore", "one.vbj", "--undo", "1"]).exits(0);
    contain("printf third > a", "two.vbj");
    world.run(&["restore", "two.vbj"]).exits(0);

    let whole = world.read("two.vbj");
    world.write("two.vbj", &whole[..whole.len() / 2]);
    world.run(&["prune", "one.vbj"]).exits(3).says("no contents are freed");
    assert_eq!(world.home().root().join("restores").read_dir().unwrap().count(), 1);
    world.write("two.vbj", whole);
    assert_eq!(prune(&world, &["--dry-run"], 0)["freed"]["contents"], 1);
    assert_eq!(prune(&world, &[], 0)["freed"]["contents"], 1);

    world.run(&["restore", "two.vbj", "--undo", "1"]).exits(0);
    assert_eq!(world.read("project/a"), b"third");
    world.run(&["restore", "two.vbj"]).exits(0);
    assert_eq!(world.read("project/a"), b"second");
    assert_eq!(prune(&world, &["two.vbj"], 0)["freed"]["contents"], 2);

    let _store = verbatim_snapshot::Store::open(&world.home()).unwrap();
    world.run(&["prune"]).exits(3).says("a running session");
}
