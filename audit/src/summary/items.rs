//! The commands, files and requests of a session, in bounded memory. Repeats share one item.

use std::collections::HashMap;

use verbatim_format::Status;

use super::intent::FileUse;
use super::report::{Action, Basis, DataSource, Risk};
use super::shorten::shorten_at_word;
use crate::report::Listing;
use crate::report_builder::MAX_TARGET;

/// Each list keeps this many items for each risk and for none, so that a flood of one sort cannot hide another.
const MAX_OF_A_RISK: usize = 1000;
const MAX_CALLERS: usize = 8;
const MAX_DATA_SOURCES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    /// A tool call or a command.
    Call,
    /// A program that a contained process started.
    Program,
    File(FileUse),
    Request,
    /// All calls of models at one host.
    ModelHost,
}

impl Subject {
    fn list(self) -> usize {
        match self {
            Self::Call | Self::Program => 0,
            Self::File(_) => 1,
            Self::Request | Self::ModelHost => 2,
        }
    }
}

pub(super) struct Item {
    pub subject: Subject,
    pub action: Action,
    /// Whether it has a step of its own, and is not only what a call names.
    pub is_recorded: bool,
    /// Whether it is recorded, and a call names it too.
    pub is_named: bool,
    /// Whether it was first seen while a tool was running.
    pub is_during_call: bool,
    /// The calls that name it, or during which it happened.
    pub callers: Vec<usize>,
    /// The parts of a command that are not routine.
    pub unusual: Vec<String>,
    /// Whether another item says the same, with better evidence.
    pub is_superseded: bool,
}

impl Item {
    pub fn new(subject: Subject, step: u64, action: &str, target: &str, basis: Basis) -> Self {
        let action = Action {
            step,
            call: None,
            count: 1,
            action: shorten_at_word(action, 20).into(),
            target: shorten_at_word(target, MAX_TARGET).into(),
            outcome: Status::name(None),
            risks: Vec::new(),
            basis,
            data_from: Vec::new(),
            cause: None,
            is_told_by_effects: false,
            background_host: None,
        };
        Self {
            subject,
            action,
            is_recorded: false,
            is_named: false,
            is_during_call: false,
            callers: Vec::new(),
            unusual: Vec::new(),
            is_superseded: false,
        }
    }

    pub fn has(&self, risk: Risk) -> bool {
        self.action.risks.contains(&risk)
    }

    pub fn add_risk(&mut self, risk: Risk) {
        if !self.has(risk) {
            self.action.risks.push(risk);
            self.action.risks.sort_by(|one, other| other.cmp(one));
        }
    }

    /// Of several outcomes, the one that says that the most happened is kept.
    pub fn add_outcome(&mut self, status: Option<Status>) {
        let rank = |name: &str| ["unknown", "denied", "error", "incomplete", "ok"].iter().position(|it| *it == name);
        if rank(Status::name(status)) > rank(self.action.outcome) {
            self.action.outcome = Status::name(status);
        }
        if status == Some(Status::Denied) {
            self.add_risk(Risk::Refused);
        }
    }

    pub fn add_caller(&mut self, caller: usize) {
        if self.callers.len() < MAX_CALLERS && !self.callers.contains(&caller) {
            self.callers.push(caller);
        }
    }

    /// A source whose bytes were found takes the place of one that was only named.
    pub fn add_data_source(&mut self, source: DataSource) {
        let sources = &mut self.action.data_from;
        match sources.iter().position(|known| known.source == source.source) {
            Some(known) if sources[known].encoding.is_none() && source.encoding.is_some() => sources[known] = source,
            None if sources.len() < MAX_DATA_SOURCES => sources.push(source),
            _ => {}
        }
    }

    fn key(&self) -> Key {
        let action = if matches!(self.subject, Subject::File(_)) { "" } else { &self.action.action };
        // A refusal stays apart from the same step's success, so that each leads to a step that shows it.
        let is_refused = self.is_recorded && self.has(Risk::Refused);
        (self.subject, self.is_recorded, is_refused, action.into(), self.action.target.clone())
    }
}

type Key = (Subject, bool, bool, String, String);

#[derive(Default)]
pub(super) struct Items {
    pub all: Vec<Item>,
    positions: HashMap<Key, usize>,
    sizes: HashMap<(Subject, Option<Risk>), usize>,
    unlisted: [u64; 3],
    /// Whether a risky item was left out.
    pub lacks_risky: bool,
}

impl Items {
    /// Gives the item's position, or None if there is no room for it.
    pub fn add(&mut self, item: Item) -> Option<usize> {
        let key = item.key();
        if let Some(&position) = self.positions.get(&key) {
            let known = &mut self.all[position];
            known.action.count += 1;
            known.action.basis = known.action.basis.max(item.action.basis);
            item.action.risks.iter().for_each(|risk| known.add_risk(*risk));
            return Some(position);
        }
        let risk = item.action.risks.first().copied();
        let size = self.sizes.entry((item.subject, risk)).or_default();
        if *size == MAX_OF_A_RISK {
            self.unlisted[item.subject.list()] += 1;
            self.lacks_risky |= risk.is_some();
            return None;
        }
        *size += 1;
        self.positions.insert(key, self.all.len());
        self.all.push(item);
        Some(self.all.len() - 1)
    }

    /// The position of the recorded request with this method and URL.
    pub fn request(&self, method: &str, url: &str, is_refused: bool) -> Option<usize> {
        let key = (Subject::Request, true, is_refused, method.into(), shorten_at_word(url, MAX_TARGET).into());
        self.positions.get(&key).copied()
    }

    /// Puts what Verbatim recorded in the place of what a call only named.
    pub fn supersede_named(&mut self) {
        for named in 0..self.all.len() {
            let item = &self.all[named];
            let (subject, _, _, action, target) = item.key();
            let recorded = [false, true]
                .into_iter()
                .filter(|_| !item.is_recorded && subject != Subject::Call)
                .find_map(|is_refused| {
                    self.positions.get(&(subject, true, is_refused, action.clone(), target.clone())).copied()
                });
            let Some(recorded) = recorded else { continue };
            let Ok([named, recorded]) = self.all.get_disjoint_mut([named, recorded]) else { continue };
            named.is_superseded = true;
            recorded.is_named = true;
            recorded.callers = std::mem::take(&mut named.callers);
            named.action.risks.iter().filter(|risk| **risk != Risk::Refused).for_each(|risk| recorded.add_risk(*risk));
            named.action.data_from.drain(..).for_each(|source| recorded.add_data_source(source));
        }
    }

    /// The commands, the files and the requests, each with the riskier first.
    pub fn into_listings(self) -> [Listing<Action>; 3] {
        let mut listings = self.unlisted.map(|unlisted| Listing { count: unlisted, unlisted, items: Vec::new() });
        for item in self.all.into_iter().filter(|item| !item.is_superseded) {
            let listing = &mut listings[item.subject.list()];
            listing.count += item.action.count;
            listing.items.push(item.action);
        }
        listings.iter_mut().for_each(|listing| listing.items.sort_by_key(Action::rank));
        listings
    }
}

/// A URL without the parts that differ between repeats of one request.
pub(super) fn without_query(url: &str) -> &str {
    url.split(['?', '#']).next().unwrap_or(url)
}
