//! What one component may reach. This is data only: the gate and the audit each interpret it with logic of their own.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::default::is_default;

/// Everything that one component may reach. An unknown field is an error, since a reader that skipped one would
/// misjudge the grants.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grants {
    /// The folders that it may use.
    #[serde(skip_serializing_if = "is_default")]
    pub folders: Vec<FolderGrant>,
    /// The public hosts that it may send requests to.
    #[serde(skip_serializing_if = "is_default")]
    pub hosts: Vec<HostGrant>,
    /// Exact `host:port` pairs, which may be at blocked addresses.
    #[serde(skip_serializing_if = "is_default")]
    pub local: Vec<HostGrant>,
    /// The environment variables that it sees.
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
    /// The secrets that the host puts into its requests.
    #[serde(skip_serializing_if = "is_default")]
    pub secrets: Vec<SecretGrant>,
    /// The names of the stores that it may open.
    #[serde(skip_serializing_if = "is_default")]
    pub stores: Vec<String>,
    /// The actions that need a person's approval.
    #[serde(skip_serializing_if = "is_default")]
    pub approve: Vec<Gate>,
    /// What one instance may consume.
    pub limits: Limits,
    /// The model that it may call. Only a harness has one.
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<ModelGrant>,
    /// What only a contained process has.
    #[serde(skip_serializing_if = "is_default")]
    pub process: Option<ProcessGrant>,
    /// The pinned `oci://` reference of the code that these grants were given to, if it came from a registry.
    #[serde(skip_serializing_if = "is_default")]
    pub reference: Option<String>,
}

/// The part of a contained process's grants that a component does not have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProcessGrant {
    /// The folder in which it starts, as it sees it.
    pub cwd: String,
    /// The folder of the host that is its home and lasts between sessions. With None, its home is new and empty.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kept_home: Option<String>,
    /// What is recorded besides its requests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub watch: Vec<Watch>,
}

/// Something that is recorded of a contained process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Watch {
    /// Every program that it starts.
    Commands,
    /// Its attempts on paths that are not granted.
    Paths,
}

/// A folder of the host that a component may use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FolderGrant {
    /// Where the component sees it.
    pub at: String,
    /// The real path on the host.
    pub root: String,
    /// Whether the component may change what is in it.
    pub writable: bool,
    /// Patterns, as in `.gitignore`, for what snapshots leave out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skip: Vec<String>,
    /// Patterns for what snapshots leave out and a process cannot read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hide: Vec<String>,
    /// Whether snapshots leave out the whole folder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub no_snapshot: bool,
}

/// The requests that a component may send to a host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HostGrant {
    /// `[scheme://][*.]host[:port]`, with the host as URLs normalise it. With no scheme, both `http` and `https`
    /// match; with no port, only the scheme's own. `*.` matches one or more labels.
    pub host: String,
    /// The allowed methods, in upper case. An empty list allows all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub methods: Vec<String>,
    /// Path prefixes, matched on whole segments. Empty allows all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paths: Vec<String>,
}

/// A secret that a component may use without seeing its value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecretGrant {
    /// The variable in which the component finds the placeholder.
    pub name: String,
    /// Where the host gets the value.
    pub source: SecretSource,
    /// The hosts that may receive it, as patterns like [`HostGrant::host`].
    pub hosts: Vec<String>,
    /// Where in a request it may go.
    pub place: SecretPlace,
}

/// Where the host gets a secret's value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SecretSource {
    /// The environment variable of this name.
    Env(String),
    /// The file at this path.
    File(String),
    /// One string in a JSON file.
    Field {
        /// The file's path.
        file: String,
        /// The keys that lead to the string, joined by dots.
        field: String,
    },
}

/// The part of a request that may hold a secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SecretPlace {
    /// The header of this name, in lower case.
    Header(String),
    /// The query parameter of this name.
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

/// A kind of action for which a person's approval can be required.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Gate {
    /// Loading the component.
    Load,
    /// Each call of one of its tools.
    Call,
    /// Each change by path. Opening a file for writing covers the changes through that handle.
    Write,
    /// Each HTTP request.
    Http,
}

impl Gate {
    /// Every kind of action.
    pub const ALL: [Self; 4] = [Self::Load, Self::Call, Self::Write, Self::Http];

    /// Its name, as it is stored and shown.
    pub fn into_str(&self) -> &'static str {
        self.into()
    }
}

/// A model API, by the name that specs and journals give it. `verbatim-providers` has a row for each.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::IntoStaticStr, strum::VariantArray,
)]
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
    /// Google's Gemini.
    #[serde(rename = "gemini")]
    #[strum(serialize = "gemini")]
    Gemini,
}

impl Api {
    /// Its name, as it is stored and shown.
    pub fn into_str(&self) -> &'static str {
        self.into()
    }
}

/// The model that a harness may call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelGrant {
    /// The API that its provider speaks.
    pub api: Api,
    /// The base URL.
    pub url: String,
    /// The model's name at that provider.
    pub name: String,
}

/// What one instance may consume. An instance is one tool call, or the harness's whole run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// Bytes of linear memory and tables.
    pub memory: u64,
    /// Milliseconds, not counting waits for the model, tools, the user or an approval.
    pub time: u64,
    /// Units of fuel, which count the instructions that are executed.
    pub fuel: u64,
    /// Host resources held at once.
    pub handles: u64,
    /// Bytes of one request, response, value or result.
    pub body: u64,
    /// Bytes that the instance's own steps may add to the journal.
    pub journal: u64,
}

impl Limits {
    /// The default limits of a contained process, whose one instance is a whole session.
    pub fn of_process() -> Self {
        Self { time: 7 * 24 * 3_600_000, body: 512 << 20, journal: 16 << 30, ..Self::default() }
    }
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
