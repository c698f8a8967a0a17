//! Which requests the host grants allow.

use std::fmt;
use std::str::FromStr;

use url::{Host, Url};
use verbatim_format::{Grants, HostGrant};

use super::addresses::is_blocked;
use crate::request::Request;

/// A host as a grant names it: `[scheme://][*.]host[:port]`.
pub struct Pattern {
    scheme: Option<String>,
    is_suffix: bool,
    host: Host,
    port: Option<u16>,
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mistake = |problem: &str| format!("`{text}` is no host pattern: {problem}");
        let (scheme, rest) =
            text.split_once("://").map_or((None, text), |(scheme, rest)| (Some(scheme.to_lowercase()), rest));
        if !matches!(scheme.as_deref(), None | Some("http" | "https")) {
            return Err(mistake("the scheme must be http or https"));
        }
        let rest = rest.strip_suffix('/').unwrap_or(rest);
        if rest.contains('/') {
            return Err(mistake("paths go in a table, as in { host = \"api.example.com\", paths = [\"/v1\"] }"));
        }
        let (is_suffix, rest) = rest.strip_prefix("*.").map_or((false, rest), |rest| (true, rest));
        let (name, port) = match rest.rsplit_once(':').filter(|_| !rest.ends_with(']')) {
            Some((name, port)) => {
                (name, Some(port.parse().map_err(|_| mistake("the port is not a number up to 65535"))?))
            }
            None => (rest, None),
        };
        let host = Host::parse(name.strip_suffix('.').unwrap_or(name)).map_err(|error| mistake(&error.to_string()))?;
        if matches!(&host, Host::Domain(domain) if domain.ends_with('.')) {
            return Err(mistake("its last label is empty"));
        }
        if name.contains('*') || is_suffix && !matches!(host, Host::Domain(_)) {
            return Err(mistake("`*.` can only stand before a domain, as in *.example.com"));
        }
        Ok(Self { scheme, is_suffix, host, port })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let scheme = self.scheme.as_ref().map(|scheme| format!("{scheme}://")).unwrap_or_default();
        let port = self.port.map(|port| format!(":{port}")).unwrap_or_default();
        write!(formatter, "{scheme}{}{}{port}", if self.is_suffix { "*." } else { "" }, self.host)
    }
}

impl Pattern {
    /// Whether it names one host and one port.
    pub fn is_exact(&self) -> bool {
        !self.is_suffix && self.port.is_some()
    }

    /// Whether its host is known to be at a blocked address without a lookup.
    pub fn is_blocked(&self) -> bool {
        match &self.host {
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(address) => is_blocked((*address).into()),
            Host::Ipv6(address) => is_blocked((*address).into()),
        }
    }

    /// The patterns, each with one scheme and one port, that together match what this one does.
    pub fn by_scheme(&self) -> impl Iterator<Item = Self> {
        let schemes = [("http", 80), ("https", 443)].into_iter();
        schemes.filter(|(scheme, _)| self.scheme.as_deref().is_none_or(|own| own == *scheme)).map(|(scheme, port)| {
            Self {
                scheme: Some(scheme.into()),
                is_suffix: self.is_suffix,
                host: self.host.clone(),
                port: Some(self.port.unwrap_or(port)),
            }
        })
    }

    /// Whether it matches every URL that `other` matches.
    pub fn covers(&self, other: &Self) -> bool {
        let is_host = match (&self.host, &other.host) {
            (Host::Domain(own), Host::Domain(name)) if self.is_suffix && own != name => {
                name.strip_suffix(own.as_str()).is_some_and(|labels| labels.len() > 1 && labels.ends_with('.'))
            }
            (own, host) => own == host && self.is_suffix == other.is_suffix,
        };
        let is_covered = |part: Self| self.by_scheme().any(|own| own.scheme == part.scheme && own.port == part.port);
        is_host && other.by_scheme().all(is_covered)
    }

    /// Its host, or the domain that follows `*.`.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// Its port, unless that is the scheme's own.
    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// Whether it names this host, on whatever port.
    pub fn has_host(&self, host: Host<&str>) -> bool {
        match (&self.host, host) {
            (Host::Domain(own), Host::Domain(name)) => {
                match name.strip_suffix('.').unwrap_or(name).strip_suffix(own.as_str()) {
                    Some(labels) if self.is_suffix => labels.len() > 1 && labels.ends_with('.'),
                    labels => labels == Some(""),
                }
            }
            (own, host) => *own == host.to_owned(),
        }
    }

    fn matches(&self, url: &Url) -> bool {
        let is_host = url.host().is_some_and(|host| self.has_host(host));
        let is_scheme =
            self.scheme.as_deref().map_or(matches!(url.scheme(), "http" | "https"), |own| own == url.scheme());
        let is_port = self.port.map_or(url.port().is_none(), |own| Some(own) == url.port_or_known_default());
        is_host && is_scheme && is_port
    }
}

pub(crate) fn matches(pattern: &str, url: &Url) -> bool {
    pattern.parse::<Pattern>().is_ok_and(|pattern| pattern.matches(url))
}

/// Which addresses a request may be sent to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AddressScope {
    /// Any that is not blocked.
    Public,
    /// Any at all, because the user named the host and port exactly.
    Local,
}

pub(crate) fn not_granted(url: &Url) -> String {
    format!("{} is not a granted host", &url[..url::Position::AfterPort])
}

/// How a request is granted, or why it is not.
pub(crate) fn scope(grants: &Grants, request: &Request) -> Result<AddressScope, String> {
    let url = &request.url;
    let local = grants.local.iter().map(|grant| (AddressScope::Local, grant));
    let entries = local.chain(grants.hosts.iter().map(|grant| (AddressScope::Public, grant)));
    let mut why = not_granted(url);
    for (scope, HostGrant { host, methods, paths }) in entries.filter(|(_, grant)| matches(&grant.host, url)) {
        if !methods.is_empty() && !methods.iter().any(|granted| granted == request.method.as_str()) {
            why = format!("{host} is granted only for {}", methods.join(", "));
        } else if !paths.is_empty() && !paths.iter().any(|prefix| is_beneath(request.sent_path(), prefix)) {
            why = format!("{host} is granted only beneath {}", paths.join(", "));
        } else {
            return Ok(scope);
        }
    }
    Err(why)
}

/// A path never matches if it has anything that a server might take for a dot segment.
fn is_beneath(path: &str, prefix: &str) -> bool {
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    let hides_a_slash = decoded.matches('/').count() != path.matches('/').count() || decoded.contains('\\');
    let hides_dots = decoded.split('/').any(|segment| matches!(segment.split(';').next(), Some("." | "..")));
    let rest = path.strip_prefix(prefix.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/')) && !hides_a_slash && !hides_dots
}
