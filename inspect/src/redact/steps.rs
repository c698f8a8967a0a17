//! Erasing steps: their own pieces, and their content wherever else it went.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use serde_json::Value;
use verbatim_format::{Body, FactKind, Journal, Kind, Op, ReadError, Step};
use verbatim_providers::{Block, Role, parse_json};

use super::RedactError;
use super::matcher::{Cause, StepContent};
use super::search::Marks;
use crate::view::View;

/// Fields of a protocol, which other messages share with this one.
const ENVELOPE: [&str; 7] = ["jsonrpc", "method", "name", "type", "mimeType", "protocolVersion", "_meta"];

/// The named steps and all that lie beneath them.
fn with_descendants(journal: &Journal, ranges: &[RangeInclusive<u64>]) -> Result<BTreeSet<u64>, RedactError> {
    let count = journal.step_count();
    let mut pending = Vec::new();
    let mut steps = BTreeSet::new();
    for range in ranges {
        if !(1..=count).contains(range.start()) {
            return Err(RedactError::NoStep { step: *range.start(), count });
        }
        pending.extend(*range.start()..=count.min(*range.end()));
    }
    while let Some(step) = pending.pop() {
        if steps.insert(step) {
            pending.extend(journal.children(Some(step)));
        }
    }
    Ok(steps)
}

/// The stretches of a body that it does not copy. What it copies is resent history, which belongs to earlier steps.
pub(super) fn without_copies(journal: &Journal, body: Body) -> Result<Vec<Body>, ReadError> {
    let mut stretches = Vec::new();
    let mut from = 0;
    for (offset, source) in journal.copies(body)?.into_iter().chain([(body.span, Default::default())]) {
        stretches.push(Body { start: body.start + from, span: offset - from });
        from = offset + source.span;
    }
    Ok(stretches)
}

pub(super) fn mark(journal: &Journal, ranges: &[RangeInclusive<u64>]) -> Result<(Marks, StepContent), RedactError> {
    let mut marks = Marks::default();
    let mut content = StepContent::default();
    let mut view = View::new(journal);
    for number in with_descendants(journal, ranges)? {
        let step = journal.step(number)?;
        for body in own_bodies(&view, &step)? {
            for own in without_copies(journal, body)? {
                journal.extents(own)?.iter().for_each(|extent| marks.add(extent, Cause::Step));
            }
        }
        collect_content(&mut view, &step, &mut content)?;
    }
    Ok((marks, content))
}

/// The bodies to erase with a step. A model call keeps its URL, headers and address, because other model calls share
/// those pieces and could not be recognised without the URL.
fn own_bodies(view: &View, step: &Step) -> Result<Vec<Body>, RedactError> {
    let call = &step.intent.call;
    if call.op == Op::Exchange && matches!(view.journal().read(call.target), Err(ReadError::Erased)) {
        return Err(RedactError::ErasedUrl(step.intent.step));
    }
    let is_model_call = view.api(step)?.is_some();
    let labels = [call.target, call.detail].into_iter().filter(|_| !is_model_call);
    let facts = step.facts.iter().filter(|fact| !(is_model_call && fact.kind == FactKind::Address));
    let answer = step.answer().into_iter().flat_map(|answer| [answer.detail, answer.message]);
    let contents = [call.data].into_iter().chain(answer).chain(View::response_parts(step));
    Ok(labels.chain(facts.map(|fact| fact.value)).chain(contents).collect())
}

fn collect_content(view: &mut View, step: &Step, content: &mut StepContent) -> Result<(), ReadError> {
    let op = &step.intent.call.op;
    let outline = view.journal().outline(step.intent.step);
    match view.kind(&outline.ok_or(ReadError::NoStep(step.intent.step))?)? {
        Kind::Model => {
            add_blocks(&view.reply(step)?.reply.blocks, content);
            // What an outside process newly tells the model has no step of its own.
            let news = if *op == Op::Exchange { view.new_messages(step)? } else { None };
            let messages = news.iter().flat_map(|news| &news.messages).filter(|message| message.role != Role::System);
            messages.for_each(|message| add_blocks(&message.blocks, content));
        }
        // An attempt repeats its model step, and a run or a sandbox holds only settings.
        Kind::Exchange | Kind::Run | Kind::Sandbox => (),
        _ if op.meaning().is_routine => (),
        _ => {
            for body in [view.request_body(step)?, view.response_body(step)?] {
                match (op, parse_json(&body)) {
                    (Op::Mcp { .. }, Ok(message)) => add_strings(&message, &ENVELOPE, content),
                    _ => add_text(&body, content),
                }
            }
        }
    }
    Ok(())
}

fn add_blocks(blocks: &[Block], content: &mut StepContent) {
    for block in blocks {
        match block {
            Block::Text(text) => add_text(text.as_bytes(), content),
            Block::ToolCall(call) => add_text(call.arguments.as_bytes(), content),
            Block::ToolResult(result) => add_text(result.content.as_bytes(), content),
            Block::Opaque(item) => {
                add_strings(&parse_json(item.as_bytes()).unwrap_or_default()["item"], &ENVELOPE, content);
            }
        }
    }
}

/// JSON is often written again with other spacing or escapes, so each of its strings is also added alone.
fn add_text(text: &[u8], content: &mut StepContent) {
    content.add(text);
    add_strings(&parse_json(text).unwrap_or_default(), &[], content);
}

fn add_strings(value: &Value, skipped: &[&str], content: &mut StepContent) {
    match value {
        Value::String(text) => content.add(text.as_bytes()),
        Value::Array(items) => items.iter().for_each(|item| add_strings(item, skipped, content)),
        Value::Object(fields) => {
            for (key, field) in fields.iter().filter(|(key, _)| !skipped.contains(&key.as_str())) {
                // These hold the user's own data, whatever its fields are called.
                let is_data = matches!(key.as_str(), "arguments" | "structuredContent" | "input");
                add_strings(field, if is_data { &[] } else { skipped }, content);
            }
        }
        _ => (),
    }
}
