//! OpenAI's Codex.

use std::path::Path;

use anyhow::Result;
use base64::prelude::*;
use serde_json::{Value, json};
use verbatim_format::{Digest, SecretSource, UserError};

use super::provider::{Access, HomeFile, ProviderAccess, Secret, Sent, Server, in_file, in_variable};
use super::{Agent, Machine};
use crate::spec::read_field;

pub(super) const AGENT: Agent =
    Agent { preset: "codex", title: "Codex", program: "codex", package_file: Some("codex-package.json"), access };

const API_KEY: &str = "OPENAI_API_KEY";
const BASE_URL: &str = "OPENAI_BASE_URL";
const TOKEN: &str = "CHATGPT_TOKEN";
const ACCOUNT: &str = "CHATGPT_ACCOUNT";
/// The claim of an id token that describes the account.
const ACCOUNT_CLAIM: &str = "https://api.openai.com/auth";

fn access(machine: &Machine) -> Result<Access> {
    let saved = machine.folder("CODEX_HOME", ".codex")?.join("auth.json");
    let key = in_variable(machine, "CODEX_API_KEY").or_else(|| in_variable(machine, API_KEY));
    let token = in_file(&saved, "tokens.access_token");
    let mut access = match (key, token) {
        (None, Some(token)) => with_subscription(machine, token, &saved)?,
        (key, _) => with_key(machine, key.or_else(|| in_file(&saved, API_KEY)))?,
    };
    if machine.variable(BASE_URL).is_some() {
        // Codex takes its base URL only from this file. A home that has one must not be used without it.
        let url = access.providers[0].server.base_url();
        let text = format!("openai_base_url = {}\n", toml::Value::from(url));
        access.home_variant = Some(format!("{:.16}", Digest::of(url.as_bytes())));
        access.home_files.push(HomeFile { path: ".codex/config.toml", text, once: true });
    }
    Ok(access)
}

fn with_key(machine: &Machine, key: Option<SecretSource>) -> Result<Access> {
    let next_step = format!("set {API_KEY}, or run `codex login` outside Verbatim with credentials stored in a file");
    let no_sign_in = key.is_none().then(|| UserError::new("no sign-in for Codex was found", next_step));
    let source = key.unwrap_or(SecretSource::Env(API_KEY.into()));
    let provider = ProviderAccess {
        server: Server::find(machine, BASE_URL, "https://api.openai.com/v1")?,
        requests: vec![(&["GET", "POST"], "/responses"), (&["GET"], "/models")],
        secrets: vec![Secret { name: API_KEY, source, sent: Sent::Header("authorization") }],
    };
    let home_files = vec![sign_in_file(json!({"auth_mode": "apikey", API_KEY: format!("${{{API_KEY}}}")}))];
    Ok(Access { providers: vec![provider], home_files, no_sign_in, ..Access::default() })
}

fn with_subscription(machine: &Machine, token: SecretSource, saved: &Path) -> Result<Access> {
    let server = Server::find(machine, BASE_URL, "https://chatgpt.com/backend-api")?;
    let has_base_url = machine.variable(BASE_URL).is_some();
    // Given an account, Codex would ask OpenAI where it is served, whatever the base URL.
    let account = in_file(saved, "tokens.account_id").filter(|_| !has_base_url);
    let tokens = json!({
        "id_token": id_token(saved),
        "access_token": format!("${{{TOKEN}}}"),
        "refresh_token": "",
        "account_id": account.as_ref().map(|_| format!("${{{ACCOUNT}}}")),
    });
    let mut secrets = vec![Secret { name: TOKEN, source: token, sent: Sent::Header("authorization") }];
    secrets.extend(account.map(|source| Secret { name: ACCOUNT, source, sent: Sent::Header("chatgpt-account-id") }));
    let requests: Vec<(&[&str], _)> = if has_base_url {
        vec![(&["GET", "POST"], "/responses"), (&["GET"], "/models")]
    } else {
        // The last of these says where an account is served, what its limits are and what its administrator requires.
        vec![(&["GET", "POST"], "/codex/responses"), (&["GET"], "/codex/models"), (&["GET"], "/wham")]
    };
    // Only the host could renew the token, so the date keeps Codex from trying.
    let sign_in = json!({"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2999-01-01T00:00:00Z"});
    let home_files = vec![sign_in_file(sign_in)];
    Ok(Access { providers: vec![ProviderAccess { server, requests, secrets }], home_files, ..Access::default() })
}

fn sign_in_file(contents: Value) -> HomeFile {
    HomeFile { path: ".codex/auth.json", text: contents.to_string(), once: false }
}

/// An unsigned token that keeps only the plan of the saved one. Codex reads it, and sends it nowhere.
fn id_token(saved: &Path) -> String {
    let plan = || {
        let token = read_field(saved, "tokens.id_token").ok()??;
        let claims: Value =
            serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()?;
        claims[ACCOUNT_CLAIM]["chatgpt_plan_type"].as_str().map(String::from)
    };
    let parts = [json!({"alg": "none"}), json!({ACCOUNT_CLAIM: {"chatgpt_plan_type": plan()}}), json!("unsigned")];
    parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".")
}
