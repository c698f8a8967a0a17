//! What the catalogue keeps of one journal.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use verbatim_format::{EndReason, Journal, Origin, SessionId, Trust};
use verbatim_inspect::view::{Summary, Time, View};
use verbatim_providers::Usage;

use super::word_hashes;

pub struct Row {
    /// [`StoredSummary`] as CBOR.
    pub encoded_summary: Vec<u8>,
    /// None if part of the journal cannot be read or it carries a parent, so that no search skips it.
    pub word_hashes: Option<Vec<u8>>,
}

/// A summary without its prompt. The last part is its duration, steps, calls and refusals, then its tokens.
#[derive(Serialize, Deserialize)]
struct StoredSummary(SessionId, i64, String, Origin, Option<EndReason>, [u64; 9]);

impl Row {
    pub fn read(path: &Path) -> Result<Self> {
        let journal = Journal::load(path)?;
        let mut view = View::new(&journal);
        let summary = view.summary()?.context("it does not begin as a journal does")?;
        let Summary { duration_us, steps, model_calls, tool_calls, refusals, usage, .. } = summary;
        let Usage { input_tokens: input, output_tokens: output, cached_tokens, reasoning_tokens } = usage;
        let numbers =
            [duration_us, steps, model_calls, tool_calls, refusals, input, output, cached_tokens, reasoning_tokens];
        let encoded_summary =
            StoredSummary(summary.session, summary.time.0, summary.name, summary.origin, summary.end, numbers);
        let report = journal.report(&Trust::default());
        let is_whole = report.problem.is_none() && report.erasures.is_empty();
        let is_fork = journal.start().is_some_and(|start| start.parent.is_some());
        let word_hashes = word_hashes::of_journal(&mut view).ok().filter(|_| is_whole && !is_fork);
        Ok(Self { encoded_summary: minicbor_serde::to_vec(encoded_summary)?, word_hashes })
    }
}

pub fn summary(encoded_summary: &[u8]) -> Option<Summary> {
    let StoredSummary(session, time, name, origin, end, numbers) = minicbor_serde::from_slice(encoded_summary).ok()?;
    let [duration_us, steps, model_calls, tool_calls, refusals, tokens @ ..] = numbers;
    let [input_tokens, output_tokens, cached_tokens, reasoning_tokens] = tokens;
    let usage = Usage { input_tokens, output_tokens, cached_tokens, reasoning_tokens };
    let time = Time(time);
    let prompt = None;
    Some(Summary {
        session,
        time,
        duration_us,
        name,
        origin,
        prompt,
        steps,
        model_calls,
        tool_calls,
        usage,
        refusals,
        end,
    })
}
