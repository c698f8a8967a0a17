//! OpenTelemetry traces.

use serde_json::{Value, json};

use super::{claude_transcript, import, input_tokens, kept_records, last_steps, lines, outline};
use crate::support::World;

fn any_value(value: &Value) -> Value {
    match value {
        Value::Number(number) => json!({"intValue": number.to_string()}),
        Value::Array(items) => json!({"arrayValue": {"values": items.iter().map(any_value).collect::<Value>()}}),
        Value::Object(_) => json!({"kvlistValue": {"values": attributes(value)}}),
        text => json!({"stringValue": text}),
    }
}

fn attributes(fields: &Value) -> Value {
    fields.as_object().unwrap().iter().map(|(key, value)| json!({"key": key, "value": any_value(value)})).collect()
}

/// A span of the trace `t`, which begins in the second that is its id.
fn span(id: u64, parent: u64, fields: Value) -> Value {
    let time = |second: u64| format!("17723574{second:02}000000000");
    json!({
        "traceId": "t", "spanId": id.to_string(), "parentSpanId": parent.to_string(), "name": "work",
        "startTimeUnixNano": time(id), "endTimeUnixNano": time(id + 1), "attributes": attributes(&fields),
    })
}

fn request(spans: &[Value]) -> Value {
    json!({"resourceSpans": [{"resource": {"attributes": attributes(&json!({"service.name": "shop"}))}, "scopeSpans": [{"spans": spans}]}]})
}

fn chat(id: u64, parent: u64, input: &[&Value], output: &Value) -> Value {
    let fields = json!({
        "gen_ai.operation.name": "chat", "gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 10,
        "gen_ai.input.messages": json!(input).to_string(), "gen_ai.output.messages": [output],
    });
    span(id, parent, fields)
}

fn agent_spans() -> Vec<Value> {
    let says = |role, text| json!({"role": role, "parts": [{"type": "text", "content": text}]});
    let asked = says("user", "Which region?");
    let calls = json!({"role": "assistant", "parts": [{"type": "tool_call", "id": "a", "name": "ask", "arguments": {"path": "/notes"}}]});
    let result = json!({"role": "tool", "parts": [{"type": "tool_call_response", "id": "a", "response": "Bern"}]});
    let agent = |name| json!({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name, "gen_ai.usage.input_tokens": 30});
    vec![
        span(1, 0, agent("main")),
        chat(2, 1, &[&asked], &calls),
        span(
            3,
            1,
            json!({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "ask", "gen_ai.tool.call.id": "a"}),
        ),
        span(4, 3, agent("reader")),
        chat(5, 4, &[&says("user", "A task")], &says("assistant", "Bern")),
        span(6, 3, json!({"db.system": "sqlite"})),
        chat(7, 1, &[&asked, &calls, &result], &says("assistant", "Bern.")),
    ]
}

#[test]
fn spans_give_the_same_steps_in_any_order_and_batches_and_each_is_kept() {
    let world = World::new();
    let mut random = fastrand::Rng::with_seed(3);
    let mut spans = agent_spans();
    for round in 0..4 {
        random.shuffle(&mut spans);
        let file = if round == 0 { format!("{:#}", request(&spans)) } else { lines(spans.chunks(round).map(request)) };
        let (report, steps) = import(&world, file);
        assert_eq!(
            outline(&steps),
            ["user Which region? ok", "model m ok", "tool ask ok", "  model m ok", "model m ok"]
        );
        assert_eq!((input_tokens(&steps), &steps[3]["component"]), (30, &json!("subagent reader")));
        assert_eq!(steps[2]["bodies"]["response"]["text"], "Bern");
        assert_eq!((&report["records"], &report["unrecognised_types"]), (&json!(8), &json!({"span work": 1})));
        let kept = kept_records(&steps);
        assert!(spans.iter().all(|span| kept.contains(&&*span.to_string())));
    }
}

#[test]
fn each_older_form_of_the_conventions_gives_the_prompt_the_reply_and_the_tokens() {
    let call = json!({"id": "a", "type": "function", "function": {"name": "read", "arguments": "{}"}});
    let choice = json!({"index": 0, "message": {"content": "Teal", "tool_calls": [call]}});
    let with = |fields: Value| {
        let mut all = json!({"gen_ai.system": "openai", "gen_ai.request.model": "m", "gen_ai.usage.prompt_tokens": 9});
        all.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        span(1, 0, all)
    };
    let with_events = |events: [(&str, Value); 2]| {
        let mut span = with(json!({}));
        span["events"] =
            events.iter().map(|(name, fields)| json!({"name": name, "attributes": attributes(fields)})).collect();
        lines([request(&[span])])
    };
    let indexed = with(json!({
        "gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "Which colour?", "gen_ai.completion.0.content": "Teal",
        "gen_ai.completion.0.tool_calls.0.id": "a", "gen_ai.completion.0.tool_calls.0.name": "read",
    }));
    let log = |name, body| json!({"traceId": "t", "spanId": "1", "eventName": name, "body": any_value(&body)});
    let logs = [log("gen_ai.user.message", json!({"content": "Which colour?"})), log("gen_ai.choice", choice.clone())];
    for file in [
        lines([request(&[indexed])]),
        lines([json!({"resourceLogs": [{"scopeLogs": [{"logRecords": logs}]}]}), request(&[with(json!({}))])]),
        with_events([
            ("gen_ai.content.prompt", json!({"gen_ai.prompt": r#"[{"role": "user", "content": "Which colour?"}]"#})),
            ("gen_ai.content.completion", json!({"gen_ai.completion": json!([choice["message"]]).to_string()})),
        ]),
        with_events([
            ("gen_ai.user.message", json!({"content": "Which colour?"})),
            ("gen_ai.choice", json!({"gen_ai.event.content": choice.to_string()})),
        ]),
    ] {
        let (_, steps) = import(&World::new(), file);
        assert_eq!(outline(&steps), ["user Which colour? ok", "model m ok", "tool read unknown"]);
        assert_eq!((&steps[1]["text"], input_tokens(&steps)), (&json!("Teal"), 9));
    }
}

#[test]
fn each_trace_is_a_session_that_can_grow_and_what_belongs_to_none_is_reported() {
    let world = World::new();
    let spans = agent_spans();
    let in_trace = |trace: &str, mut span: Value| {
        span["traceId"] = trace.into();
        span
    };
    let first =
        lines([request(&[spans[1].clone(), in_trace("other", spans[6].clone()), in_trace("plain", spans[5].clone())])]);
    world.write("t.json", first.clone() + "{\"resourceMetrics\": []}\n{\"resourceSp");
    world.run(&["import", "t.json", "-o", "t.vbj"]).exits(2).says("it holds 2 sessions");
    let reports = world.run(&["import", "t.json", "--json"]).exits(0).json_lines();
    let left_out = json!({"lines that are not JSON": 1, "requests with neither spans nor logs": 1, "spans of traces with no GenAI span": 1});
    assert_eq!((reports.len(), &reports[0]["left_out"]), (2, &left_out));

    world.write("t.json", first + &lines([request(&spans)]));
    let again = world.run(&["import", "t.json", "--json"]).exits(0).json_lines();
    assert_eq!((&again[0]["supersedes"][0], &again[1]["outcome"]), (&reports[0]["session"], &json!("unchanged")));
    assert_eq!(input_tokens(&last_steps(&world)), 30);
    world.write("t.json", request(&spans[5..6]).to_string());
    world.run(&["import", "t.json"]).exits(2).says("no GenAI span");
}

#[test]
fn verbatims_own_export_comes_back_with_its_prompts_calls_and_tokens() {
    let world = World::new();
    let (_, before) = import(&world, claude_transcript());
    world.run(&["export", "last", "--to", "otlp", "--full", "-o", "trace.json"]).exits(0);
    let (_, after) = import(&world, world.read("trace.json"));
    assert_eq!((outline(&after), input_tokens(&after)), (outline(&before), input_tokens(&before)));
}

#[test]
fn the_credentials_in_a_spans_headers_and_url_are_masked_and_counted() {
    let fields = json!({
        "gen_ai.request.model": "m",
        "http.request.header.authorization": ["Bearer header-0123456789"],
        "http.request.header.x_api_key": "key-0123456789",
        "http.response.header.content-type": ["application/json"],
        "url.full": "https://api.example.com/v1/models?key=query-0123456789&page=2",
    });
    let (report, steps) = import(&World::new(), lines([request(&[span(1, 0, fields)])]));
    assert_eq!(report["left_out"], json!({"credentials in headers and URLs": 3}));
    let kept = kept_records(&steps).concat();
    assert!(!kept.contains("-0123456789"), "{kept}");
    assert!(kept.contains("?key=[credential]&page=2") && kept.contains("application/json"), "{kept}");
}
