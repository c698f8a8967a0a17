//! Calls and their answers. `B` is how a body is held: as bytes, or as a [`Body`](super::Body) of a journal.
//!
//! Every call has the same three bodies, so that search, erasure and comparison need no case for each operation.

use serde::{Deserialize, Serialize};

use super::default::is_default;
use super::grants::Gate;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound(serialize = "B: Serialize + Default + PartialEq", deserialize = "B: Deserialize<'de> + Default"))]
pub struct Call<B = Vec<u8>> {
    pub op: Op,
    /// What is acted on: a path, `METHOD url`, a tool, a store.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: B,
    /// Headers, a second path, a key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub detail: B,
    /// The payload.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: B,
}

impl Call {
    pub fn new(op: Op) -> Self {
        Self { op, target: Vec::new(), detail: Vec::new(), data: Vec::new() }
    }

    pub fn target(self, target: impl Into<Vec<u8>>) -> Self {
        Self { target: target.into(), ..self }
    }

    pub fn detail(self, detail: impl Into<Vec<u8>>) -> Self {
        Self { detail: detail.into(), ..self }
    }

    pub fn data(self, data: impl Into<Vec<u8>>) -> Self {
        Self { data: data.into(), ..self }
    }
}

/// `→` introduces the answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    /// The harness is run. data: its settings → data: its error, if any.
    Run,
    /// target: `component.function`; detail: `{"id", "name"}` as the caller gave them; data: JSON arguments → data.
    Tool,
    /// A component is about to be offered. Recorded only when loading needs approval. target: its name and digest.
    Load,
    /// → data: JSON list of tools.
    ListTools,
    /// target: the model; data: a request → data: a reply,
    /// detail: the reply's `details`. Each attempt is an [`Op::Exchange`] beneath it.
    Model,
    /// One request to a provider, as sent. target: `METHOD url`; detail: headers; data: body → a head fact, chunks,
    /// and numbers: `[status]`. With no [`Op::Model`] above it, it is an outside process's model call.
    Exchange,
    /// One message to or from an MCP server. target: the method, then the tool's name if any; data: the message →
    /// data: the response.
    Mcp {
        #[serde(default, skip_serializing_if = "is_default")]
        from_server: bool,
    },
    /// An outside process is run. target: the program; data: JSON list of its arguments → numbers: `[exit status]`.
    Process,
    /// An imported record with no meaning here. target: its type; data: its bytes.
    Unrecognised,
    /// → data: the user's message, and numbers: `[1]`; or `[0]` when the user has finished.
    Listen,
    /// data: text for the user.
    Say,
    /// Beneath the step it decides. target: what the person was shown → ok or denied, with detail: who decided.
    Approval { gate: Gate },
    /// → data: JSON list of `[name, value]`.
    Environment,
    /// → data: JSON list of the paths at which folders are offered. Their handles count from 1.
    Folders,
    /// data: bytes for standard output or error.
    Print { error: bool },
    /// → numbers: `[nanoseconds]`, since the Unix epoch or since the instance began.
    Clock { wall: bool },
    /// → data.
    Random { length: u64 },
    /// → numbers: the positions in `waits` that are ready.
    Poll { waits: Vec<Wait>, block: bool },
    /// target: the component's path, joined to its handle's path as it was given.
    File { handle: u32, action: FileAction },
    /// Sends a request; `request` counts an instance's requests from 1. target: `METHOD url`; detail: headers;
    /// data: body → a head fact, chunks, and numbers: `[status]`. The component learns of it only through
    /// [`Op::Response`] and [`Op::Receive`].
    Http { request: u32 },
    /// → numbers: `[status]` and detail: headers; no numbers while it is pending.
    Response { request: u32 },
    /// → data, and numbers: `[1]` at the end of the body.
    Receive { request: u32, length: u64, block: bool },
    /// The component has let go of a request before its end.
    Abandon { request: u32 },
    /// target: the store; detail: the key.
    Store(StoreAction),
    /// Always refused. target: what was asked for, such as `tcp connect 192.0.2.1:80`.
    Socket,
    /// Always refused. target: the name.
    Dns,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    /// The monotonic clock reaches this reading.
    Until(u64),
    Response(u32),
    Receive(u32),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct OpenMode {
    #[serde(skip_serializing_if = "is_default")]
    pub read: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub write: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub create: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub truncate: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub exclusive: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub directory: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub follow: bool,
}

impl OpenMode {
    pub fn changes(self) -> bool {
        self.write || self.create || self.truncate
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NewTime {
    Keep,
    Now,
    At { seconds: u64, nanoseconds: u32 },
}

/// How a call names its file: by the handle alone, or by a path beneath it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Handle,
    Path,
    /// A path whose last symbolic link is followed.
    FollowedPath,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum FileAction {
    /// `opened` is the new handle → numbers: the file type, and a hash that tells files apart.
    Open {
        opened: u32,
        mode: OpenMode,
    },
    Close,
    /// → data, and numbers: `[1]` at the end of the file.
    Read {
        offset: u64,
        length: u64,
    },
    /// No offset appends. data: the bytes.
    Write {
        offset: Option<u64>,
    },
    Resize {
        size: u64,
    },
    Sync,
    /// → data: JSON list of `[file type, name]`.
    List,
    /// → numbers: file type, links, size, then seconds and nanoseconds of access, modification and change.
    Stat {
        via: Via,
    },
    /// → numbers: two halves of a hash that tells files apart.
    Identify {
        via: Via,
    },
    SetTimes {
        via: Via,
        accessed: NewTime,
        modified: NewTime,
    },
    MakeFolder,
    RemoveFolder,
    Remove,
    /// detail: the new path, beneath handle `to`.
    Rename {
        to: u32,
    },
    /// detail: the new path, beneath handle `to`.
    Link {
        to: u32,
        follow: bool,
    },
    /// detail: what the link will point to.
    Symlink,
    /// → data.
    ReadLink,
}

impl FileAction {
    /// Whether `target` goes on past the handle's own path.
    pub fn has_path(&self) -> bool {
        match self {
            Self::Stat { via } | Self::Identify { via } | Self::SetTimes { via, .. } => *via != Via::Handle,
            Self::Close | Self::Read { .. } | Self::Write { .. } | Self::Resize { .. } | Self::Sync | Self::List => {
                false
            }
            Self::Open { .. }
            | Self::MakeFolder
            | Self::RemoveFolder
            | Self::Remove
            | Self::Rename { .. }
            | Self::Link { .. }
            | Self::Symlink
            | Self::ReadLink => true,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum StoreAction {
    Open,
    /// → data, and numbers: `[1]` if the key exists.
    Get,
    /// → numbers: `[1]` if the key exists.
    Exists,
    /// data: the value.
    Set,
    Delete,
    /// → data: JSON list of keys, and numbers: `[cursor]` if there are more.
    Keys {
        cursor: u64,
    },
    /// → numbers: `[new value]`.
    Increment {
        by: u64,
    },
}
