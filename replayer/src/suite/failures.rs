//! Finds the calls that failed for a reason outside the test, such as a wrong key or a server that was down.

use std::collections::HashSet;

use verbatim_format::text::{inert_line, shorten};
use verbatim_format::{Code, Digest, Journal, ReadError, Status};
use verbatim_inspect::exchange::Exchange;

const MAX_CAUSE: usize = 200;

/// A call that a replay would fail for ever.
pub(super) struct FailedCall {
    pub step: u64,
    /// The call and its cause, in one line.
    pub description: String,
}

/// The failed calls of a journal, apart from those that were made again and then answered.
pub(super) fn failed_calls(journal: &Journal) -> Result<Vec<FailedCall>, ReadError> {
    let mut calls = Vec::new();
    for exchange in Exchange::all(journal) {
        let exchange = exchange?;
        let request = (exchange.target.clone(), Digest::of(&exchange.body));
        let failure = cause(&exchange).map(|cause| FailedCall {
            step: exchange.step,
            description: inert_line(&format!("{}: {}", exchange.target, shorten(&cause, MAX_CAUSE))).into_owned(),
        });
        calls.push((request, failure));
    }
    let mut answered_later = HashSet::new();
    let mut failed = Vec::new();
    for (request, failure) in calls.into_iter().rev() {
        match failure {
            Some(failure) => failed.extend((!answered_later.contains(&request)).then_some(failure)),
            None => drop(answered_later.insert(request)),
        }
    }
    failed.reverse();
    Ok(failed)
}

fn cause(exchange: &Exchange) -> Option<String> {
    let Some(answer) = &exchange.answer else { return Some("it did not end".into()) };
    let Some(head) = &exchange.head else {
        // What Verbatim itself turns down, such as a WebSocket, is turned down on every run.
        return (answer.status != Status::Denied).then(|| answer.text().into_owned());
    };
    let is_failure = match head.status {
        401..=403 | 407 | 408 | 429 | 500.. => true,
        // This is how Gemini turns down a key.
        400 => exchange.api().is_some() && answer.text().contains("API key"),
        // A provider may report an error within a stream.
        200..300 => answer.has_code(Code::Cut) || answer.has_code(Code::Provider),
        _ => false,
    };
    let detail = if answer.message.is_empty() { String::new() } else { format!(", {}", answer.text()) };
    is_failure.then(|| format!("status {}{detail}", head.status))
}
