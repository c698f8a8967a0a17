//! Follows a session's conversations in order, to learn what is new in each request and which branch it is on.

use std::collections::{HashMap, HashSet, VecDeque};

use verbatim_format::{Digest, Kind, Op, ReadError, Step, http};
use verbatim_providers::{Block, Message, Role, ToolCall, parse_json};

use super::agents::{self, RequestTraits, Sender};
use super::calls::{CallIndex, CallKey, Position, digest_of};
use super::mend::ERASED;
use super::model::arguments_value;
use super::requests::RequestParts;
use super::{Branch, View};

/// A harness passes on the person's words in its next request, so only the latest are kept.
const KEPT_USER_TEXTS: usize = 16;

/// The part of a request that a block lies in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Section {
    System,
    History,
    New,
}

/// The blocks that may be new. A block is known by its position here.
pub(super) fn blocks_of(request: &RequestParts) -> Vec<(Section, Role, &Block)> {
    let sections =
        [(Section::System, &request.system), (Section::History, &request.history), (Section::New, &request.new)];
    let messages = sections.into_iter().flat_map(|(section, messages)| messages.iter().map(move |it| (section, it)));
    messages
        .flat_map(|(section, message)| message.blocks.iter().map(move |block| (section, message.role, block)))
        .collect()
}

fn calls_in(messages: &[Message]) -> impl DoubleEndedIterator<Item = &ToolCall> {
    let blocks = messages.iter().flat_map(|message| &message.blocks);
    blocks.filter_map(|block| if let Block::ToolCall(call) = block { Some(call) } else { None })
}

impl RequestParts {
    /// The calls that the request resends, by id.
    pub(super) fn resent_calls(&self) -> HashMap<&str, &ToolCall> {
        calls_in(&self.history).chain(calls_in(&self.answer)).map(|call| (call.id.as_str(), call)).collect()
    }

    fn user_texts(&self) -> Vec<&str> {
        let blocks = self.new.iter().filter(|message| message.role == Role::User).flat_map(|message| &message.blocks);
        blocks.filter_map(|block| if let Block::Text(text) = block { Some(text.as_str()) } else { None }).collect()
    }
}

/// A block that was not sent before.
#[derive(Clone, Copy)]
pub(super) enum Novelty {
    Text {
        has_user_step: bool,
    },
    /// It answers `call`, or else a call that is not in the journal.
    Result {
        call: Option<Position>,
    },
}

#[derive(Default)]
struct IndexedStep {
    branch: Branch,
    novelties: Vec<(usize, Novelty)>,
}

#[derive(Default)]
pub(super) struct ConversationIndex {
    scanned: u64,
    /// Steps whose reply had not come when they were scanned.
    unfinished: Vec<u64>,
    /// How much of the journal was indexed when those were last looked at.
    indexed_bytes: u64,
    steps: HashMap<u64, IndexedStep>,
    pub calls: CallIndex,
    /// The branch of each conversation, by the agent's id for it or else by its first message.
    branches: HashMap<(Digest, bool), Branch>,
    /// The blocks that were sent, both by their content alone and with what came before them.
    sent: HashSet<Digest>,
    user_texts: VecDeque<String>,
}

impl ConversationIndex {
    /// Whether a block is new. After an answer, the person or a tool may well say the same again, so there its place
    /// counts too. Elsewhere, history may have been cut or edited, and only the content counts.
    fn note(&mut self, content: Digest, place: Option<(Digest, usize)>) -> bool {
        let is_new_content = self.sent.insert(content);
        place.map_or(is_new_content, |(before, repeat)| {
            self.sent.insert(digest_of(&[&content.0, &before.0, &repeat.to_le_bytes()]))
        })
    }

    fn find_novelties(&mut self, step: u64, request: &RequestParts, sender: &Sender) -> Vec<(usize, Novelty)> {
        let thread = sender.thread.as_str();
        let mut resent: HashMap<&str, Vec<&ToolCall>> = HashMap::new();
        calls_in(&request.answer).rev().for_each(|call| resent.entry(&call.id).or_default().push(call));
        let mut repeats: HashMap<Digest, usize> = HashMap::new();
        let mut novelties = Vec::new();
        for (position, (section, role, block)) in blocks_of(request).into_iter().enumerate() {
            let content = match block {
                Block::ToolResult(result) => digest_of(&[result.id.as_bytes(), result.content.as_bytes()]),
                Block::Text(text) if section == Section::History && text.contains(ERASED) => continue,
                Block::Text(_) if role == Role::Assistant || sender.is_background => continue,
                Block::Text(text) => Digest::of(text.as_bytes()),
                Block::ToolCall(_) | Block::Opaque(_) => continue,
            };
            let is_placed = section == Section::New && role != Role::System && request.is_intact;
            let before = request.place.before_new.filter(|_| is_placed);
            let place =
                before.map(|before| (before, *repeats.entry(content).and_modify(|count| *count += 1).or_default()));
            let is_new = self.note(content, place);
            let novelty = match block {
                Block::Text(text) if is_new => {
                    let words = agents::own_words(text);
                    Novelty::Text { has_user_step: self.user_texts.iter().any(|heard| heard.contains(&words)) }
                }
                Block::ToolResult(result) if is_new || section == Section::New => {
                    let call =
                        resent.get_mut(result.id.as_str()).filter(|_| section == Section::New).and_then(Vec::pop);
                    let key = CallKey { thread, asked: request.place.answered, id: &result.id, call };
                    match self.calls.answer(&key, (step, position), !is_new) {
                        None if !is_new || self.calls.has_id(&result.id) => continue,
                        call => Novelty::Result { call },
                    }
                }
                _ => continue,
            };
            novelties.push((position, novelty));
        }
        novelties
    }
}

impl View<'_> {
    /// Scans one more step. Returns false if there is none.
    fn scan_next(&mut self) -> Result<bool, ReadError> {
        let number = self.conversations.scanned + 1;
        let Some(outline) = self.journal.outline(number) else { return Ok(false) };
        match self.kind(&outline)? {
            Kind::Model => self.scan_model_call(&self.journal.step(number)?)?,
            Kind::Tool if !self.conversations.calls.states.is_empty() => self.scan_tool(&self.journal.step(number)?)?,
            Kind::User => self.scan_user(&self.journal.step(number)?)?,
            _ => {}
        }
        self.conversations.scanned = number;
        Ok(true)
    }

    /// Scans as far as a step, and then on while `is_needed` holds.
    pub(super) fn scan_to(&mut self, step: u64, is_needed: impl Fn(&CallIndex) -> bool) -> Result<(), ReadError> {
        // In a growing journal, a reply that has come since may hold calls that later results answer.
        if !self.conversations.unfinished.is_empty() && self.conversations.indexed_bytes != self.journal.progress().0 {
            self.conversations.indexed_bytes = self.journal.progress().0;
            for waiting in self.conversations.unfinished.clone() {
                if self.is_answered(&self.journal.step(waiting)?)? {
                    self.conversations = ConversationIndex::default();
                    break;
                }
            }
        }
        while (self.conversations.scanned < step || is_needed(&self.conversations.calls)) && self.scan_next()? {}
        Ok(())
    }

    fn scan_user(&mut self, step: &Step) -> Result<(), ReadError> {
        if step.intent.call.op != Op::Listen {
            return Ok(());
        }
        let heard =
            self.journal.read_text(step.answer().map(|answer| answer.data).unwrap_or_default(), self.max_parsed)?;
        let texts = &mut self.conversations.user_texts;
        texts.push_front(agents::own_words(&heard));
        texts.truncate(KEPT_USER_TEXTS);
        Ok(())
    }

    fn scan_tool(&mut self, step: &Step) -> Result<(), ReadError> {
        let target = self.label(step.intent.call.target)?;
        let function = target.rsplit([' ', '.']).next().unwrap_or_default();
        let named = parse_json(self.label(step.intent.call.detail)?.as_bytes()).unwrap_or_default();
        let arguments = self.tool_arguments(step)?;
        self.conversations.calls.add_own_step(step.intent.step, named["id"].as_str(), function, &arguments);
        Ok(())
    }

    fn scan_model_call(&mut self, step: &Step) -> Result<(), ReadError> {
        let number = step.intent.step;
        let is_reported = step.intent.call.op == Op::Exchange;
        let request = self.request_parts(number)?;
        let sender = if is_reported { self.sender(step, request.as_deref())? } else { Sender::default() };
        let answer = self.answer(step)?;
        let mut indexed = IndexedStep::default();
        if is_reported {
            indexed.branch = self.find_branch(number, request.as_deref(), &sender)?;
        }
        if !self.is_answered(step)? {
            self.conversations.unfinished.push(number);
        }
        let index = &mut self.conversations;
        indexed.novelties = request.iter().flat_map(|request| index.find_novelties(number, request, &sender)).collect();
        index.steps.insert(number, indexed);
        let asked = request.map_or(Digest::of(&number.to_le_bytes()), |request| request.place.asked);
        index.calls.add_reply(number, &sender.thread, asked, &answer.reply.tool_calls(), is_reported);
        Ok(())
    }

    fn sender(&self, step: &Step, request: Option<&RequestParts>) -> Result<Sender, ReadError> {
        let headers = http::decode_headers(&self.journal.read_marked(step.intent.call.detail)?);
        let Some(request) = request else { return Ok(agents::sender(&headers, &RequestTraits::default())) };
        let traits = RequestTraits {
            lacks_tools: !request.has_tools,
            has_stop_sequences: request.has_stop_sequences,
            has_answer: !request.answer.is_empty(),
            system: match request.system.first().and_then(|system| system.blocks.first()) {
                Some(Block::Text(text)) => text,
                _ => "",
            },
            metadata: &request.metadata,
            texts: &request.user_texts(),
        };
        Ok(agents::sender(&headers, &traits))
    }

    /// A conversation is a subagent's if its agent says so, or if it begins with an argument of a call that is under
    /// way.
    fn find_branch(&mut self, step: u64, request: Option<&RequestParts>, sender: &Sender) -> Result<Branch, ReadError> {
        if sender.is_background {
            return Ok(Branch::Background);
        }
        let thread = (!sender.thread.is_empty()).then(|| Digest::of(sender.thread.as_bytes()));
        let Some(conversation) = thread.or(request.and_then(|request| request.place.root)) else {
            return Ok(Branch::Main);
        };
        // A subagent that is forked from its parent has the same first message.
        let conversation = (conversation, sender.subagent.is_some());
        if let Some(branch) = self.conversations.branches.get(&conversation) {
            return Ok(branch.clone());
        }
        let calls = &self.conversations.calls;
        let is_first = request.is_some_and(|request| request.answer.is_empty());
        let may_start =
            |call: &Position| sender.subagent.is_some() || (is_first && calls.states[call].result.is_none());
        let texts = request.map(RequestParts::user_texts).unwrap_or_default().into_iter().rev().map(agents::own_words);
        let mut clues = sender.subagent.clone().into_iter().chain(texts).filter(|clue| !clue.is_empty());
        let started_by = clues.find_map(|clue| calls.with_argument(&clue).filter(may_start));
        let named_by_call = started_by
            .map(|call| self.requested_call(call))
            .transpose()?
            .flatten()
            .map(|call| agents::subagent_name(&arguments_value(&call.arguments)).map_or(call.name, String::from));
        let started_at = started_by.map(|call| self.listing_step(call));
        let name = named_by_call.or(sender.subagent.clone());
        let branch = name.map_or(Branch::Main, |name| Branch::Subagent { name, started_at, first_step: step });
        self.conversations.branches.insert(conversation, branch.clone());
        Ok(branch)
    }

    pub(super) fn branch_of_exchange(&mut self, step: u64) -> Result<Branch, ReadError> {
        self.scan_to(step, |_| false)?;
        Ok(self.conversations.steps.get(&step).map(|indexed| indexed.branch.clone()).unwrap_or_default())
    }

    /// The blocks of a step's request that were not sent before, by their position in [`blocks_of`].
    pub(super) fn novelties(&mut self, step: u64) -> Result<Vec<(usize, Novelty)>, ReadError> {
        self.scan_to(step, |_| false)?;
        Ok(self.conversations.steps.get(&step).map(|indexed| indexed.novelties.clone()).unwrap_or_default())
    }

    pub(super) fn requested_call(&mut self, (step, position): Position) -> Result<Option<ToolCall>, ReadError> {
        let answer = self.answer(&self.journal.step(step)?)?;
        Ok(answer.reply.tool_calls().get(position).copied().cloned())
    }

    /// A call's own step, or else the model step that asked for it.
    pub(super) fn listing_step(&self, call: Position) -> u64 {
        self.conversations.calls.states.get(&call).and_then(|state| state.own_step).unwrap_or(call.0)
    }

    /// Whether listings show a call with its result, as a step or as a reported call.
    pub(super) fn is_listed(&self, call: Position) -> bool {
        self.conversations.calls.states.get(&call).is_some_and(|state| state.is_reported || state.own_step.is_some())
    }
}
