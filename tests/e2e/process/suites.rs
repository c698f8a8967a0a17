//! The flags with which `replay` records a command for a test suite.

use serde_json::json;

use super::{Agent, question, world_with};
use crate::support::wire::{Upstream, completion};
use crate::support::{Output, World};

fn run(world: &World, options: &[&str], texts: &[&str], status: u8) -> Output {
    let agent = Agent::replay(world, options);
    texts.iter().for_each(|text| drop(agent.ask(&question(text))));
    agent.exit(status)
}

#[test]
fn a_journal_of_record_is_replaced_by_what_changed_and_leaves_no_finding() {
    let upstream = Upstream::counting();
    let world = world_with(&upstream);
    let agent = Agent::record(&world);
    agent.ask(&question("a"));
    agent.exit(0).exits(0);
    world.write("run.txt", "my notes");
    run(&world, &[], &["a"], 0).exits(0);
    world.run(&["replay", "run.vbj", "--record-all", "--", "true"]).exits(2).says("is not a journal's text");
    std::fs::remove_file(world.path("run.txt")).unwrap();

    run(&world, &["--record-changed"], &["a", "b"], 0).exits(0).says("recorded 1 model call").says("took 1 answer");
    run(&world, &["--record-changed"], &["a", "b"], 0).exits(0).says("unchanged");
    run(&world, &[], &["b", "a"], 0).exits(0).says("matched");
    assert_eq!(upstream.requests().len(), 2);
    assert_eq!(world.run(&["ledger", "verify", "--json"]).exits(0).json()["findings"], json!([]));
    assert!(!world.run(&["ls"]).stderr.contains("out of reach"));
}

#[test]
fn a_failed_command_or_call_is_not_kept() {
    let upstream = Upstream::start(|_, request, out| {
        out.json(if request.text().contains("locked") { 401 } else { 200 }, "", completion("yes"));
    });
    let world = world_with(&upstream);
    run(&world, &["--record-if-missing"], &["a"], 7).exits(7).says("was not kept");
    run(&world, &["--record-if-missing"], &["locked"], 0).exits(1).says("--keep-errors");
    assert!(!world.path("run.vbj").exists() && !world.path("run.txt").exists());
    run(&world, &["--record-if-missing", "--keep-errors"], &["locked"], 0).exits(0);
    let earlier = world.read("run.vbj");
    run(&world, &["--record-all"], &[], 0).exits(0).says("no call was recorded");
    assert_eq!(world.read("run.vbj"), earlier);
}

#[test]
fn a_replay_has_the_headers_that_clients_act_on_and_a_new_etag_changes_no_file() {
    let upstream = Upstream::start(|number, _, out| {
        let headers = format!(
            "etag: v{number}\r\nlast-modified: Sun, 01 Mar 2026 09:30:0{number} GMT\r\n\
             link: </items?page=2>; rel=next\r\nx-total-count: 7\r\nset-cookie: id=1\r\n"
        );
        out.json(200, &headers, "[]");
    });
    let world = World::new();
    let url = format!("{}/items", upstream.url);
    let curl = |flag: &str| world.run(&["replay", "run.vbj", flag, "--", "curl", "-si", &url]).exits(0);
    curl("--record-all");
    let earlier = world.read("run.vbj");
    curl("--record-all").says("unchanged");
    assert_eq!(world.read("run.vbj"), earlier);
    let replayed = curl("--no-sandbox").says("etag: v0").says("link: </items?page=2>").says("x-total-count: 7");
    assert!(!replayed.stdout.contains("set-cookie"));
}

#[test]
fn no_other_file_is_replaced() {
    let world = World::new();
    world.write("agent.py", "print()");
    world.run(&["replay", "agent.py", "--record-all", "--", "touch", "ran"]).exits(2).says("so it is kept");
    world.run(&["replay", "a.vbj", "--record-all", "--record-changed", "--", "touch", "ran"]).exits(2);
    assert!(world.read("agent.py") == b"print()" && !world.path("ran").exists());
}

#[test]
fn a_journal_for_a_test_suite_names_no_user_machine_or_folder() {
    let world = world_with(&Upstream::counting());
    let folder = world.path("").canonicalize().unwrap();
    let above = folder.parent().unwrap().to_str().unwrap();
    let paths = [format!("{}/agent.py", folder.display()), format!("--data={above}/data"), format!("see {above}/x")];
    let wrapper = ["--", "/bin/sh", "-c", r#"shift 3; exec "$@""#, &paths[0], &paths[1], &paths[2]];
    run(&world, &[&["--record-all"], &wrapper[..]].concat(), &["a"], 0).exits(0);
    let everything = world.run(&["log", "run.vbj", "--json", "--all", "--full"]).stdout;
    assert!(everything.contains("./agent.py") && !everything.contains(above), "{everything}");
    let context = verbatim_format::Journal::load(&world.path("run.vbj")).unwrap().context();
    assert_eq!([context.user, context.machine, context.folder], [None, None, None]);
}
