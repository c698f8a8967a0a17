//! A new build that waits or computes for another length of time matches only where that cannot matter.

use std::time::Duration;

use serde_json::{Value, json};

use super::rebuilds::replay_with;
use crate::support::lab::{FOLDERS, Lab, probe_call};
use crate::support::wire::Upstream;

fn sleep(ms: u64) -> Value {
    json!({"op": "sleep", "ms": ms, "quiet": true})
}

fn compute(count: u64) -> Value {
    json!({"op": "compute", "count": count, "quiet": true})
}

fn post(server: &Upstream) -> Value {
    json!({"op": "http", "method": "POST", "url": server.url, "quiet": true})
}

/// Records one batch of calls, each to a tool of this name with this script.
fn together(lab: &Lab, calls: &[(&str, Value)]) -> String {
    let call = |(tool, script): &(&str, Value)| json!({"id": tool, "name": format!("{tool}__run"), "arguments": probe_call(script.clone())["arguments"]});
    lab.puppet(json!([{"op": "call", "calls": calls.iter().map(call).collect::<Vec<_>>()}])).journal
}

#[test]
fn a_faster_build_cannot_match_in_a_race_with_another_tool_call() {
    let server = Upstream::counting();
    let grant = server.grant();
    let lab = Lab::new(&format!("{grant}\n[tools.rival]\ncomponent = 'probe.wasm'\n{grant}"));
    let post = post(&server);
    let race = |script| together(&lab, &[("probe", script), ("rival", json!([post]))]);
    let slept = race(json!([sleep(200), post]));
    replay_with(&lab, &slept, json!([sleep(200), post])).exits(0);
    replay_with(&lab, &slept, json!([post])).exits(3).says("race with another tool call");
    replay_with(&lab, &slept, json!([post, sleep(200)])).exits(3).says("race with another tool call");

    let computed = race(json!([compute(50_000_000), post]));
    replay_with(&lab, &computed, json!([post])).exits(3).says("race with another tool call");
    replay_with(&lab, &computed, json!([post, compute(50_000_000)])).exits(3).says("race with another tool call");
    // The journal does not show how much the recorded build computed on each side of its request.
    let both = json!([compute(50_000_000), post, compute(50_000_000)]);
    replay_with(&lab, &race(both.clone()), both).exits(3).says("race with another tool call");

    replay_with(&lab, &lab.probe(json!([sleep(200), post])).journal, json!([post])).exits(0);
}

#[test]
fn a_faster_build_cannot_match_if_a_call_that_waited_for_it_was_in_a_race() {
    let server = Upstream::counting();
    let grant = server.grant();
    let tool = |name| format!("[tools.{name}]\ncomponent = 'probe.wasm'\n{grant}");
    let lab = Lab::new(&format!("{FOLDERS}\n{}\n{FOLDERS}\n{}", tool("next"), tool("rival")));
    let post = json!([post(&server)]);
    let journal = together(&lab, &[("probe", json!([sleep(200)])), ("next", post.clone()), ("rival", post)]);
    replay_with(&lab, &journal, json!([sleep(200)])).exits(0);
    replay_with(&lab, &journal, json!([])).exits(3).says("race with another tool call");
}

/// Records a script while `notes` keeps changing, until its two results differ.
fn record_during_changes(lab: &Lab, script: &Value) -> String {
    std::thread::scope(|scope| {
        let recording = scope.spawn(|| {
            let mut recordings = (0..10).map(|_| lab.probe(script.clone()));
            recordings.find(|recorded| recorded.results()[0] != recorded.results()[1]).unwrap().journal
        });
        for count in (0..).take_while(|_| !recording.is_finished()) {
            lab.write("notes/a.txt", format!("{count}"));
            lab.write(&format!("notes/{:?}", std::time::Instant::now()), "");
            std::thread::sleep(Duration::from_millis(50));
        }
        recording.join().unwrap()
    })
}

#[test]
fn an_answer_that_changed_during_a_sleep_holds_only_at_its_time() {
    let lab = Lab::new(FOLDERS);
    for (op, path) in [("read", "a.txt"), ("stat-at", "a.txt"), ("list", ".")] {
        let ask = json!({"op": op, "on": "/notes", "path": path});
        let journal = record_during_changes(&lab, &json!([ask, sleep(300), ask]));
        replay_with(&lab, &journal, json!([ask, sleep(300), ask])).exits(0);
        replay_with(&lab, &journal, json!([ask, ask])).exits(3).says("waits less before it reads");
        replay_with(&lab, &journal, json!([sleep(300), ask, ask])).exits(3).says("waits longer before it reads");
    }
}

#[test]
fn an_answer_does_not_hold_before_the_sleep_that_waited_for_it() {
    let server = Upstream::counting();
    let lab = Lab::new(&format!("{FOLDERS}\n{}\nstores = ['s']", server.grant()));
    let post = post(&server);
    let get = json!({"op": "kv-get", "store": "s", "key": "k"});
    let journal = lab.probe(json!([post, sleep(50), get])).journal;
    replay_with(&lab, &journal, json!([post, sleep(50), get, sleep(500)])).exits(0);
    replay_with(&lab, &journal, json!([post, get])).exits(3).says("waits less before it reads");

    // These sleeps waited for nothing that was read.
    replay_with(&lab, &lab.probe(json!([sleep(50), post, get])).journal, json!([post, get])).exits(0);
    let read = json!({"op": "read", "on": "/notes", "path": "a.txt"});
    replay_with(&lab, &lab.probe(json!([read, sleep(50), read])).journal, json!([read, read])).exits(0);
}

#[test]
fn an_answer_does_not_hold_after_it_was_last_seen() {
    let lab = Lab::new(&format!("{FOLDERS}\nstores = ['s']"));
    let read = json!({"op": "read", "on": "/notes", "path": "a.txt", "quiet": true});
    for ask in [read, json!({"op": "kv-get", "store": "s", "key": "k", "quiet": true})] {
        let journal = lab.probe(json!([ask, sleep(50), ask])).journal;
        replay_with(&lab, &journal, json!([sleep(50), ask])).exits(0);
        replay_with(&lab, &journal, json!([sleep(500), ask])).exits(3).says("waits longer before it reads");
    }
}

const MEASURES: &str = "depends on the time that it measures";

#[test]
fn a_build_that_depends_on_the_clock_matches_only_if_it_reads_it_after_the_same_work() {
    let lab = Lab::new("");
    let work = compute(2_000_000);
    for op in ["wall-clock", "monotonic-clock"] {
        let clock = json!({"op": op});
        let journal = lab.probe(json!([clock, work, clock, work])).journal;
        replay_with(&lab, &journal, json!([clock, work, clock, sleep(500)])).exits(0);
        replay_with(&lab, &journal, json!([clock, work, work, clock])).exits(3).says(MEASURES);
        replay_with(&lab, &journal, json!([clock, clock, work, work])).exits(3).says(MEASURES);
    }
}

#[test]
fn a_build_that_does_not_depend_on_the_clock_may_read_it_at_any_time() {
    let lab = Lab::new("");
    let [wall, monotonic, until] =
        ["wall-clock", "monotonic-clock", "sleep-until"].map(|op| json!({"op": op, "ms": 20, "quiet": true}));
    let journal = lab.probe(json!([wall, monotonic, until, wall])).journal;
    replay_with(&lab, &journal, json!([wall, compute(50_000_000), monotonic, until, sleep(500), wall, wall])).exits(0);
}

#[test]
fn a_build_cannot_match_by_a_time_that_the_recording_never_measured() {
    let lab = Lab::new("");
    // With no recorded reading, the clock stays at 0, and a timer is ready after a fixed number of looks.
    let returning = |value: u64| json!([{"op": "set-global", "value": value, "quiet": true}, {"op": "get-global"}]);
    let journal = lab.probe(returning(0)).journal;
    replay_with(&lab, &journal, json!([compute(2_000_000), {"op": "monotonic-clock"}])).exits(3).says(MEASURES);
    let journal = lab.probe(returning(1003)).journal;
    replay_with(&lab, &journal, json!([{"op": "busy-wait", "ms": 5}])).exits(3).says(MEASURES);
}

#[test]
fn a_build_that_drops_an_unanswered_request_sooner_cannot_match() {
    let server = Upstream::start(|_, _, out| out.wait_for_hang_up());
    let lab = Lab::new(&server.grant());
    let post = |ms: u64| json!([{"op": "http", "method": "POST", "url": server.url, "timeout-ms": ms}]);
    let journal = lab.probe(post(300)).journal;
    replay_with(&lab, &journal, post(300)).exits(0);
    replay_with(&lab, &journal, post(20)).exits(1).says("timeout");
}
