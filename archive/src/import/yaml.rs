//! YAML as PyYAML writes it, read into JSON values. No tag is ever run.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Number, Value, json};
use serde_saphyr::{NonFiniteFloatPolicy, Spanned, Tagged};

/// The one key of the object that stands for bytes.
const BINARY: &str = "!!binary";

/// The one key of the object that stands for a number until its spelling has been checked.
const NUMBER: &str = "!!number";

struct Node(Value);

struct Untagged(Value);

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value: Tagged(Untagged(mut value), tag), defined, .. } = Spanned::deserialize(deserializer)?;
        if let Some(Value::Array(number)) = value.get_mut(NUMBER) {
            number.extend([defined.span().byte_offset().into(), defined.span().byte_len().into()]);
        }
        Ok(Self(if tag.as_deref() == Some("tag:yaml.org,2002:binary") { json!({BINARY: value}) } else { value }))
    }
}

impl<'de> Deserialize<'de> for Untagged {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(JsonVisitor).map(Self)
    }
}

struct JsonVisitor;

macro_rules! numbers {
    ($($visit:ident: $number:ty => $convert:ident),*) => {$(
        fn $visit<E>(self, value: $number) -> Result<Value, E> {
            Ok(json!({NUMBER: [Number::$convert(value)]}))
        }
    )*};
}

impl<'de> Visitor<'de> for JsonVisitor {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("plain data")
    }

    numbers!(
        visit_i64: i64 => from,
        visit_u64: u64 => from,
        visit_i128: i128 => from_i128,
        visit_u128: u128 => from_u128,
        visit_f64: f64 => from_f64
    );

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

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

/// PyYAML writes YAML 1.1, in which `1e5` and `089` are texts that need no quotes. The parser reads 1.2, so a number
/// counts only if it is spelled as PyYAML spells one.
fn settle_numbers(value: &mut Value, text: &str) {
    if let Some([number, offset, length]) = value.get(NUMBER).and_then(Value::as_array).map(Vec::as_slice) {
        let span = offset.as_u64().zip(length.as_u64());
        let spelling = span.and_then(|(offset, length)| text.get(offset as usize..)?.get(..length as usize));
        *value = match spelling {
            Some(spelling) if number.is_null() => spelling.into(),
            Some(spelling) => {
                let has_bare_exponent =
                    spelling.split_once(['e', 'E']).is_some_and(|(_, it)| !it.starts_with(['+', '-']));
                let is_float = spelling.contains('.') && !has_bare_exponent;
                let is_integer = !number.is_f64() && number.to_string().as_str() == spelling;
                if is_float || is_integer { number.clone() } else { spelling.into() }
            }
            None => number.clone(),
        };
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| settle_numbers(item, text)),
        Value::Object(fields) => fields.values_mut().for_each(|field| settle_numbers(field, text)),
        _ => {}
    }
}

pub fn parse(text: &str) -> Result<Value, serde_saphyr::Error> {
    // The usual limits suit settings files. These grow with the text, so that only aliases can exceed them.
    let limit = 2 * text.len() + (1 << 20);
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_events: limit, max_nodes: limit, max_total_scalar_bytes: limit },
        ignore_binary_tag_for_string: true,
        strict_booleans: true,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        // A snippet could show a credential.
        with_snippet: false,
    };
    let Node(mut value) = serde_saphyr::from_str_with_options(text, options)?;
    settle_numbers(&mut value, text);
    Ok(value)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_scalar_is_a_number_only_if_pyyaml_wrote_it_for_one() {
        let text = "é: [4712e905, 12e3, 1.5e3, 089, 0o17, &a 7, *a, -2, 0.5, 1.0e-05, 123456789012345678901234]";
        let expected =
            json!(["4712e905", "12e3", "1.5e3", "089", "0o17", 7, 7, -2, 0.5, 1e-5, "123456789012345678901234"]);
        assert_eq!(parse(text).unwrap()["é"], expected);
    }
}
