//! What the model had seen, and answered, by a step.

use verbatim_format::{Kind, Origin, Outline, ReadError};
use verbatim_providers::{Message, Role, Tool};

use super::View;

/// The messages that a model had seen and written by some step.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conversation {
    /// The latest model step that it comes from.
    pub step: u64,
    /// The tools that the model was offered.
    pub tools: Vec<Tool>,
    /// The messages, in order.
    pub turns: Vec<Turn>,
    /// For each part that is missing, the reason.
    pub gaps: Vec<String>,
}

/// One message of a conversation.
#[derive(Clone, Debug, PartialEq)]
pub struct Turn {
    /// The message itself.
    pub message: Message,
    /// Whether it came after the model's previous answer.
    pub is_new: bool,
}

impl View<'_> {
    /// The latest model step at or before `number`.
    pub fn model_step_at(&self, number: u64) -> Result<Option<Outline>, ReadError> {
        for outline in (1..=number).rev().filter_map(|step| self.journal.outline(step)) {
            if matches!(outline.kind, Kind::Model | Kind::Exchange) && self.kind(&outline)? == Kind::Model {
                return Ok(Some(outline));
            }
        }
        Ok(None)
    }

    /// The conversation as of step `number`, or `None` if no model was called by then.
    pub fn conversation(&self, number: u64) -> Result<Option<Conversation>, ReadError> {
        let journal = self.journal;
        let Some(last) = self.model_step_at(number)? else { return Ok(None) };
        let is_imported =
            journal.component(last.component).is_some_and(|component| component.origin == Origin::Imported);
        // A transcript's requests hold only what is new, so its conversation is all of them together.
        let first = if is_imported && last.kind == Kind::Model { 1 } else { last.step };
        let is_sibling = |other: &Outline| (other.kind, other.component) == (last.kind, last.component);
        let mut conversation = Conversation { step: last.step, ..Conversation::default() };
        for outline in (first..=last.step).filter_map(|step| journal.outline(step)).filter(is_sibling) {
            let step = journal.step(outline.step)?;
            conversation.turns.iter_mut().rev().take_while(|turn| turn.is_new).for_each(|turn| turn.is_new = false);
            match self.request(&step)? {
                Ok(view) => {
                    let request = view.request;
                    if request.options.contains("\"previous_response_id\":\"") {
                        conversation.gaps.push("the earlier messages were kept at the provider, and not sent".into());
                    }
                    let answered = request.messages.iter().rposition(|message| message.role == Role::Assistant);
                    let turns = request.messages.into_iter().enumerate();
                    conversation.turns.extend(turns.map(|(at, message)| Turn { message, is_new: Some(at) > answered }));
                    conversation.tools = request.tools;
                }
                Err(cause) => conversation.gaps.push(format!("step {}: {cause}", outline.step)),
            }
            let answer = self.reply(&step)?;
            conversation.gaps.extend(answer.error.map(|cause| format!("step {}: {cause}", outline.step)));
            let cut = answer.cut_calls.iter();
            conversation
                .gaps
                .extend(cut.map(|call| format!("step {}: the rest of a call to {}", outline.step, call.name)));
            if !answer.reply.blocks.is_empty() {
                let message = Message { role: Role::Assistant, blocks: answer.reply.blocks };
                conversation.turns.push(Turn { message, is_new: true });
            }
        }
        Ok(Some(conversation))
    }
}
