//! The server behind the pytest plugin. It records or replays one test at a time, and is internal to the wheel.
//!
//! It speaks JSON lines on its standard streams, with one reply to each line. It ends with its input, and then discards
//! a recording that is under way. Any reply may be `{"error": TEXT}`, after which the server goes on.
//!
//! ```text
//! <- {"protocol": 1, "address": "127.0.0.1:PORT"}
//! -> {"begin": {"journal": "/abs/x.vbj", "name": TEXT, "mode": "missing" | "none" | "all" | "changed",
//!               "ignore": [RULE], "keep_errors": false, "keys": {NAME: VALUE}}}
//! <- {"live": BOOL, "authorization": "Basic …", "variables": {"HTTPS_PROXY": "…", "SSL_CERT_FILE": "…"}}
//! -> {"mask": {"keys": {NAME: VALUE}}}
//! <- {}
//! -> {"check": {}}
//! <- {"ok": BOOL, "message": TEXT}
//! -> {"calls": {}}
//! <- {"calls": [CALL]}
//! -> {"end": {"passed": BOOL}}
//! <- {"ok": BOOL, "outcome": "replayed" | "recorded" | "unchanged" | "removed" | "discarded" | "empty", "message": TEXT}
//! ```
//!
//! - A test's HTTP goes to `address` as absolute-form requests, with `authorization` in `Proxy-Authorization`. Each
//!   test has its own, so a request from an earlier test gets status 407, and is neither sent nor counted.
//!   Its connections are closed when it ends.
//! - `keys` is the test's environment, whose credentials are masked. `variables` lead the test's child processes to
//!   the server. `ignore`, `keep_errors` and `keys` may be left out.
//! - `mask` gives the variables that the test has set since.
//! - `check` reports the calls so far that had no answer, and the test goes on.
//! - If `ok` is false, the test must fail with `message`. `removed` means that the test no longer makes a call, and
//!   `empty` that it has neither calls nor a journal.
//!
//! A CALL is one request so far, with its credentials masked. `status` is null until a response has begun, and `model`
//! is null unless it is a model call.
//!
//! ```text
//! {"method": TEXT, "url": TEXT, "headers": [[NAME, VALUE]], "body": BASE64, "replayed": BOOL,
//!  "status": NUMBER, "response_headers": [[NAME, VALUE]], "response_body": BASE64,
//!  "model": {"api": TEXT, "name": TEXT, "request": REQUEST, "reply": REPLY}}
//! ```
//!
//! REQUEST and REPLY are the JSON of `verbatim_providers::Request` and `Reply`.

use std::collections::BTreeMap;
use std::io::BufRead;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use verbatim_egress::credentials::{self, KnownCredentials};
use verbatim_egress::scrub::Credential;
use verbatim_format::http::{Headers, split_target};
use verbatim_format::{Home, Trust};
use verbatim_inspect::exchange::Exchange;
use verbatim_recorder::process::gateway::{Listener, ProviderSettings};
use verbatim_recorder::process::{Backend, block_on};
use verbatim_replayer::process::{Replayer, Rules, Spelling, Verdict};
use verbatim_replayer::suite::{LiveTest, Mode, NoJournal, Outcome, Test};

use super::replay_process::{describe_calls, describe_misses};
use crate::exit::Exit;
use crate::policy::PolicyArguments;
use crate::{error, output};

const PROTOCOL: u32 = 1;

/// Record and replay tests for the pytest plugin
#[derive(clap::Args)]
#[command(hide = true, after_help = "Example: verbatim test-server")]
pub struct Arguments {}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Message {
    Begin(Begin),
    Mask { keys: BTreeMap<String, String> },
    Check {},
    Calls {},
    End { passed: bool },
}

#[derive(Deserialize)]
struct Begin {
    journal: PathBuf,
    name: String,
    mode: Mode,
    #[serde(default)]
    ignore: Vec<String>,
    #[serde(default)]
    keep_errors: bool,
    #[serde(default)]
    keys: BTreeMap<String, String>,
}

pub fn run(_: Arguments) -> Result<Exit> {
    block_on(async { Server::start().await?.serve().await })??;
    Ok(Exit::Yes)
}

/// The plugin's messages.
struct Input(mpsc::UnboundedReceiver<Vec<u8>>);

impl Input {
    fn open() -> Self {
        let (sender, lines) = mpsc::unbounded_channel();
        let read =
            move || std::io::stdin().lock().split(b'\n').map_while(Result::ok).try_for_each(|line| sender.send(line));
        std::thread::spawn(read);
        Self(lines)
    }

    /// Replies to any line that is no message. Gives None at the end of the input.
    async fn next(&mut self) -> Result<Option<Message>> {
        while let Some(line) = self.0.recv().await {
            match serde_json::from_slice(&line).context("the message is not understood") {
                Ok(message) => return Ok(Some(message)),
                Err(error) => reply(Err(error))?,
            }
        }
        Ok(None)
    }
}

fn reply(result: Result<Value>) -> Result<()> {
    let value = result.unwrap_or_else(|error| json!({"error": error::to_user_error(&error).to_string()}));
    Ok(output::print_json(&value)?)
}

/// What differs between a test that is recorded, one that is replayed, and one with no journal.
trait Session: Backend {
    const IS_LIVE: bool;

    /// The report on the calls so far that had no answer, if there are any.
    fn failure(&self) -> Option<String>;

    async fn exchanges(&self) -> Result<Vec<Exchange>>;

    /// The reply to `end`.
    fn end(&self, passed: bool) -> Result<Value>;
}

impl Session for LiveTest {
    const IS_LIVE: bool = true;

    fn failure(&self) -> Option<String> {
        None
    }

    async fn exchanges(&self) -> Result<Vec<Exchange>> {
        self.calls().await
    }

    fn end(&self, passed: bool) -> Result<Value> {
        let (outcome, message) = self.seal(Ok(u8::from(!passed)))?.keep()?;
        Ok(json!({"ok": !passed || outcome != Outcome::Discarded, "outcome": outcome, "message": message}))
    }
}

impl Session for Replayer {
    const IS_LIVE: bool = false;

    fn failure(&self) -> Option<String> {
        let misses = self.misses();
        (!misses.is_empty()).then(|| {
            let headline = output::headline(Verdict::Diverged.into_str(), &self.path());
            [vec![headline], describe_misses(&misses), vec![advice()]].concat().join("\n  ")
        })
    }

    async fn exchanges(&self) -> Result<Vec<Exchange>> {
        Ok(self.sent_calls()?)
    }

    fn end(&self, _passed: bool) -> Result<Value> {
        let report = self.report(None, false);
        let mut lines = vec![output::headline(report.verdict.into_str(), &self.path())];
        lines.extend(describe_calls(&report));
        lines.extend((report.verdict == Verdict::Diverged).then(advice));
        Ok(json!({"ok": report.verdict == Verdict::Matched, "outcome": "replayed", "message": lines.join("\n  ")}))
    }
}

fn advice() -> String {
    format!("if the change is meant, record it with {}", Spelling::Pytest.mode("changed"))
}

impl Session for NoJournal {
    const IS_LIVE: bool = false;

    fn failure(&self) -> Option<String> {
        self.first_miss()
    }

    async fn exchanges(&self) -> Result<Vec<Exchange>> {
        Ok(Vec::new())
    }

    fn end(&self, _passed: bool) -> Result<Value> {
        let miss = self.first_miss();
        Ok(json!({"ok": miss.is_none(), "outcome": Outcome::Empty, "message": miss.unwrap_or_default()}))
    }
}

struct Server {
    input: Input,
    listener: Listener,
    home: Home,
    trust: Trust,
    /// Those in the server's own environment.
    credentials: Vec<Credential>,
    /// Serves between tests, under a token that nobody is given.
    idle: Arc<NoJournal>,
}

impl Server {
    async fn start() -> Result<Self> {
        let home = Home::from_environment()?;
        let idle = Arc::new(NoJournal::default());
        Ok(Self {
            input: Input::open(),
            listener: Listener::bind(Some(ProviderSettings::intercepting()), idle.secrets()).await?,
            trust: home.trust()?,
            home,
            credentials: credentials::of_this_process(&[]),
            idle,
        })
    }

    async fn serve(mut self) -> Result<()> {
        reply(Ok(json!({"protocol": PROTOCOL, "address": self.listener.address()})))?;
        while let Some(message) = self.listener.serve_during(self.input.next(), self.idle.clone()).await? {
            let ended = match message {
                Message::Begin(begin) => self.begin(begin).await,
                _ => Err(anyhow!("no test has begun")),
            };
            ended.transpose().map_or(Ok(()), reply)?;
        }
        Ok(())
    }

    /// Runs one test, and gives the reply to its `end`. Gives None if the input ends first.
    async fn begin(&mut self, begin: Begin) -> Result<Option<Value>> {
        let test = self.test_of(begin)?;
        if test.is_live()? {
            PolicyArguments::default().refuse_observed("record the journal where no policy applies")?;
            let session = Arc::new(LiveTest::open(&self.home, test, &self.trust, false).await?);
            let ended = self.run_test(session.clone()).await;
            session.remove_draft();
            return ended;
        }
        if !test.has_journal()? {
            return self.run_test(Arc::new(NoJournal::of(&test))).await;
        }
        let replayer = test.replayer(&self.trust)?;
        if !replayer.can_run() {
            let report = replayer.report(None, false);
            let headline = output::headline(report.verdict.into_str(), &test.journal);
            let reason = report.reason.unwrap_or_default();
            bail!("{headline}\n  {reason}\n  {} records it anew", Spelling::Pytest.mode("all"));
        }
        self.run_test(Arc::new(replayer)).await
    }

    fn test_of(&self, begin: Begin) -> Result<Test> {
        let mut rules = Rules::default();
        rules.spelling = Spelling::Pytest;
        begin.ignore.iter().try_for_each(|rule| rules.add(rule))?;
        let is_new =
            |(name, value): &(&String, &String)| std::env::var_os(name).is_none_or(|own| own != value.as_str());
        let found = begin.keys.iter().filter(is_new).flat_map(|(name, value)| credentials::of_variable(name, value));
        Ok(Test {
            journal: begin.journal,
            mode: begin.mode,
            words: vec!["pytest".into(), begin.name],
            rules,
            keeps_errors: begin.keep_errors,
            credentials: self.credentials.iter().cloned().chain(found).collect(),
        })
    }

    async fn run_test<S: Session>(&mut self, session: Arc<S>) -> Result<Option<Value>> {
        // Only a recording could keep the token. A replay that masked it would need a new finder for each test.
        let unmasked = KnownCredentials::default();
        let listener = self.listener.with_new_token(if S::IS_LIVE { session.secrets() } else { &unmasked });
        let variables: BTreeMap<_, _> = listener.variables().into_iter().collect();
        reply(Ok(json!({"live": S::IS_LIVE, "authorization": listener.authorization(), "variables": variables})))?;
        let passed = listener.serve_during(converse(&mut self.input, &*session), session.clone()).await?;
        passed.map(|passed| session.end(passed)).transpose()
    }
}

/// Replies to a test's messages until its `end`, and tells whether it passed. Gives None if the input ends first.
async fn converse(input: &mut Input, session: &impl Session) -> Result<Option<bool>> {
    while let Some(message) = input.next().await? {
        reply(match message {
            Message::Begin(_) => Err(anyhow!("the last test has not ended")),
            Message::Mask { keys } => {
                session.secrets().add(keys.iter().flat_map(|(name, value)| credentials::of_variable(name, value)));
                Ok(json!({}))
            }
            Message::Check {} => {
                let failure = session.failure();
                Ok(json!({"ok": failure.is_none(), "message": failure.unwrap_or_default()}))
            }
            Message::Calls {} => {
                session.exchanges().await.map(|calls| json!({"calls": Vec::from_iter(calls.iter().map(call_json))}))
            }
            Message::End { passed } => return Ok(Some(passed)),
        })?;
    }
    Ok(None)
}

fn call_json(exchange: &Exchange) -> Value {
    let pairs = |headers: &Headers| {
        Vec::from_iter(headers.iter().map(|(name, value)| json!([name, String::from_utf8_lossy(value)])))
    };
    let model = exchange.model().map(|model| {
        let reply = model.reply.map(|view| view.reply).unwrap_or_default();
        json!({"api": model.api, "name": model.request.model, "request": model.request.request, "reply": reply})
    });
    let (method, url) = split_target(&exchange.target);
    json!({
        "method": method,
        "url": url,
        "headers": pairs(&exchange.headers),
        "body": BASE64_STANDARD.encode(&exchange.body),
        "replayed": exchange.is_inherited,
        "status": exchange.head.as_ref().map(|head| head.status),
        "response_headers": exchange.head.as_ref().map(|head| pairs(&head.headers)).unwrap_or_default(),
        "response_body": BASE64_STANDARD.encode(&exchange.response),
        "model": model,
    })
}
