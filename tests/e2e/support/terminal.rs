//! The binary on a real pseudo-terminal.

use std::io::{Read, Write};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use super::World;

pub struct Terminal {
    master: Box<dyn MasterPty + Send>,
    keyboard: Box<dyn Write + Send>,
    output: Receiver<Vec<u8>>,
    child: Box<dyn Child + Send + Sync>,
    parser: vt100::Parser,
    received: Vec<u8>,
}

impl Terminal {
    pub fn run(world: &World, arguments: &[&str]) -> Self {
        Self::of(&world.command(arguments))
    }

    pub fn of(command: &std::process::Command) -> Self {
        let pair = native_pty_system().openpty(PtySize::default()).unwrap();
        let mut builder = CommandBuilder::new(command.get_program());
        builder.args(command.get_args());
        builder.cwd(command.get_current_dir().unwrap());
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

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    fn take(&mut self, bytes: &[u8]) {
        self.parser.process(bytes);
        self.received.extend(bytes);
    }

    pub fn signal(&mut self, name: &str) -> &mut Self {
        let kill = format!("kill -{name} {}", self.child.process_id().unwrap());
        assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        self
    }

    pub fn is_restored(&self) -> bool {
        let screen = self.parser.screen();
        !screen.alternate_screen() && !screen.hide_cursor() && !screen.bracketed_paste()
    }

    pub fn screen(&self) -> String {
        self.parser.screen().contents()
    }

    #[track_caller]
    pub fn shows(&mut self, text: &str) -> &mut Self {
        self.shows_times(text, 1)
    }

    #[track_caller]
    pub fn shows_times(&mut self, text: &str, times: usize) -> &mut Self {
        self.wait_until(&format!("{text:?} is missing from"), |terminal| {
            terminal.screen().matches(text).count() >= times
        })
    }

    #[track_caller]
    pub fn hides(&mut self, text: &str) -> &mut Self {
        self.wait_until(&format!("{text:?} is still in"), |terminal| !terminal.screen().contains(text))
    }

    /// Waits for the query of the cursor that precedes a full-screen question, counted from 0, and gives the reply that
    /// a terminal would send. Unlike a screen that is soon replaced, this cannot be missed.
    #[track_caller]
    pub fn reply_to_query(&mut self, question: usize) -> String {
        const POSITIONS: usize = 10;
        let query = regex::Regex::new(r"\x1b\[1;(\d+)H\x1b\[6n").unwrap();
        let replies = |terminal: &Self| -> Vec<String> {
            let received = String::from_utf8_lossy(&terminal.received);
            let positions = query.captures_iter(&received).skip(question * POSITIONS).take(POSITIONS);
            positions.map(|groups| format!("\x1b[1;{}R", &groups[1])).collect()
        };
        self.wait_until("no query of the cursor came after", |terminal| replies(terminal).len() == POSITIONS);
        replies(self).concat()
    }

    /// The screen with its attributes, cursor and input modes.
    pub fn state(&self) -> String {
        self.parser.screen().state_formatted()
    }

    #[track_caller]
    pub fn reaches(&mut self, state: &str) -> &mut Self {
        self.wait_until(&format!("{state:?} is not the state of"), |terminal| terminal.state() == state)
    }

    #[track_caller]
    fn wait_until(&mut self, failure: &str, is_done: impl Fn(&Self) -> bool) -> &mut Self {
        let deadline = Instant::now() + Duration::from_secs(120);
        while !is_done(self) {
            match self.output.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(bytes) => self.take(&bytes),
                Err(_) => panic!("{failure}:\n{}", self.screen()),
            }
        }
        self
    }

    /// Waits for the end, and gives the exit status.
    pub fn ends(&mut self) -> i32 {
        while let Ok(bytes) = self.output.recv_timeout(Duration::from_secs(60)) {
            self.take(&bytes);
        }
        let status = self.child.wait().unwrap();
        // A shell shows an end by Ctrl-C as this status.
        if status.signal() == Some("Interrupt") { 130 } else { status.exit_code() as i32 }
    }

    pub fn resize(&mut self, cols: u16, rows: u16) -> &mut Self {
        self.parser.screen_mut().set_size(rows.try_into().unwrap(), cols.try_into().unwrap());
        self.master.resize(PtySize { rows, cols, ..PtySize::default() }).unwrap();
        self
    }

    /// Gives all that was written.
    #[track_caller]
    pub fn ends_well(&mut self) -> String {
        assert_eq!(self.ends(), 0);
        assert!(self.is_restored());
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
