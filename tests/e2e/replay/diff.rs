use serde_json::json;

use crate::support::lab::{FOLDERS, Lab, probe_call};
use crate::support::wire::{Upstream, completion};

#[test]
fn sessions_that_did_the_same_are_the_same_in_any_order_of_parallel_steps() {
    let lab = Lab::new("");
    let [a, b] = [(); 2].map(|()| lab.record(&["demo"]).journal);
    assert_eq!(lab.run(&["diff", &a, &b, "--json"]).exits(0).json()["verdict"], "same");
    let bytes = lab.read(&b);
    lab.write("cut.vbj", &bytes[..bytes.len() - 1]);
    assert_eq!(lab.run(&["diff", &a, "cut.vbj", "--json"]).exits(3).json()["verdict"], "incomplete");
}

#[test]
fn the_first_difference_is_at_the_cause_and_not_at_its_consequences() {
    let lab = Lab::new(FOLDERS);
    let script =
        json!([{"op": "call", "calls": [probe_call(json!([{"op": "read", "on": "/notes", "path": "a.txt"}]))]}]);
    let a = lab.puppet(script.clone());
    lab.write("notes/a.txt", "another\u{1b}[2J note");
    let b = lab.puppet(script.clone());
    let first = lab.run(&["diff", &a.journal, &b.journal, "--json"]).exits(1).json()["changes"][0].take();
    assert_eq!(
        json!([first["a"], first["part"], first["fields"][0]["a"]]),
        json!([a.step("read", "a.txt"), "result", "\"a note\""])
    );
    assert!(
        !lab.run(&["diff", &a.journal, &b.journal]).says("They part at").says("After that").stdout.contains('\u{1b}')
    );

    std::fs::remove_file(lab.path("notes/a.txt")).unwrap();
    lab.run(&["diff", &a.journal, &lab.puppet(script).journal]).exits(1).says("- only A");
}

#[test]
fn a_later_request_that_differs_is_found_even_if_the_answers_are_alike() {
    let server = Upstream::start(|_, _, out| out.json(200, "", completion("always this")));
    let lab = Lab::new(&format!("[model]\napi = 'openai-chat'\nurl = '{}'\nname = 'm'", server.url));
    let [a, b] = ["one", "other"].map(|text| {
        let build = lab.rebuild("puppet", &json!([{"op": "ask", "text": "same"}, {"op": "ask", "text": text}]));
        lab.write("puppet.wasm", lab.read(&build));
        lab.puppet(json!([])).journal
    });
    lab.run(&["diff", &a, &b]).exits(1).says("$.request.messages[0].blocks[0].text");
}

#[test]
fn effects_differ_in_their_parameters_and_in_every_byte() {
    let lab = Lab::new(&format!("{FOLDERS}\nstores = ['s']"));
    let write = |field: &str, value: serde_json::Value| json!({"op": "write", "on": "/out", "path": "x", "text": "x", field: value});
    let increment = json!({"op": "kv-increment", "store": "s", "key": "n"});
    for pair in [
        [write("offset", 0.into()), write("offset", 1.into())],
        [write("text", "[123456789012345678901]".into()), write("text", "[123456789012345678902]".into())],
        [write("text", r#"{"to":"eve","to":"bob"}"#.into()), write("text", r#"{"to":"bob"}"#.into())],
        [increment.clone(), increment],
    ] {
        let [a, b] = pair.clone().map(|mut operation| {
            operation["quiet"] = true.into();
            let build = lab.rebuild("probe", &json!([operation]));
            let recorded = String::from_utf8(lab.read("spec.toml")).unwrap().replace("probe.wasm", &build);
            lab.write("rebuilt.toml", recorded);
            lab.record(&["call", "rebuilt.toml", "probe.run", r#"{"script": "[]"}"#]).journal
        });
        let report = lab.run(&["diff", &a, &b, "--json"]).json();
        assert!(
            report["verdict"] == "different" && report["changes"][0]["fields"][0].is_object(),
            "{pair:?}: {report}"
        );
    }
}

#[test]
fn what_is_erased_is_neither_the_same_nor_different() {
    let lab = Lab::new("");
    let whole = lab.record(&["demo"]).journal;
    lab.run(&["redact", &whole, "--pattern", r"\w+\.example", "-o", "copy.vbj"]).exits(0);
    assert_eq!(lab.run(&["diff", &whole, "copy.vbj", "--json"]).json()["verdict"], "incomplete");
}
