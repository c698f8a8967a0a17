//! Anthropic's Claude Code.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde_json::{Value, json};
use verbatim_egress::placeholders::placeholder;
use verbatim_format::{SecretSource, UserError};

use super::provider::{Access, HomeFile, ProviderAccess, Secret, Sent, Server, in_file, in_variable};
use super::{Agent, Machine};

pub(super) const AGENT: Agent =
    Agent { preset: "claude-code", title: "Claude Code", program: "claude", package_file: None, access };

const API_KEY: &str = "ANTHROPIC_API_KEY";
const AUTH_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";
const OAUTH_TOKEN: &str = "CLAUDE_CODE_OAUTH_TOKEN";
const BASE_URL: &str = "ANTHROPIC_BASE_URL";

fn access(machine: &Machine) -> Result<Access> {
    let server = Server::find(machine, BASE_URL, "https://api.anthropic.com")?;
    let saved_login = machine.folder("CLAUDE_CONFIG_DIR", ".claude")?.join(".credentials.json");
    let saved_settings = machine.folder("CLAUDE_CONFIG_DIR", "")?.join(".claude.json");
    let key = |source| Secret { name: API_KEY, source, sent: Sent::Header("x-api-key") };
    let token = |name| move |source| Secret { name, source, sent: Sent::Header("authorization") };
    let subscription = in_file(&saved_login, "claudeAiOauth.accessToken");
    let is_expired = subscription.is_some() && has_expired(&saved_login);
    // This is the order in which Claude Code itself prefers them.
    let found = (in_variable(machine, AUTH_TOKEN).map(token(AUTH_TOKEN)))
        .or_else(|| in_variable(machine, API_KEY).map(key))
        .or_else(|| in_variable(machine, OAUTH_TOKEN).map(token(OAUTH_TOKEN)))
        .or_else(|| subscription.clone().filter(|_| !is_expired).map(token(OAUTH_TOKEN)))
        .or_else(|| in_file(&saved_settings, "primaryApiKey").map(key));
    let no_sign_in = found.is_none().then(|| no_sign_in(is_expired));
    let secret =
        found.or(subscription.map(token(OAUTH_TOKEN))).unwrap_or_else(|| key(SecretSource::Env(API_KEY.into())));

    // The installation is read-only, so an update could only fail.
    let mut env = vec![("DISABLE_AUTOUPDATER", "1".into())];
    env.extend(machine.variable(BASE_URL).map(|_| (BASE_URL, server.base_url().into())));
    // Without these it would offer to sign in again, and ask whether to use a key, which it knows by its last letters.
    let placeholder = placeholder(API_KEY);
    let approved = &placeholder[placeholder.len().saturating_sub(20)..];
    let settings = json!({"hasCompletedOnboarding": true, "customApiKeyResponses": {"approved": [approved]}});
    // A POST elsewhere could make a new key, which would then reach the process.
    let requests = vec![(&["POST"][..], "/v1/messages"), (&["GET", "HEAD"], "")];
    Ok(Access {
        providers: vec![ProviderAccess { server, requests, secrets: vec![secret] }],
        env,
        home_files: vec![HomeFile { path: ".claude.json", text: settings.to_string(), once: true }],
        no_sign_in,
        ..Access::default()
    })
}

fn has_expired(saved_login: &Path) -> bool {
    let saved = crate::read_text(saved_login).ok().and_then(|text| serde_json::from_str::<Value>(&text).ok());
    let end = saved.and_then(|saved| saved["claudeAiOauth"]["expiresAt"].as_u64());
    end.is_some_and(|end| SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now > Duration::from_millis(end)))
}

fn no_sign_in(is_expired: bool) -> UserError {
    let lasting = format!("set {OAUTH_TOKEN} to what `claude setup-token` prints");
    if is_expired {
        let next_step = format!("start `claude` once outside Verbatim to renew it, or {lasting}");
        return UserError::new("Claude Code's saved sign-in has expired", next_step);
    }
    let next_step = format!("set {API_KEY}, or run `claude` outside Verbatim and sign in, or {lasting}");
    UserError::new("no sign-in for Claude Code was found", next_step)
}
