//! Sends a command's request on to its provider.

use std::sync::Arc;

use url::Url;
use verbatim_egress::net::Client;
use verbatim_egress::scrub::Scrubber;
use verbatim_egress::{Authorized, BodyLimit, Destinations, RecordAs, Request, Sender};
use verbatim_format::{Answer, Code, Writer};

use super::upstreams::Upstreams;
use super::{ModelCall, Relay, Responder};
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
            Ok(exchange) => {
                let relay = Relay { client: &self.client, path: &upstream_path, is_provider: true, count: &|_| None };
                // A failure of the journal is final, so it is reported when the journal is sealed.
                let _ = relay.run(exchange, async {}, out).await;
            }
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
}
