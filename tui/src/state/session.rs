//! One open session: the focused step, and the panes that follow it.

use std::io;
use std::path::Path;
use std::sync::Arc;

use verbatim_format::{Home, Trust};
use verbatim_inspect::view::byte_size;

use super::checks::{Checks, OpenJournal};
use super::detail::{Detail, DetailRequest};
use super::finder::{Finder, Problem};
use super::labels::Labels;
use super::prompt::{Prompt, Purpose};
use super::replay::{Replay, ReplayScope};
use super::timeline::Timeline;
use super::viewport::Viewport;
use crate::keys::{Action, Direction, Tab};
use crate::styled::{Line, Tone};

/// Terminals drop longer requests to set the clipboard.
const MAX_COPIED: usize = 512 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Pane {
    Timeline,
    Detail,
}

#[derive(PartialEq)]
enum CopyScope {
    Pane,
    Body,
}

pub struct SessionScreen {
    pub open_journal: Arc<OpenJournal>,
    pub checks: Checks,
    pub timeline: Timeline,
    pub labels: Labels,
    pub detail: Detail,
    pub finder: Finder,
    pub replay: Replay,
    pub tab: Tab,
    pub is_raw: bool,
    /// The active pane, which receives the keys.
    pub pane: Pane,
    pub is_zoomed: bool,
    /// Whether the focus moves to each new step.
    pub is_following: bool,
    /// A step that was asked for before it was indexed.
    pub awaited: Option<u64>,
    /// The timeline's first visible row: its step, and its index among that step's rows.
    pub top: (u64, usize),
    /// The number of rows in the timeline.
    pub height: usize,
    pub prompt: Option<Prompt>,
    /// A message that is shown until the next key.
    pub message: Option<Line>,
    pub copied: Option<String>,
    history: Vec<u64>,
}

impl SessionScreen {
    pub fn open(path: &Path, home: &Home, trust: Trust, step: Option<u64>) -> io::Result<Self> {
        let open_journal = OpenJournal::open(path, trust)?;
        Ok(Self {
            checks: open_journal.checks(),
            timeline: Timeline::default(),
            labels: Labels::new(&open_journal),
            detail: Detail::new(open_journal.clone(), home.clone()),
            finder: Finder::new(&open_journal),
            replay: Replay::new(open_journal.clone(), home.clone()),
            open_journal,
            tab: Tab::Call,
            is_raw: false,
            pane: Pane::Timeline,
            is_zoomed: false,
            is_following: false,
            awaited: step,
            top: (0, 0),
            height: 0,
            prompt: None,
            message: None,
            copied: None,
            history: Vec::new(),
        })
    }

    pub fn notify(&mut self, tone: Tone, text: impl AsRef<str>) {
        self.message = Some(Line::of(tone, text));
    }

    pub fn detail_request(&self) -> DetailRequest {
        DetailRequest { step: self.timeline.focus().unwrap_or(0), tab: self.tab, is_raw: self.is_raw }
    }

    pub fn is_busy(&self) -> bool {
        self.labels.is_busy() || self.detail.is_busy() || self.finder.is_busy()
    }

    pub fn tick(&mut self) -> bool {
        let progress = |checks: &Checks| (checks.revision, checks.checked_percent, checks.audited_percent);
        let before = std::mem::replace(&mut self.checks, self.open_journal.checks());
        let was_busy = self.is_busy();
        let has_progressed = progress(&before) != progress(&self.checks);
        let has_updates =
            self.labels.collect() | self.detail.collect() | self.collect_matches() | self.collect_replay();
        // A small journal can be checked whole before the first tick, which then sees no progress.
        if has_progressed || has_updates || self.awaited.is_some() || self.timeline.focus().is_none() {
            self.update_focus();
        }
        self.want_detail();
        has_progressed || has_updates || was_busy != self.is_busy()
    }

    /// Moves the focus to an awaited or new step, once the journal has that step.
    fn update_focus(&mut self) {
        let open_journal = self.open_journal.clone();
        let tree = open_journal.tree();
        let step = match self.awaited.take() {
            Some(step) if step <= tree.steps() => Some(step),
            Some(step) if self.checks.report.is_none() => {
                self.awaited = Some(step);
                None
            }
            Some(step) => {
                self.notify(Tone::Warning, format!("There is no step {step}; the last is {}.", tree.steps()));
                None
            }
            None => self.is_following.then(|| self.timeline.edge(&tree, Direction::Forward)).flatten(),
        };
        let first = || {
            let has_none = self.timeline.focus().is_none() && tree.steps() > 0;
            has_none.then(|| self.timeline.edge(&tree, Direction::Back).unwrap_or(1))
        };
        if let Some(step) = step.or_else(first) {
            self.timeline.set_focus(&tree, step);
        }
    }

    fn want_detail(&mut self) {
        if self.tab == Tab::Replay {
            self.detail.put(self.detail_request(), 0, self.replay.document.clone());
        } else if self.timeline.focus().is_some() {
            self.detail.want(self.detail_request(), self.checks.revision);
        }
    }

    /// Goes to a step, and remembers the current one so that the user can return.
    pub fn jump(&mut self, step: u64) {
        self.history.extend(self.timeline.focus().filter(|focus| *focus != step));
        self.awaited = Some(step);
        self.is_following = false;
        self.update_focus();
    }

    fn with_viewport(&mut self, act: impl FnOnce(&mut Viewport)) {
        self.detail.viewport.as_mut().map(act);
    }

    fn step(&mut self, direction: Direction, rows: usize) {
        self.is_following = false;
        self.awaited = None;
        self.timeline.advance(&self.open_journal.tree(), direction, rows);
        if self.tab == Tab::Replay {
            self.tab = Tab::Call;
        }
    }

    pub fn act(&mut self, action: Action) {
        self.message = None;
        let is_in_detail = self.pane == Pane::Detail;
        match action {
            Action::Line(direction) if is_in_detail => self.with_viewport(|viewport| viewport.scroll(direction, 1)),
            Action::Page(direction) if is_in_detail => {
                self.with_viewport(|viewport| viewport.scroll(direction, viewport.height.max(2) - 1))
            }
            Action::Edge(direction) if is_in_detail => self.with_viewport(|viewport| viewport.go_to_edge(direction)),
            Action::Scroll(direction) => self.with_viewport(|viewport| viewport.scroll(direction, 3)),
            Action::Line(direction) | Action::Step(direction) => self.step(direction, 1),
            Action::Page(direction) => self.step(direction, (self.height * 3 / 4).max(1)),
            Action::Edge(direction) => {
                let edge = self.timeline.edge(&self.open_journal.tree(), direction);
                edge.into_iter().for_each(|step| self.jump(step));
                self.is_following = direction == Direction::Forward;
            }
            Action::Fold if is_in_detail => self.pane = Pane::Timeline,
            Action::Fold => {
                self.is_following = false;
                self.timeline.fold(&self.open_journal.tree());
            }
            Action::Unfold if !is_in_detail && self.timeline.unfold() => {}
            Action::Unfold | Action::Open => self.pane = Pane::Detail,
            Action::OtherPane => self.pane = if is_in_detail { Pane::Timeline } else { Pane::Detail },
            Action::Zoom => self.is_zoomed = !self.is_zoomed,
            Action::Routine => {
                self.timeline.shows_routine = !self.timeline.shows_routine;
                self.refilter();
            }
            Action::Show(tab) => self.tab = tab,
            Action::Raw => (self.is_raw, self.tab) = (!self.is_raw || self.tab != Tab::Call, Tab::Call),
            Action::Refusal(direction) => self.find_problem(direction, Problem::Refusal),
            Action::Failure(direction) => self.find_problem(direction, Problem::FailureOrRefusal),
            Action::Match(direction) => self.find_match(direction),
            Action::Search => self.open_prompt(Purpose::Search),
            Action::Filter => self.open_prompt(Purpose::Filter),
            Action::GoTo => self.open_prompt(Purpose::GoTo),
            Action::NextLink => self.with_viewport(Viewport::next_link),
            Action::FollowLink => match self.detail.viewport.as_ref().and_then(Viewport::link) {
                Some((_, step)) => {
                    self.jump(step);
                    self.tab = Tab::Call;
                }
                None => self.notify(Tone::Plain, "This pane has no link."),
            },
            Action::Return => {
                self.awaited = self.history.pop();
                self.is_following = false;
                self.update_focus();
            }
            Action::ReplayCall => self.start_replay(ReplayScope::Call),
            Action::ReplaySession => self.start_replay(ReplayScope::WholeSession),
            Action::CopyPane => self.copy(CopyScope::Pane),
            Action::CopyBody => self.copy(CopyScope::Body),
            Action::Cancel if self.finder.is_searching() => self.finder.forget_search(),
            Action::Cancel if self.is_zoomed || is_in_detail => (self.is_zoomed, self.pane) = (false, Pane::Timeline),
            Action::Cancel if self.finder.phrase.is_some() => self.finder.forget_search(),
            Action::Cancel if self.timeline.selection.is_some() => _ = self.set_filter(""),
            Action::Cancel => self.replay.stop(),
            Action::Help | Action::Close | Action::Quit => {}
        }
        self.want_detail();
    }

    fn copy(&mut self, scope: CopyScope) {
        let Some(Viewport { document, top, bottom, .. }) = &self.detail.viewport else { return };
        let blocks = match document.first_body(top.block..bottom.block + usize::from(bottom.offset > 0)) {
            _ if scope == CopyScope::Pane => 0..document.end().block,
            Some(body) => body..body + 1,
            None => return self.notify(Tone::Plain, "No body is on screen."),
        };
        match document.text(blocks, MAX_COPIED) {
            Ok((text, is_cut)) => {
                let size = byte_size(text.len() as u64);
                let part = if is_cut { "the first " } else { "" };
                self.notify(Tone::Plain, format!("Sent {part}{size} to the terminal's clipboard."));
                self.copied = Some(text);
            }
            Err(error) => self.notify(Tone::Bad, self.open_journal.explain(&error)),
        }
    }
}

impl Drop for SessionScreen {
    fn drop(&mut self) {
        self.open_journal.close();
    }
}
