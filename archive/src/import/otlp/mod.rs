//! OpenTelemetry traces in OTLP's JSON. Each conversation, or each trace that names none, becomes a session.

mod messages;
mod read;
mod session;

use std::collections::HashMap;

use anyhow::{Result, ensure};

use self::session::{Session, operation_of};
use super::counts::Counts;
use super::formats::{Document, Documents, Format, Layout, NotImportable};

pub const FORMAT: Format = Format {
    name: "otlp",
    description: "an OpenTelemetry trace",
    api: None,
    recognises: |line, record| {
        let key = line.strip_prefix(b"{").filter(|_| record.is_null()).unwrap_or(line).trim_ascii_start();
        let is_first = |name: &str| key.starts_with(format!("\"{name}\"").as_bytes());
        ["resourceSpans", "resource_spans", "resourceLogs"]
            .into_iter()
            .any(|name| record[name].is_array() || is_first(name))
    },
    layout: Layout::Document(parse),
};

fn parse(text: &str) -> Result<Documents> {
    let mut rest = Counts::default();
    let mut sessions: Vec<Session> = Vec::new();
    let mut positions = HashMap::new();
    for trace in read::traces(text, &mut rest)? {
        if trace.spans.iter().all(|span| operation_of(span).is_none()) {
            rest.leave_out("spans of traces with no GenAI span", trace.spans.len());
            rest.leave_out("log records of no GenAI trace", trace.logs.len());
            continue;
        }
        let named = trace.spans.iter().filter_map(|span| {
            let id = span.attributes["gen_ai.conversation.id"].as_str().or(span.attributes["session.id"].as_str())?;
            Some((span.began, id))
        });
        let conversation = named.min().map_or(&*trace.id, |(_, id)| id).to_owned();
        let position = *positions.entry(conversation).or_insert(sessions.len());
        if position == sessions.len() {
            sessions.push(Session::default());
        }
        sessions[position].traces.push(trace);
    }
    ensure!(!sessions.is_empty(), NotImportable::Unlike("it is OpenTelemetry data with no GenAI span".into()));
    sessions.sort_by_cached_key(Session::time);
    let sessions = sessions.into_iter().map(|session| Box::new(session) as Box<dyn Document>).collect();
    Ok(Documents { sessions, rest })
}
