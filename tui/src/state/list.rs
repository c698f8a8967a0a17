//! The sessions of a home. Only the rows that are looked at are read, and each from its journal's checked bytes.

use std::cmp::Reverse;
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};

use verbatim_format::{Home, Journal, Trust, Verdict};
use verbatim_inspect::view::{Summary, Time, View, claimed_time};

use super::prompt::{Prompt, Purpose, Typed};
use crate::MAX_PARSED;
use crate::keys::{Action, Key, Way};
use crate::worker::{Desk, Worker};

pub struct Entry {
    pub path: PathBuf,
    /// Only for putting the entries in order.
    time: Option<Time>,
    size: u64,
    /// None until it has been read.
    pub findings: Option<Result<Findings, String>>,
}

pub struct Findings {
    pub summary: Option<Summary>,
    pub verify: Verdict,
    pub audit: verbatim_audit::Verdict,
}

enum Question {
    List,
    Read(Vec<(usize, PathBuf)>),
}

enum Answer {
    Listed(Result<Vec<Entry>, String>),
    Read(usize, Result<Findings, String>),
}

pub struct List {
    worker: Worker<Question, Answer>,
    asked: Vec<usize>,
    /// Newest first. None until the home has been listed.
    pub entries: Option<Vec<Entry>>,
    /// Positions in `entries`.
    pub shown: Vec<usize>,
    pub cursor: usize,
    pub window: Range<usize>,
    pub query: String,
    pub prompt: Option<Prompt>,
    pub error: Option<String>,
}

fn list(home: &Home) -> Result<Vec<Entry>, String> {
    let entry = |path: PathBuf| {
        let size = path.metadata().map_or(0, |metadata| metadata.len());
        Entry { time: claimed_time(&path), size, path: path.read_link().unwrap_or(path), findings: None }
    };
    let mut entries: Vec<_> = home.journals().map_err(|error| error.to_string())?.into_iter().map(entry).collect();
    entries.sort_by_key(|entry| Reverse(entry.time));
    Ok(entries)
}

/// None if it is no longer wanted.
fn read(path: &Path, trust: &Trust, is_stale: impl Fn() -> bool) -> Option<Result<Findings, String>> {
    let journal = match Journal::open(path) {
        Ok(journal) => journal,
        Err(error) => return Some(Err(format!("cannot read {}: {error}", path.display()))),
    };
    let progress = |_, _| if is_stale() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    let report = verbatim_audit::audit_with_progress(&journal, trust, None, progress)?;
    let summary = View::with_limit(&journal, MAX_PARSED).summary().map_err(|error| error.to_string());
    Some(summary.map(|summary| Findings { summary, verify: report.integrity, audit: report.verdict }))
}

impl Entry {
    fn holds(&self, word: &str) -> bool {
        let Some(Ok(Findings { summary, verify, audit })) = &self.findings else { return false };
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
        let mut worker = Worker::spawn(move |mut desk: Desk<Question, Answer>| {
            while let Some(question) = desk.next() {
                let Question::Read(wanted) = question else {
                    desk.answer(Answer::Listed(list(&home)));
                    continue;
                };
                let read =
                    |(position, path): (usize, PathBuf)| Some((position, read(&path, &trust, || desk.is_stale())?));
                for (position, findings) in wanted.into_iter().map_while(read) {
                    desk.answer(Answer::Read(position, findings));
                }
            }
        });
        worker.ask(Question::List);
        let (asked, shown, query) = Default::default();
        Self { worker, asked, entries: None, shown, cursor: 0, window: 0..0, query, prompt: None, error: None }
    }

    pub fn is_busy(&self) -> bool {
        self.worker.is_busy()
    }

    /// While a session is open, the machine and the memory are left to it. Its row may be out of date afterwards.
    pub fn pause(&mut self) {
        self.worker.cancel();
        if let Some((entries, position)) = self.entries.as_mut().zip(self.shown.get(self.cursor)) {
            entries[*position].findings.take_if(|_| self.query.is_empty());
        }
    }

    /// Whether anything came.
    pub fn tick(&mut self) -> bool {
        let (was_busy, answers) = (self.worker.is_busy(), self.worker.answers());
        let has_news = !answers.is_empty();
        for answer in answers {
            match (answer, &mut self.entries) {
                (Answer::Listed(listed), entries) => {
                    *entries = Some(listed.map_err(|error| self.error = Some(error)).unwrap_or_default());
                }
                (Answer::Read(position, findings), Some(entries)) => entries[position].findings = Some(findings),
                (Answer::Read(..), None) => {}
            }
        }
        if has_news {
            self.select();
        }
        has_news || was_busy != self.worker.is_busy()
    }

    fn select(&mut self) {
        let (entries, query) = (self.entries.as_deref().unwrap_or_default(), self.query.to_lowercase());
        let is_shown = |position: &usize| query.split_whitespace().all(|word| entries[*position].holds(word));
        self.shown = (0..entries.len()).filter(is_shown).collect();
        self.cursor = self.cursor.min(self.shown.len().saturating_sub(1));
    }

    /// Scrolls to the cursor, and has what is then on screen read. A query needs every row.
    pub fn fit(&mut self, height: usize) {
        let top = self.window.start.min(self.shown.len().saturating_sub(height));
        let top = top.clamp((self.cursor + 1).saturating_sub(height.max(1)), self.cursor);
        self.window = top..self.shown.len().min(top + height);
        let Some(entries) = &self.entries else { return };
        let mut wanted = match self.query.trim() {
            "" => self.shown[self.window.clone()].to_vec(),
            _ => (0..entries.len()).collect(),
        };
        wanted.retain(|position| entries[*position].findings.is_none());
        if wanted.iter().any(|position| !self.worker.is_busy() || self.asked.binary_search(position).is_err()) {
            self.asked = wanted.clone();
            // A huge journal does not hold up the rest.
            wanted.sort_by_key(|position| entries[*position].size >> 22);
            self.worker.ask(Question::Read(wanted.into_iter().map(|at| (at, entries[at].path.clone())).collect()));
        }
    }

    pub fn type_key(&mut self, key: Key) {
        let Some(mut prompt) = self.prompt.take() else { return };
        match prompt.press(key) {
            Typed::Edited => self.query = self.prompt.insert(prompt).text().into(),
            Typed::Entered => {}
            Typed::Cancelled => self.query.clear(),
        }
        self.select();
    }

    /// Gives the journal to open, if that was asked.
    pub fn act(&mut self, action: Action) -> Option<PathBuf> {
        self.error = None;
        let (way, rows) = match action {
            Action::Line(way) => (way, 1),
            Action::Page(way) => (way, self.window.len()),
            Action::Edge(way) => (way, self.shown.len()),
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
        self.cursor = match way {
            Way::Forward => (self.cursor + rows).min(self.shown.len().saturating_sub(1)),
            Way::Back => self.cursor.saturating_sub(rows),
        };
        None
    }
}
