//! Logging, configuration, and the imports that the host does not offer.

use serde_json::{Value, json};

use crate::support::lab::{Lab, Recorded};

const LOGGING: &str = r#"(type $level (enum "trace" "debug" "info" "warn" "error" "critical"))
    (export "level" (type $named (eq $level)))
    (export "log" (func (param "level" $named) (param "context" string) (param "message" string)))"#;
const CONFIG: &str = r#"(type $error (variant (case "upstream" string) (case "io" string)))
    (export "error" (type $named (eq $error)))
    (export "get" (func (param "key" string) (result (result (option string) (error $named)))))"#;

/// The import of one function of an interface, as `$f`.
fn from_interface(name: &str, declarations: &str, function: &str) -> String {
    format!(r#"(import "{name}" (instance $i {declarations})) (alias export $i "{function}" (func $f))"#)
}

/// A tool whose `run` executes `body`. That can call the import `$f`, and its memory begins with `data`.
fn tool(imports: &str, core_type: &str, data: &str, body: &str, result: &str) -> Vec<u8> {
    wat::parse_str(format!(
        r#"(component
             {imports}
             (core module $heap
               (memory (export "memory") 1)
               (global $top (mut i32) (i32.const 0))
               (func (export "realloc") (param i32 i32 i32 i32) (result i32)
                 (global.set $top (i32.add (global.get $top) (i32.const 4096)))
                 (global.get $top))
               (data (i32.const 0) "{data}"))
             (core instance $heap (instantiate $heap))
             (alias core export $heap "memory" (core memory $memory))
             (alias core export $heap "realloc" (core func $realloc))
             (core func $lowered (canon lower (func $f) (memory $memory) (realloc $realloc)))
             (core module $code
               (import "host" "f" (func $f {core_type}))
               (import "heap" "memory" (memory 1))
               (func (export "run") (result i32) {body}))
             (core instance $code (instantiate $code
               (with "host" (instance (export "f" (func $lowered))))
               (with "heap" (instance $heap))))
             (func (export "run") (result {result}) (canon lift (core func $code "run") (memory $memory))))"#
    ))
    .unwrap()
}

fn call(lab: &Lab, code: Vec<u8>, grants: &str) -> Recorded {
    lab.write("tool.wasm", code);
    lab.write("spec.toml", format!("[tools.tool]\ncomponent = 'tool.wasm'\n{grants}"));
    lab.record(&["call", "spec.toml", "tool.run"])
}

/// A tool that logs `message`, which is spelled as in the text format, at the level `warn` and in the context `db`.
fn logger(interface: &str, message: &str, length: usize) -> Vec<u8> {
    let body = format!("(call $f (i32.const 3) (i32.const 0) (i32.const 2) (i32.const 2) (i32.const {length}))");
    let imports = from_interface(interface, LOGGING, "log");
    tool(&imports, "(param i32 i32 i32 i32 i32)", &format!("db{message}"), &format!("{body} (i32.const 7)"), "u32")
}

fn refused_imports(recorded: &Recorded) -> Vec<Value> {
    recorded.of_kind("import").iter().map(|step| json!([step["target"], step["outcome"]])).collect()
}

#[test]
fn a_log_message_is_recorded_in_every_version_and_shown_inert() {
    let lab = Lab::new("");
    for interface in ["wasi:logging/logging", "wasi:logging/logging@0.1.0-draft", "wasi:logging/logging@0.2.1"] {
        let recorded = call(&lab, logger(interface, r"slow\1b[2J", 8), "");
        let [step] = recorded.of_kind("print")[..] else { panic!("{:?}", recorded.steps) };
        assert_eq!(json!([step["action"], step["target"], step["outcome"]]), json!(["warn", "db", "ok"]));
        let shown = lab.run(&["log", &recorded.journal, "kind:print"]).exits(0).says("warn db slow");
        assert!(!shown.stdout.contains('\x1b'));
        lab.run(&["audit", &recorded.journal, "--fail-on-refusal"]).exits(0);
    }
}

#[test]
fn only_a_full_trace_has_the_text_of_a_log_message() {
    let lab = Lab::new("");
    let recorded = call(&lab, logger("wasi:logging/logging", "sluggish", 8), "");
    let plain = lab.run(&["export", &recorded.journal, "--to", "otlp"]).exits(0).says("print warn");
    assert!(!plain.stdout.contains("sluggish"));
    lab.run(&["export", &recorded.journal, "--to", "otlp", "--full"]).exits(0).says("sluggish");
}

#[test]
fn another_build_may_log_what_it_likes() {
    let lab = Lab::new("");
    let recorded = call(&lab, logger("wasi:logging/logging", "slow", 4), "");
    lab.write("other.wasm", logger("wasi:logging/logging@0.1.0-draft", "quick", 5));
    lab.run(&["replay", &recorded.journal, "--with", "tool=other.wasm"]).exits(0);
}

#[test]
fn a_log_message_counts_towards_the_limits() {
    let lab = Lab::new("");
    for limit in ["body", "journal"] {
        let recorded = call(&lab, logger("wasi:logging/logging", "", 9000), &format!("limits.{limit} = '4KiB'"));
        assert_eq!(recorded.steps[0]["code"], format!("{limit}-limit"));
    }
}

#[test]
fn configuration_is_the_specs_environment_in_every_version() {
    let lab = Lab::new("");
    lab.write("token", "sesame-4f1d9c27b6e8");
    let grants = "env = { 'db.url' = 'here' }\nsecrets = { TOKEN = { file = 'token', hosts = [] } }";
    let get = |interface: &str, key: &str| {
        let body = format!("(call $f (i32.const 0) (i32.const {}) (i32.const 1024)) (i32.const 1032)", key.len());
        let code = tool(&from_interface(interface, CONFIG, "get"), "(param i32 i32 i32)", key, &body, "string");
        call(&lab, code, grants).output.exits(0).stdout.trim().to_owned()
    };
    for interface in ["store@0.2.0-draft", "store@0.2.0-rc.1", "runtime@0.2.0-draft"] {
        assert_eq!(get(&format!("wasi:config/{interface}"), "db.url"), "here");
    }
    assert!(get("wasi:config/store@0.2.0-draft", "TOKEN").starts_with("verbatim-secret-"));
    assert_eq!(get("wasi:config/store@0.2.0-draft", "PATH"), "");
}

#[test]
fn an_unknown_import_that_cannot_fail_is_refused_and_ends_the_call() {
    let lab = Lab::new("");
    let plain = r#"(export "f" (func))"#;
    let of = |interface: &str, declarations: &str, function: &str| {
        (from_interface(interface, declarations, function), format!("{interface}#{function}"))
    };
    let nested = r#"(import "outer" (instance $o (export "inner" (instance (export "f" (func))))))
        (alias export $o "inner" (instance $i)) (alias export $i "f" (func $f))"#;
    for (imports, name) in [
        (r#"(import "bare" (type (sub resource))) (import "ping" (func $f))"#.into(), "ping".into()),
        (nested.into(), "outer#inner#f".into()),
        of("acme:db/sql@1.2.3", &format!(r#"(export "row" (type (sub resource))) {plain}"#), "f"),
        of("wasi:random/random@0.2.3", plain, "f"),
        of("wasi:cli/exit@0.3.0", r#"(export "exit" (func))"#, "exit"),
        of("wasi:clocks/timezone@0.2.0", r#"(export "display" (func))"#, "display"),
        // The host has a function of this name, with another type.
        of("wasi:keyvalue/store@0.2.0-draft", r#"(export "open" (func))"#, "open"),
    ] {
        let recorded = call(&lab, tool(&imports, "", "", "(call $f) (i32.const 7)", "u32"), "");
        assert_eq!(refused_imports(&recorded), [json!([name, "denied"])]);
        assert_eq!(recorded.steps[0]["code"], "unknown-import");
        lab.run(&["audit", &recorded.journal, "--fail-on-refusal"]).exits(1).says(&name);
        recorded.output.exits(1).says(&format!("does not offer `{name}`"));
    }
}

#[test]
fn an_unknown_import_gives_only_an_error_that_is_true() {
    let lab = Lab::new("");
    let fail_with = |error: &str, read: &str, result: &str| {
        let declarations = format!(
            r#"(type $error {error}) (export "error" (type $named (eq $error)))
               (export "f" (func (result (result u32 (error $named)))))"#
        );
        let body =
            format!("(call $f (i32.const 1024)) (if (i32.eqz (i32.load (i32.const 1024))) (then unreachable)) {read}");
        let code = tool(&from_interface("acme:db/sql", &declarations, "f"), "(param i32)", "", &body, result);
        let recorded = call(&lab, code, "");
        assert_eq!(refused_imports(&recorded), [json!(["acme:db/sql#f", "denied"])]);
        lab.run(&["audit", &recorded.journal, "--fail-on-refusal"]).exits(1);
        json!([recorded.steps[0]["code"], recorded.output.stdout.trim()])
    };
    let case_of = |error| fail_with(error, "(i32.load8_u (i32.const 1028))", "u32");
    let message = json!([null, "Verbatim does not offer `acme:db/sql#f`"]);
    assert_eq!(fail_with("string", "(i32.const 1028)", "string"), message);
    assert_eq!(fail_with(r#"(variant (case "busy") (case "other" string))"#, "(i32.const 1032)", "string"), message);
    assert_eq!(case_of(r#"(enum "busy" "gone" "not-permitted")"#), json!([null, "2"]));
    assert_eq!(case_of(r#"(variant (case "other" string) (case "access-denied"))"#), json!([null, "1"]));
    assert_eq!(case_of(r#"(enum "not-found" "busy")"#), json!(["unknown-import", ""]));
}

#[test]
fn what_the_host_offers_works_beside_unknown_imports_that_are_not_called() {
    let lab = Lab::new("");
    let random = r#"(export "get-random-u64" (func (result u64))) (export "get-random-bytes" (func))
        (export "reseed" (func))"#;
    let imports = format!(
        r#"(import "wasi:io/poll@0.2.1" (instance $poll (export "pollable" (type (sub resource)))))
           (alias export $poll "pollable" (type $pollable))
           (import "acme:jobs/queue" (instance
             (alias outer 1 $pollable (type $outer))
             (export "pollable" (type $own (eq $outer)))
             (export "subscribe" (func (result (own $own))))))
           {}"#,
        from_interface("wasi:random/random@0.2.3", random, "get-random-u64")
    );
    let recorded = call(&lab, tool(&imports, "(result i64)", "", "(i32.wrap_i64 (call $f))", "u32"), "");
    assert_eq!(recorded.of_kind("random").len(), 1);
    lab.run(&["audit", &recorded.journal, "--fail-on-refusal"]).exits(0);
    recorded.output.exits(0);
}

#[test]
fn a_component_with_too_many_imports_is_refused() {
    let lab = Lab::new("[tools.many]\ncomponent = 'many.wasm'");
    let imports: String = (0..10_001).map(|number| format!(r#"(import "f{number}" (func))"#)).collect();
    lab.write("many.wasm", wat::parse_str(format!("(component {imports})")).unwrap());
    lab.run(&["call", "spec.toml", "many.run"]).exits(2).says("more than 10000 functions and resources");
}

#[test]
fn a_component_with_too_long_an_import_name_is_refused() {
    let lab = Lab::new("[tools.long]\ncomponent = 'long.wasm'");
    let half = "a".repeat(512);
    let code = format!(r#"(component (import "{half}" (instance (export "{half}" (func)))))"#);
    lab.write("long.wasm", wat::parse_str(code).unwrap());
    lab.run(&["call", "spec.toml", "long.run"]).exits(2).says("more than 1024 bytes");
}
