//! Google's Gemini CLI.

use anyhow::Result;
use serde_json::json;

use super::api_keys::{self, GEMINI, KeyedProvider};
use super::provider::{Access, HomeFile};
use super::{Agent, Machine};

pub(super) const AGENT: Agent =
    Agent { preset: "gemini-cli", title: "Gemini CLI", program: "gemini", package_file: None, access };

fn access(machine: &Machine) -> Result<Access> {
    let provider = KeyedProvider { url_variables: &["GOOGLE_GEMINI_BASE_URL"], ..GEMINI };
    let mut access = api_keys::access(machine, AGENT.title, &[provider], None)?;
    // Without these it would ask how to sign in, and try to update a read-only installation.
    let settings = json!({
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
    });
    access.home_files.push(HomeFile { path: ".gemini/settings.json", text: settings.to_string(), once: true });
    Ok(access)
}
