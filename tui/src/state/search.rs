//! Finds the next match: first in the document on screen, then in the whole bodies of each step in turn.

use std::sync::Arc;
use std::time::{Duration, Instant};

use verbatim_format::{Kind, Outline, ReadError};
use verbatim_inspect::view::{Filter, Matcher, Phrase, Term, Test, View};

use super::checks::OpenJournal;
use super::detail::DetailRequest;
use super::filter::Selection;
use super::timeline::wrapping_steps;
use crate::document::{Document, Position};
use crate::keys::{Direction, Tab};
use crate::panes;
use crate::worker::{Worker, WorkerContext};

const REPORT_INTERVAL: Duration = Duration::from_millis(80);

pub struct SearchRequest {
    pub phrase: Phrase,
    pub direction: Direction,
    pub detail_request: DetailRequest,
    pub on_screen: Option<(Arc<Document>, Position)>,
    pub within: Option<Selection>,
}

pub enum SearchUpdate {
    Percent(u64),
    /// A match. It has no position if it is in a form that no pane shows.
    Found {
        detail_request: DetailRequest,
        document: Arc<Document>,
        position: Option<Position>,
    },
    Nothing {
        unreadable: u64,
    },
}

pub fn spawn(open_journal: Arc<OpenJournal>) -> Worker<SearchRequest, SearchUpdate> {
    Worker::spawn(move |mut context: WorkerContext<SearchRequest, SearchUpdate>| {
        let mut view = open_journal.view();
        while let Some(request) = context.next() {
            let terms = vec![Term { is_negated: false, test: Test::Text(vec![request.phrase.clone()]) }];
            let matcher = Matcher::new(&Filter { terms });
            context.answer(
                Search { open_journal: &open_journal, view: &mut view, context: &context, request: &request, matcher }
                    .run(),
            );
        }
    })
}

struct Search<'a, 'j> {
    open_journal: &'a OpenJournal,
    view: &'a mut View<'j>,
    context: &'a WorkerContext<SearchRequest, SearchUpdate>,
    request: &'a SearchRequest,
    matcher: Matcher,
}

impl Search<'_, '_> {
    fn run(mut self) -> SearchUpdate {
        let SearchRequest { detail_request, direction, on_screen, within, .. } = self.request;
        let context = self.context;
        if let Some((document, from)) = on_screen
            && let Ok(position @ Some(_)) = self.find(document, *from)
        {
            return SearchUpdate::Found { detail_request: *detail_request, document: document.clone(), position };
        }
        let steps = self.open_journal.tree().steps();
        let mut reported = Instant::now();
        let mut unreadable = 0;
        for (done, step) in
            wrapping_steps(steps, detail_request.step, *direction).enumerate().take_while(|_| !context.is_stale())
        {
            if within.as_ref().is_none_or(|selection| selection.has(step)) {
                match self.search_step(step) {
                    Ok(Some(found)) => return found,
                    Ok(None) => {}
                    Err(error) => {
                        self.open_journal.explain(&error);
                        unreadable += 1;
                    }
                }
            }
            if reported.elapsed() > REPORT_INTERVAL {
                context.answer(SearchUpdate::Percent(done as u64 * 100 / steps));
                reported = Instant::now();
            }
        }
        SearchUpdate::Nothing { unreadable }
    }

    fn find(&self, document: &Document, from: Position) -> Result<Option<Position>, ReadError> {
        document.find(&self.request.phrase, from, self.request.direction, &|| self.context.is_stale())
    }

    fn matches(&mut self, outline: Option<Outline>) -> Result<bool, ReadError> {
        outline.map_or(Ok(false), |outline| self.matcher.matches(self.view, &outline))
    }

    fn search_step(&mut self, step: u64) -> Result<Option<SearchUpdate>, ReadError> {
        let journal = &self.open_journal.journal;
        let Some(outline) = journal.outline(step) else { return Ok(None) };
        if !self.matches(Some(outline))? {
            return Ok(None);
        }
        // Each request repeats the conversation, and each attempt repeats its call, so a match is shown only where it
        // first appears.
        let kind = self.view.kind(&outline)?;
        let skips_repeats = self.request.within.is_none();
        if skips_repeats
            && kind == Kind::Exchange
            && self.matches(outline.parent.and_then(|step| journal.outline(step)))?
        {
            return Ok(None);
        }
        let mut found = None;
        for is_raw in [self.request.detail_request.is_raw, !self.request.detail_request.is_raw] {
            if is_raw && skips_repeats && kind == Kind::Model && self.matches(self.view.model_step_at(step - 1)?)? {
                continue;
            }
            let document = Arc::new(panes::call(self.open_journal, self.view, step, is_raw)?);
            let from = if self.request.direction == Direction::Forward { Position::default() } else { document.end() };
            let position = self.find(&document, from)?;
            let answer = SearchUpdate::Found {
                detail_request: DetailRequest { step, tab: Tab::Call, is_raw },
                document,
                position,
            };
            if position.is_some() {
                return Ok(Some(answer));
            }
            found = found.or(is_raw.then_some(answer));
        }
        Ok(found)
    }
}
