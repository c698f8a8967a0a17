//! Text is found however it is spelled, and only the pieces that hold it go.

use std::collections::BTreeSet;
use std::io::Write;
use std::ops::Range;

use base64::prelude::*;
use serde_json::json;
use verbatim_format::*;
use verbatim_inspect::redact::Selection;

use crate::copies::{erase, erased_frames, filler, text};
use crate::support::*;

const SECRET: &str = "Zoë's \"key\" a\\n/b+%41 🦀\nend";

fn escaped(text: &str) -> String {
    let json = json!(text).to_string();
    json[1..json.len() - 1].into()
}

/// As Python writes JSON, and PHP with its escaped slash.
fn ascii_escaped(text: &str) -> String {
    let unit = |unit: u16| if unit < 128 { char::from(unit as u8).to_string() } else { format!("\\u{unit:04X}") };
    escaped(text).replace('/', "\\/").encode_utf16().map(unit).collect()
}

fn percent_encoded(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02x}")).collect()
}

fn form_encoded(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

pub fn compress(name: &str, bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    let mut encoder: Box<dyn Write> = match name {
        "gzip" => Box::new(flate2::write::GzEncoder::new(&mut packed, Default::default())),
        "deflate" => Box::new(flate2::write::ZlibEncoder::new(&mut packed, Default::default())),
        "br" => Box::new(brotli::CompressorWriter::new(&mut packed, 4096, 3, 20)),
        _ => Box::new(zstd::Encoder::new(&mut packed, 1).unwrap().auto_finish()),
    };
    encoder.write_all(bytes).unwrap();
    drop(encoder);
    packed
}

/// The frames of the pieces behind ranges of a text that is made of these bodies.
fn frames_behind(journal: &Journal, bodies: &[Body], ranges: &[Range<usize>]) -> BTreeSet<u64> {
    let mut frames = BTreeSet::new();
    let mut at = 0;
    for body in bodies {
        for extent in journal.extents(*body).unwrap() {
            let end = at + if body.span == 64 { journal.size(*body) as usize } else { extent.range.len() };
            if ranges.iter().any(|range| range.start < end && at < range.end) {
                frames.insert(extent.frame);
            }
            at = end;
        }
    }
    frames
}

#[test]
fn in_resent_history_exactly_the_pieces_that_hold_the_text_go() {
    let spellings: [fn(&str) -> String; 5] = [str::to_owned, escaped, ascii_escaped, percent_encoded, form_encoded];
    for seed in 0..40 {
        let scratch = Scratch::new();
        let mut random = fastrand::Rng::with_seed(seed);
        let writer = scratch.writer("a.vbj", Opening::new("a", Origin::Observed), key());
        let mut history = String::new();
        let mut planted = Vec::new();
        for _ in 0..4 {
            // Most often across the edge of a piece, and now and then so long that copies are passed over.
            let length = if seed % 10 == 0 { 40_960 } else { 4096 } - random.usize(..60);
            history += &filler(&mut random, length);
            let mut spelled = spellings[random.usize(..5)](SECRET);
            for _ in 0..random.usize(..3) {
                spelled = spellings[random.usize(1..3)](&spelled);
            }
            planted.push(history.len()..history.len() + spelled.len());
            // One request ends in the middle of the text, so that the next has it across the edge of a copy.
            let cut = history.len() + spelled.floor_char_boundary(random.usize(..spelled.len()));
            history += &(spelled + " ");
            for request in [&history[..cut], &history] {
                writer.begin(None, 1, &Call::new(Op::Exchange).data(request)).unwrap();
            }
            history += &filler(&mut random, 200);
        }
        writer.seal(EndReason::Completed).unwrap();
        let original = Journal::load(&scratch.path("a.vbj")).unwrap();
        let whole = (1..=4).flat_map(|turn| {
            let body = original.step(2 * turn).unwrap().intent.call.data;
            frames_behind(&original, &[body], &planted)
        });
        let (_, copy) = erase(&scratch, "a.vbj", "b.vbj", text(SECRET));
        assert_eq!(erased_frames(&copy), whole.collect(), "seed {seed}");
    }
}

/// An event that carries a part, with `@` in its place, and one of another text that may come between two parts.
const STREAMS: [(&str, &str); 6] = [
    (r#"{"id":"c","choices":[{"index":0,"delta":{"content":"@"}}]}"#, r#"{"choices":[{"delta":{"reasoning":"x"}}]}"#),
    (
        r#"{"choices":[{"delta":{"tool_calls":[{"function":{"arguments":"@"},"index":0}]},"index":0}]}"#,
        r#"{"choices":[{"delta":{"tool_calls":[{"function":{"arguments":"x"},"index":1}]},"index":0}]}"#,
    ),
    (
        r#"{"choices":[{"delta":{"tool_calls":[{"id":"a","function":{"arguments":"@"}}]}}]}"#,
        r#"{"choices":[{"delta":{"tool_calls":[{"id":"b","function":{"arguments":"x"}}]}}]}"#,
    ),
    (
        r#"{"type": "content_block_delta", "index": 1, "delta": {"type": "input_json_delta", "partial_json": "@"}}"#,
        r#"{"type": "ping"}"#,
    ),
    (r#"{"type":"response.output_text.delta","output_index":0,"delta":"@"}"#, r#"{"output_index":1,"delta":"x"}"#),
    (r#"{"choices":[{"logprobs":{"content":[{"token":"@","top_logprobs":[{"token":"x"}]}]}}]}"#, "[DONE]"),
];

#[test]
fn text_split_between_deltas_is_found_wherever_events_and_chunks_are_cut() {
    for seed in 0..120 {
        let scratch = Scratch::new();
        let mut random = fastrand::Rng::with_seed(seed);
        let ((event, other), newline) = (STREAMS[seed as usize % 6], ["\n", "\r\n", "\r"][random.usize(..3)]);
        let (before, after) = event.split_once('@').unwrap();
        let spelled = if random.bool() { ascii_escaped(SECRET) } else { SECRET.into() };
        let mut stream = format!(": it's \"alive{newline}");
        let mut planted = Vec::new();
        let mut rest = &spelled[..];
        while !rest.is_empty() {
            let (part, later) = rest.split_at(rest.ceil_char_boundary(random.usize(1..6)));
            stream += &format!("data: {other}{newline}{newline}data: {before}");
            planted.push(stream.len()..stream.len() + ascii_escaped(part).len());
            stream += &format!("{}{after}{newline}{newline}", ascii_escaped(part));
            rest = later;
        }
        if random.bool() {
            stream.truncate(planted.last().unwrap().end);
        }
        let writer = scratch.writer("a.vbj", Opening::new("a", Origin::Observed), key());
        let step = writer.begin(None, 1, &Call::new(Op::Exchange).data("a question")).unwrap();
        stream.as_bytes().chunks(random.usize(5..150)).for_each(|chunk| writer.chunk(step, chunk).unwrap());
        writer.commit().unwrap();

        let original = Journal::load(&scratch.path("a.vbj")).unwrap();
        let chunks: Vec<_> = original.step(1).unwrap().chunks.iter().map(|chunk| chunk.data).collect();
        let (_, copy) = erase(&scratch, "a.vbj", "b.vbj", text(SECRET));
        assert_eq!(erased_frames(&copy), frames_behind(&original, &chunks, &planted), "seed {seed}: {stream}");
    }
}

#[test]
fn a_compressed_text_goes_whole_with_or_without_its_header_and_only_if_it_holds_the_text() {
    let mut random = fastrand::Rng::with_seed(1);
    for (name, length) in
        [("gzip", 200_000), ("gzip", 99), ("deflate", 9000), ("br", 200_000), ("br", 99), ("zstd", 9000)]
    {
        let scratch = Scratch::new();
        let innocent = filler(&mut random, length);
        let guilty = compress(name, json!({"text": format!("{innocent}{SECRET}")}).to_string().as_bytes());
        let writer = scratch.writer("a.vbj", Opening::new("a", Origin::Confined), key());
        let step = writer.begin(None, 1, &Call::new(Op::Http { request: 1 }).data(&*guilty)).unwrap();
        for part in guilty.chunks(guilty.len() / 3) {
            writer.chunk(step, part).unwrap();
            let receive = Call::new(Op::Receive { request: 1, length: 0, block: true });
            writer.finish(writer.begin(None, 1, &receive).unwrap(), &Answer::ok(part)).unwrap();
        }
        let last = writer.begin(None, 1, &Call::new(Op::Exchange).data(compress(name, innocent.as_bytes()))).unwrap();
        writer.seal(EndReason::Completed).unwrap();

        let (_, copy) = erase(&scratch, "a.vbj", "b.vbj", text(SECRET));
        let kept = frames_behind(&copy, &[copy.step(last).unwrap().intent.call.data], &[0..1, 1..usize::MAX]);
        let mut left = BTreeSet::new();
        copy.for_each_frame(|number, found| {
            left.extend((found.kind == frame::kind::PIECE).then_some(number));
            Ok::<_, ReadError>(())
        })
        .unwrap();
        assert_eq!(left, kept, "{name} {length}");
    }
}

#[test]
fn text_inside_base64_is_found_at_any_alignment() {
    let scratch = Scratch::new();
    let mut random = fastrand::Rng::with_seed(2);
    let mut bodies = vec![
        format!("data:application/gzip;base64,{}", BASE64_STANDARD.encode(compress("gzip", SECRET.as_bytes()))),
        BASE64_STANDARD.encode(json!({"auth": BASE64_STANDARD.encode(SECRET)}).to_string()),
    ];
    for shift in 0..4 {
        let plain = format!("{}{} and more", filler(&mut random, 40 + shift), escaped(SECRET));
        let encoded = BASE64_STANDARD.encode(&plain);
        let lines: Vec<_> = encoded.as_bytes().chunks(60).map(|line| str::from_utf8(line).unwrap()).collect();
        bodies.push(json!({"content": lines.join("\n")}).to_string());
        bodies.push(format!("GET /{}/{}", "p".repeat(shift), BASE64_URL_SAFE_NO_PAD.encode(&plain)));
        bodies.push(form_encoded(&encoded));
    }
    let writer = scratch.writer("a.vbj", Opening::new("a", Origin::Confined), key());
    for body in bodies.iter().chain([&BASE64_STANDARD.encode(filler(&mut random, 500))]) {
        writer.begin(None, 1, &Call::new(Op::Tool).data(&**body)).unwrap();
    }
    writer.seal(EndReason::Completed).unwrap();
    let (redaction, _) = erase(&scratch, "a.vbj", "b.vbj", text(SECRET));
    let steps: Vec<_> = redaction.erased.iter().map(|spot| spot.location.step.unwrap()).collect();
    assert_eq!(steps, Vec::from_iter(1..=bodies.len() as u64));
}

#[test]
fn a_pattern_does_not_take_the_edge_of_a_window_for_the_edge_of_a_line() {
    let scratch = Scratch::new();
    let writer = scratch.writer("a.vbj", Opening::new("a", Origin::Observed), key());
    let history = format!("start {}", "x".repeat(100_000));
    for request in [&history, &format!("{history} and more")] {
        writer.begin(None, 1, &Call::new(Op::Exchange).data(&**request)).unwrap();
    }
    writer.seal(EndReason::Completed).unwrap();
    let (redaction, _) =
        erase(&scratch, "a.vbj", "b.vbj", Selection { patterns: vec!["^x".into()], ..Selection::default() });
    assert!(redaction.erased.is_empty());
}

#[test]
fn text_across_the_edge_of_a_window_is_found() {
    let scratch = Scratch::new();
    let writer = scratch.writer("a.vbj", Opening::new("a", Origin::Observed), key());
    let step = writer.begin(None, 1, &Call::new(Op::Exchange)).unwrap();
    let padding = ".".repeat((8 << 20) - 3);
    writer.chunk(step, format!("{padding}hunter2").as_bytes()).unwrap();
    writer.chunk(step, &padding.as_bytes()[..2 << 20]).unwrap();
    writer.seal(EndReason::Completed).unwrap();
    assert_eq!(erase(&scratch, "a.vbj", "b.vbj", text("hunter2")).0.erased[0].bytes, (64 << 10) + 4);
}
