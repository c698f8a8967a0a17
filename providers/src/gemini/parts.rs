//! Reads the parts of messages, and pairs calls that have no id with their results.

use std::collections::{HashMap, HashSet, VecDeque};

use serde_json::{Value, json};
use verbatim_format::Digest;

use super::API;
use super::fields::{field, listed};
use crate::json::Lenient;
use crate::{Block, ToolCall, ToolResult, opaque};

/// How the id of a call that came with none begins. Such an id is never sent to the provider.
pub(super) const MADE_UP_ID_PREFIX: &str = "no-id-";
/// The fields in which clients put a result that is not an object.
const RESULT_KEYS: [&str; 5] = ["output", "error", "result", "content", "return_value"];

/// Reads the parts of a conversation, in order.
#[derive(Default)]
pub(super) struct PartReader {
    /// How often the model's latest turn has made each call.
    repeats: HashMap<Digest, usize>,
    /// The ids of that turn's calls by the name of the tool, in order.
    ids_by_name: HashMap<String, VecDeque<String>>,
    unanswered: HashSet<String>,
}

impl PartReader {
    /// A thought signature on text or on a call becomes an opaque block just before it.
    pub fn read(&mut self, part: &Value) -> Vec<Block> {
        let call = field(part, "functionCall");
        let response = field(part, "functionResponse");
        let signature = field(part, "thoughtSignature");
        let text = part.as_str().or(part["text"].as_str()).filter(|_| part["thought"] != true);
        let block = match text {
            _ if response.is_object() => return self.read_result(response),
            _ if call.is_object() => Block::ToolCall(self.read_call(call)),
            Some("") if signature.is_null() => return Vec::new(),
            Some(text) if !text.is_empty() => Block::Text(text.into()),
            _ => return vec![opaque::wrap(API, part)],
        };
        let signature = signature.is_string().then(|| opaque::wrap(API, &json!({"thoughtSignature": signature})));
        signature.into_iter().chain([block]).collect()
    }

    /// A made-up id depends only on the call and its turn, so a reply and each request that resends it agree on it.
    pub fn read_call(&mut self, call: &Value) -> ToolCall {
        let name = call["name"].text();
        let arguments = if call["args"].is_null() { &json!({}) } else { &call["args"] };
        let mut id = call["id"].text().to_owned();
        if id.is_empty() {
            let mut sorted = json!([name, arguments]);
            sorted.sort_all_objects();
            let digest = Digest::of(sorted.to_string().as_bytes());
            let repeat = self.repeats.entry(digest).or_default();
            *repeat += 1;
            id = format!("{MADE_UP_ID_PREFIX}{}-{repeat}", &digest.to_string()[..8]);
        }
        self.ids_by_name.entry(name.into()).or_default().push_back(id.clone());
        self.unanswered.insert(id.clone());
        ToolCall { id, name: name.into(), arguments: arguments.text_or_json() }
    }

    /// A result that names no call by its id answers the first call of the same tool that has no answer yet.
    fn read_result(&mut self, response: &Value) -> Vec<Block> {
        let name = response["name"].text();
        let given = response["id"].text();
        let mut id = self.unanswered.take(given);
        while id.is_none()
            && let Some(next) = self.ids_by_name.get_mut(name).and_then(VecDeque::pop_front)
        {
            id = self.unanswered.take(&next);
        }
        let id = id.unwrap_or_else(|| if given.is_empty() { name } else { given }.into());
        let value = &response["response"];
        let is_error = !matches!(value["error"], Value::Null | Value::Bool(false)) && value["error"] != "";
        let result = Block::ToolResult(ToolResult { id, content: result_text(name, value), is_error });
        let media = listed(&response["parts"]).iter().map(|part| opaque::wrap(API, part));
        [result].into_iter().chain(media).collect()
    }
}

/// The API takes only objects as results. One that merely wraps a value is shown as that value.
fn result_text(tool: &str, response: &Value) -> String {
    let fields = response.as_object().into_iter().flatten();
    let mut fields = fields.filter(|(key, value)| !(*key == "name" && **value == tool));
    match (fields.next(), fields.next()) {
        (Some((key, value)), None) if RESULT_KEYS.contains(&key.as_str()) => value.text_or_json(),
        _ => response.text_or_json(),
    }
}
