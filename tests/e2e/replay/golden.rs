//! Journals that earlier builds wrote. They are never made again: every release must take them as they are.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::World;
use crate::support::lab::Lab;

pub const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/golden");

/// Later releases may add fields.
pub fn holds(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Object(_), Value::Object(fields)) => fields.iter().all(|(name, field)| holds(&found[name], field)),
        (Value::Array(found), Value::Array(expected)) => {
            found.len() == expected.len() && found.iter().zip(expected).all(|(found, expected)| holds(found, expected))
        }
        _ => found == expected,
    }
}

pub fn copy_home(golden: &str, world: &World) {
    let entries = walkdir::WalkDir::new(golden).into_iter().map(Result::unwrap);
    for entry in entries.filter(|entry| entry.file_type().is_file()) {
        let copy = world.home().root().join(entry.path().strip_prefix(golden).unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        verbatim_format::os::write_new(&copy, &std::fs::read(entry.path()).unwrap()).unwrap();
    }
}

#[test]
fn golden_journals_verify_read_replay_and_audit_as_they_always_have() {
    let lab = Lab::new("");
    let paths = Path::new(GOLDEN).read_dir().unwrap().map(|entry| entry.unwrap().path());
    let journals: Vec<_> = paths.filter(|path| path.extension().is_some_and(|extension| extension == "vbj")).collect();
    assert!(journals.len() >= 7);
    for journal in journals {
        let path = journal.to_str().unwrap();
        let own_key = journal.with_extension("pub");
        let key = if own_key.exists() { own_key.display().to_string() } else { format!("{GOLDEN}/key.pub") };
        let verdict = |command| lab.run(&[command, path, "--key", &key, "--json"]).json()["verdict"].take();
        let steps = lab.run(&["log", path, "--key", &key, "--json", "--all"]).json_lines();
        let found = json!({"verify": verdict("verify"), "replay": verdict("replay"), "audit": verdict("audit"), "steps": steps});
        let expected = serde_json::from_slice(&std::fs::read(journal.with_extension("json")).unwrap()).unwrap();
        assert!(holds(&found, &expected), "{path}: {found}");
    }
}

#[test]
fn a_golden_home_keeps_its_key_ledger_and_stores() {
    let lab = Lab::new("stores = ['cache']");
    copy_home(&format!("{GOLDEN}/home"), &lab);
    assert_eq!(
        lab.run(&["key", "show"]).exits(0).stdout,
        std::fs::read_to_string(format!("{GOLDEN}/home.pub")).unwrap()
    );
    let get = json!([{"op": "kv-get", "store": "cache", "key": "greeting"}]);
    lab.probe(get.clone());
    lab.run(&["ledger", "verify", "--checkpoint", &format!("{GOLDEN}/home.checkpoint")]).exits(0);

    // A store's file is named after the place of its spec.
    let store = lab.home().root().join("stores").read_dir().unwrap().next().unwrap().unwrap().path();
    let packed = std::fs::File::open(format!("{GOLDEN}/store.redb.gz")).unwrap();
    std::io::copy(&mut flate2::read::GzDecoder::new(packed), &mut std::fs::File::create(store).unwrap()).unwrap();
    assert_eq!(lab.probe(get).results(), ["hello"]);
}
