use std::process::{Child, Stdio};
use std::sync::mpsc;

use serde_json::{Value, json};
use verbatim_format::frame::kind;
use verbatim_format::{Journal, ReadError};

use crate::support::Output;
use crate::support::lab::{FOLDERS, Lab, probe_call};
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
        lab.record(&[&resume[..], &["--unknown", "retry"]].concat()).output.exits(0);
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

/// The offset at which each checkpoint of a journal ends.
fn checkpoint_ends(lab: &Lab, journal: &str) -> Vec<usize> {
    let mut ends = Vec::new();
    let mut end = verbatim_format::frame::MAGIC.len();
    let note_end = |_, frame: verbatim_format::frame::Frame| {
        end += frame.size();
        ends.extend((frame.kind == kind::CHECKPOINT).then_some(end));
        Ok::<_, ReadError>(())
    };
    Journal::load(&lab.path(journal)).unwrap().for_each_frame(note_end).unwrap();
    ends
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
        let output = lab.run(&["resume", "cut.vbj", "--spec", "spec.toml", "--unknown", "fail", "-o", &journal]);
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
        let output = lab.run(&["resume", "cut.vbj", "--spec", "spec.toml", "--unknown", "fail"]);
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
    let (lab, server) = crashed("", |post| {
        let calls = [json!([{"op": "sleep", "ms": 5000}]), json!([post("done"), post("hang")])].map(probe_call);
        json!(batch.get_or_init(|| calls))
    });
    let split = batch.get().unwrap().each_ref().map(|call| json!({"op": "call", "calls": [call]}));
    lab.write("puppet.wasm", lab.read(&lab.rebuild("puppet", &json!(split))));
    let before = texts(&server);
    lab.run(&["resume", "crashed.vbj", "--spec", "spec.toml", "--unknown", "fail"]).exits(2).says("a shorter batch");
    assert_eq!(texts(&server), before);
}
