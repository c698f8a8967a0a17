use serde_json::{Value, json};
use verbatim_format::os::symlink;

use crate::support::lab::{FOLDERS, Lab};

#[test]
fn a_component_has_nothing_by_default() {
    let lab = Lab::in_world(crate::support::World::new().with_variable("HOST_ONLY", "1"), "");
    let recorded = lab.probe(json!([
        {"op": "environment"}, {"op": "arguments"}, {"op": "stdin"}, {"op": "preopens"}, {"op": "list", "on": "/"},
        {"op": "read", "on": "/", "path": "etc/passwd"},
        {"op": "http", "url": "http://granted.invalid/"},
        {"op": "kv-open", "store": "cache"},
    ]));
    let expected = json!([{}, [], "", ["/"], [], "not-permitted", "HTTP-request-denied", "access-denied"]);
    assert_eq!(Value::from(recorded.results()), expected);
    assert_eq!(recorded.refusals(), ["not-granted"; 3]);
}

#[test]
fn every_file_operation_works_in_a_writable_folder() {
    let lab = Lab::new(FOLDERS);
    let recorded = lab.probe(json!([
        {"op": "mkdir", "on": "/out", "path": "a é/"},
        {"op": "write-stream", "on": "/out", "path": "a é/x", "text": "one "},
        {"op": "append", "on": "/out", "path": "a é/x", "text": "two three"},
        {"op": "set-size", "on": "/out", "path": "a é/x", "size": 7},
        {"op": "rename", "on": "/out", "path": "a é/x", "to-path": "a é/../y"},
        {"op": "link", "on": "/out", "path": "y", "to-path": "z"},
        {"op": "symlink", "on": "/out", "path": "a é/l", "target": "../z"},
        {"op": "set-times-at", "on": "/out", "path": "a é/l", "modified": 1000},
        {"op": "readlink", "on": "/out", "path": "a é/l"},
        {"op": "read-stream", "on": "/out", "path": "a é/l", "chunk": 3},
        {"op": "stat-at", "on": "/out", "path": "y"},
        {"op": "unlink", "on": "/out", "path": "a é/l"},
        {"op": "rmdir", "on": "/out", "path": "a é/"},
        {"op": "list", "on": "/out"},
        {"op": "read", "on": "/out", "path": "missing"},
        {"op": "stat-at", "on": "/out", "path": "."},
        {"op": "sync", "on": "/out", "path": "y"},
    ]));
    let results = recorded.results();
    assert_eq!(results[8..10], [json!("../z"), json!("one two")]);
    assert_eq!((&results[10]["size"], &results[10]["links"]), (&json!(7), &json!(2)));
    let names: Vec<_> = results[13].as_array().unwrap().iter().map(|entry| entry["name"].as_str().unwrap()).collect();
    assert_eq!((names, &results[14]), (vec!["kept.txt", "y", "z"], &json!("no-entry")));
    assert_eq!((lab.read("out/z"), recorded.refusals().len()), (b"one two".to_vec(), 0));
    let modified = lab.path("out/z").metadata().unwrap().modified().unwrap();
    assert_eq!(modified.duration_since(std::time::UNIX_EPOCH).unwrap().as_secs(), 1000);
}

#[test]
fn a_read_only_folder_cannot_be_changed_in_any_way() {
    let lab = Lab::new(FOLDERS);
    let before = lab.path("notes/a.txt").metadata().unwrap().modified().unwrap();
    let attempts = json!([
        {"op": "open", "on": "/notes", "path": "a.txt", "flags": ["truncate"]},
        {"op": "open", "on": "/notes", "path": "new", "flags": ["create"]},
        {"op": "write", "on": "/notes", "path": "a.txt", "flags": ["write"], "text": "x"},
        {"op": "write", "on": "/notes", "path": "a.txt", "flags": ["read"], "text": "x"},
        {"op": "append", "on": "/notes", "path": "a.txt", "flags": ["read"], "text": "x"},
        {"op": "set-size", "on": "/notes", "path": "a.txt", "flags": ["read"], "size": 0},
        {"op": "set-times", "on": "/notes", "path": "a.txt", "flags": ["read"], "modified": 1},
        {"op": "set-times-at", "on": "/notes", "path": "a.txt", "modified": 1},
        {"op": "rename", "on": "/notes", "path": "a.txt", "to-path": "b.txt"},
        {"op": "rename", "on": "/notes", "path": "a.txt", "to": "/out", "to-path": "b.txt"},
        {"op": "rename", "on": "/out", "path": "kept.txt", "to": "/notes", "to-path": "a.txt"},
        {"op": "link", "on": "/notes", "path": "a.txt", "to": "/out", "to-path": "alias"},
        {"op": "link", "on": "/out", "path": "kept.txt", "to": "/notes", "to-path": "alias"},
        {"op": "symlink", "on": "/notes", "path": "l", "target": "a.txt"},
        {"op": "mkdir", "on": "/notes", "path": "d"},
        {"op": "unlink", "on": "/notes", "path": "a.txt"},
    ]);
    let count = attempts.as_array().unwrap().len();
    let recorded = lab.probe(attempts);
    assert_eq!(recorded.results(), vec![json!("not-permitted"); count]);
    assert_eq!(recorded.refusals(), vec!["read-only"; count]);
    assert_eq!((lab.read("notes/a.txt"), lab.read("out/kept.txt")), (b"a note".to_vec(), b"kept".to_vec()));
    assert_eq!(lab.path("notes/a.txt").metadata().unwrap().modified().unwrap(), before);
    assert_eq!(["notes", "out"].map(|folder| lab.path(folder).read_dir().unwrap().count()), [1, 1]);
}

#[test]
fn no_path_leads_out_of_its_folder() {
    let lab = Lab::new(FOLDERS);
    symlink("../private".as_ref(), &lab.path("out/relative")).unwrap();
    symlink(&lab.path("private/b.txt"), &lab.path("out/absolute")).unwrap();
    symlink("../private/new".as_ref(), &lab.path("out/dangling")).unwrap();
    let absolute = lab.path("private/b.txt").to_string_lossy().into_owned();
    let paths = ["../private/b.txt", "./../private/b.txt", "../out/kept.txt", &absolute, "relative/b.txt", "absolute"];
    let mut attempts: Vec<_> = ["read", "write", "stat-at", "set-times-at"]
        .iter()
        .flat_map(|op| paths.map(|path| json!({"op": op, "on": "/out", "path": path, "modified": 1})))
        .collect();
    attempts.extend([
        json!({"op": "list", "on": "/out", "path": ".."}),
        json!({"op": "list", "on": "/out", "path": "relative/", "follow": false}),
        json!({"op": "stat-at", "on": "/out", "path": "relative/", "follow": false}),
        json!({"op": "write", "on": "/out", "path": "dangling", "text": "x"}),
        json!({"op": "mkdir", "on": "/out", "path": "relative/d/"}),
        json!({"op": "unlink", "on": "/out", "path": "relative/b.txt"}),
        json!({"op": "rename", "on": "/out", "path": "kept.txt", "to-path": "../private/b.txt"}),
        json!({"op": "link", "on": "/out", "path": "../private/b.txt", "to-path": "alias"}),
        json!({"op": "symlink", "on": "/out", "path": "own", "target": "/etc"}),
    ]);
    let count = attempts.len();
    let recorded = lab.probe(attempts.into());
    assert_eq!(recorded.results(), vec![json!("not-permitted"); count]);
    assert_eq!(recorded.refusals(), vec!["outside"; count]);
    assert_eq!((lab.read("private/b.txt"), lab.path("private").read_dir().unwrap().count()), (b"private".to_vec(), 1));
}

#[test]
fn a_grant_belongs_to_one_component() {
    let lab = Lab::new(&format!("[tools.files]\ncomponent = 'builtin:files'\n{FOLDERS}"));
    let reading = json!([{"op": "read", "on": "/", "path": "notes/a.txt"}]);
    let calls = [
        json!({"name": "files__read", "arguments": {"path": "/notes/a.txt"}}),
        crate::support::lab::probe_call(reading),
    ];
    let recorded =
        lab.puppet(json!([{"op": "call", "calls": calls}, {"op": "read", "on": "/", "path": "notes/a.txt"}]));
    assert_eq!(recorded.results()[0][0]["content"].as_str().unwrap().trim(), "a note");
    assert_eq!(recorded.refusals(), ["not-granted"; 2]);
}

#[test]
fn unflushed_writes_become_one_step_and_are_seen_by_a_later_read() {
    let lab = Lab::new(FOLDERS);
    let recorded = lab.probe(json!([
        {"op": "open", "on": "/out", "path": "big", "flags": ["create", "write"], "as": "writer"},
        {"op": "open", "on": "/out", "path": "./big", "flags": ["read"], "as": "reader"},
        {"op": "write-stream", "on": "writer", "text": "0123456789", "repeat": 150_000, "blocking": false},
        {"op": "read", "on": "reader", "offset": 1_499_995},
        {"op": "write", "on": "writer", "text": "last"},
    ]));
    assert_eq!(recorded.results()[3], "56789");
    assert_eq!(recorded.steps.iter().filter(|step| step["action"] == "write").count(), 3);
    assert!(lab.read("out/big").starts_with(b"last456789"));
}

#[test]
fn the_writes_of_a_replacement_become_one_step() {
    let lab = Lab::new(&format!("[tools.files]\ncomponent = 'builtin:files'\n{FOLDERS}"));
    // The component writes 64 KiB at a time.
    let arguments = json!({"path": "/out/big", "content": "x".repeat(100_000)}).to_string();
    let recorded = lab.record(&["call", "spec.toml", "files.write", &arguments]);
    assert_eq!(recorded.of_kind("file").iter().filter(|step| step["action"] == "write").count(), 1);
    assert_eq!(lab.read("out/big").len(), 100_000);
}

#[test]
fn what_was_written_before_a_trap_is_kept() {
    let lab = Lab::new(FOLDERS);
    let open = json!({"op": "open", "on": "/out", "path": "x", "flags": ["create", "write"], "as": "x"});
    let script =
        json!([open, {"op": "write", "on": "x", "text": "hi"}, {"op": "stderr", "text": "oh no"}, {"op": "trap"}]);
    lab.probe(script).output.exits(1).says("it crashed").says("oh no");
    assert_eq!(lab.read("out/x"), b"hi");
}

#[test]
fn a_pipe_is_not_opened() {
    let lab = Lab::new(FOLDERS);
    assert!(std::process::Command::new("mkfifo").arg(lab.path("notes/pipe")).status().unwrap().success());
    assert_eq!(lab.probe(json!([{"op": "read", "on": "/notes", "path": "pipe"}])).results(), ["unsupported"]);
}

#[test]
fn clocks_randomness_and_polls_are_inputs_that_replay() {
    let recorded = Lab::new("env = { LOG = 'info' }").probe(json!([
        {"op": "environment"}, {"op": "poll", "timers": [500_000, 1, 900_000]}, {"op": "nan"}, {"op": "busy-wait", "ms": 2},
        {"op": "wall-clock"}, {"op": "monotonic-clock"}, {"op": "random-bytes"}, {"op": "insecure-seed"}, {"op": "sleep", "ms": 3},
    ]));
    let results = recorded.results();
    assert_eq!(results[..2], [json!({"LOG": "info"}), json!([1])]);
    assert!(results[2]["f32"].as_str().unwrap().ends_with("7fc00000"), "{}", results[2]);
    assert_eq!(recorded.of_kind("random").len(), 3);
}

#[test]
fn a_path_that_ends_in_a_dot_is_recorded_as_where_it_led() {
    let lab = Lab::new(FOLDERS);
    symlink("../private".as_ref(), &lab.path("out/away")).unwrap();
    symlink("folder".as_ref(), &lab.path("out/near")).unwrap();
    lab.write("out/folder/a", "");
    for op in ["stat-at", "set-times-at", "metadata-hash-at", "readlink", "rmdir", "unlink", "mkdir"] {
        let paths = ["away/.", "away/./", "near/.", "near/", "kept.txt/.", "near/..", ".", "missing/."];
        let script = paths.map(|path| json!({"op": op, "on": "/out", "path": path}));
        let unfollowed = script.clone().map(|mut operation| {
            operation.as_object_mut().unwrap().extend(op.ends_with("-at").then(|| ("follow".into(), false.into())));
            operation
        });
        for script in [script, unfollowed] {
            assert_eq!(lab.probe(json!(script)).refusals()[..2], ["outside"; 2], "{op}");
        }
    }
}

#[test]
fn setting_the_times_of_a_pipe_does_not_wait_for_its_other_end() {
    let lab = Lab::new(FOLDERS);
    assert!(std::process::Command::new("mkfifo").arg(lab.path("out/pipe")).status().unwrap().success());
    let recorded = lab.probe(json!([{"op": "set-times-at", "on": "/out", "path": "pipe", "modified": 5}]));
    assert_eq!(recorded.results(), ["unsupported"]);
}

#[test]
fn a_granted_folder_cannot_be_moved_through_one_that_holds_it() {
    let lab = Lab::new("folders = [{ path = 'out', at = '/out', writable = true }, { path = 'out/a/b', at = '/b' }]");
    std::fs::create_dir_all(lab.path("out/a/b")).unwrap();
    let rename = |from, to| json!({"op": "rename", "on": "/out", "path": from, "to-path": to});
    let remove = json!({"op": "rmdir", "on": "/out", "path": "a/b"});
    let recorded =
        lab.probe(json!([rename("a", "c"), rename("a/b/", "c"), remove, rename("kept.txt", "a/b/kept.txt")]));
    assert_eq!(recorded.refusals(), ["granted-folder", "granted-folder", "granted-folder", "read-only"]);
}

#[test]
fn the_narrowest_grant_decides_however_a_path_is_spelled() {
    let lab = Lab::new(
        "folders = [{ path = 'out', at = '/out', writable = true }, { path = 'out/git', at = '/git' },
            { path = 'out/git/tmp', at = '/tmp', writable = true }]",
    );
    lab.write("out/git/config", "original");
    lab.write("out/git/tmp/a", "");
    for (target, link) in [("git", "folder"), ("git/config", "file"), ("git/new", "dangling"), ("git/.", "dot")] {
        symlink(target.as_ref(), &lab.path("out").join(link)).unwrap();
    }
    let on = |op, path| json!({"op": op, "on": "/out", "path": path, "text": "x", "modified": 1, "target": "x"});
    let between = |op, from, to| json!({"op": op, "on": "/out", "path": from, "to-path": to});
    let mut attempts = Vec::new();
    for path in ["git/config", "./git//config", "git/tmp/../config", "folder/config"] {
        attempts.extend(["write", "unlink", "set-times-at", "mkdir", "symlink"].map(|op| on(op, path)));
        attempts.extend(
            ["rename", "link"].into_iter().flat_map(|op| [between(op, path, "x"), between(op, "kept.txt", path)]),
        );
    }
    attempts.extend(["file", "dangling", "git/missing/x"].map(|path| on("write", path)));
    attempts.extend(["file", "git", "folder/", "folder/.", "dot"].map(|path| on("set-times-at", path)));
    attempts.push(json!({"op": "set-times", "on": "/out", "path": "file", "flags": ["read"], "modified": 1}));
    let count = attempts.len();
    assert_eq!(lab.probe(attempts.into()).refusals(), vec!["read-only"; count]);
    assert_eq!(
        (lab.read("out/git/config"), lab.path("out/git").read_dir().unwrap().count()),
        (b"original".to_vec(), 2)
    );

    let through_read_only = json!({"op": "write", "on": "/git", "path": "tmp/b", "text": "x"});
    let allowed = json!([on("write", "git.txt"), on("write", "folder/tmp/a"), through_read_only, on("unlink", "file")]);
    assert!(lab.probe(allowed).refusals().is_empty());
    assert_eq!(["git.txt", "git/tmp/a", "git/tmp/b"].map(|name| lab.read(&format!("out/{name}"))), [b"x"; 3]);
}

#[test]
fn an_error_of_the_system_is_not_an_escape() {
    let lab = Lab::new(FOLDERS);
    lab.write("out/folder/a", "");
    let recorded = lab.probe(json!([{"op": "link", "on": "/out", "path": "folder", "to-path": "other"}]));
    assert_eq!((recorded.results(), recorded.refusals().len()), (vec![json!("not-permitted")], 0));
}

#[test]
#[cfg(target_os = "linux")]
fn a_name_that_is_not_utf_8_is_listed() {
    use std::os::unix::ffi::OsStrExt;
    let lab = Lab::new(FOLDERS);
    std::fs::write(lab.path("notes").join(std::ffi::OsStr::from_bytes(b"caf\xe9")), "").unwrap();
    assert_eq!(lab.probe(json!([{"op": "list", "on": "/notes"}])).results()[0][1]["name"], "caf\u{fffd}");
}
