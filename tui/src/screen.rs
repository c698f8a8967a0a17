//! Takes the terminal, and gives it back whenever the viewer ends, panics or is stopped.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use ratatui::crossterm::{cursor, event, execute, terminal};
use rustix::process::{Signal, getpgrp, getsid, kill_current_process_group};
use rustix::termios::tcgetpgrp;
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Keeps the terminal in raw mode on its alternate screen, and restores it when dropped or when any thread panics.
#[derive(Default)]
pub struct Screen {
    has_panicked: Arc<AtomicBool>,
    must_stop: Arc<AtomicBool>,
    was_continued: Arc<AtomicBool>,
}

impl Screen {
    pub fn take() -> io::Result<Self> {
        let screen = Self::default();
        let has_panicked = screen.has_panicked.clone();
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            has_panicked.store(true, Ordering::SeqCst);
            restore_terminal();
            report_panic(panic);
        }));
        signal_hook::flag::register(SIGTSTP, screen.must_stop.clone())?;
        signal_hook::flag::register(SIGCONT, screen.was_continued.clone())?;
        exit_on_signal_or_hangup()?;
        take_terminal()?;
        Ok(screen)
    }

    pub fn has_panicked(&self) -> bool {
        self.has_panicked.load(Ordering::SeqCst)
    }

    /// Does what the terminal does for Ctrl-Z outside raw mode. The whole job is signalled, since the shell may be
    /// waiting for a script that started the viewer.
    pub fn suspend_job(&self) -> io::Result<()> {
        if has_job_control() {
            restore_terminal();
            kill_current_process_group(Signal::TSTP)?;
            self.must_stop.store(true, Ordering::SeqCst);
        }
        Ok(())
    }

    /// Stops if a signal asked for that, and takes the terminal again after any stop. Returns whether the screen must
    /// be drawn anew.
    pub fn handle_job_control(&self) -> io::Result<bool> {
        let must_stop = self.must_stop.swap(false, Ordering::SeqCst);
        if must_stop {
            restore_terminal();
            signal_hook::low_level::raise(SIGSTOP)?;
        } else if !self.was_continued.load(Ordering::SeqCst) {
            return Ok(false);
        }
        // After `bg`, or `kill` of a stopped job, the terminal is still the shell's.
        while tcgetpgrp(io::stdout()).is_ok_and(|foreground| foreground != getpgrp()) {
            std::thread::sleep(POLL_INTERVAL);
        }
        self.must_stop.store(false, Ordering::SeqCst);
        self.was_continued.store(false, Ordering::SeqCst);
        // SIGSTOP cannot be caught, so the shell may have changed modes that still seem to be set.
        restore_terminal();
        take_terminal()?;
        Ok(true)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore_terminal();
    }
}

/// Whether a shell made a job of the viewer. Otherwise, as under `ssh -t`, nothing would continue it after a stop.
fn has_job_control() -> bool {
    getsid(None).is_ok_and(|session| session != getpgrp())
}

/// Exits on a signal or a hang-up. This needs its own thread, because crossterm never returns from reading a terminal
/// that has hung up.
fn exit_on_signal_or_hangup() -> io::Result<()> {
    let caught = Arc::new(AtomicUsize::new(0));
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register_usize(signal, caught.clone(), signal as usize)?;
    }
    std::thread::spawn(move || {
        while caught.load(Ordering::SeqCst) == 0 && io::stdout().is_terminal() {
            std::thread::sleep(2 * POLL_INTERVAL);
        }
        // The lock keeps a last frame off the restored screen.
        let _stdout = io::stdout().lock();
        restore_terminal();
        std::process::exit(128 + caught.load(Ordering::SeqCst).max(1) as i32);
    });
    Ok(())
}

fn take_terminal() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    IS_TAKEN.store(true, Ordering::SeqCst);
    execute!(io::stdout(), terminal::EnterAlternateScreen, event::EnableBracketedPaste)
}

fn restore_terminal() {
    if IS_TAKEN.swap(false, Ordering::SeqCst) {
        let _ = execute!(io::stdout(), event::DisableBracketedPaste, terminal::LeaveAlternateScreen, cursor::Show);
        let _ = terminal::disable_raw_mode();
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use portable_pty::{CommandBuilder, PtySize, native_pty_system};

    use super::*;

    /// The test runs itself again inside a pseudo-terminal, and there a worker panics.
    #[test]
    fn a_panic_on_any_thread_gives_the_terminal_back_before_it_is_reported() {
        if std::env::var_os("VERBATIM_TEST_PANIC").is_some() {
            std::mem::forget(Screen::take().unwrap());
            std::thread::spawn(|| panic!("a worker's fault")).join().unwrap_err();
            return println!("raw mode: {}", terminal::is_raw_mode_enabled().unwrap());
        }
        let pair = native_pty_system().openpty(PtySize::default()).unwrap();
        let mut command = CommandBuilder::new(std::env::current_exe().unwrap());
        command.args(["--nocapture", "a_panic_on_any_thread"]);
        command.env("VERBATIM_TEST_PANIC", "1");
        command.env("RUST_BACKTRACE", "0");
        let mut child = pair.slave.spawn_command(command).unwrap();
        drop(pair.slave);
        let mut output = Vec::new();
        let _ = pair.master.try_clone_reader().unwrap().read_to_end(&mut output);
        assert!(child.wait().unwrap().success());
        assert!(String::from_utf8_lossy(&output).contains("\x1b[?1049h"));
        let mut parser = vt100::Parser::default();
        parser.process(&output);
        let screen = parser.screen();
        let text = parser.screen().contents();
        assert!(
            !screen.alternate_screen() && text.contains("a worker's fault") && text.contains("raw mode: false"),
            "{text}"
        );
    }
}
