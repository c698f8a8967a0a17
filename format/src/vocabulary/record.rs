//! The records of a journal. They hold numbers and the host's own words; all other text is in bodies, which can be erased.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::answer::Answer;
use super::call::Call;
use super::default::is_default;
use crate::PublicKey;

pub const FORMAT_VERSION: u32 = 1;

/// Fixed-size bytes: a byte string in CBOR, hex in JSON and for people.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Hex<const N: usize>(pub [u8; N]);

pub type SessionId = Hex<16>;
pub type Digest = Hex<32>;

impl Digest {
    /// Plain BLAKE3, as `b3sum` prints it.
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }
}

impl<const N: usize> fmt::Display for Hex<N> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&hex::encode(self.0))
    }
}

impl<const N: usize> fmt::Debug for Hex<N> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl<const N: usize> std::str::FromStr for Hex<N> {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut bytes = [0; N];
        hex::decode_to_slice(text, &mut bytes).map(|()| Self(bytes))
    }
}

impl<const N: usize> Serialize for Hex<N> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() { serializer.collect_str(self) } else { serializer.serialize_bytes(&self.0) }
    }
}

impl<'de, const N: usize> Deserialize<'de> for Hex<N> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
        } else {
            serde_bytes::deserialize(deserializer).map(Self)
        }
    }
}

/// A range of the journal's run of pieces. The default is the empty body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "(u64, u64)", into = "(u64, u64)")]
pub struct Body {
    pub start: u64,
    /// The size in bytes, except that every tiny body is padded to one span.
    pub span: u64,
}

impl Body {
    pub fn is_empty(&self) -> bool {
        self.span == 0
    }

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

/// How much a party's record proves, from most to least.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Origin {
    Confined,
    Observed,
    Imported,
}

/// The first frame of a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub version: u32,
    pub session: SessionId,
    pub signer: PublicKey,
    /// Microseconds since the Unix epoch. Every `at` counts microseconds from here.
    pub time: i64,
    pub name: String,
    pub origin: Origin,
    /// Names the engine and whatever else decides how much fuel a component uses.
    pub engine: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub settings: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<Parent>,
}

/// The session that a fork came from. Its frames follow the fork's start frame.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    pub session: SessionId,
    pub frames: u64,
    /// The parent's chain head after the last of those frames.
    pub head: Digest,
    /// The parent's step at which the fork went live.
    pub step: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Component(Component),
    Intent(Intent),
    Fact(Fact),
    Chunk(Chunk),
    Outcome(Outcome),
    End(End),
}

impl Record {
    pub fn bodies(&self) -> [Body; 3] {
        let none = Body::default();
        match self {
            Self::Component(component) => [component.code, component.grants, none],
            Self::Intent(Intent { call, .. }) => [call.target, call.detail, call.data],
            Self::Fact(Fact { value: body, .. }) | Self::Chunk(Chunk { data: body, .. }) => [*body, none, none],
            Self::Outcome(Outcome { answer, .. }) => [answer.data, answer.detail, answer.message],
            Self::End(_) => [none; 3],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Harness,
    Tool,
    /// An outside agent, MCP client or transcript.
    Process,
    /// An outside MCP server.
    Server,
}

/// Declares a party that steps can refer to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Component {
    /// Counts from 1.
    pub id: u32,
    pub name: String,
    pub role: Role,
    pub origin: Origin,
    #[serde(default, skip_serializing_if = "is_default")]
    pub digest: Option<Digest>,
    /// The component itself, if it is small enough to travel here.
    #[serde(default, skip_serializing_if = "is_default")]
    pub code: Body,
    /// [`Grants`](super::Grants) as JSON. Empty for a party that is not confined.
    #[serde(default, skip_serializing_if = "is_default")]
    pub grants: Body,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    /// Counts from 1.
    pub step: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<u64>,
    /// Who acts. For a tool call this is the tool; its caller is the parent step's component.
    pub component: u32,
    pub at: u64,
    pub call: Call<Body>,
    /// A fork took this step from its parent's record and did not make the call again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inherited: bool,
}

/// What the host saw while it carried out a step. Components never receive facts; audits rest on them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fact {
    pub step: u64,
    pub kind: FactKind,
    pub value: Body,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FactKind {
    /// The host path behind the step's `target`, as the operating system reports it.
    RealPath,
    /// The same for the new name of a rename or link.
    NewRealPath,
    /// The `ip:port` that was dialled.
    Address,
    /// A secret's value went into the request: `NAME header:HEADER` or `NAME query:PARAMETER`.
    Secret,
    /// A response's status and headers, in the form of [`crate::http::Head`].
    Head,
}

/// The next bytes of a step's streamed response.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    pub step: u64,
    pub at: u64,
    pub data: Body,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub step: u64,
    pub at: u64,
    pub answer: Answer<Body>,
}

/// The last record before the seal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub at: u64,
    pub reason: EndReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EndReason {
    Completed,
    Failed,
    Interrupted,
}
