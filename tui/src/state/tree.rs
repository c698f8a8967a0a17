//! The timeline's tree, in eighteen bytes a step. It follows the journal's tree, except that a model call opens a turn
//! and the steps after it become its children. So do the programs that a running agent starts during the turn.
//! A subagent's first model call opens a branch, beneath the step that started the subagent.

use std::collections::HashMap;

use verbatim_format::{Kind, Outline, Status};
use verbatim_inspect::view::Branch;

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
    pub const MODEL: u8 = 128;
}

/// What the tree needs to know of a step.
pub struct TreeEntry {
    pub outline: Outline,
    /// The kind that is displayed, which may differ from the outline's.
    pub kind: Kind,
    pub is_routine: bool,
}

/// Where a step stands among the turns.
pub enum Placement {
    Model(Branch),
    /// The user speaks, which ends the open turn.
    BetweenTurns,
    InTurn,
}

/// What a model step opens.
pub enum Heading<'a> {
    Turn(usize),
    Subagent(&'a str),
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
    /// The name of each subagent, by its first model step.
    subagents: HashMap<u32, String>,
    /// The first model step of each subagent, by its first step of any kind.
    branches: HashMap<u64, u32>,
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
            subagents: HashMap::new(),
            branches: HashMap::new(),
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

    /// Returns the step that the next step is drawn beneath, and notes any turn or branch that it opens.
    fn place(&mut self, outline: &Outline, placement: Placement) -> u32 {
        let step = self.links.len() as u32;
        let above = outline.parent.unwrap_or(0);
        let in_turn = match self.current_turns.get(&above) {
            Some(turn) => *turn,
            None if self.has(above, mark::COMMAND) => {
                self.last_turns.get(&outline.component).map_or(above as u32, |turn| (above as u32).max(*turn))
            }
            None => above as u32,
        };
        let (parent, turn) = match placement {
            Placement::InTurn | Placement::Model(Branch::Background) => return in_turn,
            Placement::BetweenTurns => {
                self.current_turns.remove(&above);
                return above as u32;
            }
            Placement::Model(Branch::Main) => {
                self.turns.push(step);
                (above as u32, step)
            }
            Placement::Model(Branch::Subagent { name, started_at, first_step }) => {
                let first = *self.branches.entry(first_step).or_insert(step);
                self.subagents.entry(first).or_insert(name);
                let starter = started_at.filter(|starter| *starter < u64::from(step)).unwrap_or(above) as u32;
                (if first == step { starter } else { first }, first)
            }
        };
        self.current_turns.insert(above, turn);
        self.last_turns.insert(outline.component, turn);
        parent
    }

    /// Adds the next step.
    pub fn push(&mut self, entry: &TreeEntry, placement: Placement) {
        let step = self.links.len() as u32;
        let mut parent = self.place(&entry.outline, placement);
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
        self.marks.push(match entry.kind {
            Kind::Command => mark::COMMAND,
            Kind::Model => mark::MODEL,
            _ => 0,
        });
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

    /// Returns the turn or branch that this step opens.
    pub fn heading(&self, step: u64) -> Option<Heading<'_>> {
        let turn = self.turns.binary_search(&(step as u32)).ok().map(|position| Heading::Turn(position + 1));
        turn.or_else(|| self.subagents.get(&(step as u32)).map(|name| Heading::Subagent(name)))
    }

    /// Returns the model step whose conversation is shown for a step. For a span that holds turns, it is the last of
    /// them. Otherwise it is the latest in the step's own turn or branch, or else the nearest turn.
    pub fn conversation_step(&self, step: u64) -> Option<u64> {
        if self.has(step, mark::MODEL) {
            return Some(step);
        }
        let children =
            std::iter::successors(self.child(step, Direction::Back), |it| self.sibling(*it, Direction::Back));
        let is_turn = |step: &u64| matches!(self.heading(*step), Some(Heading::Turn(_)));
        let mut within = children.filter(is_turn);
        let own = || {
            let first = self.ancestors(step).find(|above| self.heading(*above).is_some())?;
            let is_later_turn = |it: &u64| self.has(*it, mark::MODEL) && self.parent(*it) == Some(first);
            Some(if is_turn(&first) { first } else { (first..step).rfind(is_later_turn).unwrap_or(first) })
        };
        let nearest = || {
            let earlier = self.turns.partition_point(|turn| u64::from(*turn) < step);
            self.turns.get(earlier.saturating_sub(1)).map(|turn| u64::from(*turn))
        };
        within.next().or_else(own).or_else(nearest)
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
