//! The server behind the pytest plugin, driven as the plugin drives it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use super::{CHAT, question};
use crate::support::World;
use crate::support::wire::{self, Received, Upstream, completion};

const ONE: &str = "3f2b8c1e-9d4a-4b7e-8a21-0c5d6e7f8a9b";
const OTHER: &str = "00000000-1111-2222-3333-444444444444";

struct Server {
    child: Child,
    replies: BufReader<ChildStdout>,
    address: String,
    authorization: String,
}

impl Server {
    fn start(world: &World) -> Self {
        let mut child = world.command(&["test-server"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut server = Self { child, replies, address: String::new(), authorization: String::new() };
        server.address = server.reply()["address"].as_str().unwrap().into();
        server
    }

    fn reply(&mut self) -> Value {
        serde_json::from_str(&(&mut self.replies).lines().next().unwrap().unwrap()).unwrap()
    }

    fn send(&mut self, message: Value) -> Value {
        writeln!(self.child.stdin.as_ref().unwrap(), "{message}").unwrap();
        self.reply()
    }

    /// `settings` replace the usual ones.
    fn begin(&mut self, mode: &str, settings: Value) -> Value {
        let mut begin = json!({"journal": "suite/a.vbj", "name": "test_a", "mode": mode});
        begin.as_object_mut().unwrap().extend(settings.as_object().cloned().unwrap_or_default());
        let reply = self.send(json!({"begin": begin}));
        self.authorization = reply["authorization"].as_str().unwrap_or_default().into();
        reply
    }

    fn post(&self, url: &str, body: &str) -> Received {
        let authorization = format!("proxy-authorization: {}", self.authorization);
        wire::post_at(&self.address, url, &[&authorization], body.as_bytes()).finish()
    }

    fn ask(&self, upstream: &Upstream, text: &str) -> Received {
        self.post(&format!("{}/v1{CHAT}", upstream.url), &question(text))
    }

    #[track_caller]
    fn end(&mut self, passed: bool, outcome: &str, is_ok: bool) -> String {
        let reply = self.send(json!({"end": {"passed": passed}}));
        assert_eq!((&reply["outcome"], &reply["ok"]), (&json!(outcome), &json!(is_ok)), "{reply}");
        reply["message"].as_str().unwrap().into()
    }

    /// Runs a test that asks these questions and passes, and gives the report.
    #[track_caller]
    fn test(&mut self, mode: &str, upstream: &Upstream, texts: &[&str], outcome: &str, is_ok: bool) -> String {
        assert_eq!(self.begin(mode, Value::Null)["error"], Value::Null);
        texts.iter().for_each(|text| drop(self.ask(upstream, text)));
        self.end(true, outcome, is_ok)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes its input first.
        assert!(self.child.wait().unwrap().success() || std::thread::panicking());
    }
}

fn files(world: &World) -> [Vec<u8>; 2] {
    ["suite/a.vbj", "suite/a.txt"].map(|name| world.read(name))
}

#[track_caller]
fn assert_home_is_clean(world: &World) {
    assert_eq!(world.run(&["ledger", "verify", "--json"]).exits(0).json()["findings"], json!([]));
    assert_eq!(std::fs::read_dir(world.home().root().join("drafts")).unwrap().count(), 0);
}

/// Asks for a tool, and then says "sunny". Every reply has ids and a time of its own.
fn with_tool() -> Upstream {
    Upstream::start(|number, request, out| {
        let function = json!({"name": "weather", "arguments": "{\"city\": \"Oslo\"}"});
        let message = match request.text().contains("tool_call_id") {
            true => json!({"role": "assistant", "content": "sunny"}),
            false => {
                json!({"role": "assistant", "tool_calls": [{"id": format!("call_{number}"), "function": function}]})
            }
        };
        let choices = json!([{"message": message, "finish_reason": "stop"}]);
        let reply = json!({"id": format!("reply_{number}"), "created": number, "choices": choices});
        let is_model = request.head.contains(CHAT);
        out.json(200, &format!("date: {number}\r\n"), if is_model { reply.to_string() } else { r#"{"c": 20}"#.into() });
    })
}

fn take_turn(server: &Server, upstream: &Upstream, result: &str) -> Received {
    let url = format!("{}/v1{CHAT}", upstream.url);
    let tool =
        json!({"function": {"name": "weather", "description": "Looks it up.", "parameters": {"type": "object"}}});
    let messages =
        json!([{"role": "system", "content": "Be brief.\r\nBe kind. "}, {"role": "user", "content": "Oslo?"}]);
    let mut request = json!({"model": "m", "temperature": 0, "user": "u1", "tools": [tool], "messages": messages});
    let reply: Value = serde_json::from_slice(&server.post(&url, &request.to_string()).body).unwrap();
    let message = &reply["choices"][0]["message"];
    server.post(&format!("{}/forecast?city=Oslo", upstream.url), "");
    let result = json!({"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": result});
    request["messages"].as_array_mut().unwrap().extend([message.clone(), result]);
    server.post(&url, &request.to_string())
}

/// Committed texts are compared with this form, so it must never change.
#[test]
fn the_text_of_a_turn_keeps_its_form() {
    let world = World::new();
    let upstream = with_tool();
    let mut server = Server::start(&world);
    server.begin("missing", Value::Null);
    take_turn(&server, &upstream, "20 C\u{1b}");
    server.post(&format!("{}/upload", upstream.url), &"x".repeat(310));
    server.end(true, "recorded", true);
    let expected = r#"# Verbatim calls, form 1

POST URL/v1/chat/completions
  model: m
  option temperature: 0
  tool weather: Looks it up.
  parameters of weather: {"type":"object"}
  system:
    | Be brief.\r
    | Be kind.
  user: Oslo?
  -> 200
  call weather: {"city":"Oslo"}

POST URL/forecast?city=Oslo
  -> 200
  response: {"c":20}

POST URL/v1/chat/completions
  (3 parts as before)
  result of weather: 20 C\u{1b}
  -> 200
  assistant: sunny

POST URL/upload
  request: LONG
    and 10 bytes with the digest DIGEST
  -> 200
  response: {"c":20}
"#;
    let digest = verbatim_format::Digest::of(b"xxxxxxxxxx").to_string();
    let expected =
        expected.replace("URL", &upstream.url).replace("LONG", &"x".repeat(300)).replace("DIGEST", &digest[..8]);
    assert_eq!(String::from_utf8(world.read("suite/a.txt")).unwrap(), expected);
    assert_eq!(world.run(&["log", "--calls", "suite/a.vbj"]).exits(0).stdout, expected);
}

#[test]
fn recording_the_same_calls_changes_no_file_and_no_recording_leaves_a_finding() {
    let world = World::new();
    let upstream = with_tool();
    let mut server = Server::start(&world);
    let mut record = |mode, result, outcome| {
        assert_eq!(server.begin(mode, Value::Null)["live"], true);
        take_turn(&server, &upstream, result);
        server.end(true, outcome, true);
        assert_home_is_clean(&world);
        files(&world)
    };
    let first = record("missing", "20 C", "recorded");
    assert_eq!(record("all", "20 C", "unchanged"), first);
    assert_eq!(upstream.requests().len(), 6);
    assert_eq!(record("changed", "20 C", "unchanged"), first);
    assert_eq!(upstream.requests().len(), 6);
    assert_ne!(record("all", "21 C", "recorded"), first);
    std::fs::remove_dir_all(world.path("suite")).unwrap();
    record("missing", "20 C", "recorded");
    world.run(&["verify", "suite/a.vbj"]).exits(0);
}

#[test]
fn a_difference_that_the_text_does_not_show_is_recorded_too() {
    let world = World::new();
    let upstream = Upstream::start(|_, _, out| out.json(200, "", completion("yes")));
    let mut server = Server::start(&world);
    for (user, id, outcome) in
        [("a", "1", "recorded"), ("a", "1", "unchanged"), ("b", "1", "recorded"), ("b", "2", "recorded")]
    {
        server.begin("all", Value::Null);
        let body = json!({"user": user, "messages": [{"role": "tool", "tool_call_id": id, "content": "x"}]});
        server.post(&format!("{}{CHAT}", upstream.url), &body.to_string());
        server.end(true, outcome, true);
    }
}

#[test]
fn a_hint_for_the_cache_is_not_compared() {
    let world = World::new();
    let upstream = Upstream::start(|_, _, out| out.json(200, "", completion("yes")));
    let mut server = Server::start(&world);
    for (mode, hint, outcome) in [("missing", "a", "recorded"), ("none", "b", "replayed"), ("all", "c", "unchanged")] {
        server.begin(mode, Value::Null);
        let body = json!({"model": "m", "prompt_cache_key": hint, "messages": []});
        server.post(&format!("{}{CHAT}", upstream.url), &body.to_string());
        server.end(true, outcome, true);
    }
}

#[test]
fn only_what_changed_is_live_and_the_journal_marks_the_rest() {
    let world = World::new();
    let upstream = Upstream::counting();
    let mut server = Server::start(&world);
    server.test("missing", &upstream, &["a", "b"], "recorded", true);
    server.begin("changed", Value::Null);
    assert_eq!(server.ask(&upstream, "c").text(), completion("answer 2"));
    assert_eq!(server.ask(&upstream, "b").text(), completion("answer 1"));
    let calls = server.send(json!({"calls": {}}))["calls"].clone();
    assert_eq!(json!([calls[0]["replayed"], calls[1]["replayed"]]), json!([false, true]));
    assert_eq!(calls[1]["model"]["reply"]["blocks"], json!([{"text": "answer 1"}]));
    assert!(server.end(true, "recorded", true).contains("took 1 answer from the earlier journal"));
    let steps = world.run(&["log", "suite/a.vbj", "--json"]).json_lines();
    assert_eq!(Vec::from_iter(steps.iter().map(|step| step["inherited"] == true)), [false, false, true]);
    server.test("none", &upstream, &["b", "c"], "replayed", true);
    assert!(server.test("none", &upstream, &["b"], "replayed", false).contains("never asked for"));
    assert_eq!(upstream.requests().len(), 3);
}

#[test]
fn a_failed_recording_leaves_the_earlier_journal() {
    let world = World::new();
    let upstream = Upstream::start(|number, request, mut out| match request.text() {
        text if text.contains("locked") => out.json(401, "", r#"{"error": {"message": "bad key"}}"#),
        text if text.contains("busy") && number % 2 == 1 => out.json(429, "", "{}"),
        text if text.contains("cut") => out.events(),
        text if text.contains("silent") => {}
        _ => out.json(200, "", completion("yes")),
    });
    let mut server = Server::start(&world);
    server.test("missing", &upstream, &["a"], "recorded", true);
    server.test("all", &upstream, &["busy", "busy"], "recorded", true);
    let earlier = files(&world);
    for text in ["cut", "silent"] {
        server.test("changed", &upstream, &[text], "discarded", false);
    }
    let report = server.test("all", &upstream, &["a", "locked"], "discarded", false);
    assert!(report.contains("status 401, bad key") && report.contains("keep_errors=True"), "{report}");
    server.begin("all", Value::Null);
    server.ask(&upstream, "b");
    server.end(false, "discarded", true);
    server.begin("all", Value::Null);
    server.ask(&upstream, "b");
    drop(server);
    assert_eq!(files(&world), earlier);
    assert_home_is_clean(&world);

    let mut server = Server::start(&world);
    server.begin("all", json!({"keep_errors": true}));
    server.ask(&upstream, "locked");
    server.end(true, "recorded", true);
    server.test("none", &upstream, &["locked"], "replayed", true);
}

#[test]
fn a_request_outside_its_test_is_neither_sent_nor_counted() {
    let world = World::new();
    let upstream = Upstream::counting();
    let mut server = Server::start(&world);
    assert_eq!(server.ask(&upstream, "early").status(), 407);
    server.test("missing", &upstream, &["a"], "recorded", true);
    assert_eq!(server.ask(&upstream, "late").status(), 407);
    for (mode, journal, outcome, is_ok) in [("all", "b.vbj", "empty", true), ("none", "suite/a.vbj", "replayed", false)]
    {
        let earlier = server.authorization.clone();
        server.begin(mode, json!({"journal": journal}));
        server.authorization = earlier;
        assert_eq!(server.ask(&upstream, "a").status(), 407);
        server.end(true, outcome, is_ok);
    }
    assert_eq!(upstream.requests().len(), 1);
}

#[test]
fn a_test_with_no_call_needs_no_journal() {
    let world = World::new();
    let upstream = Upstream::counting();
    let mut server = Server::start(&world);
    server.test("missing", &upstream, &[], "empty", true);
    server.test("none", &upstream, &[], "empty", true);
    assert!(server.test("none", &upstream, &["a"], "empty", false).contains("there is no journal at suite/a.vbj"));
    assert!(!world.path("suite").exists() && upstream.requests().is_empty());
    server.test("missing", &upstream, &["a"], "recorded", true);
    server.test("changed", &upstream, &[], "removed", true);
    assert_eq!(std::fs::read_dir(world.path("suite")).unwrap().count(), 0);
}

#[test]
fn a_miss_suggests_a_rule_that_hides_nothing_else() {
    let world = World::new();
    let upstream = Upstream::counting();
    let mut server = Server::start(&world);
    server.test("missing", &upstream, &[&format!("paid {ONE}")], "recorded", true);
    server.begin("none", Value::Null);
    assert_eq!(server.send(json!({"check": {}}))["ok"], true);
    server.ask(&upstream, &format!("paid {OTHER}"));
    let checked = server.send(json!({"check": {}}));
    for report in [checked["message"].as_str().unwrap().to_owned(), server.end(true, "replayed", false)] {
        let rule = r#"ignore=["uuids $.messages[0].content"]"#;
        assert!([ONE, OTHER, rule].iter().all(|part| report.contains(part)), "{report}");
    }
    for (word, is_ok) in [("paid", true), ("lost", false)] {
        server.begin("none", json!({"ignore": ["uuids $.messages[0].content"]}));
        server.ask(&upstream, &format!("{word} {OTHER}"));
        let sent = &server.send(json!({"calls": {}}))["calls"][0]["model"]["request"]["messages"][0]["blocks"][0];
        assert_eq!(sent["text"], format!("{word} {OTHER}"));
        server.end(true, "replayed", is_ok);
    }
    for (mode, id, outcome) in [("all", ONE, "recorded"), ("none", OTHER, "replayed"), ("changed", OTHER, "unchanged")]
    {
        server.begin(mode, json!({"ignore": ["uuids"]}));
        server.post(&format!("{}/orders/{id}", upstream.url), "");
        server.end(true, outcome, true);
    }
}

#[test]
fn a_journal_must_agree_with_its_text_whatever_the_line_ends() {
    let world = World::new();
    let upstream = Upstream::counting();
    let mut server = Server::start(&world);
    server.test("missing", &upstream, &["a"], "recorded", true);
    let earlier = files(&world);
    let text = String::from_utf8(earlier[1].clone()).unwrap();
    world.write("suite/a.txt", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    server.test("none", &upstream, &["a"], "replayed", true);
    for wrong in [text.replace("answer 0", "answer 1"), format!("{text}more"), String::new()] {
        world.write("suite/a.txt", wrong);
        assert!(server.begin("missing", Value::Null)["error"].as_str().unwrap().contains("a.txt does not agree"));
        world.run(&["replay", "suite/a.vbj", "--", "true"]).exits(1).says("a.txt does not agree");
    }
    server.test("changed", &upstream, &["a"], "unchanged", true);
    assert_eq!(files(&world), earlier);
}

#[test]
fn a_journal_replays_elsewhere_with_no_key_base_url_or_home() {
    const KEY: &str = "Fake0pw7Qx93kLm2Zt";
    let upstream = Upstream::counting();
    let world = super::world_with(&upstream);
    let mut server = Server::start(&world);
    server.begin("missing", json!({"keys": {"SHOP_TOKEN": KEY}}));
    server.ask(&upstream, &format!("use {KEY}"));
    server.end(true, "recorded", true);
    let everything = world.run(&["log", "suite/a.vbj", "--all", "--full"]).stdout;
    assert!(everything.contains("use [SHOP_TOKEN]") && !everything.contains(KEY));

    let elsewhere = World::new();
    ["suite/a.vbj", "suite/a.txt"].iter().for_each(|name| elsewhere.write(name, world.read(name)));
    let mut server = Server::start(&elsewhere);
    assert_eq!(server.begin("none", json!({"keys": {"SHOP_TOKEN": "dummy-0123456789"}}))["live"], false);
    // A replay answers this itself, and dials nothing.
    let answer = server.post(&format!("https://api.openai.com/v1{CHAT}"), &question("use dummy-0123456789"));
    assert_eq!(answer.text(), completion("answer 0"));
    server.end(true, "replayed", true);
    assert!(!elsewhere.home().root().exists());
}

#[test]
fn workers_share_a_new_home() {
    let world = World::new();
    let upstream = Upstream::counting();
    let work = |worker: u8| {
        let mut server = Server::start(&world);
        for _ in 0..3 {
            server.begin("all", json!({"journal": format!("suite/{worker}.vbj")}));
            server.ask(&upstream, "a");
            server.end(true, "recorded", true);
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|worker| drop(scope.spawn(move || work(worker)))));
    assert_home_is_clean(&world);
    assert_eq!(world.run(&["ledger", "verify", "--json"]).json()["sessions"], 12);
}

#[test]
fn a_wrong_message_gets_an_error_and_the_server_goes_on() {
    let world = World::new();
    let upstream = Upstream::counting();
    let mut server = Server::start(&world);
    for message in [json!("begin"), json!({"end": {"passed": true}}), json!({"begin": {}})] {
        assert!(server.send(message)["error"].is_string());
    }
    assert!(server.begin("all", json!({"ignore": ["("]}))["error"].is_string());
    server.test("missing", &upstream, &["a"], "recorded", true);
}
