//! `record --spec`: ordinary processes in a sandbox.

mod audit;
mod commands;
mod demo;
mod files;
mod fork;
mod leaks;
mod lifetime;
mod network;
mod replay;
mod replay_rules;
mod sharing;
mod terminal;
pub mod tools;
mod undo;
mod views;

use std::io::Write;

use serde_json::Value;

use crate::support::{Output, World};

/// A spec whose process can write in the folder in which commands run.
pub const PROJECT: &str = "[process]\nfolders = [{ path = \".\", writable = true }]\n";

/// A world with this spec in `spec.toml`. None if this machine allows no sandbox, and then the test is skipped.
pub fn contained_world(spec: &str) -> Option<World> {
    if let Err(error) = verbatim_isolation::probe() {
        // The test harness hides what `eprintln` prints.
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let _ = writeln!(std::io::stderr(), "skipped {test}: this machine allows no sandbox: {error}");
        return None;
    }
    let world = World::new();
    world.write("spec.toml", spec);
    Some(world)
}

impl World {
    /// Records a shell script under `spec.toml`. The journal is the home's `last`.
    pub fn contain(&self, script: &str) -> Output {
        self.run_without_terminal(&["record", "--spec", "spec.toml", "--", "sh", "-c", script])
    }

    /// The steps of one kind in the last journal.
    pub fn last_steps(&self, kind: &str) -> Vec<Value> {
        let steps = self.run(&["log", "last", "--all", "--json"]).exits(0).json_lines();
        steps.into_iter().filter(|step| step["kind"] == kind).collect()
    }
}
