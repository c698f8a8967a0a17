//! The docs and the help say only what works.

use std::path::{Path, PathBuf};
use std::process::Command;

use walkdir::WalkDir;

use crate::support::{Output, World};

/// The path and text of every page of the manual.
fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let entries = ["README.md", "CHANGELOG.md", "docs"].into_iter().flat_map(|name| WalkDir::new(root.join(name)));
    entries
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

/// The anchors that GitHub gives to a page's headings. A `#` in a code block starts no heading.
fn anchors(page: &str) -> Vec<String> {
    let prose = page.split("```").step_by(2);
    let headings = prose.flat_map(str::lines).filter(|line| line.starts_with('#'));
    let is_dropped = |character: char| !character.is_alphanumeric() && !" -_".contains(character);
    headings.map(|heading| heading.replace(is_dropped, "").trim().to_lowercase().replace(' ', "-")).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn every_sh_block_runs() {
    let binaries = Path::new(env!("CARGO_BIN_EXE_verbatim")).parent().unwrap();
    let replay_of_command = regex::Regex::new(r"(verbatim replay .*?) -- ").unwrap();
    let mut run = 0;
    for (path, page) in pages() {
        let world = World::new();
        let mut script = blocks(&page, "sh").collect::<String>();
        if verbatim_isolation::probe().is_err() {
            script = replay_of_command.replace_all(&script, "$1 --no-sandbox -- ").into_owned();
        }
        run += script.lines().count();
        let verbatim = world.command(&[]);
        let mut shell = Command::new("bash");
        shell.env_clear().envs(verbatim.get_envs().map(|(name, value)| (name, value.unwrap())));
        shell.env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()));
        let output = Output::of(shell.args(["-exc", &script]).current_dir(world.path("")));
        assert_eq!(output.status, 0, "{}:\n{}", path.display(), output.stderr);
    }
    assert!(run > 40, "{run}");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut anchors_checked = 0;
    for (path, page) in pages() {
        let links = page.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.parent().unwrap().join(file) };
            assert!(target.exists(), "{}: {link} leads to no file", path.display());
            if !anchor.is_empty() {
                let found = anchors(&std::fs::read_to_string(target).unwrap());
                assert!(found.iter().any(|name| name == anchor), "{}: {link} is not among {found:?}", path.display());
                anchors_checked += 1;
            }
        }
    }
    assert!(anchors_checked > 20, "{anchors_checked}");
}

#[test]
fn there_are_manual_pages_and_completions() {
    let world = World::new();
    world.run(&["man", "pages"]).exits(0);
    world.run(&["completions", "zsh"]).exits(0).says("--junit");
    assert!(String::from_utf8(world.read("pages/verbatim-ledger-verify.1")).unwrap().contains("checkpoint"));
}
