//! WIT results as the answers of tool calls. Replay compares these bytes, so the spelling never changes.

use serde_json::{Map, Value};
use verbatim_format::{Answer, Code, Status};
use wasmtime::component::Val;

/// An outermost `result` decides whether the call failed. A string is given as it is, all else as JSON.
pub(crate) fn result_answer(result: Option<Val>) -> Answer {
    let text = |value: Option<Val>| match value {
        Some(Val::String(text)) => text,
        Some(value) => convert(value).to_string(),
        None => String::new(),
    };
    match result {
        Some(Val::Result(Ok(value))) => Answer::ok(text(value.map(|value| *value))),
        Some(Val::Result(Err(Some(value)))) => {
            Answer { status: Status::Error, code: Some(Code::Failed), ..Answer::ok(text(Some(*value))) }
        }
        Some(Val::Result(Err(None))) => Answer::error(Code::Failed, "it failed, and gave no reason"),
        value => Answer::ok(text(value)),
    }
}

fn convert(value: Val) -> Value {
    match value {
        Val::Bool(value) => value.into(),
        Val::S8(value) => value.into(),
        Val::U8(value) => value.into(),
        Val::S16(value) => value.into(),
        Val::U16(value) => value.into(),
        Val::S32(value) => value.into(),
        Val::U32(value) => value.into(),
        Val::S64(value) => value.into(),
        Val::U64(value) => value.into(),
        // The value is converted through text, so that 0.1 does not become 0.10000000149011612.
        Val::Float32(value) => float(value.to_string().parse().expect("a float's text is a float")),
        Val::Float64(value) => float(value),
        Val::Char(letter) => letter.to_string().into(),
        Val::String(text) | Val::Enum(text) => text.into(),
        Val::List(items) | Val::Tuple(items) => items.into_iter().map(convert).collect(),
        Val::Record(fields) => fields.into_iter().map(|(name, value)| (name, convert(value))).collect(),
        Val::Variant(name, payload) => case(&name, payload),
        Val::Option(None) => Value::Null,
        Val::Option(Some(inner)) if matches!(*inner, Val::Option(_)) => case("some", Some(inner)),
        Val::Option(Some(inner)) => convert(*inner),
        Val::Result(Ok(payload)) => case("ok", payload),
        Val::Result(Err(payload)) => case("err", payload),
        Val::Flags(names) => names.into(),
        _ => unreachable!("a function that gives anything else is not callable"),
    }
}

fn float(value: f64) -> Value {
    match value {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if value.is_nan() => "NaN".into(),
        _ => value.into(),
    }
}

fn case(name: &str, payload: Option<Box<Val>>) -> Value {
    payload.map_or_else(|| name.into(), |payload| Map::from_iter([(name.into(), convert(*payload))]).into())
}
