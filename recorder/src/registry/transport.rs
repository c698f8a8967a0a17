//! The settings and messages that signing in and downloading share.

use std::time::Duration;

use anyhow::{Error, anyhow};
use hyper_util::client::proxy::matcher::Matcher;
use verbatim_format::text::{inert_line, shorten};

use super::reference::Reference;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// The longest wait for a token, or for the next bytes of a manifest or layer.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
pub(super) const USER_AGENT: &str = concat!("verbatim/", env!("CARGO_PKG_VERSION"));
pub(super) const NO_HTTPS: &str = "cannot set up HTTPS; check the system's root certificates and HTTPS_PROXY";
pub(super) const PLAIN_HTTP: &str =
    "the registry sent Verbatim to another server over plain HTTP, which is used only on loopback";

/// The user's proxy, unless `NO_PROXY` exempts the registry. A client ignores these variables once it has any proxy.
pub(super) fn https_proxy(reference: &Reference) -> Option<String> {
    Matcher::from_env().intercept(&format!("https://{}", reference.host).parse::<http::Uri>().ok()?)?;
    let names = ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"];
    names.into_iter().find_map(|name| std::env::var(name).ok().filter(|proxy| !proxy.is_empty()))
}

/// Gives only the innermost cause, since the others quote a URL that may be signed.
pub(super) fn cannot_reach(reference: &Reference, error: &reqwest::Error) -> Error {
    let cause = anyhow::Chain::new(error).last().map(quoted).unwrap_or_default();
    anyhow!("the registry {} cannot be reached: {cause}", reference.host)
}

/// Shortens a message that may hold a server's text, and makes it inert.
pub(super) fn quoted(message: impl ToString) -> String {
    inert_line(&shorten(&message.to_string(), 300)).into()
}
