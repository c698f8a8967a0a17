//! Tools that ran inside an outside process. The only trace of them is what that process told the model.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Serialize;
use verbatim_format::{Digest, Kind, ReadError, Status};
use verbatim_providers::{Block, ToolResult};

use super::description::serialize_outcome;
use super::model::arguments_value;
use super::{Arguments, NewMessages, View};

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
    /// The outcome, which is unknown if no result was ever sent to the model.
    #[serde(serialize_with = "serialize_outcome")]
    pub outcome: Option<Status>,
    /// The result that was sent to the model.
    pub result: Option<String>,
    /// The step whose request first held the result.
    pub result_step: Option<u64>,
}

/// A step, and a position among the calls of its reply or the results of its request.
type CallPosition = (u64, usize);

#[derive(Clone, Copy, PartialEq)]
enum CallState {
    Waiting,
    /// The call has a step of its own.
    Recorded,
    Answered(CallPosition),
}

/// Records which result answers which call. It holds positions, and not the text of either.
#[derive(Default)]
pub(super) struct CallIndex {
    scanned: u64,
    /// Exchanges that had no outcome when they were scanned.
    unfinished: Vec<u64>,
    calls: BTreeMap<CallPosition, CallState>,
    by_id: HashMap<String, CallPosition>,
    by_arguments: HashMap<Digest, Vec<(CallPosition, String)>>,
    /// Results whose call is not in the journal.
    unmatched_results: BTreeMap<u64, Vec<usize>>,
    /// The results that were already counted, so that a request that is sent again adds nothing.
    seen: HashSet<(Digest, u64)>,
}

fn results(news: Option<NewMessages>) -> Vec<ToolResult> {
    let blocks = news.into_iter().flat_map(|news| news.messages).flat_map(|message| message.blocks);
    blocks.filter_map(|block| if let Block::ToolResult(result) = block { Some(result) } else { None }).collect()
}

fn arguments_digest(arguments: &str) -> Digest {
    let mut value = arguments_value(arguments);
    value.sort_all_objects();
    Digest::of(value.to_string().as_bytes())
}

impl View<'_> {
    fn scan_next(&mut self) -> Result<bool, ReadError> {
        let number = self.reported.scanned + 1;
        let Some(outline) = self.journal.outline(number) else { return Ok(false) };
        match (outline.kind, self.kind(&outline)?) {
            (Kind::Exchange, Kind::Model) => self.scan_exchange(number)?,
            (_, Kind::Tool) if !self.reported.by_id.is_empty() => self.scan_tool(number)?,
            _ => {}
        }
        self.reported.scanned = number;
        Ok(true)
    }

    fn scan_exchange(&mut self, number: u64) -> Result<(), ReadError> {
        let step = self.journal.step(number)?;
        let results = results(self.new_messages(&step)?);
        let reply = self.reply(&step)?.reply;
        let reported = &mut self.reported;
        reported.unfinished.extend(step.outcome.is_none().then_some(number));
        let mut is_first = HashMap::new();
        for (position, result) in results.iter().enumerate() {
            let key = (Digest::of(format!("{}\n{}", result.id, result.content).as_bytes()), step.intent.call.data.span);
            if !*is_first.entry(key).or_insert_with(|| reported.seen.insert(key)) {
                continue;
            }
            match reported.by_id.get(&result.id).and_then(|call| reported.calls.get_mut(call)) {
                Some(state @ CallState::Waiting) => *state = CallState::Answered((number, position)),
                Some(_) => {}
                None if reported.seen.insert((key.0, 0)) => {
                    reported.unmatched_results.entry(number).or_default().push(position)
                }
                None => {}
            }
        }
        for (position, call) in reply.tool_calls().into_iter().enumerate() {
            let place = (number, position);
            reported.calls.insert(place, CallState::Waiting);
            reported.by_id.insert(call.id.clone(), place);
            reported
                .by_arguments
                .entry(arguments_digest(&call.arguments))
                .or_default()
                .push((place, call.name.clone()));
        }
        Ok(())
    }

    /// Marks the call that a tool step carried out. Only the ends of the names are compared, because clients put their
    /// own prefix before a server's name for a tool.
    fn scan_tool(&mut self, number: u64) -> Result<(), ReadError> {
        let step = self.journal.step(number)?;
        let target = self.label(step.intent.call.target)?;
        let arguments = arguments_digest(&self.tool_arguments(&step)?);
        let function = target.rsplit([' ', '.']).next().unwrap_or_default();
        let CallIndex { calls, by_arguments, .. } = &mut self.reported;
        if let Some(candidates) = by_arguments.get_mut(&arguments) {
            candidates.retain(|(place, _)| calls[place] == CallState::Waiting);
            if let Some((place, _)) = candidates.iter().find(|(_, name)| name.ends_with(function)) {
                calls.insert(*place, CallState::Recorded);
            }
        }
        Ok(())
    }

    /// The reported calls of an outside process's model step. This reads ahead until each call's result is found.
    pub(super) fn reported_calls(&mut self, number: u64) -> Result<Vec<ReportedCall>, ReadError> {
        // In a growing journal, a reply that has come since may hold calls that later results answer.
        let has_finished = |step: &u64| self.journal.outline(*step).is_some_and(|outline| outline.status.is_some());
        if self.reported.unfinished.iter().any(has_finished) {
            self.reported = CallIndex::default();
        }
        let own = (number, 0)..(number + 1, 0);
        let is_open = |reported: &CallIndex| {
            reported.scanned < number
                || reported.calls.range(own.clone()).any(|(_, state)| *state == CallState::Waiting)
        };
        while is_open(&self.reported) && self.scan_next()? {}

        let mut calls = Vec::new();
        let mut read: HashMap<u64, Vec<ToolResult>> = HashMap::new();
        let mut add = |view: &mut Self, id: &str, target: &str, arguments, answer: Option<CallPosition>| {
            let mut result = None;
            if let Some((step, position)) = answer {
                if let std::collections::hash_map::Entry::Vacant(entry) = read.entry(step) {
                    entry.insert(results(view.new_messages(&view.journal.step(step)?)?));
                }
                result = read[&step].get(position).cloned();
            }
            calls.push(ReportedCall {
                kind: Kind::Tool,
                reported: true,
                id: result.as_ref().map_or(id, |result| &result.id).into(),
                target: target.into(),
                arguments,
                outcome: result.as_ref().map(|result| if result.is_error { Status::Error } else { Status::Ok }),
                result: result.map(|result| result.content),
                result_step: answer.map(|(step, _)| step),
            });
            Ok::<_, ReadError>(())
        };
        for position in self.reported.unmatched_results.get(&number).cloned().unwrap_or_default() {
            add(self, "", "", Arguments::of("null"), Some((number, position)))?;
        }
        let reply = self.reply(&self.journal.step(number)?)?.reply;
        for (position, call) in reply.tool_calls().into_iter().enumerate() {
            let answer = match self.reported.calls.get(&(number, position)) {
                Some(CallState::Recorded) => continue,
                Some(CallState::Answered(place)) => Some(*place),
                Some(CallState::Waiting) | None => None,
            };
            add(self, &call.id, &call.name, Arguments::of(&call.arguments), answer)?;
        }
        Ok(calls)
    }
}
