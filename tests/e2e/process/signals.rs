use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use super::wire::Upstream;
use super::world_with;
use crate::support::{Output, World};

fn kill(signal: &str, target: &str) {
    Output::of(Command::new("sh").args(["-c", &format!("kill -s {signal} -- {target}")])).exits(0);
}

#[test]
fn a_signal_arrives_once_whether_it_is_sent_to_the_group_or_to_verbatim_alone() {
    let world = world_with(&Upstream::counting());
    let script =
        "for s in TERM USR1 USR2; do trap \"echo $s\" $s; done; trap exit HUP; echo ready; while :; do read -r _; done";
    let mut command = world.command(&["record", "--", "sh", "-c", script]);
    let mut child =
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "ready");
    let alone = child.id().to_string();
    let group = format!("-{alone}");
    // Each USR signal is passed on after whatever came before it, so a second TERM would show in its place.
    for (signal, target) in [("USR1", &alone), ("TERM", &group), ("USR2", &alone), ("TERM", &alone), ("USR1", &alone)] {
        kill(signal, target);
        assert_eq!(lines.next().unwrap(), signal);
    }
    kill("HUP", &alone);
    assert_eq!(lines.next(), None);
    child.wait().unwrap();
}

#[test]
fn a_signal_ends_mcp_with_a_sealed_journal_although_its_client_does_not_read() {
    for ending in ["exec sleep 600", "exit"] {
        let world = World::new();
        let server = format!("printf '%01000000d\\n' 0; {ending}");
        let mut command = world.command(&["mcp", "-o", "run.vbj", "--", "sh", "-c", &server]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let _held_open = child.stdin.take();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        kill("TERM", &child.id().to_string());
        let status = child.wait().unwrap().code();
        // A server that ends by itself may still be running when the signal comes.
        assert!(status == Some(143) || ending == "exit" && status == Some(0), "{status:?}");
        world.run(&["verify", "run.vbj"]).exits(0);
    }
}
