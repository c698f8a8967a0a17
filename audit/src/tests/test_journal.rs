//! Builds journals record by record. `tests/e2e/audit/suggest.rs` includes this file too.

use std::sync::Arc;

use serde_json::{Value, json};
use verbatim_format::*;

use super::{ComponentReport, Report, audit};

pub const READ: OpenMode = OpenMode {
    read: true,
    write: false,
    create: false,
    truncate: false,
    exclusive: false,
    directory: false,
    follow: true,
};
pub const WRITE: OpenMode = OpenMode { write: true, ..READ };
pub const PUBLIC: &str = "192.0.2.1:443";

pub fn key() -> SigningKey {
    SigningKey::from_seed("test", &[7; 32])
}

pub fn trust() -> Trust {
    Trust::of([key().public().clone()])
}

pub fn grants(mut value: Value) -> Grants {
    let mut limits = json!(Limits::default());
    for (name, limit) in value["limits"].as_object().into_iter().flatten() {
        limits[name] = limit.clone();
    }
    value["limits"] = limits;
    serde_json::from_value(value).unwrap()
}

/// Handle 1 is `/notes`, and handle 2 is `/out`.
pub fn folders() -> Value {
    json!([{"at": "/notes", "root": "/srv/notes", "writable": false}, {"at": "/out", "root": "/srv/out", "writable": true}])
}

pub fn executed() -> Answer {
    Answer { fuel: Some(1000), ..Answer::default() }
}

pub fn denied(code: Code) -> Answer {
    Answer::denied(code, "no")
}

/// A journal in the making. Effects go beneath the instance that was entered last.
pub struct TestJournal {
    pub folder: tempfile::TempDir,
    pub writer: Arc<Writer>,
    /// The step and component of each instance that is under way.
    pub instances: Vec<(u64, u32)>,
}

impl TestJournal {
    pub fn new(origin: Origin) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let writer = Writer::create(&folder.path().join("j.vbj"), Opening::new("scene", origin), key()).unwrap();
        Self { folder, writer, instances: Vec::new() }
    }

    /// Inside one call of a tool named `tool`.
    pub fn tool(value: Value) -> Self {
        let mut recording = Self::new(Origin::Confined);
        let tool = recording.declare("tool", Role::Tool, value);
        recording.enter(tool, Op::Tool);
        recording
    }

    pub fn declare(&self, name: &str, role: Role, value: Value) -> u32 {
        let grants = grants(value);
        self.writer
            .declare(Declaration { grants: Some(&grants), ..Declaration::outside(name, role, Origin::Confined) })
            .unwrap()
    }

    pub fn enter(&mut self, component: u32, op: Op) -> u64 {
        let parent = self.instances.last().map(|(step, _)| *step);
        let step = self.writer.begin(parent, component, &Call::new(op).target("tool.run")).unwrap();
        self.instances.push((step, component));
        step
    }

    pub fn leave(&mut self, answer: Answer) {
        self.writer.finish(self.instances.pop().unwrap().0, &answer).unwrap();
    }

    pub fn begin(&self, call: Call) -> u64 {
        let (parent, component) = *self.instances.last().unwrap();
        self.writer.begin(Some(parent), component, &call).unwrap()
    }

    pub fn end(&self, step: u64, facts: &[(FactKind, &str)], answer: Answer) -> u64 {
        facts.iter().for_each(|(kind, value)| self.writer.fact(step, *kind, value.as_bytes()).unwrap());
        self.writer.finish(step, &answer).unwrap();
        step
    }

    pub fn effect(&self, call: Call, facts: &[(FactKind, &str)], answer: Answer) -> u64 {
        self.end(self.begin(call), facts, answer)
    }

    pub fn approval(&self, step: u64, gate: Gate, answer: Answer) {
        let component = self.instances.last().map_or(1, |(_, component)| *component);
        let approval = self.writer.begin(Some(step), component, &Call::new(Op::Approval { gate })).unwrap();
        self.end(approval, &[], Answer { detail: "user once".into(), ..answer });
    }

    /// Opens handle 9.
    pub fn open(&self, handle: u32, path: &str, mode: OpenMode, real: &str) -> u64 {
        let call = file(handle, FileAction::Open { opened: 9, mode }, path);
        self.effect(call, &[(FactKind::RealPath, real)], Answer::typed(FileType::RegularFile))
    }

    pub fn read(&self, path: &str, content: impl Into<Vec<u8>>) -> u64 {
        self.open(1, path, READ, &format!("/srv{path}"));
        self.effect(file(9, FileAction::Read { offset: 0, length: 1 << 30 }, path), &[], Answer::ok(content))
    }

    pub fn request(&self, target: &str, address: &str) -> u64 {
        self.effect(http(target), &[(FactKind::Address, address)], Answer::http(200))
    }

    pub fn load(&self) -> Journal {
        Journal::load(&self.folder.path().join("j.vbj")).unwrap()
    }

    pub fn seal(&mut self) -> Journal {
        while !self.instances.is_empty() {
            self.leave(executed());
        }
        self.writer.seal(EndReason::Completed).unwrap();
        self.load()
    }

    pub fn audit(&mut self) -> Report {
        audit(&self.seal(), &trust(), None)
    }
}

pub fn file(handle: u32, action: FileAction, path: &str) -> Call {
    Call::new(Op::File { handle, action }).target(path)
}

pub fn http(target: &str) -> Call {
    Call::new(Op::Http { request: 1 }).target(target)
}

/// The verdict on one call of a tool, then the reasons for it.
pub fn outcome(grants: Value, act: impl FnOnce(&mut TestJournal)) -> String {
    let mut recording = TestJournal::tool(grants);
    act(&mut recording);
    summary(&recording.audit())
}

pub fn summary(report: &Report) -> String {
    let findings =
        |component: &ComponentReport| [component.violations.items.clone(), component.doubts.items.clone()].concat();
    let reasons =
        report.components.iter().flat_map(findings).map(|finding| finding.reason).chain(report.doubts.clone());
    format!("{}: {}", report.verdict.into_str(), reasons.collect::<Vec<_>>().join("; "))
}

#[track_caller]
pub fn assert_says(summary: String, verdict: &str, reason: &str) {
    assert!(
        summary.starts_with(verdict) && summary.contains(reason),
        "expected {verdict} for {reason:?}, got {summary}"
    );
}

#[track_caller]
pub fn assert_held(summary: String) {
    assert_eq!(summary, "held: ");
}
