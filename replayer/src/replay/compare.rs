//! Calls and answers as people compare them: one line each, and fields that differ.

use serde_json::{Map, Value, json};
use verbatim_format::traffic::parse_json;
use verbatim_format::view::gist;
use verbatim_format::{Answer, Call, FileAction, Op, Status};

use crate::json_diff::{Difference, differences};

const MAX_DIFFERENCES: usize = 8;
const GIST: usize = 100;

/// The target of a model or tool call is the host's, and no part of what the component asked.
pub(crate) fn as_asked(mut call: Call) -> Call {
    if matches!(call.op, Op::Model | Op::Tool) {
        call.target.clear();
    }
    call
}

/// Without the numbers that an instance gives its handles, which count how many files it has opened.
pub(crate) fn without_handles(op: &Op) -> Op {
    let Op::File { action, .. } = op else { return op.clone() };
    let action = match *action {
        FileAction::Open { mode, .. } => FileAction::Open { opened: 0, mode },
        FileAction::Rename { .. } => FileAction::Rename { to: 0 },
        FileAction::Link { follow, .. } => FileAction::Link { to: 0, follow },
        ref other => other.clone(),
    };
    Op::File { handle: 0, action }
}

/// What kind of call it is. Calls of one name differ only in their arguments.
pub(super) fn name(call: &Call) -> String {
    match (&call.op, json!(call.op)) {
        (Op::File { action, .. }, _) => format!("file {}", action.name()),
        (Op::Store(action), _) => format!("store {}", action.name()),
        (Op::Tool, _) => format!("tool {}", verbatim_recorder::tools::requested_name(call)),
        (_, Value::Object(tagged)) => tagged.keys().cloned().collect(),
        (_, name) => name.as_str().unwrap_or_default().into(),
    }
}

fn text(bytes: &[u8]) -> String {
    gist(&String::from_utf8_lossy(bytes), GIST)
}

pub(crate) fn call_line(call: &Call) -> String {
    let parts = match &call.op {
        Op::Model => vec![name(call), format!("({} bytes)", call.data.len())],
        Op::Tool => vec![name(call), text(&call.data)],
        Op::Http { .. } => vec![name(call), text(&call.target), text(&call.data)],
        Op::File { action: FileAction::Read { offset, length }, .. } => {
            vec![name(call), text(&call.target), format!("({length} bytes from {offset})")]
        }
        _ => vec![name(call), text(&call.target), text(&call.detail), text(&call.data)],
    };
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

pub(super) fn answer_line(answer: &Answer) -> String {
    let status = answer.code.as_deref().unwrap_or(Status::name(Some(answer.status)));
    format!("ends with {status}: {}", gist(&answer.text(), GIST))
}

/// With `parse`, a body that is JSON is compared field by field.
pub(crate) fn body(bytes: &[u8], parse: bool) -> Value {
    let structured =
        parse.then(|| parse_json(bytes).ok()).flatten().filter(|value| value.is_object() || value.is_array());
    structured
        .unwrap_or_else(|| str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string().into(), Value::from))
}

/// Bodies that differ only in their spelling as JSON are shown as text.
fn field_differences(view: impl Fn(bool) -> [Value; 2]) -> Vec<Difference> {
    let found = |[recorded, replayed]: [Value; 2]| differences(&recorded, &replayed, MAX_DIFFERENCES);
    Some(found(view(true))).filter(|found| !found.is_empty()).unwrap_or_else(|| found(view(false)))
}

pub(super) fn call_differences(recorded: &Call, replayed: &Call) -> Vec<Difference> {
    field_differences(|parse| {
        [recorded, replayed].map(|call| {
            let names = match call.op {
                Op::Model => ["model", "detail", "request"],
                Op::Tool => ["tool", "call", "arguments"],
                Op::Http { .. } => ["request", "headers", "body"],
                Op::File { .. } => ["path", "other_path", "data"],
                Op::Store(_) => ["store", "key", "value"],
                _ => ["target", "detail", "text"],
            };
            let bodies = names.into_iter().zip([&call.target, &call.detail, &call.data]);
            let fields = bodies.map(|(name, bytes)| (name.to_owned(), body(bytes, parse)));
            Map::from_iter([("op".to_owned(), json!(call.op))].into_iter().chain(fields)).into()
        })
    })
}

pub(super) fn answer_differences(recorded: &Answer, replayed: &Answer) -> Vec<Difference> {
    field_differences(|parse| {
        [recorded, replayed].map(|answer| {
            let (result, message) = (body(&answer.data, parse), body(&answer.message, false));
            json!({"outcome": answer.status, "code": answer.code, "numbers": answer.numbers, "result": result, "message": message})
        })
    })
}
