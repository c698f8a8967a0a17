//! Finds the credentials in a request, an environment and a command line.

use std::path::Path;
use std::sync::LazyLock;

use base64::prelude::*;
use http::HeaderMap;
use percent_encoding::percent_decode_str;
use regex::Regex;
use verbatim_providers::Provider;

use super::names::names_a_secret;
use crate::placeholders::{TOKEN_PREFIX, keys_of, placeholder};
use crate::scrub::{Credential, is_replacement};

/// The credentials in a request's headers and URL.
pub fn in_request(headers: &HeaderMap, url: &str) -> Vec<Credential> {
    let mut found = Vec::new();
    for (name, value) in headers.iter().filter(|(name, _)| names_a_secret(name.as_str())) {
        found.extend(in_header(name.as_str(), &String::from_utf8_lossy(value.as_bytes())));
    }
    let query = url::form_urlencoded::parse(url.split_once('?').unwrap_or_default().1.as_bytes());
    found.extend(query.filter(|(name, _)| names_a_secret(name)).map(|(name, value)| Credential::new(&name, &value)));
    found.extend(in_user_parts(url));
    found
}

fn in_header(name: &str, value: &str) -> Vec<Credential> {
    if name.eq_ignore_ascii_case("cookie") {
        let cookies = value.split(';').filter_map(|cookie| cookie.trim().split_once('='));
        return cookies.map(|(name, value)| Credential::new(name, value)).collect();
    }
    let (scheme, credential) = value.trim().split_once(' ').unwrap_or((name, value));
    let mut found = vec![Credential::new(scheme, credential.trim())];
    if scheme.eq_ignore_ascii_case("basic")
        && let Ok(pair) = BASE64_STANDARD.decode(credential)
        && let Some((user, password)) = String::from_utf8_lossy(&pair).split_once(':')
    {
        found.push(Credential::new(user, password));
    }
    found
}

/// The password of each URL in a text. A user with no password is a token if it is too long to be a name.
fn in_user_parts(text: &str) -> Vec<Credential> {
    static USER_PART: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?-u:\w)://([^ /?#:@"]*)(?::([^ /"]+))?@"#).expect("the pattern is tested"));
    if !text.contains('@') {
        return Vec::new();
    }
    let mut found = Vec::new();
    for parts in USER_PART.captures_iter(text) {
        let value = parts.get(2).or(parts.get(1).filter(|user| user.len() >= 20)).map_or("", |value| value.as_str());
        if !is_reference(value) {
            found.extend(
                [value, &percent_decode_str(value).decode_utf8_lossy()].map(|value| Credential::new("", value)),
            );
        }
    }
    found
}

/// The credentials that a text names. It may be a URL, a connection string, a header, a script or settings in JSON.
fn in_text(text: &str) -> Vec<Credential> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?<name>[A-Za-z0-9_.-]+)(?:\\?"\s*:\s*|\s*=\s*|(?<header>: ?))"#).expect("the pattern is tested")
    });
    let mut found = in_user_parts(text);
    // Most variables are plain values, and compiling the pattern takes longer than all else here.
    let labels = text.contains(['=', ':']).then(|| NAME.captures_iter(text)).into_iter().flatten();
    for label in labels.filter(|label| names_a_secret(&label["name"])) {
        let rest = &text[label.get_match().end()..];
        if label.name("header").is_some() {
            let value = rest.split(['"', '\'', '\n']).next().unwrap_or_default();
            found.extend(in_header(&label["name"], value));
        } else {
            let value = value_at(rest);
            found.push(Credential::new(&label["name"], value));
            // In a connection string a value may hold spaces and ampersands, and ends at a semicolon.
            let is_pair = text.contains(';') && rest.starts_with(value);
            let whole = rest.split(';').next().filter(|whole| is_pair && *whole != value && !whole.contains('='));
            found.extend(whole.map(|whole| Credential::new(&label["name"], whole)));
        }
    }
    let bearers = text.split("Bearer ").skip(1).filter_map(|rest| rest.split([' ', '"', '\'', '\\']).next());
    found.extend(bearers.map(|token| Credential::new("Bearer", token)));
    found.retain(|credential| !is_reference(&credential.value) && !is_path(&credential.value));
    found
}

/// The value at the start of a text: what is in quotes, or else up to the next separator.
fn value_at(text: &str) -> &str {
    let (rest, ends): (&str, &[char]) = match text.trim_start_matches('\\').split_at_checked(1) {
        Some(("\"", rest)) => (rest, &['"']),
        Some(("'", rest)) => (rest, &['\'']),
        _ => (text, &[' ', '\n', ';', '&', '"', '\'']),
    };
    rest.split(ends).next().unwrap_or_default().trim_end_matches('\\')
}

/// Whether a value only names a variable, as `$TOKEN` and `${TOKEN}` do, or is empty or masked already.
fn is_reference(value: &str) -> bool {
    let is_name =
        |name: &str| name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
    value.is_empty()
        || is_replacement(value.as_bytes())
        || value.starts_with("${")
        || value.starts_with("$(")
        || value.strip_prefix('$').is_some_and(is_name)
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
    let mut found: Vec<_> = command.iter().flat_map(|word| in_text(word)).collect();
    // One argument may be a whole shell script, with options of its own.
    let words = command.iter().flat_map(|word| word.split_whitespace()).map(|word| word.trim_matches(['"', '\'', ';']));
    let words: Vec<_> = words.collect();
    let arguments = command.windows(2).map(|pair| (pair[0].as_str(), pair[1].as_str()));
    for (option, value) in arguments.chain(words.windows(2).map(|pair| (pair[0], pair[1]))) {
        let credential = match value.split_once(':') {
            _ if !option.starts_with('-') || option.contains(['=', ' ']) || value.starts_with("--") => continue,
            // For Docker, this option takes the numbers of a user and a group.
            Some((user, password)) if matches!(option, "-u" | "--user" | "--proxy-user") => {
                if password.parse::<u32>().is_ok() || password.starts_with("//") {
                    continue;
                }
                Credential::new(user, password)
            }
            _ if names_a_secret(option) && !(value.starts_with('-') && value.len() == 2) => {
                Credential::new(option, value)
            }
            _ => continue,
        };
        if !is_reference(&credential.value) && !is_path(&credential.value) {
            found.push(credential);
        }
    }
    found
}

fn in_variable(name: &str, value: &str) -> Vec<Credential> {
    let value = value.trim();
    if names_a_secret(name) && name != "PWD" && !is_path(value) {
        vec![Credential { name: name.into(), value: value.into(), replacement: format!("[{name}]") }]
    } else if value.contains(['=', '@', '"']) {
        in_text(value)
    } else {
        Vec::new()
    }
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
        assert!(values("SSH_KEY", "/etc/ssh/key").is_empty() && values("PWD", "/gone").is_empty());
    }
}
