//! VCR.py's cassettes. Each interaction becomes an exchange as the gateway records one, so that it can be replayed.

use std::collections::BTreeSet;
use std::io::Read;

use anyhow::{Context, Result, ensure};
use http::HeaderMap;
use serde_json::Value;
use url::Url;
use verbatim_egress::credentials::{in_request, is_kept};
use verbatim_egress::scrub::{Credential, Scrubber};
use verbatim_egress::{begin_masked, record_masks};
use verbatim_format::http::{Head, Headers, encode_headers, header};
use verbatim_format::text::without_bom;
use verbatim_format::{Answer, Call, Code, Declaration, FactKind, Op, Origin, Role, StepText, Writer};
use verbatim_inspect::view::MAX_PARSED;
use verbatim_providers::{Ending, api_of_path, decode_content, parse_json, read_reply};

use super::formats::{Document, Format, Layout, MAX_DOCUMENT};
use super::{Counts, yaml};

pub const FORMAT: Format = Format {
    name: "vcr",
    description: "a VCR.py cassette",
    api: None,
    recognises: |line, record| {
        line.starts_with(b"interactions:")
            || line.starts_with(b"\"interactions\"")
            || record.get("interactions").is_some()
    },
    layout: Layout::Document {
        syntax: "UTF-8 YAML or JSON, with `interactions`",
        parse: |file| Ok(Box::new(Cassette::read(file)?)),
    },
};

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
        let values = values.iter().filter_map(yaml::bytes_of).filter(|value| !value.contains(&b'\n'));
        headers.extend(values.map(|value| (name.to_ascii_lowercase(), value)));
    }
    headers
}

/// The headers that are kept, and the body with its encoding undone, so that it can be scrubbed and searched.
fn message_of(message: &Value, body: &Value) -> Option<(Headers, Vec<u8>)> {
    let mut headers = headers_of(message);
    let body = yaml::bytes_of(body)?;
    headers.retain(|(name, _)| is_kept(name));
    // Some clients hand VCR.py a decoded body under a header that still names the encoding.
    let plain = match str::from_utf8(&body) {
        Ok(_) => body,
        Err(_) => match decode_content(&header(&headers, "content-encoding"), &body, MAX_PARSED as usize) {
            Ok(plain) => plain.into_owned(),
            Err(_) => return Some((headers, body)),
        },
    };
    headers.retain(|(name, _)| name != "content-encoding");
    Some((headers, plain))
}

impl Interaction {
    fn of(recorded: &Value) -> Option<Self> {
        let request = &recorded["request"];
        let response = &recorded["response"];
        let mut url = Url::parse(request["uri"].as_str()?).ok()?;
        url.set_username("").and(url.set_password(None)).ok()?;
        let method = request["method"].as_str()?.to_ascii_uppercase().parse::<http::Method>().ok()?;
        // The second form is what older releases wrote for httpx.
        let status = response["status"].get("code").or(response.get("status_code"))?.as_u64()?;
        let body = response["body"].get("string").or(response.get("content"))?;
        let (response_headers, response) = message_of(response, body)?;
        let (headers, request) = message_of(request, &request["body"])?;
        let head = Head {
            status: status.try_into().ok().filter(|status| (100..1000).contains(status))?,
            headers: response_headers,
        };
        Some(Self { target: format!("{method} {url}"), headers, request, head, response })
    }
}

fn time_of(recorded: &Value) -> Option<i64> {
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
        if let Some(Value::Object(headers)) = recorded.pointer_mut(side) {
            headers.retain(|name, _| is_kept(&name.to_ascii_lowercase()));
        }
    }
    recorded
}

impl Cassette {
    fn read(file: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        let length = file.take(MAX_DOCUMENT + 1).read_to_end(&mut bytes).context("cannot read the cassette")?;
        ensure!(length as u64 <= MAX_DOCUMENT, "the cassette grew larger than 1 GiB while it was read");
        let text = without_bom(str::from_utf8(&bytes).context("the cassette is not UTF-8 text")?);
        let top = if text.trim_start().starts_with('{') {
            parse_json(text.as_bytes()).context("the cassette is not valid JSON")?
        } else {
            yaml::parse(text).context("the cassette is not valid YAML")?
        };
        let mut top = if let Value::Object(top) = top { top } else { Default::default() };
        let Some(Value::Array(interactions)) = top.shift_remove("interactions") else {
            anyhow::bail!("the cassette has no list of `interactions`");
        };
        let version = top.shift_remove("version").unwrap_or(1.into());
        ensure!(version == 1, "the cassette has version {version}, and only version 1 is known");
        Ok(Self { interactions, others: top.into_iter().collect() })
    }
}

impl Document for Cassette {
    /// The only times in a cassette are the servers' `Date` headers.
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
            let Some(Interaction { target, headers, request, head, response }) = Interaction::of(&recorded) else {
                let kept = without_credentials(recorded).to_string();
                counts.keep(writer, component, "interaction", &scrubber.scrub(kept.as_bytes()))?;
                continue;
            };
            let headers = encode_headers(headers.iter().map(|(name, value)| (name.as_str(), &value[..])));
            let scrubber = scrubber.for_path(&target);
            let call = Call { op: Op::Exchange, target: target.as_bytes(), detail: &headers[..], data: &request[..] };
            let step = begin_masked(writer, None, component, &call, &scrubber)?;
            let encoded_head = head.encode();
            let masked_head = scrubber.for_error(head.status >= 400).mask(&encoded_head);
            writer.fact(step, FactKind::Head, &masked_head.bytes)?;
            record_masks(writer, step, StepText::ResponseHead, &masked_head.spans)?;
            let mut stream = scrubber.stream(&head);
            let response = [stream.push(&response), stream.finish()].concat();
            record_masks(writer, step, StepText::Response, &stream.take_masks())?;
            if !response.is_empty() {
                writer.chunk(step, &response)?;
            }
            writer.finish(step, &outcome(&target, &head, &response).with_http_status(Some(head.status)))?;
        }
        writer.set_clock(at);
        for (name, value) in &self.others {
            counts.keep(writer, component, name, &scrubber.scrub(value.to_string().as_bytes()))?;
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
