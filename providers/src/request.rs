//! Requests, from the neutral form to the wire and back.

use serde_json::{Value, json};

use super::json::{Lenient, Object, first_of, parse_json, parse_object};
use super::{Api, Block, Request, Role, Tool, ToolResult, anthropic, chat, opaque, responses};

/// The neutral view of any client's request.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestView {
    pub model: Option<String>,
    pub request: Request,
}

/// Fields that come from the spec and the conversation.
const RESERVED: [&str; 5] = ["model", "stream", "tools", "messages", "input"];

/// A streaming request that asks for usage. The conversation comes last, so each request extends the one before.
///
/// An option that would replace the model, the conversation, the tools or `stream` is an error.
pub fn encode_request(api: Api, model: &str, request: &Request) -> Result<Vec<u8>, String> {
    let mut body = Object::new();
    body.insert("model".into(), model.into());
    body.insert("stream".into(), true.into());
    let options = match request.options.trim() {
        "" => Object::new(),
        text => parse_object(text).ok_or("the model options must be a JSON object, or empty")?,
    };
    for (key, value) in options {
        if RESERVED.contains(&key.as_str()) {
            return Err(format!("`{key}` cannot be set as a model option; remove it from the options"));
        }
        body.insert(if key == "max_tokens" { token_limit_field(api).into() } else { key }, value);
    }
    match api {
        Api::OpenAiChat => chat::request::encode(request, &mut body)?,
        Api::OpenAiResponses => responses::request::encode(request, &mut body)?,
        Api::Anthropic => anthropic::request::encode(request, &mut body)?,
    }
    Ok(Value::Object(body).to_string().into_bytes())
}

/// Fields with no neutral form become options.
pub fn read_request(api: Api, body: &[u8]) -> Result<RequestView, String> {
    let body = parse_json(body).map_err(|error| format!("the request is not JSON: {error}"))?;
    let fields = body.as_object().ok_or("the request is not a JSON object")?;
    let (messages, system_field) = match api {
        Api::OpenAiChat => (chat::request::read(&body)?, None),
        Api::OpenAiResponses => (responses::request::read(&body), Some("instructions")),
        Api::Anthropic => (anthropic::request::read(&body)?, Some("system")),
    };
    let options: Object = fields
        .iter()
        .filter(|(key, _)| !RESERVED.contains(&key.as_str()) && *key != "stream_options")
        .filter(|(key, _)| Some(key.as_str()) != system_field)
        .map(|(key, value)| (if key == token_limit_field(api) { "max_tokens" } else { key }.to_owned(), value.clone()))
        .collect();
    let options = if options.is_empty() { String::new() } else { Value::Object(options).to_string() };
    let tools = body["tools"].items().iter().map(read_tool).collect();
    Ok(RequestView { model: body["model"].as_str().map(Into::into), request: Request { options, tools, messages } })
}

fn token_limit_field(api: Api) -> &'static str {
    match api {
        // OpenAI's reasoning models refuse the older `max_tokens`.
        Api::OpenAiChat => "max_completion_tokens",
        Api::OpenAiResponses => "max_output_tokens",
        Api::Anthropic => "max_tokens",
    }
}

/// A tool of the provider's own has no name, and goes by its type.
fn read_tool(tool: &Value) -> Tool {
    let tool = tool.get("function").or(tool.get("custom")).unwrap_or(tool);
    let schema = first_of(tool, &["parameters", "input_schema"]);
    Tool {
        name: first_of(tool, &["name", "type"]).text().into(),
        description: tool["description"].text().into(),
        parameters: if schema.is_null() { "{}".into() } else { schema.to_string() },
    }
}

/// Adds the tools, each in the API's `shape`. Providers refuse an empty list.
pub(super) fn encode_tools(tools: &[Tool], body: &mut Object, shape: fn(&Tool, Value) -> Value) -> Result<(), String> {
    let encode = |tool: &Tool| {
        let schema = match tool.parameters.trim() {
            "" | "{}" => json!({"type": "object", "properties": {}}),
            text => parse_object(text)
                .ok_or_else(|| format!("the parameters of the tool {:?} must be a JSON Schema object", tool.name))?
                .into(),
        };
        Ok(shape(tool, schema))
    };
    if !tools.is_empty() {
        body.insert("tools".into(), tools.iter().map(encode).collect::<Result<_, String>>()?);
    }
    Ok(())
}

/// What an opaque block holds, unless it came from another API.
pub(super) fn opaque_item(api: Api, block: &str) -> Result<Option<Value>, String> {
    let (origin, item) = opaque::unwrap(block).ok_or("an opaque block was changed; send it back as it came")?;
    Ok((origin == api).then_some(item))
}

pub(super) fn role_name(role: Role) -> &'static str {
    match role {
        Role::System => "system",
        Role::User => "user",
        Role::Assistant => "assistant",
    }
}

pub(super) fn read_role(role: &Value) -> Role {
    match role.text() {
        "system" | "developer" => Role::System,
        "assistant" => Role::Assistant,
        _ => Role::User,
    }
}

/// Content that is a string or a list of parts.
pub(super) fn read_content(api: Api, content: &Value) -> Vec<Block> {
    let parts = if content.is_array() { content.items() } else { std::slice::from_ref(content) };
    parts.iter().filter_map(|part| read_part(api, part)).collect()
}

/// Empty text is no block: providers send it, and refuse it when it comes back.
pub(super) fn read_part(api: Api, part: &Value) -> Option<Block> {
    let text = match part["type"].text() {
        "text" | "input_text" | "output_text" | "incomplete_text" => part["text"].text(),
        "refusal" => part["refusal"].text(),
        _ if part.is_string() || part.is_null() => part.text(),
        _ => return Some(opaque::wrap(api, part)),
    };
    (!text.is_empty()).then(|| Block::Text(text.to_owned()))
}

/// The result with its text, then whatever else it held, such as images.
pub(super) fn read_tool_result(api: Api, id: &Value, content: &Value, is_error: bool) -> Vec<Block> {
    let (mut texts, mut blocks) = (Vec::new(), Vec::new());
    for block in read_content(api, content) {
        match block {
            Block::Text(text) => texts.push(text),
            other => blocks.push(other),
        }
    }
    blocks.insert(0, Block::ToolResult(ToolResult { id: id.text().into(), content: texts.join("\n"), is_error }));
    blocks
}
