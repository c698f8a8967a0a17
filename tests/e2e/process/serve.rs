use serde_json::{Value, json};

use super::mcp::{RECORD, REPLAY, converse};
use super::wire::Upstream;
use super::{steps, world_with};
use crate::support::{Output, World};

const FILES: &str = r#"
name = "notes"
[tools.files]
component = "builtin:files"
folders = [{ path = "notes", at = "/notes", writable = true }]
approve = ["write"]
"#;
const SERVE: &[&str] = &["serve", "spec.toml", "--approve", "files:write"];

fn with_notes(spec: &str) -> World {
    let world = world_with(&Upstream::counting());
    world.write("spec.toml", spec);
    world.write("notes/a.txt", "first");
    world
}

fn call(id: u32, name: &str, arguments: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name, "arguments": arguments}})
}

fn one_by_one(requests: &[Value]) -> String {
    requests.iter().map(|request| format!("1 {request}\n")).collect()
}

#[test]
fn alone_it_answers_both_revisions_and_writes_a_confined_journal() {
    let world = with_notes(FILES);
    let modern = |version| json!({"_meta": {"io.modelcontextprotocol/protocolVersion": version}});
    let requests = [
        json!({"id": 1, "method": "initialize", "params": {"protocolVersion": "2025-03-26"}}),
        json!({"method": "notifications/initialized"}),
        json!({"id": "2", "method": "tools/list", "params": modern("2026-07-28")}),
        json!({"id": 3, "method": "server/discover", "params": modern("2099-01-01")}),
        json!({"id": 4, "method": "prompts/list"}),
        call(5, "files__read", json!({"path": "/notes/a.txt"})),
        call(6, "files__read", json!({"path": "/notes/../spec.toml"})),
        call(7, "shell", json!({})),
    ];
    world.write("input", requests.map(|request| format!("{request}\r\n")).concat() + "\n{cut");
    let mut command = world.command(&["serve", "spec.toml", "-o", "run.vbj"]);
    let answers = Output::of(command.stdin(std::fs::File::open(world.path("input")).unwrap())).exits(0).json_lines();
    let answer = |id: Value| answers.iter().find(|answer| answer["id"] == id).unwrap();
    assert_eq!(answers.len(), 8);
    assert_eq!(answer(json!(1))["result"]["protocolVersion"], "2025-03-26");
    let listed = &answer(json!("2"))["result"];
    assert!(listed["resultType"] == "complete" && listed["tools"].as_array().unwrap().len() == 5);
    assert_eq!(answer(json!(5))["result"], json!({"content": [{"type": "text", "text": "first"}], "isError": false}));
    assert_eq!(answer(json!(6))["result"]["isError"], true);
    let codes = [json!(3), json!(4), json!(7), Value::Null].map(|id| answer(id)["error"]["code"].as_i64().unwrap());
    assert_eq!(codes, [-32022, -32601, -32602, -32700]);

    world.run(&["verify", "run.vbj"]).exits(0).says("confined");
    world.run(&["audit", "run.vbj"]).exits(0).says("held");
    world.run(&["replay", "run.vbj"]).exits(0).says("matched");
    world.run(&["serve", "spec.toml", "--approve", "flies:write"]).exits(2).says("which the spec does not have");
}

#[test]
fn inside_a_recording_its_tools_are_held_and_a_replay_repeats_no_effect() {
    let world = with_notes(FILES);
    let conversation = one_by_one(&[call(1, "files__write", json!({"path": "/notes/b.txt", "content": "second"}))]);
    let live = converse(&world, RECORD, &conversation, SERVE).exits(0);
    assert_eq!((world.read("notes/b.txt"), world.home().journals().unwrap().len()), (b"second".into(), 1));
    let steps = steps(&world);
    assert_eq!(steps.iter().filter(|step| step["kind"] == "tool").count(), 1);
    assert!(steps.iter().any(|step| step["kind"] == "approval" && step["outcome"] == "ok"));

    let audit = world.run(&["audit", "run.vbj", "--json"]).exits(3).json();
    let parties = audit["components"].as_array().unwrap().iter();
    let verdicts: Vec<_> = parties.map(|party| json!([party["name"], party["verdict"]])).collect();
    assert_eq!(verdicts, [json!(["sh", "unproven"]), json!(["files", "held"])]);

    std::fs::remove_file(world.path("notes/b.txt")).unwrap();
    std::fs::remove_file(world.path("spec.toml")).unwrap();
    assert_eq!(converse(&world, REPLAY, &conversation, SERVE).exits(0).stdout, live.stdout);
    world.run(REPLAY).exits(3).says("1 instance executed again").says("an outside process made calls too");
    assert!(!world.path("notes/b.txt").exists());
}

#[test]
fn a_journal_for_a_test_suite_keeps_no_secret_that_a_tool_saw() {
    let world = with_notes(FILES);
    let token = format!("ghp_{}", "Zq81Lm40Xc72".repeat(3));
    let text = "Some text that is long enough to be stored only once. ".repeat(40);
    world.write("notes/env", format!("{text}\nGH={token}\n{text}"));
    let conversation = one_by_one(&[
        call(1, "files__read", json!({"path": "/notes/env"})),
        call(2, "files__read", json!({"path": "/notes/env"})),
        call(3, "files__write", json!({"path": "/notes/b.txt", "content": format!("{text} {token}")})),
    ]);
    let in_suite = [REPLAY, &["--record-if-missing"]].concat();
    converse(&world, &in_suite, &conversation, SERVE).exits(0).says("erased likely secrets");
    assert!(!world.run(&["log", "run.vbj", "--full", "--all"]).stdout.contains("Zq81Lm40"));
    converse(&world, &in_suite, &conversation, SERVE).exits(0).says("matched").says("ignoring credentials");
}

#[test]
fn a_secret_comes_from_the_environment_that_the_client_gave() {
    let upstream = Upstream::start(|_, request, out| out.json(200, "", request.header("authorization").unwrap()));
    let host = upstream.url.trim_start_matches("http://");
    let secret = format!(r#"secrets = {{ API = {{ env = "SERVER_TOKEN", hosts = ["{host}"] }} }}"#);
    let world = with_notes(&format!(
        "name = \"web\"\n[tools.web]\ncomponent = \"builtin:fetch\"\nlocal = [\"{host}\"]\n{secret}"
    ));
    let arguments = json!({"method": "GET", "url": upstream.url, "headers": [["authorization", "${API}"]]});
    let live = converse(&world, RECORD, &one_by_one(&[call(1, "web__request", arguments)]), &SERVE[..2]).exits(0);
    assert_eq!(upstream.requests()[0].header("authorization"), Some("hidden-0123456789"));
    assert!(!live.stdout.contains("hidden") && !json!(steps(&world)).to_string().contains("hidden"));
}

#[test]
fn a_grant_that_holds_the_enclosing_journal_is_refused() {
    let world = with_notes(FILES);
    converse(&world, &["record", "-o", "notes/run.vbj"], "", SERVE).says("which holds the journal");
    assert_eq!(world.read("status"), b"2\n");
}
