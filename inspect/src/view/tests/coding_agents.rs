//! The texts and headers here have the form that Claude Code 2.1 and Codex 0.177 send.

use super::*;

#[test]
fn only_the_persons_words_are_a_prompt() {
    for (text, words) in [
        ("Fix <b>this</b>", "Fix <b>this</b>"),
        ("<skill> is a tag of theirs", "<skill> is a tag of theirs"),
        ("<system-reminder>\nBe brief.\n</system-reminder>\n", ""),
        ("<ide_opened_file>a.py</ide_opened_file>\nRename it\n<system-reminder>x</system-reminder>", "Rename it"),
        ("[Request interrupted by user for tool use]\nStop", "Stop"),
        (
            "<command-message>fix</command-message>\n<command-name>/fix</command-name>\n<command-args>7</command-args>",
            "/fix 7",
        ),
        (
            "<system-reminder>\nThe user sent a new message while you were working:\nAlso lint\n</system-reminder>",
            "Also lint",
        ),
        ("# AGENTS.md instructions for /w\n\n<INSTRUCTIONS>\nBe brief.\n</INSTRUCTIONS>", ""),
        ("<environment_context>\n  <cwd>/w</cwd>\n</environment_context>", ""),
        ("# Context from my IDE setup:\n\n## Open tabs:\n- a.py\n\n## My request for Codex:\nRename it\n", "Rename it"),
        ("<system-reminder>\nBe [erased]", ""),
    ] {
        assert_eq!(agents::own_words(text), words, "{text}");
    }
}

#[test]
fn a_result_tells_a_refusal_from_a_failure() {
    let declined = (Status::Denied, Some(Permission::Declined));
    let script = |ending: &str, rest: &str| format!("Script {ending}\nWall time 0.1 seconds\nOutput:\n\n{rest}");
    let rejected = r#"Script error:
exec_command failed: CreateProcess { message: "Rejected(\"approval request failed\")" }"#;
    for (content, is_error, expected) in [
        ("The user doesn't want to proceed with this tool use. The tool use was rejected", true, declined),
        ("The user doesn't want to proceed with this tool use, says this file", false, (Status::Ok, None)),
        ("rm in '/w/a.txt' needs approval. The path is inside", true, (Status::Denied, None)),
        ("Exit code 1\nthis needs approval. Ask Pat", true, (Status::Error, None)),
        (&script("failed", rejected), false, (Status::Denied, None)),
        (&script("failed", "Script error:\nTypeError: no function"), false, (Status::Error, None)),
        (&script("completed", r#"{"chunk_id":"5f","exit_code":1,"output":""}"#), false, (Status::Error, None)),
        (
            &script("completed", r#"{"chunk_id":"5f","exit_code":0,"output":"rejected by user"}"#),
            false,
            (Status::Ok, None),
        ),
        ("Chunk ID: 5f\nProcess exited with code 2\nOutput:\n", false, (Status::Error, None)),
        ("patch rejected by user", false, declined),
        ("aborted by user after 0.9s", false, (Status::Incomplete, None)),
    ] {
        assert_eq!(agents::outcome(content, is_error), expected, "{content}");
    }
    let escalated = r#"{"sandbox_permissions": "require_escalated"}"#;
    assert_eq!(agents::outcome_of_call(escalated, "aborted by user after 0.9s", false), declined);
}

fn send(session: &TestJournal, url: &str, headers: &str, request: Value, reply: Value) {
    let call = Call::new(Op::Exchange).target(format!("POST {url}")).detail(headers).data(request.to_string());
    session.exchange(None, call, "200\n", &[reply.to_string().as_bytes()]);
}

#[test]
fn claude_codes_title_is_no_prompt_and_a_declined_call_is_a_refusal() {
    let session = TestJournal::new(Origin::Observed);
    let text = |text: &str| json!({"type": "text", "text": text});
    let user = |content: Value| json!({"role": "user", "content": content});
    let ask = |headers: &str, tools: Value, messages: Value, block: &Value| {
        let headers = format!("user-agent: claude-cli/2.1.358 (external, cli)\n{headers}");
        let reply = json!({"type": "message", "role": "assistant", "content": [block], "stop_reason": "end_turn"});
        send(&session, "https://a.example/v1/messages", &headers, json!({"messages": messages, "tools": tools}), reply);
    };
    let tools = || json!([{"name": "Bash"}]);
    let first = user(json!([text("<system-reminder>\nBe brief.\n</system-reminder>"), text("Tidy the notes")]));
    let task =
        json!({"type": "tool_use", "id": "a", "name": "Agent", "input": {"description": "Look", "prompt": "Count"}});
    let refusal = "The user doesn't want to proceed with this tool use.";
    let result = user(json!([{"type": "tool_result", "tool_use_id": "a", "content": refusal, "is_error": true}]));
    ask("", json!([]), json!([user(json!("<session>\nTidy the notes\n</session>"))]), &text("A title"));
    ask("", tools(), json!([first]), &task);
    ask("x-claude-code-agent-id: a1\n", tools(), json!([user(json!("Count"))]), &text("Three."));
    ask("", tools(), json!([first, {"role": "assistant", "content": [task]}, result]), &text("Stopped."));
    let journal = session.load();
    let mut view = View::new(&journal);
    let subagent = Branch::Subagent { name: "Look".into(), started_at: Some(2), first_step: 3 };
    assert_eq!(
        [1, 2, 3, 4].map(|step| view.branch(step).unwrap()),
        [Branch::Background, Branch::Main, subagent, Branch::Main]
    );
    let summary = view.summary().unwrap().unwrap();
    assert_eq!((summary.prompt.as_deref(), summary.refusals), (Some("Tidy the notes"), 1));
    for (filter, steps) in [("tidy", [2]), ("session", [1]), ("kind:user", [2]), ("kind:tool outcome:denied", [2])] {
        assert_eq!(matching(&journal, filter), steps, "{filter}");
    }
}

#[test]
fn a_forked_codex_subagent_does_not_answer_its_parents_call() {
    let session = TestJournal::new(Origin::Observed);
    let ask = |turn: Value, is_subagent: bool, input: Value, item: &Value| {
        let subagent = if is_subagent { "collab_spawn" } else { "" };
        let metadata = json!({"x-codex-turn-metadata": turn.to_string(), "x-openai-subagent": subagent});
        let reply = json!({"status": "completed", "output": [item]});
        send(
            &session,
            "https://o.example/v1/responses",
            "",
            json!({"input": input, "client_metadata": metadata}),
            reply,
        );
    };
    let root = || json!({"thread_id": "t1", "agent_name": "/root", "request_kind": "turn", "thread_source": "user"});
    let prompt = says("user", "Tidy the notes");
    let spawn = json!({"type": "function_call", "call_id": "a", "name": "spawn_agent", "arguments": r#"{"task_name":"counter"}"#});
    let output = |text| json!({"type": "function_call_output", "call_id": "a", "output": text});
    let message = |text| json!({"type": "agent_message", "content": [{"type": "input_text", "text": text}]});
    let source = "text(await tools.exec_command({cmd: 'cat notes/a.md'}));";
    let script = json!({"type": "custom_tool_call", "call_id": "b", "name": "exec", "input": source});
    let done = says("assistant", "Done.");
    ask(root(), false, json!([prompt]), &spawn);
    ask(json!({"thread_id": "t2", "thread_source": "thread_title"}), false, json!([says("user", "Name it")]), &done);
    let forked = json!([prompt, spawn, output("aborted"), message("Message Type: NEW_TASK\nCount")]);
    ask(json!({"thread_id": "t3", "agent_name": "/root/counter"}), true, forked, &script);
    let report = message("Message Type: FINAL_ANSWER\nThree");
    ask(root(), false, json!([prompt, spawn, output("started"), report, says("user", "Thanks")]), &done);
    let journal = session.load();
    let mut view = View::new(&journal);
    assert_eq!(view.describe(1).unwrap().sub[0].result.as_deref(), Some("started"));
    assert_eq!(view.branch(2).unwrap(), Branch::Background);
    assert_eq!(
        view.branch(3).unwrap(),
        Branch::Subagent { name: "counter".into(), started_at: Some(1), first_step: 3 }
    );
    assert_eq!(Vec::from_iter(view.entries(3).unwrap().into_iter().map(|it| it.source)), [EntrySource::Delegation]);
    assert_eq!(matching(&journal, "kind:user"), [1, 4]);
    assert_eq!(matching(&journal, "tool:exec_command path:notes/a.md"), [3]);
}
