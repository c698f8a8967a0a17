//! Sends a command's request on to its server, and records it.

use std::sync::Arc;

use verbatim_egress::net::Client;
use verbatim_egress::scrub::Scrubber;
use verbatim_egress::{
    Authorized, BodyLimit, Destinations, EarlierAnswer, Failure, RecordAs, Request, Sender, begin_masked, commit,
    finish_masked, record_inherited,
};
use verbatim_format::{Answer, Call, Code, Op, WriteError, Writer};
use verbatim_providers::api_of_path;

use super::upstreams::Upstreams;
use super::{HttpCall, NO_MODEL_WEBSOCKET, Relay, Responder};
use crate::component::session::Caller;
use crate::process::proxy::Tunnel;

/// A reader of the journal takes no longer stream.
const MAX_RESPONSE: u64 = 1 << 30;

/// Forwards the calls of one recorded process.
pub(crate) struct Forwarder {
    writer: Arc<Writer>,
    process: Caller,
    upstreams: Upstreams,
    client: Client,
    /// Turns an echo of a key back into the placeholder that the command knows.
    key_scrubber: Scrubber,
}

impl Forwarder {
    pub fn new(writer: Arc<Writer>, process: Caller, upstreams: Upstreams) -> Self {
        Self { writer, process, key_scrubber: upstreams.key_scrubber(), upstreams, client: Client::for_observed() }
    }

    /// `scrubber` knows every credential that must stay out of the journal.
    ///
    /// A failure of the journal is final, so here and below it is reported when the journal is sealed.
    pub async fn forward(&self, call: HttpCall, scrubber: &Scrubber, out: Responder) {
        let path = &call.path.clone();
        if call.is_model_websocket() {
            self.refuse(&call.target(), Answer::denied(Code::Protocol, NO_MODEL_WEBSOCKET), scrubber);
            return out.fail(426, path, NO_MODEL_WEBSOCKET).await;
        }
        let is_intercepted = call.is_intercepted;
        let upgrade = call.upgrade.clone();
        let authorized = match self.authorize(call) {
            Ok(authorized) => authorized,
            Err(reason) => return out.fail(400, path, &reason).await,
        };
        let writer = &self.writer;
        let Caller { step: parent, component } = self.process;
        let for_path = scrubber.for_path(path);
        let record = if is_intercepted {
            RecordAs::Intercepted { writer, parent, component, scrubber }
        } else {
            RecordAs::Exchange { writer, parent, component, scrubber: &for_path }
        };
        match authorized.commit(record).await {
            Ok(exchange) => {
                let is_provider = !is_intercepted || api_of_path(path).is_some();
                let relay = Relay { client: &self.client, path, is_provider, count: &|_| None, upgrade };
                let _ = relay.run(exchange, async {}, out).await;
            }
            Err(error) => out.fail(500, path, &format!("the call was not made, because {error}")).await,
        }
    }

    /// Records a request that has an earlier answer, and so is not sent.
    pub fn inherit(&self, call: &HttpCall, earlier: EarlierAnswer, scrubber: &Scrubber) -> Result<(), WriteError> {
        let url = call.url.clone().ok_or(WriteError::Refused("a request with no URL"))?;
        let mut request = Request::new(call.method.clone(), url, call.headers.clone(), call.body.clone());
        if call.is_intercepted {
            request.keep_as_written(call.path.clone());
        }
        record_inherited(&self.writer, self.process.step, self.process.component, &request, earlier, scrubber)
    }

    /// Records a request that is not sent. `target` is its method and URL.
    pub fn refuse(&self, target: &str, refusal: Answer, scrubber: &Scrubber) {
        let _ = self.begin(Op::Exchange, target, scrubber).and_then(|step| self.writer.finish(step, &refusal));
    }

    /// Passes a tunnel on, and records that it was there.
    pub async fn tunnel(&self, tunnel: Tunnel, scrubber: &Scrubber) -> Result<(), WriteError> {
        let step = self.begin(Op::Socket, &tunnel.attempt(), scrubber)?;
        let answer = match tunnel.connection {
            Ok(connection) => {
                commit(&self.writer).await?;
                match Failure::split(self.client.tunnel(&tunnel.origin).await)? {
                    Ok(server) => {
                        connection.relay(server).await;
                        Answer::incomplete(Code::Protocol, "it did not carry HTTP/1, so its bytes were only passed on")
                    }
                    Err(failure) => failure,
                }
            }
            Err(error) => {
                Answer::error(Code::Tls, format!("the command did not accept the session's certificate: {error}"))
            }
        };
        finish_masked(&self.writer, step, answer, scrubber)
    }

    fn begin(&self, op: Op, target: &str, scrubber: &Scrubber) -> Result<u64, WriteError> {
        let call = Call { op, target: target.as_bytes(), detail: &[][..], data: &[][..] };
        begin_masked(&self.writer, Some(self.process.step), self.process.component, &call, scrubber)
    }

    fn authorize(&self, call: HttpCall) -> Result<Authorized, String> {
        let url = call.url.ok_or("the request's path is not valid in a URL")?;
        let too_large = Answer::error(Code::Cut, "the response is over 1 GiB");
        let sender = Sender {
            destinations: Destinations::Server(&url),
            secrets: call.provider.map_or(&[], |provider| self.upstreams.keys(provider)),
            scrubber: &self.key_scrubber,
            body_limit: Some(BodyLimit { bytes: MAX_RESPONSE, answer: too_large }),
            approve: None,
        };
        let mut request = Request::new(call.method, url.clone(), call.headers, call.body);
        request.remove_hop_headers();
        if call.is_intercepted {
            request.keep_as_written(call.path);
        }
        if call.upgrade.is_some() {
            request.ask_for_websocket();
        }
        sender.authorize(request).map_err(|refusal| refusal.to_string())
    }
}
