//! Sends a command's request on to its provider, and passes the response back as it comes.

use std::sync::Arc;

use url::Url;
use verbatim_egress::net::Client;
use verbatim_egress::scrub::Scrubber;
use verbatim_egress::{Authorized, BodyLimit, Destinations, Exchange, Failure, RecordAs, Request, Sender};
use verbatim_format::http::{Head, header};
use verbatim_format::{Answer, Code, Status, WriteError, Writer};
use verbatim_providers::{Api, Ending, ReplyReader, api_of_path};

use super::upstreams::Upstreams;
use super::{ModelCall, Responder};
use crate::component::session::Caller;

/// A reader of the journal takes no longer stream.
const MAX_RESPONSE: u64 = 1 << 30;

/// Forwards the model calls of one recorded process.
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
        Self { writer, process, key_scrubber: upstreams.key_scrubber(), upstreams, client: Client::default() }
    }

    /// `scrubber` knows every credential that must stay out of the journal.
    pub async fn forward(&self, call: ModelCall, scrubber: &Scrubber, out: Responder) {
        let path = call.path.clone();
        let (authorized, upstream_path) = match self.authorize(call) {
            Ok(authorized) => authorized,
            Err(reason) => return out.fail(400, &path, &reason).await,
        };
        let scrubber = &scrubber.for_path(&upstream_path);
        let Caller { step: parent, component } = self.process;
        let record = RecordAs::Exchange { writer: &self.writer, parent, component, scrubber };
        match authorized.commit(record).await {
            // A failure of the journal is final, so it is reported when the journal is sealed.
            Ok(exchange) => drop(self.carry_out(exchange, &upstream_path, out).await),
            Err(error) => out.fail(500, &path, &format!("the call was not made, because {error}")).await,
        }
    }

    /// Also gives the path at the provider, which tells the API.
    fn authorize(&self, call: ModelCall) -> Result<(Authorized, String), String> {
        let settings = &self.upstreams.settings;
        let invalid = |_| "the request's path is not valid in a URL";
        let base = Url::parse(settings.base_url(call.provider)).map_err(invalid)?;
        let url = settings.url(&call).map_err(invalid)?;
        let too_large = Answer::error(Code::Cut, "the response is over 1 GiB");
        let sender = Sender {
            destinations: Destinations::Server(&base),
            secrets: self.upstreams.keys(call.provider),
            scrubber: &self.key_scrubber,
            body_limit: Some(BodyLimit { bytes: MAX_RESPONSE, answer: too_large }),
            approve: None,
        };
        let path = url.path().to_owned();
        let mut request = Request::new(call.method, url, call.headers, call.body);
        request.remove_hop_headers();
        Ok((sender.authorize(request).map_err(|refusal| refusal.to_string())?, path))
    }

    async fn carry_out(&self, mut exchange: Exchange, path: &str, out: Responder) -> Result<(), WriteError> {
        let Some(sent) = out.while_wanted(exchange.send(&self.client)).await else {
            return exchange.finish(abandoned());
        };
        match Failure::split(sent)? {
            Ok(head) => pass_back(exchange, head, api_of_path(path), out).await,
            Err(failure) => {
                exchange.finish(failure.clone())?;
                out.fail(502, path, &failure.text()).await;
                Ok(())
            }
        }
    }
}

async fn pass_back(mut exchange: Exchange, head: Head, api: Option<Api>, out: Responder) -> Result<(), WriteError> {
    let status = head.status;
    let mut reader = api.map(|api| ReplyReader::new(api, status, &header(&head.headers, "content-type")));
    out.head(head).await;
    let broke_off = loop {
        let Some(next) = out.while_wanted(exchange.next()).await else { break Some(abandoned()) };
        match Failure::split(next)? {
            Ok(Some(bytes)) => {
                reader.iter_mut().for_each(|reader| drop(reader.push(&bytes)));
                exchange.record_while(out.bytes(bytes)).await?;
            }
            Ok(None) => break None,
            // A replay breaks off wherever it finds this code.
            Err(failure) => break Some(Answer { status: Status::Incomplete, code: Some(Code::Cut), ..failure }),
        }
    };
    let held = exchange.take_held();
    reader.iter_mut().for_each(|reader| drop(reader.push(&held)));
    out.bytes(held).await;

    let is_whole = broke_off.is_none();
    exchange.finish(outcome(status, reader.map(|reader| reader.finish().ending), broke_off))?;
    if is_whole {
        out.end().await;
    }
    Ok(())
}

/// `ending` is None for a response of no API that is known.
fn outcome(status: u16, ending: Option<Ending>, broke_off: Option<Answer>) -> Answer {
    // Clients hang up as soon as they have the last event.
    let has_last_event = matches!(ending, Some(Ending::Complete | Ending::Error(_)));
    match (ending, broke_off.filter(|answer| !(has_last_event && answer.has_code(Code::Abandoned)))) {
        (_, Some(answer)) => answer,
        (Some(Ending::Error(message)), None) => Answer::error(Code::Provider, message),
        (Some(Ending::Incomplete), None) => {
            Answer::incomplete(Code::Unfinished, "the response ended before the answer did")
        }
        (None, None) if status >= 400 => Answer::error(Code::Provider, format!("status {status}")),
        (Some(Ending::Complete) | None, None) => Answer::default(),
    }
}

fn abandoned() -> Answer {
    Answer::incomplete(Code::Abandoned, "the command stopped waiting for the response")
}
