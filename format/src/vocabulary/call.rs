//! Calls and their answers. `B` is how a body is held: as bytes, or as a [`Body`](super::Body) of a journal.
//!
//! Every call has the same three bodies, so that search, erasure and comparison need no case for each operation.

use serde::{Deserialize, Serialize};

#[cfg(doc)]
use super::answer::Answer;
use super::default::is_default;
use super::grants::Gate;
use super::ids::Digest;
#[cfg(doc)]
use super::sandbox::SandboxReport;

/// What a step asks for. [`Op`] says what each body holds for each operation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound(serialize = "B: Serialize + Default + PartialEq", deserialize = "B: Deserialize<'de> + Default"))]
pub struct Call<B = Vec<u8>> {
    /// The operation.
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
    /// A call whose bodies are all empty.
    pub fn new(op: Op) -> Self {
        Self { op, target: Vec::new(), detail: Vec::new(), data: Vec::new() }
    }

    /// Sets what is acted on.
    pub fn target(self, target: impl Into<Vec<u8>>) -> Self {
        Self { target: target.into(), ..self }
    }

    /// Sets the headers, second path or key.
    pub fn detail(self, detail: impl Into<Vec<u8>>) -> Self {
        Self { detail: detail.into(), ..self }
    }

    /// Sets the payload.
    pub fn data(self, data: impl Into<Vec<u8>>) -> Self {
        Self { data: data.into(), ..self }
    }
}

/// The operation of a call. Each variant says what the call's `target`, `detail` and `data` hold, and which constructor
/// of [`Answer`] makes its answer. Any call can also end with [`Answer::failure`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    /// Runs the harness. `data` is its settings. The answer's `data` is its error, if any.
    Run,
    /// Calls a tool. `target` is `component.function`, `detail` is `{"id", "name"}` as the caller gave them, and `data`
    /// is the arguments as JSON. The answer is [`Answer::ok`] with the result.
    Tool,
    /// Offers a component, and is recorded only when loading needs approval. `target` is its name and digest.
    Load,
    /// Asks for the tools. The answer is [`Answer::ok`] with a JSON list.
    ListTools,
    /// Calls the model that `target` names, with the request in `data`. The answer is [`Answer::ok`] with the reply,
    /// and its `detail` is the reply's `details`. Each attempt is an [`Op::Exchange`] beneath this step. If a fork
    /// inherited the step although its harness gave other options, tools or system messages, the call's `detail` has those.
    Model,
    /// Sends one request to a provider. `target` is `METHOD url`, `detail` is the headers and `data` is the body, as
    /// sent. The response is a head fact and chunks, and the answer is [`Answer::http`]. With no [`Op::Model`] above
    /// it, this is an outside process's model call.
    Exchange,
    /// Passes one message to or from an MCP server. `target` is the method, then the tool's name if any, and `data` is
    /// the message. The answer's `data` is the response.
    Mcp {
        /// Whether the server sent the message.
        #[serde(default, skip_serializing_if = "is_default")]
        from_server: bool,
    },
    /// Runs an outside process. `target` is the program, and `data` is a JSON list of its arguments. The answer has
    /// [`Answer::with_exit_status`].
    Process,
    /// Notes how the process above it is contained, before its first program runs. `data` is a [`SandboxReport`] as
    /// JSON.
    Sandbox,
    /// A contained process starts the program in `target`, with the JSON list of arguments in `data`, from the folder in
    /// `detail`. These are read from its memory, so they are as it asked and decide no verdict. The answer has
    /// [`Answer::with_exit_status`] if the status is known.
    Command,
    /// A contained process tries the path in `target`, which no grant covers. `detail` is the system call. With
    /// the code `displaced`, the host found at the end that the path was no longer hidden or read-only.
    Path,
    /// Notes what has changed in the folders of a contained session since the snapshot before. `data` is the manifest.
    Snapshot {
        /// A running hash of the ids of all the contents that the session's snapshots have named so far.
        contents: Digest,
    },
    /// Keeps an imported record that has no meaning here. `target` is its type, and `data` is its bytes.
    Unrecognised,
    /// Waits for the user. The answer is [`Answer::present`] with their message, or [`Answer::absent`] when they have
    /// finished.
    Listen,
    /// Shows the text in `data` to the user.
    Say,
    /// Asks a person about the step above it. `target` is what they were shown. The answer is [`Answer::ok`] or
    /// [`Answer::denied`], and its `detail` says who decided.
    Approval {
        /// The kind of action that needs approval.
        gate: Gate,
    },
    /// Asks for the environment. The answer is [`Answer::ok`] with a JSON list of `[name, value]`.
    Environment,
    /// Asks for the granted folders. The answer is [`Answer::ok`] with a JSON list of the paths at which they are
    /// offered. Their handles count from 1.
    Folders,
    /// Writes `data` to standard output or standard error. A log message goes to standard error, with its context in
    /// `target` and its level in `detail`.
    Print {
        /// Whether it goes to standard error.
        error: bool,
    },
    /// Reads a clock. The answer is [`Answer::clock`].
    Clock {
        /// Whether the reading counts from the Unix epoch, and not from the start of the instance.
        wall: bool,
    },
    /// Draws random bytes. The answer is [`Answer::ok`] with the bytes.
    Random {
        /// How many bytes.
        length: u64,
    },
    /// Asks which timers and responses are ready. The answer is [`Answer::ready`].
    Poll {
        /// What is waited for.
        waits: Vec<Wait>,
        /// Whether to wait until one is ready.
        block: bool,
    },
    /// Acts on a file or folder. `target` is the component's path, joined to its handle's path as that was given.
    File {
        /// The open file or folder that the action starts from.
        handle: u32,
        /// What is done, which also decides the answer.
        action: FileAction,
    },
    /// Sends a request. `target` is `METHOD url`, `detail` is the headers and `data` is the body. The response is a
    /// head fact and chunks, and the answer is [`Answer::http`]. The component learns of it only through
    /// [`Op::Response`] and [`Op::Receive`].
    Http {
        /// The request's number within its instance, from 1.
        request: u32,
    },
    /// Asks for the head of a response. The answer is [`Answer::http`] with the headers in `detail`. While the response
    /// is pending, [`Answer::http_status`] is None.
    Response {
        /// The request's number.
        request: u32,
    },
    /// Reads from the body of a response. The answer is [`Answer::bytes`].
    Receive {
        /// The request's number.
        request: u32,
        /// The most bytes to read.
        length: u64,
        /// Whether to wait for bytes.
        block: bool,
    },
    /// The component drops a request before its end.
    Abandon {
        /// The request's number.
        request: u32,
    },
    /// Acts on a store. `target` is the store, and `detail` is the key.
    Store(StoreAction),
    /// Tries to use a socket, which is always refused. `target` is the attempt, such as `tcp connect 192.0.2.1:80`.
    Socket,
    /// Tries to look up the name in `target`, which is always refused.
    Dns,
    /// Calls an import that the host does not offer, which is always refused. `target` is `interface#function`, or the
    /// name of a bare function.
    Import,
}

/// Something that a poll waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    /// The monotonic clock reaches this reading.
    Until(u64),
    /// The head of the response to this request arrives.
    Response(u32),
    /// The response to this request has more bytes, or ends.
    Receive(u32),
}

/// How a file or folder is opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct OpenMode {
    /// It may be read.
    #[serde(skip_serializing_if = "is_default")]
    pub read: bool,
    /// It may be written.
    #[serde(skip_serializing_if = "is_default")]
    pub write: bool,
    /// It is created if it is missing.
    #[serde(skip_serializing_if = "is_default")]
    pub create: bool,
    /// It is emptied.
    #[serde(skip_serializing_if = "is_default")]
    pub truncate: bool,
    /// It must not exist yet.
    #[serde(skip_serializing_if = "is_default")]
    pub exclusive: bool,
    /// It must be a folder.
    #[serde(skip_serializing_if = "is_default")]
    pub directory: bool,
    /// A symbolic link at the end of the path is followed.
    #[serde(skip_serializing_if = "is_default")]
    pub follow: bool,
}

impl OpenMode {
    /// Whether opening in this way can change the file.
    pub fn changes(self) -> bool {
        self.write || self.create || self.truncate
    }
}

/// What to set one of a file's times to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NewTime {
    /// The time stays as it is.
    Keep,
    /// The present time.
    Now,
    /// A time since the Unix epoch.
    At {
        /// Whole seconds.
        seconds: u64,
        /// Nanoseconds past those.
        nanoseconds: u32,
    },
}

/// How a call names its file: by the handle alone, or by a path beneath it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    /// The handle's own file.
    Handle,
    /// A path whose last symbolic link is not followed.
    Path,
    /// A path whose last symbolic link is followed.
    FollowedPath,
}

/// What an [`Op::File`] does. Unless a variant says otherwise, its answer is an empty [`Answer::ok`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FileAction {
    /// Opens a file or folder. The answer is [`Answer::opened`].
    Open {
        /// The new handle.
        opened: u32,
        /// How it is opened.
        mode: OpenMode,
    },
    /// Closes the handle.
    Close,
    /// Reads from a file. The answer is [`Answer::bytes`].
    Read {
        /// Where to begin.
        offset: u64,
        /// The most bytes to read.
        length: u64,
    },
    /// Writes the call's `data` to a file.
    Write {
        /// Where to begin. None appends.
        offset: Option<u64>,
    },
    /// Cuts or extends a file.
    Resize {
        /// The new size in bytes.
        size: u64,
    },
    /// Makes a file durable.
    Sync,
    /// Lists a folder. The answer is [`Answer::ok`] with a JSON list of `[file type, name]`.
    List,
    /// Asks for a file's type, size and times. The answer is [`Answer::stat`].
    Stat {
        /// How the file is named.
        via: Via,
    },
    /// Asks for a hash that tells files apart. The answer is [`Answer::identified`].
    Identify {
        /// How the file is named.
        via: Via,
    },
    /// Sets a file's times.
    SetTimes {
        /// How the file is named.
        via: Via,
        /// The time of its last access.
        accessed: NewTime,
        /// The time of its last modification.
        modified: NewTime,
    },
    /// Creates a folder.
    MakeFolder,
    /// Removes an empty folder.
    RemoveFolder,
    /// Removes a file.
    Remove,
    /// Moves a file or folder to the path in the call's `detail`.
    Rename {
        /// The handle that the new path is beneath.
        to: u32,
    },
    /// Makes a hard link at the path in the call's `detail`.
    Link {
        /// The handle that the new path is beneath.
        to: u32,
        /// Whether a symbolic link at the end of the old path is followed.
        follow: bool,
    },
    /// Makes a symbolic link that points to the call's `detail`.
    Symlink,
    /// Reads a symbolic link. The answer is [`Answer::ok`] with what it points to.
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

    /// Its name, as it is stored and shown.
    pub fn into_str(&self) -> &'static str {
        self.into()
    }
}

/// What an [`Op::Store`] does. Unless a variant says otherwise, its answer is an empty [`Answer::ok`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StoreAction {
    /// Opens the store.
    Open,
    /// Reads a value. The answer is [`Answer::present`] with the value, or [`Answer::absent`].
    Get,
    /// Asks whether the key exists. The answer is an empty [`Answer::present`], or [`Answer::absent`].
    Exists,
    /// Sets the key to the call's `data`.
    Set,
    /// Removes the key.
    Delete,
    /// Lists keys. The answer is [`Answer::ok`] with a JSON list, and has [`Answer::with_cursor`].
    Keys {
        /// Where the listing goes on from.
        cursor: u64,
    },
    /// Adds to a number. The answer is [`Answer::incremented`].
    Increment {
        /// How much to add.
        by: u64,
    },
}

impl StoreAction {
    /// Its name, as it is stored and shown.
    pub fn into_str(&self) -> &'static str {
        self.into()
    }
}
