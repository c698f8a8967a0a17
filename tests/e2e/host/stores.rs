use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::Output;
use crate::support::lab::Lab;

fn on_cache(operations: Value) -> Value {
    let Value::Array(mut operations) = operations else { panic!() };
    operations.iter_mut().for_each(|operation| operation["store"] = "cache".into());
    operations.into()
}

#[test]
fn a_store_is_kept_between_sessions() {
    let lab = Lab::new("stores = ['cache']");
    let first = lab.probe(on_cache(json!([
        {"op": "kv-list-keys"}, {"op": "kv-get", "key": "a"},
        {"op": "kv-set-many", "entries": [["a", "1"], ["b", ""], ["c", "text"]]}, {"op": "kv-delete", "key": "missing"},
    ])));
    assert_eq!(first.results()[..2], [json!({"keys": [], "cursor": null}), Value::Null]);
    let second = lab.probe(on_cache(json!([
        {"op": "kv-increment", "key": "a", "delta": 41}, {"op": "kv-get-many", "keys": ["a", "b", "z"]},
        {"op": "kv-increment", "key": "c"}, {"op": "kv-delete-many", "keys": ["c"]}, {"op": "kv-exists", "key": "c"}, {"op": "kv-list-keys"},
    ])));
    let results = second.results();
    assert_eq!(results[..2], [json!(42), json!([["a", "42"], ["b", ""], null])]);
    assert!(results[2].as_str().unwrap().starts_with("other"), "{}", results[2]);
    assert_eq!(results[4..], [json!(false), json!({"keys": ["a", "b"], "cursor": null})]);
}

#[test]
fn only_a_granted_store_opens() {
    let recorded = Lab::new("stores = ['cache']")
        .probe(json!([{"op": "kv-open", "store": "Cache"}, {"op": "kv-open", "store": ""}]));
    assert_eq!((recorded.results(), recorded.refusals()), (vec![json!("access-denied"); 2], vec!["not-granted"; 2]));
}

#[test]
fn processes_use_one_store_at_once_and_lose_no_update() {
    let lab = Lab::new("stores = ['cache']");
    let increments = on_cache(vec![json!({"op": "kv-increment", "key": "n"}); 20].into());
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert!(lab.probe(increments.clone()).results().iter().all(Value::is_u64)));
        }
    });
    assert_eq!(lab.probe(on_cache(json!([{"op": "kv-get", "key": "n"}]))).results(), ["60"]);
}

#[test]
fn a_value_past_the_body_limit_is_not_handed_over() {
    let lab = Lab::new("stores = ['s']");
    let large = lab.probe(json!([{"op": "kv-set", "store": "s", "key": "k", "text": "x", "repeat": 2000}])).journal;
    let small = lab.probe(json!([])).journal;
    lab.grant("stores = ['s']\nlimits = { body = '1KiB' }");
    let recorded = lab.probe(json!([{"op": "kv-get", "store": "s", "key": "k", "quiet": true}]));
    assert_eq!(recorded.steps[0]["code"], "body-limit");
    lab.run(&["audit", &large, "--spec", "spec.toml"]).exits(1);
    lab.run(&["audit", &small, "--spec", "spec.toml"]).exits(3).says("lower `body` limit");
}

#[test]
fn a_fork_does_not_go_live_with_other_stores_unasked() {
    let lab = Lab::new("stores = ['cache']");
    lab.probe(on_cache(json!([{"op": "kv-set", "key": "invoice", "text": "paid"}])));
    let parent = lab.probe(on_cache(json!([{"op": "kv-get", "key": "invoice"}]))).journal;
    lab.write("other.toml", lab.read("spec.toml"));
    let fork = |spec, more: &[&str]| lab.run(&[&["fork", &parent, "--at", "1", "--spec", spec], more].concat());
    fork("spec.toml", &[]).exits(0).says("paid");
    fork("other.toml", &[]).exits(2).says("store `cache` is not the one").says("spec.toml");
    assert!(!fork("other.toml", &["--own-stores"]).exits(0).stdout.contains("paid"));
    fork("other.toml", &[]).exits(2);
    fork("other.toml", &["--stores-from", "spec.toml"]).exits(0).says("paid");

    std::fs::remove_dir_all(lab.home().root().join("stores")).unwrap();
    fork("spec.toml", &[]).exits(2).says("would be empty");
}

#[test]
fn a_renamed_project_is_told_that_its_stores_are_new_and_can_copy_the_old_ones() {
    let lab = Lab::new("");
    lab.write("old/spec.toml", "[tools.probe]\ncomponent = '../probe.wasm'\nstores = ['cache']");
    let call = |spec, script: Value, more: &[&str]| {
        let arguments = json!({"script": on_cache(script).to_string()}).to_string();
        lab.run(&[&["call", spec, "probe.run", &arguments], more].concat())
    };
    let first = call("old/spec.toml", json!([{"op": "kv-set-many", "entries": [["a", "old"], ["b", "old"]]}]), &[]);
    assert!(!first.exits(0).stderr.contains("warning"));
    std::fs::rename(lab.path("old"), lab.path("new")).unwrap();
    let set = json!([{"op": "kv-set", "key": "b", "text": "new"}]);
    call("new/spec.toml", set, &[]).exits(0).says("are new and empty").says("old/spec.toml`");

    let get = json!([{"op": "kv-get-many", "keys": ["a", "b"]}]);
    call("new/spec.toml", get.clone(), &["--stores-from", "never/spec.toml"]).exits(2).says("no other stores");
    let copied = call("new/spec.toml", get, &["--stores-from", "old/spec.toml"]).exits(0).says("value for 1 key");
    assert_eq!(copied.json()[0]["ok"], json!([["a", "old"], ["b", "new"]]));
}

#[test]
fn a_fork_does_not_go_live_with_an_empty_store_that_held_a_key() {
    let lab = Lab::new("stores = ['cache']");
    let get = json!({"op": "kv-get", "key": "invoice"});
    let set = json!({"op": "kv-set", "key": "invoice", "text": "paid"});
    let [missed, held @ ..] = [&get, &set, &get, &json!({"op": "kv-list-keys"})]
        .map(|operation| lab.probe(on_cache(json!([operation]))).journal);
    std::fs::remove_dir_all(lab.home().root().join("stores")).unwrap();
    // A read creates the database again.
    lab.probe(on_cache(json!([get])));
    let fork = |parent: &str| lab.run(&["fork", parent, "--at", "1", "--spec", "spec.toml"]);
    for parent in held {
        fork(&parent).exits(2).says("shows that it held a key").says("--own-stores");
    }
    fork(&missed).exits(0);
}

fn call_arguments(script: Value) -> [String; 4] {
    let arguments = json!({"script": on_cache(script).to_string()}).to_string();
    ["call".into(), "spec.toml".into(), "probe.run".into(), arguments]
}

/// Opens the lab's only database, as another process would.
fn database(lab: &Lab) -> redb::Database {
    let path = lab.home().root().join("stores").read_dir().unwrap().next().unwrap().unwrap().path();
    redb::Database::builder().set_concurrency_mode(redb::ConcurrencyMode::MultiWriter).open(path).unwrap()
}

#[test]
fn every_key_is_listed_while_those_of_earlier_pages_are_deleted() {
    let lab = Lab::new("stores = ['cache']");
    lab.probe(on_cache(json!([{"op": "kv-get", "key": "a"}])));
    let database = database(&lab);
    let change = |keys: &[String], is_removal: bool| {
        let transaction = database.begin_write().unwrap();
        let mut table = transaction.open_table(redb::TableDefinition::<&str, &[u8]>::new("cache")).unwrap();
        for key in keys {
            if is_removal { table.remove(key.as_str()) } else { table.insert(key.as_str(), &b""[..]) }.unwrap();
        }
        drop(table);
        transaction.commit().unwrap();
    };
    let list = |cursor: &Value| {
        let page = lab.probe(on_cache(json!([{"op": "kv-list-keys", "cursor": cursor}]))).results().remove(0);
        (serde_json::from_value::<Vec<String>>(page["keys"].clone()).unwrap(), page["cursor"].clone())
    };
    let keys: Vec<_> = (0..10_050).map(|number| format!("{number:05}")).collect();
    change(&keys, false);
    let (first, cursor) = list(&Value::Null);
    change(&first, true);
    let (second, end) = list(&cursor);
    assert_eq!((second.len(), end), (50, Value::Null));
    let mut listed = [first, second].concat();
    listed.sort();
    assert_eq!(listed, keys);
}

#[test]
fn a_store_works_again_after_a_write_finds_no_room() {
    let lab = Lab::new("stores = ['cache']");
    lab.probe(on_cache(json!([{"op": "kv-set", "key": "kept", "text": "before"}])));
    let arguments = call_arguments(json!([
        {"op": "kv-set", "key": "k", "text": "x", "repeat": 16 << 20},
        {"op": "kv-set", "key": "k", "text": "after"},
        {"op": "kv-get-many", "keys": ["kept", "k"]},
    ]));
    let inner = lab.command(&[]);
    let mut outer = Command::new("sh");
    outer.args(["-c", "trap '' XFSZ; ulimit -f 8192; exec \"$@\"", "sh"]).arg(inner.get_program());
    outer.args(arguments).args(["-o", "full.vbj"]).current_dir(lab.path(""));
    outer.env_clear().envs(inner.get_envs().map(|(name, value)| (name, value.unwrap())));
    let results = lab.check("full.vbj".into(), Output::of(&mut outer)).results();
    assert_eq!(results[0], "other");
    assert_eq!(results[2], json!([["kept", "before"], ["k", "after"]]));
}

#[test]
fn a_wait_for_another_writer_ends_at_the_time_limit_or_a_signal_and_changes_nothing() {
    let lab = Lab::new("stores = ['cache']");
    let increment = json!([{"op": "kv-increment", "key": "n"}]);
    lab.probe(on_cache(increment.clone()));
    let database = database(&lab);
    let transaction = database.begin_write().unwrap();

    lab.grant("stores = ['cache']\nlimits.time = '500ms'");
    assert_eq!(lab.probe(on_cache(increment.clone())).steps[0]["code"], "time-limit");

    lab.grant("stores = ['cache']\nlimits.time = '1h'");
    let mut command = lab.command(&[]);
    command.args(call_arguments(increment.clone())).args(["-o", "waits.vbj"]);
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    // The tool call's arguments name the operation too, so only the store's own step shows that it has begun.
    while !lab.run(&["log", "waits.vbj", "--json", "--all"]).stdout.contains(r#""action":"increment""#) {
        assert!(child.try_wait().unwrap().is_none());
    }
    Output::of(Command::new("sh").args(["-c", &format!("kill -TERM {}", child.id())])).exits(0);
    let status = child.wait().unwrap().code().unwrap();
    assert_eq!(lab.check("waits.vbj".into(), Output::of_status(status)).refusals(), ["interrupted"]);

    transaction.abort().unwrap();
    assert_eq!(lab.probe(on_cache(increment)).results(), [2]);
}
