//! The credentials that an outside process is known to have. Recording and replay scrub the same ones.

use std::sync::Mutex;

use base64::prelude::*;
use http::HeaderMap;
use verbatim_providers::Provider;

use crate::placeholders::{PLACEHOLDER_PREFIX, TOKEN_PREFIX, keys_of, placeholder};
use crate::scrub::Scrubber;

/// Stands in the journal for a credential that has no name of its own.
pub const CREDENTIAL: &str = "[credential]";
/// Past this, the oldest credential that came in a request is forgotten. It is learnt again if it is used again.
const MAX_LEARNT: usize = 256;

/// A value and what replaces it.
pub type Masking = (String, String);

/// The credentials that one outside process has been seen to have.
#[derive(Default)]
pub struct Secrets(Mutex<Known>);

#[derive(Default)]
struct Known {
    given: Vec<Masking>,
    learnt: Vec<String>,
    scrubber: Scrubber,
}

impl Known {
    fn should_add(&self, value: &str) -> bool {
        let mut known = self.given.iter().map(|secret| &secret.0).chain(&self.learnt);
        !is_plain_word(value) && !value.starts_with(PLACEHOLDER_PREFIX) && !known.any(|known| known == value)
    }

    fn rebuild(&mut self) {
        let given = self.given.iter().map(|(value, replacement)| (value.as_str(), replacement.as_str()));
        self.scrubber = Scrubber::new(given.chain(self.learnt.iter().map(|value| (value.as_str(), CREDENTIAL))));
    }
}

impl Secrets {
    /// Adds credentials that are never forgotten.
    pub fn add(&self, secrets: impl IntoIterator<Item = Masking>) {
        let mut known = self.0.lock().unwrap();
        for secret in secrets {
            if known.should_add(&secret.0) {
                known.given.push(secret);
            }
        }
        known.rebuild();
    }

    /// Adds the credentials that a request carries.
    pub fn learn_from_request(&self, headers: &HeaderMap, url: &str) {
        let mut known = self.0.lock().unwrap();
        for value in in_request(headers, url) {
            if known.should_add(&value) {
                if known.learnt.len() == MAX_LEARNT {
                    known.learnt.remove(0);
                }
                known.learnt.push(value);
                known.rebuild();
            }
        }
    }

    /// Masks all that are known now.
    pub fn scrubber(&self) -> Scrubber {
        self.0.lock().unwrap().scrubber.clone()
    }
}

/// Any other header might carry a credential, so only these are recorded.
const KEPT_HEADERS: &[&str] = &[
    "accept",
    "anthropic-beta",
    "anthropic-version",
    "content-encoding",
    "content-type",
    "mcp-protocol-version",
    "openai-beta",
    "request-id",
    "retry-after",
    "retry-after-ms",
    "user-agent",
    "x-request-id",
    "x-should-retry",
];

/// Whether a header of an exchange, named in lower case, is recorded.
pub fn is_kept(name: &str) -> bool {
    KEPT_HEADERS.contains(&name)
}

/// Replaces the value of each query parameter that is named like a credential.
pub fn hide_query(url: &str) -> String {
    let Some((path, query)) = url.split_once('?') else { return url.into() };
    let hide = |pair: &str| match pair.split_once('=') {
        Some((name, _)) if names_a_secret(name) => format!("{name}={CREDENTIAL}"),
        _ => pair.into(),
    };
    format!("{path}?{}", query.split('&').map(hide).collect::<Vec<_>>().join("&"))
}

/// Whether a variable, header, parameter or option is named like a credential. Its last word decides.
pub fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let last = name.rsplit(['_', '-', '.']).next().unwrap_or_default();
    let is_secret = matches!(last, "key" | "auth" | "authorization" | "cookie" | "pat" | "sig" | "signature")
        || ["apikey", "token", "secret", "password"].iter().any(|word| last.ends_with(word));
    is_secret && !["idempotency", "websocket", "page", "public"].iter().any(|word| name.contains(word))
}

/// Whether a value is an ordinary word, such as `anything` given to a server that needs no key. Masking it would change
/// ordinary text.
pub fn is_plain_word(value: &str) -> bool {
    value.len() <= 12 && value.bytes().all(|byte| byte.is_ascii_alphabetic())
}

/// The credentials in a request's headers and query.
pub fn in_request(headers: &HeaderMap, url: &str) -> Vec<String> {
    let mut found = Vec::new();
    for (name, value) in headers.iter().filter(|(name, _)| names_a_secret(name.as_str())) {
        let value = String::from_utf8_lossy(value.as_bytes());
        if name == http::header::COOKIE {
            let cookies = value.split(';').filter_map(|cookie| Some(cookie.split_once('=')?.1));
            found.extend(cookies.map(String::from));
            continue;
        }
        let (scheme, credential) = value.split_once(' ').unwrap_or(("", &value));
        if scheme.eq_ignore_ascii_case("basic")
            && let Ok(pair) = BASE64_STANDARD.decode(credential)
            && let Some((_, password)) = String::from_utf8_lossy(&pair).split_once(':')
        {
            found.push(password.into());
        }
        found.push(credential.trim().into());
    }
    let query = url::form_urlencoded::parse(url.split_once('?').unwrap_or_default().1.as_bytes());
    found.extend(query.filter(|(name, _)| names_a_secret(name)).map(|(_, value)| value.into_owned()));
    found
}

/// What this process's environment, and the command that it is about to run, show to be secret.
pub fn of_this_process(command: &[String]) -> Vec<Masking> {
    let mut found = Vec::new();
    for provider in Provider::all() {
        found.extend(keys_of(provider).map(|(name, value)| (value, placeholder(name))));
        // The token of an enclosing run.
        let url = std::env::var(provider.url_variables[0]).unwrap_or_default();
        found.extend(url.split('/').filter(|part| part.starts_with(TOKEN_PREFIX)).map(unnamed));
    }
    // A name alone is weak evidence, so paths are left as they are.
    let is_likely = |name: &str, value: &str| names_a_secret(name) && !value.starts_with(['/', '.', '~', '-', '$']);
    for (name, value) in std::env::vars_os() {
        if let (Some(name), Some(value)) = (name.to_str(), value.to_str())
            && is_likely(name, value)
        {
            found.push((value.trim().into(), format!("[{name}]")));
        }
    }
    // One argument may be a whole shell script, or settings in JSON.
    let parts = command.iter().flat_map(|word| word.split_whitespace()).map(|part| part.trim_matches(['"', '\'', ';']));
    let words: Vec<_> = parts.collect();
    let joined = words.iter().filter_map(|word| word.split_once('='));
    let apart = words.windows(2).filter(|pair| pair[0].starts_with('-')).map(|pair| (pair[0], pair[1]));
    let quoted = command.iter().flat_map(|word| {
        let texts: Vec<_> = word.split('"').collect();
        texts.windows(3).filter(|field| field[1].trim() == ":").map(|field| (field[0], field[2])).collect::<Vec<_>>()
    });
    let named = joined.chain(apart).chain(quoted).map(|(name, value)| (name, value.trim_matches(['"', '\''])));
    found.extend(named.filter(|(name, value)| is_likely(name, value)).map(|(_, value)| unnamed(value)));
    for word in command {
        found.extend(word.split("Bearer ").skip(1).filter_map(|rest| rest.split([' ', '"', '\'']).next()).map(unnamed));
        if let Ok(url) = url::Url::parse(word) {
            found.extend(url.password().map(unnamed));
            found.extend(in_request(&HeaderMap::new(), word).iter().map(|value| unnamed(value)));
        }
    }
    found
}

/// Masks a credential that has no name of its own.
pub fn unnamed(value: &str) -> Masking {
    (value.into(), CREDENTIAL.into())
}
