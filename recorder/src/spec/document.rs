//! The spec's tables, as they are written.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;
use verbatim_egress::hosts::Pattern;
use verbatim_format::{Gate, SecretPlace, SecretSource, Watch};
use verbatim_providers::Api;

use super::values::{
    BaseUrl, Command, GuestPath, HomePath, Key, LimitChanges, LocalEntry, PathPattern, PublicEntry, SecretEntry,
    StoreName, Time, ToolName, source,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SpecFile {
    pub name: Option<String>,
    pub model: Option<Model>,
    pub harness: Option<PartyTable>,
    pub process: Option<PartyTable>,
    #[serde(default)]
    pub tools: BTreeMap<ToolName, PartyTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [model] table")]
pub(super) struct Model {
    pub api: Api,
    pub url: BaseUrl,
    pub name: String,
    pub key: Option<Key>,
    pub retries: Option<u32>,
    pub timeout: Option<Time>,
}

/// The keys of every kind of party. `keys.rs` says which kind takes which.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as [tools.NAME]")]
pub(super) struct PartyTable {
    pub component: Option<Spanned<String>>,
    pub wit: Option<String>,
    pub command: Option<Command>,
    pub folders: Vec<Spanned<Folder>>,
    pub hosts: Vec<PublicEntry>,
    pub local: Vec<LocalEntry>,
    pub env: BTreeMap<String, Spanned<String>>,
    pub secrets: BTreeMap<String, Spanned<SecretEntry>>,
    pub stores: Vec<StoreName>,
    pub approve: Vec<Spanned<Gate>>,
    pub limits: LimitChanges,
    pub cwd: Option<Spanned<String>>,
    pub home: HomeKind,
    pub home_files: BTreeMap<HomePath, Spanned<HomeFile>>,
    pub watch: Option<Vec<Watch>>,
    pub system: Option<String>,
    pub max_steps: Option<std::num::NonZeroU64>,
    pub options: Option<toml::Table>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(super) enum HomeKind {
    #[default]
    Fresh,
    Kept,
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "a file's text, or a table such as { text = \"…\", once = true }")]
pub(super) enum HomeFile {
    Text(String),
    Table {
        text: String,
        #[serde(default)]
        once: bool,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { path = \"notes\", at = \"/notes\" }")]
pub(super) struct Folder {
    pub path: String,
    pub at: Option<GuestPath>,
    #[serde(default)]
    pub writable: bool,
    #[serde(default)]
    pub skip: Vec<PathPattern>,
    #[serde(default)]
    pub hide: Vec<PathPattern>,
    pub snapshot: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Secret {
    env: Option<String>,
    file: Option<String>,
    field: Option<String>,
    hosts: Vec<String>,
    header: Option<String>,
    query: Option<String>,
}

/// A secret's source, the hosts that it may be sent to, and where it goes in a request.
pub(super) type SecretParts = (SecretSource, Vec<String>, SecretPlace);

impl Secret {
    pub fn parts(self) -> Result<SecretParts, String> {
        let place = match (self.header, self.query) {
            (Some(_), Some(_)) => return Err("a secret takes `header` or `query`, not both".into()),
            (None, Some(parameter)) => SecretPlace::Query(parameter),
            (header, None) => {
                let header = header.unwrap_or_else(|| "authorization".into());
                let name = http::HeaderName::try_from(&header).map_err(|_| format!("`{header}` is no header name"))?;
                SecretPlace::Header(name.to_string())
            }
        };
        let hosts = self.hosts.iter().map(|host| Ok(host.parse::<Pattern>()?.to_string()));
        Ok((source(self.env, self.file, self.field)?, hosts.collect::<Result<_, String>>()?, place))
    }
}
