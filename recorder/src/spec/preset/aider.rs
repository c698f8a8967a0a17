//! aider, which works with many providers.

use anyhow::Result;

use super::api_keys::{self, ANTHROPIC, GEMINI, KeyedProvider, OPENAI, OPENROUTER};
use super::provider::{Access, Sent};
use super::{Agent, Machine};

pub(super) const AGENT: Agent =
    Agent { preset: "aider", title: "aider", program: "aider", package_file: Some("pyvenv.cfg"), access };

const PROVIDERS: [KeyedProvider; 4] = [
    KeyedProvider { url_variables: &["ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"], ..ANTHROPIC },
    KeyedProvider { url_variables: &["OPENAI_BASE_URL", "OPENAI_API_BASE"], ..OPENAI },
    KeyedProvider { sent: Sent::Query("key"), ..GEMINI },
    OPENROUTER,
];

fn access(machine: &Machine) -> Result<Access> {
    let mut access = api_keys::access(machine, AGENT.title, &PROVIDERS, None)?;
    // The installation is read-only, and it brings a list of models.
    access.env.extend([("AIDER_CHECK_UPDATE", "false".into()), ("LITELLM_LOCAL_MODEL_COST_MAP", "True".into())]);
    let skip = &[".aider.chat.history.md", ".aider.input.history", ".aider.tags.cache.v*/"];
    Ok(Access { skip, needs_git_user: true, ..access })
}
