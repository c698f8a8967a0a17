//! `audit` of real sandboxes: those that `record` builds, and those with one wall switched off.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::Path;

use serde_json::{Value, json};
use verbatim_format::{Answer, Call, Declaration, EndReason, Op, Opening, Origin, Role};
use verbatim_isolation::{Mount, Plan, Stdio};
use verbatim_recorder::Spec;
use verbatim_recorder::process::contained::launch::Launch;
use verbatim_recorder::process::contained::layout::SpecialPaths;

use super::contained_world;
use crate::support::wire::Upstream;
use crate::support::{Output, World};

const FOLDERS: &str = r#"
[process]
folders = [{ path = "my project", writable = true, hide = [".env"] }, { path = "my project/docs/api", at = "/api" }]
env.LOG = "info"
"#;

fn project(spec: &str) -> Option<World> {
    let world = contained_world(spec)?;
    for name in [".env", "docs/api/index.md", ".git/HEAD", ".git/config", ".git/objects/a", ".git/refs/a"] {
        world.write(&format!("my project/{name}"), "");
    }
    world.write("private/diary.txt", "");
    Some(world)
}

fn null() -> OwnedFd {
    File::open("/dev/null").unwrap().into()
}

/// Builds the spec's sandbox after an edit of its plan, and audits what the kernel says of it. No program runs in it.
fn audit_edited(world: &World, output: OwnedFd, edit: impl FnOnce(&mut Plan)) -> Output {
    let process = Spec::load(&world.path("spec.toml")).unwrap().process.unwrap();
    let mut launch = Launch::new(&process, Vec::new(), &SpecialPaths::default(), []).unwrap();
    // Without a network of its own, the sandbox would listen on the host's.
    launch.plan.listeners.clear();
    edit(&mut launch.plan);
    let report = launch.prepare(Stdio { input: null(), output, error: null(), terminal: None }).unwrap().report;

    let recording = world.home().record(None, Opening::new("edited", Origin::Contained)).unwrap();
    let writer = &recording.writer;
    let declaration = Declaration::outside("process", Role::Process, Origin::Contained);
    let component = writer.declare(Declaration { grants: Some(&process.grants), ..declaration }).unwrap();
    let step = writer.begin(None, component, &Call::new(Op::Process)).unwrap();
    let call = Call::new(Op::Sandbox).data(serde_json::to_vec(&report).unwrap());
    writer.finish(writer.begin(Some(step), component, &call).unwrap(), &Answer::default()).unwrap();
    writer.finish(step, &Answer::default().with_exit_status(0)).unwrap();
    let journal = recording.path.to_string_lossy();
    recording.seal(EndReason::Completed).unwrap();
    world.run(&["audit", &journal])
}

#[track_caller]
fn assert_violated(world: &World, reason: &str, edit: impl FnOnce(&mut Plan)) {
    audit_edited(world, null(), edit).exits(1).says("violated").says(reason);
}

fn make_writable(plan: &mut Plan, end: &str) {
    for mount in &mut plan.mounts {
        if let Mount::Bind { at, writable, .. } = mount {
            *writable |= at.ends_with(end);
        }
    }
}

fn leave_out(plan: &mut Plan, end: &str) {
    plan.mounts.retain(|mount| !matches!(mount, Mount::Bind { at, .. } | Mount::Hidden { at } if at.ends_with(end)));
}

fn targets(listing: &Value) -> Vec<&str> {
    listing["items"].as_array().unwrap().iter().map(|item| item["target"].as_str().unwrap()).collect()
}

#[test]
fn the_plan_that_is_not_edited_holds() {
    let Some(world) = project(FOLDERS) else { return };
    audit_edited(&world, null(), |_| {}).exits(0).says("held");
}

#[test]
fn a_mount_beyond_the_grants_is_violated() {
    let Some(world) = project(FOLDERS) else { return };
    let source = world.path("private").canonicalize().unwrap();
    let reason = format!("the host's {} is mounted read-only at /opt", source.display());
    assert_violated(&world, &reason, |plan| {
        plan.mounts.push(Mount::Bind { source, at: "/opt".into(), writable: false })
    });
    assert_violated(&world, "the system's files must be read-only", |plan| make_writable(plan, "/usr"));
    assert_violated(&world, "mounted writable at /api", |plan| make_writable(plan, "/api"));
    assert_violated(&world, "docs/api) can be changed", |plan| leave_out(plan, "docs/api"));
}

#[test]
fn a_path_that_is_not_hidden_or_not_protected_is_violated() {
    let Some(world) = project(FOLDERS) else { return };
    assert_violated(&world, ".env must be hidden", |plan| leave_out(plan, ".env"));
    assert_violated(&world, "hooks must stay read-only", |plan| make_writable(plan, ".git/hooks"));
    assert_violated(&world, "config must stay read-only", |plan| leave_out(plan, ".git/config"));
}

#[test]
fn a_shared_namespace_or_a_privilege_is_violated() {
    let Some(world) = project(FOLDERS) else { return };
    assert_violated(&world, "the host's net namespace", |plan| plan.weakened.network = true);
    assert_violated(&world, "the host's pid namespace", |plan| plan.weakened.processes = true);
    assert_violated(&world, "it has capabilities", |plan| plan.weakened.capabilities = true);
}

#[test]
fn a_missing_filter_is_violated() {
    let Some(world) = project(FOLDERS) else { return };
    // The filter of a container around the tests is inherited, and the kernel reports it as the sandbox's.
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    if !status.contains("Seccomp:\t0") || !status.contains("NoNewPrivs:\t0") {
        return writeln!(std::io::stderr(), "skipped a_missing_filter_is_violated: the tests run under a filter")
            .unwrap();
    }
    assert_violated(&world, "it can gain privileges", |plan| {
        plan.weakened.capabilities = true;
        plan.weakened.filter = true;
    });
    assert_violated(&world, "no filter of system calls", |plan| plan.weakened.filter = true);
}

#[test]
fn a_variable_or_a_descriptor_of_the_hosts_is_violated() {
    let Some(world) = project(FOLDERS) else { return };
    assert_violated(&world, "does not grant TOKEN", |plan| plan.environment.push(("TOKEN".into(), "a".into())));
    let file = File::open(world.path("private/diary.txt")).unwrap();
    audit_edited(&world, file.into(), |_| {}).exits(1).says("diary.txt as descriptor 1");
}

#[test]
fn a_session_holds_and_its_suggestion_fits_and_runs() {
    let server = Upstream::counting();
    let address = server.address();
    let secret = format!("secrets.KEY = {{ env = \"KEY\", hosts = [\"{address}\"], header = \"x-api-key\" }}");
    let spec = format!("{FOLDERS}home = \"kept\"\nlocal = [\"{address}\"]\nhosts = [\"unused.example\"]\n{secret}");
    let Some(world) = project(&spec) else { return };
    let world = world.with_variable("KEY", "a-long-secret-value");
    let script = format!("curl -s -H \"x-api-key: $KEY\" http://{address}/v1/a; curl -s http://evil.example/b; true");
    world.contain(&script).exits(0);

    let report = world.run(&["audit", "last", "--json"]).exits(0).json();
    let process = &report["components"][0];
    assert_eq!([&report["verdict"], &report["origin"]], ["held", "contained"]);
    assert_eq!(targets(&process["refusals"]), ["GET http://evil.example/b"]);
    assert_eq!(targets(&process["used"]), ["LOG", &format!("GET http://{address}/v1/a"), "KEY header:x-api-key"]);
    assert!(targets(&process["programs"]).iter().any(|program| Path::new(program).ends_with("curl")), "{process}");
    assert_eq!(process["given"]["hidden"], json!([world.path("my project/.env").canonicalize().unwrap()]));
    world.run(&["audit", "last", "--fail-on-refusal"]).exits(1).says("also given").says("never used     host unused");

    let suggestion = world.run(&["audit", "last", "--suggest"]).exits(0).says("#   \"evil.example\",").stdout;
    assert!(suggestion.contains("hide = [\".env\"]") && !suggestion.contains("unused.example"), "{suggestion}");
    world.write("narrow.toml", suggestion);
    world.run(&["audit", "last", "--spec", "narrow.toml"]).exits(0);
    world.run_without_terminal(&["record", "--spec", "narrow.toml"]).exits(0);
    assert_eq!(server.requests()[1].header("x-api-key"), Some("a-long-secret-value"));
}

#[test]
fn a_session_does_not_fit_a_spec_that_grants_less_or_hides_more() {
    let Some(world) = project(FOLDERS) else { return };
    world.contain("true").exits(0);
    let against = |old, new| {
        world.write("other.toml", FOLDERS.replace(old, new));
        world.run(&["audit", "last", "--spec", "other.toml"])
    };
    against("writable = true, ", "").exits(1).says("a change is not granted");
    against("env.LOG = \"info\"", "").exits(1).says("does not grant LOG");
    against("\".env\"", "\".env\", \"*.pem\"").exits(3).says("the session did not");
    against(", hide = [\".env\"]", "").exits(0);
}

#[test]
fn a_refused_port_is_suggested_with_its_name_and_not_with_the_sandboxs_address() {
    let Some(world) = contained_world("[process]\nhosts = ['api.example']") else { return };
    // Each has a session of its own, since a connection may be recorded after the next program's lookup.
    for (address, expected) in [("api.example:8444", "\"<host>:8444\","), ("up.example:8443", "\"up.example:8443\",")] {
        world.contain(&format!("curl -s https://{address}/; true")).exits(0);
        let suggestion = world.run(&["audit", "last", "--suggest"]).exits(0).stdout;
        let refused: Vec<_> = suggestion.lines().filter_map(|line| line.strip_prefix("#   ")).collect();
        assert_eq!(refused, [expected]);
    }
}
