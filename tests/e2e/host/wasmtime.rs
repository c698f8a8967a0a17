//! What is needed to behave as wasmtime does. `tests/interop/test_wasmtime.py` makes the comparison itself.

use std::path::Path;

use serde_json::{Value, json};
use verbatim_format::Journal;

use crate::support::World;
use crate::support::lab::Lab;
use crate::support::wire::Upstream;

fn replay_with(lab: &Lab, journal: &str, script: &Value) -> crate::support::Output {
    lab.run(&["replay", journal, "--with", &format!("probe={}", lab.rebuild("probe", script))])
}

#[test]
fn trailers_are_scrubbed_and_recorded_and_survive_a_fork() {
    let server = Upstream::start(|_, request, mut out| {
        out.head(200, "");
        out.chunk("text");
        out.end_with_trailers(&format!("x-echo: {}\r\nabc0123456789: 1\r\n", request.header("authorization").unwrap()));
    });
    let secret = format!("secrets = {{ TOKEN = {{ env = 'REAL', hosts = ['{}'] }} }}", server.address());
    let lab =
        Lab::in_world(World::new().with_variable("REAL", "ABC0123456789"), &format!("{}\n{secret}", server.grant()));
    let request = json!({"op": "http", "url": server.url, "headers": [["authorization", "${TOKEN}"]], "chunk": 1});
    let script = json!([{"op": "environment"}, request]);
    let recorded = lab.probe(script.clone());
    let results = recorded.results();
    assert_eq!(results[1]["trailers"], json!([["x-echo", results[0]["TOKEN"]]]));
    let everything = lab.everything_in(&recorded.journal);
    assert!(everything.contains("x-echo") && !everything.contains("0123456789"), "{everything}");
    replay_with(&lab, &recorded.journal, &script).exits(0);

    let at = recorded.step("body", "").to_string();
    let fork = lab.record(&["fork", &recorded.journal, "--at", &at, "--spec", "spec.toml"]);
    assert_eq!((fork.results(), server.requests().len()), (results, 1));
}

#[test]
fn a_build_with_other_trailers_diverges() {
    let server = Upstream::counting();
    let lab = Lab::new(&server.grant());
    let post = |sum: &str| {
        let headers = [["content-length", "1"]];
        json!([{"op": "http", "method": "POST", "url": server.url, "text": "a", "headers": headers, "trailers": [["x-sum", sum]]}])
    };
    let journal = lab.probe(post("1")).journal;
    replay_with(&lab, &journal, &post("1")).exits(0);
    replay_with(&lab, &journal, &post("2")).exits(1).says("x-sum");
}

#[test]
fn an_approval_shows_trailers_apart_from_the_body_even_after_long_headers() {
    let server = Upstream::counting();
    let lab = Lab::new(&format!("approve = ['http']\n{}", server.grant()));
    let padding = "a".repeat(9000);
    let script = json!([{
        "op": "http", "method": "POST", "url": server.url, "text": "the body", "timeout-ms": 60_000,
        "headers": [["trailer", "x-sum"], ["x-padding", padding]], "trailers": [["x-sum", "1"]],
    }]);
    let arguments = json!({"script": script.to_string()}).to_string();
    let output = lab.run_without_terminal(&["call", "spec.toml", "probe.run", &arguments, "-o", "asked.vbj"]);
    let recorded = lab.check("asked.vbj".into(), output);
    assert_eq!(recorded.refusals(), ["not-approved"]);
    let journal = Journal::load(&lab.path(&recorded.journal)).unwrap();
    let step = journal.step(recorded.of_kind("approval")[0]["step"].as_u64().unwrap()).unwrap();
    let question = String::from_utf8(journal.read(step.intent.call.target).unwrap()).unwrap();
    assert!(question.ends_with("\nthe body\n\nand these trailers:\nx-sum: 1"), "{question}");
    assert!(!question.contains("-timeout") && server.requests().is_empty(), "{question}");
}

#[test]
fn only_the_looks_that_libraries_make_by_themselves_are_not_refusals() {
    let lab = Lab::new(
        "folders = [{ path = 'notes', at = '/srv/app/notes' }]\n\
         [tools.files]\ncomponent = 'builtin:files'\nfolders = [{ path = 'out', at = '/world' }]",
    );
    let on_root = |(op, path): (&str, &str)| json!({"op": op, "on": "/", "path": path});
    let absent = [
        ("stat-at", "."),
        ("stat-at", "srv"),
        ("readlink", "srv/app/"),
        ("stat-at", "python/lib/python314.zip"),
        ("stat-at", "<frozen os>"),
        ("list", "bundled"),
        ("read", "0/app.py"),
    ];
    let recorded = lab.probe(absent.map(on_root).to_vec().into());
    assert_eq!(recorded.results(), absent.map(|_| "no-entry"));
    assert_eq!(recorded.of_kind("file").len(), absent.len());
    lab.run(&["audit", &recorded.journal, "--fail-on-refusal"]).exits(0);

    let refused = [
        ("stat-at", "etc"),
        ("stat-at", "etc/passwd"),
        ("stat-at", "srv/ap"),
        ("stat-at", "srv/other"),
        ("stat-at", "2024/a.csv"),
        ("stat-at", "python/../etc/passwd"),
        ("list", "srv"),
        ("mkdir", "srv"),
        ("read", "etc/a.py"),
        ("read", "0/.env"),
        ("write", "0/app.py"),
    ];
    let recorded = lab.probe(refused.map(on_root).to_vec().into());
    assert_eq!(recorded.results(), refused.map(|_| "not-permitted"));
    assert_eq!(recorded.refusals(), refused.map(|_| "not-granted"));

    // Here `/world` is the folder of another component.
    let recorded = lab.puppet(json!([on_root(("read", "python/a.py")), on_root(("read", "world/a.py"))]));
    assert_eq!(recorded.results(), ["no-entry", "not-permitted"]);
}

#[test]
fn requests_of_the_first_release_match_a_new_build_and_fork_as_they_were_recorded() {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/golden");
    let lab = Lab::new("folders = [{ path = 'notes', at = '/srv/data' }]");
    lab.write("old.vbj", std::fs::read(golden.join("requests.vbj")).unwrap());
    lab.run(&["key", "trust", golden.join("requests.pub").to_str().unwrap()]).exits(0);

    let journal = Journal::load(&lab.path("old.vbj")).unwrap();
    let arguments: Value =
        serde_json::from_slice(&journal.read(journal.step(1).unwrap().intent.call.data).unwrap()).unwrap();
    let mut script: Value = serde_json::from_str(arguments["script"].as_str().unwrap()).unwrap();
    replay_with(&lab, "old.vbj", &script).exits(0);
    script[10]["timeout-ms"] = 20.into();
    replay_with(&lab, "old.vbj", &script).exits(3).says("may not have reached its server");

    // The last request sets `te`, which that release forbade. The fork is live by then.
    let results = lab.record(&["fork", "old.vbj", "--at", "26", "--spec", "spec.toml"]).results();
    assert_eq!(results[9..], ["a note", "HTTP-request-denied", "forbidden"]);
}
