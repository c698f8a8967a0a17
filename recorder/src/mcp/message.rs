//! Reads a JSON-RPC message without changing its bytes.

use std::borrow::Cow;

use serde_json::value::RawValue;
use serde_json::{Value, json};
use verbatim_providers::parse_json;

/// The longest line, which may be a whole batch.
pub(super) const MAX_MESSAGE: usize = 256 << 20;
/// JSON-RPC's code for a failure of the server itself.
pub const INTERNAL_ERROR: i64 = -32603;

/// The keys that lead to a value.
pub type KeyPath = &'static [&'static str];

/// One message.
pub struct Message<'a> {
    /// The message as it was written.
    pub bytes: &'a [u8],
    /// Its parsed form, which is null if the bytes are not JSON.
    pub value: Value,
}

impl<'a> Message<'a> {
    /// Where a request or response has its id.
    pub const ID: KeyPath = &["id"];
    /// Where a request says how its progress is to be labelled.
    pub const OFFERED_TOKEN: KeyPath = &["params", "_meta", "progressToken"];
    /// Where a progress notification names its request.
    pub const PROGRESS_TOKEN: KeyPath = &["params", "progressToken"];
    /// Where a cancellation names its request.
    pub const CANCELLED_ID: KeyPath = &["params", "requestId"];
    /// Where a request with no handshake gives its protocol revision.
    pub const VERSION: KeyPath = &["params", "_meta", "io.modelcontextprotocol/protocolVersion"];

    /// Parses one message.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, value: parse_json(bytes).unwrap_or_default() }
    }

    /// The messages of a line, and whether they are a batch.
    pub fn split(line: &'a [u8]) -> (Vec<Self>, bool) {
        match serde_json::from_slice::<Vec<&RawValue>>(line) {
            Ok(batch) if !batch.is_empty() => (batch.iter().map(|one| Self::new(one.get().as_bytes())).collect(), true),
            _ if line.trim_ascii().is_empty() => (Vec::new(), false),
            _ => (vec![Self::new(line)], false),
        }
    }

    /// How many messages a line holds at most. It takes no memory for them.
    pub(crate) fn count(line: &[u8]) -> usize {
        serde_json::from_slice::<Vec<serde::de::IgnoredAny>>(line).map_or(1, |batch| batch.len().max(1))
    }

    /// The answers to one line's messages, as a line.
    pub fn join(mut answers: Vec<Vec<u8>>, is_batch: bool) -> Option<Vec<u8>> {
        if is_batch && !answers.is_empty() { Some([b"[", &*answers.join(&b','), b"]"].concat()) } else { answers.pop() }
    }

    /// The method of a request or notification.
    pub fn method(&self) -> Option<&str> {
        self.value["method"].as_str()
    }

    /// Whether it has a method and expects an answer.
    pub fn is_request(&self) -> bool {
        self.method().is_some() && self.value.get("id").is_some()
    }

    /// Whether it answers a request.
    pub fn is_response(&self) -> bool {
        self.method().is_none() && self.value.get("id").is_some()
    }

    /// The tool, prompt or resource that it is about.
    pub fn subject(&self) -> Option<&str> {
        let field = match self.method()? {
            "tools/call" | "prompts/get" => "name",
            "resources/read" => "uri",
            _ => return None,
        };
        self.value["params"][field].as_str()
    }

    /// The value beneath these keys.
    pub fn get(&self, keys: KeyPath) -> Option<&Value> {
        keys.iter().try_fold(&self.value, |value, key| value.get(key))
    }

    /// An id or token in a form to compare: the same however it is escaped, and different for `1` and `"1"`.
    pub fn key(&self, keys: KeyPath) -> Option<String> {
        match self.get(keys)? {
            Value::Number(number) if number.is_f64() => self.raw(keys).map(String::from),
            value => Some(value.to_string()),
        }
    }

    /// A value as it was written.
    pub fn raw(&self, keys: KeyPath) -> Option<&'a str> {
        Some(raw_at(self.bytes, keys)?.get())
    }

    /// Its bytes with another value, given as JSON, beneath each path of keys that it has.
    pub fn with(&self, changes: &[(KeyPath, &str)]) -> Vec<u8> {
        let mut bytes = Cow::Borrowed(self.bytes);
        for (keys, json) in changes {
            if let Some(old) = raw_at(&bytes, keys).map(RawValue::get) {
                let start = old.as_ptr().addr() - bytes.as_ptr().addr();
                bytes = [&bytes[..start], json.as_bytes(), &bytes[start + old.len()..]].concat().into();
            }
        }
        bytes.into_owned()
    }
}

fn raw_at(bytes: &[u8], keys: KeyPath) -> Option<&RawValue> {
    let (first, rest) = keys.split_first()?;
    let value = *serde_json::from_slice::<std::collections::HashMap<String, &RawValue>>(bytes).ok()?.get(*first)?;
    if rest.is_empty() { Some(value) } else { raw_at(value.get().as_bytes(), rest) }
}

/// An error response. `id` is JSON, as the request had it.
pub fn error_response(id: &str, code: i64, message: &str) -> Vec<u8> {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{}}}"#, json!({"code": code, "message": message})).into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changing_an_id_changes_no_other_byte() {
        let message = Message::new(br#"{ "result": {"id": 7, "t": "\ud83d", "n": 1.10}, "id" : 7 }"#);
        let changed = message.with(&[(Message::ID, r#""seven""#), (Message::PROGRESS_TOKEN, "1")]);
        assert_eq!(changed, br#"{ "result": {"id": 7, "t": "\ud83d", "n": 1.10}, "id" : "seven" }"#);
    }

    #[test]
    fn ids_keep_their_type_and_every_digit() {
        let key = |id: &str| Message::new(format!(r#"{{"id":{id}}}"#).as_bytes()).key(Message::ID);
        assert_eq!(key(r#""\u00e9""#), key("\"é\""));
        assert_ne!(key("1"), key("\"1\""));
        assert_ne!(key("100000000000000000000001"), key("100000000000000000000002"));
    }
}
