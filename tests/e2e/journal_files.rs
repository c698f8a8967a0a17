//! Journals and reports as files, which other programs remove, replace, rename and link.

use std::fs;
use std::os::unix::fs::{FileExt, symlink};
use std::process::Command;

use verbatim_format::*;

use crate::ledger::{forge, keep, record};
use crate::support::{Output, World, binary};

fn id(recording: &Recording) -> String {
    recording.writer.start().session.to_string()
}

fn record_script(world: &World, journal: &str, script: &str) -> Output {
    world.run(&["record", "-o", journal, "--", "sh", "-c", script])
}

#[test]
fn a_journal_that_is_removed_or_moved_while_recording_is_put_back() {
    let world = World::new();
    record_script(&world, "a.vbj", "rm a.vbj").exits(0);
    record_script(&world, "b.vbj", "mv b.vbj c.vbj").exits(0);
    world.run(&["record", "--", "sh", "-c", "rm -r $VERBATIM_HOME/journals"]).exits(0);
    world.run(&["verify", "a.vbj", "b.vbj", "last"]).exits(0);
}

#[test]
fn a_journal_whose_place_is_taken_is_saved_in_the_home() {
    let world = World::new();
    record_script(&world, "a.vbj", "rm a.vbj; echo mine > a.vbj").exits(2).says("is saved as");
    assert_eq!(world.read("a.vbj"), b"mine\n");
    fs::create_dir(world.path("out")).unwrap();
    record_script(&world, "out/a.vbj", "rm -r out").exits(2).says("is saved as");
    world.run(&["verify", "last"]).exits(0);
    world.run(&["ledger", "verify"]).exits(0).says("2 sessions");
}

#[test]
fn a_journal_that_is_cut_or_changed_in_place_fails_its_recording() {
    let world = World::new();
    record_script(&world, "a.vbj", ": > a.vbj").exits(2).says("cut or changed");
    let recording = world.home().record(None, Opening::new("edited", Origin::Confined)).unwrap();
    fs::OpenOptions::new().write(true).open(&recording.path).unwrap().write_all_at(b"edit", 0).unwrap();
    assert!(recording.seal(EndReason::Completed).unwrap_err().to_string().contains("cut or changed"));
    record_script(&world, "b.vbj", "rm -r $VERBATIM_HOME/ledger").exits(2).says("cannot add to the ledger");
}

#[test]
fn a_journal_that_cannot_be_begun_leaves_no_file() {
    let world = World::new();
    record(&world, None);
    let mut command = Command::new("sh");
    command.args(["-c", r#"trap '' XFSZ; ulimit -f 0; exec "$0" record -o a.vbj -- true"#]).arg(binary());
    command.current_dir(world.path("")).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    Output::of(command.env("VERBATIM_HOME", world.home().root())).exits(2).says("cannot create the journal");
    assert!(!world.path("a.vbj").exists());
}

#[test]
fn a_report_replaces_only_an_earlier_report() {
    let world = World::new();
    record(&world, Some("a.vbj"));
    let writers: [&[&str]; 3] = [
        &["export", "a.vbj", "--to", "html", "-o"],
        &["export", "a.vbj", "--to", "otlp", "-o"],
        &["replay", "a.vbj", "--junit"],
    ];
    let others = [
        "name = 'spec'\n",
        "<!DOCTYPE html><title>Mine</title>",
        "<?xml version=\"1.0\"?>\n<testsuites name=\"pytest\"/>",
        "{\"resourceSpans\":[]}\n",
    ];
    world.write("report", "");
    for writer in writers.iter().cycle().take(4) {
        let write = |name| world.run(&[*writer, &[name]].concat());
        for other in others {
            world.write("mine", other);
            write("mine").exits(2).says("not an earlier report");
            assert_eq!(world.read("mine"), other.as_bytes());
        }
        let before = world.read("report");
        assert_ne!(write("report").status, 2);
        assert_ne!(world.read("report"), before);
        write("/dev/stdout").says(&String::from_utf8_lossy(&world.read("report")[..15]));
        assert_eq!(write("missing/report").exits(2).stdout, "");
    }
}

#[test]
fn an_id_means_its_session_whatever_the_files_are_called() {
    let world = World::new();
    let other = record(&world, None);
    let meant = record(&world, None);
    let session_of = |name: &str| world.run(&["verify", name, "--json"]).exits(0).json()["session"].clone();
    for name in [&id(&meant), &id(&meant)[..12], "last"] {
        fs::copy(&other.path, world.path(name)).unwrap();
        assert_eq!(session_of(name), id(&meant));
    }
    assert_eq!(session_of("./last"), id(&other));

    let renamed = meant.path.with_file_name("incident.vbj");
    fs::rename(&meant.path, &renamed).unwrap();
    fs::copy(&other.path, &meant.path).unwrap();
    assert_eq!(session_of(&id(&meant)), id(&meant));
    fs::remove_file(renamed).unwrap();
    for command in ["verify", "audit", "replay", "log"] {
        world.run(&[command, &id(&meant)]).exits(2).says("now holds session");
        world.run(&[command, "last"]).exits(2);
    }
    world.run(&["search", "absent"]).exits(3).says("now holds session");
}

#[test]
fn all_that_is_beneath_a_folder_is_checked_or_named() {
    let world = World::new();
    world.write("all/notes.txt", "notes");
    world.write("disk/empty.VBJ", "");
    record(&world, Some("all/a.vbj"));
    record(&world, Some("all/b.backup"));
    symlink(".", world.path("all/loop")).unwrap();
    let checked = |status| world.run(&["verify", "all", "--json"]).exits(status);
    assert_eq!(checked(0).says("not a journal: all/notes.txt").json_lines().len(), 2);
    symlink("../disk", world.path("all/march")).unwrap();
    assert_eq!(world.run(&["verify", "all", "--json"]).json_lines()[2]["journal"], "all/march/empty.VBJ");
    fs::remove_dir_all(world.path("disk")).unwrap();
    assert_eq!(checked(2).says("cannot read all/march").json_lines().len(), 2);
    world.run(&["search", "absent", "--in", "all"]).exits(3);
    world.run(&["ledger", "verify", "all"]).exits(3);
}

#[test]
fn a_search_is_unproven_until_a_missing_journal_is_relinked_or_forgotten() {
    let world = World::new();
    fs::create_dir(world.path("old")).unwrap();
    let moved = record(&world, Some("old/a.vbj"));
    let gone = record(&world, Some("b.vbj"));
    fs::rename(world.path("old"), world.path("new")).unwrap();
    fs::remove_file(&gone.path).unwrap();
    world.run(&["search", "absent"]).exits(3).says("out of reach: 2 journals").says("ledger relink");

    forge(&moved, &world.path("forged.vbj"), world.home().signing_key().unwrap());
    world.run(&["ledger", "relink", "forged.vbj"]).exits(2).says("another seal");
    world.run(&["ledger", "relink", "new"]).exits(0).says("1 journal relinked, 1 still out of reach");
    world.run(&["verify", &id(&moved)]).exits(0);
    world.run(&["search", "absent"]).exits(3).says(&id(&gone));

    world.run(&["ledger", "forget", &id(&moved)]).exits(2);
    world.run(&["ledger", "forget", &id(&gone)[..12]]).exits(0);
    world.run(&["search", "absent"]).exits(1);
    world.run(&["ledger", "verify"]).exits(3).says("moved or deleted");
}

#[test]
fn a_proof_names_its_ledger() {
    let world = World::new();
    record(&world, Some("a.vbj"));
    fs::write(world.home().root().join("ledger/origin"), "example.com/second\n").unwrap();
    keep(&world, "proof", &["ledger", "prove", "a.vbj"]);
    world.run(&["verify", "a.vbj", "--proof", "proof"]).exits(0).says("of the ledger example.com/second");
    assert_eq!(world.run(&["verify", "a.vbj", "--proof", "proof", "--json"]).json()["ledger"], "example.com/second");
}

#[test]
fn no_verdict_on_a_revoked_signer_is_a_pass() {
    let recorder = World::new();
    let world = World::new();
    record(&recorder, Some("a.vbj"));
    world.write("a.vbj", recorder.read("a.vbj"));
    world.write("key.pub", recorder.run(&["key", "show"]).stdout);
    world.run(&["key", "trust", "key.pub"]).exits(0);
    let commands: [&[&str]; 3] = [&["verify", "a.vbj"], &["audit", "a.vbj"], &["diff", "a.vbj", "a.vbj"]];
    world.run(commands[2]).exits(0);
    world.run(&["key", "revoke", "key.pub"]).exits(0);
    for command in commands {
        world.run(command).exits(3);
        world.run(&[command, &["--key", "key.pub"]].concat()).exits(3);
    }
}

#[test]
fn text_in_an_error_cannot_start_a_line() {
    let stderr = World::new().run(&["verify", "a\nintact  b.vbj"]).exits(2).stderr;
    assert!(stderr.starts_with("error: `a\n  | intact  b.vbj`"), "{stderr}");
}

#[test]
fn an_oversized_key_or_cassette_is_refused_by_its_limit() {
    let world = World::new().with_variable("VERBATIM_KEY_FILE", "/dev/zero");
    world.run(&["key", "show"]).exits(2).says("limit of 1 MiB");
    let world = World::new();
    symlink("/dev/zero", world.home().folder("").unwrap().join("key")).unwrap();
    world.run(&["key", "show"]).exits(2).says("limit of 1 MiB");
    world.write("large.yaml", "interactions:\n");
    fs::OpenOptions::new().write(true).open(world.path("large.yaml")).unwrap().set_len((1 << 30) + 1).unwrap();
    world.run(&["import", "large.yaml"]).exits(2).says("larger than 1 GiB");
}

#[test]
fn a_push_that_lacks_a_listed_journal_is_unproven() {
    let storage = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let world = World::new()
        .with_variable("AWS_ENDPOINT_URL", &format!("http://{}", storage.local_addr().unwrap()))
        .with_variable("AWS_ACCESS_KEY_ID", "test")
        .with_variable("AWS_SECRET_ACCESS_KEY", "test");
    let gone = record(&world, Some("a.vbj"));
    fs::remove_file(&gone.path).unwrap();
    // With no ledger there is no checkpoint to send, so the storage need not answer.
    fs::remove_dir_all(world.home().root().join("ledger")).unwrap();
    let row = world.run(&["push", "s3://evidence/agents", "--json"]).exits(3).says("out of reach").json();
    assert_eq!(row["outcome"], "missing");
    assert_eq!(row["session"], id(&gone));
}
