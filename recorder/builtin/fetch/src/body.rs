//! A response's body as text, with a note for each way in which the text is not the whole body.

use encoding_rs::{Encoding, UTF_8};

/// The most bytes of a body that one call shows.
pub const MAX_BYTES: usize = 64 << 10;
/// HTML must declare its charset within this many bytes.
const DECLARATION_BYTES: usize = 1024;

/// Shows the body from byte `offset` on. `bytes` is its start, with one byte more than is shown if there is more.
pub fn show(bytes: &[u8], content_type: &str, offset: usize, can_read_on: bool) -> String {
    if bytes.is_empty() {
        return "[The body is empty.]".into();
    }
    if offset >= bytes.len() {
        return format!("[Offset {offset} is past the end of the body, which has {} bytes.]", bytes.len());
    }
    let mut notes = Vec::new();
    let declared = declared_encoding(bytes, &content_type.to_ascii_lowercase()).unwrap_or_else(|label| {
        notes.push(format!("[The charset {label} is not known, so the text is read as UTF-8.]"));
        UTF_8
    });
    let end = bytes.len().min(offset.saturating_add(MAX_BYTES));
    let is_cut = end < bytes.len();

    // The decoder follows a byte-order mark if there is one, and holds back a character that a cut has split.
    let mut decoder = declared.new_decoder();
    let mut decode = |bytes: &[u8], is_last| {
        let mut text = String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        let (_, _, has_errors) = decoder.decode_to_string(bytes, &mut text, is_last);
        (text, has_errors)
    };
    for earlier in bytes[..offset].chunks(MAX_BYTES) {
        decode(earlier, false);
    }
    let (text, has_errors) = decode(&bytes[offset..end], !is_cut);
    if text.contains('\0') {
        return "[The body is not text.]".into();
    }
    if has_errors {
        notes.push(format!("[Bytes that are not {} are shown as \u{fffd}.]", decoder.encoding().name()));
    }
    if is_cut {
        let advice = if can_read_on { format!(" Read on with offset {end}.") } else { String::new() };
        notes.push(format!("[Cut after {end} bytes.{advice}]"));
    }
    notes.insert(0, text);
    notes.join("\n")
}

/// The header counts before what HTML or XML says of itself. The error is a label that names no encoding.
fn declared_encoding(bytes: &[u8], content_type: &str) -> Result<&'static Encoding, String> {
    let named = |label: &str| Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| label.to_owned());
    if let Some((encoding, _)) = Encoding::for_bom(bytes) {
        return Ok(encoding);
    }
    if let Some(label) = value_of("charset", content_type) {
        return named(label);
    }
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(DECLARATION_BYTES)]).to_ascii_lowercase();
    let label = xml_label(&start).or_else(|| html_label(&start).filter(|_| content_type.starts_with("text/html")));
    // A declaration that could be read as ASCII is wrong if it says UTF-16.
    label.map_or(Ok(UTF_8), |label| named(label).map(Encoding::output_encoding))
}

fn xml_label(start: &str) -> Option<&str> {
    value_of("encoding", start.strip_prefix("<?xml")?.split_once('>')?.0)
}

/// A comment declares nothing.
fn html_label(start: &str) -> Option<&str> {
    let mut parts = start.split("<!--");
    let first = parts.next();
    let uncommented = first.into_iter().chain(parts.filter_map(|part| Some(part.split_once("-->")?.1)));
    uncommented.flat_map(|text| text.split("<meta").skip(1)).find_map(meta_label)
}

/// Takes what follows `<meta`. A charset inside quotes counts only where the tag stands for a header.
fn meta_label(rest: &str) -> Option<&str> {
    let tag = rest.split_once('>')?.0;
    let is_attribute = tag.split_once("charset")?.0.matches('"').count().is_multiple_of(2);
    value_of("charset", tag).filter(|_| is_attribute || tag.contains("http-equiv"))
}

/// The value in `key=value`, which may be quoted.
fn value_of<'a>(key: &str, text: &'a str) -> Option<&'a str> {
    let value = text.split_once(key)?.1.trim_start().strip_prefix('=')?.trim_start_matches([' ', '"', '\'']);
    value.split([' ', '"', '\'', ';', ',', '/', '?']).next().filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_declared_charset_is_decoded() {
        for (bytes, content_type, text) in [
            (&b"Gr\xfc\xdfe"[..], "text/plain; Charset=\"ISO-8859-1\"", "Grüße"),
            (b"\x93V\x8bC", "text/plain;charset=Shift_JIS", "天気"),
            (b"\xff\xfe\xe9\0", "text/plain; charset=iso-8859-1", "é"),
            (b"\xef\xbb\xbf\xc3\xa9", "text/plain; charset=none", "é"),
            (b"<meta a><META charset='koi8-r'>\xc4\xc1", "text/html", "<meta a><META charset='koi8-r'>да"),
            (b"<meta charset=utf-16>\xc3\xa9", "text/html", "<meta charset=utf-16>é"),
            (b"<meta charset=koi8-r>\xc3\xa9", "text/plain", "<meta charset=koi8-r>é"),
            (b"<?xml encoding=\"latin1\"?>\xe9", "application/rss+xml", "<?xml encoding=\"latin1\"?>é"),
        ] {
            assert_eq!(show(bytes, content_type, 0, true), text);
        }
    }

    #[test]
    fn only_a_real_declaration_in_html_counts() {
        for (start, name) in [
            ("<!-- <meta charset=koi8-r> --><meta charset=gbk>", "GBK"),
            (r#"<meta name="description" content="on charset=koi8-r">"#, "UTF-8"),
            (r#"<meta http-equiv="Content-Type" content="text/html; charset=gbk">"#, "GBK"),
            (r#"<?xml version="1.0"?><meta charset="gbk">"#, "GBK"),
        ] {
            assert_eq!(declared_encoding(start.as_bytes(), "text/html").unwrap().name(), name, "{start}");
        }
    }

    #[test]
    fn a_body_says_how_it_differs_from_its_text() {
        assert_eq!(show(&[b'a'; MAX_BYTES], "", 0, true).len(), MAX_BYTES);
        assert_eq!(&show(&[b'a'; MAX_BYTES + 1], "", 0, false)[MAX_BYTES..], "\n[Cut after 65536 bytes.]");
        assert_eq!(show(b"\x89PNG\0", "", 0, true), "[The body is not text.]");
        assert_eq!(show(b"", "", 0, true), "[The body is empty.]");
        assert_eq!(show(b"\xe9", "", 0, true), "\u{fffd}\n[Bytes that are not UTF-8 are shown as \u{fffd}.]");
        assert!(show(b"a", "text/plain; charset=utf-7", 0, true).starts_with("a\n[The charset utf-7 is not known"));
        assert!(show(b"a", "", 1, true).starts_with("[Offset 1 is past the end"));
    }

    #[test]
    fn the_parts_of_a_long_body_add_up_to_it() {
        let body = "€".repeat(MAX_BYTES / 2);
        let first = show(&body.as_bytes()[..=MAX_BYTES], "", 0, true);
        let first = first.strip_suffix("\n[Cut after 65536 bytes. Read on with offset 65536.]").unwrap();
        assert!(first.to_owned() + &show(body.as_bytes(), "", MAX_BYTES, true) == body);
    }
}
