//! Who ran a session and where, and its labels.

use verbatim_format::{Context, Journal};

use crate::contained::contained_world;
use crate::support::World;
use crate::support::lab::Lab;

fn context(world: &World, name: &str) -> Context {
    Journal::load(&world.path(name)).unwrap().context()
}

fn printed_by(program: &str, argument: &str) -> String {
    let output = std::process::Command::new(program).arg(argument).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().into()
}

#[test]
fn a_session_says_who_ran_it_and_where_and_each_value_can_be_erased_alone() {
    let world = World::new();
    let commit = "0123456789".repeat(4);
    world.write(".git/HEAD", &commit);
    world.run(&["record", "--label", "ticket=OPS-7", "--label", "who=a=b", "-o", "a.vbj", "--", "true"]).exits(0);
    let expected = Context {
        user: Some(printed_by("id", "-un")),
        machine: Some(printed_by("uname", "-n")),
        folder: Some(world.path("").canonicalize().unwrap().to_str().unwrap().into()),
        commit: Some(commit.clone()),
        labels: [("ticket".into(), "OPS-7".into()), ("who".into(), "a=b".into())].into(),
        ..Context::default()
    };
    assert_eq!(context(&world, "a.vbj"), expected);
    world.run(&["log", "a.vbj", "--full", "--all"]).exits(0).says("ticket=OPS-7");

    world.run(&["redact", "a.vbj", "--text", "OPS-7", "--text", &commit, "-o", "b.vbj"]).exits(0);
    world.run(&["verify", "b.vbj"]).exits(0);
    let labels = [("[erased]".into(), String::new()), ("who".into(), "a=b".into())].into();
    assert_eq!(context(&world, "b.vbj"), Context { commit: Some("[erased]".into()), labels, ..expected });
}

#[test]
fn the_command_of_a_confined_session_has_no_word_of_its_input() {
    let lab = Lab::new("");
    let recorded = lab.probe(serde_json::json!([]));
    let command = context(&lab, &recorded.journal).command.unwrap();
    assert!(command.starts_with("verbatim call ") && command.contains('…') && !command.contains('['), "{command}");
}

#[test]
fn a_bad_label_is_refused_before_anything_is_recorded() {
    let world = World::new();
    world.run(&["record", "--label", "ticket", "--", "true"]).exits(2).says("KEY=VALUE");
    world.run(&["record", "--label", "a=1", "--label", "a=2", "--", "true"]).exits(2).says("two labels");
    world.run(&["ls"]).exits(0).says("no sessions yet");
}

#[test]
fn a_label_loses_the_credentials_of_the_environment() {
    let url = "https://ci:Fake0pw7Qx93kLm2Zt@git.example/shop";
    let world = World::new().with_variable("REPOSITORY_URL", url);
    world.run(&["record", "--label", &format!("repository={url}"), "-o", "a.vbj", "--", "true"]).exits(0);
    assert_eq!(context(&world, "a.vbj").labels["repository"], "https://ci:[credential]@git.example/shop");
}

#[test]
fn a_contained_session_names_the_folder_and_commit_of_its_process() {
    let Some(world) = contained_world("") else { return };
    let commit = "abcdef0123".repeat(4);
    world.write("project/.git/HEAD", &commit);
    world.write("other.toml", "[process]\nfolders = [{ path = \"project\", at = \"/work\" }]\n");
    world.run(&["record", "--spec", "other.toml", "-o", "a.vbj", "--", "true"]).exits(0);
    let folder = world.path("project").canonicalize().unwrap().to_str().unwrap().into();
    let found = context(&world, "a.vbj");
    assert_eq!((found.folder, found.commit), (Some(folder), Some(commit)));
}
