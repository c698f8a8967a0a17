//! Tests a filter against every step in the background, and hands over what it has so far.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use verbatim_inspect::view::{Filter, Matcher, Matches, View};

use super::checks::OpenJournal;
use super::row::{Part, RowId, matching_parts};
use super::tree::mark;
use crate::worker::{Worker, WorkerContext};

const REPORT_INTERVAL: Duration = Duration::from_millis(40);

#[derive(Clone, PartialEq)]
pub struct FilterRequest {
    pub text: String,
    pub shows_routine: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Visibility {
    #[default]
    Hidden,
    /// Shown only because a match lies beneath it.
    Ancestor,
    Matched,
}

#[derive(Clone, Default)]
pub struct Selection {
    /// The visibility of each step, indexed by its number.
    visibilities: Vec<Visibility>,
    /// The matching rows of each step that has a matching prompt or reported call.
    parts: HashMap<u64, Vec<Part>>,
    /// The number of matching rows.
    pub matches: u64,
    pub first: Option<RowId>,
    pub tested: u64,
    /// Steps that could not be read. They are shown, since they might match.
    pub unreadable: u64,
}

impl Selection {
    fn visibility(&self, step: u64) -> Visibility {
        self.visibilities.get(step as usize).copied().unwrap_or_default()
    }

    pub fn shows(&self, step: u64) -> bool {
        self.visibility(step) != Visibility::Hidden
    }

    pub fn has(&self, step: u64) -> bool {
        self.visibility(step) == Visibility::Matched
    }

    pub fn has_row(&self, row: RowId) -> bool {
        self.has(row.step) && self.parts.get(&row.step).map_or(row.part == Part::Step, |it| it.contains(&row.part))
    }
}

/// The progress of one filter. If the same request comes again, the run continues where it stopped.
struct FilterRun {
    request: FilterRequest,
    matcher: Matcher,
    hides_routine: bool,
    selection: Selection,
    /// Steps that had no outcome when they were tested.
    unfinished: Vec<u64>,
}

pub fn spawn(open_journal: Arc<OpenJournal>) -> Worker<(FilterRequest, Filter), Selection> {
    Worker::spawn(move |mut context: WorkerContext<(FilterRequest, Filter), Selection>| {
        let mut view = open_journal.view();
        let mut kept = None::<FilterRun>;
        while let Some((request, filter)) = context.next() {
            kept.take_if(|run| run.request != request);
            let run = kept.get_or_insert_with(|| FilterRun {
                hides_routine: !request.shows_routine && !filter.is_selective(),
                request,
                matcher: Matcher::new(&filter),
                selection: Selection::default(),
                unfinished: Vec::new(),
            });
            let steps = open_journal.tree().steps();
            let mut reported = Instant::now();
            run.selection.visibilities.resize(steps as usize + 1, Visibility::Hidden);
            for step in std::mem::take(&mut run.unfinished) {
                run.test(&open_journal, &mut view, step);
            }
            while run.selection.tested < steps && !context.is_stale() {
                run.selection.tested += 1;
                run.test(&open_journal, &mut view, run.selection.tested);
                if reported.elapsed() > REPORT_INTERVAL {
                    context.answer(run.selection.clone());
                    reported = Instant::now();
                }
            }
            context.answer(run.selection.clone());
        }
    })
}

impl FilterRun {
    fn test(&mut self, open_journal: &OpenJournal, view: &mut View, step: u64) {
        let Some(outline) = open_journal.journal.outline(step) else { return };
        self.unfinished.extend(outline.status.is_none().then_some(step));
        let selection = &mut self.selection;
        let is_hidden = self.hides_routine && open_journal.tree().has(step, mark::ROUTINE);
        let matches = if is_hidden { Ok(Matches::default()) } else { self.matcher.matching(view, &outline) };
        let parts = matches.map(matching_parts).unwrap_or_else(|error| {
            open_journal.explain(&error);
            selection.unreadable += 1;
            vec![Part::Step]
        });
        if selection.has(step) {
            selection.matches -= selection.parts.remove(&step).map_or(1, |parts| parts.len() as u64);
            selection.visibilities[step as usize] =
                if outline.has_children { Visibility::Ancestor } else { Visibility::Hidden };
        }
        if let Some(&part) = parts.first() {
            selection.matches += parts.len() as u64;
            selection.first.get_or_insert(RowId { step, part });
            if parts != [Part::Step] {
                selection.parts.insert(step, parts);
            }
            selection.visibilities[step as usize] = Visibility::Matched;
            for ancestor in open_journal.tree().ancestors(step) {
                if !selection.shows(ancestor) {
                    selection.visibilities[ancestor as usize] = Visibility::Ancestor;
                }
            }
        }
    }
}
