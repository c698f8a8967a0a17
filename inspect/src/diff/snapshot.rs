//! What is compared of a snapshot: all of its manifest but the times of what was captured.

use serde_json::{Map, Value};
use verbatim_snapshot::{Entry, ManifestLine, Omission};

use super::ignored::Normaliser;
use crate::exact_json;

const PART: &str = "snapshot";

/// Each path with what is there. Returns None if the manifest is malformed.
pub(super) fn content(manifest: &[u8], normaliser: &mut Normaliser) -> Option<Value> {
    let mut paths = Map::new();
    for line in ManifestLine::parse_all(manifest) {
        let line = line?;
        let path = exact_json::text(line.path().as_os_str().as_encoded_bytes());
        let Some(Entry { kind, mode, size, modified, content, omission }) = line.entry else {
            paths.insert(path, "nothing".into());
            continue;
        };
        if omission.is_some_and(Omission::is_by_rule) {
            normaliser.note(PART, "paths that are skipped or hidden");
            // Each session hides its own journal.
            if omission == Some(Omission::Hidden) && path.ends_with(".vbj") {
                continue;
            }
        }
        let held = match omission {
            Some(omission) => format!("{omission}, modified at {}.{:09}", modified.seconds, modified.nanoseconds),
            None => {
                normaliser.note(PART, "the times of files");
                content.map(|id| id.to_string()).unwrap_or_default()
            }
        };
        paths.insert(path, format!("{kind} {mode:o} {size} {held}").trim_end().into());
    }
    Some(paths.into())
}
