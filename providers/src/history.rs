//! Repairs a conversation before it is sent. Providers check the history in a request, and refuse much that their own
//! models write. A message that needs no repair is left as it is, so each request still extends the one before it.

use std::collections::{HashMap, HashSet, VecDeque};
use std::mem::take;

use serde::de::IgnoredAny;
use serde_json::Value;
use verbatim_format::Digest;

use crate::request::arguments_object;
use crate::{Api, Block, Message, Opaque, OpaqueKind, Reply, Request, Role, ToolCall, ToolResult, opaque, row};

const MAX_TOOL_NAME: usize = 64;
const EMPTY_MESSAGE: &str = "[The message is empty.]";
const NOT_RUN: &str = "[The call was not run.]";

/// What one API asks of a history, beyond what they all ask.
pub(crate) struct HistoryRules {
    /// Whether it takes this id of a call, which is not empty.
    pub takes_id: fn(id: &str) -> bool,
    /// How the id begins that stands in for one that it does not take.
    pub made_up_id_prefix: &'static str,
    /// Whether system messages are sent apart from the others, and so do not come between them.
    pub sends_system_apart: bool,
    /// Repairs a message of the model. `is_last` says that the model is asked to go on with it.
    pub repair_answer: fn(blocks: &mut Vec<Block>, is_last: bool),
}

/// With five digits it makes nine letters and digits, which is the only form of id that Mistral takes.
pub(crate) const USUAL_ID_PREFIX: &str = "call";

/// The harness's names of the tools that the provider knows by other names.
pub struct RenamedTools(HashMap<String, String>);

impl RenamedTools {
    /// Gives the calls in a reply the names that the harness knows.
    pub fn restore(&self, reply: &mut Reply) {
        for block in &mut reply.blocks {
            if let Block::ToolCall(call) = block
                && let Some(name) = self.0.get(&call.name)
            {
                call.name.clone_from(name);
            }
        }
    }
}

/// Makes a request one that the API takes, with as little change as will do.
pub fn repair_history(api: Api, request: &mut Request) -> RenamedTools {
    let mut renamed = HashMap::new();
    for tool in &mut request.tools {
        let accepted = accepted_name(&tool.name);
        if accepted != tool.name {
            renamed.insert(accepted.clone(), std::mem::replace(&mut tool.name, accepted));
        }
    }
    let rules = &row(api).history;
    if rules.sends_system_apart {
        request.messages.sort_by_key(|message| message.role != Role::System);
    }
    let mut history =
        History { rules, messages: Vec::new(), ids: HashSet::new(), made_up_ids: 0, waiting: HashMap::new() };
    for mut message in take(&mut request.messages) {
        message.blocks.retain(|block| match block {
            Block::Text(text) => !text.trim().is_empty(),
            // The encoder reports a block that was changed.
            Block::Opaque(text) => opaque::unwrap(text).is_none_or(|(origin, _)| origin == api),
            Block::ToolCall(_) | Block::ToolResult(_) => true,
        });
        match message.role {
            Role::System => history.push(Role::System, message.blocks),
            Role::User => history.add_user_message(message.blocks),
            Role::Assistant => history.add_answer(message.blocks),
        }
    }
    request.messages = history.finish();
    RenamedTools(renamed)
}

/// Whether every API takes this character in the name of a tool or the id of a call.
pub(crate) fn is_plain(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-')
}

/// Drops reasoning that nothing follows.
pub(crate) fn drop_trailing_reasoning(blocks: &mut Vec<Block>) {
    while let Some(Block::Opaque(text)) = blocks.last()
        && Opaque::parse(text).is_some_and(|opaque| opaque.kind == OpaqueKind::Reasoning)
    {
        blocks.pop();
    }
}

/// Whether a block is opaque, and what it holds passes `test`.
pub(crate) fn holds(block: &Block, test: fn(&Value) -> bool) -> bool {
    matches!(block, Block::Opaque(text) if opaque::unwrap(text).is_some_and(|(_, item)| test(&item)))
}

/// Drops each opaque block that only annotates the block after it, if that was blank text and so is gone.
pub(crate) fn drop_stray_annotations(
    blocks: &mut Vec<Block>,
    is_annotation: fn(&Value) -> bool,
    can_be_annotated: fn(&Block) -> bool,
) {
    let mut rest = take(blocks).into_iter().peekable();
    while let Some(block) = rest.next() {
        if !holds(&block, is_annotation) || rest.peek().is_some_and(can_be_annotated) {
            blocks.push(block);
        }
    }
}

/// A name that every API takes. Gemini wants a letter or `_` first. The digest keeps different names apart.
fn accepted_name(name: &str) -> String {
    let starts_well = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
    if starts_well && name.len() <= MAX_TOOL_NAME && name.chars().all(is_plain) {
        return name.into();
    }
    let plain = name.replace(|letter| !is_plain(letter), "_");
    format!("_{:.8}_{plain:.54}", Digest::of(name.as_bytes()))
}

struct History {
    rules: &'static HistoryRules,
    messages: Vec<Message>,
    ids: HashSet<String>,
    made_up_ids: usize,
    /// The calls of the latest answer that have no result yet, by the id that the harness gave. Each is the position of
    /// a message, and of the block in it that stands in for the result.
    waiting: HashMap<String, VecDeque<(usize, usize)>>,
}

impl History {
    /// Joins messages of the user or of the model that follow each other, since some servers insist that they take turns.
    fn push(&mut self, role: Role, blocks: Vec<Block>) {
        match self.messages.last_mut() {
            _ if blocks.is_empty() => {}
            Some(last) if last.role == role && role != Role::System => last.blocks.extend(blocks),
            _ => self.messages.push(Message { role, blocks }),
        }
    }

    /// Adds a message of the model, and after it a result for each of its calls, in their order.
    fn add_answer(&mut self, mut blocks: Vec<Block>) {
        if blocks.is_empty() {
            return;
        }
        if self.messages.iter().rfind(|message| message.role != Role::System).is_none() {
            self.add_user_message(Vec::new());
        }
        let mut given_ids = Vec::new();
        let mut results = Vec::new();
        for block in &mut blocks {
            if let Block::ToolCall(call) = block {
                given_ids.push(call.id.clone());
                self.repair_call(call);
                results.push(Block::ToolResult(ToolResult {
                    id: call.id.clone(),
                    content: NOT_RUN.into(),
                    is_error: true,
                }));
            }
        }
        self.push(Role::Assistant, blocks);
        self.waiting = HashMap::new();
        for (position, id) in given_ids.into_iter().enumerate() {
            self.waiting.entry(id).or_default().push_back((self.messages.len(), position));
        }
        self.push(Role::User, results);
    }

    fn repair_call(&mut self, call: &mut ToolCall) {
        while call.id.is_empty() || !(self.rules.takes_id)(&call.id) || !self.ids.insert(call.id.clone()) {
            self.made_up_ids += 1;
            call.id = format!("{}{:05}", self.rules.made_up_id_prefix, self.made_up_ids);
        }
        call.name = accepted_name(&call.name);
        // A valid object keeps its spelling, and so every digit of its numbers.
        if serde_json::from_str::<HashMap<String, IgnoredAny>>(&call.arguments).is_err() {
            call.arguments = Value::Object(arguments_object(&call.arguments)).to_string();
        }
    }

    fn add_user_message(&mut self, blocks: Vec<Block>) {
        let mut rest = Vec::new();
        if blocks.is_empty() {
            rest.push(Block::Text(EMPTY_MESSAGE.into()));
        }
        for block in blocks {
            match block {
                Block::ToolResult(result) => rest.extend(self.add_result(result)),
                other => rest.push(other),
            }
        }
        self.push(Role::User, rest);
    }

    /// Gives a result to the first call of its id that has none. If there is no such call, it is returned as text.
    fn add_result(&mut self, ToolResult { id, mut content, is_error }: ToolResult) -> Option<Block> {
        let Some((message, block)) = self.waiting.get_mut(&id).and_then(VecDeque::pop_front) else {
            return Some(Block::Text(format!("[The result of the tool call {id:?}:]\n{content}")));
        };
        if content.trim().is_empty() {
            content = format!("[The result is blank: {content:?}]");
        }
        if let Block::ToolResult(result) = &mut self.messages[message].blocks[block] {
            result.content = content;
            result.is_error = is_error;
        }
        None
    }

    fn finish(mut self) -> Vec<Message> {
        let mut messages = take(&mut self.messages).into_iter().peekable();
        while let Some(Message { role, mut blocks }) = messages.next() {
            if role == Role::Assistant {
                (self.rules.repair_answer)(&mut blocks, messages.peek().is_none());
            }
            self.push(role, blocks);
        }
        self.messages
    }
}
