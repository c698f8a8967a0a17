use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use verbatim_format::Home;
use verbatim_format::text::inert_line;
use verbatim_isolation::Error;
use verbatim_recorder::process::contained::{self, Remedy};
use verbatim_recorder::{Spec, Workload};

use crate::exit::Exit;
use crate::policy::PolicyArguments;
use crate::{output, sessions};

/// Say whether this machine can contain a process, and check a spec without running it
#[derive(clap::Args)]
#[command(after_help = "Example: verbatim doctor verbatim.toml")]
pub struct Arguments {
    /// Also check this spec: its folders, programs, components and secrets
    spec: Option<PathBuf>,
    #[command(flatten)]
    policy: PolicyArguments,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    can_contain: bool,
    /// Why it cannot.
    cause: Option<String>,
    remedies: Vec<Remedy>,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let (cause, remedies) = match verbatim_isolation::probe() {
        Ok(()) => (None, Vec::new()),
        Err(Error::Unavailable { obstacle, cause }) => (Some(cause), contained::remedies(obstacle)),
        Err(other) => return Err(other.into()),
    };
    let report = Report { can_contain: cause.is_none(), cause, remedies };
    if arguments.json {
        output::print_json(&report)?;
    } else if let Some(cause) = &report.cause {
        output::print(format!("This machine cannot contain a process: {cause}."))?;
        output::print(format!("Take the step for your machine.\n{}", contained::describe(&report.remedies)))?;
    } else {
        output::print("This machine can contain a process.")?;
    }
    let mut needs_sandbox = true;
    if let Some(path) = &arguments.spec {
        needs_sandbox = check_spec(path, &arguments.policy)?;
        output::note(format!("Nothing is wrong with {}.", inert_line(&path.to_string_lossy())));
    }
    Ok(if report.can_contain || !needs_sandbox { Exit::Yes } else { Exit::No })
}

/// Makes the checks that a session makes before it starts. Returns whether the spec has a process to contain.
fn check_spec(path: &Path, policy: &PolicyArguments) -> Result<bool> {
    let home = Home::from_environment()?;
    let mut spec = Spec::load(path)?;
    policy.admit(&mut spec, &[])?;
    contained::check(&home, &spec)?;
    let has_process = spec.process.is_some() || !spec.servers.is_empty();
    spec.servers.clear();
    sessions::pull_new(&home, &spec)?;
    let workload = Workload::load(spec, &sessions::engine(&home)?)?;
    workload.warnings().iter().for_each(|warning| output::note_labelled("warning", warning));
    Ok(has_process)
}
