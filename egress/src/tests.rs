//! The whole path against a hostile caller and a hostile server, on a network that exists only in memory.

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use verbatim_format::*;

use crate::net::{Client, Network, Stream};
use crate::scrub::Scrubber;
use crate::{BodyLimit, Destinations, Failure, RecordAs, Request, Secret, Sender};

const KEY: &str = "the-real-key-0123";

/// Resolves every name to one address, and answers every request with the same bytes.
struct FakeNetwork {
    address: IpAddr,
    response: Vec<u8>,
    /// Each lookup and each request.
    seen: Arc<Mutex<Vec<String>>>,
}

impl Network for FakeNetwork {
    fn resolve<'a>(&'a self, name: &'a str, port: u16) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        self.seen.lock().unwrap().push(name.into());
        Box::pin(async move { Ok(vec![(self.address, port).into()]) })
    }

    fn connect(&self, _: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        let (near, mut far) = tokio::io::duplex(1 << 20);
        let response = self.response.clone();
        let seen = self.seen.clone();
        tokio::spawn(async move {
            let mut request = vec![0; 4096];
            let length = far.read(&mut request).await?;
            seen.lock().unwrap().push(String::from_utf8_lossy(&request[..length]).into());
            far.write_all(&response).await
        });
        Box::pin(async { Ok(Box::new(near) as Box<dyn Stream>) })
    }
}

struct Trial {
    result: Result<String, Option<Code>>,
    seen: Vec<String>,
    journal: String,
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

fn response(encoding: &str, body: &[u8]) -> Vec<u8> {
    let head = format!("HTTP/1.1 200 OK\r\ncontent-encoding: {encoding}\r\ncontent-length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

async fn attempt(destinations: Destinations<'_>, address: &str, target: &str, response: Vec<u8>) -> Trial {
    let seen = Arc::<Mutex<Vec<String>>>::default();
    let client = Client::new(Arc::new(FakeNetwork { address: address.parse().unwrap(), response, seen: seen.clone() }));
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.vbj");
    let writer = Writer::create(&path, Opening::new("a", Origin::Observed), SigningKey::generate()).unwrap();
    let component = writer.declare(Declaration::outside("a", Role::Process, Origin::Observed)).unwrap();
    let parent = writer.begin(None, component, &Call::new(Op::Process)).unwrap();

    let scrubber = Scrubber::new([(KEY, "PLACEHOLDER")]);
    let secrets = [Secret { name: "KEY".into(), placeholder: "PLACEHOLDER".into(), value: KEY.into() }];
    let body_limit = Some(BodyLimit { bytes: 1 << 20, answer: Answer::error(Code::BodyLimit, "") });
    let sender = Sender { destinations, secrets: &secrets, scrubber: &scrubber, body_limit, approve: None };
    let headers = "authorization: PLACEHOLDER\nhost: other.example\nupgrade: websocket\n";
    let request = Request::of_call(&Call::new(Op::Http { request: 1 }).target(target).detail(headers)).unwrap();
    let result = async {
        let record = RecordAs::Exchange { writer: &writer, parent, component, scrubber: &scrubber };
        let mut exchange = sender.authorize(request)?.commit(record).await?;
        exchange.send(&client).await?;
        let mut body = Vec::new();
        while let Some(bytes) = exchange.next().await? {
            body.extend(bytes);
        }
        exchange.finish(Answer::default())?;
        Ok(String::from_utf8(body).unwrap())
    };
    let result = Failure::split(result.await).unwrap().map_err(|answer| answer.code);

    writer.commit().unwrap();
    let journal = Journal::load(&path).unwrap();
    let chunks = journal.step(2).map(|step| journal.read_stream(&step).unwrap()).unwrap_or_default();
    Trial { result, seen: seen.lock().unwrap().clone(), journal: String::from_utf8_lossy(&chunks).into() }
}

fn grants(approve: &[Gate]) -> Grants {
    let hosts = vec![HostGrant { host: "api.example".into(), ..HostGrant::default() }];
    Grants { hosts, approve: approve.into(), ..Grants::default() }
}

#[tokio::test]
async fn what_is_not_allowed_is_refused_before_any_lookup() {
    let server = "http://api.example/v1".parse().unwrap();
    let granted = grants(&[]);
    for destinations in [Destinations::Server(&server), Destinations::Granted(&granted)] {
        for target in [
            "GET http://evil.example/v1",
            "GET http://api.example:81/v1",
            "GET http://api.example@evil.example/",
            "GET http://user@api.example/",
            "CONNECT http://api.example/",
        ] {
            let trial = attempt(destinations, "192.0.2.1", target, Vec::new()).await;
            assert_eq!((trial.result, trial.seen), (Err(Some(Code::NotGranted)), Vec::new()), "{target}");
        }
    }
    let trial =
        attempt(Destinations::Granted(&grants(&[Gate::Http])), "192.0.2.1", "GET http://api.example/", vec![]).await;
    assert_eq!((trial.result, trial.seen), (Err(Some(Code::NotApproved)), Vec::new()));
}

#[tokio::test]
async fn a_granted_name_at_a_blocked_address_is_not_dialled() {
    let trial =
        attempt(Destinations::Granted(&grants(&[])), "169.254.169.254", "GET http://api.example/", vec![]).await;
    assert_eq!((trial.result, trial.seen), (Err(Some(Code::BlockedAddress)), vec!["api.example".into()]));
}

#[tokio::test]
async fn the_server_gets_the_secret_and_neither_the_caller_nor_the_journal_gets_its_echo() {
    let server = "http://api.example/".parse().unwrap();
    let echo = response("gzip", &gzip(format!("<{KEY}>").as_bytes()));
    let trial = attempt(Destinations::Server(&server), "192.0.2.1", "GET http://api.example/", echo).await;
    assert_eq!((trial.result.unwrap().as_str(), trial.journal.as_str()), ("<PLACEHOLDER>", "<PLACEHOLDER>"));
    let sent = &trial.seen[1];
    assert!(sent.contains(KEY) && sent.contains("host: api.example\r\n"), "{sent}");
    assert!(!sent.contains("other.example"), "{sent}");
}

#[tokio::test]
async fn a_component_is_sent_as_written_but_cannot_steer_the_connection() {
    for target in ["/a/%2e%2e/b", "/a\\b", "/a?name='b'"] {
        let request = format!("GET http://api.example{target}#part");
        let trial = attempt(Destinations::Granted(&grants(&[])), "192.0.2.1", &request, response("", b"")).await;
        let sent = &trial.seen[1];
        assert!(sent.starts_with(&format!("GET {target} HTTP/1.1")) && !sent.contains("upgrade"), "{sent}");
    }
}

#[tokio::test]
async fn a_body_that_cannot_be_decoded_whole_is_a_failure() {
    let server = "http://api.example/".parse().unwrap();
    let whole = gzip(b"some text");
    let mut damaged = whole.clone();
    damaged[whole.len() - 8] ^= 1;
    for (response, code) in [
        (response("gzip", &whole[..whole.len() - 3]), Code::Cut),
        (response("gzip", &damaged), Code::Encoding),
        (response("gzip", &gzip(&vec![0; 2 << 20])), Code::BodyLimit),
    ] {
        let trial = attempt(Destinations::Server(&server), "192.0.2.1", "GET http://api.example/", response).await;
        assert_eq!(trial.result, Err(Some(code)));
    }
}
