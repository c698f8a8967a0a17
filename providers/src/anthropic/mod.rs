//! Anthropic and its Messages API.

mod converse;
mod reply;
mod request;
mod varying;

use serde_json::json;

use crate::history::{HistoryRules, USUAL_ID_PREFIX, is_plain};
use crate::path::{bedrock_call, is_vertex_call};
use crate::request::is_assistant_item;
use crate::{Api, ApiRow, Provider, opaque};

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
    wrapper_key: None,
    is_from_model: is_assistant_item,
    varying: varying::VARYING,
    is_reply_path,
    system_key: Some("system"),
    token_limit_key: "max_tokens",
    history: HistoryRules {
        takes_id: |id| id.chars().all(is_plain),
        made_up_id_prefix: USUAL_ID_PREFIX,
        sends_system_apart: true,
        repair_answer: request::repair_answer,
    },
    encode_request: request::encode,
    normalise_request: converse::translate_request,
    read_messages: request::read,
    describe_opaque: opaque::describe_typed,
    content_event_prefixes: &["message", "content_block", "contentBlock"],
    reply_id_pointers: &["/id", "/message/id"],
    new_assembler: || Box::<reply::MessagesAssembler>::default(),
    error_body: |message| json!({"type": "error", "error": {"type": "invalid_request_error", "message": message}}),
};

fn is_reply_path(segments: &[&str]) -> bool {
    match bedrock_call(segments) {
        Some((_, "converse" | "converse-stream")) => true,
        // Each maker's models are invoked in a form of their own.
        Some((model, "invoke" | "invoke-with-response-stream")) => model.contains("anthropic."),
        _ => matches!(segments, [.., "v1", "messages"]) || is_vertex_call(segments, "anthropic"),
    }
}
