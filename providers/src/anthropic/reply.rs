//! Assembles a reply of the Messages API.

use std::collections::BTreeMap;

use serde_json::Value;

use super::request::read_call;
use super::{API, converse};
use crate::json::{Lenient, Object, append, has_float, json_text, overlay, parse_object};
use crate::reply::{Assembler, whole_call};
use crate::request::read_part;
use crate::{Block, Delta, Ending, Interruption, Reply, StopReason, ToolCall, Usage};

#[derive(Default)]
pub(super) struct MessagesAssembler {
    blocks: BTreeMap<u64, PartialBlock>,
    stop_reason: String,
    model: Option<String>,
    usage: Object,
    /// Whether Converse has said that the message is whole. Its usage follows, so the stream goes on.
    has_stopped: bool,
}

#[derive(Default)]
struct PartialBlock {
    fields: Object,
    /// A tool's input as it was streamed.
    input: String,
    stopped: bool,
    /// Newer versions of the API say whether a block was cut short.
    incomplete: Option<bool>,
}

impl Assembler for MessagesAssembler {
    fn event(&mut self, kind: &str, event: &Value, deltas: &mut Vec<Delta>) -> Option<Ending> {
        if let Some(events) = converse::translate_event(kind, event, |index| self.blocks.contains_key(&index)) {
            self.has_stopped |= kind == "messageStop";
            return events.iter().find_map(|event| self.event(event["type"].text(), event, deltas));
        }
        let index = event["index"].count();
        match kind {
            "message_start" => self.read_message(&event["message"]),
            "content_block_start" => {
                let block = &event["content_block"];
                deltas.extend([
                    Delta::Reasoning(block["thinking"].text().into()),
                    Delta::Text(block["text"].text().into()),
                ]);
                if block["type"] == "fallback" {
                    self.model = block["to"]["model"].as_str().map(Into::into);
                }
                self.blocks
                    .insert(index, PartialBlock { fields: block.as_object()?.clone(), ..PartialBlock::default() });
            }
            "content_block_delta" => match self.blocks.get_mut(&index) {
                Some(block) => block.add(&event["delta"], deltas),
                None => return Some(Ending::Error(format!("the reply continues block {index}, which it never began"))),
            },
            "content_block_stop" => {
                let block = self.blocks.get_mut(&index)?;
                block.stopped = true;
                block.incomplete = event["incomplete"].as_bool();
            }
            "message_delta" => {
                overlay(&mut self.usage, &event["usage"]);
                self.stop_reason = event["delta"]["stop_reason"].as_str()?.into();
            }
            "message_stop" => return Some(Ending::Complete),
            _ => {}
        }
        None
    }

    fn body(&mut self, body: &Value, source: &[u8]) -> Option<Ending> {
        if let Some(translated) = converse::translate_reply(body) {
            self.read_message(&translated);
            return Some(Ending::Complete);
        }
        body["content"].as_array()?;
        self.read_message(body);
        for (index, block) in &mut self.blocks {
            let is_call = block.fields.get("type").is_some_and(|kind| kind == "tool_use");
            if let Some(input) = block.fields.get_mut("input").filter(|input| is_call && has_float(input)) {
                *input = json_text(input, source, &["content", &index.to_string(), "input"]).into();
            }
        }
        Some(Ending::Complete)
    }

    fn note_usage(&mut self, value: &Value) {
        overlay(&mut self.usage, &value["usage"]);
    }

    fn ending_at_close(&self, _saw_done: bool) -> Ending {
        if self.has_stopped { Ending::Complete } else { Ending::Incomplete }
    }

    fn interruption(&self) -> Option<Interruption> {
        Interruption::named(&self.stop_reason)
    }

    fn finish(self: Box<Self>, cut_calls: &mut Vec<ToolCall>) -> Reply {
        let stop = match self.stop_reason.as_str() {
            "end_turn" | "stop_sequence" => StopReason::End,
            "tool_use" => StopReason::ToolCalls,
            "max_tokens" | "model_context_window_exceeded" => StopReason::Length,
            "refusal" | "guardrail_intervened" | "content_filtered" => StopReason::Refusal,
            _ => StopReason::Other,
        };
        // The API also sends a stop event for a block in which the tokens ran out, so that event does not prove the
        // last block whole.
        let last_is_whole = matches!(stop, StopReason::End | StopReason::ToolCalls);
        let last = self.blocks.keys().next_back().copied();
        let blocks = self.blocks.into_iter().filter_map(|(index, block)| {
            let closed = block.incomplete == Some(false) || last_is_whole || (block.stopped && Some(index) != last);
            block.finish(closed, cut_calls)
        });
        let usage = if self.usage.is_empty() { None } else { Some(read_usage(&self.usage.into())) };
        Reply { blocks: blocks.collect(), stop, model: self.model, usage }
    }
}

impl MessagesAssembler {
    fn read_message(&mut self, message: &Value) {
        self.model = message["model"].as_str().map(Into::into);
        self.stop_reason = message["stop_reason"].text().into();
        overlay(&mut self.usage, &message["usage"]);
        let left_out = &message["incomplete_content"];
        let incomplete = left_out.is_array().then_some(false);
        let blocks = message["content"].items().iter().chain(left_out.items()).filter_map(Value::as_object);
        let blocks = blocks.map(|fields| PartialBlock {
            fields: fields.clone(),
            input: String::new(),
            stopped: true,
            incomplete,
        });
        self.blocks.extend((0..).zip(blocks));
    }
}

impl PartialBlock {
    fn add(&mut self, delta: &Value, deltas: &mut Vec<Delta>) {
        match delta["type"].text() {
            "text_delta" => deltas.push(Delta::Text(delta["text"].text().into())),
            "thinking_delta" => deltas.push(Delta::Reasoning(delta["thinking"].text().into())),
            "input_json_delta" => return self.input.push_str(delta["partial_json"].text()),
            "signature_delta" | "compaction_delta" => {}
            _ => return,
        }
        for (name, value) in delta.as_object().into_iter().flatten().filter(|(name, _)| *name != "type") {
            if let Some(fragment) = value.as_str() {
                append(&mut self.fields, name, fragment);
            }
        }
    }

    fn finish(mut self, closed: bool, cut_calls: &mut Vec<ToolCall>) -> Option<Block> {
        let mut block = Value::Object(self.fields);
        if self.incomplete == Some(true) {
            // These are the names that such blocks have in a reply that is not streamed.
            block["type"] = format!("incomplete_{}", block["type"].text()).into();
            if !self.input.is_empty() {
                block["partial_json"] = std::mem::take(&mut self.input).into();
            }
        }
        if block["type"] == "incomplete_tool_use" {
            cut_calls.push(ToolCall { arguments: block["partial_json"].text().into(), ..read_call(&block) });
            return read_part(API, &block);
        }
        if block["type"] == "tool_use" {
            let mut call = read_call(&block);
            // Unless the call is closed, the `input` that it began with proves nothing.
            if !self.input.is_empty() {
                call.arguments = self.input;
            } else if !closed {
                cut_calls.push(call);
                return None;
            }
            return whole_call(call, closed, cut_calls);
        }
        if let Some(input) = parse_object(&self.input) {
            block["input"] = input.into();
        }
        read_part(API, &block)
    }
}

/// The API counts cached input separately, and reports the tokens of compaction only under `iterations`.
fn read_usage(usage: &Value) -> Usage {
    let passes = match usage["iterations"].items() {
        [] => std::slice::from_ref(usage),
        passes => passes,
    };
    let total = |names: &[&str]| {
        passes.iter().flat_map(|pass| names.iter().map(|name| pass[name].count())).fold(0, u64::saturating_add)
    };
    Usage {
        input_tokens: total(&["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"]),
        output_tokens: total(&["output_tokens"]),
        cached_tokens: total(&["cache_read_input_tokens"]),
        reasoning_tokens: usage["output_tokens_details"]["thinking_tokens"].count(),
    }
}
