mod agents;
mod cassettes;
mod folders;
mod traces;
mod transcripts;

use serde_json::{Value, json};

pub use self::transcripts::claude_transcript;
use crate::support::World;

/// The report of the import, and the steps with their bodies.
fn import(world: &World, content: impl AsRef<[u8]>) -> (Value, Vec<Value>) {
    world.write("a log é", content);
    (world.run(&["import", "--json", "a log é", "-o", "out/"]).exits(0).json(), last_steps(world))
}

fn last_steps(world: &World) -> Vec<Value> {
    world.run(&["log", "last", "--json", "--full"]).exits(0).json_lines()
}

fn lines(rows: impl IntoIterator<Item = Value>) -> String {
    rows.into_iter().map(|row| format!("{row}\n")).collect()
}

/// One line for each step that was understood, indented beneath its parent.
fn outline(steps: &[Value]) -> Vec<String> {
    let parent_of = |step: &Value| steps.iter().find(|other| other["step"] == step["parent"]);
    let line = |step: &Value| {
        let depth = std::iter::successors(parent_of(step), |above| parent_of(above)).count();
        let subject = match step["kind"].as_str().unwrap() {
            "user" => &step["bodies"]["response"]["text"],
            "approval" => &step["bodies"]["response_detail"]["text"],
            _ => &step["target"],
        };
        let words = [&step["kind"], subject, &step["outcome"]].map(|word| word.as_str().unwrap());
        "  ".repeat(depth) + &words.join(" ")
    };
    steps.iter().filter(|step| step["kind"] != "unrecognised").map(line).collect()
}

fn input_tokens(steps: &[Value]) -> u64 {
    steps.iter().filter_map(|step| step["usage"]["input_tokens"].as_u64()).sum()
}

/// The folder, commit and cost that a report's journal has.
fn context(world: &World, report: &Value) -> Value {
    let path = world.path(report["journal"].as_str().unwrap());
    let context = verbatim_format::Journal::load(&path).unwrap().context();
    json!([context.folder, context.commit, context.cost_usd])
}

/// The records that the steps of a transcript or a trace hold, sorted.
fn kept_records(steps: &[Value]) -> Vec<&str> {
    let kept = steps.iter().filter(|step| step["kind"] != "approval").filter_map(|step| {
        step["bodies"][if step["kind"] == "unrecognised" { "request" } else { "response_detail" }]["text"].as_str()
    });
    let mut kept: Vec<_> = kept.flat_map(str::lines).collect();
    kept.sort_unstable();
    kept
}

#[test]
fn a_file_of_no_known_format_is_refused_and_leaves_no_journal() {
    let world = World::new();
    let wide: Vec<u8> = claude_transcript().encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in [&b"hello\n"[..], b"{\"type\":\"other\"}\n", &wide] {
        world.write("in", content);
        world.run(&["import", "in", "-o", "out.vbj"]).exits(2).says("not a Claude Code transcript");
    }
    world.run(&["import", "/dev/null"]).exits(2).says("not a regular file");
    world.write("in", "");
    world.run(&["import", "in", "-o", "out.vbj"]).exits(2).says("no prompt and no reply");
    world.run(&["import", ".", "-o", "out.vbj"]).exits(2).says("no file of a known format");
    assert!(!world.path("out.vbj").exists() && !world.home().root().exists());

    world.write("good", claude_transcript());
    world.run(&["import", "missing", "good"]).exits(2).says("cannot import missing").says("imported  ");
    world.run(&["verify", "last"]).exits(0).says("only that it has not changed since it was imported");
}

#[test]
fn another_tools_file_is_refused_by_name() {
    let world = World::new();
    let row = |session: &str, message| json!({"uuid": "u", "sessionId": session, "type": "user", "message": message});
    let id = "041101e6-0000-4000-8000-000000000000";
    let messages =
        json!([{"id": "1", "type": "user", "content": "Hi"}, {"id": "2", "type": "qwen", "content": "Hello"}]);
    for (content, cause) in [
        (row(id, json!({"role": "user", "parts": [{"text": "Hi"}]})), "Qwen Code"),
        (row(&format!("session-{id}"), json!({"role": "user", "content": "Hi"})), "iFlow"),
        (json!({"sessionId": id, "projectHash": "h", "messages": messages}), "Qwen Code"),
        (json!({"type": "user", "session_id": id, "message": {"role": "user", "content": "Hi"}}), "`stream-json`"),
        (json!({"interactions": [{"request": {"path": "/"}, "response": {"status": 200}}]}), "has a `uri`"),
    ] {
        world.write("in.json", content.to_string());
        world.run(&["import", "in.json"]).exits(2).says(cause);
        assert_eq!(world.run(&["import", ".", "--json"]).exits(0).json()["outcome"], "skipped");
    }
    assert!(!world.home().root().exists());
}
