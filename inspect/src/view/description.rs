//! One step in plain terms. Its JSON is what `log --json` prints, so fields are only ever added.

use std::fmt;

use serde::{Serialize, Serializer};
use verbatim_format::{
    Body, Code, FactKind, FileAction, Kind, Op, Origin, Outline, ReadError, Status, Step, Trust, http,
};

use super::{Bodies, ModelCall, Sub, View, model};

/// Longer targets and messages are cut here; [`Bodies`] has them whole.
pub(super) const MAX_LABEL: u64 = 64 << 10;

/// Microseconds since the Unix epoch, shown as RFC 3339 in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub i64);

impl Time {
    pub fn after(self, microseconds: u64) -> Self {
        Self(self.0.saturating_add_unsigned(microseconds))
    }

    fn timestamp(self) -> jiff::Timestamp {
        let nearest = if self.0 < 0 { jiff::Timestamp::MIN } else { jiff::Timestamp::MAX };
        jiff::Timestamp::from_microsecond(self.0).unwrap_or(nearest)
    }

    /// `2026-03-01 09:30:00`, in UTC.
    pub fn to_seconds(self) -> String {
        self.timestamp().strftime("%Y-%m-%d %H:%M:%S").to_string()
    }
}

impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:.6}", self.timestamp())
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Description {
    pub step: u64,
    pub parent: Option<u64>,
    pub component: String,
    pub origin: Origin,
    pub kind: Kind,
    /// What was done, within the kind: `read`, `GET`, `call`.
    pub action: String,
    /// A path, URL, tool, model or `store/key`.
    pub target: String,
    /// None while the outcome is unknown.
    #[serde(serialize_with = "serialize_outcome")]
    pub outcome: Option<Status>,
    pub code: Option<Code>,
    pub message: Option<String>,
    /// The HTTP status, or a process's exit status.
    pub status: Option<u64>,
    pub began: Time,
    pub ended: Option<Time>,
    pub duration_us: Option<u64>,
    pub request_bytes: u64,
    pub response_bytes: u64,
    /// Good signatures cover all of this step. Whether their key is trusted is part of the journal's verdict.
    pub proven: bool,
    pub inherited: bool,
    /// Some of its text was erased, and reads `[erased]`.
    pub erased: bool,
    pub facts: Facts,
    #[serde(flatten)]
    pub model: Option<ModelCall>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sub: Vec<Sub>,
    /// Left for the caller to fill from [`View::bodies`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bodies: Option<Bodies>,
    /// The start of what was said, or of a tool's arguments.
    #[serde(skip)]
    pub excerpt: String,
}

/// What the host saw while it carried out a step.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Facts {
    pub real_path: Option<String>,
    pub new_real_path: Option<String>,
    /// Each `ip:port` that was dialled.
    pub addresses: Vec<String>,
    /// The name of each secret that was sent, and where it went.
    pub secrets: Vec<String>,
}

pub(super) fn serialize_outcome<S: Serializer>(status: &Option<Status>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(Status::name(*status))
}

/// Whether listings fold the step away. A refusal is never noise.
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
            Kind::Exchange if model::api_of(&target()?).is_some() => Kind::Model,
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

    pub fn describe(&mut self, number: u64) -> Result<Description, ReadError> {
        let mut description = self.describe_briefly(number)?;
        if description.kind != Kind::Model {
            return Ok(description);
        }
        let step = self.journal.step(number)?;
        let answer = self.reply(&step)?;
        if step.intent.call.op == Op::Exchange {
            let asked = self.news(&step)?.and_then(|news| news.model);
            if let Some(name) = asked.or_else(|| answer.reply.model.clone()) {
                description.target = name;
            }
            description.sub = self.subs(number)?;
        }
        description.message = description.message.or(answer.error.filter(|_| !description.erased));
        description.model = Some(ModelCall::of(&answer.reply));
        Ok(description)
    }

    /// Without what only parsing model traffic can tell: quick, whatever the size of the bodies.
    pub fn describe_briefly(&mut self, number: u64) -> Result<Description, ReadError> {
        let journal = self.journal;
        // Read first, so that what a growing journal adds meanwhile is not called proven.
        let step = journal.step(number)?;
        let outline = journal.outline(number).ok_or(ReadError::NoStep(number))?;
        let party = journal.component(outline.component);
        let party = party.ok_or_else(|| ReadError::Malformed(format!("step {number} has no component")))?;
        let (call, answer, kind) = (&step.intent.call, step.answer(), self.kind(&outline)?);
        let (action, target) = self.action_and_target(&step, kind)?;
        let start = Time(journal.start().map_or(0, |start| start.time));
        let ended = step.outcome.as_ref().map(|outcome| outcome.at);
        let message = answer.map(|answer| self.label(answer.message)).transpose()?;
        let has_status = matches!(call.op, Op::Exchange | Op::Http { .. } | Op::Response { .. } | Op::Process);
        let said = match call.op {
            Op::Listen => answer.map(|answer| answer.data),
            Op::Say | Op::Print { .. } | Op::Tool | Op::Process => Some(call.data),
            _ => None,
        };
        let excerpt = match call.op {
            Op::Mcp { .. } if kind == Kind::Tool && call.data.span <= MAX_LABEL => self.tool_arguments(&step)?,
            _ => journal.read_text(said.unwrap_or_default(), 1024)?,
        };
        let response = step.chunks.iter().map(|chunk| chunk.data).chain(answer.map(|answer| answer.data));
        Ok(Description {
            step: number,
            parent: outline.parent,
            component: party.name,
            origin: party.origin,
            kind,
            action,
            target,
            outcome: answer.map(|answer| answer.status),
            code: answer.and_then(|answer| answer.code.clone()),
            message: message.filter(|message| !message.is_empty()),
            status: answer.filter(|_| has_status).and_then(|answer| answer.http_status()),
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
            sub: Vec::new(),
            bodies: None,
            excerpt,
        })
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
            Op::Store(action) => action.into_str(),
            Op::File { action, .. } => action.into_str(),
            Op::Approval { gate } => gate.into_str(),
            Op::Run | Op::Process => "run",
            Op::Tool | Op::Model => "call",
            Op::Load => "load",
            Op::ListTools => "list_tools",
            Op::Unrecognised => "keep",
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
        Ok(Facts {
            real_path: all(FactKind::RealPath)?.pop(),
            new_real_path: all(FactKind::NewRealPath)?.pop(),
            addresses: all(FactKind::Address)?,
            secrets: all(FactKind::Secret)?,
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
