//! Telling the APIs apart, and the shape of their errors.

use serde_json::{Value, json};

use super::Api;

/// The API whose replies come from this path or URL.
pub fn api_of_path(path_or_url: &str) -> Option<Api> {
    let path = path_or_url.split(['?', '#']).next()?;
    let path = match path.split_once("://") {
        Some((_, rest)) => rest.split_once('/')?.1,
        None => path,
    };
    let mut segments = path.trim_end_matches('/').rsplit('/');
    let last = segments.next()?;
    match (segments.next(), last) {
        (Some("chat"), "completions") => Some(Api::OpenAiChat),
        (Some("v1"), "messages") => Some(Api::Anthropic),
        (_, "responses") => Some(Api::OpenAiResponses),
        // A response made in the background is fetched by its id.
        (Some("responses"), id) if id.starts_with("resp_") => Some(Api::OpenAiResponses),
        _ => None,
    }
}

/// The body of a status 400 in the provider's shape. With no API, one that both makers' SDKs read.
pub fn error_body(api: Option<Api>, message: &str) -> Vec<u8> {
    let kind = "invalid_request_error";
    let body = match api {
        Some(Api::OpenAiChat | Api::OpenAiResponses) => {
            json!({"error": {"message": message, "type": kind, "param": null, "code": null}})
        }
        Some(Api::Anthropic) | None => json!({"type": "error", "error": {"type": kind, "message": message}}),
    };
    body.to_string().into_bytes()
}

/// The provider's own words from an error body or event.
pub(super) fn error_message(body: &Value) -> Option<String> {
    let error = &body["error"];
    let message = [&error["message"], &body["message"], error, &body["detail"], &body[0]["error"]["message"]]
        .into_iter()
        .find_map(|place| place.as_str().filter(|text| !text.is_empty()))?;
    // OpenRouter says only "Provider returned error", and puts the cause here.
    Some(match error["metadata"]["raw"].as_str() {
        Some(cause) => format!("{message}: {cause}"),
        None => message.to_owned(),
    })
}
