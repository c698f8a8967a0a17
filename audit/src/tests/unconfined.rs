use super::*;

fn judged(origin: Origin, act: impl FnOnce(&TestJournal)) -> String {
    let mut recording = TestJournal::new(origin);
    recording
        .enter(recording.writer.declare(Declaration::outside("agent", Role::Process, origin)).unwrap(), Op::Process);
    act(&recording);
    let journal = recording.seal();
    assert_eq!(audit(&journal, &trust(), None).verdict, Verdict::Unproven);
    let spec = [
        ("files".into(), grants(json!({"folders": folders()}))),
        ("web".into(), grants(json!({"hosts": [{"host": "api.example"}]}))),
    ];
    summary(&audit(&journal, &trust(), Some(&spec)))
}

/// One tool call in each form that a journal can hold it.
fn in_each_form(tool: &str, arguments: Value) -> [String; 3] {
    let message = json!({"method": "tools/call", "params": {"name": tool, "arguments": arguments}});
    let reply = json!({"content": [{"type": "tool_use", "id": "1", "name": tool, "input": arguments}], "stop_reason": "tool_use"});
    let step = |call: Call| |recording: &TestJournal| _ = recording.effect(call, &[], Answer::default());
    [
        judged(Origin::Imported, step(Call::new(Op::Tool).target(tool).data(arguments.to_string()))),
        judged(Origin::Observed, step(Call::new(Op::Mcp { from_server: false }).data(message.to_string()))),
        judged(Origin::Observed, |recording| {
            let step = recording.begin(Call::new(Op::Exchange).target("POST https://llm.example/v1/messages"));
            recording.writer.chunk(step, reply.to_string().as_bytes()).unwrap();
            recording.end(step, &[(FactKind::Head, "200\ncontent-type: application/json\n")], Answer::http(200));
        }),
    ]
}

#[test]
fn a_call_that_names_what_the_spec_lacks_is_a_violation() {
    for (tool, arguments, reason) in [
        ("Read", json!({"file_path": "/srv/notes/../../etc/passwd"}), "no granted folder"),
        ("Write", json!({"file_path": "/srv/notes/a"}), "read-only"),
        ("Bash", json!({"command": "cat ~/.ssh/id_rsa"}), "no granted folder"),
        ("WebFetch", json!({"url": "https://evil.example/"}), "matches this host"),
    ] {
        in_each_form(tool, arguments).into_iter().for_each(|said| assert_says(said, "violated", reason));
    }
}

#[test]
fn calls_that_fit_the_spec_are_never_held() {
    for arguments in [
        json!({"path": "/srv/notes/a"}),
        json!({"path": "/notes/a"}),
        json!({"path": "a"}),
        json!({"url": "https://api.example/"}),
    ] {
        in_each_form("read", arguments)
            .into_iter()
            .for_each(|said| assert_says(said, "unproven", "may have done more"));
    }
}

#[test]
fn a_word_that_may_be_prose_is_only_a_doubt() {
    in_each_form("Bash", json!({"command": "git commit -m /basket/"}))
        .into_iter()
        .for_each(|said| assert_says(said, "unproven", "may only mention it"));
}
