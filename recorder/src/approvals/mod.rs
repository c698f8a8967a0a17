//! Who may say yes at a gate: a flag given beforehand, or the person at the controlling terminal.

pub(crate) mod keyboard;
pub(crate) mod prompt;

use std::collections::HashSet;
use std::str::FromStr;
use std::sync::Mutex;

use tokio_util::sync::CancellationToken;
use verbatim_format::{Answer, Code, Gate};

/// An approval that is given beforehand, written `GATE` or `COMPONENT:GATE`. The gate may be `all`.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Consent {
    component: Option<String>,
    gate: Option<Gate>,
}

impl Consent {
    /// Refuses a consent for a component that does not exist, since that typo would leave the real one unapproved.
    pub fn check_all(consents: &[Self], spec: &crate::Spec) -> anyhow::Result<()> {
        for name in consents.iter().filter_map(|consent| consent.component.as_ref()) {
            let is_known = spec.grants().iter().any(|(own, _)| own == name);
            anyhow::ensure!(is_known, "--approve names `{name}`, which the spec does not have");
        }
        Ok(())
    }

    /// Whether it says yes for this party at this gate.
    pub(crate) fn covers(&self, party: &str, gate: Gate) -> bool {
        self.component.as_deref().is_none_or(|name| name == party) && self.gate.is_none_or(|own| own == gate)
    }
}

impl FromStr for Consent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (component, name) = text.split_once(':').map_or((None, text), |(component, gate)| (Some(component), gate));
        match Gate::ALL.into_iter().find(|gate| gate.into_str() == name) {
            None if name != "all" => Err("write GATE or COMPONENT:GATE, with load, call, write, http or all".into()),
            gate => Ok(Self { component: component.map(Into::into), gate }),
        }
    }
}

/// A person's answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    /// Yes, for this call.
    Once,
    /// Yes, for this component and gate until the session ends.
    Always,
    /// No, for this call.
    No,
}

/// What a person is asked.
#[derive(Clone)]
pub struct Question {
    /// The component or process that waits at the gate.
    pub component: String,
    /// The gate.
    pub gate: Gate,
    /// What would happen, partly in the component's own words.
    pub text: String,
    /// It is cancelled once nothing waits for the answer.
    pub withdrawn: CancellationToken,
}

/// Puts a question to a person. None if there is nobody, or if the question is withdrawn.
pub type Ask = Box<dyn Fn(&Question) -> Option<Decision> + Send + Sync>;

/// Decides at the gates of one session.
pub struct Approvals {
    given: Vec<Consent>,
    ask: Ask,
    /// Locked while a person is asked, so that questions come one at a time.
    always: Mutex<HashSet<(String, Gate)>>,
}

/// Says no to everything.
impl Default for Approvals {
    fn default() -> Self {
        Self::new(Vec::new(), Box::new(|_| None))
    }
}

impl Approvals {
    /// Decides by the consents that are given, and otherwise by asking.
    pub fn new(given: Vec<Consent>, ask: Ask) -> Self {
        Self { given, ask, always: Mutex::default() }
    }

    /// Asks on the controlling terminal.
    pub fn on_terminal(given: Vec<Consent>) -> Self {
        Self::new(given, Box::new(|question| prompt::ask_inline(question).ok()?))
    }

    /// The answer's detail says who decided. Gives None if the call was interrupted before there was an answer.
    pub(crate) fn decide(
        &self,
        component: &str,
        gate: Gate,
        question: &str,
        interrupt: &CancellationToken,
    ) -> Option<Answer> {
        let approved = |by: &str| Answer { detail: by.into(), ..Answer::default() };
        let refused = |by: &str, why: String| Answer { detail: by.into(), ..Answer::denied(Code::NotApproved, why) };
        if self.given.iter().any(|consent| consent.covers(component, gate)) {
            return Some(approved("flag"));
        }
        let mut always = self.always.lock().unwrap();
        if always.contains(&(component.into(), gate)) {
            return Some(approved("earlier always"));
        }
        if interrupt.is_cancelled() {
            return None;
        }
        let question =
            Question { component: component.into(), gate, text: question.into(), withdrawn: interrupt.clone() };
        Some(match (self.ask)(&question) {
            None if interrupt.is_cancelled() => return None,
            Some(Decision::Once) => approved("user once"),
            Some(Decision::Always) => {
                always.insert((component.into(), gate));
                approved("user always")
            }
            Some(Decision::No) => refused("user", "the user did not approve it".into()),
            None => {
                let flag = format!("--approve {component}:{}", gate.into_str());
                refused(
                    "no terminal",
                    format!("it needs approval, and there is no terminal to ask on; `{flag}` gives it"),
                )
            }
        })
    }
}
