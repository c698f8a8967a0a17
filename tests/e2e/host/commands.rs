use serde_json::json;

use crate::support::lab::Lab;

#[test]
fn the_demo_records_an_incident_that_is_refused_on_the_record() {
    let lab = Lab::new("");
    let recorded = lab.record(&["demo"]);
    assert_eq!(recorded.refusals(), ["outside", "not-granted"]);
    assert!(recorded.of_kind("model").iter().all(|step| step["target"] == "scripted-demo-model"));
    recorded
        .output
        .exits(0)
        .says("The model is a script")
        .says("\nintact ")
        .says("\nmatched ")
        .says("\nheld ")
        .says("accounts.csv");
}

#[test]
fn the_spec_from_init_works_and_is_never_overwritten() {
    let lab = Lab::new("");
    lab.run(&["init", "new/a.toml"]).exits(0);
    lab.record(&["call", "new/a.toml", "files.write", r#"{"path": "/out/d/x", "content": "one two"}"#]).output.exits(0);
    lab.record(&["call", "new/a.toml", "files.edit", r#"{"path": "/out/d/x", "old": "two", "new": "2"}"#])
        .output
        .exits(0);
    lab.record(&["call", "new/a.toml", "files.search", r#"{"text": "one"}"#]).output.exits(0).says("/out/d/x:1: one 2");
    lab.run(&["init", "new/a.toml"]).exits(2).says("exists already");

    // What it leaves commented out is valid too.
    let spec = String::from_utf8(lab.read("new/a.toml")).unwrap();
    let keys = ["key", "approve", "[tools", "component", "hosts", "local", "secrets", "env", "stores", "limits"];
    lab.write(
        "new/b.toml",
        keys.iter().fold(spec, |spec, key| spec.replace(&format!("\n# {key}"), &format!("\n{key}"))),
    );
    lab.run(&["call", "new/b.toml", "fetch.get"]).exits(2).says("the variable GH_TOKEN is not set");
}

#[test]
fn call_prints_a_string_as_it_is_and_all_else_as_json() {
    let lab = Lab::new("[tools.types]\ncomponent = 'types.wasm'");
    let call =
        |function, value| lab.record(&["call", "spec.toml", function, &json!({"value": value}).to_string()]).output;
    assert_eq!(call("types.echo-string", json!("a \"b\"")).exits(0).stdout, "a \"b\"\n");
    assert_eq!(call("types.echo-list", json!(["a"])).exits(0).stdout, "[\"a\"]\n");
    assert_eq!(call("types.echo-result", json!({"err": "no"})).exits(1).says("error: no").stdout, "");
    lab.run(&["call", "spec.toml", "types.missing"]).exits(2).says("types.echo-u8(value: u8) -> u8");
    lab.run(&["call", "spec.toml", "missing.run"]).exits(2).says("it has: probe, types");
}

#[test]
fn a_journal_is_never_overwritten_and_a_damaged_cache_is_rebuilt() {
    let world = crate::support::World::new();
    world.run(&["init"]).exits(0);
    world.run(&["call", "verbatim.toml", "files.list", "-o", "j.vbj"]).exits(0);
    world.run(&["call", "verbatim.toml", "files.list", "-o", "j.vbj"]).exits(2).says("exists already");
    let cached = world.home().root().join("compiled").read_dir().unwrap().next().unwrap().unwrap().path();
    std::fs::write(&cached, "").unwrap();
    world.run(&["replay", "j.vbj"]).exits(0);
    assert!(cached.metadata().unwrap().len() > 0);
}
