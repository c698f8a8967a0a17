//! The whole viewer, driven by keys and read off a screen.

mod bodies;
mod changes;
mod contained;
mod finding;
mod incident;
mod process;
mod proof;
mod replay;
mod screens;

use std::path::Path;
use std::time::{Duration, Instant};

use ratatui::Terminal;
use ratatui::backend::TestBackend;

use self::incident::Recorder;
use crate::keys::Key;
use crate::state::App;
use crate::state::row::{Part, RowId};

struct Viewer {
    app: App,
    terminal: Terminal<TestBackend>,
    has_colour: bool,
}

impl Viewer {
    fn of(app: App, (width, height): (u16, u16)) -> Self {
        let mut viewer =
            Self { app, terminal: Terminal::new(TestBackend::new(width, height)).unwrap(), has_colour: true };
        viewer.settle();
        viewer
    }

    /// Opens a journal, and goes from its summary to its timeline.
    fn at(recorder: &Recorder, path: &Path, size: (u16, u16)) -> Self {
        let mut viewer = Self::of(App::of_journal(recorder.home(), recorder.trust(), path, None).unwrap(), size);
        viewer.press("\t");
        viewer
    }

    fn new(recorder: &Recorder) -> Self {
        Self::at(recorder, &recorder.path, (80, 24))
    }

    fn wide(recorder: &Recorder) -> Self {
        Self::at(recorder, &recorder.path, (130, 36))
    }

    fn wait_until(&mut self, is_done: impl Fn(&Self, bool) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let has_changed = self.app.tick();
            self.terminal.draw(|frame| crate::views::draw(&mut self.app, frame, self.has_colour)).unwrap();
            if is_done(self, has_changed) {
                return;
            }
            assert!(Instant::now() < deadline, "still waiting at:\n{}", self.screen());
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn settle(&mut self) {
        self.wait_until(|viewer, has_changed| {
            let is_checking = viewer.app.session.as_ref().is_some_and(|session| {
                let checks = &session.checks;
                checks.failure.is_none() && (checks.audited_percent.is_some() || session.replay.progress().is_some())
            });
            !has_changed && !is_checking && !viewer.app.is_busy()
        });
    }

    #[track_caller]
    fn wait_for(&mut self, text: &str) -> &mut Self {
        self.wait_until(|viewer, _| viewer.screen().contains(text));
        self.settle();
        self
    }

    /// `\n`, `\t` and `\x1b` are Enter, Tab and Escape.
    fn press(&mut self, keys: &str) -> &mut Self {
        for character in keys.chars() {
            self.app.press(match character {
                '\n' => Key::Enter,
                '\t' => Key::Tab,
                '\x1b' => Key::Escape,
                character => Key::Char(character),
            });
            self.settle();
        }
        self
    }

    fn screen(&self) -> String {
        let buffer = self.terminal.backend().buffer();
        let rows = buffer.content.chunks(buffer.area.width.into());
        rows.map(|row| row.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n").collect()
    }

    #[track_caller]
    fn shows(&mut self, text: &str) -> &mut Self {
        assert!(self.screen().contains(text), "{text:?} is missing from:\n{}", self.screen());
        self
    }

    #[track_caller]
    fn hides(&mut self, text: &str) -> &mut Self {
        assert!(!self.screen().contains(text), "{text:?} is in:\n{}", self.screen());
        self
    }

    #[track_caller]
    fn is_at(&mut self, step: u64) -> &mut Self {
        assert_eq!(self.app.session.as_ref().unwrap().timeline.focus(), Some(step), "\n{}", self.screen());
        self
    }
}
