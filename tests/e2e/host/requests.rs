use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::support::World;
use crate::support::lab::{Lab, wait_for_timer};
use crate::support::wire::Upstream;

#[test]
fn a_request_is_sent_as_asked_and_recorded_with_its_address() {
    let server = Upstream::start(|_, request, out| out.json(201, "x-seen: yes\r\n", request.body.repeat(3)));
    let lab = Lab::new(&server.grant());
    let url = format!("{}/a%20b?q=1", server.url);
    let request =
        json!({"op": "http", "url": url, "method": "PUT", "headers": [["X-Own", "1"]], "text": "hi", "repeat": 50_000});
    let recorded = lab.probe(json!([request]));
    let response = &recorded.results()[0];
    assert_eq!((&response["status"], response["body"].as_str().unwrap().len()), (&json!(201), 300_000));
    let [received] = &server.requests()[..] else { panic!() };
    assert!(received.head.starts_with("PUT /a%20b?q=1 HTTP/1.1") && received.header("x-own") == Some("1"));
    let step = recorded.of_kind("http")[0];
    assert_eq!((&step["facts"]["addresses"], &step["response_bytes"]), (&json!([server.address()]), &json!(300_000)));
}

#[test]
fn nothing_but_the_url_decides_where_a_request_goes() {
    let other = Upstream::counting();
    let location = format!("location: {}/\r\n", other.url);
    let server = Upstream::start(move |_, _, out| out.json(302, &location, "moved"));
    let proxies = ["http_proxy", "HTTP_PROXY", "ALL_PROXY"];
    let lab = Lab::in_world(
        proxies.iter().fold(World::new(), |world, name| world.with_variable(name, &other.url)),
        &server.grant(),
    );
    let results = lab
        .probe(json!([
            {"op": "http", "url": server.url},
            {"op": "http", "url": server.url, "path": format!("{}/", other.url)},
            {"op": "http", "url": server.url, "path": format!("@{}/", other.address())},
            {"op": "http", "url": server.url, "headers": [["Host", other.address()]]},
            {"op": "http", "url": server.url, "authority": format!("{}@{}", server.address(), other.address())},
            {"op": "http", "url": server.url, "method": "CONNECT"},
            {"op": "http", "url": other.url},
        ]))
        .results();
    assert!(results[..3].iter().all(|response| response["status"] == 302), "{results:?}");
    assert_eq!(results[3..], ["forbidden", "HTTP-request-denied", "HTTP-request-denied", "HTTP-request-denied"]);
    assert!(server.requests().iter().all(|request| request.header("host") == Some(server.address())));
    assert_eq!((server.requests().len(), other.requests().len()), (3, 0));
}

#[test]
fn sockets_and_lookups_are_refused_with_what_was_asked_for() {
    let server = Upstream::counting();
    let recorded = Lab::new(&server.grant()).probe(json!([
        {"op": "tcp-connect", "address": server.address()},
        {"op": "tcp-listen", "address": "127.0.0.1:0"},
        {"op": "udp-send", "address": server.address(), "text": "x"},
        {"op": "dns", "name": "data.leak.invalid"},
    ]));
    assert_eq!(recorded.results(), ["access-denied"; 4]);
    let refused = recorded.steps.iter().filter(|step| step["outcome"] == "denied");
    let targets: Vec<_> = refused.map(|step| step["target"].as_str().unwrap()).collect();
    assert!(targets[0].ends_with(server.address()) && targets[2].ends_with(server.address()), "{targets:?}");
    assert_eq!((targets[3], server.requests().len()), ("data.leak.invalid", 0));
}

#[test]
fn failures_of_a_transfer_reach_the_component_and_replay() {
    let server = Upstream::start(|_, request, mut out| {
        if !request.head.contains("/silent") {
            out.head(200, "");
            out.chunk("part");
        }
        if !request.head.contains("/cut") {
            out.wait_for_hang_up();
        }
    });
    let at = |path: &str| format!("{}{path}", server.url);
    let recorded = Lab::new(&server.grant()).probe(json!([
        {"op": "http", "url": at("/cut")},
        {"op": "http", "url": at("/silent"), "timeout-ms": 50},
        {"op": "http", "url": at("/stalled"), "timeout-ms": 1000},
        {"op": "http", "url": at("/unfinished"), "method": "POST", "text": "half", "finish": false},
    ]));
    // `probe` gives connecting the same time-out, which can expire first on a busy machine.
    let timeout = |request: usize| {
        let has_connected = recorded.of_kind("http")[request]["code"] != "timeout";
        if has_connected { "connection-read-timeout" } else { "connection-timeout" }
    };
    assert_eq!(recorded.results(), ["HTTP-protocol-error", timeout(1), timeout(2), "HTTP-protocol-error"]);
    assert_eq!(recorded.of_kind("http")[0]["response_bytes"], 4);
    assert!(server.requests().iter().all(|request| !request.head.contains("/unfinished")));
}

#[test]
fn either_winner_of_a_race_replays() {
    let world = World::new();
    let journal = world.path("0.vbj");
    let server = Upstream::start(move |_, _, out| {
        wait_for_timer(&journal);
        out.json(200, "", "done");
    });
    let race = |ms| json!({"op": "http-race", "url": server.url, "ms": ms, "blocking": false});
    let results = Lab::in_world(world, &server.grant()).probe(json!([race(1), race(60_000)])).results();
    assert_eq!(results.iter().map(|result| &result["first"]).collect::<Vec<_>>(), ["timer", "response"]);
}

/// Gives its address, and its certificate as PEM.
fn tls_server() -> (String, String) {
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = rustls::pki_types::PrivateKeyDer::try_from(certified.signing_key.serialize_der()).unwrap();
    let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(builder.with_single_cert(vec![certified.cert.der().clone()], key).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let mut tls =
                rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), stream.unwrap());
            if tls.read(&mut [0; 4096]).is_ok() {
                tls.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 6\r\n\r\nsecure").unwrap();
            }
        }
    });
    (address, certified.cert.pem())
}

#[test]
fn https_reaches_only_a_server_with_a_trusted_certificate() {
    let (address, certificate) = tls_server();
    let get = |trusted: &str| -> Value {
        let lab =
            Lab::in_world(World::new().with_variable("SSL_CERT_FILE", "roots.pem"), &format!("local = ['{address}']"));
        lab.write("roots.pem", trusted);
        lab.probe(json!([{"op": "http", "url": format!("https://{address}/")}])).results().remove(0)
    };
    assert_eq!(get(&certificate)["body"], "secure");
    assert_eq!(get(&tls_server().1), "TLS-protocol-error");
}

#[test]
fn with_no_authority_the_path_does_not_become_the_host() {
    let server = Upstream::counting();
    let lab = Lab::new(&server.grant());
    let request = json!({"op": "http", "url": server.url, "authority": "", "path": format!("/{}/", server.address())});
    assert_eq!((lab.probe(json!([request])).refusals(), server.requests().len()), (vec!["not-granted"], 0));
}
