use verbatim_format::*;

use crate::support::World;

/// A session whose steps have these results.
fn record(world: &World, name: &str, results: &[&str]) {
    let recording = world.home().record(Some(&world.path("a.vbj")), Opening::new(name, Origin::Observed)).unwrap();
    let agent = recording.writer.declare(Declaration::outside("agent", Role::Process, Origin::Observed)).unwrap();
    for result in results {
        let step = recording.writer.begin(None, agent, &Call::new(Op::Tool).target("notes.read")).unwrap();
        recording.writer.finish(step, &Answer::ok(*result)).unwrap();
    }
    recording.seal(EndReason::Completed).unwrap();
}

/// The text must be in the original's views, so that its absence from the copy's means something.
#[track_caller]
pub fn assert_erased(world: &World, original: &str, copy: &str, text: &str) {
    let shown = |name| {
        world.run(&["log", name, "--full", "--all"]).stdout + &world.run(&["log", name, "--full", "--json"]).stdout
    };
    assert!(shown(original).contains(text) && !shown(copy).contains(text), "{}", shown(copy));
    let bytes = world.read(copy);
    let frames = frame::Frame::split(&bytes[frame::MAGIC.len()..]);
    let pieces =
        frames.filter(|frame| frame.kind == frame::kind::PIECE).flat_map(|frame| piece::decode(frame.payload).unwrap());
    assert!(!String::from_utf8_lossy(&pieces.chain(bytes.iter().copied()).collect::<Vec<_>>()).contains(text));
}

#[test]
fn the_report_lists_what_went_and_never_prints_it() {
    let world = World::new();
    record(&world, "a", &["Zoë Quill", "call 555-0100", "public", "-----x", "the fifth"]);
    let original = world.read("a.vbj");
    world.write("names é.txt", "\u{feff}Zoë Quill\r\n\r\nnobody");
    let what = ["--text", "-----x", "--text-file", "names é.txt", "--pattern", r"\d{3}-\d{4}", "--step", "5"];
    let output = world.run(&[&["redact", "last", "-o", "b.vbj", "--reason", "privacy"], &what[..]].concat()).exits(0);
    let output =
        output.says("step 1, response: text 2").says("step 2, response: pattern 1").says("text 3 was found nowhere");
    assert!(!output.stdout.contains("Quill") && !output.stderr.contains("nobody"));
    world.run(&["verify", "b.vbj"]).exits(0).says("5 pieces").says("privacy");
    let steps = world.run(&["log", "b.vbj", "--json", "--full"]).json_lines();
    let is_kept: Vec<_> = steps.iter().map(|step| !step.to_string().contains("[erased]")).collect();
    assert_eq!(is_kept, [false, false, true, false, false]);
    assert_eq!(world.read("a.vbj"), original);
}

#[test]
fn a_copy_is_intact_only_for_those_who_trust_its_eraser_and_keeps_its_proof() {
    let recorder = World::new();
    let eraser = World::new();
    record(&recorder, "a", &["hunter2"]);
    eraser.write("a.vbj", recorder.read("a.vbj"));
    eraser.write("proof", recorder.run(&["ledger", "prove", "last"]).exits(0).stdout);
    eraser.run(&["redact", "a.vbj", "--text", "hunter2", "-o", "b.vbj"]).exits(0).says("untrusted");
    let [first, second] = [&recorder, &eraser].map(|world| world.run(&["key", "show"]).stdout);
    assert_eq!(eraser.run(&["verify", "b.vbj", "--json", "--key", &first]).exits(3).json()["verdict"], "redacted");
    eraser.run(&["verify", "b.vbj", "--key", &second]).exits(3).says("untrusted");
    eraser.run(&["verify", "b.vbj", "--key", &first, "--key", &second, "--proof", "proof"]).exits(0);
}

#[test]
fn bad_input_leaves_no_copy_and_a_match_that_cannot_be_erased_fails() {
    let world = World::new();
    record(&world, "about hunter2", &["hunter2"]);
    world.write("broken.vbj", [world.read("a.vbj"), b"x".into()].concat());
    world.write("empty.txt", "\r\n");
    let redact = |more: &[&str]| world.run(&[&["redact", "a.vbj", "-o", "b.vbj"], more].concat());
    redact(&[]).exits(2).says("--text");
    redact(&["--text", ""]).exits(2).says("is empty");
    redact(&["--text-file", "empty.txt"]).exits(2).says("holds no text");
    redact(&["--pattern", "("]).exits(2).says("pattern 1 is not a regular expression");
    redact(&["--step", "2"]).exits(2).says("has no step 2");
    redact(&["--step", "x"]).exits(2);
    redact(&["--text", "hunter2", "--reason", "had hunter2"]).exits(2).says("the reason holds text 1");
    world.run(&["redact", "broken.vbj", "--secrets", "-o", "b.vbj"]).exits(2).says("it is broken");
    world.run(&["pack", "broken.vbj", "-o", "b.vbj"]).exits(2).says("it is broken");
    world.run(&["redact", "a.vbj", "--secrets", "-o", "a.vbj"]).exits(2).says("exists already");
    world.run(&["pack", "a.vbj", "-o", "missing/b.vbj"]).exits(2).says("cannot write");
    assert_eq!(std::fs::read_dir(world.path("")).unwrap().count(), 3);

    redact(&["--text", "engine"]).exits(1).says("still in the copy's listing");
    let report = redact(&["--text", "hunter2", "--json"]).exits(1).says("still in the copy's session name").json();
    assert_eq!((&report["erased"][0]["step"], &report["remaining"][0]["which"]), (&1.into(), &1.into()));
    assert!(report["written"] == false && !world.path("b.vbj").exists());
    redact(&["--text", "hunter2", "--partial"]).exits(1).says("still in the copy's session name");
    world.run(&["verify", "b.vbj"]).exits(0).says("1 piece");
}

#[test]
fn pack_erases_likely_secrets_unless_told_to_keep_them() {
    let world = World::new();
    let token = format!("ghp_{}", "a1".repeat(18));
    record(&world, "a", &["harmless", &format!("the token is {token}")]);
    let kept = world.run(&["pack", "a.vbj", "--keep-secrets", "-o", "b.vbj"]).exits(0);
    assert!(kept.stderr.contains("step 2, response: GitHub token") && !kept.stderr.contains(&token));
    assert!(world.read("b.vbj").starts_with(&world.read("a.vbj")));
    world.run(&["pack", "a.vbj", "-o", "c.vbj"]).exits(0).says("step 2, response: GitHub token").says("replays only");
    assert_erased(&world, "a.vbj", "c.vbj", &token);
    world.run(&["verify", "c.vbj"]).exits(0).says("likely secrets");
    assert_eq!(world.run(&["pack", "c.vbj", "-o", "d.vbj"]).exits(0).stderr, "");

    let named = World::new();
    record(&named, &token, &["harmless"]);
    named.run(&["pack", "a.vbj", "-o", "b.vbj"]).exits(1).says("session name");
    assert!(!named.path("b.vbj").exists());
}

#[test]
fn the_demo_packs_into_a_copy_that_replays() {
    let world = World::new();
    world.run(&["demo", "-o", "a.vbj"]).exits(0);
    assert_eq!(world.run(&["pack", "a.vbj", "-o", "b.vbj"]).exits(0).stderr, "");
    assert_eq!(verdict(&world, &["replay", "b.vbj"], 0), "matched");
}

#[test]
fn text_is_erased_in_every_case_that_search_finds() {
    let world = World::new();
    record(&world, "a", &["Pat.Doe@Example.com", "pat.doe@example.com", "public"]);
    world.run(&["redact", "a.vbj", "--text", "pat.doe@example.com", "-o", "b.vbj"]).exits(0).says("2 places");
    world.run(&["search", "pat.doe@example.com", "--in", "a.vbj"]).exits(0);
    assert!(!world.run(&["search", "pat.doe@example.com", "--in", "b.vbj"]).stdout.contains("notes.read"));
}

fn verdict(world: &World, arguments: &[&str], status: i32) -> serde_json::Value {
    world.run(&[arguments, &["--json"]].concat()).exits(status).json()["verdict"].clone()
}

#[test]
fn a_redacted_session_still_verifies_but_neither_replays_nor_audits_as_whole() {
    let world = World::new();
    world.run(&["demo", "-o", "a.vbj"]).exits(0);
    let steps = world.run(&["log", "a.vbj", "--json", "--full", "kind:tool acct-4471-north"]).json_lines();
    let step = steps[0]["step"].to_string();
    for (copy, what) in [("text.vbj", ["--text", "acct-4471-north"]), ("step.vbj", ["--step", &step])] {
        world.run(&[&["redact", "a.vbj", "-o", copy], &what[..]].concat()).exits(0);
        assert_erased(&world, "a.vbj", copy, "acct-4471-north");
        world.run(&["log", copy]).exits(0).says("Summarise the newest bug report");
        assert_eq!(verdict(&world, &["verify", copy], 0), "intact");
        assert_eq!(verdict(&world, &["audit", copy], 3), "unproven");
        let replayed = world.run(&["replay", copy, "--json"]).exits(3).says("erased").json();
        assert!(replayed["verdict"] == "incomplete" && replayed["executed"] != 0, "{replayed}");
    }
}

/// With a section of this many bytes that ends in a marker.
fn record_component(world: &World, padding: usize) {
    let text = format!(
        r#"(component
            (@custom "padding" "{}a marker in the code")
            (core module $module (func (export "answer") (result i32) i32.const 42))
            (core instance $instance (instantiate $module))
            (func (export "answer") (result u32) (canon lift (core func $instance "answer"))))"#,
        ".".repeat(padding)
    );
    world.write("tool.wasm", wat::parse_str(text).unwrap());
    world.write("spec.toml", "name = \"large\"\n[tools.tool]\ncomponent = \"tool.wasm\"\n");
    world.run(&["call", "spec.toml", "tool.answer", "{}", "-o", "a.vbj"]).exits(0).says("42");
}

#[test]
fn a_packed_journal_replays_with_an_empty_home() {
    let recorder = World::new();
    let stranger = World::new();
    record_component(&recorder, MAX_EMBEDDED);
    recorder.run(&["pack", "a.vbj", "-o", "packed.vbj"]).exits(0).says("Added tool");
    for name in ["a.vbj", "packed.vbj"] {
        stranger.write(name, recorder.read(name));
    }
    stranger.run(&["replay", "a.vbj"]).exits(3).says("verbatim pack");
    stranger.run(&["pack", "a.vbj", "-o", "b.vbj"]).exits(2).says("where it was recorded");
    let key = recorder.run(&["key", "show"]).stdout;
    assert_eq!(verdict(&stranger, &["replay", "packed.vbj", "--key", &key], 0), "matched");
    stranger.run(&["pack", "packed.vbj", "-o", "again.vbj"]).exits(0);
    assert!(stranger.read("again.vbj") == stranger.read("packed.vbj"));

    recorder.run(&["redact", "packed.vbj", "--pattern", "^42$", "-o", "other.vbj"]).exits(0).says("pattern 1");
    stranger.write("other.vbj", recorder.read("other.vbj"));
    stranger.run(&["replay", "other.vbj"]).exits(3).says("erased");
}

#[test]
fn text_is_erased_from_a_components_code_whether_embedded_or_attached() {
    for padding in [0, MAX_EMBEDDED] {
        let recorder = World::new();
        let stranger = World::new();
        record_component(&recorder, padding);
        recorder.run(&["pack", "a.vbj", "-o", "b.vbj"]).exits(0);
        recorder.run(&["redact", "b.vbj", "--text", "a marker", "-o", "c.vbj"]).exits(0).says("code of tool: text 1");
        let code = |name| {
            let journal = Journal::load(&recorder.path(name)).unwrap();
            journal.components().iter().find_map(|component| journal.read_code(component).ok().flatten())
        };
        assert!(code("b.vbj").is_some() && code("c.vbj").is_none());
        stranger.write("c.vbj", recorder.read("c.vbj"));
        assert_eq!(verdict(&stranger, &["replay", "c.vbj"], 3), "incomplete");
    }
}

#[test]
fn an_erased_component_is_not_packed_again_even_with_a_fork() {
    let world = World::new();
    record_component(&world, MAX_EMBEDDED);
    world.run(&["pack", "a.vbj", "-o", "packed.vbj"]).exits(0);
    let holds_marker = |name: &str| String::from_utf8_lossy(&world.read(name)).contains("a marker in the code");
    assert!(holds_marker("packed.vbj"));
    for original in ["a.vbj", "packed.vbj"] {
        let [shared, again, fork, packed] =
            ["shared", "again", "fork", "last"].map(|name| format!("{name}-{original}"));
        world.run(&["redact", original, "--text", "a marker", "-o", &shared]).exits(0).says("code of tool: text 1");
        world.run(&["verify", &shared]).exits(0).says("the component");
        world.run(&["pack", &shared, "-o", &again]).exits(0).says("left out");
        assert!(!holds_marker(&again));

        let parent = Journal::load(&world.path(&shared)).unwrap();
        let opening = Opening::new("fork", Origin::Confined);
        let opening = Opening { parent: Some(parent.signed_prefix(u64::MAX, 1).unwrap()), ..opening };
        let recording = world.home().record(Some(&world.path(&fork)), opening).unwrap();
        let digest = parent.components()[0].digest;
        recording
            .writer
            .declare(Declaration { digest, ..Declaration::outside("tool", Role::Tool, Origin::Confined) })
            .unwrap();
        recording.seal(EndReason::Completed).unwrap();
        world.run(&["pack", &fork, "-o", &packed]).exits(0).says("left out");
        assert!(!holds_marker(&packed));
    }
}

/// Writes `old.vbj` as 0.1.0 redacted a packed journal: the result is erased, and the component is gone with no note.
fn redact_as_the_first_release(world: &World) {
    record_component(world, MAX_EMBEDDED);
    world.run(&["redact", "a.vbj", "--pattern", "^42$", "-o", "old.vbj"]).exits(0);
}

fn has_marker(bytes: &[u8]) -> bool {
    String::from_utf8_lossy(bytes).contains("a marker in the code")
}

#[test]
fn a_component_that_a_redaction_may_have_dropped_is_packed_only_on_request() {
    let world = World::new();
    redact_as_the_first_release(&world);
    // This fork carries none of the erased pieces, and so none of the notes.
    world.run(&["fork", "old.vbj", "--at", "1", "--spec", "spec.toml", "-o", "fork.vbj"]).exits(0);
    for journal in ["old.vbj", "fork.vbj"] {
        let [plain, asked] = ["plain", "asked"].map(|name| format!("{name}-{journal}"));
        world.run(&["pack", journal, "-o", &plain]).exits(0).says("Left out tool").says("--add-components");
        world.run(&["pack", journal, "-o", &asked, "--add-components"]).exits(0).says("Added tool");
        assert!(!has_marker(&world.read(&plain)) && has_marker(&world.read(&asked)));
    }
}
