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
fn there_are_manual_pages_and_completions() {
    let world = World::new();
    world.run(&["man", "pages"]).exits(0);
    world.run(&["completions", "zsh"]).exits(0).says("--junit");
    assert!(String::from_utf8(world.read("pages/verbatim-ledger-verify.1")).unwrap().contains("checkpoint"));
}
