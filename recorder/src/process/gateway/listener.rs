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
    socket: TcpListener,
    address: SocketAddr,
    /// Holds the gateway's files, if it has any.
    folder: Option<TempDir>,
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
        Ok(Self { gateway, socket, address, folder })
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
        self.gateway.variables(self.folder.as_ref().map_or("".as_ref(), TempDir::path))
    }

    /// Dropping this closes every connection. Calls that are under way go on in `tasks` until they notice.
    pub async fn serve(self, backend: Arc<impl Backend>, tasks: TaskTracker) -> Infallible {
        let _folder = self.folder;
        self.gateway.serve(self.socket, backend, tasks).await
    }
}

fn write(files: Vec<(&str, String)>) -> std::io::Result<TempDir> {
    let folder = tempfile::Builder::new().prefix("verbatim-proxy-").tempdir()?;
    files.into_iter().try_for_each(|(name, contents)| std::fs::write(folder.path().join(name), contents))?;
    Ok(folder)
}
