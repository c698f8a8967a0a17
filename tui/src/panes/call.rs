//! The Call pane: a call's outcome and the reason for it, then what was sent and what came back.

use verbatim_format::{FactKind, Kind, Op, ReadError, Status, Step};
use verbatim_inspect::view::{Description, Invocation, Sandbox, View, duration, token_counts};
use verbatim_providers::api_of_path;

use super::{conversation, grants};
use crate::document::Document;
use crate::keys::Action;
use crate::state::checks::{Checks, OpenJournal};
use crate::state::labels::outcome_tone;
use crate::styled::{Line, Tone};

pub fn call(open_journal: &OpenJournal, view: &mut View, number: u64, is_raw: bool) -> Result<Document, ReadError> {
    let checks = open_journal.checks();
    let step = open_journal.journal.step(number)?;
    let description = if is_raw { view.describe_briefly(number)? } else { view.describe(number)? };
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
    if let Some(audit) = checks.current_audit().filter(|_| number == 1 && !is_raw) {
        grants::overview(&mut document, audit);
    }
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
    } else {
        request(&mut document, open_journal, view, &step)?;
        response(&mut document, open_journal, view, &step)?;
    }
    Ok(document)
}

fn summary_fields(document: &mut Document, step: &Description, checks: &Checks) {
    if !step.proven {
        let yet = if checks.expects_more() { " yet" } else { "" };
        document.item(
            Line::of(Tone::Bad, "UNPROVEN  "),
            Tone::Bad,
            &format!("no good signature covers all of this step{yet}"),
        );
    }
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
        document.field("inherited", Tone::Warning, "taken from the parent session, and not made again");
    }
    if step.erased {
        document.field("erased", Tone::Warning, "some of its text is gone, and reads [erased]");
    }
}

/// Returns the headings for a call's detail, its data, and its answer's data.
fn body_headings(op: &Op) -> [&'static str; 3] {
    match op {
        Op::Http { .. } | Op::Exchange | Op::Model | Op::Mcp { .. } => ["Request headers", "Request", "Response"],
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
    if !matches!(call.op, Op::Tool | Op::Store(_) | Op::Path) {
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
        _ => "Detail",
    };
    document.body(detail, journal, step.answer().map(|answer| answer.detail).as_slice(), "")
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
            news.messages.iter().for_each(|message| conversation::message(document, message, ""));
        }
        None => request(document, open_journal, view, step)?,
    }
    let answer = view.reply(step)?;
    let reply = &answer.reply;
    if reply.blocks.is_empty() && answer.cut_calls.is_empty() {
        response(document, open_journal, view, step)?;
    } else {
        document.heading("Answer");
        reply.blocks.iter().for_each(|block| conversation::block(document, block, "assistant", ""));
    }
    for call in &answer.cut_calls {
        document.item(Line::of(Tone::Warning, "tool call, cut short  "), Tone::Plain, &call.name);
        document.quote(Tone::Plain, &call.arguments);
    }
    for sub in &description.sub {
        let name = if sub.target.is_empty() { &sub.id } else { &sub.target };
        document.gap();
        let about = format!("{name}: {}", Status::name(sub.outcome));
        document.item(Line::of(Tone::Strong, "Reported by the agent  "), outcome_tone(sub.outcome), &about);
        document.quote(Tone::Plain, sub.result.as_deref().unwrap_or_default());
    }
    document.gap();
    document
        .paragraph(Tone::Faint, &format!("{} shows the whole request and response as recorded.", Action::Raw.key()));
    Ok(())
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
