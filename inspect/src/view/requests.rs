//! What is new in a model request. The history that it resends is neither read nor parsed again.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use verbatim_format::{Body, Journal, ReadError, Step};
use verbatim_providers::{Api, Message, RequestView, Role, read_request};

use super::View;
use super::message_list::{MessageOffsets, without_history};

/// This is enough for several conversations at once.
const CACHED_LAYOUTS: NonZeroUsize = NonZeroUsize::new(32).unwrap();

/// What a model request adds to the conversation.
#[derive(Clone, Debug, PartialEq)]
pub struct NewMessages {
    /// The model that the request names.
    pub model: Option<String>,
    /// The messages after the model's last answer. In a first request, these are all of them.
    pub messages: Vec<Message>,
}

struct RequestLayout {
    /// The bytes before the first message.
    head: Arc<Vec<u8>>,
    /// Where each of the model's last answers begins, in order.
    answers: Vec<u64>,
}

/// The layouts of recent requests, by the start of each request's body.
pub(super) struct LayoutCache(LruCache<u64, RequestLayout>);

impl Default for LayoutCache {
    fn default() -> Self {
        Self(LruCache::new(CACHED_LAYOUTS))
    }
}

impl LayoutCache {
    fn read_without_history(&mut self, journal: &Journal, api: Option<Api>, body: Body) -> Result<Vec<u8>, ReadError> {
        let shared = journal.copies(body)?.first().filter(|(offset, _)| *offset == 0).map(|(_, source)| *source);
        let known = shared.and_then(|source| {
            let layout = self.0.get(&source.start)?;
            let kept = layout.answers.iter().position(|start| *start < source.span)?;
            Some((layout.head.clone(), layout.answers[kept]))
        });
        let (head, resume) = known.unwrap_or_default();
        let rest = journal.read_part_marked(body, resume, body.span)?;
        // An erasure changes the length, and so every offset after it.
        let is_exact = rest.len() as u64 == body.span - resume;
        let request = [&head[..], &rest].concat();
        let offsets = MessageOffsets::locate(api, &request);
        if let Some(MessageOffsets { first, answers }) =
            offsets.as_ref().filter(|offsets| is_exact && offsets.first >= head.len())
        {
            let answers = answers.iter().map(|start| (start - head.len()) as u64 + resume).collect();
            let head = if head.is_empty() { Arc::new(request[..*first].to_vec()) } else { head };
            self.0.put(body.start, RequestLayout { head, answers });
        }
        Ok(without_history(request, offsets.as_ref()))
    }
}

fn parse(api: Option<Api>, bytes: &[u8]) -> Result<RequestView, String> {
    match api {
        Some(api) => read_request(api, bytes),
        None => serde_json::from_slice(bytes)
            .map(|request| RequestView { model: None, request })
            .map_err(|error| format!("the request is not understood: {error}")),
    }
}

impl View<'_> {
    /// What is new in a model step, or in an exchange with a model. Returns `None` if the request cannot be understood.
    pub fn new_messages(&mut self, step: &Step) -> Result<Option<NewMessages>, ReadError> {
        let body = step.intent.call.data;
        if body.span > self.max_parsed {
            return Ok(None);
        }
        let api = self.api(step)?;
        let request = if self.request_encoding(step)?.is_empty() {
            self.requests.read_without_history(self.journal, api, body)?
        } else {
            let request = self.request_body(step)?;
            let offsets = MessageOffsets::locate(api, &request);
            without_history(request, offsets.as_ref())
        };
        let Ok(RequestView { model, request }) = parse(api, &request) else { return Ok(None) };
        let mut messages = request.messages;
        let last_asked = messages.iter().rposition(|message| message.role != Role::Assistant).unwrap_or(0);
        let last_answer = messages[..last_asked].iter().rposition(|message| message.role == Role::Assistant);
        messages.drain(..last_answer.map_or(0, |position| position + 1));
        Ok(Some(NewMessages { model, messages }))
    }

    /// The whole request of a model step, or why it cannot be shown.
    pub(super) fn request(&self, step: &Step) -> Result<Result<RequestView, String>, ReadError> {
        if step.intent.call.data.span > self.max_parsed {
            return Ok(Err("the request is too large to be shown as one".into()));
        }
        Ok(parse(self.api(step)?, &self.request_body(step)?))
    }
}
