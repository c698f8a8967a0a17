use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use serde_json::Value;
use verbatim_format::ledger::LedgerEntry;
use verbatim_format::*;

use crate::support::World;

/// A sealed session, in the home or in the named file.
pub fn record(world: &World, output: Option<&str>) -> Recording {
    let output = output.map(|name| world.path(name));
    let recording = world.home().record(output.as_deref(), Opening::new("empty", Origin::Confined)).unwrap();
    recording.seal(EndReason::Completed).unwrap();
    recording
}

/// What someone with the key can do: the same start, another ending, and a good seal.
pub fn forge(original: &Recording, path: &Path, key: SigningKey) -> Digest {
    let Start { session, time, .. } = *original.writer.start();
    let _ = std::fs::remove_file(path);
    let writer = Writer::create(path, Opening { session, time, ..Opening::new("empty", Origin::Confined) }, key);
    writer.unwrap().seal(EndReason::Failed).unwrap().head
}

pub fn keep(world: &World, name: &str, arguments: &[&str]) {
    world.write(name, world.run(arguments).exits(0).stdout);
}

fn entries(world: &World) -> PathBuf {
    world.home().root().join("ledger/entries")
}

fn edit_entries(world: &World, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = std::fs::read(entries(world)).unwrap();
    edit(&mut bytes);
    std::fs::write(entries(world), bytes).unwrap();
}

#[track_caller]
fn states(world: &World, more: &[&str], status: i32) -> Vec<Value> {
    let survey = world.run(&[&["ledger", "verify", "--json"], more].concat()).exits(status).json();
    survey["findings"].as_array().unwrap().iter().map(|finding| finding["state"].clone()).collect()
}

#[test]
fn a_deleted_swapped_rewritten_or_cut_session_is_found() {
    let world = World::new();
    world.run(&["ledger", "verify"]).exits(2).says("nothing has been recorded");
    let [deleted, swapped, rewritten, cut, damaged, kept] = [(); 6].map(|()| record(&world, None));
    world.run(&["ledger", "verify"]).exits(0).says("6 sessions in 12 entries");
    std::fs::remove_file(&deleted.path).unwrap();
    std::fs::copy(&kept.path, &swapped.path).unwrap();
    forge(&rewritten, &rewritten.path, world.home().signing_key().unwrap());
    world.run(&["verify", rewritten.path.to_str().unwrap()]).exits(0);
    std::fs::write(&cut.path, std::fs::read(&cut.path).unwrap().split_last().unwrap().1).unwrap();
    std::fs::write(&damaged.path, "something else").unwrap();
    assert_eq!(states(&world, &[], 1), ["deleted", "swapped", "rewritten", "rewritten", "broken"]);
}

#[test]
fn a_journal_outside_the_home_may_move_but_not_change() {
    let world = World::new();
    let moved = record(&world, Some("a.vbj"));
    std::fs::rename(world.path("a.vbj"), world.path("b.vbj")).unwrap();
    assert_eq!(states(&world, &[], 3), ["moved"]);
    record(&world, Some("a.vbj"));
    assert_eq!(states(&world, &[], 3), ["moved"]);
    assert!(states(&world, &["."], 0).is_empty());
    forge(&moved, &world.path("b.vbj"), world.home().signing_key().unwrap());
    assert_eq!(states(&world, &["."], 1), ["rewritten"]);
}

#[test]
fn a_crash_between_journal_and_ledger_never_reads_as_tampering() {
    for (length, is_zeroed) in
        [0, 1, LedgerEntry::LEN, LedgerEntry::LEN + 60].into_iter().flat_map(|at| [(at, false), (at, true)])
    {
        let world = World::new();
        record(&world, None);
        keep(&world, "before", &["ledger", "checkpoint"]);
        record(&world, None);
        edit_entries(&world, |bytes| match is_zeroed {
            true => bytes[2 * LedgerEntry::LEN + length..].fill(0),
            false => bytes.truncate(2 * LedgerEntry::LEN + length),
        });
        record(&world, None);
        assert_eq!(states(&world, &["--checkpoint", "before"], 3), ["unlisted"], "{length} {is_zeroed}");
        keep(&world, "after", &["ledger", "checkpoint"]);
        world.run(&["verify", "last", "--checkpoint", "after"]).exits(0).says("covers its seal");
    }
}

#[test]
fn many_recorders_at_once_lose_no_entry() {
    let world = World::new();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for _ in 0..10 {
                    record(&world, None);
                    world.home().ledger().checkpoint(&world.home().signing_key().unwrap()).unwrap();
                }
            });
        }
    });
    world.run(&["ledger", "verify"]).exits(0).says("80 sessions in 160 entries");
}

#[test]
fn a_checkpoint_kept_elsewhere_catches_a_key_holder() {
    let world = World::new();
    let first = record(&world, Some("a.vbj"));
    keep(&world, "kept", &["ledger", "checkpoint"]);
    record(&world, Some("b.vbj"));
    let check = |name, status| world.run(&["verify", "--json", name, "--checkpoint", "kept"]).exits(status).json();
    assert_eq!(check("a.vbj", 0)["checkpoint"]["standing"], "covered");
    assert_eq!(check("b.vbj", 0)["checkpoint"]["standing"], "later");

    let key = world.home().signing_key().unwrap();
    let unlisted = Writer::create(&world.path("c.vbj"), Opening::new("c", Origin::Confined), key.clone()).unwrap();
    unlisted.seal(EndReason::Completed).unwrap();
    assert_eq!(check("c.vbj", 3)["checkpoint"]["standing"], "absent");

    let session = first.writer.start().session;
    let head = forge(&first, &world.path("a.vbj"), key);
    let seal = format!("verbatim/v1 seal {session} {head}\n").into_bytes();
    assert_eq!(check("a.vbj", 1)["verdict"], "conflict");
    edit_entries(&world, |bytes| bytes.extend(&seal));
    assert_eq!(check("a.vbj", 1)["verdict"], "conflict");

    edit_entries(&world, |bytes| drop(bytes.splice(LedgerEntry::LEN.., seal)));
    world.run(&["ledger", "checkpoint"]).exits(1).says("conflict");
    std::fs::remove_file(world.home().root().join("ledger/checkpoint")).unwrap();
    assert_eq!(states(&world, &[], 3), ["unlisted"]);
    assert_eq!(check("a.vbj", 1)["verdict"], "conflict");
    world.run(&["ledger", "verify", "--checkpoint", "kept"]).exits(1).says("conflict");
    std::fs::remove_dir_all(world.home().root().join("ledger")).unwrap();
    assert_eq!(check("a.vbj", 1)["verdict"], "conflict");
}

#[test]
fn a_proof_checks_away_from_the_home() {
    let recorder = World::new();
    let stranger = World::new();
    let proven = record(&recorder, Some("a.vbj"));
    keep(&recorder, "early", &["ledger", "checkpoint"]);
    record(&recorder, Some("b.vbj"));
    keep(&recorder, "key", &["key", "show"]);
    keep(&recorder, "proof", &["ledger", "prove", "a.vbj"]);
    keep(&recorder, "early-proof", &["ledger", "prove", "a.vbj", "--checkpoint", "early"]);
    recorder.run(&["ledger", "prove", "b.vbj", "--checkpoint", "early"]).exits(2).says("covers no seal");
    for name in ["a.vbj", "b.vbj", "key", "proof", "early", "early-proof"] {
        stranger.write(name, recorder.read(name));
    }
    let check = |more: &[&str]| stranger.run(&[&["verify", "--key", "key"], more].concat());
    check(&["a.vbj", "--proof", "proof"]).exits(0).says("covers its seal");
    check(&["a.vbj", "--proof", "early-proof", "--checkpoint", "early"]).exits(0);
    check(&["a.vbj", "--proof", "proof", "--checkpoint", "early"]).exits(2).says("another checkpoint");
    check(&["b.vbj", "--proof", "proof"]).exits(2).says("the proof is for session");
    check(&["a.vbj", "--checkpoint", "early"]).exits(2).says("--proof");
    check(&["a.vbj", "--proof", "early"]).exits(2).says("cannot be used as a proof");
    check(&["a.vbj", "--witness", WITNESS]).exits(2).says("--checkpoint");
    check(&["a.vbj", "--proof", "proof", "--witness", WITNESS]).exits(2).says("has not cosigned");
    stranger.run(&["verify", "a.vbj", "--proof", "proof"]).exits(2).says("no trusted key");
    forge(&proven, &stranger.path("a.vbj"), recorder.home().signing_key().unwrap());
    check(&["a.vbj", "--proof", "proof"]).exits(1).says("conflict");
    assert!(!stranger.home().root().exists());
}

const WITNESS: &str = "witness.example+9a073b7a+BOkyeRrm56hApGFkyQR4ZCbV54Id2LKaANYcrnKv3U2k";

/// Gives these answers in turn.
fn scripted_witness(answers: Vec<(u16, String)>) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (status, body) in answers {
            let (mut stream, _) = listener.accept().unwrap();
            stream.read_exact(&mut [0]).unwrap();
            let length = body.len();
            write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}")
                .unwrap();
            let _ = stream.read_to_end(&mut Vec::new());
        }
    });
    url
}

#[test]
fn a_witness_is_believed_only_with_a_good_cosignature() {
    let world = World::new();
    record(&world, None);
    let ask = |answers: &[(u16, &str)]| {
        let url = scripted_witness(answers.iter().map(|(status, body)| (*status, body.to_string())).collect());
        world.run(&["ledger", "witness", &url, WITNESS])
    };
    // Bound but not listening, so that no other test can take the port.
    let down = tokio::net::TcpSocket::new_v4().unwrap();
    down.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", down.local_addr().unwrap());
    world.run(&["ledger", "witness", &url, WITNESS]).exits(2).says("cannot be reached");
    ask(&[(200, "")]).exits(2).says("has not cosigned");
    ask(&[(200, &format!("— witness.example mgc7egAA{}==\n", "A".repeat(94)))]).exits(2).says("does not match");
    ask(&[(404, "")]).exits(2).says("does not know this ledger");
    ask(&[(409, "3\n")]).exits(1).says("has seen 3 entries");
    ask(&[(409, "1\n"), (422, "")]).exits(1).says("another history");
    ask(&[(409, "2\n"), (409, "2\n")]).exits(1).says("another history");
    assert!(!world.run(&["ledger", "checkpoint"]).exits(0).stdout.contains("witness.example"));
}

#[test]
fn a_named_journal_that_the_ledger_lacks_is_a_finding() {
    let world = World::new();
    let stranger = World::new();
    record(&world, None);
    record(&stranger, Some("other.vbj"));
    world.write("other.vbj", stranger.read("other.vbj"));
    assert_eq!(states(&world, &["other.vbj"], 3), ["unlisted"]);
    world.write("junk.vbj", "junk");
    world.run(&["ledger", "verify", "junk.vbj"]).exits(2).says("does not begin as a journal");
}
