//! The ways to find a step: by number, by trouble, by search and by filter.

use std::sync::Arc;

use verbatim_audit::Decision;
use verbatim_format::text::count;
use verbatim_inspect::view::{Filter, FilterError, Phrase};

use super::checks::Opened;
use super::filter::{self, Selection};
use super::prompt::{Prompt, Purpose, Typed};
use super::search::{self, Answer};
use super::session::Session;
use super::timeline::round;
use super::tree::mark;
use crate::document::Position;
use crate::keys::{Action, Key, Tab, Way};
use crate::styled::Tone;
use crate::worker::Worker;

const MAX_PHRASE: usize = 1024;

pub struct Finding {
    searcher: Worker<search::Question, Answer>,
    pub phrase: Option<Phrase>,
    pub searched_percent: u64,
    way: Way,
    filterer: Worker<(filter::Question, Filter), Selection>,
    pub filter_text: String,
    filter: Filter,
    /// The revision of the journal that the filter was last put to.
    filtered_at: u64,
    /// The focus is still to be moved to a match.
    is_filter_new: bool,
    /// The filter and the focus to go back to, if typing a filter is cancelled.
    before_preview: (String, Option<u64>),
}

impl Finding {
    pub fn new(opened: &Arc<Opened>) -> Self {
        Self {
            searcher: search::spawn(opened.clone()),
            phrase: None,
            searched_percent: 0,
            way: Way::Forward,
            filterer: filter::spawn(opened.clone()),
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

    /// What to pick out in a document.
    pub fn highlight(&self) -> Option<&Phrase> {
        self.phrase.as_ref().or(self.filter.phrases().next())
    }
}

impl Session {
    pub(super) fn open_prompt(&mut self, purpose: Purpose) {
        self.finding.before_preview = (self.finding.filter_text.clone(), self.timeline.focus());
        self.prompt =
            Some(Prompt::new(purpose, if purpose == Purpose::Filter { &self.finding.filter_text } else { "" }));
    }

    pub(super) fn type_key(&mut self, key: Key) {
        let Some(mut prompt) = self.prompt.take() else { return };
        let typed = prompt.press(key);
        let text = prompt.text().trim();
        prompt.error = match (&typed, prompt.purpose) {
            (Typed::Cancelled, Purpose::Filter) => {
                let (text, focus) = std::mem::take(&mut self.finding.before_preview);
                _ = self.set_filter(&text);
                self.finding.is_filter_new = false;
                focus.into_iter().for_each(|step| self.timeline.set_focus(&self.opened.tree(), step));
                None
            }
            (_, Purpose::Filter) => self.set_filter(text).err().map(|error| error.to_string()),
            (Typed::Entered, Purpose::Search) => self.begin_search(prompt.text()).err(),
            (Typed::Entered, Purpose::GoTo) if !text.is_empty() => match text.parse() {
                Ok(step @ 1..) => {
                    self.jump(step);
                    None
                }
                _ => Some("give a step's number, from 1".into()),
            },
            _ => None,
        };
        if matches!(typed, Typed::Edited) || prompt.error.is_some() {
            self.prompt = Some(prompt);
        }
    }

    /// A filter that does not parse leaves the last one in place.
    pub(super) fn set_filter(&mut self, text: &str) -> Result<(), FilterError> {
        if text != self.finding.filter_text {
            self.finding.filter = Filter::parse(text)?;
            self.finding.filter_text = text.into();
            self.finding.is_filter_new = true;
            self.timeline.selection = (!self.finding.filter.is_empty()).then(Selection::default);
            self.timeline.unfold_all();
            self.refilter();
        }
        Ok(())
    }

    pub(super) fn refilter(&mut self) {
        let finding = &mut self.finding;
        if finding.filter.is_empty() {
            return finding.filterer.cancel();
        }
        let question =
            filter::Question { text: finding.filter_text.clone(), shows_routine: self.timeline.shows_routine };
        finding.filterer.ask((question, finding.filter.clone()));
        finding.filtered_at = self.checks.revision;
    }

    /// No text searches again for the last.
    fn begin_search(&mut self, text: &str) -> Result<(), String> {
        if text.len() > MAX_PHRASE {
            return Err(format!("that is longer than {MAX_PHRASE} bytes; search for a part of it"));
        }
        if !text.is_empty() {
            self.finding.phrase = Some(Phrase::new(text).map_err(|error| error.to_string())?);
            self.detail.reader.iter_mut().for_each(|reader| reader.hit = None);
        }
        self.find_match(Way::Forward);
        Ok(())
    }

    pub(super) fn find_match(&mut self, way: Way) {
        let Some(phrase) = self.finding.phrase.clone() else {
            return self.say(Tone::Plain, format!("Press {} to search.", Action::Search.key()));
        };
        let on_screen = self.detail.reader.as_ref().map(|reader| {
            let from = match (reader.hit.filter(|hit| (reader.top..reader.bottom).contains(hit)), way) {
                (Some(hit), Way::Forward) => Position { offset: hit.offset + 1, ..hit },
                (Some(hit), Way::Back) => hit,
                (None, _) => reader.top,
            };
            (reader.document.clone(), from)
        });
        let (subject, within) = (self.subject(), self.timeline.selection.clone());
        (self.finding.way, self.finding.searched_percent) = (way, 0);
        self.finding.searcher.ask(search::Question { phrase, way, subject, on_screen, within });
    }

    /// Whether anything came.
    pub(super) fn collect_findings(&mut self) -> bool {
        let (answers, selection) = (self.finding.searcher.answers(), self.finding.filterer.answers().pop());
        let has_news = !answers.is_empty() || selection.is_some();
        answers.into_iter().for_each(|answer| self.take_answer(answer));
        if let Some(selection) = selection {
            if let Some(first) = selection.first.filter(|_| self.finding.is_filter_new) {
                self.finding.is_filter_new = false;
                if !self.timeline.focus().is_some_and(|focus| selection.has(focus)) {
                    self.timeline.set_focus(&self.opened.tree(), first);
                }
            }
            self.timeline.selection = Some(selection);
        }
        if self.finding.filtered_at != self.checks.revision && !self.finding.filterer.is_busy() {
            self.refilter();
        }
        has_news
    }

    fn take_answer(&mut self, answer: Answer) {
        match answer {
            Answer::Percent(percent) => self.finding.searched_percent = percent,
            Answer::Found { subject, document, position } => {
                if subject != self.subject() {
                    self.note_wrap(subject.step, self.finding.way);
                }
                self.jump(subject.step);
                (self.tab, self.is_raw) = (subject.tab, subject.is_raw);
                let reader = self.detail.put(subject, self.checks.revision, document);
                match position {
                    Some(position) => reader.show_hit(position),
                    None => self.say(Tone::Plain, "The match is in this step, in a form that is not shown."),
                }
            }
            Answer::Nothing { unreadable } => {
                let scope = self.timeline.selection.as_ref().map_or("", |_| " among the filtered steps");
                let mut text = format!("No match{scope}{}.", self.so_far());
                if unreadable > 0 {
                    text += &format!(" {} could not be read.", count(unreadable, "step"));
                }
                self.say(Tone::Warning, text);
            }
        }
    }

    fn so_far(&self) -> &'static str {
        if self.checks.expects_more() { " so far" } else { "" }
    }

    fn note_wrap(&mut self, found: u64, way: Way) {
        match (self.timeline.focus().unwrap_or(0), way) {
            (focus, Way::Forward) if found < focus => self.say(Tone::Plain, "Went on from the start."),
            (focus, Way::Back) if found > focus => self.say(Tone::Plain, "Went on from the end."),
            _ => {}
        }
    }

    pub(super) fn find_trouble(&mut self, way: Way, only_refusals: bool) {
        let (tree, focus) = (self.opened.tree(), self.timeline.focus().unwrap_or(0));
        let failed = if self.checks.expects_more() { mark::FAILED } else { mark::FAILED | mark::OPEN };
        let marks = if only_refusals { mark::REFUSED } else { mark::REFUSED | failed };
        let audit = self.checks.audit.as_ref();
        let audit = audit.filter(|audit| audit.components.iter().any(|party| party.violations.count > 0));
        let is_violation = |step| {
            audit.and_then(|audit| audit.ruling(step)).is_some_and(|ruling| ruling.decision == Decision::Violated)
        };
        let is_wanted = |step| self.timeline.shows_routine || !tree.has(step, mark::ROUTINE);
        let found = round(tree.steps(), focus, way)
            .find(|step| (tree.has(*step, marks) && is_wanted(*step)) || is_violation(*step));
        drop(tree);
        match found {
            Some(step) if step == focus => self.say(Tone::Plain, format!("There is no other{}.", self.so_far())),
            Some(step) => {
                self.note_wrap(step, way);
                self.jump(step);
                if self.tab != Tab::Grants {
                    self.tab = Tab::Call;
                }
            }
            None if only_refusals => self.say(Tone::Plain, format!("Nothing was refused{}.", self.so_far())),
            None => self.say(Tone::Plain, format!("Nothing failed or was refused{}.", self.so_far())),
        }
    }
}
