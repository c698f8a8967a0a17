//! Puts one request to a provider, and its response, on the record without its credentials.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use verbatim_format::http::{Head, encode_headers};
use verbatim_format::{Answer, Call, FactKind, Op, WriteError, Writer};

use crate::net::Request;
use crate::scrub::{ScrubStream, Scrubber};

/// A stream's bytes become one chunk for about this long.
const COALESCE: Duration = Duration::from_millis(100);
const MAX_CHUNK: usize = 256 << 10;

/// Any other header might carry a credential, so only these are kept.
const KEPT_HEADERS: &[&str] = &[
    "accept",
    "anthropic-beta",
    "anthropic-version",
    "content-encoding",
    "content-type",
    "mcp-protocol-version",
    "openai-beta",
    "request-id",
    "retry-after",
    "retry-after-ms",
    "user-agent",
    "x-request-id",
    "x-should-retry",
];

pub fn is_kept(name: &str) -> bool {
    KEPT_HEADERS.contains(&name)
}

/// Waits for the disk without holding up other tasks.
pub async fn commit(writer: &Arc<Writer>) -> Result<(), WriteError> {
    let writer = writer.clone();
    tokio::task::spawn_blocking(move || writer.commit()).await.expect("a commit does not panic")
}

pub struct Exchange {
    writer: Arc<Writer>,
    step: u64,
    scrubber: Scrubber,
    stream: ScrubStream,
    status: Option<u16>,
    unwritten: Vec<u8>,
    due: Option<Instant>,
}

impl Exchange {
    /// Returns once the intent is durable; only then may the request be sent.
    pub async fn begin(
        writer: &Arc<Writer>,
        parent: Option<u64>,
        component: u32,
        request: &Request,
        scrubber: &Scrubber,
    ) -> Result<Self, WriteError> {
        let headers = request.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        let (target, headers) =
            (format!("{} {}", request.method, request.url), encode_headers(headers.filter(|(name, _)| is_kept(name))));
        let [target, detail, data] =
            [target.as_bytes(), &headers, &request.body].map(|part| scrubber.scrub_if_needed(part));
        let call = Call { op: Op::Exchange, target, detail, data };
        let step = writer.begin(parent, component, &call)?;
        commit(writer).await?;
        let (writer, stream) = (writer.clone(), scrubber.stream());
        Ok(Self { writer, step, scrubber: scrubber.clone(), stream, status: None, unwritten: Vec::new(), due: None })
    }

    pub fn step(&self) -> u64 {
        self.step
    }

    /// A failure here is final, so it reaches the next write too.
    pub fn dialling(&self, address: SocketAddr) {
        let _ = self.writer.fact(self.step, FactKind::Address, address.to_string().as_bytes());
    }

    pub fn head(&mut self, head: &Head) -> Result<(), WriteError> {
        self.status = Some(head.status);
        let headers = head.headers.iter().filter(|(name, _)| is_kept(name)).cloned().collect();
        self.writer.fact(
            self.step,
            FactKind::Head,
            &self.scrubber.scrub(&Head { status: head.status, headers }.encode()),
        )
    }

    /// Takes the next bytes of the body, and gives them back as they will be recorded.
    pub fn push(&mut self, bytes: &[u8]) -> Result<Vec<u8>, WriteError> {
        let scrubbed = self.stream.push(bytes);
        self.unwritten.extend_from_slice(&scrubbed);
        self.due.get_or_insert_with(|| Instant::now() + COALESCE);
        if self.unwritten.len() >= MAX_CHUNK {
            self.write_chunk()?;
        }
        Ok(scrubbed)
    }

    /// Gives the last bytes of the body, which were held back in case they began a secret.
    pub fn end_of_body(&mut self) -> Vec<u8> {
        let held = self.stream.finish();
        self.unwritten.extend_from_slice(&held);
        held
    }

    /// Waits for `next`, and meanwhile records what has come so far, so that a stalled stream loses nothing.
    pub async fn wait<T>(&mut self, next: impl Future<Output = T>) -> Result<T, WriteError> {
        let mut next = std::pin::pin!(next);
        if let Some(due) = self.due {
            if let Ok(value) = tokio::time::timeout_at(due, &mut next).await {
                if Instant::now() >= due {
                    self.write_chunk()?;
                }
                return Ok(value);
            }
            self.write_chunk()?;
        }
        Ok(next.await)
    }

    fn write_chunk(&mut self) -> Result<(), WriteError> {
        self.due = None;
        let bytes = std::mem::take(&mut self.unwritten);
        if bytes.is_empty() { Ok(()) } else { self.writer.chunk(self.step, &bytes) }
    }

    pub fn finish(mut self, answer: Answer) -> Result<(), WriteError> {
        self.end_of_body();
        self.write_chunk()?;
        let message = self.scrubber.scrub(&answer.message);
        self.writer.finish(self.step, &Answer { message, ..answer }.with_http_status(self.status)).map(drop)
    }
}
