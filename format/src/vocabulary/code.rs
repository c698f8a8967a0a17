//! Failure codes: why a step did not end well. `docs/format.md` lists them.

use serde::{Deserialize, Serialize};

/// The kind of a failure or refusal. A journal stores its name, such as `time-limit`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString, strum::EnumIter)]
#[serde(from = "String", into = "String")]
#[strum(serialize_all = "kebab-case")]
pub enum Code {
    /// No grant allows the call.
    NotGranted,
    /// The call would change a folder that is granted read-only.
    ReadOnly,
    /// The path leads out of its granted folder.
    Outside,
    /// The call would move or remove a granted folder.
    GrantedFolder,
    /// The host is at an address that only a `local` grant reaches.
    BlockedAddress,
    /// The call needed approval and did not get it.
    NotApproved,
    /// A tool asked for something that only the harness may ask for.
    NotHarness,
    /// The call would reveal the value of a secret, or cut it in two.
    Secret,

    /// The instance reached its `time` limit.
    TimeLimit,
    /// The instance reached its `memory` limit.
    MemoryLimit,
    /// The instance reached its `fuel` limit.
    FuelLimit,
    /// The instance reached its `handles` limit.
    HandleLimit,
    /// A request, response, value or result was larger than the `body` limit.
    BodyLimit,
    /// The instance reached its `journal` limit.
    JournalLimit,
    /// A signal ended the session.
    Interrupted,

    /// The component crashed.
    Trap,
    /// The component or process exited with a failure.
    Exit,
    /// The component passed a path, key, URL or headers that were too long.
    TooLong,
    /// The component called an import that the host does not offer, and that could not give it an error.
    UnknownImport,
    /// A buffered write failed after the component was told that it had succeeded.
    WriteFailed,
    /// The process could not be started.
    NotStarted,

    /// A hidden or read-only path was replaced or moved while a contained process ran, and its mount went with it.
    Displaced,

    /// No tool has the name that was called.
    UnknownTool,
    /// The arguments do not fit the tool.
    BadArguments,
    /// The tool returned an error of its own.
    Failed,
    /// The model request could not be encoded for its API.
    BadRequest,
    /// The model's provider reported an error.
    Provider,
    /// An MCP server reported that its tool failed.
    Tool,
    /// An MCP server ended before it answered.
    ServerEnded,

    /// The name could not be looked up.
    Dns,
    /// No connection could be made.
    Refused,
    /// The peer took too long.
    Timeout,
    /// The TLS handshake failed.
    Tls,
    /// HTTP could not be spoken with the peer, or an MCP peer answered with a JSON-RPC error.
    Protocol,
    /// The response could not be decoded.
    Encoding,
    /// The response broke off.
    Cut,
    /// The response ended before the model's answer did.
    Unfinished,
    /// The caller left before the response ended.
    Abandoned,

    /// The store failed.
    Store,
    /// The value to increment is not a number, or would overflow.
    NotANumber,
    /// The file does not exist.
    NoEntry,
    /// The file is not open for that use.
    BadDescriptor,
    /// The file is of a type that cannot be opened.
    Unsupported,

    /// A person gave a fork this answer, and the call was not made.
    Supplied,
    /// The session was cut off during the call, which may or may not have happened.
    UnknownOutcome,

    /// Another file error, by its name in `wasi:filesystem`, or a code of a later release.
    #[strum(default)]
    Other(String),
}

impl From<String> for Code {
    fn from(name: String) -> Self {
        name.as_str().into()
    }
}

impl From<Code> for String {
    fn from(code: Code) -> Self {
        code.to_string()
    }
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn the_format_page_lists_every_code() {
        let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/format.md")).unwrap();
        for code in Code::iter().filter(|code| !matches!(code, Code::Other(_))) {
            assert!(page.contains(&format!("`{code}`")), "{code}");
        }
    }

    #[test]
    fn a_code_of_a_later_release_keeps_its_name() {
        assert_eq!(Code::from("not-a-number"), Code::NotANumber);
        assert_eq!(Code::from("Time-Limit").to_string(), "Time-Limit");
    }
}
