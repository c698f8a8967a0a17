//! OTLP's JSON differs from protobuf's usual one: ids are hex, and enumerations are numbers.

use serde_json::{Value, json};
use verbatim_format::{Digest, Hex, SessionId};
use verbatim_inspect::view::Time;

const INTERNAL: u8 = 1;
const CLIENT: u8 = 3;
const ERROR: u8 = 2;

#[derive(Default)]
pub struct Attributes(Vec<(String, Value)>);

fn any_value(value: &Value) -> Value {
    match value {
        Value::Bool(value) => json!({"boolValue": value}),
        Value::Number(number) if number.is_f64() => json!({"doubleValue": number}),
        Value::Number(number) => json!({"intValue": number.as_i64().unwrap_or(i64::MAX).to_string()}),
        Value::Array(items) => json!({"arrayValue": {"values": items.iter().map(any_value).collect::<Value>()}}),
        Value::String(text) => json!({"stringValue": text}),
        other => json!({"stringValue": other.to_string()}),
    }
}

impl Attributes {
    /// Null and empty text add nothing.
    pub fn add(&mut self, key: &str, value: impl Into<Value>) {
        self.0.extend(Some((key.to_owned(), value.into())).filter(|(_, value)| !value.is_null() && value != ""));
    }

    pub fn to_json(&self) -> Value {
        self.0.iter().map(|(key, value)| json!({"key": key, "value": any_value(value)})).collect()
    }
}

/// A step, and a position among its reported tool calls counted from 1. Step 0 is the session.
pub type SpanKey = (u64, usize);

#[derive(Default)]
pub struct Span {
    pub key: SpanKey,
    pub parent: Option<u64>,
    pub name: String,
    pub is_client: bool,
    pub began: Time,
    pub ended: Time,
    pub attributes: Attributes,
    /// The error's type and message, if the step failed.
    pub error: Option<(String, String)>,
}

/// A span's id is the same in every export, so that sending a session twice does not make a second trace.
fn id(session: SessionId, (step, position): SpanKey) -> Hex<8> {
    let digest = Digest::of(format!("{session} {step} {position}").as_bytes());
    Hex(*digest.0.first_chunk().expect("a digest is longer than an id"))
}

impl Span {
    pub fn into_json(mut self, session: SessionId) -> Value {
        let nanoseconds = |time: Time| (time.0.max(0) as u64).saturating_mul(1000).to_string();
        let (error, message) = self.error.unzip();
        self.attributes.add("error.type", error);
        json!({
            "traceId": session,
            "spanId": id(session, self.key),
            "parentSpanId": self.parent.map(|step| id(session, (step, 0)).to_string()).unwrap_or_default(),
            "name": self.name,
            "kind": if self.is_client { CLIENT } else { INTERNAL },
            "startTimeUnixNano": nanoseconds(self.began),
            "endTimeUnixNano": nanoseconds(self.ended.max(self.began)),
            "attributes": self.attributes.to_json(),
            "status": message.map_or(json!({}), |message| json!({"code": ERROR, "message": message})),
        })
    }
}
