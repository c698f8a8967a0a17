//! Decides which of a client's messages need approval at a server's `call` gate.
//!
//! Servers differ in how they read a doubtful message: which of two equal keys counts, whether keys ignore case, and whether
//! a carriage return ends a line. So the gate lets no such message through, since no question could say what it does.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::mcp::Message;

const HARMLESS_METHODS: [&str; 9] = [
    "initialize",
    "ping",
    "server/discover",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "logging/setLevel",
    "subscriptions/listen",
];

/// Parsing this refuses other keys, and any key that comes twice.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "the other fields are only allowed")]
struct Envelope {
    method: Option<String>,
    jsonrpc: Option<IgnoredAny>,
    id: Option<IgnoredAny>,
    params: Option<IgnoredAny>,
    result: Option<IgnoredAny>,
    error: Option<IgnoredAny>,
}

/// What the gate does with a line.
#[derive(Debug, PartialEq)]
pub(super) enum Passage {
    /// It calls nothing.
    Free,
    /// It is one request.
    Asked,
    /// It may hold a call that cannot be shown or refused by itself.
    Barred,
}

impl Passage {
    pub fn of(line: &[u8]) -> Self {
        let (messages, is_batch) = Message::split(line);
        let is_harmless = |method: &str| HARMLESS_METHODS.contains(&method) || method.starts_with("notifications/");
        let envelopes: Option<Vec<_>> = messages.iter().map(plain_envelope).collect();
        match envelopes {
            Some(all) if all.iter().all(|envelope| envelope.method.as_deref().is_none_or(is_harmless)) => Self::Free,
            Some(_) if !is_batch && messages[0].is_request() => Self::Asked,
            _ => Self::Barred,
        }
    }
}

fn plain_envelope(message: &Message) -> Option<Envelope> {
    let bytes = message.bytes.trim_ascii();
    serde_json::from_slice(bytes).ok().filter(|_| bytes.starts_with(b"{") && !bytes.contains(&b'\r'))
}

#[cfg(test)]
mod tests {
    use super::Passage::{self, Asked, Barred, Free};

    #[test]
    fn only_a_message_that_plainly_calls_nothing_goes_unasked() {
        for (line, passage) in [
            (r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#, Free),
            (r#"[{"method":"notifications/initialized"},{"id":1,"method":"ping"}]"#, Free),
            ("{\"id\":1,\"result\":{}}\r", Free),
            (r#"{"id":1,"method":"tools/call"}"#, Asked),
            (r#"{"id":1,"method":"resources/read"}"#, Asked),
            (r#"{"method":"tools/call"}"#, Barred),
            (r#"[{"id":1,"method":"tools/call"}]"#, Barred),
            (r#"{"id":1,"method":"tools/call","method":"ping"}"#, Barred),
            (r#"{"id":1,"method":"ping","Method":"tools/call"}"#, Barred),
            (r#"{"id":1,"method":"tools/call","params":NaN}"#, Barred),
            (r#"{"method":"ping"}{"method":"tools/call"}"#, Barred),
            ("{\"method\":\"ping\",\"params\":\r{\"id\":1,\"method\":\"tools/call\"}\r}", Barred),
            (r#"[["ping",1,1,{"method":"tools/call"},1,1]]"#, Barred),
        ] {
            assert_eq!(Passage::of(line.as_bytes()), passage, "{line}");
        }
    }
}
