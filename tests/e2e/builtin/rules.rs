//! What each provider refuses in a request, by its documentation and its error messages. None of this uses the encoders.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use verbatim_providers::Api;

type Checked = Result<(), String>;

static NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new("^[A-Za-z0-9_-]{1,64}$").unwrap());
static GEMINI_NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new("^[A-Za-z_][A-Za-z0-9_.:-]{0,127}$").unwrap());
static ANTHROPIC_ID: LazyLock<Regex> = LazyLock::new(|| Regex::new("^[A-Za-z0-9_-]+$").unwrap());

/// The keywords of Google's `Schema`, which is the narrowest, and one that clients drop when they convert to it.
const SCHEMA_KEYWORDS: &str = "type description nullable enum items minItems maxItems properties required minimum maximum \
    minLength maxLength additionalProperties";

fn require(holds: bool, rule: &str, value: &Value) -> Checked {
    if holds { Ok(()) } else { Err(format!("{rule}: {value}")) }
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn has_text(value: &Value) -> Checked {
    require(!text(value).trim().is_empty(), "text must not be blank", value)
}

/// The declarations of the tools in a request.
pub fn tools(api: Api, body: &Value) -> Vec<&Value> {
    match api {
        Api::OpenAiChat => items(&body["tools"]).iter().map(|tool| &tool["function"]).collect(),
        Api::OpenAiResponses | Api::Anthropic => items(&body["tools"]).iter().collect(),
        Api::Gemini => items(&body["tools"][0]["functionDeclarations"]).iter().collect(),
    }
}

pub fn check(api: Api, body: &Value) -> Checked {
    let (name, schema_key, history): (&Regex, _, fn(&Value) -> Checked) = match api {
        Api::OpenAiChat => (&NAME, "parameters", chat),
        Api::OpenAiResponses => (&NAME, "parameters", responses),
        Api::Anthropic => (&NAME, "input_schema", anthropic),
        Api::Gemini => (&GEMINI_NAME, "parametersJsonSchema", gemini),
    };
    for tool in tools(api, body) {
        require(name.is_match(text(&tool["name"])), "a tool's name is not valid", tool)?;
        require(tool[schema_key]["type"] == "object", "the parameters must be an object", tool)?;
        schema(&tool[schema_key])?;
    }
    history(body)
}

fn schema(value: &Value) -> Checked {
    let types = ["object", "array", "string", "integer", "number", "boolean"];
    require(types.contains(&text(&value["type"])), "a schema must have one type", value)?;
    let is_known = |key: &String| SCHEMA_KEYWORDS.split(' ').any(|known| known == key);
    require(value.as_object().unwrap().keys().all(is_known), "a keyword is unknown", value)?;
    if value["type"] == "array" {
        schema(&value["items"])?;
    }
    value["properties"].as_object().into_iter().flatten().try_for_each(|(_, property)| schema(property))
}

/// Pairs calls with results by their ids.
#[derive(Default)]
struct Calls<'a> {
    seen: HashSet<&'a str>,
    unanswered: HashSet<&'a str>,
}

impl<'a> Calls<'a> {
    fn call(&mut self, id: &'a Value, name: &Value) -> Checked {
        require(NAME.is_match(text(name)), "the name of a call is not valid", name)?;
        require(!text(id).is_empty() && self.seen.insert(text(id)), "an id must be unique and not empty", id)?;
        self.unanswered.insert(text(id));
        Ok(())
    }

    fn openai_call(&mut self, id: &'a Value, longest_id: usize, function: &Value) -> Checked {
        require(text(id).len() <= longest_id, "an id is too long", id)?;
        let arguments = serde_json::from_str::<Value>(text(&function["arguments"]));
        require(arguments.is_ok_and(|value| value.is_object()), "arguments must be a JSON object", function)?;
        self.call(id, &function["name"])
    }

    fn answer(&mut self, id: &Value, content: &Value) -> Checked {
        require(self.unanswered.remove(text(id)), "a result must answer a call just before it", id)?;
        has_text(content)
    }

    fn are_answered(&self, before: &Value) -> Checked {
        require(self.unanswered.is_empty(), "a call has no result before", before)
    }
}

fn chat(body: &Value) -> Checked {
    let mut calls = Calls::default();
    for message in items(&body["messages"]) {
        if message["role"] == "tool" {
            calls.answer(&message["tool_call_id"], &message["content"])?;
            continue;
        }
        calls.are_answered(message)?;
        match &message["content"] {
            Value::Null => require(!items(&message["tool_calls"]).is_empty(), "a message is empty", message)?,
            Value::Array(parts) => parts.iter().try_for_each(|part| has_text(&part["text"]))?,
            content => has_text(content)?,
        }
        for call in items(&message["tool_calls"]) {
            calls.openai_call(&call["id"], 40, &call["function"])?;
        }
    }
    calls.are_answered(&Value::Null)
}

fn responses(body: &Value) -> Checked {
    let mut calls = Calls::default();
    let input = items(&body["input"]);
    for (position, item) in input.iter().enumerate() {
        match text(&item["type"]) {
            "function_call" => calls.openai_call(&item["call_id"], 64, item)?,
            "function_call_output" => calls.answer(&item["call_id"], &item["output"])?,
            "reasoning" => {
                let next = &body["input"][position + 1];
                let is_followed =
                    next["role"] == "assistant" || matches!(text(&next["type"]), "function_call" | "reasoning");
                require(is_followed, "reasoning lacks its following item", item)?;
                require(item["encrypted_content"].is_string(), "items are not stored", item)?;
            }
            _ => {
                if item["role"] != "assistant" {
                    calls.are_answered(item)?;
                }
                require(!items(&item["content"]).is_empty(), "a message is empty", item)?;
                items(&item["content"]).iter().try_for_each(|part| has_text(&part["text"]))?;
            }
        }
    }
    calls.are_answered(&Value::Null)
}

fn anthropic(body: &Value) -> Checked {
    let mut calls = Calls::default();
    let messages = items(&body["messages"]);
    for (position, message) in messages.iter().enumerate() {
        require(message["role"] == ["user", "assistant"][position % 2], "roles must alternate", message)?;
        let blocks = items(&message["content"]);
        let last = blocks.last().ok_or("a message is empty")?;
        require(last["type"] != "thinking", "the final block cannot be thinking", message)?;
        let is_paused = message["role"] == "assistant" && position + 1 == messages.len();
        let ends_in_space = text(&last["text"]).ends_with(char::is_whitespace);
        require(!(is_paused && ends_in_space), "the final content cannot end in white space", last)?;
        for block in blocks {
            if message["role"] == "user" && block["type"] != "tool_result" {
                calls.are_answered(block)?;
            }
            match text(&block["type"]) {
                "text" => has_text(&block["text"])?,
                "thinking" => has_text(&block["signature"])?,
                "tool_use" => {
                    require(ANTHROPIC_ID.is_match(text(&block["id"])), "an id is not valid", block)?;
                    require(block["input"].is_object(), "input must be an object", block)?;
                    calls.call(&block["id"], &block["name"])?;
                }
                "tool_result" => calls.answer(&block["tool_use_id"], &block["content"])?,
                "server_tool_use" => {
                    let has_result = blocks.iter().any(|other| other["tool_use_id"] == block["id"]);
                    require(has_result || is_paused, "a server tool has no result", block)?;
                }
                _ => {}
            }
        }
        if message["role"] == "user" {
            calls.are_answered(message)?;
        }
    }
    calls.are_answered(&Value::Null)
}

fn gemini(body: &Value) -> Checked {
    let mut unanswered = Vec::new();
    for (position, content) in items(&body["contents"]).iter().enumerate() {
        require(content["role"] == ["user", "model"][position % 2], "roles must alternate", content)?;
        let parts = items(&content["parts"]);
        require(!parts.is_empty(), "parts must not be empty", content)?;
        let labels = |key| {
            let functions = parts.iter().filter_map(|part| part.get(key));
            functions.map(|function| (&function["name"], &function["id"])).collect::<Vec<_>>()
        };
        require(labels("functionResponse") == unanswered, "responses must match the calls before them", content)?;
        unanswered = labels("functionCall");
        if let Some(first) = parts.iter().find(|part| part["functionCall"].is_object()) {
            require(first["thoughtSignature"].is_string(), "the first call lacks a signature", first)?;
        }
        for part in parts {
            if let Some(call) = part.get("functionCall") {
                require(
                    GEMINI_NAME.is_match(text(&call["name"])) && call["args"].is_object(),
                    "a call is not valid",
                    call,
                )?;
            } else if let Some(response) = part.get("functionResponse") {
                require(response["response"].is_object(), "a response must be an object", response)?;
            } else if part["thoughtSignature"].is_null() {
                has_text(&part["text"])?;
            }
        }
    }
    require(unanswered.is_empty(), "a call has no response", &Value::Null)
}
