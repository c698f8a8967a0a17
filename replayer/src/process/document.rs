//! Request bodies as values that are equal only if the bodies mean the same.

use serde_json::Value;
use verbatim_inspect::exact_json::{self, marked};

/// A body that is not JSON becomes one string. `boundary` is given for a body that is declared as multipart.
pub(super) fn parse(body: &[u8], boundary: Option<&str>) -> Value {
    let as_bytes = || marked(format_args!("bytes {}", without_boundary(exact_json::text(body), boundary))).into();
    exact_json::parse(body).unwrap_or_else(as_bytes)
}

/// Stands for a value that a rule has taken out of a list.
pub(super) fn ignored() -> Value {
    marked("ignored").into()
}

/// The same for equal values, whatever the order of their keys.
pub(crate) fn digest(value: &Value) -> blake3::Hash {
    let mut sorted = value.clone();
    let mut hasher = blake3::Hasher::new();
    sorted.sort_all_objects();
    hasher.update(sorted.to_string().as_bytes()).finalize()
}

/// Clients draw a new boundary for each multipart body. It counts as one only at the start of a line.
fn without_boundary(text: String, boundary: Option<&str>) -> String {
    let Some(boundary) = boundary else { return text };
    let delimiter = format!("\r\n{}", marked("part"));
    format!("\r\n{text}").replace(&format!("\r\n--{boundary}"), &delimiter).replacen("\r\n", "", 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_declared_boundary_at_the_start_of_a_line_may_differ() {
        let form =
            |boundary, text| parse(format!("--{boundary}\r\n{text}\r\n--{boundary}--").as_bytes(), Some(boundary));
        assert_eq!(form("a", "x"), form("b", "x"));
        assert_ne!(form("a", "rm --a"), form("b", "rm --b"));
        assert_ne!(parse(b"--delete staging\r\nnow", None), parse(b"--delete production\r\nnow", None));
    }

    #[test]
    fn a_body_that_is_not_json_differs_from_the_same_text_as_json() {
        assert_ne!(parse(b"text", None), parse(br#""text""#, None));
        assert_ne!(parse(b"\"\xed\xa0\xbd\"", None), parse(br#""\ud83d""#, None));
    }
}
