//! Where the gateway sends each provider's calls, and the keys that it holds for them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use http::HeaderValue;
use serde::{Deserialize, Serialize};
use url::Url;
use verbatim_egress::Secret;
use verbatim_egress::placeholders::{keys_of, placeholder, variable};
use verbatim_egress::scrub::{Credential, Scrubber};
use verbatim_format::UserError;
use verbatim_providers::Provider;

use super::ModelCall;

/// The `detail` of a recorded process: what a replay needs to give it the same variables.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProviderSettings {
    /// Base URLs, with no slash at the end.
    pub upstreams: BTreeMap<&'static Provider, String>,
    /// The variables that held a placeholder.
    pub keys: Vec<String>,
}

impl ProviderSettings {
    pub(super) fn base_url(&self, provider: &Provider) -> &str {
        self.upstreams.get(provider).map_or("", String::as_str)
    }

    /// The URL that a call to the gateway stands for.
    pub fn url(&self, call: &ModelCall) -> Result<Url, url::ParseError> {
        Url::parse(&format!("{}{}", self.base_url(call.provider), call.path))
    }
}

#[derive(Default)]
pub(crate) struct Upstreams {
    pub settings: ProviderSettings,
    keys: BTreeMap<&'static Provider, Vec<Secret>>,
}

impl Upstreams {
    pub fn from_environment() -> Result<Self> {
        let mut upstreams = Self::default();
        for provider in Provider::all() {
            let given = provider.url_variables.into_iter().find_map(|name| Some((name, variable(name)?)));
            let base = match given {
                Some((name, url)) => parse_base(&url).with_context(|| format!("{name} cannot be used"))?,
                None => provider.default_url.into(),
            };
            upstreams.settings.upstreams.insert(provider, base);
            for (name, value) in keys_of(provider) {
                ensure!(
                    HeaderValue::from_str(&value).is_ok(),
                    UserError::new(format!("{name} holds a control character"), "set it again")
                );
                upstreams.settings.keys.push(name.into());
                let key = Secret { name: name.into(), placeholder: placeholder(name), value };
                upstreams.keys.entry(provider).or_default().push(key);
            }
        }
        Ok(upstreams)
    }

    /// A key goes only to its own provider's upstream.
    pub(super) fn keys(&self, provider: &Provider) -> &[Secret] {
        self.keys.get(provider).map_or(&[], Vec::as_slice)
    }

    pub(super) fn key_scrubber(&self) -> Scrubber {
        let credential = |key: &Secret| Credential {
            name: key.name.clone(),
            value: key.value.clone(),
            replacement: key.placeholder.clone(),
        };
        Scrubber::of(&self.keys.values().flatten().map(credential).collect::<Vec<_>>())
    }
}

/// Errors do not quote the URL, which may hold a password.
fn parse_base(text: &str) -> Result<String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context("it is not a URL that starts with http:// or https://")?;
    ensure!(
        url.username().is_empty() && url.password().is_none() && url.query().is_none() && url.fragment().is_none(),
        UserError::new(
            "it has a user, a query or a fragment",
            "give the base URL alone, and let the command send the rest"
        )
    );
    Ok(url.as_str().trim_end_matches('/').into())
}
