//! Checks that `imports.txt` truly says what each import does, and that the adapters reach only their handler.

mod call_graph;

use std::path::{Path, PathBuf};

use wit_parser::{Resolve, WorldItem};

use self::call_graph::{Adapters, Class};

fn sandbox_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src/component/sandbox").join(name)
}

fn read(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap()
}

/// Returns the source files of the adapters, at any depth.
fn adapter_files() -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut folders = vec![sandbox_path("")];
    while let Some(folder) = folders.pop() {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() && path != sandbox_path("tests") {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                files.push(path);
            }
        }
    }
    assert!(files.contains(&sandbox_path("http/request.rs")));
    files
}

/// Returns each import in `imports.txt`, as `interface function`, with its class.
fn listed_imports() -> Vec<(String, Class)> {
    let parse = |line: &str| {
        let (import, class) = line.rsplit_once(' ').unwrap();
        (import.to_owned(), class.parse().unwrap_or_else(|_| panic!("`{class}` is not a class")))
    };
    read(&sandbox_path("imports.txt")).lines().map(parse).collect()
}

/// Returns each function that the bindings offer, as `interface function`.
fn offered_imports() -> Vec<String> {
    let mut resolve = Resolve::default();
    resolve.push_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("wit")).unwrap();
    let bindings = read(&sandbox_path("bindings.rs"));
    let inline = bindings.split_once("inline: \"").unwrap().1.split_once('"').unwrap().0;
    let package = resolve.push_str("host.wit", inline).unwrap();
    let mut found = Vec::new();
    for import in resolve.worlds[resolve.select_world(&[package], Some("host")).unwrap()].imports.values() {
        let WorldItem::Interface { id, .. } = import else { panic!("only interfaces are imported") };
        let interface = resolve.id_of(*id).unwrap();
        let names = resolve.interfaces[*id].functions.keys();
        found.extend(names.map(|name| format!("{} {name}", interface.split('@').next().unwrap())));
    }
    found.sort();
    found
}

#[test]
fn every_offered_import_is_listed() {
    let listed: Vec<_> = listed_imports().into_iter().map(|(import, _)| import).collect();
    let offered = offered_imports();
    assert_eq!(listed, offered, "imports.txt must list each of:\n{}", offered.join("\n"));
}

#[test]
fn every_import_is_listed_with_the_class_of_its_adapter() {
    let source: String = adapter_files().iter().map(|path| read(path)).collect();
    let adapters = Adapters::parse(&source);
    let mut wrong = Vec::new();
    for (import, listed) in listed_imports() {
        let actual = adapters.class_of(&import);
        if actual != listed {
            wrong.push(format!("{import} is listed as {listed:?}, but its adapter is {actual:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn an_adapter_names_no_source_of_input_but_its_handler() {
    const FORBIDDEN: &[&str] = &[
        // A grouped import would hide the names below.
        "std::{",
        "net::{",
        "std::fs",
        "std::env",
        "std::io",
        "std::os",
        "std::time",
        "std::thread",
        "std::process",
        "net::Tcp",
        "net::Udp",
        "ToSocketAddrs",
        "HashMap",
        "HashSet",
        "RandomState",
        "tokio",
        "rustix",
        "getrandom",
        "fastrand",
        "wasmtime_wasi",
        "verbatim_egress",
        "crate::os",
        "crate::component::live",
    ];
    for path in adapter_files() {
        let source = read(&path);
        assert_eq!(FORBIDDEN.iter().find(|name| source.contains(**name)), None, "in {}", path.display());
    }
}
