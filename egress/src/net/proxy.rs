//! The user's own proxies, through which the requests of an observed command go.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::task::{Context, Poll};

use anyhow::Result;
use http::{HeaderValue, Uri};
use hyper_util::client::legacy::connect::proxy::{SocksV4, SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tower_service::Service;
use url::{Host, Url};

use super::Stream;
use crate::placeholders::variable;

/// Chooses the proxy for each URL. The default chooses none.
#[derive(Default)]
pub(super) struct Proxies(Option<Matcher>);

/// The proxy for one URL.
pub(super) struct Proxy {
    /// It has no credentials.
    pub url: Url,
    settings: Intercept,
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

fn uri_of(url: &Url) -> Option<Uri> {
    format!("{}://{}:{}", url.scheme(), url.host_str()?, url.port_or_known_default()?).parse().ok()
}

impl Proxies {
    pub fn from_environment() -> Self {
        // Most clients put the name in lower case first.
        Self::of(|name| variable(name).or_else(|| variable(&name.to_ascii_uppercase())).unwrap_or_default())
    }

    fn of(get: impl Fn(&str) -> String) -> Self {
        let builder = Matcher::builder().http(get("http_proxy")).https(get("https_proxy")).all(get("all_proxy"));
        // The matcher applies a star to names, but not to addresses.
        Self((get("no_proxy") != "*").then(|| builder.no(get("no_proxy")).build()))
    }

    pub fn for_url(&self, destination: &Url) -> Option<Proxy> {
        let settings = self.0.as_ref()?.intercept(&uri_of(destination)?)?;
        let uri = settings.uri();
        let is_secure = uri.scheme_str() == Some("https");
        let is_socks = uri.scheme_str()?.starts_with("socks");
        let port = uri.port_u16().or(is_socks.then_some(1080)).map(|port| format!(":{port}")).unwrap_or_default();
        let url = Url::parse(&format!("{}://{}{port}", if is_secure { "https" } else { "http" }, uri.host()?)).ok()?;
        // A proxy on another machine cannot reach this one's loopback.
        (is_loopback(&url) || !is_loopback(destination)).then_some(Proxy { url, settings })
    }
}

impl Proxy {
    /// Whether it takes a request for this URL as it is, with no tunnel.
    pub fn forwards(&self, destination: &Url) -> bool {
        destination.scheme() == "http" && matches!(self.settings.uri().scheme_str(), Some("http" | "https"))
    }

    pub fn authorization(&self) -> Option<HeaderValue> {
        self.settings.basic_auth().cloned()
    }

    /// Asks for a tunnel on a connection to the proxy.
    pub async fn tunnel(&self, stream: Box<dyn Stream>, destination: &Url) -> Result<Box<dyn Stream>> {
        let destination = uri_of(destination).expect("the proxy was chosen for this URI");
        let connector = Connected(Some(stream));
        let proxy = self.settings.uri().clone();
        let stream = match self.settings.uri().scheme_str() {
            Some(scheme @ ("socks4" | "socks4a")) => {
                SocksV4::new(proxy, connector).local_dns(scheme == "socks4").call(destination).await?
            }
            Some("socks5" | "socks5h") => {
                let mut socks = SocksV5::new(proxy, connector);
                if let Some((user, password)) = self.settings.raw_auth() {
                    socks = socks.with_auth(user.into(), password.into());
                }
                socks.call(destination).await?
            }
            _ => {
                let mut tunnel = Tunnel::new(proxy, connector);
                if let Some(authorization) = self.authorization() {
                    tunnel = tunnel.with_auth(authorization);
                }
                tunnel.call(destination).await?
            }
        };
        Ok(stream.into_inner())
    }
}

/// A connector that gives the one connection which is open already.
struct Connected(Option<Box<dyn Stream>>);

impl Service<Uri> for Connected {
    type Response = TokioIo<Box<dyn Stream>>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        ready(Ok(TokioIo::new(self.0.take().expect("it is called once"))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(variables: &[(&str, &str)], url: &str) -> Option<String> {
        let get = |name: &str| variables.iter().find(|(it, _)| *it == name).map_or("", |(_, value)| value).to_owned();
        Proxies::of(get).for_url(&url.parse().unwrap()).map(|proxy| proxy.url.into())
    }

    #[test]
    fn each_variable_applies_to_its_own_urls() {
        let variables =
            [("https_proxy", "me:pw@a.example:1"), ("all_proxy", "socks5://b.example"), ("no_proxy", ".inner.example")];
        assert_eq!(chosen(&variables, "https://api.example/").unwrap(), "http://a.example:1/");
        assert_eq!(chosen(&variables, "http://api.example/").unwrap(), "http://b.example:1080/");
        assert_eq!(chosen(&variables, "https://api.inner.example/"), None);
        assert_eq!(chosen(&[("all_proxy", "a.example:1"), ("no_proxy", "*")], "http://192.0.2.1/"), None);
    }

    #[test]
    fn only_a_proxy_on_loopback_is_asked_for_loopback() {
        assert_eq!(chosen(&[("all_proxy", "a.example:1")], "http://localhost:2/"), None);
        assert!(chosen(&[("all_proxy", "127.0.0.1:1")], "http://localhost:2/").is_some());
    }
}
