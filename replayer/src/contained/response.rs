//! Answers a request of a contained process as it was answered.

use std::sync::Arc;

use verbatim_egress::Request;
use verbatim_format::http::header;
use verbatim_format::{Code, Journal, ReadError, Status};
use verbatim_providers::api_of_path;
use verbatim_recorder::process::contained::network::Refusal;
use verbatim_recorder::process::gateway::Responder;

use super::renames::Renames;
use crate::process::exchange::{GRACE_PERIOD, PART, Response, for_replay};

/// What the journal adds to the reason of a refusal whose body it holds only in part.
pub(super) const CUT_BODY: &str = "; the last ";
/// With these, the response broke off.
const BROKEN_OFF: [Code; 5] = [Code::Cut, Code::Abandoned, Code::BodyLimit, Code::Secret, Code::JournalLimit];

/// A redirect keeps its `location`, since whatever it leads to is answered from the journal too.
pub(super) async fn send(
    journal: &Arc<Journal>,
    step: u64,
    request: &Request,
    refusal: Option<Refusal>,
    renames: &Renames,
    out: Responder,
) -> Result<(), ReadError> {
    let path = request.url.path();
    let mut response = Response::read(journal, step)?;
    if let Some(answer) = response.answer.as_ref().filter(|answer| answer.status == Status::Denied) {
        // A missing grant took the place of any other reason, but a client that gets 426 falls back.
        let is_kept = |status: &u16| *status == 426 || !answer.has_code(Code::NotGranted);
        let status = refusal.map(|refusal| refusal.status).filter(is_kept).unwrap_or(403);
        out.fail(status, path, answer.text().split(CUT_BODY).next().unwrap_or_default()).await;
        return Ok(());
    }
    let Some(head) = response.head.take() else { return response.send(path, out).await };
    let has_code = |code: Code| response.answer.as_ref().is_some_and(|answer| answer.has_code(code));
    let is_whole = response.answer.is_some() && !BROKEN_OFF.into_iter().any(has_code);
    let is_model = api_of_path(path).is_some();
    if is_model {
        out.head(for_replay(head)).await;
    } else {
        let announced = header(&head.headers, "content-length").parse().ok();
        let size = response.chunks.iter().map(|chunk| journal.size(*chunk)).sum();
        let length = if request.method == "HEAD" { announced } else { is_whole.then_some(size) };
        let has_none = matches!(head.status, 204 | 304);
        out.head_with_length(head, length.filter(|_| !has_none)).await;
    }
    if is_model && !renames.is_empty() {
        out.while_wanted(out.bytes(renames.apply_to_reply(&journal.read_stream(&journal.step(step)?)?))).await;
    } else {
        for chunk in &response.chunks {
            for offset in (0..chunk.span).step_by(PART as usize) {
                if out.while_wanted(out.bytes(journal.read_part(*chunk, offset, PART)?)).await.is_none() {
                    return Ok(());
                }
            }
        }
    }
    if has_code(Code::Abandoned) {
        out.while_wanted(tokio::time::sleep(response.took + GRACE_PERIOD)).await;
    } else if is_whole {
        out.end().await;
    }
    Ok(())
}
