//! One HTTP request of a journal with its response, read whole.

use verbatim_format::http::{Head, Headers, decode_headers, split_target};
use verbatim_format::{Answer, Body, FactKind, Journal, Op, ReadError, Step};
use verbatim_providers::{Api, ReplyView, RequestView, api_of_path, model_of_path, read_reply, read_request};

/// A body that is larger is not read, and a note of its size stands in its place.
const MAX_READ: u64 = 128 << 20;

/// An `exchange` step. Erased text reads as a mark.
#[derive(Clone, Debug, Default)]
pub struct Exchange {
    /// The step's number.
    pub step: u64,
    /// `METHOD url`.
    pub target: String,
    /// The recorded headers of the request.
    pub headers: Headers,
    /// The body of the request.
    pub body: Vec<u8>,
    /// None if no response began.
    pub head: Option<Head>,
    /// The body of the response, as far as it came.
    pub response: Vec<u8>,
    /// How the call ended, with only the message among its texts. None if it has not ended.
    pub answer: Option<Answer>,
    /// Whether the answer was taken from another journal.
    pub is_inherited: bool,
    /// Whether a body was too large to read.
    pub is_too_large: bool,
}

/// An exchange in the neutral form of model calls.
pub struct ModelExchange {
    /// Its API.
    pub api: Api,
    /// What was asked.
    pub request: RequestView,
    /// None if no response began.
    pub reply: Option<ReplyView>,
}

impl Exchange {
    /// Reads each exchange of a journal, in order.
    pub fn all(journal: &Journal) -> impl Iterator<Item = Result<Self, ReadError>> {
        let steps = (1..=journal.step_count()).map(|step| journal.step(step));
        let exchanges = steps.filter(|step| step.as_ref().map_or(true, |step| step.intent.call.op == Op::Exchange));
        exchanges.map(|step| Self::read(journal, &step?))
    }

    /// Reads one step, which must be an exchange.
    pub fn read(journal: &Journal, step: &Step) -> Result<Self, ReadError> {
        let mut is_too_large = false;
        let mut read = |bodies: &[Body]| {
            let span = bodies.iter().fold(0, |sum: u64, body| sum.saturating_add(body.span));
            if span > MAX_READ {
                is_too_large = true;
                return Ok(format!("[{span} bytes]").into_bytes());
            }
            let parts: Result<Vec<_>, ReadError> = bodies.iter().map(|body| journal.read_marked(*body)).collect();
            parts.map(|parts| parts.concat())
        };
        let call = &step.intent.call;
        let chunks: Vec<_> = step.chunks.iter().map(|chunk| chunk.data).collect();
        let answer = match step.answer() {
            Some(Answer { status, code, numbers, message, .. }) => Some(Answer {
                status: *status,
                code: code.clone(),
                numbers: numbers.clone(),
                message: read(&[*message])?,
                ..Answer::default()
            }),
            None => None,
        };
        Ok(Self {
            step: step.intent.step,
            target: String::from_utf8_lossy(&read(&[call.target])?).into_owned(),
            headers: decode_headers(&read(&[call.detail])?),
            body: read(&[call.data])?,
            head: Head::decode(&read(step.facts(FactKind::Head).next().as_slice())?),
            response: read(&chunks)?,
            answer,
            is_inherited: step.intent.inherited,
            is_too_large,
        })
    }

    /// The model API that its URL belongs to.
    pub fn api(&self) -> Option<Api> {
        api_of_path(split_target(&self.target).1)
    }

    /// None unless it is a request of a model API.
    pub fn model(&self) -> Option<ModelExchange> {
        let api = self.api()?;
        let reply_of = |head: &Head| {
            read_reply(api, head.status, &verbatim_format::http::header(&head.headers, "content-type"), &self.response)
        };
        let mut request = read_request(api, &self.body).ok()?;
        request.model = request.model.or_else(|| model_of_path(split_target(&self.target).1));
        Some(ModelExchange { api, request, reply: self.head.as_ref().map(reply_of) })
    }
}
