//! Compares the tools that a new build offers with those that the recorded one offered.

use anyhow::Result;
use serde_json::{Map, Value, json};
use verbatim_format::{Code, Journal, Op, Step};
use verbatim_inspect::json_diff::differences;
use verbatim_providers::{Tool, parse_json};
use verbatim_recorder::component::engine::Program;
use verbatim_recorder::component::tools::Descriptions;

use super::compare::MAX_DIFFERENCES;
use super::{Divergence, DivergenceKind};

/// A tool's name has at least this many letters of its component's name and its function's.
const KEPT_LETTERS: usize = 55;

/// Whether the step shows that a list of tools was given out which the journal does not hold. A client of `serve` is given
/// one, and so is whoever calls a tool that does not exist. `verbatim call` names its one function itself.
pub(super) fn implies_a_list(journal: &Journal, step: &Step) -> Result<bool> {
    if step.answer().is_some_and(|answer| answer.has_code(Code::UnknownTool)) {
        return Ok(true);
    }
    match step.intent.parent.and_then(|parent| journal.outline(parent)) {
        Some(parent) => Ok(!crate::steps::is_instance(&parent)),
        None => Ok(parse_json(&journal.read(step.intent.call.detail)?).is_ok_and(|detail| detail["id"] != "call")),
    }
}

/// The tools of a build, each described by its signature.
pub(super) fn offered_by(component: &str, program: &Program) -> Vec<Tool> {
    program.functions.callable.iter().map(|function| function.as_tool(component, &Descriptions::default())).collect()
}

/// The tools of this component in the list that a step gave, or None if it gave no list.
pub(super) fn recorded_in(journal: &Journal, step: &Step, component: &str) -> Result<Option<Vec<Tool>>> {
    let Some(answer) = step.answer().filter(|answer| step.intent.call.op == Op::ListTools && answer.is_ok()) else {
        return Ok(None);
    };
    let components = journal.components();
    let is_of = |tool: &Tool, name: &str| tool.name.starts_with(&format!("{:.KEPT_LETTERS$}", format!("{name}__")));
    let mut tools: Vec<Tool> = serde_json::from_slice(&journal.read(answer.data)?)?;
    tools.retain(|tool| {
        let mut longer = components.iter().filter(|other| other.name.len() > component.len());
        is_of(tool, component) && !longer.any(|other| is_of(tool, &other.name))
    });
    // A component that was not approved for loading is in no list.
    Ok(Some(tools).filter(|tools| !tools.is_empty()))
}

/// Fails unless the build offers the recorded tools, in their order. A description that is no signature came from the
/// spec's WIT files and not from the build, so it stays as it was.
pub(super) fn compare(step: u64, component: &str, recorded: &[Tool], program: &Program) -> Result<()> {
    let mut offered = offered_by(component, program);
    for (tool, function) in offered.iter_mut().zip(&program.functions.callable) {
        let signature_start = format!("{}(", function.label);
        let is_described = |old: &&Tool| old.name == tool.name && !is_signature(&old.description, &signature_start);
        if let Some(old) = recorded.iter().find(is_described) {
            tool.description.clone_from(&old.description);
        }
        // The build is offered as the version that made the journal would have offered it. Only 0.1.0 wrote `anyOf`.
        let earlier = function.earlier_parameters();
        let is_earlier = |old: &Tool| old.parameters == earlier || old.parameters.contains(r#""anyOf""#);
        if recorded.iter().any(|old| old.name == tool.name && is_earlier(old)) {
            tool.parameters = earlier;
        }
    }
    if offered == recorded {
        return Ok(());
    }
    let [was, is] = [recorded, &offered].map(|tools| {
        let fields = tools.iter().map(|Tool { name, description, parameters }| {
            let parameters = parse_json(parameters.as_bytes()).unwrap_or_default();
            (name.clone(), json!({"description": description, "parameters": parameters}))
        });
        Value::from(Map::from_iter(fields))
    });
    let [recorded, replayed] = [recorded, &offered].map(|tools| {
        format!("offers the tools {}", tools.iter().map(|tool| &*tool.name).collect::<Vec<_>>().join(", "))
    });
    let differences = differences(&was, &is, MAX_DIFFERENCES);
    let kind = DivergenceKind::OtherResult;
    Err(Divergence { step, component: component.into(), kind, recorded, replayed, differences, reached: step }.into())
}

/// Whether a function is exported by another interface than before, and so may be given another description.
pub(super) fn has_moved_function(old: &Program, new: &Program) -> bool {
    let mut pairs = old.functions.callable.iter().zip(&new.functions.callable);
    pairs.any(|(old, new)| old.interface != new.interface)
}

/// Whether a description is a signature that begins with `start`, and not prose that happens to.
fn is_signature(description: &str, start: &str) -> bool {
    description.starts_with(start) && !description.contains(['\n', '`']) && !description.ends_with('.')
}
