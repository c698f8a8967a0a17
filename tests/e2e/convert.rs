//! `init --from`, which writes a spec from a Wassette policy or a wasmCloud Workload.

use std::path::Path;

use serde_json::{Value, json};
use verbatim_format::Grants;
use verbatim_recorder::Spec;
use verbatim_recorder::spec::convert::convert;

use crate::support::World;
use crate::support::lab::Lab;

const POLICY: &str = r#"
version: "1.0"
description: Reads notes
permissions:
  storage:
    allow:
      - { uri: "fs://notes/**", access: [read] }
      - { uri: "fs://out", access: [read, write] }
    deny:
      - { uri: "fs://private/**", access: [read, write] }
      - { uri: "fs://notes/a.txt", access: [write] }
  network:
    allow:
      - host: https://api.example.com/
      - host: "*.cdn.example"
      - host: localhost:8080
    deny:
      - host: evil.example
  environment:
    allow:
      - key: WEATHER_API_KEY
      - key: LANG
  resources:
    limits: { memory: 64Mi }
  runtime:
    docker: { security: { privileged: false, capabilities: { drop: [ALL] } } }
"#;

const DEPLOYMENT: &str = r#"
apiVersion: v1
kind: Service
metadata: { name: hello }
---
apiVersion: runtime.wasmcloud.dev/v1alpha1
kind: WorkloadDeployment
metadata: { name: hello }
spec:
  replicas: 2
  template:
    spec:
      hostSelector: { hostgroup: default }
      volumes:
        - { name: data, hostPath: { path: /srv/data } }
      hostInterfaces:
        - { namespace: wasi, package: logging, version: 0.1.0-draft, interfaces: [logging] }
        - { namespace: wasi, package: config, interfaces: [store], config: { greeting: hello, level: info } }
      components:
        - name: greeter
          image: registry.example/tools/greeter:0.1.0
          localResources:
            config: { level: debug }
            environment: { config: { PORT: "8080" } }
            allowedHosts: ["https://*.example.com:8443"]
            volumeMounts:
              - { name: data, mountPath: /data, readOnly: true }
        - { name: Second.One, image: registry.example/second }
---
"#;

fn grants_in(world: &World, spec: &str, tool: &str) -> Value {
    let grants = Spec::load(&world.path(spec)).unwrap().grants();
    json!(grants.iter().find(|(name, _)| name == tool).unwrap().1)
}

#[test]
fn a_wassette_policy_gives_a_spec_that_runs_however_the_file_was_saved() {
    let lab = Lab::in_world(World::new().with_variable("WEATHER_API_KEY", "made-up-key-1234"), "");
    for text in [POLICY.into(), format!("\u{feff}---{}", POLICY.replace('\n', "\r\n"))] {
        lab.write("probe.policy.yaml", text);
        std::fs::remove_file(lab.path("spec.toml")).unwrap();
        lab.run(&["init", "spec.toml", "--from", "probe.policy.yaml"]).exits(0).says("LANG is not passed on");
        let expected = r#"# A Verbatim spec, from probe.policy.yaml. Paths are relative to this file.

[tools.probe]
component = "probe.wasm"
folders = [
    { path = "notes", at = "/notes" },
    { path = "out", at = "/out", writable = true },
]
hosts = ["*.cdn.example", "https://api.example.com"]
local = ["localhost:8080"]
secrets.WEATHER_API_KEY = { env = "WEATHER_API_KEY", hosts = ["*.cdn.example", "https://api.example.com", "localhost:8080"] }
limits.memory = "64MiB"
# env.LANG = "VALUE"
"#;
        assert_eq!(String::from_utf8(lab.read("spec.toml")).unwrap(), expected);
    }
    assert_eq!(lab.probe(json!([{"op": "read", "on": "/notes", "path": "a.txt"}])).results(), ["a note"]);
    lab.run(&["init", "spec.toml", "--from", "probe.policy.yaml"]).exits(2).says("exists already");
    lab.run(&["init", "other/spec.toml", "--from", "probe.policy.yaml"]).exits(0);
    assert_eq!(grants_in(&lab, "other/spec.toml", "probe"), grants_in(&lab, "spec.toml", "probe"));
}

#[test]
fn each_component_of_a_workload_gets_only_its_own_grants() {
    let world = World::new();
    world.write("hello.yaml", DEPLOYMENT);
    world
        .run(&["init", "--from", "hello.yaml"])
        .exits(0)
        .says("oci://registry.example/tools/greeter:0.1.0 needs a digest");
    let limits = Grants::default().limits;
    let greeter = json!({
        "folders": [{"at": "/data", "root": "/srv/data", "writable": false}],
        "hosts": [{"host": "https://*.example.com:8443"}],
        "env": {"PORT": "8080", "greeting": "hello", "level": "debug"},
        "limits": limits,
    });
    assert_eq!(grants_in(&world, "verbatim.toml", "greeter"), greeter);
    let second = json!({"env": {"greeting": "hello", "level": "info"}, "limits": limits});
    assert_eq!(grants_in(&world, "verbatim.toml", "Second-One"), second);
}

#[test]
fn what_a_spec_cannot_enforce_is_refused_by_name_and_nothing_is_written() {
    let world = World::new();
    world.write("notes/a.txt", "a note");
    std::os::unix::fs::symlink("notes", world.path("link")).unwrap();
    let two = format!("{POLICY}---{POLICY}");
    for (source, old, new, named) in [
        (POLICY, "host: localhost:8080", "cidr: 10.0.0.0/8", "network.allow[2].cidr: `10.0.0.0/8`"),
        (POLICY, "localhost:8080", "localhost", "only with its port"),
        (POLICY, "*.cdn.example", "*", "`*` is every host"),
        (POLICY, "example.com/", "example.com/v1", "`https://api.example.com/v1`"),
        (POLICY, "evil.example", "bad.cdn.example", "`bad.cdn.example` may deny a part of *.cdn.example"),
        (POLICY, "evil.example", "'*'", "network.deny[0].host"),
        (POLICY, "host: evil.example", "cidr: 203.0.113.0/24", "`203.0.113.0/24`"),
        (POLICY, "out\", access: [read, write]", "out\", access: [write]", "`fs://out` is write-only"),
        (POLICY, "notes/**", "notes/*.txt", "is a pattern"),
        (POLICY, "notes/**", "notes/a.txt", "is a file"),
        (POLICY, "notes/**", "../notes", "has `..`"),
        (POLICY, "private/**", "**/.env", "`fs://**/.env` may deny"),
        (POLICY, "private/**", "link/secret", "may deny a part of /notes"),
        (POLICY, "    deny:\n      - host", "    denied:\n      - host", "network.denied: this key is not known"),
        (POLICY, "memory: 64Mi", "cpu: 500m", "resources.limits.cpu"),
        (POLICY, "64Mi", "64 megs", "resources.limits.memory"),
        (POLICY, "privileged: false", "privileged: true", "security.privileged"),
        (POLICY, "key: LANG", "key: \"A\\n[tools.x]\"", "`A\\n[tools.x]`"),
        (POLICY, "\"1.0\"", "\"2.0\"", "version"),
        (POLICY, "  environment:", "  network: {}\n  environment:", "not valid YAML"),
        (two.as_str(), "", "", "2 policies or Workloads"),
        ("", "", "", "holds no Wassette policy"),
        (DEPLOYMENT, "kind: Service", "kind: NetworkPolicy", "`NetworkPolicy`"),
        (DEPLOYMENT, "v1alpha1", "v2", "apiVersion"),
        (DEPLOYMENT, "hostPath: { path: /srv/data }", "ephemeral: {}", "`data` is an ephemeral volume"),
        (DEPLOYMENT, "readOnly: true", "readonly: true", "volumeMounts[0].readonly"),
        (DEPLOYMENT, "readOnly: true", "readOnly: 'true'", "must be true or false"),
        (DEPLOYMENT, "package: logging", "package: blobstore", "wasi:blobstore"),
        (DEPLOYMENT, "https://*.example.com:8443", "127.0.0.1:5432", "`127.0.0.1:5432` is a loopback"),
        (DEPLOYMENT, "config: { PORT: \"8080\" }", "secretFrom: [{ name: keys }]", "`keys` is a Secret"),
        (DEPLOYMENT, "PORT: \"8080\"", "level: warn", "another value"),
        (DEPLOYMENT, "hostSelector: { hostgroup: default }", "service: { image: a.example/b }", "spec.service"),
        (DEPLOYMENT, "Second.One", "greeter", "a second tool named greeter"),
    ] {
        world.write("source.yaml", source.replacen(old, new, 1));
        world.run(&["init", "--from", "source.yaml"]).exits(2).says(named);
        assert!(!world.path("verbatim.toml").exists(), "{named}");
    }
}

#[test]
fn a_refusal_does_not_quote_a_password() {
    let world = World::new();
    for (source, old, new, named) in [
        (POLICY, "key: LANG", "key: TOKEN=made-up", "environment.allow[1].key: it is not"),
        (POLICY, "evil.example", "tester:made-up@evil.example", "network.deny[0].host: it may deny"),
        (DEPLOYMENT, "registry.example/second", "'https://tester:made-up@registry.example/b'", "image: it is not"),
    ] {
        world.write("source.yaml", source.replacen(old, new, 1));
        let output = world.run(&["init", "--from", "source.yaml"]).exits(2).says(named);
        assert!(!output.stderr.contains("made-up"), "{}", output.stderr);
    }
}

#[test]
fn a_source_whose_spec_would_be_too_large_to_load_is_refused() {
    let world = World::new();
    let policy = |count: usize| {
        let hosts = Vec::from_iter((0..count).map(|number| json!({"host": format!("host{number}.example")})));
        let keys = Vec::from_iter((0..count).map(|number| json!({"key": format!("KEY_{number}")})));
        json!({"version": "1.0", "permissions": {"network": {"allow": hosts}, "environment": {"allow": keys}}})
    };
    let component = |number: usize| json!({"name": format!("tool{number}"), "image": "registry.example/tool"});
    let config = json!({"namespace": "wasi", "package": "config", "config": {"text": "x".repeat(100_000)}});
    let components = Vec::from_iter((0..64).map(component));
    let spec = json!({"hostInterfaces": [config], "components": components});
    let workload = json!({"apiVersion": "runtime.wasmcloud.dev/v1alpha1", "kind": "Workload", "spec": spec});
    for (source, reason) in
        [(policy(1025), "more than 1024 entries"), (policy(1024), "over 4 MiB"), (workload, "over 4 MiB")]
    {
        world.write("source.yaml", source.to_string());
        world.run(&["init", "--from", "source.yaml"]).exits(2).says(reason);
        assert!(!world.path("verbatim.toml").exists(), "{reason}");
    }
}

/// A request as a scheme, a host and a port.
type Request = (&'static str, &'static str, u16);

const HOSTS: [&str; 6] = ["a.test", "x.a.test", "y.x.a.test", "xa.test", "b.test", "127.0.0.1"];
const PATHS: [&str; 6] = ["/a", "/a/b", "/a/b/c.txt", "/ab", "/d", "/d/e"];

/// Whether a pattern has a request. `usual_ports` says that one with no port has only the scheme's own.
fn has_request(pattern: &str, (scheme, host, port): Request, usual_ports: bool) -> bool {
    let (own_scheme, rest) = pattern.split_once("://").unwrap_or((scheme, pattern));
    let (name, own_port) = rest.split_once(':').map_or((rest, None), |(name, port)| (name, port.parse::<u16>().ok()));
    let is_host = name.strip_prefix('*').map_or(name == host, |suffix| host.ends_with(suffix));
    let is_usual = port == if scheme == "https" { 443 } else { 80 };
    own_scheme == scheme && is_host && own_port.map_or(is_usual || !usual_ports, |own| own == port)
}

/// Whether a storage pattern has a path. A `*` in a name stands for the rest of that name.
fn has_path(pattern: &str, path: &str) -> bool {
    match pattern.trim_end_matches("/**").split_once('*') {
        Some((start, _)) => path.starts_with(start),
        None => Path::new(path).starts_with(pattern.trim_end_matches("/**")),
    }
}

/// Some hosts and folders, each folder with whether it may be read and written.
struct Rules {
    hosts: Vec<String>,
    folders: Vec<(String, bool, bool)>,
}

impl Rules {
    fn random(random: &mut fastrand::Rng, most: usize) -> Self {
        let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
        let mut rules = Self { hosts: Vec::new(), folders: Vec::new() };
        for _ in 0..most {
            let scheme = pick(&["", "", "http://", "https://"]);
            let host = [scheme, pick(&["", "", "*."]), pick(&HOSTS), pick(&["", "", ":443", ":8080"])].concat();
            rules.hosts.extend((pick(&["skip", "keep"]) == "keep").then_some(host));
            let path = [pick(&PATHS), pick(&["", "", "", "/**", "/**", "*"])].concat();
            let access = pick(&["r", "r", "rw", "rw", "w", "", "", "", ""]);
            rules.folders.extend((!access.is_empty()).then(|| (path, access.contains('r'), access.contains('w'))));
        }
        rules
    }

    fn has_access(&self, path: &str, is_write: bool) -> bool {
        self.folders
            .iter()
            .any(|(pattern, reads, writes)| has_path(pattern, path) && *if is_write { writes } else { reads })
    }

    fn network(&self) -> Value {
        self.hosts.iter().map(|host| json!({"host": host})).collect()
    }

    fn storage(&self) -> Value {
        let entry = |(path, reads, writes): &(String, bool, bool)| {
            let access = Vec::from_iter([reads.then_some("read"), writes.then_some("write")].into_iter().flatten());
            json!({"uri": format!("fs://{path}"), "access": access})
        };
        self.folders.iter().map(entry).collect()
    }

    fn as_workload(&self) -> Value {
        let folders = || self.folders.iter().enumerate();
        let volumes =
            folders().map(|(index, (path, ..))| json!({"name": index.to_string(), "hostPath": {"path": path}}));
        let mounts = folders().map(
            |(index, (path, _, writes))| json!({"name": index.to_string(), "mountPath": path, "readOnly": !writes}),
        );
        let resources = json!({"allowedHosts": self.hosts, "volumeMounts": Vec::from_iter(mounts)});
        let component = json!({"name": "tool", "image": "registry.example/tool", "localResources": resources});
        let spec = json!({"volumes": Vec::from_iter(volumes), "components": [component]});
        json!({"apiVersion": "runtime.wasmcloud.dev/v1alpha1", "kind": "Workload", "spec": spec})
    }
}

#[test]
fn a_converted_spec_never_grants_more_than_its_source() {
    let world = World::new();
    let mut random = fastrand::Rng::with_seed(18);
    let mut compared = [0; 2];
    for round in 0..1500 {
        let is_workload = round % 3 == 0;
        let mut allowed = Rules::random(&mut random, 3);
        let denied = Rules::random(&mut random, if is_workload { 0 } else { 2 });
        let source = if is_workload {
            // A volume can always be read.
            allowed.folders.iter_mut().for_each(|(_, reads, _)| *reads = true);
            allowed.as_workload()
        } else {
            let storage = json!({"allow": allowed.storage(), "deny": denied.storage()});
            let network = json!({"allow": allowed.network(), "deny": denied.network()});
            json!({"version": "1.0", "permissions": {"storage": storage, "network": network}})
        };
        world.write("policy.yaml", source.to_string());
        let Ok(converted) = convert(&world.path("policy.yaml"), &world.path("spec.toml")) else { continue };
        let grants = Spec::grants_in(&converted.text).unwrap().pop().unwrap().1;
        let context = format!("{source}\n{}", converted.text);

        let places = [("http", 80), ("https", 443), ("http", 443), ("https", 8080), ("http", 8080)];
        for request in HOSTS.into_iter().flat_map(|host| places.map(|(scheme, port)| (scheme, host, port))) {
            if grants.hosts.iter().chain(&grants.local).any(|grant| has_request(&grant.host, request, true)) {
                let is_in = |rules: &Rules| rules.hosts.iter().any(|pattern| has_request(pattern, request, false));
                assert!(is_in(&allowed) && !is_in(&denied), "{request:?}\n{context}");
                compared[0] += 1;
            }
        }
        for (path, is_write) in PATHS.into_iter().flat_map(|path| [(path, false), (path, true)]) {
            let mut holders = grants.folders.iter().filter(|folder| Path::new(path).starts_with(&folder.root));
            if holders.any(|folder| folder.writable || !is_write) {
                assert!(allowed.has_access(path, is_write) && !denied.has_access(path, is_write), "{path}\n{context}");
                compared[1] += 1;
            }
        }
    }
    assert!(compared.iter().all(|count| *count > 500), "{compared:?}");
}
