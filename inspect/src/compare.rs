//! The forms in which `diff` and replay compare calls.

use serde_json::Value;
use verbatim_format::{FileAction, Op};

use crate::exact_json;

/// The operation with its file handles set to zero. Handles only count how many files an instance has opened.
pub fn without_handles(op: &Op) -> Op {
    let Op::File { action, .. } = op else { return op.clone() };
    let action = match *action {
        FileAction::Open { mode, .. } => FileAction::Open { opened: 0, mode },
        FileAction::Rename { .. } => FileAction::Rename { to: 0 },
        FileAction::Link { follow, .. } => FileAction::Link { to: 0, follow },
        ref other => other.clone(),
    };
    Op::File { handle: 0, action }
}

/// A body as a value to compare. With `parse`, a JSON object or array is compared field by field. Anything else is
/// compared as text. Neither loses anything.
pub fn body(bytes: &[u8], parse: bool) -> Value {
    let structured =
        parse.then(|| exact_json::parse(bytes)).flatten().filter(|value| value.is_object() || value.is_array());
    structured.unwrap_or_else(|| exact_json::text(bytes).into())
}
