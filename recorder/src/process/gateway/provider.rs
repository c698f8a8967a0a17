//! The providers, the variables through which their SDKs find them, and the keys that the gateway holds.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use http::{HeaderMap, HeaderValue};
use serde::{Deserialize, Serialize};
use url::Url;
use verbatim_egress::placeholders::{keys_of, placeholder, variable};
use verbatim_providers::Provider;

use super::ModelCall;

/// The `detail` of a recorded process: what a replay needs to give it the same services.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProviderSettings {
    /// Base URLs, with no slash at the end.
    pub upstreams: BTreeMap<&'static Provider, String>,
    /// The variables that held a placeholder.
    pub keys: Vec<String>,
}

impl ProviderSettings {
    pub fn url(&self, call: &ModelCall) -> Result<Url, url::ParseError> {
        Url::parse(&format!("{}{}", self.upstreams.get(&call.provider).map_or("", String::as_str), call.path))
    }
}

pub struct Upstreams {
    pub wiring: ProviderSettings,
    pub(super) keys: Vec<Key>,
}

pub(super) struct Key {
    provider: &'static Provider,
    pub placeholder: String,
    pub value: String,
}

impl Upstreams {
    pub fn from_environment() -> Result<Self> {
        let (mut wiring, mut keys) = (ProviderSettings::default(), Vec::new());
        for provider in Provider::all() {
            let given = provider.url_variables.into_iter().find_map(|name| Some((name, variable(name)?)));
            let base = match given {
                Some((name, url)) => parse_base(&url).with_context(|| format!("{name} cannot be used"))?,
                None => provider.default_url.into(),
            };
            wiring.upstreams.insert(provider, base);
            for (name, value) in keys_of(provider) {
                ensure!(HeaderValue::from_str(&value).is_ok(), "{name} holds a control character; set it again");
                wiring.keys.push(name.into());
                keys.push(Key { provider, placeholder: placeholder(name), value });
            }
        }
        Ok(Self { wiring, keys })
    }

    /// A key goes only in headers, and only to its own provider's upstream.
    pub(super) fn put_in_keys(&self, provider: &'static Provider, headers: &mut HeaderMap) {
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
