//! The records of a journal. They hold numbers and text that the host chose; all other text is in bodies, which can be erased.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::answer::Answer;
use super::call::Call;
use super::default::is_default;
use super::ids::{Digest, SessionId};
use crate::key::PublicKey;

pub(crate) const FORMAT_VERSION: u32 = 1;

/// A range of the journal's run of pieces. The default is the empty body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "(u64, u64)", into = "(u64, u64)")]
pub struct Body {
    /// Its position in the run.
    pub start: u64,
    /// The size in bytes, except that every tiny body is padded to one span.
    pub span: u64,
}

impl Body {
    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.span == 0
    }

    /// The position in the run just past it.
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.span)
    }
}

impl From<(u64, u64)> for Body {
    fn from((start, span): (u64, u64)) -> Self {
        Self { start, span }
    }
}

impl From<Body> for (u64, u64) {
    fn from(body: Body) -> Self {
        (body.start, body.span)
    }
}

/// How a session or component was recorded, ordered from what proves most to what proves least.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Origin {
    /// It ran in the sandbox, so the record has all that it did.
    Confined,
    /// It ran as a process in namespaces, so the record has what it could reach and every request that it made.
    Contained,
    /// It ran outside, and the record has what passed through Verbatim.
    Observed,
    /// The record was made from another program's transcript.
    Imported,
}

impl Origin {
    /// Its name, as it is stored and shown.
    pub fn into_str(&self) -> &'static str {
        self.into()
    }
}

/// The first frame of a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "StoredStart", into = "StoredStart")]
pub struct Start {
    /// The version of the format.
    pub version: u32,
    /// The session's id.
    pub session: SessionId,
    /// The key that signs this session.
    pub signer: PublicKey,
    /// Microseconds since the Unix epoch. Every `at` counts microseconds from here.
    pub time: i64,
    /// The workload's name.
    pub name: String,
    /// How the session was recorded.
    pub origin: Origin,
    /// Names the engine and whatever else decides how much fuel a component uses.
    pub engine: String,
    /// Named values that describe the run, such as the release that recorded it.
    pub settings: BTreeMap<String, String>,
    /// The session that this one forked from, if any.
    pub parent: Option<Parent>,
}

impl Start {
    /// The setting of a session that is made to be committed with a test suite.
    pub const TEST_SUITE: (&str, &str) = ("purpose", "test-suite");

    /// Whether the session has that setting.
    pub fn is_for_test_suite(&self) -> bool {
        self.settings.get(Self::TEST_SUITE.0).is_some_and(|value| value == Self::TEST_SUITE.1)
    }
}

/// A start as it is stored. A verifier calls a start with an origin that it does not know `broken`, so `contained` is
/// stored as `observed` with a key that raises it.
#[derive(Serialize, Deserialize)]
struct StoredStart {
    version: u32,
    session: SessionId,
    signer: PublicKey,
    time: i64,
    name: String,
    origin: Origin,
    #[serde(default, skip_serializing_if = "is_default")]
    contained: bool,
    engine: String,
    #[serde(default, skip_serializing_if = "is_default")]
    settings: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    parent: Option<Parent>,
}

impl From<Start> for StoredStart {
    fn from(start: Start) -> Self {
        let Start { version, session, signer, time, name, origin, engine, settings, parent } = start;
        let contained = origin == Origin::Contained;
        let origin = if contained { Origin::Observed } else { origin };
        Self { version, session, signer, time, name, origin, contained, engine, settings, parent }
    }
}

impl TryFrom<StoredStart> for Start {
    type Error = &'static str;

    fn try_from(stored: StoredStart) -> Result<Self, Self::Error> {
        let StoredStart { version, session, signer, time, name, origin, contained, engine, settings, parent } = stored;
        let origin = match origin {
            Origin::Contained => return Err("a start cannot have the origin `contained`"),
            Origin::Observed if contained => Origin::Contained,
            other => other,
        };
        Ok(Self { version, session, signer, time, name, origin, engine, settings, parent })
    }
}

/// The session that a fork came from. Its frames follow the fork's start frame.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    /// The parent's id.
    pub session: SessionId,
    /// How many frames of the parent follow.
    pub frames: u64,
    /// The parent's chain head after the last of those frames.
    pub head: Digest,
    /// The parent's step at which the fork went live.
    pub step: u64,
}

/// The payload of a record frame.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// A component is declared.
    Component(Component),
    /// The host notes who ran the session, or where.
    Context(ContextItem),
    /// A step begins.
    Intent(Intent),
    /// The host saw something during a step.
    Fact(Fact),
    /// More of a step's response arrived.
    Chunk(Chunk),
    /// A step ends.
    Outcome(Outcome),
    /// The session ends.
    End(End),
}

impl Record {
    /// The bodies that the record names, padded with empty ones.
    pub fn bodies(&self) -> [Body; 3] {
        let none = Body::default();
        match self {
            Self::Component(component) => [component.code, component.grants, none],
            Self::Intent(Intent { call, .. }) => [call.target, call.detail, call.data],
            Self::Context(ContextItem { value: body, .. })
            | Self::Fact(Fact { value: body, .. })
            | Self::Chunk(Chunk { data: body, .. }) => [*body, none, none],
            Self::Outcome(Outcome { answer, .. }) => [answer.data, answer.detail, answer.message],
            Self::End(_) => [none; 3],
        }
    }
}

/// What a component does in a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It runs the agent's loop.
    Harness,
    /// It offers tools to the harness.
    Tool,
    /// An outside agent, MCP client or transcript.
    Process,
    /// An outside MCP server.
    Server,
}

/// Declares a component, process or server that steps can refer to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Component {
    /// The number by which steps refer to it, from 1.
    pub id: u32,
    /// Its name.
    pub name: String,
    /// What it does in the session.
    pub role: Role,
    /// How it was recorded.
    pub origin: Origin,
    /// The hash of its code, if it has code.
    #[serde(default, skip_serializing_if = "is_default")]
    pub digest: Option<Digest>,
    /// The component itself, if it is small enough to travel here.
    #[serde(default, skip_serializing_if = "is_default")]
    pub code: Body,
    /// [`Grants`](super::Grants) as JSON. It is empty for a party that is neither confined nor contained.
    #[serde(default, skip_serializing_if = "is_default")]
    pub grants: Body,
}

/// One value that describes the session. Each has a body of its own, so that it can be erased alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContextItem {
    /// What the value means.
    pub kind: ContextKind,
    /// The value, as text.
    pub value: Body,
}

/// What a context record says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ContextKind {
    /// The name of the account that ran the session.
    User,
    /// The host name of the machine.
    Machine,
    /// The working folder.
    Folder,
    /// The git commit that was checked out there.
    Commit,
    /// The command that began a session of components. A process has its command in its step.
    Command,
    /// A label, as `KEY=VALUE`.
    Label,
    /// What the session cost by a transcript's account, as a decimal number of US dollars.
    Cost,
}

/// Begins a step. It is recorded before the call is made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    /// The step's number, from 1.
    pub step: u64,
    /// The step that this one is beneath.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<u64>,
    /// Who acts. For a tool call this is the tool; its caller is the parent step's component.
    pub component: u32,
    /// When it began, in microseconds from the start of the session.
    pub at: u64,
    /// What was asked for.
    pub call: Call<Body>,
    /// A fork took this step from its parent's record and did not make the call again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inherited: bool,
}

/// What the host saw while it carried out a step. Components never receive facts; audits rest on them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fact {
    /// The step during which it was seen.
    pub step: u64,
    /// What the value means.
    pub kind: FactKind,
    /// What was seen.
    pub value: Body,
}

/// What a fact says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FactKind {
    /// The host path behind the step's `target`, as the operating system reports it.
    RealPath,
    /// The host path behind the new name of a rename or link.
    NewRealPath,
    /// The `ip:port` that was dialled.
    Address,
    /// A secret's value went into the request: `NAME header:HEADER` or `NAME query:PARAMETER`.
    Secret,
    /// A response's status and headers, in the form of [`crate::http::Head`].
    Head,
    /// Where credentials were taken out of the step's texts, in the form of [`Mask`](crate::Mask).
    Masks,
}

/// The next bytes of a step's streamed response.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    /// The step whose response it is.
    pub step: u64,
    /// When it arrived, in microseconds from the start of the session.
    pub at: u64,
    /// The bytes.
    pub data: Body,
}

/// Ends a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// The step that ends.
    pub step: u64,
    /// When it ended, in microseconds from the start of the session.
    pub at: u64,
    /// What its caller was told.
    pub answer: Answer<Body>,
}

/// The last record before the seal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    /// When the session ended, in microseconds from its start.
    pub at: u64,
    /// Why it ended.
    pub reason: EndReason,
}

/// Why a session ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EndReason {
    /// The workload finished.
    Completed,
    /// The workload failed.
    Failed,
    /// It was stopped before it finished.
    Interrupted,
}
