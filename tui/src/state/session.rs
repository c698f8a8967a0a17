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
use super::row::RowId;
use super::summary::Cursor;
use super::timeline::Timeline;
use super::viewport::Viewport;
use crate::keys::{Action, Direction, Tab};
use crate::styled::{Line, Tone};

/// Terminals drop longer requests to set the clipboard.
const MAX_COPIED: usize = 512 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Pane {
    Summary,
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
    /// A row that was asked for before its step was indexed.
    pub awaited: Option<RowId>,
    /// The summary's selected line, once the user has chosen one.
    pub summary_cursor: Option<Cursor>,
    /// The timeline's first visible row: its step, and its index among that step's rows.
    pub top: (u64, usize),
    /// The number of rows in the timeline.
    pub height: usize,
    pub prompt: Option<Prompt>,
    /// A message that is shown until the next key.
    pub message: Option<Line>,
    pub copied: Option<String>,
    /// Where each jump began.
    history: Vec<(Pane, RowId)>,
}

impl SessionScreen {
    pub fn open(path: &Path, home: &Home, trust: Trust, step: Option<u64>) -> io::Result<Self> {
        let open_journal = OpenJournal::open(path, home.clone(), trust)?;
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
            pane: if step.is_some() { Pane::Timeline } else { Pane::Summary },
            is_zoomed: false,
            is_following: false,
            awaited: step.map(RowId::from),
            summary_cursor: None,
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
        DetailRequest { row: self.timeline.row(), tab: self.tab, is_raw: self.is_raw }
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
        let row = match self.awaited.take() {
            Some(row) if row.step <= tree.steps() => Some(row),
            Some(row) if self.checks.report.is_none() => {
                self.awaited = Some(row);
                None
            }
            Some(RowId { step, .. }) => {
                self.notify(Tone::Warning, format!("There is no step {step}; the last is {}.", tree.steps()));
                None
            }
            None => self.is_following.then(|| self.timeline.edge(&tree, Direction::Forward)).flatten().map(RowId::from),
        };
        let first = || {
            let has_none = self.timeline.focus().is_none() && tree.steps() > 0;
            has_none.then(|| RowId::from(self.timeline.edge(&tree, Direction::Back).unwrap_or(1)))
        };
        if let Some(row) = row.or_else(first) {
            self.timeline.set_row(&tree, row);
        }
    }

    fn want_detail(&mut self) {
        if let Some(document) = self.replay.document.clone().filter(|_| self.tab == Tab::Replay) {
            self.detail.put(self.detail_request(), 0, document);
        } else if self.timeline.focus().is_some() {
            self.detail.want(self.detail_request(), self.checks.revision);
        }
    }

    pub(super) fn go_to(&mut self, row: RowId) {
        self.awaited = Some(row);
        self.is_following = false;
        self.update_focus();
    }

    /// Goes to a row, and remembers the current one so that the user can return.
    pub fn jump(&mut self, row: impl Into<RowId>) {
        let row = row.into();
        let from = self.timeline.row();
        if from.step > 0 && (from != row || self.pane == Pane::Summary) {
            self.history.push((self.pane, from));
        }
        self.leave_summary();
        self.go_to(row);
    }

    /// Jumps to a row, and shows its call.
    pub(super) fn show_row(&mut self, row: RowId) {
        self.jump(row);
        self.tab = Tab::Call;
    }

    fn leave_summary(&mut self) {
        if self.pane == Pane::Summary {
            self.pane = Pane::Timeline;
        }
    }

    fn with_viewport(&mut self, act: impl FnOnce(&mut Viewport)) {
        self.detail.viewport.as_mut().map(act);
    }

    fn step(&mut self, direction: Direction, rows: usize) {
        self.is_following = false;
        self.awaited = None;
        self.timeline.advance(&self.open_journal.tree(), &self.labels, direction, rows);
        if self.tab == Tab::Replay {
            self.tab = Tab::Call;
        }
    }

    pub fn act(&mut self, action: Action) {
        self.message = None;
        let is_in_summary = self.pane == Pane::Summary;
        if is_in_summary && self.act_in_summary(action) {
            return self.want_detail();
        }
        self.leave_summary();
        let is_in_detail = self.pane == Pane::Detail;
        match action {
            Action::Summary | Action::OtherPane | Action::Fold | Action::Cancel if is_in_summary => {}
            Action::Summary => self.pane = Pane::Summary,
            Action::Cause => self.show_cause_of_focus(),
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
                Some((_, row)) => self.show_row(row),
                None => self.notify(Tone::Plain, "This pane has no link."),
            },
            Action::Return => {
                if let Some((pane, row)) = self.history.pop() {
                    self.pane = pane;
                    self.go_to(row);
                }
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
            Action::Help | Action::Close | Action::Suspend | Action::Quit => {}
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
            Ok((text, is_cut)) => self.send_to_clipboard(text, is_cut),
            Err(error) => self.notify(Tone::Bad, self.open_journal.explain(&error)),
        }
    }

    pub(super) fn send_to_clipboard(&mut self, text: String, is_cut: bool) {
        let size = byte_size(text.len() as u64);
        let part = if is_cut { "the first " } else { "" };
        self.notify(Tone::Plain, format!("Sent {part}{size} to the terminal's clipboard."));
        self.copied = Some(text);
    }
}

impl Drop for SessionScreen {
    fn drop(&mut self) {
        self.open_journal.close();
    }
}
