//! Offers a spec's components as the tools of an MCP server.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use verbatim_egress::placeholders::PLACEHOLDER_PREFIX;
use verbatim_format::{Home, UserError, Writer};

use super::recorder::MessageRecorder;
use super::{Link, Packet, Toolset};
use crate::approvals::{Approvals, Consent};
use crate::component::engine::Engine;
use crate::component::session::{Services, Session};
use crate::component::workload::Workload;
use crate::spec::Spec;
use crate::spec::policy::Policies;

pub(super) const COMMAND: [&str; 2] = ["verbatim", "serve"];

/// What `verbatim serve` was given. The components run in whichever process holds the session.
#[derive(Clone, Serialize, Deserialize)]
pub struct Offer {
    spec: PathBuf,
    consents: Vec<Consent>,
    policies: Policies,
    /// Clients hand a server its secrets this way.
    environment: HashMap<String, String>,
}

impl Offer {
    /// Takes the environment of this process with it.
    pub fn new(spec: &Path, consents: Vec<Consent>, policies: Policies) -> Result<Self> {
        let variables =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let environment = variables.filter(|(_, value)| !value.starts_with(PLACEHOLDER_PREFIX)).collect();
        Ok(Self { spec: std::path::absolute(spec)?, consents, policies, environment })
    }

    /// The command line that a journal shows for it, which is the same wherever the spec lies.
    pub(super) fn words(&self) -> Vec<String> {
        words(Some(&self.spec))
    }

    /// `journal` is where the record will be, if that is outside the home.
    pub(super) async fn load(&self, home: &Home, journal: Option<&Path>) -> Result<Arc<Workload>> {
        let offer = self.clone();
        let home = home.clone();
        let load = move || {
            let variable = |name: &str| offer.environment.get(name).cloned().or_else(|| std::env::var(name).ok());
            let mut spec = Spec::load(&offer.spec)?;
            offer.policies.admit(&mut spec, &offer.consents)?;
            spec.refuse_servers()?;
            Consent::check_all(&offer.consents, &spec)?;
            Workload::load_with(spec.without_harness(), &Engine::new(&home)?, &variable)
        };
        let workload = spawn_blocking(load).await??;
        ensure!(
            !workload.tools.is_empty(),
            UserError::new(format!("{} has no tool to serve", self.spec.display()), "add a [tools.NAME] table")
        );
        journal.map_or(Ok(()), |path| workload.check_journal_path(path))?;
        Ok(Arc::new(workload))
    }

    /// With a `recorder` the messages are recorded too, so that a replay of the client can be answered. Without one the
    /// journal holds only confined calls. Gives the number of requests that the recorder saw.
    pub(super) async fn serve(
        self,
        workload: Arc<Workload>,
        writer: Arc<Writer>,
        mut recorder: Option<MessageRecorder<'_>>,
        mut link: Link,
    ) -> Result<u64> {
        workload.warnings().into_iter().for_each(|warning| link.out.send(Packet::Warning(warning)));
        let approvals = Arc::new(Approvals::on_terminal(self.consents));
        let services = Services { approvals, ..Services::new(tokio::runtime::Handle::current()) };
        let interrupt = services.interrupt.clone();
        let _stop_on_failure = interrupt.clone().drop_guard();
        let session = spawn_blocking(move || Session::open(workload, writer, services)).await??;
        link.out.send(Packet::Welcome(false));

        let name = session.workload().name.clone();
        let tools = Toolset { name, session: Some(session), servers: Vec::new(), interrupt, meter: None };
        let status = tools.serve(recorder.as_mut(), &mut link).await?;
        let requests = recorder.map(|recorder| recorder.end(Some(status))).transpose()?;
        link.out.send(Packet::ServerEnded(status));
        Ok(requests.unwrap_or_default())
    }
}

/// The command line of a `verbatim serve`, with only the name of its spec.
pub(super) fn words(spec: Option<&Path>) -> Vec<String> {
    let name = spec.map(|spec| spec.file_name().unwrap_or_default().to_string_lossy().into());
    COMMAND.into_iter().map(String::from).chain(name).collect()
}
