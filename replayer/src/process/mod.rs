//! Runs an outside command again, and answers its HTTP and MCP calls from a journal. Nothing here can reach a network.

pub(crate) mod document;
pub(crate) mod exchange;
mod in_test;
pub(crate) mod index;
pub(crate) mod masks;
pub(crate) mod mcp;
mod miss;
mod named;
mod network;
mod order;
pub(crate) mod request;
mod rules;
mod servers;
mod spelling;
mod suggest;
pub(crate) mod tape;
pub(crate) mod text_file;

use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use serde::Serialize;
use verbatim_egress::credentials::{self, KnownCredentials};
use verbatim_egress::placeholders::variable;
use verbatim_egress::scrub::{CREDENTIAL, Credential};
use verbatim_format::http::Headers;
use verbatim_format::{Grants, Journal, Trust, UserError};
use verbatim_providers::Provider;
use verbatim_recorder::mcp::{Hello, Link, Packet};
use verbatim_recorder::process::gateway::{
    AWS_KEYS, HttpCall, NO_MODEL_WEBSOCKET, ProviderSettings, Responder, key_variables,
};
use verbatim_recorder::process::proxy::Tunnel;
use verbatim_recorder::process::sandboxed::{ChangedFile, Outcome, Recording, Sandbox};
use verbatim_recorder::process::{self, Backend, CommandLine, Purpose};

use self::exchange::Response;
use self::in_test::SentCall;
use self::index::{CallIndex, SERVE, masked_target};
use self::network::{NOT_HELD, Refusals, grants_for};
use self::request::Request;
use self::tape::{ProcessTape, Route};
use crate::steps::REVOKED;

pub use self::miss::{Miss, MissCause};
pub use self::network::RefusedCall;
pub use self::rules::{PRESETS, Rules};
pub use self::spelling::Spelling;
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
    /// Whether the command was kept in a sandbox. If not, its effects were real, and the rest of this is empty.
    pub sandbox: bool,
    /// How many calls were refused because the journal could not have held them.
    pub refused_calls: u64,
    /// The first of those, with equal ones counted together.
    pub refused: Vec<RefusedCall>,
    /// The paths that the command changed.
    pub changes: Vec<ChangedFile>,
}

pub(crate) struct State {
    pub journal: Arc<Journal>,
    pub index: CallIndex,
    pub tape: ProcessTape,
}

/// The back end that answers calls from a journal.
pub struct Replayer {
    /// Why nothing may be run against the journal, if nothing may.
    refusal: Option<(Verdict, String)>,
    is_trusted: bool,
    is_whole: bool,
    purpose: Purpose,
    provider_settings: Option<ProviderSettings>,
    /// Those of the recorded command, if it was contained.
    grants: Option<Grants>,
    /// The hosts at which to answer, if the journal was imported from a cassette.
    cassette: Option<Grants>,
    secrets: KnownCredentials,
    refusals: Mutex<Refusals>,
    pub(crate) state: Mutex<State>,
    /// None unless a test may ask for them.
    sent: Option<Mutex<Vec<SentCall>>>,
}

/// Runs `command` against a journal. It is not run if the journal's signer is revoked, nor with `needs_trust` unless a
/// trusted key signed it. Without a `sandbox`, it changes files and uses the network for real.
pub async fn replay(
    journal: Journal,
    trust: &Trust,
    needs_trust: bool,
    rules: Rules,
    command: &CommandLine,
    sandbox: Option<&Sandbox>,
) -> Result<Report> {
    let mut replayer =
        Replayer::open(journal, trust, needs_trust, rules, credentials::of_this_process(&command.words()));
    replayer.check_text();
    let replayer = Arc::new(replayer);
    let outcome = if replayer.can_run() { Some(replayer.clone().run(command, sandbox).await?) } else { None };
    Ok(replayer.report(outcome, sandbox.is_some()))
}

impl Replayer {
    /// Checks and indexes a journal for a command that has these credentials.
    pub fn open(journal: Journal, trust: &Trust, needs_trust: bool, rules: Rules, known: Vec<Credential>) -> Self {
        use verbatim_format::Verdict::{Broken, Conflict, Unsupported};
        let checked = journal.report(trust);
        let problem =
            || checked.problem.as_ref().map_or("it is not what was signed", |problem| &problem.cause).to_owned();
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
        secrets.add(known);
        let mut tape = ProcessTape::new(journal.clone(), rules, is_whole, secrets.scrubber());
        let index = if refusal.is_none() { CallIndex::read(&journal, &mut tape) } else { CallIndex::default() };
        Self {
            refusal,
            is_trusted: checked.trusted,
            is_whole,
            purpose,
            provider_settings: index.provider_settings.clone(),
            grants: index.grants.clone(),
            cassette: index.cassette_hosts.as_ref().map(grants_for),
            secrets,
            refusals: Mutex::default(),
            sent: None,
            state: Mutex::new(State { journal, index, tape }),
        }
    }

    /// The journal's file.
    pub fn path(&self) -> std::path::PathBuf {
        self.state.lock().unwrap().journal.path().into()
    }

    /// Whether a command may be run against the journal. If not, [`Self::report`] says why.
    pub fn can_run(&self) -> bool {
        self.refusal.is_none()
    }

    /// Gives the verdict, once. Every call must have ended. `outcome` is None if the command was not run.
    pub fn report(&self, outcome: Option<Outcome>, is_in_sandbox: bool) -> Report {
        let (refused_calls, refused) = std::mem::take(&mut *self.refusals.lock().unwrap()).finish();

        let State { index, tape, .. } = &mut *self.state.lock().unwrap();
        tape.check_order();
        let unused = tape.unused();
        let tally = std::mem::take(&mut tape.tally);
        let incomplete = |reason: &str| (Verdict::Incomplete, Some(reason.to_owned()));
        tape.rules.ignores_credentials |= tally.masked.implies_rule(self.purpose == Purpose::TestSuite);
        let masked = tally.masked.reason(tape.rules.spelling).filter(|_| !tape.rules.ignores_credentials);
        let (verdict, reason) = match (self.refusal.clone(), &tally.read_failure) {
            (Some((verdict, reason)), _) => (verdict, Some(reason)),
            _ if tally.has_diverged => (Verdict::Diverged, None),
            (_, Some(read_failure)) => incomplete(read_failure),
            _ if !unused.is_empty() => (Verdict::Diverged, None),
            _ if !self.is_whole => incomplete("the journal has no seal, so the recording may have gone on"),
            _ if tally.answered == 0 && (index.passed_on.is_empty() || index.unreplayed.is_none()) => {
                incomplete("the journal holds no model or MCP call of a process")
            }
            _ if let Some(reason) = masked.as_ref().or(index.unreplayed.as_ref()) => incomplete(reason),
            _ => (Verdict::Matched, None),
        };
        Report {
            verdict,
            reason,
            trusted: self.is_trusted,
            comparison: Comparison::Outward,
            ignore: tape.rules.texts(),
            recorded_calls: tape.recorded(),
            answered_calls: tally.answered,
            missed_calls: tally.missed,
            misses: tally.misses,
            unused,
            status: outcome.as_ref().map(|outcome| outcome.status),
            recorded_status: index.status,
            sandbox: is_in_sandbox,
            refused_calls,
            refused,
            changes: outcome.map_or_else(Vec::new, |outcome| outcome.changes),
        }
    }

    async fn run(self: Arc<Self>, command: &CommandLine, sandbox: Option<&Sandbox>) -> Result<Outcome> {
        command.check()?;
        ensure!(
            sandbox.is_some() || self.grants.is_none(),
            UserError::new(
                "a contained journal answers only in a sandbox, so the command's requests would be sent for real",
                "leave out --no-sandbox, and pass --writable PATH for the files to keep"
            )
        );
        let keys = self.keys();
        let settings = self.provider_settings.clone();
        let recording = match (&self.grants, &self.cassette) {
            (Some(grants), _) => Recording::Contained(grants),
            (None, Some(hosts)) => Recording::Cassette(hosts),
            (None, None) => Recording::Observed,
        };
        match sandbox {
            Some(sandbox) => sandbox.run(command, settings, &keys, recording, self.clone()).await,
            None => Ok(Outcome { status: process::run(command, settings, &keys, self).await?, changes: Vec::new() }),
        }
    }

    /// The variables in which the command is to get a placeholder: those that hold a key now, or held one then.
    pub fn keys(&self) -> Vec<String> {
        let mut keys = self.recorded_keys();
        keys.extend(key_variables().filter(|name| variable(name).is_some()).map(String::from));
        if self.state.lock().unwrap().index.is_signed_for_aws {
            keys.extend(AWS_KEYS.map(String::from));
        }
        keys
    }

    fn is_intercepted(&self) -> bool {
        self.provider_settings.as_ref().is_some_and(|settings| settings.intercept)
    }

    fn recorded_keys(&self) -> Vec<String> {
        if let Some(grants) = &self.grants {
            return grants.secrets.iter().map(|secret| secret.name.clone()).collect();
        }
        let recorded = self.provider_settings.as_ref().map(|provider_settings| &provider_settings.keys);
        // A name is masked if the command line gave it as a key, as in `env_key=OPENAI_API_KEY`.
        let is_unknown = recorded.is_none_or(|names| names.iter().any(|name| name == CREDENTIAL));
        let is_recorded = |name: &&str| recorded.is_some_and(|names| names.iter().any(|known| known == name));
        let lacks_key = |provider: &&Provider| is_unknown && !provider.key_variables.iter().any(is_recorded);
        let guessed = Provider::all().filter(lacks_key).map(|provider| provider.key_variables[0]);
        key_variables().filter(is_recorded).chain(guessed).map(String::from).collect()
    }

    /// Lists a call that is refused without being compared, and says whether it is one.
    fn is_set_aside(&self, target: &str) -> bool {
        let masked = masked_target(target, &self.secrets.scrubber());
        let state = self.state.lock().unwrap();
        let is_background =
            (self.is_intercepted() || self.cassette.is_some()) && state.tape.rules.is_background(target);
        let is_set_aside = is_background || state.index.passed_on.contains(&masked);
        if is_set_aside {
            self.list_refusal(&masked);
        }
        is_set_aside
    }

    fn respond_at_gateway(&self, call: &HttpCall) -> Result<Response, String> {
        let target = masked_target(&call.target(), &self.secrets.scrubber());
        let target = self.under_recorded_base_url(&target).unwrap_or(target);
        let route = if call.url.is_some() { Route::Http(target) } else { Route::HttpEnding(target) };
        let headers = call.headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().into()));
        let response = self.respond(&route, &call.path, &headers.collect(), &call.body);
        if let Some(sent) = &self.sent {
            sent.lock().unwrap().push((call.clone(), response.as_ref().ok().map(|response| response.step)));
        }
        response
    }

    /// `path` has the query too.
    fn respond(&self, route: &Route, path: &str, headers: &Headers, body: &[u8]) -> Result<Response, String> {
        let scrubber = self.secrets.scrubber();
        let State { journal, tape, .. } = &mut *self.state.lock().unwrap();
        let step = tape.take(route, Request { headers: Some(headers), body }, &scrubber)?;
        tape.tally.masked.note_address(step, path, &scrubber);
        let response = tape.checked(step, Response::read(journal, step));
        response.ok_or_else(|| format!("step {step} of the journal cannot be read"))
    }

    pub(crate) async fn send(&self, response: Response, path: &str, out: Responder) {
        let step = response.step;
        let is_held = || {
            let state = self.state.lock().unwrap();
            state.tape.rules.keeps_timing && state.tape.awaits_overlapping_call(step)
        };
        exchange::hold(response.took, &out, is_held).await;
        let sent = response.send(path, out).await;
        self.state.lock().unwrap().tape.checked(step, sent);
    }
}

impl Backend for Replayer {
    fn secrets(&self) -> &KnownCredentials {
        &self.secrets
    }

    async fn exchange(&self, call: HttpCall, out: Responder) {
        self.secrets.learn_from_request(&call.headers, &call.path);
        // The first release recorded such a handshake as a plain request.
        if call.is_model_websocket() && !self.state.lock().unwrap().tape.has_route(&Route::Http(call.target())) {
            return out.fail(426, &call.path, NO_MODEL_WEBSOCKET).await;
        }
        if self.is_set_aside(&call.target()) {
            return out.fail(403, &call.path, NOT_HELD).await;
        }
        match self.respond_at_gateway(&call.plain()) {
            Ok(response) => self.send(response, &call.path, out).await,
            Err(explanation) => out.fail(400, &call.path, &explanation).await,
        }
    }

    async fn tunnel(&self, tunnel: Tunnel) {
        let attempt = tunnel.attempt();
        if !self.is_set_aside(&attempt) {
            self.refused(&self.secrets.scrubber().scrub_text(&attempt));
        }
    }

    fn refused_request(&self, target: &str, cause: &str) {
        let scrubber = self.secrets.scrubber();
        let route = Route::Http(masked_target(target, &scrubber));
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

    async fn join(&self, mut hello: Hello, mut link: Link) {
        if self.grants.is_some() && hello.is_serve() {
            hello.words.truncate(SERVE.len());
        }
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
