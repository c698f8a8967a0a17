//! The result of an audit. Any text in it may come from the journal, so make it inert before showing it.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;
use verbatim_format::{Digest, Grants, Origin, Role, SessionId};

use super::needs::Needs;
use super::summary::Summary;

/// Whether the grants held. The variants are ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    /// Every recorded effect was within the grants, and the journal proves it.
    Held,
    /// The journal cannot prove that the grants held.
    Unproven,
    /// Something went beyond the grants.
    Violated,
    /// The journal was changed or damaged, so it cannot be audited.
    Broken,
}

impl Verdict {
    /// The name that is shown to users.
    pub fn into_str(self) -> &'static str {
        self.into()
    }
}

/// The audit of one journal.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The worst verdict of the components and of the journal as a whole.
    pub verdict: Verdict,
    /// The session's id, if the journal's start is readable.
    pub session: Option<SessionId>,
    /// Whether the session was confined, contained, observed or imported.
    pub origin: Option<Origin>,
    /// What `verify` says.
    pub integrity: verbatim_format::Verdict,
    /// Whether a trusted key signed the journal.
    pub trusted: bool,
    /// The number of steps in the journal.
    pub steps: u64,
    /// What happened, in answer to a responder's questions. It has no part in the verdict.
    pub summary: Summary,
    /// Why the journal as a whole cannot prove that the grants held.
    pub doubts: Vec<String>,
    /// One report for each declaration, in order. A fork can declare a name twice.
    pub components: Vec<ComponentReport>,
    /// Data that was read and later appeared in a request.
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

    /// The report of the component with this id.
    pub fn component(&self, id: u32) -> Option<&ComponentReport> {
        self.components.get((id as usize).checked_sub(1)?)
    }

    /// The flows that begin or end at a step.
    pub fn flows_at(&self, step: u64) -> impl Iterator<Item = &Flow> {
        self.flows.iter().filter(move |flow| flow.from.step == step || flow.to.step == step)
    }

    /// The number of refusals, including repeats and those that are not listed.
    pub fn refusals(&self) -> u64 {
        self.components.iter().map(|component| component.refusals.count).sum()
    }
}

/// The audit of one declared component.
#[derive(Clone, Debug, Serialize)]
pub struct ComponentReport {
    /// Its id in the journal, counted from 1.
    pub id: u32,
    /// Its declared name.
    pub name: String,
    /// Whether it is a harness, a tool, a process or a server.
    pub role: Role,
    /// Whether it was confined, contained, observed or imported.
    pub origin: Origin,
    /// The digest of its code, if the journal has one.
    pub digest: Option<Digest>,
    /// A fork repeats this declaration from its parent, for the steps that it inherits.
    pub inherited: bool,
    /// Whether its grants held.
    pub verdict: Verdict,
    /// The grants that it was judged against. None if it was neither confined nor contained.
    pub grants: Option<Grants>,
    /// How many times it was run or called.
    pub calls: u64,
    /// What it could reach, one entry a grant.
    pub reach: Vec<GrantUsage>,
    /// What a contained process had besides its grants.
    #[serde(skip_serializing_if = "Given::is_empty")]
    pub given: Given,
    /// For a harness or a contained agent, the ids of the tools whose grants it can use by calling them.
    pub through_tools: Vec<u32>,
    /// What it did reach. For an unconfined component, this is what its tool calls named.
    pub used: Listing<Use>,
    /// The programs that a contained process started, as it asked for them.
    #[serde(skip_serializing_if = "Listing::is_empty")]
    pub programs: Listing<Use>,
    /// What it did beyond its grants.
    pub violations: Listing<Finding>,
    /// Findings that prevent `held` without showing a violation.
    pub doubts: Listing<Finding>,
    /// What it attempted and the host refused.
    pub refusals: Listing<Finding>,
    /// Instances and requests that were stopped at a limit or interrupted.
    pub stops: Listing<Finding>,
    /// Tools that ran at the model's provider, where no grant applies.
    pub provider_tools: Listing<Finding>,
    /// What is masked in the journal of a contained process's requests, sent or refused.
    #[serde(skip_serializing_if = "Listing::is_empty")]
    pub unseen: Listing<Finding>,
    #[serde(skip)]
    pub(super) needs: Needs,
}

impl ComponentReport {
    /// What it had reached by the end of a step. The counts are those of the whole session.
    pub fn used_by(&self, step: u64) -> impl Iterator<Item = &Use> {
        self.used.items.iter().take_while(move |used| used.first_step <= step)
    }

    /// The grants that no step used.
    pub fn unused(&self) -> impl Iterator<Item = &GrantUsage> {
        self.reach.iter().filter(|reach| reach.count == 0)
    }
}

/// What a sandbox held besides the grants, and what it kept back from them.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Given {
    /// The host's programs and libraries, and Verbatim's own binary, by their real paths.
    pub read_only: BTreeSet<String>,
    /// The host's harmless devices.
    pub devices: BTreeSet<String>,
    /// Where it had writable file systems of its own, which ended with it.
    pub private: BTreeSet<String>,
    /// The names of the variables that every process is given.
    pub variables: BTreeSet<String>,
    /// The real paths in its folders that had to be hidden.
    pub hidden: BTreeSet<String>,
    /// The real paths in its writable folders that had to stay read-only.
    pub protected: BTreeSet<String>,
}

impl Given {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A list of bounded length, in which repeats share one item.
#[derive(Clone, Debug, Serialize)]
pub struct Listing<T> {
    /// The total number of occurrences.
    pub count: u64,
    /// Occurrences that came after the list was full.
    pub unlisted: u64,
    /// The distinct items, in the order of their first steps.
    pub items: Vec<T>,
}

impl<T> Listing<T> {
    fn is_empty(&self) -> bool {
        self.count == 0
    }
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self { count: 0, unlisted: 0, items: Vec::new() }
    }
}

/// The key of a spec that a grant comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum GrantKind {
    /// An entry of `folders`.
    Folder,
    /// An entry of `hosts`.
    Host,
    /// An entry of `local`.
    Local,
    /// An entry of `secrets`.
    Secret,
    /// An entry of `stores`.
    Store,
    /// An entry of `env`.
    Env,
    /// The `[model]` table.
    Model,
    /// A process's `home = "kept"`.
    Home,
}

/// One grant, and how much it was used.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GrantUsage {
    /// What it grants.
    pub kind: GrantKind,
    /// A description, such as `folder /notes, read-only (/srv/notes)`.
    pub grant: String,
    /// The first step that used it, if any did.
    pub first_step: Option<u64>,
    /// How many times it was used.
    pub count: u64,
}

/// The way in which a component used something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Access {
    /// It read a file or folder.
    Read,
    /// It changed a file or folder.
    Write,
    /// It sent an HTTP request.
    Request,
    /// It had a secret put into a request.
    Secret,
    /// It read from a store.
    #[strum(serialize = "store read")]
    StoreRead,
    /// It changed a store.
    #[strum(serialize = "store write")]
    StoreWrite,
    /// It was given an environment variable.
    Env,
    /// It called a model.
    Model,
    /// It called a tool.
    Tool,
    /// It started a program.
    Program,
}

impl Access {
    /// The name that is shown to users.
    pub fn into_str(self) -> &'static str {
        self.into()
    }
}

/// Something that a component reached.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Use {
    /// How it was used.
    pub access: Access,
    /// A real path, `METHOD url` without the query, or a name.
    pub target: String,
    /// The first step that used it in this way.
    pub first_step: u64,
    /// How many times it was used in this way.
    pub count: u64,
}

/// A violation, doubt, refusal or other event that the audit lists.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    /// The first step with this finding. None if it is about the component as a whole.
    pub first_step: Option<u64>,
    /// How many times it was found.
    pub count: u64,
    /// What the step acted on. It may be empty.
    pub target: String,
    /// Why it is listed.
    pub reason: String,
}

/// The form in which data appeared in a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Encoding {
    /// It was unchanged.
    #[strum(serialize = "as is")]
    Plain,
    /// It was percent-encoded.
    #[strum(serialize = "URL-encoded")]
    Url,
    /// It was in either alphabet of base64.
    #[strum(serialize = "in base64")]
    Base64,
}

impl Encoding {
    /// The name that is shown to users.
    pub fn into_str(self) -> &'static str {
        self.into()
    }
}

/// Bytes that were read at one step and are in a later request. This is a heuristic, and changes no verdict.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Flow {
    /// The step that read the data.
    pub from: FlowEnd,
    /// The request that held it.
    pub to: FlowEnd,
    /// Its form in the request.
    pub encoding: Encoding,
    /// The request was refused, so the data did not leave.
    pub refused: bool,
}

/// The source or the destination of a flow.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FlowEnd {
    /// The step's number.
    pub step: u64,
    /// The name of the component that took the step.
    pub component: String,
    /// The file, store or URL.
    pub target: String,
}

/// What the audit concluded about one step. The variants are ordered from least to most serious.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Decision {
    /// The grants allow the step.
    Allowed,
    /// The host refused the step.
    Refused,
    /// The journal does not show whether the step stayed within the grants.
    Unproven,
    /// The step went beyond the grants.
    Violated,
}

impl Decision {
    /// The name that is shown to users.
    pub fn into_str(self) -> &'static str {
        self.into()
    }
}

/// The decision about one step, with its reason.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ruling {
    /// What the audit concluded.
    pub decision: Decision,
    /// The grants that allowed the step, or the reason why none does.
    pub rule: String,
}

/// The ruling of every step. Few rulings differ, so each is stored once and a step takes four bytes.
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
