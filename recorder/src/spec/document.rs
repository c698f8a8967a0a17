//! The spec's tables, as they are written.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;
use verbatim_egress::hosts::Pattern;
use verbatim_format::{Gate, SecretPlace, SecretSource};
use verbatim_providers::Api;

use super::values::{
    BaseUrl, GuestPath, Key, LimitChanges, LocalEntry, PublicEntry, SecretEntry, StoreName, Time, ToolName, source,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SpecFile {
    pub name: Option<String>,
    pub model: Option<Model>,
    pub harness: Option<ComponentTable>,
    #[serde(default)]
    pub tools: BTreeMap<ToolName, ComponentTable>,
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

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as [tools.NAME]")]
pub(super) struct ComponentTable {
    pub component: Option<Spanned<String>>,
    pub wit: Option<String>,
    pub folders: Vec<Spanned<Folder>>,
    pub hosts: Vec<PublicEntry>,
    pub local: Vec<LocalEntry>,
    pub env: BTreeMap<String, String>,
    pub secrets: BTreeMap<String, Spanned<SecretEntry>>,
    pub stores: Vec<StoreName>,
    pub approve: Vec<Gate>,
    pub limits: LimitChanges,
    pub system: Option<Spanned<String>>,
    pub max_steps: Option<Spanned<std::num::NonZeroU64>>,
    pub options: Option<Spanned<toml::Table>>,
}

impl ComponentTable {
    /// Returns the offset of a key that only a harness may have, if the entry has one.
    pub fn harness_key(&self) -> Option<usize> {
        let span = self.system.as_ref().map(Spanned::span).or(self.max_steps.as_ref().map(Spanned::span));
        Some(span.or(self.options.as_ref().map(Spanned::span))?.start)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { path = \"notes\", at = \"/notes\" }")]
pub(super) struct Folder {
    pub path: String,
    pub at: GuestPath,
    #[serde(default)]
    pub writable: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Secret {
    env: Option<String>,
    file: Option<String>,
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
        Ok((source(self.env, self.file)?, hosts.collect::<Result<_, String>>()?, place))
    }
}
