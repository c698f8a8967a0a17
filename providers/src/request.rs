//! Converts requests between the neutral form and the wire.

use serde_json::{Value, json};

use super::json::{Lenient, Object, first_of, parse_json, parse_object};
use super::table::{row, rows};
use super::{Api, Block, Request, Role, Tool, ToolResult, opaque};

/// The neutral view of any client's request.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestView {
    /// The model that the request's body names. Some calls name it [in their URL](crate::model_of_path) instead.
    pub model: Option<String>,
    /// Its options, tools and messages.
    pub request: Request,
}

/// Whether a field comes from the spec or the conversation, and so is not an option.
///
/// Every API's list of messages counts, so that the same options are valid whichever API they are sent to.
fn is_reserved(key: &str) -> bool {
    matches!(key, "model" | "stream" | "tools") || rows().any(|row| row.message_list_key == key)
}

/// Encodes a streaming request that asks for usage. The conversation comes last, so each request extends the one before
/// it.
///
/// An option that would replace the model, the conversation, the tools or `stream` is an error.
pub fn encode_request(api: Api, model: &str, request: &Request) -> Result<Vec<u8>, String> {
    let row = row(api);
    let mut body = Object::new();
    body.insert("model".into(), model.into());
    body.insert("stream".into(), true.into());
    let options = match request.options.trim() {
        "" => Object::new(),
        text => parse_object(text).ok_or("the model options must be a JSON object, or empty")?,
    };
    for (key, value) in options {
        if is_reserved(&key) {
            return Err(format!("`{key}` cannot be set as a model option; remove it from the options"));
        }
        body.insert(if key == "max_tokens" { row.token_limit_key.into() } else { key }, value);
    }
    (row.encode_request)(request, &mut body)?;
    Ok(Value::Object(body).to_string().into_bytes())
}

/// Reads any client's request. Fields with no neutral form become options.
pub fn read_request(api: Api, body: &[u8]) -> Result<RequestView, String> {
    let mut body = parse_json(body).map_err(|error| format!("the request is not JSON: {error}"))?;
    let row = row(api);
    (row.normalise_request)(body.as_object_mut().ok_or("the request is not a JSON object")?);
    let fields = body.as_object().into_iter().flatten();
    let messages = (row.read_messages)(&body)?;
    let options: Object = fields
        .filter(|(key, _)| !is_reserved(key) && *key != "stream_options")
        .filter(|(key, _)| Some(key.as_str()) != row.system_key)
        .map(|(key, value)| (if key == row.token_limit_key { "max_tokens" } else { key }.to_owned(), value.clone()))
        .collect();
    let options = if options.is_empty() { String::new() } else { Value::Object(options).to_string() };
    let tools = body["tools"].items().iter().map(read_tool).collect();
    Ok(RequestView { model: body["model"].as_str().map(Into::into), request: Request { options, tools, messages } })
}

/// Whether the model wrote an item, in an API that calls the model `assistant`.
///
/// An item with no role is the model's reasoning or tool call, unless it is a tool's output.
pub(super) fn is_assistant_item(role: Option<&str>, item_type: &str) -> bool {
    role.map_or(!item_type.ends_with("_output"), |role| role == "assistant")
}

/// A tool that is built into the provider has no name, so its type serves as one.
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

/// Providers take only an object as the arguments of a call, and the model should still see what it wrote.
pub(super) fn arguments_object(arguments: &str) -> Object {
    let wrapped = || Object::from_iter([("invalid_json".into(), arguments.into())]);
    if arguments.trim().is_empty() { Object::new() } else { parse_object(arguments).unwrap_or_else(wrapped) }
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

/// Reads content that is a string or a list of parts.
pub(super) fn read_content(api: Api, content: &Value) -> Vec<Block> {
    let parts = if content.is_array() { content.items() } else { std::slice::from_ref(content) };
    parts.iter().filter_map(|part| read_part(api, part)).collect()
}

/// Empty text makes no block, because providers send it but refuse it when it is sent back.
pub(super) fn read_part(api: Api, part: &Value) -> Option<Block> {
    let text = match part["type"].text() {
        "text" | "input_text" | "output_text" | "incomplete_text" => part["text"].text(),
        "refusal" => part["refusal"].text(),
        _ if part.is_string() || part.is_null() => part.text(),
        _ => return Some(opaque::wrap(api, part)),
    };
    (!text.is_empty()).then(|| Block::Text(text.to_owned()))
}

/// Returns the result with its text, followed by a block for anything else that it held, such as an image.
pub(super) fn read_tool_result(api: Api, id: &Value, content: &Value, is_error: bool) -> Vec<Block> {
    let mut texts = Vec::new();
    let mut blocks = Vec::new();
    for block in read_content(api, content) {
        match block {
            Block::Text(text) => texts.push(text),
            other => blocks.push(other),
        }
    }
    blocks.insert(0, Block::ToolResult(ToolResult { id: id.text().into(), content: texts.join("\n"), is_error }));
    blocks
}
