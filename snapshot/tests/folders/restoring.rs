//! What a restore puts back, leaves and refuses.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use verbatim_format::*;
use verbatim_snapshot::*;

use crate::support::*;

/// Expects a refusal that touches nothing, and gives its message.
fn refusal(lab: &Lab, to: RestoreTo) -> String {
    let before = lab.tree();
    let message = error(lab.restore(to));
    assert_eq!(lab.tree(), before);
    message
}

#[test]
fn later_work_on_a_changed_file_is_refused_by_name() {
    let lab = Lab::new();
    let names = ["deleted", "edited", "mode", "untouched"];
    for name in names {
        lab.write(name, "old");
    }
    lab.session(|| _ = names.map(|name| lab.write(name, "new")));
    lab.remove("deleted");
    lab.write("edited", "own");
    lab.set_mode("mode", 0o700);
    let message = refusal(&lab, RestoreTo::Start);
    assert_eq!(names.map(|name| message.contains(lab.path(name).to_str().unwrap())), [true, true, true, false]);
}

#[test]
fn later_work_is_no_obstacle_where_there_is_nothing_to_take_back() {
    let lab = Lab::new();
    let mut session = lab.start();
    lab.write("early", "agent");
    session.scan();
    lab.write("late", "agent");
    session.end();
    lab.write("early", "own");
    lab.restore(RestoreTo::Step(3)).unwrap();
    assert_eq!((lab.read("early"), lab.tree().len()), ("own".into(), 1));
}

#[test]
fn later_files_staged_changes_and_commits_stay() {
    let lab = Lab::new();
    let run = |arguments: &[&str]| git(&lab.project, arguments);
    let commit = |subject| [run(&["add", "-A"]), run(&["commit", "-m", subject])];
    run(&["init"]);
    for name in ["changed", "other"] {
        lab.write(name, "old");
    }
    commit("before");
    lab.session(|| {
        for name in ["changed", "made/file"] {
            lab.write(name, "agent");
        }
        commit("agent");
    });
    lab.write("made/own", "own");
    commit("own");
    lab.write("other", "staged");
    run(&["add", "other"]);
    let repository = tree(&lab.path(".git"));
    let store = lab.store();
    let restore = lab.prepare(RestoreTo::Start, &store).unwrap();
    restore.apply(&|_, _| {}).unwrap();
    assert!(restore.kept_folders().eq([&lab.path("made")]) && !lab.path("made/file").exists());
    assert_eq!(["changed", "other", "made/own"].map(|name| lab.read(name)), ["old", "staged", "own"]);
    assert_eq!(tree(&lab.path(".git")), repository);
    run(&["fsck", "--strict"]);
}

#[test]
fn a_repository_that_the_session_destroyed_comes_back_unless_another_has_taken_its_place() {
    let lab = Lab::new();
    lab.write("nested/file", "text");
    let nested = lab.path("nested");
    git(&nested, &["init"]);
    let before = lab.tree();
    lab.session(|| lab.remove("nested"));
    let number = lab.restore(RestoreTo::Start).unwrap().unwrap();
    assert_eq!(lab.tree(), before);
    lab.restore(RestoreTo::Undo(number)).unwrap();
    assert_eq!(lab.tree(), Tree::new());

    git(&lab.project, &["init", "--initial-branch=own", "nested"]);
    let own = tree(&nested.join(".git"));
    lab.restore(RestoreTo::Start).unwrap();
    assert_eq!((tree(&nested.join(".git")), lab.read("nested/file")), (own, "text".into()));
}

#[test]
fn what_was_not_captured_is_never_deleted_or_emptied_and_is_named() {
    let mut lab = Lab::new();
    lab.grants.folders[0].skip = vec!["build".into()];
    lab.grants.folders[0].hide = vec![".env".into()];
    for name in ["grown", "build/old"] {
        lab.write(name, "old");
    }
    lab.session(|| {
        for name in ["build/old", "made/build/out", "made/source", ".env"] {
            lab.write(name, "new");
        }
        for name in ["grown", "huge"] {
            File::create(lab.path(name)).unwrap().set_len(MAX_FILE + 1).unwrap();
        }
    });
    let store = lab.store();
    let restore = lab.prepare(RestoreTo::Start, &store).unwrap();
    restore.apply(&|_, _| {}).unwrap();
    let named: Vec<_> = restore.uncaptured().map(|(path, _)| path.to_owned()).collect();
    assert_eq!(named, [".env", "grown", "huge", "made/build"].map(|name| lab.path(name)));
    assert_eq!(["build/old", "made/build/out", ".env"].map(|name| lab.read(name)), ["new"; 3]);
    assert_eq!(["grown", "huge"].map(|name| lab.path(name).metadata().unwrap().len()), [MAX_FILE + 1; 2]);
    assert!(!lab.path("made/source").exists());
}

#[test]
fn no_earlier_scan_stands_in_for_one_that_failed_or_is_missing() {
    let lab = Lab::new();
    let fail = |session: &Session, moment: Moment| {
        let call = Call::new(Op::Snapshot { contents: NO_CONTENTS }).target(moment.to_string());
        let step = session.writer.begin(Some(1), 1, &call).unwrap();
        session.writer.finish(step, &Answer::error(Code::Failed, "the disk is full")).unwrap();
    };
    let session = lab.start();
    fail(&session, Moment::ModelRequest);
    lab.write("a", "new");
    session.end();
    assert!(refusal(&lab, RestoreTo::Step(3)).contains("step 3 failed: the disk is full"));
    lab.restore(RestoreTo::Start).unwrap();
    assert_eq!(lab.tree(), Tree::new());

    for (has_failed, cause) in [(true, "step 4 failed"), (false, "no final snapshot")] {
        let mut session = lab.start();
        lab.write("a", cause);
        session.scan();
        has_failed.then(|| fail(&session, Moment::End));
        session.seal();
        assert!(refusal(&lab, RestoreTo::Start).contains(cause));
    }
}

struct Without<'a>(&'a Store, ContentId);

impl Contents for Without<'_> {
    fn open(&self, id: &ContentId) -> anyhow::Result<Option<UncheckedContent<'_>>> {
        if *id == self.1 { Ok(None) } else { self.0.open(id) }
    }
}

#[test]
fn a_missing_content_is_refused_whether_it_would_be_written_or_replaced() {
    let lab = Lab::new();
    lab.write("z", "before");
    let history = lab.session(|| _ = ["a", "z"].map(|name| lab.write(name, name)));
    let store = lab.store();
    assert_eq!(history.contents().len(), 3);
    for id in history.contents() {
        assert!(error(lab.prepare(RestoreTo::Start, &Without(&store, *id))).contains("neither in this home"));
    }
}

#[test]
fn a_kind_is_restored_and_nothing_is_written_through_a_link() {
    let lab = Lab::new();
    for name in ["file", "folder/file", "../outside/file"] {
        lab.write(name, name);
    }
    lab.link("link", "../outside/file");
    let before = [lab.tree(), tree(&lab.base.join("outside"))];
    lab.session(|| {
        for name in ["file", "folder", "link"] {
            lab.remove(name);
        }
        lab.link("file", "../outside/file");
        lab.link("folder", "../outside");
        lab.write("link", "now a file");
    });
    lab.restore(RestoreTo::Start).unwrap();
    assert_eq!([lab.tree(), tree(&lab.base.join("outside"))], before);
}

#[test]
fn a_folder_that_became_a_link_after_the_session_is_not_followed() {
    let lab = Lab::new();
    lab.write("folder/file", "text");
    lab.session(|| lab.remove("folder/file"));
    fs::rename(lab.path("folder"), lab.base.join("outside")).unwrap();
    lab.link("folder", "../outside");
    assert!(refusal(&lab, RestoreTo::Start).contains("folder"));
    assert_eq!(tree(&lab.base.join("outside")), Tree::new());
}

#[test]
fn modes_come_back_also_in_a_read_only_folder_and_an_untouched_file_keeps_its_inode_and_time() {
    let lab = Lab::new();
    for name in ["edited", "deleted", "untouched"] {
        lab.write(name, "#!/bin/sh");
    }
    for name in ["edited", "deleted"] {
        lab.set_mode(name, 0o755);
    }
    let identity = || lab.path("untouched").metadata().map(|file| (file.ino(), file.modified().unwrap())).unwrap();
    let before = (lab.tree(), identity());
    lab.session(|| {
        for name in ["edited", "deleted"] {
            lab.remove(name);
        }
        for name in ["edited", "cache/file"] {
            lab.write(name, "new");
        }
        for name in ["cache", "."] {
            lab.set_mode(name, 0o555);
        }
    });
    lab.restore(RestoreTo::Start).unwrap();
    assert_eq!((lab.tree(), identity()), before);
}

#[test]
fn a_file_that_lived_for_one_step_comes_back() {
    let lab = Lab::new();
    let mut session = lab.start();
    lab.write("brief", "text");
    session.scan();
    lab.remove("brief");
    session.end();
    lab.restore(RestoreTo::Step(3)).unwrap();
    assert_eq!(lab.read("brief"), "text");
}

#[test]
fn a_file_that_changes_during_a_restore_is_not_overwritten_and_the_next_run_clears_up() {
    let lab = Lab::new();
    lab.write("a", "old");
    let before = lab.tree();
    lab.session(|| lab.write("a", "new"));
    let store = lab.store();
    let restore = lab.prepare(RestoreTo::Start, &store).unwrap();
    assert!(error(lab.prepare(RestoreTo::Start, &store)).contains("another command"));
    assert!(error(restore.apply(&|_, _| lab.write("a", "typed just now"))).contains("has changed"));
    drop(restore);
    assert_eq!((lab.read("a"), lab.tree().len()), ("typed just now".into(), 1));

    let session = Journal::load(&lab.journal).unwrap().start().unwrap().session;
    lab.write(format!(".verbatim-restore-{session}"), "half");
    lab.write("a", "new");
    lab.restore(RestoreTo::Start).unwrap();
    assert_eq!(lab.tree(), before);
}

#[test]
fn uncaptured_data_that_was_moved_stays() {
    for (from, to, kept) in [("data", "data.bak", "data.bak/only"), ("data/only", "out", "out")] {
        let mut lab = Lab::new();
        lab.grants.folders[0].skip = vec!["data".into()];
        lab.write("data/only", "precious");
        let_stamps_settle();
        lab.session(|| {
            fs::rename(lab.path(from), lab.path(to)).unwrap();
            lab.write("made/file", "new");
        });
        let store = lab.store();
        let restore = lab.prepare(RestoreTo::Start, &store).unwrap();
        restore.apply(&|_, _| {}).unwrap();
        assert!(restore.moved().eq([&lab.path(to)]) && !lab.path("made").exists());
        assert_eq!(lab.read(kept), "precious");
    }
}

#[test]
fn new_and_renamed_files_go_although_a_skipped_folder_was_deleted() {
    let mut lab = Lab::new();
    lab.grants.folders[0].skip = vec!["target".into()];
    lab.write("source/file", "text");
    let before = lab.tree();
    lab.write("target/out", "built");
    let_stamps_settle();
    lab.session(|| {
        lab.remove("target");
        fs::rename(lab.path("source"), lab.path("renamed")).unwrap();
        lab.write("made/file", "new");
    });
    lab.restore(RestoreTo::Start).unwrap();
    assert_eq!(lab.tree(), before);
}

#[test]
fn objects_and_packs_that_the_session_deleted_come_back() {
    let lab = Lab::new();
    let run = |arguments: &[&str]| git(&lab.project, arguments);
    run(&["init"]);
    for name in ["packed", "loose"] {
        run(&["repack", "-d", "-n"]);
        lab.write(name, name);
        run(&["add", "-A"]);
        run(&["commit", "-m", name]);
    }
    lab.session(|| lab.remove(".git/objects"));
    lab.restore(RestoreTo::Start).unwrap();
    run(&["fsck", "--strict"]);
    assert_eq!(run(&["show", "HEAD:packed", "HEAD:loose"]), "packedloose");
}

#[test]
fn what_the_session_made_unreadable_gets_its_mode_back() {
    let lab = Lab::new();
    for name in ["file", "folder/file"] {
        lab.write(name, "text");
    }
    let before = lab.tree();
    lab.session(|| {
        lab.set_mode("file", 0);
        lab.set_mode("folder", 0o644);
    });
    lab.restore(RestoreTo::Start).unwrap();
    assert_eq!(lab.tree(), before);
}

#[test]
fn a_file_that_is_replaced_keeps_its_owner() {
    let lab = Lab::new();
    lab.write("a", "old");
    // Only root can give a file away.
    if std::os::unix::fs::chown(lab.path("a"), Some(1234), Some(1235)).is_err() {
        return;
    }
    lab.session(|| lab.write("a", "new"));
    lab.restore(RestoreTo::Start).unwrap();
    let file = lab.path("a").metadata().unwrap();
    assert_eq!((lab.read("a"), file.uid(), file.gid()), ("old".into(), 1234, 1235));
}

#[test]
fn a_folder_that_a_killed_restore_left_writable_is_read_only_again() {
    let lab = Lab::new();
    lab.write("folder/file", "old");
    lab.set_mode("folder", 0o555);
    let before = lab.tree();
    lab.session(|| lab.write("folder/file", "new"));
    let store = lab.store();
    let restore = lab.prepare(RestoreTo::Start, &store).unwrap();
    let stop = |_: u64, _: u64| {
        // This is the mode that the folder has while a file is put in it.
        lab.set_mode("folder", 0o755);
        std::panic::resume_unwind(Box::new(()));
    };
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(move || restore.apply(&stop))).is_err());
    lab.restore(RestoreTo::Start).unwrap();
    assert_eq!(lab.tree(), before);
    lab.set_mode("folder", 0o755);
}
