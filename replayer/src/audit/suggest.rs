//! Writes the narrowest spec that allows what some sessions did within their grants.

use std::collections::BTreeMap;

use verbatim_format::text::{count, inert_line};
use verbatim_format::{Digest, Gate, HostGrant, Journal, Limits, Role, SecretGrant, SecretPlace, SecretSource};

use super::needs::{FolderNeed, Needs};
use super::report::{Report, Verdict};

/// The built-in components of this release.
const BUILT_IN: [(&str, &[u8]); 0] = [];

#[derive(Default)]
pub struct Suggestion {
    name: String,
    sessions: u64,
    /// By the name of the component's table.
    members: BTreeMap<String, Member>,
}

struct Member {
    name: String,
    digest: Option<Digest>,
    needs: Needs,
    /// The gates that every session passed.
    approve: Vec<Gate>,
    limits: Limits,
}

impl Suggestion {
    /// `report` is the journal's audit against its own grants. A broken journal adds nothing.
    pub fn add(&mut self, journal: &Journal, report: &Report) {
        let Some(start) = journal.start().filter(|_| report.verdict != Verdict::Broken) else { return };
        self.name = start.name;
        self.sessions += 1;
        for component in &report.components {
            let is_used = component.calls > 0 || component.reach.iter().any(|reach| reach.count > 0);
            let Some(grants) = component.grants.as_ref().filter(|_| is_used) else { continue };
            let table = if component.role == Role::Harness {
                "harness".into()
            } else {
                format!("tools.{}", key(&component.name))
            };
            let member = self.members.entry(table).or_insert_with(|| Member {
                name: component.name.clone(),
                digest: None,
                needs: Needs::default(),
                approve: grants.approve.clone(),
                limits: grants.limits,
            });
            member.digest = component.digest;
            member.needs.merge(&component.needs);
            member.approve.retain(|gate| grants.approve.contains(gate));
            member.limits = wider(member.limits, grants.limits);
        }
    }

    /// None if no confined component did anything.
    pub fn to_toml(&self) -> Option<String> {
        let mut lines = vec![
            format!("# The narrowest grants that allow what {} did.", count(self.sessions, "session")),
            format!("name = {}", quote(&self.name)),
        ];
        if let Some(model) = self.members.values().find_map(|member| member.needs.model.as_ref()) {
            lines.push("\n[model]".into());
            lines.push(format!("api = {}", serde_json::json!(model.api)));
            lines.push(format!("url = {}\nname = {}", quote(&model.url), quote(&model.name)));
            lines.push("# key = { env = \"…\" }  # a journal does not say where the key came from".into());
        }
        for (table, member) in &self.members {
            lines.push(format!("\n[{table}]"));
            member.write(&mut lines);
        }
        (!self.members.is_empty()).then(|| lines.join("\n"))
    }
}

impl Member {
    fn write(&self, lines: &mut Vec<String>) {
        lines.push(match BUILT_IN.iter().find(|(_, code)| Some(Digest::of(code)) == self.digest) {
            Some((name, _)) => format!("component = {}", quote(name)),
            None => {
                let digest =
                    self.digest.map(|digest| format!("  # the file whose BLAKE3 is {digest}")).unwrap_or_default();
                format!("component = {}{digest}", quote(&format!("{}.wasm", self.name)))
            }
        });
        let needs = &self.needs;
        let mut add_rows = |name: &str, rows: Vec<String>| {
            if !rows.is_empty() {
                lines.push(format!("{name} = [\n    {}\n]", rows.join("\n    ")));
            }
        };
        add_rows("folders", needs.folders.values().map(folder_row).collect());
        add_rows("hosts", needs.hosts(false).iter().map(host_row).collect());
        add_rows("local", needs.hosts(true).iter().map(host_row).collect());
        lines.extend(needs.secrets.values().map(secret_line));
        lines.extend(needs.env.iter().map(|(name, value)| format!("env.{} = {}", key(name), quote(value))));
        if !needs.stores.is_empty() {
            lines.push(format!("stores = {}", list(&needs.stores)));
        }
        if !self.approve.is_empty() {
            lines.push(format!("approve = {}", list(self.approve.iter().map(|gate| gate.name()))));
        }
        let changed = limit_values(self.limits).into_iter().zip(limit_values(Limits::default()));
        lines.extend(
            changed.filter(|(own, usual)| own != usual).map(|((name, value), _)| format!("limits.{name} = {value}")),
        );
    }
}

fn folder_row(FolderNeed { grant, touched }: &FolderNeed) -> String {
    let writable = if grant.writable { ", writable = true" } else { "" };
    let hint =
        if touched.is_empty() { String::new() } else { format!("  # only {}/ was touched", inert_line(touched)) };
    format!("{{ path = {}, at = {}{writable} }},{hint}", quote(&grant.root), quote(&grant.at))
}

fn host_row(grant: &HostGrant) -> String {
    let paths = if grant.paths.is_empty() { String::new() } else { format!(", paths = {}", list(&grant.paths)) };
    format!("{{ host = {}, methods = {}{paths} }},", quote(&grant.host), list(&grant.methods))
}

fn secret_line(secret: &SecretGrant) -> String {
    let source = match &secret.source {
        SecretSource::Env(name) => format!("env = {}", quote(name)),
        SecretSource::File(path) => format!("file = {}", quote(path)),
    };
    let place = match &secret.place {
        SecretPlace::Header(name) => format!("header = {}", quote(name)),
        SecretPlace::Query(name) => format!("query = {}", quote(name)),
    };
    format!("secrets.{} = {{ {source}, hosts = {}, {place} }}", key(&secret.name), list(&secret.hosts))
}

fn wider(one: Limits, other: Limits) -> Limits {
    Limits {
        memory: one.memory.max(other.memory),
        time: one.time.max(other.time),
        fuel: one.fuel.max(other.fuel),
        handles: one.handles.max(other.handles),
        body: one.body.max(other.body),
        journal: one.journal.max(other.journal),
    }
}

fn limit_values(Limits { memory, time, fuel, handles, body, journal }: Limits) -> [(&'static str, String); 6] {
    [
        ("memory", format!("\"{memory}B\"")),
        ("time", format!("\"{time}ms\"")),
        ("fuel", fuel.to_string()),
        ("handles", handles.to_string()),
        ("body", format!("\"{body}B\"")),
        ("journal", format!("\"{journal}B\"")),
    ]
}

/// A TOML string with the same value and nothing in it that a terminal acts on. The `toml` crate keeps U+202E raw.
fn quote(text: &str) -> String {
    let escape = |letter: char| match (letter, letter.to_string()) {
        ('"' | '\\', _) => format!("\\{letter}"),
        (_, plain) if inert_line(&plain) == plain => plain,
        _ => format!("\\U{:08X}", u32::from(letter)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if is_bare { name.into() } else { quote(name) }
}

fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("[{}]", items.into_iter().map(|item| quote(item.as_ref())).collect::<Vec<_>>().join(", "))
}
