//! A file that is being changed stays whole, and no other file is changed in its stead.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use verbatim_format::Journal;
use verbatim_format::os::symlink;

use crate::support::lab::{FOLDERS, Lab, Recorded};

fn files(more: &str) -> Lab {
    Lab::new(&format!("{FOLDERS}\n[tools.files]\ncomponent = 'builtin:files'\n{FOLDERS}\n{more}"))
}

fn write(lab: &Lab, path: &str) -> Recorded {
    let arguments = json!({"path": path, "content": "new"}).to_string();
    lab.record(&["call", "spec.toml", "files.write", &arguments, "--approve", "all"])
}

/// Writes `cut.vbj`, which is the journal as a kill leaves it just before this step's outcome.
fn cut_within(lab: &Lab, recorded: &Recorded, step: u64) {
    let bytes = lab.read(&recorded.journal);
    let has_outcome = |length: &usize| {
        lab.write("cut.vbj", &bytes[..*length]);
        let journal = Journal::load(&lab.path("cut.vbj")).ok();
        journal.and_then(|journal| journal.outline(step)).is_some_and(|outline| outline.status.is_some())
    };
    let lengths: Vec<_> = (0..bytes.len()).collect();
    lab.write("cut.vbj", &bytes[..lengths.partition_point(|length| !has_outcome(length)) - 1]);
}

fn resume(lab: &Lab) -> Recorded {
    lab.record(&["resume", "cut.vbj", "--spec", "spec.toml", "--unknown", "retry", "--again"])
}

#[test]
fn a_write_keeps_the_mode_and_the_link_and_asks_once() {
    let lab = files("approve = ['write']");
    std::fs::set_permissions(lab.path("out/kept.txt"), Permissions::from_mode(0o751)).unwrap();
    lab.write("out/folder/a", "");
    symlink("../kept.txt".as_ref(), &lab.path("out/folder/link")).unwrap();
    assert_eq!(write(&lab, "/out/folder/link").of_kind("approval").len(), 1);
    assert_eq!(lab.read("out/kept.txt"), b"new");
    assert_eq!(lab.path("out/kept.txt").metadata().unwrap().permissions().mode() & 0o777, 0o751);
    assert!(lab.path("out/folder/link").is_symlink());
    assert_eq!(lab.path("out").read_dir().unwrap().count(), 2);

    symlink("/a".as_ref(), &lab.path("out/folder/absolute")).unwrap();
    assert_eq!(write(&lab, "/out/folder/absolute").refusals(), ["outside"]);
    write(&lab, "/out/folder").output.exits(1).says("it is a folder");
}

#[test]
fn an_edit_that_is_stopped_leaves_the_old_file() {
    let lab = files("limits.journal = '1MiB'");
    let old = format!("title\n{}", "a line\n".repeat(100_000));
    lab.write("out/kept.txt", &old);
    let edit = json!({"path": "/out/kept.txt", "old": "title", "new": "name"}).to_string();
    let recorded = lab.record(&["call", "spec.toml", "files.edit", &edit]);
    assert_eq!(recorded.refusals(), ["journal-limit"]);
    assert!(recorded.steps.iter().any(|step| step["action"] == "write"));
    assert!(lab.read("out/kept.txt") == old.as_bytes());
    assert_eq!(lab.path("out").read_dir().unwrap().count(), 1);
}

#[test]
fn a_fork_carries_on_a_replacement_under_its_own_grants() {
    let lab = files("");
    let recorded = write(&lab, "/out/kept.txt");
    let at = recorded.step("sync", "kept.txt").to_string();
    let fork = ["fork", &recorded.journal, "--at", &at, "--spec", "spec.toml", "--approve", "all"];
    lab.write("out/kept.txt", "a longer text");
    let spec = String::from_utf8(lab.read("spec.toml")).unwrap();
    lab.write("spec.toml", spec.replace("true", "false"));
    assert_eq!(lab.record(&fork).refusals(), ["read-only"]);
    lab.write("spec.toml", format!("{spec}\napprove = ['write']"));
    assert_eq!(lab.record(&fork).of_kind("approval").len(), 1);
    assert_eq!(lab.read("out/kept.txt"), b"new");
}

#[test]
fn resume_replaces_only_the_file_that_was_open() {
    for (action, found, expected) in
        [("write", None, "new"), ("sync", Some("new"), "new"), ("sync", Some("mine"), "mine")]
    {
        let lab = files("");
        let recorded = write(&lab, "/out/a");
        cut_within(&lab, &recorded, recorded.step(action, "/a"));
        std::fs::remove_file(lab.path("out/a")).unwrap();
        found.into_iter().for_each(|found| lab.write("out/a", found));
        let was_refused = resume(&lab).steps.iter().any(|step| step["code"] == "no-entry");
        assert_eq!((lab.read("out/a"), was_refused), (expected.into(), expected == "mine"));
    }
}

#[test]
fn resume_does_not_write_into_a_new_file_at_the_same_path() {
    let lab = files("");
    let open = json!({"op": "open", "on": "/out", "path": "kept.txt", "flags": ["write"], "as": "file"});
    let recorded = lab.probe(json!([open, {"op": "write", "on": "file", "text": "x"}]));
    cut_within(&lab, &recorded, recorded.step("write", "kept.txt"));
    // Most file systems give the new file the number of the old one.
    std::fs::remove_file(lab.path("out/kept.txt")).unwrap();
    lab.write("out/kept.txt", "mine");
    resume(&lab).output.says("no longer at");
    assert_eq!(lab.read("out/kept.txt"), b"mine");
}
