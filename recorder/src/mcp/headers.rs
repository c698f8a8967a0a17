//! The HTTP headers that streamable MCP derives from messages. A client on stdio sends none, so they are made here.

use std::collections::HashMap;

use base64::prelude::*;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::Message;

/// What the server's earlier answers have said.
#[derive(Default)]
pub(super) struct ServerState {
    pub session: Option<HeaderValue>,
    /// Agreed in `initialize`.
    pub version: Option<String>,
    /// The client's `initialize`, which opens another session if the server ends this one.
    pub handshake: Option<Vec<u8>>,
    /// For each tool, the arguments that are copied to headers: the keys that lead to each, and its header.
    copied: HashMap<String, Vec<(Vec<String>, HeaderName)>>,
}

impl ServerState {
    pub fn learn(&mut self, request: &Message, response: &Message) {
        let result = &response.value["result"];
        match request.method() {
            Some("initialize") if result.is_object() => {
                self.version = result["protocolVersion"].as_str().map(String::from);
                self.handshake = Some(request.bytes.to_vec());
            }
            Some("tools/list") => {
                for tool in result["tools"].as_array().into_iter().flatten() {
                    let mut copied = Vec::new();
                    find_copied(&tool["inputSchema"], &[], &mut copied);
                    self.copied.insert(tool["name"].as_str().unwrap_or_default().into(), copied);
                }
            }
            _ => {}
        }
    }

    pub fn add_to(&self, headers: &mut HeaderMap, message: &Message) {
        let own_version = message.get(Message::VERSION).and_then(Value::as_str);
        if message.method() != Some("initialize") {
            headers.extend(self.session.clone().map(|id| (HeaderName::from_static("mcp-session-id"), id)));
            if let Some(version) = own_version.or(self.version.as_deref()) {
                headers.insert("mcp-protocol-version", encode(version));
            }
        }
        let Some(method) = message.method().filter(|_| own_version.is_some()) else { return };
        headers.insert("mcp-method", encode(method));
        let is_about_task = matches!(method, "tasks/get" | "tasks/update" | "tasks/cancel");
        let task = message.value["params"]["taskId"].as_str().filter(|_| is_about_task);
        let Some(subject) = message.subject().or(task) else { return };
        headers.insert("mcp-name", encode(subject));
        for (keys, header) in self.copied.get(subject).filter(|_| method == "tools/call").into_iter().flatten() {
            match keys.iter().fold(&message.value["params"]["arguments"], |value, key| &value[key]) {
                Value::String(text) => drop(headers.insert(header, encode(text))),
                scalar @ (Value::Bool(_) | Value::Number(_)) => {
                    drop(headers.insert(header, encode(&scalar.to_string())))
                }
                _ => {}
            }
        }
    }
}

fn find_copied(schema: &Value, keys: &[String], found: &mut Vec<(Vec<String>, HeaderName)>) {
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        let keys = [keys, std::slice::from_ref(key)].concat();
        find_copied(property, &keys, found);
        let header = property["x-mcp-header"].as_str().and_then(|name| format!("mcp-param-{name}").parse().ok());
        found.extend(header.map(|header| (keys, header)));
    }
}

/// Text that a header would not carry unchanged travels as base64.
fn encode(text: &str) -> HeaderValue {
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim() == text
        && !(text.starts_with("=?base64?") && text.ends_with("?="));
    let text = if is_plain { text.into() } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)) };
    text.parse().expect("it is printable ASCII")
}
