//! Identifies the files that a resumed session had open for writing, where its journal lacks their creation times.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use verbatim_format::text::inert_line;
use verbatim_format::{Answer, FileAction, Kind, Op, OpenMode, Step, UserError};
use verbatim_recorder::component::workload::Workload;

use super::Plan;

impl Plan {
    /// Fails unless each such file is proven to be still at its path. A later use of it would otherwise fail once the
    /// session is live, and leave it half written.
    pub fn identify_open_files(&mut self, workload: &Workload) -> Result<()> {
        if self.cut.is_some() {
            return Ok(());
        }
        for (step, mode) in self.unidentified_opens()? {
            let number = step.intent.step;
            let path = String::from_utf8_lossy(&self.journal.read(step.intent.call.target)?).into_owned();
            let name =
                self.journal.component(step.intent.component).context("a step's component is not declared")?.name;
            let component = workload.harness.iter().chain(&workload.tools).find(|component| component.name == name);
            let found = component.and_then(|component| component.describe_file(&path, mode));
            let found = found.filter(|found| self.is_file_opened_by(&step, found)).with_context(|| {
                UserError::new(
                    format!("it cannot be proven that the file that was open for writing is at {}", inert_line(&path)),
                    format!(
                        "if it was moved, put it back; otherwise `verbatim fork --at {number}` opens whatever is at \
                         the path, and makes the later calls again"
                    ),
                )
            })?;
            self.identified_opens.insert(number, found);
        }
        Ok(())
    }

    /// The steps of unfinished instances that opened a file for writing, which is still open and has no creation time.
    /// Replacements are left out, since one that fails leaves its file whole.
    fn unidentified_opens(&self) -> Result<Vec<(Step, OpenMode)>> {
        let mut open = BTreeMap::new();
        for outline in self.signed_steps().filter(|step| step.kind == Kind::File && self.is_settled(step.step)) {
            let Some(instance) = outline.parent.filter(|instance| !self.is_settled(*instance)) else { continue };
            let step = self.journal.step(outline.step)?;
            let is_unidentified = step.answer().is_some_and(|answer| {
                answer.is_ok() && answer.opened_creation().is_none() && !answer.opens_replacement()
            });
            match step.intent.call.op {
                Op::File { action: FileAction::Open { opened, mode }, .. } if mode.changes() && is_unidentified => {
                    open.insert((instance, opened), (step, mode));
                }
                Op::File { handle, action: FileAction::Close } => drop(open.remove(&(instance, handle))),
                _ => {}
            }
        }
        Ok(open.into_values().collect())
    }

    /// No two files have one number at once, so a file that has the number and existed then is the one that was opened.
    fn is_file_opened_by(&self, step: &Step, found: &Answer) -> bool {
        let (Some(start), Some(outcome)) = (self.journal.start(), &step.outcome) else { return false };
        let opened_nanoseconds = (i128::from(start.time) + i128::from(outcome.at)) * 1000;
        found.opened_identity() == outcome.answer.opened_identity()
            && found.opened_creation().is_some_and(|created| i128::from(created) <= opened_nanoseconds)
    }
}
