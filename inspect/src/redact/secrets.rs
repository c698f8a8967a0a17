//! Patterns for what secrets look like. They miss a secret that has no recognisable form, and may match an example.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexSet};

use super::labelled;
use super::matcher::{Cause, OnMatch};

/// Where a pattern has a group, only the group is the secret.
const KINDS: [(&str, &str); 14] = [
    ("model provider's key", r"(?-u)\b(?:sk-(?:ant-|proj-|svcacct-|or-)[\w-]{20,}|(?:sk-|gsk_|xai-)[A-Za-z0-9]{20,})"),
    ("AWS access key", r"(?-u)\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"),
    ("Google API key", r"(?-u)\bAIza[\w-]{35}"),
    ("GitHub token", r"(?-u)\b(?:gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,})"),
    ("GitLab token", r"(?-u)\bglpat-[\w-]{20,}"),
    ("Slack token", r"(?-u)\bxox[abeprs]-[A-Za-z0-9-]{20,}"),
    ("Stripe key", r"(?-u)\b[rs]k_live_[A-Za-z0-9]{20,}"),
    ("package or model hub token", r"(?-u)\b(?:(?:npm|hf)_[A-Za-z0-9]{30,}|pypi-AgE[\w-]{40,})"),
    (
        "private key",
        r"(?-u)-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:[^-]|-[^-])*?[A-Za-z0-9+/]{40}(?:(?:[^-]|-[^-])*-----END(?:[A-Z ]*-----)?|[\sA-Za-z0-9+/=]*)",
    ),
    ("Verbatim signing key", r"(?-u)PRIVATE\+KEY\+[^\s+]+\+[0-9a-f]{8}\+[A-Za-z0-9+/]{44}"),
    ("JSON web token", r"(?-u)\beyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{20,}"),
    ("password in a URL", r#"(?-u)://[\w.%+-]*:([^\s/@:"'\\<>{}$*\[]{6,})@[\w-]"#),
    ("signature in a URL", r"(?i-u)(?:[?&#]|&amp;)(?:[\w-]*signature|sig|hmac|jwt|auth)=([\w%+/.~=-]{16,})"),
    ("authorization header", r#"(?i-u)authorization["']?\s*[:=]\s*["']?(?:bearer|basic|token) +([\w.~+/-]{16,}=*)"#),
];
const LABELLED: &str = "named password or key";

static PATTERNS: LazyLock<[Regex; KINDS.len()]> =
    LazyLock::new(|| KINDS.map(|(_, pattern)| Regex::new(pattern).expect("the patterns are tested")));
/// Tells in one pass which patterns are worth a pass of their own.
static ANY_PATTERN: LazyLock<RegexSet> =
    LazyLock::new(|| RegexSet::new(KINDS.map(|(_, pattern)| pattern)).expect("the patterns are tested"));
static KEY_LINE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)[0-9]*[A-Za-z+/](?:[A-Za-z0-9+/]{15,}=*|[A-Za-z0-9+/]*=+)").expect("the pattern is tested")
});

/// A value that begins with the letter of an escape, as in `\npm_…`, takes the backslash with it.
pub(super) fn with_whole_escape(text: &[u8], value: Range<usize>) -> Range<usize> {
    let backslashes = text[..value.start].iter().rev().take_while(|byte| **byte == b'\\').count();
    value.start - backslashes % 2..value.end
}

/// Reports the value of each likely secret in a text that is already decoded.
///
/// The libraries in a component's code are full of examples such as `joe:password@host`. So in code, a value that is
/// known only by its label must also look random.
pub(super) fn find(text: &[u8], is_code: bool, found: OnMatch) {
    let mut report = |kind, value: Range<usize>, has_label: bool| {
        let is_example = is_code && has_label && !labelled::looks_random(&text[value.clone()]);
        if !is_example && !is_placeholder(&text[value.clone()]) {
            found(Cause::Secret(kind), with_whole_escape(text, value));
        }
    };
    for index in ANY_PATTERN.matches(text) {
        let (kind, _) = KINDS[index];
        for groups in PATTERNS[index].captures_iter(text) {
            let value = groups.get(1).unwrap_or_else(|| groups.get_match());
            if !value.as_bytes().contains(&b'"') {
                report(kind, value.range(), groups.len() > 1);
                continue;
            }
            // A private key may lie in several strings, and what stands between them is no part of it.
            for line in KEY_LINE.find_iter(value.as_bytes()) {
                report(kind, value.start() + line.start()..value.start() + line.end(), false);
            }
        }
    }
    labelled::find(text, |value| report(LABELLED, value, true));
}

/// Whether the text holds a placeholder, which the host gives components and recorded processes instead of a secret.
fn is_placeholder(text: &[u8]) -> bool {
    // Codex is given an id token whose header is `{"alg":"none"}` and whose signature is `"unsigned"`.
    let is_unsigned_token = text.starts_with(b"eyJhbGciOiJub25lIn0.") && text.ends_with(b".InVuc2lnbmVkIg");
    is_unsigned_token
        || ["verbatim-secret-", "sk-verbatim-placeholder-"]
            .iter()
            .any(|mark| memchr::memmem::find(text, mark.as_bytes()).is_some())
}
