//! A gateway on a port of this machine, with the files that its clients need.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_util::task::TaskTracker;
use verbatim_egress::credentials::KnownCredentials;

use super::{Gateway, ProviderSettings};
use crate::process::Backend;
use crate::process::proxy::Authority;

/// A gateway that is bound to a port on loopback. It needs no child process.
pub struct Listener {
    gateway: Gateway,
    socket: Arc<TcpListener>,
    address: SocketAddr,
    /// Holds the gateway's files, if it has any.
    folder: Option<Arc<TempDir>>,
}

impl Listener {
    /// It is a proxy too if the settings say to intercept. Its token is added to `secrets`.
    pub async fn bind(settings: Option<ProviderSettings>, secrets: &KnownCredentials) -> Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on 127.0.0.1")?;
        let address = socket.local_addr()?;
        let intercepts = settings.as_ref().is_some_and(|settings| settings.intercept);
        let authority = intercepts.then(Authority::new).transpose()?.map(Arc::new);
        let gateway = Gateway::at(address, settings, authority, secrets);
        let folder = intercepts.then(|| write(gateway.files())).transpose();
        let folder = folder.context("cannot write the session's certificate to a temporary folder")?;
        Ok(Self { gateway, socket: Arc::new(socket), address, folder: folder.map(Arc::new) })
    }

    /// The same port and authority for other callers. Their token is added to `secrets`. Serve one at a time.
    pub fn with_new_token(&self, secrets: &KnownCredentials) -> Self {
        let gateway = self.gateway.with_new_token(secrets);
        Self { gateway, socket: self.socket.clone(), address: self.address, folder: self.folder.clone() }
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The value of `Proxy-Authorization` that admits a caller.
    pub fn authorization(&self) -> String {
        self.gateway.authorization()
    }

    /// The variables that lead a command here.
    pub fn variables(&self) -> Vec<(String, String)> {
        self.gateway.variables(self.folder.as_deref().map_or("".as_ref(), TempDir::path))
    }

    /// Dropping this closes every connection. Calls that are under way go on in `tasks` until they notice.
    pub async fn serve(&self, backend: Arc<impl Backend>, tasks: TaskTracker) -> Infallible {
        self.gateway.clone().serve(&self.socket, backend, tasks).await
    }

    /// Serves until `work` is ready. Then it closes every connection, and waits for the calls to end.
    pub async fn serve_during<T>(&self, work: impl Future<Output = T>, backend: Arc<impl Backend>) -> T {
        let calls = TaskTracker::new();
        let value = tokio::select! {
            value = work => value,
            never = self.serve(backend, calls.clone()) => match never {},
        };
        calls.close();
        calls.wait().await;
        value
    }
}

fn write(files: Vec<(&str, String)>) -> std::io::Result<TempDir> {
    let folder = tempfile::Builder::new().prefix("verbatim-proxy-").tempdir()?;
    files.into_iter().try_for_each(|(name, contents)| std::fs::write(folder.path().join(name), contents))?;
    Ok(folder)
}
