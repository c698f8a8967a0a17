//! `changes` for components, which have no snapshots.

use serde_json::{Value, json};

use crate::support::lab::{FOLDERS, Lab};

#[test]
fn the_patch_has_the_files_whose_whole_contents_are_on_the_record() {
    let lab = Lab::new(FOLDERS);
    lab.write("out/unread.txt", "never read");
    std::fs::create_dir(lab.path("out/empty")).unwrap();
    let recorded = lab.probe(json!([
        {"op": "read-stream", "on": "/out", "path": "kept.txt", "chunk": 3},
        {"op": "append", "on": "/out", "path": "kept.txt", "text": " and more\n"},
        {"op": "read", "on": "/out", "path": "new.txt"},
        {"op": "write-stream", "on": "/out", "path": "new.txt", "text": "new\n"},
        {"op": "rmdir", "on": "/out", "path": "empty"},
        {"op": "unlink", "on": "/out", "path": "unread.txt"},
    ]));
    let listed = |arguments: &[&str]| {
        let rows = lab.run(&[&["changes", &recorded.journal, "--json"], arguments].concat()).exits(0).json_lines();
        rows.iter().map(|row| json!([row["change"], row["path"]])).collect::<Vec<Value>>()
    };
    let out = lab.path("out").canonicalize().unwrap();
    let expected = [("modified", "kept.txt"), ("created", "new.txt"), ("deleted", "unread.txt")];
    let expected = expected.map(|(change, name)| json!([change, out.join(name)]));
    assert_eq!(listed(&[]), expected);
    assert_eq!(listed(&["--step", &recorded.step("remove", "unread.txt").to_string()]), expected[2..]);

    let patch = lab.run(&["changes", &recorded.journal]).exits(3).says("unread.txt (deleted)").stdout;
    assert!(patch.contains("-kept\n\\ No newline at end of file\n+kept and more\n"), "{patch}");
    assert!(patch.contains("--- /dev/null\n+++ b/new.txt\n") && !patch.contains("unread"), "{patch}");
    lab.run(&["restore", &recorded.journal]).exits(2).says("has no snapshot");
}

#[test]
fn an_observed_session_is_not_said_to_have_changed_nothing() {
    let lab = Lab::new("");
    lab.run(&["record", "--", "touch", "made"]).exits(0);
    lab.run(&["changes", "last"]).exits(3).says("does not hold what");
}
