//! Values that check themselves as they are read, so that an error points at their line.

use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;
use url::Url;
use verbatim_egress::hosts::Pattern;
use verbatim_format::frame::MAX_BODY;
use verbatim_format::{HostGrant, Limits, SecretSource};

use super::document::{Secret, SecretParts};

const MAX_TIME: Duration = Duration::from_secs(365 * 24 * 3600);
const NO_SOURCE: &str = "a secret is named, never written here: give one of `env = \"VARIABLE\"` and `file = \"path\"`";

/// Defines types that are read as `$raw` and then validated by `$check`.
macro_rules! checked {
    ($($(#[$attribute:meta])* $name:ident($inner:ty) = $check:ident($raw:ty);)*) => {$(
        $(#[$attribute])*
        pub(super) struct $name(pub $inner);

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $check(<$raw>::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
            }
        }
    )*};
}

checked! {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    ToolName(String) = tool_name(String);
    StoreName(String) = store_name(String);
    GuestPath(String) = guest_path(String);
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    HomePath(String) = home_path(String);
    PathPattern(String) = path_pattern(String);
    Command(Vec<String>) = command(toml::Value);
    BaseUrl(String) = base_url(String);
    #[derive(Clone, Copy)]
    Time(Duration) = time(String);
    #[derive(Clone, Copy)]
    Size(u64) = size(toml::Value);
    Key(SecretSource) = key(toml::Value);
    SecretEntry(SecretParts) = secret(toml::Value);
    PublicEntry(HostGrant) = public_entry(toml::Value);
    LocalEntry(HostGrant) = local_entry(toml::Value);
}

type Checked<T> = Result<T, String>;

fn require(holds: bool, problem: &str) -> Checked<()> {
    if holds { Ok(()) } else { Err(problem.into()) }
}

fn tool_name(name: String) -> Checked<String> {
    require(name != super::HARNESS, "a tool cannot be named `harness`")?;
    let is_plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter));
    let is_usable = is_plain && (1..=32).contains(&name.len()) && !name.contains("__") && !name.ends_with('_');
    require(
        is_usable,
        "a tool's name has up to 32 letters, digits, `-` and single `_`, since the model must spell it",
    )?;
    Ok(name)
}

fn store_name(name: String) -> Checked<String> {
    require(!name.is_empty(), "a store needs a name").map(|()| name)
}

fn guest_path(path: String) -> Checked<String> {
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    let is_plain = path.starts_with('/') && !segments.iter().any(|segment| matches!(*segment, "." | ".."));
    require(is_plain, "`at` is where the component sees the folder: an absolute path such as \"/notes\"")?;
    Ok(format!("/{}", segments.join("/")))
}

fn home_path(path: String) -> Checked<String> {
    let is_plain = !path.contains('\0') && path.split('/').all(|segment| !matches!(segment, "" | "." | ".."));
    require(
        is_plain && !path.starts_with("~/"),
        "name a file by its path from the home, such as \".config/agent.json\"",
    )?;
    Ok(path)
}

fn path_pattern(pattern: String) -> Checked<String> {
    super::patterns::check(&pattern).map_err(|problem| format!("`{pattern}` is no pattern: {problem}"))?;
    Ok(pattern)
}

fn command(value: toml::Value) -> Checked<Vec<String>> {
    let words = value.try_into::<Vec<String>>().ok();
    let words = words.filter(|words| words.first().is_some_and(|program| !program.is_empty()));
    let words =
        words.ok_or("a command is a list of the program and its arguments, such as [\"python3\", \"agent.py\"]")?;
    require(!words.iter().any(|word| word.contains('\0')), "a command cannot hold a NUL")?;
    Ok(words)
}

fn base_url(text: String) -> Checked<String> {
    let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("the URL must begin with http:// or https://, as in \"http://127.0.0.1:8080/v1\"")?;
    require(url.username().is_empty() && url.password().is_none(), "keep credentials out of the URL; use `key`")?;
    Ok(url.into())
}

fn time(text: String) -> Checked<Duration> {
    let time = humantime::parse_duration(&text).map_err(|error| format!("{error}; write a time such as \"30s\""))?;
    require(time >= Duration::from_millis(1), "a time must be at least 1ms")?;
    Ok(time.min(MAX_TIME))
}

fn size(value: toml::Value) -> Checked<u64> {
    let bytes = match value {
        toml::Value::Integer(bytes) => u64::try_from(bytes).ok(),
        toml::Value::String(text) => text.parse::<ByteSize>().ok().map(|size| size.0),
        _ => None,
    };
    bytes.filter(|bytes| *bytes > 0).ok_or_else(|| "write a size such as \"256MiB\"".into())
}

/// Accepts a value of any type, so that no type error repeats a key that was pasted here by mistake.
fn key(value: toml::Value) -> Checked<SecretSource> {
    let part = |name| value.get(name).and_then(toml::Value::as_str).map(str::to_owned);
    let known = ["env", "file", "field"].into_iter().filter_map(part).count();
    require(value.as_table().is_some_and(|table| table.len() == known), NO_SOURCE)?;
    source(part("env"), part("file"), part("field"))
}

fn secret(value: toml::Value) -> Checked<SecretParts> {
    require(value.is_table(), NO_SOURCE)?;
    value.try_into::<Secret>().map_err(|error| error.message().to_owned())?.parts()
}

pub(super) fn source(variable: Option<String>, file: Option<String>, field: Option<String>) -> Checked<SecretSource> {
    match (variable, file, field) {
        (Some(variable), None, None) => Ok(SecretSource::Env(variable)),
        (None, Some(file), None) => Ok(SecretSource::File(file)),
        (None, Some(file), Some(field)) => Ok(SecretSource::Field { file, field }),
        (_, None, Some(_)) => Err("`field` names a string in a JSON file, so it goes with `file`".into()),
        _ => Err(NO_SOURCE.into()),
    }
}

fn public_entry(value: toml::Value) -> Checked<HostGrant> {
    let (pattern, grant) = host_entry(value)?;
    require(!pattern.is_blocked(), "this address is blocked for `hosts`; grant it with its port under `local`")?;
    Ok(grant)
}

fn local_entry(value: toml::Value) -> Checked<HostGrant> {
    let (pattern, grant) = host_entry(value)?;
    require(pattern.is_exact(), "a `local` entry is one host with its port, such as \"127.0.0.1:9000\"")?;
    Ok(grant)
}

fn host_entry(value: toml::Value) -> Checked<(Pattern, HostGrant)> {
    let HostGrant { host, methods, paths } = match value {
        toml::Value::String(host) => HostGrant { host, ..HostGrant::default() },
        table => {
            let is_empty = |key| table.get(key).and_then(toml::Value::as_array).is_some_and(Vec::is_empty);
            require(!is_empty("methods") && !is_empty("paths"), "an empty list allows nothing; leave the host out")?;
            table.try_into().map_err(|error: toml::de::Error| error.message().to_owned())?
        }
    };
    let pattern: Pattern = host.parse()?;
    let methods = methods.iter().map(|name| method(name)).collect::<Checked<_>>()?;
    let paths = paths.iter().map(|prefix| path_prefix(prefix)).collect::<Checked<_>>()?;
    let grant = HostGrant { host: pattern.to_string(), methods, paths };
    Ok((pattern, grant))
}

fn method(name: &str) -> Checked<String> {
    let method = http::Method::from_str(&name.to_ascii_uppercase());
    Ok(method.map_err(|_| format!("`{name}` is no HTTP method"))?.to_string())
}

/// Normalises a path prefix in the same way as a request's path.
fn path_prefix(prefix: &str) -> Checked<String> {
    let is_plain = prefix.starts_with('/') && !prefix.contains(['?', '#', '*']);
    require(is_plain, "a path is a plain prefix such as \"/repos\"")?;
    Ok(Url::parse(&format!("http://host{prefix}")).map_err(|error| error.to_string())?.path().to_owned())
}

/// The limits that a spec or a command line sets. The others keep their values.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of limits")]
pub struct LimitChanges {
    memory: Option<Size>,
    time: Option<Time>,
    fuel: Option<u64>,
    handles: Option<u64>,
    body: Option<Size>,
    journal: Option<Size>,
}

impl LimitChanges {
    /// Returns `limits` with these changes made.
    pub fn apply(&self, limits: Limits) -> Limits {
        Limits {
            memory: self.memory.map_or(limits.memory, |size| size.0),
            time: self.time.map_or(limits.time, |time| time.0.as_millis() as u64),
            fuel: self.fuel.unwrap_or(limits.fuel),
            handles: self.handles.unwrap_or(limits.handles),
            body: self.body.map_or(limits.body, |size| size.0.min(MAX_BODY)),
            journal: self.journal.map_or(limits.journal, |size| size.0),
        }
    }
}

/// Parses `NAME=VALUE`, as given on a command line.
impl FromStr for LimitChanges {
    type Err = String;

    fn from_str(text: &str) -> Checked<Self> {
        let (name, value) = text.split_once('=').ok_or("write NAME=VALUE, such as memory=2GiB")?;
        if name == "journal" {
            return Err("a replay writes no journal; the limits are memory, time, fuel, handles and body".into());
        }
        let value = value.parse::<i64>().map_or_else(|_| value.into(), toml::Value::Integer);
        let table = toml::Table::from_iter([(name.into(), value)]);
        table.try_into().map_err(|error: toml::de::Error| error.message().into())
    }
}
