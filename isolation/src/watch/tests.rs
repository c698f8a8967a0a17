//! Runs children of the test behind the filter, with no namespaces.

use std::io::Read;
use std::net::{TcpListener, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;

use super::exec::ARGUMENT_BYTES;
use super::filter::keeps_exit_status;
use super::{Watcher, install_filter};
use crate::event::Event;
use crate::plan::Watched;

const PROGRAMS: Watched = Watched { programs: true, paths: false };

/// A folder that holds the compiled `subject.c`.
struct Lab(tempfile::TempDir);

impl Lab {
    fn new() -> Self {
        let lab = Self(tempfile::tempdir().unwrap());
        std::fs::write(lab.path().join("subject.c"), include_str!("subject.c")).unwrap();
        lab.compile(&["-pthread", "subject.c", "-o", "subject"]);
        lab
    }

    fn compile(&self, arguments: &[&str]) {
        assert!(Command::new("cc").arg("-w").args(arguments).current_dir(self.path()).status().unwrap().success());
    }

    fn path(&self) -> PathBuf {
        self.0.path().canonicalize().unwrap()
    }

    /// Runs `command` until it and all that it started have ended.
    fn watch(&self, watched: Watched, command: &[&str]) -> Vec<Event> {
        let mut child = Command::new(command[0]);
        child.args(&command[1..]).current_dir(self.path()).stdout(Stdio::piped());
        child.env_clear().env("PATH", "/nowhere:/nor/here:/usr/bin:/bin");
        let (send_listener, listener) = mpsc::channel();
        // A filter belongs to one thread, so the rest of the test stays free of it.
        let parent = thread::spawn(move || {
            send_listener.send(install_filter(watched).unwrap()).unwrap();
            let mut child = child.spawn().unwrap();
            let mut output = child.stdout.take().unwrap();
            child.wait().unwrap();
            output.read_to_end(&mut Vec::new()).unwrap();
        });
        let (send_event, events) = mpsc::channel();
        let watcher = Watcher::spawn(listener.recv().unwrap(), watched, Default::default(), move |event| {
            send_event.send(event).unwrap()
        });
        parent.join().unwrap();
        watcher.unwrap().finish(None);
        events.into_iter().collect()
    }

    /// The starts as `ID<PARENT NAME ARGUMENTS`, and the ends as `ID=STATUS`.
    fn run(&self, command: &[&str]) -> Vec<String> {
        let lines = self.watch(PROGRAMS, command).into_iter().filter_map(|event| match event {
            Event::Started { id, parent, path, arguments, .. } => {
                let words = path.file_name().into_iter().chain(arguments.iter().map(|word| word.as_os_str()));
                let words: Vec<_> = words.map(|word| word.to_string_lossy()).take(2).collect();
                Some(format!("{id}<{} {}", parent.unwrap_or(0), words.join(" ")))
            }
            Event::Ended { id, status } => Some(format!("{id}={}", status.map_or("?".into(), |code| code.to_string()))),
            _ => None,
        });
        lines.collect()
    }

    fn shell(&self, script: &str) -> Vec<String> {
        self.run(&["/bin/sh", "-c", script])
    }
}

fn starts(lines: Vec<String>) -> Vec<String> {
    lines.into_iter().filter(|line| line.contains('<')).collect()
}

#[test]
fn the_filter_denies_what_reaches_past_the_namespaces() {
    assert_eq!(Lab::new().run(&["./subject", "denied"]), ["1<0 subject denied", "1=0"]);
}

#[test]
fn a_start_has_its_path_arguments_and_folder() {
    let lab = Lab::new();
    let arguments = vec!["a b".into(), "".into(), "é".repeat(5000).into()];
    let started =
        Event::Started { id: 1, parent: None, path: "/bin/true".into(), arguments, cwd: lab.path(), is_partial: false };
    let events = lab.watch(PROGRAMS, &["/bin/true", "a b", "", &"é".repeat(5000)]);
    assert_eq!(events, [started, Event::Ended { id: 1, status: Some(0) }]);
}

#[test]
fn programs_in_subshells_belong_to_the_shell() {
    let lines = Lab::new().shell("/bin/true; ( (/bin/false; :); : ); exit 7");
    assert_eq!(lines, ["1<0 sh -c", "2<1 true", "2=0", "3<1 false", "3=1", "1=7"]);
}

#[test]
fn misses_along_path_are_folded_and_a_replaced_program_ends_with_its_successor() {
    let lines = Lab::new().run(&["/usr/bin/env", "env", "false"]);
    assert_eq!(lines, ["1<0 env env", "2<1 env false", "3<2 false", "3=1", "2=1", "1=1"]);
}

#[test]
fn a_failed_exec_is_no_start() {
    let lab = Lab::new();
    assert_eq!(lab.run(&["./subject", "fail"]), ["1<0 subject fail", "1=3"]);
    assert_eq!(lab.run(&["./subject", "miss"]), ["1<0 subject miss", "1=0"]);
    assert_eq!(lab.shell("./missing 2>&1; ./subject.c 2>&1; exit 0"), ["1<0 sh -c", "1=0"]);
    assert_eq!(starts(lab.run(&["./subject", "fail-and-wait"])), ["1<0 subject fail-and-wait"]);
}

#[test]
fn every_way_to_exec_is_one_start() {
    let lab = Lab::new();
    for case in ["thread-exec", "thread-spawn", "fexecve", "execveat", "through-proc", "odd-name"] {
        assert_eq!(lab.run(&["./subject", case]), [&format!("1<0 subject {case}"), "2<1 true x", "2=0", "1=0"]);
    }
    assert_eq!(starts(lab.run(&["./subject", "no-arguments"]))[1], "2<1 true");
}

#[test]
fn a_fork_keeps_its_program_after_that_has_exited_died_or_been_replaced() {
    let lab = Lab::new();
    for ending in ["exit 0", "kill -9 $$", "exec /bin/cat /dev/null"] {
        // The fork goes on only when the outer shell has seen the inner one end.
        let script = format!("mkfifo go; sh -c '(read x <go; /bin/false; :) & {ending}'; echo >go; rm go");
        let lines = starts(lab.shell(&format!("exec 2>&1; {script}")));
        assert_eq!(lines[2], "3<1 sh -c");
        assert!(lines.iter().any(|line| line.ends_with("<3 false")), "{ending}: {lines:?}");
    }
}

#[test]
fn a_death_by_signal_is_never_given_another_status() {
    let lines = Lab::new().shell("exec 2>&1; sh -c 'kill -TERM $$'; exit 0");
    assert!(lines[2] == "2=143" || (!keeps_exit_status() && lines[2] == "2=?"), "{lines:?}");
}

#[test]
fn a_program_that_makes_no_watched_call_is_reported() {
    let lab = Lab::new();
    std::fs::write(lab.path().join("silent.c"), "void _start(void) { __builtin_trap(); }").unwrap();
    lab.compile(&["-nostdlib", "-static", "silent.c", "-o", "silent"]);
    let lines = starts(lab.shell("exec 2>&1; ulimit -c 0; ./silent; env ./silent; :"));
    assert_eq!(lines, ["1<0 sh -c", "2<1 silent", "3<1 env ./silent", "4<3 silent"]);
}

#[test]
fn fixed_addresses_hide_no_start_and_add_none() {
    let lab = Lab::new();
    let lines = starts(lab.run(&["./subject", "fixed-addresses", "./subject", "again", "2"]));
    assert_eq!(lines[1..], ["2<1 subject again", "3<2 subject again", "4<3 subject again"]);
    let lines = starts(lab.run(&["./subject", "fixed-addresses", "/usr/bin/env", "sh", "-c", "(/bin/true; :); :"]));
    assert_eq!(lines[1..], ["2<1 env sh", "3<2 sh -c", "4<3 true"]);
}

#[test]
fn what_cannot_be_read_is_a_partial_start() {
    let lab = Lab::new();
    let second = |case| lab.watch(PROGRAMS, &["./subject", case]).remove(1);
    let Event::Started { arguments, is_partial: true, .. } = second("huge") else { panic!() };
    assert_eq!(arguments.len(), 3);
    assert!(arguments.iter().map(|argument| argument.len()).sum::<usize>() <= ARGUMENT_BYTES);
    // With no namespace of its own, only root can read this caller.
    let Event::Started { path, is_partial, parent: Some(1), .. } = second("undumpable") else { panic!() };
    assert_eq!(path, Path::new(if is_partial { "" } else { "/bin/true" }));
}

#[test]
fn each_start_has_one_end_beyond_the_limits_on_memory() {
    let lab = Lab::new();
    let crowd = "i=0; while [ $i -lt 300 ]; do sleep 2 & i=$((i + 1)); done; wait";
    for (lines, count) in [(lab.shell(crowd), 301), (lab.run(&["./subject", "chain", "99"]), 100)] {
        let mut ended: Vec<u64> = lines.iter().filter_map(|line| line.split_once('=')?.0.parse().ok()).collect();
        ended.sort();
        assert_eq!(ended, Vec::from_iter(1..=count));
        assert_eq!(starts(lines).len() as u64, count);
    }
}

#[test]
fn connections_and_addressed_datagrams_are_reported() {
    let lab = Lab::new();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let addresses = [tcp.local_addr().unwrap(), udp.local_addr().unwrap()];
    let ports = addresses.map(|address| address.port().to_string());
    let command = ["./subject", "reach", &ports[0], &ports[1]];
    let expected =
        |program| [0, 1, 1].map(|index| Event::Connect { program, address: addresses[index], is_datagram: index == 1 });
    assert_eq!(lab.watch(Watched::default(), &command), expected(None));
    assert_eq!(lab.watch(PROGRAMS, &command)[1..4], expected(Some(1)));
    let path = Event::Path { program: None, path: lab.path().join("no-socket"), call: "connect", is_change: false };
    assert!(lab.watch(Watched { programs: false, paths: true }, &command).contains(&path));
}

#[test]
fn paths_are_absolute_and_say_whether_they_would_change() {
    let lab = Lab::new();
    let script = "exec 2>&1; cat a/../missing; echo >./made; mv made moved; :";
    let events = lab.watch(Watched { programs: true, paths: true }, &["/bin/sh", "-c", script]);
    for (name, id, changes) in [("missing", 2, false), ("made", 1, true), ("made", 3, true), ("moved", 3, true)] {
        let is_expected = |event: &Event| {
            matches!(event, Event::Path { program, path, is_change, .. }
                if *program == Some(id) && *path == lab.path().join(name) && *is_change == changes)
        };
        assert!(events.iter().any(is_expected), "{name}");
    }
}
