//! How a contained session starts and ends.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Command, Stdio};

use super::{PROJECT, contained_world};
use crate::support::{Output, World};

/// Starts a script, and waits for its first line.
fn start(world: &World, script: &str) -> (Child, BufReader<ChildStdout>) {
    let mut command = world.command(&["record", "--spec", "spec.toml", "--", "sh", "-c", script]);
    let mut recorder = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut output = BufReader::new(recorder.stdout.take().unwrap());
    assert_ne!(output.read_line(&mut String::new()).unwrap(), 0);
    (recorder, output)
}

/// Waits until no process holds the lock that a script took.
fn assert_all_gone(world: &World) {
    Output::of(Command::new("flock").args(["--wait", "60", "lock", "true"]).current_dir(world.path(""))).exits(0);
}

#[test]
fn a_signal_reaches_the_command_and_the_journal_is_sealed() {
    let Some(world) = contained_world(PROJECT) else { return };
    let (mut recorder, mut output) = start(&world, "trap 'echo caught; exit 5' TERM; echo ready; sleep 600 & wait");
    Output::of(Command::new("sh").args(["-c", &format!("kill {}", recorder.id())])).exits(0);
    let mut rest = String::new();
    output.read_to_string(&mut rest).unwrap();
    assert_eq!((recorder.wait().unwrap().code(), &*rest), (Some(5), "caught\n"));
    world.run(&["verify", "last"]).exits(0);
}

#[test]
fn nothing_outlives_the_command_or_the_recorder() {
    let Some(world) = contained_world(PROJECT) else { return };
    let holder = "exec 9> lock; flock 9; setsid sleep 600 > /dev/null 2>&1 & echo ready";
    world.contain(holder).exits(0);
    assert_all_gone(&world);

    let (mut recorder, _output) = start(&world, &format!("{holder}; sleep 600"));
    recorder.kill().unwrap();
    recorder.wait().unwrap();
    assert_all_gone(&world);
    world.run(&["verify", "last"]).exits(3).says("unsealed");
}

#[test]
fn the_time_limit_ends_the_command() {
    let Some(world) = contained_world(&format!("{PROJECT}limits = {{ time = \"3s\" }}")) else { return };
    world.contain("trap '' TERM; sleep 600").exits(137).says("limit of 3s");
    assert_eq!(world.last_steps("process")[0]["code"], "time-limit");
}

#[test]
fn doctor_checks_a_spec_without_running_it() {
    let Some(world) = contained_world(&format!("{PROJECT}command = [\"touch\", \"ran\"]")) else { return };
    world.run(&["doctor", "spec.toml"]).exits(0).says("can contain").says("Nothing is wrong");
    assert!(!world.path("ran").exists());
    world.write("spec.toml", format!("{PROJECT}command = [\"no-such-program\"]"));
    world.run(&["doctor", "spec.toml"]).exits(2).says("no such program");
    world.write("spec.toml", "[process]\nfolders = [{ path = \"..\" }]");
    world.run(&["doctor", "spec.toml"]).exits(2).says("Verbatim's home");
}

#[test]
fn where_namespaces_are_forbidden_nothing_runs_and_the_steps_are_named() {
    let Some(world) = contained_world(PROJECT) else { return };
    // The limit belongs to the test's own user namespace.
    let forbidden = |arguments: &[&str]| {
        let inner = world.command(arguments);
        let script = "echo 0 > /proc/sys/user/max_user_namespaces && exec \"$@\"";
        let mut outer = Command::new("unshare");
        outer.args(["--map-root-user", "sh", "-c", script, "sh"]).arg(inner.get_program()).args(arguments);
        Output::of(outer.current_dir(world.path("")).envs(inner.get_envs().map(|(name, value)| (name, value.unwrap()))))
    };
    let refused = forbidden(&["record", "--spec", "spec.toml", "-o", "run.vbj", "--", "touch", "ran"]).exits(2);
    assert!(!world.path("ran").exists() && !world.path("run.vbj").exists());
    for output in [refused, forbidden(&["doctor"]).exits(1)] {
        output.says("user.max_user_namespaces").says("Ubuntu").says("GitHub Actions").says("Docker").says("pod");
    }
}

#[test]
fn record_ends_by_the_interrupt_that_ended_its_command() {
    use std::os::unix::process::ExitStatusExt;
    let Some(world) = contained_world(PROJECT) else { return };
    for (script, signal) in [("exec perl -e '$SIG{INT} = \"DEFAULT\"; kill INT, $$'", Some(2)), ("exit 130", None)] {
        let (mut recorder, _output) = start(&world, &format!("echo ready; {script}"));
        assert_eq!(recorder.wait().unwrap().signal(), signal);
        world.run(&["verify", "last"]).exits(0);
    }
}
