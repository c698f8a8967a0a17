//! What each crate must never depend on. `Cargo.lock` lists the dependencies of tests and of every platform too.

use std::collections::{BTreeMap, BTreeSet};

const LOCK_FILE: &str = include_str!("../../../Cargo.lock");

/// The direct dependencies of each package. The versions of one package are taken together.
fn direct_dependencies() -> BTreeMap<&'static str, Vec<&'static str>> {
    let mut packages = BTreeMap::<_, Vec<_>>::new();
    for entry in LOCK_FILE.split("[[package]]").skip(1) {
        let name = entry.lines().find_map(|line| line.strip_prefix("name = ")).unwrap().trim_matches('"');
        let dependencies = entry.lines().filter_map(|line| line.strip_prefix(" \"")?.split([' ', '"']).next());
        packages.entry(name).or_default().extend(dependencies);
    }
    packages
}

fn all_dependencies(package: &str) -> BTreeSet<&'static str> {
    let packages = direct_dependencies();
    let mut found = BTreeSet::new();
    let mut pending = packages[package].clone();
    while let Some(dependency) = pending.pop() {
        if found.insert(dependency) {
            pending.extend(&packages[dependency]);
        }
    }
    found
}

/// A name also stands for its family, as `wasmtime` does for `wasmtime-wasi`.
#[track_caller]
fn assert_independent(package: &str, forbidden: &[&str]) {
    let mut found = all_dependencies(package);
    found.retain(|dependency| forbidden.iter().any(|name| dependency.starts_with(name)));
    assert!(found.is_empty(), "{package} must not depend on {found:?}; `cargo tree --invert NAME` shows why it does");
}

#[test]
fn the_audit_cannot_import_the_code_that_enforces() {
    let enforcers = ["verbatim-egress", "verbatim-isolation", "verbatim-recorder", "verbatim-replayer", "wasmtime"];
    assert_independent("verbatim-audit", &enforcers);
}

#[test]
fn crates_that_run_no_component_build_without_wasmtime() {
    for name in ["archive", "inspect", "providers", "egress", "format"] {
        assert_independent(&format!("verbatim-{name}"), &["wasmtime"]);
    }
}

#[test]
fn the_format_needs_neither_tokio_nor_another_crate_of_ours() {
    assert_independent("verbatim-format", &["tokio", "verbatim"]);
}

#[test]
#[should_panic(expected = "verbatim must not depend on {\"cranelift-codegen\"")]
fn an_indirect_dependency_is_found() {
    assert_independent("verbatim", &["cranelift-codegen"]);
}
