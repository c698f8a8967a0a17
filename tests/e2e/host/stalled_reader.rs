//! A session whose output nobody reads.

use std::io::Read;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::Output;
use crate::support::lab::Lab;

#[test]
fn a_signal_ends_a_session_that_waits_to_show_its_answer() {
    let lab = Lab::new("");
    let script = json!([{"op": "say", "text": "x".repeat(100_000)}]).to_string();
    let mut command = lab.command(&["run", "spec.toml", &script, "-o", "stalled.vbj"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    Output::of(Command::new("sh").args(["-c", &format!("kill -TERM {}", child.id())])).exits(0);
    let status = child.wait().unwrap().code().unwrap();
    let recorded = lab.check("stalled.vbj".into(), Output::of_status(status));
    assert_eq!(recorded.steps[0]["code"], "interrupted");
}
