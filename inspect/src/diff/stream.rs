//! Joins the fragments of a streamed reply and drops nothing else, so that only the way it was cut makes no difference.

use serde_json::{Value, json};
use verbatim_providers::{EventSplitter, StreamShape};

use crate::exact_json;

/// How many of the latest items or events a fragment may continue. This keeps the work linear.
const MAX_INTERLEAVED: usize = 256;
/// The fields of a delta that only say what it belongs to.
const LABELS: [&str; 5] = ["format", "id", "index", "role", "type"];

/// The data of each event, or `None` if the body holds anything but events.
pub(super) fn events(body: &[u8]) -> Option<Vec<Value>> {
    // Gemini's stream can be one JSON array.
    if body.trim_ascii_start().starts_with(b"[") {
        let Value::Array(chunks) = exact_json::parse(body)? else { return None };
        return chunks.iter().all(Value::is_object).then_some(chunks);
    }
    let is_field = |line: &str| matches!(line.split(':').next(), Some("" | "data" | "event" | "id" | "retry"));
    if !str::from_utf8(body).ok()?.split(['\r', '\n']).all(is_field) {
        return None;
    }
    let mut splitter = EventSplitter::new();
    let mut events = splitter.push(body);
    events.extend(splitter.finish());
    let values = events.into_iter().map(|event| {
        let mut data = match exact_json::parse(event.data.as_bytes()) {
            Some(data) if data.is_object() => data,
            _ => json!({exact_json::marked("data"): exact_json::text(event.data.as_bytes())}),
        };
        if event.name != data["type"].as_str().unwrap_or_default() {
            data[exact_json::marked("event")] = event.name.into();
        }
        data
    });
    Some(values.collect::<Vec<_>>()).filter(|values| !values.is_empty())
}

/// Joins each event to the earlier one that it continues, if there is one.
pub(super) fn join(shape: &StreamShape, events: Vec<Value>) -> Vec<Value> {
    let mut joined: Vec<Value> = Vec::new();
    for event in events {
        match *shape {
            StreamShape::Slices { texts, lists, indexed, parts } => {
                // A client stops at `[DONE]` or an error, so nothing is joined across them.
                let is_slice = |event: &Value| event[exact_json::marked("data")].is_null() && event["error"].is_null();
                if !is_slice(&event) {
                    joined.push(event);
                    continue;
                }
                if !joined.last().is_some_and(is_slice) {
                    joined.push(json!({}));
                }
                Slices { texts, lists, indexed, parts }.merge(joined.last_mut().expect("one was pushed"), event, "$");
            }
            StreamShape::Typed { keep_alive, .. } if event == json!({"type": keep_alive}) => {}
            StreamShape::Typed { fragments, .. } => add_typed(&mut joined, event, fragments),
        }
    }
    joined
}

fn add_typed(joined: &mut Vec<Value>, mut event: Value, fragments: &[&str]) {
    let ends_with = |event: &Value, end| event["type"].as_str().is_some_and(|kind| kind.ends_with(end));
    if !ends_with(&event, "delta") {
        return joined.push(event);
    }
    let parts = take_fragments(&mut event, fragments);
    let run = joined.iter_mut().rev().take(MAX_INTERLEAVED);
    for earlier in run.take_while(|earlier| ends_with(earlier, "delta") || ends_with(earlier, "annotation.added")) {
        let earlier_parts = take_fragments(earlier, fragments);
        let is_continued = !parts.is_empty() && *earlier == event;
        add_fragments(earlier, earlier_parts);
        if is_continued {
            return add_fragments(earlier, parts);
        }
    }
    add_fragments(&mut event, parts);
    joined.push(event);
}

/// Leaves an empty string or list in place of each fragment.
fn take_fragments<'a>(event: &mut Value, pointers: &[&'a str]) -> Vec<(&'a str, Value)> {
    let take = |pointer: &&'a str| match event.pointer_mut(pointer)? {
        Value::String(text) => Some((*pointer, std::mem::take(text).into())),
        Value::Array(items) => Some((*pointer, std::mem::take(items).into())),
        _ => None,
    };
    pointers.iter().filter_map(take).collect()
}

fn add_fragments(event: &mut Value, parts: Vec<(&str, Value)>) {
    for (pointer, part) in parts {
        match (event.pointer_mut(pointer), part) {
            (Some(Value::String(text)), Value::String(more)) if text.is_empty() => *text = more,
            (Some(Value::String(text)), Value::String(more)) => text.push_str(&more),
            (Some(Value::Array(items)), Value::Array(more)) if items.is_empty() => *items = more,
            (Some(Value::Array(items)), Value::Array(more)) => items.extend(more),
            _ => unreachable!("the fragment was taken from an event of the same shape"),
        }
    }
}

struct Slices {
    texts: &'static [&'static str],
    lists: &'static [&'static str],
    indexed: &'static [&'static str],
    parts: &'static [&'static str],
}

impl Slices {
    /// A field that is not a fragment is often repeated in every event. If it changes, each of its values is kept.
    fn merge(&self, whole: &mut Value, slice: Value, path: &str) {
        let is_text = self.texts.contains(&path);
        let is_indexed = self.indexed.contains(&path);
        // A client may add up any other field of a delta, so a repeat of one counts.
        let is_label = path.rsplit('.').next().is_some_and(|key| LABELS.contains(&key));
        let may_repeat = !path.contains(".delta.") || is_label || slice == "" || slice == json!([]);
        match &slice {
            Value::Null => return,
            Value::String(text) if is_text && text.is_empty() => return,
            Value::Object(_) if whole.is_null() => *whole = json!({}),
            Value::Array(_) if whole.is_null() && (is_indexed || self.parts.contains(&path)) => *whole = json!([]),
            _ => {}
        }
        let changes_key = exact_json::marked("values");
        if let Some(Value::Array(values)) = whole.get_mut(&changes_key) {
            if !may_repeat || values.last() != Some(&slice) {
                values.push(slice);
            }
            return;
        }
        match (whole, slice) {
            (Value::Object(fields), Value::Object(more)) => {
                for (key, value) in more {
                    let path = format!("{path}.{key}");
                    self.merge(fields.entry(&key).or_insert(Value::Null), value, &path);
                    if fields[&key].is_null() {
                        fields.shift_remove(&key);
                    }
                }
            }
            (Value::String(text), Value::String(more)) if is_text => text.push_str(&more),
            (Value::Array(items), Value::Array(more)) if self.lists.contains(&path) => items.extend(more),
            (Value::Array(items), Value::Array(more)) if self.parts.contains(&path) => {
                more.into_iter().for_each(|part| add_part(items, part));
            }
            (Value::Array(items), Value::Array(more)) if is_indexed => {
                for item in more {
                    let position = position_of(items, &item);
                    self.merge(&mut items[position], item, &format!("{path}[*]"));
                }
            }
            (whole @ Value::Null, slice) => *whole = slice,
            (whole, slice) if may_repeat && *whole == slice => {}
            (whole, slice) => *whole = json!({changes_key: [whole.take(), slice]}),
        }
    }
}

/// Adds a part to a list, or its text to the last part if the two are otherwise equal.
fn add_part(parts: &mut Vec<Value>, mut part: Value) {
    if part == json!({"text": ""}) {
        return;
    }
    if let Some(last) = parts.last_mut().filter(|last| last["text"].is_string() && part["text"].is_string()) {
        let earlier = take_fragments(last, &["/text"]);
        let more = take_fragments(&mut part, &["/text"]);
        let is_continued = *last == part;
        add_fragments(last, earlier);
        if is_continued {
            return add_fragments(last, more);
        }
        add_fragments(&mut part, more);
    }
    parts.push(part);
}

/// The item that a fragment continues. If there is none, room is made for one, in the order of `index`.
fn position_of(items: &mut Vec<Value>, fragment: &Value) -> usize {
    let is_blank = |value: &Value| value.is_null() || value == "";
    let agrees =
        |item: &Value, key: &str| is_blank(&fragment[key]) || is_blank(&item[key]) || item[key] == fragment[key];
    // Some providers label calls with neither an index nor an id, and then a name begins the next one.
    let begins_call =
        fragment["index"].is_null() && is_blank(&fragment["id"]) && !is_blank(&fragment["function"]["name"]);
    let mut latest = items.iter().rev().take(MAX_INTERLEAVED);
    match latest.position(|item| ["index", "type", "id"].iter().all(|key| agrees(item, key))) {
        Some(from_end) if !begins_call => items.len() - 1 - from_end,
        _ => {
            let index = fragment["index"].as_u64().unwrap_or(u64::MAX);
            let position = items.partition_point(|item| item["index"].as_u64().unwrap_or(0) <= index);
            items.insert(position, Value::Null);
            position
        }
    }
}
