//! The text that enters a conversation at each step, and whose it is.

use verbatim_format::{Kind, Op, Origin, ReadError, Status};
use verbatim_providers::{Block, Role};

use super::agents::{self, Permission};
use super::conversation_index::{Novelty, Section, blocks_of};
use super::description::MAX_LABEL;
use super::mend::ERASED;
use super::reported::outcome_of;
use super::{Branch, View};

/// Text that entered a conversation.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// Where it came from.
    pub source: EntrySource,
    /// The text itself.
    pub text: String,
}

/// Where the text of an [`Entry`] came from.
#[derive(Clone, Debug, PartialEq)]
pub enum EntrySource {
    /// The person wrote it.
    Prompt,
    /// The agent added it: a system prompt, a file of instructions, a reminder.
    Instructions,
    /// It is a subagent's task.
    Delegation,
    /// A tool returned it.
    ToolResult {
        /// The call's own step if it has one, and otherwise the model step that lists it.
        step: u64,
        /// The identifier of the call, as the reply that asked for it has it.
        id: String,
        /// The name of the tool. It is empty if only the result was recorded.
        tool: String,
        /// The arguments as the model wrote them.
        arguments: String,
        /// How the call ended, as the result tells it. It is `Ok` if an erasure hides that.
        outcome: Status,
        /// What the person answered when the agent asked, if the result shows it.
        permission: Option<Permission>,
    },
}

/// An entry, and where listings show it.
pub(super) struct PlacedEntry {
    pub entry: Entry,
    /// It was resent from a part of the conversation that the journal does not have.
    pub is_history: bool,
    /// A `user` step, a tool's step or a reported call shows the same text.
    pub is_shown_elsewhere: bool,
}

fn text_entries(role: Role, text: &str, is_subagent: bool) -> Vec<Entry> {
    let entry = |source, text: &str| Entry { source, text: text.into() };
    let own_source = if is_subagent { EntrySource::Delegation } else { EntrySource::Prompt };
    if role == Role::System {
        return match agents::queued_prompt(text) {
            Some(prompt) => vec![entry(own_source, prompt)],
            None if is_subagent && agents::is_task(text) => vec![entry(own_source, text)],
            None => vec![entry(EntrySource::Instructions, text)],
        };
    }
    let mut split = agents::split_user_text(text);
    // An erasure can join two texts, so what follows it may not be the person's. Nor is an element whose name is cut.
    let mut unsure = None;
    if let Some(erased) = split.own.find(ERASED) {
        let sure = if split.own.starts_with('<') { 0 } else { erased + ERASED.len() };
        unsure = Some(split.own.split_off(sure)).filter(|rest| !rest.is_empty());
    }
    let unsure = unsure.map(|rest| Entry { source: EntrySource::Instructions, text: rest });
    let added = split.added.iter().filter(|note| agents::queued_prompt(note).is_none());
    let own = (!split.own.is_empty()).then(|| entry(own_source, &split.own));
    added.map(|note| entry(EntrySource::Instructions, note)).chain(own).chain(unsure).collect()
}

impl View<'_> {
    /// The text that entered a conversation with the request of a model step. Text that is sent again is left out, and
    /// so is all but the tools' results in a background request.
    pub fn entries(&mut self, step: u64) -> Result<Vec<Entry>, ReadError> {
        Ok(self.placed_entries(step)?.into_iter().map(|placed| placed.entry).collect())
    }

    pub(super) fn placed_entries(&mut self, step: u64) -> Result<Vec<PlacedEntry>, ReadError> {
        let Some(request) = self.request_parts(step)? else { return Ok(Vec::new()) };
        let novelties = self.novelties(step)?;
        let is_subagent = matches!(self.branch(step)?, Branch::Subagent { .. });
        let has_user_steps = self.has_user_steps_for(step)?;
        let blocks = blocks_of(&request);
        let resent = request.resent_calls();
        let mut placed = Vec::new();
        for (position, novelty) in novelties {
            let (section, role, block) = blocks[position];
            let is_history = section == Section::History;
            match (block, novelty) {
                (Block::Text(text), Novelty::Text { has_user_step }) => {
                    for mut entry in text_entries(role, text, is_subagent) {
                        let is_prompt = entry.source == EntrySource::Prompt;
                        // Where the person's words have steps of their own, any others are the harness's.
                        if is_prompt && has_user_steps && !has_user_step {
                            entry.source = EntrySource::Instructions;
                        }
                        placed.push(PlacedEntry { entry, is_history, is_shown_elsewhere: is_prompt && has_user_step });
                    }
                }
                (Block::ToolResult(result), Novelty::Result { call }) => {
                    let (listed_at, asked) = match call {
                        Some(call) => (self.listing_step(call), self.requested_call(call)?),
                        None => (step, resent.get(result.id.as_str()).copied().cloned()),
                    };
                    // A client may invent an id for a call that came with none.
                    let id = asked.as_ref().map_or(&result.id, |call| &call.id).clone();
                    let (tool, arguments) = asked.map(|call| (call.name, call.arguments)).unwrap_or_default();
                    let (outcome, permission) = outcome_of(&arguments, result);
                    let outcome = outcome.unwrap_or(Status::Ok);
                    let source = EntrySource::ToolResult { step: listed_at, id, tool, arguments, outcome, permission };
                    let entry = Entry { source, text: result.content.clone() };
                    let is_shown_elsewhere = call.is_some_and(|call| self.is_listed(call));
                    placed.push(PlacedEntry { entry, is_history, is_shown_elsewhere });
                }
                _ => {}
            }
        }
        Ok(placed)
    }

    /// Whether a step is one that the host or an importer made, in a session where the user has spoken before it.
    fn has_user_steps_for(&mut self, step: u64) -> Result<bool, ReadError> {
        if self.journal.outline(step).is_none_or(|outline| outline.kind != Kind::Model) {
            return Ok(false);
        }
        while self.first_listen.is_none() && self.searched_for_listen < step {
            self.searched_for_listen += 1;
            let number = self.searched_for_listen;
            let is_user = self.journal.outline(number).is_some_and(|outline| outline.kind == Kind::User);
            if is_user && self.journal.step(number)?.intent.call.op == Op::Listen {
                self.first_listen = Some(number);
            }
        }
        Ok(self.first_listen.is_some_and(|first| first < step))
    }

    /// The person's own prompts that first appear at a step: a `user` step, or a model step where prompts have none.
    pub fn prompts(&mut self, step: u64) -> Result<Vec<String>, ReadError> {
        let outline = self.journal.outline(step).ok_or(ReadError::NoStep(step))?;
        match self.kind(&outline)? {
            Kind::User if self.branch(step)? == Branch::Main => {
                let recorded = self.journal.step(step)?;
                let heard = recorded.answer().filter(|_| recorded.intent.call.op == Op::Listen);
                let text =
                    self.journal.read_text(heard.map(|answer| answer.data).unwrap_or_default(), 16 * MAX_LABEL)?;
                let is_typed = self.origin_of(step) == Some(Origin::Confined);
                let prompt = if is_typed { text } else { agents::own_words(&text) };
                Ok(Some(prompt).into_iter().filter(|prompt| !prompt.is_empty()).collect())
            }
            Kind::Model if !self.has_user_steps_for(step)? => {
                let latest = self.placed_entries(step)?.into_iter().filter(|placed| !placed.is_history);
                let prompts = latest.filter(|placed| placed.entry.source == EntrySource::Prompt);
                Ok(prompts.map(|placed| placed.entry.text).collect())
            }
            _ => Ok(Vec::new()),
        }
    }
}
