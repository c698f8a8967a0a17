//! How `verbatim mcp` and `verbatim serve` find the `record` or `replay` that encloses them.
//!
//! A session listens on a socket named after its process, in a folder that only its user can enter.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use verbatim_format::UserError;

use super::{Hello, Link, Packet};
use crate::os::{self, LocalListener, LocalStream};
use crate::process::Backend;

/// Names the socket, for a process that has left its parents but kept its environment.
pub(crate) const SESSION_VARIABLE: &str = "VERBATIM_SESSION";

pub(crate) struct SessionSocket {
    listener: LocalListener,
    path: PathBuf,
}

fn socket_of(process: u32) -> PathBuf {
    os::socket_folder().join(process.to_string())
}

impl SessionSocket {
    pub fn open() -> Result<Self> {
        let folder = os::socket_folder();
        let path = socket_of(std::process::id());
        verbatim_format::os::create_private_folder(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        ensure!(
            os::is_private_folder(&folder),
            UserError::new(format!("{} is not this user's alone", folder.display()), "remove it")
        );
        // A process that had this number may have been killed.
        let _ = std::fs::remove_file(&path);
        let listener = LocalListener::bind(&path).with_context(|| format!("cannot listen at {}", path.display()))?;
        Ok(Self { listener, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Links go on in `tasks` until they end, or until `stop` is cancelled.
    pub async fn serve(self, backend: Arc<impl Backend>, tasks: TaskTracker, stop: CancellationToken) -> Infallible {
        loop {
            let Ok((stream, _)) = self.listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(20)).await;
                continue;
            };
            let backend = backend.clone();
            let mut link = Link::over(stream, stop.clone().cancelled_owned());
            tasks.spawn(async move {
                let Some(Packet::Hello(json)) = link.next().await else { return };
                let Ok(hello) = serde_json::from_slice::<Hello>(&json) else {
                    let cause = "an MCP server was started with another release of Verbatim";
                    backend.refused(cause);
                    return link.out.send(Packet::Refusal(cause.into()));
                };
                backend.secrets().add(hello.secrets.clone());
                backend.join(hello, link).await;
            });
        }
    }
}

impl Drop for SessionSocket {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

/// None if no session encloses this process.
pub(super) async fn join(hello: &Hello) -> Result<Option<Link>> {
    let Some(stream) = connect().await? else { return Ok(None) };
    let link = Link::over(stream, std::future::pending::<()>());
    link.out.send(Packet::Hello(serde_json::to_vec(hello)?));
    Ok(Some(link))
}

async fn connect() -> Result<Option<LocalStream>> {
    if os::is_private_folder(&os::socket_folder()) {
        for process in os::ancestors() {
            if let Ok(stream) = LocalStream::connect(socket_of(process)).await {
                return Ok(Some(stream));
            }
        }
    }
    let Some(path) = std::env::var_os(SESSION_VARIABLE).filter(|path| !path.is_empty()) else { return Ok(None) };
    // Going on alone could start a real server in the middle of a replay.
    let gone = || format!("the session that {SESSION_VARIABLE} names has ended; unset it to record alone");
    Ok(Some(LocalStream::connect(path).await.with_context(gone)?))
}
