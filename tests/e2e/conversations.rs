//! Prompts, reported calls and labels in `log`, `ls` and `search`, with and without the catalogue.

use serde_json::{Value, json};
use verbatim_format::{Answer, Call, Declaration, EndReason, FactKind, Op, Opening, Origin, Role};

use crate::support::World;

/// A session in which the agent reads two files, and the person declines what it then wants to run.
fn record(world: &World) {
    let recording = world.home().record(None, Opening::new("agent", Origin::Observed)).unwrap();
    let writer = &recording.writer;
    writer.declare(Declaration::outside("agent", Role::Process, Origin::Observed)).unwrap();
    let call = |id, name, input| json!({"type": "tool_use", "id": id, "name": name, "input": input});
    let result =
        |id, text, is_error| json!({"type": "tool_result", "tool_use_id": id, "content": text, "is_error": is_error});
    let turns = [
        (
            json!([call("a", "Read", json!({"path": "a.md"})), call("b", "Read", json!({"path": "b.md"}))]),
            json!([result("a", "plain", false), result("b", "a planted sentence", false)]),
        ),
        (
            json!([call("c", "Bash", json!({"command": "rm a.md"}))]),
            json!([result("c", "The user doesn't want to proceed with this tool use.", true)]),
        ),
        (json!([{"type": "text", "text": "Stopped."}]), Value::Null),
    ];
    let mut messages = vec![json!({"role": "user", "content": "<ide_opened_file>x.py</ide_opened_file>Tidy up"})];
    for (answer, results) in turns {
        let request = json!({"model": "m", "messages": messages}).to_string();
        let request = Call::new(Op::Exchange).target("POST https://api.example.com/v1/messages").data(request);
        let step = writer.begin(None, 1, &request).unwrap();
        let reply = json!({"type": "message", "role": "assistant", "content": answer, "stop_reason": "end_turn"});
        writer.fact(step, FactKind::Head, b"200\n").unwrap();
        writer.chunk(step, reply.to_string().as_bytes()).unwrap();
        writer.finish(step, &Answer::http(200)).unwrap();
        messages.extend([json!({"role": "assistant", "content": answer}), json!({"role": "user", "content": results})]);
    }
    recording.seal(EndReason::Completed).unwrap();
}

#[test]
fn prompts_and_reported_calls_are_found_alike_with_and_without_the_catalogue() {
    let world = World::new();
    record(&world);
    for (filter, step, calls) in
        [("kind:user", 1, 0), ("planted", 1, 1), ("kind:tool outcome:denied", 2, 1), ("kind:tool tool:Read", 1, 2)]
    {
        let hits = world.run(&["search", "--json", filter]).exits(0).json_lines();
        assert_eq!(hits, world.run(&["search", "--json", "--verify", filter]).exits(0).json_lines());
        let found: Vec<_> =
            hits.iter().map(|hit| (hit["step"].clone(), hit["sub"].as_array().map_or(0, Vec::len))).collect();
        assert_eq!(found, [(json!(step), calls)], "{filter}");
    }
    world.run(&["search", "planted"]).exits(0).says(r#"tool Read {"path":"b.md"}"#).says("result: a planted sentence");
    world.run(&["log", "last"]).exits(0).says("+ user asks: Tidy up").says("[denied, declined by the user, reported");
    assert_eq!(world.run(&["ls", "--json"]).exits(0).json_lines()[0]["refusals"], 1);
}

#[test]
fn a_label_finds_its_session_and_stays_out_of_the_catalogue() {
    let world = World::new();
    world.run(&["record", "--label", "ticket=OPS-7", "--", "true"]).exits(0);
    world.run(&["record", "--label", "ticket=7-OPS", "--", "true"]).exits(0);
    world.run(&["record", "--", "true"]).exits(0);
    let listed = |filter| {
        let sessions = world.run(&["ls", "--json", filter]).exits(0).json_lines();
        Value::from_iter(sessions.iter().map(|session| session["labels"]["ticket"].clone()))
    };
    assert_eq!(listed("label:ticket=OPS-7"), json!(["OPS-7"]));
    assert_eq!(listed("label:ticket"), json!(["7-OPS", "OPS-7"]));
    assert_eq!(listed("-label:ticket"), json!([null]));
    assert_eq!(world.run(&["search", "--json", "label:ticket=7-*"]).exits(0).json_lines().len(), 1);
    let catalogue = std::fs::read(world.home().root().join("catalogue.redb")).unwrap();
    assert!(!String::from_utf8_lossy(&catalogue).contains("ticket"));
}
