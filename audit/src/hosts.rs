//! Whether a URL is within a host grant.

use std::borrow::Cow;
use std::net::IpAddr;

use url::{Host, Url};
use verbatim_format::{Grants, HostGrant};

use super::report::GrantKind;
use super::report_builder::describe_host;

pub(super) fn literal_address(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
        Host::Domain(_) => None,
    }
}

pub(super) fn without_root_dot(host: &str) -> &str {
    host.strip_suffix('.').unwrap_or(host)
}

/// The narrowest pattern that matches a URL.
pub(super) fn exact_pattern(url: &Url) -> String {
    [url.scheme(), "://", &host_and_port(url)].concat()
}

/// The port is left out if it is the scheme's own.
pub(super) fn host_and_port(url: &Url) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    [without_root_dot(url.host_str().unwrap_or_default()), &port].concat()
}

/// `pattern` is `[scheme://][*.]host[:port]`.
pub(super) fn host_matches(pattern: &str, url: &Url) -> bool {
    let (scheme, rest) = pattern.split_once("://").unwrap_or((url.scheme(), pattern));
    let (name, port_matches) = match rest.rsplit_once(':').filter(|_| !rest.ends_with(']')) {
        Some((name, port)) => (name, port.parse().ok() == url.port_or_known_default()),
        None => (rest, url.port().is_none()),
    };
    let host = without_root_dot(url.host_str().unwrap_or_default());
    let name_matches = match without_root_dot(name).strip_prefix('*') {
        Some(suffix) => suffix.starts_with('.') && url.domain().is_some() && host.ends_with(suffix) && host != suffix,
        None => host == without_root_dot(name),
    };
    matches!(scheme, "http" | "https") && scheme == url.scheme() && port_matches && name_matches
}

/// Whether a path has dot segments or disguised slashes. Servers disagree about where such a path leads.
pub(super) fn is_ambiguous(path: &str) -> bool {
    let path = path.to_ascii_lowercase().replace("%2e", ".").replace("%3b", ";");
    let is_dots = |segment: &str| matches!(segment.split(';').next(), Some("." | ".."));
    ["%2f", "%5c", "\\"].iter().any(|slash| path.contains(slash)) || path.split('/').any(is_dots)
}

/// What is left of `path` beneath `prefix`, on whole segments and with no leading slash.
pub(super) fn beneath<'a>(prefix: &str, path: &'a str) -> Option<&'a str> {
    let rest = path.strip_prefix(prefix.trim_end_matches('/'))?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

pub(super) fn path_matches(prefix: &str, url: &Url) -> bool {
    beneath(prefix, url.path()).is_some() && !is_ambiguous(url.path())
}

/// Finds the entry that allows a request, preferring a `local` one, or says why none does. An unknown method matches
/// any entry.
pub(super) fn entry_for(grants: &Grants, method: Option<&str>, url: &Url) -> Result<(GrantKind, usize), String> {
    let of_kind = |kind, entries| <[HostGrant]>::iter(entries).enumerate().map(move |entry| (kind, entry));
    let local = of_kind(GrantKind::Local, &grants.local).filter(|(_, (_, entry))| !entry.host.contains('*'));
    let mut reason = Cow::from("no `hosts` or `local` entry matches this host");
    for (kind, (index, entry)) in local.chain(of_kind(GrantKind::Host, &grants.hosts)) {
        if !host_matches(&entry.host, url) {
            continue;
        }
        let is_listed = |method| entry.methods.iter().any(|allowed| allowed == method);
        if !entry.methods.is_empty() && !method.is_none_or(is_listed) {
            reason = format!("the method is not granted by {}", describe_host(kind, entry)).into();
        } else if !entry.paths.is_empty() && !entry.paths.iter().any(|prefix| path_matches(prefix, url)) {
            reason = format!("the path is not granted by {}", describe_host(kind, entry)).into();
        } else {
            return Ok((kind, index));
        }
    }
    Err(reason.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_match_on_labels_scheme_and_port() {
        for (pattern, url, expected) in [
            ("good.example", "https://GOOD.example./", true),
            ("good.example", "http://good.example:80/", true),
            ("good.example", "http://good.example:443/", false),
            ("good.example", "https://evilgood.example/", false),
            ("good.example", "https://good.example.evil.example/", false),
            ("good.example", "https://good.example@evil.example/", false),
            ("good.example", "ftp://good.example/", false),
            ("good.example:443", "https://good.example/", true),
            ("good.example:443", "http://good.example/", false),
            ("https://good.example", "http://good.example/", false),
            ("*.good.example", "https://a.b.good.example/", true),
            ("*.good.example", "https://good.example/", false),
            ("*.good.example", "https://evilgood.example/", false),
            ("*.2.1", "https://192.0.2.1/", false),
            ("*", "https://good.example/", false),
            ("127.0.0.1:9000", "http://0x7f.1:9000/", true),
            ("[::1]:9000", "http://[::1]:9000/", true),
            ("[2001:db8::1]", "http://[2001:db8::1]/", true),
            ("[2001:db8::1]", "http://[2001:db8::1]:1/", false),
        ] {
            assert_eq!(host_matches(pattern, &url.parse().unwrap()), expected, "{pattern} {url}");
        }
    }

    #[test]
    fn paths_match_on_whole_unambiguous_segments() {
        let matches = |path: &str| path_matches("/repos", &format!("https://a.example{path}").parse().unwrap());
        for path in ["/repos", "/repos/", "/repos/a.b/..c?x=%2f", "/x/../repos/a"] {
            assert!(matches(path), "{path}");
        }
        for path in ["/", "/repos2", "/repos/../x", "/repos/%2e%2e/x", "/repos/a%2Fb", "/repos/%5c", "/repos/.%2E;/x"] {
            assert!(!matches(path), "{path}");
        }
    }
}
