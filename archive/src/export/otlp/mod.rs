//! A session as one trace, in OTLP's JSON encoding and with OpenTelemetry's names for generative AI.

mod collector;
mod messages;
mod span;
mod steps;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use verbatim_format::text::inert_json;
use verbatim_format::{Context as SessionContext, Journal, Kind, Report};
use verbatim_inspect::redact::SecretMasker;
use verbatim_inspect::view::{self, View};

use self::span::{Attributes, Span};
use self::steps::Tracer;

pub use self::collector::Collector;

/// A request is sent once it reaches this size, which is well under what collectors accept.
const BATCH_BYTES: usize = 1 << 20;

/// Masks the fields of OTLP that hold text. The others hold numbers, ids and the names of attributes.
fn mask(value: &mut Value, masker: &SecretMasker) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| mask(item, masker)),
        Value::Object(fields) => {
            for (key, field) in fields {
                match (key.as_str(), field) {
                    ("stringValue" | "name" | "message", Value::String(text)) => *text = masker.mask(text).into_owned(),
                    (_, field) => mask(field, masker),
                }
            }
        }
        _ => (),
    }
}

/// Adds who ran the session and where. A command line can hold content, such as a prompt.
fn add_context(resource: &mut Attributes, context: SessionContext, is_full: bool, masker: Option<&SecretMasker>) {
    resource.add("host.name", context.machine);
    resource.add("process.owner", context.user);
    resource.add("process.working_directory", context.folder);
    resource.add("process.command_line", context.command.filter(|_| is_full));
    resource.add("vcs.ref.head.revision", context.commit);
    for (key, value) in context.labels {
        // A label's key is the user's text too, and its value may be a secret only by that name.
        let label = format!("{key}={value}");
        let label = masker.map_or(label.as_str().into(), |masker| masker.mask(&label));
        let (key, value) = label.split_once('=').unwrap_or((&label, ""));
        resource.add(&format!("verbatim.label.{key}"), value);
    }
}

/// Passes export requests to `send`, one line each, and returns the number of spans. Content is left out unless
/// `is_full`.
pub fn trace(
    journal: &Journal,
    report: &Report,
    is_full: bool,
    masker: Option<&SecretMasker>,
    mut send: impl FnMut(String) -> Result<()>,
) -> Result<u64> {
    let start = journal.start().context("it does not begin as a journal does")?;
    let mut resource = Attributes::default();
    resource.add("service.name", &*start.name);
    resource.add("verbatim.verdict", report.verdict.into_str());
    resource.add("verbatim.origin", report.origin.unwrap_or(start.origin).into_str());
    resource.add("verbatim.signer", start.signer.to_string());
    add_context(&mut resource, journal.context(), is_full, masker);
    let masked = |mut value: Value| {
        if let Some(masker) = masker {
            mask(&mut value, masker);
        }
        value
    };
    let resource = masked(json!({"attributes": resource.to_json()}));
    let envelope = |spans: Vec<Value>| {
        let scope = json!({"name": "verbatim", "version": env!("CARGO_PKG_VERSION")});
        inert_json(
            &json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": scope, "spans": spans}]}]}),
        )
    };

    let mut tracer = Tracer::new(View::new(journal), &start, is_full);
    let mut batch = Vec::new();
    let mut bytes = 0;
    let mut count = 0;
    let mut add = |span: Span| {
        if bytes >= BATCH_BYTES {
            send(envelope(std::mem::take(&mut batch)))?;
            bytes = 0;
        }
        let span = masked(span.into_json(start.session));
        bytes += span.to_string().len();
        count += 1;
        batch.push(span);
        anyhow::Ok(())
    };
    add(tracer.session())?;
    for outline in (1..=journal.step_count()).filter_map(|step| journal.outline(step)) {
        if outline.has_children || !(view::is_noise(journal, &outline) || outline.kind == Kind::Unrecognised) {
            tracer.step(outline.step)?.into_iter().try_for_each(&mut add)?;
        }
    }
    send(envelope(batch))?;
    Ok(count)
}
