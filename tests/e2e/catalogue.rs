use std::process::Stdio;

use serde_json::Value;
use verbatim_format::{Answer, Call, Code, Declaration, EndReason, FileAction, Op, Opening, Origin, Recording, Role};

use crate::support::World;

const DAY: i64 = 86_400_000_000;

fn request(recording: &Recording, host: &str) {
    let call = Call::new(Op::Http { request: 1 }).target(format!("POST https://{host}/upload")).data("the payload");
    let step = recording.writer.begin(Some(2), 1, &call).unwrap();
    let answer =
        if host.contains("evil") { Answer::denied(Code::NotGranted, "not granted") } else { Answer::http(200) };
    recording.writer.finish(step, &answer).unwrap();
    recording.writer.commit().unwrap();
}

/// A session on the given day of January 1970, which reads a path and sends to a host.
fn begin(world: &World, output: Option<&str>, name: &str, day: i64, path: &str, host: &str) -> Recording {
    let opening = Opening { time: (day - 1) * DAY, ..Opening::new(name, Origin::Observed) };
    let recording = world.home().record(output.map(|name| world.path(name)).as_deref(), opening).unwrap();
    let writer = &recording.writer;
    writer.declare(Declaration::outside(&format!("{name}-tools"), Role::Tool, Origin::Observed)).unwrap();
    let read = Op::File { handle: 1, action: FileAction::Read { offset: 0, length: 99 } };
    for (parent, call, answer) in [
        (None, Call::new(Op::Listen), format!("Please do the {name} chores \x1b[2J")),
        (None, Call::new(Op::Tool).target(format!("{name}.run")).data("{}"), String::new()),
        (Some(2), Call::new(read).target(path), format!("Confidential notes of day {day}")),
    ] {
        writer.finish(writer.begin(parent, 1, &call).unwrap(), &Answer::ok(answer)).unwrap();
    }
    request(&recording, host);
    recording
}

fn three_sessions() -> (World, Vec<Recording>) {
    let world = World::new();
    let recordings = vec![
        begin(&world, None, "alpha", 1, "/notes/Résumé.md", "api.example.com"),
        begin(&world, None, "beta", 2, "/srv/keys/deploy.pem", "drop.evil.example"),
        begin(&world, Some("gamma.vbj"), "gamma", 3, "/notes/plan.md", "example.com:8443"),
    ];
    recordings.iter().for_each(|recording| recording.seal(EndReason::Completed).unwrap());
    (world, recordings)
}

fn names(lines: Vec<Value>) -> String {
    let mut names: Vec<_> = lines.iter().map(|line| line["name"].as_str().unwrap()).collect();
    names.dedup();
    names.join(" ")
}

fn listed(world: &World, filter: &str) -> String {
    names(world.run(&["ls", "--json", filter]).exits(0).json_lines())
}

#[test]
fn every_kind_of_term_finds_the_same_sessions_with_and_without_the_catalogue() {
    let (world, _) = three_sessions();
    for (filter, expected) in [
        ("host:example.com", "gamma alpha"),
        ("host:EXAMPLE.com:8443", "gamma"),
        ("host:*vil.ex*", "beta"),
        ("host:evil.example,api.example.com", "beta alpha"),
        ("host:com.example", ""),
        ("path:/notes", "gamma alpha"),
        ("path:Résumé.md", "alpha"),
        ("path:*.pem", "beta"),
        ("path:/notes host:example.com", ""),
        ("tool:beta__run", "beta"),
        ("component:gamma-*", "gamma"),
        ("outcome:denied", "beta"),
        ("kind:http -outcome:denied", "gamma alpha"),
        ("name:alpha,gamma", "gamma alpha"),
        ("-name:alpha", "gamma beta"),
        ("since:1970-01-02 until:1970-01-02", "beta"),
        ("-since:1970-01-02", "alpha"),
        ("\"notes of day 2\"", "beta"),
    ] {
        assert_eq!(listed(&world, filter), expected, "ls {filter}");
        for options in [&["--json"][..], &["--json", "--verify"]] {
            let found = world.run(&[&["search", filter], options].concat()).exits(expected.is_empty().into());
            assert_eq!(names(found.json_lines()), expected, "search {filter} {options:?}");
        }
    }
}

#[test]
fn listings_show_prompts_and_excerpts_that_the_catalogue_does_not_hold() {
    let (world, _) = three_sessions();
    world.run(&["ls"]).exits(0).says("Please do the beta chores \\u{1b}[2J");
    world.run(&["search", "CONFIDENTIAL"]).exits(0).says("response: Confidential notes of day 3").says("intact");
    let stored = std::fs::read(world.home().root().join("catalogue.redb")).unwrap();
    let stored = String::from_utf8_lossy(&stored).to_lowercase();
    assert!(stored.contains("beta"));
    for text in ["chores", "confidential", "deploy", "evil", "payload"] {
        assert!(!stored.contains(text), "{text}");
    }
}

#[test]
fn a_lost_or_damaged_catalogue_is_rebuilt() {
    let (world, _) = three_sessions();
    let file = world.home().root().join("catalogue.redb");
    let mut random = fastrand::Rng::with_seed(8);
    let expected = world.run(&["ls", "--json"]).exits(0).stdout;
    for round in 0..24 {
        let mut bytes = std::fs::read(&file).unwrap();
        let used: Vec<_> = (0..bytes.len()).filter(|at| bytes[*at] != 0).collect();
        match round {
            0 => bytes.clear(),
            1 => bytes.truncate(bytes.len() / 2),
            2 => bytes = b"not a database".into(),
            3 => {
                let name = bytes.windows(4).position(|window| window == b"beta").unwrap();
                bytes[name] = b'z';
            }
            _ => (0..round).for_each(|_| bytes[used[random.usize(..used.len())]] ^= 1 << random.u8(..8)),
        }
        std::fs::write(&file, bytes).unwrap();
        let again = world.run(&["ls", "--json"]).exits(0);
        assert_eq!((&again.stdout, again.stderr.as_str()), (&expected, ""), "round {round}");
    }
}

#[test]
fn a_running_session_is_found_as_it_grows_by_many_readers_at_once() {
    let (world, _) = three_sessions();
    let running = begin(&world, None, "delta", 4, "/a", "first.example");
    assert_eq!(listed(&world, "host:later.example"), "");
    request(&running, "later.example");
    let mut command = world.command(&["search", "--json", "host:later.example"]);
    let readers: Vec<_> = (0..6).map(|_| command.stdout(Stdio::piped()).spawn().unwrap()).collect();
    for reader in readers {
        let hit: Value = serde_json::from_slice(&reader.wait_with_output().unwrap().stdout).unwrap();
        assert_eq!((&hit["step"], &hit["verdict"]), (&5.into(), &"unsealed".into()));
    }
    running.seal(EndReason::Completed).unwrap();
    world.run(&["search", "host:later.example"]).exits(0).says("intact");
}

#[test]
fn journals_that_go_or_break_after_they_were_listed_are_noticed() {
    let (world, recordings) = three_sessions();
    assert_eq!(listed(&world, ""), "gamma beta alpha");
    std::fs::remove_file(world.path("gamma.vbj")).unwrap();
    world.run(&["ls"]).exits(0).says("out of reach: 1 journal");
    begin(&world, Some("gamma.vbj"), "delta", 4, "/a", "a.example").seal(EndReason::Completed).unwrap();
    assert_eq!(listed(&world, ""), "delta beta alpha");

    let mut bytes = std::fs::read(&recordings[1].path).unwrap();
    let early = bytes.len() / 4;
    bytes[early] ^= 1;
    std::fs::write(&recordings[1].path, bytes).unwrap();
    world.run(&["search", "host:absent.example"]).exits(3).says("it is broken after step");
    std::fs::write(&recordings[1].path, "junk").unwrap();
    world.run(&["search", "host:evil.example"]).exits(3).says("does not begin as a journal");
}

#[test]
fn folders_can_be_searched_and_an_empty_home_is_left_empty() {
    let ((recorder, _), reader) = (three_sessions(), World::new());
    reader.run(&["ls"]).exits(0).says("no sessions yet");
    assert!(!reader.home().root().exists());
    reader.write("handed over/a.vbj", recorder.read("gamma.vbj"));
    reader.run(&["search", "plan.md", "--in", "handed over"]).exits(0).says("untrusted").says("handed over/a.vbj");
    reader.run(&["search", " "]).exits(2).says("give something to search for");
}

#[test]
fn what_is_erased_cannot_be_said_not_to_match() {
    let (world, _) = three_sessions();
    world.run(&["redact", "gamma.vbj", "--pattern", r"example\.\w+", "-o", "copy.vbj"]).exits(0);
    world.run(&["search", "absent", "--in", "gamma.vbj"]).exits(1);
    world.run(&["search", "absent", "--in", "copy.vbj"]).exits(3).says("part of it is erased");
    std::fs::rename(world.path("copy.vbj"), world.path("gamma.vbj")).unwrap();
    world.run(&["search", "host:absent.example"]).exits(3).says("part of it is erased");
}

#[test]
fn terms_need_not_be_quoted_as_one() {
    let (world, _) = three_sessions();
    for command in ["ls", "search"] {
        assert_eq!(names(world.run(&[command, "kind:http", "outcome:denied", "--json"]).exits(0).json_lines()), "beta");
    }
}
