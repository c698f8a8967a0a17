//! Tools that ran inside an outside process. The only trace of them is what that process told the model.

use std::collections::BTreeMap;

use serde::Serialize;
use verbatim_format::{Kind, ReadError, Status};
use verbatim_providers::{Block, ToolResult};

use super::agents::{self, Permission};
use super::calls::Position;
use super::conversation_index::{Novelty, Section, blocks_of};
use super::description::serialize_outcome;
use super::mend::ERASED;
use super::{Arguments, View};

/// A tool call that appears only inside model traffic. It is listed under the step whose reply asked for it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ReportedCall {
    /// Always `tool`.
    pub kind: Kind,
    /// Always true: this is the agent's word, and nothing that Verbatim saw happen.
    pub reported: bool,
    /// The identifier that the model gave the call.
    pub id: String,
    /// The name of the tool. It is empty if only the result was recorded.
    pub target: String,
    /// The arguments that the model wrote.
    pub arguments: Arguments,
    /// The outcome, which is unknown if no result was ever sent to the model, or an erasure has cut it. It is `denied`
    /// if the person or the agent's own rules turned the call down.
    #[serde(serialize_with = "serialize_outcome")]
    pub outcome: Option<Status>,
    /// What the person answered when the agent asked whether it may make the call, if the traffic shows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permission: Option<Permission>,
    /// The result that was sent to the model.
    pub result: Option<String>,
    /// The step whose request first held the result.
    pub result_step: Option<u64>,
}

/// An erasure may have taken the flag that marks an error, or joined two results, so only a refusal is still told.
pub(super) fn outcome_of(arguments: &str, result: &ToolResult) -> (Option<Status>, Option<Permission>) {
    let (outcome, permission) = agents::outcome_of_call(arguments, &result.content, result.is_error);
    (Some(outcome).filter(|outcome| *outcome == Status::Denied || !result.content.contains(ERASED)), permission)
}

impl ReportedCall {
    fn new(id: &str, tool: &str, arguments: &str, result: Option<(u64, &ToolResult)>) -> Self {
        let (outcome, permission) = result.map(|(_, result)| outcome_of(arguments, result)).unwrap_or_default();
        Self {
            kind: Kind::Tool,
            reported: true,
            id: id.into(),
            target: tool.into(),
            arguments: Arguments::of(arguments),
            outcome,
            permission,
            result: result.map(|(_, result)| result.content.clone()),
            result_step: result.map(|(step, _)| step),
        }
    }
}

impl View<'_> {
    /// The reported calls of an outside process's model step. This reads ahead until each call's result is found.
    pub fn reported_calls(&mut self, number: u64) -> Result<Vec<ReportedCall>, ReadError> {
        let outline = self.journal.outline(number).ok_or(ReadError::NoStep(number))?;
        if outline.kind != Kind::Exchange || self.kind(&outline)? != Kind::Model {
            return Ok(Vec::new());
        }
        let own = (number, 0)..(number + 1, 0);
        self.scan_to(number, |calls| calls.states.range(own.clone()).any(|(_, state)| state.is_waiting()))?;
        let mut calls = self.results_of_unrecorded_calls(number)?;
        let states: Vec<_> = self.conversations.calls.states.range(own).map(|(_, state)| *state).collect();
        let results = self.results_at(states.iter().filter_map(|state| state.result))?;
        let answer = self.answer(&self.journal.step(number)?)?;
        for (call, state) in answer.reply.tool_calls().into_iter().zip(states) {
            if state.own_step.is_none() {
                let result = state.result.and_then(|position| Some((position.0, results.get(&position)?)));
                calls.push(ReportedCall::new(&call.id, &call.name, &call.arguments, result));
            }
        }
        Ok(calls)
    }

    fn results_of_unrecorded_calls(&mut self, number: u64) -> Result<Vec<ReportedCall>, ReadError> {
        let mut novelties = self.novelties(number)?;
        novelties.retain(|(_, novelty)| matches!(novelty, Novelty::Result { call: None }));
        let request = if novelties.is_empty() { None } else { self.request_parts(number)? };
        let blocks = request.as_deref().map(blocks_of).unwrap_or_default();
        let calls = novelties.into_iter().filter_map(|(position, _)| match blocks.get(position)? {
            (Section::New, _, Block::ToolResult(result)) => {
                Some(ReportedCall::new(&result.id, "", "null", Some((number, result))))
            }
            _ => None,
        });
        Ok(calls.collect())
    }

    fn results_at(
        &mut self,
        positions: impl Iterator<Item = Position>,
    ) -> Result<BTreeMap<Position, ToolResult>, ReadError> {
        let mut by_step: BTreeMap<u64, Vec<usize>> = BTreeMap::new();
        positions.for_each(|(step, position)| by_step.entry(step).or_default().push(position));
        let mut results = BTreeMap::new();
        for (step, positions) in by_step {
            let Some(request) = self.request_parts(step)? else { continue };
            let blocks = blocks_of(&request);
            for position in positions {
                if let Some((_, _, Block::ToolResult(result))) = blocks.get(position) {
                    results.insert((step, position), result.clone());
                }
            }
        }
        Ok(results)
    }
}
