//! Finds steps by number, by failure or refusal, by search and by filter.

use std::sync::Arc;

use verbatim_audit::Decision;
use verbatim_format::Status;
use verbatim_format::text::count;
use verbatim_inspect::view::{Filter, FilterError, Phrase};

use super::checks::OpenJournal;
use super::filter::{self, FilterRequest, Selection};
use super::prompt::{Prompt, PromptEvent, Purpose};
use super::row::RowId;
use super::search::{self, SearchRequest, SearchScope, SearchUpdate};
use super::session::SessionScreen;
use super::timeline::wrapping_steps;
use super::tree::mark;
use crate::document::Position;
use crate::keys::{Action, Direction, Key, Tab};
use crate::styled::Tone;
use crate::worker::Worker;

const MAX_PHRASE: usize = 1024;

/// What to jump to. A violation counts as either.
#[derive(PartialEq)]
pub enum Problem {
    Refusal,
    FailureOrRefusal,
}

/// The state of the search and the filter.
pub struct Finder {
    searcher: Worker<SearchRequest, SearchUpdate>,
    pub phrase: Option<Phrase>,
    pub searched_percent: u64,
    direction: Direction,
    filterer: Worker<(FilterRequest, Filter), Selection>,
    pub filter_text: String,
    filter: Filter,
    /// The revision of the journal that the filter was last applied to.
    filtered_at: u64,
    /// The focus is still to be moved to a match.
    is_filter_new: bool,
    /// The filter and the focus to go back to, if typing a filter is cancelled.
    before_preview: (String, Option<RowId>),
}

impl Finder {
    pub fn new(open_journal: &Arc<OpenJournal>) -> Self {
        Self {
            searcher: search::spawn(open_journal.clone()),
            phrase: None,
            searched_percent: 0,
            direction: Direction::Forward,
            filterer: filter::spawn(open_journal.clone()),
            filter_text: String::new(),
            filter: Filter::default(),
            filtered_at: 0,
            is_filter_new: false,
            before_preview: Default::default(),
        }
    }

    pub fn is_searching(&self) -> bool {
        self.searcher.is_busy()
    }

    pub fn is_busy(&self) -> bool {
        self.searcher.is_busy() || self.filterer.is_busy()
    }

    pub fn forget_search(&mut self) {
        self.searcher.cancel();
        self.phrase = None;
    }

    /// Returns the phrase to highlight in a document.
    pub fn highlight(&self) -> Option<&Phrase> {
        self.phrase.as_ref().or(self.filter.phrases().next())
    }
}

impl SessionScreen {
    pub(super) fn open_prompt(&mut self, purpose: Purpose) {
        self.finder.before_preview =
            (self.finder.filter_text.clone(), self.timeline.focus().map(|_| self.timeline.row()));
        self.prompt =
            Some(Prompt::new(purpose, if purpose == Purpose::Filter { &self.finder.filter_text } else { "" }));
    }

    pub(super) fn type_key(&mut self, key: Key) {
        let Some(mut prompt) = self.prompt.take() else { return };
        let typed = prompt.press(key);
        let text = prompt.text().trim();
        prompt.error = match (&typed, prompt.purpose) {
            (PromptEvent::Cancelled, Purpose::Filter) => {
                let (text, focus) = std::mem::take(&mut self.finder.before_preview);
                _ = self.set_filter(&text);
                self.finder.is_filter_new = false;
                focus.into_iter().for_each(|row| self.timeline.set_row(&self.open_journal.tree(), row));
                None
            }
            (_, Purpose::Filter) => self.set_filter(text).err().map(|error| error.to_string()),
            (PromptEvent::Entered, Purpose::Search) => self.begin_search(prompt.text()).err(),
            (PromptEvent::Entered, Purpose::GoTo) if !text.is_empty() => match text.parse() {
                Ok(step @ 1..) => {
                    self.jump(step);
                    None
                }
                _ => Some("give a step's number, from 1".into()),
            },
            _ => None,
        };
        if matches!(typed, PromptEvent::Edited) || prompt.error.is_some() {
            self.prompt = Some(prompt);
        }
    }

    /// A filter that does not parse leaves the last one in place.
    pub(super) fn set_filter(&mut self, text: &str) -> Result<(), FilterError> {
        if text != self.finder.filter_text {
            self.finder.filter = Filter::parse(text)?;
            self.finder.filter_text = text.into();
            self.finder.is_filter_new = true;
            self.timeline.selection = (!self.finder.filter.is_empty()).then(Selection::default);
            self.timeline.unfold_all();
            self.refilter();
        }
        Ok(())
    }

    pub(super) fn refilter(&mut self) {
        let finder = &mut self.finder;
        if finder.filter.is_empty() {
            return finder.filterer.cancel();
        }
        let request = FilterRequest { text: finder.filter_text.clone(), shows_routine: self.timeline.shows_routine };
        finder.filterer.ask((request, finder.filter.clone()));
        finder.filtered_at = self.checks.revision;
    }

    /// Starts a search. Empty text repeats the last one.
    fn begin_search(&mut self, text: &str) -> Result<(), String> {
        if text.len() > MAX_PHRASE {
            return Err(format!("that is longer than {MAX_PHRASE} bytes; search for a part of it"));
        }
        if !text.is_empty() {
            self.finder.phrase = Some(Phrase::new(text).map_err(|error| error.to_string())?);
            self.detail.viewport.iter_mut().for_each(|viewport| viewport.hit = None);
        }
        self.find_match(Direction::Forward);
        Ok(())
    }

    pub(super) fn find_match(&mut self, direction: Direction) {
        let Some(phrase) = self.finder.phrase.clone() else {
            return self.notify(Tone::Plain, format!("Press {} to search.", Action::Search.key()));
        };
        let on_screen = self.detail.viewport.as_ref().map(|viewport| {
            let from = match (viewport.hit.filter(|hit| (viewport.top..viewport.bottom).contains(hit)), direction) {
                (Some(hit), Direction::Forward) => Position { offset: hit.offset + 1, ..hit },
                (Some(hit), Direction::Back) => hit,
                (None, _) => viewport.top,
            };
            (viewport.document.clone(), from)
        });
        let within = self.timeline.selection.clone();
        self.ask_searcher(phrase, direction, SearchScope::Session { on_screen, within });
    }

    /// Marks a text in the focused step and scrolls to it. It also becomes the phrase that is searched for.
    pub(super) fn mark_in_focus(&mut self, text: &str) {
        let start = &text[..text.floor_char_boundary(MAX_PHRASE)];
        self.is_raw = false;
        self.finder.phrase = Phrase::new(start).ok();
        if let Some(phrase) = self.finder.phrase.clone() {
            self.ask_searcher(phrase, Direction::Forward, SearchScope::FocusedStep);
        }
    }

    fn ask_searcher(&mut self, phrase: Phrase, direction: Direction, scope: SearchScope) {
        self.finder.direction = direction;
        self.finder.searched_percent = 0;
        self.finder.searcher.ask(SearchRequest { phrase, direction, detail_request: self.detail_request(), scope });
    }

    /// Takes the results of the search and the filter, and returns whether there were any.
    pub(super) fn collect_matches(&mut self) -> bool {
        let answers = self.finder.searcher.answers();
        let selection = self.finder.filterer.answers().pop();
        let has_updates = !answers.is_empty() || selection.is_some();
        answers.into_iter().for_each(|answer| self.apply_search_update(answer));
        if let Some(selection) = selection {
            if let Some(first) = selection.first.filter(|_| self.finder.is_filter_new) {
                self.finder.is_filter_new = false;
                if !selection.has_row(self.timeline.row()) {
                    self.timeline.set_row(&self.open_journal.tree(), first);
                }
            }
            self.timeline.selection = Some(selection);
        }
        if self.finder.filtered_at != self.checks.revision && !self.finder.filterer.is_busy() {
            self.refilter();
        }
        has_updates
    }

    fn apply_search_update(&mut self, answer: SearchUpdate) {
        match answer {
            SearchUpdate::Percent(percent) => self.finder.searched_percent = percent,
            SearchUpdate::Found { detail_request, document, position } => {
                if detail_request != self.detail_request() {
                    self.note_wrap(detail_request.row.step, self.finder.direction);
                }
                if detail_request.row != self.timeline.row() {
                    self.jump(detail_request.row);
                }
                self.tab = detail_request.tab;
                self.is_raw = detail_request.is_raw;
                let viewport = self.detail.put(detail_request, self.checks.revision, document);
                match position {
                    Some(position) => viewport.show_hit(position),
                    None => self.notify(Tone::Plain, "The match is in this step, in a form that is not shown."),
                }
            }
            SearchUpdate::Nothing { unreadable } => {
                let scope = self.timeline.selection.as_ref().map_or("", |_| " among the filtered steps");
                let mut text = format!("No match{scope}{}.", self.so_far());
                if unreadable > 0 {
                    text += &format!(" {} could not be read.", count(unreadable, "step"));
                }
                self.notify(Tone::Warning, text);
            }
        }
    }

    fn so_far(&self) -> &'static str {
        if self.checks.expects_more() { " so far" } else { "" }
    }

    fn note_wrap(&mut self, found: u64, direction: Direction) {
        match (self.timeline.focus().unwrap_or(0), direction) {
            (focus, Direction::Forward) if found < focus => self.notify(Tone::Plain, "Went on from the start."),
            (focus, Direction::Back) if found > focus => self.notify(Tone::Plain, "Went on from the end."),
            _ => {}
        }
    }

    pub(super) fn find_problem(&mut self, direction: Direction, problem: Problem) {
        let tree = self.open_journal.tree();
        let focus = self.timeline.focus().unwrap_or(0);
        let failed = if self.checks.expects_more() { mark::FAILED } else { mark::FAILED | mark::OPEN };
        let marks = if problem == Problem::Refusal { mark::REFUSED } else { mark::REFUSED | failed };
        let audit = self.checks.current_audit();
        let audit = audit.filter(|audit| audit.components.iter().any(|component| component.violations.count > 0));
        let is_violation = |step| {
            audit.and_then(|audit| audit.ruling(step)).is_some_and(|ruling| ruling.decision == Decision::Violated)
        };
        let is_wanted = |step| self.timeline.shows_routine || !tree.has(step, mark::ROUTINE);
        let step = wrapping_steps(tree.steps(), focus, direction)
            .find(|step| (tree.has(*step, marks) && is_wanted(*step)) || is_violation(*step));
        drop(tree);
        let reported = self.checks.current_findings().into_iter().flat_map(|findings| &findings.problems);
        let reported = reported.filter(|(_, status)| *status == Status::Denied || problem != Problem::Refusal);
        let from = self.timeline.row();
        // Rows beyond the focus come first, and then those that the search wraps around to.
        let candidates = step.map(RowId::from).into_iter().chain(reported.map(|(row, _)| *row));
        let found = match direction {
            Direction::Forward => candidates.min_by_key(|row| (*row <= from, *row)),
            Direction::Back => candidates.max_by_key(|row| (*row < from, *row)),
        };
        match found {
            Some(row) if row == from => self.notify(Tone::Plain, format!("There is no other{}.", self.so_far())),
            Some(row) => {
                self.note_wrap(row.step, direction);
                self.jump(row);
                if self.tab != Tab::Grants {
                    self.tab = Tab::Call;
                }
            }
            None if problem == Problem::Refusal => {
                self.notify(Tone::Plain, format!("Nothing was refused{}.", self.so_far()))
            }
            None => self.notify(Tone::Plain, format!("Nothing failed or was refused{}.", self.so_far())),
        }
    }
}
