//! `record --intercept`, and the user's own proxy. `tests/interop/test_intercept.py` has TLS and the real clients.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use base64::prelude::*;

use super::wire::{Upstream, post};
use super::{Agent, CHAT, question, steps, world_with};
use crate::support::World;

const KEY: &str = "sk-real-0123456789abcdef";
const RECORD: [&str; 4] = ["record", "--intercept", "-o", "run.vbj"];
pub const WEBSOCKET: &str = "connection: Upgrade\r\nupgrade: websocket\r\n";

/// Sends the head of a request, and gives the connection with the head of the response.
pub fn open(address: &str, line: &str, headers: &str) -> (TcpStream, String) {
    let mut stream = TcpStream::connect(address).unwrap();
    write!(stream, "{line} HTTP/1.1\r\n{headers}\r\n").unwrap();
    let head = read_head(&mut stream);
    (stream, head)
}

fn read_head(stream: &mut TcpStream) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        head.extend(byte);
    }
    String::from_utf8(head).unwrap()
}

/// Serves one connection: it answers a head with `greeting` if there is one, and then sends back what it gets.
pub fn echo_server(greeting: Option<&'static str>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let mut stream = listener.accept().unwrap().0;
        if let Some(greeting) = greeting {
            assert!(read_head(&mut stream).contains("upgrade: websocket"));
            stream.write_all(greeting.as_bytes()).unwrap();
        }
        let _ = std::io::copy(&mut stream.try_clone().unwrap(), &mut stream);
    });
    address
}

pub fn assert_echoes(stream: &mut TcpStream) {
    stream.write_all(b"\0ping").unwrap();
    let mut echo = [0; 5];
    stream.read_exact(&mut echo).unwrap();
    assert_eq!(&echo, b"\0ping");
}

impl Agent {
    /// The proxy's address, and the header that admits a caller.
    pub fn proxy(&self) -> (&str, String) {
        let (login, address) = self.environment["HTTPS_PROXY"].trim_start_matches("http://").split_once('@').unwrap();
        (address, format!("proxy-authorization: Basic {}\r\n", BASE64_STANDARD.encode(login)))
    }
}

#[test]
fn every_request_is_recorded_and_compared_with_or_without_a_sandbox() {
    let upstream = Upstream::start(|number, _, out| match number {
        0 => out.json(302, "location: /new?b=1&a=2\r\n", "moved"),
        _ => out.sized("", 4, b"page"),
    });
    let world = World::new();
    let run = |verb: &[&str], options: &str| {
        world.run(&[verb, &["--", "sh", "-c", &format!("curl -sL {options} {}/old", upstream.url)]].concat())
    };
    assert_eq!(run(&RECORD, "").exits(0).says("0 model calls, 2 other requests").stdout, "page");
    world.run(&["verify", "run.vbj"]).exits(0).says("observed");
    world.run(&["log", "run.vbj"]).says("/new?b=1&a=2");
    for replay in [&["replay", "run.vbj"][..], &["replay", "run.vbj", "--no-sandbox"]] {
        assert_eq!(run(replay, "").exits(0).says("matched").stdout, "page");
        run(replay, "-r 0-1").exits(1).says("header range");
        let extra = format!("{}/extra", upstream.url);
        run(replay, &extra).exits(1).says("/extra");
        run(&[replay, &["--ignore", "background ~ /extra"]].concat(), &extra).exits(0);
    }
    assert_eq!(upstream.requests().len(), 2);
}

#[test]
fn the_command_keeps_its_urls_and_keys_and_the_journal_has_no_key() {
    let upstream = Upstream::counting();
    let world = world_with(&upstream).with_variable("OPENAI_API_KEY", KEY);
    let script = "curl -s --path-as-is -H \"authorization: Bearer $OPENAI_API_KEY\" -H 'host: named.example' \
                  -d \"$0\" \"$OPENAI_BASE_URL/./chat/completions?q='\"; echo; echo $OPENAI_API_KEY $SSL_CERT_FILE; \
                  ! grep -rq 'PRIVATE KEY' $(dirname $SSL_CERT_FILE)";
    let command = ["--", "sh", "-c", script, &question("hello")];
    let recorded = world.run(&[&RECORD[..], &command].concat()).exits(0).says("1 model call,").says(KEY);
    assert!(!std::path::Path::new(recorded.stdout.split_whitespace().last().unwrap()).exists());
    let request = &upstream.requests()[0];
    assert!(request.head.starts_with("POST /v1/./chat/completions?q=' "), "{}", request.head);
    assert_eq!(request.header("authorization").unwrap(), format!("Bearer {KEY}"));
    assert_eq!((request.header("host"), request.header("proxy-authorization")), (Some("named.example"), None));
    assert!(!serde_json::to_string(&steps(&world)).unwrap().contains(KEY));

    let elsewhere = World::new();
    elsewhere.write("run.vbj", world.read("run.vbj"));
    elsewhere.run(&[&["replay", "run.vbj"][..], &command].concat()).exits(0).says("answer 0").says("placeholder");
}

#[test]
fn only_an_intercepting_gateway_is_a_proxy_and_only_with_the_token() {
    let upstream = Upstream::counting();
    let world = world_with(&upstream);
    let agent = Agent::start(&world, &RECORD);
    for line in [format!("GET {}/", upstream.url), format!("CONNECT {}", upstream.address())] {
        let head = open(agent.proxy().0, &line, "proxy-authorization: Basic eDp5\r\n").1;
        assert!(head.contains(" 407 ") && head.contains("proxy-authenticate: Basic"), "{head}");
    }
    agent.exit(0).exits(0).says("ignores HTTPS_PROXY");
    let agent = Agent::start(&world, &["record"]);
    assert!(open(agent.url("").split('/').nth(2).unwrap(), &format!("GET {}/", upstream.url), "").1.contains(" 403 "));
    agent.exit(0).exits(0);
    assert!(upstream.requests().is_empty());
    world.run(&["record", "--intercept", "--preset", "codex"]).exits(2).says("cannot be used with");
}

#[test]
fn another_protocol_in_a_tunnel_works_is_on_the_record_and_does_not_replay() {
    let server = echo_server(None);
    let world = World::new();
    let connect = |agent: &Agent, target: &str| open(agent.proxy().0, &format!("CONNECT {target}"), &agent.proxy().1).0;
    let agent = Agent::start(&world, &RECORD);
    drop(connect(&agent, &server));
    let mut left_open = connect(&agent, &server);
    assert_echoes(&mut left_open);
    agent.exit(0).exits(0).says(&format!("`tcp connect {server}` is not recorded"));
    let steps = steps(&world);
    assert_eq!((steps.len(), &steps[1]["kind"], &steps[1]["outcome"]), (2, &"socket".into(), &"incomplete".into()));
    world.run(&["verify", "run.vbj"]).exits(0);

    for (target, verdict) in [(&*server, "incomplete"), ("127.0.0.1:9", "diverged")] {
        let agent = Agent::replay(&world, &[]);
        let mut stream = connect(&agent, target);
        stream.write_all(b"\0").unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
        assert_ne!(agent.exit(0).says(verdict).status, 0);
    }
}

#[test]
fn an_observed_call_goes_through_the_users_proxy() {
    let proxy = Upstream::counting();
    let direct = Upstream::counting();
    let world = World::new()
        .with_variable("OPENAI_BASE_URL", "http://models.invalid/v1")
        .with_variable("ANTHROPIC_BASE_URL", &direct.url)
        .with_variable("HTTP_PROXY", &format!("http://me:hidden-in-proxy@{}", proxy.address()))
        .with_variable("NO_PROXY", "127.0.0.1");
    let agent = Agent::record(&world);
    assert_eq!(agent.ask(&question("is hidden-in-proxy masked?")).status(), 200);
    post(&format!("{}/v1/messages", agent.environment["ANTHROPIC_BASE_URL"]), &[], b"{}").finish();
    agent.exit(0).exits(0);
    assert!(!serde_json::to_string(&steps(&world)).unwrap().contains("hidden-in"));
    world.run(&["record", "--intercept", "--", "curl", "-s", "http://pages.invalid/a"]).exits(0).says("answer 1");

    let requests = proxy.requests();
    assert!(requests[0].head.starts_with(&format!("POST http://models.invalid/v1{CHAT} ")));
    assert!(requests[1].head.starts_with("GET http://pages.invalid/a "));
    let login = format!("Basic {}", BASE64_STANDARD.encode("me:hidden-in-proxy"));
    assert!(requests.iter().all(|request| request.header("proxy-authorization") == Some(&login)));
    assert_eq!((requests.len(), direct.requests()[0].header("proxy-authorization")), (2, None));
}

#[test]
fn the_token_that_a_login_gives_is_not_recorded() {
    let token = "Fake0pw7Qx93kLm2Zt";
    let upstream = Upstream::start(move |_, _, out| out.json(200, "", format!(r#"{{"token":"{token}"}}"#)));
    let world = World::new();
    let url = format!("{}/api/login", upstream.url);
    world.run(&[&RECORD[..], &["--", "curl", "-s", "-d", "", &url]].concat()).exits(0).says(token);
    let log = world.run(&["log", "run.vbj", "--full"]).exits(0).says("[credential]").stdout;
    assert!(!log.contains(token), "{log}");
}

#[test]
fn a_header_that_names_another_resource_or_operation_is_compared() {
    let upstream = Upstream::counting();
    let world = World::new();
    let run =
        |start: &[&str], header: &str| world.run(&[start, &["--", "curl", "-s", "-H", header, &upstream.url]].concat());
    let replay = ["replay", "run.vbj"];
    let changes = [
        ("host: a.example", "host: b.example"),
        ("x-unrelated: 1", "host: b.example"),
        ("x-http-method-override: PUT", "x-http-method-override: DELETE"),
        ("destination: /a,b", "destination: b,/a"),
        ("if-none-match: *", "x-unrelated: 1"),
    ];
    for (recorded, other) in changes {
        run(&RECORD, recorded).exits(0);
        run(&replay, recorded).exits(0).says("matched");
        run(&replay, other).exits(1).says("diverged");
        std::fs::remove_file(world.path("run.vbj")).unwrap();
    }
    run(&RECORD, "if-none-match: \"cached\"").exits(0);
    run(&replay, "x-unrelated: 1").exits(0).says("matched");
}

#[test]
fn the_signature_in_the_source_of_a_copy_is_not_recorded() {
    let upstream = Upstream::counting();
    let world = World::new();
    world.write("headers", "x-ms-copy-source: https://a.example/blob?sig=Fake0pw7Qx93kLm2Zt");
    world.run(&[&RECORD[..], &["--", "curl", "-s", "-H", "@headers", &upstream.url]].concat()).exits(0);
    let log = world.run(&["log", "run.vbj", "--full"]).exits(0).says("a.example/blob").stdout;
    assert!(!log.contains("Fake0pw7Qx93kLm2Zt"), "{log}");
}
