//! Where the host listens inside a sandbox. Other ports are left to the process's own servers.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use url::Host;
use verbatim_egress::hosts::Pattern;
use verbatim_isolation::as_dialled;

use super::dns;

/// These are served at every address, whatever is granted, so that a refused request arrives with its body.
const USUAL_PORTS: [u16; 3] = [dns::PORT, 80, 443];

/// A listener here takes IPv4 too.
pub(super) fn wildcard(port: u16) -> SocketAddr {
    (Ipv6Addr::UNSPECIFIED, port).into()
}

pub(super) fn tcp_addresses(hosts: &[Pattern], local: &[Pattern]) -> Vec<SocketAddr> {
    let ports: BTreeSet<_> = hosts.iter().filter_map(Pattern::port).chain(USUAL_PORTS).collect();
    let mut exact = BTreeSet::new();
    for pattern in local {
        if let Some(port) = pattern.port().filter(|port| !ports.contains(port)) {
            exact.extend(addresses_inside(pattern.host()).into_iter().map(|address| SocketAddr::new(address, port)));
        }
    }
    ports.into_iter().map(wildcard).chain(exact).collect()
}

/// The addresses that a client in the sandbox may dial for a host.
fn addresses_inside(host: &Host) -> Vec<IpAddr> {
    let loopback = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    match host {
        Host::Domain(name) if name == "localhost" => loopback.into(),
        // Some clients look such a name up, and others do not.
        Host::Domain(name) if name.ends_with(".localhost") => [&loopback[..], &[dns::ADDRESS.into()]].concat(),
        Host::Domain(_) => vec![dns::ADDRESS.into()],
        Host::Ipv4(address) => vec![as_dialled((*address).into())],
        Host::Ipv6(address) => vec![as_dialled((*address).into())],
    }
}
