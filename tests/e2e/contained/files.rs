//! What a contained process finds, and what it cannot change.

use std::os::unix::net::UnixListener;
use std::process::Command;

use super::{PROJECT, contained_world};
use crate::support::{Output, World};

fn git(world: &World, script: &str) -> Output {
    Output::of(Command::new("sh").args(["-ec", script]).current_dir(world.path("")).env("HOME", world.path("")))
}

#[test]
fn only_granted_folders_and_variables_are_inside() {
    let spec = r#"[process]
        folders = [{ path = "out", writable = true }, { path = "notes", at = "/notes" }]
        env = { LOG = "info" }"#;
    let Some(world) = contained_world(spec) else { return };
    let world = world.with_variable("PRIVATE", "yes");
    world.write("out/old", "");
    world.write("notes/a", "note\n");
    world.write("other/b", "private\n");
    let script = "cat /notes/a; echo $LOG $PRIVATE $VERBATIM_HOME; echo new > new; ls ..; ls -A $HOME
        for path in /notes/a /notes/new /usr/new /new /etc/passwd; do (echo x > $path) 2>/dev/null && echo $path; done
        cat ../other/b ../spec.toml /etc/shadow 2>/dev/null; true";
    assert_eq!(world.contain(script).exits(0).stdout, "note\ninfo\nout\nwork\n");
    assert_eq!(world.read("out/new"), b"new\n");
    assert_eq!(world.run(&["verify", "last", "--json"]).exits(0).json()["origin"], "contained");
}

#[test]
fn hidden_paths_the_journal_and_the_hosts_sockets_are_out_of_reach() {
    let spec = r#"[process]
        folders = [{ path = ".", writable = true, hide = [".env", "conf/keys"] }]"#;
    let Some(world) = contained_world(spec) else { return };
    for name in [".env", "deep/.env", "conf/keys/a", "real-env"] {
        world.write(name, "secret");
    }
    world.write("linked/x", "");
    std::os::unix::fs::symlink("../real-env", world.path("linked/.env")).unwrap();
    let _listener = UnixListener::bind(world.path("host.sock")).unwrap();
    let script =
        "cat .env deep/.env conf/keys/a linked/.env real-env run.vbj 2>/dev/null; test -S host.sock && echo socket
        for path in .env run.vbj conf; do mv $path moved 2>/dev/null && echo $path; done; true";
    let output = world.run(&["record", "--spec", "spec.toml", "-o", "run.vbj", "--", "sh", "-c", script]).exits(0);
    assert_eq!(output.stdout, "");
    assert_eq!(world.read(".env"), b"secret");
    world.run(&["verify", "run.vbj"]).exits(0);
}

#[test]
fn commits_work_and_what_git_and_verbatim_run_later_cannot_change() {
    let Some(world) = contained_world(PROJECT) else { return };
    git(&world, "git init -q --template= && git config user.name test && git config user.email test@example.com")
        .exits(0);
    let script = "git add . && git commit -qm first || exit
        for attempt in 'echo x > .git/hooks/pre-commit' 'git config core.fsmonitor x' 'mv .git old' 'echo x > spec.toml' \
            'rm spec.toml' 'mv .git/hooks .git/old'; do sh -c \"$attempt\" 2>/dev/null && echo $attempt; done
        echo ../elsewhere > .git/commondir; chmod 0 .git";
    let output = world.contain(script).exits(0).says("would have changed what git runs");
    assert_eq!(output.stdout, "");
    assert!(!world.path(".git/commondir").exists());
    assert_eq!(git(&world, "git log --format=%s").exits(0).stdout, "first\n");
}

#[test]
fn a_read_only_folder_in_a_writable_one_cannot_be_changed_or_moved_aside() {
    let spec = r#"[process]
        folders = [{ path = ".", writable = true }, { path = "a/docs", at = "/docs" }]"#;
    let Some(world) = contained_world(spec) else { return };
    world.write("a/docs/page", "text");
    world.contain("echo x > a/docs/page || mv a b || mv a/docs a/old || echo x > a/new").exits(0);
    assert_eq!(world.read("a/docs/page"), b"text");
    assert_eq!(world.read("a/new"), b"x\n");
}

#[test]
fn only_a_kept_home_lasts() {
    for (home, second) in [("fresh", "x\n"), ("kept", "x\nx\n")] {
        let Some(world) = contained_world(&format!("{PROJECT}home = \"{home}\"")) else { return };
        assert_eq!(world.contain("echo x >> ~/notes; cat ~/notes").exits(0).stdout, "x\n");
        assert_eq!(world.contain("echo x >> ~/notes; cat ~/notes").exits(0).stdout, second);
        assert!(!world.path("../notes").exists());
    }
}

#[test]
fn a_program_outside_the_grants_is_refused_before_a_journal_is_made() {
    let Some(world) = contained_world("[process]\nfolders = [{ path = \"in\" }]") else { return };
    git(&world, "mkdir in out; printf '#!/bin/sh\\necho ran' | tee in/tool > out/tool; chmod +x */tool; ln -s ../in/tool out/link")
        .exits(0);
    let record = |program: &str| {
        world.run(&["record", "--spec", "spec.toml", "-o", "run.vbj", "--", world.path(program).to_str().unwrap()])
    };
    record("out/tool").exits(2).says("snapshot = false");
    record("in/missing").exits(2).says("there is no such program");
    assert!(!world.path("run.vbj").exists());
    assert_eq!(record("out/link").exits(0).stdout, "ran\n");
}

#[test]
fn attempts_on_other_paths_are_recorded_only_if_they_are_watched() {
    for (watch, count) in [("\"commands\"", 0), ("\"paths\"", 3)] {
        let Some(world) = contained_world(&format!("{PROJECT}watch = [{watch}]\nenv = {{ PATH = \"/bin\" }}")) else {
            return;
        };
        world.write("../.netrc", "");
        world.contain("cat /etc/shadow spec.toml /etc/passwd ~/.netrc ~/.missing; echo x > /usr/new; true").exits(0);
        let targets: Vec<_> = world.last_steps("file").into_iter().map(|step| step["target"].clone()).collect();
        let in_home = world.path("../.netrc").canonicalize().unwrap();
        assert_eq!(targets, ["/etc/shadow", in_home.to_str().unwrap(), "/usr/new"][..count]);
    }
}

#[test]
fn a_hidden_file_that_git_tracks_is_not_committed_as_emptied() {
    let spec = r#"[process]
        folders = [{ path = ".", writable = true, hide = [".env"] }]"#;
    let Some(world) = contained_world(spec) else { return };
    world.write(".env", "committed");
    let identity = "git config user.name test; git config user.email test@example.com";
    git(&world, &format!("git init -q; {identity}; git add .; git commit -qm first; printf edited > .env")).exits(0);
    let script = "cat .env; git status --short; echo x > new && git add -A && git commit -qam second";
    assert_eq!(world.contain(script).exits(0).stdout, "");
    assert_eq!(git(&world, "git show HEAD:.env HEAD:new; git status --short").exits(0).stdout, "committedx\n M .env\n");
}

#[test]
fn neither_a_spec_nor_an_earlier_session_uncovers_the_hooks() {
    let Some(world) = contained_world(PROJECT) else { return };
    git(&world, "git init -q; git init -q --bare bare").exits(0);
    world
        .contain("for folder in .git bare; do (cd $folder; mv HEAD H; mv objects O; mv refs R) || exit; done")
        .exits(0);
    for folder in [r#"path = ".""#, r#"path = ".", skip = [".git", "bare"]"#, r#"path = ".git/hooks""#] {
        world.write("spec.toml", format!("[process]\nfolders = [{{ {folder}, writable = true }}]"));
        let root = world.path("").canonicalize().unwrap();
        world.contain(&format!("cd {}; touch .git/hooks/new bare/hooks/new; true", root.display())).exits(0);
        assert!(!world.path(".git/hooks/new").exists() && !world.path("bare/hooks/new").exists(), "{folder}");
        world.run(&["audit", "last"]).exits(0);
    }
}

#[test]
fn an_earlier_journal_in_the_project_cannot_be_changed() {
    let Some(world) = contained_world(PROJECT) else { return };
    world.run(&["record", "--spec", "spec.toml", "-o", "first.vbj", "--", "true"]).exits(0);
    world.contain("echo x >> first.vbj; rm first.vbj").exits(1);
    world.run(&["verify", "first.vbj"]).exits(0);
}
