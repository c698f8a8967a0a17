//! Finds the next match: first in the document on screen, then in the whole bodies of each step in turn.

use std::sync::Arc;
use std::time::{Duration, Instant};

use verbatim_format::{Kind, Outline, ReadError};
use verbatim_inspect::view::{Filter, Matcher, Phrase, Term, Test, View};

use super::checks::Opened;
use super::detail::Subject;
use super::filter::Selection;
use super::timeline::round;
use crate::document::{Document, Position};
use crate::keys::{Tab, Way};
use crate::panes;
use crate::worker::{Desk, Worker};

const REPORT_INTERVAL: Duration = Duration::from_millis(80);

pub struct Question {
    pub phrase: Phrase,
    pub way: Way,
    pub subject: Subject,
    pub on_screen: Option<(Arc<Document>, Position)>,
    pub within: Option<Selection>,
}

pub enum Answer {
    Percent(u64),
    /// No position if the match is in a form that no pane shows.
    Found {
        subject: Subject,
        document: Arc<Document>,
        position: Option<Position>,
    },
    Nothing {
        unreadable: u64,
    },
}

pub fn spawn(opened: Arc<Opened>) -> Worker<Question, Answer> {
    Worker::spawn(move |mut desk: Desk<Question, Answer>| {
        let mut view = opened.view();
        while let Some(question) = desk.next() {
            let terms = vec![Term { is_negated: false, test: Test::Text(vec![question.phrase.clone()]) }];
            let matcher = Matcher::new(&Filter { terms });
            desk.answer(Search { opened: &opened, view: &mut view, desk: &desk, question: &question, matcher }.run());
        }
    })
}

struct Search<'a, 'j> {
    opened: &'a Opened,
    view: &'a mut View<'j>,
    desk: &'a Desk<Question, Answer>,
    question: &'a Question,
    matcher: Matcher,
}

impl Search<'_, '_> {
    fn run(mut self) -> Answer {
        let (Question { subject, way, on_screen, within, .. }, desk) = (self.question, self.desk);
        if let Some((document, from)) = on_screen
            && let Ok(position @ Some(_)) = self.find(document, *from)
        {
            return Answer::Found { subject: *subject, document: document.clone(), position };
        }
        let (steps, mut reported, mut unreadable) = (self.opened.tree().steps(), Instant::now(), 0);
        for (done, step) in round(steps, subject.step, *way).enumerate().take_while(|_| !desk.is_stale()) {
            if within.as_ref().is_none_or(|selection| selection.has(step)) {
                match self.look_in(step) {
                    Ok(Some(found)) => return found,
                    Ok(None) => {}
                    Err(error) => {
                        self.opened.explain(&error);
                        unreadable += 1;
                    }
                }
            }
            if reported.elapsed() > REPORT_INTERVAL {
                desk.answer(Answer::Percent(done as u64 * 100 / steps));
                reported = Instant::now();
            }
        }
        Answer::Nothing { unreadable }
    }

    fn find(&self, document: &Document, from: Position) -> Result<Option<Position>, ReadError> {
        document.find(&self.question.phrase, from, self.question.way, &|| self.desk.is_stale())
    }

    fn holds(&mut self, outline: Option<Outline>) -> Result<bool, ReadError> {
        outline.map_or(Ok(false), |outline| self.matcher.matches(self.view, &outline))
    }

    fn look_in(&mut self, step: u64) -> Result<Option<Answer>, ReadError> {
        let journal = &self.opened.journal;
        let Some(outline) = journal.outline(step) else { return Ok(None) };
        if !self.holds(Some(outline))? {
            return Ok(None);
        }
        // Each request repeats the conversation, and each attempt its call. A match is shown where it is new.
        let (kind, skips_repeats) = (self.view.kind(&outline)?, self.question.within.is_none());
        if skips_repeats
            && kind == Kind::Exchange
            && self.holds(outline.parent.and_then(|step| journal.outline(step)))?
        {
            return Ok(None);
        }
        let mut found = None;
        for is_raw in [self.question.subject.is_raw, !self.question.subject.is_raw] {
            if is_raw && skips_repeats && kind == Kind::Model && self.holds(self.view.model_step_at(step - 1)?)? {
                continue;
            }
            let document = Arc::new(panes::call(self.opened, self.view, step, is_raw)?);
            let from = if self.question.way == Way::Forward { Position::default() } else { document.end() };
            let position = self.find(&document, from)?;
            let answer = Answer::Found { subject: Subject { step, tab: Tab::Call, is_raw }, document, position };
            if position.is_some() {
                return Ok(Some(answer));
            }
            found = found.or(is_raw.then_some(answer));
        }
        Ok(found)
    }
}
