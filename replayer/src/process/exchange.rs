//! Answers a model call as its provider once did.

use std::time::Duration;

use verbatim_format::http::Head;
use verbatim_format::{Answer, Code, FactKind, Journal, ReadError};
use verbatim_recorder::process::gateway::Responder;

/// If the command abandoned a call, the replay waits as long as it did then, and this much more, for it to do so again.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
const MAX_WAIT: Duration = Duration::from_secs(3600);

pub(super) struct Response {
    /// None if the provider never answered.
    head: Option<Head>,
    body: Vec<u8>,
    /// None if the recording stopped first.
    answer: Option<Answer>,
    took: Duration,
}

impl Response {
    pub fn read(journal: &Journal, step: u64) -> Result<Self, ReadError> {
        let step = journal.step(step)?;
        let malformed = || ReadError::Malformed("a response's head is not understood".into());
        let decode = |head| {
            Head::decode(&journal.read(head)?).filter(|head| (200..1000).contains(&head.status)).ok_or_else(malformed)
        };
        let ended = step.outcome.as_ref().map_or(0, |outcome| outcome.at);
        Ok(Self {
            head: step.facts(FactKind::Head).next().map(decode).transpose()?,
            body: journal.read_stream(&step)?,
            answer: step.answer().map(|answer| journal.read_answer(answer)).transpose()?,
            took: Duration::from_micros(ended.saturating_sub(step.intent.at)).min(MAX_WAIT),
        })
    }

    pub async fn send(self, path: &str, out: Responder) {
        let was_abandoned = self.answer.as_ref().is_some_and(|answer| answer.has_code(Code::Abandoned));
        match (self.head, &self.answer) {
            (Some(head), _) => {
                out.head(for_replay(head)).await;
                out.bytes(self.body).await;
            }
            (None, Some(answer)) if !was_abandoned => return out.fail(502, path, &answer.text()).await,
            (None, _) => {}
        }
        if was_abandoned {
            out.while_wanted(tokio::time::sleep(self.took + GRACE_PERIOD)).await;
        } else if self.answer.is_some_and(|answer| !answer.has_code(Code::Cut)) {
            out.end().await;
        }
    }
}

/// The client must neither wait before it tries again, nor be sent on to a live server.
fn for_replay(mut head: Head) -> Head {
    let is = |name: &str, wanted: &str| name.eq_ignore_ascii_case(wanted);
    head.headers.retain(|(name, _)| !is(name, "location") && !is(name, "retry-after-ms"));
    for (_, value) in head.headers.iter_mut().filter(|(name, _)| is(name, "retry-after")) {
        *value = b"0".into();
    }
    if head.status >= 400 {
        // The SDKs take 0 for no advice, and then back off by themselves.
        head.headers.push(("retry-after-ms".into(), b"1".into()));
    }
    head
}
