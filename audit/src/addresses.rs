//! Which addresses are blocked.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The documentation ranges count as public.
pub(super) fn is_blocked(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => is_blocked_v4(address),
        IpAddr::V6(address) => is_blocked_v6(address),
    }
}

fn is_blocked_v4(address: Ipv4Addr) -> bool {
    matches!(
        address.octets(),
        [0 | 10 | 127 | 224.., ..]
            | [100, 64..=127, ..]
            | [169, 254, ..]
            | [172, 16..=31, ..]
            | [192, 168, ..]
            | [192, 0, 0, _]
            | [198, 18 | 19, ..]
            // Azure's platform services.
            | [168, 63, 129, 16]
    )
}

fn is_blocked_v6(address: Ipv6Addr) -> bool {
    match address.segments() {
        // IPv4-mapped, NAT64 and 6to4 addresses stand for the IPv4 address inside them.
        [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            is_blocked_v4(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)))
        }
        // Teredo and other protocol assignments.
        [0x2001, ..0x200, ..] => true,
        // Only 2000::/3 is global unicast.
        [first, ..] => first >> 13 != 1,
    }
}

#[cfg(test)]
mod tests {
    use super::is_blocked;

    #[test]
    fn ranges_end_where_they_should() {
        let blocked = "0.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 169.254.169.254 172.16.0.0 \
            172.31.255.255 192.168.0.1 192.0.0.192 198.19.255.255 224.0.0.1 255.255.255.255 168.63.129.16 :: ::1 \
            ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1:: 2001:1ff::1 fd00:ec2::254 fe80::1 ff02::1";
        let public = "9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 192.0.2.1 \
            198.51.100.1 203.0.113.1 223.255.255.255 2001:db8::1 ::ffff:192.0.2.1 64:ff9b::c000:201";
        for (addresses, expected) in [(blocked, true), (public, false)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_blocked(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
