use verbatim_format::*;
use verbatim_snapshot::{Moment, Snapshotter};

use super::incident::*;
use super::*;

/// The Changes pane at a tool call with these effects.
fn changes(effects: impl FnOnce(&Recorder, u64)) -> String {
    let recorder = Recorder::new(Origin::Confined);
    let tool = recorder.begin(None, FILES, Call::new(Op::Tool).target("files.run"));
    effects(&recorder, tool);
    recorder.finish(tool, 1, executed(""));
    Viewer::new(&recorder.seal()).press("4y").app.take_copied().unwrap()
}

#[test]
fn changes_follow_the_focus_forwards_and_backwards() {
    let incident = Recorder::incident();
    let mut viewer = Viewer::wide(&incident);
    viewer.press("4G").shows("- status: open").shows("+ status: triaged");
    viewer.press("D4").shows("No change").press(":16\n").shows("+ status: triaged");
}

#[test]
fn a_file_replaced_by_a_rename_is_a_diff() {
    let text = changes(|recorder, tool| {
        recorder.read(tool, "/notes/a", b"one\ntwo\n");
        recorder.write(tool, "/notes/a.new", "one\n2\n");
        let rename = file(1, FileAction::Rename { to: 1 }, "/notes/a.new").detail("/notes/x/../a");
        recorder.step(Some(tool), FILES, rename, Answer::default());
    });
    assert!(text.contains("│   one\n│ - two\n│ + 2\n") && text.contains("removed   file /notes/a.new"), "{text}");
}

#[test]
fn a_partial_read_is_not_taken_for_the_earlier_content() {
    let text = changes(|recorder, tool| {
        let read = file(3, FileAction::Read { offset: 0, length: 4 }, "/notes/a");
        recorder.step(Some(tool), FILES, read, Answer::ok("one\n"));
        recorder.write(tool, "/notes/a", "new\n");
    });
    assert!(text.contains("does not hold the earlier text") && !text.contains("one"), "{text}");
}

#[test]
fn a_refused_write_is_no_change_and_one_with_no_outcome_is_in_doubt() {
    let text = changes(|recorder, tool| {
        let write = |path| file(3, FileAction::Write { offset: None }, path).data("more");
        recorder.step(Some(tool), FILES, write("/archive/a"), Answer::denied(Code::ReadOnly, "no"));
        recorder.begin(Some(tool), FILES, write("/notes/b"));
    });
    assert!(!text.contains("/archive/a") && text.contains("in doubt  file /notes/b"), "{text}");
}

#[test]
fn a_key_is_compared_with_what_was_last_read_from_it() {
    let text = changes(|recorder, tool| {
        let store = |action| Call::new(Op::Store(action)).target("cache").detail("seen");
        recorder.step(Some(tool), FILES, store(StoreAction::Get), Answer::present("16"));
        recorder.step(Some(tool), FILES, store(StoreAction::Set).data("17"), Answer::default());
    });
    assert!(text.contains("written   key cache/seen") && text.contains("│ - 16\n│ + 17\n"), "{text}");
}

#[test]
fn a_replacement_changes_the_file_only_at_its_sync() {
    for (synced, is_changed) in [(Answer::default(), true), (Answer::error(Code::Unsupported, "no"), false)] {
        let text = changes(|recorder, tool| {
            recorder.read(tool, "/notes/a", b"one\n");
            let mode = OpenMode { write: true, create: true, truncate: true, ..OpenMode::default() };
            let opened = Answer::opened(FileType::RegularFile, 7).with_opening(None, true);
            recorder.step(Some(tool), FILES, file(1, FileAction::Open { opened: 3, mode }, "/notes/a"), opened);
            let write = file(3, FileAction::Write { offset: Some(0) }, "/notes/a").data("two\n");
            recorder.step(Some(tool), FILES, write, Answer::default());
            recorder.step(Some(tool), FILES, file(3, FileAction::Sync, "/notes/a"), synced);
        });
        assert_eq!(
            [text.contains("- one"), text.contains("+ two"), !text.contains("unchanged")],
            [is_changed; 3],
            "{text}"
        );
    }
}

#[test]
fn a_contained_session_shows_what_the_next_scan_saw() {
    let project = tempfile::tempdir().unwrap();
    let root = project.path().canonicalize().unwrap();
    let folder = FolderGrant { root: root.to_str().unwrap().into(), writable: true, ..FolderGrant::default() };
    let grants = Grants { folders: vec![folder], ..Grants::default() };
    let recorder = Recorder::new(Origin::Contained);
    let declaration = Declaration::outside("server", Role::Server, Origin::Contained);
    recorder.writer.declare(Declaration { grants: Some(&grants), ..declaration }).unwrap();
    let process = recorder.begin(None, 1, Call::new(Op::Process).target("agent").data("[]"));
    let mut snapshotter = Snapshotter::new(&recorder.home(), &[&grants], &[]).unwrap();
    for (moment, text) in [(Moment::Start, "one\n"), (Moment::ModelRequest, "two\n"), (Moment::End, "three\n")] {
        std::fs::write(root.join("plan"), text).unwrap();
        snapshotter.record(&recorder.writer, process, 1, moment, &|_| {}).unwrap();
    }
    recorder.finish(process, 1, Answer::default());
    let recorder = recorder.seal();
    let mut viewer = Viewer::wide(&recorder);
    viewer.shows("(modified plan)").press("4:2\n").shows("No captured file had changed");
    viewer.press(":3\n").shows("- one").shows("+ two").press(":4\n").shows("+ three");
    std::fs::remove_dir_all(recorder.home().root().join("contents")).unwrap();
    viewer.press(":3\n").shows("It cannot be shown");
}
