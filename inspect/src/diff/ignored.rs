//! The list of what `diff` leaves out, and the one place that takes those values out of a body.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;
use serde_json::Value;
use verbatim_providers::{Positions, Variation};

use crate::exact_json;

/// What is left out of every comparison, apart from positions in bodies and headers.
const ALWAYS: &[&str] = &[
    "times and fuel",
    "routine steps",
    "printed text",
    "attempts that the host retried",
    "the order of parallel tool calls",
    "real paths, handles and addresses",
    "code, grants and the recorder's settings",
    "the spelling of JSON in model and MCP messages",
    "how a stream was cut into events",
];

/// A request in the form that a `model` step stores.
pub(super) const STORED_REQUEST: Positions = &[
    (
        Variation::Any,
        &[
            "$.messages[*].blocks[*].opaque.item.signature",
            "$.messages[*].blocks[*].opaque.item.thoughtSignature",
            "$.messages[*].blocks[*].opaque.item.reasoning_details[*].signature",
            "$.messages[*].blocks[*].opaque.item.extra_content.google.thought_signature",
        ],
    ),
    (Variation::CallId, &["$.messages[*].blocks[*].tool_call.id", "$.messages[*].blocks[*].tool_result.id"]),
    (
        Variation::KnownId,
        &[
            "$.messages[*].blocks[*].opaque.item.id",
            "$.messages[*].blocks[*].opaque.item.call_id",
            "$.messages[*].blocks[*].opaque.item.tool_use_id",
            "$.messages[*].blocks[*].opaque.item.data",
            "$.messages[*].blocks[*].opaque.item.encrypted_content",
            "$.messages[*].blocks[*].opaque.item.content[*].encrypted_content",
            "$.messages[*].blocks[*].opaque.item.reasoning_details[*].id",
            "$.messages[*].blocks[*].opaque.item.reasoning_details[*].data",
        ],
    ),
    (Variation::Json, &["$.messages[*].blocks[*].tool_call.arguments"]),
];

/// A reply in the form that a `model` step stores.
pub(super) const STORED_REPLY: Positions = &[
    (
        Variation::Any,
        &[
            "$.usage",
            "$.blocks[*].opaque.item.signature",
            "$.blocks[*].opaque.item.thoughtSignature",
            "$.blocks[*].opaque.item.reasoning_details[*].signature",
            "$.blocks[*].opaque.item.extra_content.google.thought_signature",
        ],
    ),
    (
        Variation::NewId,
        &[
            "$.blocks[*].tool_call.id",
            "$.blocks[*].opaque.item.id",
            "$.blocks[*].opaque.item.call_id",
            "$.blocks[*].opaque.item.tool_use_id",
            "$.blocks[*].opaque.item.data",
            "$.blocks[*].opaque.item.encrypted_content",
            "$.blocks[*].opaque.item.content[*].encrypted_content",
            "$.blocks[*].opaque.item.reasoning_details[*].id",
            "$.blocks[*].opaque.item.reasoning_details[*].data",
        ],
    ),
    (Variation::Json, &["$.blocks[*].tool_call.arguments"]),
];

pub(super) const MCP_MESSAGE: Positions = &[(Variation::Any, &["$.id", "$[*].id"])];
pub(super) const TOOL_CALL: Positions = &[(Variation::Any, &["$.id"])];

/// A name that ends in `*` stands for all that begin so.
pub(super) const MODEL_REQUEST_HEADERS: &[&str] = &["content-encoding", "request-id", "user-agent", "x-request-id"];
pub(super) const RESPONSE_HEADERS: &[&str] = &[
    "age",
    "anthropic-ratelimit-*",
    "cf-cache-status",
    "cf-ray",
    "connection",
    "content-encoding",
    "content-length",
    "date",
    "expires",
    "keep-alive",
    "nel",
    "openai-processing-ms",
    "report-to",
    "request-id",
    "server-timing",
    "traceparent",
    "transfer-encoding",
    "via",
    "x-amz-cf-*",
    "x-amz-id-2",
    "x-amz-request-id",
    "x-amzn-requestid",
    "x-amzn-trace-id",
    "x-cache*",
    "x-envoy-upstream-service-time",
    "x-fastly-request-id",
    "x-github-request-id",
    "x-ratelimit-*",
    "x-request-id",
    "x-runtime",
    "x-served-by",
    "x-timer",
];

/// Something that was not compared.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Ignored {
    /// Where it is, such as `model reply` or `response headers`.
    pub part: &'static str,
    /// Its position there. In a stream, a path starts at the top of each event.
    pub position: &'static str,
}

impl Ignored {
    pub(super) fn always() -> impl Iterator<Item = Self> {
        ALWAYS.iter().map(|position| Self { part: "session", position })
    }
}

/// Takes what varies out of one session's bodies.
#[derive(Default)]
pub(super) struct Normaliser {
    /// The positions at which something was left out.
    pub ignored: BTreeSet<Ignored>,
    /// Whether an identifier keeps its number in the session. One more reply would shift all later numbers, so they are
    /// compared only once the steps are known to be alike.
    pub numbers_ids: bool,
    /// The identifiers that replies gave, numbered in order.
    session_ids: HashMap<String, usize>,
    body_ids: HashMap<String, usize>,
}

fn number_in(ids: &mut HashMap<String, usize>, id: &str) -> usize {
    let next = ids.len() + 1;
    *ids.entry(id.into()).or_insert(next)
}

impl Normaliser {
    pub fn note(&mut self, part: &'static str, position: &'static str) {
        self.ignored.insert(Ignored { part, position });
    }

    /// Starts a request or a reply, within which identifiers are numbered from 1.
    pub fn begin_body(&mut self) {
        self.body_ids.clear();
    }

    /// Whether the latest body has an identifier that is numbered by its place in that body.
    pub fn has_body_ids(&self) -> bool {
        !self.body_ids.is_empty()
    }

    /// What stands for an identifier, if a reply of this session gave it.
    pub fn known_id(&self, id: &str) -> Option<String> {
        let number = self.session_ids.get(id)?;
        Some(exact_json::marked(if self.numbers_ids { format!("id {number} of the session") } else { "id".into() }))
    }

    fn replacement(&mut self, variation: Variation, id: &str) -> Option<String> {
        if variation == Variation::NewId {
            number_in(&mut self.session_ids, id);
        } else if let known @ Some(_) = self.known_id(id) {
            return known;
        }
        (variation != Variation::KnownId)
            .then(|| exact_json::marked(format!("id {}", number_in(&mut self.body_ids, id))))
    }

    /// Removes the values that vary freely, and replaces identifiers.
    pub fn apply(&mut self, part: &'static str, positions: Positions, body: &mut Value) {
        for (variation, paths) in positions.iter().filter(|(variation, _)| *variation != Variation::Json) {
            for path in *paths {
                for_each_field(body, path, &mut |fields, key| {
                    if *variation == Variation::Any {
                        fields.shift_remove(key);
                    } else {
                        let id = fields[key].as_str().filter(|id| !id.is_empty());
                        let Some(replacement) = id.and_then(|id| self.replacement(*variation, id)) else { return };
                        fields[key] = replacement.into();
                    }
                    self.note(part, path);
                });
            }
        }
    }

    /// The headers by name, without the listed ones.
    pub fn headers(&mut self, part: &'static str, listed: &[&'static str], lines: &[u8]) -> Value {
        let mut headers = serde_json::Map::new();
        for line in exact_json::text(lines).split_terminator('\n') {
            let (name, value) = line.split_once(": ").unwrap_or(("", line));
            let name = name.to_ascii_lowercase();
            let covers = |rule: &&&str| rule.strip_suffix('*').map_or(name == **rule, |start| name.starts_with(start));
            if let Some(rule) = listed.iter().find(covers) {
                self.note(part, rule);
            } else if let Value::Array(values) = headers.entry(name).or_insert(Value::Array(Vec::new())) {
                values.push(value.into());
            }
        }
        headers.into()
    }
}

/// Gives JSON inside strings one spelling. The fragments of a stream must have been joined.
pub(super) fn respell_json(positions: Positions, body: &mut Value) {
    let paths = positions.iter().filter(|(variation, _)| *variation == Variation::Json).flat_map(|(_, paths)| *paths);
    for path in paths {
        for_each_field(body, path, &mut |fields, key| {
            if let Some(mut inner) = fields[key].as_str().and_then(|text| exact_json::parse(text.as_bytes())) {
                inner.sort_all_objects();
                fields[key] = inner.to_string().into();
            }
        });
    }
}

/// A stored block with no neutral form holds JSON as text. This takes it apart, so that positions can reach into it.
pub(super) fn open_opaque_blocks(body: &mut Value) {
    for path in ["$.blocks[*].opaque", "$.messages[*].blocks[*].opaque"] {
        for_each_field(body, path, &mut |fields, key| {
            let inner = fields[key].as_str().and_then(|text| exact_json::parse(text.as_bytes()));
            if let Some(inner) = inner.filter(Value::is_object) {
                fields[key] = inner;
            }
        });
    }
}

/// Visits each object that has the field at a position, with that field's key.
pub(super) fn for_each_field(
    value: &mut Value,
    path: &str,
    visit: &mut dyn FnMut(&mut serde_json::Map<String, Value>, &str),
) {
    let path = path.trim_start_matches(['$', '.']);
    if let Some((selector, rest)) = path.strip_prefix('[').and_then(|path| path.split_once(']')) {
        let items = value.as_array_mut().into_iter().flatten();
        for item in items.filter(|item| selector.strip_prefix("type=").is_none_or(|kind| item["type"] == kind)) {
            for_each_field(item, rest, visit);
        }
    } else if let Some(end) = path.find(['.', '[']) {
        if let Some(field) = value.get_mut(&path[..end]) {
            for_each_field(field, &path[end..], visit);
        }
    } else if let Some(fields) = value.as_object_mut().filter(|fields| fields.contains_key(path)) {
        visit(fields, path);
    }
}
