//! OpenAI's Responses API.

mod reply;
mod request;
mod varying;

use crate::history::{HistoryRules, USUAL_ID_PREFIX};
use crate::request::is_assistant_item;
use crate::{Api, ApiRow, opaque};

const API: Api = Api::OpenAiResponses;

pub(crate) static ROW: ApiRow = ApiRow {
    provider: &super::PROVIDER,
    endpoint: "/responses",
    message_list_key: "input",
    wrapper_key: None,
    is_from_model: is_assistant_item,
    varying: varying::VARYING,
    is_reply_path: |segments| match segments {
        [.., "responses"] => true,
        // A response made in the background is fetched by its id.
        [.., "responses", id] => id.starts_with("resp_"),
        _ => false,
    },
    system_key: Some("instructions"),
    token_limit_key: "max_output_tokens",
    history: HistoryRules {
        takes_id: |id| id.len() <= 64,
        made_up_id_prefix: USUAL_ID_PREFIX,
        sends_system_apart: false,
        repair_answer: request::repair_answer,
    },
    encode_request: request::encode,
    normalise_request: |_| {},
    read_messages: |body| Ok(request::read(body)),
    describe_opaque: opaque::describe_typed,
    content_event_prefixes: &["response."],
    reply_id_pointers: &["/response/id", "/id"],
    new_assembler: || Box::<reply::ResponsesAssembler>::default(),
    error_body: super::error_body,
};
