//! Writes the narrowest spec that allows what some sessions did within their grants.

use std::collections::BTreeMap;

use serde_json::Value;
use verbatim_format::text::{count, inert_line};
use verbatim_format::{
    Digest, FolderGrant, Grants, HostGrant, Journal, Kind, Limits, ProcessGrant, Role, SecretGrant, SecretPlace,
    SecretSource, Watch,
};

use super::hosts::beneath;
use super::needs::{FolderNeed, Needs};
use super::report::{Report, Verdict};
use super::toml_values::{inline, key, list, quote, size, time};

/// No spec is larger than this, so neither are the settings that came from one.
const MAX_SETTINGS: u64 = 4 << 20;

/// Collects what sessions needed, and writes it as a spec.
#[derive(Default)]
pub struct Suggestion {
    name: String,
    sessions: u64,
    /// The settings that the last harness was run with.
    settings: String,
    /// Keyed by the name of the component's table in the spec.
    components: BTreeMap<String, SuggestedComponent>,
}

struct SuggestedComponent {
    name: String,
    digest: Option<Digest>,
    needs: Needs,
    /// The grants that are being narrowed.
    grants: Grants,
}

impl Suggestion {
    /// Adds a session, given its journal and that journal's audit. Every session must have been audited against the same
    /// grants, which the suggestion then narrows. A broken journal adds nothing.
    pub fn add(&mut self, journal: &Journal, report: &Report) {
        let Some(start) = journal.start().filter(|_| report.verdict != Verdict::Broken) else { return };
        self.name = start.name;
        self.sessions += 1;
        let is_run = |step: &u64| journal.outline(*step).is_some_and(|step| step.kind == Kind::Run);
        if let Some(run) = journal.children(None).into_iter().find(is_run).and_then(|run| journal.step(run).ok()) {
            self.settings = journal.read_text(run.intent.call.data, MAX_SETTINGS).unwrap_or_default();
        }
        for component in &report.components {
            let is_used = component.calls > 0
                || component.needs.command.is_some()
                || component.reach.iter().any(|reach| reach.count > 0);
            let Some(grants) = component.grants.as_ref().filter(|_| is_used) else { continue };
            let table = match component.role {
                Role::Harness => "harness".into(),
                Role::Process => "process".into(),
                Role::Tool | Role::Server => format!("tools.{}", key(&component.name)),
            };
            let suggested = self.components.entry(table).or_insert_with(|| SuggestedComponent {
                name: component.name.clone(),
                digest: None,
                needs: Needs::default(),
                grants: grants.clone(),
            });
            suggested.digest = component.digest;
            suggested.needs.merge(&component.needs);
        }
    }

    /// The grants that each party needed, by its name. A party that never ran is left out.
    pub fn grants(&self) -> Vec<(String, Grants)> {
        self.components.values().map(|suggested| (suggested.name.clone(), suggested.needed_grants())).collect()
    }

    /// What may help to change the grants further by hand, as one inert line each. `to_toml` has these as comments.
    pub fn hints(&self) -> Vec<String> {
        let mut hints = Vec::new();
        for SuggestedComponent { name, needs, grants, .. } in self.components.values() {
            let in_part = needs.folders.values().filter(|need| grants.process.is_none() && !need.touched.is_empty());
            hints.extend(in_part.map(|need| format!("{name} touched only {}/ in {}", need.touched, need.grant.at)));
            hints.extend(needs.refused.iter().map(|host| format!("{name} was refused the host {host}")));
        }
        hints.iter().map(|hint| inert_line(hint).into()).collect()
    }

    /// Writes a new spec, or returns None if nothing that has grants ran.
    pub fn to_toml(&self, builtin_name: impl Fn(&Digest) -> Option<&'static str>) -> Option<String> {
        let mut lines = vec![
            format!("# The narrowest grants that allow what {} did.", count(self.sessions, "session")),
            format!("name = {}", quote(&self.name)),
        ];
        if let Some(model) = self.components.values().find_map(|suggested| suggested.needs.model.as_ref()) {
            lines.push(format!("\n[model]\napi = {}", serde_json::json!(model.api)));
            lines.push(format!("url = {}\nname = {}", quote(&model.url), quote(&model.name)));
            lines.push("# key = { env = \"VARIABLE\" }  # no journal says where the key came from".into());
        }
        for (table, suggested) in &self.components {
            lines.push(format!("\n[{table}]"));
            if let Some(process) = &suggested.grants.process {
                suggested.write_process(process, &mut lines);
                continue;
            }
            let builtin = suggested.digest.as_ref().and_then(&builtin_name);
            // A journal must not pass off a file's path as a reference.
            let reference = suggested.grants.reference.as_deref().filter(|text| text.starts_with("oci://"));
            lines.push(suggested.component_line(reference.or(builtin)));
            if table == "harness" {
                lines.extend(settings_lines(&self.settings));
            }
            let folders = suggested.needs.folders_within(&suggested.grants.folders);
            suggested.write_grants(folders.iter().map(folder_row).collect(), Limits::default(), &mut lines);
        }
        (!self.components.is_empty()).then(|| lines.join("\n"))
    }
}

impl SuggestedComponent {
    fn needed_grants(&self) -> Grants {
        let needs = &self.needs;
        let folders = match self.grants.process {
            Some(_) => self.grants.folders.clone(),
            None => needs.folders_within(&self.grants.folders).into_iter().map(|need| need.grant).collect(),
        };
        Grants {
            folders,
            hosts: needs.hosts(false),
            local: needs.hosts(true),
            env: needs.env.clone(),
            secrets: needs.secrets.values().cloned().collect(),
            stores: needs.stores.iter().cloned().collect(),
            ..self.grants.clone()
        }
    }

    fn component_line(&self, known: Option<&str>) -> String {
        let hint =
            self.digest.filter(|_| known.is_none()).map(|digest| format!("  # the file whose BLAKE3 is {digest}"));
        let component = known.map_or_else(|| format!("{}.wasm", self.name), String::from);
        format!("component = {}{}", quote(&component), hint.unwrap_or_default())
    }

    /// A journal does not show which files a process read, so its folders stay as they were granted.
    fn write_process(&self, process: &ProcessGrant, lines: &mut Vec<String>) {
        lines.push(match self.needs.command.as_ref().filter(|command| !command.is_empty()) {
            Some(command) => format!("command = {}", list(command)),
            None => format!("command = {}  # the journal does not hold the whole command", list([&self.name])),
        });
        let folders = &self.grants.folders;
        if folders.first().is_some_and(|first| first.at != process.cwd) {
            let is_granted = folders.iter().any(|folder| beneath(&folder.at, &process.cwd).is_some());
            lines.push(format!("cwd = {}", quote(if is_granted { &process.cwd } else { "~" })));
        }
        if process.kept_home.is_some() {
            lines.push("home = \"kept\"".into());
        }
        if process.watch != [Watch::Commands] {
            lines.push(format!("watch = {}", list(process.watch.iter().map(Watch::to_string))));
        }
        self.write_grants(folders.iter().map(process_folder_row).collect(), Limits::of_process(), lines);
        if !self.needs.refused.is_empty() {
            lines.push("# These were refused. To allow one, add it to `hosts`, or to `local` if it is private:".into());
            lines.extend(self.needs.refused.iter().map(|host| format!("#   {},", quote(host))));
        }
    }

    fn write_grants(&self, folder_rows: Vec<String>, usual_limits: Limits, lines: &mut Vec<String>) {
        let needs = &self.needs;
        let mut add_rows = |name: &str, rows: Vec<String>| {
            if !rows.is_empty() {
                lines.push(format!("{name} = [\n    {}\n]", rows.join("\n    ")));
            }
        };
        add_rows("folders", folder_rows);
        add_rows("hosts", needs.hosts(false).iter().map(host_row).collect());
        add_rows("local", needs.hosts(true).iter().map(host_row).collect());
        lines.extend(needs.secrets.values().map(secret_line));
        lines.extend(needs.env.iter().map(|(name, value)| format!("env.{} = {}", key(name), quote(value))));
        if !needs.stores.is_empty() {
            lines.push(format!("stores = {}", list(&needs.stores)));
        }
        if !self.grants.approve.is_empty() {
            lines.push(format!("approve = {}", list(self.grants.approve.iter().map(|gate| gate.into_str()))));
        }
        let changed = limit_values(self.grants.limits).into_iter().zip(limit_values(usual_limits));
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

fn process_folder_row(FolderGrant { at, root, writable, skip, hide, no_snapshot }: &FolderGrant) -> String {
    let pairs = [
        Some(format!("path = {}", quote(root))),
        (at != root).then(|| format!("at = {}", quote(at))),
        writable.then(|| "writable = true".into()),
        (!skip.is_empty()).then(|| format!("skip = {}", list(skip))),
        (!hide.is_empty()).then(|| format!("hide = {}", list(hide))),
        no_snapshot.then(|| "snapshot = false".into()),
    ];
    format!("{{ {} }},", Vec::from_iter(pairs.into_iter().flatten()).join(", "))
}

fn host_row(grant: &HostGrant) -> String {
    let limits =
        [("methods", &grant.methods), ("paths", &grant.paths)].into_iter().filter(|(_, items)| !items.is_empty());
    let limits: String = limits.map(|(name, items)| format!(", {name} = {}", list(items))).collect();
    format!("{{ host = {}{limits} }},", quote(&grant.host))
}

fn source_pair(source: &SecretSource) -> String {
    match source {
        SecretSource::Env(name) => format!("env = {}", quote(name)),
        SecretSource::File(path) => format!("file = {}", quote(path)),
        SecretSource::Field { file, field } => format!("file = {}, field = {}", quote(file), quote(field)),
    }
}

/// Only known keys are copied, so that a journal cannot disguise a grant as a setting.
fn settings_lines(settings: &str) -> Vec<String> {
    let settings: Value = serde_json::from_str(settings).unwrap_or_default();
    let line = |name| Some(format!("{name} = {}", inline(settings.get(name)?)));
    ["system", "max_steps", "options"].into_iter().filter_map(line).collect()
}

fn secret_line(secret: &SecretGrant) -> String {
    let source = source_pair(&secret.source);
    let place = match &secret.place {
        SecretPlace::Header(name) => format!("header = {}", quote(name)),
        SecretPlace::Query(name) => format!("query = {}", quote(name)),
    };
    format!("secrets.{} = {{ {source}, hosts = {}, {place} }}", key(&secret.name), list(&secret.hosts))
}

fn limit_values(
    Limits { memory, time: milliseconds, fuel, handles, body, journal }: Limits,
) -> [(&'static str, String); 6] {
    [
        ("memory", size(memory)),
        ("time", time(milliseconds.into())),
        ("fuel", fuel.to_string()),
        ("handles", handles.to_string()),
        ("body", size(body)),
        ("journal", size(journal)),
    ]
}
