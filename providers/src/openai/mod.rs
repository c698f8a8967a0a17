//! OpenAI, which has two APIs with one key and one shape of error.

pub(crate) mod chat;
pub(crate) mod responses;

use serde_json::{Value, json};

use crate::Provider;

static PROVIDER: Provider = Provider {
    name: "openai",
    telemetry_name: "openai",
    url_variables: ["OPENAI_BASE_URL", "OPENAI_API_BASE"],
    key_variables: &["OPENAI_API_KEY"],
    default_url: "https://api.openai.com/v1",
    key_header: "authorization",
    key_prefix: "Bearer ",
    required_headers: &[],
};

fn error_body(message: &str) -> Value {
    json!({"error": {"message": message, "type": "invalid_request_error", "param": null, "code": null}})
}
