//! Answers what a command in a sandbox asks of its network, and lists what is refused.

use std::collections::BTreeSet;

use serde::Serialize;
use verbatim_egress::hosts::Pattern;
use verbatim_format::{Grants, HostGrant};
use verbatim_recorder::process::contained::network::{NetworkHandler, Refusal};
use verbatim_recorder::process::gateway::Responder;

use super::Replayer;
use super::exchange::Response;
use super::index::masked_target;
use super::tape::Route;

/// The most distinct calls that are listed. The rest are only counted.
const MAX_LISTED: usize = 100;
const MAX_CALL_LEN: usize = 1000;
const LOOKUP: &str = "dns ";
const CONNECTION: &str = "tcp connect ";
pub(super) const NOT_HELD: &str = "a replay has no network, and the journal could not have held this request";

/// A call that the journal could not have held. It was refused, and is no miss.
#[derive(Debug, Serialize)]
pub struct RefusedCall {
    /// Where it went: `METHOD url`, `tcp connect ADDRESS`, `udp connect ADDRESS` or `dns NAME`.
    pub call: String,
    /// How often it was made.
    pub count: u64,
}

#[derive(Default)]
pub(super) struct Refusals {
    listed: Vec<RefusedCall>,
    total: u64,
}

impl Refusals {
    fn add(&mut self, call: &str) {
        let call = &call[..call.floor_char_boundary(MAX_CALL_LEN)];
        self.total += 1;
        if let Some(known) = self.listed.iter_mut().find(|known| known.call == call) {
            known.count += 1;
        } else if self.listed.len() < MAX_LISTED {
            self.listed.push(RefusedCall { call: call.into(), count: 1 });
        }
    }

    /// Gives the number of refusals and their list. A lookup is left out if the request that followed it is there.
    pub fn finish(self) -> (u64, Vec<RefusedCall>) {
        let calls: Vec<_> = self.listed.iter().map(|refused| refused.call.clone()).collect();
        let is_requested = |name: &str| calls.iter().any(|call| call.contains(&format!("://{name}/")));
        let (implied, listed): (Vec<_>, Vec<_>) =
            self.listed.into_iter().partition(|refused| refused.call.strip_prefix(LOOKUP).is_some_and(is_requested));
        (self.total - implied.iter().map(|refused| refused.count).sum::<u64>(), listed)
    }
}

/// Makes a sandbox listen at the ports of these hosts.
pub(super) fn grants_for(hosts: &BTreeSet<String>) -> Grants {
    let valid = hosts.iter().filter(|host| host.parse::<Pattern>().is_ok());
    let hosts = valid.map(|host| HostGrant { host: host.clone(), ..HostGrant::default() }).collect();
    Grants { hosts, ..Grants::default() }
}

impl Replayer {
    /// A cassette holds requests to any port, so a connection whose request was never seen may have been a miss.
    fn note_unseen_request(&self, attempt: &str) {
        let attempt = self.secrets.scrubber().scrub_text(attempt);
        let state = &mut *self.state.lock().unwrap();
        if state.index.unreplayed.is_none() && !state.tape.rules.is_background(&attempt) {
            let reason = format!("`{attempt}` was refused, and may have been for a request that the cassette lacks");
            state.index.unreplayed = Some(reason);
        }
    }

    pub(super) fn list_refusal(&self, call: &str) {
        self.refusals.lock().unwrap().add(&self.secrets.scrubber().scrub_text(call));
    }

    /// Gives the recorded response, or the status and reason of a refusal.
    fn respond_at_url(&self, request: &verbatim_egress::Request) -> Result<Response, (u16, String)> {
        let asked = format!("{} {}", request.method, request.url);
        let target = masked_target(&asked, &self.secrets.scrubber());
        let holds_every_request = self.grants.is_some() || self.cassette.is_some() || self.is_intercepted();
        if !holds_every_request || self.state.lock().unwrap().tape.rules.is_background(&asked) {
            self.list_refusal(&target);
            return Err((403, NOT_HELD.into()));
        }
        let path = format!("{}?{}", request.url.path(), request.url.query().unwrap_or_default());
        // The sandbox has made the URL from the `Host`.
        let headers = request.headers.iter().filter(|(name, _)| name.as_str() != "host");
        let headers = headers.map(|(name, value)| (name.to_string(), value.as_bytes().into()));
        self.respond(&Route::Http(target), &path, &headers.collect(), &request.body).map_err(|miss| (400, miss))
    }
}

impl NetworkHandler for Replayer {
    async fn request(&self, request: verbatim_egress::Request, out: Responder) {
        match self.respond_at_url(&request) {
            Ok(response) => self.send(response, request.url.path(), out).await,
            Err((status, reason)) => out.fail(status, request.url.path(), &reason).await,
        }
    }

    async fn refused_request(&self, request: verbatim_egress::Request, refusal: Refusal, out: Responder) {
        // It is compared or listed like any other, and refused either way.
        let _ = self.respond_at_url(&request);
        out.fail(refusal.status, request.url.path(), &refusal.reason).await;
    }

    fn refused_connection(&self, attempt: &str, _reason: &str) {
        self.list_refusal(attempt);
        if self.cassette.is_some() && attempt.starts_with(CONNECTION) {
            self.note_unseen_request(attempt);
        }
    }

    fn refused_lookup(&self, name: &str) {
        self.list_refusal(&format!("{LOOKUP}{name}"));
    }
}
