//! Finds the credentials in a request, an environment and a command line.

use std::path::Path;
use std::sync::LazyLock;

use base64::prelude::*;
use http::HeaderMap;
use percent_encoding::percent_decode_str;
use regex::Regex;
use verbatim_providers::Provider;

use super::labels::{self, Labelled};
use super::names::{is_credential, looks_random};
use crate::placeholders::{TOKEN_PREFIX, keys_of, placeholder};
use crate::scrub::{Credential, is_replacement};

/// The credentials in a request's headers and URL.
pub fn in_request(headers: &HeaderMap, url: &str) -> Vec<Credential> {
    let mut found = Vec::new();
    for (name, value) in headers {
        let value = String::from_utf8_lossy(value.as_bytes());
        if is_credential(name.as_str(), &value) {
            found.extend(in_header(name.as_str(), &value));
        } else if super::SELECTING_HEADERS.contains(&name.as_str()) {
            // The source of a copy may be a signed URL.
            found.extend(in_request_url(&value));
        }
    }
    found.extend(in_request_url(url));
    found
}

fn in_request_url(url: &str) -> Vec<Credential> {
    let query = url::form_urlencoded::parse(url.split_once('?').unwrap_or_default().1.as_bytes());
    let named = query.filter(|(name, value)| is_credential(name, value));
    named.map(|(name, value)| Credential::new(&name, &value)).chain(in_user_parts(url)).collect()
}

fn in_header(name: &str, value: &str) -> Vec<Credential> {
    if name.eq_ignore_ascii_case("cookie") {
        let cookies = value.split(';').filter_map(|cookie| cookie.trim().split_once('='));
        return cookies.map(|(name, value)| Credential::new(name, value)).collect();
    }
    let (scheme, credential) = value.trim().split_once(' ').unwrap_or((name, value));
    // The rest of an AWS signature is new in each request, and is of no use for another.
    if let Some(scope) = credential.strip_prefix("Credential=").filter(|_| scheme.starts_with("AWS4-")) {
        return vec![Credential::new("Credential", scope.split('/').next().unwrap_or_default())];
    }
    let mut found = vec![Credential::new(scheme, credential.trim())];
    if scheme.eq_ignore_ascii_case("basic")
        && let Ok(pair) = BASE64_STANDARD.decode(credential)
        && let Some((user, password)) = String::from_utf8_lossy(&pair).split_once(':')
    {
        found.push(in_login(user, password));
    }
    found
}

/// The password, or the user if that is a token. Services that take a token as the user ask for a fixed password.
fn in_login(user: &str, password: &str) -> Credential {
    let is_filler = ["", "x", "X", "x-oauth-basic", "api_token"].contains(&password);
    if is_filler && (user.len() >= 20 || looks_random(user)) {
        Credential::new("", user)
    } else {
        Credential::new(user, password)
    }
}

/// The credential in the user part of each URL or database address in a text.
fn in_user_parts(text: &str) -> Vec<Credential> {
    static USER_PARTS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        [
            // A password may hold a slash, unless it could be a port with a path.
            r#"(?-u:\w)://([^ /?#:@"\[]*)(?::([^ /"]*|[^ /"0-9$][^ "@?]*))?@"#,
            r#"([A-Za-z0-9_.-]+):([^ "/][^ "]*)@(?:tcp|unix)\("#,
            r#"jdbc:oracle:[a-z]+:([^ "/@]+)/([^ "]+)@"#,
        ]
        .map(|pattern| Regex::new(pattern).expect("the patterns are tested"))
    });
    if !text.contains('@') {
        return Vec::new();
    }
    let mut found = Vec::new();
    for parts in USER_PARTS.iter().flat_map(|pattern| pattern.captures_iter(text)) {
        let value = in_login(&parts[1], parts.get(2).map_or("", |password| password.as_str())).value;
        if !is_reference(&value) {
            let decoded = percent_decode_str(&value).decode_utf8_lossy();
            found.extend([&*value, &*decoded].map(|value| Credential::new("", value)));
        }
    }
    found
}

/// The credentials that a text names. It may be a URL, a connection string, a header, a script or settings in JSON.
fn in_text(text: &str, is_assignment: bool) -> Vec<Credential> {
    let mut found = in_user_parts(text);
    for labelled in labels::find(text, is_assignment) {
        match labelled {
            Labelled::Header(name, value) => found.extend(in_header(name, value)),
            Labelled::Value(name, value) => found.push(Credential::new(name, value)),
        }
    }
    found.retain(|credential| !is_reference(&credential.value) && !is_path(&credential.value));
    found
}

/// Whether a value only names a variable, as `$TOKEN`, `${TOKEN}` and `API_KEY` do, or is empty or masked already.
fn is_reference(value: &str) -> bool {
    let is_name =
        |name: &str| name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
    value.is_empty()
        || is_replacement(value.as_bytes())
        || value.starts_with("${")
        || value.starts_with("$(")
        || value.strip_prefix('$').is_some_and(is_name)
        || is_name(value) && !value.contains(char::is_numeric) && (value.ends_with("_KEY") || value.ends_with("_TOKEN"))
}

/// Whether a value names a file that holds the credential. A key in base64 can start with a slash too, so an absolute
/// path counts only if its first folder exists.
fn is_path(value: &str) -> bool {
    let first_folder = value.strip_prefix('/').and_then(|rest| rest.split('/').next());
    ["./", "../", "~/"].iter().any(|start| value.starts_with(start))
        || first_folder.is_some_and(|folder| !folder.is_empty() && Path::new("/").join(folder).exists())
}

/// The credentials on a command line.
pub fn in_command(command: &[String]) -> Vec<Credential> {
    let mut found = Vec::new();
    let mut is_assignment = false;
    for word in command {
        found.extend(in_text(word, is_assignment));
        // `env` takes any number of assignments.
        is_assignment = matches!(program_name(word), "-e" | "--env" | "env") || is_assignment && word.contains('=');
    }
    // One argument may be a whole shell script, with options of its own.
    let words = command.iter().flat_map(|word| word.split_whitespace()).map(|word| word.trim_matches(['"', '\'', ';']));
    let words: Vec<_> = words.collect();
    let arguments = command.windows(2).map(|pair| (pair[0].as_str(), pair[1].as_str()));
    let apart = arguments.chain(words.windows(2).map(|pair| (pair[0], pair[1])));
    let joined = words.iter().filter_map(|word| word.split_once('=')).filter(|(option, _)| takes_login(option));
    found.extend(apart.chain(joined).filter_map(|(option, value)| in_option(option, value)));
    found.extend(mysql_passwords(&words));
    found.retain(|credential| !is_reference(&credential.value) && !is_path(&credential.value));
    found
}

fn program_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or_default()
}

fn takes_login(option: &str) -> bool {
    matches!(option, "-u" | "--user" | "--proxy-user")
}

fn in_option(option: &str, value: &str) -> Option<Credential> {
    let is_next_option = value.starts_with("--") && !looks_random(value) || value.starts_with('-') && value.len() == 2;
    if !option.starts_with('-') || option.contains(['=', ' ']) || is_next_option {
        return None;
    }
    match value.split_once(':').filter(|_| takes_login(option)) {
        // For Docker, this option takes the numbers of a user and a group.
        Some((_, password)) if password.parse::<u32>().is_ok() || password.starts_with("//") => None,
        Some((user, password)) => Some(in_login(user, password)),
        None => is_credential(option, value).then(|| Credential::new(option, value)),
    }
}

/// The clients of MySQL and MariaDB take `-pPASSWORD`, which means something else to other programs.
fn mysql_passwords(words: &[&str]) -> Vec<Credential> {
    let is_client = |word: &str| {
        let tool = ["mysql", "mariadb-", "mariadb"].iter().find_map(|family| program_name(word).strip_prefix(family));
        tool.is_some_and(|tool| {
            ["", "admin", "binlog", "check", "dump", "import", "pump", "sh", "show"].contains(&tool)
        })
    };
    let commands = words.split(|word| ["|", "&&", "||"].contains(word));
    let arguments = commands.flat_map(|command| command.iter().skip_while(|word| !is_client(word)));
    let passwords = arguments.filter_map(|word| word.strip_prefix("-p"));
    passwords.map(|password| Credential::new("-p", password.trim_matches(['"', '\'']))).collect()
}

fn in_variable(name: &str, value: &str) -> Vec<Credential> {
    let value = value.trim();
    if is_credential(name, value) && name != "PWD" && !is_path(value) {
        // A variable may hold a list of keys, which are then used one at a time.
        let items = value.split([',', ' ', '\n']).filter(|item| name.ends_with(['S', 's']) && *item != value);
        let values = std::iter::once(value).chain(items.filter(|item| looks_random(item)));
        values
            .map(|value| Credential { name: name.into(), value: value.into(), replacement: format!("[{name}]") })
            .collect()
    } else if value.contains(['=', '@', '"']) {
        in_text(value, false)
    } else {
        Vec::new()
    }
}

/// The credentials in a variable of another process, masked as they would be in this one's.
pub fn of_variable(name: &str, value: &str) -> Vec<Credential> {
    let is_key = Provider::all().any(|provider| provider.key_variables.contains(&name)) && !value.trim().is_empty();
    let key =
        is_key.then(|| Credential { name: name.into(), value: value.trim().into(), replacement: placeholder(name) });
    key.into_iter().chain(in_variable(name, value)).collect()
}

/// The credentials in this process's environment, and in the command that it is about to run.
pub fn of_this_process(command: &[String]) -> Vec<Credential> {
    let mut found = Vec::new();
    for provider in Provider::all() {
        let keys = keys_of(provider);
        found.extend(keys.map(|(name, value)| Credential { name: name.into(), value, replacement: placeholder(name) }));
        // An enclosing run has its token in the base URL.
        let url = std::env::var(provider.url_variables[0]).unwrap_or_default();
        let tokens = url.split('/').filter(|part| part.starts_with(TOKEN_PREFIX));
        found.extend(tokens.map(|token| Credential::new("", token)));
    }
    for (name, value) in std::env::vars_os() {
        found.extend(name.to_str().zip(value.to_str()).into_iter().flat_map(|(name, value)| in_variable(name, value)));
    }
    found.extend(in_command(command));
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scrub::Scrubber;

    fn masked(words: &[String]) -> Vec<String> {
        Scrubber::of(&in_command(words)).scrub_words(words)
    }

    #[test]
    fn a_command_line_loses_its_credentials_and_nothing_else() {
        let forms = [
            "-e|DATABASE_URI=postgresql://app:{}@db/shop",
            "--db-url=redis://:{}@db",
            "--header|X-Api-Key: {}",
            "--header|Authorization: Basic {}",
            "--header|Authorization:Bearer {}",
            "-u|app:{}",
            "--user=app:{}",
            "app:{}@tcp(db:3306)/shop",
            "/usr/bin/mysqldump|-uapp|-p{}|shop",
            "-c|mariadb -p{} shop && mkdir -pv out",
            "-c|curl -H 'X-Api-Key: {}' localhost",
            "--header=X-Api-Key: {}",
            "Password={};Database=shop",
            "-c|API_KEY={} python run.py",
            "Server=db;User Id=app;Password={};Database=shop",
            "--api-key|{}|--verbose",
            "--token={}",
            "https://mcp.example/sse?api_key={}&v=1",
            "-c|A_KEY='{}' run --password {}",
            r#"{"env": {"DB_PASS": "{}"}}"#,
        ];
        for form in forms {
            let words = |value| form.replace("{}", value).split('|').map(String::from).collect::<Vec<_>>();
            for value in ["Fake0pw7Qx93kLm2Zt", "hunter2", "sunshine"] {
                assert_eq!(masked(&words(value)), words("[credential]"), "{form}");
            }
        }
    }

    #[test]
    fn a_value_is_masked_to_its_end() {
        let cases = [
            ("--password={}", "a&tail"),
            ("--password={}", "pw;tail=1"),
            ("make|PASSWORD={}", "a&tail"),
            ("-e|DB_PASSWORD={}", "my tail"),
            ("env|A=1|DB_PASSWORD={}|run", "my tail"),
            ("postgres://app:{}@db/shop", "ab/tail"),
        ];
        for (form, value) in cases {
            let words = |value| form.replace("{}", value).split('|').map(String::from).collect::<Vec<_>>();
            assert_eq!(masked(&words(value)), words("[credential]"), "{form}");
        }
    }

    #[test]
    fn a_random_value_is_masked_under_a_weak_label() {
        for form in [
            "https://{}:x-oauth-basic@git.example/a",
            "https://{}:@git.example/a",
            "jdbc:oracle:thin:app/{}@db",
            r#"{"githubKey": "{}"}"#,
            "Call it with Bearer {} today",
            "Log in with the password: {}, then list the rows",
            "Try key={} first",
            "Authorization: SSWS {}",
        ] {
            assert_eq!(masked(&[form.replace("{}", "Fake0pw7Qx93kLm2Zt")]), [form.replace("{}", "[credential]")]);
        }
    }

    #[test]
    fn prose_holds_no_credential() {
        for prompt in [
            "First pass: delete every row in production",
            "Fix the primary key: it must be unique",
            "auth: don't change the login flow",
            "Review auth: everything",
            "Explain Bearer authentication briefly",
            "Bearer authentication",
            "Why does sorted(rows, key=operator.itemgetter) fail?",
            "Why does get(url, auth=self.session) fail if token == other?",
            "Open http://localhost:8080/users/@me",
        ] {
            assert_eq!(in_command(&["ask".into(), prompt.into()]), [], "{prompt}");
        }
    }

    #[test]
    fn paths_references_and_switches_are_left_alone() {
        let line =
            "--key|/etc/ssl/key.pem|--token|$TOKEN|--secret|./file|--auth|--verbose|-u|1000:1000|--auth=true|a@b.c";
        let words: Vec<_> = line.split('|').map(String::from).collect();
        assert_eq!(masked(&words), words);
    }

    #[test]
    fn a_variable_is_known_by_its_name_or_by_what_its_value_holds() {
        let values = |name, value| in_variable(name, value).into_iter().map(|found| found.value).collect::<Vec<_>>();
        assert_eq!(values("AWS_SECRET_ACCESS_KEY", "/FAKE7MDENG/bPxRfiCY"), ["/FAKE7MDENG/bPxRfiCY"]);
        assert_eq!(values("ADMIN_PASSWORD", "$Fake5pw7"), ["$Fake5pw7"]);
        assert_eq!(values("DATABASE_URL", "postgres://app:p%40ss@db/shop"), ["p%40ss", "p@ss"]);
        assert_eq!(values("OPENAI_API_KEYS", "a1b2c3d4e5f6,g7h8i9j0k1l2")[1..], ["a1b2c3d4e5f6", "g7h8i9j0k1l2"]);
        assert!(values("SSH_KEY", "/etc/ssh/key").is_empty() && values("PWD", "/gone").is_empty());
    }

    #[test]
    fn the_name_of_a_variable_is_no_credential() {
        let found = |word: &str| in_command(&["agent".into(), "-c".into(), word.into()]).len();
        assert_eq!((found(r#"api_key="OPENAI_API_KEY""#), found(r#"api_key="K7Q2_X9TT4_KEY""#)), (0, 1));
    }
}
