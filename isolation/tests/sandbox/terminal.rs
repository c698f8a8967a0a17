//! The sandbox's session and controlling terminal.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use verbatim_isolation::{Change, Running, Stdio, prepare};

use crate::support::*;

/// Starts a script on a new terminal, and gives the terminal's master once the script has said `ready`.
fn on_terminal(script: &str) -> (Running, File) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = File::from(openpt(flags).unwrap());
    unlockpt(&master).unwrap();
    let slave = || ioctl_tiocgptpeer(&master, flags).unwrap();
    let stdio = Stdio { input: slave(), output: slave(), error: slave(), terminal: Some(slave()) };
    let running = prepare(&plan(script), stdio).unwrap().start(drop).unwrap();
    assert_eq!(BufReader::new(&master).lines().next().unwrap().unwrap(), "ready");
    (running, master)
}

#[test]
fn without_a_terminal_there_is_a_new_session_and_no_tty() {
    needs_sandbox!();
    assert_eq!(output(&plan("cut -d ' ' -f 5-7 /proc/$$/stat")), "2 1 0\n");
    assert_all_fail([], &["exec </dev/tty"]);
}

#[test]
fn ctrl_z_stops_the_group_and_resume_continues_it() {
    needs_sandbox!();
    let (mut running, mut master) = on_terminal("exit $(echo ready >/dev/tty; read status; echo $status)");
    master.write_all(b"\x1a").unwrap();
    assert_eq!(running.wait().unwrap(), Change::Stopped);
    running.handle().resume();
    master.write_all(b"7\n").unwrap();
    assert_eq!(running.wait().unwrap(), Change::Exited(7));
}

#[test]
fn ctrl_c_and_a_hangup_reach_the_first_program() {
    needs_sandbox!();
    let script = "exec perl -e '$SIG{INT} = $SIG{HUP} = q(DEFAULT); print qq(ready\\n); sleep 1000'";
    let (mut running, mut master) = on_terminal(script);
    master.write_all(b"\x03").unwrap();
    assert_eq!(running.wait().unwrap(), Change::Killed(libc::SIGINT));

    let (mut running, master) = on_terminal(script);
    drop(master);
    assert_eq!(running.wait().unwrap(), Change::Killed(libc::SIGHUP));
}

#[test]
fn the_terminal_has_a_name() {
    needs_sandbox!();
    let (mut running, mut master) = on_terminal("echo ready >$(tty); read; test $(tty) = /dev/console");
    master.write_all(b"\n").unwrap();
    assert_eq!(running.wait().unwrap(), Change::Exited(0));
}
