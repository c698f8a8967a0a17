//! Writes a journal for the audit benchmark: `audit_journal FILE CALLS BYTES`.
//!
//! Each call reads a file of that many bytes and posts a tenth of it.

use serde_json::json;
use verbatim_format::{
    Answer, Call, Declaration, EndReason, FactKind, FileAction, FileType, Home, Op, OpenMode, Opening, Origin, Role,
};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [path, calls, bytes] = &arguments[..] else { return Err("usage: audit_journal FILE CALLS BYTES".into()) };
    let calls: u64 = calls.parse()?;
    let bytes: usize = bytes.parse()?;
    let grants = serde_json::from_value(json!({
        "folders": [{"at": "/notes", "root": "/srv/notes", "writable": false}],
        "hosts": [{"host": "api.example"}],
    }))?;
    let recording = Home::from_environment()?.record(Some(path.as_ref()), Opening::new("audit", Origin::Confined))?;
    let writer = &recording.writer;
    let declaration = Declaration::outside("tool", Role::Tool, Origin::Confined);
    let tool = writer.declare(Declaration { grants: Some(&grants), ..declaration })?;
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..calls {
        let instance = writer.begin(None, tool, &Call::new(Op::Tool).target("tool.run"))?;
        let effect = |call: Call, fact: Option<(FactKind, &str)>, answer: Answer| {
            let step = writer.begin(Some(instance), tool, &call)?;
            fact.map_or(Ok(()), |(kind, value)| writer.fact(step, kind, value.as_bytes()))?;
            writer.finish(step, &answer)
        };
        let file = |handle, action| Call::new(Op::File { handle, action }).target(format!("/notes/{number}"));
        let content: Vec<_> = (0..bytes).map(|_| random.alphanumeric() as u8).collect();
        let post = Call::new(Op::Http { request: 1 }).target("POST https://api.example/").data(&content[..bytes / 10]);
        let open = FileAction::Open { opened: 2, mode: OpenMode { read: true, ..OpenMode::default() } };
        effect(
            file(1, open),
            Some((FactKind::RealPath, &format!("/srv/notes/{number}"))),
            Answer::typed(FileType::RegularFile),
        )?;
        effect(file(2, FileAction::Read { offset: 0, length: bytes as u64 }), None, Answer::ok(content))?;
        effect(post, Some((FactKind::Address, "192.0.2.1:443")), Answer::http(200))?;
        writer.finish(instance, &Answer { fuel: Some(1), ..Answer::default() })?;
    }
    Ok(recording.seal(EndReason::Completed)?)
}
