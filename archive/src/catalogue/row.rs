//! What the catalogue keeps of one journal.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use verbatim_format::{EndReason, Journal, Origin, SessionId, Trust};
use verbatim_inspect::view::{Summary, Time, View};
use verbatim_providers::Usage;

use super::marks;

pub struct Row {
    /// [`Figures`] as CBOR.
    pub figures: Vec<u8>,
    /// None for a journal that cannot all be read, which no search may pass by.
    pub marks: Option<Vec<u8>>,
}

/// A summary without its prompt. The last part is its duration, steps, calls and refusals, then its tokens.
#[derive(Serialize, Deserialize)]
struct Figures(SessionId, i64, String, Origin, Option<EndReason>, [u64; 9]);

impl Row {
    pub fn read(path: &Path) -> Result<Self> {
        let journal = Journal::load(path)?;
        let mut view = View::new(&journal);
        let summary = view.summary()?.context("it does not begin as a journal does")?;
        let Summary { duration_us, steps, model_calls, tool_calls, refusals, usage, .. } = summary;
        let Usage { input_tokens: input, output_tokens: output, cached_tokens, reasoning_tokens } = usage;
        let numbers =
            [duration_us, steps, model_calls, tool_calls, refusals, input, output, cached_tokens, reasoning_tokens];
        let figures = Figures(summary.session, summary.time.0, summary.name, summary.origin, summary.end, numbers);
        let report = journal.report(&Trust::default());
        let is_whole = report.problem.is_none() && report.erasures.is_empty();
        let marks = marks::of_journal(&mut view).ok().filter(|_| is_whole);
        Ok(Self { figures: minicbor_serde::to_vec(figures)?, marks })
    }
}

pub fn summary(figures: &[u8]) -> Option<Summary> {
    let Figures(session, time, name, origin, end, numbers) = minicbor_serde::from_slice(figures).ok()?;
    let [duration_us, steps, model_calls, tool_calls, refusals, tokens @ ..] = numbers;
    let [input_tokens, output_tokens, cached_tokens, reasoning_tokens] = tokens;
    let usage = Usage { input_tokens, output_tokens, cached_tokens, reasoning_tokens };
    let (time, prompt) = (Time(time), None);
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
