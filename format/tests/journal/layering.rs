//! The crate's top-level modules import each other in one direction, and never through the root's re-exports.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// For each top-level module, the first name of every path that it takes from the crate's root.
type Imports = BTreeMap<String, BTreeSet<String>>;

fn files_in(path: PathBuf) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path];
    }
    path.read_dir().unwrap().flat_map(|entry| files_in(entry.unwrap().path())).collect()
}

/// The first name of the path that `text` begins with, or of each path in a `{...}` group.
fn first_names(text: &str) -> Vec<String> {
    let name =
        |path: &str| path.trim_start().chars().take_while(|c| c.is_alphanumeric() || "_*".contains(*c)).collect();
    let mut names: Vec<String> = vec![name(text)];
    let mut depth = 0;
    for (at, letter) in text.char_indices() {
        depth += i32::from(letter == '{') - i32::from(letter == '}');
        match (depth, letter) {
            (0, _) => break,
            (1, '{' | ',') => names.push(name(&text[at + 1..])),
            _ => (),
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

fn imports() -> Imports {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut imports = Imports::new();
    for file in files_in(root.clone()).into_iter().filter(|file| !file.ends_with("lib.rs")) {
        let relative = file.strip_prefix(&root).unwrap().with_extension("");
        let modules: Vec<_> =
            relative.iter().map(|name| name.to_str().unwrap()).filter(|name| *name != "mod").collect();
        let text = std::fs::read_to_string(&file).unwrap();
        let code: String = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        // Enough `super`s reach the root too. In a test module they reach one level less.
        let outside_tests = code.split("#[cfg(test)]").next().unwrap();
        assert!(!outside_tests.contains(&"super::".repeat(modules.len())), "{relative:?} reaches the root by `super`");
        imports.entry(modules[0].into()).or_default().extend(code.split("crate::").skip(1).flat_map(first_names));
    }
    imports
}

/// The modules that are in a circle, or that import one.
fn circular(mut imports: Imports) -> Vec<String> {
    loop {
        let left: BTreeSet<_> = imports.keys().cloned().collect();
        imports.retain(|module, names| names.iter().any(|name| name != module && left.contains(name)));
        if imports.len() == left.len() {
            return imports.into_keys().collect();
        }
    }
}

#[test]
fn no_module_imports_through_the_root() {
    let imports = imports();
    for (module, names) in &imports {
        for name in names {
            assert!(imports.contains_key(name), "{module} takes `{name}` from the root; name its module");
        }
    }
}

#[test]
fn the_modules_form_no_circle() {
    let mut imports = imports();
    assert_eq!(circular(imports.clone()), [""; 0]);

    imports.get_mut("os").unwrap().extend(first_names("{text::{a, b}, home::Home};"));
    assert!(circular(imports).contains(&"os".into()), "a circle that was added must be found");
}
