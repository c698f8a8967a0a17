//! Access for agents that sign in with API keys alone, to whichever providers the user has a key for.

use std::path::Path;

use anyhow::Result;
use verbatim_format::{SecretSource, UserError};

use super::Machine;
use super::provider::{Access, ProviderAccess, Secret, Sent, Server, in_file, in_variable};

/// How an agent reaches one provider.
#[derive(Clone, Copy)]
pub(super) struct KeyedProvider {
    /// The variable from which the agent takes the key.
    pub key: &'static str,
    pub sent: Sent,
    /// Where the key is in the agent's file of saved keys.
    pub saved_as: &'static str,
    /// The variables from which the agent takes a base URL, in the order in which it prefers them.
    pub url_variables: &'static [&'static str],
    pub url: &'static str,
    /// The paths beneath `url` at which models answer.
    pub paths: &'static [&'static str],
}

pub(super) const ANTHROPIC: KeyedProvider = KeyedProvider {
    key: "ANTHROPIC_API_KEY",
    sent: Sent::Header("x-api-key"),
    saved_as: "anthropic.key",
    url_variables: &["ANTHROPIC_BASE_URL"],
    url: "https://api.anthropic.com/v1",
    paths: &["/messages"],
};
pub(super) const OPENAI: KeyedProvider = KeyedProvider {
    key: "OPENAI_API_KEY",
    sent: Sent::Header("authorization"),
    saved_as: "openai.key",
    url_variables: &["OPENAI_BASE_URL"],
    url: "https://api.openai.com/v1",
    paths: &["/chat/completions", "/responses"],
};
pub(super) const GEMINI: KeyedProvider = KeyedProvider {
    key: "GEMINI_API_KEY",
    sent: Sent::Header("x-goog-api-key"),
    saved_as: "google.key",
    url_variables: &[],
    url: "https://generativelanguage.googleapis.com",
    paths: &["/v1beta/models", "/v1alpha/models"],
};
pub(super) const OPENROUTER: KeyedProvider = KeyedProvider {
    key: "OPENROUTER_API_KEY",
    sent: Sent::Header("authorization"),
    saved_as: "openrouter.key",
    url_variables: &[],
    url: "https://openrouter.ai/api/v1",
    paths: &["/chat/completions"],
};

/// Grants each provider whose key is in its variable, or else in `saved`. With no key at all, it expects the first.
pub(super) fn access(machine: &Machine, title: &str, known: &[KeyedProvider], saved: Option<&Path>) -> Result<Access> {
    let mut access = Access::default();
    for provider in known {
        if let Some(source) = in_variable(machine, provider.key).or_else(|| in_file(saved?, provider.saved_as)) {
            provider.add_to(&mut access, machine, source)?;
        }
    }
    if let (true, Some(first)) = (access.providers.is_empty(), known.first()) {
        let keys: Vec<_> = known.iter().map(|provider| provider.key).collect();
        let next_step = format!("set {}", keys.join(" or "));
        access.no_sign_in = Some(UserError::new(format!("no API key for {title} was found"), next_step));
        first.add_to(&mut access, machine, SecretSource::Env(first.key.into()))?;
    }
    Ok(access)
}

impl KeyedProvider {
    fn add_to(&self, access: &mut Access, machine: &Machine, source: SecretSource) -> Result<()> {
        let variable = self.url_variables.iter().copied().find(|name| machine.variable(name).is_some());
        let server = variable.map_or_else(|| Server::at(self.url), |name| Server::find(machine, name, self.url))?;
        access.env.extend(variable.map(|name| (name, server.base_url().into())));
        // Clients differ on whether a base URL ends with the version.
        let has_version = variable.is_none() || server.base_url().ends_with("/v1") || !self.url.ends_with("/v1");
        let paths = if has_version { self.paths } else { &[""] };
        let requests = paths.iter().map(|path| (&["POST"][..], *path)).collect();
        let secrets = vec![Secret { name: self.key, source, sent: self.sent }];
        access.providers.push(ProviderAccess { server, requests, secrets });
        Ok(())
    }
}
