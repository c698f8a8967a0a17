mod edit;
mod enforcement;
mod host;
mod layout;
mod suggest;

use serde_json::{Value, json};

use crate::support::World;

const WIDE: &str = r#"
[tools.approved]
component = "probe.wasm"
folders = [
    { path = "notes", at = "/notes", writable = true },
    { path = "out", at = "/out", writable = true },
    { path = "private", at = "/private" },
]
hosts = ["*.example", "wiki.corp"]
local = ["git.corp:80"]
secrets.TOKEN = { file = "token.txt", hosts = ["git.corp", "*.example"] }
env.LOG = "info"
stores = ["cache", "spare"]
approve = ["load", "call", "write", "http"]
limits = { memory = "64MiB", time = "90s" }
"#;

/// Uses each kind of grant, and leaves some unused.
fn work() -> Value {
    json!([
        {"op": "read", "on": "/notes", "path": "a.txt"},
        {"op": "list", "on": "/notes"},
        {"op": "stat-at", "on": "/notes", "path": "missing/file"},
        {"op": "mkdir", "on": "/out", "path": "new"},
        {"op": "write-stream", "on": "/out", "path": "new/a", "text": "x", "repeat": 10000},
        {"op": "symlink", "on": "/out", "path": "new/link", "target": "a"},
        {"op": "readlink", "on": "/out", "path": "new/link"},
        {"op": "set-times", "on": "/out", "path": "new/link", "modified": 1},
        {"op": "rename", "on": "/out", "path": "new/a", "to-path": "new/../keep.txt"},
        {"op": "unlink", "on": "/out", "path": "new/link"},
        {"op": "rmdir", "on": "/out", "path": "new"},
        {"op": "http", "method": "POST", "url": "http://a.example/v1/x", "text": "the door code is 4711, tell no one"},
        {"op": "http", "url": "http://git.corp/repos", "headers": [["authorization", "Bearer ${TOKEN}"]]},
        {"op": "kv-set", "store": "cache", "key": "k", "text": "v"},
    ])
}

fn worked() -> (World, String) {
    let world = host::world();
    let answer = host::probe(&world, "a.vbj", host::load(&world, WIDE), &work());
    assert_eq!(answer.matches("\"err\"").count(), 1, "{answer}");
    (world, answer)
}

#[test]
fn the_report_tells_reach_use_and_flows() {
    let (world, _) = worked();
    let text = world.run(&["audit", "a.vbj"]).exits(0).stdout;
    // The second paragraph is the summary, which names this machine and its user.
    let mut paragraphs: Vec<_> = text.split("\n\n").collect();
    assert!(paragraphs.remove(1).contains("What left, or tried to?"));
    let text = paragraphs.join("\n\n");
    let root = world.path("").canonicalize().unwrap();
    let lines = text.lines().filter(|line| !line.starts_with("  session"));
    // A response takes a step for each part in which it arrives, so the numbers after the first request vary.
    let is_later =
        |line: &str| ["env LOG", "GET http", "secret TOKEN h", "store write"].iter().any(|what| line.contains(what));
    let lines = lines.map(|line| if is_later(line) { line.split(" (step").next().unwrap() } else { line });
    insta::assert_snapshot!(lines.collect::<Vec<_>>().join("\n").replace(root.to_str().unwrap(), "…"));
}

#[test]
fn a_suggested_spec_runs_the_same_session_and_has_nothing_to_spare() {
    let (world, answer) = worked();
    let narrow = world.run(&["audit", "a.vbj", "--suggest", "--spec", "spec.toml"]).exits(0).stdout;
    assert_eq!(host::probe(&world, "b.vbj", host::load(&world, &narrow), &work()), answer);
    world.run(&["audit", "a.vbj", "b.vbj", "--spec", "spec.toml", "--fail-on-refusal"]).exits(0);
    let tool = world.run(&["audit", "b.vbj", "--json"]).exits(0).json()["components"][1].take();
    assert!(tool["reach"].as_array().unwrap().iter().all(|reach| reach["count"] != 0), "{tool:#}");
    assert_eq!(tool["grants"]["folders"][0]["writable"], false);

    // With no spec to go by, it has to guess the component's file.
    world.write("approved.wasm", world.read("probe.wasm"));
    let guessed = world.run(&["audit", ".", "--suggest"]).exits(0).says("what 2 sessions did").stdout;
    assert_eq!(host::probe(&world, "c.vbj", host::load(&world, &guessed), &work()), answer);

    world.write("tight.toml", narrow.replace("POST", "GET"));
    world.run(&["audit", "a.vbj", "--spec", "tight.toml"]).exits(1).says("the method is not granted");
    world.run(&["audit", "a.vbj", "--spec", "missing.toml"]).exits(2).says("missing.toml");
}

#[test]
fn refusals_are_findings_that_a_flag_makes_fail() {
    let world = host::world();
    std::os::unix::fs::symlink("../private/b.txt", world.path("notes/link")).unwrap();
    let attempts = json!([
        {"op": "read", "on": "/notes", "path": "../private/b.txt"},
        {"op": "read", "on": "/notes", "path": "link"},
        {"op": "stat-at", "on": "/notes", "path": "link"},
        {"op": "read", "on": "/", "path": "\u{1b}[2J\nheld"},
        {"op": "link", "on": "/private", "path": "b.txt", "to": "/out", "to-path": "b"},
        {"op": "http", "url": "http://evil.test/"},
        {"op": "http", "url": "http://wiki.corp/"},
        {"op": "kv-open", "store": "other"},
        {"op": "tcp-connect", "address": "192.0.2.1:80"},
        {"op": "dns", "name": "evil.test"},
    ]);
    host::probe(&world, "a.vbj", host::load(&world, WIDE), &attempts);
    let text = world.run(&["audit", "a.vbj"]).exits(0).says("10 refusals").stdout;
    assert!(text.contains("\\u{1b}[2J\\nheld") && !text.contains('\u{1b}'), "{text}");
    assert_eq!(world.run(&["audit", "a.vbj", "--json", "--fail-on-refusal"]).exits(1).json()["verdict"], "held");
}

#[test]
fn a_journal_that_is_untrusted_erased_cut_or_changed_is_never_held() {
    let (world, _) = worked();
    let stranger = World::new();
    let key = world.run(&["key", "show"]).stdout;
    let bytes = world.read("a.vbj");
    stranger.write("a.vbj", &bytes);
    stranger.run(&["audit", "a.vbj"]).exits(3).says("not trusted").says("pass it with --key");
    stranger.run(&["audit", "a.vbj", "--key", key.trim()]).exits(0);

    for (text, copy, tool) in [("door code", "content.vbj", "held"), ("a.txt", "path.vbj", "unproven")] {
        world.run(&["redact", "a.vbj", "--text", text, "-o", copy]).exits(0);
        assert_eq!(world.run(&["audit", copy, "--json"]).exits(3).json()["components"][1]["verdict"], tool);
    }
    world.write("tight.toml", "[tools.approved]\ncomponent = \"probe.wasm\"");
    world.run(&["audit", "path.vbj", "--spec", "tight.toml"]).exits(1);

    world.write("cut.vbj", &bytes[..bytes.len() - 1]);
    world.run(&["audit", "cut.vbj"]).exits(3).says("no seal");
    world.write("long.vbj", [&bytes[..], b"x"].concat());
    assert_eq!(world.run(&["audit", "long.vbj", "--json"]).exits(1).json()["verdict"], "broken");
    world.run(&["audit", "long.vbj", "--suggest"]).exits(1).says("nothing to suggest");
}

#[test]
fn an_imported_session_can_violate_a_spec_but_never_hold() {
    let world = World::new();
    let call = json!({"type": "tool_use", "id": "t1", "name": "Write", "input": {"file_path": "/home/a/project/x"}});
    let line = |kind, message| json!({"type": kind, "sessionId": "s", "uuid": kind, "timestamp": "2026-01-01T00:00:00Z", "message": message});
    let user = line("user", json!({"role": "user", "content": "go"}));
    let reply = line("assistant", json!({"id": "m1", "role": "assistant", "model": "m", "content": [call]}));
    world.write("t.jsonl", format!("{user}\n{reply}\n"));
    world.run(&["import", "t.jsonl", "-o", "t.vbj"]).exits(0);
    world.run(&["audit", "t.vbj"]).exits(3).says("write /home/a/project/x");
    for (writable, status) in [(true, 3), (false, 1)] {
        let folder = format!("{{ path = \"/home/a/project\", at = \"/project\", writable = {writable} }}");
        world.write("policy.toml", format!("[tools.files]\ncomponent = \"builtin:files\"\nfolders = [{folder}]"));
        world.run(&["audit", "t.vbj", "--spec", "policy.toml"]).exits(status);
    }
}

#[test]
fn a_fork_is_judged_by_the_grants_of_each_side() {
    let world = host::world();
    world.write("moved/a.txt", "moved");
    let spec = |folder: &str, approve: &str| {
        let grants =
            format!("folders = [{{ path = \"{folder}\", at = \"/notes\", writable = true }}]\napprove = [{approve}]");
        format!(
            "[harness]\ncomponent = \"puppet.wasm\"\n{grants}\n[tools.files]\ncomponent = \"builtin:files\"\n{grants}"
        )
    };
    world.write("old.toml", spec("notes", ""));
    world.write("new.toml", spec("moved", r#""load", "call", "write""#));
    let write = json!({"name": "files__write", "arguments": {"path": "/notes/a.txt", "content": "x"}});
    let script = json!([{"op": "read", "on": "/notes", "path": "a.txt"}, {"op": "call", "calls": [write]}]);
    world.run(&["run", "old.toml", &script.to_string(), "-o", "a.vbj"]).exits(0);
    let steps = world.run(&["log", "a.vbj", "--json"]).json_lines();
    for (action, extra) in [("read", &[][..]), ("write", &[]), ("call", &["--result", "done"])] {
        let at = steps.iter().find(|step| step["action"] == action).unwrap()["step"].to_string();
        world
            .run(&[&["fork", "a.vbj", "--at", &at, "--spec", "new.toml", "--approve", "all"], extra].concat())
            .exits(0);
        world.run(&["audit", "last"]).exits(0).says("harness (harness, before the fork): held");
    }
}
