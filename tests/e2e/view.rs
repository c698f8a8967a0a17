//! The viewer through a real pseudo-terminal.

use std::io::{Read, Write};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use crate::support::World;

struct Terminal {
    master: Box<dyn MasterPty + Send>,
    keyboard: Box<dyn Write + Send>,
    output: Receiver<Vec<u8>>,
    child: Box<dyn Child + Send + Sync>,
    parser: vt100::Parser,
    received: Vec<u8>,
}

impl Terminal {
    fn run(world: &World, arguments: &[&str]) -> Self {
        let (command, pair) = (world.command(arguments), native_pty_system().openpty(PtySize::default()).unwrap());
        let mut builder = CommandBuilder::new(command.get_program());
        builder.args(command.get_args());
        builder.cwd(world.path(""));
        builder.env_clear();
        command.get_envs().for_each(|(name, value)| builder.env(name, value.unwrap()));
        builder.env("TERM", "xterm-256color");
        let child = pair.slave.spawn_command(builder).unwrap();
        let (mut reader, (sender, output)) = (pair.master.try_clone_reader().unwrap(), channel());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                let _ = sender.send(buffer[..length].to_vec());
            }
        });
        let keyboard = pair.master.take_writer().unwrap();
        Self { master: pair.master, keyboard, output, child, parser: vt100::Parser::default(), received: Vec::new() }
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    fn take(&mut self, bytes: &[u8]) {
        self.parser.process(bytes);
        self.received.extend(bytes);
    }

    #[track_caller]
    fn shows(&mut self, text: &str) -> &mut Self {
        let deadline = Instant::now() + Duration::from_secs(120);
        while !self.parser.screen().contents().contains(text) {
            match self.output.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(bytes) => self.take(&bytes),
                Err(_) => panic!("{text:?} is missing from:\n{}", self.parser.screen().contents()),
            }
        }
        self
    }

    fn resize(&mut self, cols: u16, rows: u16) -> &mut Self {
        self.parser.screen_mut().set_size(rows.try_into().unwrap(), cols.try_into().unwrap());
        self.master.resize(PtySize { rows, cols, ..PtySize::default() }).unwrap();
        self
    }

    /// Gives all that was written.
    #[track_caller]
    fn ends_well(&mut self) -> String {
        while let Ok(bytes) = self.output.recv_timeout(Duration::from_secs(60)) {
            self.take(&bytes);
        }
        assert!(self.child.wait().unwrap().success());
        let screen = self.parser.screen();
        assert!(!screen.alternate_screen() && !screen.hide_cursor() && !screen.bracketed_paste());
        String::from_utf8(self.received.clone()).unwrap()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = self.child.kill();
        }
    }
}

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
    terminal.shows("1 session").shows("intact").press("\r").shows("[Timeline]").press("q").shows("1 session");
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
