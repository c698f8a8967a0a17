//! Describes the parts of Gemini's messages that have no neutral form.

use serde_json::Value;

use super::fields::{camel_case, field, listed};
use crate::json::Lenient;
use crate::opaque::{base64_size, paragraphs, readable};
use crate::{Opaque, OpaqueKind};

/// The fields of a candidate that show a tool which ran at the provider. They are no parts, so they are not sent back.
pub(super) const TOOL_METADATA_KEYS: [&str; 2] = ["groundingMetadata", "urlContextMetadata"];

pub(super) fn describe(part: &Value) -> Opaque {
    let fields = part.as_object().into_iter().flatten();
    let mut fields = fields.map(|(key, value)| (camel_case(key), value));
    let is_modifier = |key: &str| {
        matches!(key, "thought" | "thoughtSignature" | "mediaResolution" | "videoMetadata" | "partMetadata")
    };
    let (name, value) = fields.find(|(key, _)| !is_modifier(key)).unwrap_or(("text".into(), &Value::Null));
    let tool = |name: &str| OpaqueKind::ProviderTool { name: name.to_ascii_lowercase() };
    let media = |size| {
        let media_type = field(value, "mimeType").as_str().unwrap_or("file").into();
        OpaqueKind::Media { media_type, size }
    };
    let (kind, text) = match name.as_str() {
        "text" => (OpaqueKind::Reasoning, value.text().into()),
        "inlineData" => (media(Some(base64_size(value["data"].text()))), field(value, "displayName").text().into()),
        "fileData" => (media(None), field(value, "fileUri").text().into()),
        "executableCode" => (tool("code_execution"), readable(&value["code"])),
        "codeExecutionResult" => (OpaqueKind::ProviderToolResult, readable(&value["output"])),
        "toolCall" => {
            let name = field(value, "toolName").as_str().unwrap_or(field(value, "toolType").text());
            (tool(name), readable(&value["args"]))
        }
        "toolResponse" => (OpaqueKind::ProviderToolResult, readable(&value["response"])),
        "groundingMetadata" => {
            let queries = ["webSearchQueries", "retrievalQueries"].into_iter().flat_map(|key| listed(&value[key]));
            let chunks = listed(&value["groundingChunks"]).iter().filter_map(Value::as_object);
            let sources = chunks.flat_map(|chunk| chunk.values()).map(|source| &source["uri"]);
            let name = if value["webSearchQueries"].is_null() { "grounding" } else { "google_search" };
            (tool(name), paragraphs(queries.chain(sources)))
        }
        "urlContextMetadata" => {
            (tool("url_context"), paragraphs(listed(&value["urlMetadata"]).iter().map(|page| &page["retrievedUrl"])))
        }
        _ => (OpaqueKind::Other { name: name.clone() }, readable(value)),
    };
    Opaque { kind, text }
}
