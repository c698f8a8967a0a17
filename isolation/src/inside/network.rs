//! The sandbox's network: only loopback, on which every address is local.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType, listen, sockopt};

use super::tree::Tree;
use crate::plan::Listener;

/// The index of `lo` in every network namespace.
const LOOPBACK: u32 = 1;
/// With no address but 127.0.0.1, glibc takes IPv4 to be missing and fails lookups for it.
const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const BACKLOG: i32 = 1024;
const NETLINK_HEADER_BYTES: usize = 16;

/// Does `ip link set lo up`, `ip address add` and `ip route add local default dev lo`, for both families.
pub(super) fn configure() -> io::Result<()> {
    let netlink = socket(AddressFamily::NETLINK, SocketType::RAW)?;
    // An `ifinfomsg`: the family and type, the index, the flags, and which flags to change.
    let up = libc::IFF_UP as u32;
    request(&netlink, libc::RTM_NEWLINK, 0, [0, LOOPBACK, up, up].map(u32::to_ne_bytes).as_flattened())?;
    request(&netlink, libc::RTM_NEWADDR, libc::NLM_F_CREATE, &own_address())?;
    request(&netlink, libc::RTM_NEWROUTE, libc::NLM_F_CREATE, &local_route(libc::AF_INET))?;
    match request(&netlink, libc::RTM_NEWROUTE, libc::NLM_F_CREATE, &local_route(libc::AF_INET6)) {
        // IPv6 is left out of the kernel, or turned off.
        Err(Errno::OPNOTSUPP | Errno::AFNOSUPPORT | Errno::ACCESS) => Ok(()),
        added => Ok(added?),
    }
}

/// An `ifaddrmsg`, and an attribute that holds the address.
fn own_address() -> Vec<u8> {
    let header = [libc::AF_INET as u8, 32, 0, libc::RT_SCOPE_UNIVERSE];
    let attribute = [8, libc::IFA_LOCAL].map(u16::to_ne_bytes);
    [&header[..], &LOOPBACK.to_ne_bytes(), attribute.as_flattened(), &OWN_ADDRESS.octets()].concat()
}

/// An `rtmsg` for the default route, and an attribute that names its interface.
fn local_route(family: i32) -> Vec<u8> {
    let route = [family as u8, 0, 0, 0, libc::RT_TABLE_LOCAL, libc::RTPROT_BOOT, libc::RT_SCOPE_HOST, libc::RTN_LOCAL];
    let flags = 0u32.to_ne_bytes();
    let attribute = [8, libc::RTA_OIF].map(u16::to_ne_bytes);
    [&route[..], &flags, attribute.as_flattened(), &LOOPBACK.to_ne_bytes()].concat()
}

fn request(netlink: &OwnedFd, kind: u16, flags: i32, body: &[u8]) -> Result<(), Errno> {
    let length = (NETLINK_HEADER_BYTES + body.len()) as u32;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | flags) as u16;
    let message = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat();
    rustix::net::send(netlink, &message, SendFlags::empty())?;
    // The answer is a header and then a negated error number.
    let mut answer = [0; NETLINK_HEADER_BYTES + 4];
    rustix::net::recv(netlink, &mut answer, RecvFlags::empty())?;
    match i32::from_ne_bytes(*answer.last_chunk().expect("it is long enough")) {
        0 => Ok(()),
        error => Err(Errno::from_raw_os_error(-error)),
    }
}

/// Binds the socket of `listener`, which is one of `all`.
pub(super) fn bind(listener: &Listener, all: &[Listener], tree: &Tree) -> io::Result<OwnedFd> {
    let socket = match listener {
        Listener::Udp(address) => return bind_address(*address, SocketType::DGRAM, takes_ipv4(listener, all)),
        Listener::Tcp(address) => bind_address(*address, SocketType::STREAM, takes_ipv4(listener, all))?,
        Listener::Unix(path) => bind_path(path, tree)?,
    };
    listen(&socket, BACKLOG)?;
    Ok(socket)
}

/// Whether this is an IPv6 wildcard whose port no IPv4 listener has.
fn takes_ipv4(listener: &Listener, all: &[Listener]) -> bool {
    let (Listener::Tcp(address) | Listener::Udp(address)) = listener else { return false };
    let has_port = |other: &Listener| match (listener, other) {
        (Listener::Tcp(_), Listener::Tcp(other)) | (Listener::Udp(_), Listener::Udp(other)) => {
            other.is_ipv4() && other.port() == address.port()
        }
        _ => false,
    };
    address.ip() == Ipv6Addr::UNSPECIFIED && !all.iter().any(has_port)
}

fn bind_address(address: SocketAddr, kind: SocketType, takes_ipv4: bool) -> io::Result<OwnedFd> {
    let socket = match socket(if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 }, kind) {
        Err(Errno::AFNOSUPPORT) if address.is_ipv6() => {
            let substitute =
                if takes_ipv4 { (Ipv4Addr::UNSPECIFIED, address.port()) } else { (Ipv4Addr::LOCALHOST, 0) };
            return bind_address(substitute.into(), kind, false);
        }
        created => created?,
    };
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, !takes_ipv4)?;
        // For IPv6, a local route does not make an address one that can be bound.
        sockopt::set_ipv6_freebind(&socket, true)?;
    }
    rustix::net::bind(&socket, &address)?;
    Ok(socket)
}

fn bind_path(path: &Path, tree: &Tree) -> io::Result<OwnedFd> {
    let place = tree.place(path)?;
    tree.check_own(&place.folder)?;
    rustix::process::fchdir(&place.folder)?;
    let socket = socket(AddressFamily::UNIX, SocketType::STREAM)?;
    rustix::net::bind(&socket, &SocketAddrUnix::new(place.name)?)?;
    Ok(socket)
}

fn socket(family: AddressFamily, kind: SocketType) -> Result<OwnedFd, Errno> {
    rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)
}
