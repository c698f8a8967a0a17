//! Decides whether a request may be sent: its grant, its approval and its secrets.

use url::Url;
use verbatim_format::{Answer, Code, Gate, Grants, WriteError};

use crate::exchange::{Decoding, Exchange};
use crate::failure::Failure;
use crate::hosts::{self, AddressScope};
use crate::record::{RecordAs, StepRecorder};
use crate::request::Request;
use crate::scrub::Scrubber;
use crate::secrets::Secret;

/// Where a sender's requests may go.
#[derive(Clone, Copy)]
pub enum Destinations<'a> {
    /// To the hosts that these grants name. Each secret goes only where its own grant says.
    Granted(&'a Grants),
    /// To the one server that the user named, at whatever address. Secrets go in any header.
    Server(&'a Url),
}

/// The most that a response's body may hold, before or after it is decoded.
#[derive(Clone)]
pub struct BodyLimit {
    /// The size in bytes.
    pub bytes: u64,
    /// What the caller is told of a larger body.
    pub answer: Answer,
}

/// What a person is asked to approve.
pub struct Question<'a> {
    /// The request, still with its placeholders.
    pub request: &'a Request,
    /// Each secret that would be sent, with its place.
    pub secrets: &'a [String],
}

/// Someone on whose behalf requests are sent.
pub struct Sender<'a> {
    /// Where its requests may go.
    pub destinations: Destinations<'a>,
    /// The secrets whose placeholders it holds.
    pub secrets: &'a [Secret],
    /// Takes secrets out of responses before it sees them.
    pub scrubber: &'a Scrubber,
    /// Bounds each response. With None, the sender bounds what it keeps.
    pub body_limit: Option<BodyLimit>,
    /// Asks a person, when the grants have the `http` gate. With None, such a request is refused.
    pub approve: Option<Approve<'a>>,
}

type Approve<'a> = &'a dyn Fn(Question) -> Result<(), Failure>;

/// A request that is granted and approved, and has not been recorded yet.
pub struct Authorized {
    /// The request with its placeholders, which is what may be recorded.
    asked: Request,
    /// The request with the values of its secrets.
    outgoing: Request,
    scope: AddressScope,
    secret_facts: Vec<String>,
    scrubber: Scrubber,
    body_limit: Option<BodyLimit>,
}

impl Sender<'_> {
    /// Why no grant allows a request, if none does. It asks nobody.
    pub fn missing_grant(&self, request: &Request) -> Option<String> {
        self.scope(request).err()
    }

    /// Checks a request before anything leaves the machine, even the lookup of its host.
    pub fn authorize(&self, mut asked: Request) -> Result<Authorized, Failure> {
        let scope = self.scope(&asked).map_err(|reason| Answer::denied(Code::NotGranted, reason))?;
        let is_confined = matches!(self.destinations, Destinations::Granted(_));
        if is_confined {
            asked.remove_hop_headers();
        }
        let mut outgoing = asked.clone();
        let secret_facts = self.put_in_secrets(&mut outgoing, scope);
        if let Destinations::Granted(grants) = self.destinations
            && grants.approve.contains(&Gate::Http)
        {
            let nobody = || Answer::denied(Code::NotApproved, "it needs approval, and there is nobody to ask");
            self.approve.ok_or_else(nobody)?(Question { request: &asked, secrets: &secret_facts })?;
        }
        let scrubber = self.scrubber.clone();
        Ok(Authorized { asked, outgoing, scope, secret_facts, scrubber, body_limit: self.body_limit.clone() })
    }

    fn scope(&self, request: &Request) -> Result<AddressScope, String> {
        request.check()?;
        match self.destinations {
            Destinations::Granted(grants) => hosts::scope(grants, request),
            Destinations::Server(url) if url.origin() == request.url.origin() => Ok(AddressScope::Local),
            Destinations::Server(_) => Err(hosts::not_granted(&request.url)),
        }
    }

    /// Gives a fact for each granted secret that went in. Anywhere else, a placeholder is sent as it is.
    fn put_in_secrets(&self, request: &mut Request, scope: AddressScope) -> Vec<String> {
        let Destinations::Granted(grants) = self.destinations else {
            for secret in self.secrets {
                secret.put_in_headers(request, |_| true);
            }
            return Vec::new();
        };
        let is_private = scope == AddressScope::Local || request.url.scheme() == "https";
        let mut facts = Vec::new();
        // One placeholder may be the start of another, so the longer goes first.
        let mut secrets: Vec<_> = self.secrets.iter().filter(|_| is_private).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.placeholder.len()));
        for secret in secrets {
            if let Some(grant) = grants.secrets.iter().find(|grant| grant.name == secret.name)
                && grant.hosts.iter().any(|host| hosts::matches(host, &request.url))
                && secret.put_in(request, &grant.place)
            {
                facts.push(format!("{} {}", grant.name, grant.place));
            }
        }
        facts
    }
}

impl Authorized {
    /// Returns once the intent is durable. Only what this gives can send the request.
    pub async fn commit(self, record: RecordAs<'_>) -> Result<Exchange, WriteError> {
        let decoding = match record {
            RecordAs::Facts { decodes: false, .. } if self.scrubber.is_empty() => Decoding::None,
            RecordAs::Facts { .. } => Decoding::Required,
            RecordAs::Exchange { .. } | RecordAs::Messages => Decoding::WherePossible,
            RecordAs::Contained { .. } | RecordAs::Intercepted { .. } => Decoding::ExceptFiles,
        };
        let recorder = StepRecorder::begin(record, &self.asked, &self.secret_facts).await?;
        Ok(Exchange::new(self.outgoing, self.scope, self.scrubber, self.body_limit, decoding, recorder))
    }
}
