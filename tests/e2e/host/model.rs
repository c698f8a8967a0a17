use serde_json::{Value, json};

use crate::support::World;
use crate::support::lab::{FOLDERS, Lab, Recorded};
use crate::support::terminal::Terminal;
use crate::support::wire::{Outgoing, Upstream};

const KEY: &str = "sk-model-key-0123456789";

fn lab(url: &str, more: &str) -> Lab {
    let lab = Lab::in_world(World::new().with_variable("KEY", KEY), "");
    let model = format!("[model]\napi = 'openai-chat'\nurl = '{url}/v1/'\nname = 'm'\nkey = {{ env = 'KEY' }}\n{more}");
    lab.write("spec.toml", format!("{model}\n[tools.files]\ncomponent = 'builtin:files'\n{FOLDERS}"));
    lab
}

fn event(delta: Value, finish_reason: Value) -> String {
    format!("data: {}\n\n", json!({"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}))
}

fn say(mut out: Outgoing, text: &str) {
    out.events();
    out.chunk(event(json!({"content": text}), "stop".into()) + "data: [DONE]\n\n");
    out.end();
}

fn write_call() -> Value {
    let function = json!({"name": "files__write", "arguments": r#"{"path": "/out/x", "content": "hi"}"#});
    json!({"tool_calls": [{"index": 0, "id": "c1", "function": function}]})
}

fn ask(lab: &Lab) -> Recorded {
    lab.record(&["run", "spec.toml", "hello"])
}

#[test]
fn the_host_holds_the_key_and_the_agent_loop_runs_tools() {
    let server = Upstream::start(|number, _, mut out| match number {
        0 => {
            out.events();
            out.chunk(event(write_call(), "tool_calls".into()) + "data: [DONE]\n\n");
            out.wait_for_hang_up();
        }
        _ => {
            out.events();
            let (start, end) = KEY.split_at(15);
            out.chunk(event(json!({"content": start}), Value::Null) + &event(json!({"content": end}), "stop".into()));
            out.chunk("data: [DONE]\n\n");
            out.end();
        }
    });
    let lab = lab(&server.url, "");
    let recorded = ask(&lab);
    let requests = server.requests();
    assert!(
        requests[0].head.starts_with("POST /v1/chat/completions ") && requests[0].text().contains("Read a text file")
    );
    assert_eq!(requests[1].header("authorization"), Some(&*format!("Bearer {KEY}")));
    assert!(requests[1].text().contains(r#""tool_call_id":"c1""#) && lab.read("out/x") == b"hi");
    assert_eq!(recorded.output.exits(0).stdout, "[the model's key]\n");
    assert!(!lab.run(&["log", "last", "kind:model", "--json", "--full"]).stdout.contains(KEY));
}

#[test]
fn each_attempt_is_a_step() {
    let server = Upstream::start(|number, _, out| match number {
        0 => out.json(429, "retry-after-ms: 1\r\n", r#"{"error": {"message": "slow down"}}"#),
        1 => drop(out),
        _ => say(out, "at last"),
    });
    let recorded = ask(&lab(&server.url, ""));
    let attempts: Vec<_> =
        recorded.of_kind("exchange").iter().map(|step| (step["outcome"].clone(), step["status"].clone())).collect();
    assert_eq!(json!(attempts), json!([["error", 429], ["error", null], ["ok", 200]]));
    assert_eq!(recorded.output.exits(0).says("slow down").stdout, "at last\n");
}

#[test]
fn a_wrong_key_or_a_dead_server_gives_the_cause_and_the_fix() {
    let server = Upstream::start(|_, _, out| {
        out.json(401, "", json!({"error": {"message": format!("bad key {KEY}")}}).to_string())
    });
    let rejecting = lab(&server.url, "");
    let output =
        ask(&rejecting).output.exits(1).says("status 401: bad key [the model's key]; check `key` under [model]");
    assert!(
        server.requests().len() == 1 && !output.stderr.contains(KEY) && !rejecting.everything_in("last").contains(KEY)
    );

    // Bound but not listening, so that nothing else can take the port.
    let dead = tokio::net::TcpSocket::new_v4().unwrap();
    dead.bind(([127, 0, 0, 1], 0).into()).unwrap();
    ask(&lab(&format!("http://{}", dead.local_addr().unwrap()), "retries = 0"))
        .output
        .exits(1)
        .says("check that the server is running");

    let silent = Upstream::start(|_, _, out| out.wait_for_hang_up());
    ask(&lab(&silent.url, "retries = 0\ntimeout = '100ms'")).output.exits(1).says("the server was silent for 100ms");
}

#[test]
fn a_reply_that_stops_or_fails_midway_runs_no_tool() {
    for (ending, outcome) in [("", "incomplete"), ("data: {\"error\": {\"message\": \"overloaded\"}}\n\n", "error")] {
        let server = Upstream::start(move |_, _, mut out| {
            out.events();
            out.chunk(event(write_call(), Value::Null) + ending);
            out.end();
        });
        let lab = lab(&server.url, "");
        let recorded = ask(&lab);
        assert_eq!((&recorded.of_kind("model")[0]["outcome"], recorded.output.status), (&json!(outcome), 1));
        assert!(recorded.of_kind("exchange")[0]["response_bytes"].as_u64().unwrap() > 100);
        assert!(!lab.path("out/x").exists() && server.requests().len() == 1);
    }
}

#[test]
fn the_loop_ends_at_its_step_limit() {
    let server = Upstream::start(|_, _, mut out| {
        out.events();
        out.chunk(event(write_call(), "tool_calls".into()) + "data: [DONE]\n\n");
        out.end();
    });
    ask(&lab(&server.url, "[harness]\nmax_steps = 3")).output.exits(1).says("raise `max_steps`");
    assert_eq!(server.requests().len(), 3);
}

#[test]
fn a_conversation_streams_on_a_terminal_and_an_interrupt_seals_it() {
    let server = Upstream::start(|number, _, mut out| {
        if number == 0 {
            return say(out, "first \u{1b}]0;x\u{7}answer");
        }
        out.events();
        out.chunk(event(json!({"content": "still thinking"}), Value::Null));
        out.wait_for_hang_up();
    });
    let lab = lab(&server.url, "");
    let mut terminal = Terminal::run(&lab, &["run", "spec.toml", "-o", "j.vbj"]);
    terminal.shows(">").press("one\n").shows("]0;x").press("two\n");
    assert_eq!(terminal.shows("still thinking").screen().matches("answer").count(), 1);
    let output = crate::support::Output::of_status(terminal.press("\u{3}").ends());
    let recorded = lab.check("j.vbj".into(), output.exits(1));
    assert_eq!(
        (&recorded.steps[0]["code"], &recorded.of_kind("model")[1]["outcome"]),
        (&json!("interrupted"), &json!("incomplete"))
    );
    assert!(server.requests()[1].text().contains("first") && lab.everything_in("j.vbj").contains("still thinking"));
}

#[test]
fn the_agent_loop_speaks_gemini_and_gives_back_its_signature() {
    let call = json!({"name": "files__write", "args": {"path": "/out/x", "content": "hi"}});
    let signed = json!({"functionCall": call, "thoughtSignature": "c2ln+/=="});
    let parts = [signed.clone(), json!({"text": "Done."})];
    let server = Upstream::start(move |number, _, mut out| {
        let candidate = json!({"content": {"role": "model", "parts": [parts[number]]}, "finishReason": "STOP"});
        out.events();
        out.chunk(format!("data: {}\r\n\r\n", json!({"candidates": [candidate]})));
        out.end();
    });
    let lab = lab(&server.url, "");
    let spec = String::from_utf8(lab.read("spec.toml")).unwrap();
    lab.write("spec.toml", spec.replace("openai-chat", "gemini").replace("/v1/", ""));
    assert_eq!(ask(&lab).output.exits(0).stdout, "Done.\n");
    let request = &server.requests()[1];
    assert!(request.head.starts_with("POST /v1beta/models/m:streamGenerateContent?alt=sse "), "{}", request.head);
    assert_eq!((request.header("x-goog-api-key"), &lab.read("out/x")[..]), (Some(KEY), &b"hi"[..]));
    let body: Value = serde_json::from_slice(&request.body).unwrap();
    assert_eq!(body["contents"][1], json!({"role": "model", "parts": [signed]}));
    assert_eq!(body["contents"][2]["parts"][0]["functionResponse"]["name"], "files__write");
}
