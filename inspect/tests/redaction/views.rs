//! No view of a redacted copy shows the text, however the views join it.

use serde_json::json;
use verbatim_format::*;
use verbatim_inspect::view::{Filter, Matcher, Phrase, Term, Test, View};

use crate::copies::{erase, filler, text};
use crate::support::*;

const TEXTS: [&str; 4] = ["pat.doe@example.com", "Zoë Οδυσσέας Kask", "C:\\box <a/b>", "Ada Lovelace"];
const ROUTES: usize = 7;

fn in_any_case(random: &mut fastrand::Rng, text: &str) -> String {
    let change = |letter: char| if random.bool() { letter.to_uppercase().to_string() } else { letter.to_string() };
    text.chars().map(change).collect()
}

fn stream(writer: &Writer, path: &str, events: &[serde_json::Value]) {
    let call = Call::new(Op::Exchange).target(format!("POST https://api.example{path}")).data("{}");
    let step = writer.begin(None, 1, &call).unwrap();
    let head = http::Head { status: 200, headers: vec![("content-type".into(), "text/event-stream".into())] };
    writer.fact(step, FactKind::Head, &head.encode()).unwrap();
    events.iter().for_each(|event| writer.chunk(step, format!("data: {event}\n\n").as_bytes()).unwrap());
    writer.finish(step, &Answer::default()).unwrap();
}

/// Records the text by one of the routes on which it can reach a view.
fn plant(writer: &Writer, random: &mut fastrand::Rng, route: usize, text: &str) {
    let (front, back) = text.split_at(text.ceil_char_boundary(random.usize(3..text.len() - 3)));
    let result = |call: Call, answer: &str| {
        writer.finish(writer.begin(None, 1, &call).unwrap(), &Answer::ok(answer)).unwrap();
    };
    let delta = |content: serde_json::Value| json!({"choices": [{"index": 0, "delta": {"content": content}}]});
    match route {
        0 => {
            let length = random.usize(4070..4096);
            result(Call::new(Op::Tool), &format!("{}{text}", filler(random, length)));
        }
        1 => result(Call::new(Op::Tool).data(json!({"arguments": json!([text]).to_string()}).to_string()), ""),
        2 => result(Call::new(Op::Tool), &text.replace('\\', r"\\\").replace('<', r"\U003C")),
        3 => result(Call::new(Op::Say).data(text.replace(' ', "\n  ")), ""),
        4 => stream(
            writer,
            "/v1/messages",
            &[
                json!({"type": "message_start", "message": {"role": "assistant", "content": []}}),
                json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": front}}),
                json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": back}}),
            ],
        ),
        5 => stream(
            writer,
            "/v1/chat/completions",
            &[delta(json!(front)), delta(json!([{"type": "text", "text": back}]))],
        ),
        // The text is whole again once the one in its middle is erased.
        _ => stream(writer, "/v1/chat/completions", &[front, text, "", back].map(|part| delta(json!(part)))),
    }
}

fn is_shown(journal: &Journal, text: &str) -> bool {
    let phrase = Phrase::new(text).unwrap();
    let term = Term { is_negated: false, test: Test::Text(vec![phrase.clone()]) };
    let mut matcher = Matcher::new(&Filter { terms: vec![term] });
    let mut view = View::new(journal);
    (1..=journal.step_count()).any(|step| {
        let listed = format!("{} {}", view.describe(step).unwrap().headline(100), json!(view.bodies(step).unwrap()));
        phrase.regex().is_match(listed.as_bytes())
            || matcher.matches(&mut view, &journal.outline(step).unwrap()).unwrap()
    })
}

#[test]
fn no_view_finds_the_text_in_a_copy_or_in_the_parent_that_it_carries() {
    for seed in 0..3 * ROUTES * TEXTS.len() {
        let scratch = Scratch::new();
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let wanted = TEXTS[seed % TEXTS.len()];
        let writer = scratch.writer("a.vbj", Opening::new("a", Origin::Observed), key());
        for route in [seed % ROUTES].into_iter().chain(random.bool().then(|| random.usize(..ROUTES))) {
            let spelled = in_any_case(&mut random, wanted);
            plant(&writer, &mut random, route, &spelled);
        }
        writer.finish(writer.begin(None, 1, &Call::new(Op::Tool)).unwrap(), &Answer::ok("harmless")).unwrap();
        writer.seal(EndReason::Completed).unwrap();
        let original = Journal::load(&scratch.path("a.vbj")).unwrap();
        assert!(is_shown(&original, wanted), "seed {seed}");

        let (redaction, copy) = erase(&scratch, "a.vbj", "b.vbj", text(wanted));
        assert!(redaction.remaining.is_empty() && redaction.unmatched.is_empty(), "seed {seed}");
        assert!(!is_shown(&copy, wanted) && is_shown(&copy, "harmless"), "seed {seed}");

        let parent = Some(original.signed_prefix(u64::MAX, 1).unwrap());
        let fork = scratch.writer("c.vbj", Opening { parent, ..Opening::new("c", Origin::Observed) }, key());
        fork.seal(EndReason::Completed).unwrap();
        let (_, copy) = erase(&scratch, "c.vbj", "d.vbj", text(wanted));
        let parent = copy.ancestors().unwrap().remove(0);
        assert!(!is_shown(&parent, wanted) && is_shown(&parent, "harmless"), "seed {seed}");
    }
}

#[test]
fn text_is_found_in_a_file_that_was_read_backwards() {
    let scratch = Scratch::new();
    let writer = scratch.writer("a.vbj", Opening::new("a", Origin::Confined), key());
    for (offset, part) in [(7, " two"), (3, "ter2"), (0, "hun")] {
        let read = Call::new(Op::File { handle: 1, action: FileAction::Read { offset, length: 4 } });
        writer.finish(writer.begin(None, 1, &read).unwrap(), &Answer::ok(part)).unwrap();
    }
    writer.seal(EndReason::Completed).unwrap();
    let (redaction, _) = erase(&scratch, "a.vbj", "b.vbj", text("hunter2"));
    assert_eq!(redaction.erased.iter().map(|spot| spot.location.step.unwrap()).collect::<Vec<_>>(), [2, 3]);
}
