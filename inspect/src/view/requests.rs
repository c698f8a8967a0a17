//! What is new in a model request. The history that it resends is neither read nor parsed again.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use serde::Deserialize;
use serde_json::value::RawValue;
use verbatim_format::{Body, Journal, ReadError, Step};
use verbatim_providers::{Api, Message, RequestView, Role, read_request};

use super::View;

/// Enough for several conversations at once.
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(32).unwrap();
/// Clients move cache marks among their last few messages, so more than the latest answer is kept as a place to go on.
const RESUME_POINTS: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct News {
    pub model: Option<String>,
    /// Those after the model's last answer; in a first request, all.
    pub messages: Vec<Message>,
}

struct Layout {
    /// The bytes before the first message.
    head: Arc<Vec<u8>>,
    /// Where each of the model's last answers begins, in order.
    answers: Vec<u64>,
}

/// By the start of the request's body.
pub(super) struct Requests(LruCache<u64, Layout>);

impl Default for Requests {
    fn default() -> Self {
        Self(LruCache::new(REMEMBERED))
    }
}

/// The offset of the first message, and of each answer by the model that something follows.
fn locate(request: &[u8]) -> Option<(usize, Vec<usize>)> {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        #[serde(borrow, alias = "input")]
        messages: Vec<&'a RawValue>,
    }
    #[derive(Deserialize)]
    struct Item {
        role: Option<String>,
        #[serde(default, rename = "type")]
        kind: String,
    }
    let is_answer = |item: &RawValue| {
        serde_json::from_str::<Item>(item.get())
            .is_ok_and(|item| item.role.map_or(!item.kind.ends_with("_output"), |role| role == "assistant"))
    };
    let offset = |item: &RawValue| item.get().as_ptr().addr() - request.as_ptr().addr();
    let items = serde_json::from_slice::<Envelope>(request).ok()?.messages;
    let mut backwards =
        items.iter().rev().map(|item| (offset(item), is_answer(item))).skip_while(|item| item.1).peekable();
    let mut answers = Vec::new();
    while let Some((start, is_answer)) = backwards.next().filter(|_| answers.len() < RESUME_POINTS) {
        if is_answer && backwards.peek().is_none_or(|earlier| !earlier.1) {
            answers.insert(0, start);
        }
    }
    Some((offset(items.first()?), answers))
}

/// The request from the model's last answer on.
fn cut(request: Vec<u8>, located: Option<&(usize, Vec<usize>)>) -> Vec<u8> {
    match located.and_then(|(first, answers)| Some((*first, *answers.last()?))) {
        Some((first, last)) => [&request[..first], &request[last..]].concat(),
        None => request,
    }
}

impl Requests {
    fn abridge(&mut self, journal: &Journal, body: Body) -> Result<Vec<u8>, ReadError> {
        let shared = journal.copies(body)?.first().filter(|(offset, _)| *offset == 0).map(|(_, source)| *source);
        let known = shared.and_then(|source| {
            let layout = self.0.get(&source.start)?;
            let kept = layout.answers.iter().position(|start| *start < source.span)?;
            Some((layout.head.clone(), layout.answers[kept]))
        });
        let (head, resume) = known.unwrap_or_default();
        let rest = journal.read_window(body, resume, body.span)?;
        // An erasure changes the length, and so every offset after it.
        let is_exact = rest.len() as u64 == body.span - resume;
        let request = [&head[..], &rest].concat();
        let located = locate(&request);
        if let Some((first, answers)) = located.as_ref().filter(|(first, _)| is_exact && *first >= head.len()) {
            let answers = answers.iter().map(|start| (start - head.len()) as u64 + resume).collect();
            let head = if head.is_empty() { Arc::new(request[..*first].to_vec()) } else { head };
            self.0.put(body.start, Layout { head, answers });
        }
        Ok(cut(request, located.as_ref()))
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
    /// Of a model step, or of an exchange with a model. None if its request cannot be understood.
    pub fn news(&mut self, step: &Step) -> Result<Option<News>, ReadError> {
        let body = step.intent.call.data;
        if body.span > self.max_parsed {
            return Ok(None);
        }
        let request = if self.request_encoding(step)?.is_empty() {
            self.requests.abridge(self.journal, body)?
        } else {
            let request = self.request_body(step)?;
            let located = locate(&request);
            cut(request, located.as_ref())
        };
        let Ok(RequestView { model, request }) = parse(self.api(step)?, &request) else { return Ok(None) };
        let mut messages = request.messages;
        let last_asked = messages.iter().rposition(|message| message.role != Role::Assistant).unwrap_or(0);
        let last_answer = messages[..last_asked].iter().rposition(|message| message.role == Role::Assistant);
        messages.drain(..last_answer.map_or(0, |position| position + 1));
        Ok(Some(News { model, messages }))
    }

    /// The whole request of a model step, or why it cannot be shown.
    pub fn request(&self, step: &Step) -> Result<Result<RequestView, String>, ReadError> {
        if step.intent.call.data.span > self.max_parsed {
            return Ok(Err("the request is too large to be shown as one".into()));
        }
        Ok(parse(self.api(step)?, &self.request_body(step)?))
    }
}
