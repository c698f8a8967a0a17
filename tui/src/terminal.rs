//! The event loop, which connects a real terminal to the viewer's state.

use std::io::{self, BufWriter, Write};
use std::time::{Duration, Instant};

use base64::Engine;
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use verbatim_format::UserError;

use crate::keys::Key;
use crate::screen::Screen;
use crate::state::App;
use crate::views;

/// How long a frame waits for the workers. They usually finish in this time, so that no placeholder flashes.
const WORKER_WAIT: Duration = Duration::from_millis(2);
const BUSY_INTERVAL: Duration = Duration::from_millis(5);
const IDLE_INTERVAL: Duration = Duration::from_millis(50);

/// Runs until the user quits. Standard output must be a terminal.
pub fn run(mut app: App) -> io::Result<()> {
    let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let screen = Screen::take()?;
    let mut terminal = Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout())))?;
    let mut is_outdated = true;
    let began = Instant::now();
    while !app.is_done {
        is_outdated |= app.tick();
        if screen.has_panicked() {
            return Err(io::Error::other(UserError::new("the viewer failed", "`verbatim log` shows the same steps")));
        }
        if std::mem::take(&mut app.wants_suspend) {
            screen.suspend_job()?;
        }
        if screen.handle_job_control()? {
            // Resizing makes ratatui forget what it had drawn.
            terminal.resize(terminal.size()?.into())?;
            is_outdated = true;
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
        while !app.is_done && !app.wants_suspend && event::poll(std::mem::take(&mut wait))? {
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
