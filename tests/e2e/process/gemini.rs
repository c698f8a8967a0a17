//! A program that speaks Gemini's API, from recording to replay.

use serde_json::{Value, json};

use super::{Agent, steps};
use crate::support::World;
use crate::support::wire::{self, Received, Upstream};

const KEY: &str = "AIzaMadeUp0123456789abcdef";

/// It asks for a tool with no id, and then answers in two fragments that it cuts differently each time.
fn upstream() -> Upstream {
    Upstream::start(|number, request, mut out| {
        let (front, back) = "Take a hat".split_at(number + 1);
        let parts = match request.text().contains("functionResponse") {
            true => [json!({"text": front}), json!({"text": back})],
            false => [json!({"text": ""}), json!({"functionCall": {"name": "weather", "args": {"city": "Oslo"}}})],
        };
        out.events();
        for (part, reason) in parts.into_iter().zip([None, Some("STOP")]) {
            let candidate = json!({"content": {"role": "model", "parts": [part]}, "finishReason": reason});
            let usage = json!({"promptTokenCount": 7 + number});
            let chunk = json!({"candidates": [candidate], "responseId": format!("r{number}"), "usageMetadata": usage});
            out.chunk(format!("data: {chunk}\r\n\r\n"));
        }
        out.end();
    })
}

fn ask(agent: &Agent, contents: &[Value]) -> Received {
    let base = &agent.environment["GOOGLE_GEMINI_BASE_URL"];
    let key = &agent.environment["GEMINI_API_KEY"];
    let url = format!("{base}/v1beta/models/gemini-x:streamGenerateContent?alt=sse");
    let body = json!({"contents": contents}).to_string();
    // Clients put the key in either place.
    match contents.len() {
        1 => wire::post(&format!("{url}&key={key}"), &[], body.as_bytes()),
        _ => wire::post(&url, &[&format!("x-goog-api-key: {key}")], body.as_bytes()),
    }
    .finish()
}

/// `id` is what the client adds to the call and its result.
fn converse(agent: &Agent, id: Option<&str>) -> String {
    let contents = [
        json!({"role": "user", "parts": [{"text": "Weather?"}]}),
        json!({"role": "model", "parts": [{"functionCall": {"id": id, "name": "weather", "args": {"city": "Oslo"}}}]}),
        json!({"role": "user", "parts": [{"functionResponse": {"id": id, "name": "weather", "response": {"output": "snow"}}}]}),
    ];
    ask(agent, &contents[..1]).text() + &ask(agent, &contents).text()
}

fn world(upstream: &Upstream) -> World {
    World::new().with_variable("GOOGLE_GEMINI_BASE_URL", &upstream.url).with_variable("GEMINI_API_KEY", KEY)
}

#[test]
fn a_tool_loop_is_recorded_without_its_key_and_is_shown_compared_and_replayed() {
    let upstream = upstream();
    let world = world(&upstream);
    let [live, _] = ["run.vbj", "again.vbj"].map(|journal| {
        let agent = Agent::start(&world, &["record", "-o", journal]);
        let answers = converse(&agent, None);
        agent.exit(0).exits(0);
        answers
    });
    let requests = upstream.requests();
    assert!(requests[0].head.contains(&format!("&key={KEY} ")) && requests[1].header("x-goog-api-key") == Some(KEY));
    let steps = steps(&world);
    assert!(!json!(steps).to_string().contains(KEY));
    let calls: Vec<_> = steps.iter().filter(|step| step["kind"] == "model").collect();
    assert_eq!(
        json!([calls[0]["sub"][0]["target"], calls[0]["sub"][0]["result"], calls[1]["text"], calls[1]["outcome"]]),
        json!(["weather", "snow", "Take a hat", "ok"])
    );
    assert_eq!(calls[0]["target"], "gemini-x");
    // Nothing differs, but the key that is masked in a URL could have.
    world.run(&["diff", "run.vbj", "again.vbj"]).exits(3).says("masked");

    let keyless = World::new();
    keyless.write("run.vbj", world.read("run.vbj"));
    let agent = Agent::replay(&keyless, &[]);
    assert_eq!(converse(&agent, None), live);
    agent.exit(0).exits(0);
    let agent = Agent::replay(&keyless, &[]);
    let miss = ask(&agent, &[json!({"role": "user", "parts": [{"text": "Tides?"}]})]);
    assert!(miss.text().contains("INVALID_ARGUMENT"), "{}", miss.text());
    agent.exit(0).exits(1).says("$.contents[0].parts[0].text");
    assert_eq!(upstream.requests().len(), 4);
}

#[test]
fn a_trace_has_the_response_the_context_and_a_call_whose_id_the_client_invented() {
    let upstream = upstream();
    let world = world(&upstream);
    let token = format!("ghp_{}", "aB3dE6".repeat(6));
    let leaked = format!("note={token}");
    let agent = Agent::start(&world, &["record", "-o", "run.vbj", "--label", "team=red", "--label", &leaked]);
    converse(&agent, Some("invented"));
    agent.exit(0).exits(0);
    let trace = world.run(&["export", "run.vbj", "--to", "otlp", "--full"]).exits(0).stdout;
    for (key, value) in [
        ("gen_ai.provider.name", "gcp.gemini"),
        ("gen_ai.request.model", "gemini-x"),
        ("gen_ai.response.id", "r1"),
        ("gen_ai.tool.call.result", "snow"),
        ("verbatim.label.team", "red"),
    ] {
        assert!(trace.contains(&json!({"key": key, "value": {"stringValue": value}}).to_string()), "{key}: {trace}");
    }
    assert_eq!(trace.matches(r#""name":"execute_tool"#).count(), 1, "{trace}");
    assert!(trace.contains("host.name") && trace.contains("process.working_directory") && !trace.contains(&token));
}
