//! What a replay of a contained session lets differ, and what it does not.

use super::replay::world_with_agent;
use crate::support::wire::Upstream;

#[test]
fn requests_keep_their_order_unless_both_only_read() {
    let upstream = Upstream::counting();
    let Some(world) = world_with_agent(&upstream, "") else { return };
    let swap = |method: &str| {
        world.write("project/cache/input", "backup db");
        let script = format!("for name in $(cat cache/input); do curl -s -X {method} $URL/$name; sleep 0.2; done");
        world.record_agent(&format!("{script}; tool a true")).exits(0);
        world.replays_as("matched", &["run.vbj"]);
        world.write("project/cache/input", "db backup");
    };
    swap("GET");
    world.replays_as("matched", &["run.vbj"]);
    swap("POST");
    assert_eq!(world.replays_as("diverged", &["run.vbj"])["differences"][0]["kind"], "out_of_order");
    world.replays_as("matched", &["run.vbj", "--ignore", "order"]);

    let steps = world.run(&["log", "run.vbj", "--all", "--json"]).exits(0).json_lines();
    let at = steps.iter().find(|step| step["kind"] == "model").unwrap()["step"].to_string();
    let sent = upstream.requests().len();
    world.run_without_terminal(&["fork", "run.vbj", "--at", &at, "--spec", "spec.toml", "--to", "fork"]).exits(2);
    assert_eq!(upstream.requests().len(), sent);
}

#[test]
fn a_changed_header_diverges_unless_it_is_volatile() {
    let upstream = Upstream::counting();
    let Some(world) = world_with_agent(&upstream, "") else { return };
    world.write("project/cache/input", "x-amz-acl: private");
    world.record_agent(r#"curl -s $URL/up -H "$(cat cache/input)" -H "x-request-id: $(date +%N)" -F a=b"#).exits(0);
    world.replays_as("matched", &["run.vbj"]);
    for (header, path) in [("x-amz-acl: public-read", "header x-amz-acl"), ("if-match: 2", "header if-match")] {
        world.write("project/cache/input", header);
        assert_eq!(world.replays_as("diverged", &["run.vbj"])["differences"][0]["differences"][0]["path"], path);
    }
    world.replays_as("matched", &["run.vbj", "--ignore", "header If-Match", "--ignore", "header x-amz-acl"]);
}

#[test]
fn a_dropped_stash_and_an_amended_commit_may_have_other_hashes() {
    let upstream = Upstream::counting();
    let Some(world) = world_with_agent(&upstream, "") else { return };
    let script = "git init -q; git config user.name A; git config user.email a@example.com; echo a > a; git add a
                  git commit -qm one; git log --oneline; git commit --amend -qm two
                  echo b >> a; git stash; git stash pop; sleep 1";
    world.record_agent(&format!("tool a '{script}'")).exits(0);
    assert_eq!(world.replays_as("matched", &["run.vbj"])["renamed"].as_object().unwrap().len(), 3);
}
