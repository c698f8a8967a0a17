//! Writes a transcript's rows as steps.
//!
//! Every line is kept once, unchanged: as the `detail` of the outcome of the step that it became, or as an
//! unrecognised step. A model step's request holds only what is new, since a transcript does not say what was resent.

use std::collections::{BTreeMap, HashMap, VecDeque};

use serde::Serialize;
use serde_json::json;
use verbatim_format::{Answer, Call, Code, Declaration, Op, Origin, Role, Status, WriteError, Writer};
use verbatim_providers::{Block, Message, Reply, Request, StopReason, Usage};

use super::Counts;
use super::transcript::{RowContent, TranscriptRow, text_of};

type Result<T = ()> = std::result::Result<T, WriteError>;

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

struct Conversation<'a> {
    writer: &'a Writer,
    component: u32,
    turn: Option<Turn>,
    /// The steps of the calls that have no result yet, by id.
    calls: HashMap<String, VecDeque<u64>>,
    /// The messages for the next model step's request. That step also takes the next three fields.
    unsent: Vec<Message>,
    asked_at: Option<u64>,
    early_usage: Option<Usage>,
    /// The lines that belong to no other step, with their types.
    loose_lines: Vec<(String, Vec<u8>)>,
}

pub struct TranscriptWriter<'a> {
    writer: &'a Writer,
    program: &'static str,
    conversations: BTreeMap<Option<String>, Conversation<'a>>,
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
    pub fn new(writer: &'a Writer, program: &'static str) -> Self {
        Self { writer, program, conversations: BTreeMap::new(), at: 0, latest: 0, counts: Counts::default() }
    }

    pub fn add(&mut self, row: TranscriptRow, time: Option<i64>, line: &[u8]) -> Result {
        let writer = self.writer;
        self.counts.records += 1;
        self.at = time.map_or(self.at, |time| time.saturating_sub(writer.start().time).max(0) as u64);
        self.latest = self.latest.max(self.at);
        writer.set_clock(self.at);
        if !self.conversations.contains_key(&row.subagent) {
            let name = row.subagent.as_ref().map_or(self.program.into(), |id| format!("subagent {id}"));
            let component = writer.declare(Declaration::outside(name.trim_end(), Role::Process, Origin::Imported))?;
            self.conversations.insert(row.subagent.clone(), Conversation::new(writer, component));
        }
        let conversation = self.conversations.get_mut(&row.subagent).expect("it was just added");
        let is_kept = match row.meaning {
            RowContent::Input { message, is_prompt } => conversation.input(message, is_prompt, self.at, line)?,
            RowContent::Output { id, reply, error } => return conversation.output(id, reply, error, self.at, line),
            RowContent::Usage(usage) => conversation.usage(usage, line),
            RowContent::None => return self.counts.keep(writer, conversation.component, &row.kind, line),
        };
        if !is_kept {
            conversation.loose_lines.push((row.kind, line.into()));
        }
        Ok(())
    }

    /// A call with no result stays open: its outcome is unknown.
    pub fn finish(mut self) -> Result<Counts> {
        for conversation in self.conversations.values_mut() {
            if conversation.early_usage.is_some() {
                conversation.begin_turn(None, "", self.at)?;
            }
            conversation.end_turn()?;
            self.writer.set_clock(self.latest);
            for (kind, line) in &conversation.loose_lines {
                self.counts.keep(self.writer, conversation.component, kind, line)?;
            }
        }
        Ok(self.counts)
    }
}

impl<'a> Conversation<'a> {
    fn new(writer: &'a Writer, component: u32) -> Self {
        Self {
            writer,
            component,
            turn: None,
            calls: HashMap::new(),
            unsent: Vec::new(),
            asked_at: None,
            early_usage: None,
            loose_lines: Vec::new(),
        }
    }

    /// Adds a message for the model. Returns whether a step stored the line.
    fn input(&mut self, message: Message, is_prompt: bool, at: u64, line: &[u8]) -> Result<bool> {
        let mut line = Some(line);
        let mut detail = || line.take().unwrap_or_default().to_vec();
        for block in &message.blocks {
            if let Block::ToolResult(result) = block
                && let Some(step) = self.calls.get_mut(&result.id).and_then(VecDeque::pop_front)
            {
                let status = if result.is_error { Status::Error } else { Status::Ok };
                self.writer.finish(step, &Answer { status, detail: detail(), ..Answer::ok(&*result.content) })?;
            }
        }
        let text = text_of(&message);
        if is_prompt && !text.is_empty() {
            let step = self.writer.begin(None, self.component, &Call::new(Op::Listen))?;
            self.writer.finish(step, &Answer { detail: detail(), ..Answer::present(text) })?;
        }
        self.unsent.push(message);
        self.asked_at = Some(at);
        if let Some(turn) = &mut self.turn {
            turn.is_answered = true;
        }
        Ok(line.is_none())
    }

    fn output(&mut self, id: Option<String>, part: Reply, error: Option<String>, at: u64, line: &[u8]) -> Result {
        if !self.turn.as_ref().is_some_and(|turn| turn.id == id && (id.is_some() || !turn.is_answered)) {
            self.begin_turn(id, part.model.as_deref().unwrap_or_default(), at)?;
        }
        self.writer.set_clock(at);
        for call in part.tool_calls() {
            let named = to_json(&json!({"id": call.id, "name": call.name}));
            let intent = Call::new(Op::Tool).target(&*call.name).detail(named).data(&*call.arguments);
            self.calls.entry(call.id.clone()).or_default().push_back(self.writer.begin(
                None,
                self.component,
                &intent,
            )?);
        }
        let turn = self.turn.as_mut().expect("one has begun");
        if part.stop != StopReason::Other {
            turn.reply.stop = part.stop;
        }
        add_usage(&mut turn.reply.usage, part.usage);
        turn.reply.blocks.extend(part.blocks);
        turn.reply.model = part.model.or(turn.reply.model.take());
        turn.error = error.or(turn.error.take());
        turn.lines.push(line.into());
        turn.ended = at;
        Ok(())
    }

    /// Adds token usage to a reply. Returns whether a step stored the line.
    fn usage(&mut self, usage: Usage, line: &[u8]) -> bool {
        let Some(turn) = self.turn.as_mut().filter(|turn| turn.reply.usage.is_none() || !turn.is_answered) else {
            add_usage(&mut self.early_usage, Some(usage));
            return false;
        };
        add_usage(&mut turn.reply.usage, Some(usage));
        turn.lines.push(line.into());
        true
    }

    fn begin_turn(&mut self, id: Option<String>, model: &str, at: u64) -> Result {
        self.end_turn()?;
        self.writer.set_clock(self.asked_at.take().unwrap_or(at).min(at));
        let request = Request { messages: std::mem::take(&mut self.unsent), ..Request::default() };
        let step =
            self.writer.begin(None, self.component, &Call::new(Op::Model).target(model).data(to_json(&request)))?;
        let reply = Reply { usage: self.early_usage.take(), ..Reply::default() };
        let lines = self.loose_lines.drain(..).map(|(_, line)| line).collect();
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
