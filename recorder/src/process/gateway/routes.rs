//! The gateway's own URLs, and the real URL that each stands for.
//!
//! The token is in the path, since a base URL is all that every SDK lets us set. The next segment names the server:
//! `PROVIDER` for a provider's base URL, `~ORIGIN` for another server, and `PROVIDER~ORIGIN` for another origin to
//! which that provider redirected. An origin is written in base64.

use std::net::SocketAddr;

use base64::prelude::*;
use url::{Position, Url};
use verbatim_providers::Provider;

use super::ProviderSettings;

#[derive(Clone)]
pub(super) struct Routes {
    pub address: SocketAddr,
    pub token: String,
    /// None for a journal that does not say what the base URLs were.
    pub settings: Option<ProviderSettings>,
}

/// Where a request to the gateway is meant to go.
pub(super) struct Route {
    pub url: Option<Url>,
    /// The provider whose keys may go there.
    pub provider: Option<&'static Provider>,
    /// The command was redirected there from another origin. It cannot tell, so it has not dropped its credentials.
    pub is_foreign: bool,
}

fn encode_origin(url: &Url) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(url.origin().ascii_serialization())
}

impl Routes {
    /// The gateway's URL for the server that has this name.
    pub fn url_of(&self, name: &str) -> String {
        format!("http://{}/{}/{name}", self.address, self.token)
    }

    /// The gateway's URL for a server that is no provider's upstream.
    pub fn url_of_server(&self, url: &Url) -> String {
        self.url_of(&format!("~{}{}", encode_origin(url), url.path().trim_end_matches('/')))
    }

    /// The real base URL of a provider.
    pub fn base_of(&self, name: &str) -> Option<&str> {
        self.settings.as_ref()?.upstreams.get(Provider::named(name)?).map(String::as_str)
    }

    /// The gateway's URL for `next`, to which the server that has this name redirects.
    pub fn link(&self, name: &str, next: &Url) -> String {
        let origin = encode_origin(next);
        let provider = match name.split_once('~') {
            Some(("", own)) if own == origin => "",
            Some(("", _)) => "other",
            Some((provider, _)) => provider,
            None => name,
        };
        if matches!(next.scheme(), "http" | "https") {
            self.url_of(&format!("{provider}~{origin}{}", &next[Position::BeforePath..]))
        } else {
            next.to_string()
        }
    }

    /// `path` is what follows the name, with the query.
    pub fn resolve(&self, name: &str, path: &str) -> Option<Route> {
        let Some((name, origin)) = name.split_once('~') else {
            let provider = Provider::named(name)?;
            let url = self.settings.as_ref().and_then(|settings| settings.url(provider, path));
            return Some(Route { url, provider: Some(provider), is_foreign: false });
        };
        let origin = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(origin).ok()?).ok()?;
        let url = Url::parse(&format!("{origin}{path}")).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        let is_upstream = self.base_of(name).and_then(|base| Url::parse(base).ok()).is_some_and(|base| {
            let is_upgrade =
                base.host() == url.host() && url.scheme() == "https" && base.port().or(url.port()).is_none();
            base.origin() == url.origin() || is_upgrade
        });
        let provider = Provider::named(name).filter(|_| is_upstream);
        Some(Route { url: Some(url), provider, is_foreign: !is_upstream && !name.is_empty() })
    }
}
