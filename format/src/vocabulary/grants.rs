//! What one component may reach. This is data only: the gate and the audit each interpret it with logic of their own.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::default::is_default;

/// An unknown field is an error, since a reader that skipped one would misjudge the grants.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grants {
    #[serde(skip_serializing_if = "is_default")]
    pub folders: Vec<FolderGrant>,
    #[serde(skip_serializing_if = "is_default")]
    pub hosts: Vec<HostGrant>,
    /// Exact `host:port` pairs, which may be at blocked addresses.
    #[serde(skip_serializing_if = "is_default")]
    pub local: Vec<HostGrant>,
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub secrets: Vec<SecretGrant>,
    #[serde(skip_serializing_if = "is_default")]
    pub stores: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub approve: Vec<Gate>,
    pub limits: Limits,
    /// Only a harness has one.
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<ModelGrant>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FolderGrant {
    /// Where the component sees it.
    pub at: String,
    /// The real path on the host.
    pub root: String,
    pub writable: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HostGrant {
    /// `[scheme://][*.]host[:port]`, with the host as URLs normalise it. With no scheme, both `http` and `https`
    /// match; with no port, only the scheme's own. `*.` matches one or more labels.
    pub host: String,
    /// Upper case. Empty allows all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub methods: Vec<String>,
    /// Path prefixes, matched on whole segments. Empty allows all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paths: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecretGrant {
    /// The variable in which the component finds the placeholder.
    pub name: String,
    pub source: SecretSource,
    /// Patterns as in [`HostGrant::host`].
    pub hosts: Vec<String>,
    pub place: SecretPlace,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SecretSource {
    Env(String),
    File(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SecretPlace {
    /// Lower case.
    Header(String),
    Query(String),
}

impl std::fmt::Display for SecretPlace {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Header(name) => write!(formatter, "header:{name}"),
            Self::Query(name) => write!(formatter, "query:{name}"),
        }
    }
}

/// Where a person can be asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Gate {
    Load,
    Call,
    /// Each change by path. Opening a file for writing covers the changes through that handle.
    Write,
    Http,
}

impl Gate {
    pub const ALL: [Self; 4] = [Self::Load, Self::Call, Self::Write, Self::Http];
}

/// A model API, by the name that specs and journals give it. `verbatim-providers` has a row for each.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(const_into_str)]
pub enum Api {
    /// OpenAI's Chat Completions.
    #[serde(rename = "openai-chat")]
    #[strum(serialize = "openai-chat")]
    OpenAiChat,
    /// OpenAI's Responses.
    #[serde(rename = "openai-responses")]
    #[strum(serialize = "openai-responses")]
    OpenAiResponses,
    /// Anthropic's Messages.
    #[serde(rename = "anthropic")]
    #[strum(serialize = "anthropic")]
    Anthropic,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelGrant {
    pub api: Api,
    /// The base URL.
    pub url: String,
    pub name: String,
}

/// Each applies to one instance: one tool call, or the harness's whole run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// Bytes of linear memory and tables.
    pub memory: u64,
    /// Milliseconds, not counting waits for the model, tools, the user or an approval.
    pub time: u64,
    pub fuel: u64,
    /// Host resources held at once.
    pub handles: u64,
    /// Bytes of one request, response, value or result.
    pub body: u64,
    /// Bytes that the instance's own steps may add to the journal.
    pub journal: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory: 512 << 20,
            time: 120_000,
            fuel: 1_000_000_000_000,
            handles: 4096,
            body: 128 << 20,
            journal: 1 << 30,
        }
    }
}
