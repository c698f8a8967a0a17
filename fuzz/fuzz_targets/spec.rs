//! Files that people write or fetch. The first byte chooses the parser.

#![no_main]

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::{Value, json};
use verbatim_format::{Digest, FolderGrant, Grants, SecretSource};
use verbatim_recorder::Spec;
use verbatim_recorder::registry::{Reference, digest_in_manifest};
use verbatim_recorder::spec::HARNESS;
use verbatim_recorder::spec::convert::convert;
use verbatim_recorder::spec::narrow::Narrowed;
use verbatim_recorder::spec::policy::Policies;
use verbatim_snapshot::Scope;

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap().keep().canonicalize().unwrap();
    for variable in ["HOME", "VERBATIM_HOME"] {
        // SAFETY: no other thread uses the environment.
        unsafe { std::env::set_var(variable, &folder) };
    }
    folder
});

fn write(name: &str, text: &str) -> PathBuf {
    let path = FOLDER.join(name);
    fs::write(&path, text).unwrap();
    path
}

fn admit(spec: &mut Spec, policy: &Path) -> Result<(), String> {
    Policies::at([policy.to_owned()].iter()).unwrap().admit(spec, &[]).map_err(|error| format!("{error:#}"))
}

fn grants_of(parties: &[(String, Grants)], name: &str) -> Grants {
    parties.iter().find(|(own, _)| own == name).map(|(_, grants)| grants.clone()).unwrap_or_default()
}

fn is_subset<T: PartialEq>(some: &[T], all: &[T]) -> bool {
    some.iter().all(|item| all.contains(item))
}

fn are_same<T: PartialEq>(one: &[T], other: &[T]) -> bool {
    is_subset(one, other) && is_subset(other, one)
}

/// A spec, which a line of `---` and a policy may follow.
fn spec(input: &str) {
    let (text, policy) = input.split_once("\n---\n").map_or((input, None), |(text, policy)| (text, Some(policy)));
    let path = write("spec.toml", text);
    let Ok(mut spec) = Spec::load(&path) else { return };
    admit(&mut spec, &path).expect("a spec fits itself");
    let Some(policy) = policy else { return narrow(&path, spec.grants(), Digest::of(text.as_bytes())) };
    let policy = write("policy.toml", policy);
    if admit(&mut spec, &policy).is_ok() {
        let ceilings = Spec::load(&policy).unwrap().grants();
        for (name, asked) in spec.grants() {
            assert_within(&asked, &grants_of(&ceilings, &name));
        }
    }
}

fn assert_within(asked: &Grants, ceiling: &Grants) {
    for folder in &asked.folders {
        let mut holders = ceiling.folders.iter().filter(|outer| Path::new(&folder.root).starts_with(&outer.root));
        assert!(holders.any(|outer| outer.writable || !folder.writable), "{folder:?}");
    }
    for secret in &asked.secrets {
        assert!(ceiling.secrets.iter().any(|own| own.source == secret.source && own.place == secret.place));
    }
    assert!(asked.local.is_empty() || !ceiling.local.is_empty());
    assert!(asked.model.is_none() || asked.model == ceiling.model);
    assert!(is_subset(&asked.stores, &ceiling.stores));
    assert!(is_subset(&ceiling.approve, &asked.approve));
}

/// Narrows a spec to a part of its grants, which the bytes of `choices` pick.
fn narrow(path: &Path, mut needed: Vec<(String, Grants)>, choices: Digest) {
    let mut choices = choices.0.into_iter().cycle();
    let mut keep = || choices.next().unwrap() >= 80;
    needed.retain(|(name, _)| name == HARNESS || keep());
    for (_, grants) in &mut needed {
        // The folders of a process are never narrowed.
        if grants.process.is_none() {
            grants.folders.retain(|_| keep());
            grants.folders.iter_mut().for_each(|folder| folder.writable &= keep());
        }
        grants.hosts.retain(|_| keep());
        grants.local.retain(|_| keep());
        grants.stores.retain(|_| keep());
        grants.secrets.retain(|_| keep());
        grants.env.retain(|_, _| keep());
    }
    let narrowed = match Narrowed::of(path, &needed) {
        Ok(narrowed) => narrowed,
        // Without a read-only folder inside a writable one, more is writable. That is the only reason to refuse.
        Err(error) => {
            assert!(error.to_string().contains("asks to write in"), "{error:#}");
            return;
        }
    };
    let text = &narrowed.text;
    for (name, _) in &narrowed.grants {
        assert!(name == HARNESS || needed.iter().any(|(own, _)| own == name), "{name} is left in\n{text}");
    }
    for (name, used) in &needed {
        let left = grants_of(&narrowed.grants, name);
        assert_eq!((&left.folders, &left.env), (&used.folders, &used.env), "{text}");
        assert!(are_same(&left.hosts, &used.hosts) && are_same(&left.local, &used.local), "{text}");
        assert!(are_same(&left.stores, &used.stores), "{text}");
        assert!(used.secrets.iter().all(|secret| left.secrets.iter().any(|own| own.name == secret.name)), "{text}");
    }
}

/// A Wassette policy or a wasmCloud Workload.
fn conversion(source: &str) {
    let Ok(converted) = convert(&write("source.yaml", source), &FOLDER.join("spec.toml")) else { return };
    assert!(!converted.notes.concat().contains(char::is_control));
    let path = write("spec.toml", &converted.text);
    let mut spec = Spec::load(&path).expect("what is written is a spec");
    admit(&mut spec, &path).expect("a spec fits itself");
    // No text of the source may break out of its place and add a grant of another kind.
    assert!(spec.model.is_none() && spec.process.is_none() && spec.servers.is_empty());
    for (_, grants) in spec.grants() {
        assert!(grants.stores.is_empty());
        assert!(grants.secrets.iter().all(|secret| matches!(secret.source, SecretSource::Env(_))));
    }
}

/// An OCI reference, manifest or index.
fn registry(text: &str) {
    if let Ok(reference) = text.parse::<Reference>() {
        assert!(reference.to_string().eq_ignore_ascii_case(text));
        assert_eq!(reference.to_string().parse::<Reference>(), Ok(reference));
    }
    if let Ok(digest) = digest_in_manifest(text.as_bytes()) {
        // It becomes part of a URL and of a file's name.
        assert!(digest.len() == 64 && digest.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')));
        if let Ok(document) = serde_json::from_str::<Value>(text) {
            assert!(document.to_string().to_ascii_lowercase().contains(&format!("\"sha256:{digest}\"")));
        }
    }
}

/// A relative path, and a pattern on each further line.
fn patterns(text: &str) {
    let Some((path, lines)) = text.split_once('\n') else { return };
    // `skip` does not apply inside `.git`.
    if path.contains(char::is_control) || path.split('/').any(|name| matches!(name, "" | "." | ".." | ".git")) {
        return;
    }
    let patterns: Vec<String> = lines.lines().take(8).map(String::from).collect();
    let root = format!("{}/work", FOLDER.display());
    let inner = format!("{root}/{path}");

    // A folder needs a scan of its own if the scan of the outer one leaves out a folder on the way to it.
    let is_left_out = |hide: &[String], skip: &[String]| {
        let outer = FolderGrant { root: root.clone(), hide: hide.into(), skip: skip.into(), ..FolderGrant::default() };
        let beneath = FolderGrant { root: format!("{inner}/beneath"), ..FolderGrant::default() };
        let grants = Grants { folders: vec![outer, beneath], ..Grants::default() };
        Scope::new(&[&grants]).ok().map(|scope| scope.folders().count() == 2)
    };
    let is_hidden = is_left_out(&patterns, &[]);
    assert_eq!(is_left_out(&[], &patterns), is_hidden);

    let outer = format!("{{ path = {}, at = '/outer', hide = {} }}", json!(root), json!(patterns));
    if Spec::grants_in(&format!("process.folders = [{outer}]")).is_ok() {
        // A spec may not grant a folder that it hides.
        let both = format!("process.folders = [{outer}, {{ path = {}, at = '/inner' }}]", json!(inner));
        assert_eq!(is_hidden, Some(Spec::grants_in(&both).is_err()));
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((choice, rest)) = bytes.split_first() else { return };
    let Ok(text) = str::from_utf8(rest) else { return };
    match choice % 4 {
        0 => spec(text),
        1 => conversion(text),
        2 => registry(text),
        _ => patterns(text),
    }
});
