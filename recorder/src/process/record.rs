//! Records an outside process into a journal of its own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use verbatim_egress::credentials::{self, KnownCredentials};
use verbatim_egress::scrub::Scan;
use verbatim_egress::{EarlierAnswer, commit, finish_masked};
use verbatim_format::{
    Answer, Code, Declaration, Home, HomeError, Opening, Origin, Recording, Role, Start, WriteError,
};
use verbatim_inspect::redact::likely_secret_ranges;
use verbatim_providers::api_of_path;

use super::{Backend, CommandLine, begin_process, end_reason, exit_answer, file_name};
use crate::component::session::Caller;
use crate::mcp::{self, Hello, Link};
use crate::process::gateway::{Forwarder, HttpCall, ProviderSettings, Responder, Upstreams};
use crate::process::proxy::Tunnel;

/// What a journal is recorded for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// It stays with its owner, and holds all but the credentials that Verbatim was given or relayed.
    Private,
    /// It is to be committed with a test suite, so whatever looks like a secret is masked too.
    TestSuite,
}

impl Purpose {
    /// The purpose that a journal was recorded for.
    pub fn of(start: &Start) -> Self {
        if start.is_for_test_suite() { Self::TestSuite } else { Self::Private }
    }

    /// What else is masked for this purpose.
    pub fn scan(self) -> Option<Scan> {
        (self == Self::TestSuite).then_some(likely_secret_ranges)
    }
}

/// What became of a recorded command.
pub struct Recorded {
    /// Where its journal is.
    pub path: PathBuf,
    /// The command's exit status.
    pub status: u8,
    /// How many requests it made to providers.
    pub model_calls: u64,
    /// How many other requests were intercepted.
    pub http_calls: u64,
    /// How many requests it made to MCP servers.
    pub mcp_calls: u64,
    /// Why a call was not made, if one was not.
    pub refusal: Option<String>,
    /// The first connection or WebSocket whose content is not in the journal, if there was one.
    pub unrecorded: Option<String>,
}

/// The back end that forwards calls and records them.
pub struct Recorder {
    home: Home,
    recording: Recording,
    process: Caller,
    forwarder: Forwarder,
    settings: ProviderSettings,
    /// The variables in which the command is to get a placeholder.
    held_keys: Vec<String>,
    secrets: KnownCredentials,
    model_calls: AtomicU64,
    http_calls: AtomicU64,
    mcp_calls: AtomicU64,
    refusal: Mutex<Option<String>>,
    unrecorded: Mutex<Option<String>>,
}

impl Backend for Recorder {
    fn secrets(&self) -> &KnownCredentials {
        &self.secrets
    }

    async fn exchange(&self, call: HttpCall, out: Responder) {
        self.secrets.learn_from_request(&call.headers, &call.path);
        let is_model = !call.is_intercepted || api_of_path(&call.path).is_some();
        if call.upgrade.is_none() {
            if is_model { &self.model_calls } else { &self.http_calls }.fetch_add(1, Ordering::Relaxed);
        } else if !call.is_model_websocket() {
            self.note_unrecorded(&format!("the WebSocket {}", call.target().split('?').next().unwrap_or_default()));
        }
        self.forwarder.forward(call, &self.secrets.scrubber(), out).await;
    }

    async fn tunnel(&self, tunnel: Tunnel) {
        match tunnel.connection {
            Ok(_) => self.note_unrecorded(&format!("`{}`", tunnel.attempt())),
            Err(_) => self.refused(&format!("at `{}`, the command did not accept the certificate", tunnel.attempt())),
        }
        // A failure of the journal is final, so it is reported when the journal is sealed.
        let _ = self.forwarder.tunnel(tunnel, &self.secrets.scrubber()).await;
    }

    fn refused_request(&self, target: &str, cause: &str) {
        self.refused(cause);
        self.forwarder.refuse(target, Answer::denied(Code::BadRequest, cause), &self.secrets.scrubber());
    }

    fn refused(&self, cause: &str) {
        self.refusal.lock().unwrap().get_or_insert_with(|| cause.into());
    }

    async fn join(&self, hello: Hello, link: Link) {
        match mcp::record(&self.home, &self.recording, self.process, &self.secrets, hello, link).await {
            Ok(calls) => drop(self.mcp_calls.fetch_add(calls, Ordering::Relaxed)),
            Err(error) => self.refused(&format!("{error:#}")),
        }
    }
}

impl Recorder {
    /// Begins the journal of the command that has these words, at `output` or in the home.
    pub async fn open(home: &Home, output: Option<&Path>, words: &[String], intercept: bool) -> Result<Self> {
        let secrets = KnownCredentials::default();
        secrets.add(credentials::of_this_process(words));
        Self::begin(home, words, secrets, Upstreams::from_environment(words, intercept)?, |opening| {
            home.record(output, opening)
        })
        .await
    }

    /// Begins the intercepted journal of a test as a draft, with these further settings.
    ///
    /// A replay will give a placeholder in each variable of `keys`, as in those that hold a key now.
    pub async fn open_draft(
        home: &Home,
        words: &[String],
        secrets: KnownCredentials,
        settings: BTreeMap<String, String>,
        keys: &[String],
    ) -> Result<Self> {
        let mut upstreams = Upstreams::from_environment(words, true)?;
        upstreams.settings.keys.retain(|name| !keys.contains(name));
        upstreams.settings.keys.extend_from_slice(keys);
        let start = |mut opening: Opening| {
            opening.settings.extend(settings);
            opening.settings.insert(Start::TEST_SUITE.0.into(), Start::TEST_SUITE.1.into());
            home.record_draft(opening)
        };
        Self::begin(home, words, secrets, upstreams, start).await
    }

    async fn begin(
        home: &Home,
        words: &[String],
        secrets: KnownCredentials,
        upstreams: Upstreams,
        start: impl FnOnce(Opening) -> Result<Recording, HomeError>,
    ) -> Result<Self> {
        let name = secrets.scrubber().scrub_text(file_name(&words[0]));
        // Components may join, through `verbatim serve`.
        let opening = Opening { engine: crate::component::engine::identity(), ..Opening::new(&name, Origin::Observed) };
        let recording = start(opening)?;
        let writer = recording.writer.clone();
        let component = writer.declare(Declaration::outside(&name, Role::Process, Origin::Observed))?;
        let settings = upstreams.settings.clone();
        let step = begin_process(&writer, None, component, words, &serde_json::to_string(&settings)?, &secrets)?;
        commit(&writer).await?;
        Ok(Self {
            held_keys: upstreams.held_keys(),
            forwarder: Forwarder::new(writer, Caller { step, component }, upstreams),
            home: home.clone(),
            recording,
            process: Caller { step, component },
            settings,
            secrets,
            model_calls: 0.into(),
            http_calls: 0.into(),
            mcp_calls: 0.into(),
            refusal: Mutex::default(),
            unrecorded: Mutex::default(),
        })
    }

    /// The journal's file.
    pub fn path(&self) -> &Path {
        &self.recording.path
    }

    /// What the command needs to reach the recorder.
    pub fn settings(&self) -> &ProviderSettings {
        &self.settings
    }

    /// Puts all that is recorded so far in the journal's file.
    pub async fn commit(&self) -> Result<(), WriteError> {
        commit(&self.recording.writer).await
    }

    /// Records an intercepted request that has an earlier answer, and so is not sent.
    pub fn inherit(&self, call: &HttpCall, earlier: EarlierAnswer) -> Result<(), WriteError> {
        self.secrets.learn_from_request(&call.headers, &call.path);
        self.forwarder.inherit(call, earlier, &self.secrets.scrubber())
    }

    /// Seals the journal with the command's exit status, or with why it did not start. Every call must have ended.
    pub fn seal(&self, ran: Result<u8>) -> Result<Recorded> {
        let answer = match &ran {
            Ok(status) => exit_answer(*status),
            Err(error) => Answer::error(Code::NotStarted, format!("{error:#}")),
        };
        finish_masked(&self.recording.writer, self.process.step, answer, &self.secrets.scrubber())?;
        self.recording.seal(end_reason(&ran))?;
        Ok(Recorded {
            path: self.recording.path.clone(),
            status: ran?,
            model_calls: self.model_calls.load(Ordering::Relaxed),
            http_calls: self.http_calls.load(Ordering::Relaxed),
            mcp_calls: self.mcp_calls.load(Ordering::Relaxed),
            refusal: self.refusal.lock().unwrap().take(),
            unrecorded: self.unrecorded.lock().unwrap().take(),
        })
    }

    fn note_unrecorded(&self, what: &str) {
        self.unrecorded.lock().unwrap().get_or_insert_with(|| self.secrets.scrubber().scrub_text(what));
    }
}

/// Runs a command and records it, at `output` or in the home. With `intercept`, all its HTTP goes through a proxy.
pub async fn record(home: &Home, output: Option<&Path>, line: &CommandLine, intercept: bool) -> Result<Recorded> {
    line.check()?;
    let recorder = Arc::new(Recorder::open(home, output, &line.words(), intercept).await?);
    let ran = super::run(line, Some(recorder.settings.clone()), &recorder.held_keys, recorder.clone()).await;
    recorder.seal(ran)
}
