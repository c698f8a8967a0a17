//! One open session: the focused step, and the panes that follow it.

use std::io;
use std::path::Path;
use std::sync::Arc;

use verbatim_format::{Home, Trust};
use verbatim_inspect::view::byte_size;

use super::checks::{Checks, Opened};
use super::detail::{Detail, Subject};
use super::finding::Finding;
use super::labels::Labels;
use super::prompt::{Prompt, Purpose};
use super::reader::Reader;
use super::replay::Replay;
use super::timeline::Timeline;
use crate::keys::{Action, Tab, Way};
use crate::styled::{Line, Tone};

/// Terminals drop longer requests to set the clipboard.
const MAX_COPIED: usize = 512 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Pane {
    Timeline,
    Detail,
}

pub struct Session {
    pub opened: Arc<Opened>,
    pub checks: Checks,
    pub timeline: Timeline,
    pub labels: Labels,
    pub detail: Detail,
    pub finding: Finding,
    pub replay: Replay,
    pub tab: Tab,
    pub is_raw: bool,
    /// The one that has the keys.
    pub pane: Pane,
    pub is_zoomed: bool,
    /// The focus moves to each new step.
    pub is_following: bool,
    /// A step that was asked for before it was indexed.
    pub awaited: Option<u64>,
    /// The step of the timeline's first row with that row's place among the step's rows, and how many rows there are.
    pub top: (u64, usize),
    pub height: usize,
    pub prompt: Option<Prompt>,
    /// Shown until the next key.
    pub message: Option<Line>,
    pub copied: Option<String>,
    history: Vec<u64>,
}

impl Session {
    pub fn open(path: &Path, home: &Home, trust: Trust, step: Option<u64>) -> io::Result<Self> {
        let opened = Opened::open(path, trust)?;
        Ok(Self {
            checks: opened.checks(),
            timeline: Timeline::default(),
            labels: Labels::new(&opened),
            detail: Detail::new(opened.clone()),
            finding: Finding::new(&opened),
            replay: Replay::new(opened.clone(), home.clone()),
            opened,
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

    pub fn say(&mut self, tone: Tone, text: impl AsRef<str>) {
        self.message = Some(Line::of(tone, text));
    }

    pub fn subject(&self) -> Subject {
        Subject { step: self.timeline.focus().unwrap_or(0), tab: self.tab, is_raw: self.is_raw }
    }

    pub fn is_busy(&self) -> bool {
        self.labels.is_busy() || self.detail.is_busy() || self.finding.is_busy()
    }

    pub fn tick(&mut self) -> bool {
        let progress = |checks: &Checks| (checks.revision, checks.checked_percent, checks.audited_percent);
        let (before, was_busy) = (std::mem::replace(&mut self.checks, self.opened.checks()), self.is_busy());
        let has_progressed = progress(&before) != progress(&self.checks);
        let has_news = self.labels.collect() | self.detail.collect() | self.collect_findings() | self.collect_replay();
        // A small journal can be checked whole before the first tick, which then sees no progress.
        if has_progressed || has_news || self.awaited.is_some() || self.timeline.focus().is_none() {
            self.keep_up();
        }
        self.want_detail();
        has_progressed || has_news || was_busy != self.is_busy()
    }

    /// Moves the focus as far as a journal that has grown allows.
    fn keep_up(&mut self) {
        let opened = self.opened.clone();
        let tree = opened.tree();
        let step = match self.awaited.take() {
            Some(step) if step <= tree.steps() => Some(step),
            Some(step) if self.checks.report.is_none() => {
                self.awaited = Some(step);
                None
            }
            Some(step) => {
                self.say(Tone::Warning, format!("There is no step {step}; the last is {}.", tree.steps()));
                None
            }
            None => self.is_following.then(|| self.timeline.edge(&tree, Way::Forward)).flatten(),
        };
        let first = || {
            let has_none = self.timeline.focus().is_none() && tree.steps() > 0;
            has_none.then(|| self.timeline.edge(&tree, Way::Back).unwrap_or(1))
        };
        if let Some(step) = step.or_else(first) {
            self.timeline.set_focus(&tree, step);
        }
    }

    fn want_detail(&mut self) {
        if self.tab == Tab::Replay {
            self.detail.put(self.subject(), 0, self.replay.document.clone());
        } else if self.timeline.focus().is_some() {
            self.detail.want(self.subject(), self.checks.revision);
        }
    }

    /// Goes to a step in a way that can be taken back.
    pub fn jump(&mut self, step: u64) {
        self.history.extend(self.timeline.focus().filter(|focus| *focus != step));
        (self.awaited, self.is_following) = (Some(step), false);
        self.keep_up();
    }

    fn reader(&mut self, act: impl FnOnce(&mut Reader)) {
        self.detail.reader.as_mut().map(act);
    }

    fn step(&mut self, way: Way, rows: usize) {
        (self.is_following, self.awaited) = (false, None);
        self.timeline.advance(&self.opened.tree(), way, rows);
        if self.tab == Tab::Replay {
            self.tab = Tab::Call;
        }
    }

    pub fn act(&mut self, action: Action) {
        self.message = None;
        let is_in_detail = self.pane == Pane::Detail;
        match action {
            Action::Line(way) if is_in_detail => self.reader(|reader| reader.scroll(way, 1)),
            Action::Page(way) if is_in_detail => self.reader(|reader| reader.scroll(way, reader.height.max(2) - 1)),
            Action::Edge(way) if is_in_detail => self.reader(|reader| reader.go_to_edge(way)),
            Action::Scroll(way) => self.reader(|reader| reader.scroll(way, 3)),
            Action::Line(way) | Action::Step(way) => self.step(way, 1),
            Action::Page(way) => self.step(way, (self.height * 3 / 4).max(1)),
            Action::Edge(way) => {
                let edge = self.timeline.edge(&self.opened.tree(), way);
                edge.into_iter().for_each(|step| self.jump(step));
                self.is_following = way == Way::Forward;
            }
            Action::Fold if is_in_detail => self.pane = Pane::Timeline,
            Action::Fold => {
                self.is_following = false;
                self.timeline.fold(&self.opened.tree());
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
            Action::Refusal(way) => self.find_trouble(way, true),
            Action::Failure(way) => self.find_trouble(way, false),
            Action::Match(way) => self.find_match(way),
            Action::Search => self.open_prompt(Purpose::Search),
            Action::Filter => self.open_prompt(Purpose::Filter),
            Action::GoTo => self.open_prompt(Purpose::GoTo),
            Action::NextLink => self.reader(Reader::next_link),
            Action::FollowLink => match self.detail.reader.as_ref().and_then(Reader::link) {
                Some((_, step)) => {
                    self.jump(step);
                    self.tab = Tab::Call;
                }
                None => self.say(Tone::Plain, "This pane has no link."),
            },
            Action::Return => {
                (self.awaited, self.is_following) = (self.history.pop(), false);
                self.keep_up();
            }
            Action::ReplayCall => self.start_replay(false),
            Action::ReplaySession => self.start_replay(true),
            Action::CopyPane => self.copy(false),
            Action::CopyBody => self.copy(true),
            Action::Cancel if self.finding.is_searching() => self.finding.forget_search(),
            Action::Cancel if self.is_zoomed || is_in_detail => (self.is_zoomed, self.pane) = (false, Pane::Timeline),
            Action::Cancel if self.finding.phrase.is_some() => self.finding.forget_search(),
            Action::Cancel if self.timeline.selection.is_some() => _ = self.set_filter(""),
            Action::Cancel => self.replay.stop(),
            Action::Help | Action::Close | Action::Quit => {}
        }
        self.want_detail();
    }

    fn copy(&mut self, only_body: bool) {
        let Some(Reader { document, top, bottom, .. }) = &self.detail.reader else { return };
        let blocks = match document.first_body(top.block..bottom.block + usize::from(bottom.offset > 0)) {
            _ if !only_body => 0..document.end().block,
            Some(body) => body..body + 1,
            None => return self.say(Tone::Plain, "No body is on screen."),
        };
        match document.text(blocks, MAX_COPIED) {
            Ok((text, is_cut)) => {
                let (size, part) = (byte_size(text.len() as u64), if is_cut { "the first " } else { "" });
                self.say(Tone::Plain, format!("Sent {part}{size} to the terminal's clipboard."));
                self.copied = Some(text);
            }
            Err(error) => self.say(Tone::Bad, self.opened.explain(&error)),
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.opened.close();
    }
}
