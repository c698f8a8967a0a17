//! What the second release stored: a home with snapshots, a packed session and a test's journal.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::golden::{GOLDEN, copy_home, holds};
use crate::contained::contained_world;
use crate::support::{Output, World, binary};

/// The command of `suite.vbj`.
const ASK: &str = r#"curl -sS http://127.0.0.1:8080/v1/chat/completions -H content-type:application/json \
    -d '{"model":"scripted","messages":[{"role":"user","content":"What now?"}]}'"#;

fn golden(name: &str) -> String {
    format!("{GOLDEN}/second/{name}")
}

fn expected(file: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()
}

fn contained_session() -> String {
    expected(golden("expected/contained.json"))["session"].as_str().unwrap().into()
}

fn with_home(world: World) -> World {
    copy_home(&golden("home"), &world);
    world
}

#[test]
fn its_journals_verify_read_replay_and_audit_as_they_always_have() {
    let Some(world) = contained_world("").map(with_home) else { return };
    let files: Vec<_> = Path::new(&golden("expected")).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(files.len() >= 5);
    for expected in files.iter().map(expected) {
        let session = expected["session"].as_str().unwrap();
        let verdict = |command| world.run(&[command, session, "--json"]).json()["verdict"].take();
        let steps = world.run(&["log", session, "--json", "--all"]).json_lines();
        let found = json!({
            "session": session, "verify": verdict("verify"), "replay": verdict("replay"), "audit": verdict("audit"),
            "steps": steps,
        });
        assert!(holds(&found, &expected), "{found}");
    }
}

#[test]
fn its_home_keeps_its_key_ledger_imports_and_snapshots() {
    let world = with_home(World::new());
    let text = |name| std::fs::read_to_string(golden(name)).unwrap();
    assert_eq!(world.run(&["key", "show"]).exits(0).stdout, text("key.pub"));
    let import = world.run(&["import", &golden("transcript.jsonl"), "--json"]).exits(0).json();
    assert_eq!(import["outcome"], "unchanged");

    world.run(&["record", "--", "true"]).exits(0);
    world.run(&["prune"]).exits(0);
    world.run(&["ledger", "verify", "--checkpoint", &golden("home.checkpoint")]).exits(0);
    assert_eq!(world.run(&["changes", &contained_session()]).exits(0).stdout, text("contained.patch"));
    world.run(&["restore", &contained_session(), "--to", "before"]).exits(0);
    assert_eq!((world.read("before/link"), world.read("before/old.txt")), (b"first note\n".into(), b"old\n".into()));
}

#[test]
fn its_restore_can_be_undone() {
    let Some(world) = contained_world("").map(with_home) else { return };
    // The project was in /srv, for which a private mount stands in.
    let script = r#"mount -t tmpfs memory /srv && "$0" restore $1 --to /srv/project >&2 &&
        "$0" restore $1 --undo 1 >&2 && cd /srv/project && ls && cat notes.txt"#;
    let mut shell = Command::new("unshare");
    shell.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(binary()).arg(contained_session());
    let output = Output::of(shell.env("VERBATIM_HOME", world.home().root())).exits(0);
    assert_eq!(output.stdout, "build.sh\nlink\nnotes.txt\nreply.json\nfirst note\nkept\n");
}

#[test]
fn its_packed_session_and_its_tests_journal_need_no_home() {
    let spec = "[process]\nfolders = [{ path = 'project', at = '/srv/project', writable = true, hide = ['.env'] }]";
    let Some(world) = contained_world(spec) else { return };
    world.write("project/other.txt", "");
    let [packed, key, checkpoint] = ["packed.vbj", "key.pub", "home.checkpoint"].map(golden);
    world.run(&["verify", &packed, "--key", &key, "--checkpoint", &checkpoint]).exits(0);
    world.replays_as("matched", &[&packed, "--key", &key, "--spec", "spec.toml"]);
    world.run(&["replay", &golden("suite.vbj"), "--", "sh", "-c", ASK]).exits(0).says("Tidy the notes.");
}
