//! What the model had seen, and answered, by a step.

use verbatim_format::ReadError;
use verbatim_inspect::view::{View, byte_size};
use verbatim_providers::{Block, Message, Opaque, OpaqueKind, Role};

use crate::document::Document;
use crate::state::checks::OpenJournal;
use crate::styled::{Line, Tone};

pub fn conversation(open_journal: &OpenJournal, view: &View, step: u64) -> Result<Document, ReadError> {
    let model_step = open_journal.tree().conversation_step(step).unwrap_or(step);
    let Some(conversation) = view.conversation(model_step)? else {
        return Ok(Document::of(Tone::Faint, "The journal holds no model call."));
    };
    let mut document = Document::default();
    let later = if conversation.step > step { ", which came later" } else { "" };
    document.field("as of", Tone::Plain, &format!("the model call at step {}{later}", conversation.step));
    if !conversation.tools.is_empty() {
        let names: Vec<_> = conversation.tools.iter().map(|tool| tool.name.as_str()).collect();
        document.field("tools", Tone::Plain, &names.join(", "));
    }
    let mut first_new = None;
    let mut first_asked = None;
    for turn in &conversation.turns {
        document.gap();
        first_new = first_new.or(turn.is_new.then(|| document.end()));
        first_asked = first_asked.or((turn.message.role != Role::System).then(|| document.end()));
        message(&mut document, &turn.message, if turn.is_new { "  new" } else { "" });
    }
    for gap in &conversation.gaps {
        document.gap();
        document.field("missing", Tone::Warning, gap);
    }
    // A conversation that came later is read from its start, which lies past the system prompt.
    document.anchor = if conversation.step > step { first_asked } else { first_new }.unwrap_or_default();
    Ok(document)
}

pub fn role_name(role: Role) -> &'static str {
    match role {
        Role::System => "system",
        Role::User => "user",
        Role::Assistant => "assistant",
    }
}

fn message(document: &mut Document, message: &Message, tag: &str) {
    message.blocks.iter().for_each(|each| block(document, each, role_name(message.role), tag));
}

pub fn block(document: &mut Document, block: &Block, role: &str, tag: &str) {
    let mut add = |(name, tone): (&str, Tone), about: &str, text: &str, text_tone| {
        document.item(Line::of(tone, name).and(Tone::Strong, tag).and(Tone::Plain, "  "), Tone::Plain, about);
        document.quote(text_tone, text);
    };
    let usual = |name| (name, Tone::Accent);
    match block {
        Block::Text(text) => add(usual(role), "", text, Tone::Plain),
        Block::ToolCall(call) => add(usual("tool call"), &call.name, &call.arguments, Tone::Plain),
        Block::ToolResult(result) => {
            let name = if result.is_error { ("tool error", Tone::Bad) } else { usual("tool result") };
            add(name, &result.id, &result.content, Tone::Plain);
        }
        Block::Opaque(whole) => {
            let Some(Opaque { kind, text }) = Opaque::parse(whole) else {
                return add(usual(role), "", whole, Tone::Plain);
            };
            match kind {
                OpaqueKind::Reasoning => {
                    add(usual("reasoning"), if text.is_empty() { "not readable" } else { "" }, &text, Tone::Faint);
                }
                OpaqueKind::ProviderTool { name } => {
                    add(("provider's tool, beyond the grants", Tone::Warning), &name, &text, Tone::Plain);
                }
                OpaqueKind::ProviderToolResult => add(usual("provider's tool result"), "", &text, Tone::Plain),
                OpaqueKind::Media { media_type, size } => {
                    let size = size.map(|size| format!(", {}", byte_size(size))).unwrap_or_default();
                    add(usual(role), &format!("{media_type}{size}"), &text, Tone::Plain);
                }
                OpaqueKind::Other { name } => add(usual(role), &name, &text, Tone::Plain),
            }
        }
    }
}
