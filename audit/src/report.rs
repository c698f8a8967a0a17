//! What an audit says. All text in it may come from the journal, so make it inert before showing it.

use std::collections::HashMap;

use serde::Serialize;
use verbatim_format::{Digest, Grants, Origin, Role, SessionId};

use super::needs::Needs;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Verdict {
    Held,
    Unproven,
    Violated,
    Broken,
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub verdict: Verdict,
    pub session: Option<SessionId>,
    pub origin: Option<Origin>,
    /// What `verify` says.
    pub integrity: verbatim_format::Verdict,
    pub trusted: bool,
    pub steps: u64,
    /// Why the journal as a whole cannot prove that the grants held.
    pub doubts: Vec<String>,
    /// One for each declaration, in order. A fork can declare a name twice.
    pub components: Vec<ComponentReport>,
    pub flows: Vec<Flow>,
    /// More flows were found than are listed.
    pub more_flows: bool,
    #[serde(skip)]
    pub(super) rulings: Rulings,
}

impl Report {
    /// The rule that allowed or refused a step. None for a step that no grant governs, such as reading the clock.
    pub fn ruling(&self, step: u64) -> Option<&Ruling> {
        let position = *self.rulings.of_steps.get(usize::try_from(step).ok()?)?;
        self.rulings.distinct.get((position as usize).checked_sub(1)?)
    }

    pub fn component(&self, id: u32) -> Option<&ComponentReport> {
        self.components.get((id as usize).checked_sub(1)?)
    }

    /// The flows that begin or end at a step.
    pub fn flows_at(&self, step: u64) -> impl Iterator<Item = &Flow> {
        self.flows.iter().filter(move |flow| flow.from.step == step || flow.to.step == step)
    }

    /// Counts repeats, and those that are not listed.
    pub fn refusals(&self) -> u64 {
        self.components.iter().map(|component| component.refusals.count).sum()
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct ComponentReport {
    pub id: u32,
    pub name: String,
    pub role: Role,
    pub origin: Origin,
    pub digest: Option<Digest>,
    /// A fork repeats this declaration from its parent, for the steps that it inherits.
    pub inherited: bool,
    pub verdict: Verdict,
    /// What it was judged against. None for a party that is not confined.
    pub grants: Option<Grants>,
    /// Times that it was run or called.
    pub calls: u64,
    /// What it could reach, one entry a grant.
    pub reach: Vec<Reach>,
    /// For a harness: the ids of the tools whose reach it can use by asking them.
    pub through_tools: Vec<u32>,
    /// What it did reach. For a party that is not confined, what its tool calls named.
    pub used: Listing<Use>,
    pub violations: Listing<Finding>,
    /// What keeps it from `held`, short of a violation.
    pub doubts: Listing<Finding>,
    pub refusals: Listing<Finding>,
    /// Instances and requests that were stopped at a limit or interrupted.
    pub stops: Listing<Finding>,
    /// Tools that ran at the model's provider, where no grant applies.
    pub provider_tools: Listing<Finding>,
    #[serde(skip)]
    pub(super) needs: Needs,
}

impl ComponentReport {
    /// What it had reached by the end of a step. The counts are those of the whole session.
    pub fn used_by(&self, step: u64) -> impl Iterator<Item = &Use> {
        self.used.items.iter().take_while(move |used| used.first_step <= step)
    }

    pub fn unused(&self) -> impl Iterator<Item = &Reach> {
        self.reach.iter().filter(|reach| reach.count == 0)
    }
}

/// Repeats are one item. Items are in order of their first step.
#[derive(Clone, Debug, Serialize)]
pub struct Listing<T> {
    /// Occurrences in all.
    pub count: u64,
    /// Occurrences that came after the list was full.
    pub unlisted: u64,
    pub items: Vec<T>,
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self { count: 0, unlisted: 0, items: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum GrantKind {
    Folder,
    Host,
    Local,
    Secret,
    Store,
    Env,
    Model,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Reach {
    pub kind: GrantKind,
    /// Such as `folder /notes, read-only (/srv/notes)`.
    pub grant: String,
    pub first_step: Option<u64>,
    /// Steps that used it.
    pub count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Access {
    Read,
    Write,
    Request,
    Secret,
    #[strum(serialize = "store read")]
    StoreRead,
    #[strum(serialize = "store write")]
    StoreWrite,
    Env,
    Model,
    Tool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Use {
    pub access: Access,
    /// A real path, `METHOD url` without the query, or a name.
    pub target: String,
    pub first_step: u64,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    /// None if it is about the component as a whole.
    pub first_step: Option<u64>,
    pub count: u64,
    pub target: String,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Encoding {
    #[strum(serialize = "as is")]
    Plain,
    #[strum(serialize = "URL-encoded")]
    Url,
    #[strum(serialize = "in base64")]
    Base64,
}

/// Bytes that were read at one step and are in a later request. This is a heuristic, and changes no verdict.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Flow {
    pub from: FlowEnd,
    pub to: FlowEnd,
    pub encoding: Encoding,
    /// The request was refused, so the data did not leave.
    pub refused: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FlowEnd {
    pub step: u64,
    pub component: String,
    pub target: String,
}

/// From least to most worth telling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Decision {
    Allowed,
    Refused,
    Unproven,
    Violated,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ruling {
    pub decision: Decision,
    /// The grants that allowed the step, or the reason why none does.
    pub rule: String,
}

/// Four bytes a step, since few rulings differ.
#[derive(Clone, Debug, Default)]
pub(super) struct Rulings {
    distinct: Vec<Ruling>,
    positions: HashMap<Ruling, u32>,
    /// Positions in `distinct`, counted from 1.
    of_steps: Vec<u32>,
}

impl Rulings {
    pub fn set(&mut self, step: u64, ruling: Ruling) {
        let position = *self.positions.entry(ruling).or_insert_with_key(|ruling| {
            self.distinct.push(ruling.clone());
            self.distinct.len() as u32
        });
        let step = step as usize;
        self.of_steps.resize(self.of_steps.len().max(step + 1), 0);
        let earlier = (self.of_steps[step] as usize).checked_sub(1).map(|earlier| self.distinct[earlier].decision);
        if earlier < Some(self.distinct[position as usize - 1].decision) {
            self.of_steps[step] = position;
        }
    }
}
