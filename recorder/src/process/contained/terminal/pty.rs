//! The pseudo-terminal that a contained process has in place of the user's terminal.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Signal, kill_process_group};
use rustix::termios::{self, OptionalActions, OutputModes, SpecialCodeIndex, Termios};

/// The host's end.
pub(super) struct Pty {
    /// It does not block.
    pub master: File,
    /// The host's own opening of the process's end. It does not block either.
    slave: OwnedFd,
    /// The settings that the host gave it.
    given: Termios,
}

impl Pty {
    /// One with the settings and size of `terminal`, and the process's end of it.
    pub fn like(terminal: &File) -> io::Result<(Self, OwnedFd)> {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let master = rustix::fs::open("/dev/ptmx", flags | OFlags::NONBLOCK, Mode::empty())?;
        rustix::pty::grantpt(&master)?;
        rustix::pty::unlockpt(&master)?;
        let path = rustix::pty::ptsname(&master, Vec::new())?;
        let slave = rustix::fs::open(&path, flags | OFlags::NONBLOCK, Mode::empty())?;
        let mut pty = Self { given: termios::tcgetattr(&slave)?, master: master.into(), slave };
        pty.copy_settings(terminal)?;
        termios::tcsetwinsize(&pty.master, termios::tcgetwinsize(terminal)?)?;
        Ok((pty, rustix::fs::open(&path, flags, Mode::empty())?))
    }

    pub fn copy_settings(&mut self, terminal: &File) -> io::Result<()> {
        termios::tcsetattr(&self.master, OptionalActions::Now, &termios::tcgetattr(terminal)?)?;
        self.given = termios::tcgetattr(&self.master)?;
        Ok(())
    }

    /// Whether the process has changed how keys are handled.
    pub fn has_own_settings(&self) -> bool {
        let differs =
            |now: Termios| now.local_modes != self.given.local_modes || now.input_modes != self.given.input_modes;
        termios::tcgetattr(&self.master).is_ok_and(differs)
    }

    /// Whether a process waits in `read`. Linux lets one reader in at a time, and an empty read takes nothing from it.
    pub fn has_reader(&self) -> bool {
        rustix::io::read(&self.slave, &mut [0_u8; 0]) == Err(Errno::AGAIN)
    }

    /// Whether these keys hold the one that stops the foreground job.
    pub fn has_stop_key(&self, keys: &[u8]) -> bool {
        termios::tcgetattr(&self.master)
            .is_ok_and(|settings| keys.contains(&settings.special_codes[SpecialCodeIndex::VSUSP]))
    }

    /// Whether the foreground job's leader has been told to stop, and waits for a child that has stopped first.
    ///
    /// After `vfork` a parent takes no signal until its child has started a program, and here that waits for the host.
    pub fn is_stop_stuck(&self) -> bool {
        let Ok(leader) = termios::tcgetpgrp(&self.master) else { return false };
        let status = std::fs::read(format!("/proc/{}/status", leader.as_raw_nonzero())).unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
        let pending = u64::from_str_radix(field("ShdPnd:"), 16).unwrap_or(0);
        field("State:").starts_with('D') && pending >> (Signal::TSTP.as_raw() - 1) & 1 == 1
    }

    /// Signals the foreground job, as a key would.
    pub fn signal(&self, signal: Signal) {
        let _ = termios::tcgetpgrp(&self.master).and_then(|group| kill_process_group(group, signal));
    }
}

/// Writes a pty's output to a terminal. If that adds a carriage return to each line feed, it is not given the pty's too.
pub(super) fn write_to_terminal(terminal: &File, output: &[u8]) -> io::Result<()> {
    if !termios::tcgetattr(terminal)?.output_modes.contains(OutputModes::OPOST | OutputModes::ONLCR) {
        return crate::os::write_all(terminal, output);
    }
    let is_kept = |place: &usize| !output[*place..].starts_with(b"\r\n");
    crate::os::write_all(terminal, &(0..output.len()).filter(is_kept).map(|place| output[place]).collect::<Vec<_>>())
}
