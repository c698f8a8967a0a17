//! Puts one request and its response on the record, without their credentials.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use verbatim_format::http::{Head, encode_headers};
use verbatim_format::{Answer, Call, FactKind, Op, WriteError, Writer};

use crate::credentials::{hide_query, is_kept};
use crate::request::{Request, without_content_encoding};
use crate::scrub::{ScrubStream, Scrubber};

/// The bytes of a stream are gathered into one chunk for about this long.
const COALESCE: Duration = Duration::from_millis(100);
const MAX_CHUNK: usize = 256 << 10;

/// How a request goes on the record.
pub enum RecordAs<'a> {
    /// As an `exchange` step of its own, with the response and the outcome.
    Exchange {
        /// The journal.
        writer: &'a Arc<Writer>,
        /// The model call or process that makes the request.
        parent: u64,
        /// The component of that step.
        component: u32,
        /// Knows every credential that must stay out of the journal.
        scrubber: &'a Scrubber,
        /// The caller has credentials of its own, so query parameters that are named like one are masked.
        masks_query: bool,
    },
    /// As facts of a component's `http` step. The body is recorded as the component receives it.
    Facts {
        /// The journal.
        writer: &'a Arc<Writer>,
        /// The step, whose intent is written already.
        step: u64,
    },
    /// As MCP messages, which the session makes durable before it releases them to be sent.
    Messages,
}

/// Waits for the disk without holding up other tasks.
pub async fn commit(writer: &Arc<Writer>) -> Result<(), WriteError> {
    let writer = writer.clone();
    tokio::task::spawn_blocking(move || writer.commit()).await.expect("a commit does not panic")
}

/// Writes the records of one request's step.
pub(crate) struct StepRecorder {
    writer: Arc<Writer>,
    step: u64,
    /// None if the step's body and outcome are recorded by its component's handler.
    response: Option<RecordedResponse>,
}

struct RecordedResponse {
    scrubber: Scrubber,
    stream: ScrubStream,
    status: Option<u16>,
    unwritten: Vec<u8>,
    /// When `unwritten` is to become a chunk.
    due: Option<Instant>,
}

fn exchange_call(request: &Request, scrubber: &Scrubber, masks_query: bool) -> (Vec<u8>, Vec<u8>, bytes::Bytes) {
    let (headers, body) = without_content_encoding(&request.headers, &request.body);
    let url = if masks_query { hide_query(request.url.as_str()) } else { request.url.to_string() };
    let kept = headers.iter().filter(|(name, _)| is_kept(name.as_str()));
    let headers = encode_headers(kept.map(|(name, value)| (name.as_str(), value.as_bytes())));
    (scrubber.scrub(format!("{} {url}", request.method).as_bytes()), scrubber.scrub(&headers), body)
}

impl StepRecorder {
    /// Returns once the intent is durable.
    pub async fn begin(
        record: RecordAs<'_>,
        request: &Request,
        secrets: &[String],
    ) -> Result<Option<Self>, WriteError> {
        let recorder = match record {
            RecordAs::Messages => return Ok(None),
            RecordAs::Facts { writer, step } => Self { writer: writer.clone(), step, response: None },
            RecordAs::Exchange { writer, parent, component, scrubber, masks_query } => {
                let (target, headers, body) = exchange_call(request, scrubber, masks_query);
                let data = scrubber.scrub_if_needed(&body);
                let call = Call { op: Op::Exchange, target: target.into(), detail: headers.into(), data };
                let response = RecordedResponse {
                    scrubber: scrubber.clone(),
                    stream: scrubber.stream(),
                    status: None,
                    unwritten: Vec::new(),
                    due: None,
                };
                let step = writer.begin(Some(parent), component, &call)?;
                Self { writer: writer.clone(), step, response: Some(response) }
            }
        };
        for secret in secrets {
            recorder.writer.fact(recorder.step, FactKind::Secret, secret.as_bytes())?;
        }
        commit(&recorder.writer).await?;
        Ok(Some(recorder))
    }

    /// A failure of the journal is final, so one that happens here is reported by the next write.
    pub fn dialling(&self, address: SocketAddr) {
        let _ = self.writer.fact(self.step, FactKind::Address, address.to_string().as_bytes());
    }

    /// Takes the head as it came, and as the caller gets it.
    pub fn head(&mut self, received: &Head, scrubbed: &Head) -> Result<(), WriteError> {
        let Some(response) = &mut self.response else {
            return self.writer.fact(self.step, FactKind::Head, &scrubbed.encode());
        };
        response.status = Some(received.status);
        let headers = received.headers.iter().filter(|(name, _)| is_kept(name)).cloned().collect();
        let kept = Head { status: received.status, headers };
        self.writer.fact(self.step, FactKind::Head, &response.scrubber.scrub(&kept.encode()))
    }

    /// Takes the next decoded bytes of the body.
    pub fn push(&mut self, bytes: &[u8]) -> Result<(), WriteError> {
        let Some(response) = &mut self.response else { return Ok(()) };
        response.unwritten.extend(response.stream.push(bytes));
        let due = *response.due.get_or_insert_with(|| Instant::now() + COALESCE);
        if response.unwritten.len() >= MAX_CHUNK || Instant::now() >= due { self.write_chunk() } else { Ok(()) }
    }

    /// When the bytes that are not written yet must be.
    pub fn due(&self) -> Option<Instant> {
        self.response.as_ref()?.due
    }

    pub fn write_chunk(&mut self) -> Result<(), WriteError> {
        let Some(response) = &mut self.response else { return Ok(()) };
        response.due = None;
        let bytes = std::mem::take(&mut response.unwritten);
        if bytes.is_empty() { Ok(()) } else { self.writer.chunk(self.step, &bytes) }
    }

    pub fn finish(mut self, answer: Answer) -> Result<(), WriteError> {
        let Some(response) = &mut self.response else { return Ok(()) };
        response.unwritten.extend(response.stream.finish());
        let answer = Answer { message: response.scrubber.scrub(&answer.message), ..answer };
        let answer = answer.with_http_status(response.status);
        self.write_chunk()?;
        self.writer.finish(self.step, &answer).map(drop)
    }
}
