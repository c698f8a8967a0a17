//! What a sandbox can see and change of the host's files.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use verbatim_isolation::{Error, Mount, Stdio, prepare};

use crate::support::*;

fn hidden(at: &str) -> Mount {
    Mount::Hidden { at: at.into() }
}

#[test]
fn only_what_the_plan_names_is_there() {
    needs_sandbox!();
    let (_folder, path) = folder(&["granted/file", "other"]);
    symlink(path.join("other"), path.join("granted/link")).unwrap();
    let mounts = [bind(path.join("granted"), "/work", true)];
    assert_eq!(output(&plan_with(mounts.clone(), "cat /work/file")), "granted/file");
    let by_path = format!("cat {}/other", path.display());
    assert_all_fail(
        mounts,
        &[&by_path, "cat /work/../other", "cat /work/link", "ls /sys", "ls /../root", "mkdir /new"],
    );
    let devices = "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero\n";
    assert_eq!(output(&plan("cd /dev; echo * && echo >null && echo >shm/file && exec 3<>ptmx")), devices);
}

#[test]
fn a_read_only_folder_cannot_be_changed_or_remounted() {
    needs_sandbox!();
    let (_folder, path) = folder(&["fixed/file", "free/file"]);
    let mounts = [bind(path.join("fixed"), "/fixed", false), bind(path.join("free"), "/free", true)];
    let attempts = [
        ": >/fixed/file",
        "rm /fixed/file",
        "chmod 777 /fixed/file",
        "touch /fixed/file",
        "ln /fixed/file /free/link",
        "mount -o remount,bind,rw /fixed",
        "unshare -Um --keep-caps sh -c 'mount -o remount,bind,rw /fixed; : >/fixed/file'",
    ];
    assert_all_fail(mounts.clone(), &attempts);
    assert_eq!(fs::read_to_string(path.join("fixed/file")).unwrap(), "fixed/file");
    output(&plan_with(mounts, "echo new >/free/file"));
    assert_eq!(fs::read_to_string(path.join("free/file")).unwrap(), "new\n");
}

#[test]
fn the_mounts_beneath_a_read_only_bind_are_read_only_too() {
    needs_sandbox!();
    let (prepared, _) = prepared(&plan_with([bind("/dev", "/host", false)], "")).unwrap();
    let mounts = prepared.kernel["mounts"].lines().map(|line| line.split(' ').collect::<Vec<_>>());
    let beneath: Vec<_> = mounts.filter(|fields| fields[4].starts_with("/host/")).collect();
    assert!(!beneath.is_empty());
    assert!(beneath.iter().all(|fields| fields[5].starts_with("ro,nosuid,nodev") && fields[6] == "-"), "{beneath:?}");
    assert_all_fail([bind("/dev", "/host", false)], &["cat /host/null"]);
}

#[test]
fn a_file_bound_over_itself_stays_as_it_is() {
    needs_sandbox!();
    let (_folder, path) = folder(&[".git/config"]);
    let mounts = [
        bind(&path, "/work", true),
        bind(path.join(".git"), "/work/.git", true),
        bind(path.join(".git/config"), "/work/.git/config", false),
    ];
    let attempts = [": >/work/.git/config", "rm /work/.git/config", "mv /work/.git /work/old"];
    assert_all_fail(mounts.clone(), &attempts);
    assert_eq!(output(&plan_with(mounts, "touch /work/.git/index; cat /work/.git/config")), ".git/config");
}

#[test]
fn what_is_hidden_cannot_be_uncovered() {
    needs_sandbox!();
    let (_folder, path) = folder(&[".env", "keys/key", "plain"]);
    symlink("plain", path.join("link")).unwrap();
    let covers = ["/work/.env", "/work/keys", "/work/link", "/work/gone", "/work/gone/deeper", "/work/plain/deeper"];
    let mounts: Vec<_> = [bind(&path, "/work", true)].into_iter().chain(covers.map(hidden)).collect();
    assert_eq!(output(&plan_with(mounts.clone(), "cd /work; cat .env link plain; ls keys")), "plain");
    let nested = |script| format!("unshare -Um --keep-caps --propagation unchanged sh -c '{script}'");
    output(&plan_with(mounts.clone(), &nested("true")));
    let attempts = [
        "echo >/work/.env",
        "touch /work/keys/new",
        "mv /work/.env /work/shown",
        "umount /work/.env",
        &nested("umount -l /work/.env; grep env /work/.env"),
        &nested("mount --bind /work /tmp; grep env /tmp/.env"),
        &nested("mount --move /work/keys /tmp; cat /work/keys/key"),
        &nested("cd /work; umount -l /work; grep env .env"),
        &nested("mount --make-rshared /; mount --rbind /work /tmp; umount -l /tmp; grep env /work/.env"),
    ];
    assert_all_fail(mounts, &attempts);
    assert!(!path.join("gone").exists());
}

#[test]
fn a_mount_whose_file_is_replaced_outside_is_reported() {
    needs_sandbox!();
    let (_folder, path) = folder(&["a b", "kept", "new"]);
    let (mut running, pipes) =
        started(&plan_with([bind(&path, "/work", true), hidden("/work/a b"), hidden("/work/kept")], "cat"));
    fs::rename(path.join("new"), path.join("a b")).unwrap();
    pipes.rest();
    running.wait().unwrap();
    assert_eq!(running.displaced_mounts(), [Path::new("/work/a b")]);
}

/// The kernel gives a new mount the lowest free id, which is often that of the mount that it has just dropped.
#[test]
fn a_mount_that_has_come_back_is_still_reported() {
    needs_sandbox!();
    for replacements in (1..=4).cycle().take(12) {
        let (_folder, path) = folder(&["config"]);
        let mounts = [bind(&path, "/work", true), bind(path.join("config"), "/work/config", false)];
        let script = "echo ready; while read; do
            SECONDS=0
            while [ -w /work/config ] && ((SECONDS < 60)); do sleep 0.01; done
            echo back
        done";
        let (mut running, mut pipes) = started(&plan_with(mounts, script));
        assert_eq!(pipes.line(), "ready");
        for _ in 0..replacements {
            fs::write(path.join("new"), "new").unwrap();
            fs::rename(path.join("new"), path.join("config")).unwrap();
            writeln!(pipes.input).unwrap();
            assert_eq!(pipes.line(), "back");
        }
        pipes.rest();
        running.wait().unwrap();
        assert_eq!(running.displaced_mounts(), [Path::new("/work/config")]);
    }
}

#[test]
fn a_mount_that_is_moved_away_and_back_is_reported() {
    needs_sandbox!();
    let (_folder, path) = folder(&[".env"]);
    let script = "echo ready; read
        while [ -s /work/.env ] && ((SECONDS < 60)); do sleep 0.01; done
        echo covered; cat";
    let (mut running, mut pipes) = started(&plan_with([bind(&path, "/work", true), hidden("/work/.env")], script));
    assert_eq!(pipes.line(), "ready");
    fs::write(path.join("new"), "new").unwrap();
    fs::rename(path.join(".env"), path.join("old")).unwrap();
    fs::rename(path.join("new"), path.join(".env")).unwrap();
    writeln!(pipes.input).unwrap();
    assert_eq!(pipes.line(), "covered");
    fs::rename(path.join("old"), path.join(".env")).unwrap();
    pipes.rest();
    running.wait().unwrap();
    assert_eq!(running.displaced_mounts(), [Path::new("/work/.env")]);
}

#[test]
fn a_mount_comes_back_however_its_file_is_replaced_outside() {
    needs_sandbox!();
    let (_folder, path) = folder(&[".env", ".git/config", "keys/key", "fixed/.env"]);
    let mounts = [
        bind(&path, "/work", true),
        bind(path.join(".git"), "/work/.git", true),
        bind(path.join(".git/config"), "/work/.git/config", false),
        bind(path.join("fixed"), "/fixed", false),
        hidden("/work/.env"),
        hidden("/work/keys"),
        hidden("/fixed/.env"),
    ];
    let script = "cd /work; echo ready; while read; do
        SECONDS=0
        while [ -s .env -o -s /fixed/.env -o -e keys/key -o -w .git/config ] && ((SECONDS < 60)); do sleep 0.01; done
        echo $(cat .env /fixed/.env .git/config; ls keys; test -w .git/config && echo writable; touch .git/index 2>&1)
    done";
    let (mut running, mut pipes) = started(&plan_with(mounts, script));
    assert_eq!(pipes.line(), "ready");
    let changes = [
        ("for file in .env fixed/.env .git/config; do echo one >new; mv new $file; done", "one"),
        ("for file in .env fixed/.env .git/config; do mv $file $file~; echo two >$file; done", "two"),
        ("rm -r .env .git keys; mkdir .git keys; echo three | tee .env keys/key >.git/config", "three"),
        ("echo four >.git/new; mv .git/new .git/config", "four"),
    ];
    for (change, expected) in changes {
        assert!(Command::new("sh").args(["-ec", change]).current_dir(&path).status().unwrap().success());
        writeln!(pipes.input).unwrap();
        assert_eq!(pipes.line(), expected);
    }
    pipes.rest();
    running.wait().unwrap();
    assert_eq!(running.displaced_mounts().len(), 5);
}

#[test]
fn no_link_is_followed_and_no_mount_point_is_made_on_the_host() {
    needs_sandbox!();
    let (_folder, path) = folder(&["real/file"]);
    symlink("real", path.join("link")).unwrap();
    let error = |mount| setup_error(&plan_with([bind(&path, "/work", true), mount], ""));
    for mount in [
        bind(path.join("link"), "/other", false),
        bind(path.join("link/file"), "/other", false),
        bind(path.join("real"), "/work/link", false),
        bind(path.join("real/file"), "/work/link/file", false),
        hidden("/work/link/file"),
    ] {
        assert!(error(mount).ends_with("the path leads through a symbolic link"));
    }
    for mount in [
        bind(path.join("real"), "/work/new", false),
        Mount::Memory { at: "/work/new/deeper".into() },
        Mount::File { at: "/work/new".into(), contents: vec![] },
        Mount::Link { at: "/work/new".into(), target: "real".into() },
    ] {
        assert!(error(mount).ends_with("it is missing from a folder of the host"));
    }
    assert!(error(Mount::Memory { at: "/work/../..".into() }).ends_with("without `..`"));
    assert!(!path.join("new").exists());
}

#[test]
fn generated_files_are_writable_only_in_memory_folders() {
    needs_sandbox!();
    let (_folder, path) = folder(&["file"]);
    let file = |at: &Path, size| Mount::File { at: at.into(), contents: vec![b'x'; size] };
    let mounts = [
        bind(&path, "/work", true),
        file(OsStr::from_bytes(b"/etc/deep/\xff").as_ref(), 1 << 20),
        file("/work/file".as_ref(), 2),
        file("/tmp/deep/file".as_ref(), 3),
    ];
    let script = "echo >>/tmp/deep/file; stat -c %s /etc/deep/* /work/file /tmp/deep/file";
    assert_eq!(output(&plan_with(mounts.clone(), script)), "1048576\n2\n4\n");
    assert_all_fail(mounts, &["cd /etc/deep && truncate -s 0 *", ": >/work/file"]);
    assert_eq!(fs::read_to_string(path.join("file")).unwrap(), "file");
}

/// Nothing here would change the machine if a wall were missing: `test -w` only asks, and the mode is kept.
#[test]
fn the_kernels_settings_and_the_hosts_devices_cannot_be_changed() {
    needs_sandbox!();
    let attempts = [
        "test -w /proc/sys/kernel/core_pattern",
        "test -w /proc/sysrq-trigger",
        "chmod --reference /proc/version /proc/version",
        "chmod --reference /dev/full /dev/full",
        "mknod /tmp/null c 1 3",
        "unshare -Umpf --keep-caps --mount-proc test -w /proc/sys/kernel/core_pattern",
    ];
    assert_all_fail([], &attempts);
}

#[test]
fn a_folder_is_refused_as_a_standard_stream() {
    let stdio = Stdio { input: File::open("/").unwrap().into(), ..null_stdio() };
    assert!(matches!(prepare(&plan(""), stdio), Err(Error::Setup(_))));
}
