//! Tests a filter against every step in the background, and hands over what it has so far.

use std::sync::Arc;
use std::time::{Duration, Instant};

use verbatim_inspect::view::{Filter, Matcher, View};

use super::checks::Opened;
use super::tree::mark;
use crate::worker::{Desk, Worker};

const REPORT_INTERVAL: Duration = Duration::from_millis(40);

#[derive(Clone, PartialEq)]
pub struct Question {
    pub text: String,
    pub shows_routine: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Hidden,
    /// Shown only because a match lies beneath it.
    Above,
    Matched,
}

#[derive(Clone, Default)]
pub struct Selection {
    /// By step.
    places: Vec<Place>,
    pub matches: u64,
    pub first: Option<u64>,
    pub tested: u64,
    /// Steps that could not be read. They are shown, since they might match.
    pub unreadable: u64,
}

impl Selection {
    fn place(&self, step: u64) -> Place {
        self.places.get(step as usize).copied().unwrap_or_default()
    }

    pub fn shows(&self, step: u64) -> bool {
        self.place(step) != Place::Hidden
    }

    pub fn has(&self, step: u64) -> bool {
        self.place(step) == Place::Matched
    }
}

/// Asked the same question again, it goes on from where it was.
struct Pass {
    question: Question,
    matcher: Matcher,
    hides_routine: bool,
    selection: Selection,
    /// Steps that had no outcome when they were tested.
    unfinished: Vec<u64>,
}

pub fn spawn(opened: Arc<Opened>) -> Worker<(Question, Filter), Selection> {
    Worker::spawn(move |mut desk: Desk<(Question, Filter), Selection>| {
        let (mut view, mut kept) = (opened.view(), None::<Pass>);
        while let Some((question, filter)) = desk.next() {
            kept.take_if(|pass| pass.question != question);
            let pass = kept.get_or_insert_with(|| Pass {
                hides_routine: !question.shows_routine && !filter.is_selective(),
                question,
                matcher: Matcher::new(&filter),
                selection: Selection::default(),
                unfinished: Vec::new(),
            });
            let (steps, mut reported) = (opened.tree().steps(), Instant::now());
            pass.selection.places.resize(steps as usize + 1, Place::Hidden);
            for step in std::mem::take(&mut pass.unfinished) {
                pass.test(&opened, &mut view, step);
            }
            while pass.selection.tested < steps && !desk.is_stale() {
                pass.selection.tested += 1;
                pass.test(&opened, &mut view, pass.selection.tested);
                if reported.elapsed() > REPORT_INTERVAL {
                    desk.answer(pass.selection.clone());
                    reported = Instant::now();
                }
            }
            desk.answer(pass.selection.clone());
        }
    })
}

impl Pass {
    fn test(&mut self, opened: &Opened, view: &mut View, step: u64) {
        let Some(outline) = opened.journal.outline(step) else { return };
        self.unfinished.extend(outline.status.is_none().then_some(step));
        let selection = &mut self.selection;
        let is_hidden = self.hides_routine && opened.tree().has(step, mark::ROUTINE);
        let is_match = !is_hidden
            && self.matcher.matches(view, &outline).unwrap_or_else(|error| {
                opened.explain(&error);
                selection.unreadable += 1;
                true
            });
        if selection.has(step) {
            selection.matches -= 1;
            selection.places[step as usize] = if outline.has_children { Place::Above } else { Place::Hidden };
        }
        if is_match {
            selection.matches += 1;
            selection.first.get_or_insert(step);
            selection.places[step as usize] = Place::Matched;
            for ancestor in opened.tree().ancestors(step) {
                if !selection.shows(ancestor) {
                    selection.places[ancestor as usize] = Place::Above;
                }
            }
        }
    }
}
