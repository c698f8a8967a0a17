//! One step in plain terms. Its JSON is what `log --json` prints, so fields are only ever added.

use serde::{Serialize, Serializer};
use verbatim_format::text::shorten;
use verbatim_format::{
    Body, Code, FactKind, FileAction, Kind, Mask, Op, Origin, Outline, ReadError, Status, Step, Trust, http,
};
use verbatim_providers::model_of_path;

use super::{Bodies, Branch, Invocation, ModelOutput, ReportedCall, Time, View, model};

/// Longer targets and messages are cut here; [`Bodies`] has them whole.
pub(super) const MAX_LABEL: u64 = 64 << 10;
const MAX_EXCERPT: u64 = 1024;
const MAX_MASKS_SHOWN: usize = 4;

/// One step, as every listing, screen and export shows it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Description {
    /// The step's number, counted from 1.
    pub step: u64,
    /// The step that it lies beneath.
    pub parent: Option<u64>,
    /// The name of the component that made the call.
    pub component: String,
    /// How that component's steps came to be recorded.
    pub origin: Origin,
    /// The kind of step, as [`View::kind`] gives it.
    pub kind: Kind,
    /// What was done, within the kind: `read`, `GET`, `call`.
    pub action: String,
    /// A path, URL, program, tool, model or `store/key`.
    pub target: String,
    /// How the step ended, or `None` while that is unknown.
    #[serde(serialize_with = "serialize_outcome")]
    pub outcome: Option<Status>,
    /// The kind of failure, if it failed.
    pub code: Option<Code>,
    /// The explanation of a failure.
    pub message: Option<String>,
    /// The HTTP status, or a process's exit status.
    pub status: Option<u64>,
    /// When the call was made.
    pub began: Time,
    /// When the outcome was recorded.
    pub ended: Option<Time>,
    /// The microseconds between the call and its outcome.
    pub duration_us: Option<u64>,
    /// The size of the call's data.
    pub request_bytes: u64,
    /// The size of the answer's data, with all its chunks.
    pub response_bytes: u64,
    /// Good signatures cover all of this step. Whether their key is trusted is part of the journal's verdict.
    pub proven: bool,
    /// Whether a fork took the step over from its parent session.
    pub inherited: bool,
    /// Some of its text was erased, and reads `[erased]`.
    pub erased: bool,
    /// What the host saw while it carried out the step.
    pub facts: Facts,
    /// What the model answered, if this is a model step.
    #[serde(flatten)]
    pub model: Option<ModelOutput>,
    /// How the program was started, if this is a command.
    #[serde(flatten)]
    pub invocation: Option<Invocation>,
    /// The conversation that it belongs to. JSON leaves out the main one.
    #[serde(skip_serializing_if = "Branch::is_main")]
    pub branch: Branch,
    /// The person's own prompts that first appear here.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub prompts: Vec<String>,
    /// The tool calls that the agent only reported.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sub: Vec<ReportedCall>,
    /// The step's bodies, if the caller fills them in from [`View::bodies`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bodies: Option<Bodies>,
    /// The start of what was said, or of a tool's arguments.
    #[serde(skip)]
    pub excerpt: String,
    /// The start of the body that a refused request of an outside process was about to send.
    #[serde(skip)]
    pub unsent: String,
}

/// What the host saw while it carried out a step.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Facts {
    /// The path on the host that the step's path resolved to.
    pub real_path: Option<String>,
    /// The same for the second path of a rename or link.
    pub new_real_path: Option<String>,
    /// Each `ip:port` that was dialled.
    pub addresses: Vec<String>,
    /// The name of each secret that was sent, and where it went.
    pub secrets: Vec<String>,
    /// Where credentials were taken out of the step's text.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub masks: Vec<Mask>,
}

impl Facts {
    /// Lists the masks in one line, if there are any.
    pub fn masks_summary(&self) -> Option<String> {
        let (first, rest) = self.masks.split_at(self.masks.len().min(MAX_MASKS_SHOWN));
        let mut places: Vec<_> = first.iter().map(Mask::to_string).collect();
        places.extend((!rest.is_empty()).then(|| format!("and {} more", rest.len())));
        (!places.is_empty()).then(|| places.join(", "))
    }
}

pub(super) fn serialize_outcome<S: Serializer>(status: &Option<Status>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(Status::name(*status))
}

/// Whether listings hide the step by default. A refusal is never hidden.
pub fn is_noise(journal: &verbatim_format::Journal, outline: &Outline) -> bool {
    let is_good_attempt =
        || outline.kind == Kind::Exchange && outline.status == Some(Status::Ok) && is_attempt(journal, outline.parent);
    !outline.has_children && outline.status != Some(Status::Denied) && (outline.is_routine || is_good_attempt())
}

/// An exchange beneath a model step is one attempt at that call.
fn is_attempt(journal: &verbatim_format::Journal, parent: Option<u64>) -> bool {
    parent.and_then(|parent| journal.outline(parent)).is_some_and(|parent| parent.kind == Kind::Model)
}

impl View<'_> {
    pub(super) fn label(&self, body: Body) -> Result<String, ReadError> {
        self.journal.read_text(body, MAX_LABEL)
    }

    /// The kind as it is shown, which for outside traffic depends on the target.
    pub fn kind(&self, outline: &Outline) -> Result<Kind, ReadError> {
        let target = || self.label(self.journal.step(outline.step)?.intent.call.target);
        Ok(match outline.kind {
            Kind::Exchange if is_attempt(self.journal, outline.parent) => Kind::Exchange,
            Kind::Exchange if model::is_model_call(&target()?) => Kind::Model,
            Kind::Exchange => Kind::Http,
            // A call to `verbatim serve` has the confined call beneath it, which must not count twice.
            Kind::Mcp if outline.has_children && self.has_tool_beneath(outline.step) => Kind::Mcp,
            Kind::Mcp if target()?.split(' ').next() == Some("tools/call") => Kind::Tool,
            kind => kind,
        })
    }

    fn has_tool_beneath(&self, step: u64) -> bool {
        let first = self.journal.children(Some(step)).first().and_then(|first| self.journal.outline(*first));
        first.is_some_and(|first| first.kind == Kind::Tool)
    }

    /// Describes a step in full, which for a model step means parsing its traffic.
    pub fn describe(&mut self, number: u64) -> Result<Description, ReadError> {
        let mut description = self.describe_briefly(number)?;
        description.branch = self.branch(number)?;
        description.prompts = self.prompts(number)?;
        if description.kind != Kind::Model {
            return Ok(description);
        }
        let step = self.journal.step(number)?;
        let answer = self.answer(&step)?;
        if step.intent.call.op == Op::Exchange {
            let asked = self.request_parts(number)?.and_then(|request| request.model.clone());
            let asked = asked.or_else(|| model_of_path(&description.target));
            // A refused request keeps its URL, since that is what was refused.
            let is_refused = description.outcome == Some(Status::Denied);
            if let Some(name) = asked.or_else(|| answer.reply.model.clone()).filter(|_| !is_refused) {
                description.target = name;
            }
            description.sub = self.reported_calls(number)?;
        }
        description.model = Some(ModelOutput::of(&answer));
        description.message = description.message.or(answer.error.clone().filter(|_| !description.erased));
        Ok(description)
    }

    /// Describes a step without parsing model traffic, so it is quick whatever the size of the bodies. It
    /// leaves out the branch and the prompts.
    pub fn describe_briefly(&mut self, number: u64) -> Result<Description, ReadError> {
        let journal = self.journal;
        // The step is read before its outline, so that what a growing journal adds meanwhile is not called proven.
        let step = journal.step(number)?;
        let outline = journal.outline(number).ok_or(ReadError::NoStep(number))?;
        let component = journal.component(outline.component);
        let component = component.ok_or_else(|| ReadError::Malformed(format!("step {number} has no component")))?;
        let call = &step.intent.call;
        let answer = step.answer();
        let kind = self.kind(&outline)?;
        let (action, target) = self.action_and_target(&step, kind)?;
        let start = Time(journal.start().map_or(0, |start| start.time));
        let ended = step.outcome.as_ref().map(|outcome| outcome.at);
        let message = answer.map(|answer| self.label(answer.message)).transpose()?;
        let status = match call.op {
            Op::Exchange | Op::Http { .. } | Op::Response { .. } => answer.and_then(|answer| answer.http_status()),
            Op::Process | Op::Command => answer.and_then(|answer| answer.exit_status()),
            _ => None,
        };
        let said = match call.op {
            Op::Listen => answer.map(|answer| answer.data),
            // A line that is no JSON-RPC message has no method.
            Op::Mcp { .. } if action.is_empty() => Some(call.data),
            Op::Say | Op::Print { .. } | Op::Tool | Op::Process => Some(call.data),
            _ => None,
        };
        let invocation = (call.op == Op::Command).then(|| self.invocation(&step)).transpose()?;
        let prompt = if call.op == Op::Listen { self.prompts(number)?.concat() } else { String::new() };
        let excerpt = match (&call.op, &invocation) {
            (_, Some(invocation)) => shorten(&invocation.line(), MAX_EXCERPT as usize).into(),
            (Op::Mcp { .. }, _) if kind == Kind::Tool && call.data.span <= MAX_LABEL => self.tool_arguments(&step)?,
            (Op::Listen, _) if !prompt.is_empty() => shorten(&prompt, MAX_EXCERPT as usize).into(),
            (Op::Snapshot { .. }, _) => self.snapshot_summary(&step)?,
            (Op::Sandbox, _) => {
                self.sandbox(&step)?.map_or("(its report cannot be read)".into(), |sandbox| sandbox.summary())
            }
            _ => journal.read_text(said.unwrap_or_default(), MAX_EXCERPT)?,
        };
        let is_refused_request =
            call.op == Op::Exchange && answer.is_some_and(|answer| answer.status == Status::Denied);
        let response = step.chunks.iter().map(|chunk| chunk.data).chain(answer.map(|answer| answer.data));
        Ok(Description {
            step: number,
            parent: outline.parent,
            component: component.name,
            origin: component.origin,
            kind,
            action,
            target,
            outcome: answer.map(|answer| answer.status),
            code: answer.and_then(|answer| answer.code.clone()),
            message: message.filter(|message| !message.is_empty()),
            status,
            began: start.after(outline.began),
            ended: ended.map(|at| start.after(at)),
            duration_us: ended.map(|at| at.saturating_sub(outline.began)),
            request_bytes: journal.size(call.data),
            response_bytes: response.map(|body| journal.size(body)).fold(0, u64::saturating_add),
            proven: outline.is_proven,
            inherited: step.intent.inherited,
            erased: self.is_erased(&step)?,
            facts: self.facts(&step)?,
            model: None,
            invocation,
            branch: Branch::Main,
            prompts: Vec::new(),
            sub: Vec::new(),
            bodies: None,
            excerpt,
            unsent: if is_refused_request { self.start_of_request(&step)? } else { String::new() },
        })
    }

    fn start_of_request(&self, step: &Step) -> Result<String, ReadError> {
        let data = step.intent.call.data;
        if data.span > MAX_LABEL {
            return self.journal.read_text(data, MAX_EXCERPT);
        }
        let body = self.request_body(step)?;
        Ok(String::from_utf8_lossy(&body[..body.len().min(MAX_EXCERPT as usize)]).into())
    }

    pub(super) fn action_and_target(&self, step: &Step, kind: Kind) -> Result<(String, String), ReadError> {
        let call = &step.intent.call;
        let target = self.label(call.target)?;
        let action = match &call.op {
            Op::Exchange | Op::Http { .. } => {
                let (method, url) = http::split_target(&target);
                return Ok((if kind == Kind::Model { "call" } else { method }.into(), url.into()));
            }
            Op::Mcp { .. } => {
                let (method, name) = target.split_once(' ').unwrap_or((&target, ""));
                return Ok((if kind == Kind::Tool { "call" } else { method }.into(), name.into()));
            }
            Op::Store(action) if !call.detail.is_empty() => {
                return Ok((action.into_str().into(), format!("{target}/{}", self.label(call.detail)?)));
            }
            Op::File {
                action: action @ (FileAction::Rename { .. } | FileAction::Link { .. } | FileAction::Symlink),
                ..
            } => {
                return Ok((action.into_str().into(), format!("{target} -> {}", self.label(call.detail)?)));
            }
            Op::Path => return Ok((self.label(call.detail)?, target)),
            Op::Print { .. } if !call.detail.is_empty() => return Ok((self.label(call.detail)?, target)),
            Op::Store(action) => action.into_str(),
            Op::File { action, .. } => action.into_str(),
            Op::Approval { gate } => gate.into_str(),
            Op::Run | Op::Process | Op::Command => "run",
            Op::Tool | Op::Model | Op::Import => "call",
            Op::Load => "load",
            Op::ListTools => "list_tools",
            Op::Unrecognised => "keep",
            Op::Sandbox => "contain",
            Op::Snapshot { .. } => "scan",
            Op::Listen => "listen",
            Op::Say => "say",
            Op::Environment => "environment",
            Op::Folders => "folders",
            Op::Print { error: false } => "stdout",
            Op::Print { error: true } => "stderr",
            Op::Clock { wall: true } => "wall",
            Op::Clock { wall: false } => "monotonic",
            Op::Random { .. } => "read",
            Op::Poll { block: true, .. } => "wait",
            Op::Poll { block: false, .. } => "check",
            Op::Response { .. } => "head",
            Op::Receive { .. } => "body",
            Op::Abandon { .. } => "abandon",
            Op::Socket => "open",
            Op::Dns => "resolve",
        };
        Ok((action.into(), target))
    }

    pub(super) fn facts(&self, step: &Step) -> Result<Facts, ReadError> {
        let all = |kind| step.facts(kind).map(|body| self.label(body)).collect::<Result<Vec<_>, _>>();
        let mut masks = Vec::new();
        for fact in step.facts(FactKind::Masks) {
            masks.extend(Mask::decode_all(&self.journal.read_text(fact, fact.span)?).flatten());
        }
        Ok(Facts {
            real_path: all(FactKind::RealPath)?.pop(),
            new_real_path: all(FactKind::NewRealPath)?.pop(),
            addresses: all(FactKind::Address)?,
            secrets: all(FactKind::Secret)?,
            masks,
        })
    }

    fn is_erased(&mut self, step: &Step) -> Result<bool, ReadError> {
        self.has_erasures = self.has_erasures || !self.journal.report(&Trust::of([])).erasures.is_empty();
        if !self.has_erasures {
            return Ok(false);
        }
        for body in super::bodies::whole_bodies(step).chain(step.chunks.iter().map(|chunk| chunk.data)) {
            if self.erased.has_erasure(self.journal, body)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
