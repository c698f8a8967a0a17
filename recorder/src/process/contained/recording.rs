//! Records one contained process, which is the agent or a tool's server, in a journal that is open.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use verbatim_egress::credentials::KnownCredentials;
use verbatim_egress::net::Client;
use verbatim_egress::scrub::Scrubber;
use verbatim_egress::{Secret, begin_masked, commit, finish_masked};
use verbatim_format::{Answer, Call, Code, Declaration, Op, Origin, Role, UserError, Writer};
use verbatim_isolation::Stdio;

use super::commands::EventRecorder;
use super::launch::{Ended, Foreground, Launch, Ready};
use super::layout::{self, SpecialPaths};
use super::network::NetworkHandler;
use super::party::{ContainedProcess, load_secrets};
use crate::approvals::Approvals;
use crate::component::session::Caller;
use crate::process::{CommandLine, begin_process, exit_answer};
use crate::secrets::read_secret;
use crate::spec::{ProcessSpec, Spec, protected};

const DISPLACED: &str = "it was replaced or moved during the session, and was no longer hidden or read-only";

/// What the processes of one session share.
pub(crate) struct SessionContext {
    pub writer: Arc<Writer>,
    pub credentials: Arc<KnownCredentials>,
    pub approvals: Arc<Approvals>,
    pub client: Arc<Client>,
    pub special: SpecialPaths,
}

/// A process whose program and secrets have been found. That is done before there is a journal.
pub(crate) struct LoadedProcess {
    pub spec: ProcessSpec,
    /// The command as it was given, with placeholders in place of its secrets' values.
    pub words: Vec<String>,
    pub secrets: Vec<Secret>,
    /// Its umask, if it is not to have the host's.
    pub umask: Option<u32>,
    command: Vec<OsString>,
    /// The files that other parties' servers run, which it must not change.
    read_only: Vec<PathBuf>,
}

impl LoadedProcess {
    /// Loads one of the processes of `spec`. A `command` that is not empty takes the place of its own.
    pub fn load(spec: &Spec, process: &ProcessSpec, command: &[OsString]) -> Result<Self> {
        let mut process = process.clone();
        let mut command: Vec<OsString> =
            if command.is_empty() { process.command.iter().map(Into::into).collect() } else { command.into() };
        let secrets = load_secrets(&process.grants)?;
        put_in_placeholders(&secrets, &mut process, &mut command);
        refuse_secret_values(spec, &process, &command)?;
        let line = CommandLine(command);
        Ok(Self {
            command: layout::resolve_command(&process.grants, &line.0)?,
            words: line.words(),
            secrets,
            umask: None,
            read_only: protected::files_of_other_servers(spec, &process.name),
            spec: process,
        })
    }

    /// Declares the process, and gives its number.
    pub fn declare(&self, writer: &Writer, role: Role) -> Result<u32> {
        let declaration = Declaration::outside(&self.spec.name, role, Origin::Contained);
        Ok(writer.declare(Declaration { grants: Some(&self.spec.grants), ..declaration })?)
    }

    /// Begins the `process` step of a process that is declared as `component`. [`finish`] ends it.
    pub fn begin(
        &self,
        context: &SessionContext,
        component: u32,
        parent: Option<u64>,
    ) -> Result<Arc<ContainedProcess>> {
        let step = begin_process(&context.writer, parent, component, &self.words, "", &context.credentials)?;
        Ok(Arc::new(ContainedProcess::new(
            context.writer.clone(),
            Caller { step, component },
            self.spec.name.clone(),
            self.spec.grants.clone(),
            self.secrets.clone(),
            context.credentials.clone(),
            context.approvals.clone(),
        )))
    }

    /// Builds the sandbox, and records what it holds.
    pub fn prepare(&self, context: &SessionContext, process: &ContainedProcess, stdio: Stdio) -> Result<Ready> {
        let placeholders = self.secrets.iter().map(|secret| (secret.name.clone(), secret.placeholder.clone()));
        let mut special = context.special.clone();
        special.read_only.extend_from_slice(&self.read_only);
        let mut launch = Launch::new(&self.spec, self.command.clone(), &special, placeholders)?;
        launch.plan.umask = self.umask;
        let ready = launch.prepare(stdio)?;
        let report = serde_json::to_vec(&ready.report)?;
        let call = Call { op: Op::Sandbox, target: &[][..], detail: &[][..], data: &report[..] };
        note(process, &call, &Answer::default())?;
        Ok(ready)
    }
}

/// Swaps the values of a process's own secrets for their placeholders, in all that it is given at its start.
fn put_in_placeholders(secrets: &[Secret], process: &mut ProcessSpec, command: &mut [OsString]) {
    let scrubber = Scrubber::new(secrets.iter().map(|secret| (secret.value.as_str(), secret.placeholder.as_str())));
    for word in command {
        *word = OsString::from_vec(scrubber.scrub(word.as_encoded_bytes()));
    }
    for text in process.grants.env.values_mut().chain(process.home_files.values_mut()) {
        *text = scrubber.scrub_text(text);
    }
}

/// Fails if a process would be given the value of any party's secret.
fn refuse_secret_values(spec: &Spec, process: &ProcessSpec, command: &[OsString]) -> Result<()> {
    let mut given: Vec<(&str, &[u8])> = command.iter().map(|word| ("command", word.as_encoded_bytes())).collect();
    given.extend(process.grants.env.values().map(|text| ("`env`", text.as_bytes())));
    given.extend(process.home_files.values().map(|text| ("`home_files`", text.as_bytes())));
    for (owner, grants) in spec.grants().into_iter().filter(|(owner, _)| *owner != process.name) {
        for secret in &grants.secrets {
            // A secret that cannot be read is reported when its owner is loaded.
            let Ok(value) = read_secret(&secret.source, &|name| std::env::var(name).ok()) else { continue };
            let scrubber = Scrubber::new([(value.as_str(), "")]);
            for (place, text) in &given {
                ensure!(
                    !scrubber.finds_any(text),
                    UserError::new(
                        format!(
                            "the value of the secret {} of `{owner}` is in the {place} of `{}`",
                            secret.name, process.name
                        ),
                        "take it out, or grant that process the secret too, so that it gets a placeholder"
                    )
                );
            }
        }
    }
    Ok(())
}

/// Runs a prepared sandbox once all that is recorded so far is durable, and holds it to its limits.
pub(crate) async fn run(
    process: &Arc<ContainedProcess>,
    ready: Ready,
    requests: Arc<impl NetworkHandler>,
    foreground: Option<Foreground<'_>>,
) -> Result<Ended<Answer>> {
    commit(&process.writer).await?;
    let mut events = EventRecorder::new(process.clone(), ready.reach.clone());
    let time = std::time::Duration::from_millis(process.grants.limits.time);
    let stop = async {
        let out_of_time = || format!("it ran for its limit of {}", humantime::format_duration(time));
        tokio::time::timeout(time, process.stopped())
            .await
            .unwrap_or_else(|_| Answer::error(Code::TimeLimit, out_of_time()))
    };
    let mut ended = ready.run(requests, move |event| events.record(event), foreground, stop).await?;
    // It may have ended by itself just as it reached a limit.
    ended.stop = ended.stop.or(process.stop_reason());
    for path in &ended.displaced {
        let call = Call { op: Op::Path, target: path.as_os_str().as_encoded_bytes(), detail: b"", data: b"" };
        note(process, &call, &Answer::incomplete(Code::Displaced, DISPLACED))?;
    }
    Ok(ended)
}

/// Ends a process's step, however it went.
pub(crate) fn finish(process: &ContainedProcess, ended: &Result<Ended<Answer>>) -> Result<()> {
    let answer = match ended {
        Ok(Ended { status, stop: Some(stop), .. }) => stop.clone().with_exit_status(*status),
        Ok(Ended { status, .. }) => exit_answer(*status),
        Err(error) => Answer::error(Code::NotStarted, format!("{error:#}")),
    };
    Ok(finish_masked(&process.writer, process.caller.step, answer, &process.scrubber())?)
}

/// Records a step of the host's own beneath the process.
fn note(process: &ContainedProcess, call: &Call<&[u8]>, answer: &Answer) -> Result<()> {
    let Caller { step: parent, component } = process.caller;
    let step = begin_masked(&process.writer, Some(parent), component, call, &process.scrubber())?;
    Ok(process.writer.finish(step, answer).map(drop)?)
}
