//! What happens in a sandbox. Texts are read from the caller's memory, which a racing thread can change.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

/// Counts the programs of one sandbox from 1.
pub type ProgramId = u64;

/// Something that a process in the sandbox did. `program` is None while programs are not watched.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Event {
    /// A program was started from the folder `cwd` by `parent`. `arguments` leaves out the program's own name.
    ///
    /// `parent` may have ended already. With `is_partial`, the arguments were too long or something could not be read:
    /// then `arguments` is a beginning, and `path` or `cwd` may be empty.
    Started {
        id: ProgramId,
        parent: Option<ProgramId>,
        path: PathBuf,
        arguments: Vec<OsString>,
        cwd: PathBuf,
        is_partial: bool,
    },
    /// A program ended, with its exit status as a shell gives it if that is known. One that replaced itself by an exec
    /// ends with its successor.
    Ended { id: ProgramId, status: Option<u8> },
    /// A program tried to reach an address at which nothing in the sandbox listened.
    Connect { program: Option<ProgramId>, address: SocketAddr, is_datagram: bool },
    /// A program named a path in the system call `call`. It is made absolute and freed of `..`, with no link followed.
    Path { program: Option<ProgramId>, path: PathBuf, call: &'static str, is_change: bool },
}
