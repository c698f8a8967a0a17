//! The part of `record` that runs a command in a sandbox.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish};
use verbatim_format::Home;
use verbatim_format::text::{count, inert_line};
use verbatim_recorder::Spec;
use verbatim_recorder::approvals::Consent;
use verbatim_recorder::process::block_on;
use verbatim_recorder::process::contained::{ContainedOutcome, ContainedSession, ScanProgress};
use verbatim_recorder::spec::preset;

use crate::policy::PolicyArguments;
use crate::{output, sessions};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "In a sandbox")]
pub struct Arguments {
    /// Contain the command under the grants in this spec's [process] table
    #[arg(long, group = "grants", value_name = "SPEC")]
    spec: Option<PathBuf>,
    /// Contain the command under the grants that come with Verbatim for this agent, in the current folder
    #[arg(long, group = "grants", value_name = "AGENT", value_parser = preset::NAMES.to_vec())]
    preset: Option<String>,
    /// Say yes beforehand at a gate: load, call, write, http or all, for every party or for one. May be repeated
    #[arg(long = "approve", requires = "grants", value_name = "[PARTY:]GATE")]
    consents: Vec<Consent>,
}

impl Arguments {
    /// The spec that is named, or the preset's. None if the command is only to be observed.
    pub fn spec(&self, command: &[OsString]) -> Result<Option<Spec>> {
        let of_preset = |name: &String| {
            preset::load(name, &std::env::current_dir().context("cannot find the current folder")?, command)
        };
        self.spec.as_deref().map(Spec::load).or(self.preset.as_ref().map(of_preset)).transpose()
    }

    /// Records a command in a sandbox, and returns its exit status.
    pub fn record(
        self,
        mut spec: Spec,
        command: &[OsString],
        path: Option<&Path>,
        policy: &PolicyArguments,
    ) -> Result<u8> {
        Consent::check_all(&self.consents, &spec)?;
        policy.admit(&mut spec, &self.consents)?;
        let home = Home::from_environment()?;
        sessions::pull_new(&home, &spec)?;
        let session = ContainedSession::load(&home, spec, command, path)?;
        let outcome = block_on(session.record(self.consents, scan_progress()))??;
        report(&outcome);
        if outcome.ended.was_interrupted {
            verbatim_recorder::os::end_by_interrupt();
        }
        Ok(outcome.ended.status)
    }
}

/// Counts the paths of a first scan that takes long enough to wonder about. It is drawn only on a terminal.
pub fn scan_progress() -> ScanProgress {
    let began = Instant::now();
    let line = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    Box::new(move |paths| {
        if began.elapsed() > Duration::from_millis(500) {
            line.set_message(format!("Taking a snapshot: {paths} paths"));
        }
    })
}

pub fn report(ContainedOutcome { path, ended, requests, snapshot_failure }: &ContainedOutcome) {
    let shown = |path: &Path| inert_line(&path.to_string_lossy()).into_owned();
    if let Some(stop) = &ended.stop {
        output::note_labelled("error", format!("the command was stopped: {}", stop.text()));
    }
    if let Some(error) = snapshot_failure {
        output::note_labelled("warning", format!("the session's last changes are not on the record: {error:#}"));
    }
    for path in &ended.displaced {
        output::note(format!(
            "warning: {} was replaced or moved during the session. Unless you did that, look at it before you use it.",
            shown(path)
        ));
    }
    for path in &ended.disarmed {
        output::note(format!("warning: a new file would have changed what git runs, and is now {}", shown(path)));
    }
    let calls = [count(requests.model, "model call"), count(requests.http, "other request")].join(" and ");
    output::note(format!("verbatim: recorded {calls} in {}", shown(path)));
    if requests.refused > 0 {
        let refused = count(requests.refused, "request");
        output::note(format!("verbatim: refused {refused}, counting repeats; `verbatim audit last` says why"));
    }
}
