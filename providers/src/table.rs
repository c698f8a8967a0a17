//! The one table of model APIs. Code outside an API's own folder learns about the API only from its row.

use serde_json::Value;
use strum::VariantArray;

use crate::history::HistoryRules;
use crate::json::Object;
use crate::reply::Assembler;
use crate::{Api, Message, Opaque, Provider, Request, Varying, anthropic, gemini, openai};

/// Everything that differs between model APIs. No field has a default, so a row that lacks one does not compile.
pub struct ApiRow {
    /// The provider that defined the API.
    pub provider: &'static Provider,
    /// What the API's own SDK appends to its base URL, with `{model}` in place of a model's name. It may have a query.
    pub endpoint: &'static str,
    /// The key under which a request holds its list of messages.
    pub message_list_key: &'static str,
    /// The key under which some clients wrap the whole request.
    pub wrapper_key: Option<&'static str>,
    /// Whether the model wrote the item of that list that has this `role` and `type`.
    pub is_from_model: fn(role: Option<&str>, item_type: &str) -> bool,
    /// What varies in its traffic between two runs of the same session.
    pub varying: Varying,
    /// Whether the API's replies come from the path that has these segments.
    pub(crate) is_reply_path: fn(segments: &[&str]) -> bool,
    /// The key of the system prompt, if a request holds it outside the list of messages.
    pub(crate) system_key: Option<&'static str>,
    /// The API's name for the option `max_tokens`.
    pub(crate) token_limit_key: &'static str,
    /// What it asks of the history in a request.
    pub(crate) history: HistoryRules,
    /// Adds the tools, the messages and the API's defaults to a body that already holds the model and the options.
    pub(crate) encode_request: fn(request: &Request, body: &mut Object) -> Result<(), String>,
    /// Rewrites any client's request so that its options, tools and messages are at its top, under the row's keys.
    pub(crate) normalise_request: fn(body: &mut Object),
    /// Reads the messages of such a request, with the system prompt first.
    pub(crate) read_messages: fn(body: &Value) -> Result<Vec<Message>, String>,
    /// Describes what an opaque block holds.
    pub(crate) describe_opaque: fn(item: &Value) -> Opaque,
    /// How the names of the events that carry parts of a reply begin.
    pub(crate) content_event_prefixes: &'static [&'static str],
    /// The JSON pointers at which a reply, or one of its events, has the reply's id.
    pub(crate) reply_id_pointers: &'static [&'static str],
    /// Makes the assembler for one reply.
    pub(crate) new_assembler: fn() -> Box<dyn Assembler>,
    /// Makes the body of a response with status 400, in the shape that the API's SDK reads.
    pub(crate) error_body: fn(message: &str) -> Value,
}

/// The table's row for an API.
pub fn row(api: Api) -> &'static ApiRow {
    match api {
        Api::OpenAiChat => &openai::chat::ROW,
        Api::OpenAiResponses => &openai::responses::ROW,
        Api::Anthropic => &anthropic::ROW,
        Api::Gemini => &gemini::ROW,
    }
}

/// Every row, in the order of the variants of [`Api`].
pub(crate) fn rows() -> impl Iterator<Item = &'static ApiRow> {
    Api::VARIANTS.iter().copied().map(row)
}
