//! What a sandbox holds. Nothing is inside unless its plan names it.

use std::ffi::OsString;
use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The folder in an overlay's `scratch` that takes its writes.
pub(crate) const UPPER: &str = "upper";
/// The folder in an overlay's `scratch` that the kernel works in.
pub(crate) const WORK: &str = "work";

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
    #[serde(with = "path_bytes")]
    pub cwd: PathBuf,
    /// The program's umask. Without it the program has the caller's.
    pub umask: Option<u32>,
    /// What is reported as it happens.
    pub watched: Watched,
    /// The user id that a caller whose own is 0 has inside. It is the same user to the host's files.
    ///
    /// Without it such a caller's programs cannot nest a sandbox: to map user 0 takes a capability.
    pub uid_for_root: Option<u32>,
    /// The walls that a test has switched off.
    #[cfg(feature = "weakened")]
    pub weakened: Weakened,
}

impl Plan {
    #[cfg(feature = "weakened")]
    pub(crate) fn weakened(&self) -> Weakened {
        self.weakened
    }

    #[cfg(not(feature = "weakened"))]
    pub(crate) fn weakened(&self) -> Weakened {
        Weakened::default()
    }
}

/// Something at the path `at` in a sandbox. A missing `at` is created only in the sandbox's own memory, never in a
/// folder of the host.
///
/// Where `at` lies beneath a `Bind`, no program can delete or rename it, or a folder on the way to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Mount {
    /// The host's file or folder whose real path is `source`, with the mounts beneath it. Neither path may lead through
    /// a symbolic link.
    Bind {
        #[serde(with = "path_bytes")]
        source: PathBuf,
        #[serde(with = "path_bytes")]
        at: PathBuf,
        writable: bool,
    },
    /// The host's file at this same path, read-only. If the host no longer has it, `at` is left as it is.
    OptionalFile {
        #[serde(with = "path_bytes")]
        at: PathBuf,
    },
    /// The host's folder `source`, which must have no mount beneath it. Writes go to `upper` in the host's folder
    /// `scratch`, which also holds `work`. If `is_optional` and the kernel refuses the overlay, `at` is left as it is.
    Overlay {
        #[serde(with = "path_bytes")]
        source: PathBuf,
        #[serde(with = "path_bytes")]
        at: PathBuf,
        #[serde(with = "path_bytes")]
        scratch: PathBuf,
        is_optional: bool,
    },
    /// An empty, writable folder in memory, which holds at most a quarter of the machine's memory.
    Memory {
        #[serde(with = "path_bytes")]
        at: PathBuf,
    },
    /// A new file, which is writable only in a `Memory` folder. Over a file or a symbolic link, it is a read-only
    /// cover.
    File {
        #[serde(with = "path_bytes")]
        at: PathBuf,
        #[serde(with = "serde_bytes")]
        contents: Vec<u8>,
    },
    /// A symbolic link.
    Link {
        #[serde(with = "path_bytes")]
        at: PathBuf,
        #[serde(with = "path_bytes")]
        target: PathBuf,
    },
    /// Covers what is there, if anything, with an empty, read-only file or folder. A symbolic link is itself covered.
    Hidden {
        #[serde(with = "path_bytes")]
        at: PathBuf,
    },
    /// The sandbox's own `/proc`. It is read-only if the caller is the machine's root, who owns the kernel's settings.
    /// With [`Plan::uid_for_root`] it is then writable, and all in it but the processes' folders is bound read-only.
    Proc,
    /// A `/dev` with only harmless devices, and terminals and shared memory of its own. The controlling terminal, if
    /// there is one, is bound at `/dev/console`, so that it has a name.
    Dev,
}

impl Mount {
    pub(crate) fn place(&self) -> &Path {
        match self {
            Self::Bind { at, .. }
            | Self::OptionalFile { at }
            | Self::Overlay { at, .. }
            | Self::Memory { at }
            | Self::File { at, .. }
            | Self::Link { at, .. }
            | Self::Hidden { at } => at,
            Self::Proc => "/proc".as_ref(),
            Self::Dev => "/dev".as_ref(),
        }
    }
}

/// A socket of the sandbox that the host serves. Every IP address is local there, so any can be bound.
///
/// `[::]` also takes IPv4, with mapped addresses, unless an IPv4 listener has its port. On a machine without IPv6 such
/// a listener is bound at `0.0.0.0`, and any other IPv6 listener at a spare port of `127.0.0.1`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Listener {
    /// A TCP listener.
    Tcp(SocketAddr),
    /// A UDP socket.
    Udp(SocketAddr),
    /// A Unix stream listener at this path, which must be in the sandbox's own memory.
    Unix(#[serde(with = "path_bytes")] PathBuf),
}

impl fmt::Display for Listener {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(address) => write!(formatter, "tcp {address}"),
            Self::Udp(address) => write!(formatter, "udp {address}"),
            Self::Unix(path) => path.display().fmt(formatter),
        }
    }
}

/// Which of the optional events are reported. Attempts to connect always are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Watched {
    /// Programs that start and end.
    pub programs: bool,
    /// Attempts on paths.
    pub paths: bool,
}

/// Walls that are switched off, so that a test can show that their absence is noticed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Weakened {
    /// The sandbox shares the host's network.
    pub network: bool,
    /// The sandbox shares the host's process ids and `/proc`.
    pub processes: bool,
    /// The first program keeps its capabilities in the sandbox.
    pub capabilities: bool,
    /// No seccomp filter is installed, and so no event is reported.
    pub filter: bool,
}

/// Serde refuses a path that is not UTF-8, so paths travel as bytes.
mod path_bytes {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    use serde::{Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(path.as_os_str().as_bytes())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        serde_bytes::deserialize(deserializer).map(|bytes| OsString::from_vec(bytes).into())
    }
}
