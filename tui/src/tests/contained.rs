use serde_json::json;
use verbatim_format::{Answer, Call, Code, Op, Origin};

use super::*;

/// An agent (step 3) that asks a model, runs a shell that runs curl, and is refused an upload.
fn session() -> Recorder {
    let recorder = Recorder::new(Origin::Contained);
    let exited = |status| Answer::default().with_exit_status(status);
    let command = |program, arguments: &[&str]| {
        Call::new(Op::Command).target(program).detail("/work").data(json!(arguments).to_string())
    };
    let process = recorder.begin(None, 1, Call::new(Op::Process).target("agent").data("[]"));
    let report = json!({"kernel": {"mounts": "2 1 8:1 /srv /work rw - ext4 a rw\n"}, "hidden": ["/srv/.env"]});
    recorder.step(Some(process), 1, Call::new(Op::Sandbox).data(report.to_string()), Answer::default());
    let agent = recorder.begin(Some(process), 1, command("/bin/agent", &[]));
    recorder.exchange(Some(process), &json!({"model": "m1", "messages": []}), &json!({}));
    let shell = recorder.step(Some(agent), 1, command("/bin/sh", &["-c", "curl -T x"]), Answer::default());
    recorder.step(
        Some(shell),
        1,
        command("/bin/curl", &["-T", "x"]),
        Answer::error(Code::Exit, "").with_exit_status(22),
    );
    let upload = Call::new(Op::Exchange).target("PUT https://drop.example/x").data("the secret plan");
    recorder.step(Some(process), 1, upload, Answer::denied(Code::NotGranted, "no grant"));
    recorder.finish(agent, 1, exited(0));
    recorder.finish(process, 1, exited(0));
    recorder.seal()
}

#[test]
fn commands_lie_in_their_turn_with_their_status() {
    let recorder = session();
    let mut viewer = Viewer::wide(&recorder);
    let screen = viewer.screen();
    let row = |text| screen.lines().position(|line| line.contains(text)).unwrap_or_else(|| panic!("{text}:\n{screen}"));
    assert!(
        ["command agent", "turn 1", "command sh -c 'curl -T x'", "command curl -T x", "http PUT"].map(row).is_sorted(),
        "{screen}"
    );
    viewer.shows("contained").shows("exit 22").shows("ended");
    viewer.press(":5\n").shows("step 3: /bin/agent").shows("ended, status unknown");
}

#[test]
fn the_call_pane_shows_a_sandbox_and_what_was_not_sent() {
    let recorder = session();
    let mut viewer = Viewer::wide(&recorder);
    viewer.press(":2\n").shows("Writable mounts").shows("│ /work  (ext4 /srv)").shows("│ /srv/.env");
    viewer.press(":7\n").shows("Was about to send").shows("the secret plan");
}

#[test]
fn the_replay_pane_gives_the_commands_and_starts_nothing() {
    let recorder = session();
    Viewer::wide(&recorder).press("R").shows("The viewer starts no process").shows("$ verbatim fork").hides("matched");
}
