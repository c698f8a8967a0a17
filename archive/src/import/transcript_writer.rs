//! Writes a transcript's rows as steps.
//!
//! Every line is kept once, unchanged: in the `detail` of the outcome of a step, or as an unrecognised step. A model
//! step's request holds only what is new, since few transcripts say what was resent.

use std::collections::{BTreeMap, HashMap, VecDeque};

use serde::Serialize;
use serde_json::json;
use verbatim_format::text::shorten;
use verbatim_format::{
    Answer, Call, Code, ContextKind, Declaration, Gate, Op, Origin, Role, Status, WriteError, Writer,
};
use verbatim_providers::{Message, Reply, Request, StopReason, ToolCall, Usage};

use super::counts::Counts;
use super::row::{CallResult, Event, Row};

type Result<T = ()> = std::result::Result<T, WriteError>;

/// The most letters of a call's arguments that its approval repeats.
const QUESTION_LETTERS: usize = 500;

/// A model step whose reply may continue in later rows.
struct Turn {
    step: u64,
    id: Option<String>,
    reply: Reply,
    error: Option<String>,
    lines: Vec<Vec<u8>>,
    ended: u64,
    /// True once an input has followed the reply.
    is_answered: bool,
}

/// A tool step that has no result yet.
struct OpenCall {
    step: u64,
    question: String,
}

/// A line that waits for the next model step.
struct LooseLine {
    /// Its type, if it must be a step of its own in case no model step follows.
    kind: Option<String>,
    bytes: Vec<u8>,
}

struct Conversation<'a> {
    writer: &'a Writer,
    component: u32,
    /// The tool step that started this subagent.
    parent: Option<u64>,
    turn: Option<Turn>,
    calls: HashMap<String, VecDeque<OpenCall>>,
    /// The messages for the next model step's request. That step also takes the next three fields.
    unsent: Vec<Message>,
    asked_at: Option<u64>,
    early_usage: Option<Usage>,
    loose_lines: Vec<LooseLine>,
}

pub struct TranscriptWriter<'a> {
    writer: &'a Writer,
    program: &'static str,
    /// By the number of the file and the name of the subagent.
    conversations: BTreeMap<(usize, Option<String>), Conversation<'a>>,
    /// The step of the latest call that had each id.
    call_steps: HashMap<String, u64>,
    context: Vec<(ContextKind, String)>,
    /// The time of the last row that had one. Rows can be out of order, so `latest` keeps the greatest.
    at: u64,
    latest: u64,
    counts: Counts,
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("messages are plain data")
}

fn add_usage(total: &mut Option<Usage>, usage: Option<Usage>) {
    if let Some(usage) = usage {
        *total = Some(total.unwrap_or_default().combine(usage, u64::saturating_add));
    }
}

impl<'a> TranscriptWriter<'a> {
    /// `program` names the main conversation.
    pub fn new(writer: &'a Writer, program: &'static str) -> Self {
        Self {
            writer,
            program,
            conversations: BTreeMap::new(),
            call_steps: HashMap::new(),
            context: Vec::new(),
            at: 0,
            latest: 0,
            counts: Counts::default(),
        }
    }

    /// Adds a row of the file with this number. If the row begins a conversation, that goes beneath the call with the
    /// id `started_by`. A record that makes several rows gives its `line` with only one of them.
    pub fn add(&mut self, file: usize, started_by: Option<&str>, row: Row, mut line: Option<&[u8]>) -> Result {
        let writer = self.writer;
        let Row { kind, time, subagent, events } = row;
        self.counts.records += u64::from(line.is_some());
        self.at = time.map_or(self.at, |time| time.saturating_sub(writer.start().time).max(0) as u64);
        self.latest = self.latest.max(self.at);
        let at = self.at;
        writer.set_clock(at);
        let is_main = subagent.is_none();
        let key = (file, subagent);
        if !self.conversations.contains_key(&key) {
            let name = key.1.as_ref().map_or(self.program.into(), |id| format!("subagent {id}"));
            let component = writer.declare(Declaration::outside(name.trim_end(), Role::Process, Origin::Imported))?;
            let parent = started_by.and_then(|call| self.call_steps.get(call)).copied();
            self.conversations.insert(key.clone(), Conversation::new(writer, component, parent));
        }
        let conversation = self.conversations.get_mut(&key).expect("it was just added");
        let mut is_understood = false;
        let mut is_note = false;
        for event in events {
            is_understood |= !matches!(event, Event::Context(..));
            match event {
                Event::Prompt(text) if is_main => conversation.prompt(text, &mut line)?,
                Event::Prompt(_) | Event::Started { .. } => {}
                Event::Input(message) => conversation.input(message, at),
                Event::Output { id, reply, error } => {
                    conversation.continue_turn(id, reply.model.as_deref().unwrap_or_default(), at)?;
                    for call in reply.tool_calls() {
                        self.call_steps.insert(call.id.clone(), conversation.begin_call(None, call)?);
                    }
                    conversation.output(reply, error, at, &mut line);
                }
                Event::Usage(usage) => conversation.usage(usage, &mut line),
                Event::Call { parent, call } => {
                    let parent = parent.and_then(|parent| self.call_steps.get(&parent)).copied();
                    let step = conversation.begin_call(parent, &call)?;
                    self.call_steps.insert(call.id, step);
                }
                Event::Result(result) => conversation.end_call(result, &mut line)?,
                Event::Context(kind, value) if file == 0 && !value.is_empty() => {
                    match self.context.iter_mut().find(|(known, _)| *known == kind) {
                        Some((ContextKind::Cost, earlier)) => *earlier = value,
                        Some(_) => {}
                        None => self.context.push((kind, value)),
                    }
                }
                Event::Context(..) => {}
                Event::Note => is_note = true,
            }
        }
        let Some(line) = line else { return Ok(()) };
        if !is_understood {
            return self.counts.keep(writer, conversation.parent, conversation.component, &kind, line);
        }
        match &mut conversation.turn {
            Some(turn) if is_note && !turn.is_answered => turn.lines.push(line.into()),
            turn => {
                let kind = (!is_note || turn.is_none()).then_some(kind);
                conversation.loose_lines.push(LooseLine { kind, bytes: line.into() });
            }
        }
        Ok(())
    }

    /// A call with no result stays open: its outcome is unknown.
    pub fn finish(mut self) -> Result<Counts> {
        for conversation in self.conversations.values_mut() {
            if conversation.early_usage.is_some() {
                conversation.begin_turn(None, "", self.at)?;
            }
            self.writer.set_clock(self.latest);
            for LooseLine { kind, bytes } in std::mem::take(&mut conversation.loose_lines) {
                match (kind, &mut conversation.turn) {
                    (None, Some(turn)) => turn.lines.push(bytes),
                    (kind, _) => {
                        let kind = kind.unwrap_or_default();
                        self.counts.keep(self.writer, conversation.parent, conversation.component, &kind, &bytes)?;
                    }
                }
            }
            conversation.end_turn()?;
        }
        self.writer.set_clock(self.latest);
        for (kind, value) in self.context {
            self.writer.context(kind, &value)?;
        }
        Ok(self.counts)
    }
}

impl<'a> Conversation<'a> {
    fn new(writer: &'a Writer, component: u32, parent: Option<u64>) -> Self {
        Self {
            writer,
            component,
            parent,
            turn: None,
            calls: HashMap::new(),
            unsent: Vec::new(),
            asked_at: None,
            early_usage: None,
            loose_lines: Vec::new(),
        }
    }

    fn prompt(&self, text: String, line: &mut Option<&[u8]>) -> Result {
        let step = self.writer.begin(self.parent, self.component, &Call::new(Op::Listen))?;
        let detail = line.take().unwrap_or_default().into();
        self.writer.finish(step, &Answer { detail, ..Answer::present(text) }).map(drop)
    }

    fn input(&mut self, message: Message, at: u64) {
        self.unsent.extend(Some(message).filter(|message| !message.blocks.is_empty()));
        self.asked_at = Some(at);
        if let Some(turn) = &mut self.turn {
            turn.is_answered = true;
        }
    }

    fn begin_call(&mut self, parent: Option<u64>, call: &ToolCall) -> Result<u64> {
        let named = to_json(&json!({"id": call.id, "name": call.name}));
        let intent = Call::new(Op::Tool).target(&*call.name).detail(named).data(&*call.arguments);
        let step = self.writer.begin(parent.or(self.parent), self.component, &intent)?;
        let question = format!("{} {}", call.name, shorten(&call.arguments, QUESTION_LETTERS));
        self.calls.entry(call.id.clone()).or_default().push_back(OpenCall { step, question });
        Ok(step)
    }

    /// A result for which no call is open changes nothing.
    fn end_call(&mut self, result: CallResult, line: &mut Option<&[u8]>) -> Result {
        let CallResult { id, status, content, decided_by } = result;
        let Some(OpenCall { step, question }) = self.calls.get_mut(&id).and_then(VecDeque::pop_front) else {
            return Ok(());
        };
        let answer = match (status, &decided_by) {
            (Status::Denied, Some(_)) => Answer::denied(Code::NotApproved, "it was declined"),
            (Status::Denied, None) => Answer::denied(Code::NotApproved, "the agent's own rules refused it"),
            _ => Answer { status, ..Answer::default() },
        };
        if let Some(decided_by) = decided_by {
            let intent = Call::new(Op::Approval { gate: Gate::Call }).target(question);
            let approval = self.writer.begin(Some(step), self.component, &intent)?;
            let decision = if status == Status::Denied { answer.clone() } else { Answer::default() };
            self.writer.finish(approval, &Answer { detail: decided_by.into(), ..decision })?;
        }
        let detail = line.take().unwrap_or_default().into();
        self.writer.finish(step, &Answer { data: content.into(), detail, ..answer }).map(drop)
    }

    /// Begins a model step, unless the open one is the reply with this id.
    fn continue_turn(&mut self, id: Option<String>, model: &str, at: u64) -> Result {
        if !self.turn.as_ref().is_some_and(|turn| turn.id == id && (id.is_some() || !turn.is_answered)) {
            self.begin_turn(id, model, at)?;
        }
        self.writer.set_clock(at);
        Ok(())
    }

    fn output(&mut self, part: Reply, error: Option<String>, at: u64, line: &mut Option<&[u8]>) {
        let turn = self.turn.as_mut().expect("one has begun");
        if part.stop != StopReason::Other {
            turn.reply.stop = part.stop;
        }
        add_usage(&mut turn.reply.usage, part.usage);
        turn.reply.blocks.extend(part.blocks);
        turn.reply.model = part.model.or(turn.reply.model.take());
        turn.error = error.or(turn.error.take());
        turn.lines.extend(line.take().map(Vec::from));
        turn.ended = at;
    }

    fn usage(&mut self, usage: Usage, line: &mut Option<&[u8]>) {
        match self.turn.as_mut().filter(|turn| turn.reply.usage.is_none() || !turn.is_answered) {
            Some(turn) => {
                add_usage(&mut turn.reply.usage, Some(usage));
                turn.lines.extend(line.take().map(Vec::from));
            }
            None => add_usage(&mut self.early_usage, Some(usage)),
        }
    }

    fn begin_turn(&mut self, id: Option<String>, model: &str, at: u64) -> Result {
        self.end_turn()?;
        self.writer.set_clock(self.asked_at.take().unwrap_or(at).min(at));
        let request = Request { messages: std::mem::take(&mut self.unsent), ..Request::default() };
        let intent = Call::new(Op::Model).target(model).data(to_json(&request));
        let step = self.writer.begin(self.parent, self.component, &intent)?;
        let reply = Reply { usage: self.early_usage.take(), ..Reply::default() };
        let lines = self.loose_lines.drain(..).map(|line| line.bytes).collect();
        self.turn = Some(Turn { step, id, reply, error: None, lines, ended: at, is_answered: false });
        Ok(())
    }

    fn end_turn(&mut self) -> Result {
        let Some(Turn { step, reply, error, lines, ended, .. }) = self.turn.take() else { return Ok(()) };
        let answer = error.map_or_else(Answer::default, |message| Answer::error(Code::Provider, message));
        self.writer.set_clock(ended);
        self.writer.finish(step, &Answer { data: to_json(&reply), detail: lines.join(&b'\n'), ..answer }).map(drop)
    }
}
