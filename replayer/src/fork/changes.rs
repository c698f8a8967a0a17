//! How the spec of a fork differs from what its parent's harness was given, and whether the model was sent the difference.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Map, Value};
use verbatim_format::text::inert_line;
use verbatim_format::{Body, Journal, Kind, ModelGrant, Op, ReadError};
use verbatim_providers::{Block, Request, Tool};
use verbatim_recorder::Session;

use super::Plan;
use crate::component::effects_of;

/// What the `[harness]` table of a spec passes to the harness.
#[derive(Deserialize)]
struct Settings {
    system: Option<String>,
    max_steps: Option<u64>,
    options: Option<Map<String, Value>>,
}

/// A difference that reaches the model only if the harness sends it.
enum Change {
    System { old: String, new: String },
    Option { name: String, was_set: bool, new: Option<Value> },
    Tool { name: String, was_offered: bool, new: Option<Tool> },
}

fn how(was_there: bool, is_there: bool) -> &'static str {
    match (was_there, is_there) {
        (false, _) => "added",
        (true, true) => "changed",
        (true, false) => "removed",
    }
}

impl Change {
    fn describe(&self) -> String {
        match self {
            Self::System { old, new } => format!("the system prompt is {}", how(!old.is_empty(), !new.is_empty())),
            Self::Option { name, was_set, new } => {
                format!("the option `{}` is {}", inert_line(name), how(*was_set, new.is_some()))
            }
            Self::Tool { name, was_offered, new } => {
                format!("the tool `{}` is {}", inert_line(name), how(*was_offered, new.is_some()))
            }
        }
    }

    fn shows_in(&self, request: &Request) -> bool {
        let blocks = || request.messages.iter().flat_map(|message| &message.blocks);
        let has = |prompt: &str| blocks().any(|block| matches!(block, Block::Text(text) if text.contains(prompt)));
        match self {
            Self::System { old, new } if new.is_empty() => !has(old),
            Self::System { new, .. } => has(new),
            Self::Option { name, new, .. } => {
                serde_json::from_str::<Value>(&request.options).unwrap_or_default().get(name) == new.as_ref()
            }
            Self::Tool { name, new, .. } => request.tools.iter().find(|tool| tool.name == *name) == new.as_ref(),
        }
    }
}

/// The entries in which two maps differ, each with whether the old map has it, and its new value.
fn changed_entries<T: PartialEq + Clone>(
    old: &BTreeMap<String, T>,
    new: &BTreeMap<String, T>,
) -> Vec<(String, bool, Option<T>)> {
    let names: BTreeSet<_> = old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)).collect();
    names.into_iter().map(|name| (name.clone(), old.contains_key(name), new.get(name).cloned())).collect()
}

fn read_unless_erased(journal: &Journal, body: Body) -> Result<Option<Vec<u8>>> {
    match journal.read(body) {
        Err(ReadError::Erased) => Ok(None),
        read => Ok(Some(read?)),
    }
}

/// The first list of tools that the parent's harness was given.
fn recorded_tools(plan: &Plan) -> Result<Option<Vec<Tool>>> {
    let journal = &plan.journal;
    let is_setup =
        |step: &u64| plan.is_settled(*step) && journal.outline(*step).is_some_and(|it| it.kind == Kind::Setup);
    for number in effects_of(journal, plan.root.intent.step).filter(is_setup) {
        let step = journal.step(number)?;
        if let Some(answer) = step.answer().filter(|answer| step.intent.call.op == Op::ListTools && answer.is_ok()) {
            let list = read_unless_erased(journal, answer.data)?;
            return Ok(list.map(|list| serde_json::from_slice(&list)).transpose()?);
        }
    }
    Ok(None)
}

fn describe_model(old: Option<&ModelGrant>, new: Option<&ModelGrant>) -> Option<String> {
    match (old, new) {
        _ if old == new => None,
        (Some(old), Some(new)) if old.name != new.name => {
            Some(format!("the model is `{}`, and was `{}`", inert_line(&new.name), inert_line(&old.name)))
        }
        _ => Some(format!("[model] is {}", how(old.is_some(), new.is_some()))),
    }
}

#[derive(Default)]
pub(super) struct SpecChanges {
    for_model: Vec<Change>,
    /// The differences that cannot be seen in a request, as they are shown.
    others: Vec<String>,
    /// The differences in the tools that a resumed harness is not told of, as they are shown.
    withheld: Vec<String>,
    /// The positions in `for_model` that no live request has shown. It is None until there has been such a request.
    unsent: Mutex<Option<Vec<usize>>>,
}

impl SpecChanges {
    pub fn find(plan: &Plan, session: &Session) -> Result<Self> {
        let mut changes = Self::default();
        let Some(harness) = session.workload().harness.as_ref().filter(|_| plan.is_run()) else { return Ok(changes) };
        let journal = &plan.journal;
        let recorded = journal.component(plan.root.intent.component).context("a step's component is not declared")?;
        let old_model = journal.read_grants(&recorded)?.and_then(|grants| grants.model);
        changes.others.extend(describe_model(old_model.as_ref(), harness.declared.model.as_ref()));
        match read_unless_erased(journal, plan.root.intent.call.data)? {
            Some(old) => {
                changes.compare_settings(serde_json::from_slice(&old)?, serde_json::from_str(session.settings())?)
            }
            None => changes.others.push("[harness] may differ, since the recorded settings are erased".into()),
        }
        if let Some(old) = recorded_tools(plan)? {
            let by_name = |tools: Vec<Tool>| tools.into_iter().map(|tool| (tool.name.clone(), tool)).collect();
            let entries = changed_entries(&by_name(old), &by_name(session.tools()));
            let tools = entries.into_iter().map(|(name, was_offered, new)| Change::Tool { name, was_offered, new });
            match plan.cut {
                Some(_) => changes.for_model.extend(tools),
                None => changes.withheld.extend(tools.map(|change| change.describe())),
            }
        }
        Ok(changes)
    }

    fn compare_settings(&mut self, old: Settings, new: Settings) {
        if old.max_steps != new.max_steps {
            self.others.push(format!("`max_steps` is {}", how(old.max_steps.is_some(), new.max_steps.is_some())));
        }
        let [old_options, new_options] = [old.options, new.options].map(|all| all.into_iter().flatten().collect());
        let [old, new] = [old.system, new.system].map(Option::unwrap_or_default);
        if old != new {
            self.for_model.push(Change::System { old, new });
        }
        let entries = changed_entries(&old_options, &new_options);
        self.for_model.extend(entries.into_iter().map(|(name, was_set, new)| Change::Option { name, was_set, new }));
    }

    /// Whether the harness has a reason to ask the model with other settings than it did in the parent.
    pub fn affect_requests(&self) -> bool {
        !self.for_model.is_empty()
    }

    /// Whether the harness is to get this session's tools in place of a recorded list.
    pub fn affect_tools(&self) -> bool {
        self.for_model.iter().any(|change| matches!(change, Change::Tool { .. }))
    }

    /// Notes a request that the harness makes live.
    pub fn observe(&self, request: &[u8]) -> Result<()> {
        let mut unsent = self.unsent.lock().unwrap();
        let unsent = unsent.get_or_insert_with(|| (0..self.for_model.len()).collect());
        if !unsent.is_empty() {
            let request = serde_json::from_slice(request)?;
            unsent.retain(|position| !self.for_model[*position].shows_in(&request));
        }
        Ok(())
    }

    /// What to tell the user before the session starts.
    pub fn announcements(&self) -> Vec<String> {
        let all: Vec<_> = self.for_model.iter().map(Change::describe).chain(self.others.iter().cloned()).collect();
        let kept =
            "warning: a harness that has listed its tools keeps that list, and only `verbatim fork` gives it this one:";
        [list("verbatim: the live steps run with these changes from the spec:", &all), list(kept, &self.withheld)]
            .into_iter()
            .flatten()
            .collect()
    }

    /// What to tell the user at the end, if a change never reached the model.
    pub fn warning(&self) -> Option<String> {
        let Some(unsent) = self.unsent.lock().unwrap().clone() else {
            let warning = "warning: no model call was made live, so the model was sent none of the changes";
            return self.affect_requests().then(|| warning.into());
        };
        let unsent: Vec<_> = unsent.iter().map(|position| self.for_model[*position].describe()).collect();
        list("warning: the harness did not pass these changes on to the model:", &unsent)
    }
}

fn list(heading: &str, items: &[String]) -> Option<String> {
    (!items.is_empty()).then(|| format!("{heading}\n  {}", items.join("\n  ")))
}
