//! Checks that the example commands in the help and the docs parse. They cannot be run here, because they need a
//! terminal, a server or the user's own files; the end-to-end tests run similar commands.

use std::path::Path;

use clap::{Command, CommandFactory};
use walkdir::WalkDir;

use crate::Arguments;

/// Parses every `verbatim` command in a text, and returns how many there were.
fn assert_all_parse(text: &str) -> usize {
    let text = text.replace("\\\n", " ");
    let commands: Vec<_> = text.lines().filter_map(|line| Some(&line[line.find("verbatim ")?..])).collect();
    for line in &commands {
        let words = shlex::split(line).unwrap_or_else(|| panic!("{line}"));
        let arguments = words.iter().take_while(|word| !["|", ">", "<", "&&", "||", "2>"].contains(&word.as_str()));
        Arguments::command().try_get_matches_from(arguments).unwrap_or_else(|error| panic!("{line}\n{error}"));
    }
    commands.len()
}

#[test]
fn every_command_in_a_console_block_parses() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let entries = ["README.md", "CHANGELOG.md", "docs"].into_iter().flat_map(|name| WalkDir::new(root.join(name)));
    let paths = entries.map(|entry| entry.unwrap().into_path());
    let mut parsed = 0;
    for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "md")) {
        for block in std::fs::read_to_string(path).unwrap().split("```console\n").skip(1) {
            parsed += assert_all_parse(block.split("```").next().unwrap());
        }
    }
    assert!(parsed > 20, "{parsed}");
}

#[test]
fn every_help_has_examples_that_parse() {
    fn check(command: &Command) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples = help.split_once("Example").or(help.split_once("Start with")).unwrap_or_default().1;
        assert!(assert_all_parse(examples) > 0, "{} has no example", command.get_name());
        command.get_subcommands().for_each(check);
    }
    check(&Arguments::command());
}
