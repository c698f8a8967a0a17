//! Addresses that only a `local` grant reaches.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use ipnet::IpNet;

static BLOCKED: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let ranges = [
        "0.0.0.0/8",
        "10.0.0.0/8",
        // Carrier-grade NAT, with Alibaba's metadata service.
        "100.64.0.0/10",
        "127.0.0.0/8",
        // Azure's platform services.
        "168.63.129.16/32",
        "169.254.0.0/16",
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "224.0.0.0/3",
        // All of IPv6 but global unicast.
        "::/3",
        "4000::/2",
        "8000::/1",
        // Teredo and other protocol assignments.
        "2001::/23",
    ];
    ranges.map(|range| range.parse().expect("a valid range")).into()
});

pub(crate) fn is_blocked(address: IpAddr) -> bool {
    let meant = match address {
        IpAddr::V6(address) => match address.segments() {
            // IPv4-mapped, NAT64 and 6to4 addresses lead to the IPv4 address inside them.
            [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into()
            }
            _ => address.into(),
        },
        address => address,
    };
    BLOCKED.iter().any(|range| range.contains(&meant))
}
