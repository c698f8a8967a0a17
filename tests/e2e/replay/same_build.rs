//! The recorded build matches itself under `--with`, whatever it did and whatever it was answered.

use fastrand::Rng;
use serde_json::{Value, json};
use verbatim_format::{Answer, Limits, Op};

use super::exact::edited_copy;
use crate::support::lab::{FOLDERS, Lab, component, probe_call};
use crate::support::wire::Upstream;

const SEEDS: u64 = 12;

/// One of each kind of effect that a tool can have, with some that fail or are refused.
fn effects(url: &str) -> Vec<Value> {
    let plain = ["wall-clock", "monotonic-clock", "random-bytes", "insecure-seed", "environment", "preopens", "stderr"];
    let timed = ["sleep", "sleep-until", "busy-wait"];
    let on_files = [
        "read",
        "write",
        "append",
        "list",
        "stat",
        "stat-at",
        "metadata-hash-at",
        "sync",
        "set-size",
        "set-times",
        "mkdir",
        "rmdir",
        "unlink",
        "rename",
        "link",
        "symlink",
        "readlink",
    ];
    let on_stores = ["kv-get", "kv-set", "kv-delete", "kv-exists", "kv-list-keys", "kv-increment"];
    let mut all = vec![
        json!({"op": "poll", "timers": [1, 60_000]}),
        json!({"op": "http", "method": "POST", "url": url, "text": "body"}),
        json!({"op": "http", "url": url, "blocking": false, "length": 3}),
        json!({"op": "http-race", "url": url, "ms": 0}),
        json!({"op": "http", "url": "http://ungranted.invalid/"}),
        json!({"op": "dns", "name": "ungranted.invalid"}),
        json!({"op": "tcp-connect", "address": url.trim_start_matches("http://")}),
        json!({"op": "write", "on": "/notes", "path": "a.txt"}),
    ];
    all.extend(plain.iter().chain(&timed).map(|op| json!({"op": op, "text": "a log", "ms": 1})));
    all.extend(
        on_files.map(|op| json!({"op": op, "on": "/out", "path": "a", "to-path": "b", "target": "b", "text": "x"})),
    );
    all.extend(on_stores.map(|op| json!({"op": op, "store": "s", "key": "k", "text": "v"})));
    all
}

#[test]
fn the_recorded_build_matches_itself_for_every_kind_of_effect_and_ending() {
    let server = Upstream::counting();
    let lab = Lab::new("");
    let model = format!("[model]\napi = 'openai-chat'\nurl = '{}'\nname = 'm'", server.url);
    let endings = ["echo", "fail", "trap", "exit", "spin", "open-handles"];
    std::fs::create_dir(lab.path("all")).unwrap();
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let mut script = effects(&server.url);
        rng.shuffle(&mut script);
        script.push(json!({"op": endings[seed as usize % endings.len()]}));
        // The later seeds are stopped at whichever effect passes the limit.
        let journal_limit = if seed < SEEDS / 2 { 1 << 24 } else { rng.u32(500..12_000) };
        let limits = format!("limits = {{ fuel = 200000000, handles = 500, journal = '{journal_limit}B' }}");
        lab.grant(&format!("{FOLDERS}\n{}\nstores = ['s']\n{limits}\n{model}", server.grant()));
        let call = json!({"op": "call", "calls": [probe_call(script.into())]});
        let run = json!([{"op": "ask", "text": "hello"}, {"op": "clock"}, call]).to_string();
        lab.run(&["run", "spec.toml", &run, "-o", &format!("all/{seed}.vbj")]).exits(0);
    }
    let replay = lab.run(&["replay", "all", "--with", "probe=probe.wasm", "--with", "harness=puppet.wasm"]);
    replay.exits(0).says(&format!("{SEEDS} matched"));
}

#[test]
fn a_build_matches_although_the_wall_clock_was_set_back() {
    let lab = Lab::new("");
    let recorded = lab.probe(json!([{"op": "wall-clock"}, {"op": "wall-clock"}]));
    let journal = edited_copy(&lab, &recorded.journal, Some("another engine"), Limits::default(), |steps| {
        let clocks = steps.iter_mut().filter(|step| step.call.op == Op::Clock { wall: true });
        clocks.zip([9, 7]).for_each(|(step, seconds)| step.answer = Answer::clock(seconds * 1_000_000_000));
        let result = String::from_utf8(steps[0].answer.data.clone()).unwrap();
        let mut result: Value = serde_json::from_str(&result).unwrap();
        for (position, seconds) in [9, 7].into_iter().enumerate() {
            result[position]["ok"] = json!({"nanoseconds": 0, "seconds": seconds});
        }
        steps[0].answer.data = result.to_string().into();
    });
    // This adds an empty custom section.
    lab.write("alike.wasm", [&component("probe")[..], b"\0\x02\x01x"].concat());
    for build in ["probe=probe.wasm", "probe=alike.wasm"] {
        lab.run(&["replay", &journal, "--with", build]).exits(0);
    }
}

#[test]
fn ignore_rules_are_said_to_be_unused_for_components() {
    let lab = Lab::new("");
    let journal = lab.probe(json!([])).journal;
    lab.run(&["replay", &journal, "--ignore", "uuids"]).exits(0).says("the ignore rules were not used for 1 journal");
    assert_eq!(lab.run(&["replay", &journal]).exits(0).stderr, "");
}
