//! The timeline's tree, in eighteen bytes a step. It follows the journal's tree, except that a model call opens a turn
//! and the steps after it become its children. So do the programs that a running agent starts during the turn.

use std::collections::HashMap;

use verbatim_format::{Kind, Outline, Status};

use crate::keys::Direction;

/// Deeper steps are drawn beside their parents, which bounds every walk upwards.
const MAX_DEPTH: u8 = 24;

pub mod mark {
    pub const ROUTINE: u8 = 1;
    pub const FAILED: u8 = 2;
    pub const REFUSED: u8 = 4;
    pub const OPEN: u8 = 8;
    /// A refusal lies somewhere beneath.
    pub const HOLDS_REFUSAL: u8 = 16;
    /// A step beneath it is not routine.
    pub const HOLDS_STEPS: u8 = 32;
    pub const COMMAND: u8 = 64;
}

/// What the tree needs to know of a step.
pub struct TreeEntry {
    pub outline: Outline,
    /// The kind that is displayed, which may differ from the outline's.
    pub kind: Kind,
    pub is_routine: bool,
}

/// A step's neighbours. Step 0 is the root, and as a child or sibling it means that there is none.
#[derive(Clone, Copy, Default)]
struct Links {
    parent: u32,
    first_child: u32,
    next: u32,
    /// The previous sibling. A first child points to the last child instead.
    previous: u32,
}

pub struct Tree {
    links: Vec<Links>,
    depths: Vec<u8>,
    marks: Vec<u8>,
    turns: Vec<u32>,
    /// The turn that is open under each parent step of the journal.
    current_turns: HashMap<u64, u32>,
    /// The newest turn of each component.
    last_turns: HashMap<u32, u32>,
    pub routine: u64,
    pub refusals: u64,
    /// The duration of the longest call in microseconds, which a full bar stands for.
    pub longest: u64,
}

impl Default for Tree {
    fn default() -> Self {
        Self {
            links: vec![Links::default()],
            depths: vec![0],
            marks: vec![0],
            turns: Vec::new(),
            current_turns: HashMap::new(),
            last_turns: HashMap::new(),
            routine: 0,
            refusals: 0,
            longest: 0,
        }
    }
}

/// Whether a step's duration is only that of the calls within it, or of waiting for a person.
pub fn is_span(kind: Kind) -> bool {
    matches!(kind, Kind::Run | Kind::Process | Kind::Command | Kind::User)
}

fn some(step: u32) -> Option<u64> {
    (step > 0).then_some(step.into())
}

impl Tree {
    pub fn steps(&self) -> u64 {
        self.links.len() as u64 - 1
    }

    /// Adds the next step. `ends_turn` is for a step at which the user speaks.
    pub fn push(&mut self, entry: &TreeEntry, ends_turn: bool) {
        let step = self.links.len() as u32;
        let above = entry.outline.parent.unwrap_or(0);
        let mut parent = above as u32;
        if entry.kind == Kind::Model {
            self.turns.push(step);
            self.current_turns.insert(above, step);
            self.last_turns.insert(entry.outline.component, step);
        } else if ends_turn {
            self.current_turns.remove(&above);
        } else if let Some(turn) = self.current_turns.get(&above) {
            parent = *turn;
        } else if self.has(above, mark::COMMAND) {
            parent = parent.max(self.last_turns.get(&entry.outline.component).copied().unwrap_or(0));
        }
        if self.depths[parent as usize] >= MAX_DEPTH {
            parent = self.links[parent as usize].parent;
        }
        let mut links = Links { parent, previous: step, ..Links::default() };
        match self.links[parent as usize].first_child as usize {
            0 => self.links[parent as usize].first_child = step,
            first => {
                links.previous = std::mem::replace(&mut self.links[first].previous, step);
                self.links[links.previous as usize].next = step;
            }
        }
        self.links.push(links);
        self.depths.push(self.depths[parent as usize] + 1);
        self.marks.push(if entry.kind == Kind::Command { mark::COMMAND } else { 0 });
        self.set_routine(parent.into(), false);
        self.update(entry);
    }

    fn set_routine(&mut self, step: u64, is_routine: bool) {
        self.routine = self.routine + u64::from(is_routine) - u64::from(self.has(step, mark::ROUTINE));
        let marks = &mut self.marks[step as usize];
        *marks = *marks & !mark::ROUTINE | if is_routine { mark::ROUTINE } else { 0 };
    }

    /// Updates a step's marks. It is called for a new step, and again when its outcome arrives.
    pub fn update(&mut self, entry: &TreeEntry) {
        let Outline { step, status, began, ended, .. } = entry.outline;
        let is_routine =
            entry.is_routine && status != Some(Status::Denied) && self.child(step, Direction::Forward).is_none();
        self.set_routine(step, is_routine);
        self.marks[step as usize] &= !mark::OPEN;
        self.marks[step as usize] |= match status {
            Some(Status::Ok) => 0,
            Some(Status::Error | Status::Incomplete) => mark::FAILED,
            Some(Status::Denied) => mark::REFUSED,
            None => mark::OPEN,
        };
        if !is_routine && status.is_some() {
            self.marks[self.links[step as usize].parent as usize] |= mark::HOLDS_STEPS;
        }
        if status == Some(Status::Denied) {
            self.refusals += u64::from(entry.kind != Kind::Approval);
            for ancestor in self.ancestors(step).collect::<Vec<_>>() {
                self.marks[ancestor as usize] |= mark::HOLDS_REFUSAL;
            }
        }
        if !is_span(entry.kind) {
            self.longest = self.longest.max(ended.unwrap_or(0).saturating_sub(began));
        }
    }

    pub fn has(&self, step: u64, marks: u8) -> bool {
        self.marks.get(step as usize).is_some_and(|held| held & marks != 0)
    }

    /// Returns a step's depth, which is 0 at the top level.
    pub fn depth(&self, step: u64) -> usize {
        usize::from(self.depths[step as usize]) - 1
    }

    /// The number of the turn that this step opens.
    pub fn turn(&self, step: u64) -> Option<usize> {
        self.turns.binary_search(&(step as u32)).ok().map(|position| position + 1)
    }

    pub fn parent(&self, step: u64) -> Option<u64> {
        some(self.links.get(step as usize)?.parent)
    }

    pub fn ancestors(&self, step: u64) -> impl Iterator<Item = u64> {
        std::iter::successors(self.parent(step), |step| self.parent(*step))
    }

    /// Returns the first child, or the last when going back.
    pub fn child(&self, step: u64, direction: Direction) -> Option<u64> {
        let first = some(self.links[step as usize].first_child)?;
        if direction == Direction::Forward { Some(first) } else { some(self.links[first as usize].previous) }
    }

    pub fn sibling(&self, step: u64, direction: Direction) -> Option<u64> {
        let links = self.links[step as usize];
        some(if direction == Direction::Forward { links.next } else { links.previous })
            .filter(|other| direction == Direction::Forward || *other < step)
    }
}
