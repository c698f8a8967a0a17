//! The parts of a request that a replay compares: its body, and the headers that select a version, feature, resource or
//! operation.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use verbatim_egress::credentials::SELECTING_HEADERS;
use verbatim_egress::scrub::Scrubber;
use verbatim_format::http::{Headers, header};
use verbatim_inspect::json_diff::{Difference, differences};

use super::document;
use super::masks::parts_under_masks;
use super::miss::MAX_DIFFERENCES;
use super::rules::{HEADER, Rules};

/// The compared headers whose values are lists.
const LIST_HEADERS: [&str; 6] =
    ["anthropic-beta", "anthropic-version", "mcp-protocol-version", "openai-beta", "range", "x-amz-target"];

/// The recorded headers that change what a server does with a request.
fn compared_headers() -> impl Iterator<Item = &'static str> {
    LIST_HEADERS.into_iter().chain(SELECTING_HEADERS)
}

/// The field of a model call that only tells the provider which cache to try. Some SDKs draw a new one for each run.
const CACHE_HINT: &str = "prompt_cache_key";

/// A URL or a `METHOD url` target with its query's parameters sorted by name. Those of one name keep their order.
pub(crate) fn with_sorted_query(target: &str) -> String {
    let Some((path, query)) = target.split_once('?') else { return target.into() };
    let mut parameters: Vec<_> = query.split('&').collect();
    // `a[][x]=1&a[][y]=2` builds a list, whose order matters as that of one name does.
    parameters.sort_by_cached_key(|parameter| {
        let name = url::form_urlencoded::parse(parameter.as_bytes()).next().unwrap_or_default().0;
        name.split("[]").next().unwrap_or_default().to_owned()
    });
    format!("{path}?{}", parameters.join("&"))
}

/// The items of each compared header that has any. Their order means nothing.
type HeaderItems = BTreeMap<&'static str, BTreeSet<String>>;

/// A request as it was sent or recorded.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    /// None for an MCP message, and for an imported request whose headers were not saved.
    pub headers: Option<&'a Headers>,
    pub body: &'a [u8],
}

/// A request under the ignore rules.
#[derive(PartialEq)]
pub(crate) struct ComparedRequest {
    pub headers: Option<HeaderItems>,
    pub body: Value,
}

/// Equal for requests that are compared as equal.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint {
    headers: Option<HeaderItems>,
    body: blake3::Hash,
}

impl Request<'_> {
    /// Whether it is certain, without parsing a body, that `recorded` answers this.
    pub fn repeats(&self, recorded: &Request, rules: &Rules) -> bool {
        self.body == recorded.body
            && self.boundary() == recorded.boundary()
            && recorded.header_items(rules).is_none_or(|items| Some(items) == self.header_items(rules))
    }

    pub fn compared(&self, is_mcp: bool, rules: &Rules) -> ComparedRequest {
        let mut body = document::parse(self.body, self.boundary().as_deref());
        if let Some(fields) = body.as_object_mut().filter(|fields| fields.contains_key("model")) {
            fields.shift_remove(CACHE_HINT);
        }
        let body = rules.apply(if is_mcp { super::mcp::content_of(body) } else { body });
        ComparedRequest { headers: self.header_items(rules), body }
    }

    pub fn scrubbed_headers(&self, scrubber: &Scrubber) -> Option<Headers> {
        Some(self.headers?.iter().map(|(name, value)| (name.clone(), scrubber.scrub(value))).collect())
    }

    fn header_items(&self, rules: &Rules) -> Option<HeaderItems> {
        let mut found = HeaderItems::new();
        for (name, value) in self.headers? {
            let Some(name) = compared_headers().find(|known| name.eq_ignore_ascii_case(known)) else {
                continue;
            };
            // A tag here only says what the client has in its cache. `*` forbids a write to replace anything.
            let is_cache_check = name == "if-none-match" && value.trim_ascii() != b"*";
            if is_cache_check || rules.uncompared_headers.contains(&name) {
                continue;
            }
            let is_list = LIST_HEADERS.contains(&name);
            for item in value.split(|byte| is_list && *byte == b',') {
                let item = rules.apply_to_header(name, item.trim_ascii().escape_ascii().to_string());
                if !item.is_empty() {
                    found.entry(name).or_default().insert(item);
                }
            }
        }
        Some(found)
    }

    fn boundary(&self) -> Option<String> {
        let content_type = header(self.headers?, "content-type");
        let (media_type, parameters) = content_type.split_once(';')?;
        let mut parameters = parameters.split(';').filter_map(|parameter| parameter.trim().split_once('='));
        let boundary = parameters.find(|(name, _)| name.eq_ignore_ascii_case("boundary"))?.1.trim_matches('"');
        (media_type.to_ascii_lowercase().starts_with("multipart/") && !boundary.is_empty()).then(|| boundary.into())
    }
}

impl ComparedRequest {
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint { headers: self.headers.clone(), body: document::digest(&self.body) }
    }

    /// Whether it differs from `recorded` only where that has a mask.
    pub fn fits_masks_of(&self, recorded: &Self) -> bool {
        (recorded.headers.is_none() || recorded.headers == self.headers)
            && parts_under_masks(&recorded.body.to_string(), &self.body.to_string()).is_some()
    }

    /// The path of each difference is the rule that would ignore it.
    pub fn differences_from(&self, recorded: &Self) -> Vec<Difference> {
        let mut found = Vec::new();
        if let (Some(recorded), Some(replayed)) = (&recorded.headers, &self.headers) {
            for name in compared_headers().filter(|name| recorded.get(name) != replayed.get(name)) {
                let shown = |headers: &HeaderItems| Some(Vec::from_iter(headers.get(name)?.iter().cloned()).join(","));
                found.push(Difference {
                    path: format!("{HEADER} {name}"),
                    recorded: shown(recorded),
                    replayed: shown(replayed),
                    differing_bytes: 0,
                });
            }
        }
        found.extend(differences(&recorded.body, &self.body, MAX_DIFFERENCES));
        found
    }
}

impl Fingerprint {
    /// The fingerprints of the recorded requests that answer this one: with its headers, and with none saved.
    pub fn answered_by(&self) -> [Self; 2] {
        [self.clone(), Self { headers: None, body: self.body }]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_that_the_journal_lacks_is_not_compared() {
        let headers: Headers = vec![("if-match".into(), b"one".to_vec())];
        let none = Headers::new();
        let live = Request { headers: Some(&headers), body: b"" };
        let recorded = Request { headers: Some(&none), body: b"" };
        let mut rules = Rules::default();
        assert!(!live.repeats(&recorded, &rules));
        rules.uncompared_headers.push("if-match");
        assert!(live.repeats(&recorded, &rules));
    }

    #[test]
    fn only_the_order_of_different_parameters_is_set_aside() {
        let is_same = |a: &str, b: &str| with_sorted_query(&format!("/?{a}")) == with_sorted_query(&format!("/?{b}"));
        assert!(is_same("b=1&a=2&b=0", "a=2&b=1&b=0"));
        assert!(!is_same("b=1&b=0", "b=0&b=1") && !is_same("b=1&%62=0", "%62=0&b=1"));
        assert!(!is_same("a[][x]=1&a[][y]=2", "a[][y]=2&a[][x]=1"));
    }
}
