//! Finds the next match: first in the document on screen, then in the whole bodies of each step in turn.

use std::sync::Arc;
use std::time::{Duration, Instant};

use verbatim_format::{Kind, Outline, ReadError};
use verbatim_inspect::view::{Filter, Matcher, Phrase, Term, Test, View};

use super::checks::OpenJournal;
use super::detail::DetailRequest;
use super::filter::Selection;
use super::row::{RowId, matching_parts};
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
    pub scope: SearchScope,
}

pub enum SearchScope {
    Session {
        on_screen: Option<(Arc<Document>, Position)>,
        within: Option<Selection>,
    },
    /// The focused row, and then the other rows of its step.
    FocusedStep,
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

impl SearchUpdate {
    fn has_position(&self) -> bool {
        matches!(self, Self::Found { position: Some(_), .. })
    }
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
        let SearchRequest { detail_request, direction, scope, .. } = self.request;
        let context = self.context;
        let focus = detail_request.row;
        let SearchScope::Session { on_screen, within } = scope else {
            let own = self.search_row(focus, false).ok().filter(SearchUpdate::has_position);
            let found = own.or_else(|| self.search_step(focus.step).ok().flatten());
            return found.unwrap_or(SearchUpdate::Nothing { unreadable: 0 });
        };
        if let Some((document, from)) = on_screen
            && let Ok(position @ Some(_)) = self.find(document, *from)
        {
            return SearchUpdate::Found { detail_request: *detail_request, document: document.clone(), position };
        }
        if detail_request.tab == Tab::Call
            && !detail_request.is_raw
            && let Ok(Some(found)) = self.search_rows(focus.step, |row| row.is_beyond(focus, *direction))
        {
            return found;
        }
        let steps = self.open_journal.tree().steps();
        let mut reported = Instant::now();
        let mut unreadable = 0;
        for (done, step) in
            wrapping_steps(steps, focus.step, *direction).enumerate().take_while(|_| !context.is_stale())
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
        // Each attempt repeats its model call, so a match is shown only at the call.
        let kind = self.view.kind(&outline)?;
        let skips_repeats = matches!(self.request.scope, SearchScope::Session { within: None, .. });
        if skips_repeats
            && kind == Kind::Exchange
            && self.matches(outline.parent.and_then(|step| journal.outline(step)))?
        {
            return Ok(None);
        }
        let prefers_raw = self.request.detail_request.is_raw;
        if !prefers_raw && let Some(found) = self.search_rows(step, |_| true)? {
            return Ok(Some(found));
        }
        if let SearchScope::Session { within: Some(selection), .. } = &self.request.scope
            && !selection.has_row(step.into())
        {
            return self.search_rows(step, |_| true);
        }
        let raw = self.search_row(step.into(), true)?;
        if prefers_raw
            && !raw.has_position()
            && let Some(found) = self.search_rows(step, |_| true)?
        {
            return Ok(Some(found));
        }
        Ok(Some(raw))
    }

    /// Searches the formatted rows of a step at which the text entered, and that `is_wanted` accepts.
    fn search_rows(&mut self, step: u64, is_wanted: impl Fn(RowId) -> bool) -> Result<Option<SearchUpdate>, ReadError> {
        let Some(outline) = self.open_journal.journal.outline(step) else { return Ok(None) };
        let parts = matching_parts(self.matcher.matching(self.view, &outline)?);
        let mut rows: Vec<_> = parts.into_iter().map(|part| RowId { step, part }).collect();
        rows.retain(|row| is_wanted(*row));
        if let SearchScope::Session { within: Some(selection), .. } = &self.request.scope {
            rows.retain(|row| selection.has_row(*row));
        }
        if self.request.direction == Direction::Back {
            rows.reverse();
        }
        for row in rows {
            let found = self.search_row(row, false)?;
            if found.has_position() {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    fn search_row(&mut self, row: RowId, is_raw: bool) -> Result<SearchUpdate, ReadError> {
        let document = Arc::new(panes::call(self.open_journal, self.view, row, is_raw)?);
        let from = if self.request.direction == Direction::Forward { Position::default() } else { document.end() };
        let position = self.find(&document, from)?;
        Ok(SearchUpdate::Found { detail_request: DetailRequest { row, tab: Tab::Call, is_raw }, document, position })
    }
}
