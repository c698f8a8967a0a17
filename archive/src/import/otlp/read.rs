//! Reads export requests into traces. It also takes protobuf's usual JSON, which some SDKs write in place of OTLP's.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use http::HeaderMap;
use serde_json::{Map, Value, json};
use verbatim_egress::credentials::{in_request, is_credential};
use verbatim_egress::scrub::{CREDENTIAL, Scrubber};
use verbatim_providers::parse_json;

use crate::import::counts::Counts;
use crate::import::row::{items, text};

const HEADER_PREFIXES: [&str; 2] = ["http.request.header.", "http.response.header."];
const URL_ATTRIBUTES: [&str; 3] = ["url.full", "http.url", "http.target"];

/// An event of a span, or a log record.
pub struct Occurrence {
    pub name: String,
    pub attributes: Value,
    pub body: Value,
}

pub struct Span {
    pub id: String,
    pub parent: String,
    pub name: String,
    /// Microseconds since 1970.
    pub began: Option<i64>,
    pub ended: Option<i64>,
    /// An object of plain JSON values.
    pub attributes: Value,
    pub events: Vec<Occurrence>,
    /// The message of a span that failed.
    pub error: Option<String>,
    /// Its position in the trace's `records`.
    pub record: usize,
}

pub struct LogRecord {
    pub span: String,
    pub content: Occurrence,
    pub record: usize,
}

#[derive(Default)]
pub struct Trace {
    pub id: String,
    pub service: Option<String>,
    pub spans: Vec<Span>,
    pub logs: Vec<LogRecord>,
    /// The positions of the records that describe a resource and a scope.
    pub resources: Vec<usize>,
    /// Every record as JSON, in the order of the file.
    pub records: Vec<Vec<u8>>,
    /// The digests of the records, since an exporter that tries again sends the same ones.
    seen: HashSet<blake3::Hash>,
}

impl Trace {
    /// Gives the position of the record, unless the trace has it already.
    fn add(&mut self, record: &[u8]) -> Option<usize> {
        self.seen.insert(blake3::hash(record)).then(|| {
            self.records.push(record.into());
            self.records.len() - 1
        })
    }
}

/// A field under its name in camel case, or in snake case.
fn field<'a>(value: &'a Value, name: &str) -> &'a Value {
    value.get(name).unwrap_or_else(|| {
        let letters = name
            .chars()
            .flat_map(|letter| letter.is_uppercase().then_some('_').into_iter().chain(letter.to_lowercase()));
        &value[letters.collect::<String>()]
    })
}

/// Large integers are written as text.
pub fn integer(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok()).or_else(|| Some(value.as_f64()? as u64))
}

fn time(value: &Value) -> Option<i64> {
    integer(value).filter(|time| *time > 0).map(|nanoseconds| (nanoseconds / 1000) as i64)
}

fn any_value(value: &Value) -> Value {
    match value.as_object().and_then(|fields| fields.iter().next()).map(|(kind, inner)| (&**kind, inner)) {
        Some(("arrayValue" | "array_value", list)) => items(&list["values"]).iter().map(any_value).collect(),
        Some(("kvlistValue" | "kvlist_value", list)) => attributes(&list["values"]),
        Some(("intValue" | "int_value", number)) => text(number).parse::<i64>().map_or(number.clone(), Value::from),
        Some((_, inner)) => inner.clone(),
        None => Value::Null,
    }
}

fn attributes(list: &Value) -> Value {
    let pairs = items(list).iter().map(|pair| (text(&pair["key"]).to_owned(), any_value(&pair["value"])));
    pairs.collect::<Map<_, _>>().into()
}

/// Masks the credentials in the attributes that hold a request's headers and URL. Gives how many attributes had one.
fn mask_credentials(source: &mut Value) -> usize {
    let mut masked = 0;
    for pair in source.get_mut("attributes").and_then(Value::as_array_mut).into_iter().flatten() {
        let key = text(&pair["key"]);
        let value = any_value(&pair["value"]);
        // A header's values are a list.
        let value = text(value.get(0).unwrap_or(&value));
        let replacement = match HEADER_PREFIXES.iter().find_map(|prefix| key.strip_prefix(*prefix)) {
            Some(header) if is_credential(header, value) => CREDENTIAL.to_owned(),
            None if URL_ATTRIBUTES.contains(&key) => {
                let scrubber = Scrubber::of(&in_request(&HeaderMap::new(), value)).for_process(None);
                let url = scrubber.mask_url(value).bytes.into_owned();
                String::from_utf8_lossy(&url).into_owned()
            }
            _ => continue,
        };
        if replacement != value {
            pair["value"] = json!({"stringValue": replacement});
            masked += 1;
        }
    }
    masked
}

fn occurrence(source: &Value) -> Occurrence {
    let attributes = attributes(&source["attributes"]);
    let names = [&source["name"], field(source, "eventName"), &attributes["event.name"]];
    let name = names.into_iter().map(text).find(|name| !name.is_empty()).unwrap_or_default().into();
    Occurrence { name, attributes, body: any_value(&source["body"]) }
}

fn span(source: &Value, record: usize) -> Span {
    let attributes = attributes(&source["attributes"]);
    let status = &source["status"];
    let has_failed =
        status["code"] == 2 || status["code"] == "STATUS_CODE_ERROR" || attributes["error.type"].is_string();
    let message = [&status["message"], &attributes["error.type"]].into_iter().map(text).find(|text| !text.is_empty());
    Span {
        id: text(field(source, "spanId")).into(),
        parent: text(field(source, "parentSpanId")).into(),
        name: text(&source["name"]).into(),
        began: time(field(source, "startTimeUnixNano")),
        ended: time(field(source, "endTimeUnixNano")),
        events: items(&source["events"]).iter().map(occurrence).collect(),
        error: has_failed.then(|| message.unwrap_or("the span failed").into()),
        attributes,
        record,
    }
}

#[derive(Default)]
struct Traces {
    list: Vec<Trace>,
    positions: HashMap<String, usize>,
}

impl Traces {
    fn named(&mut self, id: &str) -> &mut Trace {
        let position = *self.positions.entry(id.into()).or_insert(self.list.len());
        if position == self.list.len() {
            self.list.push(Trace { id: id.into(), ..Trace::default() });
        }
        &mut self.list[position]
    }

    fn add_request(&mut self, request: &Value, rest: &mut Counts) {
        let signals = [
            ("resourceSpans", ["scopeSpans", "instrumentationLibrarySpans"], "spans"),
            ("resourceLogs", ["scopeLogs", "instrumentationLibraryLogs"], "logRecords"),
        ];
        let is_known = signals.iter().any(|(name, ..)| field(request, name).is_array());
        rest.leave_out("requests with neither spans nor logs", usize::from(!is_known));
        for (resources, scopes, signal) in signals {
            for resource in items(field(request, resources)) {
                let service =
                    attributes(&resource["resource"]["attributes"])["service.name"].as_str().map(String::from);
                for scope in scopes.iter().flat_map(|name| items(field(resource, name))) {
                    let name = scope.get("scope").unwrap_or(field(scope, "instrumentationLibrary"));
                    let schemas = [resource, scope].map(|part| field(part, "schemaUrl"));
                    let origin =
                        json!({"resource": resource["resource"], "scope": name, "schemaUrls": schemas}).to_string();
                    let mut described = HashSet::new();
                    for source in items(field(scope, signal)) {
                        let id = text(field(source, "traceId"));
                        let trace = self.named(id);
                        if described.insert(id) {
                            let record = trace.add(origin.as_bytes());
                            trace.resources.extend(record);
                            trace.service = trace.service.take().or(service.clone());
                        }
                        let mut source = source.clone();
                        rest.leave_out("credentials in headers and URLs", mask_credentials(&mut source));
                        match trace.add(source.to_string().as_bytes()) {
                            None => rest.leave_out("exact repeats", 1),
                            Some(record) if signal == "spans" => trace.spans.push(span(&source, record)),
                            Some(record) => {
                                let span = text(field(&source, "spanId")).into();
                                trace.logs.push(LogRecord { span, content: occurrence(&source), record });
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Reads a file that has one request a line, or indented requests one after another.
pub fn traces(file: &str, rest: &mut Counts) -> Result<Vec<Trace>> {
    let mut traces = Traces::default();
    let lines = || file.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
    if lines().next().is_some_and(|line| parse_json(line.as_bytes()).is_ok()) {
        for line in lines() {
            match parse_json(line.as_bytes()) {
                Ok(request) => traces.add_request(&request, rest),
                Err(_) => rest.leave_out("lines that are not JSON", 1),
            }
        }
    } else {
        for request in serde_json::Deserializer::from_str(file).into_iter::<Value>() {
            traces.add_request(&request.context("the trace is not valid JSON")?, rest);
        }
    }
    Ok(traces.list)
}
