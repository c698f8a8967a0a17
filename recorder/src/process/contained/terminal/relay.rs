//! Relays between the user's terminal and the process's pty. One thread does it all, so no key or output crosses a question.
//!
//! A terminal may have other users: the shell while the job is in the background, or a pager at the end of the pipeline.
//! So unless the process has it for both input and output, it is left alone until the process wants keys.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::{Signal, getpgrp, getpid, getsid, kill_current_process_group, kill_process};
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};
use verbatim_isolation::Handle;

use super::modes::ScreenState;
use super::pty::{Pty, write_to_terminal};
use super::streams::{Hold, MAX_LAST_OUTPUT};
use crate::approvals::Question;
use crate::approvals::keyboard::{INTERRUPT, Keyboard, TICK};
use crate::approvals::prompt::{Layout, Prompt, Reply};
use crate::os;

/// ENQ makes a terminal send its answerback message, which looks like typing.
const ENQUIRY: u8 = 0x05;

/// What other threads ask of the relay.
pub(super) enum Request {
    Start,
    /// The reply is [`Reply::Unanswered`] if the question cannot be shown now, or had to give way.
    Ask(Question, Sender<Reply>),
    /// The sender is dropped once this process runs again.
    Suspend(Sender<()>),
    Close,
}

/// What the relay shares with other threads and with signal handlers.
#[derive(Default)]
pub(super) struct Shared {
    pub hold: Hold,
    /// How many requests wait that a question must give way to.
    pub urgent: AtomicUsize,
    /// Ctrl-Z was pressed while the terminal was left alone.
    pub is_stop_asked: Arc<AtomicBool>,
    pub was_continued: Arc<AtomicBool>,
    pub sandbox: OnceLock<Handle>,
}

/// The user's terminal.
pub(super) struct UserTerminal {
    pub keyboard: File,
    pub screen: File,
    /// Whether it is the process's standard input.
    pub is_input: bool,
    /// Whether it is the process's standard output.
    pub is_output: bool,
}

impl UserTerminal {
    /// Whether the process can be taken for the only user of the terminal.
    pub fn is_exclusive(&self) -> bool {
        self.is_input && self.is_output
    }

    /// A terminal that does not control this process has no background.
    fn is_in_foreground(&self) -> bool {
        termios::tcgetpgrp(&self.keyboard).ok().is_none_or(|group| group == getpgrp())
    }

    fn has_modes(&self, modes: LocalModes) -> bool {
        termios::tcgetattr(&self.keyboard).is_ok_and(|settings| settings.local_modes.contains(modes))
    }

    fn has_input(&self) -> bool {
        os::is_readable(&self.keyboard, Duration::ZERO).unwrap_or(false)
    }
}

pub(super) struct Relay {
    terminal: UserTerminal,
    /// None if no standard stream is on the terminal, which then serves only for questions.
    pty: Option<Pty>,
    shared: Arc<Shared>,
    state: ScreenState,
    /// The terminal's own settings, while it is in raw mode.
    saved: Option<Termios>,
    /// Keys for which the pty has no room yet.
    unsent: Vec<u8>,
    /// When the process was last told to stop, until it is seen whether it could.
    told_to_stop: Option<Instant>,
    has_started: bool,
    has_told_of_question: bool,
}

impl Relay {
    pub fn new(terminal: UserTerminal, pty: Option<Pty>, shared: Arc<Shared>) -> io::Result<Self> {
        let state = ScreenState::new(termios::tcgetwinsize(&terminal.keyboard)?);
        Ok(Self {
            terminal,
            pty,
            shared,
            state,
            saved: None,
            unsent: Vec::new(),
            told_to_stop: None,
            has_started: false,
            has_told_of_question: false,
        })
    }

    /// Runs until it is closed or the terminal hangs up. Then the pty is closed, which hangs up on the process.
    ///
    /// A byte comes on `wake` with each request and each signal.
    pub fn run(mut self, requests: &Receiver<Request>, mut wake: &UnixStream) -> io::Result<()> {
        self.copy_size()?;
        loop {
            self.take_if_wanted()?;
            let [is_woken, has_keys, has_output] = self.wait(wake)?;
            if has_keys {
                self.read_keys()?;
            }
            self.send_keys();
            self.free_stuck_stop();
            if has_output {
                self.take_if_wanted()?;
                self.pass_output()?;
            }
            if is_woken {
                let _ = wake.read(&mut [0; 256])?;
                self.follow_signals()?;
                for request in requests.try_iter() {
                    match request {
                        Request::Start => self.has_started = true,
                        Request::Ask(question, reply) => drop(reply.send(self.ask(&question)?)),
                        Request::Suspend(_running) => self.suspend()?,
                        Request::Close => return self.pass_waiting_output(),
                    }
                }
            }
        }
    }

    fn wait(&self, wake: &UnixStream) -> io::Result<[bool; 3]> {
        let only_if = |condition: bool, events: PollFlags| if condition { events } else { PollFlags::empty() };
        let wants_keys = self.saved.is_some() && self.unsent.is_empty();
        let mut descriptors = vec![PollFd::new(wake, PollFlags::IN)];
        if let Some(pty) = &self.pty {
            descriptors.push(PollFd::new(&self.terminal.keyboard, only_if(wants_keys, PollFlags::IN)));
            descriptors
                .push(PollFd::new(&pty.master, PollFlags::IN | only_if(!self.unsent.is_empty(), PollFlags::OUT)));
        }
        // Nothing tells of a move to the foreground, or that the process wants keys.
        os::poll(&mut descriptors, (self.may_take() || self.told_to_stop.is_some()).then_some(TICK))?;
        let events = |place: usize| descriptors.get(place).map_or(PollFlags::empty(), PollFd::revents);
        if events(1).intersects(PollFlags::HUP | PollFlags::ERR) {
            return Err(Errno::IO.into());
        }
        Ok([0, 1, 2].map(|place| events(place).contains(PollFlags::IN)))
    }

    fn follow_signals(&mut self) -> io::Result<()> {
        if self.shared.is_stop_asked.swap(false, Ordering::SeqCst) {
            self.told_to_stop = Some(Instant::now());
            match &self.pty {
                Some(pty) => pty.signal(Signal::TSTP),
                None => self
                    .shared
                    .sandbox
                    .get()
                    .into_iter()
                    .for_each(|sandbox| sandbox.signal_group(Signal::TSTP.as_raw())),
            }
        }
        if self.shared.was_continued.swap(false, Ordering::SeqCst) {
            // If something else stopped this process, the shell has had the terminal since.
            self.give_back();
        }
        self.copy_size()
    }

    /// Lets a job that is half stopped run for a moment, and tells it again. Otherwise it would hang.
    fn free_stuck_stop(&mut self) {
        if self.told_to_stop.take_if(|told| told.elapsed() >= 2 * TICK).is_some()
            && let Some(pty) = self.pty.as_ref().filter(|pty| pty.is_stop_stuck())
        {
            pty.signal(Signal::CONT);
            std::thread::sleep(TICK);
            pty.signal(Signal::TSTP);
            self.told_to_stop = Some(Instant::now());
        }
    }

    fn copy_size(&mut self) -> io::Result<()> {
        let size = termios::tcgetwinsize(&self.terminal.keyboard)?;
        self.state.resize(size);
        Ok(self.pty.iter().try_for_each(|pty| termios::tcsetwinsize(&pty.master, size))?)
    }

    fn may_take(&self) -> bool {
        self.has_started && self.pty.is_some() && self.saved.is_none()
    }

    fn take_if_wanted(&mut self) -> io::Result<()> {
        let terminal = &self.terminal;
        let may_take = self.may_take() && terminal.is_in_foreground();
        let Some(pty) = self.pty.as_mut().filter(|_| may_take) else { return Ok(()) };
        // A program that polls its input shows no sign of it. A line is for it unless a pager or a password prompt is up.
        let has_line =
            || terminal.is_input && terminal.has_modes(LocalModes::ICANON | LocalModes::ECHO) && terminal.has_input();
        if !pty.has_own_settings() {
            if !(terminal.is_exclusive() || pty.has_reader() || has_line()) {
                return Ok(());
            }
            // A job that started in the background has copied the settings of the shell's line editor.
            pty.copy_settings(&terminal.keyboard)?;
        }
        self.read_whole_lines()?;
        self.take()?;
        self.copy_size()
    }

    /// Reads the lines that were typed ahead. In raw mode, an end of input among them would turn into a zero byte.
    fn read_whole_lines(&mut self) -> io::Result<()> {
        let end = termios::tcgetattr(&self.terminal.keyboard)?.special_codes[SpecialCodeIndex::VEOF];
        let mut line = [0; 4096];
        while self.terminal.has_modes(LocalModes::ICANON) && self.terminal.has_input() && self.unsent.len() < line.len()
        {
            let length = self.terminal.keyboard.read(&mut line)?;
            self.unsent.extend(&line[..length]);
            self.unsent.extend((!line[..length].ends_with(b"\n")).then_some(end));
        }
        Ok(())
    }

    /// Puts the terminal in raw mode.
    fn take(&mut self) -> io::Result<()> {
        let saved = termios::tcgetattr(&self.terminal.keyboard)?;
        let mut raw = saved.clone();
        raw.make_raw();
        if !self.terminal.is_output {
            // The rest of the pipeline writes to the terminal too.
            raw.output_modes = saved.output_modes;
        }
        termios::tcsetattr(&self.terminal.keyboard, OptionalActions::Now, &raw)?;
        self.saved = Some(saved);
        Ok(())
    }

    fn give_back(&mut self) {
        if let Some(saved) = self.saved.take().filter(|_| self.terminal.is_in_foreground()) {
            let _ = termios::tcsetattr(&self.terminal.keyboard, OptionalActions::Now, &saved);
        }
    }

    fn read_keys(&mut self) -> io::Result<()> {
        if !self.terminal.is_in_foreground() {
            self.give_back();
            return Ok(());
        }
        let mut buffer = [0; 4096];
        match rustix::io::read(&self.terminal.keyboard, &mut buffer) {
            Ok(length) => self.unsent.extend(&buffer[..length]),
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn send_keys(&mut self) {
        if let Some(pty) = self.pty.as_ref().filter(|_| !self.unsent.is_empty()) {
            match rustix::io::write(&pty.master, &self.unsent) {
                Ok(length) => {
                    if pty.has_stop_key(self.unsent.drain(..length).as_slice()) {
                        self.told_to_stop = Some(Instant::now());
                    }
                }
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(_) => self.unsent.clear(),
            }
        }
    }

    /// Passes on some of the process's output, and says how much there was.
    fn pass_output(&mut self) -> io::Result<usize> {
        let mut buffer = [0; 4096];
        let length = self.pty.as_ref().and_then(|pty| (&pty.master).read(&mut buffer).ok()).unwrap_or(0);
        let output: Vec<_> = buffer[..length].iter().copied().filter(|&byte| byte != ENQUIRY).collect();
        self.state.follow(&output);
        write_to_terminal(&self.terminal.screen, &output)?;
        Ok(length)
    }

    fn pass_waiting_output(&mut self) -> io::Result<()> {
        let mut passed = 0;
        while passed < MAX_LAST_OUTPUT {
            match self.pass_output()? {
                0 => break,
                length => passed += length,
            }
        }
        Ok(())
    }

    fn ask(&mut self, question: &Question) -> io::Result<Reply> {
        if !self.terminal.is_in_foreground() {
            // Stopping, as a job does that reads the terminal, would leave the process running with nobody to keep its limits.
            if !std::mem::replace(&mut self.has_told_of_question, true) {
                let notice = b"\r\nverbatim: a job in the background needs approval; `fg` shows the question\r\n";
                write_to_terminal(&self.terminal.screen, notice)?;
            }
            return Ok(Reply::Unanswered);
        }
        self.has_told_of_question = false;
        let was_taken = self.saved.is_some();
        if !was_taken {
            self.take()?;
        }
        self.shared.hold.set(true);
        let reply = self.show(question);
        self.shared.hold.set(false);
        if !was_taken {
            self.give_back();
        }
        if let Some(pty) = self.pty.as_ref().filter(|_| self.has_started) {
            if self.state.is_alternate() {
                // The copy of the screen lacks some rare attributes, and most programs draw anew at this signal.
                pty.signal(Signal::WINCH);
            }
            // Otherwise a process that asks without end could never be interrupted.
            self.unsent.extend(matches!(reply, Ok(Reply::Interrupted)).then_some(INTERRUPT));
        } else if matches!(reply, Ok(Reply::Interrupted)) {
            kill_current_process_group(Signal::INT)?;
        }
        reply
    }

    fn show(&mut self, question: &Question) -> io::Result<Reply> {
        let UserTerminal { keyboard, screen, .. } = &self.terminal;
        let is_over = || {
            let must_give_way = self.shared.urgent.load(Ordering::SeqCst) > 0;
            must_give_way || question.withdrawn.is_cancelled() || self.shared.was_continued.load(Ordering::SeqCst)
        };
        let mut keys = Keyboard::new(keyboard);
        let before = self.state.before_question();
        os::write_all(screen, &before)?;
        keys.settle(screen, &is_over)?;
        // Output that was on its way through the rest of a pipeline has arrived by now, and may have set modes too.
        os::write_all(screen, &self.state.usual_modes())?;
        let reply = Prompt::new(question, Layout::FullScreen, screen).ask(&mut keys, &is_over)?;
        if reply == Reply::Unanswered && self.shared.urgent.load(Ordering::SeqCst) == 0 {
            // The person may be typing an answer just now, and that is not for the process either.
            keys.discard_until_pause()?;
        }
        os::discard_typed_ahead(keyboard)?;
        os::write_all(screen, &self.state.after_question())?;
        Ok(reply)
    }

    /// Stops this process as the contained one has stopped, so that the shell sees a stopped job.
    fn suspend(&mut self) -> io::Result<()> {
        self.pass_waiting_output()?;
        let was_taken = self.saved.is_some();
        self.give_back();
        // A group that leads its session has no shell to continue it.
        if termios::tcgetpgrp(&self.terminal.keyboard).is_ok() && getsid(None)? != getpgrp() {
            if was_taken {
                // In raw mode Ctrl-Z has not reached the rest of the job.
                kill_current_process_group(Signal::TSTP)?;
            }
            if !self.terminal.is_exclusive() {
                // SIGTSTP is caught here.
                kill_process(getpid(), Signal::STOP)?;
            } else if !was_taken {
                kill_process(getpid(), Signal::TSTP)?;
            }
            // Another thread may take the signal, and this one must not take the terminal again before it has.
            std::thread::sleep(TICK);
        }
        self.shared.is_stop_asked.store(false, Ordering::SeqCst);
        self.shared.was_continued.store(false, Ordering::SeqCst);
        self.shared.urgent.fetch_sub(1, Ordering::SeqCst);
        self.take_if_wanted()?;
        self.copy_size()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.hold.set(false);
        if self.terminal.is_in_foreground() {
            let _ = os::write_all(&self.terminal.screen, &self.state.at_end());
        }
        self.give_back();
    }
}
