//! The Call pane: a call's outcome and the reason for it, then what was sent and what came back.

use std::collections::HashSet;

use verbatim_format::{FactKind, Kind, Op, Origin, ReadError, Step};
use verbatim_inspect::view::{Description, Invocation, Sandbox, View, duration, one_line, token_counts};
use verbatim_providers::{Block, Request, api_of_path};

use super::{conversation, grants, reported};
use crate::document::Document;
use crate::keys::Action;
use crate::state::checks::{Checks, OpenJournal};
use crate::state::labels::outcome_tone;
use crate::state::row::{Part, RowId, prompt_rows};
use crate::styled::{Line, Tone};

/// The most findings that are listed at the text which caused them.
const MAX_EFFECTS: usize = 5;

pub fn call(open_journal: &OpenJournal, view: &mut View, row: RowId, is_raw: bool) -> Result<Document, ReadError> {
    let number = row.step;
    let checks = open_journal.checks();
    let step = open_journal.journal.step(number)?;
    let description = if is_raw { view.describe_briefly(number)? } else { view.describe(number)? };
    match row.part {
        Part::Prompt(position) if let Some(text) = prompt_rows(&description).get(position) => {
            return Ok(reported::prompt(&description, text, &checks));
        }
        Part::Call(position) if let Some(call) = description.sub.get(position) => {
            return Ok(reported::call(&description, call, row, &checks));
        }
        _ => {}
    }
    let mut document = Document::default();
    summary_fields(&mut document, &description, &checks);
    if let Some(parent) = open_journal.journal.start().and_then(|start| start.parent).filter(|_| number == 1) {
        let notice = format!(
            "this journal also carries the steps of session {}, with text that the fork did not inherit; \
             `verbatim log JOURNAL --full --all` shows them",
            parent.session
        );
        document.field("parent", Tone::Warning, &notice);
    }
    let is_attempt = description.kind == Kind::Exchange && api_of_path(&description.target).is_some();
    if is_raw {
        raw_bodies(&mut document, open_journal, &step)?;
    } else if let Some(invocation) = &description.invocation {
        command(&mut document, view, &description, invocation)?;
    } else if description.kind == Kind::Sandbox
        && let Some(sandbox) = view.sandbox(&step)?
    {
        sandbox_sections(&mut document, &sandbox);
    } else if !description.unsent.is_empty() {
        let call = &step.intent.call;
        document.body("Was about to send", &open_journal.journal, &[call.data], &view.request_encoding(&step)?)?;
        document.body("Request headers", &open_journal.journal, &[call.detail], "")?;
    } else if description.kind == Kind::Model || is_attempt {
        model_call(&mut document, open_journal, view, &step, &description)?;
        if step.intent.call.op == Op::Model && !step.intent.call.detail.is_empty() {
            unsent_settings(&mut document, open_journal, &step)?;
        }
    } else {
        request(&mut document, open_journal, view, &step)?;
        response(&mut document, open_journal, view, &step)?;
    }
    Ok(document)
}

pub(super) fn unproven_field(document: &mut Document, step: &Description, checks: &Checks) {
    if !step.proven {
        let yet = if checks.expects_more() { " yet" } else { "" };
        document.item(
            Line::of(Tone::Bad, "UNPROVEN  "),
            Tone::Bad,
            &format!("no good signature covers all of this step{yet}"),
        );
    }
}

/// Adds the cause of what a row shows, and the findings whose cause it holds.
pub(super) fn cause_fields(document: &mut Document, checks: &Checks, row: RowId) {
    let Some(findings) = checks.current_findings() else { return };
    document.repeat(|document| {
        if let Some(cause) = findings.cause_of(row) {
            let key = Action::Cause.key();
            let words = format!("{}, read at step {} (heuristic; {key} shows it)", cause.source, cause.source_step);
            document.field("cause", Tone::Warning, &words);
        }
        for cause in findings.causes_from(row).take(MAX_EFFECTS) {
            let words = format!("step {}: {} (heuristic)", cause.step, one_line(&cause.action, 120));
            document.field("led to", Tone::Warning, &words);
            document.link(findings.action_row(cause));
        }
    });
}

fn summary_fields(document: &mut Document, step: &Description, checks: &Checks) {
    unproven_field(document, step, checks);
    let what = match step.kind {
        Kind::Run => &step.component,
        Kind::Tool | Kind::Model | Kind::Process | Kind::Load | Kind::Unrecognised => &step.target,
        Kind::Command | Kind::Snapshot => &step.target,
        Kind::Sandbox => &step.excerpt,
        _ => &format!("{} {}", step.action, step.target),
    };
    document.item(Line::of(Tone::Accent, format!("{:9} ", step.kind.into_str())), Tone::Strong, what);
    let outcome = match (step.outcome, step.duration_us) {
        (None, _) if checks.expects_more() => "none yet".into(),
        (None, _) => "unknown: the journal ends before it, so the call may or may not have happened".into(),
        (_, Some(taken @ 1..)) => format!("{}, after {}", step.result(), duration(taken)),
        _ => step.result(),
    };
    document.field("outcome", if step.proven { outcome_tone(step.outcome) } else { Tone::Plain }, &outcome);
    if let Some(message) = step.explanation() {
        document.field("message", Tone::Plain, message);
    }
    if let Some(audit) = checks.current_audit() {
        grants::this_step(document, audit, step.step);
    }
    cause_fields(document, checks, step.step.into());
    let facts = &step.facts;
    for (label, values) in [
        ("real path", facts.real_path.as_slice()),
        ("new path", facts.new_real_path.as_slice()),
        ("dialled", &facts.addresses),
        ("secret", &facts.secrets),
        ("masked", facts.masks_summary().as_slice()),
    ] {
        values.iter().for_each(|value| document.field(label, Tone::Plain, value));
    }
    if let Some(usage) = step.model.as_ref().and_then(|model| model.usage) {
        document.field("tokens", Tone::Plain, &token_counts(usage));
    }
    let by = format!("{} ({}), {} UTC", step.component, step.origin.into_str(), step.began.to_seconds());
    document.field("by", Tone::Plain, &by);
    if step.inherited {
        document.field("inherited", Tone::Warning, "taken from an earlier journal, and not made again");
    }
    if step.erased {
        document.field("erased", Tone::Warning, "some of its text is gone, and reads [erased]");
    }
}

/// Returns the headings for a call's detail, its data, and its answer's data.
fn body_headings(op: &Op) -> [&'static str; 3] {
    match op {
        Op::Http { .. } | Op::Exchange | Op::Mcp { .. } => ["Request headers", "Request", "Response"],
        Op::Model => ["Settings that the fork's harness gave, which were not sent", "Request", "Response"],
        Op::Tool | Op::Process => ["Called as", "Arguments", "Result"],
        Op::Command => ["Folder", "Arguments", "Result"],
        Op::Sandbox => ["Detail", "Report", "Result"],
        Op::Snapshot { .. } => ["Detail", "Manifest", "Result"],
        Op::Path => ["System call", "Data", "Result"],
        Op::File { .. } => ["Second path", "Written", "Read"],
        Op::Store(_) => ["Key", "Value", "Result"],
        Op::Run => ["Detail", "Settings", "Error"],
        Op::Listen | Op::Say | Op::Print { .. } => ["Detail", "Text", "Text"],
        _ => ["Detail", "Data", "Result"],
    }
}

fn request(document: &mut Document, open_journal: &OpenJournal, view: &View, step: &Step) -> Result<(), ReadError> {
    let call = &step.intent.call;
    let [detail, data, _] = body_headings(&step.intent.call.op);
    if !matches!(call.op, Op::Tool | Op::Store(_) | Op::Path | Op::Print { .. }) {
        document.body(detail, &open_journal.journal, &[call.detail], "")?;
    }
    document.body(data, &open_journal.journal, &[call.data], &view.request_encoding(step)?)
}

fn response(document: &mut Document, open_journal: &OpenJournal, view: &View, step: &Step) -> Result<(), ReadError> {
    let journal = &open_journal.journal;
    let op = &step.intent.call.op;
    document.body("Response head", journal, step.facts(FactKind::Head).last().as_slice(), "")?;
    document.body(body_headings(op)[2], journal, &View::response_parts(step), &view.response_encoding(step)?)?;
    let detail = match op {
        Op::Approval { .. } => "Decided by",
        Op::Response { .. } => "Response headers",
        Op::Http { .. } | Op::Receive { .. } => "Response trailers",
        _ => "Detail",
    };
    let parts = step.answer().map(|answer| answer.detail);
    let add = |document: &mut Document| document.body(detail, journal, parts.as_slice(), "");
    // An import keeps the transcript's own row here, which holds the result again.
    let is_imported = journal.component(step.intent.component).is_some_and(|it| it.origin == Origin::Imported);
    if is_imported { document.repeat(add) } else { add(document) }
}

fn command(
    document: &mut Document,
    view: &mut View,
    step: &Description,
    invocation: &Invocation,
) -> Result<(), ReadError> {
    document.field("in", Tone::Plain, &invocation.cwd);
    let parent = step.parent.map(|parent| view.describe_briefly(parent)).transpose()?;
    if let Some(parent) = parent.filter(|parent| parent.kind == Kind::Command) {
        document.field("parent", Tone::Plain, &format!("step {}: {}", parent.step, parent.target));
        document.link(parent.step);
    }
    let line = invocation.line();
    if !line.is_empty() {
        document.heading("Arguments, as the program asked");
        document.quote(Tone::Plain, &line);
    }
    Ok(())
}

fn sandbox_sections(document: &mut Document, sandbox: &Sandbox) {
    for section in sandbox.sections() {
        document.heading(section.heading);
        section.lines.iter().for_each(|line| document.quote_line("", Tone::Plain, line));
    }
    document.gap();
    document.paragraph(Tone::Faint, &format!("{} shows the report in the kernel's own words.", Action::Raw.key()));
}

fn model_call(
    document: &mut Document,
    open_journal: &OpenJournal,
    view: &mut View,
    step: &Step,
    description: &Description,
) -> Result<(), ReadError> {
    match view.new_messages(step)? {
        Some(news) => {
            document.heading("New since the model's last answer");
            for message in &news.messages {
                for block in &message.blocks {
                    let has_own_row = match block {
                        Block::ToolResult(_) => true,
                        Block::Text(text) => prompt_rows(description).contains(text),
                        Block::ToolCall(_) | Block::Opaque(_) => false,
                    };
                    add_block(document, block, conversation::role_name(message.role), has_own_row);
                }
            }
        }
        None => request(document, open_journal, view, step)?,
    }
    let answer = view.answer(step)?;
    let reply = &answer.reply;
    if reply.blocks.is_empty() && answer.cut_calls.is_empty() {
        response(document, open_journal, view, step)?;
    } else {
        document.heading("Answer");
        let reported: HashSet<_> = description.sub.iter().map(|sub| &sub.id).collect();
        for block in &reply.blocks {
            add_block(
                document,
                block,
                "assistant",
                matches!(block, Block::ToolCall(call) if reported.contains(&call.id)),
            );
        }
    }
    for call in &answer.cut_calls {
        document.item(Line::of(Tone::Warning, "tool call, cut short  "), Tone::Plain, &call.name);
        document.quote(Tone::Plain, &call.arguments);
    }
    document.gap();
    document
        .paragraph(Tone::Faint, &format!("{} shows the whole request and response as recorded.", Action::Raw.key()));
    Ok(())
}

/// Shows the settings that a fork's harness gave for an inherited model call. The raw view has the tools in full.
fn unsent_settings(document: &mut Document, open_journal: &OpenJournal, step: &Step) -> Result<(), ReadError> {
    let call = &step.intent.call;
    let [heading, ..] = body_headings(&call.op);
    let Ok(settings) = serde_json::from_slice::<Request>(&open_journal.journal.read_marked(call.detail)?) else {
        return document.body(heading, &open_journal.journal, &[call.detail], "");
    };
    document.heading(heading);
    for message in &settings.messages {
        for block in &message.blocks {
            add_block(document, block, conversation::role_name(message.role), false);
        }
    }
    let tools: Vec<_> = settings.tools.iter().map(|tool| tool.name.as_str()).collect();
    document.field("options", Tone::Plain, &settings.options);
    document.field("tools", Tone::Plain, &tools.join(", "));
    Ok(())
}

fn add_block(document: &mut Document, block: &Block, role: &str, has_own_row: bool) {
    let add = |document: &mut Document| conversation::block(document, block, role, "");
    if has_own_row { document.repeat(add) } else { add(document) }
}

fn raw_bodies(document: &mut Document, open_journal: &OpenJournal, step: &Step) -> Result<(), ReadError> {
    let journal = &open_journal.journal;
    let call = &step.intent.call;
    let [detail, data, result] = body_headings(&call.op);
    document.field("operation", Tone::Plain, &serde_json::to_string(&call.op).unwrap_or_default());
    if let Some(answer) = step.answer() {
        if !answer.numbers.is_empty() {
            document.field("numbers", Tone::Plain, &answer.numbers.to_string());
        }
        answer.fuel.iter().for_each(|fuel| document.field("fuel", Tone::Plain, &fuel.to_string()));
    }
    for (name, body) in [("Target", call.target), (detail, call.detail), (data, call.data)] {
        document.raw_body(name, journal, &[body])?;
    }
    for fact in &step.facts {
        let name = match fact.kind {
            FactKind::RealPath => "Real path",
            FactKind::NewRealPath => "New real path",
            FactKind::Address => "Address",
            FactKind::Secret => "Secret",
            FactKind::Head => "Response head",
            FactKind::Masks => "Masks",
        };
        document.raw_body(name, journal, &[fact.value])?;
    }
    document.raw_body("Response detail", journal, step.answer().map(|answer| answer.detail).as_slice())?;
    document.raw_body(result, journal, &View::response_parts(step))?;
    document.raw_body("Message", journal, step.answer().map(|answer| answer.message).as_slice())
}
