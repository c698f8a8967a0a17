//! WIT types as JSON Schema, and as text.

use serde_json::{Map, Value, json};
use wasmtime::component::Type;

/// Returns the schema of a type, or `None` if JSON cannot hold it.
pub(super) fn of(kind: &Type) -> Option<Value> {
    let integer = |minimum: i64, maximum: i64| json!({"type": "integer", "minimum": minimum, "maximum": maximum});
    Some(match kind {
        Type::Bool => json!({"type": "boolean"}),
        Type::S8 => integer(i8::MIN.into(), i8::MAX.into()),
        Type::U8 => integer(0, u8::MAX.into()),
        Type::S16 => integer(i16::MIN.into(), i16::MAX.into()),
        Type::U16 => integer(0, u16::MAX.into()),
        Type::S32 | Type::S64 => json!({"type": "integer"}),
        Type::U32 | Type::U64 => json!({"type": "integer", "minimum": 0}),
        Type::Float32 | Type::Float64 => json!({"type": "number"}),
        Type::Char => json!({"type": "string", "minLength": 1, "maxLength": 1}),
        Type::String => json!({"type": "string"}),
        Type::List(list) => json!({"type": "array", "items": of(&list.ty())?}),
        Type::Record(record) => of_fields(record.fields().map(|field| (field.name, field.ty)))?,
        Type::Tuple(tuple) => {
            let mut items = tuple.types().map(|kind| of(&kind)).collect::<Option<Vec<_>>>()?;
            let length = items.len();
            let in_order = items.clone();
            items.dedup();
            let mut schema = json!({"type": "array", "minItems": length, "maxItems": length});
            // Providers insist on `items`, and not all of them know `prefixItems`.
            if let [only] = &items[..] {
                schema["items"] = only.clone();
            } else {
                schema["prefixItems"] = in_order.into();
                schema["items"] = json!({"anyOf": items});
            }
            schema
        }
        Type::Variant(variant) => of_cases(variant.cases().map(|case| (case.name, case.ty)))?,
        Type::Enum(names) => json!({"type": "string", "enum": names.names().collect::<Vec<_>>()}),
        Type::Option(option) => {
            let some = match option.ty() {
                inner @ Type::Option(_) => of_case("some", Some(inner))?,
                inner => of(&inner)?,
            };
            json!({"anyOf": [some, {"type": "null"}]})
        }
        Type::Result(result) => of_cases([("ok", result.ok()), ("err", result.err())].into_iter())?,
        Type::Flags(flags) => {
            json!({"type": "array", "items": {"type": "string", "enum": flags.names().collect::<Vec<_>>()}})
        }
        _ => return None,
    })
}

pub(super) fn of_fields<'a>(fields: impl Iterator<Item = (&'a str, Type)>) -> Option<Value> {
    let mut properties = Map::new();
    let mut required = Vec::new();
    for (name, kind) in fields {
        properties.insert(name.into(), of(&kind)?);
        if !matches!(kind, Type::Option(_)) {
            required.push(name);
        }
    }
    Some(object(properties, required))
}

fn object(properties: Map<String, Value>, required: Vec<&str>) -> Value {
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

fn of_cases<'a>(cases: impl Iterator<Item = (&'a str, Option<Type>)>) -> Option<Value> {
    Some(json!({"anyOf": cases.map(|(name, payload)| of_case(name, payload)).collect::<Option<Vec<_>>>()?}))
}

fn of_case(name: &str, payload: Option<Type>) -> Option<Value> {
    Some(match payload {
        Some(kind) => object(Map::from_iter([(name.into(), of(&kind)?)]), vec![name]),
        None => json!({"type": "string", "enum": [name]}),
    })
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
