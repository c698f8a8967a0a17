//! Confined sessions of the test components. Whatever is recorded here is also verified, replayed and audited.

use std::ops::Deref;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};
use verbatim_format::frame::kind;
use verbatim_format::{Journal, Op, ReadError, Wait};

use super::{Output, World};

pub const FOLDERS: &str =
    r#"folders = [{ path = "notes", at = "/notes" }, { path = "out", at = "/out", writable = true }]"#;

pub struct Lab {
    world: World,
    journals: AtomicU32,
}

pub struct Recorded {
    pub journal: String,
    pub output: Output,
    /// As `log --json` prints them.
    pub steps: Vec<Value>,
}

impl Deref for Lab {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

pub fn component(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/components/built/{name}.wasm"))).unwrap()
}

pub fn probe_call(script: Value) -> Value {
    json!({"name": "probe__run", "arguments": {"script": script.to_string()}})
}

/// The offset at which each checkpoint of a journal ends.
pub fn checkpoint_ends(lab: &Lab, journal: &str) -> Vec<usize> {
    let mut ends = Vec::new();
    let mut end = verbatim_format::frame::MAGIC.len();
    let note_end = |_, frame: verbatim_format::frame::Frame| {
        end += frame.size();
        ends.extend((frame.kind == kind::CHECKPOINT).then_some(end));
        Ok::<_, ReadError>(())
    };
    Journal::load(&lab.path(journal)).unwrap().for_each_frame(note_end).unwrap();
    ends
}

/// Waits until a journal that is being recorded shows the end of a poll that had a timer.
pub fn wait_for_timer(path: &Path) {
    let has_ended = |journal: Journal| {
        (1..=journal.step_count()).filter_map(|number| journal.step(number).ok()).any(|step| {
            let Op::Poll { waits, .. } = &step.intent.call.op else { return false };
            step.outcome.is_some() && waits.iter().any(|wait| matches!(wait, Wait::Until(_)))
        })
    };
    while path.exists() && !Journal::load(path).is_ok_and(has_ended) {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

/// Records a probe that does `first`, and then `endless` until its `time` limit. The limit starts at `milliseconds`,
/// and is raised if the machine was too busy to get through `first` in that time.
pub fn stopped_by_time(milliseconds: u64, first: &[Value], endless: Value) -> (Lab, Recorded) {
    let mark = json!({"op": "stdout", "text": "x", "quiet": true});
    let script: Value = first.iter().cloned().chain([mark, endless]).collect();
    for factor in [1, 4, 16, 64] {
        let lab = Lab::new(&format!("limits = {{ time = '{}ms' }}\n{FOLDERS}", milliseconds * factor));
        let recorded = lab.probe(script.clone());
        assert_eq!(recorded.of_kind("tool")[0]["code"], "time-limit");
        if recorded.of_kind("print").iter().any(|step| step["outcome"] == "ok") {
            return (lab, recorded);
        }
    }
    panic!("the probe never reached the end of {script}");
}

/// Whether a step is a run or tool call that was not refused before its component started.
fn started_a_component(step: &Value) -> bool {
    let was_refused = matches!(step["code"].as_str(), Some("not-approved" | "bad-arguments" | "unknown-tool"));
    (step["kind"] == "run" || step["kind"] == "tool") && !was_refused
}

impl Lab {
    /// The spec has `puppet` as its harness and the tool `probe`, to whose table `rest` is added.
    pub fn new(rest: &str) -> Self {
        Self::in_world(World::new(), rest)
    }

    pub fn in_world(world: World, rest: &str) -> Self {
        // All tests share their compiled code.
        let compiled = Path::new(env!("CARGO_TARGET_TMPDIR")).join("compiled");
        std::fs::create_dir_all(&compiled).unwrap();
        std::fs::create_dir_all(world.home().root()).unwrap();
        verbatim_format::os::symlink(&compiled, &world.home().root().join("compiled")).unwrap();
        for name in ["probe", "puppet", "types", "impostor"] {
            world.write(&format!("{name}.wasm"), component(name));
        }
        world.write("notes/a.txt", "a note");
        world.write("private/b.txt", "private");
        world.write("out/kept.txt", "kept");
        let lab = Self { world, journals: AtomicU32::new(0) };
        lab.grant(rest);
        lab
    }

    pub fn grant(&self, rest: &str) {
        self.write(
            "spec.toml",
            format!("[harness]\ncomponent = 'puppet.wasm'\n[tools.probe]\ncomponent = 'probe.wasm'\n{rest}"),
        );
    }

    pub fn new_journal(&self) -> String {
        format!("{}.vbj", self.journals.fetch_add(1, Ordering::Relaxed))
    }

    #[track_caller]
    pub fn record(&self, arguments: &[&str]) -> Recorded {
        let journal = self.new_journal();
        let output = self.run(&[arguments, &["-o", &journal]].concat());
        self.check(journal, output)
    }

    #[track_caller]
    pub fn check(&self, journal: String, output: Output) -> Recorded {
        assert!(self.path(&journal).exists(), "{}", output.stderr);
        self.run(&["verify", &journal]).exits(0);
        let log = self.run(&["log", &journal, "--json", "--all"]).exits(0);
        let steps = log.json_lines();
        let replay = self.run(&["replay", &journal, "--json"]);
        let report = replay.json();
        // The log, and not the replay itself, says whether there was anything to execute.
        let expected = if steps.iter().any(started_a_component) {
            json!([0, "matched", null])
        } else {
            json!([3, "incomplete", "no component was executed"])
        };
        assert_eq!(json!([replay.status, report["verdict"], report["reason"]]), expected, "{report}\n{}", log.stdout);
        let audit = self.run(&["audit", &journal]);
        // The audit cannot judge a change that may or may not have happened.
        if !(audit.status == 3 && steps.iter().any(|step| step["code"] == "unknown-outcome")) {
            audit.exits(0);
        }
        Recorded { journal, output, steps }
    }

    #[track_caller]
    pub fn probe(&self, script: Value) -> Recorded {
        self.record(&["call", "spec.toml", "probe.run", &json!({"script": script.to_string()}).to_string()])
    }

    #[track_caller]
    pub fn puppet(&self, script: Value) -> Recorded {
        self.record(&["run", "spec.toml", &script.to_string()])
    }

    /// Another build of `probe` or `puppet`, which follows this script. Gives the name of its file.
    pub fn rebuild(&self, name: &str, script: &Value) -> String {
        let mut code = component(name);
        let script = script.to_string();
        let room = code.windows(4096).position(|window| window.iter().all(|byte| *byte == b'~')).unwrap();
        code[room..][..script.len()].copy_from_slice(script.as_bytes());
        self.write("rebuilt.wasm", code);
        "rebuilt.wasm".into()
    }

    /// Every body of every step, as text.
    pub fn everything_in(&self, journal: &str) -> String {
        self.run(&["log", journal, "--json", "--all", "--full"]).exits(0).stdout
    }
}

impl Recorded {
    /// For each operation of a script, its value or else its error.
    #[track_caller]
    pub fn results(&self) -> Vec<Value> {
        assert_eq!(self.output.status, 0, "{}", self.output.stderr);
        let Value::Array(results) = self.output.json() else { panic!("{}", self.output.stdout) };
        results.into_iter().map(|result| result.get("ok").unwrap_or(&result["err"]).clone()).collect()
    }

    pub fn of_kind(&self, kind: &str) -> Vec<&Value> {
        self.steps.iter().filter(|step| step["kind"] == kind).collect()
    }

    /// The code of each refusal.
    pub fn refusals(&self) -> Vec<&str> {
        let denied = self.steps.iter().filter(|step| step["outcome"] == "denied" && step["kind"] != "approval");
        denied.map(|step| step["code"].as_str().unwrap()).collect()
    }

    /// The number of the first step whose target ends so, among those with this action.
    #[track_caller]
    pub fn step(&self, action: &str, target: &str) -> u64 {
        let fits = |step: &&Value| step["action"] == action && step["target"].as_str().unwrap().ends_with(target);
        self.steps.iter().find(fits).unwrap_or_else(|| panic!("no {action} {target} in {:#?}", self.steps))["step"]
            .as_u64()
            .unwrap()
    }
}
