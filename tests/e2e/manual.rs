//! The docs and the help say only what works.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Output, World};

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.chain([root.join("README.md")]).filter(|path| path.extension().is_some_and(|end| end == "md"));
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// Its flags and their values are ones that the command takes.
#[track_caller]
fn assert_parses(world: &World, line: &str) {
    let words = shlex::split(line).unwrap_or_else(|| panic!("{line}"));
    let own = words[1..].iter().take_while(|word| !["--", "|", ">", "<", "&&", "||", "2>"].contains(&word.as_str()));
    let output = world.run(&own.map(String::as_str).chain(["--help"]).collect::<Vec<_>>());
    assert_eq!(output.status, 0, "{line}\n{}", output.stderr);
}

#[test]
fn every_sh_block_runs() {
    let binaries = Path::new(env!("CARGO_BIN_EXE_verbatim")).parent().unwrap();
    let mut run = 0;
    for (path, page) in pages() {
        let (world, script) = (World::new(), blocks(&page, "sh").collect::<String>());
        run += script.lines().count();
        let (verbatim, mut shell) = (world.command(&[]), Command::new("bash"));
        shell.env_clear().envs(verbatim.get_envs().map(|(name, value)| (name, value.unwrap())));
        shell.env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()));
        let output = Output::of(shell.args(["-exc", &script]).current_dir(world.path("")));
        assert_eq!(output.status, 0, "{}:\n{}", path.display(), output.stderr);
    }
    assert!(run > 40, "{run}");
}

/// These need a terminal, a server or the user's own files, so other tests run their like.
#[test]
fn every_command_in_a_console_block_parses() {
    let world = World::new();
    for (_, page) in pages() {
        for block in blocks(&page, "console").map(|block| block.replace("\\\n", " ")) {
            assert!(block.starts_with("$ "), "{block}");
            let lines = block.lines().filter_map(|line| line.strip_prefix("$ "));
            lines
                .filter(|line| line.starts_with("verbatim ") && !line.contains('$'))
                .for_each(|line| assert_parses(&world, line));
        }
    }
}

#[test]
fn every_link_leads_to_a_file() {
    for (path, page) in pages() {
        let targets = page.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.contains("://")) {
            assert!(path.parent().unwrap().join(target).exists(), "{}: {target}", path.display());
        }
    }
}

#[test]
fn every_command_has_a_manual_page_and_help_with_an_example_that_parses() {
    let world = World::new();
    world.run(&["man", "pages"]).exits(0);
    world.run(&["completions", "zsh"]).exits(0).says("--junit");
    let pages: Vec<_> = world.path("pages").read_dir().unwrap().map(|page| page.unwrap().path()).collect();
    assert!(pages.len() > 27);
    for page in pages {
        let words: Vec<_> = page.file_stem().unwrap().to_str().unwrap().split('-').skip(1).chain(["--help"]).collect();
        let help = world.run(&words).exits(0).stdout;
        let examples =
            help.split_once("Example").or(help.split_once("Start with")).unwrap_or_else(|| panic!("{help}")).1;
        let commands: Vec<_> = examples.lines().filter_map(|line| Some(&line[line.find("verbatim ")?..])).collect();
        assert_parses(&world, commands[0]);
    }
}
