//! Speaks to a stdio server on behalf of `verbatim serve`, which offers the server's tools as its own.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use verbatim_format::Digest;

use super::responder::{METHOD_NOT_FOUND, WITH_HANDSHAKE, WITHOUT_HANDSHAKE, response};
use super::{Link, Message, Outbox, Packet, error_response};
use crate::component::session::Caller;

/// How long a server gets for its handshake, and for the list of its tools.
const ANSWER_TIME: Duration = Duration::from_secs(60);
/// The most bytes in the list of one server's tools.
const MAX_LIST: usize = 16 << 20;
/// The longest name of a tool that model APIs take.
const MAX_TOOL_NAME: usize = 64;
/// The other requests count from 1.
const HANDSHAKE_ID: u64 = 0;

/// One server. It starts with the first request, starts again if it has ended, and ends when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct ServerClient(Arc<Shared>);

struct Shared {
    name: String,
    jobs: mpsc::UnboundedSender<Job>,
    last_id: AtomicU64,
    /// The server's own name for each tool that it has listed.
    labels: Mutex<HashMap<String, String>>,
}

enum Job {
    Request(Request),
    Cancel(u64),
}

struct Request {
    id: u64,
    /// The client's message that it is made for.
    cause: Option<Caller>,
    method: &'static str,
    /// The members of `params` as JSON. They are freed as soon as nothing waits for the answer.
    members: Weak<String>,
    answer: oneshot::Sender<Result<Value>>,
}

/// Cancels a request that is given up before its answer.
struct CancelOnDrop(ServerClient, u64);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        let _ = self.0.0.jobs.send(Job::Cancel(self.1));
    }
}

impl ServerClient {
    /// `start` gives a link to a new instance of the server, for the client's message that needs it. Lines that the
    /// server logs go to `client`.
    pub fn new(name: &str, client: Outbox, start: impl Fn(Option<Caller>) -> Link + Send + 'static) -> Self {
        let (jobs, mut queue) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some(job) = queue.recv().await {
                let Job::Request(first) = job else { continue };
                if first.answer.is_closed() {
                    continue;
                }
                let link = start(first.cause);
                let mut connection =
                    Connection { link, client: client.clone(), version: None, waiting: HashMap::new() };
                if let Err(error) = connection.run(first, &mut queue).await {
                    for (_, answer) in connection.waiting.drain() {
                        let _ = answer.send(Err(anyhow!("{error:#}")));
                    }
                }
            }
        });
        Self(Arc::new(Shared { name: name.into(), jobs, last_id: HANDSHAKE_ID.into(), labels: Mutex::default() }))
    }

    /// Its name in the spec.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Whether a tool of this name would be the server's.
    pub fn has_tool(&self, name: &str) -> bool {
        name.split_once("__").is_some_and(|(owner, _)| owner == self.name())
    }

    /// Its tools, each under its qualified name.
    pub async fn tools(&self, cause: Option<Caller>) -> Result<Vec<Value>> {
        let mut tools =
            tokio::time::timeout(ANSWER_TIME, self.pages(cause)).await.ok().context("it does not answer")??;
        let mut labels = HashMap::new();
        tools.retain_mut(|tool| {
            let Some(label) = tool["name"].as_str().map(String::from) else { return false };
            let name = qualified_name(self.name(), &label);
            tool["name"] = name.as_str().into();
            // Two tools that would have one name cannot both be called.
            !labels.contains_key(&name) && labels.insert(name, label).is_none()
        });
        *self.0.labels.lock().unwrap() = labels;
        Ok(tools)
    }

    async fn pages(&self, cause: Option<Caller>) -> Result<Vec<Value>> {
        let mut tools = Vec::new();
        let mut members = String::new();
        let mut size = 0;
        loop {
            let answer = self.request(cause, "tools/list", members).await?;
            size += answer.to_string().len();
            ensure!(size <= MAX_LIST, "their list is too long");
            let page = answer["result"]["tools"].as_array();
            tools.extend_from_slice(page.with_context(|| format!("it lists none: {}", answer["error"]["message"]))?);
            let Some(cursor) = answer["result"]["nextCursor"].as_str() else { return Ok(tools) };
            members = format!(r#""cursor":{}"#, Value::from(cursor));
        }
    }

    /// Queues a call at once, and gives the server's whole response. `arguments` is JSON.
    pub fn call(
        &self,
        cause: Option<Caller>,
        name: &str,
        arguments: &str,
    ) -> impl Future<Output = Result<Value>> + use<> {
        let listed = self.0.labels.lock().unwrap().get(name).cloned();
        let label = listed.unwrap_or_else(|| name.split_once("__").map_or(name, |(_, label)| label).into());
        self.request(cause, "tools/call", format!(r#""name":{},"arguments":{arguments}"#, Value::from(label)))
    }

    fn request(
        &self,
        cause: Option<Caller>,
        method: &'static str,
        members: String,
    ) -> impl Future<Output = Result<Value>> + use<> {
        let id = self.0.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let members = Arc::new(members);
        let (answer, answered) = oneshot::channel();
        let _ =
            self.0.jobs.send(Job::Request(Request { id, cause, method, members: Arc::downgrade(&members), answer }));
        let cancel = CancelOnDrop(self.clone(), id);
        async move {
            let _kept = (members, cancel);
            answered.await.context("the server has ended")?
        }
    }
}

/// One instance of the server.
struct Connection {
    link: Link,
    client: Outbox,
    /// The revision that each request names, for a server that has no handshake.
    version: Option<&'static str>,
    waiting: HashMap<u64, oneshot::Sender<Result<Value>>>,
}

impl Connection {
    /// Runs until the jobs end. It fails if the server ends first.
    async fn run(&mut self, first: Request, jobs: &mut mpsc::UnboundedReceiver<Job>) -> Result<()> {
        let opened = tokio::time::timeout(ANSWER_TIME, self.open()).await;
        if let Err(error) = opened.unwrap_or_else(|_| Err(anyhow!("the server does not answer"))) {
            self.waiting.insert(first.id, first.answer);
            return Err(error);
        }
        self.send(first);
        let out = self.link.out.clone();
        loop {
            let next_job = async {
                out.room().await;
                jobs.recv().await
            };
            tokio::select! {
                received = self.receive() => received?,
                job = next_job => match job {
                    Some(Job::Request(request)) => self.send(request),
                    Some(Job::Cancel(id)) if self.waiting.remove(&id).is_some() => {
                        self.notify("notifications/cancelled", json!({"requestId": id}));
                    }
                    Some(Job::Cancel(_)) => {}
                    None => return Ok(()),
                },
            }
        }
    }

    async fn open(&mut self) -> Result<()> {
        let params = json!({"protocolVersion": WITH_HANDSHAKE[0], "capabilities": {}, "clientInfo": client_info()});
        let (answer, mut answered) = oneshot::channel();
        self.waiting.insert(HANDSHAKE_ID, answer);
        let request = json!({"jsonrpc": "2.0", "id": HANDSHAKE_ID, "method": "initialize", "params": params});
        self.link.out.send(Packet::Client(request.to_string().into()));
        while self.waiting.contains_key(&HANDSHAKE_ID) {
            self.receive().await?;
        }
        if answered.try_recv()??["result"].is_object() {
            self.notify("notifications/initialized", json!({}));
        } else {
            self.version = Some(WITHOUT_HANDSHAKE[0]);
        }
        Ok(())
    }

    fn notify(&self, method: &str, params: Value) {
        self.link
            .out
            .send(Packet::Client(json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string().into()));
    }

    fn send(&mut self, request: Request) {
        let Request { id, method, members, answer, .. } = request;
        let Some(members) = members.upgrade() else { return };
        let meta = self.version.map(|version| {
            let meta = json!({
                "io.modelcontextprotocol/protocolVersion": version,
                "io.modelcontextprotocol/clientInfo": client_info(),
                "io.modelcontextprotocol/clientCapabilities": {},
            });
            format!(r#""_meta":{meta}{}"#, if members.is_empty() { "" } else { "," })
        });
        let meta = meta.unwrap_or_default();
        self.waiting.insert(id, answer);
        let line = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{{{meta}{members}}}}}"#);
        self.link.out.send(Packet::Client(line.into()));
    }

    /// Acts on one packet. If this is cancelled, none has been taken.
    async fn receive(&mut self) -> Result<()> {
        self.client.room().await;
        match self.link.next().await {
            Some(Packet::Server(line)) => Message::split(&line).0.into_iter().for_each(|message| self.take(message)),
            Some(log @ Packet::Log(_)) => self.client.send(log),
            Some(Packet::Refusal(cause)) => bail!(cause),
            Some(Packet::ServerEnded(status)) => bail!("the server ended with exit status {status}"),
            Some(_) => {}
            None => bail!("the server has ended"),
        }
        Ok(())
    }

    fn take(&mut self, message: Message) {
        if let Some(id) = message.raw(Message::ID).filter(|_| message.is_request()) {
            if !self.link.out.has_room() {
                // A server that asks without reading must not fill the host's memory.
                return;
            }
            self.link.out.send(Packet::Client(match message.method() {
                Some("ping") => response(id, "result", json!({})),
                _ => error_response(id, METHOD_NOT_FOUND, "this client only calls tools"),
            }));
        } else if let Some(answer) = message.value["id"].as_u64().and_then(|id| self.waiting.remove(&id)) {
            let _ = answer.send(Ok(message.value));
        }
    }
}

/// The name under which a model calls a server's tool. It has the form that a component's function has.
fn qualified_name(server: &str, label: &str) -> String {
    let name = format!("{server}__{}", label.replace('.', "__"));
    if name.len() <= MAX_TOOL_NAME { name } else { format!("{name:.55}_{:.8}", Digest::of(name.as_bytes())) }
}

fn client_info() -> Value {
    json!({"name": "verbatim", "version": env!("CARGO_PKG_VERSION")})
}
