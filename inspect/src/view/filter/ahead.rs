//! Finds out on every core which steps cannot hold a phrase, so that the search in order need not read them.

use rayon::prelude::*;

use super::{Phrase, PhraseSearch};
use crate::view::View;

/// This many steps are searched at a time.
const BATCH_STEPS: u64 = 1 << 14;
/// Each thread reads the first request of its share whole, and only what is new in the later ones.
const MIN_SHARE: usize = 16;

/// It must be used with one journal only.
pub(super) struct SearchAhead {
    phrase: Phrase,
    /// For each step that was searched, by its number less one.
    may_hold: Vec<bool>,
}

impl SearchAhead {
    pub fn new(phrase: &Phrase) -> Self {
        Self { phrase: phrase.clone(), may_hold: Vec::new() }
    }

    /// False only if the step has ended, can be read, and has the phrase in none of its bodies.
    pub fn may_hold(&mut self, view: &View, step: u64) -> bool {
        let searched = self.may_hold.len() as u64;
        if step > searched {
            let steps: Vec<_> = (searched + 1..=view.journal().step_count().min(step + BATCH_STEPS)).collect();
            let share = steps.len().div_ceil(4 * rayon::current_num_threads()).max(MIN_SHARE);
            let journal = view.journal();
            let max_parsed = view.max_parsed;
            let phrase = &self.phrase;
            let search_share = |steps: &[u64]| {
                let journal = journal.for_thread();
                let view = View::with_limit(&journal, max_parsed);
                let mut search = PhraseSearch::new(phrase);
                let is_open = |step| journal.outline(step).is_none_or(|outline| outline.status.is_none());
                let may_hold = |step: &u64| is_open(*step) || search.is_in_step(&view, *step).unwrap_or(true);
                steps.iter().map(may_hold).collect::<Vec<_>>()
            };
            self.may_hold.extend(steps.par_chunks(share).map(search_share).collect::<Vec<_>>().concat());
        }
        self.may_hold.get(step as usize - 1) != Some(&false)
    }
}
