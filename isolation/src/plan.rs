//! What a sandbox holds. Nothing is inside unless its plan names it.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A sandbox, and the first program to run in it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// Made in this order, on an empty root that is read-only afterwards.
    pub mounts: Vec<Mount>,
    /// The sockets that are bound inside and handed out.
    pub listeners: Vec<Listener>,
    /// The program and its arguments. The program is looked for along the `PATH` in `environment`.
    pub command: Vec<OsString>,
    /// The whole environment.
    pub environment: Vec<(OsString, OsString)>,
    /// The folder in which the program starts.
    pub cwd: PathBuf,
    /// What is reported as it happens.
    pub watched: Watched,
}

/// Something at the path `at` in a sandbox. A missing `at` is created only in the sandbox's own memory, never in a folder
/// of the host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Mount {
    /// The host's file or folder whose real path is `source`, with the mounts beneath it.
    Bind { source: PathBuf, at: PathBuf, writable: bool },
    /// An empty, writable folder in memory.
    Memory { at: PathBuf },
    /// A read-only file.
    File { at: PathBuf, contents: Vec<u8> },
    /// A symbolic link.
    Link { at: PathBuf, target: PathBuf },
    /// Covers what is there with an empty, read-only file or folder.
    Hidden { at: PathBuf },
    /// The sandbox's own `/proc`.
    Proc,
    /// A `/dev` with only harmless devices, and terminals and shared memory of its own.
    Dev,
}

/// A socket of the sandbox that the host serves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Listener {
    /// A TCP listener.
    Tcp(SocketAddr),
    /// A UDP socket.
    Udp(SocketAddr),
    /// A Unix stream listener at this path.
    Unix(PathBuf),
}

/// Which of the optional events are reported. Attempts to connect always are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Watched {
    /// Programs that start and end.
    pub programs: bool,
    /// Attempts on paths.
    pub paths: bool,
}
