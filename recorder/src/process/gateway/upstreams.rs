//! Where the gateway sends each provider's calls, and the keys that it holds for them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use http::HeaderValue;
use serde::{Deserialize, Serialize};
use url::Url;
use verbatim_egress::Secret;
use verbatim_egress::placeholders::{keys_of, placeholder, variable};
use verbatim_egress::scrub::{Credential, Scrubber};
use verbatim_format::UserError;
use verbatim_providers::Provider;

use super::env_files;

pub(super) const OPENAI: &str = "openai";
const ANTHROPIC: &str = "anthropic";
pub(super) const AZURE_ENDPOINT: &str = "AZURE_OPENAI_ENDPOINT";
const AZURE_KEY: &str = "AZURE_OPENAI_API_KEY";
/// The variables that show that OpenAI's SDKs are used for Azure.
const AZURE_VARIABLES: [&str; 3] = [AZURE_ENDPOINT, AZURE_KEY, "OPENAI_API_VERSION"];
/// The variables without which an AWS SDK looks for credentials in files and on the network.
pub const AWS_KEYS: [&str; 2] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];

/// The variables for keys without which an SDK makes no call, so that a replay needs a placeholder in each.
pub fn key_variables() -> impl Iterator<Item = &'static str> {
    let of_providers = Provider::all().flat_map(|provider| provider.key_variables).copied();
    of_providers.chain([AZURE_KEY, "AWS_BEARER_TOKEN_BEDROCK"])
}

/// No other variable is taken from a journal, since a stranger's could load code with one.
fn url_variables() -> impl Iterator<Item = &'static str> {
    Provider::all().flat_map(|provider| provider.url_variables).chain([AZURE_ENDPOINT])
}

/// The `detail` of a recorded process: what a replay needs to give it the same variables.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProviderSettings {
    /// The base URLs of the providers that the gateway stood in for, with no slash at the end.
    pub upstreams: BTreeMap<&'static Provider, String>,
    /// The variables that held a key.
    pub keys: Vec<String>,
    /// Whether all of the command's HTTP was led to a proxy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub intercept: bool,
    /// The other base URL variables that were set.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, String>,
    /// Whether `/messages` beneath a base URL of Anthropic that has no path stood for `/v1/messages`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adds_version: bool,
}

impl ProviderSettings {
    /// The settings of a proxy that takes nothing from this process's environment.
    pub fn intercepting() -> Self {
        Self { intercept: true, ..Self::default() }
    }

    /// Whether the journal is of the first release, which recorded fewer of a request's headers.
    pub fn is_of_first_release(&self) -> bool {
        !self.intercept && !self.adds_version
    }

    /// The URL that a path beneath the gateway's base URL for a provider stands for.
    pub(super) fn url(&self, provider: &Provider, path: &str) -> Option<Url> {
        let base = self.upstreams.get(provider)?;
        // Vercel's AI SDK takes the variable to end in the API's version, and Anthropic's own SDKs do not.
        let lacks_version = self.adds_version
            && provider.name == ANTHROPIC
            && base.matches('/').count() == 2
            && path.split(['/', '?']).nth(1) == Some("messages");
        Url::parse(&format!("{base}{}{path}", if lacks_version { "/v1" } else { "" })).ok()
    }

    /// The base URL variables that were set in the recording, and are not set now.
    pub(super) fn missing_variables(&self) -> Vec<(String, String)> {
        let missing = url_variables().filter(|name| variable(name).is_none());
        missing.filter_map(|name| Some((name.into(), self.variables.get(name)?.clone()))).collect()
    }
}

#[derive(Default)]
pub(crate) struct Upstreams {
    pub settings: ProviderSettings,
    keys: BTreeMap<&'static Provider, Vec<Secret>>,
}

/// Whether a provider's base URL variable can be set for a user who has not set it.
fn is_safe_to_set(provider: &Provider) -> bool {
    let uses_azure = AZURE_VARIABLES.into_iter().any(|name| variable(name).is_some());
    // Node's `AzureOpenAI` would leave Azure for OpenAI's variable, and Gemini CLI picks another login by Google's.
    provider.name == ANTHROPIC || provider.name == OPENAI && !uses_azure
}

/// A provider whose server is named in a `.env` file, and not in the environment.
pub struct SetInFile {
    /// The provider.
    pub provider: &'static Provider,
    /// The variable that the file sets.
    pub variable: &'static str,
    /// The file.
    pub file: PathBuf,
}

/// The providers whose base URL variables are left unset for the command that has these words, because of a `.env`
/// file.
///
/// Loaders do not replace a variable that is set, so the gateway would send another server's key to the provider.
pub fn providers_set_in_files(words: &[String]) -> Vec<SetInFile> {
    let files = env_files::of_command(&std::env::current_dir().unwrap_or_default(), words);
    let mut found = Vec::new();
    for provider in Provider::all() {
        let mut names = provider.url_variables.to_vec();
        if !is_safe_to_set(provider) || names.iter().any(|name| variable(name).is_some()) {
            continue;
        }
        if provider.name == OPENAI {
            names.extend(AZURE_VARIABLES);
        }
        found.extend(files.iter().find_map(|file| {
            Some(SetInFile { provider, variable: env_files::first_set(file, &names)?, file: file.clone() })
        }));
    }
    found
}

impl Upstreams {
    /// Those of the command that has these words. With `intercept`, it keeps its own base URLs and keys.
    pub fn from_environment(words: &[String], intercept: bool) -> Result<Self> {
        let set_in_files = if intercept { Vec::new() } else { providers_set_in_files(words) };
        let mut upstreams = Self::default();
        let settings = &mut upstreams.settings;
        settings.intercept = intercept;
        settings.adds_version = !intercept;
        settings.keys = key_variables().filter(|name| variable(name).is_some()).map(String::from).collect();
        for name in url_variables().filter(|name| intercept || *name == AZURE_ENDPOINT) {
            let plain = variable(name).filter(|url| parse_base(url).is_ok());
            settings.variables.extend(plain.map(|url| (name.into(), url)));
        }
        for provider in Provider::all().filter(|_| !intercept) {
            let given = provider.url_variables.into_iter().find_map(|name| Some((name, variable(name)?)));
            // Unless the user has named a key's server, the command may well name one in its code. Google's keys also
            // serve other APIs. A placeholder would fail at those, so the command keeps such a key.
            let holds_keys = given.is_some() && [OPENAI, ANTHROPIC].contains(&provider.name);
            let base = match given {
                Some((name, url)) => parse_base(&url).with_context(|| format!("{name} cannot be used"))?,
                None if set_in_files.iter().any(|set| set.provider.name == provider.name) => continue,
                None if is_safe_to_set(provider) => provider.default_url.into(),
                None => continue,
            };
            settings.upstreams.insert(provider, base);
            for (name, value) in keys_of(provider).filter(|_| holds_keys) {
                ensure!(
                    HeaderValue::from_str(&value).is_ok(),
                    UserError::new(format!("{name} holds a control character"), "set it again")
                );
                let key = Secret { name: name.into(), placeholder: placeholder(name), value };
                upstreams.keys.entry(provider).or_default().push(key);
            }
        }
        Ok(upstreams)
    }

    /// The variables whose keys the gateway holds, and in which the command gets a placeholder.
    pub fn held_keys(&self) -> Vec<String> {
        self.keys.values().flatten().map(|key| key.name.clone()).collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_journal_of_the_first_release_is_told_by_its_settings() {
        let released: ProviderSettings = serde_json::from_str(r#"{"upstreams":{},"keys":[]}"#).unwrap();
        assert!(released.is_of_first_release());
        assert!(!ProviderSettings::intercepting().is_of_first_release());
        assert!(!ProviderSettings { adds_version: true, ..released }.is_of_first_release());
    }
}
