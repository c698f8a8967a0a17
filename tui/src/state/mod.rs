//! What is on screen and what keys do to it. Nothing here knows of ratatui or of a terminal.
//!
//! The drawing thread reads only the rows of a body that are on screen. All other reading is done by workers.

pub mod checks;
pub mod detail;
mod filter;
mod finder;
pub mod findings;
pub mod labels;
pub mod list;
pub mod prompt;
pub mod replay;
pub mod row;
mod search;
pub mod session;
pub mod summary;
pub mod timeline;
pub mod tree;
pub mod viewport;

use std::io;
use std::path::Path;

use verbatim_format::{Home, Trust};

use self::list::List;
use self::session::SessionScreen;
use crate::keys::{Action, Direction, Key};

/// The state of the whole viewer. Pass it to [`run`](crate::run) to show it.
pub struct App {
    home: Home,
    trust: Trust,
    pub(crate) list: Option<List>,
    /// The open session, which covers the list.
    pub(crate) session: Option<SessionScreen>,
    /// How far the help screen is scrolled, if it is open. It covers the other screens.
    pub(crate) help: Option<usize>,
    pub(crate) wants_suspend: bool,
    pub(crate) is_done: bool,
}

impl App {
    /// Starts at the list of a home's sessions.
    pub fn of_home(home: Home, trust: Trust) -> Self {
        let list = Some(List::new(home.clone(), trust.clone()));
        Self { home, trust, list, session: None, help: None, wants_suspend: false, is_done: false }
    }

    /// Starts in one journal, at `step` if that is given.
    pub fn of_journal(home: Home, trust: Trust, path: &Path, step: Option<u64>) -> io::Result<Self> {
        let session = Some(SessionScreen::open(path, &home, trust.clone(), step)?);
        Ok(Self { home, trust, list: None, session, help: None, wants_suspend: false, is_done: false })
    }

    pub(crate) fn press(&mut self, key: Key) {
        match (&mut self.session, &mut self.list) {
            _ if Action::of(key) == Some(Action::Suspend) => return self.wants_suspend = true,
            (Some(session), _) if session.prompt.is_some() => return session.type_key(key),
            (None, Some(list)) if list.prompt.is_some() => return list.type_key(key),
            _ => {}
        }
        let Some(action) = Action::of(key) else { return };
        match (action, self.help) {
            (Action::Quit, _) => self.is_done = true,
            (Action::Help, None) => self.help = Some(0),
            (_, Some(top)) => {
                self.help = match action {
                    Action::Line(Direction::Forward) => Some(top + 1),
                    Action::Line(Direction::Back) => Some(top.saturating_sub(1)),
                    Action::Page(Direction::Forward) => Some(top + 10),
                    Action::Page(Direction::Back) => Some(top.saturating_sub(10)),
                    _ => None,
                }
            }
            (Action::Close, None) => self.is_done = self.session.take().is_none() || self.list.is_none(),
            (_, None) => self.act(action),
        }
    }

    fn act(&mut self, action: Action) {
        if let Some(session) = &mut self.session {
            session.act(action);
        } else if let Some(list) = &mut self.list
            && let Some(path) = list.act(action)
        {
            match SessionScreen::open(&path, &self.home, self.trust.clone(), None) {
                Ok(session) => {
                    list.pause();
                    self.session = Some(session);
                }
                Err(error) => list.error = Some(format!("cannot read {}: {error}", path.display())),
            }
        }
    }

    /// Takes the workers' results, and returns whether the screen may have changed.
    pub(crate) fn tick(&mut self) -> bool {
        match (&mut self.session, &mut self.list) {
            (Some(session), _) => session.tick(),
            (None, list) => list.as_mut().is_some_and(List::tick),
        }
    }

    /// Whether a worker is still reading something that belongs on the screen.
    pub(crate) fn is_busy(&self) -> bool {
        self.session.as_ref().map_or_else(|| self.list.as_ref().is_some_and(List::is_busy), SessionScreen::is_busy)
    }

    pub(crate) fn is_typing(&self) -> bool {
        self.session
            .as_ref()
            .map_or(self.list.as_ref().map(|list| &list.prompt), |session| Some(&session.prompt))
            .is_some_and(Option::is_some)
    }

    pub(crate) fn take_copied(&mut self) -> Option<String> {
        self.session.as_mut()?.copied.take()
    }
}
