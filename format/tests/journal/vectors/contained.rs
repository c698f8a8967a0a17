//! The vocabulary of contained sessions, each part of it alone and then all together.

use serde_json::{Value, json};

use super::Cases;
use crate::forge::*;

fn started(origin: &str, contained: Value) -> Forge {
    Forge::start(1, |start| {
        start["origin"] = origin.into();
        start["contained"] = contained;
    })
    .commit()
}

fn declared(forge: Forge, origin: &str) -> Forge {
    forge.record(json!({"component": {"id": 1, "name": "process", "role": "process", "origin": origin}}))
}

#[rustfmt::skip]
pub fn add(cases: &mut Cases) {
    let raised = || started("observed", true.into());
    let call = |op| declared(raised(), "observed").intent(1, json!({"op": op})).close();
    cases.add("contained-session", "intact", "A contained process, with a step of each of its operations", session());
    cases.add("contained-key-alone", "intact", "The start has the key, and nothing else is new", raised().close());
    cases.add("contained-key-on-confined", "intact", "The key raises no other origin", started("confined", true.into()).close());
    cases.add("contained-key-not-bool", "broken start", "The key is 1", started("observed", 1.into()).close());
    cases.add("contained-origin-in-start", "broken start", "A start cannot have this origin", started("contained", true.into()).close());
    cases.add("contained-component", "intact", "A contained component with no step", declared(raised(), "contained").close());
    cases.add("contained-sandbox", "intact", "A `sandbox` step", call(json!("sandbox")));
    cases.add("contained-command", "intact", "A `command` step", call(json!("command")));
    cases.add("contained-path", "intact", "A `path` step", call(json!("path")));
    cases.add("contained-snapshot", "intact", "A `snapshot` step", call(json!({"snapshot": {"contents": bytes(&[7; 32])}})));
    cases.add("contained-snapshot-short-hash", "unsupported unknown", "Its `contents` has 31 bytes",
        call(json!({"snapshot": {"contents": bytes(&[7; 31])}})));
}

fn session() -> Forge {
    let body = json!([0, PROMPT.len()]);
    let ok = json!({"status": "ok"});
    let refused = json!({"status": "denied", "code": "not-granted"});
    let steps = [
        (None, json!("process"), json!({"status": "ok", "numbers": [0]})),
        (Some(1), json!("sandbox"), ok.clone()),
        (Some(1), json!({"snapshot": {"contents": bytes(&[7; 32])}}), ok.clone()),
        (Some(1), json!("command"), ok),
        (Some(4), json!("command"), json!({"status": "error", "code": "exit", "numbers": [1]})),
        (Some(5), json!("path"), refused.clone()),
        (Some(5), json!("socket"), refused.clone()),
        (Some(1), json!("dns"), refused.clone()),
        (Some(1), json!("exchange"), refused),
    ];
    let mut forge = declared(started("observed", true.into()), "contained").text(PROMPT);
    for (step, (parent, op, _)) in (1..).zip(&steps) {
        let call = json!({"op": op, "target": body, "detail": body, "data": body});
        forge =
            forge.record(json!({"intent": {"step": step, "parent": parent, "component": 1, "at": step, "call": call}}));
    }
    for (step, (.., answer)) in (1..).zip(steps) {
        forge = forge.outcome(step, answer);
    }
    forge.close()
}
