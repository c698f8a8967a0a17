//! The one table of model APIs. Code outside an API's own folder learns about the API only from its row.

use serde_json::Value;
use strum::VariantArray;

use crate::json::Object;
use crate::reply::Assembler;
use crate::{Api, Message, Provider, Request, Varying, anthropic, openai};

/// Everything that differs between model APIs. No field has a default, so a row that lacks one does not compile.
pub struct ApiRow {
    /// The provider that defined the API.
    pub provider: &'static Provider,
    /// What the API's own SDK appends to its base URL.
    pub endpoint: &'static str,
    /// The key under which a request holds its list of messages.
    pub message_list_key: &'static str,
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
    /// Adds the tools, the messages and the API's defaults to a body that already holds the model and the options.
    pub(crate) encode_request: fn(request: &Request, body: &mut Object) -> Result<(), String>,
    /// Reads the messages of a request, with the system prompt first.
    pub(crate) read_messages: fn(body: &Value) -> Result<Vec<Message>, String>,
    /// How the names of the events that carry parts of a reply begin.
    pub(crate) content_event_prefixes: &'static [&'static str],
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
    }
}

/// Every row, in the order of the variants of [`Api`].
pub(crate) fn rows() -> impl Iterator<Item = &'static ApiRow> {
    Api::VARIANTS.iter().copied().map(row)
}

/// The API whose replies come from this path or URL.
pub fn api_of_path(path_or_url: &str) -> Option<Api> {
    let path = path_or_url.split(['?', '#']).next()?;
    let path = match path.split_once("://") {
        Some((_, rest)) => rest.split_once('/')?.1,
        None => path,
    };
    let segments: Vec<_> = path.trim_end_matches('/').split('/').collect();
    Api::VARIANTS.iter().copied().find(|api| (row(*api).is_reply_path)(&segments))
}
