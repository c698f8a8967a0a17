//! The one place where a secret's value takes the place of its placeholder.

use base64::prelude::*;
use http::{HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use verbatim_format::SecretPlace;

use crate::request::Request;

/// The bytes that URL encoders escape.
const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A secret that the host holds for a caller, who has only its placeholder.
#[derive(Clone)]
pub struct Secret {
    /// The variable in which the caller finds the placeholder.
    pub name: String,
    /// What the caller is given.
    pub placeholder: String,
    /// What the server is given.
    pub value: String,
}

impl Secret {
    /// Swaps the placeholder in one header or query parameter, and says whether it was there.
    pub(crate) fn put_in(&self, request: &mut Request, place: &SecretPlace) -> bool {
        match place {
            SecretPlace::Header(name) => self.put_in_headers(request, |own| own == name.as_str()),
            SecretPlace::Query(name) => self.put_in_query(request, name),
        }
    }

    pub(crate) fn put_in_headers(&self, request: &mut Request, is_wanted: impl Fn(&HeaderName) -> bool) -> bool {
        let mut is_used = false;
        for (_, value) in request.headers.iter_mut().filter(|(name, _)| is_wanted(name)) {
            let text = String::from_utf8_lossy(value.as_bytes());
            let swapped = self.swap(&text, &self.value).or_else(|| self.swap_in_basic(&text));
            if let Some(swapped) = swapped.and_then(|swapped| HeaderValue::try_from(swapped).ok()) {
                *value = swapped;
                is_used = true;
            }
        }
        is_used
    }

    /// Whether a header's value holds the placeholder, plainly or in Basic credentials.
    pub(crate) fn has_placeholder_in(&self, value: &[u8]) -> bool {
        let text = String::from_utf8_lossy(value);
        text.contains(&self.placeholder) || self.swap_in_basic(&text).is_some()
    }

    fn put_in_query(&self, request: &mut Request, name: &str) -> bool {
        let query = request.target.split_once('?').unwrap_or_default().1;
        let value = utf8_percent_encode(&self.value, URL_ESCAPED).to_string();
        let swap = |pair: &str| {
            // Some servers also split at a semicolon, which would make what follows another parameter.
            let (own, given) = pair.split_once('=').filter(|(own, given)| *own == name && !given.contains(';'))?;
            Some(format!("{own}={}", self.swap(given, &value)?))
        };
        let swapped =
            query.split('&').map(|pair| swap(pair).unwrap_or_else(|| pair.into())).collect::<Vec<_>>().join("&");
        let is_used = swapped != query;
        if is_used {
            request.target.replace_range(request.target.len() - query.len().., &swapped);
        }
        is_used
    }

    fn swap(&self, text: &str, value: &str) -> Option<String> {
        text.contains(&self.placeholder).then(|| text.replace(&self.placeholder, value))
    }

    fn swap_in_basic(&self, header: &str) -> Option<String> {
        let (scheme, encoded) = header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
        let credentials = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
        Some(format!("{scheme} {}", BASE64_STANDARD.encode(self.swap(&credentials, &self.value)?)))
    }
}
