use serde_json::{Value, json};

use crate::support::World;
use crate::support::lab::{FOLDERS, Lab, Recorded, probe_call};
use crate::support::wire::Upstream;

fn grants(server: &Upstream, model: &str) -> String {
    format!("{FOLDERS}\n{}\n[model]\napi = 'openai-chat'\nurl = '{}'\nname = '{model}'", server.grant(), server.url)
}

fn script(server: &Upstream) -> Value {
    let append = json!({"op": "append", "on": "/out", "path": "log", "text": "."});
    let tool = probe_call(
        json!([append, {"op": "http", "url": server.url}, {"op": "sleep", "ms": 1}, {"op": "read", "on": "/notes", "path": "a.txt"}]),
    );
    json!([{"op": "ask", "text": "first"}, {"op": "call", "calls": [tool]}, {"op": "ask", "text": "second"}])
}

#[track_caller]
fn fork(lab: &Lab, parent: &Recorded, at: u64, more: &[&str]) -> Recorded {
    lab.record(&[&["fork", &parent.journal, "--at", &at.to_string(), "--spec", "spec.toml"], more].concat())
}

#[test]
fn a_fork_at_any_step_makes_only_the_later_effects_again() {
    let server = Upstream::counting();
    let lab = Lab::new(&grants(&server, "m"));
    let parent = lab.puppet(script(&server));
    let first_attempt = |step: &&Value| step["kind"] == "exchange" || step["kind"] == "http";
    let requests: Vec<_> =
        parent.steps.iter().filter(first_attempt).map(|step| step["step"].as_u64().unwrap()).collect();
    for at in 1..=parent.steps.len() as u64 {
        let sent = server.requests().len();
        let written = lab.read("out/log").len();
        let child = fork(&lab, &parent, at, &[]);
        assert_eq!(child.output.status, 0, "at {at}: {}", child.output.stderr);
        assert_eq!(server.requests().len() - sent, requests.iter().filter(|step| **step >= at).count(), "at {at}");
        assert_eq!(lab.read("out/log").len() - written, usize::from(at <= parent.step("write", "log")), "at {at}");
    }
}

#[test]
fn a_fork_takes_another_result_model_or_grants() {
    let server = Upstream::counting();
    let lab = Lab::new(&grants(&server, "m"));
    let parent = lab.puppet(script(&server));
    let tool = parent.step("call", "probe.run");
    let model = parent.of_kind("model")[0]["step"].as_u64().unwrap();

    let child = fork(&lab, &parent, tool, &["--result", "made up"]);
    assert_eq!((&child.results()[1][0]["content"], lab.read("out/log")), (&json!("made up"), b".".to_vec()));
    assert_eq!(
        (&child.of_kind("tool")[0]["code"], &child.of_kind("model")[0]["inherited"]),
        (&json!("supplied"), &json!(true))
    );
    assert_eq!(fork(&lab, &parent, model, &["--error", "overloaded"]).results()[0], "overloaded");
    assert_eq!(fork(&lab, &parent, model, &["--result", "no"]).results()[0]["blocks"], json!([{"text": "no"}]));
    let grandchild = fork(&lab, &child, child.steps.len() as u64, &[]);
    assert!(grandchild.steps.iter().any(|step| step["code"] == "supplied"));

    lab.grant(&format!("[model]\napi = 'openai-chat'\nurl = '{}'\nname = 'other'", server.url));
    let child = fork(&lab, &parent, parent.step("write", "log"), &[]);
    assert_eq!(child.refusals()[0], "not-granted");
    assert!(server.requests().last().unwrap().text().contains(r#""model":"other""#));
}

#[test]
fn a_fork_carries_its_parents_frames_and_is_trusted_no_more_than_it() {
    let server = Upstream::counting();
    let theirs = Lab::new(&grants(&server, "m"));
    let ours = Lab::new(&grants(&server, "m"));
    let parent = theirs.puppet(script(&server));
    let bytes = theirs.read(&parent.journal);
    ours.write("parent.vbj", &bytes);
    let at = parent.step("call", "probe.run").to_string();
    let fork = ["fork", "parent.vbj", "--at", &at, "--spec", "spec.toml", "-o", "child.vbj"];
    ours.run(&fork).exits(2).says("is not trusted").says("verbatim key trust");
    assert!(!ours.path("child.vbj").exists() && !ours.path("out/log").exists());
    ours.run(&[&fork[..], &["--key", theirs.run(&["key", "show"]).stdout.trim()]].concat()).exits(0);
    ours.run(&["fork", "child.vbj", "--at", "1", "--spec", "spec.toml"])
        .exits(2)
        .says("was forked from is not trusted");
    let child = ours.read("child.vbj");
    let start = child.windows(64).position(|window| window == &bytes[8..72]).unwrap();
    let carried = child[start..].iter().zip(&bytes[8..]).take_while(|(ours, theirs)| ours == theirs).count();
    assert!(carried > 100_000 && carried < bytes.len() - 500, "{carried} of {}", bytes.len());
    assert_eq!(ours.run(&["verify", "child.vbj", "--json"]).exits(3).json()["verdict"], "untrusted");
    ours.run(&["audit", "child.vbj"]).exits(3);

    let alone = World::new();
    alone.write("child.vbj", child);
    let keys = [&theirs, &ours].map(|lab| lab.run(&["key", "show"]).stdout);
    alone.run(&["verify", "child.vbj", "--key", keys[0].trim(), "--key", keys[1].trim()]).exits(0);
    alone.run(&["replay", "child.vbj"]).exits(0);
}

#[test]
fn a_fork_runs_the_specs_code_and_stops_where_that_leaves_the_record() {
    let server = Upstream::counting();
    let lab = Lab::new(&grants(&server, "m"));
    let parent = lab.puppet(script(&server));
    lab.write("puppet.wasm", lab.read(&lab.rebuild("puppet", &json!([{"op": "ask", "text": "other"}]))));
    let at = parent.step("call", "probe.run").to_string();
    lab.run(&["fork", &parent.journal, "--at", &at, "--spec", "spec.toml"]).exits(2).says("harness: other arguments");
    assert_eq!(server.requests().len(), 3);
    lab.run(&["fork", &parent.journal, "--at", "999", "--spec", "spec.toml"]).exits(2).says("no step 999");
    lab.run(&["fork", &parent.journal, "--at", "1", "--spec", "spec.toml", "--result", "x"])
        .exits(2)
        .says("only a tool call");
}

#[test]
fn approvals_are_inherited_and_what_is_live_needs_its_own() {
    let server = Upstream::counting();
    let lab = Lab::new(&format!("approve = ['load', 'call', 'write', 'http']\n{}", grants(&server, "m")));
    let parent = lab.record(&["run", "spec.toml", &script(&server).to_string(), "--approve", "all"]);
    for at in [parent.step("write", "log"), parent.step("read", "a.txt"), parent.steps.len() as u64] {
        let child = fork(&lab, &parent, at, &["--approve", "all"]);
        let asked_anew = child.of_kind("approval").into_iter().filter(|step| step["inherited"] == false).count();
        assert_eq!((child.output.status, asked_anew > 2), (0, at == parent.step("write", "log")), "at {at}");
    }
}

#[test]
fn a_message_that_no_signature_covers_is_not_sent_again() {
    use verbatim_format::frame::{Frame, MAGIC, kind};
    use verbatim_format::{Answer, Call, Declaration, Op, Opening, Origin, Role};

    let lab = Lab::new("");
    let recording = lab.home().record(Some(&lab.path("whole.vbj")), Opening::new("cut", Origin::Confined)).unwrap();
    let writer = &recording.writer;
    let grants = Default::default();
    let harness = Declaration::outside("harness", Role::Harness, Origin::Confined);
    let harness = writer.declare(Declaration { grants: Some(&grants), ..harness }).unwrap();
    let run = writer.begin(None, harness, &Call::new(Op::Run).data("{}")).unwrap();
    let listen = writer.begin(Some(run), harness, &Call::new(Op::Listen)).unwrap();
    writer.commit().unwrap();
    let message = json!([{"op": "say", "text": "steered"}]).to_string();
    writer.finish(listen, &Answer::present(message)).unwrap();
    writer.commit().unwrap();

    let whole = lab.read("whole.vbj");
    let last = Frame::split(&whole[MAGIC.len()..]).last().filter(|frame| frame.kind == kind::CHECKPOINT).unwrap();
    lab.write("cut.vbj", &whole[..whole.len() - last.size()]);
    let said =
        |journal| lab.run(&["fork", journal, "--at", "1", "--spec", "spec.toml"]).exits(0).stdout.contains("steered");
    assert_eq!([said("whole.vbj"), said("cut.vbj")], [true, false]);
}

/// Release 0.1.0 joined writes across flushes. A build that does not flush leaves the same steps.
#[test]
fn a_build_that_flushes_follows_a_record_that_joined_its_writes() {
    let lab = Lab::new(FOLDERS);
    let script = |flushes: bool| {
        let append =
            json!({"op": "append", "on": "/out", "path": "log", "text": "abc", "chunk": 1, "blocking": flushes});
        json!([append, {"op": "read", "on": "/notes", "path": "a.txt"}, append])
    };
    let parent = lab.probe(script(false));
    lab.write("probe.wasm", lab.read(&lab.rebuild("probe", &script(true))));
    lab.run(&["replay", &parent.journal, "--with", "probe=probe.wasm"]).exits(0);

    let at = parent.step("read", "a.txt").to_string();
    let fork = lab.record(&["fork", &parent.journal, "--at", &at, "--spec", "spec.toml"]);
    // One write is inherited, and three are live.
    assert_eq!(fork.steps.iter().filter(|step| step["action"] == "write").count(), 4);
    assert_eq!(lab.read("out/log"), b"abcabcabc");
    lab.run(&["replay", &fork.journal, "--with", "probe=probe.wasm"]).exits(0);
}
