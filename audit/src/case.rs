//! One step that is being judged, and the methods with which rules record their conclusions about it.

use verbatim_format::{Body, Code, Grants, Journal, Op, ReadError, Status, Step, text};
use verbatim_inspect::view::ModelAnswer;

use super::effect::Effect;
use super::report::{Access, Decision, GrantKind, Ruling};
use super::report_builder::{FindingKind, MAX_REASON, MAX_TARGET, ReportBuilder};

/// Paths, URLs and environments are read whole, up to this size. Real ones are far smaller.
const MAX_FACT: u64 = 1 << 20;

/// Reads the start of a body for display. The text may be cut short.
pub(super) fn display_text(journal: &Journal, body: Body) -> String {
    journal.read_text(body, 4 * MAX_TARGET as u64).unwrap_or_else(|_| "[unreadable]".into())
}

pub(super) struct StepAudit<'a> {
    pub journal: &'a Journal,
    pub step: &'a Step,
    pub effect: Effect,
    pub is_proven: bool,
    /// The grants that the step is judged against.
    pub grants: &'a Grants,
    /// The grants that the journal declares. The order of their folders gives the folders' handles their numbers.
    pub declared: &'a Grants,
    /// True if `grants` come from a spec, and not from the journal.
    pub is_against_spec: bool,
    pub builder: &'a mut ReportBuilder,
    pub ruling: Option<Ruling>,
    /// The model's reply, once a rule has read it.
    pub model_answer: Option<Box<ModelAnswer>>,
}

impl<'a> StepAudit<'a> {
    pub fn number(&self) -> u64 {
        self.step.intent.step
    }

    pub fn code(&self) -> Option<&'a Code> {
        self.step.answer().and_then(|answer| answer.code.as_ref())
    }

    pub fn answer_data(&self) -> Body {
        self.step.answer().map(|answer| answer.data).unwrap_or_default()
    }

    /// Reads a body that a rule needs. If it cannot be read, this records a doubt and returns None.
    pub fn text(&mut self, body: Body, what: &str) -> Option<String> {
        self.text_within(body, what, MAX_FACT)
    }

    pub fn text_within(&mut self, body: Body, what: &str, limit: u64) -> Option<String> {
        if body.span > limit {
            self.doubt(&format!("{what} is larger than {} MiB", limit >> 20));
            return None;
        }
        match self.journal.read(body) {
            // A fork copies facts as they are displayed, so an erased part arrives as this marker.
            Ok(bytes) if self.step.intent.inherited && bytes.windows(8).any(|part| part == b"[erased]") => {
                self.doubt(&format!("{what} was erased"))
            }
            Ok(bytes) => return Some(String::from_utf8_lossy(&bytes).into_owned()),
            Err(ReadError::Erased) => self.doubt(&format!("{what} was erased")),
            Err(error) => self.doubt(&format!("{what} cannot be read: {error}")),
        }
        None
    }

    pub fn json<T: serde::de::DeserializeOwned>(&mut self, body: Body, what: &str) -> Option<T> {
        let value = serde_json::from_str(&self.text(body, what)?).ok();
        if value.is_none() {
            self.doubt(&format!("{what} is not understood"));
        }
        value
    }

    pub fn rule(&mut self, decision: Decision, rule: &str) {
        let rule = &*text::shorten(rule, MAX_REASON);
        match &mut self.ruling {
            Some(ruling) if ruling.decision > decision => {}
            Some(ruling) if ruling.decision == decision => {
                if !ruling.rule.contains(rule) && ruling.rule.len() < MAX_REASON {
                    ruling.rule += &format!("; {rule}");
                }
            }
            ruling => *ruling = Some(Ruling { decision, rule: rule.into() }),
        }
    }

    pub fn allow(&mut self, kind: GrantKind, index: usize) {
        let grant = self.builder.use_grant(self.step.intent.step, kind, index).to_owned();
        self.rule(Decision::Allowed, &grant);
    }

    pub fn reached(&mut self, access: Access, target: &str) {
        self.builder.reached(self.step.intent.step, access, target);
    }

    pub fn target(&self) -> String {
        let call = &self.step.intent.call;
        let target = display_text(self.journal, call.target);
        match &call.op {
            Op::File { action, .. } => format!("{} {target}", action.into_str()),
            Op::Store(action) => format!("store {} {target}", action.into_str()),
            Op::Dns => format!("look up {target}"),
            Op::Import => format!("import {target}"),
            op if target.is_empty() => op.kind().to_string(),
            _ => target,
        }
    }

    pub fn add_finding(&mut self, finding_kind: FindingKind, reason: &str) {
        let target = self.target();
        self.builder.add_finding(finding_kind, Some(self.step.intent.step), &target, reason);
    }

    pub fn doubt(&mut self, reason: &str) {
        self.add_finding(FindingKind::Doubt, reason);
        self.rule(Decision::Unproven, reason);
    }

    /// Records a violation. Anyone could have written a step that no signature covers, so such a step gives only a
    /// doubt.
    pub fn violate(&mut self, reason: &str) {
        if !self.is_proven {
            return self.doubt(&format!("{reason}, but no signature covers the step"));
        }
        self.add_finding(FindingKind::Violation, reason);
        self.rule(Decision::Violated, reason);
    }

    /// Records that the grants do not allow the step. That is a violation, a refusal or a doubt, depending on its
    /// effect.
    pub fn forbid(&mut self, reason: &str) {
        match self.effect {
            Effect::Happened => self.violate(reason),
            Effect::Refused => self.rule(Decision::Refused, reason),
            Effect::Failed => self.doubt(&format!("{reason}; the step failed, but was not refused")),
            Effect::Unknown => self.doubt(&format!("{reason}; whether it was refused is not recorded")),
        }
    }

    /// Doubts a step whose status is missing, or is at odds with its effect.
    pub fn judge_status(&mut self) {
        match self.step.answer().map(|answer| answer.status) {
            None => self.doubt("it has no outcome"),
            Some(Status::Denied) if self.effect == Effect::Happened => {
                self.doubt("it is marked as refused, but took effect")
            }
            Some(_) => {}
        }
    }

    pub fn list_refusal(&mut self) {
        let reason = self.rule_refused();
        self.add_finding(FindingKind::Refusal, &reason);
    }

    /// Rules that the step was refused, and gives the reason. That is the audit's own, if it found one.
    pub fn rule_refused(&mut self) -> String {
        let own = self.ruling.take().filter(|ruling| ruling.decision == Decision::Refused);
        let reason = match (own, self.code()) {
            (_, Some(Code::NotApproved)) => "`approve` lists this gate, and the answer was no".into(),
            (Some(ruling), _) => ruling.rule,
            (None, Some(Code::BlockedAddress)) => {
                "the host is at a blocked address, which only a `local` entry allows".into()
            }
            (None, Some(Code::Outside)) => "the path leads out of the granted folder".into(),
            (None, code) => {
                let words =
                    self.step.answer().map(|answer| display_text(self.journal, answer.message)).unwrap_or_default();
                format!(
                    "the host said: {}",
                    if words.is_empty() { code.map(Code::to_string).unwrap_or_default() } else { words }
                )
            }
        };
        self.rule(Decision::Refused, &reason);
        reason
    }
}
