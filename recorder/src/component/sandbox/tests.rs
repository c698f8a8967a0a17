//! Every import is pure, gated or refused, because an adapter has nothing to reach the world with but its line.

use std::path::Path;

use wit_parser::{Resolve, WorldItem};

/// Each function that is offered, as `interface function class`.
const CLASSES: &str = include_str!("imports.txt");

fn folder(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

fn offered() -> Vec<String> {
    let (mut resolve, mut found) = (Resolve::default(), Vec::new());
    resolve.push_dir(folder("wit")).unwrap();
    let inline = include_str!("bindings.rs").split_once("inline: \"").unwrap().1.split_once('"').unwrap().0;
    let package = resolve.push_str("host.wit", inline).unwrap();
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
fn every_import_in_the_wit_is_classed_as_pure_gated_or_refused() {
    let classed = CLASSES.lines().map(|line| line.rsplit_once(' ').unwrap());
    let (names, classes): (Vec<_>, Vec<_>) = classed.unzip();
    let offered = offered();
    assert_eq!(names, offered, "imports.txt must class each of:\n{}", offered.join("\n"));
    assert!(classes.iter().all(|class| matches!(*class, "pure" | "gated" | "refused")));
}

#[test]
fn an_adapter_can_reach_nothing_but_its_line() {
    const AMBIENT: [&str; 14] = [
        "std::fs",
        "std::env",
        "std::io",
        "std::time",
        "std::thread",
        "std::process",
        "net::Tcp",
        "net::Udp",
        "HashMap",
        "tokio",
        "getrandom",
        "fastrand",
        "wasmtime_wasi",
        "crate::component::live",
    ];
    let folders = ["src/component/sandbox", "src/component/sandbox/http"].map(|name| folder(name).read_dir().unwrap());
    let paths = folders.into_iter().flatten().map(|entry| entry.unwrap().path());
    let sources: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|end| end == "rs") && !path.ends_with("tests.rs")).collect();
    assert!(sources.len() > 10);
    for path in sources {
        let source = std::fs::read_to_string(&path).unwrap();
        assert_eq!(AMBIENT.iter().find(|name| source.contains(**name)), None, "in {}", path.display());
    }
}
