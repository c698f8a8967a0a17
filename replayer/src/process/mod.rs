//! Runs an outside command again, and answers its model and MCP calls from a journal. Nothing here can reach a network.

mod document;
mod exchange;
mod index;
mod masks;
mod mcp;
mod miss;
mod order;
mod request;
mod rules;
mod servers;
mod tape;

use std::sync::{Arc, Mutex};

use anyhow::Result;
use serde::Serialize;
use verbatim_egress::credentials::{self, KnownCredentials};
use verbatim_format::http::Headers;
use verbatim_format::{Journal, Trust};
use verbatim_providers::Provider;
use verbatim_recorder::mcp::{Hello, Link, Packet};
use verbatim_recorder::process::gateway::{ModelCall, ProviderSettings, Responder};
use verbatim_recorder::process::{self, Backend, CommandLine, Purpose};

use self::exchange::Response;
use self::index::{CallIndex, masked_url};
use self::request::Request;
use self::tape::{ProcessTape, Route};
use crate::steps::REVOKED;

pub use self::miss::{Miss, MissCause};
pub use self::rules::{PRESETS, Rules};
pub use self::tape::UnusedCall;
pub use crate::component::{Comparison, Verdict};

/// The result of replaying an outside command.
#[derive(Debug, Serialize)]
pub struct Report {
    /// Whether the command made the recorded calls again.
    pub verdict: Verdict,
    /// Why it is `broken` or `incomplete`.
    pub reason: Option<String>,
    /// Whether a trusted key signed the journal.
    pub trusted: bool,
    /// Always `outward`: only the calls that left the process were compared.
    pub comparison: Comparison,
    /// The ignore rules that were applied.
    pub ignore: Vec<String>,
    /// How many calls the journal holds.
    pub recorded_calls: u64,
    /// How many of the command's calls were answered from the journal.
    pub answered_calls: u64,
    /// How many of the command's calls had no answer.
    pub missed_calls: u64,
    /// The first few calls that had no answer.
    pub misses: Vec<Miss>,
    /// The first few recorded calls that the command did not make.
    pub unused: Vec<UnusedCall>,
    /// The command's exit status, or None if it was not run.
    pub status: Option<u8>,
    /// The command's exit status when it was recorded.
    pub recorded_status: Option<u64>,
}

struct State {
    journal: Arc<Journal>,
    index: CallIndex,
    tape: ProcessTape,
}

struct Replayer {
    provider_settings: Option<ProviderSettings>,
    secrets: KnownCredentials,
    state: Mutex<State>,
}

/// Runs `command` against a journal. It is not run if the journal's signer is revoked, nor with `needs_trust` unless a
/// trusted key signed it.
pub async fn replay(
    journal: Journal,
    trust: &Trust,
    needs_trust: bool,
    rules: Rules,
    command: &CommandLine,
) -> Result<Report> {
    use verbatim_format::Verdict::{Broken, Conflict, Unsupported};
    let checked = journal.report(trust);
    let problem = || checked.problem.as_ref().map_or("it is not what was signed", |problem| &problem.cause).to_owned();
    let refusal = match checked.verdict {
        Broken | Conflict => Some((Verdict::Broken, problem())),
        Unsupported => Some((Verdict::Incomplete, format!("this release cannot read all of it: {}", problem()))),
        _ if checked.has_revoked_signer => Some((Verdict::Incomplete, REVOKED.into())),
        _ if needs_trust && !checked.trusted => Some((Verdict::Incomplete, "no given key signed it".into())),
        _ => None,
    };
    let journal = Arc::new(journal);
    let is_whole = checked.sealed && checked.problem.is_none();
    let purpose = journal.start().map_or(Purpose::Private, |start| Purpose::of(&start));
    let secrets = KnownCredentials::with_scan(purpose.scan());
    secrets.add(credentials::of_this_process(&command.words()));
    let mut tape = ProcessTape::new(journal.clone(), rules, is_whole, secrets.scrubber());
    let index = if refusal.is_none() { CallIndex::read(&journal, &mut tape) } else { CallIndex::default() };
    let replayer = Arc::new(Replayer {
        provider_settings: index.provider_settings.clone(),
        secrets,
        state: Mutex::new(State { journal, index, tape }),
    });
    let status = if refusal.is_none() { Some(replayer.clone().run(command).await?) } else { None };

    let State { index, tape, .. } = &mut *replayer.state.lock().unwrap();
    tape.check_order();
    let unused = tape.unused();
    let tally = std::mem::take(&mut tape.tally);
    let incomplete = |reason: &str| (Verdict::Incomplete, Some(reason.to_owned()));
    tape.rules.ignores_credentials |= tally.masked.implies_rule(purpose == Purpose::TestSuite);
    let masked = tally.masked.reason().filter(|_| !tape.rules.ignores_credentials);
    let (verdict, reason) = match (refusal, &tally.read_failure) {
        (Some((verdict, reason)), _) => (verdict, Some(reason)),
        _ if tally.has_diverged => (Verdict::Diverged, None),
        (_, Some(read_failure)) => incomplete(read_failure),
        _ if !unused.is_empty() => (Verdict::Diverged, None),
        _ if !is_whole => incomplete("the journal has no seal, so the recording may have gone on"),
        _ if tally.answered == 0 => incomplete("the journal holds no model or MCP call of a process"),
        _ if let Some(reason) = masked.as_ref().or(index.unreplayed.as_ref()) => incomplete(reason),
        _ => (Verdict::Matched, None),
    };
    Ok(Report {
        verdict,
        reason,
        trusted: checked.trusted,
        comparison: Comparison::Outward,
        ignore: tape.rules.texts(),
        recorded_calls: tape.recorded(),
        answered_calls: tally.answered,
        missed_calls: tally.missed,
        misses: tally.misses,
        unused,
        status,
        recorded_status: index.status,
    })
}

impl Replayer {
    async fn run(self: Arc<Self>, command: &CommandLine) -> Result<u8> {
        command.check()?;
        let keys = match &self.provider_settings {
            Some(provider_settings) => provider_settings.keys.clone(),
            None => Provider::all().map(|provider| provider.key_variables[0].into()).collect(),
        };
        process::run(command, &keys, self).await
    }

    fn respond(&self, call: &ModelCall) -> Result<Response, String> {
        let scrubber = self.secrets.scrubber();
        let target = |url: &str| masked_url(&format!("{} {url}", call.method), &scrubber);
        let route = match self.provider_settings.as_ref().and_then(|provider_settings| provider_settings.url(call).ok())
        {
            Some(url) => Route::Http(target(url.as_str())),
            None => Route::HttpEnding(target(&call.path)),
        };
        let headers: Headers =
            call.headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().into())).collect();
        let State { journal, tape, .. } = &mut *self.state.lock().unwrap();
        let step = tape.take(&route, Request { headers: Some(&headers), body: &call.body }, &scrubber)?;
        tape.tally.masked.note_address(step, &call.path, &scrubber);
        let response = tape.checked(step, Response::read(journal, step));
        response.ok_or_else(|| format!("step {step} of the journal cannot be read"))
    }
}

impl Backend for Replayer {
    fn secrets(&self) -> &KnownCredentials {
        &self.secrets
    }

    async fn exchange(&self, call: ModelCall, out: Responder) {
        match self.respond(&call.plain()) {
            Ok(response) => {
                let step = response.step;
                let sent = response.send(&call.path, out).await;
                self.state.lock().unwrap().tape.checked(step, sent);
            }
            Err(explanation) => out.fail(400, &call.path, &explanation).await,
        }
    }

    fn refused_request(&self, target: &str, cause: &str) {
        let scrubber = self.secrets.scrubber();
        let route = Route::Http(masked_url(target, &scrubber));
        let tape = &mut self.state.lock().unwrap().tape;
        if tape.has_route(&route) {
            // The tape records a miss, and the command is refused either way.
            let _ = tape.take(&route, Request { headers: Some(&Headers::new()), body: &[] }, &scrubber);
        } else {
            tape.miss(Miss::new(cause, MissCause::NoMatch, None));
        }
    }

    fn refused(&self, cause: &str) {
        self.state.lock().unwrap().tape.miss(Miss::new(cause, MissCause::NoMatch, None));
    }

    async fn join(&self, hello: Hello, mut link: Link) {
        let opened =
            mcp::Connection::open(&mut self.state.lock().unwrap(), &hello, &self.secrets.scrubber(), link.out.clone());
        let mut connection = match opened {
            Ok(connection) => connection,
            Err(explanation) => return link.out.send(Packet::Refusal(explanation)),
        };
        while let Some(packet) = link.next().await {
            match packet {
                Packet::Client(line) => {
                    connection.receive(&mut self.state.lock().unwrap(), &line, &self.secrets.scrubber())
                }
                Packet::ClientEnded => return link.out.send(Packet::ServerEnded(0)),
                Packet::ServerEnded(_) => return link.out.send(packet),
                _ => {}
            }
        }
    }
}
