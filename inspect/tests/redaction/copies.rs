use std::collections::BTreeSet;

use serde_json::json;
use verbatim_format::frame::kind;
use verbatim_format::*;
use verbatim_inspect::redact::{self, Cause, RedactError, Redaction, Selection};

use crate::spellings::compress;
use crate::support::*;

/// Words that do not repeat.
pub fn filler(random: &mut fastrand::Rng, length: usize) -> String {
    (1..=length).map(|at| if at % 7 == 0 || at == length { ' ' } else { random.lowercase() }).collect()
}

pub fn text(text: &str) -> Selection {
    Selection { texts: vec![text.into()], ..Selection::default() }
}

fn try_erase(scratch: &Scratch, from: &str, to: &str, selection: &Selection) -> Result<Redaction, RedactError> {
    let journal = Journal::load(&scratch.path(from)).unwrap();
    redact::redact(&journal, selection, &scratch.path(to), (&key(), &trust()), &|_| None, |_| ())
}

pub fn erase(scratch: &Scratch, from: &str, to: &str, selection: Selection) -> (Redaction, Journal) {
    (try_erase(scratch, from, to, &selection).unwrap(), Journal::load(&scratch.path(to)).unwrap())
}

pub fn erased_frames(journal: &Journal) -> BTreeSet<u64> {
    let mut frames = BTreeSet::new();
    let visited = journal.for_each_frame(|number, frame| {
        frames.extend((frame.kind == kind::ERASED).then_some(number));
        Ok::<_, ReadError>(())
    });
    visited.map(|()| frames).unwrap()
}

/// Every piece that is left, end to end.
fn all_text(path: &std::path::Path) -> String {
    let bytes = std::fs::read(path).unwrap();
    let pieces = frame::Frame::split(&bytes[8..]).filter(|frame| frame.kind == kind::PIECE);
    String::from_utf8_lossy(&pieces.flat_map(|frame| piece::decode(frame.payload).unwrap()).collect::<Vec<_>>()).into()
}

fn call(writer: &Writer, parent: Option<u64>, call: Call, answer: &str) -> u64 {
    let step = writer.begin(parent, 1, &call).unwrap();
    writer.finish(step, &Answer::ok(answer)).map(|_| step).unwrap()
}

#[test]
fn a_copy_is_intact_only_with_a_trusted_note_and_broken_with_none() {
    let scratch = Scratch::new();
    let original = check(&scratch.small_journal("a.vbj", key()));
    let (redaction, _) = erase(&scratch, "a.vbj", "b.vbj", Selection { reason: "why".into(), ..text("history") });
    assert_eq!((redaction.report.verdict, redaction.report.head), (Verdict::Intact, original.head));
    assert_eq!(redaction.report.erasures[0].reason, "why");

    let once = Journal::load(&scratch.path("b.vbj")).unwrap();
    let stranger = SigningKey::generate();
    let twice =
        redact::redact(&once, &text("yes"), &scratch.path("c.vbj"), (&stranger, &trust()), &|_| None, |_| ()).unwrap();
    let trusted: Vec<_> = twice.report.erasures.iter().map(|erasure| erasure.trusted).collect();
    assert_eq!((twice.report.verdict, trusted), (Verdict::Redacted, vec![true, false]));
    let frames = split(&std::fs::read(scratch.path("c.vbj")).unwrap());
    assert_eq!(check(&join(&frames[..frames.len() - 1])).verdict, Verdict::Broken);
}

#[test]
fn an_erased_yes_leaves_nothing_to_tell_it_from_a_no() {
    let scratch = Scratch::new();
    let writer = scratch.writer("a.vbj", Opening::new("a", Origin::Confined), key());
    for answer in ["yes", "no", "yes"] {
        call(&writer, None, Call::new(Op::Listen), answer);
    }
    writer.seal(EndReason::Completed).unwrap();
    let (_, copy) = erase(&scratch, "a.vbj", "b.vbj", Selection { steps: vec![1..=3], ..Selection::default() });
    let sizes = [1, 2, 3].map(|step| copy.size(copy.step(step).unwrap().answer().unwrap().data));
    assert_eq!(sizes, [64; 3]);

    let of_kind = |name, wanted| {
        split(&std::fs::read(scratch.path(name)).unwrap()).into_iter().filter(move |frame| frame[0] == wanted)
    };
    let digests: BTreeSet<_> = of_kind("b.vbj", kind::ERASED).collect();
    assert_eq!(digests.len(), 3, "equal answers have equal digests");
    // A guess could be confirmed only with the salt.
    let bytes = std::fs::read(scratch.path("b.vbj")).unwrap();
    for piece in of_kind("a.vbj", kind::PIECE) {
        assert!(!bytes.windows(16).any(|window| window == &piece[frame::HEADER_LEN..][..16]));
    }
}

#[test]
fn text_is_erased_in_a_forks_parent_and_the_copy_can_be_forked() {
    let scratch = Scratch::new();
    let writer = scratch.writer("a.vbj", Opening::new("a", Origin::Confined), key());
    let step = writer.begin(None, 1, &Call::new(Op::Exchange)).unwrap();
    for part in ["hun", "ter2"] {
        writer.chunk(step, format!("data: {}\n\n", json!({"delta": part})).as_bytes()).unwrap();
    }
    writer.seal(EndReason::Completed).unwrap();
    let fork = |parent: &str, name| {
        let parent = Some(Journal::load(&scratch.path(parent)).unwrap().signed_prefix(u64::MAX, 1).unwrap());
        let writer = scratch.writer(name, Opening { parent, ..Opening::new("fork", Origin::Confined) }, key());
        call(&writer, None, Call::new(Op::Tool).target("kept"), "hunter2");
        writer.seal(EndReason::Completed).unwrap();
    };
    fork("a.vbj", "b.vbj");
    let (redaction, _) = erase(&scratch, "b.vbj", "c.vbj", text("hunter2"));
    let ancestors: Vec<_> = redaction.erased.iter().map(|spot| spot.location.ancestor).collect();
    assert_eq!(ancestors, [None, Some(writer.start().session)]);
    fork("c.vbj", "d.vbj");
    assert_eq!(erase(&scratch, "d.vbj", "e.vbj", text("hunter2")).0.report.verdict, Verdict::Intact);
    assert_eq!(all_text(&scratch.path("e.vbj")), "keptkept");
}

#[test]
fn whatever_a_crash_left_the_copy_lacks_the_text_and_is_never_intact() {
    let scratch = Scratch::new();
    let bytes = scratch.small_journal("a.vbj", key());
    for length in (0..bytes.len()).step_by(23) {
        std::fs::write(scratch.path("cut.vbj"), &bytes[..length]).unwrap();
        let name = format!("{length}.vbj");
        match try_erase(&scratch, "cut.vbj", &name, &text("yes")) {
            Ok(redaction) => assert_eq!(redaction.report.verdict, Verdict::Unsealed),
            Err(RedactError::Copy(copy::CopyError::Unusable(_))) if check(&bytes[..length]).proven.frame == 0 => {
                continue;
            }
            Err(error) => panic!("{length}: {error}"),
        }
        let copy = std::fs::read(scratch.path(&name)).unwrap();
        assert!(!copy.windows(4).any(|window| window == b"\x03yes"), "{length}");
    }
}

#[test]
fn pieces_that_no_record_names_are_searched_too() {
    let scratch = Scratch::new();
    let writer = scratch.writer("a.vbj", Opening::new("a", Origin::Confined), key());
    writer.begin(None, 99, &Call::new(Op::Tool).target("kept").data("hunter2")).unwrap_err();
    writer.commit().unwrap();
    let (redaction, _) = erase(&scratch, "a.vbj", "b.vbj", text("hunter2"));
    assert_eq!(redaction.erased[0].location.part, "unfinished_record");
    assert_eq!(all_text(&scratch.path("b.vbj")), "kept");
}

#[test]
fn text_split_between_reads_writes_or_prints_is_found() {
    let scratch = Scratch::new();
    let writer = scratch.writer("a.vbj", Opening::new("a", Origin::Confined), key());
    let tool = Some(writer.begin(None, 1, &Call::new(Op::Tool)).unwrap());
    let file = |handle, action| Call::new(Op::File { handle, action });
    for part in ["one ", "hun", "ter2", " two"] {
        call(&writer, tool, file(1, FileAction::Read { offset: 0, length: 9 }), part);
        call(&writer, tool, file(2, FileAction::Read { offset: 0, length: 9 }), "-");
        call(&writer, tool, file(3, FileAction::Write { offset: None }).data(part), "");
        call(&writer, tool, Call::new(Op::Print { error: true }).data(part), "");
        call(&writer, tool, Call::new(Op::Say).data(part), "");
    }
    writer.seal(EndReason::Completed).unwrap();
    erase(&scratch, "a.vbj", "b.vbj", text("hunter2"));
    assert_eq!(all_text(&scratch.path("b.vbj")), "one -one one one -- two- two two two");
}

#[test]
fn text_split_between_prints_is_found_around_a_log_message() {
    let scratch = Scratch::new();
    let writer = scratch.writer("a.vbj", Opening::new("a", Origin::Confined), key());
    let tool = Some(writer.begin(None, 1, &Call::new(Op::Tool)).unwrap());
    let print = || Call::new(Op::Print { error: true });
    call(&writer, tool, print().data("hun"), "");
    call(&writer, tool, print().detail("warn").data("slow"), "");
    call(&writer, tool, print().data("ter2"), "");
    writer.seal(EndReason::Completed).unwrap();
    erase(&scratch, "a.vbj", "b.vbj", text("hunter2"));
    let left = all_text(&scratch.path("b.vbj"));
    assert!(left.contains("slow") && !left.contains("hun") && !left.contains("ter2"), "{left}");
}

#[test]
fn a_step_goes_with_its_children_and_its_repeats_but_not_the_history_before_it() {
    let scratch = Scratch::new();
    let mut random = fastrand::Rng::with_seed(3);
    let writer = scratch.writer("a.vbj", Opening::new("a", Origin::Confined), key());
    let earlier = filler(&mut random, 5000);
    let file = "Ada earns \"91,000\" a year\nBob earns 72,000 a year\n";
    let reply = |text: &str| json!({"blocks": [{"text": text}], "stop": "end", "model": "the-same-model"}).to_string();
    call(&writer, None, Call::new(Op::Model).data(&*earlier), &reply("I will read it"));
    let tool = writer.begin(None, 1, &Call::new(Op::Tool).target("files.read")).unwrap();
    let read = call(&writer, Some(tool), Call::new(Op::File { handle: 1, action: FileAction::ReadLink }), file);
    let numbered: String = (1..).zip(file.lines()).map(|(number, line)| format!("{number}: {line}\n")).collect();
    writer.finish(tool, &Answer::ok(&*numbered)).unwrap();
    let request = format!("{earlier}{}", json!({"content": numbered}));
    let model = call(&writer, None, Call::new(Op::Model).data(request), &reply("They differ widely"));
    call(&writer, None, Call::new(Op::Say).data("They differ widely"), "");
    writer.seal(EndReason::Completed).unwrap();

    let left = |step: u64| {
        let name = format!("{step}.vbj");
        erase(&scratch, "a.vbj", &name, Selection { steps: vec![step..=step], ..Selection::default() });
        let left = all_text(&scratch.path(&name));
        [&earlier, "I will read it", "files.read", "earns", "widely"].map(|text| left.contains(text))
    };
    assert_eq!(left(tool), [true, true, false, false, true]);
    assert_eq!(left(read), [true, true, true, false, true]);
    assert_eq!(left(model), [true, true, true, true, false]);
}

#[test]
fn what_cannot_be_searched_is_erased_and_what_cannot_be_erased_is_reported() {
    let scratch = Scratch::new();
    let writer = scratch.writer("a.vbj", Opening::new("about hunter2", Origin::Confined), key());
    let bomb = compress("zstd", &vec![0; 16 << 20]).repeat(1000);
    writer.begin(None, 1, &Call::new(Op::Exchange).data(bomb)).unwrap();
    writer.seal(EndReason::Completed).unwrap();
    let selection =
        Selection { texts: vec!["hunter2".into(), "absent".into()], allows_remaining: true, ..Selection::default() };
    let (redaction, _) = erase(&scratch, "a.vbj", "b.vbj", selection);
    assert_eq!(redaction.erased[0].causes, [Cause::Unsearchable].into());
    assert_eq!((redaction.remaining[0].part, redaction.unmatched), ("session_name", vec![Cause::Text(2)]));
}

#[test]
fn the_scan_suspects_each_kind_of_secret_and_no_ordinary_text() {
    // Put together here, so that no scanner suspects this file.
    let tail = "a1B2c3D4e5".repeat(5);
    let prefixes = ["sk-ant-api03-", "sk-", "AIza", "ghp_", "glpat-", "xoxb-", "sk_live_", "hf_", "PASSWORD="];
    let mut secrets = prefixes.map(|prefix| format!("{prefix}{tail}")).to_vec();
    secrets.extend([
        format!("AKIA{}", tail[..16].to_uppercase()),
        format!("-----BEGIN RSA {0} KEY-----\n{tail}\n{tail}\n-----END RSA {0} KEY-----", "PRIVATE"),
        SigningKey::generate().private_text(),
        format!("eyJ{tail}.eyJ{tail}.{tail}"),
        format!("postgres://app:{}@db.example/app", &tail[..9]),
        format!("Authorization: Bearer {tail}"),
        json!({"client_secret": &tail[..12]}).to_string(),
    ]);
    let ordinary = [
        "authorization: Bearer verbatim-secret-0123456789abcdef",
        "a risk-assessment-of-the-quarterly-results and task-0123456789abcdefghijklmnop",
        "password = input(); api_key = os.environ['OPENAI_API_KEY']; secret: ${{ secrets.TOKEN2 }}",
        "https://example.com:8443/a@b and postgres://app:${PASSWORD}@db and Authorization: Bearer $TOKEN",
        r#"{"max_tokens":100000000,"id":"call_a1B2c3D4e5a1B2c3D4e5a1B2","password":"required"}"#,
    ];
    let scratch = Scratch::new();
    let writer = scratch.writer("a.vbj", Opening::new("a", Origin::Confined), key());
    for text in secrets.iter().map(String::as_str).chain(ordinary) {
        call(&writer, None, Call::new(Op::Tool), &json!(format!("line\n{text}\n")).to_string());
    }
    writer.seal(EndReason::Completed).unwrap();
    let found = redact::likely_secrets(&Journal::load(&scratch.path("a.vbj")).unwrap(), |_| ()).unwrap();
    let steps: Vec<_> = found.iter().map(|spot| spot.location.step.unwrap()).collect();
    assert_eq!(steps, Vec::from_iter(1..=secrets.len() as u64));
    let (_, copy) = erase(&scratch, "a.vbj", "b.vbj", Selection { secrets: true, ..Selection::default() });
    assert_eq!(erased_frames(&copy).len(), secrets.len());
    assert!(redact::likely_secrets(&copy, |_| ()).unwrap().is_empty());
}
