//! Answers a request as its server once did.

use std::sync::Arc;
use std::time::Duration;

use verbatim_format::frame::MAX_BODY;
use verbatim_format::http::{Head, header};
use verbatim_format::{Answer, Body, Code, FactKind, Journal, ReadError, Status};
use verbatim_recorder::process::gateway::Responder;

/// If the command abandoned a call, the replay waits as long as it did then, and this much more, for it to do so again.
pub(crate) const GRACE_PERIOD: Duration = Duration::from_secs(2);
const MAX_WAIT: Duration = Duration::from_secs(3600);
/// The most bytes of a body that are read at once.
pub(crate) const PART: u64 = 256 << 10;

/// How often a held answer looks for the calls that it waits for. It also leaves the command time to act on theirs.
const HOLD_INTERVAL: Duration = Duration::from_millis(100);

/// Waits while `is_held`, for at most a little longer than the call `took`.
pub(crate) async fn hold(took: Duration, out: &Responder, is_held: impl Fn() -> bool) {
    let release = async {
        while is_held() {
            tokio::time::sleep(HOLD_INTERVAL).await;
        }
    };
    out.while_wanted(tokio::time::timeout(took.min(MAX_WAIT) + GRACE_PERIOD, release)).await;
}

pub(crate) struct Response {
    journal: Arc<Journal>,
    pub step: u64,
    /// None if the provider never answered.
    pub head: Option<Head>,
    pub chunks: Vec<Body>,
    /// None if the recording stopped first.
    pub answer: Option<Answer>,
    /// How long the call took in the recording.
    pub took: Duration,
    /// Whether the request was a `HEAD`, whose response tells the length of a body that it does not have.
    is_to_head: bool,
}

impl Response {
    pub fn read(journal: &Arc<Journal>, number: u64) -> Result<Self, ReadError> {
        let step = journal.step(number)?;
        let chunks: Vec<_> = step.chunks.iter().map(|chunk| chunk.data).collect();
        if chunks.iter().map(|chunk| chunk.span).sum::<u64>() > MAX_BODY {
            return Err(ReadError::Malformed("a stream is longer than 1 GiB".into()));
        }
        // The command must not act on the start of a response whose rest is known to be gone.
        for chunk in &chunks {
            if journal.extents(*chunk)?.iter().any(|extent| extent.is_erased) {
                return Err(ReadError::Erased);
            }
        }
        let malformed = || ReadError::Malformed("a response's head is not understood".into());
        let decode = |head| {
            Head::decode(&journal.read(head)?).filter(|head| (200..1000).contains(&head.status)).ok_or_else(malformed)
        };
        let ended = step.outcome.as_ref().map_or(0, |outcome| outcome.at);
        Ok(Self {
            journal: journal.clone(),
            step: number,
            head: step.facts(FactKind::Head).next().map(decode).transpose()?,
            chunks,
            answer: step.answer().map(|answer| journal.read_answer(answer)).transpose()?,
            is_to_head: journal.read_part(step.intent.call.target, 0, 5)? == b"HEAD ",
            took: Duration::from_micros(ended.saturating_sub(step.intent.at)).min(MAX_WAIT),
        })
    }

    /// Reads the body only as fast as the command takes it. If that fails, the response breaks off.
    pub async fn send(self, path: &str, out: Responder) -> Result<(), ReadError> {
        let was_abandoned = self.answer.as_ref().is_some_and(|answer| answer.has_code(Code::Abandoned));
        let is_whole = !was_abandoned && self.answer.as_ref().is_some_and(|answer| !answer.has_code(Code::Cut));
        match (self.head, &self.answer) {
            (Some(head), _) => {
                // Masks may have changed the length that was told.
                let told: Option<u64> = header(&head.headers, "content-length").parse().ok();
                let size = self.chunks.iter().map(|chunk| self.journal.size(*chunk)).sum();
                let length = if self.is_to_head { told } else { told.filter(|_| is_whole).map(|_| size) };
                out.head_with_length(for_replay(head), length).await;
                for chunk in self.chunks {
                    for offset in (0..chunk.span).step_by(PART as usize) {
                        let part = self.journal.read_part(chunk, offset, PART)?;
                        if out.while_wanted(out.bytes(part)).await.is_none() {
                            return Ok(());
                        }
                    }
                }
            }
            (None, Some(answer)) if !was_abandoned => {
                out.fail(if answer.status == Status::Denied { 403 } else { 502 }, path, &answer.text()).await;
                return Ok(());
            }
            (None, _) => {}
        }
        if was_abandoned {
            out.while_wanted(tokio::time::sleep(self.took + GRACE_PERIOD)).await;
        } else if is_whole {
            out.end().await;
        }
        Ok(())
    }
}

/// The client must not wait before it tries again.
pub(crate) fn for_replay(mut head: Head) -> Head {
    let is = |name: &str, wanted: &str| name.eq_ignore_ascii_case(wanted);
    head.headers.retain(|(name, _)| !is(name, "retry-after-ms"));
    for (_, value) in head.headers.iter_mut().filter(|(name, _)| is(name, "retry-after")) {
        *value = b"0".into();
    }
    if head.status >= 400 {
        // The SDKs take 0 for no advice, and then back off by themselves.
        head.headers.push(("retry-after-ms".into(), b"1".into()));
    }
    head
}
