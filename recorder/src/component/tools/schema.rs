//! WIT types as JSON Schema, and as text.
//!
//! Every schema has one `type` and no alternatives. Google's function declarations refuse anything else, and with it the
//! whole request, and a client of `serve` may pass a schema on in that form.

use serde_json::{Map, Value, json};
use wasmtime::component::Type;

/// JavaScript, and protobuf's JSON values, round larger numbers.
const LARGE_INTEGERS: &str = "Give an integer beyond 2^53 as a string of digits.";

/// Returns the schema of a type, or `None` if JSON cannot hold it.
pub(super) fn of(kind: &Type) -> Option<Value> {
    let integer = |minimum: i64, maximum: i64| json!({"type": "integer", "minimum": minimum, "maximum": maximum});
    Some(match kind {
        Type::Bool => json!({"type": "boolean"}),
        Type::S8 => integer(i8::MIN.into(), i8::MAX.into()),
        Type::U8 => integer(0, u8::MAX.into()),
        Type::S16 => integer(i16::MIN.into(), i16::MAX.into()),
        Type::U16 => integer(0, u16::MAX.into()),
        Type::S32 => integer(i32::MIN.into(), i32::MAX.into()),
        Type::U32 => integer(0, u32::MAX.into()),
        Type::S64 => json!({"type": "integer", "description": LARGE_INTEGERS}),
        Type::U64 => json!({"type": "integer", "minimum": 0, "description": LARGE_INTEGERS}),
        Type::Float32 | Type::Float64 => json!({"type": "number"}),
        Type::Char => json!({"type": "string", "minLength": 1, "maxLength": 1}),
        Type::String => json!({"type": "string"}),
        Type::List(list) => json!({"type": "array", "items": of(&list.ty())?}),
        Type::Record(record) => of_fields(record.fields().map(|field| (field.name, field.ty)))?,
        Type::Tuple(tuple) => {
            let items = tuple.types().map(|kind| of(&kind)).collect::<Option<Vec<_>>>()?;
            if items.iter().all(|item| *item == items[0]) {
                json!({"type": "array", "minItems": items.len(), "maxItems": items.len(), "items": items.first()?})
            } else {
                let names = item_names(items.len());
                object(names.iter().cloned().zip(items).collect(), names.iter().map(String::as_str).collect())
            }
        }
        Type::Variant(variant) => of_cases(variant.cases().map(|case| (case.name, case.ty)))?,
        Type::Enum(names) => json!({"type": "string", "enum": names.names().collect::<Vec<_>>()}),
        Type::Option(option) => {
            let mut schema = of_some(option.ty())?;
            schema["nullable"] = true.into();
            schema
        }
        Type::Result(result) => of_cases([("ok", result.ok()), ("err", result.err())].into_iter())?,
        Type::Flags(flags) => {
            json!({"type": "array", "items": {"type": "string", "enum": flags.names().collect::<Vec<_>>()}})
        }
        _ => return None,
    })
}

/// The keys of a tuple that is given as an object.
pub(super) fn item_names(length: usize) -> Vec<String> {
    (1..=length).map(|number| format!("item{number}")).collect()
}

/// An optional field is one that is not required.
pub(super) fn of_fields<'a>(fields: impl Iterator<Item = (&'a str, Type)>) -> Option<Value> {
    let mut properties = Map::new();
    let mut required = Vec::new();
    for (name, kind) in fields {
        if let Type::Option(option) = kind {
            properties.insert(name.into(), of_some(option.ty())?);
        } else {
            properties.insert(name.into(), of(&kind)?);
            required.push(name);
        }
    }
    Some(object(properties, required))
}

/// The schema of an option that has a value.
fn of_some(kind: Type) -> Option<Value> {
    match kind {
        Type::Option(_) => Some(object(Map::from_iter([("some".into(), of(&kind)?)]), vec!["some"])),
        _ => of(&kind),
    }
}

pub(super) fn object(properties: Map<String, Value>, required: Vec<&str>) -> Value {
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

fn of_cases<'a>(cases: impl Iterator<Item = (&'a str, Option<Type>)>) -> Option<Value> {
    let cases: Vec<_> = cases.collect();
    if cases.iter().all(|(_, payload)| payload.is_none()) {
        return Some(json!({"type": "string", "enum": cases.iter().map(|(name, _)| name).collect::<Vec<_>>()}));
    }
    let mut properties = Map::new();
    for (name, payload) in cases {
        let chosen = || Some(json!({"type": "boolean", "description": "Always true."}));
        properties.insert(name.into(), payload.as_ref().map_or_else(chosen, of)?);
    }
    let mut schema = object(properties, Vec::new());
    schema["description"] = "Give exactly one of these keys.".into();
    Some(schema)
}

/// Components keep no names of types, so named types are spelled out.
pub(super) fn wit_name(kind: &Type) -> String {
    fn joined(parts: impl Iterator<Item = impl Into<String>>) -> String {
        parts.map(Into::into).collect::<Vec<_>>().join(", ")
    }
    let or_blank = |kind: Option<Type>| kind.map_or("_".into(), |kind| wit_name(&kind));
    match kind {
        Type::Float32 => "f32".into(),
        Type::Float64 => "f64".into(),
        Type::List(list) => format!("list<{}>", wit_name(&list.ty())),
        Type::Option(option) => format!("option<{}>", wit_name(&option.ty())),
        Type::Result(result) => format!("result<{}, {}>", or_blank(result.ok()), or_blank(result.err())),
        Type::Tuple(tuple) => format!("tuple<{}>", joined(tuple.types().map(|kind| wit_name(&kind)))),
        Type::Record(record) => {
            let fields = record.fields().map(|field| format!("{}: {}", field.name, wit_name(&field.ty)));
            format!("record {{ {} }}", joined(fields))
        }
        Type::Variant(variant) => {
            let cases = variant.cases().map(|case| match case.ty {
                Some(kind) => format!("{}({})", case.name, wit_name(&kind)),
                None => case.name.into(),
            });
            format!("variant {{ {} }}", joined(cases))
        }
        Type::Enum(names) => format!("enum {{ {} }}", joined(names.names())),
        Type::Flags(flags) => format!("flags {{ {} }}", joined(flags.names())),
        primitive => format!("{primitive:?}").to_lowercase(),
    }
}
