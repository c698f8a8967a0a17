//! Callers in unusual states. Each test starts this test binary again, and that copy is the caller.

use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, fs, thread};

use verbatim_isolation::{Change, Error, Obstacle, Plan, Stdio, prepare, probe};

use crate::support::*;

const NOBODY: u32 = 65534;

#[test]
fn everything_holds_for_an_unprivileged_user_too() {
    needs_sandbox!();
    if !is_root() {
        return;
    }
    let (_folder, path) = folder(&[]);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    // Another process makes the copy, or a fork of this one could hold it open for writing and keep it from running.
    assert!(Command::new("cp").arg(env::current_exe().unwrap()).arg(path.join("tests")).status().unwrap().success());
    fs::create_dir_all(path.join("foreign/own")).unwrap();
    chown(path.join("foreign/own"), Some(NOBODY), Some(NOBODY)).unwrap();
    let mut command = Command::new(path.join("tests"));
    command.env(OWN_IN_FOREIGN, path.join("foreign/own"));
    command.uid(NOBODY).gid(NOBODY).current_dir(&path).env_remove("TMPDIR").stderr(process::Stdio::inherit());
    assert_passes(command);
}

#[test]
fn signals_are_as_the_caller_was_given_them() {
    needs_sandbox!();
    if let Some(copy) = again(&["--default-signal", "--ignore-signal=HUP,CHLD,PIPE", "--block-signal=USR1"]) {
        return assert_passes(copy);
    }
    let command = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"].map(Into::into).into();
    let status = output(&Plan { command, ..plan("") });
    // The C library keeps some of the higher signals for itself.
    let masks: Vec<_> = status.lines().map(|line| u64::from_str_radix(&line[8..], 16).unwrap() & 0x7fff_ffff).collect();
    let bit = |signal: i32| 1 << (signal - 1);
    assert_eq!(masks, [bit(libc::SIGUSR1), bit(libc::SIGHUP) | bit(libc::SIGCHLD)]);
    assert_eq!(run(&plan("exit 5")).0, Change::Exited(5));
}

#[test]
fn everything_dies_with_the_caller_at_any_moment() {
    needs_sandbox!();
    let Some(mut copy) = again(&[]) else {
        let stdio = Stdio { output: io::stderr().as_fd().try_clone_to_owned().unwrap(), ..null_stdio() };
        io::Write::write_all(&mut io::stderr(), b"starting\n").unwrap();
        let script = "setsid sleep 1000 & echo running; sleep 1000";
        return drop(prepare(&plan(script), stdio).unwrap().start(drop).unwrap().wait());
    };
    copy.stdout(process::Stdio::null()).stderr(process::Stdio::piped());
    for delay in (0..30).map(|step| Some(Duration::from_micros(step * 300))).chain([None]) {
        let mut caller = copy.spawn().unwrap();
        let mut lines = BufReader::new(caller.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "starting");
        match delay {
            Some(delay) => thread::sleep(delay),
            None => assert_eq!(lines.next().unwrap(), "running"),
        }
        caller.kill().unwrap();
        caller.wait().unwrap();
        // Every process of the sandbox holds the pipe, so it ends only when all are gone.
        assert!(lines.all(|line| line == "running"));
    }
}

fn assert_obstacle(expected: Obstacle) {
    match probe() {
        Err(Error::Unavailable { obstacle, .. }) => assert_eq!(obstacle, expected),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_masked_proc_is_put_down_to_a_container() {
    let script = r#"mount --bind /dev/null /proc/version && exec "$0" "$@""#;
    let Some(copy) = again(&["unshare", "-Urm", "sh", "-c", script]) else {
        return assert_obstacle(Obstacle::Container);
    };
    needs_sandbox!();
    assert_passes(copy);
}

#[test]
fn a_sandbox_in_a_sandbox_finds_the_listener_taken() {
    if env::var_os(IS_COPY).is_some() {
        return assert_obstacle(Obstacle::ListenerTaken);
    }
    needs_sandbox!();
    if is_root() {
        return skip("root cannot nest a user namespace without a capability");
    }
    let script = format!("{IS_COPY}=1 /tests --exact {}", thread::current().name().unwrap());
    assert!(output(&plan_with([bind(env::current_exe().unwrap(), "/tests", false)], &script)).contains("1 passed"));
}
