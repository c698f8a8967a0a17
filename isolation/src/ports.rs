//! The addresses at which something listens in a sandbox.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::BorrowedFd;

use rustix::fs::{Mode, OFlags, openat};

use crate::plan::Listener;

/// The state of a listening socket in the kernel's tables.
const LISTENING: &str = "0A";

/// The kernel's tables of a sandbox's sockets, which show what is bound whenever they are read.
#[derive(Debug, Default)]
pub(crate) struct PortTable {
    /// The host's own listeners. They take most connections, and need no reading of a table.
    planned: Vec<Listener>,
    streams: Vec<File>,
    datagrams: Vec<File>,
}

impl PortTable {
    /// A machine without IPv6 has no tables for it.
    pub(crate) fn open(process: BorrowedFd, planned: &[Listener]) -> Self {
        let open = |name| openat(process, name, OFlags::CLOEXEC, Mode::empty()).ok().map(File::from);
        let tables = |names: [&'static str; 2]| names.into_iter().filter_map(open).collect();
        Self {
            planned: planned.into(),
            streams: tables(["net/tcp", "net/tcp6"]),
            datagrams: tables(["net/udp", "net/udp6"]),
        }
    }

    /// Whether something in the sandbox takes connections, or datagrams, at this address.
    pub(crate) fn is_bound(&mut self, dialled: SocketAddr, is_datagram: bool) -> bool {
        let is_planned = self.planned.iter().any(|listener| match (listener, is_datagram) {
            (Listener::Tcp(bound), false) | (Listener::Udp(bound), true) => catches(*bound, dialled),
            _ => false,
        });
        let tables = if is_datagram { &self.datagrams } else { &self.streams };
        is_planned || tables.iter().any(|table| lists(table, dialled, is_datagram).unwrap_or(false))
    }
}

/// Where the kernel sends a connection to this address.
pub fn as_dialled(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        address => address,
    }
}

/// Whether a socket at `bound` gets what is sent to `dialled`.
fn catches(bound: SocketAddr, dialled: SocketAddr) -> bool {
    let address = bound.ip().to_canonical();
    bound.port() == dialled.port() && (address.is_unspecified() || address == as_dialled(dialled.ip()))
}

fn lists(mut table: &File, dialled: SocketAddr, is_datagram: bool) -> io::Result<bool> {
    table.rewind()?;
    for line in BufReader::new(table).lines().skip(1) {
        let line = line?;
        let fields: Vec<_> = line.split_whitespace().collect();
        let [_, local, _, state, ..] = fields[..] else { continue };
        // Listeners come first.
        if !is_datagram && state != LISTENING {
            break;
        }
        if parse_address(local).is_some_and(|bound| catches(bound, dialled)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The kernel prints an address as words of four bytes, each in the machine's byte order.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let word = |at| u32::from_str_radix(words.get(at..at + 8)?, 16).ok().map(u32::to_ne_bytes);
    let bytes = (0..words.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let address = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(octets) => IpAddr::from(octets),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?))
}
