//! The sessions of a home. Only the rows that are looked at are read, and each from its journal's checked bytes.

use std::cmp::Reverse;
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};

use verbatim_format::{Home, Journal, Trust, Verdict};
use verbatim_inspect::view::{Summary, Time, View, claimed_time};

use super::prompt::{Prompt, PromptEvent, Purpose};
use crate::MAX_PARSED;
use crate::keys::{Action, Direction, Key};
use crate::worker::{Worker, WorkerContext};

pub struct ListEntry {
    pub path: PathBuf,
    /// The time that the journal claims. It is unverified, so it is used only for sorting.
    time: Option<Time>,
    size: u64,
    /// This is `None` until the journal has been read.
    pub checked: Option<Result<CheckedJournal, String>>,
}

pub struct CheckedJournal {
    pub summary: Option<Summary>,
    pub verify: Verdict,
    pub audit: verbatim_audit::Verdict,
}

enum ListRequest {
    List,
    Read(Vec<(usize, PathBuf)>),
}

enum ListUpdate {
    Listed(Result<Vec<ListEntry>, String>),
    Read(usize, Result<CheckedJournal, String>),
}

pub struct List {
    worker: Worker<ListRequest, ListUpdate>,
    asked: Vec<usize>,
    /// The sessions, newest first, once the home has been listed.
    pub entries: Option<Vec<ListEntry>>,
    /// Positions in `entries`.
    pub shown: Vec<usize>,
    pub cursor: usize,
    pub window: Range<usize>,
    pub query: String,
    pub prompt: Option<Prompt>,
    pub error: Option<String>,
}

fn list(home: &Home) -> Result<Vec<ListEntry>, String> {
    let entry = |path: PathBuf| {
        let size = path.metadata().map_or(0, |metadata| metadata.len());
        ListEntry { time: claimed_time(&path), size, path: path.read_link().unwrap_or(path), checked: None }
    };
    let mut entries: Vec<_> = home.journals().map_err(|error| error.to_string())?.into_iter().map(entry).collect();
    entries.sort_by_key(|entry| Reverse(entry.time));
    Ok(entries)
}

/// Verifies, audits and summarises a journal. Returns `None` if the request was cancelled.
fn read(path: &Path, trust: &Trust, is_stale: impl Fn() -> bool) -> Option<Result<CheckedJournal, String>> {
    let journal = match Journal::open(path) {
        Ok(journal) => journal,
        Err(error) => return Some(Err(format!("cannot read {}: {error}", path.display()))),
    };
    let progress = |_, _| if is_stale() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    let report = verbatim_audit::audit_with_progress(&journal, trust, None, progress)?;
    let summary = View::with_limit(&journal, MAX_PARSED).summary().map_err(|error| error.to_string());
    Some(summary.map(|summary| CheckedJournal { summary, verify: report.integrity, audit: report.verdict }))
}

impl ListEntry {
    fn contains(&self, word: &str) -> bool {
        let Some(Ok(CheckedJournal { summary, verify, audit })) = &self.checked else { return false };
        let about = summary.as_ref().map(|Summary { session, time, name, origin, prompt, .. }| {
            format!("{session} {} {name} {} {}", time.to_seconds(), origin.into_str(), prompt.as_deref().unwrap_or(""))
        });
        format!("{} {} {}", about.unwrap_or_default(), verify.into_str(), audit.into_str())
            .to_lowercase()
            .contains(word)
    }
}

impl List {
    pub fn new(home: Home, trust: Trust) -> Self {
        let mut worker = Worker::spawn(move |mut context: WorkerContext<ListRequest, ListUpdate>| {
            while let Some(request) = context.next() {
                let ListRequest::Read(wanted) = request else {
                    context.answer(ListUpdate::Listed(list(&home)));
                    continue;
                };
                let read =
                    |(position, path): (usize, PathBuf)| Some((position, read(&path, &trust, || context.is_stale())?));
                for (position, checked) in wanted.into_iter().map_while(read) {
                    context.answer(ListUpdate::Read(position, checked));
                }
            }
        });
        worker.ask(ListRequest::List);
        Self {
            worker,
            asked: Vec::new(),
            entries: None,
            shown: Vec::new(),
            cursor: 0,
            window: 0..0,
            query: String::new(),
            prompt: None,
            error: None,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.worker.is_busy()
    }

    /// Stops reading while a session is open, to leave it the processor and memory. That session's row is read again
    /// afterwards, since it may have changed.
    pub fn pause(&mut self) {
        self.worker.cancel();
        if let Some((entries, position)) = self.entries.as_mut().zip(self.shown.get(self.cursor)) {
            entries[*position].checked.take_if(|_| self.query.is_empty());
        }
    }

    /// Takes the worker's answers, and returns whether the screen may have changed.
    pub fn tick(&mut self) -> bool {
        let was_busy = self.worker.is_busy();
        let answers = self.worker.answers();
        let has_updates = !answers.is_empty();
        for answer in answers {
            match (answer, &mut self.entries) {
                (ListUpdate::Listed(listed), entries) => {
                    *entries = Some(listed.map_err(|error| self.error = Some(error)).unwrap_or_default());
                }
                (ListUpdate::Read(position, checked), Some(entries)) => entries[position].checked = Some(checked),
                (ListUpdate::Read(..), None) => {}
            }
        }
        if has_updates {
            self.select();
        }
        has_updates || was_busy != self.worker.is_busy()
    }

    fn select(&mut self) {
        let entries = self.entries.as_deref().unwrap_or_default();
        let query = self.query.to_lowercase();
        let is_shown = |position: &usize| query.split_whitespace().all(|word| entries[*position].contains(word));
        self.shown = (0..entries.len()).filter(is_shown).collect();
        self.cursor = self.cursor.min(self.shown.len().saturating_sub(1));
    }

    /// Scrolls to the cursor, and requests the rows that are then visible. A query requests every row.
    pub fn fit(&mut self, height: usize) {
        let top = self.window.start.min(self.shown.len().saturating_sub(height));
        let top = top.clamp((self.cursor + 1).saturating_sub(height.max(1)), self.cursor);
        self.window = top..self.shown.len().min(top + height);
        let Some(entries) = &self.entries else { return };
        let mut wanted = match self.query.trim() {
            "" => self.shown[self.window.clone()].to_vec(),
            _ => (0..entries.len()).collect(),
        };
        wanted.retain(|position| entries[*position].checked.is_none());
        if wanted.iter().any(|position| !self.worker.is_busy() || self.asked.binary_search(position).is_err()) {
            self.asked = wanted.clone();
            // Small journals go first, so that a huge one does not hold up the rest.
            wanted.sort_by_key(|position| entries[*position].size >> 22);
            self.worker.ask(ListRequest::Read(wanted.into_iter().map(|at| (at, entries[at].path.clone())).collect()));
        }
    }

    pub fn type_key(&mut self, key: Key) {
        let Some(mut prompt) = self.prompt.take() else { return };
        match prompt.press(key) {
            PromptEvent::Edited => self.query = self.prompt.insert(prompt).text().into(),
            PromptEvent::Entered => {}
            PromptEvent::Cancelled => self.query.clear(),
        }
        self.select();
    }

    /// Performs an action, and returns the journal to open if the action asks for one.
    pub fn act(&mut self, action: Action) -> Option<PathBuf> {
        self.error = None;
        let (direction, rows) = match action {
            Action::Line(direction) => (direction, 1),
            Action::Page(direction) => (direction, self.window.len()),
            Action::Edge(direction) => (direction, self.shown.len()),
            Action::Open | Action::Unfold => {
                return Some(self.entries.as_ref()?[*self.shown.get(self.cursor)?].path.clone());
            }
            Action::Search | Action::Filter => {
                self.prompt = Some(Prompt::new(Purpose::Search, &self.query));
                return None;
            }
            Action::Cancel => {
                self.query.clear();
                self.select();
                return None;
            }
            _ => return None,
        };
        self.cursor = match direction {
            Direction::Forward => (self.cursor + rows).min(self.shown.len().saturating_sub(1)),
            Direction::Back => self.cursor.saturating_sub(rows),
        };
        None
    }
}
