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
fn sessions_part_at_the_cause_and_not_at_its_consequences() {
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
