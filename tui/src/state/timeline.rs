//! Which steps the timeline shows, and which of them is focused.

use std::collections::HashSet;

use super::filter::Selection;
use super::tree::{Tree, mark};
use crate::keys::Way;

#[derive(Default)]
pub struct Timeline {
    /// 0 until there is a step.
    focus: u64,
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

    pub fn set_focus(&mut self, tree: &Tree, step: u64) {
        self.path = tree.ancestors(step).collect();
        self.path.iter().for_each(|ancestor| _ = self.folded.remove(ancestor));
        self.path.push(step);
        self.focus = step;
    }

    pub fn is_folded(&self, step: u64) -> bool {
        self.folded.contains(&step)
    }

    /// Whether unfolding the step shows anything.
    pub fn is_foldable(&self, tree: &Tree, step: u64) -> bool {
        let is_routine_shown = self.shows_routine || self.selection.is_some();
        tree.has(step, mark::HOLDS_STEPS) || (is_routine_shown && tree.child(step, Way::Forward).is_some())
    }

    /// Folds the focused step, or if there is nothing to fold, goes to the one above.
    pub fn fold(&mut self, tree: &Tree) {
        if !(self.is_foldable(tree, self.focus) && self.folded.insert(self.focus))
            && let Some(parent) = tree.parent(self.focus)
        {
            self.set_focus(tree, parent);
        }
    }

    /// False if it was not folded.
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

    /// A hidden step has none beneath it that is shown, so only siblings need looking at.
    fn shown_from(&self, tree: &Tree, first: Option<u64>, way: Way) -> Option<u64> {
        std::iter::successors(first, |step| tree.sibling(*step, way)).find(|step| self.is_shown(tree, *step))
    }

    fn shown_child(&self, tree: &Tree, step: u64, way: Way) -> Option<u64> {
        self.shown_from(tree, tree.child(step, way).filter(|_| !self.is_folded(step)), way)
    }

    fn last_within(&self, tree: &Tree, step: u64) -> u64 {
        std::iter::successors(Some(step), |step| self.shown_child(tree, *step, Way::Back)).last().unwrap_or(step)
    }

    /// The rows after or before a step's, nearest first.
    pub fn walk<'a>(&'a self, tree: &'a Tree, from: u64, way: Way) -> impl Iterator<Item = u64> + 'a {
        let beside = move |step| self.shown_from(tree, tree.sibling(step, way), way);
        let mut at = from;
        std::iter::from_fn(move || {
            at = match way {
                Way::Forward => self
                    .shown_child(tree, at, way)
                    .or_else(|| std::iter::once(at).chain(tree.ancestors(at)).find_map(beside)),
                Way::Back => beside(at).map(|sibling| self.last_within(tree, sibling)).or_else(|| tree.parent(at)),
            }?;
            Some(at)
        })
    }

    pub fn advance(&mut self, tree: &Tree, way: Way, rows: usize) {
        if let Some(step) = self.walk(tree, self.focus, way).take(rows).last() {
            self.set_focus(tree, step);
        }
    }

    /// The last row going this way.
    pub fn edge(&self, tree: &Tree, way: Way) -> Option<u64> {
        match way {
            Way::Forward => Some(self.last_within(tree, 0)).filter(|step| *step > 0),
            Way::Back => self.shown_child(tree, 0, Way::Forward),
        }
    }
}

/// Every step once, beginning beside `from` and going round the end.
pub fn round(steps: u64, from: u64, way: Way) -> impl Iterator<Item = u64> {
    let (mut at, mut left) = (from.min(steps), steps);
    std::iter::from_fn(move || {
        left = left.checked_sub(1)?;
        at = match way {
            Way::Forward if at == steps => 1,
            Way::Forward => at + 1,
            Way::Back if at <= 1 => steps,
            Way::Back => at - 1,
        };
        Some(at)
    })
}
