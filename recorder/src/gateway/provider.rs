//! The providers, the variables through which their SDKs find them, and the keys that the gateway holds.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use http::{HeaderMap, HeaderValue};
use serde::{Deserialize, Serialize};
use url::Url;

use super::ModelCall;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    OpenAi,
    Anthropic,
}

impl Provider {
    pub const ALL: [Self; 2] = [Self::OpenAi, Self::Anthropic];

    pub fn name(self) -> &'static str {
        match self {
            Self::OpenAi => "openai",
            Self::Anthropic => "anthropic",
        }
    }

    /// The SDK's own variable, then one that frameworks such as LiteLLM put before it.
    pub fn url_variables(self) -> [&'static str; 2] {
        match self {
            Self::OpenAi => ["OPENAI_BASE_URL", "OPENAI_API_BASE"],
            Self::Anthropic => ["ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"],
        }
    }

    /// The usual one first.
    pub fn key_variables(self) -> &'static [&'static str] {
        match self {
            Self::OpenAi => &["OPENAI_API_KEY"],
            Self::Anthropic => &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
        }
    }

    fn default_url(self) -> &'static str {
        match self {
            Self::OpenAi => "https://api.openai.com/v1",
            Self::Anthropic => "https://api.anthropic.com",
        }
    }

    /// The keys that this process was given, by variable.
    pub fn keys(self) -> impl Iterator<Item = (&'static str, String)> {
        self.key_variables().iter().filter_map(|name| Some((*name, variable(name)?)))
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub const PLACEHOLDER_PREFIX: &str = "sk-verbatim-placeholder-";

/// The same in every run, so that a request which quotes it still matches.
pub fn placeholder(variable: &str) -> String {
    format!("{PLACEHOLDER_PREFIX}{}", variable.to_ascii_lowercase().replace('_', "-"))
}

/// The `detail` of a recorded process: what a replay needs to give it the same surroundings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Wiring {
    /// Base URLs, with no slash at the end.
    pub upstreams: BTreeMap<Provider, String>,
    /// The variables that held a placeholder.
    pub keys: Vec<String>,
}

impl Wiring {
    pub fn url(&self, call: &ModelCall) -> Result<Url, url::ParseError> {
        Url::parse(&format!("{}{}", self.upstreams.get(&call.provider).map_or("", String::as_str), call.path))
    }
}

pub struct Upstreams {
    pub wiring: Wiring,
    pub(super) keys: Vec<Key>,
}

pub(super) struct Key {
    provider: Provider,
    pub placeholder: String,
    pub value: String,
}

impl Upstreams {
    pub fn from_environment() -> Result<Self> {
        let (mut wiring, mut keys) = (Wiring::default(), Vec::new());
        for provider in Provider::ALL {
            let given = provider.url_variables().into_iter().find_map(|name| Some((name, variable(name)?)));
            let base = match given {
                Some((name, url)) => parse_base(&url).with_context(|| format!("{name} cannot be used"))?,
                None => provider.default_url().into(),
            };
            wiring.upstreams.insert(provider, base);
            for (name, value) in provider.keys() {
                ensure!(HeaderValue::from_str(&value).is_ok(), "{name} holds a control character; set it again");
                wiring.keys.push(name.into());
                keys.push(Key { provider, placeholder: placeholder(name), value });
            }
        }
        Ok(Self { wiring, keys })
    }

    /// A key goes only in headers, and only to its own provider's upstream.
    pub(super) fn put_in_keys(&self, provider: Provider, headers: &mut HeaderMap) {
        for key in self.keys.iter().filter(|key| key.provider == provider) {
            for value in headers.values_mut() {
                if let Some(text) = value.to_str().ok().filter(|text| text.contains(&key.placeholder)) {
                    *value = text.replace(&key.placeholder, &key.value).parse().expect("both parts are valid");
                }
            }
        }
    }
}

/// Errors do not quote the URL, which may hold a password.
fn parse_base(text: &str) -> Result<String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context("it is not a URL that starts with http:// or https://")?;
    ensure!(
        url.username().is_empty() && url.password().is_none() && url.query().is_none() && url.fragment().is_none(),
        "it has a user, a query or a fragment; give the base URL alone, and let the command send the rest"
    );
    Ok(url.as_str().trim_end_matches('/').into())
}
