//! Assembles a reply of the Responses API.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

use super::request::{read_call, read_item};
use crate::error::error_message;
use crate::json::{Lenient, Object, append, first_of};
use crate::reply::{Assembler, whole_call};
use crate::{Delta, Ending, Reply, StopReason, ToolCall, Usage};

/// The last event repeats the whole output. The items gathered before it are needed when a stream is cut short.
#[derive(Default)]
pub(super) struct ResponsesAssembler {
    items: BTreeMap<u64, OutputItem>,
    /// llama.cpp labels events with the item's id alone.
    index_by_id: HashMap<String, u64>,
    stop: StopReason,
    model: Option<String>,
    usage: Option<Usage>,
    is_pending: bool,
}

struct OutputItem {
    fields: Object,
    done: bool,
}

impl Assembler for ResponsesAssembler {
    fn event(&mut self, kind: &str, event: &Value, deltas: &mut Vec<Delta>) -> Option<Ending> {
        let delta = event["delta"].text();
        match kind.strip_prefix("response.")? {
            status @ ("completed" | "incomplete" | "failed") => return Some(self.read_end(status, &event["response"])),
            "created" => self.model = event["response"]["model"].as_str().map(Into::into),
            "output_item.added" => self.set_item(event, false),
            "output_item.done" => self.set_item(event, true),
            "output_text.delta" | "refusal.delta" => {
                deltas.push(Delta::Text(delta.into()));
                self.add_text(event, "content", "output_text");
            }
            "reasoning_text.delta" => {
                deltas.push(Delta::Reasoning(delta.into()));
                self.add_text(event, "content", "reasoning_text");
            }
            "reasoning_summary_text.delta" => {
                deltas.push(Delta::Reasoning(delta.into()));
                self.add_text(event, "summary", "summary_text");
            }
            "reasoning_summary_part.added" if event["summary_index"].count() > 0 => {
                deltas.push(Delta::Reasoning("\n\n".into()));
            }
            "function_call_arguments.delta" => append(self.item_of(event)?, "arguments", delta),
            _ => {}
        }
        None
    }

    fn body(&mut self, body: &Value, _source: &[u8]) -> Option<Ending> {
        body["output"].as_array()?;
        Some(self.read_end(body["status"].as_str().unwrap_or("completed"), body))
    }

    fn note_usage(&mut self, value: &Value) {
        let usage = &value.get("response").unwrap_or(value)["usage"];
        if usage.is_object() {
            self.usage = Some(Usage {
                input_tokens: usage["input_tokens"].count(),
                output_tokens: usage["output_tokens"].count(),
                cached_tokens: usage["input_tokens_details"]["cached_tokens"].count(),
                reasoning_tokens: usage["output_tokens_details"]["reasoning_tokens"].count(),
            });
        }
    }

    fn is_pending(&self) -> bool {
        self.is_pending
    }

    fn finish(self: Box<Self>, cut_calls: &mut Vec<ToolCall>) -> Reply {
        let mut reply = Reply { blocks: Vec::new(), stop: self.stop, model: self.model, usage: self.usage };
        let last = self.items.keys().next_back().copied();
        for (index, OutputItem { fields, done }) in self.items {
            let item = Value::Object(fields);
            if reply.stop == StopReason::End && item["content"].items().iter().any(|part| part["type"] == "refusal") {
                reply.stop = StopReason::Refusal;
            }
            let ran_out = Some(index) == last && matches!(self.stop, StopReason::Length | StopReason::Refusal);
            let closed = self.stop == StopReason::End || (done && !ran_out && item["status"] != "incomplete");
            match read_call(&item) {
                // Other kinds of call begin with a placeholder that looks whole.
                Some(call) if closed || item["type"] == "function_call" => {
                    reply.blocks.extend(whole_call(call, closed, cut_calls))
                }
                Some(call) => cut_calls.push(call),
                None => reply.blocks.extend(read_item(&item)),
            }
        }
        reply
    }
}

impl ResponsesAssembler {
    fn read_end(&mut self, status: &str, response: &Value) -> Ending {
        if let Some(model) = response["model"].as_str() {
            self.model = Some(model.into());
        }
        self.note_usage(response);
        self.is_pending = matches!(status, "queued" | "in_progress");
        // Some servers leave the output out of the last event.
        if !response["output"].items().is_empty() {
            let items = response["output"].items().iter().filter_map(|item| {
                Some(OutputItem { fields: item.as_object()?.clone(), done: item["status"] == "completed" })
            });
            self.items = (0..).zip(items).collect();
        }
        self.stop = match (status, response["incomplete_details"]["reason"].text()) {
            ("failed", _) => return Ending::Error(error_message(response).unwrap_or("the response failed".into())),
            (_, "max_output_tokens") => StopReason::Length,
            (_, "content_filter") => StopReason::Refusal,
            ("completed", _) => StopReason::End,
            _ => StopReason::Other,
        };
        Ending::Complete
    }

    fn set_item(&mut self, event: &Value, done: bool) {
        let Some(fields) = event["item"].as_object().cloned() else { return };
        let id = first_of(&event["item"], &["id", "call_id"]).text();
        let last = self.items.keys().next_back().copied();
        let index = event["output_index"].as_u64().or_else(|| self.index_by_id.get(id).copied());
        let index = index.unwrap_or(last.map_or(0, |last| last.saturating_add(1)));
        if !id.is_empty() {
            self.index_by_id.insert(id.into(), index);
        }
        self.items.insert(index, OutputItem { fields, done });
    }

    fn item_of(&mut self, event: &Value) -> Option<&mut Object> {
        let index =
            event["output_index"].as_u64().or_else(|| self.index_by_id.get(event["item_id"].text()).copied())?;
        Some(&mut self.items.get_mut(&index)?.fields)
    }

    fn add_text(&mut self, event: &Value, list: &str, part_type: &str) {
        let Some(item) = self.item_of(event) else { return };
        let Value::Array(parts) = item.entry(list).or_insert(json!([])) else { return };
        if first_of(event, &["content_index", "summary_index"]).count() >= parts.len() as u64 {
            parts.push(json!({"type": part_type}));
        }
        if let Some(Value::Object(part)) = parts.last_mut() {
            append(part, "text", event["delta"].text());
        }
    }
}
