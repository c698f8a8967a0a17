//! Tells from a name whether its value is a credential.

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

/// Words that say which of several credentials a name means, as in `API_KEY_PROD`.
const QUALIFIERS: &[&str] = &[
    "b64",
    "backup",
    "base",
    "base64",
    "ci",
    "dev",
    "development",
    "live",
    "local",
    "new",
    "old",
    "primary",
    "prod",
    "production",
    "sandbox",
    "secondary",
    "stage",
    "staging",
    "test",
    "value",
];

/// Whether a variable, header, parameter or option is named like a credential. Its last word decides.
pub fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let is_qualifier = |word: &&str| QUALIFIERS.contains(word) || word.bytes().all(|byte| byte.is_ascii_digit());
    let last = name.rsplit(['_', '-', '.', ' ']).find(|word| !is_qualifier(word)).unwrap_or_default();
    let is_whole_word = ["auth", "authorization", "cookie", "key", "pass", "pat", "pw", "pwd", "sig", "signature"];
    let endings = [
        "accesskey",
        "accountkey",
        "apikey",
        "credential",
        "credentials",
        "creds",
        "passphrase",
        "passwd",
        "password",
        "privatekey",
        "secret",
        "secretkey",
        "token",
    ];
    let is_secret = is_whole_word.contains(&last) || endings.iter().any(|ending| last.ends_with(ending));
    is_secret && !["idempotency", "websocket", "page", "public"].iter().any(|word| name.contains(word))
}

/// Whether a query parameter can only authenticate a call. `key` and `next_token` may also say what is asked for.
pub fn only_authenticates(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['-', '_'], "");
    ["apikey", "accesstoken", "authtoken", "securitytoken", "signature", "secret", "password", "subscriptionkey"]
        .iter()
        .any(|ending| name.ends_with(ending))
        || name == "sig"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_that_people_use_are_known() {
        let secret = "DB_PASS MYSQL_PWD SECRET_KEY_BASE API_KEY_PROD GITHUB_TOKEN_2 PGPASSWORD --api-key accessToken \
                      AWS_SECRET_ACCESS_KEY AccountKey SSH_PASSPHRASE x-api-key";
        let ordinary = "PATH MAX_TOKENS API_KEY_FILE TOKEN_URL page_token PUBLIC_KEY COMPASS MONKEY TEST --user";
        assert_eq!(secret.split(' ').find(|name| !names_a_secret(name)), None);
        assert_eq!(ordinary.split(' ').find(|name| names_a_secret(name)), None);
    }
}
