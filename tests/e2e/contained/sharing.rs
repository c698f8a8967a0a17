//! `pack` and `redact` on the contents of snapshots.

use serde_json::Value;
use verbatim_format::Journal;

use super::contained_world;
use super::undo::{GIT, SPEC, shell, tree};
use crate::support::{Output, World};

const TOKEN: &str = "ghp_R4nd0mT0k3nF0rT3stsOnly0123456789abcd";

/// A world whose last session edited `project/edited`, and left these files alone.
fn session(files: &[(&str, &str)], before: &str) -> Option<World> {
    let world = contained_world(SPEC)?;
    for (name, text) in [("edited", "first words\n"), ("untouched", "nobody's business\n")].iter().chain(files) {
        world.write(&format!("project/{name}"), text);
    }
    shell(&world, &format!("verbatim key show > key.pub; cd project; {before}"));
    world.contain("echo second words > edited").exits(0);
    Some(world)
}

fn commit() -> String {
    format!("git init -q; git add .; {GIT} commit -qm before")
}

/// Runs in a home that has recorded nothing.
fn elsewhere(world: &World, arguments: &[&str]) -> Output {
    Output::of(world.command(arguments).args(["--key", "key.pub"]).env("VERBATIM_HOME", world.path("other-home")))
}

fn holds(world: &World, file: &str, text: &str) -> bool {
    world.read(file).windows(text.len()).any(|window| window == text.as_bytes())
}

/// The last part of each erased file's path.
fn erased_files(report: &Value) -> Vec<&str> {
    let paths = report["erased"].as_array().unwrap().iter().filter_map(|spot| spot["file"].as_str());
    paths.map(|path| path.rsplit('/').next().unwrap()).collect()
}

#[test]
fn pack_adds_the_changed_files_and_replayable_adds_all() {
    let large = "a line that is repeated\n".repeat(100_000);
    let Some(world) = session(&[("large", &large)], &commit()) else { return };
    let report = world.run(&["pack", "last", "-o", "changed.vbj", "--json"]).exits(0).json();
    assert_eq!([&report["contents"]["added"], &report["contents"]["carried"]], [2, 2]);
    assert!(!holds(&world, "changed.vbj", "nobody's business"));
    elsewhere(&world, &["verify", "changed.vbj"]).exits(0);
    elsewhere(&world, &["changes", "changed.vbj"]).exits(0).says("-first words\n+second words\n");
    elsewhere(&world, &["pack", "changed.vbj", "--replayable", "-o", "none.vbj"]).exits(2).says("neither in this home");
    assert!(!world.path("none.vbj").exists());

    let report = world.run(&["pack", "changed.vbj", "--replayable", "-o", "all.vbj", "--json"]).exits(0).json();
    assert_eq!(report["contents"]["carried"], report["contents"]["named"]);
    elsewhere(&world, &["pack", "all.vbj", "-o", "again.vbj"]).exits(0);
    assert!(world.read("again.vbj") == world.read("all.vbj"));
    world.run(&["restore", "last"]).exits(0);
    elsewhere(&world, &["restore", "again.vbj", "--to", "copy"]).exits(0);
    assert!(tree(&world.path("copy")) == tree(&world.path("project")));
    shell(&world, "git -C copy fsck");

    let mut bytes = world.read("all.vbj");
    let in_large_file = bytes.len() - (1 << 20);
    bytes[in_large_file] ^= 1;
    world.write("altered.vbj", bytes);
    elsewhere(&world, &["verify", "altered.vbj"]).exits(1).says("does not match its id");
}

#[test]
fn a_file_with_a_secret_is_left_out_and_so_are_the_copies_that_git_has() {
    let placeholder =
        "{\"apiKey\": \"sk-verbatim-placeholder-anthropic-api-key\", \"token\": \"verbatim-secret-gh-1\"}";
    for (packing, suffix) in [("true", ""), ("git gc -q", ".pack")] {
        let files = [("settings", TOKEN), ("agent.json", placeholder)];
        let Some(world) = session(&files, &format!("{}; {packing}", commit())) else { return };
        let pack = ["pack", "last", "--replayable", "--json", "-o"];
        let report = world.run(&[&pack[..], &["safe.vbj"]].concat()).exits(0).says("were left out").json();
        let erased = erased_files(&report);
        assert!(
            matches!(erased[..], [object, "settings"] if object.len() > 30 && object.ends_with(suffix)),
            "{erased:?}"
        );
        assert!(!holds(&world, "safe.vbj", TOKEN));
        elsewhere(&world, &["changes", "safe.vbj"]).exits(0).says("+second words");
        world.run(&[&pack[..], &["whole.vbj", "--keep-secrets"]].concat()).exits(0).says("settings: GitHub token");
        assert!(holds(&world, "whole.vbj", TOKEN));
    }
}

#[test]
fn what_redact_erases_is_not_read_from_the_home_and_does_not_come_back() {
    let Some(world) = session(&[], "true") else { return };
    let report =
        world.run(&["redact", "last", "--text", "FIRST words", "-o", "redacted.vbj", "--json"]).exits(0).json();
    assert_eq!(erased_files(&report), ["edited"]);
    world.run(&["verify", "redacted.vbj"]).exits(0).says("1 file content");
    world
        .run(&["pack", "redacted.vbj", "--replayable", "--keep-secrets", "-o", "packed.vbj"])
        .exits(0)
        .says("stay out");
    assert!(!holds(&world, "packed.vbj", "first words") && holds(&world, "packed.vbj", "second words"));
    for copy in ["redacted.vbj", "packed.vbj"] {
        let changes = world.run(&["changes", copy]).exits(3).says("edited (modified)");
        assert_eq!(changes.stdout, "");
        world.run(&["restore", copy]).exits(2).says("erased");
    }

    // A fork carries this prefix of its parent.
    let redacted = Journal::load(&world.path("redacted.vbj")).unwrap();
    let (_, prefix) = redacted.signed_prefix(redacted.frames_of(3)[0], 3).unwrap();
    world.write("prefix.vbj", [&verbatim_format::frame::MAGIC[..], &prefix].concat());
    assert_eq!(Journal::load(&world.path("prefix.vbj")).unwrap().erased_contents().len(), 1);

    elsewhere(&world, &["redact", "packed.vbj", "--text", "second words", "-o", "twice.vbj"]).exits(0);
    assert!(!holds(&world, "twice.vbj", "second words") && holds(&world, "twice.vbj", "nobody's business"));
    elsewhere(&world, &["verify", "twice.vbj"]).exits(3).says("redacted");
}

#[test]
fn a_text_in_a_path_is_erased_however_the_manifest_escapes_it() {
    let Some(world) = session(&[("ACME\\lovelace", "ACME\\lovelace")], "true") else { return };
    let done = world.run(&["redact", "last", "--text", "acme\\lovelace", "-o", "redacted.vbj"]).exits(0);
    assert!(!done.says("snapshots are partly erased").stdout.contains("lovelace"));
    assert!(!world.run(&["log", "redacted.vbj", "--full", "--all", "--json"]).stdout.contains("lovelace"));
    world.run(&["changes", "redacted.vbj"]).exits(2);
    world.run(&["pack", "redacted.vbj", "-o", "packed.vbj"]).exits(0).says("snapshots are partly erased");
    world
        .run(&["pack", "redacted.vbj", "--replayable", "-o", "none.vbj"])
        .exits(2)
        .says("no copy of it can be replayed");
}

#[test]
fn no_hash_that_git_made_of_an_erased_file_is_left_in_the_snapshots() {
    let Some(world) = session(&[("pin", "the pin is 4711\n")], &commit()) else { return };
    let hashes = shell(&world, "git -C project rev-parse HEAD HEAD^{tree} HEAD:pin").stdout;
    world.run(&["pack", "last", "--replayable", "-o", "packed.vbj"]).exits(0);
    world.run(&["redact", "packed.vbj", "--text", "pin is 4711", "-o", "redacted.vbj"]).exits(0).says("git's hashes");
    for (copy, is_there) in [("packed.vbj", true), ("redacted.vbj", false)] {
        let journal = Journal::load(&world.path(copy)).unwrap();
        let requests = (1..=journal.step_count()).map(|step| journal.step(step).unwrap().intent.call.data);
        let text: Vec<u8> = requests.flat_map(|body| journal.read_marked(body).unwrap()).collect();
        for hash in hashes.lines() {
            assert_eq!(String::from_utf8_lossy(&text).contains(&hash[2..]), is_there);
        }
        assert_eq!(holds(&world, copy, "DIRC"), is_there, "the index holds each file's hash");
    }
}

#[test]
fn a_secret_or_text_in_utf16_is_found_in_the_file_and_in_its_git_object() {
    let orders: [fn(u16) -> [u8; 2]; 2] = [u16::to_le_bytes, u16::to_be_bytes];
    for order in orders {
        let Some(world) = contained_world(SPEC) else { return };
        let text = format!("\u{feff}{TOKEN}\ncustomer ZEBRA7731\n");
        world.write("project/wide", text.encode_utf16().flat_map(order).collect::<Vec<u8>>());
        shell(&world, &format!("cd project; {}", commit()));
        world.contain("true").exits(0);
        let report = world.run(&["pack", "last", "--replayable", "--json", "-o", "packed.vbj"]).exits(0).json();
        let erased = erased_files(&report);
        assert!(matches!(erased[..], [object, "wide"] if object.len() > 30), "{erased:?}");
        let report = world.run(&["redact", "last", "--text", "ZEBRA7731", "--json", "-o", "out.vbj"]).exits(0).json();
        assert!(erased_files(&report).contains(&"wide"));
    }
}

#[test]
fn pack_leaves_out_a_file_that_holds_a_secret_of_the_spec_whatever_it_looks_like() {
    const VALUE: &str = "plain-words-only";
    let secret = "secrets = { WORD = { env = 'WORD', hosts = ['api.example'] } }";
    let Some(world) = contained_world(&format!("{SPEC}\n{secret}")) else { return };
    let world = world.with_variable("WORD", VALUE);
    world.write("project/notes", format!("it is {VALUE}\n"));
    world.contain("true").exits(0);
    let report = world.run(&["pack", "last", "--replayable", "-o", "copy.vbj", "--json"]).exits(0).json();
    assert_eq!(erased_files(&report), ["notes"]);
    world.run(&["pack", "last", "--replayable", "--keep-secrets", "-o", "whole.vbj"]).exits(0);
    assert!(!holds(&world, "copy.vbj", VALUE) && holds(&world, "whole.vbj", VALUE));
}
