//! Collects a model step: what entered its conversation, its tokens, and the calls in its reply.

use verbatim_format::{Op, Origin, Step};
use verbatim_inspect::view::{EntrySource, ModelAnswer, Permission};
use verbatim_providers::{Reply, Usage};

use super::Collector;
use crate::case::display_text;
use crate::summary::report::{Approval, Basis, ModelUsage};
use crate::summary::shorten::shorten_at_word;
use crate::summary::sources::intents_of;
use crate::summary::text_tools;

const MAX_MODELS: usize = 100;

impl Collector<'_> {
    /// A component and an import have a step for each prompt and tool call, so only a process's traffic is read for
    /// them.
    pub(super) fn add_turn(&mut self, step: &Step, answer: Option<Box<ModelAnswer>>) {
        let number = step.intent.step;
        let answer = answer.map_or_else(|| self.view.reply(step), |answer| Ok(*answer));
        let answer = answer.map(|answer| self.view.keep_answer(step, answer)).unwrap_or_default();
        let reply = &answer.reply;
        self.add_usage(step, reply);
        if step.intent.call.op != Op::Exchange {
            return;
        }
        self.add_entries(number);
        let calls = reply.tool_calls();
        for call in &calls {
            self.add_reported_call(number, &call.id, &call.name, intents_of(&call.name, &call.arguments));
        }
        if calls.is_empty() && !self.has_reported_calls && self.origin(step.intent.component) != Origin::Confined {
            for intent in text_tools::intents(&reply.text(), self.writes_edit_blocks) {
                self.add_intent(number, None, &intent, Basis::Heuristic);
            }
        }
    }

    fn add_entries(&mut self, number: u64) {
        let entries = self.view.entries(number).unwrap_or_default();
        if entries.iter().any(|entry| matches!(entry.source, EntrySource::Prompt)) {
            self.add_prompts(number, Basis::Reported);
        }
        for entry in &entries {
            match &entry.source {
                EntrySource::Instructions => self.writes_edit_blocks |= text_tools::asks_for_edit_blocks(&entry.text),
                EntrySource::ToolResult { step, id, outcome, permission, .. } => {
                    let Some(target) = self.end_reported_call(id, *outcome) else { continue };
                    let Some(permission) = permission else { continue };
                    self.add_approval(Approval {
                        step: *step,
                        call: Some(id.clone()),
                        target,
                        decision: if *permission == Permission::Approved { "approved" } else { "declined" },
                        by: Some("the agent's own prompt".into()),
                        basis: Basis::Reported,
                    });
                }
                EntrySource::Prompt | EntrySource::Delegation => {}
            }
        }
        self.sources.keep(number, entries);
    }

    /// The name in a process's request, or else its URL.
    fn requested_model(&mut self, step: &Step) -> String {
        let target = self.view.describe(step.intent.step).ok().map(|description| description.target);
        target.filter(|target| !target.is_empty()).unwrap_or_else(|| "an unnamed model".into())
    }

    fn add_usage(&mut self, step: &Step, reply: &Reply) {
        let call = &step.intent.call;
        let asked = (call.op == Op::Model).then(|| display_text(self.journal, call.target));
        let name = asked.filter(|name| !name.is_empty()).or_else(|| reply.model.clone());
        // A call that failed has neither a model nor tokens.
        let Some(name) = name.or_else(|| reply.usage.map(|_| self.requested_model(step))) else { return };
        let models = &mut self.summary.models;
        let name = shorten_at_word(&name, 100);
        let is_listed = models.len() < MAX_MODELS || models.iter().any(|known| known.model == name);
        let name = if is_listed { name.into_owned() } else { "other models".into() };
        let position = models.iter().position(|known| known.model == name).unwrap_or_else(|| {
            models.push(ModelUsage { model: name, step: step.intent.step, calls: 0, usage: Usage::default() });
            models.len() - 1
        });
        let model = &mut models[position];
        model.calls += 1;
        model.usage = model.usage.combine(reply.usage.unwrap_or_default(), u64::saturating_add);
    }
}
