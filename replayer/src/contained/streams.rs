//! The standard streams of a replayed command. Each is of the recorded kind, since programs act on that.
//!
//! A journal holds no input. So a terminal, and a pipe that may have carried some, hold one line feed, and the replay
//! watches whether the command takes it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::termios::{Winsize, tcsetwinsize};
use verbatim_isolation::Stdio;

use super::session::RecordedSession;

/// How much of the end of the output is kept.
const MAX_OUTPUT: usize = 2048;
const PROBE: &[u8] = b"\n";
const NULL: &str = "/dev/null";

/// The host's ends of the streams.
#[derive(Default)]
pub(super) struct Streams {
    /// Copies of the command's ends that hold the line feed.
    probed: Vec<OwnedFd>,
    output: Arc<Mutex<Vec<u8>>>,
    readers: Vec<JoinHandle<()>>,
}

impl Streams {
    pub fn like(session: &RecordedSession) -> io::Result<(Self, Stdio)> {
        let descriptors = session.sandbox.kernel.get("descriptors").map_or("", String::as_str);
        let target = |number: &str| descriptors.lines().find_map(|line| line.strip_prefix(number)).unwrap_or(NULL);
        let targets = ["0 ", "1 ", "2 "].map(target);
        let is_terminal = |target: &str| target != NULL && !target.starts_with("pipe:");
        let mut streams = Self::default();
        let terminal = targets.into_iter().any(is_terminal).then(|| streams.open_terminal()).transpose()?;
        let (reader, writer) = io::pipe()?;
        streams.drain(reader);
        let mut open = |target: &str, is_input: bool| match &terminal {
            Some(terminal) if is_terminal(target) => terminal.try_clone(),
            _ if target == NULL => Ok(File::options().read(is_input).write(!is_input).open(NULL)?.into()),
            _ if is_input => streams.open_input(session.had_empty_input()),
            _ => Ok(writer.try_clone()?.into()),
        };
        let input = open(targets[0], true)?;
        let output = open(targets[1], false)?;
        let error = open(targets[2], false)?;
        Ok((streams, Stdio { input, output, error, terminal }))
    }

    fn open_input(&mut self, is_empty: bool) -> io::Result<OwnedFd> {
        let (reader, mut writer) = io::pipe()?;
        if !is_empty {
            writer.write_all(PROBE)?;
            self.probed.push(reader.try_clone()?.into());
        }
        Ok(reader.into())
    }

    fn open_terminal(&mut self) -> io::Result<OwnedFd> {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let mut master = File::from(rustix::fs::open("/dev/ptmx", flags, Mode::empty())?);
        rustix::pty::grantpt(&master)?;
        rustix::pty::unlockpt(&master)?;
        tcsetwinsize(&master, Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 })?;
        let slave = rustix::fs::open(rustix::pty::ptsname(&master, Vec::new())?, flags, Mode::empty())?;
        master.write_all(PROBE)?;
        self.probed.push(slave.try_clone()?);
        self.drain(master);
        Ok(slave)
    }

    fn drain(&mut self, mut source: impl Read + Send + 'static) {
        let output = self.output.clone();
        self.readers.push(std::thread::spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(length @ 1..) = source.read(&mut buffer) {
                let mut output = output.lock().unwrap();
                output.extend(&buffer[..length]);
                let excess = output.len().saturating_sub(MAX_OUTPUT);
                output.drain(..excess);
            }
        }));
    }

    pub fn was_input_read(&self) -> bool {
        self.probed.iter().any(|end| {
            let mut polled = [PollFd::new(end, PollFlags::IN)];
            poll(&mut polled, Some(&Timespec::default())).is_ok() && !polled[0].revents().contains(PollFlags::IN)
        })
    }

    /// Gives the last whole lines of the output. Every process must have ended.
    pub fn close(mut self) -> String {
        self.probed.clear();
        self.readers.drain(..).for_each(|reader| drop(reader.join()));
        let output = self.output.lock().unwrap();
        let text = String::from_utf8_lossy(&output);
        let whole = if output.len() < MAX_OUTPUT { &text } else { text.split_once('\n').unwrap_or_default().1 };
        whole.trim().into()
    }
}
