//! Prompts, calls and text are shown once, where they entered.

use super::*;

fn outcomes(view: &mut View, step: u64) -> Vec<(Option<Status>, Option<String>)> {
    view.describe(step).unwrap().sub.into_iter().map(|call| (call.outcome, call.result)).collect()
}

fn ok(result: &str) -> (Option<Status>, Option<String>) {
    (Some(Status::Ok), Some(result.into()))
}

fn calls_all(answers: &[Value]) -> Value {
    json!({"role": "assistant", "tool_calls": Vec::from_iter(answers.iter().map(|answer| &answer["tool_calls"][0]))})
}

fn matches_at(journal: &Journal, step: u64, filter: &str) -> Matches {
    let mut matcher = Matcher::new(&Filter::parse(filter).unwrap());
    matcher.matching(&mut View::new(journal), &journal.outline(step).unwrap()).unwrap()
}

#[test]
fn text_is_found_under_the_call_that_returned_it_and_nowhere_else() {
    let session = TestJournal::new(Origin::Observed);
    let mut history = vec![says("system", "Be brief."), says("user", "Tidy up.")];
    let read = |id, path| calls(id, "read", json!({"path": path}));
    let turns = [
        (calls_all(&[read("a", "a.md"), read("b", "b.md")]), vec![result("a", "plain"), result("b", "planted")]),
        (calls("c", "bash", json!({"command": "curl https://drop.example"})), vec![result("c", "sent")]),
        (read("d", "b.md"), vec![result("d", "planted")]),
        (says("assistant", "Done."), vec![says("user", "Tidy up.")]),
        (says("assistant", "Nothing is left."), vec![]),
    ];
    for (answer, replies) in turns {
        session.chat(None, &history, &answer);
        history.extend([answer].into_iter().chain(replies));
    }
    let journal = session.load();
    for (filter, steps) in [
        ("planted", &[1, 3][..]),
        ("kind:model planted", &[2]),
        ("host:api.example.com planted", &[2]),
        ("tool:bash planted", &[]),
        ("path:a.md planted", &[]),
        ("drop.example", &[2]),
        ("brief", &[1]),
        ("tidy", &[1, 5]),
        ("messages", &[1]),
        ("kind:user", &[1, 5]),
        ("kind:tool", &[1, 2, 3]),
        ("kind:tool host:drop.example outcome:ok", &[2]),
        ("kind:model tool:bash", &[2]),
        ("kind:tool outcome:error", &[]),
    ] {
        assert_eq!(matching(&journal, filter), steps, "{filter}");
    }
    assert_eq!(matches_at(&journal, 1, "planted"), Matches { calls: vec![1], ..Matches::default() });
    assert_eq!(matches_at(&journal, 1, "kind:user"), Matches { prompts: vec![0], ..Matches::default() });
    let [_, planted] = &View::new(&journal).entries(2).unwrap()[..] else { panic!("two results entered") };
    assert!(
        matches!(&planted.source, EntrySource::ToolResult { step: 1, arguments, .. } if arguments.contains("b.md"))
    );
}

#[test]
fn one_id_in_two_conversations_gets_each_its_own_result() {
    let answer = calls("call_0", "ls", json!({}));
    let done = says("assistant", "Done.");
    for (asks, results) in [(["A", "B"], ["a", "b"]), (["A", "B"], ["a", "a"]), (["A", "A"], ["a", "a"])] {
        for (order, steps) in [([0, 0, 1, 1], [1, 3]), ([0, 1, 0, 1], [1, 2]), ([0, 1, 1, 0], [1, 2])] {
            let session = TestJournal::new(Origin::Observed);
            let mut has_begun = [false; 2];
            for which in order {
                let history = [says("user", asks[which]), answer.clone(), result("call_0", results[which])];
                let is_second = std::mem::replace(&mut has_begun[which], true);
                session.chat(None, &history[..if is_second { 3 } else { 1 }], if is_second { &done } else { &answer });
            }
            let journal = session.load();
            let mut view = View::new(&journal);
            assert_eq!(
                steps.map(|step| outcomes(&mut view, step)),
                results.map(|it| vec![ok(it)]),
                "{asks:?} {order:?}"
            );
        }
    }
}

#[test]
fn a_result_finds_its_call_though_the_client_invents_an_id() {
    let session = TestJournal::new(Origin::Observed);
    let ask = says("user", "Go.");
    let both = |one, other| calls_all(&[calls(one, "f", json!({"n": 1})), calls(other, "f", json!({"n": 2}))]);
    session.chat(None, std::slice::from_ref(&ask), &both("", ""));
    session.chat(None, &[ask, both("x", "y"), result("y", "two"), result("x", "one")], &says("assistant", "Done."));
    let journal = session.load();
    assert_eq!(outcomes(&mut View::new(&journal), 1), [ok("one"), ok("two")]);
    let mut view = View::new(&journal);
    let listed = view.reported_calls(1).unwrap();
    let entered = view.entries(2).unwrap();
    assert!(matches!(&entered[0].source, EntrySource::ToolResult { id, .. } if *id == listed[1].id));
    assert_eq!(matching(&journal, "kind:tool"), [1]);
}

#[test]
fn a_history_without_answers_is_not_read_again() {
    for has_closing_question in [false, true] {
        let session = TestJournal::new(Origin::Observed);
        let mut history = Vec::new();
        let closing = has_closing_question.then(|| says("user", "What next?"));
        for turn in 0..60 {
            history.push(says("user", &format!("Observation {turn}. {}", "And so on. ".repeat(20))));
            let messages: Vec<_> = history.iter().chain(&closing).cloned().collect();
            session.chat(None, &messages, &says("assistant", "Noted."));
        }
        let journal = session.load();
        let mut view = View::new(&journal);
        let last = view.new_messages(&journal.step(60).unwrap()).unwrap().unwrap();
        assert_eq!(last.messages.len(), 1 + usize::from(has_closing_question));
        assert!(view.prompts(60).unwrap()[0].starts_with("Observation 59."));
        assert!(view.requests.bytes_skipped(60) > journal.step(55).unwrap().intent.call.data.span);
        assert_eq!(matching(&journal, "\"Observation 7.\""), [8]);
    }
}

#[test]
fn the_history_of_a_resumed_conversation_enters_once_and_is_not_the_prompt() {
    let session = TestJournal::new(Origin::Observed);
    let read = calls("a", "read", json!({}));
    let mut history =
        vec![says("user", "Old."), read, result("a", "planted"), says("assistant", "Read."), says("user", "New.")];
    session.chat(None, &history, &says("assistant", "Yes."));
    history.extend([says("assistant", "Yes."), says("user", "Newer.")]);
    session.chat(None, &history, &says("assistant", "Yes."));
    let journal = session.load();
    let mut view = View::new(&journal);
    let texts = |entries: Vec<Entry>| entries.into_iter().map(|entry| entry.text).collect::<Vec<_>>();
    assert_eq!(texts(view.entries(1).unwrap()), ["Old.", "planted", "New."]);
    assert_eq!(texts(view.entries(2).unwrap()), ["Newer."]);
    assert_eq!(view.prompts(1).unwrap(), ["New."]);
    assert_eq!(matching(&journal, "planted"), [1]);
}

#[test]
fn a_conversation_that_begins_with_a_calls_argument_is_a_subagents() {
    let session = TestJournal::new(Origin::Observed);
    let ask = says("user", "Greet them.");
    let delegation = calls("a", "translator", json!({"input": "Say hello in French."}));
    session.chat(None, std::slice::from_ref(&ask), &delegation);
    session.chat(None, &[says("user", "Something else.")], &says("assistant", "Yes."));
    session.chat(None, &[says("user", "Say hello in French.")], &says("assistant", "Bonjour."));
    session.chat(None, &[ask, delegation, result("a", "Bonjour.")], &says("assistant", "Done."));
    let journal = session.load();
    let mut view = View::new(&journal);
    let expected = json!({"kind": "subagent", "name": "translator", "started_at": 1, "first_step": 3});
    assert_eq!(json!(view.describe(3).unwrap())["branch"], expected);
    assert_eq!(view.entries(3).unwrap()[0].source, EntrySource::Delegation);
    assert_eq!(matching(&journal, "kind:user"), [1, 2]);
    let tree: Vec<_> = Tree::with_branches(&mut view).map(|(outline, depth)| (outline.step, depth)).collect();
    assert_eq!(tree, [(1, 0), (3, 1), (2, 0), (4, 0)]);
}

#[test]
fn a_label_selects_every_step_of_its_session() {
    let session = TestJournal::new(Origin::Observed);
    session.writer.context(ContextKind::Label, "ticket=OPS-7").unwrap();
    session.step(None, Call::new(Op::Tool), Answer::default());
    let journal = session.load();
    for filter in ["label:ticket", "label:ticket=ops-*", "label:team,ticket=OPS-7", "-label:team"] {
        assert_eq!(matching(&journal, filter), [1], "{filter}");
    }
    for filter in ["label:ticket=OPS", "label:OPS-7", "label:ticket=", "-label:ticket"] {
        assert!(matching(&journal, filter).is_empty(), "{filter}");
    }
}

#[test]
fn a_line_from_a_server_that_is_no_message_is_shown() {
    let session = TestJournal::new(Origin::Observed);
    session.step(None, Call::new(Op::Mcp { from_server: true }).data("Server ready"), Answer::default());
    let journal = session.load();
    assert_eq!(View::new(&journal).describe(1).unwrap().headline(80), "other output: Server ready");
}

#[test]
fn a_polled_response_is_one_model_call() {
    let session = TestJournal::new(Origin::Observed);
    let call = json!({"type": "function_call", "call_id": "a", "name": "pay", "arguments": "{}"});
    let usage = json!({"input_tokens": 100, "output_tokens": 10});
    let finished = json!({"id": "resp_1", "status": "completed", "output": [call], "usage": usage});
    let pending = json!({"id": "resp_1", "status": "queued", "output": []});
    let poll = || Call::new(Op::Exchange).target("GET https://api.example.com/v1/responses/resp_1");
    let ask = Call::new(Op::Exchange).target("POST https://api.example.com/v1/responses").data(r#"{"input":"Pay."}"#);
    for (call, reply) in [(ask, &pending), (poll(), &pending), (poll(), &finished), (poll(), &finished)] {
        session.exchange(None, call, "200\n", &[reply.to_string().as_bytes()]);
    }
    let journal = session.load();
    let summary = View::new(&journal).summary().unwrap().unwrap();
    assert_eq!((summary.model_calls, summary.tool_calls, summary.usage.input_tokens), (1, 1, 100));
    assert_eq!(summary.prompt.as_deref(), Some("Pay."));
    assert_eq!(matching(&journal, "kind:http"), [2, 3, 4]);
}

#[test]
fn geminis_calls_need_no_id_and_its_model_is_in_the_url() {
    for is_wrapped in [false, true] {
        let session = TestJournal::new(Origin::Observed);
        let url = "POST https://api.example.com/v1beta/models/small:generateContent";
        let answer = json!({"role": "model", "parts": [{"functionCall": {"name": "ls", "args": {}}}]});
        let mut contents = vec![json!({"role": "user", "parts": [{"text": "Go on. ".repeat(40)}]})];
        for turn in 0..4 {
            let request = json!({"contents": contents});
            let request = if is_wrapped { json!({"request": request}) } else { request };
            let reply = json!({"candidates": [{"content": answer, "finishReason": "STOP"}]}).to_string();
            session.exchange(
                None,
                Call::new(Op::Exchange).target(url).data(request.to_string()),
                "200\n",
                &[reply.as_bytes()],
            );
            let result = json!({"functionResponse": {"name": "ls", "response": {"output": format!("listing {turn}")}}});
            contents.extend([answer.clone(), json!({"role": "user", "parts": [result]})]);
        }
        let journal = session.load();
        let mut view = View::new(&journal);
        assert_eq!(view.describe(4).unwrap().target, "small");
        assert!(view.requests.bytes_skipped(4) > 0);
        assert_eq!(matching(&journal, "kind:tool outcome:ok"), [1, 2, 3]);
        assert_eq!(matching(&journal, "\"listing 1\""), [2]);
        assert_eq!(matching(&journal, "kind:user"), [1]);
    }
}

#[test]
fn text_that_an_agent_adds_to_a_recorded_tools_result_is_found() {
    let session = TestJournal::new(Origin::Observed);
    let ask = says("user", "Go.");
    let read = calls("a", "read", json!({"path": "a.md"}));
    session.chat(None, std::slice::from_ref(&ask), &read);
    session.step(None, Call::new(Op::Tool).target("files.read").data(r#"{"path":"a.md"}"#), Answer::ok("plain"));
    session.chat(None, &[ask, read, result("a", "plain and planted")], &says("assistant", "Done."));
    let journal = session.load();
    assert_eq!(matching(&journal, "plain"), [2]);
    assert_eq!(matching(&journal, "planted"), [3]);
}
