//! The home's contents.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use verbatim_format::{Digest, Home};
use verbatim_snapshot::*;

use crate::support::*;

fn packs(lab: &Lab) -> Vec<PathBuf> {
    let paths = lab.home.root().join("contents").read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "pack")).collect()
}

fn id_of(lab: &Lab, history: &History, name: &str) -> ContentId {
    history.start().unwrap().get(&lab.path(name)).unwrap().content.unwrap()
}

#[test]
fn a_content_is_stored_once_and_only_its_owner_can_read_it() {
    let lab = Lab::new();
    let large = vec![7; 5 << 20];
    for name in ["a", "b"] {
        lab.write(name, "same");
    }
    lab.write("large", &large);
    let history = lab.session(|| lab.write("large copy", &large));
    let stored = packs(&lab);
    lab.session(|| {});
    assert_eq!((lab.store().list().len(), packs(&lab)), (2, stored));
    assert_eq!(lab.store().read(&id_of(&lab, &history, "large"), 5 << 20).unwrap(), large);
    assert!(tree(lab.home.root()).values().all(|(mode, _)| mode & 0o077 == 0));
}

#[test]
fn an_id_confirms_no_guess_and_can_be_checked_in_another_home_that_is_given_the_content() {
    let [lab, other] = [Lab::new(), Lab::new()];
    let [id, other_id] = [&lab, &other].map(|lab| {
        lab.write("a", "guess");
        id_of(lab, &lab.session(|| {}), "a")
    });
    assert!(id != other_id && id != Digest::of(b"guess"));
    assert!(error(other.store().read(&id, 5)).contains("neither in this home"));
    let store = other.store();
    assert_eq!(store.import(Contents::open(&lab.store(), &id).unwrap().unwrap()).unwrap(), id);
    store.commit().unwrap();
    assert_eq!(lab.history().end().unwrap().compare(&lab.project, &other.project, &other.store()).unwrap(), []);
}

#[test]
fn a_damaged_content_is_an_error_and_a_lost_one_is_stored_again() {
    let lab = Lab::new();
    lab.write("a", "some text");
    let_stamps_settle();
    let id = id_of(&lab, &lab.session(|| {}), "a");
    let pack = packs(&lab).remove(0);
    let mut bytes = fs::read(&pack).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&pack, bytes).unwrap();
    assert!(error(lab.store().read(&id, 9)).contains("damaged"));
    fs::remove_file(pack).unwrap();
    lab.session(|| {});
    assert_eq!(lab.store().read(&id, 9).unwrap(), b"some text");
}

#[test]
fn a_content_that_was_found_damaged_is_stored_again_by_a_running_session() {
    let lab = Lab::new();
    lab.write("a", "some text");
    let_stamps_settle();
    let id = id_of(&lab, &lab.session(|| {}), "a");
    let session = lab.start();
    assert!(error(lab.store().read(&id, 8)).contains("damaged"));
    assert!(lab.store().has(&id), "a manifest with a wrong size must not cost the content");
    let pack = packs(&lab).remove(0);
    let mut bytes = fs::read(&pack).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&pack, bytes).unwrap();
    assert!(error(lab.store().read(&id, 9)).contains("damaged"));
    assert!(!lab.store().has(&id));
    session.end();
    assert_eq!(lab.store().read(&id, 9).unwrap(), b"some text");
}

#[test]
fn an_index_that_a_crash_tore_keeps_its_contents_and_takes_more() {
    let lab = Lab::new();
    lab.write("a", "one");
    lab.session(|| {});
    let index = lab.home.root().join("contents/index");
    fs::write(&index, [fs::read(&index).unwrap(), vec![9; 130]].concat()).unwrap();
    lab.write("b", "two");
    let history = lab.session(|| {});
    assert_eq!(["a", "b"].map(|name| lab.store().read(&id_of(&lab, &history, name), 3).unwrap()), [b"one", b"two"]);
}

#[test]
fn sessions_share_a_new_home_at_the_same_time() {
    let shared = tempfile::tempdir().unwrap();
    let home = Home::at(shared.path());
    let record = |number: usize| {
        let mut lab = Lab::new();
        lab.home = home.clone();
        (0..50).for_each(|file| lab.write(file.to_string(), (file * number).to_string()));
        let history = lab.session(|| lab.write("late", format!("late {number}")));
        history.end().unwrap().write_to(&lab.project, &lab.base.join("copy"), &lab.store(), &|_, _| {}).unwrap();
        assert_eq!(tree(&lab.base.join("copy")), lab.tree());
    };
    std::thread::scope(|scope| (1..5).for_each(|number| _ = scope.spawn(move || record(number))));
}

#[test]
fn contents_are_freed_only_while_no_session_runs_and_their_bytes_are_gone() {
    let lab = Lab::new();
    lab.write("kept", "needed");
    lab.write("freed", "unwanted");
    let_stamps_settle();
    let session = lab.start();
    assert!(ExclusiveStore::try_open(&lab.home).unwrap().is_none());
    session.end();
    let [kept, freed] = ["kept", "freed"].map(|name| id_of(&lab, &lab.history(), name));
    // A program that another test is starting holds the lock until it has been executed.
    let exclusive = std::iter::repeat_with(|| ExclusiveStore::try_open(&lab.home).unwrap()).flatten().next().unwrap();
    let before = packs(&lab)[0].metadata().unwrap().size();
    let result = exclusive.retain(|id| *id == kept).unwrap();
    let left = fs::read(&packs(&lab)[0]).unwrap();
    assert_eq!((result, packs(&lab).len()), (Freed { contents: 1, bytes: before - left.len() as u64 }, 1));
    assert!(!String::from_utf8_lossy(&left).contains("unwanted") && !lab.store().has(&freed));
    assert_eq!(lab.store().read(&kept, 6).unwrap(), b"needed");
    lab.session(|| {});
    assert!(lab.store().has(&freed));
}
