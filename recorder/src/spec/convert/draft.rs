//! A tool's grants as they are gathered from a source, and their text in a spec.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use toml_edit::{Array, Key, Value};
use verbatim_egress::hosts::Pattern;

use super::fields::Field;
use crate::spec::HARNESS;
use crate::spec::protected::real_path;

pub(super) enum Code {
    File(PathBuf),
    Reference(String),
}

pub(super) struct Folder {
    pub root: PathBuf,
    pub writable: bool,
}

pub(super) struct DraftTool {
    pub name: String,
    code: Code,
    /// Keyed by where the component sees each.
    pub folders: BTreeMap<String, Folder>,
    pub hosts: BTreeSet<String>,
    pub local: BTreeSet<String>,
    pub env: BTreeMap<String, String>,
    /// The variables that are given as placeholders, for all of the tool's hosts.
    pub secrets: BTreeSet<String>,
    pub memory: Option<u64>,
    /// Lines of TOML for the user to complete, which are written as comments.
    pub hints: BTreeSet<String>,
}

impl DraftTool {
    /// Makes `name` fit the rules for a tool's name.
    pub fn new(name: &str, code: Code) -> Self {
        let words = name.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let name: String = Vec::from_iter(words).join("-").chars().take(32).collect();
        Self {
            name: if name.is_empty() || name == HARNESS { "tool".into() } else { name },
            code,
            folders: BTreeMap::new(),
            hosts: BTreeSet::new(),
            local: BTreeSet::new(),
            env: BTreeMap::new(),
            secrets: BTreeSet::new(),
            memory: None,
            hints: BTreeSet::new(),
        }
    }

    /// Adds the folder that `field` grants. `root` is absolute.
    pub fn add_folder(&mut self, field: &Field, root: &Path, at: &str, writable: bool) {
        let root = real_path(root);
        if at.split('/').any(|segment| segment == "..") {
            return field.refuse_text("has `..`, which cannot be part of the path at which a folder is seen");
        }
        if root.exists() && !root.is_dir() {
            return field.refuse_text("is a file, and a spec grants only whole folders");
        }
        if root.to_str().is_none() {
            return field.refuse_text("leads to a path that is not UTF-8");
        }
        if !root.exists() {
            field.note(&format!("Create the folder {}, which the spec grants.", root.display()));
        }
        let folder = self.folders.entry(guest_path(at)).or_insert_with(|| Folder { root: root.clone(), writable });
        if folder.root != root {
            field.refuse_text("would be seen at the same path as another folder");
        } else if folder.writable != writable {
            field.refuse_text("is given twice, with different access");
        }
    }

    /// Gives None if its secrets alone would take more than `limit` bytes, since each of them repeats all its hosts.
    pub fn to_toml(&self, spec_folder: &Path, limit: usize) -> Option<String> {
        let component = match &self.code {
            Code::File(path) => written_path(path, spec_folder),
            Code::Reference(reference) => Value::from(reference),
        };
        let mut lines = vec![format!("\n[tools.{}]", self.name), format!("component = {component}")];
        if !self.folders.is_empty() {
            lines.push("folders = [".into());
            for (at, Folder { root, writable }) in &self.folders {
                let path = written_path(root, spec_folder);
                let writable = if *writable { ", writable = true" } else { "" };
                lines.push(format!("    {{ path = {path}, at = {}{writable} }},", Value::from(at)));
            }
            lines.push("]".into());
        }
        for (key, hosts) in [("hosts", &self.hosts), ("local", &self.local)] {
            lines.extend((!hosts.is_empty()).then(|| format!("{key} = {}", Array::from_iter(hosts))));
        }
        lines.extend(self.env.iter().map(|(name, value)| format!("env.{} = {}", Key::new(name), Value::from(value))));
        let hosts = Array::from_iter(self.hosts.iter().chain(&self.local)).to_string();
        if hosts.len().saturating_mul(self.secrets.len()) > limit {
            return None;
        }
        for name in &self.secrets {
            lines.push(format!("secrets.{} = {{ env = {}, hosts = {hosts} }}", Key::new(name), Value::from(name)));
        }
        lines.extend(self.memory.map(|bytes| match bytes % (1 << 20) {
            0 => format!("limits.memory = \"{}MiB\"", bytes >> 20),
            _ => format!("limits.memory = {bytes}"),
        }));
        lines.extend(self.hints.iter().map(|hint| format!("# {hint}")));
        Some(lines.join("\n") + "\n")
    }
}

/// The absolute path at which a component sees a folder that the source mounts at `path`.
pub(super) fn guest_path(path: &str) -> String {
    format!("/{}", Vec::from_iter(path.split('/').filter(|segment| !matches!(*segment, "" | "."))).join("/"))
}

fn written_path(path: &Path, spec_folder: &Path) -> Value {
    let text = path.strip_prefix(spec_folder).unwrap_or(path).to_string_lossy();
    // A spec gives another meaning to paths that begin with `~/`, `builtin:` or `oci://`.
    let needs_dot = text.is_empty() || text.starts_with('~') || text.starts_with("builtin:");
    Value::from(if needs_dot { format!("./{text}") } else { text.into_owned() })
}

/// Reads a host that a source allows. Both sources take a host with no port to mean any port, and a spec takes it to
/// mean the scheme's own, which is less.
pub(super) fn host_pattern(field: &Field) -> Option<Pattern> {
    let text = field.text()?.trim();
    let pattern = text.parse().ok();
    if text == "*" {
        field.refuse_text("is every host, and a spec names each host or domain");
    } else if text.contains('@') {
        field.refuse("it holds credentials");
    } else if pattern.is_none() {
        field.refuse_text("is not of the form [http[s]://][*.]HOST[:PORT]");
    }
    pattern
}
