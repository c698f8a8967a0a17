//! What a scan captures, and what it leaves out.

use std::fs::{self, File};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use verbatim_format::*;
use verbatim_snapshot::*;

use crate::support::*;

fn omission(lab: &Lab, state: &State, name: &str) -> Option<Omission> {
    state.get(&lab.path(name)).expect(name).omission
}

fn is_stored(lab: &Lab, content: &str) -> bool {
    let store = lab.store();
    store.list().iter().any(|(id, _)| store.is_hash_of(id, &Digest::of(content.as_bytes())).unwrap())
}

fn overwrite_in_disguise(lab: &Lab, name: &str, content: &str) {
    let modified = lab.path(name).metadata().unwrap().modified().unwrap();
    lab.write(name, content);
    File::options().write(true).open(lab.path(name)).unwrap().set_modified(modified).unwrap();
}

#[test]
fn an_edit_that_keeps_size_and_time_is_seen_in_a_session_and_between_sessions() {
    let lab = Lab::new();
    lab.write("a", "one");
    let_stamps_settle();
    let mut session = lab.start();
    for content in ["two", "six"] {
        overwrite_in_disguise(&lab, "a", content);
        session.scan();
    }
    let_stamps_settle();
    session.end();
    let read = |state: State| lab.store().read(&state.get(&lab.path("a")).unwrap().content.unwrap(), 3).unwrap();
    let history = lab.history();
    assert_eq!([2, 3, 4].map(|step| read(history.at(step).unwrap())), [b"one", b"two", b"six"]);
    overwrite_in_disguise(&lab, "a", "ten");
    assert_eq!(read(lab.session(|| {}).start().unwrap()), b"ten");
}

#[test]
fn an_edit_that_keeps_size_and_time_is_seen_in_a_file_too_large_to_capture() {
    let lab = Lab::new();
    let mut file = File::create(lab.path("huge")).unwrap();
    file.set_len(MAX_FILE + 1).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    let_stamps_settle();
    assert_eq!(lab.changes(&lab.session(|| {})), [""; 0]);
    let history = lab.session(|| {
        file.write_all(b"edit").unwrap();
        file.set_modified(modified).unwrap();
    });
    assert_eq!(lab.changes(&history), ["modified huge"]);
}

#[test]
fn a_later_manifest_has_only_what_differs_and_a_new_time_is_no_change() {
    let lab = Lab::new();
    for name in ["kept", "edited", "touched", "gone"] {
        lab.write(name, "text");
    }
    let mut session = lab.start();
    session.scan();
    lab.write("edited", "other");
    lab.remove("gone");
    File::open(lab.path("touched")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    session.end();
    let journal = Journal::load(&lab.journal).unwrap();
    let files = |step| {
        let manifest = journal.read(journal.step(step).unwrap().intent.call.data).unwrap();
        let lines = ManifestLine::parse_all(&manifest).map(Option::unwrap).filter(|line| line.path() != lab.project);
        lines.map(|line| (line.path().to_owned(), line.change)).collect::<Vec<_>>()
    };
    assert_eq!(files(3), []);
    let expected = [("edited", Some(ChangeKind::Modified)), ("gone", Some(ChangeKind::Deleted)), ("touched", None)];
    assert_eq!(files(4), expected.map(|(name, change)| (lab.path(name), change)));
    assert_eq!(lab.changes(&lab.history()), ["modified edited", "deleted gone"]);
}

#[test]
fn skipped_and_hidden_paths_and_the_journal_are_named_and_not_stored() {
    let mut lab = Lab::new();
    lab.journal = lab.path("run.vbj");
    lab.grants.folders[0].skip = vec!["build".into()];
    lab.grants.folders[0].hide = vec!["config/key".into()];
    lab.write("build/out", "output");
    lab.write("config/key", "private");
    lab.write(".git/refs/heads/build", "branch");
    let history = lab.session(|| fs::rename(lab.path("config"), lab.path("moved")).unwrap());
    let end = history.end().unwrap();
    let omissions = ["build", "moved/key", "run.vbj", ".git/refs/heads/build"].map(|name| omission(&lab, &end, name));
    assert_eq!(omissions, [Some(Omission::Skipped), Some(Omission::Hidden), Some(Omission::Hidden), None]);
    assert_eq!(["output", "private", "branch"].map(|content| is_stored(&lab, content)), [false, false, true]);
    assert_eq!(lab.changes(&history), [""; 0]);
}

#[test]
fn nested_and_shared_folders_are_scanned_once_and_only_writable_ones_have_changes() {
    let mut lab = Lab::new();
    let reference = lab.base.join("reference");
    fs::create_dir(&reference).unwrap();
    for name in ["inner/a", "build/wanted/a", "build/other", "programs/a"] {
        lab.write(name, name);
    }
    lab.grants.folders[0].skip = vec!["build".into()];
    lab.grants.folders.extend([
        grant(&lab.project),
        grant(&lab.path("inner")),
        grant(&lab.path("build/wanted")),
        FolderGrant { no_snapshot: true, ..grant(&lab.path("programs")) },
        FolderGrant { writable: false, ..grant(&reference) },
    ]);
    let history = lab.session(|| {
        for name in ["inner/a", "build/wanted/a", "build/other", "programs/a", "../reference/a"] {
            lab.write(name, "new");
        }
    });
    assert!(history.scope().folders().eq([&lab.project, &lab.path("build/wanted"), &reference]));
    assert_eq!(lab.changes(&history), ["modified build/wanted/a", "modified inner/a"]);
    lab.restore(RestoreTo::Start).unwrap();
    assert_eq!([lab.read("build/wanted/a"), lab.read("../reference/a")], ["build/wanted/a", "new"]);
}

#[test]
fn the_kept_home_is_captured_at_the_start_and_is_never_a_change() {
    let mut lab = Lab::new();
    let kept = lab.base.join("kept");
    lab.write("../kept/notes", "before");
    lab.grants.process = Some(ProcessGrant { kept_home: kept.to_str().map(Into::into), ..ProcessGrant::default() });
    let history = lab.session(|| lab.write("../kept/notes", "after"));
    assert_eq!(history.end().unwrap().changes_since(&history.start().unwrap()), []);
    history.start().unwrap().write_to(&kept, &lab.base.join("copy"), &lab.store(), &|_, _| {}).unwrap();
    assert_eq!(lab.read("../copy/notes"), "before");
}

#[test]
fn links_fifos_huge_files_and_endless_depth_are_noted_and_not_entered() {
    let lab = Lab::new();
    lab.write("../outside/file", "outside");
    lab.link("to-folder", "../outside");
    lab.link("to-file", "../outside/file");
    assert!(std::process::Command::new("mkfifo").arg(lab.path("fifo")).status().unwrap().success());
    File::create(lab.path("huge")).unwrap().set_len(MAX_FILE + 1).unwrap();
    lab.write("d/".repeat(200) + "file", "deep");
    let history = lab.session(|| {});
    let start = history.start().unwrap();
    let omissions: Vec<_> = start.entries().filter_map(|(_, entry)| entry.omission).collect();
    assert_eq!(omissions, [Omission::TooDeep, Omission::Special, Omission::TooLarge]);
    assert_eq!(["outside", "deep", "../outside"].map(|content| is_stored(&lab, content)), [false, false, true]);
}

#[test]
fn a_scan_never_leaves_a_tree_whose_folders_keep_turning_into_links() {
    let lab = Lab::new();
    lab.write("../outside/file", "outside");
    let mut session = lab.start();
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                lab.write("swap/file", "inside");
                lab.remove("swap/file");
                lab.link("swap/file", "../../outside/file");
                lab.remove("swap");
                lab.link("swap", "../outside");
                lab.remove("swap");
            }
        });
        let scans: Vec<_> = (0..200).map(|_| session.record(Moment::ModelRequest)).collect();
        is_done.store(true, Ordering::Relaxed);
        scans.into_iter().for_each(Result::unwrap);
    });
    session.end();
    assert!(!is_stored(&lab, "outside"));
    assert_eq!(lab.changes(&lab.history()), [""; 0]);
}

#[test]
fn what_is_in_an_unreadable_folder_is_neither_deleted_nor_restored() {
    let lab = Lab::new();
    lab.write("closed/file", "text");
    let mut session = lab.start();
    lab.set_mode("closed", 0);
    if lab.path("closed").read_dir().is_ok() {
        return eprintln!("skipped: this user can read any folder");
    }
    session.scan();
    session.end();
    let history = lab.history();
    assert_eq!(omission(&lab, &history.end().unwrap(), "closed"), Some(Omission::Unreadable));
    assert_eq!(lab.changes(&history), [""; 0]);
    let store = lab.store();
    let restore = lab.prepare(RestoreTo::Start, &store).unwrap();
    assert!(restore.uncaptured().eq([(&*lab.path("closed"), Omission::Unreadable)]));
    assert_eq!(restore.number(), None);
    lab.set_mode("closed", 0o700);
}

#[test]
fn a_start_that_cannot_be_scanned_is_a_failed_step() {
    let lab = Lab::new();
    fs::remove_dir(&lab.project).unwrap();
    let mut session = lab.open();
    assert!(error(session.record(Moment::Start)).contains("cannot take a snapshot of"));
    session.seal();
    assert_eq!(Journal::load(&lab.journal).unwrap().outline(2).unwrap().status, Some(Status::Error));
    assert!(error(lab.history().start()).contains("the scan failed"));
}
