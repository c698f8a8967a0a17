//! A new build that asks for more than the journal holds matches only if the answer is proven, or does not matter.

use serde_json::{Value, json};

use super::rebuilds::replay_with;
use crate::support::lab::{FOLDERS, Lab};

const RANDOM: &str = "depends on random bytes that the journal does not hold";
const DETAILS: &str = "depends on details of a file";
const UNPROVEN: &str = "which the journal does not prove at that point";
const UNKNOWN: &str = "extra call";
const MATCHED: &str = "matched";

fn quiet(mut operation: Value) -> Value {
    operation["quiet"] = true.into();
    operation
}

fn draw(length: u64) -> Value {
    json!({"op": "random-bytes", "length": length})
}

fn on(op: &str, path: &str) -> Value {
    quiet(json!({"op": op, "on": "/out", "path": path, "text": "text"}))
}

#[test]
fn a_build_may_draw_more_random_bytes_around_those_that_it_uses() {
    let lab = Lab::new(FOLDERS);
    let build = json!([quiet(draw(64)), quiet(draw(16)), draw(16), on("write", "x"), quiet(draw(1000))]);
    for before in [vec![], vec![quiet(draw(8))], vec![quiet(draw(64)), quiet(draw(16))]] {
        let journal = lab.probe([before, vec![draw(16), on("write", "x")]].concat().into()).journal;
        replay_with(&lab, &journal, build.clone()).exits(0);
    }
    let shorter = lab.probe(json!([draw(15), on("write", "x")])).journal;
    replay_with(&lab, &shorter, build.clone()).exits(3).says(RANDOM);
    let elsewhere = lab.probe(json!([draw(16), on("write", "y")])).journal;
    replay_with(&lab, &elsewhere, build).exits(1).says("other arguments");
}

/// A component whose function has this body, which can call `$draw` for a random number.
fn drawing(body: &str) -> Vec<u8> {
    wat::parse_str(format!(
        r#"(component
             (import "wasi:random/random@0.2.0" (instance $random (export "get-random-u64" (func (result u64)))))
             (core func $draw (canon lower (func $random "get-random-u64")))
             (core module $code (import "" "draw" (func $draw (result i64))) (func (export "run") (result i32) {body}))
             (core instance $code (instantiate $code (with "" (instance (export "draw" (func $draw))))))
             (func (export "run") (result bool) (canon lift (core func $code "run"))))"#
    ))
    .unwrap()
}

#[test]
fn a_new_choice_at_random_never_matches_however_rare_it_is() {
    let lab = Lab::new("[tools.dice]\ncomponent = 'dice.wasm'");
    let unused = "(drop (call $draw))";
    lab.write("dice.wasm", drawing(&format!("{unused} (i32.const 0)")));
    let journal = lab.record(&["call", "spec.toml", "dice.run", "{}"]).journal;
    let replay = |body: String| {
        lab.write("new.wasm", drawing(&body));
        lab.run(&["replay", &journal, "--with", "dice=new.wasm"])
    };
    let [rarely_low, rarely_high] = ["(i64.lt_u (call $draw) (i64.const 9))", "(i64.gt_u (call $draw) (i64.const -9))"];
    let middle = "(i64.lt_u (i64.add (call $draw) (i64.const 0xc000000000000000)) (i64.const 0x8000000000000000))";
    for choice in [rarely_low, rarely_high, middle] {
        replay(format!("{unused} {choice}")).exits(3).says(RANDOM);
        replay(format!("{choice} {unused}")).exits(3).says(RANDOM);
    }
    // One draw in 64 is ordinary in an extreme run.
    for earlier in [62, 63] {
        replay(format!("{} {rarely_low}", unused.repeat(earlier))).exits(3).says(RANDOM);
    }
    // This draws until it gets a value that is not extreme.
    replay(format!("{unused} (loop $again (br_if $again (i32.eqz {middle}))) (i32.const 0)")).exits(0);
}

fn lab_with_files() -> Lab {
    let lab = Lab::new(FOLDERS);
    lab.write("out/sub/file", "content");
    verbatim_format::os::symlink("gone".as_ref(), &lab.path("out/sub/link")).unwrap();
    lab
}

#[test]
fn a_build_may_check_a_file_that_the_journal_proves_to_exist() {
    let lab = lab_with_files();
    let checks = ["stat-at", "metadata-hash-at"].map(|op| [on(op, "sub"), on(op, "./sub/file")]).concat();
    let mut unfollowed = on("stat-at", "sub/file");
    unfollowed["follow"] = false.into();
    for proof in [on("read", "sub/file"), on("list", "sub"), on("stat-at", "sub/file"), unfollowed] {
        let journal = lab.probe(json!([proof])).journal;
        replay_with(&lab, &journal, checks.clone().into()).exits(0);
    }
    for recorded in [on("list", "."), on("read", "kept.txt"), on("read", "sub/../sub/file"), on("read", "sub/gone")] {
        replay_with(&lab, &lab.probe(json!([recorded])).journal, checks.clone().into()).exits(1).says(UNKNOWN);
    }
}

#[test]
fn a_listing_proves_neither_where_a_link_leads_nor_that_a_file_is_absent() {
    let lab = lab_with_files();
    let journal = lab.probe(json!([on("list", "sub")])).journal;
    for path in ["sub/link", "sub/gone"] {
        replay_with(&lab, &journal, json!([on("stat-at", path)])).exits(3).says(UNPROVEN);
    }
}

#[test]
fn a_file_that_could_not_be_opened_may_be_a_link_that_leads_nowhere() {
    let lab = lab_with_files();
    let read = json!({"op": "read", "on": "/out", "path": "gone"});
    let journal = lab.probe(json!([read])).journal;
    let unfollowed = |op: &str| json!({"op": op, "on": "/out", "path": "gone", "follow": false});
    // The `stat` of wasi-libc first asks for the identity without following links.
    replay_with(&lab, &journal, json!([quiet(unfollowed("metadata-hash-at")), read])).exits(0);
    replay_with(&lab, &journal, json!([unfollowed("stat-at")])).exits(3).says(DETAILS);
}

#[test]
fn two_names_of_one_file_are_not_guessed_to_be_two_files() {
    let lab = lab_with_files();
    lab.write("out/other", "content");
    std::fs::hard_link(lab.path("out/sub/file"), lab.path("out/twin")).unwrap();
    let open = |path: &str| quiet(json!({"op": "open", "on": "/out", "path": path, "as": path}));
    let comparing = |path: &str| json!([open("sub/file"), open("twin"), open("other"), {"op": "is-same-object", "on": "sub/file", "to": path}]);
    let journal = lab.probe(comparing("other")).journal;
    replay_with(&lab, &journal, comparing("other")).exits(0);
    replay_with(&lab, &journal, comparing("twin")).exits(1);
}

#[test]
fn a_change_proves_only_what_it_needed_and_what_it_left() {
    let lab = Lab::new(FOLDERS);
    let check = json!({"op": "stat-at", "on": "/out", "path": "new"});
    let absent = json!({"op": "read", "on": "/out", "path": "other"});
    let exclusive =
        quiet(json!({"op": "open", "on": "/out", "path": "new", "flags": ["create", "exclusive", "write"]}));
    // The recorded result says that a file is absent. So a build matches if `new` is, and sees guesses if it is there.
    for (change, before, after) in [(exclusive, MATCHED, DETAILS), (on("unlink", "new"), UNPROVEN, MATCHED)] {
        let journal = lab.probe(json!([change, absent])).journal;
        replay_with(&lab, &journal, json!([check, change])).says(before);
        replay_with(&lab, &journal, json!([change, check])).says(after);
    }
    let write = on("write", "new");
    let journal = lab.probe(json!([write])).journal;
    replay_with(&lab, &journal, json!([write, on("stat-at", "new")])).exits(0);
    replay_with(&lab, &journal, json!([on("stat-at", "new"), write])).exits(3).says(UNPROVEN);
}

#[test]
fn a_file_is_not_known_to_exist_after_another_side_effect_or_a_longer_sleep() {
    let lab = lab_with_files();
    let [read, check, mkdir] = [on("read", "sub/file"), on("stat-at", "sub/file"), on("mkdir", "other")];
    let journal = lab.probe(json!([read, mkdir])).journal;
    replay_with(&lab, &journal, json!([read, mkdir, check])).exits(1).says(UNKNOWN);
    let sleep = quiet(json!({"op": "sleep", "ms": 500}));
    replay_with(&lab, &journal, json!([read, sleep, check, mkdir])).exits(3).says("waits longer before it reads");
}
