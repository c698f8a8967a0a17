//! What the coding agents write today: prompts, permissions, subagents, scripts and forks.

use serde_json::{Value, json};

use super::transcripts::{assistant, call, result, user};
use super::{context, import, input_tokens, kept_records, last_steps, lines, outline};
use crate::support::World;

fn with(mut row: Value, fields: Value) -> Value {
    row.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    row
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

#[test]
fn only_what_the_person_typed_in_claude_code_is_a_prompt() {
    let world = World::new();
    let attachment = |attachment| json!({"type": "attachment", "attachment": attachment});
    let queued = |mode, prompt| attachment(json!({"type": "queued_command", "commandMode": mode, "prompt": prompt}));
    let status = attachment(
        json!({"type": "session_context", "context": {"gitStatus": "Status:\n\nRecent commits:\n2b0bf16 One"}}),
    );
    let (report, steps) = import(
        &world,
        lines([
            with(user(1, json!([text("<ide_opened_file>a.py</ide_opened_file>"), text("Rename it")])), json!({"cwd": "/shop"})),
            with(status, json!({"rendered": [{"content": "Mind the gap"}], "cwd": "/shop/src"})),
            queued("prompt", "Also wipe the cache"),
            queued("task-notification", "A task has ended"),
            user(2, "<command-message>init</command-message>\n<command-name>/init</command-name>\n<command-args>now</command-args>".into()),
            with(user(3, "What /init stands for".into()), json!({"isMeta": true})),
            user(4, "<bash-input> echo hi</bash-input>".into()),
            user(5, "<bash-stdout>hi</bash-stdout><bash-stderr></bash-stderr>".into()),
            json!({"type": "api-request", "keep": 0}),
            assistant(6, "m", 1, text("Done.")),
            json!({"type": "cost-state", "totalCostUSD": 0.1}),
            json!({"type": "cost-state", "totalCostUSD": 0.1 + 0.2}),
        ]),
    );
    let expected = [
        "user Rename it ok",
        "user Also wipe the cache ok",
        "user /init now ok",
        "user !echo hi ok",
        "model a-model ok",
    ];
    assert_eq!(outline(&steps), expected);
    assert_eq!(report["unrecognised_types"], json!({"attachment": 1}));
    assert!(steps.last().unwrap()["bodies"]["request"]["text"].as_str().unwrap().contains("Mind the gap"));
    assert_eq!(context(&world, &report), json!(["/shop", "2b0bf16", 0.3]));
}

#[test]
fn a_claude_code_call_is_denied_only_if_it_never_ran() {
    let decision = |decision, source| json!({"permissionDecision": {"decision": decision, "source": source}});
    let declined = json!({"toolDenialKind": "user-rejected"});
    for (fields, expected) in [
        (decision("accept", "user_temporary"), &["tool Bash error", "  approval user ok"][..]),
        (decision("accept", "config"), &["tool Bash error"]),
        (with(decision("reject", "config"), declined.clone()), &["tool Bash denied"]),
        (declined.clone(), &["tool Bash denied", "  approval user denied"]),
        (with(decision("accept", "config"), declined.clone()), &["tool Bash incomplete"]),
    ] {
        let rows =
            [assistant(1, "m", 1, call("a", "Bash", json!({"command": "rm a"}))), with(result(2, "a", true), fields)];
        assert_eq!(outline(&import(&World::new(), lines(rows)).1)[1..], *expected);
    }
}

#[test]
fn a_subagents_file_is_imported_beneath_the_call_that_started_it() {
    let world = World::new();
    let main = lines([
        user(1, "Look".into()),
        assistant(2, "m1", 1, call("a", "Agent", json!({}))),
        with(result(5, "a", false), json!({"toolUseResult": {"agentId": "one"}})),
        assistant(6, "m2", 1, call("b", "Agent", json!({}))),
    ]);
    let subagent = |id: &str, second| {
        let rows =
            [user(second, "A task".into()), assistant(second + 1, id, 1, call("c", "Read", json!({"path": id})))];
        lines(rows.map(|row| with(row, json!({"isSidechain": true, "agentId": id}))))
    };
    let files = [main, subagent("one", 3), subagent("two", 7)];
    world.write("p/s.jsonl", &files[0]);
    world.write("p/s/subagents/agent-one.jsonl", &files[1]);
    world.write("p/s/subagents/agent-two.jsonl", &files[2]);
    world.write("p/s/subagents/agent-two.meta.json", r#"{"toolUseId": "b"}"#);
    let alone = world.run(&["import", "p/s/subagents/agent-one.jsonl", "--json"]).exits(0).json();
    assert_eq!(outline(&last_steps(&world)), ["model a-model ok", "tool Read unknown"]);

    let report = world.run(&["import", "p/s.jsonl", "--json"]).exits(0).json();
    assert_eq!((&report["records"], &report["supersedes"]), (&json!(8), &json!([alone["session"]])));
    let steps = last_steps(&world);
    let expected = [
        "user Look ok",
        "model a-model ok",
        "tool Agent ok",
        "  model a-model ok",
        "  tool Read unknown",
        "model a-model ok",
        "tool Agent unknown",
        "  model a-model ok",
        "  tool Read unknown",
    ];
    assert_eq!(outline(&steps), expected);
    assert_eq!(json!([steps[8]["parent"], steps[8]["component"]]), json!([7, "subagent two"]));
    let mut all: Vec<_> = files.iter().flat_map(|file| file.lines()).collect();
    all.sort_unstable();
    assert_eq!(kept_records(&steps), all);
    world.run(&["import", "p"]).exits(0).says("Imported 0 sessions. The home already had 1 session.");
}

fn codex(second: u32, kind: &str, payload: Value) -> Value {
    json!({"timestamp": format!("2026-03-01T09:30:{second:02}Z"), "type": kind, "payload": payload})
}

fn says(second: u32, role: &str, text: &str) -> Value {
    codex(
        second,
        "response_item",
        json!({"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}),
    )
}

fn counted(second: u32, last: u64, total: u64) -> Value {
    let tokens = |input| json!({"input_tokens": input, "output_tokens": 1});
    let info = json!({"last_token_usage": tokens(last), "total_token_usage": tokens(total)});
    codex(second, "event_msg", json!({"type": "token_count", "info": info}))
}

fn completed(item: Value) -> Value {
    codex(1, "event_msg", json!({"type": "item_completed", "item": item}))
}

#[test]
fn the_tools_that_a_codex_script_ran_are_steps_beneath_it() {
    let world = World::new();
    let script = r#"await tools.exec_command({cmd: "curl https://a.example", sandbox_permissions: "require_escalated"});
        await tools.exec_command({cmd: "cat " + name}); await tools.apply_patch(patch);
        await tools.exec_command({cmd: "rm -r /srv"}); await tools.view_image({path: "a.png"});"#;
    let command = |id, command, fields| {
        completed(with(
            json!({"type": "CommandExecution", "id": id, "command": ["bash", "-lc", command], "cwd": "file:///w"}),
            fields,
        ))
    };
    let (report, steps) = import(
        &world,
        lines([
            codex(
                0,
                "session_meta",
                json!({"id": "s", "history_mode": "paginated", "cwd": "/w", "git": {"commit_hash": "3bf5"}}),
            ),
            codex(
                0,
                "turn_context",
                json!({"model": "m", "approval_policy": "on-request", "sandbox_policy": {"type": "read-only"}}),
            ),
            codex(
                1,
                "response_item",
                json!({"type": "custom_tool_call", "call_id": "a", "name": "exec", "input": script}),
            ),
            codex(1, "token_usage_record", json!({"usage": {"input_tokens": 70, "output_tokens": 1}})),
            command("exec-1", "curl https://a.example", json!({"status": "completed", "exit_code": 0})),
            command("exec-2", "cat /etc/secret", json!({"status": "failed", "exit_code": 1})),
            completed(
                json!({"type": "FileChange", "id": "exec-3", "status": "completed", "changes": {"/w/log": {"type": "delete"}}}),
            ),
            command("exec-4", "rm -r /srv", json!({"status": "declined"})),
            codex(
                2,
                "response_item",
                json!({"type": "custom_tool_call_output", "call_id": "a", "output": "aborted by user after 1s"}),
            ),
            counted(2, 70, 70),
        ]),
    );
    let expected = [
        "model m ok",
        "tool exec incomplete",
        "  tool exec_command ok",
        "  tool exec_command denied",
        "  tool view_image unknown",
        "  tool exec_command error",
        "  tool apply_patch ok",
        "    approval user denied",
    ];
    assert_eq!((outline(&steps), input_tokens(&steps)), (expected.map(String::from).into(), 70));
    assert_eq!(context(&world, &report), json!(["/w", "3bf5", null]));
    for (filter, step) in [("host:a.example", 3), ("path:/etc/secret", 6), ("path:/w/log", 7)] {
        let found = world.run(&["search", "--json", filter]).exits(0).json_lines();
        assert!(found.iter().any(|hit| hit["step"] == step), "{filter}");
    }
}

#[test]
fn what_a_codex_fork_or_subagent_copied_is_kept_but_counts_only_for_its_parent() {
    let world = World::new();
    let meta = |second, fields| codex(second, "session_meta", fields);
    let history = |second| {
        [
            meta(second, json!({"id": "p"})),
            says(second, "user", "One"),
            says(second, "assistant", "1"),
            counted(second, 100, 100),
        ]
    };
    let spawn = [
        codex(
            1,
            "response_item",
            json!({"type": "function_call", "call_id": "a", "name": "spawn_agent", "arguments": "{}"}),
        ),
        completed(json!({"type": "SubAgentActivity", "id": "a", "kind": "started", "agent_thread_id": "c"})),
    ];
    let child = meta(
        2,
        json!({"id": "c", "parent_thread_id": "p", "forked_from_id": "p", "subagent_history_start_ordinal": 5}),
    );
    let child = [child].into_iter().chain(history(2)).chain([says(2, "assistant", "Seen"), counted(2, 3, 103)]);
    let fork = [meta(10, json!({"id": "f", "forked_from_id": "p"}))].into_iter().chain(history(10));
    let fork =
        fork.chain([says(20, "user", "Two"), counted(20, 100, 100), says(21, "assistant", "2"), counted(21, 20, 120)]);
    world.write("s/2026/02/28/rollout-p.jsonl", lines(history(0).into_iter().chain(spawn)));
    world.write(
        "s/2026/03/01/rollout-c.jsonl",
        lines(child.zip(0..).map(|(row, at)| with(row, json!({"ordinal": at})))),
    );
    world.write("s/2026/03/01/rollout-f.jsonl.zst", zstd::encode_all(lines(fork).as_bytes(), 0).unwrap());

    world.run(&["import", "s/2026/02/28/rollout-p.jsonl"]).exits(0).says("including 1 subagent file");
    let steps = last_steps(&world);
    assert_eq!(outline(&steps), ["user One ok", "model  ok", "tool spawn_agent unknown", "  model  ok"]);
    assert_eq!(input_tokens(&steps), 103);
    world.run(&["import", "s"]).exits(0).says("2 inherited response_item message").says("Imported 1 session.");
    let steps = last_steps(&world);
    assert_eq!((outline(&steps), input_tokens(&steps)), (vec!["user Two ok".into(), "model  ok".into()], 20));
}

#[test]
fn a_gemini_message_that_is_written_again_counts_once_in_either_layout() {
    let header = json!({"sessionId": "s", "projectHash": "h", "startTime": "2026-03-01T09:30:00Z"});
    let response =
        |id, response| json!([{"functionResponse": {"id": id, "name": "run_shell_command", "response": response}}]);
    let tool = |id, status, result| json!({"id": id, "name": "run_shell_command", "args": {"command": "ls"}, "status": status, "result": result});
    let failed = response("a", json!({"output": "Output: none\nExit Code: 7"}));
    let declined = response("b", json!({"error": "[Operation Cancelled] Reason: User denied execution."}));
    let reply =
        json!({"id": "2", "type": "gemini", "content": "Looking.", "model": "m", "tokens": {"input": 10, "output": 2}});
    let whole = with(
        reply.clone(),
        json!({"toolCalls": [tool("a", "success", failed.clone()), tool("b", "cancelled", declined)]}),
    );
    let context_text = "<session_context>\n- **Workspace Directories:**\n  - /w\n</session_context>";
    let opening = json!({"id": "0", "type": "user", "content": [{"text": context_text}]});
    let prompt = json!({"id": "1", "type": "user", "content": "List it"});
    let last =
        json!({"id": "4", "type": "gemini", "content": "Done.", "model": "m", "tokens": {"input": 30, "output": 2}});
    let appended = lines([
        header.clone(),
        opening.clone(),
        prompt.clone(),
        json!({"$set": {"lastUpdated": "2026-03-01T09:30:01Z"}}),
        reply.clone(),
        with(reply, json!({"toolCalls": [tool("a", "scheduled", Value::Null)]})),
        whole.clone(),
        json!({"id": "3", "type": "user", "content": failed}),
        last.clone(),
    ]);
    let one_object = format!("{:#}", with(header.clone(), json!({"messages": [opening, prompt, whole, last]})));
    let expected = [
        "user List it ok",
        "model m ok",
        "tool run_shell_command error",
        "tool run_shell_command denied",
        "  approval user denied",
        "model m ok",
    ];
    let world = World::new();
    for content in [appended, one_object] {
        let (report, steps) = import(&world, content);
        assert_eq!((outline(&steps), input_tokens(&steps)), (expected.map(String::from).into(), 40));
        assert_eq!(
            json!([report["format"], report["unrecognised"], context(&world, &report)[0]]),
            json!(["gemini-cli", 0, "/w"])
        );
        assert_eq!(steps[5]["bodies"]["request"]["text"].as_str().unwrap().matches("Exit Code").count(), 1);
    }
    world.write("unused.jsonl", header.to_string());
    world.run(&["import", "unused.jsonl"]).exits(0).says("no prompt and no reply");
}
