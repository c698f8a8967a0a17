//! Finds the paths at which two JSON values differ. The order of keys does not count.

use serde::Serialize;
use serde_json::Value;
use verbatim_format::text::inert_line;

/// The most letters that are shown of one value.
const EXCERPT_LETTERS: usize = 160;
/// How much of a long value is shown before the first byte that differs.
const CONTEXT_BYTES: usize = 40;

/// One path at which two values differ.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    /// The path, such as `$.messages[2].content`.
    pub path: String,
    /// The recorded value as JSON, cut to the part that differs. It is `None` if that side has nothing at the path.
    pub recorded: Option<String>,
    /// The replayed value, in the same form.
    pub replayed: Option<String>,
    /// About how many bytes differ.
    #[serde(skip)]
    pub differing_bytes: usize,
}

/// Writes the path and both values on three lines, with control characters escaped.
impl std::fmt::Display for Difference {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [one, other] =
            [&self.recorded, &self.replayed].map(|side| inert_line(side.as_deref().unwrap_or("(nothing)")));
        write!(formatter, "{}\n  - {one}\n  + {other}", inert_line(&self.path))
    }
}

/// The first `limit` differences, in the order of the recorded value.
pub fn differences(recorded: &Value, replayed: &Value, limit: usize) -> Vec<Difference> {
    let mut found = Vec::new();
    compare(&mut "$".into(), Some(recorded), Some(replayed), limit, &mut found);
    found
}

fn compare(
    path: &mut String,
    recorded: Option<&Value>,
    replayed: Option<&Value>,
    limit: usize,
    found: &mut Vec<Difference>,
) {
    if found.len() >= limit || recorded == replayed {
        return;
    }
    let mut descend = |segment: String, recorded, replayed| {
        path.push_str(&segment);
        compare(path, recorded, replayed, limit, found);
        path.truncate(path.len() - segment.len());
    };
    match (recorded, replayed) {
        (Some(Value::Object(left)), Some(Value::Object(right))) => {
            for key in left.keys().chain(right.keys().filter(|key| !left.contains_key(*key))) {
                descend(key_segment(key), left.get(key), right.get(key));
            }
        }
        (Some(Value::Array(left)), Some(Value::Array(right))) => {
            for index in 0..left.len().max(right.len()) {
                descend(format!("[{index}]"), left.get(index), right.get(index));
            }
        }
        _ => found.push(difference(path, recorded, replayed)),
    }
}

/// Whether a key may hold this letter and still be written as `.key` in a path.
pub fn is_plain_key_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-')
}

fn key_segment(key: &str) -> String {
    if !key.is_empty() && key.chars().all(is_plain_key_letter) {
        format!(".{key}")
    } else {
        format!("[{}]", Value::from(key))
    }
}

fn difference(path: &str, recorded: Option<&Value>, replayed: Option<&Value>) -> Difference {
    let recorded = recorded.map(Value::to_string);
    let replayed = replayed.map(Value::to_string);
    let left = recorded.as_deref().unwrap_or_default();
    let right = replayed.as_deref().unwrap_or_default();
    let same = |(left, right): &(u8, u8)| left == right;
    let start = left.bytes().zip(right.bytes()).take_while(same).count();
    let end = left.bytes().skip(start).rev().zip(right.bytes().skip(start).rev()).take_while(same).count();
    let excerpt = |text: &str| {
        let is_short = text.len() <= EXCERPT_LETTERS || start <= CONTEXT_BYTES;
        let from = if is_short { 0 } else { text.floor_char_boundary(start - CONTEXT_BYTES) };
        format!("{}{}", if is_short { "" } else { "…" }, verbatim_format::text::shorten(&text[from..], EXCERPT_LETTERS))
    };
    Difference {
        path: path.into(),
        differing_bytes: left.len().max(right.len()) - start - end,
        recorded: recorded.as_deref().map(excerpt),
        replayed: replayed.as_deref().map(excerpt),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_difference_has_its_path_and_both_values() {
        let found = differences(&json!({"a": [1, {"b c": 2}], "z": 0}), &json!({"z": 0, "a": [1, {"b c": "2"}, 3]}), 9);
        let found: Vec<_> =
            found.iter().map(|one| (&*one.path, one.recorded.as_deref(), one.replayed.as_deref())).collect();
        assert_eq!(found, [(r#"$.a[1]["b c"]"#, Some("2"), Some("\"2\"")), ("$.a[2]", None, Some("3"))]);
    }

    #[test]
    fn a_long_text_is_shown_where_it_differs() {
        let text = |word| json!(format!("{} delete {word} {}", "é".repeat(900), "y".repeat(900)));
        let [found] = &differences(&text("staging"), &text("production"), 9)[..] else { panic!() };
        assert!(found.recorded.as_ref().unwrap().contains("é delete staging y"));
        assert!(found.replayed.as_ref().is_some_and(|shown| shown.contains("production") && shown.len() < 400));
    }
}
