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

/// The types and codes of the errors that providers give status 408, 429 or 5xx when no reply has begun.
const TRANSIENT_ERRORS: &[&str] = &[
    // Anthropic
    "api_error",
    "overloaded_error",
    "rate_limit_error",
    "timeout_error",
    // OpenAI
    "rate_limit_exceeded",
    "server_error",
    "server_is_overloaded",
    "service_unavailable_error",
    "slow_down",
    // Google
    "DEADLINE_EXCEEDED",
    "INTERNAL",
    "RESOURCE_EXHAUSTED",
    "UNAVAILABLE",
];

/// Whether the error in a body or an event is of a kind that passes, such as an overload.
pub(super) fn is_transient(value: &Value) -> bool {
    let value = value.items().last().unwrap_or(value);
    let errors = [value, &value["error"], &value["response"]["error"], &value["choices"][0]["error"]];
    let mut labels = errors.into_iter().flat_map(|error| ["type", "code", "status"].map(|key| &error[key]));
    labels.any(|label| TRANSIENT_ERRORS.contains(&label.text()) || matches!(label.count(), 408 | 429 | 500..600))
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
