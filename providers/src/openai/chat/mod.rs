//! OpenAI's Chat Completions API, with the fields that compatible providers add.

mod reply;
mod request;
mod varying;

use crate::history::{HistoryRules, USUAL_ID_PREFIX, drop_trailing_reasoning};
use crate::path::is_vertex_call;
use crate::request::is_assistant_item;
use crate::{Api, ApiRow, opaque};

const API: Api = Api::OpenAiChat;

pub(crate) static ROW: ApiRow = ApiRow {
    provider: &super::PROVIDER,
    endpoint: "/chat/completions",
    message_list_key: "messages",
    wrapper_key: None,
    is_from_model: is_assistant_item,
    varying: varying::VARYING,
    is_reply_path: |segments| matches!(segments, [.., "chat", "completions"]) || is_vertex_call(segments, "mistralai"),
    system_key: None,
    // OpenAI's reasoning models refuse the older `max_tokens`.
    token_limit_key: "max_completion_tokens",
    history: HistoryRules {
        takes_id: |id| id.len() <= 40,
        made_up_id_prefix: USUAL_ID_PREFIX,
        sends_system_apart: false,
        repair_answer: |blocks, _| drop_trailing_reasoning(blocks),
    },
    encode_request: request::encode,
    normalise_request: |_| {},
    read_messages: request::read,
    describe_opaque: opaque::describe_typed,
    content_event_prefixes: &["message"],
    reply_id_pointers: &["/id"],
    new_assembler: || Box::<reply::ChatAssembler>::default(),
    error_body: super::error_body,
};
