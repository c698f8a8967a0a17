//! Writes one conversation as an observed journal and as an imported one.

use super::*;
use crate::Summary;

/// A tool, its arguments and its result.
pub type Turn = (&'static str, Value, String);

pub fn bash(command: &str, result: &str) -> Turn {
    ("Bash", json!({"command": command}), result.into())
}

pub fn read_file(path: &str, content: &str) -> Turn {
    ("Read", json!({"file_path": format!("/work/{path}")}), content.into())
}

pub fn agent(origin: Origin) -> TestJournal {
    let mut recording = TestJournal::new(origin);
    recording.writer.context(ContextKind::Folder, "/work").unwrap();
    let component = recording.writer.declare(Declaration::outside("agent", Role::Process, origin)).unwrap();
    recording.enter(component, Op::Process);
    recording
}

/// Records a call of the model, and adds its reply to the messages.
pub fn ask(recording: &TestJournal, system: &str, messages: &mut Vec<Value>, block: Value) -> u64 {
    let tools = json!([{"name": "Bash", "input_schema": {}}]);
    let request = json!({"model": "m", "system": system, "tools": tools, "messages": messages});
    let call = Call::new(Op::Exchange).target("POST https://llm.example/v1/messages").data(request.to_string());
    let step = recording.begin(call);
    let usage = json!({"input_tokens": 10, "output_tokens": 2});
    let reply = json!({"model": "m", "content": [block], "stop_reason": "end_turn", "usage": usage});
    recording.writer.chunk(step, reply.to_string().as_bytes()).unwrap();
    messages.push(json!({"role": "assistant", "content": [block]}));
    recording.end(step, &[(FactKind::Head, "200\ncontent-type: application/json\n")], Answer::http(200))
}

pub fn observed(system: &str, prompt: &str, turns: &[Turn]) -> TestJournal {
    let recording = agent(Origin::Observed);
    let mut messages = vec![json!({"role": "user", "content": prompt})];
    for (number, (tool, input, result)) in turns.iter().enumerate() {
        let id = format!("call_{number}");
        ask(&recording, system, &mut messages, json!({"type": "tool_use", "id": id, "name": tool, "input": input}));
        let result = json!({"type": "tool_result", "tool_use_id": id, "content": result});
        messages.push(json!({"role": "user", "content": [result]}));
    }
    ask(&recording, system, &mut messages, json!({"type": "text", "text": "Done."}));
    recording
}

/// The summaries of the conversation as it is observed and as it is imported.
pub fn summaries(prompt: &str, turns: &[Turn]) -> [Summary; 2] {
    let imported = agent(Origin::Imported);
    imported.effect(Call::new(Op::Listen), &[], Answer::present(prompt));
    for (tool, input, result) in turns {
        imported.effect(Call::new(Op::Model).target("m"), &[], Answer::default());
        imported.effect(Call::new(Op::Tool).target(*tool).data(input.to_string()), &[], Answer::ok(result.as_str()));
    }
    [observed("You are an agent.", prompt, turns), imported].map(|mut recording| recording.audit().summary)
}
