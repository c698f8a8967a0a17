//! YAML as PyYAML writes it, read into JSON values. No tag is ever run.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Value, json};
use serde_saphyr::Tagged;

/// The one key of the object that stands for bytes.
const BINARY: &str = "!!binary";

struct Node(Value);

struct Untagged(Value);

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Tagged(Untagged(value), tag) = Tagged::deserialize(deserializer)?;
        Ok(Self(if tag.as_deref() == Some("tag:yaml.org,2002:binary") { json!({BINARY: value}) } else { value }))
    }
}

impl<'de> Deserialize<'de> for Untagged {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(JsonVisitor).map(Self)
    }
}

struct JsonVisitor;

macro_rules! scalars {
    ($($visit:ident: $scalar:ty),*) => {$(
        fn $visit<E>(self, value: $scalar) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for JsonVisitor {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("plain data")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).map(|item| item.map(|Node(value)| value)).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let entries = std::iter::from_fn(|| entries.next_entry::<String, Node>().transpose());
        entries.map(|entry| entry.map(|(key, Node(value))| (key, value))).collect()
    }
}

pub fn parse(text: &str) -> Result<Value, serde_saphyr::Error> {
    // The usual limits suit settings files. These grow with the text, so that only aliases can exceed them.
    let limit = 2 * text.len() + (1 << 20);
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_events: limit, max_nodes: limit, max_total_scalar_bytes: limit },
        ignore_binary_tag_for_string: true,
        strict_booleans: true,
        // A snippet could show a credential.
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(text, options).map(|Node(value)| value)
}

/// Text, bytes, or the `BytesIO` or iterator in which a client had them.
pub fn bytes_of(value: &Value) -> Option<Vec<u8>> {
    match value {
        Value::Null => Some(Vec::new()),
        Value::String(text) => Some(text.clone().into()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string().into()),
        Value::Array(parts) => Some(parts.iter().map(bytes_of).collect::<Option<Vec<_>>>()?.concat()),
        Value::Object(_) => match value[BINARY].as_str() {
            Some(text) => BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok(),
            None => bytes_of(value["args"].get(0).or(value["state"].get(0))?),
        },
    }
}
