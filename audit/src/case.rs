//! One step under judgement: what is known to have come of it, and where conclusions about it go.

use verbatim_format::{Body, Code, Grants, Journal, Op, ReadError, Step, text};

use super::effect::Effect;
use super::report::{Access, Decision, GrantKind, Ruling};
use super::tally::{Heading, MAX_REASON, MAX_TARGET, Tally};

/// Paths, URLs and environments are read whole. Real ones are far smaller.
const MAX_FACT: u64 = 1 << 20;

/// For display only.
pub(super) fn shown(journal: &Journal, body: Body) -> String {
    journal.read_text(body, 4 * MAX_TARGET as u64).unwrap_or_else(|_| "[unreadable]".into())
}

pub(super) struct Case<'a> {
    pub journal: &'a Journal,
    pub step: &'a Step,
    pub effect: Effect,
    pub is_proven: bool,
    /// What the step is judged against.
    pub grants: &'a Grants,
    /// What the journal declares, which is what numbers the folders' handles.
    pub declared: &'a Grants,
    /// `grants` come from a spec.
    pub is_hypothetical: bool,
    pub tally: &'a mut Tally,
    pub ruling: Option<Ruling>,
}

impl<'a> Case<'a> {
    pub fn number(&self) -> u64 {
        self.step.intent.step
    }

    pub fn code(&self) -> Option<&'a Code> {
        self.step.answer().and_then(|answer| answer.code.as_ref())
    }

    pub fn answer_data(&self) -> Body {
        self.step.answer().map(|answer| answer.data).unwrap_or_default()
    }

    /// A body that the judgement needs. If it cannot be had, that is a doubt.
    pub fn text(&mut self, body: Body, what: &str) -> Option<String> {
        if body.span > MAX_FACT {
            self.doubt(&format!("{what} is larger than 1 MiB"));
            return None;
        }
        match self.journal.read(body) {
            // A fork copies facts as they are shown.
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
        let grant = self.tally.use_grant(self.step.intent.step, kind, index).to_owned();
        self.rule(Decision::Allowed, &grant);
    }

    pub fn reached(&mut self, access: Access, target: &str) {
        self.tally.reached(self.step.intent.step, access, target);
    }

    fn target(&self) -> String {
        let call = &self.step.intent.call;
        let target = shown(self.journal, call.target);
        match &call.op {
            Op::File { action, .. } => format!("{} {target}", action.into_str()),
            Op::Store(action) => format!("store {} {target}", action.into_str()),
            Op::Dns => format!("look up {target}"),
            op if target.is_empty() => op.kind().to_string(),
            _ => target,
        }
    }

    pub fn find(&mut self, heading: Heading, reason: &str) {
        let target = self.target();
        self.tally.find(heading, Some(self.step.intent.step), &target, reason);
    }

    pub fn doubt(&mut self, reason: &str) {
        self.find(Heading::Doubt, reason);
        self.rule(Decision::Unproven, reason);
    }

    /// Anyone could have written a step that no signature covers, so it accuses nobody.
    pub fn violate(&mut self, reason: &str) {
        if !self.is_proven {
            return self.doubt(&format!("{reason}, but no signature covers the step"));
        }
        self.find(Heading::Violation, reason);
        self.rule(Decision::Violated, reason);
    }

    /// The grants do not allow the step. What that means depends on what came of it.
    pub fn forbid(&mut self, reason: &str) {
        match self.effect {
            Effect::Happened => self.violate(reason),
            Effect::Refused => self.rule(Decision::Refused, reason),
            Effect::Failed => self.doubt(&format!("{reason}; the step failed, but was not refused")),
            Effect::Unknown => self.doubt(&format!("{reason}; whether it was refused is not recorded")),
        }
    }

    /// Lists a refusal, with the audit's own reason if it found one.
    pub fn note_refusal(&mut self) {
        let own = self.ruling.take().filter(|ruling| ruling.decision == Decision::Refused);
        let reason = match (own, self.code()) {
            (_, Some(Code::NotApproved)) => "`approve` lists this gate, and the answer was no".into(),
            (Some(ruling), _) => ruling.rule,
            (None, Some(Code::BlockedAddress)) => {
                "the host is at a blocked address, which only a `local` entry allows".into()
            }
            (None, Some(Code::Outside)) => "the path leads out of the granted folder".into(),
            (None, code) => {
                let words = self.step.answer().map(|answer| shown(self.journal, answer.message)).unwrap_or_default();
                format!(
                    "the host said: {}",
                    if words.is_empty() { code.map(Code::to_string).unwrap_or_default() } else { words }
                )
            }
        };
        self.find(Heading::Refusal, &reason);
        self.rule(Decision::Refused, &reason);
    }
}
