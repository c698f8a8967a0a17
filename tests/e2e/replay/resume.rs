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

/// A kill leaves the journal up to some frame; what follows the last checkpoint was never acted on.
#[test]
fn a_session_that_ends_after_any_step_repeats_nothing_that_it_began() {
    let server = Upstream::counting();
    let lab = lab(&server);
    let whole = lab.puppet(script(&server));
    let (bytes, mut ends, mut end) = (lab.read(&whole.journal), Vec::new(), verbatim_format::frame::MAGIC.len());
    let note_end = |_, frame: verbatim_format::frame::Frame| {
        end += frame.size();
        ends.extend((frame.kind == kind::CHECKPOINT).then_some([end, end + 300]).into_iter().flatten());
        Ok::<_, ReadError>(())
    };
    Journal::load(&lab.path(&whole.journal)).unwrap().for_each_frame(note_end).unwrap();
    let mut resumed = 0;
    for end in ends.into_iter().filter(|end| *end < bytes.len()) {
        lab.write("cut.vbj", &bytes[..end]);
        let proven = lab.run(&["verify", "cut.vbj", "--json"]).exits(3).json()["proven"]["step"].as_u64().unwrap();
        let is_ahead = |step: &&&Value| step["step"].as_u64().unwrap() > proven;
        let ahead = [whole.of_kind("model"), whole.of_kind("http")].concat().iter().filter(is_ahead).count();
        let (sent, written, journal) = (server.requests().len(), lab.read("out/log").len(), lab.new_journal());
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
