//! Signs texts as a contained session. A journal compresses them, so changing its frames would seldom change them.
//!
//! Each text follows a line with `@` and its name: `manifest`, `command`, `file`, or a topic of the kernel's report.

use std::collections::HashSet;
use std::path::Component;
use std::sync::Once;

use serde_json::json;
use verbatim_audit::Verdict;
use verbatim_format::content_list::{NO_CONTENTS, running_hash};
use verbatim_format::{
    Answer, Call, Declaration, EndReason, Grants, Journal, Limits, Op, Opening, Origin, Role, SandboxReport, Writer,
};
use verbatim_snapshot::{ManifestLine, Moment, packed_objects};

const MAX_OBJECT: usize = 1 << 16;

/// A name and its text.
type Text<'a> = (&'a [u8], Vec<u8>);

pub fn is_texts(input: &[u8]) -> bool {
    input.starts_with(b"@")
}

fn split(input: &[u8]) -> Vec<Text<'_>> {
    let mut texts = Vec::<Text>::new();
    for line in input.split_inclusive(|byte| *byte == b'\n') {
        match line.strip_prefix(b"@") {
            Some(name) => texts.push((name.trim_ascii(), Vec::new())),
            None => texts.last_mut().unwrap().1.extend(line),
        }
    }
    texts
}

fn named<'a>(texts: &'a [Text], name: &str) -> Vec<&'a [u8]> {
    texts.iter().filter(|(found, _)| *found == name.as_bytes()).map(|(_, text)| &text[..]).collect()
}

fn report_of(texts: &[Text]) -> SandboxReport {
    let string = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let topics = texts.iter().filter(|(name, _)| !matches!(*name, b"manifest" | b"command" | b"file"));
    let kernel = topics.map(|(name, text)| (string(name), string(text))).collect();
    let environment = [("PATH".into(), "/usr/bin".into())].into();
    SandboxReport { kernel, environment, ..SandboxReport::default() }
}

/// The snapshots, each with the hash that its reader expects.
fn snapshots(manifests: &[&[u8]]) -> Vec<Call> {
    let mut contents = NO_CONTENTS;
    let mut seen = HashSet::new();
    let mut calls = Vec::new();
    for manifest in manifests {
        for line in ManifestLine::parse_all(manifest).flatten() {
            let is_plain = line.path().components().skip(1).all(|part| matches!(part, Component::Normal(_)));
            assert!(line.path().is_absolute() && is_plain, "{line:?} could lead elsewhere");
            if let Some(id) = line.entry.and_then(|entry| entry.content).filter(|id| seen.insert(*id)) {
                contents = running_hash(&contents, &id);
            }
        }
        let moment = if calls.is_empty() { Moment::Start } else { Moment::End };
        calls.push(Call::new(Op::Snapshot { contents }).target(moment.to_string()).data(*manifest));
    }
    calls
}

fn audit(report: &SandboxReport, calls: &[Call]) -> Verdict {
    let grants: Grants = serde_json::from_value(json!({
        "folders": [{"at": "/work", "root": "/srv/project", "writable": true}],
        "process": {"cwd": "/work", "watch": ["commands"]},
        "limits": Limits::of_process(),
    }))
    .unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("contained.vbj");
    let writer = Writer::create(&path, Opening::new("fuzz", Origin::Contained), crate::key()).unwrap();
    let declaration = Declaration::outside("process", Role::Process, Origin::Contained);
    let component = writer.declare(Declaration { grants: Some(&grants), ..declaration }).unwrap();
    let process = writer.begin(None, component, &Call::new(Op::Process).target("agent").data("[]")).unwrap();
    let sandbox = Call::new(Op::Sandbox).data(serde_json::to_vec(report).unwrap());
    for call in std::iter::once(&sandbox).chain(calls) {
        let step = writer.begin(Some(process), component, call).unwrap();
        writer.finish(step, &Answer::default()).unwrap();
    }
    writer.finish(process, &Answer::default().with_exit_status(0)).unwrap();
    writer.seal(EndReason::Completed).unwrap();
    crate::read_everything(&Journal::load(&path).unwrap(), &crate::trust())
}

/// Whether each line of the process's status that gives capabilities gives none.
fn has_no_capabilities(report: &SandboxReport) -> bool {
    let names = ["CapInh:", "CapPrm:", "CapEff:", "CapBnd:", "CapAmb:"];
    names.iter().all(|name| {
        let values: Vec<_> = report.kernel["status"].lines().filter_map(|line| line.strip_prefix(name)).collect();
        let is_zero = |value: &&str| value.contains('0') && value.trim().trim_start_matches(['+', '0']).is_empty();
        !values.is_empty() && values.iter().all(is_zero)
    })
}

pub fn check(input: &[u8]) {
    // What is checked of a sandbox that held means nothing if none does.
    static SEED: Once = Once::new();
    SEED.call_once(|| {
        assert_eq!(audit(&report_of(&split(include_bytes!("../seeds/resigned/sandbox"))), &[]), Verdict::Held);
    });

    let texts = split(input);
    let mut calls = snapshots(&named(&texts, "manifest"));
    calls.extend(named(&texts, "command").into_iter().map(|script| {
        let arguments = json!(["-c", String::from_utf8_lossy(script)]);
        Call::new(Op::Command).target("/bin/sh").detail("/work").data(arguments.to_string())
    }));
    let mut report = report_of(&texts);
    if audit(&report, &calls) == Verdict::Held {
        assert!(has_no_capabilities(&report));
        *report.kernel.get_mut("interfaces").unwrap() += "eth0: 1\n";
        let is_own_line = report.kernel["interfaces"].ends_with("\neth0: 1\n");
        assert!(!is_own_line || audit(&report, &calls) != Verdict::Held);
    }

    let files = named(&texts, "file");
    files.windows(2).for_each(|pair| crate::patch::check(pair[0], pair[1]));
    for file in files {
        assert!(packed_objects(file, MAX_OBJECT).flatten().all(|object| object.bytes.len() <= MAX_OBJECT));
    }
}
