//! The order in which tool calls that were asked for together take effect, and cancelling one.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::mpsc;

use serde_json::{Value, json};

use crate::support::Output;
use crate::support::lab::{FOLDERS, Lab, probe_call};
use crate::support::wire::Upstream;

fn call_of(tool: &str, script: Value) -> Value {
    json!({"name": format!("{tool}__run"), "arguments": {"script": script.to_string()}})
}

fn append(text: &str) -> Value {
    json!({"op": "append", "on": "/out", "path": "log", "text": text})
}

fn pause() -> Value {
    json!({"op": "sleep", "ms": 200})
}

fn request(id: u32, call: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": call})
}

#[test]
fn calls_that_share_a_folder_or_store_take_effect_in_the_order_asked() {
    let lab = Lab::new(&format!(
        "{FOLDERS}\nstores = ['s']\n\
         [tools.inner]\ncomponent = 'probe.wasm'\nfolders = [{{ path = 'out/in', at = '/in' }}]\n\
         [tools.keeper]\ncomponent = 'probe.wasm'\nstores = ['s']"
    ));
    lab.write("out/in/f", "old");
    let calls = [
        probe_call(json!([
            pause(), append("1"),
            {"op": "write", "on": "/out", "path": "in/f", "text": "new"},
            {"op": "kv-set", "store": "s", "key": "k", "text": "stored"},
        ])),
        call_of("inner", json!([{"op": "read", "on": "/in", "path": "f"}])),
        call_of("keeper", json!([{"op": "kv-get", "store": "s", "key": "k"}])),
        probe_call(json!([append("2")])),
    ];
    let results = lab.puppet(json!([{"op": "call", "calls": calls}])).results().remove(0);
    assert!(results[1].to_string().contains("new") && results[2].to_string().contains("stored"), "{results}");
    assert_eq!(lab.read("out/log"), b"12");
}

#[test]
fn calls_that_wait_for_their_turn_hold_up_no_other() {
    let both = std::sync::Barrier::new(2);
    let server = Upstream::start(move |_, _, out| {
        both.wait();
        out.json(200, "", "met");
    });
    let grant = server.grant();
    let lab = Lab::new(&format!("{FOLDERS}\n{grant}\n[tools.apart]\ncomponent = 'probe.wasm'\n{grant}"));
    let meet = json!([{"op": "http", "url": server.url, "timeout-ms": 30_000}]);
    let mut calls = vec![probe_call(meet.clone())];
    calls.extend(vec![probe_call(json!([])); 20]);
    calls.push(call_of("apart", meet));
    let results = lab.puppet(json!([{"op": "call", "calls": calls}])).results();
    assert_eq!(results[0].to_string().matches("met").count(), 2, "{results:?}");
}

#[test]
fn a_fork_keeps_the_order_of_the_calls_that_were_waiting() {
    let lab = Lab::new(FOLDERS);
    let calls = [json!([pause(), append("1")]), json!([append("2")])].map(probe_call);
    let parent = lab.puppet(json!([{"op": "call", "calls": calls}]));
    for at in [parent.step("call", "probe.run"), parent.step("open", "log")] {
        lab.write("out/log", "");
        lab.record(&["fork", &parent.journal, "--at", &at.to_string(), "--spec", "spec.toml"]).output.exits(0);
        assert_eq!(lab.read("out/log"), b"12", "at {at}");
    }
}

#[test]
fn a_clients_calls_take_effect_in_the_order_sent() {
    let lab = Lab::new(FOLDERS);
    let lines = [
        request(1, probe_call(json!([pause(), append("1")]))),
        json!([request(2, probe_call(json!([pause(), append("2")]))), request(3, probe_call(json!([append("3")])))]),
        request(4, probe_call(json!([append("4")]))),
    ];
    lab.write("input", lines.map(|line| format!("{line}\n")).concat());
    Output::of(lab.command(&["serve", "spec.toml"]).stdin(std::fs::File::open(lab.path("input")).unwrap())).exits(0);
    assert_eq!(lab.read("out/log"), b"1234");
}

#[test]
fn a_cancelled_call_stops_on_the_record_and_gets_no_response() {
    let (sender, arrived) = mpsc::channel();
    let server = Upstream::start(move |_, _, out| {
        sender.send(()).unwrap();
        out.wait_for_hang_up();
    });
    let lab = Lab::new(&format!("{FOLDERS}\n{}", server.grant()));
    let mut command = lab.command(&["serve", "spec.toml", "-o", "run.vbj"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    writeln!(input, "{}", request(1, probe_call(json!([{"op": "http", "url": server.url}, append("1")])))).unwrap();
    for id in [2, 3] {
        writeln!(input, "{}", request(id, probe_call(json!([append(&id.to_string())])))).unwrap();
    }
    arrived.recv().unwrap();
    for id in [json!("3"), json!(2), json!(1)] {
        writeln!(input, "{}", json!({"method": "notifications/cancelled", "params": {"requestId": id}})).unwrap();
    }
    drop(input);
    let responses = BufReader::new(child.stdout.take().unwrap()).lines();
    let ids: Vec<_> = responses.map(|line| line.unwrap().parse::<Value>().unwrap()["id"].take()).collect();
    assert_eq!((ids, lab.read("out/log")), (vec![json!(3)], b"3".to_vec()));

    let recorded = lab.check("run.vbj".into(), Output::of_status(child.wait().unwrap().code().unwrap()).exits(0));
    assert_eq!(recorded.of_kind("tool").iter().filter(|call| call["code"] == "interrupted").count(), 2);
    let record = lab.everything_in("run.vbj");
    assert!(record.contains("the client cancelled the call") && !record.contains("session was interrupted"));
}
