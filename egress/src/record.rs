//! Puts one request and its response on the record, without their credentials.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use tokio::time::Instant;
use verbatim_format::http::{Head, encode_headers, header};
use verbatim_format::{Answer, Call, FactKind, Mask, Op, StepText, WriteError, Writer};

use crate::credentials::{is_kept, is_kept_in_request, is_kept_in_response};
use crate::masked::{MaskedCall, finish_masked, record_masks};
use crate::request::{Request, names_other_host, without_content_encoding};
use crate::scrub::{Masked, ScrubStream, Scrubber, Span};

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
    },
    /// As an `exchange` step of an intercepted process, whose response may be anything that HTTP carries.
    Intercepted {
        /// The journal.
        writer: &'a Arc<Writer>,
        /// The process that makes the request.
        parent: u64,
        /// The component of that step.
        component: u32,
        /// Knows every credential that must stay out of the journal.
        scrubber: &'a Scrubber,
    },
    /// As the rest of a contained process's `exchange` step, whose intent is written already.
    Contained {
        /// The journal.
        writer: &'a Arc<Writer>,
        /// The step.
        step: u64,
        /// Knows every credential that must stay out of the journal.
        scrubber: &'a Scrubber,
    },
    /// As facts of a component's `http` step. The body is recorded as the component receives it.
    Facts {
        /// The journal.
        writer: &'a Arc<Writer>,
        /// The step, whose intent is written already.
        step: u64,
        /// Whether the content encoding is undone even if no secret could hide in it.
        decodes: bool,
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
    /// The method and path of a contained or intercepted process's request.
    asked: Option<(Method, String)>,
    /// A contained process is replayed and forked from the very redirects that it got.
    keeps_location: bool,
    stream: ScrubStream,
    status: Option<u16>,
    unwritten: Vec<u8>,
    /// When `unwritten` is to become a chunk.
    due: Option<Instant>,
}

impl RecordedResponse {
    fn new(scrubber: &Scrubber, asked: Option<(Method, String)>) -> Self {
        let scrubber = scrubber.clone();
        Self {
            scrubber,
            asked,
            keeps_location: false,
            stream: ScrubStream::default(),
            status: None,
            unwritten: Vec::new(),
            due: None,
        }
    }
}

/// Whether a response may be the answer in a token exchange. In a download, a field named `password` is part of a file.
fn may_issue_tokens(method: &Method, path: &str, head: &Head) -> bool {
    let content_type = header(&head.headers, "content-type").to_ascii_lowercase();
    let is_plain = content_type.is_empty() || content_type.starts_with("text/") || content_type.contains("xml");
    content_type.contains("json")
        || content_type.contains("urlencoded")
        || is_plain && (method != Method::GET || path.contains("/security-credentials/"))
}

fn begin_exchange(
    writer: &Writer,
    parent: u64,
    component: u32,
    request: &Request,
    scrubber: &Scrubber,
    is_inherited: bool,
) -> Result<u64, WriteError> {
    let (mut headers, body) = without_content_encoding(&request.headers, &request.body);
    if !request.keeps_host || !names_other_host(&request.url, &headers) {
        headers.remove(http::header::HOST);
    }
    let target = format!("{} {}", request.method, request.url);
    let kept = headers.iter().filter(|(name, _)| is_kept_in_request(name.as_str()));
    let detail = encode_headers(kept.map(|(name, value)| (name.as_str(), value.as_bytes())));
    let call = Call { op: Op::Exchange, target: target.as_bytes(), detail: &detail[..], data: &body[..] };
    MaskedCall::new(&call, scrubber).begin_as(writer, Some(parent), component, is_inherited)
}

/// The answer that a request got in another journal.
pub struct EarlierAnswer {
    /// None if no response began.
    pub head: Option<Head>,
    /// The body of the response.
    pub body: Vec<u8>,
    /// Where that body was masked.
    pub masks: Vec<Mask>,
    /// How the call ended.
    pub answer: Answer,
}

/// Records an intercepted request that is not sent, as an inherited step with an earlier answer.
///
/// The answer is masked again, since the other journal may have been private.
pub fn record_inherited(
    writer: &Arc<Writer>,
    parent: u64,
    component: u32,
    request: &Request,
    earlier: EarlierAnswer,
    scrubber: &Scrubber,
) -> Result<(), WriteError> {
    let for_path = scrubber.for_path(request.sent_path());
    let step = begin_exchange(writer, parent, component, request, &for_path, true)?;
    let asked = (request.method.clone(), request.sent_path().to_owned());
    let mut recorder =
        StepRecorder { writer: writer.clone(), step, response: Some(RecordedResponse::new(scrubber, Some(asked))) };
    if let Some(head) = &earlier.head {
        recorder.head(head, &Masked { bytes: head.encode().into(), spans: Vec::new() })?;
    }
    // New masks would move the earlier ones.
    if !earlier.masks.is_empty() && for_path.mask(&earlier.body).bytes == earlier.body {
        writer.fact(step, FactKind::Masks, Mask::encode_all(&earlier.masks).as_bytes())?;
    }
    earlier.body.chunks(MAX_CHUNK).try_for_each(|part| recorder.push(part))?;
    recorder.finish(earlier.answer)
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
            RecordAs::Facts { writer, step, .. } => Self { writer: writer.clone(), step, response: None },
            RecordAs::Exchange { writer, parent, component, scrubber } => {
                let step = begin_exchange(writer, parent, component, request, scrubber, false)?;
                Self { writer: writer.clone(), step, response: Some(RecordedResponse::new(scrubber, None)) }
            }
            RecordAs::Intercepted { writer, parent, component, scrubber } => {
                let step =
                    begin_exchange(writer, parent, component, request, &scrubber.for_path(request.sent_path()), false)?;
                let asked = (request.method.clone(), request.sent_path().to_owned());
                Self { writer: writer.clone(), step, response: Some(RecordedResponse::new(scrubber, Some(asked))) }
            }
            RecordAs::Contained { writer, step, scrubber } => {
                let asked = (request.method.clone(), request.sent_path().to_owned());
                let response =
                    RecordedResponse { keeps_location: true, ..RecordedResponse::new(scrubber, Some(asked)) };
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
    pub fn head(&mut self, received: &Head, for_caller: &Masked) -> Result<(), WriteError> {
        let write = |head: &Masked| {
            self.writer.fact(self.step, FactKind::Head, &head.bytes)?;
            record_masks(&self.writer, self.step, StepText::ResponseHead, &head.spans)
        };
        let Some(response) = &mut self.response else { return write(for_caller) };
        response.status = Some(received.status);
        if let Some((method, path)) = &response.asked
            && may_issue_tokens(method, path, received)
        {
            response.scrubber = response.scrubber.for_path(path);
        }
        response.stream = response.scrubber.stream(received);
        let is_kept = if response.asked.is_some() { is_kept_in_response } else { is_kept };
        let headers = received.headers.iter().filter(|(name, _)| is_kept(name)).cloned().collect();
        let kept = Head { status: received.status, headers }.encode();
        let scrubber = response.scrubber.for_error(received.status >= 400);
        let masked = if response.keeps_location { scrubber.mask(&kept) } else { scrubber.mask_head(&kept) };
        write(&masked)
    }

    /// A component's step holds the body as the component got it, so these are that step's masks. A failure of the
    /// journal is reported by the next write.
    pub fn masked_for_caller(&self, text: StepText, spans: &[Span]) {
        if self.response.is_none() {
            let _ = record_masks(&self.writer, self.step, text, spans);
        }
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
        record_masks(&self.writer, self.step, StepText::Response, &response.stream.take_masks())?;
        if bytes.is_empty() { Ok(()) } else { self.writer.chunk(self.step, &bytes) }
    }

    pub fn finish(mut self, answer: Answer) -> Result<(), WriteError> {
        let Some(response) = &mut self.response else { return Ok(()) };
        response.unwritten.extend(response.stream.finish());
        let answer = answer.with_http_status(response.status);
        let scrubber = response.scrubber.clone();
        self.write_chunk()?;
        finish_masked(&self.writer, self.step, answer, &scrubber)
    }
}
