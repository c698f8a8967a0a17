//! A file that is being changed stays whole, and no other file is changed in its stead.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use verbatim_format::os::symlink;
use verbatim_format::{Answer, Declaration, FileAction, Journal, Op, Opening, Writer};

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

#[test]
fn resume_does_not_edit_over_a_change_made_since_the_read() {
    let lab = files("");
    lab.write("out/a", "one two");
    let edit = json!({"path": "/out/a", "old": "one", "new": "six"}).to_string();
    // The link keeps the old file, so that each case starts with the one that was open.
    std::fs::hard_link(lab.path("out/a"), lab.path("old")).unwrap();
    let recorded = lab.record(&["call", "spec.toml", "files.edit", &edit]);
    let write = recorded.step("write", "/a");
    for step in [write - 1, write, recorded.step("sync", "/a")] {
        cut_within(&lab, &recorded, step);
        for (found, expected) in [("one two", "six two"), ("one two, mine", "one two, mine"), ("one ten", "one ten")] {
            std::fs::remove_file(lab.path("out/a")).unwrap();
            std::fs::hard_link(lab.path("old"), lab.path("out/a")).unwrap();
            lab.write("out/a", found);
            let status = resume(&lab).output.status;
            assert_eq!((lab.read("out/a"), status), (expected.into(), i32::from(found == expected)), "step {step}");
        }
    }
}

/// Writes `cut.vbj` as 0.1.0 left it when it was killed in the step `last`: its opens have no creation time. The
/// session is dated `earlier` microseconds back.
fn cut_without_creation_times(lab: &Lab, recorded: &Recorded, last: u64, earlier: i64) {
    let journal = Journal::load(&lab.path(&recorded.journal)).unwrap();
    let start = journal.start().unwrap();
    let opening =
        Opening { time: start.time - earlier, engine: start.engine, ..Opening::new(&start.name, start.origin) };
    let writer = Writer::create(&lab.path("draft.vbj"), opening, lab.home().signing_key().unwrap()).unwrap();
    for component in journal.components() {
        let code = &journal.read_code(&component).unwrap().unwrap();
        let grants = journal.read_grants(&component).unwrap();
        let outside = Declaration::outside(&component.name, component.role, component.origin);
        writer.declare(Declaration { digest: component.digest, code, grants: grants.as_ref(), ..outside }).unwrap();
    }
    for number in 1..=last {
        let step = journal.step(number).unwrap();
        let call = journal.read_call(&step.intent.call).unwrap();
        writer.set_clock(step.outcome.as_ref().unwrap().at);
        writer.begin(step.intent.parent, step.intent.component, &call).unwrap();
        if number == last || call.op == Op::Tool {
            continue;
        }
        for fact in &step.facts {
            writer.fact(number, fact.kind, &journal.read(fact.value).unwrap()).unwrap();
        }
        let mut answer = journal.read_answer(step.answer().unwrap()).unwrap();
        if matches!(call.op, Op::File { action: FileAction::Open { .. }, .. }) {
            answer = Answer::opened(answer.file_type(), answer.opened_identity().unwrap());
        }
        writer.finish(number, &answer).unwrap();
    }
    writer.commit().unwrap();
    // A copy has no lock. The draft's may live on in a program that another test is starting.
    lab.write("cut.vbj", lab.read("draft.vbj"));
    std::fs::remove_file(lab.path("draft.vbj")).unwrap();
}

#[test]
fn a_journal_with_no_creation_times_resumes_only_with_the_file_that_existed_then() {
    let lab = files("");
    let open = json!({"op": "open", "on": "/out", "path": "kept.txt", "flags": ["write"], "as": "file"});
    let recorded = lab.probe(json!([open, {"op": "write", "on": "file", "text": "x"}]));
    let write = recorded.step("write", "kept.txt");
    let is_refused = || {
        let output = lab.run(&["resume", "cut.vbj", "--spec", "spec.toml", "--unknown", "retry", "-o", "new.vbj"]);
        output.exits(2).says("cannot be proven").says(&format!("fork --at {}", recorded.step("open", "kept.txt")));
        assert_eq!((lab.read("out/kept.txt"), lab.path("new.vbj").exists()), (b"mine".into(), false));
    };
    lab.write("out/kept.txt", "mine");
    // This file has the recorded number, but was created after the open.
    cut_without_creation_times(&lab, &recorded, write, 3_600_000_000);
    is_refused();

    // This one is old enough, but has another number.
    cut_without_creation_times(&lab, &recorded, write, -3_600_000_000);
    std::fs::rename(lab.path("out/kept.txt"), lab.path("moved")).unwrap();
    lab.write("out/kept.txt", "mine");
    is_refused();

    cut_without_creation_times(&lab, &recorded, write, 0);
    std::fs::rename(lab.path("moved"), lab.path("out/kept.txt")).unwrap();
    resume(&lab).output.exits(0);
    assert_eq!(lab.read("out/kept.txt"), b"xine");
}
