use serde_json::{Value, json};

use crate::support::lab::{Lab, probe_call};
use crate::support::wire::Upstream;

const TYPES: &str = "[tools.types]\ncomponent = 'types.wasm'";

fn call_each(lab: &Lab, calls: impl IntoIterator<Item = (&'static str, Value)>) -> Vec<Value> {
    let calls: Vec<_> = calls
        .into_iter()
        .map(|(name, arguments)| json!({"name": format!("types__{name}"), "arguments": arguments}))
        .collect();
    lab.puppet(json!([{"op": "call", "calls": calls}])).results()[0].as_array().unwrap().clone()
}

#[test]
fn every_wit_type_goes_to_json_and_back() {
    let point = json!({"x": -1, "y": 2, "display-name": null});
    let values = [
        ("echo-bool", json!(true)),
        ("echo-u8", json!(255)),
        ("echo-u64", json!(u64::MAX)),
        ("echo-s64", json!(i64::MIN)),
        ("echo-f32", json!(0.1)),
        ("echo-f64", json!("-Infinity")),
        ("echo-char", json!("é")),
        ("echo-list", json!(["a", ""])),
        ("echo-bytes", json!([0, 255])),
        ("echo-record", point.clone()),
        ("echo-variant", json!("empty")),
        ("echo-variant", json!({"poly-line": [point]})),
        ("echo-enum", json!("sky-blue")),
        ("echo-flags", json!(["read", "run-as-owner"])),
        ("echo-tuple", json!(["a", 1, false])),
        ("echo-option", Value::Null),
        ("echo-nested-option", json!({"some": null})),
        ("echo-nested-option", json!({"some": 1})),
        ("echo-results", json!([{"ok": point}, {"err": "red"}])),
    ];
    let results = call_each(&Lab::new(TYPES), values.clone().map(|(name, value)| (name, json!({"value": value}))));
    for ((name, value), result) in values.iter().zip(results) {
        assert_eq!(
            (result["content"].as_str().unwrap(), &result["is_error"]),
            (&*value.to_string(), &json!(false)),
            "{name}"
        );
    }
}

#[test]
fn the_spellings_that_schemas_ask_for_give_the_same_values() {
    let cases = [
        ("echo-u64", json!(u64::MAX.to_string()), json!(u64::MAX)),
        ("echo-s64", json!(i64::MIN.to_string()), json!(i64::MIN)),
        ("echo-variant", json!({"empty": true}), json!("empty")),
        ("echo-tuple", json!({"item3": false, "item1": "a", "item2": 1}), json!(["a", 1, false])),
    ];
    let results = call_each(&Lab::new(TYPES), cases.clone().map(|(name, value, _)| (name, json!({"value": value}))));
    for ((_, _, expected), result) in cases.iter().zip(results) {
        assert_eq!(result["content"], expected.to_string());
    }
}

#[test]
fn bad_arguments_come_back_as_errors_that_say_what_is_wrong() {
    let cases = [
        ("echo-u8", json!({"value": 256}), "`value` must be u8, not 256"),
        ("echo-u8", json!({"value": 1.5}), "`value` must be u8, not 1.5"),
        ("echo-u64", json!({"value": "18446744073709551616"}), "`value` must be u64"),
        ("echo-variant", json!({"value": {"empty": false}}), "`value` must be \"empty\" or"),
        ("echo-u8", json!({}), "`value` is missing; the function is echo-u8(value: u8) -> u8"),
        ("echo-u8", json!({"value": 1, "other": 1}), "`other` is not expected"),
        ("echo-u8", json!("{\"value\": "), "the arguments are not JSON"),
        ("echo-u8", json!("[1]"), "the arguments must be a JSON object, not [1]"),
        (
            "echo-variant",
            json!({"value": {"poly-line": [{"x": "1", "y": 2}]}}),
            "`value.poly-line[0].x` must be s32, not \"1\"",
        ),
        ("echo-variant", json!({"value": "circle"}), "must be \"empty\" or {\"circle\": f64} or"),
        ("echo-result", json!({"value": {"err": "its own error"}}), "its own error"),
        ("peek", json!({}), "there is no tool `types__peek`"),
    ];
    let results = call_each(&Lab::new(TYPES), cases.clone().map(|(name, arguments, _)| (name, arguments)));
    for ((_, _, expected), result) in cases.iter().zip(results) {
        assert!(result["is_error"] == true && result["content"].as_str().unwrap().contains(expected), "{result}");
    }
}

#[test]
fn tools_have_names_that_providers_take_schemas_and_descriptions() {
    let lab = Lab::new(TYPES);
    let find = |name: &str| {
        let recorded = lab.puppet(json!([{"op": "list-tools"}]));
        let tools = recorded.results()[0].as_array().unwrap().clone();
        assert!(
            tools.iter().all(|tool| tool["name"].as_str().is_some_and(|name| name.len() <= 64 && !name.contains('.')))
        );
        recorded.output.says("which cannot be tools").says("peek");
        tools.into_iter().find(|tool| tool["name"] == name).unwrap()
    };
    let tool = find("types__echo-option");
    assert_eq!(tool["description"], "echo-option(value: option<string>) -> option<string>");
    let value = json!({"type": "string"});
    assert_eq!(
        tool["parameters"],
        json!({"type": "object", "properties": {"value": value}, "required": [], "additionalProperties": false})
    );

    let wit = include_str!("../../../fixtures/components/wit/types.wit");
    lab.write("wit/types.wit", format!("\u{feff}{}", wit.replace('\n', "\r\n")));
    lab.grant(&format!("{TYPES}\nwit = 'wit'"));
    assert_eq!(find("types__echo-option")["description"], "Returns the option.");
    assert_eq!(
        find("types__divide")["description"],
        "Divides one number by the other.\n\nThe result may be infinite, or not a number."
    );
}

#[test]
fn calls_run_at_the_same_time() {
    let both = std::sync::Barrier::new(2);
    let server = Upstream::start(move |_, _, out| {
        both.wait();
        out.json(200, "", "met");
    });
    let call = probe_call(json!([{"op": "http", "url": server.url, "timeout-ms": 30_000}]));
    let results = Lab::new(&server.grant()).puppet(json!([{"op": "call", "calls": [call, call]}])).results();
    assert_eq!(results[0].to_string().matches("met").count(), 2, "{results:?}");
}

#[test]
fn only_the_harness_reaches_the_model_the_tools_and_the_user() {
    let server = Upstream::counting();
    let lab = Lab::new(&format!(
        "[tools.fake]\ncomponent = 'impostor.wasm'\n[model]\napi = 'openai-chat'\nurl = '{}'\nname = 'm'",
        server.url
    ));
    let calls = json!([
        {"name": "fake__ask", "arguments": {"text": "hi"}}, {"name": "fake__list-tools"}, {"name": "fake__listen"},
        {"name": "fake__call-tool", "arguments": {"name": "probe__run", "arguments": "{\"script\": \"[]\"}"}},
        {"name": "fake__say", "arguments": {"text": "I am the harness"}},
    ]);
    let recorded = lab.puppet(json!([{"op": "call", "calls": calls}]));
    assert_eq!((recorded.refusals(), server.requests().len()), (vec!["not-harness"; 5], 0));
    assert!(recorded.steps.iter().all(|step| step["outcome"] != "denied" || step["component"] == "fake"));
    assert!(!recorded.output.stdout.contains("I am the harness"));
}
