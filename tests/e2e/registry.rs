//! Components that come from a registry, which is a mock on loopback.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::support::lab::{FOLDERS, Lab, checkpoint_ends, component, probe_call};
use crate::support::terminal::Terminal;
use crate::support::wire::{Outgoing, Received, Upstream};
use crate::support::{Output, World};

const LOGIN: &str = "tester:made-up-password";

fn digest(bytes: &[u8]) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, bytes);
    format!("sha256:{}", hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}

struct Registry {
    server: Upstream,
    /// Manifests and layers, by digest or tag.
    contents: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
}

impl Registry {
    fn new() -> Self {
        Self::behind(|_, out| Some(out))
    }

    /// `gate` may answer a request itself, or give its response back.
    fn behind(gate: impl Fn(&Received, Outgoing) -> Option<Outgoing> + Send + Sync + 'static) -> Self {
        let contents = Arc::<Mutex<BTreeMap<String, Vec<u8>>>>::default();
        let served = contents.clone();
        let server = Upstream::start(move |_, request, out| {
            let Some(out) = gate(request, out) else { return };
            let name = path_of(request).rsplit('/').next().unwrap();
            let found = served.lock().unwrap().get(name).cloned();
            match found {
                Some(bytes) => out.sized("", bytes.len(), &bytes),
                None if name.is_empty() => out.json(200, "", "{}"),
                None => out.json(404, "", r#"{"errors": [{"code": "MANIFEST_UNKNOWN"}]}"#),
            }
        });
        Self { server, contents }
    }

    fn put(&self, name: &str, bytes: &[u8]) {
        self.contents.lock().unwrap().insert(name.into(), bytes.into());
    }

    /// Stores the bytes, and gives their descriptor.
    fn add(&self, media_type: &str, bytes: &[u8]) -> Value {
        self.put(&digest(bytes), bytes);
        json!({"mediaType": media_type, "digest": digest(bytes), "size": bytes.len()})
    }

    /// Stores a manifest or index, gives it the tag `v1`, and gives its descriptor.
    fn manifest(&self, key: &str, entries: &[Value]) -> Value {
        let text = json!({"schemaVersion": 2, key: entries}).to_string();
        self.put("v1", text.as_bytes());
        self.add("application/vnd.oci.image.manifest.v1+json", text.as_bytes())
    }

    fn reference(&self, manifest: &Value) -> String {
        format!("oci://{}/tools/probe@{}", self.server.address(), manifest["digest"].as_str().unwrap())
    }

    fn push(&self, code: &[u8]) -> String {
        self.reference(&self.manifest("layers", &[self.add("application/wasm", code)]))
    }
}

fn path_of(request: &Received) -> &str {
    request.head.split(' ').nth(1).unwrap()
}

fn name_in_spec(lab: &Lab, reference: &str) {
    let spec = format!("[harness]\ncomponent = 'puppet.wasm'\n[tools.probe]\ncomponent = '{reference}'\n{FOLDERS}");
    lab.write("spec.toml", spec);
}

fn lab_with(reference: &str) -> Lab {
    let lab = Lab::new("");
    name_in_spec(&lab, reference);
    lab
}

fn read_note() -> Value {
    json!([{"op": "read", "on": "/notes", "path": "a.txt"}])
}

fn call(lab: &Lab) -> Output {
    lab.run(&["call", "spec.toml", "probe.run", r#"{"script": "[]"}"#])
}

fn kept_files(lab: &Lab) -> Vec<std::path::PathBuf> {
    let entries = std::fs::read_dir(lab.home().root().join("pulled"));
    entries.into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_component_is_pulled_once_and_the_journal_names_its_reference() {
    let registry = Registry::new();
    let reference = registry.push(&component("probe")).replace('@', ":any-tag@");
    let lab = lab_with(&reference);
    let first = lab.probe(read_note());
    assert_eq!(first.results(), ["a note"]);
    let requests = registry.server.requests().len();

    let run = lab.puppet(json!([{"op": "call", "calls": [probe_call(read_note())]}]));
    let step = run.of_kind("tool")[0]["step"].to_string();
    let fork = lab.record(&["fork", &run.journal, "--spec", "spec.toml", "--at", &step]);
    lab.run(&["replay", &first.journal, "--with", &format!("probe={reference}")]).exits(0).says("matched");
    lab.run(&["pack", &first.journal, "-o", "packed.vbj"]).exits(0);
    assert_eq!(registry.server.requests().len(), requests);

    for journal in [&first.journal, &run.journal, &fork.journal] {
        let report = lab.run(&["audit", journal, "--json"]).exits(0).json();
        let tools = report["components"].as_array().unwrap().iter().filter(|it| it["name"] == "probe");
        let references: Vec<_> = tools.map(|tool| &tool["grants"]["reference"]).collect();
        assert!(!references.is_empty() && references.iter().all(|own| **own == reference), "{report}");
    }
    lab.run(&["audit", &first.journal]).exits(0).says(&format!("pulled from    {reference}"));
    lab.run(&["audit", &first.journal, "--suggest"]).exits(0).says(&format!("component = \"{reference}\""));
    assert!(lab.everything_in(&first.journal).contains(&reference));
}

#[test]
fn serve_and_resume_pull_what_the_home_lacks() {
    let registry = Registry::new();
    let reference = registry.push(&component("probe"));
    let lab = lab_with(&reference);
    lab.write("input", format!("{}\n", json!({"id": 1, "method": "tools/call", "params": probe_call(read_note())})));
    let input = std::fs::File::open(lab.path("input")).unwrap();
    Output::of(lab.command(&["serve", "spec.toml", "-o", "served.vbj"]).stdin(input)).exits(0).says("a note");
    lab.run(&["audit", "served.vbj"]).exits(0).says(&reference);

    // A request has a checkpoint before it, at which the journal can be cut.
    let server = Upstream::counting();
    lab.write("spec.toml", [lab.read("spec.toml"), format!("\n{}", server.grant()).into_bytes()].concat());
    let post = json!([{"op": "http", "method": "POST", "url": server.url, "text": "word"}]);
    let whole = lab.puppet(json!([{"op": "call", "calls": [probe_call(post)]}])).journal;
    let bytes = lab.read(&whole);
    let ends = checkpoint_ends(&lab, &whole);
    std::fs::remove_dir_all(lab.home().root().join("pulled")).unwrap();
    let resumes = |end: &usize| {
        lab.write("cut.vbj", &bytes[..*end]);
        let journal = lab.new_journal();
        let resume = ["resume", "cut.vbj", "--spec", "spec.toml", "--unknown", "retry", "--again", "-o", &journal];
        let output = lab.run(&resume);
        (output.status == 0).then(|| lab.check(journal, output))
    };
    let resumed = ends.iter().rev().find_map(resumes).expect("some cut can be resumed");
    lab.run(&["log", &resumed.journal]).exits(0).says(&reference);
    assert_eq!(kept_files(&lab).len(), 2);
}

#[test]
fn a_tag_alone_is_refused_with_a_line_that_works() {
    let registry = Registry::new();
    let pinned = registry.push(&component("probe")).replace('@', ":v1@");
    let tagged = pinned.split('@').next().unwrap();
    let lab = lab_with(tagged);
    call(&lab).exits(2).says("has no digest").says(&format!("component = \"{pinned}\""));
    assert!(kept_files(&lab).is_empty());
    name_in_spec(&lab, &pinned);
    call(&lab).exits(0);

    name_in_spec(&lab, &tagged.replace(":v1", ":v2"));
    call(&lab).exits(2).says("has no digest").says("does not have it");
    let silent = Upstream::start(|_, _, out| drop(out));
    name_in_spec(&lab, &format!("oci://{}/probe:v1", silent.address()));
    call(&lab).exits(2).says("has no digest").says("cannot be reached");
}

#[test]
fn a_malformed_reference_is_an_error_at_its_line() {
    let registry = Registry::new();
    let host = registry.server.address();
    let lab = Lab::new("");
    for (reference, problem) in [
        ("probe".into(), "write oci://HOST/NAME"),
        (format!("{LOGIN}@{host}/probe"), "keep credentials out"),
        (format!("{host}/../probe"), "a name in a registry"),
        (format!("{host}/Probe"), "small letters"),
        (format!("{host}/probe:v1?x"), "a tag has"),
        (format!("{host}/probe@sha256:abc"), "64 hex digits"),
    ] {
        name_in_spec(&lab, &format!("oci://{reference}"));
        assert!(!call(&lab).exits(2).says("line 4").says(problem).stderr.contains("made-up"));
    }
    assert!(registry.server.requests().is_empty());
}

#[test]
fn older_media_types_extra_layers_and_indexes_are_understood() {
    let registry = Registry::new();
    let code = component("probe");
    let policy = registry.add("application/vnd.wasm.policy.v1+yaml", b"version: '1.0'");
    let on = |mut entry: Value, architecture: &str, os: &str| {
        entry["platform"] = json!({"architecture": architecture, "os": os});
        entry
    };
    let image = registry.manifest("layers", &[registry.add("application/vnd.oci.image.layer.v1.tar+gzip", b"image")]);
    let by_wash =
        registry.manifest("layers", &[registry.add("application/vnd.module.wasm.content.layer.v1+wasm", &code)]);
    let by_wassette =
        registry.manifest("layers", &[policy.clone(), registry.add("application/vnd.wasm.component.v1", &code)]);
    let linux = on(image.clone(), "amd64", "linux");
    let index = registry.manifest("manifests", &[linux.clone(), on(by_wash.clone(), "wasm", "wasip2")]);
    for manifest in [&by_wash, &by_wassette, &index] {
        call(&lab_with(&registry.reference(manifest))).exits(0);
    }
    assert!(registry.server.requests().iter().all(|it| !it.head.contains(policy["digest"].as_str().unwrap())));

    let layer = registry.add("application/wasm", &code);
    let with = |key: &str, value: Value| {
        let mut changed = layer.clone();
        changed[key] = value;
        registry.manifest("layers", &[changed])
    };
    for (manifest, problem) in [
        (image, "it is not a component"),
        (registry.manifest("manifests", &[linux]), "no entry for WebAssembly"),
        (registry.manifest("manifests", &[by_wash, by_wassette]), "pin one of them"),
        (registry.manifest("layers", &[layer.clone(), layer.clone()]), "2 layers of WebAssembly"),
        (with("size", json!(1u64 << 40)), "larger than 256 MiB"),
        (with("size", json!(100)), "larger than its manifest says"),
        (with("size", json!(code.len() + 1)), "smaller than its manifest says"),
        (with("digest", json!("sha256:../../key")), "manifest is not valid"),
        (with("padding", json!(" ".repeat(4 << 20))), "over 4 MiB"),
    ] {
        let lab = lab_with(&registry.reference(&manifest));
        call(&lab).exits(2).says(problem);
        assert!(kept_files(&lab).is_empty(), "{problem}");
    }
}

#[test]
fn bytes_that_do_not_match_their_digest_are_neither_run_nor_kept() {
    let code = component("probe");
    let mut changed = code.clone();
    *changed.last_mut().unwrap() ^= 1;
    for changes_the_layer in [true, false] {
        let registry = Registry::new();
        let reference = registry.push(&code);
        if changes_the_layer {
            registry.put(&digest(&code), &changed);
        } else {
            let other = json!({"schemaVersion": 2, "layers": [registry.add("application/wasm", &changed)]});
            registry.put(reference.split('@').nth(1).unwrap(), other.to_string().as_bytes());
        }
        let lab = lab_with(&reference);
        call(&lab).exits(2).says("does not match its digest");
        assert!(kept_files(&lab).is_empty());
    }
}

#[test]
fn a_damaged_kept_copy_is_pulled_again_and_never_run() {
    let registry = Registry::new();
    // A custom section makes it too large for a journal, so that a replay needs the home's copy too.
    let code = [&component("probe")[..], &[0, 0x80, 0x80, 0x40], &vec![0; 1 << 20]].concat();
    let lab = lab_with(&registry.push(&code));
    call(&lab).exits(0);
    let mut files = kept_files(&lab);
    assert_eq!(files.len(), 2);
    files.push(lab.home().component_path(&verbatim_format::Digest::of(&code)));
    for file in &files {
        let whole = std::fs::read(file).unwrap();
        std::fs::write(file, component("types")).unwrap();
        assert_eq!(lab.probe(read_note()).results(), ["a note"]);
        assert!(std::fs::read(file).unwrap() == whole);
    }
    registry.contents.lock().unwrap().clear();
    std::fs::write(&files[0], component("types")).unwrap();
    call(&lab).exits(2).says("is damaged");
}

/// A registry that wants a token, which `realm` gives for the login.
fn registry_with_tokens(realm: impl Fn(&str) -> String + Send + Sync + 'static) -> Registry {
    Registry::behind(move |request, out| {
        let given = request.header("authorization").unwrap_or_default();
        if path_of(request).starts_with("/token") && given == format!("Basic {}", STANDARD.encode(LOGIN)) {
            out.json(200, "", r#"{"token": "made-up-token"}"#);
        } else if given != "Bearer made-up-token" {
            let realm = realm(request.header("host").unwrap());
            out.json(401, &format!("www-authenticate: Bearer realm=\"{realm}/token\",service=\"mock\"\r\n"), "{}");
        } else {
            return Some(out);
        }
        None
    })
}

fn stored_login(registry: &Registry, login: &str) -> String {
    json!({"auths": {registry.server.address(): {"auth": STANDARD.encode(login)}}}).to_string()
}

#[test]
fn credentials_come_from_dockers_config_or_its_helper_and_are_never_shown() {
    let registry = registry_with_tokens(|host| format!("http://{host}"));
    let reference = registry.push(&component("probe"));
    let lab = lab_with(&reference);
    call(&lab).exits(2).says("refused access").says("docker login");
    lab.write("../.docker/config.json", stored_login(&registry, "tester:wrong"));
    call(&lab).exits(2).says("stored credentials were used");
    lab.write("../.docker/config.json", stored_login(&registry, LOGIN));
    assert!(!lab.everything_in(&lab.probe(read_note()).journal).contains("made-up"));

    let world = World::new();
    let path = format!("{}:{}", world.path("docker").display(), std::env::var("PATH").unwrap());
    let lab = Lab::in_world(world.with_variable("DOCKER_CONFIG", "docker").with_variable("PATH", &path), "");
    name_in_spec(&lab, &reference);
    lab.write("docker/config.json", json!({"credHelpers": {registry.server.address(): "mock"}}).to_string());
    // The helper is a link to the shell, which takes its argument `get` for the name of a script.
    std::os::unix::fs::symlink("/bin/sh", lab.path("docker/docker-credential-mock")).unwrap();
    let answer = r#"cat >/dev/null; echo '{"Username": "tester", "Secret": "made-up-password"}'"#;
    lab.write("get", format!("{answer}; exit 1"));
    assert!(!call(&lab).exits(2).says("docker-credential-mock gave no credentials").stderr.contains("made-up"));
    lab.write("get", answer);
    call(&lab).exits(0);
    assert!(kept_files(&lab).iter().all(|file| file.metadata().unwrap().permissions().mode() & 0o077 == 0));
}

#[test]
fn a_server_to_which_the_registry_redirects_gets_no_credentials() {
    let storage = Registry::behind(|request, out| {
        if path_of(request).starts_with("/moved/") {
            return Some(out);
        }
        out.json(307, &format!("location: /moved{}\r\n", path_of(request)), "");
        None
    });
    storage.push(&component("probe"));
    let url = storage.server.url.clone();
    let registry = Registry::behind(move |request, out| {
        if request.header("authorization").unwrap_or_default() != format!("Basic {}", STANDARD.encode(LOGIN)) {
            out.json(401, "www-authenticate: Basic realm=\"mock\"\r\n", "{}");
        } else if path_of(request).contains("/blobs/") {
            out.json(307, &format!("location: {url}{}\r\n", path_of(request)), "");
        } else {
            return Some(out);
        }
        None
    });
    let lab = lab_with(&registry.push(&component("probe")));
    lab.write("../.docker/config.json", stored_login(&registry, LOGIN));
    call(&lab).exits(0);
    let requests = storage.server.requests();
    assert_eq!(requests.len(), 2);
    assert!(requests.iter().all(|request| request.header("authorization").is_none()), "{requests:?}");
}

#[test]
fn a_manifest_that_never_ends_is_refused_at_its_limit() {
    let registry = Registry::behind(|request, mut out| {
        if !path_of(request).contains("/manifests/") {
            return Some(out);
        }
        out.head(200, "");
        out.chunk(vec![b' '; 5 << 20]);
        out.wait_for_hang_up();
        None
    });
    call(&lab_with(&registry.push(&component("probe")))).exits(2).says("over 4 MiB");
}

#[test]
fn a_token_that_fits_no_header_is_an_error_and_is_not_shown() {
    let registry = Registry::behind(|request, out| {
        if path_of(request).starts_with("/token") {
            out.json(200, "", json!({"token": "made-up-token\n"}).to_string());
        } else {
            let host = request.header("host").unwrap();
            out.json(401, &format!("www-authenticate: Bearer realm=\"http://{host}/token\"\r\n"), "{}");
        }
        None
    });
    let output = call(&lab_with(&registry.push(&component("probe")))).exits(2).says("cannot pull");
    assert!(!output.stderr.contains("made-up"));
}

#[test]
fn plain_http_is_used_only_on_loopback() {
    // Linux takes 0.0.0.0 for this machine, so these mocks would get the requests, but it is no loopback address.
    let elsewhere = |address: &str| format!("http://{}", address.replace("127.0.0.1", "0.0.0.0"));
    let registry = registry_with_tokens(elsewhere);
    let lab = lab_with(&registry.push(&component("probe")));
    lab.write("../.docker/config.json", stored_login(&registry, LOGIN));
    call(&lab).exits(2).says("plain HTTP");
    assert!(registry.server.requests().iter().all(|request| request.header("authorization").is_none()));

    let storage = Registry::new();
    storage.push(&component("probe"));
    for (url, status) in [(elsewhere(storage.server.address()), 2), (storage.server.url.clone(), 0)] {
        let registry = Registry::behind(move |request, out| {
            if !path_of(request).contains("/blobs/") {
                return Some(out);
            }
            out.json(307, &format!("location: {url}{}\r\n", path_of(request)), "");
            None
        });
        call(&lab_with(&registry.push(&component("probe")))).exits(status);
        assert_eq!(storage.server.requests().len(), usize::from(status == 0));
    }
}

#[test]
fn a_slow_pull_shows_its_progress() {
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = Mutex::new(released);
    let registry = Registry::behind(move |request, mut out| {
        if !path_of(request).contains("/blobs/") {
            return Some(out);
        }
        let code = component("probe");
        out.head(200, "");
        out.chunk(&code[..1000]);
        let _ = released.lock().unwrap().recv();
        out.chunk(&code[1000..]);
        out.end();
        None
    });
    let lab = lab_with(&registry.push(&component("probe")));
    let mut terminal = Terminal::run(&lab, &["call", "spec.toml", "probe.run", r#"{"script": "[]"}"#]);
    terminal.shows("Pulling a component");
    drop(release);
    assert_eq!(terminal.ends(), 0);
}

#[test]
fn the_log_the_viewer_and_the_exports_show_the_reference() {
    let reference = Registry::new().push(&component("probe"));
    let lab = lab_with(&reference);
    let journal = lab.probe(read_note()).journal;
    lab.run(&["log", &journal]).exits(0).says(&format!("probe was pulled from {reference}"));
    Terminal::run(&lab, &["view", &journal])
        .shows("audit held")
        .press("3")
        .shows("pulled    oci://")
        .press("\x03")
        .ends_well();
    for format in ["html", "otlp"] {
        assert!(lab.run(&["export", &journal, "--to", format]).exits(0).stdout.contains(&reference), "{format}");
    }
}
