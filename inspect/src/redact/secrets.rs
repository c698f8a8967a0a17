//! Patterns for what secrets look like. They miss a secret that has no recognisable form, and may match an example.

use super::matcher::Cause;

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
        r"(?-u)-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:[^-]|-[^-])*?[A-Za-z0-9+/]{40}(?:(?:[^-]|-[^-])*-----END|[\sA-Za-z0-9+/=]*)",
    ),
    ("Verbatim signing key", r"(?-u)PRIVATE\+KEY\+[^\s+]+\+[0-9a-f]{8}\+[A-Za-z0-9+/]{44}"),
    ("JSON web token", r"(?-u)\beyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{20,}"),
    ("password in a URL", r#"(?-u)://[\w.%+-]*:[^\s/@:"'\\<>{}$*]{6,}@[\w-]"#),
    ("authorization header", r#"(?i-u)authorization["']?\s*[:=]\s*["']?(?:bearer|basic|token) +[\w.~+/-]{16,}"#),
    (
        "named password or key",
        r#"(?i-u)(?:password|passwd|secret|(?:api|access|secret)[_-]?key|(?:access|auth|refresh)[_-]?token)["']?[ \t]*[:=][ \t]*["']?(?:[\w+/!@#%^&*-]{7,}[0-9]|[0-9][\w+/!@#%^&*-]{7}|[\w+/!@#%^&*-]+[0-9][\w+/!@#%^&*-]{6})[\w+/=!@#%^&*.-]*"#,
    ),
];

pub(super) fn patterns<'a>() -> impl Iterator<Item = (Cause, &'a str)> {
    KINDS.into_iter().map(|(kind, pattern)| (Cause::Secret(kind), pattern))
}

/// Whether the text holds a placeholder, which the host gives components and recorded processes instead of a secret.
pub(super) fn is_placeholder(text: &[u8]) -> bool {
    ["verbatim-secret-", "sk-verbatim-placeholder-"]
        .iter()
        .any(|mark| memchr::memmem::find(text, mark.as_bytes()).is_some())
}
