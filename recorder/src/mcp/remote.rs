//! Carries a stdio client's messages to a streamable HTTP server, and its answers back.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use url::Url;
use verbatim_egress::credentials;
use verbatim_egress::net::Client;
use verbatim_egress::scrub::{Credential, Scrubber};
use verbatim_egress::{Authorized, Destinations, Exchange, Failure, RecordAs, Request, Sender};
use verbatim_format::UserError;
use verbatim_format::http::{Head, header};
use verbatim_providers::EventSplitter;

use super::headers::ServerState;
use super::message::MAX_MESSAGE;
use super::{INTERNAL_ERROR, Message, Outbox, Packet, error_response};

/// Between the end of an event stream and asking for the rest of it.
const RECONNECT: Duration = Duration::from_millis(500);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// The URL and headers of a server that speaks streamable HTTP.
pub struct Remote {
    url: Url,
    /// Their values may name variables.
    headers: Vec<(HeaderName, String)>,
}

impl Remote {
    /// Takes `--url` and each `--header`. Errors quote neither the URL nor a header, which may hold credentials.
    pub fn new(url: &str, headers: &[String]) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("--url must start with http:// or https://")?;
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            UserError::new("--url cannot hold a user", "use --header")
        );
        let parse = |line: &String| {
            let (name, value) = line.split_once(':')?;
            Some((name.trim().parse().ok()?, value.trim().to_owned()))
        };
        let headers = headers.iter().map(parse).collect::<Option<_>>().context("write --header as 'Name: value'")?;
        Ok(Self { url, headers })
    }

    pub(super) fn url(&self) -> String {
        self.url.to_string()
    }

    /// A replay needs none of the variables, so they are read only here.
    pub(super) fn headers(&self) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        for (name, template) in &self.headers {
            let mut parts = template.split("${");
            let mut value = parts.next().unwrap_or_default().to_owned();
            for part in parts {
                let (variable, rest) = part.split_once('}').with_context(|| format!("--header {name} lacks a `}}`"))?;
                let unset = || format!("--header {name} needs the variable {variable}, which is not set");
                value.extend([std::env::var(variable).ok().with_context(unset)?.trim(), rest]);
            }
            headers.append(name, value.parse().with_context(|| format!("--header {name} holds a control character"))?);
        }
        Ok(headers)
    }

    pub(super) fn secrets(&self) -> Vec<Credential> {
        let mut values = credentials::in_request(&self.headers().unwrap_or_default(), self.url.as_str());
        let variables = self.headers.iter().flat_map(|(_, template)| template.split("${").skip(1));
        let names = variables.filter_map(|part| Some(part.split_once('}')?.0));
        values.extend(names.filter_map(|name| Some(Credential::new(name, std::env::var(name).ok()?.trim()))));
        values
    }

    /// Ends when the client has, and its requests have been answered.
    pub(super) async fn relay(&self, mut from_client: UnboundedReceiver<Vec<u8>>, out: &Outbox) -> Result<()> {
        let url = self.url.clone();
        let headers = self.headers()?;
        let out = out.clone();
        let transport =
            Arc::new(HttpTransport { url, headers, out, client: Client::default(), state: Mutex::default() });
        let mut requests = JoinSet::new();
        let mut streams = JoinSet::new();
        let mut by_id = HashMap::new();
        while let Some(line) = from_client.recv().await {
            while requests.try_join_next().is_some() {}
            by_id.retain(|_, task: &mut tokio::task::AbortHandle| !task.is_finished());
            let message = Message::new(&line);
            let posting = transport.clone().post(line.clone());
            match message.method().unwrap_or_default() {
                _ if line.trim_ascii().is_empty() => {}
                // What follows needs the session that this opens.
                "initialize" => posting.await,
                "notifications/initialized" => {
                    posting.await;
                    streams.spawn(transport.clone().listen());
                }
                "notifications/cancelled" => {
                    let task = message.key(Message::CANCELLED_ID).and_then(|id| by_id.remove(&id));
                    // With no handshake, hanging up is the only way to cancel.
                    if transport.state.lock().unwrap().is_initialized() {
                        posting.await;
                    }
                    task.inspect(|task| task.abort());
                }
                method if message.is_request() || message.value.is_array() => {
                    let tasks = if method == "subscriptions/listen" { &mut streams } else { &mut requests };
                    by_id.insert(message.key(Message::ID).unwrap_or_default(), tasks.spawn(posting));
                }
                _ => posting.await,
            }
        }
        while requests.join_next().await.is_some() {}
        if transport.state.lock().unwrap().session.is_some() {
            let _ = tokio::time::timeout(CLOSE_TIMEOUT, transport.send(Method::DELETE, &Message::new(b""), None)).await;
        }
        Ok(())
    }
}

struct HttpTransport {
    url: Url,
    headers: HeaderMap,
    out: Outbox,
    client: Client,
    state: Mutex<ServerState>,
}

struct Response {
    head: Head,
    exchange: Exchange,
}

/// A line that was posted, and the ids in it that have no answer yet, each as a key and as it was written.
struct Posted<'a> {
    message: Message<'a>,
    waiting: HashMap<String, &'a str>,
    last_event: Option<String>,
    /// Before the stream is asked for again.
    pause: Duration,
}

impl<'a> Posted<'a> {
    fn new(line: &'a [u8]) -> Self {
        let requests = Message::split(line).0.into_iter().filter(Message::is_request);
        let waiting = requests.filter_map(|one| Some((one.key(Message::ID)?, one.raw(Message::ID)?))).collect();
        Self { message: Message::new(line), waiting, last_event: None, pause: RECONNECT }
    }
}

impl HttpTransport {
    async fn send(&self, method: Method, message: &Message<'_>, last_event: Option<&str>) -> Result<Response> {
        let mut headers = self.headers.clone();
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static("verbatim"));
        if let Some(id) = last_event {
            headers.insert("last-event-id", id.parse()?);
        }
        self.state.lock().unwrap().add_to(&mut headers, message);
        let request = Request::new(method, self.url.clone(), headers, message.bytes.to_vec().into());
        let mut exchange = self.authorize(request)?.commit(RecordAs::Messages).await?;
        Ok(Response { head: exchange.send(&self.client).await?, exchange })
    }

    /// The client holds its own credentials, so there is none to put in or to scrub here. The session masks them.
    fn authorize(&self, request: Request) -> Result<Authorized, Failure> {
        let destinations = Destinations::Server(&self.url);
        Sender { destinations, secrets: &[], scrubber: &Scrubber::default(), body_limit: None, approve: None }
            .authorize(request)
    }

    /// Every request in the line gets an answer, if only an error of ours.
    async fn post(self: Arc<Self>, line: Vec<u8>) {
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
        let mut response = self.send(Method::POST, &posted.message, None).await?;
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
            let Some(last_event) = posted.last_event.clone().filter(|_| !posted.waiting.is_empty()) else {
                return read;
            };
            tokio::time::sleep(posted.pause).await;
            response = self.send(Method::GET, &Message::new(b""), Some(&last_event)).await?;
            ensure!(is_event_stream(&response), "the MCP server broke off its answer, and would not resume it");
        }
    }

    /// Passes on what the server says unasked, for as long as it offers a stream for that.
    async fn listen(self: Arc<Self>) {
        let mut posted = Posted::new(b"");
        while let Ok(response) = self.send(Method::GET, &posted.message, posted.last_event.as_deref()).await
            && is_event_stream(&response)
        {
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
        if message.value["error"]["code"].is_i64() {
            // A server that refuses a request before reading it cannot give its id.
            for (_, id) in posted.waiting.drain() {
                let error = message.raw(&["error"]).unwrap_or("null");
                let made = || format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#).into_bytes();
                let answer = if message.is_response() { message.with(&[(Message::ID, id)]) } else { made() };
                self.out.send(Packet::Server(one_line(&answer)));
            }
        } else if !(200..300).contains(&status) {
            let hint = match status {
                300..=399 => "; redirects are not followed, so give --url the final address",
                401 | 403 => "; pass its credential with --header",
                404 => "; check --url or, if it has answered before, connect again, since it has ended the session",
                _ => "",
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
            }
        }
        self.out.send(Packet::Server(one_line(json)));
    }
}

fn is_event_stream(response: &Response) -> bool {
    let content_type = header(&response.head.headers, "content-type").to_ascii_lowercase();
    response.head.status == 200 && content_type.starts_with("text/event-stream")
}

/// JSON has line breaks only between its tokens.
fn one_line(json: &[u8]) -> Vec<u8> {
    json.trim_ascii().iter().map(|byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { *byte }).collect()
}
