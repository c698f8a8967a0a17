//! VCR.py's cassettes. Each interaction becomes an exchange as the gateway records one, so that it can be replayed.
//!
//! pydantic-ai keeps JSON bodies parsed. LangChain keeps requests and responses in two lists, and blanks URLs and
//! headers.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use http::HeaderMap;
use serde_json::{Map, Value, json};
use url::Url;
use verbatim_egress::credentials::{in_request, is_kept, is_kept_in_response};
use verbatim_egress::scrub::{Credential, Scrubber};
use verbatim_egress::{begin_masked, record_masks};
use verbatim_format::http::{Head, Headers, encode_headers, header};
use verbatim_format::{Answer, Call, Code, Declaration, FactKind, Op, Origin, Role, StepText, Writer};
use verbatim_inspect::view::MAX_PARSED;
use verbatim_providers::{Ending, api_of_path, decode_content, parse_json, read_reply};

use super::counts::Counts;
use super::formats::{Document, Documents, Format, Layout, NotImportable};
use super::source::GZIP_MAGIC;
use super::yaml;

pub const FORMAT: Format = Format {
    name: "vcr",
    description: "a VCR.py cassette",
    api: None,
    recognises: |line, record| {
        line.starts_with(b"interactions:")
            || line.starts_with(b"\"interactions\"")
            || record.get("interactions").is_some()
            || line == b"requests:"
    },
    layout: Layout::Document(|text| Ok(Documents::one(Cassette::parse(text)?))),
};

/// What LangChain's tests write in place of every URL and of every header's value.
const BLANKED: &str = "**REDACTED**";

/// The fields that an exchange holds or implies, by where they are in an interaction.
const KNOWN_FIELDS: [(&str, &[&str]); 3] = [
    ("", &["request", "response", "recorded_at"]),
    ("/request", &["method", "uri", "headers", "body", "parsed_body"]),
    ("/response", &["status", "status_code", "http_version", "url", "headers", "body", "content", "parsed_body"]),
];

/// Tells from its name whether a header is kept.
type HeaderFilter = fn(&str) -> bool;

struct Cassette {
    interactions: Vec<Value>,
    /// Whatever else is at the top, such as `metadata`.
    others: Vec<(String, Value)>,
}

struct Interaction {
    target: String,
    headers: Headers,
    request: Vec<u8>,
    head: Head,
    response: Vec<u8>,
}

/// A header has a list of values, or in old cassettes one.
fn headers_of(message: &Value) -> Headers {
    let mut headers = Headers::new();
    for (name, values) in message["headers"].as_object().into_iter().flatten() {
        let values = values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice);
        let values = values
            .iter()
            .filter_map(yaml::bytes_of)
            .filter(|value| !value.contains(&b'\n') && value != BLANKED.as_bytes());
        headers.extend(values.map(|value| (name.to_ascii_lowercase(), value)));
    }
    headers
}

/// The bytes of a request's or response's body, wherever the serialiser put them.
fn body_of(message: &Value) -> Option<Vec<u8>> {
    let body = &message["body"];
    match (&message["parsed_body"], body["type"].as_str()) {
        (Value::Null, Some("json")) => Some(body["content"].to_string().into()),
        (Value::Null, Some("text" | "none")) => yaml::bytes_of(&body["content"]),
        (Value::Null, Some("binary")) => hex::decode(yaml::bytes_of(&body["content"])?).ok(),
        // Older releases wrote `content` for httpx.
        (Value::Null, _) => yaml::bytes_of(body.get("string").or(message.get("content")).unwrap_or(body)),
        (parsed, _) => Some(parsed.to_string().into()),
    }
}

/// A stand-in for a blanked URL, whose path is that of the API that the response is in.
fn stand_in_url(response: &[u8]) -> String {
    let start = String::from_utf8_lossy(&response[..response.len().min(1024)]).replace(' ', "");
    let marks = [
        (r#""object":"chat.completion"#, "v1/chat/completions"),
        (r#""object":"response""#, "v1/responses"),
        (r#""type":"message"#, "v1/messages"),
    ];
    let path = marks.iter().find(|(mark, _)| start.contains(mark)).map_or("", |(_, path)| path);
    format!("https://redacted.invalid/{path}")
}

/// Gives a message whose headers were blanked the content type that its body shows.
fn restore_content_type(message: &Value, headers: &mut Headers, body: &[u8]) {
    let mut recorded = message["headers"].as_object().into_iter().flatten();
    if recorded.any(|(name, _)| name.eq_ignore_ascii_case("content-type")) && header(headers, "content-type").is_empty()
    {
        let is_stream = body.starts_with(b"data:") || body.starts_with(b"event:");
        let kind =
            if is_stream { Some("text/event-stream") } else { body.starts_with(b"{").then_some("application/json") };
        headers.extend(kind.map(|kind| ("content-type".into(), kind.into())));
    }
}

/// Tells which headers of an interaction's response are kept. A model's reply has only those that the gateway records.
fn response_filter(recorded: &Value) -> HeaderFilter {
    let uri = recorded["request"]["uri"].as_str().unwrap_or_default();
    if uri == BLANKED || api_of_path(uri).is_some() { is_kept } else { is_kept_in_response }
}

/// The headers that are kept, and the body with its encoding undone, so that it can be scrubbed and searched.
fn message_of(message: &Value, keeps: HeaderFilter) -> Option<(Headers, Vec<u8>)> {
    let mut headers = headers_of(message);
    let body = body_of(message)?;
    headers.retain(|(name, _)| keeps(name));
    let mut encoding = header(&headers, "content-encoding").to_string();
    let mut names = message["headers"].as_object().into_iter().flat_map(Map::keys);
    if encoding.is_empty()
        && body.starts_with(GZIP_MAGIC)
        && names.any(|name| name.eq_ignore_ascii_case("content-encoding"))
    {
        encoding = "gzip".into();
    }
    // Some clients hand VCR.py a decoded body under a header that still names the encoding.
    let plain = match str::from_utf8(&body) {
        Ok(_) => body,
        Err(_) => match decode_content(&encoding, &body, MAX_PARSED as usize) {
            Ok(plain) => plain.into_owned(),
            Err(_) => return Some((headers, body)),
        },
    };
    if !encoding.is_empty() {
        headers.retain(|(name, _)| name != "content-length");
    }
    headers.retain(|(name, _)| name != "content-encoding");
    restore_content_type(message, &mut headers, &plain);
    Some((headers, plain))
}

impl Interaction {
    fn of(recorded: &Value) -> Option<Self> {
        let request = &recorded["request"];
        let response = &recorded["response"];
        let method = request["method"].as_str()?.to_ascii_uppercase().parse::<http::Method>().ok()?;
        let status = [&response["status"]["code"], &response["status"], &response["status_code"]];
        let status = status.into_iter().find_map(Value::as_u64)?;
        let (response_headers, response) = message_of(response, response_filter(recorded))?;
        let uri = request["uri"].as_str()?;
        let mut url = Url::parse(&if uri == BLANKED { stand_in_url(&response) } else { uri.into() }).ok()?;
        url.set_username("").and(url.set_password(None)).ok()?;
        let (headers, request) = message_of(request, is_kept)?;
        let head = Head {
            status: status.try_into().ok().filter(|status| (100..1000).contains(status))?,
            headers: response_headers,
        };
        Some(Self { target: format!("{method} {url}"), headers, request, head, response })
    }
}

fn time_of(recorded: &Value) -> Option<i64> {
    if let Some(Ok(time)) = recorded["recorded_at"].as_str().map(str::parse::<jiff::Timestamp>) {
        return Some(time.as_microsecond());
    }
    let date = httpdate::parse_http_date(&header(&headers_of(&recorded["response"]), "date")).ok()?;
    Some(jiff::Timestamp::try_from(date).ok()?.as_microsecond())
}

fn credentials_of(recorded: &Value) -> Vec<Credential> {
    let valid = |(name, value): (String, Vec<u8>)| Some((name.parse().ok()?, value.try_into().ok()?));
    let headers: HeaderMap = headers_of(&recorded["request"]).into_iter().take(1000).filter_map(valid).collect();
    let url = recorded["request"]["uri"].as_str().unwrap_or_default();
    in_request(&headers, url)
}

/// An interaction that is not understood is kept whole, except for the headers that may hold credentials.
fn without_credentials(mut recorded: Value) -> Value {
    for side in ["/request/headers", "/response/headers"] {
        match recorded.pointer_mut(side) {
            Some(Value::Object(headers)) => headers.retain(|name, _| is_kept(&name.to_ascii_lowercase())),
            Some(Value::Array(headers)) => headers.clear(),
            _ => {}
        }
    }
    recorded
}

/// The fields of an interaction that its exchange has no place for, by their paths.
fn other_fields(recorded: &Value) -> Map<String, Value> {
    let mut others = Map::new();
    for (place, known) in KNOWN_FIELDS {
        let fields = recorded.pointer(place).and_then(Value::as_object).into_iter().flatten();
        let fields = fields.filter(|(name, value)| !known.contains(&name.as_str()) && !value.is_null());
        others.extend(fields.map(|(name, value)| (format!("{place}/{name}"), value.clone())));
    }
    others
}

fn dropped_headers(recorded: &Value, keeps_in_response: HeaderFilter) -> usize {
    let dropped =
        |side: &str, keeps: HeaderFilter| headers_of(&recorded[side]).iter().filter(|(name, _)| !keeps(name)).count();
    // Headers in a list are not understood, so none of them is kept.
    let listed = ["request", "response"].into_iter().filter_map(|side| recorded[side]["headers"].as_array());
    listed.map(Vec::len).sum::<usize>() + dropped("request", is_kept) + dropped("response", keeps_in_response)
}

impl Cassette {
    fn parse(text: &str) -> Result<Self> {
        let top = if text.trim_start().starts_with('{') {
            parse_json(text.as_bytes()).context("the cassette is not valid JSON")?
        } else {
            let parsed = yaml::parse(text);
            // Other files have these keys further in, as Kubernetes' manifests have `requests`.
            let is_top_key = |line: &str| line.starts_with("interactions:") || line.starts_with("requests:");
            ensure!(parsed.is_ok() || text.split(['\n', '\r']).any(is_top_key), NotImportable::Unknown);
            parsed.context("the cassette is not valid YAML")?
        };
        let mut top = if let Value::Object(top) = top { top } else { Default::default() };
        let unlike = |cause: &str| NotImportable::Unlike(cause.into());
        let interactions = match top.shift_remove("interactions") {
            Some(Value::Array(interactions)) => interactions,
            _ => match (top.shift_remove("requests"), top.shift_remove("responses")) {
                (Some(Value::Array(requests)), Some(Value::Array(responses))) => {
                    ensure!(
                        requests.len() == responses.len(),
                        "the cassette's `requests` and `responses` differ in number"
                    );
                    let pairs = requests.into_iter().zip(responses);
                    pairs.map(|(request, response)| json!({"request": request, "response": response})).collect()
                }
                _ => bail!(unlike("it has no list of `interactions`, as a cassette does")),
            },
        };
        let version = top.shift_remove("version").unwrap_or(1.into());
        ensure!(version == 1, unlike(&format!("the cassette has version {version}, and only version 1 is known")));
        ensure!(
            interactions.is_empty() || interactions.iter().any(|recorded| recorded["request"]["uri"].is_string()),
            unlike("none of its requests has a `uri`, as those of a VCR.py cassette do")
        );
        Ok(Self { interactions, others: top.into_iter().collect() })
    }
}

impl Document for Cassette {
    /// In most cassettes, the only times are the servers' `Date` headers.
    fn time(&self) -> Option<i64> {
        self.interactions.iter().filter_map(time_of).min()
    }

    fn write(self: Box<Self>, writer: &Writer) -> Result<Counts> {
        let credentials: BTreeSet<_> = self.interactions.iter().flat_map(credentials_of).collect();
        let scrubber = Scrubber::of(&Vec::from_iter(credentials)).for_process(None);
        let component = writer.declare(Declaration::outside("cassette", Role::Process, Origin::Imported))?;
        let mut counts = Counts { records: (self.interactions.len() + self.others.len()) as u64, ..Counts::default() };
        let mut at = 0;
        for recorded in self.interactions {
            at = time_of(&recorded).map_or(at, |time| time.abs_diff(writer.start().time).max(at));
            writer.set_clock(at);
            let interaction = Interaction::of(&recorded);
            let keeps: HeaderFilter = if interaction.is_some() { response_filter(&recorded) } else { is_kept };
            counts.leave_out("headers that a recording does not keep", dropped_headers(&recorded, keeps));
            let Some(Interaction { target, headers, request, head, response }) = interaction else {
                let kept = without_credentials(recorded).to_string();
                counts.keep(writer, None, component, "interaction", &scrubber.scrub(kept.as_bytes()))?;
                continue;
            };
            let headers = encode_headers(headers.iter().map(|(name, value)| (name.as_str(), &value[..])));
            let scrubber = scrubber.for_path(&target);
            let call = Call { op: Op::Exchange, target: target.as_bytes(), detail: &headers[..], data: &request[..] };
            let step = begin_masked(writer, None, component, &call, &scrubber)?;
            let encoded_head = head.encode();
            let masked_head = scrubber.for_error(head.status >= 400).mask_head(&encoded_head);
            writer.fact(step, FactKind::Head, &masked_head.bytes)?;
            record_masks(writer, step, StepText::ResponseHead, &masked_head.spans)?;
            let mut stream = scrubber.stream(&head);
            let response = [stream.push(&response), stream.finish()].concat();
            record_masks(writer, step, StepText::Response, &stream.take_masks())?;
            if !response.is_empty() {
                writer.chunk(step, &response)?;
            }
            writer.finish(step, &outcome(&target, &head, &response).with_http_status(Some(head.status)))?;
            let others = other_fields(&recorded);
            if !others.is_empty() {
                let kept = Value::Object(others).to_string();
                counts.keep(writer, None, component, "fields of an interaction", &scrubber.scrub(kept.as_bytes()))?;
            }
        }
        writer.set_clock(at);
        for (name, value) in &self.others {
            counts.keep(writer, None, component, name, &scrubber.scrub(value.to_string().as_bytes()))?;
        }
        Ok(counts)
    }
}

fn outcome(target: &str, head: &Head, body: &[u8]) -> Answer {
    let reply =
        api_of_path(target).map(|api| read_reply(api, head.status, &header(&head.headers, "content-type"), body));
    match reply.map(|reply| reply.ending) {
        Some(Ending::Error(message)) => Answer::error(Code::Provider, message),
        Some(Ending::Incomplete) => Answer::incomplete(Code::Unfinished, "the response ended before the answer did"),
        None if head.status >= 400 => Answer::error(Code::Provider, format!("status {}", head.status)),
        Some(Ending::Complete) | None => Answer::default(),
    }
}
