//! What to send, and how a redirect changes it.

use fluent_uri::component::Scheme;
use fluent_uri::{Uri, UriRef};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

const HTTP: &Scheme = Scheme::new_or_panic("http");
const HTTPS: &Scheme = Scheme::new_or_panic("https");
const NOT_IN_URL: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');
const NOT_IN_QUERY: &AsciiSet = &NOT_IN_URL.add(b'[').add(b'\\').add(b']');

/// Any other header may be a credential, so only these follow a redirect to another origin.
const HARMLESS_HEADERS: [&str; 4] = ["accept", "accept-language", "content-type", "user-agent"];

type Pairs = Vec<(String, String)>;

pub struct Request {
    pub method: String,
    pub url: Uri<String>,
    /// Names are in lower case.
    pub headers: Pairs,
    pub body: Option<String>,
}

impl Request {
    pub fn new(
        method: &str,
        url: &str,
        mut headers: Pairs,
        body: Option<String>,
        environment: fn() -> Pairs,
    ) -> Result<Self, String> {
        for (name, value) in &mut headers {
            name.make_ascii_lowercase();
            *value = expand(value, environment)?;
        }
        headers.retain(|(name, _)| name != "content-length");
        // Some APIs refuse a request without one.
        if !headers.iter().any(|(name, _)| name == "user-agent") {
            headers.push(("user-agent".into(), "verbatim-fetch".into()));
        }
        let url = web_url(&expand(url, environment)?, None)?;
        Ok(Self { method: method.to_ascii_uppercase(), url, headers, body })
    }

    /// `location` is the server's text, so variables in it are not expanded.
    pub fn redirect(&mut self, status: u16, location: &str) -> Result<(), String> {
        let url = web_url(location, Some(&self.url)).map_err(|cause| format!("bad redirect: {cause}"))?;
        if url.scheme() != self.url.scheme() || !authority(&url).eq_ignore_ascii_case(self.authority()) {
            self.headers.retain(|(name, _)| HARMLESS_HEADERS.contains(&name.as_str()));
        }
        if (status == 303 && self.method != "HEAD") || (matches!(status, 301 | 302) && self.method == "POST") {
            self.method = "GET".into();
            self.body = None;
            self.headers.retain(|(name, _)| !name.starts_with("content-"));
        }
        self.url = url;
        Ok(())
    }

    pub fn is_https(&self) -> bool {
        self.url.scheme() == HTTPS
    }

    pub fn authority(&self) -> &str {
        authority(&self.url)
    }

    pub fn path_with_query(&self) -> String {
        let path = if self.url.path().is_empty() { "/" } else { self.url.path().as_str() };
        self.url.query().map_or_else(|| path.into(), |query| format!("{path}?{query}"))
    }
}

fn authority(url: &Uri<String>) -> &str {
    url.authority().map_or("", |authority| authority.as_str())
}

/// Reads a URL as people type it. The fragment is dropped, since it is never sent.
fn web_url(text: &str, base: Option<&Uri<String>>) -> Result<Uri<String>, String> {
    let wanted = text.trim().split('#').next().unwrap_or_default();
    // Brackets are common in queries, but must stay as they are around an IPv6 address.
    let (start, query) = wanted.split_at(wanted.find('?').unwrap_or(wanted.len()));
    let encoded: String =
        utf8_percent_encode(start, NOT_IN_URL).chain(utf8_percent_encode(query, NOT_IN_QUERY)).collect();
    let reference = UriRef::parse(encoded.as_str()).map_err(|error| format!("{text} is not a URL: {error}"))?;
    let url = match base {
        Some(base) => reference.resolve_against(base).ok(),
        None => Uri::try_from(reference).ok().map(|url| url.to_owned()),
    };
    let is_web = |url: &Uri<String>| url.has_authority() && (url.scheme() == HTTP || url.scheme() == HTTPS);
    url.filter(is_web).ok_or_else(|| format!("{text} does not start with http:// or https://"))
}

/// Replaces each `${NAME}`. The environment is read only if there is one, as each read is a step in the journal.
fn expand(text: &str, environment: fn() -> Pairs) -> Result<String, String> {
    let (mut output, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${")
        && let Some((name, after)) = after.split_once('}')
    {
        let variables = environment();
        let Some((_, value)) = variables.iter().find(|(known, _)| known == name) else {
            let known: Vec<&str> = variables.iter().map(|(name, _)| name.as_str()).collect();
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            return Err(format!("this tool has no variable or secret named {name}; it has {known}"));
        };
        output.extend([before, value]);
        rest = after;
    }
    Ok(output + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn environment() -> Pairs {
        vec![("TOKEN".into(), "placeholder".into())]
    }

    fn post() -> Request {
        let headers = vec![("X-Key".into(), "${TOKEN}".into())];
        Request::new("post", "https://a.example/x/y?k=${TOKEN}", headers, Some("${TOKEN}".into()), environment).unwrap()
    }

    #[test]
    fn variables_are_expanded_in_the_url_and_headers_only() {
        let mut request = post();
        assert_eq!(request.path_with_query(), "/x/y?k=placeholder");
        assert_eq!(request.headers[0], ("x-key".into(), "placeholder".into()));
        assert_eq!(request.body.as_deref(), Some("${TOKEN}"));
        request.redirect(307, "z?${TOKEN}").unwrap();
        assert_eq!(request.url.as_str(), "https://a.example/x/z?$%7BTOKEN%7D");
        assert!(expand("${OTHER}", environment).unwrap_err().ends_with("named OTHER; it has TOKEN"));
    }

    #[test]
    fn credentials_stay_with_their_origin() {
        for (location, kept) in [
            ("/z", true),
            ("https://A.example/", true),
            ("//b.example/", false),
            ("http://a.example/", false),
            ("https://a.example:8443/", false),
        ] {
            let mut request = post();
            request.redirect(307, location).unwrap();
            assert_eq!(request.headers.iter().any(|(name, _)| name == "x-key"), kept, "{location}");
        }
    }

    #[test]
    fn only_307_and_308_repeat_a_post() {
        for (status, method) in [(301, "GET"), (302, "GET"), (303, "GET"), (307, "POST"), (308, "POST")] {
            let mut request = post();
            request.redirect(status, "/z").unwrap();
            assert_eq!((request.method.as_str(), request.body.is_some()), (method, method == "POST"));
        }
    }

    #[test]
    fn a_url_is_read_as_people_type_it() {
        for (typed, authority, path) in [
            (" HTTP://a.example\n", "a.example", "/"),
            ("http://a.example?a[]=b c#top", "a.example", "/?a%5B%5D=b%20c"),
            ("http://[::1]:8/café%20x", "[::1]:8", "/caf%C3%A9%20x"),
        ] {
            let request = Request::new("GET", typed, Vec::new(), None, environment).unwrap();
            assert_eq!((request.authority(), request.path_with_query().as_str()), (authority, path));
        }
    }

    #[test]
    fn only_web_urls_are_followed() {
        assert!(post().redirect(302, "file:///notes").unwrap_err().contains("http://"));
    }
}
