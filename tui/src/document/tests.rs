use super::json::readable;
use super::*;

fn all_rows(document: &Document, width: usize) -> Vec<String> {
    document
        .rows(Position::default(), usize::MAX, width, &Highlights::default())
        .unwrap()
        .0
        .iter()
        .map(Line::text)
        .collect()
}

fn of_bytes(bytes: &[u8]) -> Document {
    let mut document = Document::default();
    document.push(Line::default(), Tone::Plain, Form::Body, BlockBytes::Memory(bytes.into()));
    document
}

#[test]
fn rows_fit_lose_nothing_and_are_the_same_going_back() {
    let atoms: [&[u8]; 10] = [
        b"a",
        b"word",
        b" ",
        b"\n",
        b"\t",
        b"\x1b[32m",
        b"\xff",
        "日本".as_bytes(),
        "\u{202e}".as_bytes(),
        "é".as_bytes(),
    ];
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let bytes: Vec<u8> = (0..random.usize(..150)).flat_map(|_| random.choice(atoms).unwrap().to_vec()).collect();
        let document = of_bytes(&bytes);
        let width = random.usize(8..50);
        let mut starts = Vec::new();
        let mut at = Position::default();
        while at < document.end() {
            starts.push(at);
            let (rows, next) = document.rows(at, 1, width, &Highlights::default()).unwrap();
            assert!(rows[0].width() <= width, "seed {seed}");
            at = next;
        }
        for (count, start) in starts.iter().rev().enumerate() {
            assert_eq!(document.back(document.end(), count + 1, width).unwrap(), *start, "seed {seed}");
        }
        assert_eq!(all_rows(&document, width).concat(), all_rows(&document, 10_000).concat(), "seed {seed}");
    }
}

#[test]
fn active_characters_and_stray_bytes_are_shown() {
    let document = of_bytes(b"\x1b]0;x\x07\r\x08\xe2\x80\xae\xff");
    assert_eq!(all_rows(&document, 80), [r"\u{1b}]0;x\u{7}\r\u{8}\u{202e}\xff"]);
}

#[test]
fn a_match_is_found_across_search_windows_either_way() {
    let mut bytes = vec![b'.'; 3 << 20];
    let starts = [5, (1 << 20) - 3, (3 << 20) - 6];
    starts.iter().for_each(|start| bytes[*start..start + 6].copy_from_slice(b"Needle"));
    let document = of_bytes(&bytes);
    let phrase = Phrase::new("needle").unwrap();
    let find = |offset, direction| {
        document
            .find(&phrase, Position { block: 0, offset }, direction, &|| false)
            .unwrap()
            .map(|hit| hit.offset as usize)
    };
    assert_eq!([0, 6, 1 << 20].map(|from| find(from, Direction::Forward)), starts.map(Some));
    assert_eq!([6, 1 << 20, 3 << 20].map(|from| find(from, Direction::Back)), starts.map(Some));
    assert_eq!((find(5, Direction::Back), find((3 << 20) - 5, Direction::Forward)), (None, None));
}

#[test]
fn formatting_keeps_repeated_keys_and_numbers_as_recorded() {
    let (text, _) = readable(r#"{"a":1.0e3,"a":[ ],"t":"caf\u00e9 \"\\\n\ud83d"}"#);
    assert_eq!(text, "{\n  \"a\": 1.0e3,\n  \"a\": [],\n  \"t\": \"café \\\"\\\\\\n\n    \u{fffd}\"\n}");
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    assert_eq!(readable(&deep), (deep, false));
}

#[test]
fn inline_base64_shows_as_its_type_and_size() {
    let (text, _) = readable(&format!("see data:image/png;base64,{} here", "iVBO".repeat(1024)));
    assert_eq!(text, format!("see data:image/png;base64,{}… ‹3.0 KiB in base64› here", "iVBO".repeat(8)));
}
