//! The address that a call of `connect` or `sendto` names.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::net::SocketType;
use rustix::process::PidfdGetfdFlags;

use super::call::Call;
use super::{paths, procfs};
use crate::event::{Event, ProgramId};
use crate::ports::PortTable;

/// Returns None for any other call, for an address that is neither an internet address nor a path, and for one at which
/// something listens. That is looked up while the call is held, since a listener may be gone just after it.
pub(super) fn event(call: &Call, program: Option<ProgramId>, ports: &mut PortTable) -> Option<Event> {
    let (name, address, length) = match (call.number, call.arguments) {
        (libc::SYS_connect, [_, address, length, ..]) => ("connect", address, length),
        (libc::SYS_sendto, [.., address, length]) => ("sendto", address, length),
        _ => return None,
    };
    let mut bytes = vec![0; (length as u32 as usize).min(size_of::<libc::sockaddr_storage>())];
    call.read(address, &mut bytes)?;
    let (family, rest) = bytes.split_first_chunk()?;
    let family = i32::from(u16::from_ne_bytes(*family));
    if family == libc::AF_UNIX {
        let path = Path::new(OsStr::from_bytes(rest.split(|&byte| byte == 0).next()?));
        let path = paths::absolute(call, libc::AT_FDCWD, path)?;
        return Some(Event::Path { program, path, call: name, is_change: false });
    }
    let is_send = call.number == libc::SYS_sendto;
    let (port, rest) = rest.split_first_chunk()?;
    let port = u16::from_be_bytes(*port);
    let address = match family {
        libc::AF_INET => SocketAddr::from((*rest.first_chunk::<4>()?, port)),
        // UDP sends to an address with no family as if it were IPv4.
        libc::AF_UNSPEC if is_send => SocketAddr::from((*rest.first_chunk::<4>()?, port)),
        libc::AF_INET6 => SocketAddr::from((*rest.get(4..)?.first_chunk::<16>()?, port)),
        _ => return None,
    };
    let is_datagram = socket_type(call).map_or(is_send, |kind| kind != SocketType::STREAM);
    // Resolvers connect a datagram socket to these ports only to learn a route.
    let is_route_probe = is_datagram && matches!(port, 0 | 65535);
    (!is_route_probe && !ports.is_bound(address, is_datagram)).then_some(Event::Connect {
        program,
        address,
        is_datagram,
    })
}

fn socket_type(call: &Call) -> Option<SocketType> {
    let process = procfs::open_pidfd(procfs::process_of(call.thread)?)?;
    let socket = rustix::process::pidfd_getfd(process, call.arguments[0] as i32, PidfdGetfdFlags::empty()).ok()?;
    rustix::net::sockopt::socket_type(socket).ok()
}
