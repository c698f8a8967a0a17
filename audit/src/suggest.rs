//! Writes the narrowest spec that allows what some sessions did within their grants.

use std::collections::BTreeMap;

use serde_json::Value;
use verbatim_format::text::{count, inert_line};
use verbatim_format::{Digest, Grants, HostGrant, Journal, Kind, Limits, Role, SecretGrant, SecretPlace, SecretSource};

use super::base_spec::BaseSpec;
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
            let is_used = component.calls > 0 || component.reach.iter().any(|reach| reach.count > 0);
            let Some(grants) = component.grants.as_ref().filter(|_| is_used) else { continue };
            let table = if component.role == Role::Harness {
                "harness".into()
            } else {
                format!("tools.{}", key(&component.name))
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

    /// Writes the spec, or returns None if no confined component did anything. `spec` adds what no journal holds, such
    /// as where files are.
    pub fn to_toml(
        &self,
        spec: Option<&BaseSpec>,
        builtin_name: impl Fn(&Digest) -> Option<&'static str>,
    ) -> Option<String> {
        let mut lines = vec![
            format!("# The narrowest grants that allow what {} did.", count(self.sessions, "session")),
            format!("name = {}", quote(spec.map_or(&self.name, |spec| &spec.name))),
        ];
        if let Some(model) = self.components.values().find_map(|suggested| suggested.needs.model.as_ref()) {
            lines.push(format!("\n[model]\napi = {}", serde_json::json!(model.api)));
            lines.push(format!("url = {}\nname = {}", quote(&model.url), quote(&model.name)));
            match spec.and_then(|spec| spec.model.as_ref()) {
                Some(model) => {
                    lines.extend(model.key.iter().map(|key| format!("key = {{ {} }}", source_pair(key))));
                    lines.push(format!("retries = {}\ntimeout = {}", model.retries, time(model.timeout.as_millis())));
                }
                None => lines.push("# key = { env = \"VARIABLE\" }  # no journal says where the key came from".into()),
            }
        }
        for (table, suggested) in &self.components {
            lines.push(format!("\n[{table}]"));
            let base = spec.and_then(|spec| spec.components.get(&suggested.name));
            let builtin = suggested.digest.as_ref().and_then(&builtin_name);
            lines.push(suggested.component_line(base.map(|base| base.source.as_str()).or(builtin)));
            lines.extend(base.and_then(|base| base.wit.as_ref()).map(|path| format!("wit = {}", quote(path))));
            if table == "harness" {
                lines.extend(settings_lines(spec.map_or(&self.settings, |spec| &spec.settings)));
            }
            suggested.write_grants(&mut lines);
        }
        (!self.components.is_empty()).then(|| lines.join("\n"))
    }
}

impl SuggestedComponent {
    fn component_line(&self, known: Option<&str>) -> String {
        let hint =
            self.digest.filter(|_| known.is_none()).map(|digest| format!("  # the file whose BLAKE3 is {digest}"));
        let component = known.map_or_else(|| format!("{}.wasm", self.name), String::from);
        format!("component = {}{}", quote(&component), hint.unwrap_or_default())
    }

    fn write_grants(&self, lines: &mut Vec<String>) {
        let needs = &self.needs;
        let mut add_rows = |name: &str, rows: Vec<String>| {
            if !rows.is_empty() {
                lines.push(format!("{name} = [\n    {}\n]", rows.join("\n    ")));
            }
        };
        add_rows("folders", needs.folders_within(&self.grants.folders).iter().map(folder_row).collect());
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
        let changed = limit_values(self.grants.limits).into_iter().zip(limit_values(Limits::default()));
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
