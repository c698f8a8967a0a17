//! Random changes to random trees.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use fastrand::Rng;
use verbatim_snapshot::*;

use crate::support::*;

const NAMES: &[&[u8]] =
    &[b"a", b"a.b", b"a0", b" lead", b"trail ", "日本".as_bytes(), b"\xff\xfe", b"new\nline", b"q\"\\\t", b"-r"];
const LINES: &[&[u8]] = &[b"one\n", b"two\n", b"\n", b"three\r\n", b"--- a/x\n", b"\xe9\n", b"\\ No\n", b"open"];
const FOLDER: u32 = 0o040000;

fn content(random: &mut Rng) -> Vec<u8> {
    match random.u8(..8) {
        0 => Vec::new(),
        1 => (0..random.usize(..400)).map(|_| random.u8(..)).chain([0]).collect(),
        _ => (0..random.usize(..40)).flat_map(|_| LINES[random.usize(..LINES.len())]).copied().collect(),
    }
}

fn create(random: &mut Rng, path: &Path) {
    match random.u8(..8) {
        0..3 => fs::create_dir(path),
        3 => std::os::unix::fs::symlink(random.choice(["a", "..", "../a", "nowhere"]).unwrap(), path),
        _ => fs::write(path, content(random)),
    }
    .unwrap();
}

fn edit(random: &mut Rng, path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=bytes.len());
        let end = random.usize(start..=bytes.len().min(start + 12));
        bytes.splice(start..end, LINES[random.usize(..LINES.len())].iter().copied());
    }
    fs::write(path, bytes).unwrap();
}

fn change(random: &mut Rng, lab: &Lab) {
    let paths: Vec<_> = lab.tree().into_keys().map(|path| lab.project.join(path)).collect();
    let folders: Vec<_> = paths.iter().filter(|path| path.symlink_metadata().unwrap().is_dir()).collect();
    let folder = folders.get(random.usize(..=folders.len())).copied().unwrap_or(&lab.project);
    let fresh = folder.join(OsStr::from_bytes(NAMES[random.usize(..NAMES.len())]));
    let is_free = fresh.symlink_metadata().is_err();
    let Some(path) = random.choice(&paths) else { return create(random, &fresh) };
    let kind = path.symlink_metadata().unwrap().file_type();
    let set_mode = |mode: Option<u32>| fs::set_permissions(path, Permissions::from_mode(mode.unwrap())).unwrap();
    match random.u8(..14) {
        0 => remove(path),
        1 | 2 => {
            remove(path);
            create(random, path);
        }
        3 if is_free && !fresh.starts_with(path) => fs::rename(path, fresh).unwrap(),
        4 if kind.is_file() => set_mode(random.choice([0o755, 0o600, 0o644, 0o700])),
        4 if kind.is_dir() => set_mode(random.choice([0o755, 0o700])),
        5..10 if kind.is_file() => edit(random, path),
        _ if is_free => create(random, &fresh),
        _ => {}
    }
}

/// Records a session, and gives the tree at each of its snapshots, which are the steps from 2 on.
fn record(random: &mut Rng, lab: &Lab) -> Vec<Tree> {
    (0..60).for_each(|_| change(random, lab));
    let mut trees = vec![lab.tree()];
    let mut session = lab.start();
    for _ in 0..4 {
        (0..random.usize(..16)).for_each(|_| change(random, lab));
        session.scan();
        trees.push(lab.tree());
    }
    session.end();
    trees
}

#[test]
fn every_step_of_a_random_session_is_restored_and_each_restore_is_undone() {
    for seed in 0..25 {
        let mut random = Rng::with_seed(seed);
        let lab = Lab::new();
        let mut steps: Vec<_> = (2..).zip(record(&mut random, &lab)).collect();
        random.shuffle(&mut steps);
        for (step, expected) in steps {
            let before = lab.tree();
            let number = lab.restore(RestoreTo::Step(step)).unwrap();
            assert_eq!(lab.tree(), expected, "seed {seed}, step {step}");
            if let Some(number) = number.filter(|_| random.bool()) {
                lab.restore(RestoreTo::Undo(number)).unwrap();
                assert_eq!(lab.tree(), before, "seed {seed}, undoing step {step}");
            }
        }
    }
}

#[test]
fn a_restore_that_stops_anywhere_is_finished_by_the_next_and_can_be_undone() {
    for seed in 100..125 {
        let mut random = Rng::with_seed(seed);
        let lab = Lab::new();
        let trees = record(&mut random, &lab);
        let store = lab.store();
        let restore = lab.prepare(RestoreTo::Start, &store).unwrap();
        let Some(number) = restore.number() else { continue };
        let share = random.f64();
        let stop = |done, total| {
            if done == (total as f64 * share) as u64 {
                std::panic::resume_unwind(Box::new(()));
            }
        };
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(move || restore.apply(&stop))).is_err());
        if random.bool() {
            assert_eq!(lab.restore(RestoreTo::Start).unwrap(), Some(number));
            assert_eq!(lab.tree(), trees[0], "seed {seed}");
        }
        lab.restore(RestoreTo::Undo(number)).unwrap();
        assert_eq!(lab.tree(), trees[4], "seed {seed}");
    }
}

/// What git keeps of a tree: no folders, and of a mode only the kind and the owner's right to execute.
fn as_git_sees(tree: &Tree) -> Tree {
    let files = tree.iter().filter(|(_, (mode, _))| mode & FOLDER == 0);
    files.map(|(path, (mode, content))| (path.clone(), (mode & 0o170100, content.clone()))).collect()
}

#[test]
fn git_applies_the_patch_of_every_step_forwards_and_backwards() {
    for seed in 200..225 {
        let lab = Lab::new();
        let trees = record(&mut Rng::with_seed(seed), &lab);
        let history = lab.history();
        let store = lab.store();
        for (from, to) in [(0, 1), (1, 2), (2, 3), (3, 4), (0, 4)] {
            let [earlier, later] = [from, to].map(|index| history.at(index as u64 + 2).unwrap());
            let copy = lab.base.join(format!("copy-{from}-{to}"));
            earlier.write_to(&lab.project, &copy, &store, &|_, _| {}).unwrap();
            assert_eq!(tree(&copy), trees[from], "seed {seed}");
            assert_eq!(earlier.compare(&lab.project, &copy, &store).unwrap(), []);
            let is_same = later.compare(&lab.project, &copy, &store).unwrap().is_empty();
            assert_eq!(is_same, trees[from] == trees[to], "seed {seed}");

            let mut patch = Vec::new();
            for change in later.changes_since(&earlier).iter().filter(|change| change.kind().is_some()) {
                let [before, after] = change.files().map(|entry| PatchSide::stored(entry?, &store));
                write_patch(&mut patch, change.path.strip_prefix(&lab.project).unwrap(), before, after).unwrap();
            }
            fs::write(lab.base.join("patch"), &patch).unwrap();
            // Git does not know of empty folders, and cannot put a file where one is nested.
            for path in trees[from].keys().rev() {
                let _ = fs::remove_dir(copy.join(path));
            }
            git(&copy, &["apply", "--allow-empty", "../patch"]);
            assert_eq!(as_git_sees(&tree(&copy)), as_git_sees(&trees[to]), "seed {seed}, from {from} to {to}");
            let has_links = patch.windows(6).any(|word| word == b"120000");
            if !has_links {
                git(&copy, &["apply", "--allow-empty", "--reverse", "../patch"]);
                let contents = |tree: Tree| tree.into_iter().map(|(path, (_, content))| (path, content));
                assert!(contents(as_git_sees(&tree(&copy))).eq(contents(as_git_sees(&trees[from]))), "seed {seed}");
            }
        }
    }
}
