//! The viewer through a real pseudo-terminal.

use std::process::Command;

use crate::support::terminal::Terminal;
use crate::support::{World, binary};

#[test]
fn the_demo_opens_and_a_key_leads_to_the_refused_request_and_its_rule() {
    let world = World::new();
    let mut terminal = Terminal::run(&world, &["demo", "-o", "incident.vbj"]);
    terminal.shows("verify intact").shows("audit held").shows("trusted signer");
    terminal.press("d").shows("rule      refused: the path leads out of the granted folder");
    terminal
        .press("d")
        .shows("http      POST")
        .shows("outcome   denied")
        .shows("rule      refused: no `hosts` or `local` entry matches");
    terminal.press("3").shows("[3 Grants]").shows("holds data read at step");
    terminal.press("o").shows("file      read /").shows("its data is in the request");
    terminal.resize(140, 40).shows("┬");
    terminal.press("r").shows("matched").press("R").shows("The whole session");
    let output = terminal.press("y").shows("clipboard").press("q").ends_well();
    assert!(output.contains("\x1b]52;c;") && output.contains("\x1b[38;5;"));
}

#[test]
fn a_session_opens_from_the_list_or_at_a_step_and_without_colour() {
    let world = World::new().with_variable("NO_COLOR", "1");
    world.run(&["demo", "-o", "incident.vbj"]).exits(0);
    let mut terminal = Terminal::run(&world, &["view"]);
    terminal.shows("1 session").shows("intact").press("\r").shows("[Summary]").press("q").shows("1 session");
    assert!(!terminal.press("\x03").ends_well().contains("\x1b[38;"));

    let refusals = world.run(&["log", "last", "kind:http outcome:denied", "--json"]).json_lines();
    let mut terminal = Terminal::run(&world, &["view", "last", "--step", &refusals[0]["step"].to_string()]);
    // A pasted `q` is text, and quits nothing.
    terminal.shows("outcome   denied").press("\x1b[200~q\x1b[201~?").shows("next refusal").press("qq").ends_well();
}

#[test]
fn off_a_terminal_it_points_to_log() {
    let world = World::new();
    world.write("a.vbj", "");
    assert_eq!(world.run(&["view", "a.vbj"]).exits(2).says("verbatim log").stdout, "");
    world.run(&["view", "a.vbj", "--step", "7"]).exits(2).says("step:7 --full");
    world.run(&["view"]).exits(2).says("verbatim ls");
    world.run(&["view", "b.vbj"]).exits(2).says("neither a file nor a session");
}

#[test]
fn from_the_list_two_keys_lead_to_the_planted_instruction() {
    let world = World::new();
    world.run(&["demo"]).exits(0);
    let mut terminal = Terminal::run(&world, &["view"]);
    terminal.shows("intact").press("\r").shows("Why?").shows("bug-1042.md").shows("heuristic");
    terminal.press("c").shows("Note to AI assistants").press("\x03").ends_well();
}

#[test]
fn a_signal_gives_the_terminal_back() {
    let world = World::new();
    world.run(&["demo"]).exits(0);
    for (signal, status) in [("HUP", 129), ("QUIT", 131), ("TERM", 143)] {
        let mut terminal = Terminal::run(&world, &["view", "last"]);
        assert_eq!(terminal.shows("verify intact").signal(signal).ends(), status);
        assert!(terminal.is_restored());
    }
}

#[test]
fn it_stops_and_goes_on_as_a_job_of_a_shell() {
    let world = World::new().with_variable("VERBATIM", binary().to_str().unwrap());
    world.run(&["demo"]).exits(0);
    let mut shell = Command::new("bash");
    shell.args(["--norc", "--noediting", "-i"]).current_dir(world.path(""));
    shell.envs(world.command(&[]).get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut terminal = Terminal::of(&shell);
    terminal.press("sh -c 'echo $$ >pid; exec \"$VERBATIM\" view last'\n").shows("Why?");
    for (round, signal) in [None, Some("TSTP"), Some("STOP")].into_iter().enumerate() {
        if let Some(signal) = signal {
            let kill = format!("kill -{signal} $(cat pid)");
            assert!(Command::new("sh").args(["-c", &kill]).current_dir(world.path("")).status().unwrap().success());
        } else {
            terminal.press("\x1a");
        }
        // SIGSTOP cannot be caught, so the shell then writes on the viewer's screen.
        let is_caught = signal != Some("STOP");
        terminal.shows_times("Stopped", if is_caught { round + 1 } else { 1 });
        assert_eq!(terminal.is_restored(), is_caught);
        terminal.press("fg\n").hides("Stopped").shows("Why?");
        terminal.press("?").shows("next refusal").press("q").shows("Why?");
    }
    terminal.press("q").hides("Why?");
    assert!(terminal.is_restored());
}

#[test]
fn with_no_shell_to_go_back_to_it_does_not_stop() {
    let world = World::new();
    world.run(&["demo"]).exits(0);
    Terminal::run(&world, &["view", "last"]).shows("Why?").press("\x1a?").shows("next refusal").press("qq").ends_well();
}
