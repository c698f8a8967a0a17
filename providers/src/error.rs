//! Writes and reads the bodies of providers' errors.

use serde_json::Value;

use crate::json::Lenient;
use crate::{Api, row};

/// The body of a response with status 400, in the shape of the API's errors.
///
/// Where the API is not known, the body has Anthropic's shape, which OpenAI's SDKs read too.
pub fn error_body(api: Option<Api>, message: &str) -> Vec<u8> {
    (row(api.unwrap_or(Api::Anthropic)).error_body)(message).to_string().into_bytes()
}

/// Whether a body or an event reports an error, whatever the response's status.
pub(super) fn is_error(value: &Value) -> bool {
    let error = &value["error"];
    value["type"] == "error" || !error.text().is_empty() || error.as_object().is_some_and(|fields| !fields.is_empty())
}

/// The provider's own words from an error body or event.
pub(super) fn error_message(body: &Value) -> Option<String> {
    let error = &body["error"];
    let message = [&error["message"], &body["message"], error, &body["detail"], &body[0]["error"]["message"]]
        .into_iter()
        .find_map(|field| field.as_str().filter(|text| !text.is_empty()))?;
    // OpenRouter says only "Provider returned error", and puts the cause here.
    Some(match error["metadata"]["raw"].as_str() {
        Some(cause) => format!("{message}: {cause}"),
        None => message.to_owned(),
    })
}
