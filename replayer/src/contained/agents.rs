//! What well-known agents change from one run to the next. A replay prints each rule that it takes from here.

use verbatim_format::Kind;
use verbatim_format::http::{decode_headers, header};
use verbatim_recorder::process::file_name;

use super::session::{RecordedSession, is_agent_step};
use super::variation::Part;

/// The rules for one agent.
pub(super) struct Agent {
    pub name: &'static str,
    program: &'static str,
    /// How the `user-agent` header of its requests begins, unless that names only a library.
    user_agent: Option<&'static str>,
    /// Rules as `--ignore` takes them.
    pub ignore: &'static [&'static str],
    /// Patterns whose first group may differ anywhere in a model call.
    pub varying: &'static [(Part, &'static str)],
    /// What it writes where it has cut a long output.
    pub truncation: Option<&'static str>,
    /// The requests and attempts that it makes on its own schedule, and without which it works.
    pub background: &'static [&'static str],
}

pub(super) const AGENTS: [Agent; 5] = [
    Agent {
        name: "claude-code",
        program: "claude",
        user_agent: Some("claude-cli/"),
        ignore: &[
            "$.metadata.user_id",
            r"$.system ~ \b(cch|cc_prompt_id)=[0-9a-f-]+;",
            r"$.messages ~ Today's date is \d{4}-\d\d-\d\d",
            "$.messages ~ (?m)^ - OS Version: .*$",
            "timing",
        ],
        varying: &[
            (
                Part::Name,
                r"/([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})/(?:tool-results|tasks|subagents|scratchpad)\b",
            ),
            (Part::Name, r"/tool-results/([\w-]+)\.(?:txt|json)\b"),
            (Part::Name, r"(?:background with ID: |<task-id>|/tasks/)([ab][0-9a-z]{8,16})\b"),
            (Part::Name, r"\bagentId: (a[0-9a-f]{16})\b"),
            (Part::Name, r"/tmp/(claude-\d+)/"),
            (Part::Milliseconds, r"<duration_ms>(\d+)<"),
        ],
        truncation: None,
        background: &[
            r"^(GET|HEAD) https?://[^/]+/api/hello$",
            r"^GET https://api\.anthropic\.com/(api/(claude_code|claude_cli|directory|oauth)|mcp-registry|v1/mcp_servers)",
            r"^POST https://api\.anthropic\.com/api/(eval/|event_logging/|claude_code/metrics)",
            r"^POST https://http-intake\.logs\.[\w.]*datadoghq\.com/",
            r"^lookup of http-intake\.logs\.[\w.]*datadoghq\.com$",
            r"^tcp connect (api\.anthropic\.com|198\.18\.0\.1):443$",
        ],
    },
    Agent {
        name: "codex",
        program: "codex",
        user_agent: Some("codex_"),
        ignore: &[
            "$.prompt_cache_key",
            "$.client_metadata",
            "$.input[*].id",
            "$.input[*].internal_chat_message_metadata_passthrough",
            "$.input ~ <current_date>[0-9-]+</current_date>|<timezone>[^<]*</timezone>",
            "$.params._meta",
            "timing",
        ],
        varying: &[
            (Part::Id, r#"(?:"chunk_id":"|Chunk ID: )([0-9a-f]+)"#),
            (Part::Seconds, r#""wall_time_seconds":([0-9.e-]+)"#),
            (Part::Name, r#"(?:"session_id":|running with session ID )(\d+)"#),
            (Part::Id, r#"(?:"original_token_count":|[Oo]riginal token count: )(\d+)"#),
            (Part::Id, r"…(\d+) tokens truncated…"),
        ],
        truncation: Some(r"…\d+ tokens truncated…"),
        background: &[
            r"^GET https?://[^/]+/(v1|backend-api/codex)/(responses|models)(\?client_version=[\w.-]+)?$",
            r"^GET https://chatgpt\.com/backend-api/(plugins|ps/plugins|wham|connectors)/",
            r"^POST https://chatgpt\.com/backend-api/codex/analytics-events/",
            r"^GET https://(github\.com|api\.github\.com/repos)/openai/(plugins|codex)\b",
            r"^POST https://ab\.chatgpt\.com/otlp/",
            r"^lookup of ((ab\.)?chatgpt|(api\.)?github)\.com$",
            r"^tcp connect ((ab\.)?chatgpt\.com|(api\.)?github\.com|api\.openai\.com|198\.18\.0\.1):443$",
        ],
    },
    Agent {
        name: "gemini-cli",
        program: "gemini",
        user_agent: Some("GeminiCLI"),
        ignore: &[
            r"$.contents[*].parts[*].functionCall.id ~ _\d{13}_\d+$",
            r"$.contents[*].parts[*].functionResponse.id ~ _\d{13}_\d+$",
            r"$.contents[0] ~ (?m)^Today's date is [^\n]{1,40} \(formatted according to the user's locale\)\.$",
            // It lists its two built-in skills in the order in which it finds them.
            r"$.systemInstruction ~ (?s)<name>(?:antigravity-support|skill-creator)</name>.*?</location>",
            r"$.tools ~ ^(?:antigravity-support|skill-creator)$|'(?:antigravity-support|skill-creator)'",
        ],
        varying: &[(Part::Id, r"\bProcess Group PGID: (\d+)")],
        truncation: None,
        background: &[
            r"^POST https://play\.googleapis\.com/log\?",
            r"^lookup of play\.googleapis\.com$",
            r"^tcp connect (play\.googleapis\.com|198\.18\.0\.1):443$",
        ],
    },
    Agent {
        name: "opencode",
        program: "opencode",
        user_agent: Some("opencode/"),
        ignore: &[r"$ ~ (?m)^  Today's date: \w{3} \w{3} \d\d \d{4}$", r"$.prompt_cache_key ~ ^ses_\w+$"],
        varying: &[(Part::Name, r"\b(ses_[0-9A-Za-z]{26})\b"), (Part::Name, r"/tool-output/(tool_[0-9A-Za-z]{26})\b")],
        truncation: None,
        background: &[
            r"^GET https://models\.opencode\.ai/api\.json$",
            r"^GET https://[^/]+/@opencode-ai(%2f|/)plugin$",
            r"^lookup of (models\.opencode\.ai|registry\.[a-z]+\.org)$",
        ],
    },
    Agent {
        name: "aider",
        program: "aider",
        user_agent: None,
        ignore: &[r"$ ~ (?m)^- (Current date: \d{4}-\d\d-\d\d|Platform: \S+)$"],
        varying: &[],
        truncation: None,
        background: &[
            r"^GET https://raw\.githubusercontent\.com/BerriAI/litellm/main/model_prices_and_context_window\.json$",
            r"^POST https://us\.i\.posthog\.com/batch/$",
            r"^lookup of (raw\.githubusercontent|us\.i\.posthog)\.com$",
        ],
    },
];

impl Agent {
    /// Recognises an agent by the name of its program, or by its requests if another program has started it.
    pub fn of(session: &RecordedSession) -> Option<&'static Self> {
        let journal = &session.journal;
        let by_program = AGENTS.iter().find(|agent| agent.program == file_name(&session.words[0]));
        let by_request = |step: u64| {
            journal.outline(step).filter(|step| step.kind == Kind::Exchange && is_agent_step(journal, step))?;
            let headers = journal.read_part(journal.step(step).ok()?.intent.call.detail, 0, 64 << 10).ok()?;
            let headers = decode_headers(&headers);
            let sender = header(&headers, "user-agent");
            AGENTS.iter().find(|agent| agent.user_agent.is_some_and(|start| sender.starts_with(start)))
        };
        by_program.or_else(|| (1..=journal.step_count()).find_map(by_request))
    }
}

#[cfg(test)]
mod tests {
    use regex::RegexSet;

    use super::*;
    use crate::process::Rules;

    #[test]
    fn no_model_call_and_no_upload_is_a_background_request() {
        for agent in &AGENTS {
            agent.ignore.iter().for_each(|rule| Rules::default().add(rule).unwrap());
            let background = RegexSet::new(agent.background).unwrap();
            for target in [
                "POST https://api.anthropic.com/v1/messages?beta=true",
                "POST https://api.openai.com/v1/responses",
                "POST https://chatgpt.com/backend-api/codex/responses",
                "GET https://uploads.example.net/?to=https://api.anthropic.com/api/hello",
                "GET https://github.com/someone/else.git/info/refs",
                "lookup of data.example.net",
            ] {
                assert!(!background.is_match(target), "{target}");
            }
        }
    }
}
