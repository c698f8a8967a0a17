//! Tells from a name, and from the look of its value, whether that value is a credential.

/// Any other header might carry a credential, so only these are recorded.
const KEPT_HEADERS: &[&str] = &[
    "accept",
    "anthropic-beta",
    "anthropic-version",
    "content-encoding",
    "content-type",
    "location",
    "mcp-protocol-version",
    "openai-beta",
    "range",
    "request-id",
    "retry-after",
    "retry-after-ms",
    "user-agent",
    "x-amz-date",
    "x-amz-target",
    "x-request-id",
    "x-should-retry",
];

/// Whether a header of an exchange, named in lower case, is recorded.
pub fn is_kept(name: &str) -> bool {
    KEPT_HEADERS.contains(&name)
}

/// The headers with which a request names another resource or operation than its method and URL do.
pub const SELECTING_HEADERS: [&str; 19] = [
    "depth",
    "destination",
    "host",
    "if-match",
    "if-none-match",
    "if-range",
    "if-unmodified-since",
    "overwrite",
    "soapaction",
    "x-amz-copy-source",
    "x-amz-copy-source-range",
    "x-goog-copy-source",
    "x-goog-if-generation-match",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-ms-copy-source",
    "x-original-url",
    "x-rewrite-url",
];

/// Whether this header is recorded in a request of an observed process.
///
/// The caller leaves out a `Host` that only repeats the URL.
pub fn is_kept_in_request(name: &str) -> bool {
    is_kept(name) || SELECTING_HEADERS.contains(&name)
}

/// The other headers of a response to a contained or intercepted process that are recorded. Package managers and SDKs
/// need them in a replay.
const KEPT_IN_RESPONSES: &str = "accept-ranges age allow cache-control content-disposition content-language \
                                 content-length content-range date docker-content-digest etag expires last-modified \
                                 link mcp-session-id vary www-authenticate x-amzn-errortype x-amzn-requestid \
                                 x-goog-upload-status x-goog-upload-url x-next-page x-total x-total-count \
                                 x-total-pages";

/// Whether this header is recorded in a response to a contained or intercepted process, or in a cassette.
pub fn is_kept_in_response(name: &str) -> bool {
    is_kept(name) || is_among(KEPT_IN_RESPONSES, name) || name.starts_with("x-amzn-bedrock-")
}

/// Words that say which of several credentials a name means, as in `API_KEY_PROD`.
const QUALIFIERS: &str = "admin b64 backup base base64 ci dev development live local new old primary prod production \
                          readonly root sandbox secondary stage staging test value";
/// Last words of a name whose value only describes a credential, as in `TOKEN_URL`.
const DESCRIPTIONS: &str = "account address arn dir endpoint file fingerprint hash host id ids issuer mint name path \
                            uri url version";
/// These name a credential only as whole words, since `compass` and `monkey` do not.
const SECRET_WORDS: &str = "auth authorization bearer cookie jwt key pass pat pw pwd sig signature";
const SECRET_ENDINGS: &str = "accesskey accountkey apikey credential credentials creds passphrase passwd password \
                              privatekey secret secretkey token";
/// Whole names, with no separators, of the cursors of a list.
const CURSORS: &str = "pagetoken nextpagetoken prevpagetoken previouspagetoken startpagetoken";

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

fn ends_with_any(list: &str, word: &str) -> bool {
    list.split(' ').any(|ending| word.ends_with(ending))
}

/// A name in lower case with no separators, so that `--api-key` and `apiKey` are equal.
fn joined(name: &str) -> String {
    name.to_ascii_lowercase().replace(['_', '-', '.', ' '], "")
}

/// No shorter value looks random.
pub const MIN_RANDOM_LEN: usize = 12;

/// Whether letters and digits alternate more than they do in words, or run on for longer.
pub fn looks_random(value: &str) -> bool {
    let is_change = |[a, b]: &&[u8; 2]| {
        a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric() && a.is_ascii_digit() != b.is_ascii_digit()
    };
    let changes = value.as_bytes().array_windows().filter(is_change).count();
    let longest_run = value.split(|letter: char| !letter.is_ascii_alphanumeric()).map(str::len).max().unwrap_or(0);
    value.len() >= MIN_RANDOM_LEN && changes >= 4 || longest_run >= 16 && changes >= 1 || longest_run >= 32
}

/// Whether a variable, header, parameter or option holds a credential.
///
/// A name that ends like a credential's is enough. With a name that only hints at one, the value must look random.
pub fn is_credential(name: &str, value: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let mut words: Vec<_> = lower.split(['_', '-', '.', ' ']).collect();
    let is_qualifier = |word: &str| is_among(QUALIFIERS, word) || word.bytes().all(|byte| byte.is_ascii_digit());
    while words.pop_if(|word| is_qualifier(word)).is_some() {}
    let Some(last) = words.last() else { return false };
    let whole = words.concat();
    if lower.starts_with("--no-")
        || is_among(CURSORS, &whole)
        || is_among(DESCRIPTIONS, last)
        || ends_with_any("foreignkey idempotencykey partitionkey publickey sortkey websocketkey", &whole)
        || whole.ends_with("idempotencytoken")
        || words.contains(&"public") && ends_with_any("key token", last)
    {
        return false;
    }
    let is_sure = (is_among(SECRET_WORDS, last) || ends_with_any(SECRET_ENDINGS, last) || whole.ends_with("apikeys"))
        && !ends_with_any("configkey primarykey projectkey", &whole);
    let has_hint = || {
        ends_with_any("key keys secrets tokens", last)
            || whole.contains("apikey")
            || words.iter().any(|word| ends_with_any(SECRET_ENDINGS, word))
    };
    is_sure || looks_random(value) && has_hint()
}

/// Whether a query parameter can only authenticate a call. `key` and `next_token` may also say what is asked for.
pub fn only_authenticates(name: &str) -> bool {
    let name = joined(name);
    ends_with_any("apikey accesstoken authtoken jwt securitytoken signature secret password subscriptionkey", &name)
        || name == "sig"
}

/// How sure it is that a masked value on a command line does not say what the command works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// Neither the name nor the value shows it, as in `--secret staging/db` and `--auth none`.
    Doubtful,
    /// One of them does.
    Likely,
    /// The name only authenticates, and the value looks random.
    Sure,
}

impl Certainty {
    /// Judges a value by the name that it was found under. That may be a user, a cookie or a scheme, or be empty.
    pub fn of(name: &str, value: &str) -> Self {
        let whole = joined(name);
        let is_secret_key =
            only_authenticates(name) || ends_with_any("accesskey accountkey privatekey secretkey", &whole);
        let may_name_data = ends_with_any("key keys nexttoken continuationtoken", &whole) && !is_secret_key;
        let may_be_a_setting = ends_with_any("auth credential credentials creds secret", &whole) || whole == "token";
        match looks_random(value) {
            // The address of a currency's token looks random too.
            true if whole.ends_with("token") && value.starts_with("0x") => Self::Doubtful,
            true if may_name_data => Self::Likely,
            true => Self::Sure,
            false if may_name_data || may_be_a_setting => Self::Doubtful,
            false => Self::Likely,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RANDOM: &str = "Fake0pw7Qx93kLm2Zt";

    #[test]
    fn the_names_that_people_use_are_known() {
        let secret = "DB_PASS MYSQL_PWD SECRET_KEY_BASE API_KEY_PROD GITHUB_TOKEN_2 PGPASSWORD --api-key accessToken \
                      AWS_SECRET_ACCESS_KEY AccountKey SSH_PASSPHRASE x-api-key PAGERDUTY_API_KEY STATUSPAGE_TOKEN \
                      CLOUDFLARE_PAGES_API_TOKEN FB_PAGE_TOKEN WEBSOCKET_SECRET REPUBLIC_PASSWORD DB_PASSWORD_ADMIN \
                      OPENAI_API_KEYS --jwt --bearer";
        assert_eq!(secret.split(' ').find(|name| !is_credential(name, "hunter2")), None);
    }

    #[test]
    fn a_name_that_only_hints_needs_a_random_value() {
        let hints = "AWS_BEARER_TOKEN_BEDROCK API_KEY_OPENAI TOKEN_GITHUB githubKey CLIENT_SECRETS JIRA_PROJECT_KEY \
                     GIT_CONFIG_KEY_0 MAX_TOKENS --primary-key --password-stdin";
        for name in hints.split(' ') {
            assert!(is_credential(name, RANDOM) && !is_credential(name, "safe.directory"), "{name}");
        }
    }

    #[test]
    fn an_ordinary_name_holds_no_credential() {
        let ordinary = "PATH API_KEY_FILE TOKEN_URL page_token nextPageToken PUBLIC_KEY COMPASS TEST --user --no-auth \
                        --sort-key partitionKey sec-websocket-key idempotency-key";
        assert_eq!(ordinary.split(' ').find(|name| is_credential(name, RANDOM)), None);
        assert!(!is_credential("MONKEY", "capuchin"));
    }
}
