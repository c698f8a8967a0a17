//! The answers to a responder's seven questions. Any text in them may come from the journal, so make it inert before
//! showing it.

use std::cmp::Reverse;

use serde::Serialize;
use verbatim_format::Context;
use verbatim_providers::Usage;

use crate::report::{Encoding, Listing};

/// What a statement rests on. The variants are ordered from strongest to weakest.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, strum::Display, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Basis {
    /// Verbatim saw it happen, and a trusted key's signature covers the step.
    Proven,
    /// The agent, its transcript or its provider says so, or the journal is not evidence for the step.
    #[default]
    Reported,
    /// It is inferred from text that matches, or from what a command's words usually mean.
    Heuristic,
}

impl Basis {
    /// The name that is shown to users.
    pub fn into_str(self) -> &'static str {
        self.into()
    }
}

/// What happened in a session. It decides no verdict. Each list has the riskier items first, and is otherwise in order.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    /// Who ran the session, and where.
    pub context: Context,
    /// What the context and the cost rest on.
    pub context_basis: Basis,
    /// What the person asked.
    pub prompts: Listing<Prompt>,
    /// The commands and tools that ran, or were refused.
    pub commands: Listing<Action>,
    /// The files and stores that changed, and the paths that were refused or lie outside the project.
    pub files: Listing<Action>,
    /// What left, or tried to. Calls of a model share one item for each host.
    pub requests: Listing<Action>,
    /// The decisions about what the agent might do.
    pub approvals: Listing<Approval>,
    /// Where the text of a risky command or request first appeared, when that was not in a prompt.
    pub causes: Vec<Cause>,
    /// There were too many risky steps to look for the causes of all.
    pub more_causes: bool,
    /// The calls and tokens of each model.
    pub models: Vec<ModelUsage>,
}

impl Summary {
    /// The cause of a command, request or change, if one was found.
    pub fn cause_of(&self, step: u64) -> Option<&Cause> {
        self.causes.iter().find(|cause| cause.step == step || cause.effects.contains(&step))
    }
}

/// Something that the person asked.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Prompt {
    /// The step at which it first appears.
    pub step: u64,
    /// Its start.
    pub text: String,
    /// What the item rests on.
    pub basis: Basis,
}

/// Why an action deserves a look. The variants are ordered from least to most serious.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Risk {
    /// It names a path outside the project.
    Outside,
    /// It was refused or declined.
    Refused,
    /// It runs code that it has just downloaded.
    RunsDownload,
    /// It names a file that usually holds credentials.
    Credentials,
    /// It deletes something.
    Deletion,
    /// It sends data to a host.
    Upload,
    /// Some of it was not read, so it may hide any of the others.
    Unread,
}

/// A command, a change or a request. Repeats share one item.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Action {
    /// The first step that shows it.
    pub step: u64,
    /// The id of the call, if `step` only lists it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    /// How many times it was seen.
    pub count: u64,
    /// What was done, such as `run`, `call`, `delete` or a request's method.
    pub action: String,
    /// The command, tool, path or URL.
    pub target: String,
    /// `ok`, `error`, `denied`, `incomplete` or `unknown`.
    pub outcome: &'static str,
    /// Why it deserves a look, with the most serious reason first.
    pub risks: Vec<Risk>,
    /// What the item rests on.
    pub basis: Basis,
    /// Where a request's data came from. This is always a heuristic.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub data_from: Vec<DataSource>,
    /// The `source_step` of its cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<u64>,
    /// Whether it is a tool call whose files or requests have items of their own.
    #[serde(skip)]
    pub(super) is_told_by_effects: bool,
    /// The host, if it is a request that an agent seems to make for itself, such as telemetry.
    #[serde(skip)]
    pub(super) background_host: Option<String>,
}

impl Action {
    pub(super) fn words(&self) -> String {
        format!("{} {}", self.action, self.target)
    }

    /// Orders what has a cause first, then the riskier, then the earlier.
    pub(super) fn rank(&self) -> (Reverse<(bool, Option<Risk>)>, u64) {
        let risk = self.risks.first().copied().filter(|_| self.background_host.is_none());
        (Reverse((self.cause.is_some(), risk)), self.step)
    }
}

/// A file or result whose data a request seems to hold.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DataSource {
    /// The step that read it, captured it or named it.
    pub step: u64,
    /// The file, page or tool.
    pub source: String,
    /// The form in which its bytes are in the request. None if a command only names it as what to send.
    pub encoding: Option<Encoding>,
}

/// A decision about what the agent might do.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Approval {
    /// The approval's step, or the step that lists the call.
    pub step: u64,
    /// The id of the call, if `step` only lists it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    /// What was decided on.
    pub target: String,
    /// `approved`, `declined` or `unanswered`.
    pub decision: &'static str,
    /// Who decided, if that is recorded.
    pub by: Option<String>,
    /// What the item rests on.
    pub basis: Basis,
}

/// Text of a risky command or request that first appeared in something that the agent read. This is a heuristic.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cause {
    /// The step of the command or request. For a reported call, it is the model step that lists the call.
    pub step: u64,
    /// The id of the call, if `step` only lists it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    /// The command or request.
    pub action: String,
    /// The steps that show what came of it.
    pub effects: Vec<u64>,
    /// The step that read the text. For a reported call, it is the model step that lists the call.
    pub source_step: u64,
    /// The id of the call, if `source_step` only lists it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_call: Option<String>,
    /// The file, page or tool.
    pub source: String,
    /// The URL, path or command that both hold.
    pub text: String,
    /// The source's words around that text.
    pub excerpt: String,
}

/// What was spent on one model.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ModelUsage {
    /// The model's name.
    pub model: String,
    /// The step of its first call.
    pub step: u64,
    /// How many times it was called.
    pub calls: u64,
    /// The tokens that the provider reported.
    pub usage: Usage,
}

/// One question with its answer, as every screen and report shows it.
#[derive(Clone, Debug, PartialEq)]
pub struct Section {
    /// The question, such as `What was asked?`.
    pub question: &'static str,
    /// The answer, with the riskier lines first. There is always one, which may say that nothing was found.
    pub lines: Vec<Line>,
    /// How many more there were than `lines` holds.
    pub unlisted: u64,
}

/// One statement of a [`Section`].
#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    /// The statement, on one line, without its step and basis.
    pub text: String,
    /// The step that it leads to.
    pub step: Option<u64>,
    /// The id of the call, if `step` only lists it.
    pub call: Option<String>,
    /// What it rests on.
    pub basis: Basis,
    /// Whether it deserves a look.
    pub is_risky: bool,
    /// The step that read the text which seems to have caused it.
    pub cause: Option<u64>,
}
