//! The client's side of MCP's streamable HTTP: requests, event streams and sessions.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::{HeaderMap, HeaderValue, Method, header};
use tokio::sync::Notify;
use url::{Position, Url};
use verbatim_egress::net::Client;
use verbatim_egress::placeholders::{TOKEN_PREFIX, variable};
use verbatim_egress::scrub::Scrubber;
use verbatim_egress::{Authorized, Destinations, Exchange, Failure, RecordAs, Request, Sender};
use verbatim_format::http::{Head, header};
use verbatim_providers::EventSplitter;

use super::headers::ServerState;
use super::message::MAX_MESSAGE;
use super::{INTERNAL_ERROR, Message, Outbox, Packet, error_response};

/// Between the end of an event stream and asking for the rest of it.
const RECONNECT: Duration = Duration::from_millis(500);
/// After each failure to reach the stream, the pause doubles up to this.
const MAX_RECONNECT: Duration = Duration::from_secs(30);
/// How often the rest of an answer is asked for before the client gets an error.
const RESUME_ATTEMPTS: u32 = 4;
const MAX_REDIRECTS: usize = 5;
const INITIALIZED: &[u8] = br#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// The connection to one server.
pub(super) struct HttpTransport {
    url: Url,
    headers: HeaderMap,
    out: Outbox,
    client: Client,
    state: Mutex<ServerState>,
    /// It is held while a session that the server has ended is replaced.
    renewal: tokio::sync::Mutex<()>,
    renewed: Notify,
}

struct Response {
    head: Head,
    exchange: Exchange,
    /// The session that the request named.
    session: Option<HeaderValue>,
    /// Where a redirect leads.
    location: Option<Url>,
}

/// A line that was posted, and the ids in it that have no answer yet, each as a key and as it was written.
struct Posted<'a> {
    message: Message<'a>,
    waiting: HashMap<String, &'a str>,
    last_event: Option<String>,
    /// Before the stream is asked for again.
    pause: Duration,
    /// Whether the client sent it, and so gets its answer.
    is_from_client: bool,
}

impl<'a> Posted<'a> {
    fn new(line: &'a [u8]) -> Self {
        let requests = Message::split(line).0.into_iter().filter(Message::is_request);
        let waiting = requests.filter_map(|one| Some((one.key(Message::ID)?, one.raw(Message::ID)?))).collect();
        Self { message: Message::new(line), waiting, last_event: None, pause: RECONNECT, is_from_client: true }
    }
}

impl HttpTransport {
    pub fn new(url: Url, headers: HeaderMap, out: Outbox) -> Self {
        let renewal = tokio::sync::Mutex::default();
        // A session that intercepts records these messages already, and must not get them as requests too.
        let is_intercepted = variable("https_proxy").is_some_and(|proxy| proxy.contains(TOKEN_PREFIX));
        let client = if is_intercepted { Client::default() } else { Client::for_observed() };
        Self { url, headers, out, client, state: Mutex::default(), renewal, renewed: Notify::new() }
    }

    pub fn is_initialized(&self) -> bool {
        self.state.lock().unwrap().handshake.is_some()
    }

    /// Ends the session, if there is one.
    pub async fn close(&self) {
        if self.state.lock().unwrap().session.is_some() {
            let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.send(Method::DELETE, &Message::new(b""), None)).await;
        }
    }

    async fn send(&self, method: Method, message: &Message<'_>, last_event: Option<&str>) -> Result<Response> {
        let mut headers = self.headers.clone();
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static("verbatim"));
        if let Some(id) = last_event {
            headers.insert("last-event-id", id.parse()?);
        }
        self.state.lock().unwrap().add_to(&mut headers, message);
        let session = headers.get("mcp-session-id").cloned();
        let mut url = self.url.clone();
        let mut redirects = 0;
        loop {
            let request = Request::new(method.clone(), url.clone(), headers.clone(), message.bytes.to_vec().into());
            let mut exchange = self.authorize(request)?.commit(RecordAs::Messages).await?;
            let head = exchange.send(&self.client).await?;
            let location = header(&head.headers, "location");
            let location = url.join(&location).ok().filter(|_| !location.is_empty());
            // The headers hold credentials, which no other origin may get. Other redirects would drop the body.
            let is_followed = matches!(head.status, 307 | 308) && redirects < MAX_REDIRECTS;
            match location {
                Some(next) if is_followed && next.origin() == self.url.origin() => url = next,
                location => return Ok(Response { head, exchange, session, location }),
            }
            redirects += 1;
        }
    }

    /// The client holds its own credentials, so there is none to put in or to scrub here. The session masks them.
    fn authorize(&self, request: Request) -> Result<Authorized, Failure> {
        let destinations = Destinations::Server(&self.url);
        Sender { destinations, secrets: &[], scrubber: &Scrubber::default(), body_limit: None, approve: None }
            .authorize(request)
    }

    /// Every request in the line gets an answer, if only an error of ours.
    pub async fn post(self: Arc<Self>, line: Vec<u8>) {
        let mut posted = Posted::new(&line);
        let cause = match self.exchange(&mut posted).await {
            Ok(()) => "verbatim: the MCP server's response held no answer".into(),
            Err(error) => format!("verbatim: {error:#}"),
        };
        for id in posted.waiting.values() {
            self.out.send(Packet::Server(error_response(id, INTERNAL_ERROR, &cause)));
        }
    }

    async fn exchange(&self, posted: &mut Posted<'_>) -> Result<()> {
        // A session that is being opened takes no message yet, unless it answers the server.
        if !posted.message.is_response() {
            drop(self.renewal.lock().await);
        }
        let mut response = self.send(Method::POST, &posted.message, None).await?;
        // The server has not acted on a message for a session that it has ended, so it is safe to send it again.
        if let Some(ended) = ended_session(&response) {
            self.renew(&ended).await.context("the MCP server ended the session, and no other could be opened")?;
            // The new session never asked what a response answers.
            if posted.message.is_response() {
                return Ok(());
            }
            response = self.send(Method::POST, &posted.message, None).await?;
        }
        self.read_answer(response, posted).await
    }

    /// Opens another session with the client's own handshake. A client on stdio knows nothing of sessions.
    async fn renew(&self, ended: &HeaderValue) -> Result<()> {
        let _renewing = self.renewal.lock().await;
        let (handshake, version) = {
            let state = self.state.lock().unwrap();
            if state.session.as_ref() != Some(ended) {
                return Ok(());
            }
            (state.handshake.clone().context("the client's handshake had failed")?, state.version.clone())
        };
        let opening = async {
            self.state.lock().unwrap().version = None;
            for line in [&handshake[..], INITIALIZED] {
                let mut posted = Posted { is_from_client: false, ..Posted::new(line) };
                let response = self.send(Method::POST, &posted.message, None).await?;
                self.read_answer(response, &mut posted).await?;
                ensure!(self.state.lock().unwrap().version == version, "it no longer agrees to the same revision");
            }
            Ok(())
        };
        let opened = opening.await;
        let mut state = self.state.lock().unwrap();
        if opened.is_ok() {
            self.renewed.notify_one();
        } else {
            // The next message will try again.
            state.session = Some(ended.clone());
            state.version = version;
        }
        opened
    }

    async fn read_answer(&self, mut response: Response, posted: &mut Posted<'_>) -> Result<()> {
        if posted.message.method() == Some("initialize") {
            self.state.lock().unwrap().session =
                header(&response.head.headers, "mcp-session-id").parse().ok().filter(|id: &HeaderValue| !id.is_empty());
        }
        if !is_event_stream(&response) {
            return self.read_body(response, posted).await;
        }
        loop {
            let read = self.read_events(response, posted).await;
            // A server that numbers its events may hang up, and be asked for the rest.
            if posted.last_event.is_none() || posted.waiting.is_empty() {
                return read;
            }
            tokio::time::sleep(posted.pause).await;
            response = self.open_stream(posted, RESUME_ATTEMPTS).await?;
            ensure!(is_event_stream(&response), "the MCP server broke off its answer, and would not resume it");
        }
    }

    /// Asks for an event stream, and asks again after a failure that may pass.
    async fn open_stream(&self, posted: &Posted<'_>, mut attempts: u32) -> Result<Response> {
        let mut pause = posted.pause;
        loop {
            let response = self.send(Method::GET, &Message::new(b""), posted.last_event.as_deref()).await;
            attempts -= 1;
            // Status 409 says that the server has not yet noticed the end of the previous stream.
            let is_final = |response: &Response| !matches!(response.head.status, 408 | 409 | 429 | 500 | 502..);
            if attempts == 0 || response.as_ref().is_ok_and(is_final) {
                return response;
            }
            drop(response);
            tokio::time::sleep(pause).await;
            pause = pause.saturating_mul(2).min(MAX_RECONNECT).max(posted.pause);
        }
    }

    /// Passes on what the server says unasked, in each session in turn.
    pub async fn listen(self: Arc<Self>) {
        loop {
            tokio::select! {
                () = self.listen_in_session() => self.renewed.notified().await,
                () = self.renewed.notified() => {}
            }
        }
    }

    /// Ends when the server offers no stream in this session.
    async fn listen_in_session(&self) {
        let mut posted = Posted::new(b"");
        let mut has_streamed = false;
        while let Ok(response) = self.open_stream(&posted, u32::MAX).await {
            if !is_event_stream(&response) {
                // A server that never had a stream may answer 404 only because it has no route for one.
                if let Some(ended) = ended_session(&response).filter(|_| has_streamed) {
                    let _ = self.renew(&ended).await;
                }
                return;
            }
            has_streamed = true;
            let _ = self.read_events(response, &mut posted).await;
            tokio::time::sleep(posted.pause).await;
        }
    }

    async fn read_events(&self, mut response: Response, posted: &mut Posted<'_>) -> Result<()> {
        let mut splitter = EventSplitter::new();
        let mut unsplit = 0;
        let wants_answer = !posted.waiting.is_empty();
        while !(wants_answer && posted.waiting.is_empty())
            && let Some(bytes) = response.exchange.next().await?
        {
            unsplit += bytes.len();
            ensure!(unsplit <= MAX_MESSAGE, "a message of the MCP server is longer than 256 MiB");
            for event in splitter.push(&bytes) {
                unsplit = 0;
                posted.last_event = event.id.or(posted.last_event.take());
                if matches!(&*event.name, "" | "message") && !event.data.is_empty() {
                    self.deliver(event.data.as_bytes(), posted);
                }
            }
            posted.pause = splitter.retry.map_or(posted.pause, |asked| Duration::from_millis(asked).max(RECONNECT));
        }
        Ok(())
    }

    async fn read_body(&self, mut response: Response, posted: &mut Posted<'_>) -> Result<()> {
        let status = response.head.status;
        let mut body = Vec::new();
        while let Some(bytes) = response.exchange.next().await? {
            body.extend_from_slice(&bytes);
            ensure!(body.len() <= MAX_MESSAGE, "a message of the MCP server is longer than 256 MiB");
        }
        let message = Message::new(&body);
        if message.value["error"]["code"].is_i64() && posted.is_from_client {
            // A server that refuses a request before reading it cannot give its id.
            for (_, id) in posted.waiting.drain() {
                let error = message.raw(&["error"]).unwrap_or("null");
                let made = || format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#).into_bytes();
                let answer = if message.is_response() { message.with(&[(Message::ID, id)]) } else { made() };
                self.out.send(Packet::Server(one_line(&answer)));
            }
        } else if !(200..300).contains(&status) {
            let hint = match (status, response.location) {
                (300..=399, Some(url)) => {
                    let address = &url[Position::BeforeHost..Position::AfterPath];
                    format!(
                        "; it redirects to {}://{address}, so give --url that address if you trust it",
                        url.scheme()
                    )
                }
                (401 | 403, _) => "; pass its credential with --header".into(),
                (404, _) => "; check --url".into(),
                _ => String::new(),
            };
            bail!("the MCP server answered with status {status}{hint}");
        } else if !message.value.is_null() && !posted.waiting.is_empty() {
            self.deliver(&body, posted);
        }
        Ok(())
    }

    fn deliver(&self, json: &[u8], posted: &mut Posted) {
        for response in Message::split(json).0.iter().filter(|message| message.is_response()) {
            if response.key(Message::ID).and_then(|id| posted.waiting.remove(&id)).is_some() {
                self.state.lock().unwrap().learn(&posted.message, response);
                if !posted.is_from_client {
                    return;
                }
            }
        }
        self.out.send(Packet::Server(one_line(json)));
    }
}

/// The session that the request named, if the server says that it has ended.
fn ended_session(response: &Response) -> Option<HeaderValue> {
    response.session.clone().filter(|_| response.head.status == 404)
}

fn is_event_stream(response: &Response) -> bool {
    let content_type = header(&response.head.headers, "content-type").to_ascii_lowercase();
    response.head.status == 200 && content_type.starts_with("text/event-stream")
}

/// JSON has line breaks only between its tokens.
fn one_line(json: &[u8]) -> Vec<u8> {
    json.trim_ascii().iter().map(|byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { *byte }).collect()
}
