//! What to send, and how a redirect changes it.

use url::{ParseError, Position, Url};

/// Any other header may be a credential, so only these follow a redirect to another origin.
const HARMLESS_HEADERS: [&str; 4] = ["accept", "accept-language", "content-type", "user-agent"];

type Pairs = Vec<(String, String)>;

pub struct Request {
    pub method: String,
    pub url: Url,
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
        if url.origin() != self.url.origin() {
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
        self.url.scheme() == "https"
    }

    pub fn authority(&self) -> &str {
        self.url.authority()
    }

    pub fn path_with_query(&self) -> &str {
        &self.url[Position::BeforePath..]
    }
}

/// Reads a URL as browsers do. The fragment is dropped, since it is never sent.
fn web_url(text: &str, base: Option<&Url>) -> Result<Url, String> {
    match Url::options().base_url(base).parse(text) {
        Ok(mut url) if matches!(url.scheme(), "http" | "https") => {
            url.set_fragment(None);
            Ok(url)
        }
        Ok(_) | Err(ParseError::RelativeUrlWithoutBase) => {
            Err(format!("{text} does not start with http:// or https://"))
        }
        Err(ParseError::IdnaError) => {
            Err(format!("the host of {text} is not valid; write an international name in its xn-- form"))
        }
        Err(error) => Err(format!("{text} is not a URL: {error}")),
    }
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
        assert_eq!(request.url.as_str(), "https://a.example/x/z?${TOKEN}");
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
    fn a_url_is_read_as_browsers_read_it() {
        for (typed, authority, path) in [
            (" HTTP://a.example\n", "a.example", "/"),
            ("http://a.example?a[]=b c#top", "a.example", "/?a[]=b%20c"),
            ("http://a.example:80/x/../rows[1]/100%?q=5%", "a.example", "/rows[1]/100%?q=5%"),
            ("http://[::1]:8/café%20x", "[::1]:8", "/caf%C3%A9%20x"),
        ] {
            let request = Request::new("GET", typed, Vec::new(), None, environment).unwrap();
            assert_eq!((request.authority(), request.path_with_query()), (authority, path));
        }
    }

    #[test]
    fn only_web_urls_are_followed() {
        assert!(post().redirect(302, "file:///notes").unwrap_err().contains("http://"));
    }
}
