//! Runs an outside command again, and answers its model and MCP calls from a journal. Nothing here can reach a network.

mod document;
mod exchange;
mod index;
mod mcp;
mod miss;
mod order;
mod request;
mod rules;
mod tape;

use std::sync::{Arc, Mutex};

use anyhow::Result;
use serde::Serialize;
use verbatim_egress::credentials::{self, Secrets};
use verbatim_egress::scrub::Scrubber;
use verbatim_format::http::Headers;
use verbatim_format::{Journal, Trust};
use verbatim_providers::Provider;
use verbatim_recorder::mcp::{Hello, Link, Packet};
use verbatim_recorder::process::gateway::{ModelCall, ProviderSettings, Responder};
use verbatim_recorder::process::{self, Backend, CommandLine};

use self::exchange::Response;
use self::index::CallIndex;
use self::request::Request;
use self::tape::{ProcessTape, Route};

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
    secrets: Secrets,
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
    let erasers = checked.erasures.iter().map(|erasure| (&erasure.signer, erasure.trusted));
    let mut signers = checked.signer.iter().map(|signer| (signer, checked.trusted)).chain(erasers);
    let is_revoked = signers.any(|(signer, is_trusted)| !is_trusted && trust.revocation(signer).is_some());
    let problem = || checked.problem.as_ref().map_or("it is not what was signed", |problem| &problem.cause).to_owned();
    let refusal = match checked.verdict {
        Broken | Conflict => Some((Verdict::Broken, problem())),
        Unsupported => Some((Verdict::Incomplete, format!("this release cannot read all of it: {}", problem()))),
        _ if is_revoked => Some((Verdict::Incomplete, "the journal's signer is revoked".into())),
        _ if needs_trust && !checked.trusted => Some((Verdict::Incomplete, "no given key signed it".into())),
        _ => None,
    };
    let journal = Arc::new(journal);
    let is_whole = checked.sealed && checked.problem.is_none();
    let mut tape = ProcessTape::new(journal.clone(), rules, is_whole);
    let index = if refusal.is_none() { CallIndex::read(&journal, &mut tape) } else { CallIndex::default() };
    let replayer = Arc::new(Replayer {
        provider_settings: index.provider_settings.clone(),
        secrets: Secrets::default(),
        state: Mutex::new(State { journal, index, tape }),
    });
    let status = if refusal.is_none() { Some(replayer.clone().run(command).await?) } else { None };

    let State { index, tape, .. } = &mut *replayer.state.lock().unwrap();
    tape.check_order();
    let unused = tape.unused();
    let tally = std::mem::take(&mut tape.tally);
    let incomplete = |reason: &str| (Verdict::Incomplete, Some(reason.to_owned()));
    let masked = tally.masked.filter(|_| !tape.rules.ignores_credentials);
    let (verdict, reason) = match (refusal, &tally.read_failure) {
        (Some((verdict, reason)), _) => (verdict, Some(reason)),
        _ if tally.has_diverged => (Verdict::Diverged, None),
        (_, Some(read_failure)) => incomplete(read_failure),
        _ if !unused.is_empty() => (Verdict::Diverged, None),
        _ if !is_whole => incomplete("the journal has no seal, so the recording may have gone on"),
        _ if tally.answered == 0 => incomplete("the journal holds no model or MCP call of a process"),
        _ if masked.is_none()
            && let Some(reason) = &index.unreplayed =>
        {
            incomplete(reason)
        }
        _ => masked.map_or((Verdict::Matched, None), |step| {
            incomplete(&format!(
                "the call of step {step} holds what looks like a credential, whose value was not recorded and so \
                 cannot be compared; if it may differ: --ignore {}",
                rules::CREDENTIALS
            ))
        }),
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
        self.secrets.add(credentials::of_this_process(&command.words()));
        let keys = match &self.provider_settings {
            Some(provider_settings) => provider_settings.keys.clone(),
            None => Provider::all().map(|provider| provider.key_variables[0].into()).collect(),
        };
        process::run(command, &keys, self).await
    }

    fn respond(&self, call: &ModelCall) -> Result<Response, String> {
        let scrubber = self.secrets.scrubber();
        let target = |url: &str| scrubber.scrub_text(&format!("{} {url}", call.method));
        let route = match self.provider_settings.as_ref().and_then(|provider_settings| provider_settings.url(call).ok())
        {
            Some(url) => Route::Http(target(url.as_str())),
            None => Route::HttpEnding(target(&call.path)),
        };
        let headers: Headers =
            call.headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().into())).collect();
        let State { journal, tape, .. } = &mut *self.state.lock().unwrap();
        let step = tape.take(&route, Request { headers: Some(&headers), body: &call.body }, &scrubber)?;
        if has_credential_in_address(&call.path, &scrubber) {
            tape.tally.masked.get_or_insert(step);
        }
        let response = tape.checked(step, Response::read(journal, step));
        response.ok_or_else(|| format!("step {step} of the journal cannot be read"))
    }
}

/// Whether a credential is part of what the URL asks for. A parameter that is named as a credential does not count,
/// because it only authenticates the call, as a header would.
fn has_credential_in_address(path: &str, scrubber: &Scrubber) -> bool {
    let is_signature = |part: &str| part.split_once('=').is_some_and(|(name, _)| credentials::names_a_secret(name));
    path.split(['?', '&']).any(|part| !is_signature(part) && scrubber.finds_any(part.as_bytes()))
}

impl Backend for Replayer {
    fn secrets(&self) -> &Secrets {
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

    fn refused(&self, cause: &str) {
        self.state.lock().unwrap().tape.miss(Miss::new(cause, MissCause::NoMatch, None));
    }

    async fn join(&self, hello: Hello, mut link: Link) {
        let scrubber = self.secrets.scrubber();
        let words: Vec<_> = hello.words.iter().map(|word| scrubber.scrub_text(word)).collect();
        let opened = mcp::Connection::open(&mut self.state.lock().unwrap(), &words, link.out.clone());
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
