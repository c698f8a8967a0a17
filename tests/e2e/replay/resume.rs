use std::process::{Child, Stdio};
use std::sync::mpsc;

use serde_json::{Value, json};

use crate::support::Output;
use crate::support::lab::{FOLDERS, Lab, checkpoint_ends, probe_call};
use crate::support::wire::Upstream;

fn lab(server: &Upstream) -> Lab {
    Lab::new(&format!(
        "{FOLDERS}\n{}\n[model]\napi = 'openai-chat'\nurl = '{}'\nname = 'm'",
        server.grant(),
        server.url
    ))
}

/// Four requests, each with a word of its own.
fn script(server: &Upstream) -> Value {
    let post = |word| json!({"op": "http", "method": "POST", "url": server.url, "text": word});
    let append = json!({"op": "append", "on": "/out", "path": "log", "text": "."});
    let tool = probe_call(json!([post("word1"), append, post("word2")]));
    json!([{"op": "ask", "text": "word0"}, {"op": "call", "calls": [tool]}, {"op": "ask", "text": "word3"}])
}

fn words(server: &Upstream, from: usize) -> Vec<usize> {
    let word = |text: String| (0..4).find(|word| text.contains(&format!("word{word}"))).unwrap();
    server.requests()[from..].iter().map(|request| word(request.text())).collect()
}

/// A session that waits for the answer to one request, which the server has seen.
fn stuck_at(stuck: usize) -> (Lab, Upstream, Child) {
    let (sender, arrived) = mpsc::channel();
    let server = Upstream::start(move |number, _, out| {
        if number != stuck {
            return out.json(200, "", crate::support::wire::completion("fine"));
        }
        sender.send(()).unwrap();
        out.wait_for_hang_up();
    });
    let lab = lab(&server);
    let child = lab
        .command(&["run", "spec.toml", &script(&server).to_string(), "-o", "stuck.vbj"])
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    arrived.recv().unwrap();
    (lab, server, child)
}

#[test]
fn a_call_with_an_unknown_outcome_is_never_sent_again_unasked() {
    for stuck in 0..4 {
        let (lab, server, mut child) = stuck_at(stuck);
        let resume = ["resume", "stuck.vbj", "--spec", "spec.toml"];
        lab.run(&resume).exits(2).says("is still being recorded");
        child.kill().and_then(|()| child.wait()).unwrap();
        lab.run(&resume).exits(2).says("does not say whether these calls happened").says("--unknown retry");
        assert_eq!(server.requests().len(), stuck + 1);

        lab.record(&[&resume[..], &["--unknown", "fail"]].concat()).output.exits(0);
        assert_eq!((words(&server, 0), lab.read("out/log")), (vec![0, 1, 2, 3], b".".to_vec()), "stuck at {stuck}");
        lab.record(&[&resume[..], &["--unknown", "retry", "--again"]].concat()).output.exits(0);
        assert_eq!(words(&server, 4), (stuck..4).collect::<Vec<_>>());
    }
}

#[test]
fn an_interrupted_session_is_sealed_and_can_be_resumed() {
    for stuck in [0, 2] {
        let (lab, server, mut child) = stuck_at(stuck);
        std::process::Command::new("sh").args(["-c", &format!("kill -TERM {}", child.id())]).status().unwrap();
        let output = Output::of_status(child.wait().unwrap().code().unwrap());
        assert_eq!(lab.check("stuck.vbj".into(), output.exits(1)).steps[0]["code"], "interrupted");
        lab.run(&["resume", "stuck.vbj", "--spec", "spec.toml"]).exits(2).says("does not say whether");
        let resumed = lab.record(&["resume", "stuck.vbj", "--spec", "spec.toml", "--unknown", "retry"]);
        assert_eq!((words(&server, stuck + 1), lab.read("out/log")), ((stuck..4).collect(), b".".to_vec()));
        lab.run(&["resume", &resumed.journal, "--spec", "spec.toml"]).exits(2).says("ran to its end");
    }
}

/// A kill leaves the journal up to some frame; what follows the last checkpoint was never acted on.
#[test]
fn a_session_that_ends_after_any_step_repeats_nothing_that_it_began() {
    let server = Upstream::counting();
    let lab = lab(&server);
    let whole = lab.puppet(script(&server));
    let bytes = lab.read(&whole.journal);
    let ends = checkpoint_ends(&lab, &whole.journal).into_iter().flat_map(|end| [end, end + 300]);
    let mut resumed = 0;
    for end in ends.filter(|end| *end < bytes.len()) {
        lab.write("cut.vbj", &bytes[..end]);
        let proven = lab.run(&["verify", "cut.vbj", "--json"]).exits(3).json()["proven"]["step"].as_u64().unwrap();
        let is_ahead = |step: &&&Value| step["step"].as_u64().unwrap() > proven;
        let ahead = [whole.of_kind("model"), whole.of_kind("http")].concat().iter().filter(is_ahead).count();
        let sent = server.requests().len();
        let written = lab.read("out/log").len();
        let journal = lab.new_journal();
        let output =
            lab.run(&["resume", "cut.vbj", "--spec", "spec.toml", "--unknown", "fail", "--again", "-o", &journal]);
        if output.stderr.contains("before it had done anything") || output.stderr.contains("ran to its end") {
            continue;
        }
        resumed += 1;
        let result = lab.check(journal, output);
        assert!(
            words(&server, sent).iter().all(|word| *word >= 4 - ahead),
            "after step {proven}: {:?}",
            words(&server, sent)
        );
        assert!(lab.read("out/log").len() == written || proven < whole.step("write", "log"), "after step {proven}");
        assert_eq!((result.output.status, result.of_kind("model").len()), (0, 2), "{}", result.output.stderr);
    }
    assert!(resumed >= 12, "{resumed}");
}

/// Kills a session once the server has seen a request with the word `hang`.
fn crashed(rest: &str, calls: impl Fn(&dyn Fn(&str) -> Value) -> Value) -> (Lab, Upstream) {
    crashed_after(1, rest, calls)
}

/// Kills a session once the server has seen `hangs` requests with the word `hang`.
fn crashed_after(hangs: usize, rest: &str, calls: impl Fn(&dyn Fn(&str) -> Value) -> Value) -> (Lab, Upstream) {
    let (sender, arrived) = mpsc::channel();
    let server = Upstream::start(move |_, request, out| match request.text() == "hang" && sender.send(()).is_ok() {
        true => out.wait_for_hang_up(),
        false => out.json(200, "", "{}"),
    });
    let lab = Lab::new(&format!("{FOLDERS}\n{}\n{}", server.grant(), rest.replace("GRANT", &server.grant())));
    let post = |word: &str| json!({"op": "http", "method": "POST", "url": server.url, "text": word});
    let script =
        json!([{"op": "call", "calls": calls(&post)}, {"op": "call", "calls": [probe_call(json!([post("next")]))]}]);
    let mut child = lab
        .command(&["run", "spec.toml", &script.to_string(), "-o", "crashed.vbj"])
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    (0..hangs).for_each(|_| arrived.recv().unwrap());
    child.kill().and_then(|()| child.wait()).unwrap();
    (lab, server)
}

fn texts(server: &Upstream) -> Vec<String> {
    server.requests().iter().map(|request| request.text()).collect()
}

#[test]
fn a_session_that_cannot_be_followed_to_its_end_never_goes_live_and_its_partial_journal_cannot_be_resumed() {
    let (lab, server) = crashed("", |post| {
        json!([probe_call(json!([post("one"), {"op": "compute", "count": 1_000_000}, post("two"), post("hang")]))])
    });
    let spec = String::from_utf8(lab.read("spec.toml")).unwrap();
    let other_build = spec.replace("probe.wasm", &lab.rebuild("probe", &json!([{"op": "wall-clock"}])));
    for other in [
        other_build,
        spec.replace("tools.probe", "tools.renamed"),
        format!("{spec}approve = ['call']"),
        format!("{spec}limits = {{ fuel = 2000000 }}"),
    ] {
        lab.write("other.toml", &other);
        let partial = lab.new_journal();
        lab.run_without_terminal(&[
            "resume",
            "crashed.vbj",
            "--spec",
            "other.toml",
            "--unknown",
            "fail",
            "-o",
            &partial,
        ])
        .exits(2)
        .says("does not do what the journal shows")
        .says("recorded in");
        lab.run(&["resume", &partial, "--spec", "spec.toml", "--unknown", "fail"])
            .exits(2)
            .says("from the parent instead");
        assert_eq!(texts(&server), ["one", "two", "hang"], "{other}");
    }

    let resumed = lab.record(&["resume", "crashed.vbj", "--spec", "spec.toml", "--unknown", "fail"]);
    let bytes = lab.read(&resumed.journal);
    let mut successes = 0;
    for end in checkpoint_ends(&lab, &resumed.journal) {
        lab.write("cut.vbj", &bytes[..end]);
        let output = lab.run(&["resume", "cut.vbj", "--spec", "spec.toml", "--unknown", "fail", "--again"]);
        let refusals = ["before it had done anything", "from the parent instead", "ran to its end"];
        let is_refused = output.status == 2 && refusals.iter().any(|refusal| output.stderr.contains(refusal));
        assert!(output.status == 0 || is_refused, "cut at {end}: {}", output.stderr);
        successes += usize::from(output.status == 0);
        assert_eq!(texts(&server), ["one", "two", "hang", "next"], "cut at {end}");
    }
    assert!(successes > 0, "no cut of the resumed session could be resumed");
}

#[test]
fn no_parallel_call_goes_live_while_another_may_still_diverge() {
    let (lab, server) = crashed_after(2, "[tools.ready]\ncomponent = './probe.wasm'\nGRANT", |post| {
        let script = json!([post("hang")]);
        json!([{"name": "ready__run", "arguments": {"script": script.to_string()}}, probe_call(script)])
    });
    // `ready` could send its request again at once. `probe` diverges only at its time limit, however fast the machine.
    let spinning = lab.rebuild("probe", &json!([{"op": "spin"}]));
    let spec = String::from_utf8(lab.read("spec.toml")).unwrap();
    lab.write("other.toml", spec.replace("'probe.wasm'", &format!("'{spinning}'\nlimits = {{ time = '2s' }}")));
    let resume = |spec| lab.run(&["resume", "crashed.vbj", "--spec", spec, "--unknown", "retry"]);
    resume("other.toml").exits(2).says("probe: missing call");
    assert_eq!(texts(&server), ["hang"; 2]);

    resume("spec.toml").exits(0);
    assert_eq!(texts(&server), ["hang", "hang", "hang", "hang", "next"]);
}

#[test]
fn a_file_that_was_open_is_not_taken_for_another_at_its_old_path() {
    for (moved_to, expected) in [("log", "OLD"), ("log.1", "")] {
        let (lab, _server) = crashed("", |post| {
            json!([probe_call(json!([
                {"op": "open", "on": "/out", "path": "log", "flags": ["create", "write"], "as": "old"},
                {"op": "rename", "on": "/out", "path": "log", "to-path": moved_to},
                {"op": "append", "on": "/out", "path": "log"},
                post("hang"),
                {"op": "write", "on": "old", "text": "OLD"},
            ]))])
        });
        lab.record(&["resume", "crashed.vbj", "--spec", "spec.toml", "--unknown", "fail"]);
        assert_eq!(lab.read("out/log"), expected.as_bytes());
    }
}

#[test]
fn a_harness_that_splits_a_batch_does_not_get_its_finished_calls_made_again() {
    let batch = std::cell::OnceCell::new();
    let (lab, server) = crashed("[tools.idle]\ncomponent = 'probe.wasm'", |post| {
        let mut calls = [json!([{"op": "sleep", "ms": 5000}]), json!([post("done"), post("hang")])].map(probe_call);
        calls[0]["name"] = "idle__run".into();
        json!(batch.get_or_init(|| calls))
    });
    let split = batch.get().unwrap().each_ref().map(|call| json!({"op": "call", "calls": [call]}));
    lab.write("puppet.wasm", lab.read(&lab.rebuild("puppet", &json!(split))));
    let before = texts(&server);
    lab.run(&["resume", "crashed.vbj", "--spec", "spec.toml", "--unknown", "fail"]).exits(2).says("a shorter batch");
    assert_eq!(texts(&server), before);
}

fn resume_failing(lab: &Lab, journal: &str, more: &[&str]) -> Output {
    lab.run(&[&["resume", journal, "--spec", "spec.toml", "--unknown", "fail"], more].concat())
}

#[test]
fn a_session_is_resumed_once_unless_the_user_asks_again() {
    let (lab, server) = crashed("", |post| json!([probe_call(json!([post("hang")]))]));
    lab.write("copy.vbj", lab.read("crashed.vbj"));
    let lab = &lab;
    let mut statuses = std::thread::scope(|scope| {
        let resume = |journal| scope.spawn(move || resume_failing(lab, journal, &["-o", &format!("{journal}.next")]));
        ["crashed.vbj", "copy.vbj"].map(resume).map(|thread| thread.join().unwrap().status)
    });
    let next = if statuses[0] == 0 { "crashed.vbj.next" } else { "copy.vbj.next" };
    statuses.sort();
    assert_eq!(statuses, [0, 2]);
    let child = lab.run(&["verify", next, "--json"]).json()["session"].as_str().unwrap().to_owned();

    // The home's own note is enough, and so is the journal of a release that made no notes.
    std::fs::rename(lab.path(next), lab.path("moved")).unwrap();
    resume_failing(lab, "copy.vbj", &[]).exits(2).says(&child).says("--again");
    std::fs::rename(lab.path("moved"), lab.path(next)).unwrap();
    std::fs::remove_dir_all(lab.home().root().join("continuations")).unwrap();
    resume_failing(lab, "crashed.vbj", &[]).exits(2).says(&child).says(next);
    assert_eq!(texts(&server), ["hang", "next"]);

    resume_failing(lab, "crashed.vbj", &["--again"]).exits(0);
    assert_eq!(texts(&server), ["hang", "next", "next"]);
}

#[test]
fn a_cut_copy_of_a_session_that_went_further_is_not_resumed() {
    let (lab, server, mut child) = stuck_at(3);
    let ends = checkpoint_ends(&lab, "stuck.vbj");
    lab.write("cut.vbj", &lab.read("stuck.vbj")[..ends[ends.len() / 2]]);
    resume_failing(&lab, "cut.vbj", &["--again"]).exits(2).says("stuck.vbj is still being recorded");
    child.kill().and_then(|()| child.wait()).unwrap();
    resume_failing(&lab, "cut.vbj", &[]).exits(2).says("went further").says("stuck.vbj");
    assert_eq!(server.requests().len(), 4);

    let whole = lab.puppet(script(&server)).journal;
    let ends = checkpoint_ends(&lab, &whole);
    lab.write("cut.vbj", &lab.read(&whole)[..ends[ends.len() / 2]]);
    std::fs::remove_file(lab.path(&whole)).unwrap();
    resume_failing(&lab, "cut.vbj", &[]).exits(2).says("was sealed");
    assert_eq!(server.requests().len(), 8);
}

#[test]
fn nothing_goes_live_from_a_revoked_signer() {
    let (lab, server) = crashed("", |post| json!([probe_call(json!([post("hang")]))]));
    let key = lab.run(&["key", "show"]).stdout;
    lab.run(&["key", "rotate"]).exits(0);
    lab.run(&["key", "revoke", key.trim()]).exits(0);
    resume_failing(&lab, "crashed.vbj", &["--key", key.trim()]).exits(2).says("is revoked");
    lab.run(&["fork", "crashed.vbj", "--at", "1", "--spec", "spec.toml"]).exits(2).says("is revoked");
    assert_eq!(texts(&server), ["hang"]);
}

#[test]
fn calls_that_overlapped_are_followed_together_and_go_on_in_order() {
    let (lab, server) = crashed_after(2, "[tools.other]\ncomponent = 'probe.wasm'\nGRANT", |post| {
        let mut calls =
            [json!([post("hang"), {"op": "sleep", "ms": 200}, post("first")]), json!([post("hang"), post("second")])]
                .map(probe_call);
        calls[1]["name"] = "other__run".into();
        json!(calls)
    });
    let spec = String::from_utf8(lab.read("spec.toml")).unwrap();
    lab.write("spec.toml", spec.replace("component = 'probe.wasm'", "component = 'probe.wasm'\nstores = ['shared']"));
    lab.record(&["resume", "crashed.vbj", "--spec", "spec.toml", "--unknown", "fail"]).output.exits(0);
    assert_eq!(texts(&server), ["hang", "hang", "first", "second", "next"]);
}

#[test]
fn a_call_that_was_waiting_at_an_interrupt_runs_on_resuming() {
    let (sender, arrived) = mpsc::channel();
    let server = Upstream::start(move |number, _, out| match number == 0 && sender.send(()).is_ok() {
        true => out.wait_for_hang_up(),
        false => out.json(200, "", "{}"),
    });
    let lab = lab(&server);
    let post = |word| probe_call(json!([{"op": "http", "method": "POST", "url": server.url, "text": word}]));
    let script = json!([{"op": "call", "calls": [post("first"), post("second")]}]).to_string();
    let mut child = lab.command(&["run", "spec.toml", &script, "-o", "a.vbj"]).stderr(Stdio::null()).spawn().unwrap();
    arrived.recv().unwrap();
    std::process::Command::new("sh").args(["-c", &format!("kill -TERM {}", child.id())]).status().unwrap();
    lab.check("a.vbj".into(), Output::of_status(child.wait().unwrap().code().unwrap()).exits(1));
    lab.record(&["resume", "a.vbj", "--spec", "spec.toml", "--unknown", "retry"]).output.exits(0);
    resume_failing(&lab, "a.vbj", &[]).exits(2).says("carried on already");
    assert_eq!(texts(&server), ["first", "first", "second"]);
}

#[test]
fn no_fork_is_written_that_a_revocation_would_leave_untrusted() {
    let lab = Lab::new("");
    let first = lab.probe(json!([])).journal;
    let key = lab.run(&["key", "show"]).stdout;
    lab.run(&["key", "rotate"]).exits(0);
    let second = lab.record(&["fork", &first, "--at", "1", "--spec", "spec.toml"]).journal;
    lab.run(&["key", "revoke", key.trim()]).exits(0);
    for journal in [first, second] {
        assert_eq!(lab.run(&["verify", &journal, "--json"]).json()["trusted"], true);
        lab.run(&["fork", &journal, "--at", "1", "--spec", "spec.toml", "-o", "new.vbj"]).exits(2).says("is revoked");
        assert!(!lab.path("new.vbj").exists());
    }
}

#[test]
fn a_store_that_the_session_emptied_does_not_stop_it_from_resuming() {
    let (lab, server) = crashed("stores = ['locks']", |post| {
        let set = json!({"op": "kv-set", "store": "locks", "key": "a", "text": "held"});
        json!([probe_call(json!([set, {"op": "kv-delete", "store": "locks", "key": "a"}, post("hang")]))])
    });
    resume_failing(&lab, "crashed.vbj", &[]).exits(0);
    assert_eq!(texts(&server), ["hang", "next"]);
}
