//! What is compared of a sandbox's report: all but what the kernel and the recorder choose anew for each session.

use std::path::Path;

use serde_json::{Value, json};

use super::ignored::Normaliser;
use crate::view::{MountLine, Sandbox};

const PART: &str = "sandbox";

pub(super) fn content(sandbox: &Sandbox, normaliser: &mut Normaliser) -> Value {
    normaliser.note(PART, "the ids of mounts, devices, namespaces, users and processes");
    normaliser.note(PART, "the host's mounts, the recorder's path and what the descriptors lead to");
    let report = &sandbox.0;
    // Each session hides its own journal, if a granted folder holds it.
    let journal = report.hidden.iter().rfind(|path| path.ends_with(".vbj"));
    let journal_name = journal.and_then(|path| Path::new(path).file_name());
    if journal.is_some() {
        normaliser.note(PART, "the hiding of the journal");
    }
    let hidden: Vec<_> = report.hidden.iter().filter(|path| Some(*path) != journal).collect();
    let mounts = sandbox.lines("mounts").filter_map(|line| match MountLine::parse(line) {
        Some(mount) if journal_name.is_some() && Path::new(mount.at).file_name() == journal_name => None,
        Some(MountLine { root, at, options, file_system }) => Some(format!("{at} {options} {file_system} {root}")),
        None => Some(line.into()),
    });
    let mut environment = report.environment.clone();
    if environment.remove("VERBATIM_SESSION").is_some() {
        normaliser.note(PART, "VERBATIM_SESSION");
    }
    let descriptors: Vec<_> = sandbox.lines("descriptors").filter_map(|line| line.split(' ').next()).collect();
    let mut others = report.kernel.clone();
    for topic in ["mounts", "host_mounts", "status", "interfaces", "namespaces", "descriptors", "uid_map", "recorder"] {
        others.remove(topic);
    }
    json!({
        "mounts": mounts.collect::<Vec<_>>(),
        "interfaces": sandbox.interfaces(),
        "namespaces": sandbox.namespaces(),
        "privileges": sandbox.privileges(),
        "descriptors": descriptors,
        "kernel": others,
        "environment": environment,
        "hidden": hidden,
        "protected": report.protected,
    })
}
