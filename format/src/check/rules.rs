//! What makes the records of one session consistent with each other.

use std::collections::BTreeSet;

use crate::frame::{MAX_BODY, MAX_COMPONENTS, MAX_CONTEXT, MAX_OPEN_STEPS, max_named};
use crate::vocabulary::{Chunk, Fact, Record};

#[derive(Default)]
pub(crate) struct RecordRules {
    components: u32,
    context: usize,
    pub steps: u64,
    open: BTreeSet<u64>,
    /// The spans of all the bodies that records have named.
    named: u64,
    pub has_ended: bool,
}

impl RecordRules {
    pub fn accept(&mut self, record: &Record, run: u64, frames: u64) -> Result<(), String> {
        if self.has_ended {
            return Err("a record follows the end of the session".into());
        }
        let bodies = record.bodies();
        if let Some(body) = bodies.iter().find(|body| body.end() > run || body.span > MAX_BODY) {
            return Err(format!(
                "a body of {} bytes at {} is too large, or lies past the {run} stored",
                body.span, body.start
            ));
        }
        self.named += bodies.iter().map(|body| body.span).sum::<u64>();
        if self.named > max_named(frames) {
            return Err(format!("the records of {frames} frames name {} bytes, past the limit", self.named));
        }
        match record {
            Record::Component(component) => {
                if component.id != self.components + 1 || component.id > MAX_COMPONENTS {
                    return Err(format!("component {} follows component {}", component.id, self.components));
                }
                self.components += 1;
            }
            Record::Context(_) => {
                self.context += 1;
                if self.context > MAX_CONTEXT {
                    return Err(format!("there are more than {MAX_CONTEXT} context records"));
                }
            }
            Record::Intent(intent) => {
                let step = intent.step;
                if step != self.steps + 1 {
                    return Err(format!("step {step} follows step {}", self.steps));
                }
                if !(1..=self.components).contains(&intent.component) {
                    return Err(format!("step {step} names component {}, which is not declared", intent.component));
                }
                if intent.parent.is_some_and(|parent| !(1..step).contains(&parent)) {
                    return Err(format!("the parent of step {step} is not an earlier step"));
                }
                if self.open.len() >= MAX_OPEN_STEPS {
                    return Err(format!("more than {MAX_OPEN_STEPS} steps are unfinished at once"));
                }
                self.steps = step;
                self.open.insert(step);
            }
            Record::Fact(Fact { step, .. }) | Record::Chunk(Chunk { step, .. }) => {
                if !self.open.contains(step) {
                    return Err(format!("a record adds to step {step}, which is not under way"));
                }
            }
            Record::Outcome(outcome) => {
                if !self.open.remove(&outcome.step) {
                    return Err(format!("an outcome names step {}, which is not under way", outcome.step));
                }
            }
            Record::End(_) => self.has_ended = true,
        }
        Ok(())
    }
}
