//! How `verbatim mcp` and `verbatim serve` find the `record` or `replay` that encloses them.
//!
//! A session listens on a socket named after its process, in a folder that only its user can enter. Where that
//! folder cannot be had, it listens on an abstract socket. Any user can reach or take such a name, so both ends then
//! check who the other is.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use verbatim_format::UserError;

use super::{Hello, Link, Packet};
use crate::os::{self, LocalListener, LocalStream};
use crate::process::Backend;
use crate::process::contained::layout::TOOLS_SOCKET;

/// Names the socket, for a process that has left its parents but kept its environment.
pub(crate) const SESSION_VARIABLE: &str = "VERBATIM_SESSION";

/// Stands for the NUL that starts an abstract address, which a variable cannot hold.
const ABSTRACT_PREFIX: char = '@';

/// A socket's path, or its abstract name behind [`ABSTRACT_PREFIX`].
struct Address(String);

impl Address {
    fn in_folder(folder: &Path, process: u32) -> Self {
        Self(format!("{}/{process}", folder.display()))
    }

    fn without_folder(process: u32) -> Self {
        Self(format!("{ABSTRACT_PREFIX}{}", os::abstract_socket_name(process)))
    }

    fn is_abstract(&self) -> bool {
        self.0.starts_with(ABSTRACT_PREFIX)
    }

    fn path(&self) -> PathBuf {
        self.0.strip_prefix(ABSTRACT_PREFIX).map_or(self.0.clone(), |name| format!("\0{name}")).into()
    }

    fn admits(&self, peer: &LocalStream) -> bool {
        !self.is_abstract() || os::is_same_user(peer)
    }

    async fn connect(&self) -> io::Result<LocalStream> {
        let stream = LocalStream::connect(self.path()).await?;
        if self.admits(&stream) { Ok(stream) } else { Err(ErrorKind::PermissionDenied.into()) }
    }
}

pub(crate) struct SessionSocket {
    listener: LocalListener,
    address: Address,
}

impl SessionSocket {
    pub fn open() -> Result<Self> {
        Self::open_near(&os::socket_folder())
    }

    fn open_near(folder: &Path) -> Result<Self> {
        Self::open_in(folder).or_else(|error| Self::bind(Address::without_folder(std::process::id())).or(Err(error)))
    }

    fn open_in(folder: &Path) -> Result<Self> {
        verbatim_format::os::create_private_folder(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        ensure!(
            os::is_private_folder(folder),
            UserError::new(format!("{} is not this user's alone", folder.display()), "remove it")
        );
        let address = Address::in_folder(folder, std::process::id());
        // A process that had this number may have been killed.
        let _ = std::fs::remove_file(address.path());
        Self::bind(address)
    }

    fn bind(address: Address) -> Result<Self> {
        let listener =
            LocalListener::bind(address.path()).with_context(|| format!("cannot listen at {}", address.0))?;
        Ok(Self { listener, address })
    }

    /// The value of [`SESSION_VARIABLE`].
    pub fn address(&self) -> &str {
        &self.address.0
    }

    /// Links go on in `tasks` until they end, or until `stop` is cancelled.
    pub async fn serve(self, backend: Arc<impl Backend>, tasks: TaskTracker, stop: CancellationToken) -> Infallible {
        loop {
            let Ok((stream, _)) = self.listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(20)).await;
                continue;
            };
            if !self.address.admits(&stream) {
                continue;
            }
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
        if !self.address.is_abstract() {
            let _ = std::fs::remove_file(self.address.path());
        }
    }
}

/// A connection to the session that encloses this process.
pub struct Enclosing {
    stream: LocalStream,
    is_contained: bool,
}

impl Enclosing {
    /// None if no session encloses this process.
    pub async fn find() -> Result<Option<Self>> {
        if let Some(stream) = connect_to_first(&os::socket_folder(), os::ancestors()).await? {
            return Ok(Some(Self { stream, is_contained: false }));
        }
        let named = std::env::var_os(SESSION_VARIABLE).filter(|address| !address.is_empty());
        let Some(address) = named.or_else(|| Path::new(TOOLS_SOCKET).exists().then(|| TOOLS_SOCKET.into())) else {
            return Ok(None);
        };
        let is_contained = address == TOOLS_SOCKET;
        // Going on alone could start a real server in the middle of a replay.
        let gone = || match is_contained {
            true => "this sandbox is offered no tools".into(),
            false => format!("the session that {SESSION_VARIABLE} names has ended; unset it to record alone"),
        };
        let stream = Address(address.to_string_lossy().into()).connect().await.with_context(gone)?;
        Ok(Some(Self { stream, is_contained }))
    }

    /// Whether this process is in a sandbox, whose session offers only the tools of its own spec.
    pub fn is_contained(&self) -> bool {
        self.is_contained
    }

    pub(super) fn join(self, hello: &Hello) -> Result<Link> {
        let hello = if self.is_contained { &Hello::of_words(hello.words.clone()) } else { hello };
        let link = Link::over(self.stream, std::future::pending::<()>());
        link.out.send(Packet::Hello(serde_json::to_vec(hello)?));
        Ok(link)
    }
}

/// Connects to the first of these processes that holds a session.
async fn connect_to_first(folder: &Path, processes: impl Iterator<Item = u32>) -> Result<Option<LocalStream>> {
    let has_folder = os::is_private_folder(folder);
    for process in processes {
        let in_folder = has_folder.then(|| Address::in_folder(folder, process));
        for address in in_folder.into_iter().chain([Address::without_folder(process)]) {
            match address.connect().await {
                Ok(stream) => return Ok(Some(stream)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    bail!("the enclosing session takes no more connections")
                }
                Err(_) => {}
            }
        }
    }
    Ok(None)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_session_is_found_by_its_process_or_its_variable_when_no_folder_can_be_made() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let folder = file.path().join("sockets");
        let find = || connect_to_first(&folder, [std::process::id()].into_iter());
        assert!(find().await.unwrap().is_none());

        let socket = SessionSocket::open_near(&folder).unwrap();
        assert!(find().await.unwrap().is_some());
        Address(socket.address().into()).connect().await.unwrap();
        assert!(socket.address.admits(&socket.listener.accept().await.unwrap().0));
    }
}
