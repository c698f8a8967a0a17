//! Which steps the timeline shows, and which of them is focused.

use std::collections::HashSet;

use super::filter::Selection;
use super::labels::Labels;
use super::row::{Part, RowId};
use super::tree::{Tree, mark};
use crate::keys::Direction;

#[derive(Default)]
pub struct Timeline {
    /// The focused step, or 0 until there is a step.
    focus: u64,
    /// Which of that step's rows is focused.
    part: Part,
    /// The focus and the steps above it, which are shown whatever else would hide them.
    path: Vec<u64>,
    folded: HashSet<u64>,
    pub shows_routine: bool,
    pub selection: Option<Selection>,
}

impl Timeline {
    pub fn focus(&self) -> Option<u64> {
        (self.focus > 0).then_some(self.focus)
    }

    pub fn row(&self) -> RowId {
        RowId { step: self.focus, part: self.part }
    }

    pub fn set_focus(&mut self, tree: &Tree, step: u64) {
        self.path = tree.ancestors(step).collect();
        self.path.iter().for_each(|ancestor| _ = self.folded.remove(ancestor));
        self.path.push(step);
        self.focus = step;
        self.part = Part::Step;
    }

    pub fn set_row(&mut self, tree: &Tree, row: RowId) {
        self.set_focus(tree, row.step);
        self.part = row.part;
    }

    /// Lists the shown rows of a shown step. A filter hides the prompts and reported calls that do not match.
    pub fn parts(&self, labels: &Labels, step: u64) -> Vec<Part> {
        let (prompts, calls) = labels.get(step).map_or((0, 0), |label| (label.prompts.len(), label.calls.len()));
        let is_shown = |part: &Part| {
            let row = RowId { step, part: *part };
            *part == Part::Step || row == self.row() || self.selection.as_ref().is_none_or(|it| it.has_row(row))
        };
        Part::all(prompts, calls).filter(is_shown).collect()
    }

    pub fn is_folded(&self, step: u64) -> bool {
        self.folded.contains(&step)
    }

    /// Whether unfolding the step shows anything.
    pub fn is_foldable(&self, tree: &Tree, step: u64) -> bool {
        let is_routine_shown = self.shows_routine || self.selection.is_some();
        tree.has(step, mark::HOLDS_STEPS) || (is_routine_shown && tree.child(step, Direction::Forward).is_some())
    }

    /// Folds the focused step, or if there is nothing to fold, goes to the one above.
    pub fn fold(&mut self, tree: &Tree) {
        if !(self.is_foldable(tree, self.focus) && self.folded.insert(self.focus))
            && let Some(parent) = tree.parent(self.focus)
        {
            self.set_focus(tree, parent);
        }
    }

    /// Unfolds the focused step, and returns whether it was folded.
    pub fn unfold(&mut self) -> bool {
        self.folded.remove(&self.focus)
    }

    pub fn unfold_all(&mut self) {
        self.folded.clear();
    }

    fn is_shown(&self, tree: &Tree, step: u64) -> bool {
        let is_wanted = match &self.selection {
            Some(selection) => selection.shows(step),
            None => self.shows_routine || !tree.has(step, mark::ROUTINE),
        };
        is_wanted || self.path.get(tree.depth(step)) == Some(&step)
    }

    /// Finds the first shown step among `first` and its siblings. A hidden step never has a shown descendant.
    fn shown_from(&self, tree: &Tree, first: Option<u64>, direction: Direction) -> Option<u64> {
        std::iter::successors(first, |step| tree.sibling(*step, direction)).find(|step| self.is_shown(tree, *step))
    }

    fn shown_child(&self, tree: &Tree, step: u64, direction: Direction) -> Option<u64> {
        self.shown_from(tree, tree.child(step, direction).filter(|_| !self.is_folded(step)), direction)
    }

    fn last_within(&self, tree: &Tree, step: u64) -> u64 {
        std::iter::successors(Some(step), |step| self.shown_child(tree, *step, Direction::Back)).last().unwrap_or(step)
    }

    /// Returns the shown steps after or before a step, nearest first.
    pub fn walk<'a>(&'a self, tree: &'a Tree, from: u64, direction: Direction) -> impl Iterator<Item = u64> + 'a {
        let beside = move |step| self.shown_from(tree, tree.sibling(step, direction), direction);
        let mut at = from;
        std::iter::from_fn(move || {
            at = match direction {
                Direction::Forward => self
                    .shown_child(tree, at, direction)
                    .or_else(|| std::iter::once(at).chain(tree.ancestors(at)).find_map(beside)),
                Direction::Back => {
                    beside(at).map(|sibling| self.last_within(tree, sibling)).or_else(|| tree.parent(at))
                }
            }?;
            Some(at)
        })
    }

    /// Moves the focus by some rows.
    pub fn advance(&mut self, tree: &Tree, labels: &Labels, direction: Direction, rows: usize) {
        let in_order = |step| {
            let mut parts = self.parts(labels, step);
            if direction == Direction::Back {
                parts.reverse();
            }
            parts.into_iter().map(move |part| RowId { step, part })
        };
        let from = self.row();
        let own = in_order(self.focus).filter(|row| row.is_beyond(from, direction));
        let last = own.chain(self.walk(tree, self.focus, direction).flat_map(&in_order)).take(rows).last();
        if let Some(row) = last {
            self.set_row(tree, row);
        }
    }

    /// Returns the last shown step in this direction.
    pub fn edge(&self, tree: &Tree, direction: Direction) -> Option<u64> {
        match direction {
            Direction::Forward => Some(self.last_within(tree, 0)).filter(|step| *step > 0),
            Direction::Back => self.shown_child(tree, 0, Direction::Forward),
        }
    }
}

/// Returns every step once, starting next to `from` and wrapping around at the end.
pub fn wrapping_steps(steps: u64, from: u64, direction: Direction) -> impl Iterator<Item = u64> {
    let mut at = from.min(steps);
    let mut left = steps;
    std::iter::from_fn(move || {
        left = left.checked_sub(1)?;
        at = match direction {
            Direction::Forward if at == steps => 1,
            Direction::Forward => at + 1,
            Direction::Back if at <= 1 => steps,
            Direction::Back => at - 1,
        };
        Some(at)
    })
}
