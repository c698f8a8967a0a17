//! Reads a wasmCloud Workload, each of whose components becomes a tool.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::draft::{Code, DraftTool, host_pattern};
use super::fields::Field;
use crate::registry::Reference;

/// The last two hold a Workload as their template.
pub(super) const KINDS: [&str; 3] = ["Workload", "WorkloadDeployment", "WorkloadReplicaSet"];
const API_VERSION: &str = "runtime.wasmcloud.dev/v1alpha1";
/// These say where and how often a Workload runs, and nothing of what it may reach.
const PLACEMENT_KEYS: [&str; 4] = ["hostSelector", "hostId", "environment", "kubernetes"];
const POOL_KEYS: [&str; 4] = ["imagePullPolicy", "poolSize", "maxInvocations", "maxConcurrency"];
const CONFIG_KEYS: [&str; 3] = ["config", "configFrom", "secretFrom"];
/// Each component gets a copy of the Workload's configuration, so their number is bounded.
const MAX_COMPONENTS: usize = 64;

/// What a Workload gives to all its components.
#[derive(Default)]
struct Shared<'a> {
    volumes: BTreeMap<&'a str, Field<'a>>,
    /// The values of `wasi:config`, if the Workload has that interface.
    config: Option<BTreeMap<&'a str, &'a str>>,
    has_stores: bool,
}

pub(super) fn tools(object: &Field) -> Vec<DraftTool> {
    let workload = workload_of(object);
    workload.with_keys(&[PLACEMENT_KEYS, ["components", "hostInterfaces", "service", "volumes"]].concat());
    workload.get("service").refuse_if_given("Verbatim runs no long-lived service beside its tools");
    let mut shared = Shared::default();
    for volume in workload.get("volumes").items() {
        let name = volume.with_keys(&["name", "ephemeral", "hostPath"]).get("name");
        if name.text().is_some_and(|name| shared.volumes.insert(name, volume.clone()).is_some()) {
            name.refuse_text("is the name of two volumes");
        }
    }
    workload.get("hostInterfaces").items().iter().for_each(|interface| read_interface(interface, &mut shared));

    let components = workload.get("components").items();
    if !(1..=MAX_COMPONENTS).contains(&components.len()) {
        workload.get("components").refuse(&format!("it must have from 1 to {MAX_COMPONENTS} components"));
        return Vec::new();
    }
    if components.len() > 1 {
        workload.note("Each component is a tool of its own, and cannot call the others.");
    }
    let mut names = BTreeSet::new();
    let mut tools = Vec::new();
    for component in components {
        let tool = read_component(&component, &shared);
        if !names.insert(tool.name.clone()) {
            component.get("name").refuse_text(&format!("would be a second tool named {}", tool.name));
        }
        tools.push(tool);
    }
    tools
}

fn workload_of<'a>(object: &Field<'a>) -> Field<'a> {
    object.with_keys(&["apiVersion", "kind", "metadata", "spec", "status"]);
    if object.get("apiVersion").value != API_VERSION {
        object.get("apiVersion").refuse(&format!("only {API_VERSION} is known"));
    }
    let spec = object.get("spec");
    if object.get("kind").value == KINDS[0] {
        return spec;
    }
    spec.with_keys(&["replicas", "template", "deployPolicy", "artifacts", "kubernetes"]);
    spec.get("template").with_keys(&["annotations", "labels", "metadata", "spec"]).get("spec")
}

fn read_interface<'a>(interface: &Field<'a>, shared: &mut Shared<'a>) {
    interface.with_keys(&[&CONFIG_KEYS[..], &["name", "namespace", "package", "interfaces", "version"]].concat());
    let Some((namespace, package)) = interface.get("namespace").text().zip(interface.get("package").text()) else {
        return;
    };
    let config = read_config(interface);
    let refuse_settings = |known: &[&str]| {
        for key in config.keys().filter(|key| !known.contains(key)) {
            interface.get("config").get(key).refuse(&format!("a spec has no such setting for wasi:{package}"));
        }
    };
    match (namespace, package) {
        ("wasi", "config") if shared.config.is_none() && !interface.get("name").is_given() => {
            shared.config = Some(config);
        }
        ("wasi", "config") => interface.refuse("a tool has only one wasi:config, with no name"),
        ("wasi", "http") => {
            refuse_settings(&["host", "host-aliases"]);
            if interface.get("interfaces").items().iter().any(|name| name.value == "incoming-handler") {
                interface.note("Verbatim serves no incoming HTTP. Only functions that take and give values are tools.");
            }
        }
        ("wasi", "keyvalue") => {
            refuse_settings(&[]);
            interface.note("A Workload does not name its buckets, so list those that a tool opens under `stores`.");
            shared.has_stores = true;
        }
        ("wasi", "logging" | "cli" | "clocks" | "filesystem" | "io" | "random") => refuse_settings(&[]),
        _ => interface.refuse(&format!("Verbatim does not offer {namespace}:{package}")),
    }
}

fn read_config<'a>(layer: &Field<'a>) -> BTreeMap<&'a str, &'a str> {
    for (key, kind, instead) in [("configFrom", "ConfigMap", "env"), ("secretFrom", "Secret", "secrets")] {
        for object in layer.get(key).items() {
            let reason = format!("is a {kind} in a cluster; a spec gives such values under `{instead}`");
            object.get("name").refuse_text(&reason);
        }
    }
    strings(&layer.get("config"))
}

fn strings<'a>(map: &Field<'a>) -> BTreeMap<&'a str, &'a str> {
    map.entries().into_iter().filter_map(|(key, value)| Some((key, value.text()?))).collect()
}

fn read_component(component: &Field, shared: &Shared) -> DraftTool {
    component.with_keys(&[POOL_KEYS, ["name", "image", "imagePullSecret", "localResources"]].concat());
    let name = component.get("name").text().unwrap_or_default();
    let mut tool = DraftTool::new(name, Code::Reference(read_image(&component.get("image")).unwrap_or_default()));
    if component.get("imagePullSecret").is_given() {
        component.note("`imagePullSecret` is not used. Verbatim pulls with the credentials of `docker login`.");
    }
    let resources = component.get("localResources").with_keys(&[
        "volumeMounts",
        "environment",
        "config",
        "allowedHosts",
        "allowedIpNameLookups",
        "allowedHostLoopbackPorts",
    ]);
    resources.get("allowedIpNameLookups").refuse_if_given("a component cannot look up names by itself");
    resources.get("allowedHostLoopbackPorts").refuse_if_given("a component cannot open sockets");
    for host in resources.get("allowedHosts").items() {
        let Some(pattern) = host_pattern(&host) else { continue };
        // There, loopback is the Workload's own, and the host's operator decides about private addresses.
        if pattern.is_blocked() || pattern.host().to_string() == "host.wasmcloud.internal" {
            host.refuse_text("is a loopback or private address, which means another server outside the cluster");
        }
        tool.hosts.insert(pattern.to_string());
    }
    resources.get("volumeMounts").items().iter().for_each(|mount| read_mount(mount, shared, &mut tool));
    read_variables(&resources, shared, &mut tool);
    tool.hints.extend(shared.has_stores.then(|| "stores = [\"BUCKET\"]".to_owned()));
    tool
}

fn read_image(image: &Field) -> Option<String> {
    let text = image.text()?;
    let text = text.strip_prefix(Reference::SCHEME).unwrap_or(text);
    if text.contains("://") {
        image.refuse_text("is not in a registry");
        return None;
    }
    let has_host = text.split_once('/').is_some_and(|(first, _)| first.contains(['.', ':']) || first == "localhost");
    let reference = format!("{}{}{text}", Reference::SCHEME, if has_host { "" } else { "docker.io/" });
    reference.parse::<Reference>().inspect_err(|problem| image.refuse(problem)).ok()?;
    if !text.contains('@') {
        image.note(&format!("{reference} needs a digest. The first run looks it up, and gives the line to paste."));
    }
    Some(reference)
}

fn read_mount(mount: &Field, shared: &Shared, tool: &mut DraftTool) {
    let name = mount.with_keys(&["name", "mountPath", "readOnly"]).get("name");
    let Some((volume, at)) = name.text().zip(mount.get("mountPath").text()) else { return };
    let Some(volume) = shared.volumes.get(volume) else { return name.refuse_text("is not the name of a volume") };
    if !volume.get("ephemeral").value.is_null() {
        return name.refuse_text("is an ephemeral volume, and a spec grants only folders that last");
    }
    let path = volume.get("hostPath").with_keys(&["path"]).get("path");
    match path.text().map(Path::new) {
        Some(root) if root.is_absolute() => {
            tool.add_folder(&mount.get("mountPath"), root, at, !mount.get("readOnly").flag());
        }
        Some(_) => path.refuse_text("is not an absolute path"),
        None => {}
    }
}

/// Verbatim answers both the environment and `wasi:config` from `env`.
fn read_variables(resources: &Field, shared: &Shared, tool: &mut DraftTool) {
    let environment = resources.get("environment").with_keys(&CONFIG_KEYS);
    let own = strings(&resources.get("config"));
    let mut values = shared.config.clone().unwrap_or_default();
    if shared.config.is_some() {
        values.extend(own);
    } else {
        resources.get("config").refuse_if_given("with no wasi:config interface, these are settings of the host");
    }
    for (name, value) in read_config(&environment) {
        if values.insert(name, value).is_some_and(|other| other != value) {
            environment.get("config").get(name).refuse("wasi:config has another value for it, and `env` holds one");
        }
    }
    if !values.is_empty() {
        resources.note("Values under `env` are recorded in journals. Move any credential to `secrets`.");
    }
    tool.env = values.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
}
