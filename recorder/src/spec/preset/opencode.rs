//! opencode, which works with many providers.

use anyhow::Result;

use super::api_keys::{self, ANTHROPIC, GEMINI, KeyedProvider, OPENAI, OPENROUTER};
use super::provider::Access;
use super::{Agent, Machine};

pub(super) const AGENT: Agent =
    Agent { preset: "opencode", title: "opencode", program: "opencode", package_file: None, access };

const PROVIDERS: [KeyedProvider; 4] =
    [ANTHROPIC, OPENAI, KeyedProvider { key: "GOOGLE_GENERATIVE_AI_API_KEY", ..GEMINI }, OPENROUTER];

fn access(machine: &Machine) -> Result<Access> {
    let saved = machine.folder("XDG_DATA_HOME", ".local/share")?.join("opencode/auth.json");
    let mut access = api_keys::access(machine, AGENT.title, &PROVIDERS, Some(&saved))?;
    // The installation is read-only, and it brings a list of models.
    access.env.extend(["OPENCODE_DISABLE_AUTOUPDATE", "OPENCODE_DISABLE_MODELS_FETCH"].map(|name| (name, "1".into())));
    Ok(access)
}
