//! Writes the spans of one conversation as steps, in the order in which they began.

use std::collections::{HashMap, VecDeque};

use anyhow::Result;
use serde_json::Value;
use verbatim_format::{Digest, Status, Writer};
use verbatim_providers::{Message, Reply, Role, StopReason, ToolCall, Usage};

use super::messages::Content;
use super::read::{Occurrence, Span, Trace, integer};
use crate::import::counts::Counts;
use crate::import::formats::Document;
use crate::import::row::{CallResult, Event, Row, prompt_of, results_of, text, text_or_json, texts_of};
use crate::import::transcript_writer::TranscriptWriter;

/// A chain of parents is followed only this far, since it may be a circle.
const MAX_DEPTH: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Model,
    Tool,
    Agent,
}

pub fn operation_of(span: &Span) -> Option<Operation> {
    let has = |name: &str| span.attributes.get(name).is_some();
    match text(&span.attributes["gen_ai.operation.name"]) {
        "chat" | "text_completion" | "generate_content" | "embeddings" => Some(Operation::Model),
        "execute_tool" => Some(Operation::Tool),
        "invoke_agent" => Some(Operation::Agent),
        "create_agent" => None,
        // The first conventions named no operation.
        _ if has("gen_ai.tool.name") => Some(Operation::Tool),
        _ if has("gen_ai.request.model") || has("gen_ai.response.model") => Some(Operation::Model),
        _ => None,
    }
}

#[derive(Default)]
pub struct Session {
    pub traces: Vec<Trace>,
}

/// A span, with what its place in the trace says of it.
struct Node<'a> {
    span: &'a Span,
    trace: &'a Trace,
    parent: Option<usize>,
    operation: Option<Operation>,
    content: Content,
    /// The records of its logs.
    logs: Vec<usize>,
}

fn ancestors<'a>(nodes: &'a [Node], node: usize) -> impl Iterator<Item = usize> + 'a {
    std::iter::successors(nodes[node].parent, |node| nodes[*node].parent).take(MAX_DEPTH)
}

/// The first of these attributes that a span has.
fn first<'a>(span: &'a Span, names: &[&str]) -> &'a Value {
    names.iter().find_map(|name| span.attributes.get(name)).unwrap_or(&Value::Null)
}

fn usage_of(span: &Span) -> Option<Usage> {
    let count =
        |names: &[&str]| names.iter().find_map(|name| integer(&span.attributes[format!("gen_ai.usage.{name}")]));
    let input = count(&["input_tokens", "prompt_tokens"]);
    let output = count(&["output_tokens", "completion_tokens"]);
    input.or(output)?;
    Some(Usage {
        input_tokens: input.unwrap_or(0),
        output_tokens: output.unwrap_or(0),
        cached_tokens: count(&["cache_read.input_tokens", "cache_read_input_tokens"]).unwrap_or(0),
        reasoning_tokens: count(&["reasoning.output_tokens", "reasoning_tokens"]).unwrap_or(0),
    })
}

fn stop_of(span: &Span) -> StopReason {
    let reasons = first(span, &["gen_ai.response.finish_reasons", "gen_ai.completion.0.finish_reason"]);
    match &*text(reasons.get(0).unwrap_or(reasons)).to_ascii_lowercase() {
        "stop" | "end_turn" | "stop_sequence" => StopReason::End,
        "tool_call" | "tool_calls" | "tool_use" => StopReason::ToolCalls,
        "length" | "max_tokens" => StopReason::Length,
        "content_filter" | "refusal" => StopReason::Refusal,
        _ => StopReason::Other,
    }
}

impl Session {
    /// Also gives the logs that belong to no span, each with its trace.
    fn nodes(&self) -> (Vec<Node<'_>>, Vec<(&Trace, usize)>) {
        let mut nodes = Vec::new();
        let mut stray_logs = Vec::new();
        for trace in &self.traces {
            let positions: HashMap<_, _> = trace.spans.iter().map(|span| &span.id).zip(nodes.len()..).collect();
            let mut logs: HashMap<usize, Vec<_>> = HashMap::new();
            for log in &trace.logs {
                match positions.get(&log.span) {
                    Some(position) => logs.entry(*position).or_default().push(log),
                    None => stray_logs.push((trace, log.record)),
                }
            }
            for span in &trace.spans {
                let logs = logs.remove(&nodes.len()).unwrap_or_default();
                let events: Vec<&Occurrence> = span.events.iter().chain(logs.iter().map(|log| &log.content)).collect();
                let operation = operation_of(span);
                let is_model = operation == Some(Operation::Model);
                nodes.push(Node {
                    span,
                    trace,
                    parent: positions.get(&span.parent).copied().filter(|_| !span.parent.is_empty()),
                    operation,
                    content: if is_model { Content::of(&span.attributes, &events) } else { Content::default() },
                    logs: logs.iter().map(|log| log.record).collect(),
                });
            }
        }
        // A framework and the SDK beneath it may both describe one call, whose tokens must count once.
        for inner in 0..nodes.len() {
            let outer = ancestors(&nodes, inner).find(|outer| nodes[*outer].operation.is_some());
            let is_model = |node: &usize| operation_of(nodes[*node].span) == Some(Operation::Model);
            if let Some(outer) = outer.filter(|outer| is_model(outer) && is_model(&inner)) {
                nodes[outer].operation = None;
                if nodes[inner].content.input.is_empty() && nodes[inner].content.output.is_empty() {
                    nodes[inner].content = std::mem::take(&mut nodes[outer].content);
                }
            }
        }
        (nodes, stray_logs)
    }
}

/// Which subagent a span belongs to: the one of the nearest agent span within another's, or of the tool that calls a
/// model.
fn owner_of(nodes: &[Node], node: usize) -> Option<usize> {
    let mut chain = std::iter::once(node).chain(ancestors(nodes, node));
    chain.find(|&owner| match nodes[owner].operation {
        Some(Operation::Agent) => ancestors(nodes, owner).any(|above| nodes[above].operation.is_some()),
        Some(Operation::Tool) => owner != node && nodes[node].operation == Some(Operation::Model),
        _ => false,
    })
}

#[derive(Default)]
struct Conversation<'a> {
    /// The messages of its last request.
    sent: &'a [Message],
    /// The ids of the calls that a reply asked for and no tool span has ended, by the tool's name.
    asked: HashMap<String, VecDeque<String>>,
}

impl<'a> Conversation<'a> {
    /// The events for what a request adds to the one before it.
    fn request(&mut self, input: &'a [Message]) -> Vec<Event> {
        let mut resent = self.sent.iter().zip(input).take_while(|(old, new)| old == new).count();
        if resent > 0 && resent == self.sent.len() {
            resent += input[resent..].iter().take_while(|message| message.role == Role::Assistant).count();
        }
        self.sent = input;
        let answered = input.iter().rposition(|message| message.role == Role::Assistant);
        // This marks the time of the request even if the span holds no message.
        let mut events = vec![Event::Input(Message { role: Role::User, blocks: Vec::new() })];
        for (position, message) in input.iter().enumerate().skip(resent) {
            events.extend(results_of(message).map(|result| Event::Result(CallResult::of(result))));
            if message.role == Role::User && Some(position) > answered {
                events.extend(prompt_of(texts_of(message)));
            }
            events.push(Event::Input(message.clone()));
        }
        events
    }

    fn reply(&mut self, node: &Node) -> Event {
        let span = node.span;
        let model = first(span, &["gen_ai.response.model", "gen_ai.request.model"]).as_str().map(String::from);
        let blocks = node.content.output.iter().flat_map(|message| message.blocks.clone()).collect();
        let reply = Reply { blocks, stop: stop_of(span), model, usage: usage_of(span) };
        self.asked.clear();
        for call in reply.tool_calls() {
            self.asked.entry(call.name.clone()).or_default().push_back(call.id.clone());
        }
        Event::Output { id: Some(format!("{} {}", node.trace.id, span.record)), reply, error: span.error.clone() }
    }

    /// The call that a tool span describes, and whether a reply has begun it already.
    fn call(&mut self, span: &Span) -> (ToolCall, bool) {
        let name =
            span.attributes["gen_ai.tool.name"].as_str().unwrap_or(span.name.trim_start_matches("execute_tool "));
        let id = span.attributes["gen_ai.tool.call.id"].as_str();
        let asked = self.asked.get_mut(name).and_then(|ids| {
            let position = ids.iter().position(|asked| id.is_none_or(|id| id == asked))?;
            ids.remove(position)
        });
        let is_begun = asked.is_some();
        let id = asked.unwrap_or_else(|| id.unwrap_or(&span.id).into());
        let arguments = text_or_json(first(span, &["gen_ai.tool.call.arguments", "tool_arguments"]));
        (ToolCall { id, name: name.into(), arguments }, is_begun)
    }
}

/// How a tool span ended. Verbatim's own export may say that this is not known.
fn status_of(span: &Span) -> Option<Status> {
    match text(&span.attributes["verbatim.outcome"]) {
        "unknown" => None,
        "denied" => Some(Status::Denied),
        "incomplete" => Some(Status::Incomplete),
        _ => Some(if span.error.is_some() { Status::Error } else { Status::Ok }),
    }
}

impl Document for Session {
    fn name(&self) -> Option<String> {
        self.traces.iter().find_map(|trace| trace.service.clone()).filter(|name| !name.starts_with("unknown_service"))
    }

    fn time(&self) -> Option<i64> {
        self.traces.iter().flat_map(|trace| &trace.spans).filter_map(|span| span.began).min()
    }

    fn parts(&self) -> Vec<(Digest, Vec<&[u8]>)> {
        let key = |trace: &Trace| Digest::of(format!("trace {}", trace.id).as_bytes());
        self.traces.iter().map(|trace| (key(trace), trace.records.iter().map(Vec::as_slice).collect())).collect()
    }

    fn write(self: Box<Self>, writer: &Writer) -> Result<Counts> {
        let (nodes, stray_logs) = self.nodes();
        let inputs = nodes.iter().flat_map(|node| &node.content.input);
        let sent_results: HashMap<_, _> =
            inputs.flat_map(results_of).map(|result| (&result.id, &result.content)).collect();
        let mut order: Vec<_> = (0..nodes.len()).collect();
        // Where times are equal, a parent still comes first, and Verbatim's own spans keep their order.
        let step = |node: usize| integer(&nodes[node].span.attributes["verbatim.step"]);
        order.sort_by_cached_key(|&node| (step(node), nodes[node].span.began, ancestors(&nodes, node).count()));

        let mut transcript_writer = TranscriptWriter::new(writer, "agent");
        for trace in &self.traces {
            for record in &trace.resources {
                let row = Row { kind: "resource".into(), events: vec![Event::Note], ..Row::default() };
                transcript_writer.add(0, None, row, Some(&trace.records[*record]))?;
            }
        }
        let mut conversations: HashMap<Option<usize>, Conversation> = HashMap::new();
        let mut call_ids: HashMap<usize, String> = HashMap::new();
        for position in order {
            let node = &nodes[position];
            let span = node.span;
            let owner = owner_of(&nodes, position);
            let conversation = conversations.entry(owner).or_default();
            let call_above = ancestors(&nodes, position).find_map(|above| call_ids.get(&above)).cloned();
            let (at_start, at_end) = match node.operation {
                Some(Operation::Model) => (conversation.request(&node.content.input), vec![conversation.reply(node)]),
                Some(Operation::Tool) => {
                    let (call, is_begun) = conversation.call(span);
                    let id = call.id.clone();
                    let content = match first(span, &["gen_ai.tool.call.result", "tool_response"]) {
                        Value::Null => {
                            sent_results.get(&id).copied().or(span.error.as_ref()).cloned().unwrap_or_default()
                        }
                        result => text_or_json(result),
                    };
                    call_ids.insert(position, id.clone());
                    let result = status_of(span).map(|status| CallResult { id, status, content, decided_by: None });
                    let begin = (!is_begun).then(|| Event::Call { parent: call_above.clone(), call });
                    (Vec::from_iter(begin), vec![result.map_or(Event::Note, Event::Result)])
                }
                Some(Operation::Agent) => (Vec::new(), vec![Event::Note]),
                None => (Vec::new(), Vec::new()),
            };
            let name = |owner: usize| {
                nodes[owner].span.attributes["gen_ai.agent.name"].as_str().unwrap_or(&nodes[owner].span.name)
            };
            let mut add = |kind: &str, time, events, record: Option<usize>| {
                let row = Row { kind: kind.into(), time, subagent: owner.map(|owner| name(owner).into()), events };
                let line = record.map(|record| &node.trace.records[record][..]);
                transcript_writer.add(owner.map_or(0, |owner| owner + 1), call_above.as_deref(), row, line)
            };
            let kind = format!("span {}", span.name);
            let time = if at_end.is_empty() { span.began } else { span.ended };
            add(&kind, span.began, at_start, None)?;
            add(&kind, time, at_end, Some(span.record))?;
            for record in &node.logs {
                let is_read = node.operation == Some(Operation::Model);
                add("log record", None, Vec::from_iter(is_read.then_some(Event::Note)), Some(*record))?;
            }
        }
        for (trace, record) in stray_logs {
            let row = Row { kind: "log record".into(), ..Row::default() };
            transcript_writer.add(0, None, row, Some(&trace.records[record]))?;
        }
        Ok(transcript_writer.finish()?)
    }
}
