//! The event loop, which connects a real terminal to the viewer's state.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use base64::Engine;
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use ratatui::crossterm::{cursor, execute, terminal};
use signal_hook::consts::{SIGINT, SIGTERM};
use verbatim_format::UserError;

use crate::keys::Key;
use crate::state::App;
use crate::views;

/// How long a frame waits for the workers. They usually finish in this time, so that no placeholder flashes.
const WORKER_WAIT: Duration = Duration::from_millis(2);
const BUSY_INTERVAL: Duration = Duration::from_millis(5);
const IDLE_INTERVAL: Duration = Duration::from_millis(50);

static IS_RAW: AtomicBool = AtomicBool::new(false);

/// Keeps the terminal in raw mode, and restores it when dropped or when any thread panics.
struct Screen;

impl Screen {
    fn take() -> io::Result<Self> {
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore_terminal();
            report_panic(panic);
        }));
        terminal::enable_raw_mode()?;
        IS_RAW.store(true, Ordering::SeqCst);
        let screen = Self;
        exit_on_signal_or_hangup()?;
        execute!(io::stdout(), terminal::EnterAlternateScreen, event::EnableBracketedPaste)?;
        Ok(screen)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore_terminal();
    }
}

/// Exits on a signal or a hang-up. This needs its own thread, because crossterm never returns from reading a terminal
/// that has hung up.
fn exit_on_signal_or_hangup() -> io::Result<()> {
    let caught = Arc::new(AtomicUsize::new(0));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_usize(signal, caught.clone(), signal as usize)?;
    }
    std::thread::spawn(move || {
        while caught.load(Ordering::SeqCst) == 0 && io::stdout().is_terminal() {
            std::thread::sleep(2 * IDLE_INTERVAL);
        }
        restore_terminal();
        std::process::exit(128 + caught.load(Ordering::SeqCst).max(1) as i32);
    });
    Ok(())
}

fn restore_terminal() {
    if IS_RAW.swap(false, Ordering::SeqCst) {
        let _ = execute!(io::stdout(), event::DisableBracketedPaste, terminal::LeaveAlternateScreen, cursor::Show);
        let _ = terminal::disable_raw_mode();
    }
}

/// Runs until the user quits. Standard output must be a terminal.
pub fn run(mut app: App) -> io::Result<()> {
    let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let _screen = Screen::take()?;
    let mut terminal = Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout())))?;
    let mut is_outdated = true;
    let began = Instant::now();
    while !app.is_done {
        is_outdated |= app.tick();
        if !IS_RAW.load(Ordering::SeqCst) {
            return Err(io::Error::other(UserError::new("the viewer failed", "`verbatim log` shows the same steps")));
        }
        if std::mem::take(&mut is_outdated) {
            // The first pass only finds out what is on screen, and sets the workers reading it.
            terminal.autoresize()?;
            views::draw(&mut app, &mut terminal.get_frame(), has_colour);
            terminal.current_buffer_mut().reset();
            let deadline = Instant::now() + WORKER_WAIT;
            while app.is_busy() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_micros(200));
                app.tick();
            }
            terminal.draw(|frame| views::draw(&mut app, frame, has_colour))?;
        }
        let is_starting = began.elapsed() < 4 * IDLE_INTERVAL;
        let mut wait = if app.is_busy() || is_starting { BUSY_INTERVAL } else { IDLE_INTERVAL };
        while !app.is_done && event::poll(std::mem::take(&mut wait))? {
            is_outdated = true;
            match event::read()? {
                Event::Key(event) => keys(event).for_each(|key| app.press(key)),
                // Pasted text is never taken for commands.
                Event::Paste(text) if app.is_typing() => {
                    text.chars()
                        .filter(|character| !character.is_control())
                        .take(8192)
                        .for_each(|character| app.press(Key::Char(character)));
                }
                _ => {}
            }
        }
        if let Some(text) = app.take_copied() {
            // OSC 52 asks the user's own terminal to set its clipboard, which also works over SSH.
            let writer = terminal.backend_mut();
            write!(writer, "\x1b]52;c;{}\x07", base64::engine::general_purpose::STANDARD.encode(text))?;
            writer.flush()?;
        }
    }
    Ok(())
}

/// Translates a key event. Alt with a key becomes Escape and then the key, since a terminal sends both alike.
fn keys(event: KeyEvent) -> impl Iterator<Item = Key> {
    let key = match event.code {
        _ if event.kind == KeyEventKind::Release => None,
        KeyCode::Char(character) if event.modifiers.contains(KeyModifiers::CONTROL) => Some(Key::Control(character)),
        KeyCode::Char(character) => Some(Key::Char(character)),
        KeyCode::Up => Some(Key::Up),
        KeyCode::Down => Some(Key::Down),
        KeyCode::Left => Some(Key::Left),
        KeyCode::Right => Some(Key::Right),
        KeyCode::PageUp => Some(Key::PageUp),
        KeyCode::PageDown => Some(Key::PageDown),
        KeyCode::Home => Some(Key::Home),
        KeyCode::End => Some(Key::End),
        KeyCode::Enter => Some(Key::Enter),
        KeyCode::Tab | KeyCode::BackTab => Some(Key::Tab),
        KeyCode::Esc => Some(Key::Escape),
        KeyCode::Backspace => Some(Key::Backspace),
        KeyCode::Delete => Some(Key::Delete),
        _ => None,
    };
    let is_escaped = event.modifiers.contains(KeyModifiers::ALT) && matches!(key, Some(Key::Char(_)));
    is_escaped.then_some(Key::Escape).into_iter().chain(key)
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
