//! Assembles a reply of the Chat Completions API.

use std::collections::HashMap;

use serde_json::Value;

use super::request::{calls_of, read_all_but_calls, read_call, read_extra_content};
use crate::error::error_message;
use crate::json::{Lenient, Object, append, first_of, overlay, parse_object};
use crate::reply::{Assembler, whole_call};
use crate::{Block, Delta, Ending, Interruption, Reply, StopReason, ToolCall, Usage};

/// Assembles the first choice of a chat completion.
#[derive(Default)]
pub(super) struct ChatAssembler {
    /// The message so far, without its tool calls.
    message: Object,
    calls: CallAssembler,
    has_choice: bool,
    finish_reason: Option<String>,
    model: Option<String>,
    usage: Option<Usage>,
}

impl Assembler for ChatAssembler {
    fn event(&mut self, _kind: &str, chunk: &Value, deltas: &mut Vec<Delta>) -> Option<Ending> {
        let choice = self.read_envelope(chunk)?;
        let delta = &choice["delta"];
        let reasoning = first_of(delta, &["reasoning_content", "reasoning"]).text();
        deltas.push(Delta::Reasoning(reasoning.into()));
        for detail in delta["reasoning_details"].items() {
            if reasoning.is_empty() {
                deltas.push(Delta::Reasoning(first_of(detail, &["text", "summary"]).text().into()));
            }
            add_fragment(self.list("reasoning_details"), detail);
        }
        for name in ["reasoning_content", "reasoning", "refusal"] {
            append(&mut self.message, name, delta[name].text());
        }
        self.add_content(&delta["content"], deltas);
        deltas.push(Delta::Text(delta["refusal"].text().into()));
        for name in ["annotations", "executed_tools", "images"] {
            self.list(name).extend_from_slice(delta[name].items());
        }
        calls_of(delta).for_each(|fragment| self.calls.add_fragment(fragment));
        failure(choice)
    }

    fn body(&mut self, body: &Value, _source: &[u8]) -> Option<Ending> {
        let choice = self.read_envelope(body)?;
        // Azure leaves the message out of a choice that it has filtered.
        let no_message = || self.finish_reason.is_some().then(Object::new).filter(|_| choice["text"].is_null());
        self.message = choice["message"].as_object().cloned().or_else(no_message)?;
        self.calls.all = calls_of(&choice["message"]).map(|call| (read_extra_content(call), read_call(call))).collect();
        self.finish_reason.get_or_insert_default();
        failure(choice).or(Some(Ending::Complete))
    }

    fn note_usage(&mut self, envelope: &Value) {
        if let Some(usage) = [&envelope["usage"], &envelope["x_groq"]["usage"]].into_iter().find(|it| it.is_object()) {
            let cached = usage["prompt_tokens_details"]["cached_tokens"].as_u64();
            self.usage = Some(Usage {
                input_tokens: usage["prompt_tokens"].count(),
                output_tokens: usage["completion_tokens"].count(),
                cached_tokens: cached.unwrap_or(usage["prompt_cache_hit_tokens"].count()),
                reasoning_tokens: usage["completion_tokens_details"]["reasoning_tokens"].count(),
            });
        }
    }

    /// Some providers leave out `[DONE]` and some the finish reason; either shows that the answer is whole.
    fn ending_at_close(&self, saw_done: bool) -> Ending {
        let calls_are_whole = || self.calls.all.iter().all(|(_, call)| parse_object(&call.arguments).is_some());
        if self.finish_reason.is_some() || (saw_done && self.has_choice && calls_are_whole()) {
            Ending::Complete
        } else {
            Ending::Incomplete
        }
    }

    fn interruption(&self) -> Option<Interruption> {
        Interruption::named(self.finish_reason.as_deref()?)
    }

    fn finish(self: Box<Self>, cut_calls: &mut Vec<ToolCall>) -> Reply {
        let message = Value::Object(self.message);
        let stop = match self.finish_reason.as_deref() {
            Some("length") => StopReason::Length,
            Some("content_filter") => StopReason::Refusal,
            _ if !message["refusal"].text().is_empty() => StopReason::Refusal,
            Some("tool_calls" | "function_call") => StopReason::ToolCalls,
            Some("stop" | "eos" | "") | None => StopReason::End,
            Some(_) => StopReason::Other,
        };
        let closed = self.finish_reason.is_some() && matches!(stop, StopReason::End | StopReason::ToolCalls);
        let mut blocks = read_all_but_calls(&message);
        for (extra_content, call) in self.calls.all {
            if let Some(call) = whole_call(call, closed, cut_calls) {
                blocks.extend(extra_content);
                blocks.push(call);
            }
        }
        Reply { blocks, stop, model: self.model, usage: self.usage }
    }
}

impl ChatAssembler {
    /// Takes what a chunk and a whole completion have in common, and gives the first choice.
    fn read_envelope<'a>(&mut self, envelope: &'a Value) -> Option<&'a Value> {
        if !envelope["model"].text().is_empty() {
            self.model = Some(envelope["model"].text().into());
        }
        self.note_usage(envelope);
        let choice = envelope["choices"].items().iter().find(|choice| choice["index"].count() == 0)?;
        self.has_choice = true;
        if !choice["finish_reason"].text().is_empty() {
            self.finish_reason = Some(choice["finish_reason"].text().into());
        }
        Some(choice)
    }

    /// Content is a string, or a list of parts as Mistral sends it.
    fn add_content(&mut self, content: &Value, deltas: &mut Vec<Delta>) {
        let parts = self.list("content");
        for part in if content.is_array() { content.items() } else { std::slice::from_ref(content) } {
            let Some(text) = part.as_str().or(part["text"].as_str()) else {
                parts.extend(part.is_object().then(|| part.clone()));
                continue;
            };
            deltas.push(Delta::Text(text.into()));
            match parts.last_mut() {
                Some(Value::String(earlier)) => earlier.push_str(text),
                _ => parts.push(text.into()),
            }
        }
    }

    fn list(&mut self, name: &str) -> &mut Vec<Value> {
        let list = self.message.entry(name).or_insert(Value::Array(Vec::new()));
        list.as_array_mut().expect("a stream puts only lists under this name")
    }
}

fn failure(choice: &Value) -> Option<Ending> {
    let message = || error_message(&choice["error"]).unwrap_or("the provider stopped with an error".into());
    (choice["finish_reason"] == "error").then(|| Ending::Error(message()))
}

/// OpenRouter streams a reasoning block's text in fragments and then its signature; encrypted blocks come whole.
fn add_fragment(details: &mut Vec<Value>, fragment: &Value) {
    let continues = |last: &&mut Value| {
        matches!(fragment["type"].text(), "reasoning.text" | "reasoning.summary")
            && (&last["type"], &last["index"]) == (&fragment["type"], &fragment["index"])
            && last["signature"].text().is_empty()
    };
    let (Some(Value::Object(last)), Some(fields)) = (details.last_mut().filter(continues), fragment.as_object()) else {
        return details.push(fragment.clone());
    };
    let mut rest = fields.clone();
    for name in ["text", "summary"] {
        if let Some(Value::String(text)) = rest.shift_remove(name) {
            append(last, name, &text);
        }
    }
    overlay(last, &rest.into());
}

/// Assembles tool calls from fragments, which providers label with an index, an id, both or neither.
#[derive(Default)]
struct CallAssembler {
    /// Each call, with the opaque block that belongs to it.
    all: Vec<(Option<Block>, ToolCall)>,
    by_label: HashMap<(Option<u64>, String), usize>,
    latest_at_index: HashMap<Option<u64>, usize>,
}

impl CallAssembler {
    fn add_fragment(&mut self, wire: &Value) {
        let index = wire["index"].as_u64();
        let fragment = read_call(wire);
        let position = self.continued_call(index, &fragment).unwrap_or_else(|| {
            self.all.push((None, ToolCall { id: String::new(), name: String::new(), arguments: String::new() }));
            self.all.len() - 1
        });
        let (extra_content, call) = &mut self.all[position];
        for index in [index, None] {
            self.latest_at_index.insert(index, position);
            if !fragment.id.is_empty() {
                self.by_label.insert((index, fragment.id.clone()), position);
            }
        }
        if call.id.is_empty() {
            call.id = fragment.id;
        }
        // Some providers repeat the name in every fragment.
        if call.name != fragment.name {
            call.name.push_str(&fragment.name);
        }
        call.arguments.push_str(&fragment.arguments);
        *extra_content = read_extra_content(wire).or(extra_content.take());
    }

    /// The call that a fragment continues.
    fn continued_call(&self, index: Option<u64>, fragment: &ToolCall) -> Option<usize> {
        if let Some(&position) = self.by_label.get(&(index, fragment.id.clone())) {
            return Some(position);
        }
        let position = *self.latest_at_index.get(&index)?;
        let latest = &self.all[position].1;
        let has_new_label = index.is_none() || (!fragment.id.is_empty() && !latest.id.is_empty());
        let starts_another = has_new_label && !fragment.name.is_empty();
        (!starts_another).then_some(position)
    }
}
