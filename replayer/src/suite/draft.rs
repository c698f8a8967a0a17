//! Decides what becomes of a recording that has ended.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use verbatim_format::text::{count, inert_line};
use verbatim_format::{Home, Journal};
use verbatim_recorder::process::Recorded;

use super::failures::failed_calls;
use super::sameness::has_same_calls;
use super::{Test, files};
use crate::process::text_file;

const SHOWN_FAILURES: usize = 3;

/// What became of a recording.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It is the test's journal now.
    Recorded,
    /// The earlier journal has the same calls, and stays.
    Unchanged,
    /// The test or one of its calls failed. Any earlier journal stays.
    Discarded,
    /// It has no call, so the earlier journal is gone.
    Removed,
    /// It has no call, and there was no journal.
    Empty,
}

/// A sealed recording in the home, which is removed when this is dropped.
pub struct Draft<'a> {
    pub(super) home: &'a Home,
    pub(super) test: &'a Test,
    /// What was live.
    pub recorded: Recorded,
    /// How many answers were taken from the earlier journal.
    pub inherited_calls: u64,
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.path());
    }
}

impl Draft<'_> {
    /// Its file.
    pub fn path(&self) -> &Path {
        &self.recorded.path
    }

    /// Whether the test made no call at all.
    pub fn is_empty(&self) -> bool {
        let Recorded { model_calls, http_calls, mcp_calls, unrecorded, .. } = &self.recorded;
        model_calls + http_calls + mcp_calls + self.inherited_calls == 0 && unrecorded.is_none()
    }

    /// Makes it the test's journal, unless it failed or changes nothing. Also gives a report for people.
    pub fn keep(&self) -> Result<(Outcome, String)> {
        let path = &self.test.journal;
        let name = inert_line(&path.to_string_lossy()).into_owned();
        let draft = Journal::load(self.path()).context("cannot read the new recording")?;
        let earlier = self.test.has_journal()?.then(|| self.test.load()).transpose()?;
        if let Some(failure) = self.failure(&draft)? {
            let fate = if earlier.is_some() { "is as it was" } else { "was not written" };
            return Ok((Outcome::Discarded, format!("the recording was not kept, and {name} {fate}: {failure}")));
        }
        Ok(match earlier {
            None if self.is_empty() => (Outcome::Empty, format!("no call was made, so {name} was not written")),
            Some(_) if self.is_empty() => {
                files::remove(self.home, path)?;
                (Outcome::Removed, format!("no call was made, so {name} was removed"))
            }
            Some(earlier) if self.repeats(&earlier, &draft)? => {
                if !text_file::path_beside(path).exists() || text_file::disagreement(&earlier).is_some() {
                    files::write_text(path, &earlier)?;
                }
                (Outcome::Unchanged, format!("the calls are those of {name}, which is unchanged"))
            }
            _ => {
                files::replace(self.home, path, &draft)?;
                (Outcome::Recorded, format!("recorded {} in {name}{}", self.live_calls(), self.inherited_note()))
            }
        })
    }

    fn failure(&self, draft: &Journal) -> Result<Option<String>> {
        if self.recorded.status != 0 {
            return Ok(Some("the run failed".into()));
        }
        if let Some(what) = &self.recorded.unrecorded {
            return Ok(Some(format!("what passed through {} cannot be replayed", inert_line(what))));
        }
        let failed = if self.test.keeps_errors { Vec::new() } else { failed_calls(draft)? };
        if failed.is_empty() {
            return Ok(None);
        }
        let mut lines = vec![format!("{} failed", count(failed.len() as u64, "call"))];
        lines.extend(failed.into_iter().take(SHOWN_FAILURES).map(|call| call.description));
        lines.push(format!("if that is what is being tested: {}", self.test.rules.spelling.keep_errors()));
        Ok(Some(lines.join("\n  ")))
    }

    /// A journal that would not replay is replaced, whatever it holds.
    fn repeats(&self, earlier: &Journal, draft: &Journal) -> Result<bool> {
        let report = earlier.report(&self.home.trust()?);
        Ok(report.sealed
            && report.problem.is_none()
            && !report.has_revoked_signer
            && text_file::form_of(earlier) == text_file::form_of(draft)
            && has_same_calls(earlier, draft, &self.test.rules))
    }

    fn live_calls(&self) -> String {
        let Recorded { model_calls, http_calls, mcp_calls, .. } = self.recorded;
        let model = count(model_calls, "model call");
        let http = count(http_calls, "other request");
        format!("{model}, {http} and {}", count(mcp_calls, "MCP request"))
    }

    fn inherited_note(&self) -> String {
        match self.inherited_calls {
            0 => String::new(),
            number => format!(", and took {} from the earlier journal", count(number, "answer")),
        }
    }
}
