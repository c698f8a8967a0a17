//! The processes of a sandbox: what they inherit, what they can reach, and how they end.

use std::io::{ErrorKind, Write};
use std::sync::mpsc;

use verbatim_isolation::{Change, Error, Event, Plan, Watched, Weakened};

use crate::support::*;

#[test]
fn the_first_programs_true_status_is_given() {
    needs_sandbox!();
    assert_eq!(run(&plan("exit 137")).0, Change::Exited(137));
    assert_eq!(run(&plan("kill -TERM $$")).0, Change::Killed(libc::SIGTERM));
    assert_eq!(run(&plan("(sh -c 'exit 9' &) | cat; exit 3")).0, Change::Exited(3));
}

#[test]
fn a_command_that_cannot_run_is_not_started() {
    needs_sandbox!();
    let kind = |command: &str| {
        let plan = Plan { command: vec![command.into()], ..plan("") };
        match prepared(&plan).and_then(|(prepared, _)| prepared.start(drop)).map(drop) {
            Err(Error::NotStarted(error)) => error.kind(),
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(kind("no-such-program"), ErrorKind::NotFound);
    assert_eq!(kind("/usr"), ErrorKind::PermissionDenied);
    // Without the libraries, the program is found but its exec fails.
    let mounts = vec![bind(std::fs::canonicalize("/bin/sh").unwrap(), "/bin/bash", false)];
    let (prepared, _) = prepared(&Plan { mounts, ..plan("") }).unwrap();
    assert!(matches!(prepared.start(drop), Err(Error::NotStarted(_))));
    assert!(setup_error(&Plan { cwd: "/gone".into(), ..plan("") }).starts_with("cannot enter /gone"));
    for descriptor in 3..12 {
        let cwd = format!("/proc/self/fd/{descriptor}").into();
        assert!(setup_error(&Plan { cwd, ..plan("") }).starts_with("cannot enter"));
    }
}

#[test]
fn nothing_is_inherited_but_the_plan_and_the_streams() {
    needs_sandbox!();
    let _inheritable = rustix::io::dup(std::io::stderr()).unwrap();
    assert_eq!(output(&Plan { command: vec!["env".into()], ..plan("") }), "PATH=/usr/bin:/bin\n");
    assert_eq!(output(&plan("ls /proc/$$/fd; uname -n; echo /proc/[0-9]*")), "0\n1\n2\nverbatim\n/proc/1 /proc/2\n");
}

#[test]
fn no_capability_is_left_after_an_exec() {
    needs_sandbox!();
    let sets = ["Inh", "Prm", "Eff", "Bnd", "Amb"].map(|set| format!("Cap{set}:\t0000000000000000\n")).concat();
    assert_eq!(output(&plan("grep -E '^(Cap|NoNew)' /proc/self/status")), sets + "NoNewPrivs:\t1\n");
    assert_eq!(output(&plan("id -u")).trim(), rustix::process::geteuid().as_raw().to_string());
    assert_all_fail([], &["mount -t tmpfs none /tmp", "unshare -m true"]);
}

#[test]
fn init_and_the_host_are_out_of_reach() {
    needs_sandbox!();
    let find_host = format!("kill -0 {}", std::process::id().max(1000));
    let attempts = [
        "exec </proc/1/mem",
        "cat /proc/1/environ",
        "cat /proc/1/exe",
        "readlink /proc/1/fd/3",
        "ls /proc/1/root/",
        "unshare -U --keep-caps readlink /proc/1/fd/3",
        &find_host,
    ];
    assert_all_fail([], &attempts);
    assert_eq!(output(&plan("for signal in KILL STOP TERM SEGV; do kill -$signal 1; done; echo alive")), "alive\n");
}

#[test]
fn background_processes_end_with_the_first_program() {
    needs_sandbox!();
    let (mut running, pipes) = started(&plan("setsid sleep 1000 & echo done"));
    assert_eq!(running.wait().unwrap(), Change::Exited(0));
    assert_eq!(pipes.rest(), "done\n");
}

#[test]
fn killing_or_dropping_ends_everything() {
    needs_sandbox!();
    let script = "setsid sleep 1000 & echo ready; sleep 1000";
    let (mut running, mut pipes) = started(&plan(script));
    assert_eq!(pipes.line(), "ready");
    running.handle().kill();
    assert_eq!(running.wait().unwrap(), Change::Killed(libc::SIGKILL));
    assert_eq!(pipes.rest(), "");

    let (running, mut pipes) = started(&plan(script));
    assert_eq!(pipes.line(), "ready");
    drop(running);
    assert_eq!(pipes.rest(), "");

    let (prepared, pipes) = prepared(&plan(script)).unwrap();
    drop(prepared);
    assert_eq!(pipes.rest(), "");
}

#[test]
fn a_sandbox_outlives_the_thread_that_made_it() {
    needs_sandbox!();
    let (mut running, mut pipes) = std::thread::spawn(|| started(&plan("read line; echo $line"))).join().unwrap();
    writeln!(pipes.input, "alive").unwrap();
    assert_eq!(pipes.rest(), "alive\n");
    assert_eq!(running.wait().unwrap(), Change::Exited(0));
}

#[test]
fn a_signal_goes_to_the_first_program_or_to_its_group() {
    needs_sandbox!();
    // The shell spins, since `read -t` loses a line that it reads just as its time runs out.
    let script =
        "sleep 1000 & trap got=1 USR1; trap '' TERM; echo ready; until [ $got ]; do :; done; echo first; wait $!";
    let (mut running, mut pipes) = started(&plan(script));
    assert_eq!(pipes.line(), "ready");
    running.handle().signal(libc::SIGUSR1);
    assert_eq!(pipes.line(), "first");
    running.handle().signal_group(libc::SIGTERM);
    assert_eq!(running.wait().unwrap(), Change::Exited(128 + libc::SIGTERM as u8));
}

#[test]
fn events_are_delivered_before_the_end_is() {
    needs_sandbox!();
    let plan = Plan { watched: Watched { programs: true, paths: true }, ..plan("/bin/true; exit 4") };
    let (sender, events) = mpsc::channel();
    let mut running = prepared(&plan).unwrap().0.start(move |event| sender.send(event).unwrap()).unwrap();
    assert_eq!(running.wait().unwrap(), Change::Exited(4));
    let ended = events.try_iter().filter(|event| matches!(event, Event::Ended { .. }));
    let expected = [Event::Ended { id: 2, status: Some(0) }, Event::Ended { id: 1, status: Some(4) }];
    assert_eq!(ended.collect::<Vec<_>>(), expected);
}

#[test]
fn the_kernels_report_shows_each_wall_and_its_absence() {
    needs_sandbox!();
    let report = |weakened| prepared(&Plan { weakened, ..plan("") }).unwrap().0.kernel;
    let shared = |weakened| {
        let kernel = report(weakened);
        let lines = kernel["namespaces"].lines().map(|line| line.split(' ').collect::<Vec<_>>());
        lines.filter(|fields| fields[1] == fields[2]).map(|fields| fields[0].to_string()).collect::<Vec<_>>()
    };
    let whole = Weakened::default();
    let kernel = report(whole);
    assert_eq!(kernel["namespaces"].lines().count(), 7);
    assert_eq!(
        kernel["descriptors"].lines().map(|line| &line[..7]).collect::<Vec<_>>(),
        ["0 pipe:", "1 pipe:", "2 pipe:"]
    );
    assert_eq!(kernel["interfaces"].matches(" lo:").count(), 1);
    assert_eq!(kernel["recorder"], std::env::current_exe().unwrap().to_str().unwrap());
    assert!(kernel["mounts"].contains(" /usr ro,nosuid,nodev"));
    assert!(!kernel["host_mounts"].is_empty() && !kernel["host_mounts"].contains(" - proc "));
    assert!(kernel["status"].contains("CapPrm:\t0000000000000000") && kernel["status"].contains("Seccomp:\t2"));

    assert_eq!(shared(whole), [""; 0]);
    assert_eq!(shared(Weakened { network: true, ..whole }), ["net"]);
    assert_eq!(shared(Weakened { processes: true, ..whole }), ["pid"]);
    assert!(!report(Weakened { capabilities: true, ..whole })["status"].contains("CapPrm:\t0000000000000000"));
    let filters = |status: &str| status.lines().find(|line| line.starts_with("Seccomp_filters")).unwrap().to_string();
    assert_ne!(filters(&report(Weakened { filter: true, ..whole })["status"]), filters(&kernel["status"]));
}
