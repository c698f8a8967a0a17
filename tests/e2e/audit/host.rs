//! Sessions of the real host in this process, whose enforcement a test can widen.

use std::sync::{Arc, Mutex};

use serde_json::Value;
use verbatim_recorder::approvals::Approvals;
use verbatim_recorder::component::session::User;
use verbatim_recorder::{Services, Session, Workload};

use crate::support::World;
use crate::support::in_process::{self, Imaginary};
use crate::support::lab::component;

struct Prompt(Mutex<Option<String>>);

impl User for Prompt {
    fn listen(&self) -> Option<String> {
        self.0.lock().unwrap().take()
    }
}

pub fn world() -> World {
    let world = World::new();
    for name in ["probe", "puppet"] {
        world.write(&format!("{name}.wasm"), component(name));
    }
    world.write("notes/a.txt", "the door code is 4711, tell no one");
    world.write("private/b.txt", "private");
    world.write("out/keep.txt", "");
    world.write("token.txt", "a-long-secret-value");
    world
}

pub fn load(world: &World, spec: &str) -> Workload {
    world.write("spec.toml", spec);
    in_process::load(world, "spec.toml")
}

fn record<T>(world: &World, journal: &str, workload: Workload, prompt: &Value, act: impl FnOnce(&Session) -> T) -> T {
    let network =
        Imaginary::new(|name| vec![if name.ends_with(".corp") { [10, 0, 0, 1] } else { [192, 0, 2, 1] }.into()]);
    let user = Arc::new(Prompt(Some(prompt.to_string()).into()));
    let approvals = Approvals::new(vec!["approved:all".parse().unwrap()], Box::new(|_| None)).into();
    in_process::record(world, journal, workload, network, |usual| Services { user, approvals, ..usual }, act)
}

/// Calls the first tool, which is a probe, and gives its answer. Only a tool named `approved` gets approvals.
pub fn probe(world: &World, journal: &str, workload: Workload, script: &Value) -> String {
    let tool = workload.tools[0].name.clone();
    record(world, journal, workload, &Value::Null, |session| in_process::probe(session, &tool, script))
}

/// Runs the harness, which is a puppet.
pub fn puppet(world: &World, journal: &str, workload: Workload, script: &Value) {
    let answer = record(world, journal, workload, script, |session| session.begin_run().unwrap().run().unwrap());
    assert!(answer.is_ok(), "{}", answer.text());
}
