//! Reads a Wassette policy, which describes one component.

use std::path::Path;

use serde_json::Value;
use verbatim_egress::hosts::Pattern;
use verbatim_format::os;

use super::draft::{Code, DraftTool, guest_path, host_pattern};
use super::fields::Field;
use crate::spec::protected::real_path;

const GLOB_SIGNS: [char; 4] = ['*', '?', '[', '{'];
/// A variable whose name has one of these is taken for a credential.
const CREDENTIAL_WORDS: [&str; 5] = ["KEY", "TOKEN", "SECRET", "PASSWORD", "CREDENTIAL"];

/// Wassette keeps `NAME.wasm` and `NAME.policy.yaml` in one folder, where relative paths start too.
pub(super) fn tool(policy: &Field, source: &Path) -> DraftTool {
    let folder = os::folder_of(source);
    let stem = source.file_stem().unwrap_or_default().to_string_lossy();
    let name = if stem == "policy" { "tool" } else { stem.trim_end_matches(".policy") };
    let code = folder.join(format!("{name}.wasm"));
    if !code.exists() {
        policy.note("A policy does not name its component, so set `component` to a file or an oci:// reference.");
    }
    let mut tool = DraftTool::new(name, Code::File(code));

    let version = policy.with_keys(&["version", "description", "permissions"]).get("version");
    let number = version.value.as_str().map_or_else(|| version.value.to_string(), Into::into);
    if number.split('.').next() != Some("1") {
        version.refuse("only version 1 is known");
    }
    let permissions = policy.get("permissions");
    permissions.with_keys(&["storage", "network", "environment", "runtime", "resources", "ipc"]);
    read_storage(&permissions.get("storage").with_keys(&["allow", "deny"]), folder, &mut tool);
    read_network(&permissions.get("network").with_keys(&["allow", "deny"]), &mut tool);
    read_environment(&permissions.get("environment").with_keys(&["allow"]), &mut tool);
    read_resources(&permissions.get("resources").with_keys(&["limits", "cpu", "memory", "io"]), &mut tool);
    check_runtime(&permissions.get("runtime").with_keys(&["docker", "hyperlight"]));
    for entry in permissions.get("ipc").with_keys(&["allow", "deny"]).get("allow").items() {
        entry.get("uri").refuse_text("is a pipe or socket, which a component cannot be granted");
    }
    tool
}

struct StorageEntry<'a> {
    uri: Field<'a>,
    path: &'a str,
    reads: bool,
    writes: bool,
}

fn storage_entry<'a>(entry: &Field<'a>) -> Option<StorageEntry<'a>> {
    let uri = entry.with_keys(&["uri", "access"]).get("uri");
    let access = entry.get("access").items();
    let has = |word: &str| access.iter().any(|item| item.value == word);
    if access.is_empty() || access.iter().any(|item| item.value != "read" && item.value != "write") {
        entry.get("access").refuse("it must list `read`, `write` or both");
        return None;
    }
    let Some(path) = uri.text()?.strip_prefix("fs://").filter(|path| !path.is_empty()) else {
        uri.refuse_text("is not of the form fs://PATH");
        return None;
    };
    Some(StorageEntry { uri, path, reads: has("read"), writes: has("write") })
}

fn read_storage(storage: &Field, base: &Path, tool: &mut DraftTool) {
    for StorageEntry { uri, path, reads, writes } in storage.get("allow").items().iter().filter_map(storage_entry) {
        let path = if path.ends_with("/**") { &path[..path.len() - 2] } else { path };
        if path.contains(GLOB_SIGNS) {
            uri.refuse_text("is a pattern, and a spec grants only whole folders");
        } else if !reads {
            uri.refuse_text("is write-only, and a writable folder can also be read");
        } else {
            tool.add_folder(&uri, &base.join(path), path, writes);
        }
    }
    for StorageEntry { uri, path, reads, .. } in storage.get("deny").items().iter().filter_map(storage_entry) {
        // All that the pattern can match lies in the folder before its first wildcard.
        let fixed = path.find(GLOB_SIGNS).map_or(path, |sign| &path[..path[..sign].rfind('/').map_or(0, |at| at + 1)]);
        let root = real_path(&base.join(fixed));
        let seen_at = guest_path(fixed);
        let overlaps = |one: &Path, other: &Path| one.starts_with(other) || other.starts_with(one);
        let mut exposed = tool.folders.iter().filter(|(_, folder)| reads || folder.writable);
        let found = exposed.find(|(at, folder)| {
            path.contains("..") || overlaps(&folder.root, &root) || overlaps(Path::new(at), Path::new(&seen_at))
        });
        if let Some((at, _)) = found {
            uri.refuse_text(&format!("may deny a part of {at}, and a spec has no deny list"));
        }
    }
}

fn read_network(network: &Field, tool: &mut DraftTool) {
    let mut allowed = Vec::new();
    for entry in network.get("allow").items() {
        let host = entry.with_keys(&["host", "cidr"]).get("host");
        if entry.get("cidr").is_given() {
            entry.get("cidr").refuse_text("is a range of addresses, and a spec names each host or domain");
            continue;
        }
        let Some(pattern) = host_pattern(&host) else { continue };
        if pattern.is_blocked() && !pattern.is_exact() {
            host.refuse_text("is a loopback or private address, which a spec grants only with its port");
        }
        let list = if pattern.is_blocked() { &mut tool.local } else { &mut tool.hosts };
        list.insert(pattern.to_string());
        allowed.push(pattern);
    }
    for entry in network.get("deny").items() {
        let host = entry.with_keys(&["host", "cidr"]).get("host");
        let cidr = entry.get("cidr");
        if cidr.is_given() && !allowed.is_empty() {
            cidr.refuse_text("may hold the address of an allowed host, and a spec has no deny list");
        }
        if cidr.is_given() && !host.is_given() {
            continue;
        }
        // Wassette compares no ports, and what cannot be read might deny anything.
        let denied = host.text().and_then(|text| text.trim().parse::<Pattern>().ok());
        let overlaps = |pattern: &&Pattern| denied.as_ref().is_none_or(|denied| share_a_host(denied, pattern));
        if let Some(pattern) = allowed.iter().find(overlaps) {
            host.refuse_text(&format!("may deny a part of {pattern}, and a spec has no deny list"));
        }
    }
}

fn share_a_host(one: &Pattern, other: &Pattern) -> bool {
    let has = |outer: &Pattern, inner: &Pattern| outer.has_host(url::Host::Domain(&inner.host().to_string()));
    one.host() == other.host() || has(one, other) || has(other, one)
}

/// Wassette copies these variables from its own environment. A spec has no such grant.
fn read_environment(environment: &Field, tool: &mut DraftTool) {
    for entry in environment.get("allow").items() {
        let key = entry.with_keys(&["key"]).get("key");
        let Some(name) = key.text() else { continue };
        if name.is_empty() || !name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter)) {
            key.refuse_text("is not the name of one variable");
        } else if CREDENTIAL_WORDS.iter().any(|word| name.to_ascii_uppercase().contains(word)) {
            key.note(&format!(
                "{name} is a secret, which is sent only in the `authorization` header. \
                 If it goes elsewhere, add `header` or `query` to it."
            ));
            tool.secrets.insert(name.into());
        } else {
            key.note(&format!("{name} is not passed on from your environment. Give its value under `env`."));
            tool.hints.insert(format!("env.{name} = \"VALUE\""));
        }
    }
}

fn read_resources(resources: &Field, tool: &mut DraftTool) {
    let limits = resources.get("limits").with_keys(&["cpu", "memory"]);
    resources.get("io").refuse_if_given("a spec has no limit on the rate of input and output");
    for table in [resources, &limits] {
        table.get("cpu").refuse_if_given("a spec limits `fuel` and `time`, and not a share of a processor");
        let memory = table.get("memory");
        match memory_bytes(memory.value) {
            Some(bytes) => tool.memory = Some(tool.memory.map_or(bytes, |other| other.min(bytes))),
            None => memory.refuse_if_given("it must be a size such as \"512Mi\""),
        }
    }
}

/// A number counts mebibytes, and a string with no unit counts bytes.
fn memory_bytes(value: &Value) -> Option<u64> {
    let (number, shift) = match value.as_str() {
        Some(text) => {
            let units = [("Ki", 10), ("Mi", 20), ("Gi", 30), ("Ti", 40), ("", 0)];
            units.into_iter().find_map(|(unit, shift)| Some((text.strip_suffix(unit)?.parse::<i64>().ok()?, shift)))?
        }
        None => (value.as_i64()?, 20),
    };
    number.checked_mul(1 << shift).filter(|bytes| *bytes > 0).map(i64::unsigned_abs)
}

/// A component has no privileges, so settings that take some away hold already.
fn check_runtime(runtime: &Field) {
    runtime.get("hyperlight").refuse_if_given("Verbatim does not run components in Hyperlight");
    let security = runtime.get("docker").with_keys(&["security"]).get("security");
    let privileged = security.with_keys(&["privileged", "no_new_privileges", "capabilities"]).get("privileged");
    if privileged.flag() {
        privileged.refuse("a component cannot be given privileges");
    }
    for capability in security.get("capabilities").with_keys(&["drop", "add"]).get("add").items() {
        capability.refuse_text("is a capability of Linux, which a component cannot be given");
    }
}
