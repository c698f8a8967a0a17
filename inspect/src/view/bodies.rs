//! A step's bodies in full, with HTTP's content encoding undone.

use base64::Engine;
use serde::Serialize;
use verbatim_format::frame::MAX_BODY;
use verbatim_format::http::{self, Head};
use verbatim_format::{Body, FactKind, Op, ReadError, Step};
use verbatim_providers::{decode_content, json_text, parse_json};

use super::{MAX_PARSED, View};

/// The bytes of a body, in a form that JSON can hold.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// A body that is UTF-8.
    Text(String),
    /// A body that is not UTF-8, in base64.
    Base64(String),
}

impl Content {
    pub(super) fn of(bytes: Vec<u8>) -> Option<Self> {
        (!bytes.is_empty()).then(|| match String::from_utf8(bytes) {
            Ok(text) => Self::Text(text),
            Err(error) => Self::Base64(base64::engine::general_purpose::STANDARD.encode(error.as_bytes())),
        })
    }
}

/// All the bodies of one step. Empty ones are left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Bodies {
    /// The path, URL or name that the call was about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Content>,
    /// Headers, a second path or a key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_detail: Option<Content>,
    /// The call's data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Content>,
    /// An HTTP response's status and headers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_head: Option<Content>,
    /// What the answer holds besides its data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_detail: Option<Content>,
    /// The answer's data, with all its chunks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<Content>,
    /// The explanation of a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<Content>,
    /// The facts, if the caller fills them in from [`View::all_facts`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub facts: Option<Content>,
}

impl Bodies {
    /// The bodies that are not empty, each with its name in JSON.
    pub fn named(&self) -> impl Iterator<Item = (&'static str, &Content)> {
        let all = [
            ("target", &self.target),
            ("request_detail", &self.request_detail),
            ("request", &self.request),
            ("response_head", &self.response_head),
            ("response_detail", &self.response_detail),
            ("response", &self.response),
            ("message", &self.message),
            ("facts", &self.facts),
        ];
        all.into_iter().filter_map(|(name, content)| Some((name, content.as_ref()?)))
    }
}

/// Every body of a step except its chunks, which are only parts of a body.
pub(super) fn whole_bodies(step: &Step) -> impl Iterator<Item = Body> {
    let call = &step.intent.call;
    let answer = step.answer().into_iter().flat_map(|answer| [answer.message, answer.detail, answer.data]);
    let facts = step.facts.iter().map(|fact| fact.value);
    [call.target, call.detail].into_iter().chain(facts).chain(answer).chain([call.data]).filter(|body| !body.is_empty())
}

/// Bytes that do not decode are shown as they were recorded.
fn decoded(encoding: &str, bytes: Vec<u8>) -> Vec<u8> {
    if encoding.is_empty() {
        return bytes;
    }
    decode_content(encoding, &bytes, MAX_PARSED as usize).map(|plain| plain.into_owned()).unwrap_or(bytes)
}

impl View<'_> {
    /// Reads all the bodies of a step.
    pub fn bodies(&self, number: u64) -> Result<Bodies, ReadError> {
        let step = self.journal.step(number)?;
        let read = |body: Option<Body>| self.journal.read_marked(body.unwrap_or_default()).map(Content::of);
        Ok(Bodies {
            target: read(Some(step.intent.call.target))?,
            request_detail: read(Some(step.intent.call.detail))?,
            request: Content::of(self.request_body(&step)?),
            response_head: read(step.facts(FactKind::Head).last())?,
            response_detail: read(step.answer().map(|answer| answer.detail))?,
            response: Content::of(self.response_body(&step)?),
            message: read(step.answer().map(|answer| answer.message))?,
            facts: None,
        })
    }

    /// Every fact of a step in full, each after its kind, but for the head that [`Self::bodies`] has.
    pub fn all_facts(&self, number: u64) -> Result<Option<Content>, ReadError> {
        let mut facts = self.journal.step(number)?.facts;
        if let Some(head) = facts.iter().rposition(|fact| fact.kind == FactKind::Head) {
            facts.remove(head);
        }
        let mut lines = Vec::new();
        for fact in facts {
            lines.extend(format!("{}: ", serde_json::json!(fact.kind).as_str().unwrap_or_default()).into_bytes());
            lines.extend(self.journal.read_marked(fact.value)?);
            lines.push(b'\n');
        }
        Ok(Content::of(lines))
    }

    /// The status and headers of a step's HTTP response. The status is 0 if none was recorded.
    pub fn head(&self, step: &Step) -> Result<Head, ReadError> {
        let bytes = self.journal.read_marked(step.facts(FactKind::Head).last().unwrap_or_default())?;
        Ok(Head::decode(&bytes).unwrap_or_default())
    }

    /// The content encoding of a step's HTTP request, or an empty string if it has none.
    pub fn request_encoding(&self, step: &Step) -> Result<String, ReadError> {
        if !matches!(step.intent.call.op, Op::Exchange | Op::Http { .. }) {
            return Ok(String::new());
        }
        let headers = http::decode_headers(&self.journal.read_marked(step.intent.call.detail)?);
        Ok(http::header(&headers, "content-encoding").into())
    }

    /// The content encoding of a step's HTTP response, or an empty string if it has none.
    pub fn response_encoding(&self, step: &Step) -> Result<String, ReadError> {
        Ok(http::header(&self.head(step)?.headers, "content-encoding").into())
    }

    /// The call's data, with its content encoding undone.
    pub fn request_body(&self, step: &Step) -> Result<Vec<u8>, ReadError> {
        Ok(decoded(&self.request_encoding(step)?, self.journal.read_marked(step.intent.call.data)?))
    }

    /// The bodies that make up a response: its chunks, and then the answer's data.
    pub fn response_parts(step: &Step) -> Vec<Body> {
        let parts = step.chunks.iter().map(|chunk| chunk.data).chain(step.answer().map(|answer| answer.data));
        parts.filter(|part| !part.is_empty()).collect()
    }

    pub(super) fn response_span(step: &Step) -> u64 {
        Self::response_parts(step).iter().map(|part| part.span).fold(0, u64::saturating_add)
    }

    /// The whole response, with its content encoding undone.
    pub fn response_body(&self, step: &Step) -> Result<Vec<u8>, ReadError> {
        if Self::response_span(step) > MAX_BODY {
            return Err(ReadError::Malformed("a response is longer than 1 GiB".into()));
        }
        let mut bytes = Vec::new();
        for part in Self::response_parts(step) {
            bytes.extend(self.journal.read_marked(part)?);
        }
        Ok(decoded(&self.response_encoding(step)?, bytes))
    }

    /// The JSON arguments of a step of kind `tool`.
    pub fn tool_arguments(&self, step: &Step) -> Result<String, ReadError> {
        let text = self.journal.read_text(step.intent.call.data, self.max_parsed)?;
        Ok(match (&step.intent.call.op, parse_json(text.as_bytes())) {
            (Op::Mcp { .. }, Ok(message)) => message["params"]
                .get("arguments")
                .map_or("{}".into(), |arguments| json_text(arguments, text.as_bytes(), &["params", "arguments"])),
            _ => text,
        })
    }
}
