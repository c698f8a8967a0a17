//! Anthropic and its Messages API.

mod reply;
mod request;
mod varying;

use serde_json::json;

use crate::request::is_assistant_item;
use crate::{Api, ApiRow, Provider};

static PROVIDER: Provider = Provider {
    name: "anthropic",
    telemetry_name: "anthropic",
    url_variables: ["ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"],
    key_variables: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
    default_url: "https://api.anthropic.com",
    key_header: "x-api-key",
    key_prefix: "",
    // The readers are tested against the traffic of this version.
    required_headers: &[("anthropic-version", "2023-06-01")],
};

const API: Api = Api::Anthropic;

pub(crate) static ROW: ApiRow = ApiRow {
    provider: &PROVIDER,
    endpoint: "/v1/messages",
    message_list_key: "messages",
    is_from_model: is_assistant_item,
    varying: varying::VARYING,
    is_reply_path: |segments| matches!(segments, [.., "v1", "messages"]),
    system_key: Some("system"),
    token_limit_key: "max_tokens",
    encode_request: request::encode,
    read_messages: request::read,
    content_event_prefixes: &["message", "content_block"],
    new_assembler: || Box::<reply::MessagesAssembler>::default(),
    error_body: |message| json!({"type": "error", "error": {"type": "invalid_request_error", "message": message}}),
};
