use serde_json::{Value, json};

use crate::support::lab::{FOLDERS, Lab, Recorded, component, probe_call, stopped_by_time, wait_for_timer};
use crate::support::wire::Upstream;
use crate::support::{Output, World};

struct Baseline {
    lab: Lab,
    server: Upstream,
    script: Vec<Value>,
    recorded: Recorded,
}

const READ: usize = 0;
const GET: usize = 1;
const WRITE: usize = 2;
const READ_BACK: usize = 3;
const POST: usize = 5;
const CLOCK: usize = 7;

impl Baseline {
    fn new() -> Self {
        let server = Upstream::start(|_, _, out| out.json(200, "", "0123456789".repeat(2000)));
        let lab = Lab::new(&format!("{FOLDERS}\n{}\nstores = ['s']", server.grant()));
        lab.write("notes/long.txt", "0123456789abcdef".repeat(1000));
        let script = vec![
            json!({"op": "read-stream", "on": "/notes", "path": "long.txt"}),
            json!({"op": "http-race", "url": server.url, "ms": 60_000}),
            json!({"op": "write-stream", "on": "/out", "path": "x", "text": "abc", "repeat": 3000}),
            json!({"op": "read", "on": "/out", "path": "x", "length": 5}),
            json!({"op": "kv-set", "store": "s", "key": "k", "text": "v"}),
            json!({"op": "http", "method": "POST", "url": format!("{}/report", server.url), "text": r#"{"env": "staging"}"#, "quiet": true}),
            json!({"op": "random-bytes", "length": 8}),
            quiet("wall-clock"),
        ];
        let recorded = lab.probe(script.clone().into());
        Self { lab, server, script, recorded }
    }

    fn replay(&self, change: impl FnOnce(&mut Vec<Value>)) -> Value {
        let mut script = self.script.clone();
        change(&mut script);
        let with = format!("probe={}", self.lab.rebuild("probe", &script.into()));
        let report = self.lab.run(&["replay", &self.recorded.journal, "--with", &with, "--json"]).json();
        assert_eq!((&report["comparison"], self.server.requests().len()), (&json!("outward"), 2));
        report
    }
}

fn quiet(op: &str) -> Value {
    json!({"op": op, "text": "a log line", "ms": 5, "quiet": true})
}

#[test]
fn harmless_rebuilds_match() {
    let baseline = Baseline::new();
    let changes: [fn(&mut Vec<Value>); 4] = [
        |script| {
            let noise = ["wall-clock", "monotonic-clock", "stderr", "environment"].map(quiet);
            script.splice(CLOCK..CLOCK, ["sleep", "busy-wait"].map(quiet));
            [CLOCK, WRITE, READ].into_iter().for_each(|at| drop(script.splice(at..at, noise.clone())));
        },
        |script| [READ, GET, WRITE, POST].into_iter().for_each(|at| script[at]["chunk"] = 777.into()),
        |script| {
            [READ, GET, WRITE].into_iter().for_each(|at| script[at]["chunk"] = 100_000.into());
            [GET, POST].into_iter().for_each(|at| script[at]["blocking"] = false.into());
        },
        |script| {
            script[READ]["op"] = "read".into();
            script.insert(
                READ,
                json!({"op": "read", "on": "/notes", "path": "long.txt", "offset": 9000, "length": 10, "quiet": true}),
            );
            script.insert(READ, json!({"op": "compute", "count": 100_000, "quiet": true}));
        },
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let report = baseline.replay(change);
        assert_eq!(report["verdict"], "matched", "rebuild {number}: {report}");
    }
}

#[test]
fn changed_builds_are_caught_at_the_right_step() {
    let baseline = Baseline::new();
    let [write, set, post] = [("write", "/out/x"), ("set", "k"), ("POST", "/report")]
        .map(|(action, target)| baseline.recorded.step(action, target));
    let caught = |change: &dyn Fn(&mut Vec<Value>)| {
        let report = baseline.replay(change);
        json!([report["divergence"]["step"], report["divergence"]["kind"]])
    };
    assert_eq!(caught(&|script| script[WRITE]["text"] = "abd".into()), json!([write, "other_arguments"]));
    assert_eq!(caught(&|script| script[WRITE]["repeat"] = 3001.into())[1], "other_call");
    assert_eq!(caught(&|script| script[WRITE]["repeat"] = 2999.into())[1], "extra_call");
    assert_eq!(caught(&|script| script.swap(POST - 1, POST)), json!([set, "other_call"]));
    assert_eq!(caught(&|script| script.truncate(POST)), json!([post, "missing_call"]));
    assert_eq!(caught(&|script| script.push(script[POST].clone())), json!([1, "extra_call"]));
    assert_eq!(caught(&|script| script.push(json!({"op": "echo"}))), json!([1, "other_result"]));

    // The journal cannot say what any of these would have found.
    assert_eq!(caught(&|script| script[READ]["path"] = "a.txt".into()), json!([1, "extra_call"]));
    assert_eq!(caught(&|script| script[READ_BACK]["length"] = 6.into()), json!([1, "extra_call"]));
    assert_eq!(caught(&|script| script.swap(WRITE, READ_BACK)), json!([1, "extra_call"]));
    assert_ne!(caught(&|script| script[GET]["ms"] = 0.into())[1], Value::Null);

    let report = baseline.replay(|script| script[POST]["text"] = r#"{"env": "production"}"#.into());
    let difference = json!({"path": "$.body.env", "recorded": "\"staging\"", "replayed": "\"production\""});
    assert_eq!(
        (&report["divergence"]["step"], &report["divergence"]["differences"]),
        (&json!(post), &json!([difference]))
    );
}

#[test]
fn a_changed_harness_must_make_the_same_calls() {
    let server = Upstream::counting();
    let lab = Lab::new(&format!("[model]\napi = 'openai-chat'\nurl = '{}'\nname = 'm'", server.url));
    let script = |text| json!([{"op": "ask", "text": text}, {"op": "call", "calls": [probe_call(json!([{"op": "random-u64"}]))]}]);
    let recorded = lab.puppet(script("hello"));
    let replay = |text| {
        lab.run(&["replay", &recorded.journal, "--with", &format!("harness={}", lab.rebuild("puppet", &script(text)))])
    };
    replay("hello").exits(0).says("compared outwardly");
    replay("hullo").exits(1).says("harness: other arguments").says("$.request.messages[0].blocks[0].text");
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_replacement_that_was_never_called_proves_nothing() {
    let lab = Lab::new("");
    let journal = lab.puppet(json!([])).journal;
    lab.run(&["replay", &journal, "--with", "probe=probe.wasm"]).exits(3).says("no component named `probe` was called");
    lab.run(&["replay", &journal, "--with", "harness=types.wasm"]).exits(1).says("does not export");
    lab.run(&["replay", &journal, "--with", "probe=gone.wasm"]).exits(2);
}

#[test]
fn a_build_that_no_longer_hangs_differs_from_the_one_that_did() {
    let (lab, Recorded { journal, .. }) = stopped_by_time(50, &[], json!({"op": "spin"}));
    lab.run(&["replay", &journal, "--with", "probe=probe.wasm"]).exits(0);
    replay_with(&lab, &journal, json!([{"op": "spin"}])).exits(3).says("might be stopped at another point");
    lab.run(&["replay", &journal, "--with", &format!("probe={}", lab.rebuild("probe", &json!([])))])
        .exits(1)
        .says("other result");
}

#[test]
fn a_build_that_could_have_got_other_answers_diverges() {
    let server = Upstream::start(|_, _, out| {
        std::thread::sleep(std::time::Duration::from_millis(200));
        out.json(200, "", "{}");
    });
    let lab = Lab::new(&format!("{FOLDERS}\n{}\nlimits = {{ time = '10m' }}", server.grant()));
    let sleep = |ms: u64| json!({"op": "sleep", "ms": ms, "quiet": true});
    let race = |ms: u64| json!({"op": "http-race", "url": server.url, "ms": ms});
    let get = json!({"op": "http", "url": server.url, "quiet": true});
    let read = json!({"op": "read", "on": "/notes", "path": "a.txt"});
    let patient = |ms: u64| json!({"op": "http", "url": server.url, "quiet": true, "timeout-ms": ms});
    let clock = quiet("monotonic-clock");
    let open = |name| json!({"op": "open", "on": "/out", "path": name, "flags": ["create", "write"], "as": name});
    let [log, data] = ["log", "data"].map(|name| json!({"op": "write", "on": name, "text": name, "quiet": true}));
    let sync = json!({"op": "sync", "on": "log", "quiet": true});
    for (recorded, harmless, changed) in [
        (json!([race(60_000)]), json!([sleep(300_000), race(60_000)]), json!([sleep(300_000), race(50)])),
        (json!([get, clock]), json!([patient(60_000), clock]), json!([patient(50), clock])),
        (json!([get, read]), json!([get, sleep(1), read]), json!([read, get])),
        (json!([read]), json!([read, sleep(540_000)]), json!([read, sleep(601_000)])),
        (
            json!([open("log"), open("data"), log, sync, data]),
            json!([open("log"), open("data"), sync, log, sync, data, sync]),
            json!([open("log"), open("data"), data, log, sync]),
        ),
    ] {
        let journal = lab.probe(recorded).journal;
        for (script, status) in [(harmless, 0), (changed, 1)] {
            let replay = lab.run(&["replay", &journal, "--with", &format!("probe={}", lab.rebuild("probe", &script))]);
            assert_eq!(replay.status, status, "{script}\n{}", replay.stdout);
        }
    }

    // A fork's copy of a response was made in no time.
    let parent = lab.probe(json!([sleep(1), race(60_000), read]));
    let at = parent.step("read", "a.txt").to_string();
    let fork = lab.record(&["fork", &parent.journal, "--at", &at, "--spec", "spec.toml"]).journal;
    for (ms, status) in [(60_000, 0), (50, 1)] {
        let build = lab.rebuild("probe", &json!([sleep(1), race(ms), read]));
        lab.run(&["replay", &fork, "--with", &format!("probe={build}")]).exits(status);
    }
}

pub(super) fn replay_with(lab: &Lab, journal: &str, script: Value) -> Output {
    lab.run(&["replay", journal, "--with", &format!("probe={}", lab.rebuild("probe", &script))])
}

#[test]
fn a_call_through_another_handle_diverges() {
    let lab = Lab::new(FOLDERS);
    lab.write("out/sub/a", "");
    let open = |path, flag, name| json!({"op": "open", "on": "/out", "path": path, "flags": [flag], "as": name});
    let opened = [open("kept.txt", "read", "r"), open("kept.txt", "write", "w"), open("sub", "directory", "sub")];
    let script = |last: &Value| Value::from([&opened[..], std::slice::from_ref(last)].concat());
    let write = |on| json!({"op": "write", "on": on, "text": "new", "quiet": true});
    let resize = |on| json!({"op": "set-size", "on": on, "size": 2, "quiet": true});
    let read = |on| json!({"op": "read", "on": on, "quiet": true});
    let stat = |on, path| json!({"op": "stat-at", "on": on, "path": path, "quiet": true});
    for (recorded, changed, words) in [
        (write("w"), write("r"), "$.handle"),
        (resize("w"), resize("r"), "opened for reading"),
        (read("r"), read("w"), "extra call"),
        (stat("/out", "sub/../kept.txt"), stat("sub", "../kept.txt"), "extra call"),
    ] {
        replay_with(&lab, &lab.probe(script(&recorded)).journal, script(&changed)).exits(1).says(words);
    }
}

#[test]
fn what_was_learnt_of_a_file_before_a_write_is_stale_under_any_name() {
    let lab = Lab::new(FOLDERS);
    verbatim_format::os::symlink("kept.txt".as_ref(), &lab.path("out/link")).unwrap();
    let open = json!({"op": "open", "on": "/out", "path": "kept.txt", "flags": ["write"], "as": "w"});
    let append = json!({"op": "append", "on": "w", "text": "more", "quiet": true});
    for path in ["./kept.txt", "link"] {
        let stat = json!({"op": "stat-at", "on": "/out", "path": path});
        let journal = lab.probe(json!([open, stat, append])).journal;
        replay_with(&lab, &journal, json!([open, append, stat])).exits(3).says("details of a file");
    }
}

#[test]
fn a_request_must_be_awaited_as_it_was() {
    let server = Upstream::counting();
    let lab = Lab::new(&server.grant());
    let post = json!({"op": "http", "method": "POST", "url": server.url, "quiet": true});
    let mut hasty = post.clone();
    hasty["length"] = 1.into();
    let journal = lab.probe(json!([post, post])).journal;
    replay_with(&lab, &journal, json!([hasty, post])).exits(1).says("without waiting for it");
    replay_with(&lab, &journal, json!([post, hasty])).exits(1).says("missing call");
}

#[test]
fn tool_calls_must_run_together_as_they_did() {
    let lab = Lab::new("");
    let call = probe_call(json!([]));
    let [mut first, mut second] = [call.clone(), call];
    first["id"] = "a".into();
    second["id"] = "b".into();
    let end = json!({"op": "fail", "text": "end"});
    let apart = json!([{"op": "call", "calls": [first]}, {"op": "call", "calls": [second]}, end]);
    let together = json!([{"op": "call", "calls": [first, second]}, end]);
    let journals = [&apart, &together].map(|script| lab.puppet(script.clone()).journal);
    for (script, same, other) in [(apart, 0, 1), (together, 1, 0)] {
        let with = format!("harness={}", lab.rebuild("puppet", &script));
        lab.run(&["replay", &journals[same], "--with", &with]).exits(0);
        lab.run(&["replay", &journals[other], "--with", &with]).exits(1).says("at the same time as");
    }
}

#[test]
fn a_slower_build_cannot_match_near_its_time_limit_or_in_a_close_race() {
    let world = World::new();
    let path = world.path("0.vbj");
    let server = Upstream::start(move |_, _, out| {
        wait_for_timer(&path);
        std::thread::sleep(std::time::Duration::from_millis(700));
        out.json(200, "", "{}");
    });
    let lab = Lab::in_world(world, &format!("{}\nlimits = {{ time = '1m' }}", server.grant()));
    let race = json!({"op": "http-race", "url": server.url, "ms": 50});
    let compute = json!({"op": "compute", "count": 10_000_000, "quiet": true});
    let journal = lab.probe(json!([race])).journal;
    replay_with(&lab, &journal, json!([race, quiet("stderr")])).exits(0);
    replay_with(&lab, &journal, json!([compute, race])).exits(3).says("could change the outcome of a race");
    let sleep = json!({"op": "sleep", "ms": 59_500, "quiet": true});
    replay_with(&lab, &journal, json!([race, sleep])).exits(3).says("may pass its `time` limit");

    // This sleep leaves five seconds. The recording itself might pass a limit that short.
    let sleep = json!({"op": "sleep", "ms": 55_000, "quiet": true});
    let compute = json!({"op": "compute", "count": 1_000_000_000, "quiet": true});
    let journal = lab.probe(json!([])).journal;
    replay_with(&lab, &journal, json!([sleep])).exits(0);
    replay_with(&lab, &journal, json!([sleep, compute])).exits(3).says("may pass its `time` limit");
}

#[test]
fn a_build_must_offer_the_same_tools_wherever_they_were_listed() {
    let lab = Lab::new("[tools.types]\ncomponent = 'types.wasm'");
    let mut code = component("types");
    while let Some(at) = code.windows(9).position(|window| window == b"echo-enum") {
        code[at..][..4].copy_from_slice(b"drop");
    }
    lab.write("renamed.wasm", code);
    let mut code = component("types");
    while let Some(at) = code.windows(12).position(|window| window == b"types/shapes") {
        code[at..][..12].copy_from_slice(b"types/shaped");
    }
    lab.write("moved.wasm", code);
    // This adds an empty custom section.
    lab.write("alike.wasm", [&component("types")[..], b"\0\x02\x01x"].concat());
    let call = json!({"name": "types__echo-option", "arguments": {"value": "x"}});
    let listed = lab.puppet(json!([{"op": "list-tools"}, {"op": "call", "calls": [call]}])).journal;
    lab.write("input", format!("{}\n", json!({"id": 1, "method": "tools/call", "params": call})));
    let input = std::fs::File::open(lab.path("input")).unwrap();
    Output::of(lab.command(&["serve", "spec.toml", "-o", "served.vbj"]).stdin(input)).exits(0);
    for journal in [&listed, "served.vbj"] {
        lab.run(&["replay", journal, "--with", "types=alike.wasm"]).exits(0);
        lab.run(&["replay", journal, "--with", "types=renamed.wasm"]).exits(1).says("$.types__drop-enum");
        lab.run(&["replay", journal, "--with", "types=moved.wasm"]).exits(3).says("another interface");
    }
    let called = lab.record(&["call", "spec.toml", "types.echo-option", r#"{"value": "x"}"#]).journal;
    lab.run(&["replay", &called, "--with", "types=renamed.wasm"]).exits(0);
}

#[test]
fn a_list_of_tools_cannot_be_proven_without_the_recorded_build() {
    let lab = Lab::new("[tools.types]\ncomponent = 'large.wasm'");
    // This adds a custom section of 2 MiB, which keeps the code out of the journal.
    let mut large = [&component("types")[..], b"\0\x80\x80\x80\x01\x01x"].concat();
    large.resize(large.len() + (2 << 20) - 2, 0);
    lab.write("large.wasm", large);
    let call = json!({"name": "types__echo-option", "arguments": {"value": "x"}});
    let journal = lab.puppet(json!([{"op": "list-tools"}, {"op": "call", "calls": [call]}])).journal;
    lab.run(&["pack", &journal, "-o", "packed.vbj"]).exits(0);
    std::fs::remove_dir_all(lab.home().root().join("components")).unwrap();
    lab.run(&["replay", &journal, "--with", "types=types.wasm"]).exits(3).says("another interface");
    lab.run(&["replay", &journal, "--with", "types=large.wasm"]).exits(0);
    lab.run(&["replay", "packed.vbj", "--with", "types=types.wasm"]).exits(0);
}

#[test]
fn a_build_that_records_more_cannot_match_near_its_journal_limit() {
    let lab = Lab::new("limits = { journal = '20KB' }");
    let print = |size: u64| json!([{"op": "stdout", "text": "x", "repeat": size, "quiet": true}]);
    let journal = lab.probe(print(10)).journal;
    replay_with(&lab, &journal, print(5000)).exits(0);
    replay_with(&lab, &journal, print(30_000)).exits(3).says("may pass its `journal` limit");
}

#[test]
fn a_build_must_keep_the_signature_that_a_caller_with_bad_arguments_was_told() {
    let lab = Lab::new("[tools.types]\ncomponent = 'types.wasm'");
    let mut code = component("types");
    while let Some(at) = code.windows(10).position(|window| window == b"divided-by") {
        code[at..][..10].copy_from_slice(b"divided-to");
    }
    lab.write("renamed.wasm", code);
    lab.write("alike.wasm", [&component("types")[..], b"\0\x02\x01x"].concat());
    let journal = lab.puppet(json!([{"op": "call", "calls": [{"name": "types__divide", "arguments": {}}]}])).journal;
    lab.run(&["replay", &journal, "--with", "types=alike.wasm"]).exits(0);
    lab.run(&["replay", &journal, "--with", "types=renamed.wasm"]).exits(1).says("divided-to");
}

#[test]
fn a_build_cannot_match_if_only_one_of_the_two_replaces_a_file_in_one_step() {
    let code = include_bytes!("../../../recorder/components/files.wasm");
    let lab = Lab::new("");
    lab.write("builtin.wasm", code);
    lab.write("copy.wasm", [&code[..], b"\0\x02\x01x"].concat());
    for (recorded, same, other) in [("builtin:files", "builtin", "copy"), ("copy.wasm", "copy", "builtin")] {
        lab.grant(&format!("[tools.files]\ncomponent = '{recorded}'\n{FOLDERS}"));
        let call = |function, arguments| lab.record(&["call", "spec.toml", function, arguments]).journal;
        let replay = |journal: &str, build| lab.run(&["replay", journal, "--with", &format!("files={build}.wasm")]);
        let written = call("files.write", r#"{"path": "/out/kept.txt", "content": "new"}"#);
        replay(&written, same).exits(0);
        replay(&written, other).exits(3).says("replaces a file in one step");
        replay(&call("files.read", r#"{"path": "/out/kept.txt"}"#), other).exits(0);
    }
}
