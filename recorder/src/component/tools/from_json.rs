//! JSON arguments as WIT values.

use std::fmt;

use serde_json::Value;
use verbatim_format::text::shorten;
use wasmtime::component::{Type, Val};

use super::schema::{item_names, wit_name};

/// The largest range in which a float holds every integer.
const EXACT_FLOATS: f64 = (1u64 << 53) as f64;

pub(super) struct ArgumentError {
    path: String,
    problem: String,
}

impl ArgumentError {
    fn new(problem: String) -> Self {
        Self { path: String::new(), problem }
    }

    fn expected(what: &str, found: &Value) -> Self {
        Self::new(format!("must be {what}, not {}", shorten(&found.to_string(), 80)))
    }

    fn within(self, place: impl fmt::Display) -> Self {
        Self { path: format!("{place}{}", self.path), ..self }
    }
}

impl fmt::Display for ArgumentError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.path.strip_prefix('.') {
            Some(path) => write!(formatter, "`{path}` {}", self.problem),
            None => write!(formatter, "the arguments {}", self.problem),
        }
    }
}

pub(super) fn fields(fields: Vec<(&str, Type)>, value: Value) -> Result<Vec<(String, Val)>, ArgumentError> {
    let Value::Object(mut given) = value else { return Err(ArgumentError::expected("a JSON object", &value)) };
    if let Some(unknown) = given.keys().find(|key| fields.iter().all(|(name, _)| name != key)) {
        return Err(ArgumentError::new("is not expected".into()).within(format_args!(".{}", shorten(unknown, 80))));
    }
    let field = |(name, kind): (&str, Type)| {
        let converted = match given.swap_remove(name) {
            Some(value) => convert(&kind, value),
            None if matches!(kind, Type::Option(_)) => Ok(Val::Option(None)),
            None => Err(ArgumentError::new("is missing".into())),
        };
        Ok((name.to_owned(), converted.map_err(|error| error.within(format_args!(".{name}")))?))
    };
    fields.into_iter().map(field).collect()
}

fn convert(kind: &Type, value: Value) -> Result<Val, ArgumentError> {
    Ok(match (kind, value) {
        (Type::String, Value::String(text)) => Val::String(text),
        (Type::List(list), Value::Array(items)) => Val::List(elements(std::iter::repeat(list.ty()), items)?),
        (Type::Tuple(tuple), Value::Array(items)) if items.len() == tuple.types().len() => {
            Val::Tuple(elements(tuple.types(), items)?)
        }
        (Type::Tuple(tuple), value @ Value::Object(_)) => {
            let names = item_names(tuple.types().len());
            let items = fields(names.iter().map(String::as_str).zip(tuple.types()).collect(), value)?;
            Val::Tuple(items.into_iter().map(|(_, item)| item).collect())
        }
        (Type::Record(record), value) => {
            Val::Record(fields(record.fields().map(|field| (field.name, field.ty)).collect(), value)?)
        }
        (Type::Option(_), Value::Null) => Val::Option(None),
        (Type::Option(option), value) => Val::Option(match option.ty() {
            inner @ Type::Option(_) => case(vec![("some", Some(inner))], value)?.1,
            inner => Some(Box::new(convert(&inner, value)?)),
        }),
        (Type::Variant(variant), value) => {
            let (name, payload) = case(variant.cases().map(|case| (case.name, case.ty)).collect(), value)?;
            Val::Variant(name.into(), payload)
        }
        (Type::Result(result), value) => match case(vec![("ok", result.ok()), ("err", result.err())], value)? {
            ("ok", payload) => Val::Result(Ok(payload)),
            (_, payload) => Val::Result(Err(payload)),
        },
        (kind, value) => scalar(kind, &value).ok_or_else(|| ArgumentError::expected(&wit_name(kind), &value))?,
    })
}

fn scalar(kind: &Type, value: &Value) -> Option<Val> {
    fn integer<T: TryFrom<i128>>(value: &Value) -> Option<T> {
        let whole = || value.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < EXACT_FLOATS);
        value.as_number()?.as_i128().or_else(|| whole().map(|float| float as i128))?.try_into().ok()
    }
    let float = || match value.as_str() {
        Some(name @ ("NaN" | "Infinity" | "-Infinity")) => name.parse().ok(),
        _ => value.as_f64(),
    };
    let named = |mut names: Box<dyn Iterator<Item = &str> + '_>, value: &Value| {
        names.find(|name| value.as_str() == Some(name)).map(str::to_owned)
    };
    Some(match kind {
        Type::Bool => Val::Bool(value.as_bool()?),
        Type::S8 => Val::S8(integer(value)?),
        Type::U8 => Val::U8(integer(value)?),
        Type::S16 => Val::S16(integer(value)?),
        Type::U16 => Val::U16(integer(value)?),
        Type::S32 => Val::S32(integer(value)?),
        Type::U32 => Val::U32(integer(value)?),
        Type::S64 => Val::S64(integer(value).or_else(|| value.as_str()?.parse().ok())?),
        Type::U64 => Val::U64(integer(value).or_else(|| value.as_str()?.parse().ok())?),
        Type::Float32 => Val::Float32(float()? as f32),
        Type::Float64 => Val::Float64(float()?),
        Type::Char => Val::Char(value.as_str()?.parse().ok()?),
        Type::Enum(names) => Val::Enum(named(Box::new(names.names()), value)?),
        Type::Flags(flags) => Val::Flags(
            value.as_array()?.iter().map(|value| named(Box::new(flags.names()), value)).collect::<Option<_>>()?,
        ),
        _ => return None,
    })
}

fn elements(kinds: impl Iterator<Item = Type>, items: Vec<Value>) -> Result<Vec<Val>, ArgumentError> {
    let element = |(index, (kind, item))| convert(&kind, item).map_err(|error| error.within(format!("[{index}]")));
    kinds.zip(items).enumerate().map(element).collect()
}

/// A case is its name, or `{name: payload}`. For a case with no payload, that is `true` or `null`.
fn case(cases: Vec<(&str, Option<Type>)>, mut value: Value) -> Result<(&str, Option<Box<Val>>), ArgumentError> {
    for (name, payload) in &cases {
        if payload.is_none() && value.as_str() == Some(name) {
            return Ok((name, None));
        }
        let given = value.as_object_mut().filter(|object| object.len() == 1).and_then(|object| object.get_mut(*name));
        match (payload, given) {
            (Some(kind), Some(given)) => {
                let payload = convert(kind, given.take()).map_err(|error| error.within(format_args!(".{name}")))?;
                return Ok((name, Some(Box::new(payload))));
            }
            (None, Some(Value::Null | Value::Bool(true))) => return Ok((name, None)),
            _ => {}
        }
    }
    let spellings = cases.iter().map(|(name, payload)| match payload {
        Some(kind) => format!("{{\"{name}\": {}}}", wit_name(kind)),
        None => format!("\"{name}\""),
    });
    Err(ArgumentError::expected(&spellings.collect::<Vec<_>>().join(" or "), &value))
}
