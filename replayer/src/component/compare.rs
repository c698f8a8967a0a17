//! Calls and answers as people compare them: one line each, and fields that differ.

use serde_json::{Map, Value, json};
use verbatim_format::{Answer, Call, Code, FileAction, Op};
use verbatim_inspect::compare::body;
use verbatim_inspect::json_diff::{Difference, differences};
use verbatim_inspect::redact::mask_likely_secrets;
use verbatim_inspect::view::one_line;

pub(super) const MAX_DIFFERENCES: usize = 8;
const EXCERPT_LENGTH: usize = 100;

/// Whether likely secrets are masked. That comes before any text is shortened, since a part of one is not recognised.
#[derive(Clone, Copy, Default)]
pub(super) struct Masking(pub bool);

impl Masking {
    fn bytes(self, bytes: &[u8]) -> Vec<u8> {
        if !self.0 {
            return bytes.into();
        }
        let mut masked = Vec::new();
        for chunk in bytes.utf8_chunks() {
            masked.extend(mask_likely_secrets(chunk.valid()).as_bytes());
            masked.extend(chunk.invalid());
        }
        masked
    }

    pub fn call(self, call: &Call) -> Call {
        let [target, detail, data] = [&call.target, &call.detail, &call.data].map(|body| self.bytes(body));
        Call { op: call.op.clone(), target, detail, data }
    }

    pub fn answer(self, answer: &Answer) -> Answer {
        Answer { data: self.bytes(&answer.data), message: self.bytes(&answer.message), ..answer.clone() }
    }
}

/// The call as the component made it. The host fills in the target of a model or tool call, so that is removed.
pub(crate) fn as_asked(mut call: Call) -> Call {
    if matches!(call.op, Op::Model | Op::Tool) {
        call.target.clear();
    }
    call
}

/// What kind of call it is. Calls of one name differ only in their arguments.
pub(super) fn name(call: &Call) -> String {
    match (&call.op, json!(call.op)) {
        (Op::File { action, .. }, _) => format!("file {}", action.into_str()),
        (Op::Store(action), _) => format!("store {}", action.into_str()),
        (Op::Tool, _) => format!("tool {}", verbatim_recorder::component::tools::requested_name(call)),
        (_, Value::Object(tagged)) => tagged.keys().cloned().collect(),
        (_, name) => name.as_str().unwrap_or_default().into(),
    }
}

fn text(bytes: &[u8]) -> String {
    one_line(&String::from_utf8_lossy(bytes), EXCERPT_LENGTH)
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
    let status = answer.code.as_ref().map_or(answer.status.into_str().into(), Code::to_string);
    format!("ends with {status}: {}", one_line(&answer.text(), EXCERPT_LENGTH))
}

/// Compares bodies as parsed JSON, or as text if they differ only in how the JSON is written.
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
            let result = body(&answer.data, parse);
let message = body(&answer.message, false);
            json!({"outcome": answer.status, "code": answer.code, "numbers": answer.numbers, "result": result, "message": message})
        })
    })
}
