//! Google's Gemini API, which Vertex AI and Code Assist speak too.

mod fields;
mod opaque;
mod parts;
mod reply;
mod request;
mod varying;

use serde_json::json;

use crate::history::HistoryRules;
use crate::{Api, ApiRow, Provider};

static PROVIDER: Provider = Provider {
    name: "gemini",
    telemetry_name: "gcp.gemini",
    url_variables: ["GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"],
    key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"],
    default_url: "https://generativelanguage.googleapis.com",
    key_header: "x-goog-api-key",
    key_prefix: "",
    required_headers: &[],
};

const API: Api = Api::Gemini;
/// Code Assist wraps each request in this field.
const WRAPPER_KEY: &str = "request";

pub(crate) static ROW: ApiRow = ApiRow {
    provider: &PROVIDER,
    endpoint: "/v1beta/models/{model}:streamGenerateContent?alt=sse",
    message_list_key: "contents",
    wrapper_key: Some(WRAPPER_KEY),
    is_from_model: |role, _| matches!(role, Some("model" | "assistant")),
    varying: varying::VARYING,
    is_reply_path: |segments| {
        let method = segments.last().and_then(|last| last.rsplit_once(':'));
        matches!(method, Some((_, "generateContent" | "streamGenerateContent")))
    },
    system_key: Some("systemInstruction"),
    token_limit_key: "maxOutputTokens",
    history: HistoryRules {
        takes_id: |_| true,
        made_up_id_prefix: parts::MADE_UP_ID_PREFIX,
        sends_system_apart: true,
        repair_answer: request::repair_answer,
    },
    encode_request: request::encode,
    normalise_request: request::normalise,
    read_messages: request::read,
    describe_opaque: opaque::describe,
    content_event_prefixes: &[],
    reply_id_pointers: &["/responseId", "/response/responseId", "/0/responseId", "/0/response/responseId"],
    new_assembler: || Box::<reply::ContentAssembler>::default(),
    error_body: |message| json!({"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}),
};
