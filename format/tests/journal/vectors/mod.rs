//! Makes `fixtures/vectors/`, and holds the verifier and the reader to it.
//!
//! Each case states its verdict and kind of problem from the specification. Offsets are the verifier's own.

mod bodies;
mod chain;
mod contained;
mod contents;
mod forks;
mod handover;
mod records;
mod trailer;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use verbatim_format::*;

use crate::forge::{Forge, named_key};

struct Case {
    name: &'static str,
    about: &'static str,
    file: Vec<u8>,
    /// The verdict, and the kind of problem if there is one.
    expected: &'static str,
    trusted: Vec<&'static str>,
    read: Option<Value>,
}

#[derive(Default)]
struct Cases(Vec<Case>);

impl Cases {
    fn add(&mut self, name: &'static str, expected: &'static str, about: &'static str, forge: Forge) -> &mut Case {
        self.add_file(name, expected, about, forge.file())
    }

    fn add_file(
        &mut self,
        name: &'static str,
        expected: &'static str,
        about: &'static str,
        file: Vec<u8>,
    ) -> &mut Case {
        self.0.push_mut(Case { name, about, file, expected, trusted: vec!["recorder"], read: None })
    }
}

impl Case {
    fn trusting(&mut self, names: &[&'static str]) {
        self.trusted = names.into();
    }

    /// The data of the last step's call.
    fn reads(&mut self, text: impl Into<String>) {
        self.read = Some(json!({"text": text.into()}));
    }

    fn reads_as_erased(&mut self) {
        self.read = Some("erased".into());
    }

    fn is_not_read(&mut self) {
        self.read = Some("refused".into());
    }

    fn json(&self) -> String {
        let keys: Vec<_> = self.trusted.iter().map(|name| named_key(name).public().clone()).collect();
        let report = verify_bytes(&self.file, &Trust::of(keys.clone()));
        let mut words = self.expected.split(' ');
        let offset = report.problem.map(|problem| problem.place.offset);
        let mut expected = json!({
            "about": self.about,
            "trust": keys,
            "verdict": words.next(),
            "problem": words.next().map(|kind| json!({"kind": kind, "offset": offset})),
            "proven": report.proven,
        });
        if let Some(read) = &self.read {
            expected["read"] = read.clone();
        }
        format!("{expected:#}\n")
    }
}

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/vectors")
}

fn differences(journal: &Path) -> Option<String> {
    let expected: Value = serde_json::from_slice(&fs::read(journal.with_extension("json")).unwrap()).unwrap();
    let trust = Trust::of(serde_json::from_value::<Vec<PublicKey>>(expected["trust"].clone()).unwrap());
    let report = verify(journal, &trust, |_| ()).unwrap();
    let reader = Journal::load(journal).unwrap();
    assert_eq!(reader.report(&trust), report, "{journal:?}");
    let mut found = expected.clone();
    found["verdict"] = json!(report.verdict);
    found["problem"] = json!(report.problem.map(|it| json!({"kind": it.kind, "offset": it.place.offset})));
    found["proven"] = json!(report.proven);
    if let Some(read) = found.get_mut("read") {
        *read = match reader.read(reader.step(reader.step_count()).unwrap().intent.call.data) {
            Ok(bytes) => json!({"text": String::from_utf8(bytes).unwrap()}),
            Err(ReadError::Erased) => "erased".into(),
            Err(_) => "refused".into(),
        };
    }
    (found != expected).then(|| format!("{journal:?}\n  expected {expected}\n     found {found}"))
}

#[test]
fn the_vectors_are_the_generated_ones_and_each_gets_its_verdict() {
    let mut cases = Cases::default();
    for add in
        [chain::add, records::add, bodies::add, trailer::add, forks::add, contained::add, contents::add, handover::add]
    {
        add(&mut cases);
    }
    let mut journals = BTreeSet::new();
    for case in &cases.0 {
        let journal = folder().join(case.name).with_extension("vbj");
        for (path, bytes) in [(&journal, &case.file), (&journal.with_extension("json"), &case.json().into_bytes())] {
            if std::env::var_os("VERBATIM_WRITE_VECTORS").is_some() {
                fs::write(path, bytes).unwrap();
            }
            assert!(fs::read(path).is_ok_and(|kept| kept == *bytes), "{path:?} is not as generated: see its README");
        }
        assert!(journals.insert(journal), "two cases are called {}", case.name);
    }
    let kept = fs::read_dir(folder()).unwrap().map(|entry| entry.unwrap().path());
    assert_eq!(kept.filter(|path| path.extension() == Some("vbj".as_ref())).collect::<BTreeSet<_>>(), journals);
    let failures: Vec<_> = journals.iter().filter_map(|journal| differences(journal)).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
