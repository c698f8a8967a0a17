use serde_json::json;
use verbatim_format::os::symlink;

use crate::support::lab::{FOLDERS, Lab};

/// Refused before anything is recorded.
#[track_caller]
fn assert_refused(lab: &Lab, cause: &str) {
    lab.run(&["run", "spec.toml", "[]", "-o", "refused.vbj"]).exits(2).says(cause);
    assert!(!lab.path("refused.vbj").exists());
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let lab = Lab::new("");
    for (line, cause) in [
        ("folder = []", "unknown field `folder`"),
        ("system = 'x'", "this key belongs under [harness]"),
        ("hosts = ['a.example..']", "`a.example..` is no host pattern: its last label is empty"),
        ("hosts = ['*']", "`*` is no host pattern"),
        ("hosts = ['a.example/repos']", "`a.example/repos` is no host pattern: paths go in a table"),
        ("hosts = ['0x7f.1:80']", "this address is blocked for `hosts`"),
        ("hosts = [{ host = 'a.example', methods = [] }]", "an empty list allows nothing"),
        ("hosts = [{ host = 'a.example', method = ['GET'] }]", "unknown field `method`"),
        ("local = ['127.0.0.1']", "a `local` entry is one host with its port"),
        ("folders = [{ path = 'notes', at = 'notes' }]", "`at` is where the component sees the folder"),
        ("folders = [{ path = 'notes', at = '/a' }, { path = 'out', at = '/a/' }]", "two folders are at /a"),
        ("limits = { memory = 'lots' }", "write a size such as"),
        ("approve = ['read']", "unknown variant `read`"),
        ("secrets = { T = { hosts = [] } }", "a secret is named, never written here"),
        ("[tools.'a.b']", "a tool's name has up to 32 letters"),
        ("env = { A = “1” }", ""),
    ] {
        lab.grant(line);
        assert_refused(&lab, &format!("line 5: {cause}"));
    }
}

#[test]
fn a_pasted_key_is_not_repeated() {
    let lab = Lab::new("");
    for pasted in [
        "[model]\napi = 'anthropic'\nurl = 'http://127.0.0.1:1'\nname = 'm'\nkey = 'sk-pasted'",
        "secrets = { T = 'sk-pasted' }",
    ] {
        lab.grant(pasted);
        assert!(!lab.run(&["run", "spec.toml", "[]"]).exits(2).says("never written here").stderr.contains("sk-pasted"));
    }
}

#[test]
fn what_is_missing_or_of_the_wrong_kind_is_named() {
    let lab = Lab::new("");
    lab.write("module.wasm", wat::parse_str("(module)").unwrap());
    lab.write("needy.wasm", wat::parse_str(r#"(component (import "acme:db/sql" (core module)))"#).unwrap());
    lab.write("short", "1234");
    for (rest, cause) in [
        ("[tools.x]\ncomponent = 'gone.wasm'", "cannot read the component"),
        ("[tools.x]\ncomponent = 'builtin:file'", "there are builtin:agent, builtin:files, builtin:fetch"),
        ("[tools.x]\ncomponent = 'module.wasm'", "it is a core module, not a component"),
        ("[tools.x]\ncomponent = 'short'", "it is not WebAssembly"),
        ("[tools.x]\ncomponent = 'needy.wasm'", "acme:db/sql"),
        ("folders = [{ path = 'gone', at = '/gone' }]", "which is not a folder; create it"),
        ("secrets = { T = { env = 'UNSET', hosts = [] } }", "the variable UNSET is not set"),
        ("secrets = { T = { file = 'short', hosts = [] } }", "too short to be kept out of the record"),
    ] {
        lab.grant(rest);
        assert_refused(&lab, cause);
    }
    lab.write("spec.toml", "[harness]\ncomponent = 'types.wasm'");
    assert_refused(&lab, "if it is a tool, put it under [tools.NAME]");
}

#[test]
fn a_folder_that_would_undo_the_sandbox_is_refused() {
    let lab = Lab::new("");
    lab.write("private/token", "a-long-secret-value");
    lab.write("out/tool.wasm", lab.read("types.wasm"));
    symlink("../private".as_ref(), &lab.path("out/link")).unwrap();
    let folder =
        |path: &str, writable| format!("folders = [{{ path = '{path}', at = '/f', writable = {writable} }}]\n");
    for (rest, cause) in [
        (folder("..", false), "which holds Verbatim's home"),
        (folder("../home", false), "can be granted"),
        (folder("/proc", false), "nothing in /proc can be granted"),
        (folder(".", false), "which holds the journal"),
        (folder(".", true), "which holds the spec"),
        (
            folder("private", false) + "secrets = { T = { file = 'out/link/token', hosts = [] } }",
            "which holds a secret's file",
        ),
        (folder("out", true) + "[tools.x]\ncomponent = 'out/tool.wasm'", "which holds a component"),
        (
            folder("out", true) + "[tools.x]\ncomponent = 'types.wasm'\n" + &folder("out/link", false),
            "a link that leads to a granted folder",
        ),
    ] {
        lab.grant(&rest);
        assert_refused(&lab, cause);
    }
}

#[test]
fn a_spec_as_an_editor_saves_it_works_from_any_folder() {
    let lab = Lab::new("");
    let spec = format!(
        "\u{feff}\r\n[tools.files]\r\n\r\ncomponent = 'builtin:files'\r\n{}",
        FOLDERS.replace("\"notes\"", "\"mes idées/\"")
    );
    lab.write("à côté/spec.toml", spec);
    lab.write("à côté/mes idées/a.txt", "trouvé");
    lab.write("à côté/out/x", "");
    let recorded =
        lab.record(&["call", "à côté/spec.toml", "files.read", &json!({"path": "/notes/a.txt"}).to_string()]);
    assert_eq!(recorded.output.exits(0).stdout, "trouvé\n");
}

#[test]
fn what_pasting_leaves_behind_is_named() {
    for line in ["stores =\u{a0}['s']", "stores = [“s”]"] {
        Lab::new(line)
            .run(&["call", "spec.toml", "probe.run"])
            .exits(2)
            .says("line 5")
            .says("no-break space or a curly quote");
    }
}

#[test]
fn a_file_with_no_end_is_refused_at_its_size_limit() {
    let lab = Lab::new("");
    lab.run(&["run", "/dev/zero", "[]"]).exits(2).says("over 4 MiB");
    for (rest, cause) in [
        ("wit = '/dev/zero'", "over 4 MiB"),
        ("secrets = { T = { file = '/dev/zero', hosts = [] } }", "over 4 MiB"),
        ("[tools.endless]\ncomponent = '/dev/zero'", "over 256 MiB"),
    ] {
        lab.grant(rest);
        assert_refused(&lab, cause);
    }
}
