//! Importing many files, and importing them again.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use verbatim_format::Journal;

use super::transcripts::user;
use super::{claude_transcript, kept_records, last_steps, lines};
use crate::support::World;

fn prompt(text: &str) -> String {
    lines([user(1, text.into())])
}

fn import(world: &World, content: impl AsRef<[u8]>) -> Value {
    world.write("t.jsonl", content);
    world.run(&["import", "t.jsonl", "--json"]).exits(0).json()
}

fn sessions(world: &World) -> BTreeSet<String> {
    world.run(&["ls", "--json"]).exits(0).json_lines().iter().map(|row| row["session"].to_string()).collect()
}

#[test]
fn a_folder_is_imported_past_files_that_are_empty_foreign_or_damaged() {
    let world = World::new();
    world.write("logs/a/one.jsonl", prompt("One"));
    world.write("logs/b/one.jsonl", prompt("Two"));
    world.write("logs/empty.jsonl", "");
    world.write("logs/title.jsonl", r#"{"type": "summary", "summary": "A title"}"#);
    world.write("logs/notes.md", "# Notes");
    world.write("logs/cut.jsonl.zst", &zstd::encode_all(prompt("Three").as_bytes(), 0).unwrap()[..20]);
    let totals = "Imported 2 sessions. Skipped 3 files: 2 empty, 1 of no known format. Could not import 1 file.";
    world.run(&["import", "logs"]).exits(2).says("cannot import logs/cut.jsonl.zst").says(totals);
    world.run(&["import", "logs/empty.jsonl", "logs/title.jsonl"]).exits(0).says("skipped  logs/title.jsonl");
    assert_eq!(sessions(&world).len(), 2);

    world.run(&["import", "logs", "-o", "all.vbj"]).exits(2).says("-o names one journal");
    world.run(&["import", "logs", "-o", "out"]).exits(2).says("Imported 2 sessions.");
    world.run(&["import", "logs/a/one.jsonl", "logs/b/one.jsonl", "-o", "out"]).exits(0);
    world.run(&["verify", "out/a/one.vbj", "out/b/one.vbj", "out/one.vbj", "out/one-2.vbj"]).exits(0);
}

#[test]
fn with_no_path_the_agents_own_folders_are_imported() {
    let world = World::new();
    world.run(&["import"]).exits(2).says("no agent's folder was found");
    for (folder, text) in
        [(".claude/projects/p", "1"), (".codex/sessions", "2"), (".codex/archived_sessions", "3"), (".gemini/tmp", "4")]
    {
        world.write(&format!("../{folder}/t.jsonl"), prompt(text));
    }
    world.run(&["import"]).exits(0).says("Imported 4 sessions.");
    for (folder, text) in [("claude/projects", "5"), ("codex/sessions", "6"), ("gemini/.gemini/tmp", "7")] {
        world.write(&format!("{folder}/t.jsonl"), prompt(text));
    }
    let world = world.with_variable("CLAUDE_CONFIG_DIR", "claude").with_variable("CODEX_HOME", "codex");
    let reports = world.with_variable("GEMINI_CLI_HOME", "gemini").run(&["import", "--json"]).exits(0).json_lines();
    assert_eq!(reports.iter().map(|report| &report["outcome"]).collect::<Vec<_>>(), ["imported"; 3]);
}

#[test]
fn the_home_takes_nothing_twice_however_it_is_named_or_stored() {
    let world = World::new();
    let first = import(&world, claude_transcript());
    import(&world, prompt("Another"));
    world.write("copy.zst", zstd::encode_all(claude_transcript().replace('\n', "\r\n").as_bytes(), 0).unwrap());
    let again = world.run(&["import", "copy.zst", "--json"]).exits(0).json();
    assert_eq!((&again["outcome"], &again["session"]), (&json!("unchanged"), &first["session"]));
    assert_eq!(world.run(&["verify", "last", "--json"]).exits(0).json()["session"], first["session"]);
    assert_eq!(sessions(&world).len(), 2);

    world.run(&["import", "copy.zst", "-o", "copy.vbj"]).exits(0).says("imported  copy.vbj");
    world.run(&["prune", first["session"].as_str().unwrap()]).exits(0);
    assert_eq!(import(&world, claude_transcript())["outcome"], "imported");
}

#[test]
fn a_transcript_that_grows_by_any_number_of_bytes_leaves_one_session_and_a_clean_ledger() {
    let world = World::new();
    let whole = claude_transcript();
    let mut random = fastrand::Rng::with_seed(16);
    let mut lengths =
        BTreeSet::from_iter((0..6).map(|_| random.usize(whole.find("Looking").unwrap()..whole.len() - 2)));
    lengths.insert(whole.len());
    world.write("t.jsonl", &whole[..lengths.pop_first().unwrap()]);
    let mut earlier = world.run(&["import", "t.jsonl", "--json", "--label", "case=7"]).exits(0).json();
    for length in lengths {
        let report = import(&world, &whole[..length]);
        assert_eq!(report["supersedes"], json!([earlier["session"]]));
        earlier = report;
    }
    assert_eq!(sessions(&world), BTreeSet::from([earlier["session"].to_string()]));
    assert_eq!(kept_records(&last_steps(&world)).len(), whole.lines().count());
    let journal = Journal::load(earlier["journal"].as_str().unwrap().as_ref()).unwrap();
    assert_eq!(journal.context().labels["case"], "7");
    world.run(&["ledger", "verify"]).exits(0);
}

#[test]
fn a_transcript_that_was_edited_or_cut_supersedes_nothing() {
    let whole = claude_transcript();
    let without_last = whole.trim_end().rsplit_once('\n').unwrap().0;
    for changed in [whole.replace("/etc/passwd", "/etc/motd.d") + &prompt("More"), without_last.into()] {
        let world = World::new();
        let first = import(&world, &whole);
        let second = import(&world, changed);
        assert_eq!((&second["supersedes"], &second["kept"][0]["session"]), (&Value::Null, &first["session"]));
        assert_eq!(sessions(&world).len(), 2);
        world.run(&["ledger", "verify"]).exits(0);
    }
}

#[test]
fn a_damaged_earlier_import_neither_counts_nor_is_retired() {
    for added in [String::new(), prompt("More")] {
        let world = World::new();
        let first = import(&world, claude_transcript());
        let path = first["journal"].as_str().unwrap();
        let mut bytes = std::fs::read(path).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        std::fs::write(path, &bytes).unwrap();
        let second = import(&world, claude_transcript() + &added);
        assert_eq!(
            (&second["outcome"], &second["kept"][0]["cause"]),
            (&json!("imported"), &json!("its journal is damaged"))
        );
        assert_eq!(std::fs::read(path).unwrap(), bytes);
    }
}

#[test]
fn a_link_hides_no_transcript_and_a_link_to_a_folder_is_reported_as_one() {
    let world = World::new();
    world.write("logs/session.jsonl", prompt("One"));
    std::os::unix::fs::symlink("session.jsonl", world.path("logs/latest")).unwrap();
    std::os::unix::fs::symlink(".", world.path("logs/loop")).unwrap();
    let totals = "Imported 1 session. Skipped 2 files: 1 linking to a folder, 1 of no known format.";
    world.run(&["import", "logs"]).exits(0).says(totals);
}

#[test]
fn a_manifest_with_a_key_that_cassettes_have_is_skipped() {
    let world = World::new();
    world.write("repo/pods.yaml", "resources:\n  requests:\n    cpu: 1\n---\nkind: Service\n");
    world.run(&["import", "repo"]).exits(0).says("Skipped 1 file: 1 of no known format.");
}

#[test]
fn an_older_copy_beside_a_transcript_is_not_imported_again_and_again() {
    for (older, newer) in [("a", "b"), ("b", "a")] {
        let world = World::new();
        world.write(&format!("logs/{older}.jsonl"), prompt("One"));
        world.write(&format!("logs/{newer}.jsonl"), prompt("One") + &prompt("Two"));
        world.run(&["import", "logs"]).exits(0).says("Imported 2 sessions.");
        for _ in 0..2 {
            world.run(&["import", "logs"]).exits(0).says("Imported 0 sessions. The home already had 2 sessions.");
        }
        let left = Vec::from_iter(sessions(&world));
        assert_eq!(left.len(), 1);
        world.run(&["ledger", "verify"]).exits(0);

        world.run(&["prune", left[0].trim_matches('"')]).exits(0);
        assert_eq!(import(&world, prompt("One"))["outcome"], "imported");
    }
}

#[test]
fn an_older_copy_stays_if_no_other_session_has_its_labels() {
    let world = World::new();
    let whole = prompt("One") + &prompt("Two");
    import(&world, &whole);
    world.write("old.jsonl", prompt("One"));
    world.run(&["import", "old.jsonl", "--label", "case=7"]).exits(0);
    assert_eq!(import(&world, &whole)["supersedes"], Value::Null);
    assert_eq!(sessions(&world).len(), 2);
}

#[test]
fn an_unchanged_import_reports_the_same_counts_as_the_first() {
    let world = World::new();
    let content = prompt("One") + "{\"type\": \"novel\"}\nnot JSON\n";
    let mut first = import(&world, &content);
    assert_eq!((&first["records"], &first["unrecognised_types"]["novel"]), (&json!(3), &json!(1)));
    first["outcome"] = "unchanged".into();
    assert_eq!(import(&world, &content), first);
}

#[test]
fn a_compressed_transcript_that_expands_without_bound_is_refused() {
    let world = World::new();
    let blank = format!("{}\n", " ".repeat(1 << 20));
    let text = format!("{}\n{}", prompt("One"), blank.repeat(40));
    world.write("s.jsonl.zst", zstd::encode_all(text.as_bytes(), 0).unwrap());
    world.run(&["import", "s.jsonl.zst"]).exits(2).says("1,000 times its size");
}
