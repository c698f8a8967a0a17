use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::Output;
use crate::support::lab::{FOLDERS, Lab, probe_call, stopped_by_time};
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
        "[harness]\ncomponent = 'puppet.wasm'\nlimits = { time = '8s' }\n[tools.probe]\ncomponent = 'probe.wasm'",
    );
    // The harness's own time includes a sync of the journal, which takes seconds on a busy disk.
    let nap = probe_call(json!([{"op": "sleep", "ms": 8200}]));
    let recorded = lab
        .puppet(json!([{"op": "call", "calls": [nap]}, {"op": "say", "text": "woke"}, {"op": "sleep", "ms": 60_000}]));
    recorded.output.exits(1).says("woke").says("stopped at its `time` limit of 8s");
}

/// A script that appends to `out/log` and flushes, keeps the file open, and goes on with `rest`.
fn append_then(rest: &[Value]) -> Value {
    let open = json!({"op": "open", "on": "/out", "path": "log", "as": "log", "flags": ["write", "create"]});
    [open, append("first;")].iter().chain(rest).cloned().collect()
}

fn append(text: &str) -> Value {
    json!({"op": "append", "on": "log", "text": text, "blocking": true})
}

#[test]
fn a_flushed_write_is_delivered_at_every_limit() {
    for endless in [json!({"op": "spin"}), json!({"op": "busy-wait", "ms": 3_600_000})] {
        let (lab, _) = stopped_by_time(1000, append_then(&[]).as_array().unwrap(), endless);
        assert_eq!(lab.read("out/log"), b"first;");
    }
    let large = json!({"op": "append", "on": "log", "text": "x", "repeat": 8000, "blocking": true});
    for (limit, ending, code, size) in [
        ("fuel = 100000000", json!({"op": "spin"}), "fuel-limit", 6),
        ("memory = '16MiB'", json!({"op": "grow-memory"}), "memory-limit", 6),
        ("body = '10KB'", json!({"op": "random-bytes", "length": u32::MAX}), "body-limit", 6),
        ("journal = '100KB'", json!({"op": "print-forever"}), "journal-limit", 6),
        // Here it is the write itself that passes the limit.
        ("journal = '4KB'", large, "journal-limit", 4102),
    ] {
        let lab = Lab::new(&format!("limits = {{ {limit} }}\n{FOLDERS}"));
        let recorded = lab.probe(append_then(&[ending]));
        assert_eq!(recorded.of_kind("tool")[0]["code"], code);
        let log = lab.read("out/log");
        assert!(log.starts_with(b"first;") && log.len() == size, "{limit}: {} bytes", log.len());
    }
}

#[test]
fn a_flushed_write_is_delivered_at_a_signal_and_not_again_on_resuming() {
    // A signal that comes after the busy wait finds the component held at a request.
    let is_resuming = Arc::new(AtomicBool::new(false));
    let may_answer = is_resuming.clone();
    let server = Upstream::start(move |_, _, out| match may_answer.load(Ordering::SeqCst) {
        true => out.json(200, "", "{}"),
        false => out.wait_for_hang_up(),
    });
    let lab = Lab::new(&format!("{FOLDERS}\n{}", server.grant()));
    let request = json!({"op": "http", "url": server.url});
    let script = append_then(&[json!({"op": "busy-wait", "ms": 2000}), request, append("second;")]);
    let arguments = json!({"script": script.to_string()}).to_string();
    let mut child = lab.command(&["call", "spec.toml", "probe.run", &arguments, "-o", "cut.vbj"]).spawn().unwrap();
    while !std::fs::read(lab.path("out/log")).is_ok_and(|log| log == b"first;") {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    Output::of(Command::new("sh").args(["-c", &format!("kill -TERM {}", child.id())])).exits(0);
    let cut = lab.check("cut.vbj".into(), Output::of_status(child.wait().unwrap().code().unwrap()));
    assert_eq!(lab.read("out/log"), b"first;");

    is_resuming.store(true, Ordering::SeqCst);
    // The request is the only call whose outcome may be unknown.
    let retry: &[&str] = if cut.of_kind("http").is_empty() { &[] } else { &["--unknown", "retry"] };
    lab.record(&[&["resume", "cut.vbj", "--spec", "spec.toml"], retry].concat()).output.exits(0);
    assert_eq!(lab.read("out/log"), b"first;second;");
}

#[test]
fn a_flushed_write_survives_sigkill_and_is_not_made_again_on_resuming() {
    for (write, expected) in [
        (append("first;"), &b"first;"[..]),
        (json!({"op": "append", "on": "log", "text": "first;", "chunk": 2, "blocking": false}), b"first;"),
        (json!({"op": "write", "on": "log", "text": "first;"}), b"first;"),
        (json!({"op": "write-zeroes", "on": "log", "size": 3}), b"\0\0\0"),
    ] {
        let lab = Lab::new(&format!("limits = {{ time = '10m' }}\n{FOLDERS}"));
        // Neither of these writes the buffer out. The large step pushes the print into the journal's file.
        let print = json!({"op": "stdout", "text": "x"});
        let random = json!({"op": "random-bytes", "length": 2_000_000, "quiet": true});
        let mut script = append_then(&[print, random, json!({"op": "spin"})]);
        script[1] = write;
        let arguments = json!({"script": script.to_string()}).to_string();
        let mut child = lab.command(&["call", "spec.toml", "probe.run", &arguments, "-o", "cut.vbj"]).spawn().unwrap();
        while !lab.run(&["log", "cut.vbj", "--json", "--all"]).stdout.contains(r#""print""#) {
            assert!(child.try_wait().unwrap().is_none());
        }
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(lab.read("out/log"), expected);

        lab.grant(&format!("limits = {{ fuel = 1000000000 }}\n{FOLDERS}"));
        lab.record(&["resume", "cut.vbj", "--spec", "spec.toml", "--unknown", "fail"]).output.exits(1);
        assert_eq!(lab.read("out/log"), expected);
    }
}

#[test]
fn a_last_write_that_the_journal_lacks_leaves_another_build_unproven() {
    let lab = Lab::new(&format!("limits = {{ memory = '16MiB' }}\n{FOLDERS}"));
    let mut script = append_then(&[json!({"op": "grow-memory"})]);
    let replacement = format!("probe={}", lab.rebuild("probe", &script));
    lab.run(&["replay", &lab.probe(script.clone()).journal, "--with", &replacement]).exits(0);
    script[1]["text"] = "".into();
    lab.run(&["replay", &lab.probe(script).journal, "--with", &replacement]).exits(3).says("still to come");
}

#[test]
fn a_fixed_limit_is_named_as_itself() {
    let calls = vec![json!({"name": "none", "arguments": {}}); 1025];
    let recorded = Lab::new("").puppet(json!([{"op": "call", "calls": calls}]));
    recorded.output.exits(1).says("stopped at the fixed limit of 1024 tool calls at once");
}
