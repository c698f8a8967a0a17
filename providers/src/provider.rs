//! The makers of models: where their SDKs find servers and keys.

use std::cmp::Ordering;
use std::collections::HashSet;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::table::rows;

/// A maker of models, whose SDKs find its servers and its key through environment variables.
#[derive(Debug, PartialEq, Eq)]
pub struct Provider {
    /// Its name in a journal and in the gateway's URLs.
    pub name: &'static str,
    /// Its name in OpenTelemetry's conventions, for the attribute `gen_ai.provider.name`.
    pub telemetry_name: &'static str,
    /// The SDK's own variable for the base URL, then one that frameworks such as LiteLLM put before it.
    pub url_variables: [&'static str; 2],
    /// The variables that hold its keys, the usual one first.
    pub key_variables: &'static [&'static str],
    /// The base URL that its SDK uses when no variable is set.
    pub default_url: &'static str,
    /// The header that carries the key.
    pub key_header: &'static str,
    /// What stands before the key in that header.
    pub key_prefix: &'static str,
    /// Headers that every request must have.
    pub required_headers: &'static [(&'static str, &'static str)],
}

impl Provider {
    /// Every provider once, in the order in which the table first names them.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        let mut seen = HashSet::new();
        rows().map(|row| row.provider).filter(move |provider| seen.insert(provider.name))
    }

    /// The provider that has this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        Self::all().find(|provider| provider.name == name)
    }
}

/// Providers sort in the order of the table, which is the order in which journals list them.
impl Ord for Provider {
    fn cmp(&self, other: &Self) -> Ordering {
        let position = |wanted: &Self| Self::all().position(|provider| provider == wanted);
        position(self).cmp(&position(other))
    }
}

impl PartialOrd for Provider {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Serialize for Provider {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl<'de> Deserialize<'de> for &'static Provider {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Provider::named(&name).ok_or_else(|| serde::de::Error::custom(format!("the provider `{name}` is unknown")))
    }
}
