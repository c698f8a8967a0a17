//! The ports that are bound in a sandbox.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::os::fd::BorrowedFd;
use std::sync::Mutex;

use rustix::fs::{Mode, OFlags, openat};

/// The state of a listening socket in the kernel's tables.
const LISTENING: &str = "0A";

/// The kernel's tables of a sandbox's sockets, which show what is bound whenever they are read.
#[derive(Debug)]
pub struct PortTable {
    streams: Mutex<Vec<File>>,
    datagrams: Mutex<Vec<File>>,
}

impl PortTable {
    /// A machine without IPv6 has no tables for it.
    pub(crate) fn open(process: BorrowedFd) -> Self {
        let open = |name| openat(process, name, OFlags::CLOEXEC, Mode::empty()).ok().map(File::from);
        let tables = |names: [&'static str; 2]| Mutex::new(names.into_iter().filter_map(open).collect());
        Self { streams: tables(["net/tcp", "net/tcp6"]), datagrams: tables(["net/udp", "net/udp6"]) }
    }

    /// Whether something in the sandbox takes connections, or datagrams, at this port.
    pub fn is_bound(&self, port: u16, is_datagram: bool) -> bool {
        let tables = if is_datagram { &self.datagrams } else { &self.streams }.lock().unwrap();
        tables.iter().any(|table| lists(table, port, is_datagram).unwrap_or(false))
    }
}

fn lists(mut table: &File, port: u16, is_datagram: bool) -> io::Result<bool> {
    table.rewind()?;
    let ending = format!(":{port:04X}");
    for line in BufReader::new(table).lines().skip(1) {
        let line = line?;
        let fields: Vec<_> = line.split_whitespace().collect();
        let [_, local, _, state, ..] = fields[..] else { continue };
        // Listeners come first.
        if !is_datagram && state != LISTENING {
            break;
        }
        if local.ends_with(&ending) {
            return Ok(true);
        }
    }
    Ok(false)
}
