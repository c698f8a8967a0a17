//! How `mcp --url` keeps its connection through redirects, ended sessions and failed streams.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::support::World;
use crate::support::wire::{Outgoing, Received, Upstream};

struct Client {
    bridge: Child,
    lines: Lines<BufReader<ChildStdout>>,
    _world: World,
}

impl Client {
    fn of(upstream: &Upstream) -> Self {
        let world = World::new();
        let mut command = world.command(&["mcp", "--url", &format!("{}/mcp", upstream.url)]);
        let mut bridge = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let lines = BufReader::new(bridge.stdout.take().unwrap()).lines();
        Self { bridge, lines, _world: world }
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.bridge.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn hear(&mut self) -> Value {
        serde_json::from_str(&self.lines.next().unwrap().unwrap()).unwrap()
    }

    fn ask(&mut self, method: &str) -> Value {
        self.send(json!({"id": method, "method": method}));
        self.hear()
    }

    fn shake_hands(&mut self) {
        assert!(self.ask("initialize")["result"].is_object());
        self.send(json!({"method": "notifications/initialized"}));
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        self.bridge.wait().unwrap();
    }
}

fn message(request: &Received) -> Value {
    serde_json::from_slice(&request.body).unwrap_or_default()
}

fn answer(request: &Received, headers: &str, out: Outgoing) {
    let result = json!({"protocolVersion": "2025-11-25"});
    match &message(request)["id"] {
        Value::Null => out.json(202, "", " "),
        id => out.json(200, headers, json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string()),
    }
}

#[test]
fn an_ended_session_is_opened_again_and_the_client_hears_only_its_own_answers() {
    let sessions = AtomicUsize::new(0);
    let upstream = Upstream::start(move |_, request, out| match message(request)["method"].as_str() {
        None => out.json(405, "", " "),
        Some("initialize") => {
            answer(request, &format!("mcp-session-id: s{}\r\n", sessions.fetch_add(1, Ordering::SeqCst)), out);
        }
        Some("tools/list") if request.header("mcp-session-id") == Some("s0") => out.json(404, "", "ended"),
        Some("missing") => out.json(404, "", "missing"),
        _ => answer(request, "", out),
    });
    let mut client = Client::of(&upstream);
    client.shake_hands();
    let listed = client.ask("tools/list");
    assert!(listed["id"] == "tools/list" && listed["result"].is_object(), "{listed}");
    let posts = upstream.requests().into_iter().filter(|request| request.head.starts_with("POST"));
    let posts: Vec<_> = posts
        .map(|post| {
            format!("{} {}", message(&post)["method"].as_str().unwrap(), post.header("mcp-session-id").unwrap_or("-"))
        })
        .collect();
    let session = |id| ["initialize -".into(), format!("notifications/initialized {id}"), format!("tools/list {id}")];
    assert_eq!(posts, [session("s0"), session("s1")].concat());
    assert!(client.ask("missing")["error"]["message"].as_str().unwrap().contains("status 404"));
}

#[test]
fn the_event_stream_is_asked_for_again_after_a_passing_failure() {
    let streams = AtomicUsize::new(0);
    let upstream = Upstream::start(move |_, request, mut out| {
        if !request.head.starts_with("GET") {
            return answer(request, "", out);
        }
        let number = streams.fetch_add(1, Ordering::SeqCst);
        if number == 1 {
            return out.json(503, "", "busy");
        }
        out.events();
        out.chunk(format!(
            "id: e{number}\ndata: {}\n\n",
            json!({"jsonrpc": "2.0", "method": format!("news/{number}")})
        ));
    });
    let mut client = Client::of(&upstream);
    client.shake_hands();
    assert_eq!([client.hear()["method"].take(), client.hear()["method"].take()], ["news/0", "news/2"]);
    assert_eq!(upstream.requests()[4].header("last-event-id"), Some("e0"));
}

#[test]
fn a_redirect_is_followed_only_within_the_origin() {
    let other = Upstream::counting();
    let elsewhere = format!("location: {}/mcp?token=hidden\r\n", other.url);
    let upstream = Upstream::start(move |_, request, out| match message(request)["method"].as_str() {
        Some("away") => out.json(307, &elsewhere, " "),
        Some("loop") => out.json(308, "location: /mcp\r\n", " "),
        _ if request.head.starts_with("POST /mcp/ ") => answer(request, "", out),
        _ => out.json(307, "location: /mcp/\r\n", " "),
    });
    let mut client = Client::of(&upstream);
    assert!(client.ask("tools/list")["result"].is_object());
    assert!(client.ask("loop")["error"]["message"].as_str().unwrap().contains("status 308"));
    let refusal = client.ask("away").to_string();
    assert!(refusal.contains(&format!("{}/mcp", other.url)) && !refusal.contains("hidden"), "{refusal}");
    assert!(other.requests().is_empty());
}

#[test]
fn a_request_about_a_task_names_it_in_a_header() {
    let upstream = Upstream::start(|_, request, out| answer(request, "", out));
    let mut client = Client::of(&upstream);
    let params = json!({"taskId": "task-7", "_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}});
    for (id, method) in ["tasks/get", "tasks/update", "tasks/cancel"].into_iter().enumerate() {
        client.send(json!({"id": id, "method": method, "params": params}));
        client.hear();
        assert_eq!(upstream.requests()[id].header("mcp-name"), Some("task-7"));
    }
}
