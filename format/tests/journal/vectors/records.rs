//! The CBOR of records, their shapes, and the rules between them. All are properly signed.

use serde_json::{Value, json};
use verbatim_format::frame::kind::*;

use super::Cases;
use crate::forge::*;

pub fn add(cases: &mut Cases) {
    encodings(cases);
    shapes(cases);
    rules(cases);
    cases.add("vocabulary", "intact", "Every record, operation and choice of version 1", vocabulary());
}

const UNKNOWN: &str = "unsupported unknown";

#[rustfmt::skip]
fn encodings(cases: &mut Cases) {
    // Under a key that is ignored, where a decoder is most tempted to be lax.
    let extra = |item: &str| opened().intent(1, json!({"op": "say", "extra": format!("cbor:{item}")})).close();
    let end = cbor(&json!({"end": {"at": 1, "reason": "completed"}}));
    cases.add("cbor-every-type", "intact", "An unknown key with every kind of item", extra("89003bffffffffffffffff41ff62c3a980a0f4f5f6"));
    cases.add("cbor-long-integer", "intact", "An integer in more bytes than it needs",
        opened().intent(1, json!({"op": {"random": {"length": "cbor:1b0000000000000001"}}})).close());
    cases.add("cbor-deepest", "intact", "Arrays and maps 32 deep", extra(&format!("{}00", "81".repeat(29))));
    cases.add("cbor-too-deep", UNKNOWN, "Arrays and maps 33 deep", extra(&format!("{}80", "81".repeat(29))));
    cases.add("cbor-longest", "intact", "An array of 65,536 items", extra(&format!("9a00010000{}", "00".repeat(65_536))));
    cases.add("cbor-too-long", UNKNOWN, "An array of 65,537 items", extra(&format!("9a00010001{}", "00".repeat(65_537))));
    cases.add("cbor-float", UNKNOWN, "A float", extra("f93c00"));
    cases.add("cbor-tag", UNKNOWN, "A tag", extra("c100"));
    cases.add("cbor-undefined", UNKNOWN, "The simple value `undefined`", extra("f7"));
    cases.add("cbor-indefinite", UNKNOWN, "An array of indefinite length", extra("9f00ff"));
    cases.add("cbor-bad-utf8", UNKNOWN, "Text that is not UTF-8", extra("63eda080"));
    cases.add("cbor-integer-key", UNKNOWN, "A key that is not text", extra("a10000"));
    cases.add("cbor-unknown-key-repeated", UNKNOWN, "An unknown key twice, once with a longer head", extra("a261610078016100"));
    cases.add("cbor-key-repeated", UNKNOWN, "Two statuses in one answer",
        opened().say(1, 0, 0).outcome(1, json!({"status": "denied", "cbor:66737461747573": "ok"})).close());
    cases.add("cbor-trailing-byte", UNKNOWN, "A byte after the item", opened().chained(RECORD, &[&end[..], &[0]].concat()).close());
    cases.add("cbor-cut", UNKNOWN, "An item that ends early", opened().chained(RECORD, &end[..end.len() - 1]).close());
    cases.add("cbor-empty", UNKNOWN, "No item", opened().chained(RECORD, &[]).close());
    cases.add("bomb-cbor-nesting", UNKNOWN, "Arrays 20,000 deep", extra(&format!("{}00", "81".repeat(20_000))));
    cases.add("bomb-cbor-length", UNKNOWN, "An array that claims 2^64 - 1 items",
        opened().say(1, 0, 0).outcome(1, json!({"status": "ok", "numbers": "cbor:9bffffffffffffffff"})).close());
}

#[rustfmt::skip]
fn shapes(cases: &mut Cases) {
    let call = |call| opened().intent(1, call).close();
    let answer = |answer| opened().say(1, 0, 0).outcome(1, answer).close();
    cases.add("shape-nulls", "intact", "Null for each key that may have it", opened()
        .record(json!({"component": {"id": 2, "name": "", "role": "tool", "origin": "imported", "digest": null}}))
        .record(json!({"intent": {"step": 1, "parent": null, "component": 2, "at": 0,
            "call": {"op": {"file": {"handle": 1, "action": {"write": {"offset": null}}}}}}}))
        .outcome(1, json!({"status": "ok", "code": null, "fuel": null})).close());
    cases.add("shape-null-body", UNKNOWN, "Null for a body", call(json!({"op": "say", "data": null})));
    cases.add("shape-unknown-record", UNKNOWN, "A record of a later release", opened().record(json!({"remark": {"step": 1}})).close());
    cases.add("shape-unknown-operation", UNKNOWN, "An operation of a later release", call(json!({"op": {"spawn": {"shell": true}}})));
    cases.add("shape-unknown-action", UNKNOWN, "A file action of a later release",
        call(json!({"op": {"file": {"handle": 1, "action": "chmod"}}})));
    cases.add("shape-unknown-status", UNKNOWN, "A status of a later release", answer(json!({"status": "deferred"})));
    cases.add("shape-unknown-hides-rules", UNKNOWN, "After an unknown record, the rules cannot be judged",
        opened().record(json!("pause")).say(7, 500, 1).seal());
    cases.add("shape-missing-key", UNKNOWN, "A `print` with no `error`", call(json!({"op": {"print": {}}})));
    cases.add("shape-array-for-map", UNKNOWN, "A call as an array", call(json!(["say"])));
    cases.add("shape-bytes-for-text", UNKNOWN, "A code as a byte string", answer(json!({"status": "error", "code": bytes(b"trap")})));
    cases.add("shape-number-for-bool", UNKNOWN, "1 for true", call(json!({"op": {"print": {"error": 1}}})));
    cases.add("shape-bool-for-number", UNKNOWN, "True for 1", call(json!({"op": {"random": {"length": true}}})));
    cases.add("shape-negative", UNKNOWN, "A negative number", answer(json!({"status": "ok", "numbers": [-1]})));
    cases.add("shape-past-u32", UNKNOWN, "A request numbered 2^32", call(json!({"op": {"http": {"request": 1u64 << 32}}})));
    cases.add("shape-body-of-three", UNKNOWN, "A body of three numbers", call(json!({"op": "say", "data": [0, 0, 0]})));
    cases.add("import", "intact", "An `import` step", call(json!({"op": "import"})));
    cases.add("import-with-contents", UNKNOWN, "`import` has no contents", call(json!({"op": {"import": {}}})));
    cases.add("choice-two-keys", UNKNOWN, "Two operations in one", call(json!({"op": {"print": {"error": true}, "clock": {"wall": true}}})));
    cases.add("choice-needless-contents", UNKNOWN, "Contents for a choice that has none", call(json!({"op": {"say": null}})));
    cases.add("choice-missing-contents", UNKNOWN, "No contents for a choice that has them", call(json!({"op": "mcp"})));
    cases.add("choice-borrows-next", UNKNOWN, "A lax decoder takes the next key for the store's action",
        opened().record(json!({"intent": {"step": 1, "component": 1, "at": 0,
            "call": {"op": "store", "delete": "extra", "other": 0}, "more": 0}})).close());
}

#[rustfmt::skip]
fn rules(cases: &mut Cases) {
    const BROKEN: &str = "broken record";
    let ok = || json!({"status": "ok"});
    let intent = |step: u64, parent: Option<u64>, component: u32| {
        json!({"intent": {"step": step, "parent": parent, "component": component, "at": 0, "call": {"op": "run"}}})
    };
    let one = || opened().say(1, 0, 0);
    cases.add("rule-open-at-end", "intact", "A step may be left with no outcome", one().close());
    cases.add("rule-finished-parent", "intact", "A parent may have its outcome already", one().outcome(1, ok()).record(intent(2, Some(1), 1)).close());
    cases.add("rule-after-end", BROKEN, "A record after the end", opened().end().say(1, 0, 0).commit().seal());
    cases.add("rule-component-skipped", BROKEN, "Component 3 follows 1", opened().component(3).close());
    cases.add("rule-component-repeated", BROKEN, "Component 1 is declared again", opened().component(1).close());
    cases.add("rule-component-undeclared", BROKEN, "A step of component 2", opened().record(intent(1, None, 2)).close());
    cases.add("rule-component-zero", BROKEN, "A step of component 0", opened().record(intent(1, None, 0)).close());
    cases.add("rule-step-skipped", BROKEN, "Step 3 follows 1", one().say(3, 0, 0).close());
    cases.add("rule-own-parent", BROKEN, "A step is its own parent", opened().record(intent(1, Some(1), 1)).close());
    cases.add("rule-parent-zero", BROKEN, "A parent of 0", one().record(intent(2, Some(0), 1)).close());
    cases.add("rule-outcome-alone", BROKEN, "An outcome with no intent", opened().outcome(1, ok()).close());
    cases.add("rule-outcome-twice", BROKEN, "Two outcomes", one().outcome(1, json!({"status": "denied"})).outcome(1, ok()).close());
    cases.add("rule-late-chunk", BROKEN, "A chunk after the outcome",
        one().outcome(1, ok()).record(json!({"chunk": {"step": 1, "at": 0, "data": [0, 0]}})).close());
    cases.add("rule-late-fact", BROKEN, "A fact after the outcome",
        one().outcome(1, ok()).record(json!({"fact": {"step": 1, "kind": "address", "value": [0, 0]}})).close());
    cases.add("rule-flaw-committed", BROKEN, "A flaw under a good checkpoint is meant", opened().component(3).commit());
    cases.add("rule-flaw-unsigned", "unsealed record", "A flaw that nothing signs may be a tear", opened().component(3));
}

fn vocabulary() -> Forge {
    let mut operations = json!([
        "run", "tool", "load", "list_tools", "model", "exchange", {"mcp": {}}, {"mcp": {"from_server": true}}, "process",
        "unrecognised", "listen", "say", "environment", "folders", {"print": {"error": false}}, {"clock": {"wall": true}},
        {"random": {"length": 8}}, {"poll": {"waits": [{"until": 5}, {"response": 1}, {"receive": 1}], "block": true}},
        {"http": {"request": 1}}, {"response": {"request": 1}}, {"receive": {"request": 1, "length": 9, "block": false}},
        {"abandon": {"request": 1}}, "socket", "dns",
    ]);
    let all = json!({
        "read": true, "write": true, "create": true, "truncate": true, "exclusive": true, "directory": false, "follow": true,
    });
    let file_actions = json!([
        {"open": {"opened": 2, "mode": {}}}, {"open": {"opened": 3, "mode": all}}, {"read": {"offset": 0, "length": 1}},
        {"write": {}}, {"write": {"offset": 4}}, {"resize": {"size": 0}}, "list", {"stat": {"via": "handle"}},
        {"identify": {"via": "path"}}, {"set_times": {"via": "followed_path", "accessed": "keep", "modified": "now"}},
        {"set_times": {"via": "path", "accessed": {"at": {"seconds": 1, "nanoseconds": 2}}, "modified": "keep"}},
        {"rename": {"to": 1}}, {"link": {"to": 1, "follow": false}}, "symlink", "read_link", "close", "sync",
        "make_folder", "remove_folder", "remove",
    ]);
    let store_actions =
        json!(["open", "delete", "get", "exists", "set", {"keys": {"cursor": 0}}, {"increment": {"by": 1}}]);
    let each = |list: Value| list.as_array().unwrap().clone().into_iter();
    let operations = operations.as_array_mut().unwrap();
    operations.extend(["load", "call", "write", "http"].map(|gate| json!({"approval": {"gate": gate}})));
    operations.extend(each(file_actions).map(|action| json!({"file": {"handle": 1, "action": action}})));
    operations.extend(each(store_actions).map(|action| json!({"store": action})));

    let body = json!([0, PROMPT.len()]);
    let mut forge = Forge::start(1, |start| start["settings"] = json!({"verbatim": "0.1.0"})).commit().text(PROMPT);
    let parties = [("harness", "confined"), ("tool", "confined"), ("process", "observed"), ("server", "imported")];
    for (id, (role, origin)) in (1..).zip(parties) {
        forge = forge.record(json!({"component": {"id": id, "name": role, "role": role, "origin": origin}}));
    }
    for (step, op) in (1..).zip(operations) {
        forge = forge.intent(step, json!({"op": op, "target": body, "detail": body, "data": body}));
    }
    for kind in ["real_path", "new_real_path", "address", "secret", "head"] {
        forge = forge.record(json!({"fact": {"step": 1, "kind": kind, "value": body}}));
    }
    forge = forge.record(json!({"chunk": {"step": 1, "at": 1, "data": body}}));
    for (step, status) in (1..).zip(["ok", "error", "denied", "incomplete"]) {
        let answer = json!({
            "status": status, "code": "trap", "numbers": [0, u64::MAX], "data": body, "detail": body, "message": body, "fuel": 0,
        });
        forge = forge.outcome(step, answer);
    }
    forge.record(json!({"end": {"at": 1000, "reason": "interrupted"}})).commit().seal()
}
