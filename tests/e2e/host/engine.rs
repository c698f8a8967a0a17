//! What the host itself may cost or suffer is never taken for something that a component did.

use std::process::Command;

use serde_json::json;

use crate::support::lab::{FOLDERS, Lab, component};
use crate::support::{Output, World};

/// Runs the binary under one of the shell's limits, such as `-v 1000`.
fn run_under(world: &World, ulimit: &str, arguments: &[&str]) -> Output {
    let inner = world.command(arguments);
    let mut outer = Command::new("sh");
    outer.args(["-c", &format!("ulimit {ulimit}; exec \"$@\""), "sh"]).arg(inner.get_program()).args(arguments);
    outer.current_dir(world.path("")).env_clear().envs(inner.get_envs().map(|(name, value)| (name, value.unwrap())));
    Output::of(outer.env("MALLOC_ARENA_MAX", "2").env("TOKIO_WORKER_THREADS", "2").env("RAYON_NUM_THREADS", "2"))
}

/// A small component for which the compiler needs about 450 MB, since every local is live across every loop.
fn costly_component() -> Vec<u8> {
    let locals = 1..=700;
    let step =
        |local| format!("(loop (if (local.get 0) (then (local.set {local} (local.get 0)))) (br_if 0 (local.get 0)))");
    let loops: String = locals.clone().map(step).collect();
    let sum: String = locals.clone().map(|local| format!("local.get {local} i32.add ")).collect();
    let declared = "i32 ".repeat(locals.count());
    wat::parse_str(format!(
        r#"(component
             (core module $code
               (func (export "sum") (param i32) (result i32) (local {declared}) {loops} local.get 0 {sum}))
             (core instance $code (instantiate $code))
             (func (export "sum") (param "start" u32) (result u32) (canon lift (core func $code "sum"))))"#
    ))
    .unwrap()
}

#[test]
fn compiling_in_a_replay_is_bounded_by_its_limits() {
    let world = World::new();
    world.write("costly.wasm", costly_component());
    world.write("spec.toml", "tools.costly.component = 'costly.wasm'\ntools.files.component = 'builtin:files'");
    world.run(&["call", "spec.toml", "costly.sum", r#"{"start": 0}"#, "-o", "costly.vbj"]).exits(0);
    world.run(&["call", "spec.toml", "files.list", "-o", "plain.vbj"]);
    std::fs::remove_dir_all(world.home().root().join("compiled")).unwrap();

    let refusal = "compiling it takes more than the limit of 256.0 MiB of memory";
    let replay = |journal| world.run(&["replay", journal, "--limit", "memory=16MiB", "--limit", "time=1s"]);
    replay("costly.vbj").exits(3).says(refusal).says("--limit memory=");
    // So short a time never limits compiling, though a busy machine may pass it in the execution.
    let hurried = replay("plain.vbj");
    assert!([0, 3].contains(&hurried.status) && !hurried.stdout.contains("compiling it takes"), "{}", hurried.stdout);
    world.run(&["replay", "plain.vbj", "--limit", "memory=16MiB"]).exits(0);
    let from_rust = verbatim::Replay::of(world.path("costly.vbj")).home(world.home().root()).limit("memory=16MiB");
    let report = from_rust.run().unwrap();
    assert!(report.verdict() == verbatim::Verdict::Incomplete && report.to_string().contains(refusal), "{report}");
}

#[test]
fn compiled_code_that_has_changed_is_compiled_again() {
    let world = World::new();
    world.write("types.wasm", component("types"));
    world.write("spec.toml", "tools.types.component = 'types.wasm'");
    world.run(&["call", "spec.toml", "types.echo-bool", r#"{"value": true}"#, "-o", "j.vbj"]).exits(0);
    let cached = world.home().root().join("compiled").read_dir().unwrap().next().unwrap().unwrap().path();
    let sound = std::fs::read(&cached).unwrap();
    for damaged in [4096..sound.len() / 3, sound.len() / 2..sound.len() / 2 + 1] {
        let mut bytes = sound.clone();
        bytes[damaged].iter_mut().for_each(|byte| *byte ^= 1);
        std::fs::write(&cached, bytes).unwrap();
        world.run(&["replay", "j.vbj"]).exits(0);
        assert!(std::fs::read(&cached).unwrap() == sound);
    }
}

#[test]
fn journals_replay_alike_with_and_without_a_limit_on_address_space() {
    let world = World::new();
    world.run(&["init"]).exits(0);
    world.run(&["call", "verbatim.toml", "files.list", "-o", "free.vbj"]).exits(0);
    run_under(&world, "-v 2000000", &["replay", "free.vbj"]).exits(0);
    run_under(&world, "-v 2000000", &["call", "verbatim.toml", "files.list", "-o", "limited.vbj"]).exits(0);
    world.run(&["replay", "limited.vbj"]).exits(0);
}

#[test]
fn the_machines_lack_of_memory_is_neither_a_crash_nor_a_divergence() {
    let lab = Lab::new(FOLDERS);
    let script = json!([
        {"op": "open", "on": "/out", "path": "log", "as": "log", "flags": ["write", "create"]},
        {"op": "append", "on": "log", "text": "done;", "blocking": true},
        {"op": "grow-memory"},
    ]);
    let sound = lab.probe(script.clone()).journal;
    run_under(&lab, "-d 200000", &["replay", &sound]).exits(3).says("the system refused the host");

    let arguments = json!({"script": script.to_string()}).to_string();
    let call = ["call", "spec.toml", "probe.run", &arguments, "-o", "starved.vbj"];
    run_under(&lab, "-d 200000", &call).exits(2).says("the system refused the host");
    assert_eq!(lab.read("out/log"), b"done;done;");
    assert!(!lab.everything_in("starved.vbj").contains("it crashed"));
    lab.run(&["replay", "starved.vbj"]).exits(3);
}

#[test]
fn compiling_works_when_the_parent_ignores_sigchld() {
    let lab = Lab::new("");
    let inner = lab.command(&["call", "spec.toml", "probe.run", r#"{"script": "[]"}"#]);
    let mut outer = Command::new("bash");
    outer.args(["-c", "trap '' CHLD; exec \"$@\"", "bash"]).arg(inner.get_program()).args(inner.get_args());
    outer.current_dir(lab.path("")).env_clear().envs(inner.get_envs().map(|(name, value)| (name, value.unwrap())));
    // A new home has no compiled code.
    assert_eq!(Output::of(outer.env("VERBATIM_HOME", lab.path("new-home"))).exits(0).json(), json!([]));
}
