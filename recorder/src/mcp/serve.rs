//! Offers a spec's components as the tools of an MCP server.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};
use tokio_util::sync::CancellationToken;
use verbatim_egress::placeholders::PLACEHOLDER_PREFIX;
use verbatim_format::{Code, Home, UserError, Writer};
use verbatim_providers::ToolCall;

use super::recorder::MessageRecorder;
use super::{Link, Message, Outbox, Packet, error_response};
use crate::approvals::{Approvals, Consent};
use crate::component::engine::Engine;
use crate::component::session::{Caller, Services, Session};
use crate::component::workload::Workload;
use crate::spec::Spec;
use crate::spec::policy::Policies;

/// Newest first.
const WITH_HANDSHAKE: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const WITHOUT_HANDSHAKE: [&str; 1] = ["2026-07-28"];

const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
const METHOD_NOT_FOUND: i64 = -32601;
const INVALID_PARAMS: i64 = -32602;
const UNSUPPORTED_VERSION: i64 = -32022;

/// What `verbatim serve` was given. The components run in whichever process holds the session.
#[derive(Clone, Serialize, Deserialize)]
pub struct Offer {
    spec: PathBuf,
    consents: Vec<Consent>,
    policies: Policies,
    /// Clients hand a server its secrets this way.
    environment: HashMap<String, String>,
}

impl Offer {
    /// Takes the environment of this process with it.
    pub fn new(spec: &Path, consents: Vec<Consent>, policies: Policies) -> Result<Self> {
        let variables =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let environment = variables.filter(|(_, value)| !value.starts_with(PLACEHOLDER_PREFIX)).collect();
        Ok(Self { spec: std::path::absolute(spec)?, consents, policies, environment })
    }

    /// The command line that a journal shows for it, which is the same wherever the spec lies.
    pub(super) fn words(&self) -> Vec<String> {
        vec!["verbatim".into(), "serve".into(), self.spec.file_name().unwrap_or_default().to_string_lossy().into()]
    }

    /// `journal` is where the record will be, if that is outside the home.
    pub(super) async fn load(&self, home: &Home, journal: Option<&Path>) -> Result<Arc<Workload>> {
        let offer = self.clone();
        let home = home.clone();
        let load = move || {
            let variable = |name: &str| offer.environment.get(name).cloned().or_else(|| std::env::var(name).ok());
            let mut spec = Spec::load(&offer.spec)?;
            offer.policies.admit(&mut spec, &offer.consents)?;
            spec.refuse_servers()?;
            Consent::check_all(&offer.consents, &spec)?;
            Workload::load_with(spec.without_harness(), &Engine::new(&home)?, &variable)
        };
        let workload = spawn_blocking(load).await??;
        ensure!(
            !workload.tools.is_empty(),
            UserError::new(format!("{} has no tool to serve", self.spec.display()), "add a [tools.NAME] table")
        );
        journal.map_or(Ok(()), |path| workload.check_journal_path(path))?;
        Ok(Arc::new(workload))
    }

    /// With a `recorder` the messages are recorded too, so that a replay of the client can be answered. Without one the
    /// journal holds only confined calls. Gives the number of requests that the recorder saw.
    pub(super) async fn serve(
        self,
        workload: Arc<Workload>,
        writer: Arc<Writer>,
        mut recorder: Option<MessageRecorder<'_>>,
        mut link: Link,
    ) -> Result<u64> {
        workload.warnings().into_iter().for_each(|warning| link.out.send(Packet::Warning(warning)));
        let approvals = Arc::new(Approvals::on_terminal(self.consents));
        let services = Services { approvals, ..Services::new(tokio::runtime::Handle::current()) };
        let interrupt = services.interrupt.clone();
        let _stop_on_failure = interrupt.clone().drop_guard();
        let session = spawn_blocking(move || Session::open(workload, writer, services)).await??;
        link.out.send(Packet::Welcome(false));

        let mut running = JoinSet::new();
        let mut responder = Responder { session: session.clone(), calls: Vec::new() };
        let mut status = None;
        while status.is_none() || !running.is_empty() {
            tokio::select! {
                Some(answered) = running.join_next() => reply(answered??, &session, &mut recorder, &link.out)?,
                packet = link.next(), if !interrupt.is_cancelled() => match packet {
                    Some(Packet::Client(line)) => {
                        let recorded = recorder.as_mut().map(|recorder| recorder.record(&line, false, session.workload().scrubber()));
                        let callers = recorded.transpose()?.unwrap_or_default();
                        running.spawn(responder.receive(&line, &callers)?);
                    }
                    Some(Packet::ClientEnded) => status = Some(0),
                    // A signal has come, or the process that the client started has gone.
                    ended => {
                        status = Some(if let Some(Packet::ServerEnded(status)) = ended { status } else { 1 });
                        interrupt.cancel();
                    }
                },
            }
        }
        let requests = recorder.map(|recorder| recorder.end(status)).transpose()?;
        link.out.send(Packet::ServerEnded(status.unwrap_or_default()));
        Ok(requests.unwrap_or_default())
    }
}

fn reply(line: Option<Vec<u8>>, session: &Session, recorder: &mut Option<MessageRecorder>, out: &Outbox) -> Result<()> {
    let Some(line) = line else { return Ok(()) };
    recorder.as_mut().map(|recorder| recorder.record(&line, true, session.workload().scrubber())).transpose()?;
    out.send(Packet::Server(line));
    Ok(())
}

/// Takes the client's messages in the order that they come.
struct Responder {
    session: Session,
    /// The id of each tool call that has not ended, with the means to stop it.
    calls: Vec<(Option<String>, Weak<CancellationToken>)>,
}

enum Response {
    Ready(Vec<u8>),
    /// A tool call, which gives no response if it is cancelled. An error means that the journal cannot be written.
    Pending(JoinHandle<Result<Option<Vec<u8>>>>),
}

impl Responder {
    /// Acts on a line's messages at once, and gives the line that answers them when their calls have ended.
    fn receive(
        &mut self,
        line: &[u8],
        callers: &[Caller],
    ) -> Result<impl Future<Output = Result<Option<Vec<u8>>>> + use<>> {
        let (messages, is_batch) = Message::split(line);
        let refusal = |code, cause| Response::Ready(error_response("null", code, cause));
        let mut responses = Vec::new();
        for (index, message) in messages.iter().enumerate() {
            match message.raw(Message::ID) {
                Some(id) if message.is_request() => {
                    responses.push(self.answer(message, id, callers.get(index).copied())?)
                }
                _ if message.method() == Some("notifications/cancelled") => self.cancel(message),
                _ if message.is_response() || message.method().is_some() => {}
                _ if message.value.is_null() => responses.push(refusal(PARSE_ERROR, "the line is not JSON")),
                _ => responses.push(refusal(INVALID_REQUEST, "the message has no method")),
            }
        }
        Ok(async move {
            let mut answers = Vec::new();
            for response in responses {
                match response {
                    Response::Ready(answer) => answers.push(answer),
                    Response::Pending(call) => answers.extend(call.await??),
                }
            }
            Ok(Message::join(answers, is_batch))
        })
    }

    fn cancel(&self, notification: &Message) {
        let cancelled = notification.key(Message::CANCELLED_ID);
        let calls = self.calls.iter().filter(|(id, _)| *id == cancelled);
        calls.filter_map(|(_, interrupt)| interrupt.upgrade()).for_each(|interrupt| interrupt.cancel());
    }

    fn answer(&mut self, request: &Message, id: &str, caller: Option<Caller>) -> Result<Response> {
        let method = request.method().unwrap_or_default();
        let version = request.get(Message::VERSION);
        if let Some(requested) = version.filter(|version| !WITHOUT_HANDSHAKE.iter().any(|known| *version == known)) {
            let mut supported = [&WITHOUT_HANDSHAKE[..], &WITH_HANDSHAKE].concat();
            // An older revision is spoken only after `initialize`.
            supported.retain(|known| requested != known);
            let data = json!({"requested": requested, "supported": supported});
            let error = json!({"code": UNSUPPORTED_VERSION, "message": "unsupported revision", "data": data});
            return Ok(Response::Ready(response(id, "error", error)));
        }
        let mut result = match (method, request.subject()) {
            ("initialize", _) => {
                let wanted =
                    WITH_HANDSHAKE.into_iter().find(|known| request.value["params"]["protocolVersion"] == *known);
                let own = server_info(&self.session);
                json!({"protocolVersion": wanted.unwrap_or(WITH_HANDSHAKE[0]), "capabilities": {"tools": {}}, "serverInfo": own})
            }
            ("server/discover", _) => json!({"supportedVersions": WITHOUT_HANDSHAKE, "capabilities": {"tools": {}}}),
            ("ping", _) => json!({}),
            ("tools/list", _) => {
                let tools = self.session.tools().into_iter().map(|tool| {
                    let schema: Value = serde_json::from_str(&tool.parameters)?;
                    Ok(json!({"name": tool.name, "description": tool.description, "inputSchema": schema}))
                });
                json!({"tools": tools.collect::<Result<Vec<_>>>()?})
            }
            ("tools/call", Some(name)) => return Ok(self.start_call(request, id, name, caller)),
            ("tools/call", None) => return Ok(Response::Ready(error_response(id, INVALID_PARAMS, "name a tool"))),
            _ => return Ok(Response::Ready(error_response(id, METHOD_NOT_FOUND, "this server offers only tools"))),
        };
        if version.is_some() || method == "server/discover" {
            mark_complete(&mut result, &self.session);
            if matches!(method, "server/discover" | "tools/list") {
                (result["cacheScope"], result["ttlMs"]) = ("private".into(), 0.into());
            }
        }
        Ok(Response::Ready(response(id, "result", result)))
    }

    /// Queues the call before the next message is looked at, so that calls keep the client's order.
    fn start_call(&mut self, request: &Message, id: &str, name: &str, caller: Option<Caller>) -> Response {
        let arguments = request.raw(&["params", "arguments"]).filter(|json| *json != "null").unwrap_or("{}");
        let call = ToolCall { id: id.into(), name: name.into(), arguments: arguments.into() };
        let has_version = request.get(Message::VERSION).is_some();
        let id = id.to_owned();
        let session = self.session.clone();
        let mut turn = session.queue_call(name);
        let interrupt = Arc::new(turn.interrupt.clone());
        self.calls.retain(|(_, interrupt)| interrupt.strong_count() > 0);
        self.calls.push((request.key(Message::ID), Arc::downgrade(&interrupt)));
        Response::Pending(tokio::spawn(async move {
            turn.wait().await;
            let running = session.clone();
            let answer = spawn_blocking(move || running.call_in_turn(caller, call, turn)).await??;
            if interrupt.is_cancelled() && !session.services().interrupt.is_cancelled() {
                return Ok(None);
            }
            if answer.has_code(Code::UnknownTool) {
                return Ok(Some(error_response(&id, INVALID_PARAMS, &answer.text())));
            }
            let mut result = json!({"content": [{"type": "text", "text": answer.text()}], "isError": !answer.is_ok()});
            if has_version {
                mark_complete(&mut result, &session);
            }
            Ok(Some(response(&id, "result", result)))
        }))
    }
}

fn response(id: &str, field: &str, value: Value) -> Vec<u8> {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"{field}":{value}}}"#).into_bytes()
}

fn server_info(session: &Session) -> Value {
    json!({"name": session.workload().name, "version": env!("CARGO_PKG_VERSION")})
}

/// Adds what every result has in a revision with no handshake.
fn mark_complete(result: &mut Value, session: &Session) {
    result["resultType"] = "complete".into();
    result["_meta"] = json!({"io.modelcontextprotocol/serverInfo": server_info(session)});
}
