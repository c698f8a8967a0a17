//! Snapshots of everything that each command prints, with its exit status, in usual use and on usual errors.
//!
//! Each command has a test and a snapshot of its own name. After a deliberate change, run these tests with
//! `INSTA_UPDATE=always` and review the difference.

mod checking;
mod reading;
mod recording;
mod sharing;
mod transcript;

use self::transcript::Transcript;
use crate::support::World;

/// The subcommands that the help of `parent` lists, at every depth, each as it is typed.
fn subcommands(world: &World, parent: &[&str]) -> Vec<String> {
    let help = world.run(&[parent, &["--help"]].concat()).exits(0).stdout;
    let rows = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    // A description that wraps continues on a line that is indented further.
    let names = rows.filter(|row| !row.starts_with("   ")).filter_map(|row| row.split_whitespace().next());
    let mut found = Vec::new();
    for name in names.filter(|name| *name != "help") {
        let command = [parent, &[name]].concat();
        found.push(command.join(" "));
        found.extend(subcommands(world, &command));
    }
    found
}

#[test]
fn every_subcommand_is_run_in_a_snapshot() {
    let commands = subcommands(&World::new(), &[]);
    assert!(commands.iter().any(|command| command == "ledger witness"), "{commands:?}");
    for command in commands {
        let name = command.split(' ').next().unwrap();
        let path = format!("{}/tests/e2e/outputs/snapshots/{name}.snap", env!("CARGO_MANIFEST_DIR"));
        let snapshot = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
        assert!(snapshot.contains(&format!("\n$ verbatim {command}")), "{path} does not run `{command}`");
    }
}

#[test]
fn help() {
    let mut transcript = Transcript::new();
    transcript.run("--help").run("--version").run("verfy");
    for command in subcommands(&transcript.world, &[]) {
        transcript.run(&format!("{command} --help"));
    }
    transcript.mask_version().assert_snapshot("help");
}

#[test]
fn completions() {
    Transcript::new()
        .run("completions fish")
        .run("completions nonsense")
        .run_into_closed_pipe("completions bash")
        .assert_snapshot("completions");
}

#[test]
fn man() {
    Transcript::new().run("man").run("man pages").run("man spec.toml").mask_version().assert_snapshot("man");
}
