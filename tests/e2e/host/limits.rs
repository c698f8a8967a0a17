use serde_json::{Value, json};

use crate::support::lab::{FOLDERS, Lab, probe_call};
use crate::support::wire::Upstream;

/// The tool fails with the code, the session goes on, and the replay ends the same way.
#[track_caller]
fn assert_stops(grants: &str, script: Value, code: &str) {
    let call = |script| json!({"op": "call", "calls": [probe_call(script)]});
    let lab = Lab::new(&format!("{grants}\n[tools.next]\ncomponent = 'types.wasm'"));
    let next = json!({"op": "call", "calls": [{"name": "next__echo-bool", "arguments": {"value": true}}]});
    let recorded = lab.puppet(json!([call(script), next]));
    let results = recorded.results();
    assert_eq!(recorded.of_kind("tool")[0]["code"], code, "{results:?}");
    assert_eq!((&results[0][0]["is_error"], &results[1][0]["content"]), (&json!(true), &json!("true")));
}

#[test]
fn time_is_limited_whatever_a_component_does() {
    let silent = Upstream::start(|_, _, out| out.wait_for_hang_up());
    let grants = format!("limits = {{ time = '200ms' }}\n{}", silent.grant());
    for operation in [
        json!({"op": "spin"}),
        json!({"op": "sleep", "ms": 3_600_000}),
        json!({"op": "busy-wait", "ms": 3_600_000}),
        json!({"op": "http", "url": silent.url}),
    ] {
        assert_stops(&grants, json!([{"op": "wall-clock"}, operation]), "time-limit");
    }
}

#[test]
fn memory_fuel_handles_and_the_stack_are_limited() {
    assert_stops("limits = { memory = '16MiB' }", json!([{"op": "grow-memory"}]), "memory-limit");
    assert_stops("limits = { memory = '1KiB' }", json!([]), "memory-limit");
    assert_stops("limits = { fuel = 2000000 }", json!([{"op": "spin"}]), "fuel-limit");
    assert_stops("limits = { handles = 50 }", json!([{"op": "open-handles"}]), "handle-limit");
    assert_stops("", json!([{"op": "recurse"}]), "trap");
    assert_stops("", json!([{"op": "exit-with-code", "code": 3}]), "exit");
}

#[test]
fn bodies_are_limited_in_both_directions() {
    let server = Upstream::start(|_, _, out| out.json(200, "", "x".repeat(20_000)));
    let grants = format!("limits = {{ body = '10KB' }}\nstores = ['s']\n{}", server.grant());
    for operation in [
        json!({"op": "echo", "text": "x", "repeat": 20_000}),
        json!({"op": "random-bytes", "length": u32::MAX}),
        json!({"op": "kv-set", "store": "s", "key": "k", "text": "x", "repeat": 20_000}),
        json!({"op": "http", "method": "POST", "url": server.url, "text": "x", "repeat": 20_000}),
        json!({"op": "http", "url": server.url, "quiet": true}),
    ] {
        assert_stops(&grants, json!([operation]), "body-limit");
    }
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_small_body_limit_does_not_keep_large_files_from_being_read_and_written() {
    let lab = Lab::new(&format!("limits = {{ body = '10KB' }}\n{FOLDERS}"));
    let write = json!({"op": "write-stream", "on": "/out", "path": "big", "text": "x", "repeat": 50_000});
    assert_eq!(
        lab.probe(json!([write, {"op": "skip", "on": "/out", "path": "big", "length": 5000}])).results(),
        [50_000, 5000]
    );
}

#[test]
fn journal_growth_is_limited() {
    assert_stops("limits = { journal = '100KB' }", json!([{"op": "print-forever"}]), "journal-limit");
}

#[test]
fn waiting_for_a_tool_is_not_the_harnesses_own_time() {
    let lab = Lab::new("");
    lab.write(
        "spec.toml",
        "[harness]\ncomponent = 'puppet.wasm'\nlimits = { time = '2s' }\n[tools.probe]\ncomponent = 'probe.wasm'",
    );
    let nap = probe_call(json!([{"op": "sleep", "ms": 2200}]));
    let recorded = lab
        .puppet(json!([{"op": "call", "calls": [nap]}, {"op": "say", "text": "woke"}, {"op": "sleep", "ms": 60_000}]));
    recorded.output.exits(1).says("woke").says("stopped at its `time` limit of 2s");
}
