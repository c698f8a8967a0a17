use serde_json::Value;
use verbatim_format::{Answer, Call, Code, Declaration, EndReason, Op, Opening, Origin, Role};

use crate::import::claude_transcript;
use crate::support::World;

fn imported(extra: &str) -> World {
    let world = World::new();
    world.write("a.jsonl", claude_transcript() + extra);
    world.run(&["import", "a.jsonl", "-o", "a.vbj"]).exits(0);
    world
}

fn spans(lines: Vec<Value>) -> Vec<Value> {
    lines
        .iter()
        .flat_map(|line| line["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone())
        .collect()
}

#[test]
fn a_report_gives_the_verdicts_that_the_reader_would_get() {
    let world = imported("");
    let stranger = World::new();
    let report = world.run(&["export", "a.vbj", "--to", "html"]).exits(0).says(r#"id="verify">intact<"#);
    assert!(!report.says(r#"id="audit">unproven<"#).says("&lt;b&gt;notes").stdout.contains("<b>notes"));
    stranger.write("a.vbj", world.read("a.vbj"));
    stranger.run(&["export", "a.vbj", "--to", "html"]).exits(0).says(r#"id="verify">untrusted<"#);

    let mut bytes = world.read("a.vbj");
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    world.write("a.vbj", bytes);
    world
        .run(&["export", "a.vbj", "--to", "html"])
        .exits(1)
        .says(r#"id="verify">broken<"#)
        .says(r#"id="audit">broken<"#);
    world.run(&["export", "a.vbj", "--to", "otlp"]).exits(1);
}

#[test]
fn an_export_warns_of_kept_secrets_and_overwrites_no_journal() {
    let world = imported(&format!("{{\"note\":\"ghp_{}\"}}", "aB3dE6".repeat(6)));
    let journal = world.read("a.vbj");
    world.run(&["export", "a.vbj", "--to", "html", "-o", "a.vbj"]).exits(2).says("never overwritten");
    assert_eq!(world.read("a.vbj"), journal);
    for _ in 0..2 {
        world
            .run(&["export", "a.vbj", "--to", "html", "-o", "a.html", "--keep-secrets"])
            .exits(0)
            .says("may hold secrets");
    }
    assert!(world.read("a.html").ends_with(b"</html>\n"));
}

#[test]
fn a_trace_has_content_only_when_asked() {
    let world = imported("");
    let plain = world.run(&["export", "a.vbj", "--to", "otlp"]).exits(0);
    let full = world.run(&["export", "a.vbj", "--to", "otlp", "--full"]).exits(0);
    for content in ["Tidy", "Looking.", "/etc/passwd", "result of a"] {
        assert!(!plain.stdout.contains(content) && full.stdout.contains(content), "{content}");
    }
    let spans = spans(plain.json_lines());
    let names: Vec<_> = spans.iter().map(|span| span["name"].as_str().unwrap()).collect();
    assert_eq!(
        names[..5],
        ["invoke_agent claude-code", "user listen", "chat a-model", "execute_tool Read", "execute_tool Bash"]
    );
    assert_eq!((&spans[3]["status"]["code"], &spans[4]["status"]["code"]), (&Value::Null, &2.into()));
}

#[test]
fn a_long_session_gives_a_short_report_that_still_shows_the_last_refusal_and_a_whole_trace() {
    let world = World::new();
    let recording = world.home().record(None, Opening::new("long", Origin::Observed)).unwrap();
    let writer = &recording.writer;
    let party = writer.declare(Declaration::outside("agent", Role::Process, Origin::Observed)).unwrap();
    for number in 1..=2500 {
        let step = writer.begin(None, party, &Call::new(Op::Dns).target(format!("{number}.example"))).unwrap();
        writer.finish(step, &if number < 2500 { Answer::default() } else { Answer::denied(Code::Dns, "no") }).unwrap();
    }
    recording.seal(EndReason::Completed).unwrap();
    world
        .run(&["export", "last", "--to", "html"])
        .exits(0)
        .says("999 later steps did not fit")
        .says(r#"id="step-2500""#);
    let batches = world.run(&["export", "last", "--to", "otlp"]).exits(0).json_lines();
    assert_eq!((batches.len(), spans(batches).len()), (2, 2501));
}

#[test]
fn an_export_masks_just_the_secret_however_it_is_split_cut_or_escaped() {
    const BODY: &str = "Qx7Zr4Kw9Jv2Qx8Zr5Kw0Jv3Qx9Zr6Kw1Jv4";
    let token = format!("ghp_{BODY}");
    let world = World::new();
    let recording = world.home().record(None, Opening::new("secrets", Origin::Observed)).unwrap();
    let writer = &recording.writer;
    let agent = writer.declare(Declaration::outside("agent", Role::Process, Origin::Observed)).unwrap();
    let tool = |arguments: String, result: String| {
        let step = writer.begin(None, agent, &Call::new(Op::Tool).target("notes.read").data(arguments)).unwrap();
        writer.finish(step, &Answer::ok(result)).unwrap();
    };
    tool(format!(r#"{{"a":"<before>\n{token}\nafter"}}"#), format!(r#"{{"b":"{}"}}"#, token.replace('Z', r"\u005a")));
    // A headline, an excerpt and a span's attribute each end somewhere in these.
    for limit in [120, 2000, 64 << 10] {
        for shown in [9, 25] {
            tool(format!("{} {token}", ".".repeat(limit - shown)), String::new());
        }
    }
    let step = writer.begin(None, agent, &Call::new(Op::Exchange).target("GET https://example.com/events")).unwrap();
    for part in token.as_bytes().chunks(5) {
        let event = format!("data: {{\"delta\":\"{}\"}}\n\n", str::from_utf8(part).unwrap());
        writer.chunk(step, event.as_bytes()).unwrap();
    }
    writer.finish(step, &Answer::default()).unwrap();
    recording.seal(EndReason::Completed).unwrap();

    for (format, around) in [
        (&["--to", "html"][..], r"&lt;before&gt;\n[credential]\nafter"),
        (&["--to", "otlp", "--full"], r"<before>\\n[credential]\\nafter"),
    ] {
        let export = |more: &[&str]| world.run(&[&["export", "last"], format, more].concat()).exits(0);
        let masked = export(&[]).says(around).says("masked likely secrets in");
        for at in 0..BODY.len() - 3 {
            assert!(!masked.stdout.contains(&BODY[at..at + 4]), "{format:?} holds {}", &BODY[at..at + 4]);
        }
        assert!(export(&["--keep-secrets"]).stdout.contains(&token));
    }
}
