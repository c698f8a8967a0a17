//! Runs a replayed command over the machine as it is now, with no network, and throws its file changes away.

mod files;
mod network;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use verbatim_format::{Grants, Home, UserError};
use verbatim_isolation::{Event, Listener, Mount, Plan};

use self::files::Files;
use super::contained::explain;
use super::contained::launch::{Foreground, Ready};
use super::contained::network::{Network, NetworkHandler};
use super::contained::terminal::Console;
use super::gateway::{Gateway, ProviderSettings};
use super::{Backend, CommandLine, placeholders, serve_during};
use crate::mcp::{SESSION_VARIABLE, SessionSocket};
use crate::os::Signals;

pub use self::files::{ChangeKind, ChangedFile};

/// Every port is free in a new network. This one is above those that the kernel hands out.
const GATEWAY: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 61_873));
/// Where the command finds the files of a gateway that intercepts.
const GATEWAY_FILES: &str = "/run/verbatim";
const SIGNING_KEY_VARIABLES: [&str; 2] = ["VERBATIM_KEY", "VERBATIM_KEY_FILE"];
const WITHOUT_SANDBOX: &str = "pass --no-sandbox to let the command change files and use the network for real";

/// How a replayed command is kept from the machine.
pub struct Sandbox {
    /// The home that the command must neither read nor change.
    pub home: Home,
    /// The files and folders whose changes are kept. They need not exist.
    pub writable: Vec<PathBuf>,
}

/// How a journal was made, which decides where a command gets its answers.
#[derive(Clone, Copy)]
pub enum Recording<'a> {
    /// The command gets them through a gateway, which may be its proxy.
    Observed,
    /// The command gets them through a gateway or at their real URLs. The grants name the cassette's hosts.
    Cassette(&'a Grants),
    /// The command gets them at their real URLs. The grants are those of the recorded process.
    Contained(&'a Grants),
}

/// What became of a command in a sandbox.
pub struct Outcome {
    /// Its exit status, as a shell gives it.
    pub status: u8,
    /// What it changed, in the order of the paths.
    pub changes: Vec<ChangedFile>,
}

impl Sandbox {
    /// Runs a command against a back end. Each variable that `keys` names is set to a placeholder.
    pub async fn run<B: Backend + NetworkHandler>(
        &self,
        line: &CommandLine,
        settings: Option<ProviderSettings>,
        keys: &[String],
        recording: Recording<'_>,
        backend: Arc<B>,
    ) -> Result<Outcome> {
        verbatim_isolation::probe().map_err(|error| name_the_flag(explain(error)))?;
        let mut signals = Signals::catch()?;
        let socket = SessionSocket::open()?;
        let is_contained = matches!(recording, Recording::Contained(_));
        let network = match recording {
            Recording::Observed => Network::new(&Grants::default())?,
            Recording::Cassette(grants) | Recording::Contained(grants) => Network::new(grants)?,
        };
        let authority = settings.as_ref().filter(|settings| settings.intercept).map(|_| network.authority.clone());
        let gateway = Gateway::at(GATEWAY, settings, authority, backend.secrets());
        let files = Files::new(self)?;

        let mut environment: BTreeMap<OsString, OsString> = std::env::vars_os().collect();
        environment.retain(|name, _| !SIGNING_KEY_VARIABLES.iter().any(|variable| name == variable));
        let mut mounts = files.mounts();
        mounts.extend(network::join(&network, recording, &mut environment));
        let (session, session_mounts) = files.pass_in(&socket, is_contained)?;
        mounts.extend(session_mounts);
        let mut variables = placeholders(keys);
        variables.push((SESSION_VARIABLE.into(), session.into()));
        if !is_contained {
            let folder = Path::new(GATEWAY_FILES);
            variables.extend(gateway.variables(folder));
            for (name, contents) in gateway.files() {
                mounts.push(Mount::File { at: folder.join(name), contents: contents.into() });
            }
        }
        environment.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
        let plan = Plan {
            mounts,
            listeners: network.listeners().into_iter().chain([Listener::Tcp(GATEWAY)]).collect(),
            command: line.0.clone(),
            environment: environment.into_iter().collect(),
            cwd: files.cwd.clone(),
            ..Plan::default()
        };

        let (console, stdio) = Console::open().context("cannot connect the command to the standard streams")?;
        let (ready, listener) = Ready::of_plan(plan, network, stdio).map_err(name_the_flag)?;
        let listener = std::net::TcpListener::from(listener);
        listener.set_nonblocking(true)?;
        let handler = backend.clone();
        let on_event = move |event| {
            if let Event::Connect { address, is_datagram, .. } = event {
                let attempt = format!("{} connect {address}", if is_datagram { "udp" } else { "tcp" });
                handler.refused_connection(&attempt, "nothing in the sandbox listens there");
            }
        };
        let foreground = Foreground { console: &console, signals: &mut signals };
        let running = ready.run(backend.clone(), on_event, Some(foreground), std::future::pending::<()>());
        let listener = TcpListener::from_std(listener)?;
        let gateway = |calls| gateway.serve(&listener, backend.clone(), calls);
        let ended = serve_during(running, gateway, socket, backend.clone()).await;
        console.close();
        Ok(Outcome { status: ended?.status, changes: files.finish()? })
    }
}

/// Adds the way to do without a sandbox to the failure to build one.
fn name_the_flag(error: anyhow::Error) -> anyhow::Error {
    match error.downcast::<UserError>() {
        Ok(UserError { cause, next_step: Some(step), .. }) => {
            UserError::new(cause, format!("{WITHOUT_SANDBOX}, or {step}"))
        }
        Ok(other) => UserError::new(other.cause, WITHOUT_SANDBOX),
        Err(other) => UserError::new(format!("nothing was run: {other:#}"), WITHOUT_SANDBOX),
    }
    .into()
}
