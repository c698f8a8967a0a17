//! Records an outside process into a journal of its own.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use verbatim_egress::credentials::{self, KnownCredentials};
use verbatim_egress::scrub::Scan;
use verbatim_egress::{begin_masked, commit, finish_masked};
use verbatim_format::{Answer, Call, Code, Declaration, Home, Op, Opening, Origin, Recording, Role, Start};
use verbatim_inspect::redact::likely_secret_ranges;

use super::{Backend, CommandLine, begin_process, end_reason, exit_answer, file_name};
use crate::component::session::Caller;
use crate::mcp::{self, Hello, Link};
use crate::process::gateway::{Forwarder, ModelCall, Responder, Upstreams};

/// What a journal is recorded for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// It stays with its owner, and holds all but the credentials that Verbatim was given or relayed.
    Private,
    /// It is to be committed with a test suite, so whatever looks like a secret is masked too.
    TestSuite,
}

/// The setting of a session that says which purpose it has, unless that is the usual one.
const PURPOSE: (&str, &str) = ("purpose", "test-suite");

impl Purpose {
    /// The purpose that a journal was recorded for.
    pub fn of(start: &Start) -> Self {
        if start.settings.get(PURPOSE.0).is_some_and(|value| value == PURPOSE.1) {
            Self::TestSuite
        } else {
            Self::Private
        }
    }

    /// What else is masked for this purpose.
    pub fn scan(self) -> Option<Scan> {
        (self == Self::TestSuite).then_some(likely_secret_ranges)
    }

    fn note_in(self, opening: &mut Opening) {
        opening.settings.extend((self == Self::TestSuite).then(|| (PURPOSE.0.into(), PURPOSE.1.into())));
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
    /// How many requests it made to MCP servers.
    pub mcp_calls: u64,
    /// Why a call was not made, if one was not.
    pub refusal: Option<String>,
}

struct Recorder {
    home: Home,
    recording: Recording,
    process: Caller,
    forwarder: Forwarder,
    secrets: KnownCredentials,
    model_calls: AtomicU64,
    mcp_calls: AtomicU64,
    refusal: Mutex<Option<String>>,
}

impl Backend for Recorder {
    fn secrets(&self) -> &KnownCredentials {
        &self.secrets
    }

    async fn exchange(&self, call: ModelCall, out: Responder) {
        self.model_calls.fetch_add(1, Ordering::Relaxed);
        self.forwarder.forward(call, &self.secrets.scrubber(), out).await;
    }

    fn refused_request(&self, target: &str, cause: &str) {
        self.refused(cause);
        let writer = &self.recording.writer;
        let call = Call { op: Op::Exchange, target: target.as_bytes(), detail: &[][..], data: &[][..] };
        let Caller { step: parent, component } = self.process;
        // A failure of the journal is final, so it is reported when the journal is sealed.
        let _ = begin_masked(writer, Some(parent), component, &call, &self.secrets.scrubber())
            .and_then(|step| writer.finish(step, &Answer::denied(Code::BadRequest, cause)));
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

/// Runs a command and records it, at `output` or in the home.
pub async fn record(home: &Home, output: Option<&Path>, line: &CommandLine, purpose: Purpose) -> Result<Recorded> {
    line.check()?;
    let upstreams = Upstreams::from_environment()?;
    let words = line.words();
    let secrets = KnownCredentials::with_scan(purpose.scan());
    secrets.add(credentials::of_this_process(&words));
    let name = secrets.scrubber().scrub_text(file_name(&words[0]));
    // Components may join, through `verbatim serve`.
    let mut opening = Opening { engine: crate::component::engine::identity(), ..Opening::new(&name, Origin::Observed) };
    purpose.note_in(&mut opening);
    let recording = home.record(output, opening)?;
    let writer = recording.writer.clone();
    let component = writer.declare(Declaration::outside(&name, Role::Process, Origin::Observed))?;
    let settings = upstreams.settings.clone();
    let step = begin_process(&writer, None, component, &words, &serde_json::to_string(&settings)?, &secrets)?;
    commit(&writer).await?;

    let recorder = Arc::new(Recorder {
        forwarder: Forwarder::new(writer.clone(), Caller { step, component }, upstreams),
        home: home.clone(),
        recording,
        process: Caller { step, component },
        secrets,
        model_calls: 0.into(),
        mcp_calls: 0.into(),
        refusal: Mutex::default(),
    });
    let ran = super::run(line, &settings.keys, recorder.clone()).await;
    let answer = match &ran {
        Ok(status) => exit_answer(*status),
        Err(error) => Answer::error(Code::NotStarted, format!("{error:#}")),
    };
    finish_masked(&writer, step, answer, &recorder.secrets.scrubber())?;
    recorder.recording.seal(end_reason(&ran))?;
    Ok(Recorded {
        path: recorder.recording.path.clone(),
        status: ran?,
        model_calls: recorder.model_calls.load(Ordering::Relaxed),
        mcp_calls: recorder.mcp_calls.load(Ordering::Relaxed),
        refusal: recorder.refusal.lock().unwrap().take(),
    })
}
