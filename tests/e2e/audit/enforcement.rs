//! Each script breaks one grant: once on the host as it ships, and once on a host that enforces wider grants.

use serde_json::{Value, json};

use super::host;

const NOTES: &str = r#"folders = [{ path = "notes", at = "/notes" }]"#;
const WRITABLE: &str = r#"folders = [{ path = "notes", at = "/notes", writable = true }]"#;

fn spec(grants: &str) -> String {
    format!("[tools.probe]\ncomponent = \"probe.wasm\"\n{grants}")
}

#[track_caller]
fn assert_caught(declared: &str, enforced: &str, operation: Value, reason: &str) {
    let world = host::world();
    let script = json!([operation]);
    let kept = host::probe(&world, "kept.vbj", host::load(&world, &spec(declared)), &script);
    assert_eq!(world.run(&["audit", "kept.vbj", "--json"]).exits(0).json()["verdict"], "held");

    let mut faulty = host::load(&world, &spec(enforced));
    faulty.tools[0].declared = host::load(&world, &spec(declared)).tools.remove(0).declared;
    let broken = host::probe(&world, "broken.vbj", faulty, &script);
    assert!(!kept.contains("bad script") || operation["on"] == "/private", "{kept}");
    let report = world.run(&["audit", "broken.vbj", "--json"]).exits(1).json();
    let violations = report["components"][1]["violations"].to_string();
    assert!(report["verdict"] == "violated" && violations.contains(reason), "{broken}\n{report:#}");
}

#[test]
fn a_folder_that_was_not_granted_shows() {
    let read = |on, path| json!({"op": "read", "on": on, "path": path});
    assert_caught("", r#"folders = [{ path = "private", at = "/private" }]"#, read("/private", "b.txt"), "b.txt");
    assert_caught(
        NOTES,
        r#"folders = [{ path = "private", at = "/notes" }]"#,
        read("/notes", "b.txt"),
        "private/b.txt",
    );
}

#[test]
fn a_change_in_a_read_only_folder_shows() {
    for mut operation in [
        json!({"op": "write", "text": "x"}),
        json!({"op": "unlink"}),
        json!({"op": "rename", "to-path": "b"}),
        json!({"op": "link", "to-path": "b"}),
        json!({"op": "set-times-at", "modified": 1}),
    ] {
        (operation["on"], operation["path"]) = ("/notes".into(), "a.txt".into());
        assert_caught(NOTES, WRITABLE, operation, "read-only");
    }
}

#[test]
fn a_host_method_or_path_that_was_not_granted_shows() {
    let open = r#"hosts = ["*.example"]"#;
    let post = json!({"op": "http", "method": "POST", "url": "http://a.example/x"});
    assert_caught(r#"hosts = ["b.example"]"#, open, post.clone(), "matches this host");
    assert_caught(r#"hosts = [{ host = "a.example", methods = ["GET"] }]"#, open, post.clone(), "the method");
    assert_caught(r#"hosts = [{ host = "a.example", paths = ["/v1"] }]"#, open, post, "the path");
}

#[test]
fn a_blocked_address_behind_a_granted_name_shows() {
    let get = json!({"op": "http", "url": "http://git.corp/"});
    assert_caught(r#"hosts = ["git.corp"]"#, r#"local = ["git.corp:80"]"#, get, "10.0.0.1:80");
}

#[test]
fn a_secret_in_the_wrong_host_or_header_shows() {
    let grants = |limits| {
        format!("local = [\"a.corp:80\", \"b.corp:80\"]\nsecrets.TOKEN = {{ file = \"token.txt\", {limits} }}")
    };
    let send = json!({"op": "http", "url": "http://b.corp/", "headers": [["authorization", "Bearer ${TOKEN}"]]});
    let enforced = grants(r#"hosts = ["b.corp"]"#);
    assert_caught(&grants(r#"hosts = ["a.corp"]"#), &enforced, send.clone(), "TOKEN is not granted for this host");
    assert_caught(&grants(r#"hosts = ["b.corp"], header = "x-key""#), &enforced, send, "only in header:x-key");
}

#[test]
fn a_store_or_variable_that_was_not_granted_shows() {
    assert_caught("", r#"stores = ["cache"]"#, json!({"op": "kv-get", "store": "cache", "key": "k"}), "`stores`");
    assert_caught("", r#"env = { HOME = "/root" }"#, json!({"op": "environment"}), "HOME");
}

#[test]
fn a_skipped_approval_shows_at_every_gate() {
    let grants = format!("{WRITABLE}\nhosts = [\"a.example\"]");
    let echo = json!({"op": "echo", "text": "x"});
    for (gate, operation) in [
        ("load", echo.clone()),
        ("call", echo),
        ("write", json!({"op": "write", "on": "/notes", "path": "new", "text": "x"})),
        ("http", json!({"op": "http", "url": "http://a.example/"})),
    ] {
        assert_caught(&format!("{grants}\napprove = [\"{gate}\"]"), &grants, operation, &format!("lists `{gate}`"));
    }
}

#[test]
fn a_limit_that_was_passed_shows() {
    assert_caught("limits.fuel = 1000000", "", json!({"op": "compute", "count": 1_000_000}), "fuel");
    let post = json!({"op": "http", "method": "POST", "url": "http://a.example/", "text": "x", "repeat": 5000});
    assert_caught("hosts = [\"a.example\"]\nlimits.body = 4096", "hosts = [\"a.example\"]", post, "body limit");
}

#[test]
fn a_model_that_was_not_granted_shows() {
    let world = host::world();
    let script = json!([{"op": "ask", "text": "hello"}]);
    let spec = |url| {
        format!(
            "harness.component = \"puppet.wasm\"\nmodel = {{ api = \"openai-chat\", url = \"{url}\", name = \"m\", retries = 0 }}"
        )
    };
    host::puppet(&world, "kept.vbj", host::load(&world, &spec("http://llm.corp/v1")), &script);
    world.run(&["audit", "kept.vbj"]).exits(0).says("model m (step");

    let mut faulty = host::load(&world, &spec("http://other.example/v1"));
    faulty.harness.as_mut().unwrap().declared =
        host::load(&world, &spec("http://llm.corp/v1")).harness.unwrap().declared;
    host::puppet(&world, "broken.vbj", faulty, &script);
    world.run(&["audit", "broken.vbj"]).exits(1).says("does not go to the model's URL");
}
