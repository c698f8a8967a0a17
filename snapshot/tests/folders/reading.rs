//! States, changes and comparisons, also from manifests that no recorder wrote.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use verbatim_format::*;
use verbatim_snapshot::*;

use crate::support::*;

#[test]
fn a_change_has_the_step_at_which_it_was_first_seen() {
    let lab = Lab::new();
    lab.write("back", "one");
    let mut session = lab.start();
    for name in ["early", "back"] {
        lab.write(name, "two");
    }
    session.scan();
    for name in ["early", "back", "late"] {
        lab.write(name, "one");
    }
    session.end();
    let history = lab.history();
    let changes = history.end().unwrap().changes_since(&history.start().unwrap());
    let steps: Vec<_> = changes.iter().map(|change| (change.path.to_owned(), change.step, change.last_step)).collect();
    assert_eq!(steps, [(lab.path("early"), 3, 4), (lab.path("late"), 4, 4)]);
    assert!(error(history.at(5)).contains("no step 5"));
}

#[test]
fn a_written_state_has_the_recorded_times_and_no_set_id_bit() {
    let lab = Lab::new();
    lab.write("folder/program", "text");
    lab.link("folder/link", "program");
    lab.set_mode("folder/program", 0o4755);
    for name in ["folder/program", "folder"] {
        File::open(lab.path(name)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    let history = lab.session(|| {});
    let copy = lab.base.join("copy");
    let write = || history.start().unwrap().write_to(&lab.project, &copy, &lab.store(), &|_, _| {});
    write().unwrap();
    for name in ["folder/program", "folder/link", "folder", "."] {
        let [original, written] = [&lab.project, &copy].map(|root| root.join(name).symlink_metadata().unwrap());
        assert_eq!(original.modified().unwrap(), written.modified().unwrap(), "{name}");
    }
    assert_eq!(copy.join("folder/program").metadata().unwrap().mode() & 0o7777, 0o755);
    assert!(error(write()).contains("not empty"));
}

#[test]
fn a_comparison_names_each_difference_and_what_it_cannot_tell() {
    let mut lab = Lab::new();
    lab.grants.folders[0].skip = vec!["build".into()];
    for name in ["content", "kind", "missing", "mode", "same", ".git/HEAD"] {
        lab.write(name, "one");
    }
    File::create(lab.path("unknown")).unwrap().set_len(MAX_FILE + 1).unwrap();
    let history = lab.session(|| {});
    for name in ["content", "extra", "build/new", ".git/HEAD"] {
        lab.write(name, "two");
    }
    for name in ["kind", "missing"] {
        lab.remove(name);
    }
    lab.link("kind", "one");
    lab.set_mode("mode", 0o700);
    let differences = history.end().unwrap().compare(&lab.project, &lab.project, &lab.store()).unwrap();
    let kinds: Vec<_> = differences.iter().map(|difference| difference.kind.to_string()).collect();
    assert_eq!(kinds, ["content", "extra", "kind", "missing", "mode", "unknown"]);
    assert!(differences.iter().zip(&kinds).all(|(difference, kind)| difference.path.as_os_str() == kind.as_str()));
}

/// Replaces the journal by one whose only snapshot has this manifest.
fn forge(lab: &Lab, manifest: &str, ids: &[ContentId]) -> History {
    let session = lab.open();
    let contents = ids.iter().fold(NO_CONTENTS, |hash, id| running_hash(&hash, id));
    let call = Call::new(Op::Snapshot { contents }).target("start").data(manifest);
    session.writer.finish(session.writer.begin(Some(1), 1, &call).unwrap(), &Answer::default()).unwrap();
    session.seal();
    lab.history()
}

#[test]
fn a_forged_manifest_writes_nothing_through_a_link_or_outside() {
    let lab = Lab::new();
    fs::create_dir(lab.base.join("outside")).unwrap();
    lab.write("file", "../outside");
    let id = lab.session(|| {}).contents()[0];
    let root = lab.project.display();
    let head = format!("= folder 755 0 0.0 - {root}\n= link 777 10 0.0 {id} {root}/link\n");
    let lines = [
        format!("= file 644 10 0.0 {id} {root}/link/file\n"),
        format!("= folder 755 0 0.0 - {root}/link/folder\n"),
        format!("= file 644 10 0.0 {id} {root}/../outside/file\n"),
        format!("= file 644 3 0.0 {id} {root}/short\n"),
    ];
    for (number, line) in lines.iter().enumerate() {
        let history = forge(&lab, &format!("{head}{line}"), &[id]);
        let copy = lab.base.join(number.to_string());
        error(history.start().and_then(|state| state.write_to(&lab.project, &copy, &lab.store(), &|_, _| {})));
        assert_eq!(tree(&lab.base.join("outside")), Tree::new());
    }
    assert!(forge(&lab, &head, &[id]).start().is_ok());
    assert!(error(forge(&lab, &head, &[]).start()).contains("hash of contents"));
}

#[test]
fn new_commits_are_read_from_the_snapshots() {
    let lab = Lab::new();
    let commit = |subject| git(&lab.project, &["commit", "--allow-empty", "-m", subject]);
    git(&lab.project, &["init"]);
    commit("old");
    git(&lab.project, &["gc", "--quiet"]);
    let history = lab.session(|| _ = ["first", "second\n\nbody"].map(commit));
    let head = git(&lab.project, &["rev-parse", "HEAD"]);
    lab.remove(".git");
    let changes = history.end().unwrap().repository_changes(&history.start().unwrap(), &lab.store());
    let [RepositoryChange { refs, commits, .. }] = &changes[..] else { panic!("{changes:?}") };
    assert!(commits.iter().map(|commit| &commit.subject).eq(["second", "first"]));
    assert_eq!((refs.len(), &*refs[0].name, refs[0].after.as_deref()), (1, "refs/heads/main", Some(head.trim())));
    assert_eq!(lab.changes(&history), [""; 0]);
}
