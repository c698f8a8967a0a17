//! WIT types as the JSON Schema that version 0.1.0 offered. Its journals hold these, and replay compares a build with them.

use serde_json::{Map, Value, json};
use wasmtime::component::Type;

use super::schema::{self, object};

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

fn of(kind: &Type) -> Option<Value> {
    Some(match kind {
        Type::S32 | Type::S64 => json!({"type": "integer"}),
        Type::U32 | Type::U64 => json!({"type": "integer", "minimum": 0}),
        Type::List(list) => json!({"type": "array", "items": of(&list.ty())?}),
        Type::Record(record) => of_fields(record.fields().map(|field| (field.name, field.ty)))?,
        Type::Tuple(tuple) => {
            let in_order = tuple.types().map(|kind| of(&kind)).collect::<Option<Vec<_>>>()?;
            let mut items = in_order.clone();
            items.dedup();
            let mut schema = json!({"type": "array", "minItems": in_order.len(), "maxItems": in_order.len()});
            if let [only] = &items[..] {
                schema["items"] = only.clone();
            } else {
                schema["prefixItems"] = in_order.into();
                schema["items"] = json!({"anyOf": items});
            }
            schema
        }
        Type::Variant(variant) => of_cases(variant.cases().map(|case| (case.name, case.ty)))?,
        Type::Option(option) => {
            let some = match option.ty() {
                inner @ Type::Option(_) => of_case("some", Some(inner))?,
                inner => of(&inner)?,
            };
            json!({"anyOf": [some, {"type": "null"}]})
        }
        Type::Result(result) => of_cases([("ok", result.ok()), ("err", result.err())].into_iter())?,
        unchanged => schema::of(unchanged)?,
    })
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
