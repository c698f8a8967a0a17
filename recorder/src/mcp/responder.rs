//! Answers an MCP client for a spec's tools: its components, and the tools of its servers.

use std::sync::{Arc, Weak};

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};
use tokio_util::sync::CancellationToken;
use verbatim_egress::scrub::Scrubber;
use verbatim_format::Code;
use verbatim_providers::ToolCall;

use super::{Link, Message, MessageRecorder, Outbox, Packet, ServerClient, error_response};
use crate::component::session::{Caller, Session};

/// Newest first.
pub(super) const WITH_HANDSHAKE: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
pub(super) const WITHOUT_HANDSHAKE: [&str; 1] = ["2026-07-28"];

const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
pub(super) const METHOD_NOT_FOUND: i64 = -32601;
const INVALID_PARAMS: i64 = -32602;
const UNSUPPORTED_VERSION: i64 = -32022;

/// The approximate size of a message's records, without its text.
pub(crate) const MESSAGE_COST: usize = 512;
/// An untrusted client is not read while this many of its messages are being answered.
const MAX_LOAD: usize = 64;
/// This many bytes count as one more message.
const LOAD_BYTES: usize = 256 << 10;
/// An untrusted client may leave this many cancelled requests open.
pub(crate) const MAX_UNANSWERED: usize = 4096;

/// The tools that one client is offered.
pub(crate) struct Toolset<'a> {
    /// The server's name.
    pub name: String,
    /// None if there are no components.
    pub session: Option<Session>,
    pub servers: Vec<ServerClient>,
    /// It is cancelled when the client has gone, and ends the serving.
    pub interrupt: CancellationToken,
    /// For an untrusted client. It counts what is recorded, and fails when there is no more room.
    pub meter: Option<&'a (dyn Fn(usize) -> Result<()> + Sync)>,
}

impl Toolset<'_> {
    /// Answers the client until it has ended and so has each call. Gives the exit status for `verbatim serve`.
    pub async fn serve(self, mut recorder: Option<&mut MessageRecorder<'_>>, link: &mut Link) -> Result<u8> {
        let Self { name, session, servers, interrupt, meter } = self;
        let scrubber = session.as_ref().map_or_else(Scrubber::default, |session| session.workload().scrubber().clone());
        let mut record = |line: &[u8], from_server: bool| {
            let Some(recorder) = &mut recorder else { return Ok(Vec::new()) };
            if let Some(meter) = meter {
                meter(line.len() + MESSAGE_COST * Message::count(line))?;
                ensure!(recorder.unanswered() < MAX_UNANSWERED, "{MAX_UNANSWERED} requests have no answer");
            }
            anyhow::Ok(recorder.record(line, from_server, &scrubber)?)
        };
        let out = link.out.clone();
        let mut responder = Responder {
            name: name.into(),
            session,
            servers,
            is_contained: meter.is_some(),
            out: out.clone(),
            interrupt: interrupt.clone(),
            calls: Vec::new(),
        };
        let mut running = JoinSet::new();
        let serving = async {
            let mut load = 0;
            let mut status = None;
            while status.is_none() || !running.is_empty() {
                if meter.is_some() {
                    interrupt.run_until_cancelled(out.room()).await;
                }
                let may_read = !interrupt.is_cancelled() && (meter.is_none() || load < MAX_LOAD);
                tokio::select! {
                    Some(answered) = running.join_next() => {
                        let (weight, line): (usize, Result<Option<Vec<u8>>>) = answered?;
                        load -= weight;
                        if let Some(line) = line? {
                            record(&line, true)?;
                            out.send(Packet::Server(line));
                        }
                    }
                    () = interrupt.cancelled(), if status.is_none() || responder.has_calls() => {
                        status.get_or_insert(1);
                        responder.cancel_all();
                    }
                    packet = link.next(), if may_read => match packet {
                        Some(Packet::Client(line)) => {
                            let answering = responder.receive(&line, &record(&line, false)?)?;
                            let weight = Message::count(&line) + line.len() / LOAD_BYTES;
                            load += weight;
                            running.spawn(async move { (weight, answering.await) });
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
            Ok(status.unwrap_or_default())
        };
        let served = serving.await;
        // After a failure, the calls that still run must have their outcomes before the journal is sealed.
        responder.cancel_all();
        while running.join_next().await.is_some() {}
        served
    }
}

/// Takes the client's messages in the order that they come.
struct Responder {
    name: Arc<str>,
    session: Option<Session>,
    servers: Vec<ServerClient>,
    is_contained: bool,
    /// For warnings.
    out: Outbox,
    interrupt: CancellationToken,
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

    fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    fn cancel_all(&mut self) {
        self.calls.drain(..).filter_map(|(_, interrupt)| interrupt.upgrade()).for_each(|interrupt| interrupt.cancel());
    }

    /// The request can be cancelled for as long as the result is kept.
    fn track(&mut self, request: &Message, interrupt: CancellationToken) -> Arc<CancellationToken> {
        let interrupt = Arc::new(interrupt);
        self.calls.retain(|(_, interrupt)| interrupt.strong_count() > 0);
        self.calls.push((request.key(Message::ID), Arc::downgrade(&interrupt)));
        interrupt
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
                let own = server_info(&self.name);
                json!({"protocolVersion": wanted.unwrap_or(WITH_HANDSHAKE[0]), "capabilities": {"tools": {}}, "serverInfo": own})
            }
            ("server/discover", _) => json!({"supportedVersions": WITHOUT_HANDSHAKE, "capabilities": {"tools": {}}}),
            ("ping", _) => json!({}),
            ("tools/list", _) => return self.list(request, id, caller),
            ("tools/call", Some(name)) => return Ok(self.start_call(request, id, name, caller)),
            ("tools/call", None) => return Ok(Response::Ready(error_response(id, INVALID_PARAMS, "name a tool"))),
            _ => return Ok(Response::Ready(error_response(id, METHOD_NOT_FOUND, "this server offers only tools"))),
        };
        if version.is_some() || method == "server/discover" {
            mark_complete(&mut result, &self.name);
            if method == "server/discover" {
                mark_uncached(&mut result);
            }
        }
        Ok(Response::Ready(response(id, "result", result)))
    }

    /// A server that cannot list its tools is left out with a warning, so that the other tools still work.
    fn list(&mut self, request: &Message, id: &str, caller: Option<Caller>) -> Result<Response> {
        let own = self.session.iter().flat_map(Session::tools).map(|tool| {
            let schema: Value = serde_json::from_str(&tool.parameters)?;
            Ok(json!({"name": tool.name, "description": tool.description, "inputSchema": schema}))
        });
        let mut tools = own.collect::<Result<Vec<_>>>()?;
        let has_version = request.get(Message::VERSION).is_some();
        let id = id.to_owned();
        let name = self.name.clone();
        let respond = move |tools: Vec<Value>| {
            let mut result = json!({"tools": tools});
            if has_version {
                mark_complete(&mut result, &name);
                mark_uncached(&mut result);
            }
            response(&id, "result", result)
        };
        if self.servers.is_empty() {
            return Ok(Response::Ready(respond(tools)));
        }
        let interrupt = self.track(request, CancellationToken::new());
        let servers = self.servers.clone();
        let out = self.out.clone();
        Ok(Response::Pending(tokio::spawn(async move {
            let listing = join_all(servers.iter().map(|server| server.tools(caller)));
            let Some(lists) = interrupt.run_until_cancelled(listing).await else { return Ok(None) };
            for (server, list) in servers.iter().zip(lists) {
                match list {
                    Ok(list) => tools.extend(list),
                    Err(error) => {
                        out.send(Packet::Warning(format!("the tools of `{}` are left out: {error:#}", server.name())))
                    }
                }
            }
            Ok(Some(respond(tools)))
        })))
    }

    /// Queues the call before the next message is looked at, so that calls keep the client's order.
    fn start_call(&mut self, request: &Message, id: &str, name: &str, caller: Option<Caller>) -> Response {
        let arguments = request.raw(&["params", "arguments"]).filter(|json| *json != "null").unwrap_or("{}");
        let has_version = request.get(Message::VERSION).is_some();
        let own_name = self.name.clone();
        let respond = move |id: &str, mut result: Value| {
            if has_version {
                mark_complete(&mut result, &own_name);
            }
            response(id, "result", result)
        };
        let id = id.to_owned();
        if let Some(server) = self.servers.iter().find(|server| server.has_tool(name)) {
            let calling = server.call(caller, name, arguments);
            let interrupt = self.track(request, CancellationToken::new());
            return Response::Pending(tokio::spawn(async move {
                Ok(interrupt.run_until_cancelled(calling).await.map(|answer| match answer {
                    Ok(mut answer) if answer["result"].is_object() => respond(&id, answer["result"].take()),
                    Ok(mut answer) if answer["error"].is_object() => response(&id, "error", answer["error"].take()),
                    Ok(_) => respond(&id, text_result("the server's answer has no result", true)),
                    Err(error) => respond(&id, text_result(&format!("{error:#}"), true)),
                }))
            }));
        }
        // A component's session records an unknown tool as a step of the caller, which a contained process cannot take.
        let is_known = |session: &Session| session.tools().iter().any(|tool| tool.name == name);
        let Some(session) = self.session.clone().filter(|session| !self.is_contained || is_known(session)) else {
            return Response::Ready(error_response(&id, INVALID_PARAMS, &format!("there is no tool `{name}`")));
        };
        let call = ToolCall { id: id.clone(), name: name.into(), arguments: arguments.into() };
        let mut turn = session.queue_call(name);
        let interrupt = self.track(request, turn.interrupt.clone());
        let all_interrupted = self.interrupt.clone();
        Response::Pending(tokio::spawn(async move {
            turn.wait().await;
            let answer = spawn_blocking(move || session.call_in_turn(caller, call, turn)).await??;
            if interrupt.is_cancelled() && !all_interrupted.is_cancelled() {
                return Ok(None);
            }
            if answer.has_code(Code::UnknownTool) {
                return Ok(Some(error_response(&id, INVALID_PARAMS, &answer.text())));
            }
            Ok(Some(respond(&id, text_result(&answer.text(), !answer.is_ok()))))
        }))
    }
}

/// The result of a tool call.
fn text_result(text: &str, is_error: bool) -> Value {
    json!({"content": [{"type": "text", "text": text}], "isError": is_error})
}

/// `id` is JSON, as the request had it.
pub(super) fn response(id: &str, field: &str, value: Value) -> Vec<u8> {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"{field}":{value}}}"#).into_bytes()
}

fn server_info(name: &str) -> Value {
    json!({"name": name, "version": env!("CARGO_PKG_VERSION")})
}

/// Adds what every result has in a revision with no handshake.
fn mark_complete(result: &mut Value, name: &str) {
    result["resultType"] = "complete".into();
    result["_meta"] = json!({"io.modelcontextprotocol/serverInfo": server_info(name)});
}

fn mark_uncached(result: &mut Value) {
    result["cacheScope"] = "private".into();
    result["ttlMs"] = 0.into();
}
