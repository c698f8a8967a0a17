//! Calls and their answers. `B` is how a body is held: as bytes, or as a [`Body`](super::Body) of a journal.
//!
//! Every call has the same three bodies, so that search, erasure and comparison need no case for each operation.

use serde::{Deserialize, Serialize};

use super::{Gate, is_default};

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Ok,
    Error,
    /// The host refused, and the call had no effect.
    Denied,
    /// Begun, and cut short.
    Incomplete,
}

impl Status {
    /// A step with no outcome is `unknown`: it may or may not have happened.
    pub fn name(status: Option<Self>) -> &'static str {
        match status {
            Some(Self::Ok) => "ok",
            Some(Self::Error) => "error",
            Some(Self::Denied) => "denied",
            Some(Self::Incomplete) => "incomplete",
            None => "unknown",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(bound(serialize = "B: Serialize + Default + PartialEq", deserialize = "B: Deserialize<'de> + Default"))]
pub struct Answer<B = Vec<u8>> {
    pub status: Status,
    /// The kind of failure, in the host's own words: `no-entry`, `trap`, `time-limit`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub code: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub numbers: Vec<u64>,
    /// The result. A tool's own error is its result too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: B,
    #[serde(default, skip_serializing_if = "is_default")]
    pub detail: B,
    /// The host's explanation of a failure or refusal.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: B,
    /// Present exactly when a component was executed for this step.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fuel: Option<u64>,
}

impl Answer {
    pub fn ok(data: impl Into<Vec<u8>>) -> Self {
        Self { data: data.into(), ..Self::default() }
    }

    pub fn numbers(numbers: impl Into<Vec<u64>>) -> Self {
        Self { numbers: numbers.into(), ..Self::default() }
    }

    pub fn failure(status: Status, code: &str, message: impl Into<String>) -> Self {
        Self { status, code: Some(code.into()), message: message.into().into_bytes(), ..Self::default() }
    }

    pub fn error(code: &str, message: impl Into<String>) -> Self {
        Self::failure(Status::Error, code, message)
    }

    pub fn denied(code: &str, message: impl Into<String>) -> Self {
        Self::failure(Status::Denied, code, message)
    }

    /// What a caller is told: the result if there is one, else the host's explanation.
    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(if self.message.is_empty() { &self.data } else { &self.message })
    }
}

impl<B> Answer<B> {
    pub fn is_ok(&self) -> bool {
        self.status == Status::Ok
    }

    pub fn has_code(&self, code: &str) -> bool {
        self.code.as_deref() == Some(code)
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
    /// → data: JSON list of [`Tool`](crate::traffic::Tool).
    ListTools,
    /// target: the model; data: a [`Request`](crate::traffic::Request) → data: a [`Reply`](crate::traffic::Reply),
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

/// File types are numbered: 0 unknown, 1 block device, 2 character device, 3 directory, 4 FIFO, 5 symbolic link,
/// 6 regular file, 7 socket.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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
    pub fn changes(&self) -> bool {
        match self {
            Self::Open { mode, .. } => mode.changes(),
            Self::Close
            | Self::Read { .. }
            | Self::Sync
            | Self::List
            | Self::Stat { .. }
            | Self::Identify { .. }
            | Self::ReadLink => false,
            Self::Write { .. }
            | Self::Resize { .. }
            | Self::SetTimes { .. }
            | Self::MakeFolder
            | Self::RemoveFolder
            | Self::Remove
            | Self::Rename { .. }
            | Self::Link { .. }
            | Self::Symlink => true,
        }
    }

    /// Whether `target` goes on past the handle's own path.
    pub fn has_path(&self) -> bool {
        match self {
            Self::Stat { via } | Self::Identify { via } | Self::SetTimes { via, .. } => *via != Via::Handle,
            Self::Close | Self::Read { .. } | Self::Write { .. } | Self::Resize { .. } | Self::Sync | Self::List => {
                false
            }
            _ => true,
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Open { .. } => "open",
            Self::Close => "close",
            Self::Read { .. } => "read",
            Self::Write { .. } => "write",
            Self::Resize { .. } => "resize",
            Self::Sync => "sync",
            Self::List => "list",
            Self::Stat { .. } => "stat",
            Self::Identify { .. } => "identify",
            Self::SetTimes { .. } => "set_times",
            Self::MakeFolder => "make_folder",
            Self::RemoveFolder => "remove_folder",
            Self::Remove => "remove",
            Self::Rename { .. } => "rename",
            Self::Link { .. } => "link",
            Self::Symlink => "symlink",
            Self::ReadLink => "read_link",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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

impl StoreAction {
    pub fn changes(&self) -> bool {
        matches!(self, Self::Set | Self::Delete | Self::Increment { .. })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Get => "get",
            Self::Exists => "exists",
            Self::Set => "set",
            Self::Delete => "delete",
            Self::Keys { .. } => "keys",
            Self::Increment { .. } => "increment",
        }
    }
}

/// The family of a step, as `log` and filters name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Run,
    Process,
    Load,
    User,
    Model,
    Exchange,
    Tool,
    Mcp,
    Approval,
    File,
    Http,
    /// A component looks at the response to one of its requests.
    Receive,
    Store,
    Socket,
    Dns,
    /// A component asks for its environment, folders or tools.
    Setup,
    Print,
    Clock,
    Random,
    Poll,
    Unrecognised,
}

impl Op {
    /// Housekeeping that says little about what an agent did.
    pub fn is_routine(&self) -> bool {
        use FileAction::{Close, Identify, Stat, Sync};
        matches!(self, Self::File { action: Close | Sync | Stat { .. } | Identify { .. }, .. })
            || matches!(self, Self::Store(StoreAction::Open))
            || matches!(self.kind(), Kind::Clock | Kind::Poll | Kind::Random | Kind::Receive | Kind::Setup)
    }

    /// Asks to change a file or a store.
    pub fn is_change(&self) -> bool {
        match self {
            Self::File { action, .. } => action.changes(),
            Self::Store(action) => action.changes(),
            _ => false,
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Run => Kind::Run,
            Self::Process => Kind::Process,
            Self::Load => Kind::Load,
            Self::Listen | Self::Say => Kind::User,
            Self::Model => Kind::Model,
            Self::Exchange => Kind::Exchange,
            Self::Tool => Kind::Tool,
            Self::Mcp { .. } => Kind::Mcp,
            Self::Approval { .. } => Kind::Approval,
            Self::File { .. } => Kind::File,
            Self::Http { .. } => Kind::Http,
            Self::Response { .. } | Self::Receive { .. } | Self::Abandon { .. } => Kind::Receive,
            Self::Store(_) => Kind::Store,
            Self::Socket => Kind::Socket,
            Self::Dns => Kind::Dns,
            Self::Environment | Self::Folders | Self::ListTools => Kind::Setup,
            Self::Print { .. } => Kind::Print,
            Self::Clock { .. } => Kind::Clock,
            Self::Random { .. } => Kind::Random,
            Self::Poll { .. } => Kind::Poll,
            Self::Unrecognised => Kind::Unrecognised,
        }
    }
}
