//! Admission by `--policy` and `VERBATIM_POLICY`.

use crate::support::World;
use crate::support::lab::{FOLDERS, Lab};

const CALL: [&str; 4] = ["call", "spec.toml", "probe.run", r#"{"script": "[]"}"#];

/// The policy grants what `rest` does, and so does the spec until it is changed.
fn lab(world: World, rest: &str) -> Lab {
    let lab = Lab::in_world(world, rest);
    lab.write("policy.toml", lab.read("spec.toml"));
    lab
}

#[test]
fn every_command_that_goes_live_refuses_an_excess_before_it_records() {
    let lab = lab(World::new(), FOLDERS);
    let earlier = lab.record(&[&CALL[..], &["--policy", "policy.toml"]].concat());
    earlier.output.exits(0);
    lab.grant("folders = [{ path = 'private', at = '/notes' }]\nhosts = ['a.example']");
    let fork = ["fork", &earlier.journal, "--at", "1", "--spec", "spec.toml"];
    for command in [&CALL[..], &["run", "spec.toml", "[]"], &["serve", "spec.toml"], &fork] {
        let output = lab.run(&[command, &["--policy", "policy.toml", "-o", "refused.vbj"]].concat());
        output.exits(2).says("/private\n").says("`probe` asks for the host a.example");
        assert!(!lab.path("refused.vbj").exists());
    }
}

#[test]
fn no_flag_is_a_way_round_the_variable() {
    let lab = lab(World::new().with_variable("VERBATIM_POLICY", "policy.toml"), "approve = ['call']");
    lab.run(&[&CALL[..], &["--approve", "all"]].concat()).exits(2).says("which --approve would skip");
    lab.grant("");
    lab.run(&[&CALL[..], &["--policy", "spec.toml"]].concat()).exits(2).says("`probe` drops the approval `call`");
}

#[test]
fn a_policy_that_is_missing_empty_or_within_reach_admits_nothing() {
    let lab = lab(World::new(), FOLDERS);
    lab.run(&[&CALL[..], &["--policy", "gone.toml"]].concat()).exits(2).says("cannot read the policy");
    lab.write(
        "out/policy.toml",
        FOLDERS.replace("path = \"", "path = \"../").replace("folders", "[tools.probe]\ncomponent = 'a'\nfolders"),
    );
    lab.run(&[&CALL[..], &["--policy", "out/policy.toml"]].concat()).exits(2).says("which holds the policy");
    Lab::in_world(World::new().with_variable("VERBATIM_POLICY", ""), "").run(&CALL).exits(2).says("set but empty");
}

#[test]
fn a_command_that_only_observes_is_refused_under_a_policy() {
    let lab = lab(World::new().with_variable("VERBATIM_POLICY", "policy.toml"), "");
    for command in [&["record"][..], &["mcp"], &["replay", "new.vbj", "--record-if-missing"]] {
        lab.run(&[command, &["--", "touch", "ran"]].concat()).exits(2).says("would only observe");
        assert!(!lab.path("ran").exists());
    }
}
