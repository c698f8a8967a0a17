//! Records an outside process into a journal of its own.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use verbatim_egress::commit;
use verbatim_egress::credentials::{self, Secrets};
use verbatim_format::{Answer, Code, Declaration, Home, Opening, Origin, Recording, Role};

use super::{Backend, CommandLine, end_reason, exit_answer, file_name, process_call};
use crate::component::session::Caller;
use crate::mcp::{self, Hello, Link};
use crate::process::gateway::{Forwarder, ModelCall, Responder, Upstreams};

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
    /// Why a call was neither made nor recorded, if one was not.
    pub refusal: Option<String>,
}

struct Recorder {
    home: Home,
    recording: Recording,
    process: Caller,
    forwarder: Forwarder,
    secrets: Secrets,
    model_calls: AtomicU64,
    mcp_calls: AtomicU64,
    refusal: Mutex<Option<String>>,
}

impl Backend for Recorder {
    fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    async fn exchange(&self, call: ModelCall, out: Responder) {
        self.model_calls.fetch_add(1, Ordering::Relaxed);
        self.forwarder.forward(call, &self.secrets.scrubber(), out).await;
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
pub async fn record(home: &Home, output: Option<&Path>, line: &CommandLine) -> Result<Recorded> {
    line.check()?;
    let upstreams = Upstreams::from_environment()?;
    let words = line.words();
    let secrets = Secrets::default();
    secrets.add(credentials::of_this_process(&words));
    let name = secrets.scrubber().scrub_text(file_name(&words[0]));
    // Components may join, through `verbatim serve`.
    let opening = Opening { engine: crate::component::engine::identity(), ..Opening::new(&name, Origin::Observed) };
    let recording = home.record(output, opening)?;
    let writer = recording.writer.clone();
    let component = writer.declare(Declaration::outside(&name, Role::Process, Origin::Observed))?;
    let settings = upstreams.settings.clone();
    let step = writer.begin(None, component, &process_call(&words, &serde_json::to_string(&settings)?, &secrets))?;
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
    writer.finish(step, &answer)?;
    recorder.recording.seal(end_reason(&ran))?;
    Ok(Recorded {
        path: recorder.recording.path.clone(),
        status: ran?,
        model_calls: recorder.model_calls.load(Ordering::Relaxed),
        mcp_calls: recorder.mcp_calls.load(Ordering::Relaxed),
        refusal: recorder.refusal.lock().unwrap().take(),
    })
}
