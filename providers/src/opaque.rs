//! Blocks with no neutral form. Their text is `{"api": NAME, "item": WHAT_THE_PROVIDER_SENT}`, and journals keep it.

use serde::Deserialize;
use serde_json::{Value, json};

use super::json::{Lenient, first_of, parse_json};
use super::{Api, Block, row};

/// What a viewer needs from a [`Block::Opaque`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Opaque {
    /// What the block holds.
    pub kind: OpaqueKind,
    /// The part that a person can read, which may be empty. It is never a signature, encrypted reasoning or inline
    /// media.
    pub text: String,
}

/// What an opaque block holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OpaqueKind {
    /// The model's reasoning.
    Reasoning,
    /// A tool that ran at the provider, where no grant applies.
    ProviderTool {
        /// The name of the tool.
        name: String,
    },
    /// What such a tool gave back, where that is a block of its own.
    ProviderToolResult,
    /// An image, a sound or a file.
    Media {
        /// Its media type, or only `image`, `audio` or `file` if none is declared.
        media_type: String,
        /// Its size in decoded bytes, which is known only for inline media.
        size: Option<u64>,
    },
    /// Anything else.
    Other {
        /// The provider's word for it.
        name: String,
    },
}

/// One use of a tool that ran at the provider.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProviderTool {
    /// The name of the tool.
    pub name: String,
    /// Its input, and its output where the provider reports them together.
    pub text: String,
}

impl Opaque {
    /// Reads the text of an opaque block. Returns `None` if the text is not one.
    pub fn parse(block: &str) -> Option<Opaque> {
        let (api, item) = unwrap(block)?;
        Some((row(api).describe_opaque)(&item))
    }
}

/// Describes an item of an API in which a field named `type` says what a block is.
pub(super) fn describe_typed(item: &Value) -> Opaque {
    match item["type"].as_str() {
        Some(kind) => of_item(kind, item),
        None => of_fields(item),
    }
}

pub(super) fn wrap(api: Api, item: &Value) -> Block {
    Block::Opaque(json!({"api": api, "item": item}).to_string())
}

pub(super) fn unwrap(block: &str) -> Option<(Api, Value)> {
    let mut envelope = parse_json(block.as_bytes()).ok()?;
    Some((Api::deserialize(&envelope["api"]).ok()?, envelope.get_mut("item")?.take()))
}

/// Reads a content block, content part or output item. The APIs' names for these do not clash.
fn of_item(kind: &str, item: &Value) -> Opaque {
    let (kind, text) = match kind {
        "thinking" | "redacted_thinking" | "incomplete_thinking" => {
            (OpaqueKind::Reasoning, readable(&item["thinking"]))
        }
        "reasoning" => {
            (OpaqueKind::Reasoning, paragraphs(item["summary"].items().iter().chain(item["content"].items())))
        }
        "image" | "image_url" | "input_image" => return media("image", item),
        "document" | "file" | "input_file" => return media("file", item),
        "input_audio" => return media("audio", item),
        "server_tool_use" | "mcp_tool_use" | "mcp_call" | "mcp_list_tools" | "program" => provider_tool(kind, item),
        _ if kind.ends_with("_call") => provider_tool(kind, item),
        _ if kind.ends_with("_tool_result") || kind.ends_with("_output") => {
            (OpaqueKind::ProviderToolResult, readable(first_of(item, &["content", "output", "tools"])))
        }
        "compaction" => (OpaqueKind::Other { name: kind.to_owned() }, readable(&item["content"])),
        _ => (OpaqueKind::Other { name: kind.to_owned() }, readable(item)),
    };
    Opaque { kind, text }
}

/// Reads the fields that a provider adds to a message or a tool call.
fn of_fields(fields: &Value) -> Opaque {
    let name = fields.as_object().and_then(|fields| fields.keys().next()).map_or("", String::as_str);
    let (kind, text) = match name {
        "reasoning_content" | "reasoning" | "reasoning_details" | "extra_content" => {
            let text = match first_of(fields, &["reasoning_content", "reasoning"]) {
                Value::Null => paragraphs(
                    fields["reasoning_details"].items().iter().map(|detail| first_of(detail, &["text", "summary"])),
                ),
                text => readable(text),
            };
            (OpaqueKind::Reasoning, text)
        }
        // Citations are the only trace that a search leaves in a chat completion.
        "annotations" if fields[name].items().iter().any(|note| note["type"] == "url_citation") => {
            let urls = fields[name].items().iter().filter_map(|note| note["url_citation"]["url"].as_str());
            (OpaqueKind::ProviderTool { name: "web_search".into() }, urls.collect::<Vec<_>>().join("\n"))
        }
        "executed_tools" => {
            let tool = &fields[name][0];
            (OpaqueKind::ProviderTool { name: first_of(tool, &["name", "type"]).text().into() }, readable(tool))
        }
        _ => (OpaqueKind::Other { name: name.to_owned() }, readable(&fields[name])),
    };
    Opaque { kind, text }
}

fn provider_tool(kind: &str, item: &Value) -> (OpaqueKind, String) {
    let name = item["name"].as_str().unwrap_or(kind.trim_end_matches("_call"));
    let name = match first_of(item, &["server_name", "server_label"]).as_str() {
        Some(server) => format!("{server}.{name}"),
        None => name.to_owned(),
    };
    let input = first_of(item, &["input", "arguments", "action", "queries", "code", "revised_prompt"]);
    let output = first_of(item, &["error", "output", "outputs", "results", "tools"]);
    (OpaqueKind::ProviderTool { name }, paragraphs([input, output]))
}

fn media(general_type: &str, item: &Value) -> Opaque {
    let source = ["source", "image_url", "file", "input_audio"].iter().map(|key| &item[key]).find(|it| it.is_object());
    let source = source.unwrap_or(item);
    let location = first_of(source, &["url", "image_url", "file_url", "file_data", "file_id"]).text();
    let label = source["filename"].as_str().or(item["title"].as_str()).unwrap_or_default();
    let declared_type = match (source["media_type"].as_str(), source["format"].as_str()) {
        (Some(media_type), _) => media_type.to_owned(),
        (None, Some(format)) => format!("{general_type}/{format}"),
        (None, None) => general_type.to_owned(),
    };
    let data_url = location.strip_prefix("data:").and_then(|url| url.split_once(";base64,"));
    let (media_type, size, text) = match (data_url, first_of(source, &["data", "file_data"]).as_str()) {
        (Some((media_type, data)), _) => (media_type.to_owned(), Some(base64_size(data)), label.to_owned()),
        (None, Some(text)) if source["type"] == "text" => (declared_type, Some(text.len() as u64), text.to_owned()),
        (None, Some(data)) => (declared_type, Some(base64_size(data)), label.to_owned()),
        (None, None) if location.is_empty() => (declared_type, None, readable(&source["content"])),
        (None, None) => (declared_type, None, location.to_owned()),
    };
    Opaque { kind: OpaqueKind::Media { media_type, size }, text }
}

pub(super) fn base64_size(data: &str) -> u64 {
    data.trim_end_matches('=').len() as u64 * 3 / 4
}

pub(super) fn paragraphs<'a>(values: impl IntoIterator<Item = &'a Value>) -> String {
    values.into_iter().map(readable).filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n")
}

pub(super) fn readable(value: &Value) -> String {
    match value {
        Value::Array(parts) => paragraphs(parts),
        Value::Object(_) if value["type"].text().ends_with("text") => value["text"].text().to_owned(),
        Value::Object(_) => without_ciphertext(value).to_string(),
        _ => value.text_or_json(),
    }
}

fn without_ciphertext(value: &Value) -> Value {
    let is_hidden = |key: &str| key.starts_with("encrypted_") || (key == "data" && value["type"] == "base64");
    match value {
        Value::Array(items) => items.iter().map(without_ciphertext).collect(),
        Value::Object(fields) => {
            let shown = fields.iter().filter(|(key, _)| !is_hidden(key));
            shown.map(|(key, field)| (key.clone(), without_ciphertext(field))).collect()
        }
        _ => value.clone(),
    }
}
