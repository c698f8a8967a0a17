//! Compares a request with a recorded one, and lets the tool results in a model call vary as the rules allow.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use verbatim_egress::scrub::{CREDENTIAL, MASKED};
use verbatim_format::http::Headers;
use verbatim_format::{Api, Digest};
use verbatim_inspect::json_diff::{Difference, differences};
use verbatim_inspect::redact::mask_likely_secrets;
use verbatim_providers::{Block, read_request};

use super::agents::Agent;
use super::renames::Renames;
use super::session::RecordedSession;
use super::variation::{Variations, Within};
use crate::process::Rules;
use crate::process::request::Request;

const ORDER_RULE: &str =
    "in the result of a command that only searches with rg, fd, find or grep -r: the order of lines";
/// The ends of the paths to which a POST only asks. Clients send these beside their other requests.
pub(super) const QUERY_PATHS: [&str; 3] =
    ["/-/npm/v1/security/advisories/bulk", "/-/npm/v1/security/audits/quick", "/v1/messages/count_tokens"];
/// The headers that a client fills anew in each run. A `*` at one end stands for any text.
const VOLATILE_HEADERS: [&str; 22] = [
    "user-agent",
    "content-length",
    "date",
    "x-amz-date",
    "x-ms-date",
    "*request-id",
    "*correlation-id",
    "*trace-id",
    "traceparent",
    "tracestate",
    "sentry-trace",
    "baggage",
    "x-b3-*",
    "amz-sdk-*",
    "*idempotency-key",
    "npm-session",
    "x-stainless-*",
    "x-claude-code-*",
    "x-codex-*",
    "session-id",
    "session_id",
    "thread-id",
];

static BOUNDARY: LazyLock<Regex> = LazyLock::new(|| compile(r"(?i)^(multipart/.*\bboundary=)[^;]*"));
/// A shell command in the arguments of a tool call, which are JSON or JavaScript. In a list it is the last word.
static COMMAND: LazyLock<Regex> =
    LazyLock::new(|| compile(r#"\b(?:command|cmd)"?\s*:\s*(?:\[\s*"\S*sh",\s*"-l?c",\s*)?("(?:[^"\\]|\\.)*")?"#));
/// The parts of a command in which `;`, `&` and `|` separate nothing.
static QUOTED: LazyLock<Regex> = LazyLock::new(|| compile(r#"'[^']*'|"(?:[^"\\]|\\.)*"|\\.|2>&1"#));
/// A program that prints what it finds in the order of its threads, or of the disk, and filters that keep that order.
static UNORDERED: LazyLock<Regex> =
    LazyLock::new(|| compile(r"^(rg|fd|find|grep( -\w+)* -\w*[rR]\w*) [^|]*(\|\s*(head|tail|grep)\b[^|]*)*$"));
/// What makes a search run another program, or sort what it finds.
static NOT_ONLY_SEARCH: LazyLock<Regex> = LazyLock::new(|| compile(r"\$\(|`|<\(| --?exec| --sort|\bfd .*-[xX] "));
/// The ends of lines, also in a result that is JSON, and the start of the output there.
static LINE_ENDS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"\n|\\n|"output":""#).expect("it is valid"));

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the built-in patterns are tested")
}

/// Whether a tool call has commands, and all that they print comes from searches.
fn only_searches(arguments: &str) -> bool {
    let is_search = |command: String| {
        let bare = QUOTED.replace_all(&command, "_");
        let mut parts = bare.split([';', '&', '\n']).map(str::trim).filter(|part| !part.is_empty());
        !NOT_ONLY_SEARCH.is_match(&command)
            && parts.all(|part| UNORDERED.is_match(part) || part.starts_with("cd ") && !part.contains('|'))
    };
    let mut commands = COMMAND
        .captures_iter(arguments)
        .map(|groups| serde_json::from_str::<String>(groups.get(1)?.as_str()).ok())
        .peekable();
    commands.peek().is_some() && commands.all(|command| command.is_some_and(is_search))
}

fn is_volatile(name: &str) -> bool {
    VOLATILE_HEADERS.iter().any(|known| {
        *known == name
            || known.strip_prefix('*').is_some_and(|end| name.ends_with(end))
            || known.strip_suffix('*').is_some_and(|start| name.starts_with(start))
    })
}

/// What a model call says of the conversation that it is in.
pub(super) struct Conversation {
    /// The chain of the ids of its tool calls and results. A subagent has a chain of its own.
    pub place: Digest,
    /// The ids of the tool calls whose lines come in no fixed order.
    unordered: HashSet<String>,
}

impl Conversation {
    pub fn read(api: Api, body: &[u8]) -> Self {
        let messages = read_request(api, body).map(|view| view.request.messages).unwrap_or_default();
        // Gemini's calls often have no id, and some clients then make one up in each run.
        let has_stable_ids = api != Api::Gemini;
        let mut chain = Vec::new();
        let mut unordered = HashSet::new();
        for block in messages.into_iter().flat_map(|message| message.blocks) {
            match block {
                Block::ToolCall(call) => {
                    unordered.extend(only_searches(&call.arguments).then(|| call.id.clone()));
                    chain.push(if has_stable_ids { call.id } else { call.name + &call.arguments });
                }
                Block::ToolResult(result) => chain.extend(has_stable_ids.then_some(result.id)),
                Block::Text(_) | Block::Opaque(_) => {}
            }
        }
        Self { place: Digest::of(Value::from(chain).to_string().as_bytes()), unordered }
    }
}

/// Compares requests under every rule.
pub(super) struct Comparer {
    pub rules: Rules,
    /// The names that have changed in the requests that were answered.
    pub renames: Renames,
    variations: Variations,
    masks_secrets: bool,
    /// The pairs of texts that differ only as allowed. Each comes again in every later call of its conversation.
    allowed: HashSet<blake3::Hash>,
}

/// How a request differs from a recorded one.
pub(super) struct Comparison {
    pub differences: Vec<Difference>,
    /// The names that have changed if the two are the same call.
    pub renames: Renames,
}

impl Comparison {
    pub fn distance(&self) -> usize {
        self.differences.iter().map(|difference| 16 + difference.differing_bytes).sum()
    }
}

/// Where in a model call a text is.
#[derive(Clone, Copy)]
struct Position {
    within: Within,
    is_unordered: bool,
}

/// The key under which an object holds a tool's result, and the id of the call, if it is such an object.
fn result_in(object: &serde_json::Map<String, Value>) -> Option<(&'static str, &str)> {
    let text = |key: &str| object.get(key).and_then(Value::as_str);
    match (text("type").unwrap_or_default(), text("role")) {
        ("tool_result", _) => Some(("content", text("tool_use_id")?)),
        (_, Some("tool")) => Some(("content", text("tool_call_id")?)),
        (kind, _) if kind.ends_with("_call_output") => Some(("output", text("call_id")?)),
        ("", None) if object.contains_key("name") && object.contains_key("response") => {
            Some(("response", text("id").unwrap_or_default()))
        }
        _ => None,
    }
}

impl Comparer {
    pub fn new(
        session: &RecordedSession,
        commits: Vec<String>,
        agent: Option<&'static Agent>,
        rules: Rules,
        masks_secrets: bool,
    ) -> Self {
        let variations = Variations::new(session.began, session.ended, commits, agent);
        Self { rules, renames: Renames::default(), variations, masks_secrets, allowed: HashSet::new() }
    }

    pub fn describe_rules(&self) -> Vec<String> {
        let headers = format!("masked headers, a multipart boundary, and the headers {}", VOLATILE_HEADERS.join(", "));
        let order = format!("the order among GET, HEAD and a POST to {}", QUERY_PATHS.join(", "));
        let defaults = self.variations.describe().into_iter().chain([ORDER_RULE.into(), headers, order]);
        defaults.chain(self.rules.texts()).collect()
    }

    /// The values of each header that is compared in a request that is no model call.
    fn header_values(&self, headers: Option<&Headers>) -> BTreeMap<String, Vec<String>> {
        let mut values = BTreeMap::<String, Vec<String>>::new();
        for (name, value) in headers.into_iter().flatten() {
            let name = name.to_ascii_lowercase();
            let value = BOUNDARY.replace(&value.escape_ascii().to_string(), "${1}").into_owned();
            let is_blank = value.is_empty();
            let items = value.split(',').map(|item| self.rules.apply_to_header(&name, item.trim().into()));
            let value = items.filter(|item| !item.is_empty()).collect::<Vec<_>>().join(", ");
            if !is_volatile(&name) && (is_blank || !value.is_empty()) {
                values.entry(name).or_default().push(value);
            }
        }
        values
    }

    fn header_differences(&self, recorded: Request, live: Request) -> Vec<Difference> {
        let recorded = self.header_values(recorded.headers);
        let live = self.header_values(live.headers);
        let shown = |values: &Vec<String>| {
            let text = values.join(", ");
            if self.masks_secrets { mask_likely_secrets(&text).into_owned() } else { text }
        };
        let names: BTreeSet<&String> = recorded.keys().chain(live.keys()).collect();
        let mut found = Vec::new();
        for name in names {
            let before = recorded.get(name);
            let now = live.get(name);
            let is_masked = before
                .is_some_and(|values| values.iter().any(|value| value.contains(MASKED) || value.contains(CREDENTIAL)));
            if before != now && !is_masked {
                let path = format!("header {name}");
                found.push(Difference {
                    path,
                    recorded: before.map(shown),
                    replayed: now.map(shown),
                    differing_bytes: 0,
                });
            }
        }
        found
    }

    /// `conversation` is that of the live request, if it is a model call.
    pub fn compare(&mut self, recorded: Request, live: Request, conversation: Option<&Conversation>) -> Comparison {
        let mut renames = self.renames.clone();
        let mut in_headers = if conversation.is_none() { self.header_differences(recorded, live) } else { Vec::new() };
        if live.repeats(&recorded, &self.rules) {
            return Comparison { differences: in_headers, renames };
        }
        let mut recorded = recorded.compared(false, &self.rules);
        let mut live = live.compared(false, &self.rules);
        if let Some(conversation) = conversation {
            let position = Position { within: Within::Request, is_unordered: false };
            self.reconcile(&mut recorded.body, &mut live.body, position, conversation, &mut renames);
        }
        let mut bodies = [recorded.body.take(), live.body.take()];
        let mut found = live.differences_from(&recorded);
        in_headers.retain(|header| found.iter().all(|known| known.path != header.path));
        found.extend(in_headers);
        let mut in_body = differences(&bodies[0], &bodies[1], usize::MAX);
        if self.masks_secrets {
            // A secret is masked before a text is shortened, since a part of one is not recognised.
            bodies.iter_mut().for_each(mask_texts);
            let masked = differences(&bodies[0], &bodies[1], usize::MAX);
            for difference in &mut in_body {
                let shown = masked.iter().find(|masked| masked.path == difference.path);
                difference.recorded = shown.map_or(Some("a secret".into()), |shown| shown.recorded.clone());
                difference.replayed = shown.map_or(Some("another".into()), |shown| shown.replayed.clone());
            }
        }
        found.extend(in_body);
        Comparison { differences: found, renames }
    }

    /// Makes the two equal wherever they differ as a rule allows.
    fn reconcile(
        &mut self,
        recorded: &mut Value,
        live: &mut Value,
        position: Position,
        conversation: &Conversation,
        renames: &mut Renames,
    ) {
        match (recorded, live) {
            (Value::String(recorded), Value::String(live)) if recorded != live => {
                self.reconcile_text(recorded, live, position, renames);
            }
            (Value::Array(recorded), Value::Array(live)) => {
                for (recorded, live) in recorded.iter_mut().zip(live) {
                    self.reconcile(recorded, live, position, conversation, renames);
                }
            }
            (Value::Object(recorded), Value::Object(live)) => {
                let result = result_in(recorded).map(|(key, id)| (key, conversation.unordered.contains(id)));
                for (key, recorded) in recorded {
                    let result = result.filter(|(result_key, _)| result_key == key);
                    let inner = result.map(|(_, is_unordered)| Position { within: Within::Result, is_unordered });
                    if let Some(live) = live.get_mut(key) {
                        self.reconcile(recorded, live, inner.unwrap_or(position), conversation, renames);
                    }
                }
            }
            _ => {}
        }
    }

    fn reconcile_text(&mut self, recorded: &mut String, live: &mut String, position: Position, renames: &mut Renames) {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&[position.within as u8, position.is_unordered.into()]).update(&recorded.len().to_le_bytes());
        let pair = hasher.update(recorded.as_bytes()).update(live.as_bytes()).finalize();
        if !self.allowed.contains(&pair) {
            let known = renames.len();
            let is_same = |recorded: &str, live: &str| {
                recorded == live || position.is_unordered && sorted_lines(recorded) == sorted_lines(live)
            };
            let mut patched = self.variations.patch(recorded, live, position.within, renames);
            if !is_same(recorded, &patched) {
                // A name that has changed also comes where no rule would know it.
                *recorded = renames.apply(recorded);
                patched = self.variations.patch(recorded, live, position.within, &mut Renames::default());
            }
            if !is_same(recorded, &patched) {
                *live = patched;
                return;
            }
            // What has taught a name must teach it again if this comparison is dropped.
            self.allowed.extend((renames.len() == known).then_some(pair));
        }
        recorded.clear();
        live.clear();
    }
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = LINE_ENDS.split(text).collect();
    lines.sort_unstable();
    lines
}

fn mask_texts(value: &mut Value) {
    match value {
        Value::String(text) => *text = mask_likely_secrets(text).into_owned(),
        Value::Array(items) => items.iter_mut().for_each(mask_texts),
        Value::Object(fields) => fields.values_mut().for_each(mask_texts),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_command_that_searches_folders_has_lines_in_no_order() {
        for (command, is_unordered) in [
            ("rg --files", true),
            ("cd a && grep -n -ri x .", true),
            ("rg 'a;b|c' 2>&1 | head -5", true),
            ("find . -name x; cat file", false),
            ("find . -name x || cat file", false),
            ("find . -exec cat {} +", false),
            ("find . | xargs cat", false),
            ("grep x file", false),
            ("echo find it | shuf", false),
        ] {
            let arguments = serde_json::json!({"command": command}).to_string();
            assert_eq!(only_searches(&arguments), is_unordered, "{command}");
        }
    }
}
