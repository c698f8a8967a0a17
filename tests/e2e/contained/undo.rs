//! Snapshots, `changes` and `restore`.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use walkdir::WalkDir;

use super::contained_world;
use crate::support::terminal::Terminal;
use crate::support::wire::Upstream;
use crate::support::{Output, World};

pub(super) const SPEC: &str = "[process]\nfolders = [{ path = 'project', writable = true, skip = ['build'] }]\n";
pub(super) const GIT: &str = "git -c user.name=Test -c user.email=test@example.com";

/// Each path's mode and content, outside `.git`.
pub(super) fn tree(root: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let entries = WalkDir::new(root).min_depth(1).into_iter().filter_entry(|entry| entry.file_name() != ".git");
    let describe = |entry: walkdir::DirEntry| {
        let target = entry.path().read_link().map(|target| target.into_os_string().into_encoded_bytes());
        let content = target.or_else(|_| std::fs::read(entry.path())).unwrap_or_default();
        (entry.path().strip_prefix(root).unwrap().into(), (entry.metadata().unwrap().mode(), content))
    };
    entries.map(Result::unwrap).map(describe).collect()
}

/// Runs a script outside the sandbox, with the binary as `verbatim`.
#[track_caller]
pub(super) fn shell(world: &World, script: &str) -> Output {
    let verbatim = world.command(&[]);
    let mut shell = Command::new("sh");
    shell.env_clear().envs(verbatim.get_envs().map(|(name, value)| (name, value.unwrap())));
    let script = format!("verbatim() {{ \"$0\" \"$@\"; }}; {script}");
    Output::of(shell.args(["-ec", &script]).arg(verbatim.get_program()).current_dir(world.path(""))).exits(0)
}

/// The change and the file's name in each line of `changes --json`.
#[track_caller]
fn changes(world: &World, arguments: &[&str]) -> Vec<String> {
    let rows = world.run(&[&["changes", "last", "--json"], arguments].concat()).exits(0).json_lines();
    let project = world.path("project").canonicalize().unwrap();
    let line = |row: &Value| {
        let name = Path::new(row["path"].as_str().unwrap()).strip_prefix(&project).unwrap();
        format!("{} {}", row["change"].as_str().unwrap(), name.display())
    };
    rows.iter().map(line).collect()
}

/// A world whose last session changed `project/a` from `old` to `new`.
fn small_session() -> Option<World> {
    let world = contained_world(SPEC)?;
    world.write("project/a", "old");
    world.contain("printf new > a").exits(0);
    Some(world)
}

#[test]
fn what_a_script_did_is_listed_patched_restored_and_brought_back() {
    let Some(world) = contained_world(SPEC) else { return };
    for name in ["data/one", "edited", "script", "becomes-link"] {
        world.write(&format!("project/{name}"), format!("{name}\n"));
    }
    shell(&world, &format!("cd project; chmod +x script; git init -q; git add .; {GIT} commit -qm before"));
    let before = tree(&world.path("project"));
    let script = "rm -r data script; echo more >> edited; ln -sf edited becomes-link; printf 'a\\0b' > 'a binary'";
    world.contain(&format!("{script}; {GIT} commit -qam 'tidy up'")).exits(0);
    let after = tree(&world.path("project"));
    world.run(&["verify", "last"]).exits(0);
    let expected =
        ["created a binary", "modified becomes-link", "deleted data/one", "modified edited", "deleted script"];
    assert_eq!(changes(&world, &[]), expected);
    world.run(&["log", "last"]).says("created a binary, modified becomes-link, deleted one, and 2 more");
    let found = world.run(&["search", "--json", "kind:snapshot path:*/data/one"]).exits(0).json_lines();
    assert_eq!(found.len(), 1, "{found:?}");

    world.run(&["restore", "last", "--to", "copy"]).exits(0);
    assert_eq!(tree(&world.path("copy")), before);
    shell(&world, "verbatim changes last > patch; cd copy; git apply ../patch; git fsck").says("tidy up");
    assert_eq!(tree(&world.path("copy")), after);

    let restored = world.run(&["restore", "last"]).exits(0).says("Put 5 files back").says("tidy up");
    assert_eq!(tree(&world.path("project")), before);
    shell(&world, "cd project; git fsck; git log --oneline").says("tidy up");
    shell(&world, restored.stdout.lines().next().unwrap().strip_prefix("To undo this: ").unwrap());
    assert_eq!(tree(&world.path("project")), after);
}

#[test]
fn a_reply_waits_for_the_scan_of_its_request() {
    let model = Upstream::counting();
    let Some(world) = contained_world(&format!("{SPEC}{}", model.grant())) else { return };
    world.write("project/kept", "kept");
    // Reading the large file takes longer than the model does, and `z` is read after it.
    let ask = format!("curl -sS -d '{{\"messages\": []}}' {}/v1/chat/completions", model.url);
    world.contain(&format!("truncate -s 300M large; echo 1 > z; {ask}; echo 2 > z; rm large; {ask}; rm z")).exits(0);
    let moments: Vec<_> = world.last_steps("snapshot").iter().map(|step| step["target"].clone()).collect();
    assert_eq!(json!(moments), json!(["start", "model request", "model request", "end"]));
    let calls: Vec<_> = world.last_steps("model").iter().map(|step| step["step"].to_string()).collect();
    let [scan, call] = ["snapshot", "model"].map(|kind| world.last_steps(kind));
    assert!(scan[1]["began"].as_str() <= call[0]["ended"].as_str() && call[0]["ended"].is_string());
    assert_eq!(changes(&world, &[]), [""; 0]);
    assert_eq!(changes(&world, &["--step", &calls[1]]), ["deleted large", "modified z"]);
    world.run(&["restore", "last", "--step", &calls[1]]).exits(0);
    assert_eq!(world.read("project/z"), b"2\n");
    world.run(&["restore", "last"]).exits(0);
    assert_eq!(tree(&world.path("project")).len(), 1);
    world.run(&["changes", "last", "--step", "999"]).exits(2).says("no step 999");
}

#[test]
fn what_was_not_captured_is_named_and_the_journal_is_no_change() {
    let Some(world) = contained_world(SPEC) else { return };
    world.write("project/build/out", "old");
    let script = "echo new > build/out; truncate -s 2G huge";
    world
        .run_without_terminal(&["record", "--spec", "spec.toml", "-o", "project/run.vbj", "--", "sh", "-c", script])
        .exits(0);
    let rows = world.run(&["changes", "last", "--json"]).exits(3).json_lines();
    assert_eq!(rows.len(), 1, "{rows:?}");
    assert_eq!([&rows[0]["change"], &rows[0]["omitted"]], ["created", "too_large"]);
    world.run(&["changes", "last"]).exits(3).says("huge (too large to capture)");
    world.run(&["restore", "last"]).exits(3).says("huge (too large to capture)").says("build (skipped)");
    assert!(world.path("project/huge").exists() && world.read("project/build/out") == b"new\n");
    world.run(&["verify", "project/run.vbj"]).exits(0);
}

#[test]
fn later_work_is_refused_and_a_journal_that_is_untrusted_or_broken_changes_nothing() {
    let Some(world) = small_session() else { return };
    world.write("project/a", "own");
    world.run(&["restore", "last"]).exits(1).says("project/a");
    world.write("project/a", "new");
    let stranger = World::new().run(&["key", "show"]).exits(0).stdout;
    world.run(&["restore", "last", "--key", stranger.trim()]).exits(2).says("not trusted");
    world.run(&["restore", "last", "--key", stranger.trim(), "--to", "copy"]).exits(0).says("untrusted");
    let mut bytes = std::fs::read(world.home().find_journal("last".as_ref()).unwrap()).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    world.write("broken.vbj", bytes);
    world.run(&["restore", "broken.vbj"]).exits(1).says("is broken");
    world.run(&["changes", "broken.vbj"]).exits(1).says("is broken");
    assert_eq!([world.read("project/a"), world.read("copy/a")], [b"new", b"old"]);
}

#[test]
fn an_erased_manifest_or_a_missing_content_is_an_error_and_never_no_change() {
    let Some(world) = small_session() else { return };
    for (number, step) in world.last_steps("snapshot").iter().enumerate() {
        let copy = format!("{number}.vbj");
        world.run(&["redact", "last", "--step", &step["step"].to_string(), "-o", &copy]).exits(0);
        for command in ["changes", "restore"] {
            assert_eq!(world.run(&[command, &copy]).exits(2).says("erased").stdout, "");
        }
    }
    std::fs::remove_dir_all(world.home().root().join("contents")).unwrap();
    for command in ["changes", "restore"] {
        assert_eq!(world.run(&[command, "last"]).exits(2).says("neither in this home").stdout, "");
    }
    assert_eq!((changes(&world, &[]), world.read("project/a")), (vec!["modified a".into()], b"new".into()));
}

#[test]
fn a_patch_is_exact_in_a_pipe_and_inert_on_a_terminal() {
    let Some(world) = contained_world(SPEC) else { return };
    world.write("project/a", "");
    world.contain("printf '\\033[2Jwiped\\n' > a; chmod 400 a").exits(0);
    world.run(&["changes", "last"]).exits(0).says("+\x1b[2Jwiped\n").says("a patch cannot hold");
    assert_eq!(Terminal::run(&world, &["changes", "last"]).shows("+\\u{1b}[2Jwiped").ends(), 0);
}

#[test]
fn a_restore_that_is_killed_is_finished_by_the_next() {
    let Some(world) = contained_world(SPEC) else { return };
    (0..1500).for_each(|number| world.write(&format!("project/{number}"), number.to_string()));
    let before = tree(&world.path("project"));
    world.contain("rm [0-9]*; echo made > made").exits(0);
    let after = tree(&world.path("project"));
    let mut restoring = world.command(&["restore", "last"]).stdout(Stdio::null()).spawn().unwrap();
    while !world.path("project/0").exists() && restoring.try_wait().unwrap().is_none() {
        std::thread::yield_now();
    }
    restoring.kill().unwrap();
    restoring.wait().unwrap();
    world.run(&["restore", "last"]).exits(0);
    assert_eq!(tree(&world.path("project")), before);
    world.run(&["restore", "last", "--undo", "1"]).exits(0);
    assert_eq!(tree(&world.path("project")), after);
}

#[test]
fn a_skipped_folder_that_was_moved_stays_and_is_named() {
    let Some(world) = contained_world(SPEC) else { return };
    world.write("project/build/only-copy", "precious");
    shell(&world, "touch -t 202001010000 project/build/only-copy");
    world.contain("mv build build.bak").exits(0);
    world.run(&["restore", "last"]).exits(3).says("that the session moved").says("project/build.bak");
    assert_eq!(world.read("project/build.bak/only-copy"), b"precious");
}
