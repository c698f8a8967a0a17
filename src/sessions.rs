//! Arguments and steps that the commands which run components share.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish};
use verbatim_egress::net::Client;
use verbatim_format::text::{count, inert_line};
use verbatim_format::{Answer, EndReason, ErrorKind, Home, Opening, UserError};
use verbatim_recorder::approvals::{Approvals, Consent};
use verbatim_recorder::component::confined_opening;
use verbatim_recorder::component::handler::Stop;
use verbatim_recorder::component::live::stores::Stores;
use verbatim_recorder::component::session::User;
use verbatim_recorder::os::Signals;
use verbatim_recorder::registry::{self, Pulled, Reference};
use verbatim_recorder::{Engine, Services, Session, Spec, Workload};

use crate::exit::Exit;
use crate::policy::PolicyArguments;
use crate::{error, output};

#[derive(clap::Args, Default)]
pub struct SessionArguments {
    /// Write the journal here, and not in Verbatim's home
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Say yes beforehand at a gate: load, call, write, http or all, for every component or for one. May be repeated
    #[arg(long = "approve", value_name = "[COMPONENT:]GATE")]
    pub consents: Vec<Consent>,
    /// First copy into this spec's stores the keys that they lack, from those of the spec that is or was at this path
    #[arg(long, value_name = "OLD_SPEC")]
    pub stores_from: Option<PathBuf>,
    #[command(flatten)]
    pub policy: PolicyArguments,
}

/// Makes an engine that shows a spinner while it compiles a component, which can take many seconds.
pub fn engine(home: &Home) -> Result<Engine> {
    Ok(Engine::new(home)?.on_compile(Box::new(|name| {
        let message = format!("Compiling {}; next time it comes from the cache", inert_line(name));
        let spinner = ProgressBar::new_spinner().with_message(message).with_finish(ProgressFinish::AndClear);
        spinner.enable_steady_tick(Duration::from_millis(100));
        Box::new(spinner)
    })))
}

/// Gives a component from the home or its registry, and shows the progress of a pull.
pub fn pull(home: &Home, reference: &Reference) -> Result<Pulled> {
    let progress = output::transfer_progress("Pulling a component");
    registry::pull(home, reference, &|done, size| {
        progress.set_length(size);
        progress.set_position(done);
    })
}

/// Pulls the components that the home has never had. Loading the spec would pull them too, but show no progress.
pub fn pull_new(home: &Home, spec: &Spec) -> Result<()> {
    let mut new = spec.references().filter(|reference| !registry::was_pulled(home, reference));
    new.try_for_each(|reference| pull(home, reference).map(drop))
}

/// A session that is ready to be recorded.
pub struct PreparedSession<'a> {
    home: Home,
    arguments: &'a SessionArguments,
    pub workload: Arc<Workload>,
    pub opening: Opening,
    pub client: Client,
}

impl SessionArguments {
    /// Loads the components of a spec and prints its warnings. Nothing is recorded yet.
    pub fn prepare(&self, spec: Spec) -> Result<PreparedSession<'_>> {
        if spec.harness.is_some() {
            spec.refuse_servers()?;
        }
        let home = Home::from_environment()?;
        pull_new(&home, &spec)?;
        let workload = Workload::load(spec, &engine(&home)?)?;
        self.output.iter().try_for_each(|path| workload.check_journal_path(path))?;
        workload.warnings().iter().for_each(|warning| output::note(format!("warning: {}", inert_line(warning))));
        let mut opening = confined_opening(&workload.name);
        opening.settings.extend(workload.stores.settings());
        Ok(PreparedSession { home, arguments: self, workload: workload.into(), opening, client: Client::default() })
    }

    /// Loads a spec, admits it, checks each `--approve` against it, and copies any stores that were asked for.
    pub fn load_spec(&self, path: &Path) -> Result<Spec> {
        let mut spec = Spec::load(path)?;
        self.policy.admit(&mut spec, &self.consents)?;
        Consent::check_all(&self.consents, &spec)?;
        if let Some(old_spec) = &self.stores_from {
            let copied = Stores::of(&spec, &Home::from_environment()?).copy_from(old_spec)?;
            output::note(format!("verbatim: copied {} into this spec's stores", count(copied.added, "key")));
            if copied.kept > 0 {
                output::note(format!(
                    "warning: this spec keeps its own, different value for {}",
                    count(copied.kept, "key")
                ));
            }
        }
        Ok(spec)
    }
}

impl PreparedSession<'_> {
    /// Records `work`, and returns the journal's path with the answer. The journal is sealed however the work ends.
    pub fn record(
        self,
        user: Arc<dyn User>,
        work: impl FnOnce(&Session) -> Result<Answer>,
    ) -> Result<(PathBuf, Answer)> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let approvals = Arc::new(Approvals::on_terminal(self.arguments.consents.clone()));
        let services =
            Services { user, approvals, client: self.client.into(), ..Services::new(runtime.handle().clone()) };
        let mut signals = Signals::catch()?;
        let interrupt = services.interrupt.clone();
        runtime.spawn(async move {
            signals.next().await;
            interrupt.cancel();
            // A second signal means that the user does not want to wait for the seal.
            std::process::exit(signals.next().await.into());
        });

        let recording = self.home.record(self.arguments.output.as_deref(), self.opening)?;
        let answer =
            Session::open(self.workload, recording.writer.clone(), services).and_then(|session| work(&session));
        let sealed = recording.seal(match &answer {
            Ok(answer) if answer.is_ok() => EndReason::Completed,
            Ok(answer) if Stop::of(answer) == Some(Stop::Interrupted) => EndReason::Interrupted,
            _ => EndReason::Failed,
        });
        runtime.shutdown_background();
        let answer = answer.inspect_err(|_| sealed.iter().for_each(|_| note_journal(&recording.path)))?;
        sealed?;
        Ok((recording.path, answer))
    }
}

/// Reports the failure of a session, if it failed, and says where its journal is.
pub fn report_end(journal: &Path, answer: &Answer) -> Exit {
    let exit = if answer.is_ok() {
        Exit::Yes
    } else {
        error::report(&UserError::plain(answer.text()).of_kind(ErrorKind::Failed).into())
    };
    note_journal(journal);
    exit
}

/// Says where a session was recorded.
pub fn note_journal(path: &Path) {
    output::note(format!("verbatim: recorded in {}", inert_line(&path.to_string_lossy())));
}
