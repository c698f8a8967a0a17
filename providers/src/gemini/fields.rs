//! JSON as Google's servers accept it, which is by the rules of protobuf.

use serde_json::Value;

/// A field by its name in camel case, which a client may also write in snake case.
pub(super) fn field<'a>(object: &'a Value, name: &str) -> &'a Value {
    let in_snake_case = || object.as_object()?.iter().find(|(key, _)| key.contains('_') && camel_case(key) == name);
    object.get(name).or_else(|| Some(in_snake_case()?.1)).unwrap_or(&Value::Null)
}

pub(super) fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let mut joined = words.next().unwrap_or_default().to_owned();
    for mut letters in words.map(str::chars) {
        joined.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        joined.extend(letters);
    }
    joined
}

/// The items of a list. One item may stand for a list of it.
pub(super) fn listed(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}
