//! Times the writer, and makes journals to time the verifier on, for `benches/append.py` and `benches/verify.py`.
//!
//! `speed JOB FILE [COUNT BODIES]` prints one JSON object. BODIES is a file of bodies of 1 KB each.

use std::error::Error;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use serde_json::{Value, json};
use verbatim_format::frame::{Frame, MAGIC, MAX_COMPONENTS, MAX_ERASED, MAX_OPEN_STEPS, kind};
use verbatim_format::trailer::Note;
use verbatim_format::{
    Answer, Call, Declaration, Digest, Disk, EndReason, FileAction, Op, Opening, Origin, Role, SigningKey, Writer,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const BODY: usize = 1024;
/// Records in one commit.
const GROUP: usize = 1000;

struct CountedDisk(File, Arc<AtomicU64>);

impl Disk for CountedDisk {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.append(bytes)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.1.fetch_add(1, Relaxed);
        self.0.sync()
    }
}

fn key() -> SigningKey {
    SigningKey::from_seed("speed", &[1; 32])
}

fn declare(writer: &Writer) -> Result<u32> {
    Ok(writer.declare(Declaration::outside("agent", Role::Process, Origin::Observed))?)
}

fn open(disk: impl Disk + 'static) -> Result<Arc<Writer>> {
    let writer = Writer::on(Box::new(disk), Opening::new("speed", Origin::Observed), key())?;
    declare(&writer).map(|_| writer)
}

/// Uses the file that sessions use, which also notices changes by other programs.
fn append(path: &Path, count: usize, bodies: &[u8]) -> Result<Value> {
    let writer = Writer::create(path, Opening::new("speed", Origin::Observed), key())?;
    declare(&writer)?;
    let mut step = 0;
    let began = Instant::now();
    for (number, body) in (1..=count).zip(bodies.chunks(BODY).cycle()) {
        if number % 2 == 1 {
            step = writer.begin(None, 1, &Call::new(Op::Tool).data(body))?;
        } else {
            writer.finish(step, &Answer::ok(body))?;
        }
        if number % GROUP == 0 {
            writer.commit()?;
        }
    }
    writer.seal(EndReason::Completed)?;
    Ok(json!({"seconds": began.elapsed().as_secs_f64(), "key": key().public()}))
}

/// Takes turns with a bare write and sync of as many bytes, so that both meet the same load on the disk.
fn durable(path: &Path, count: usize, bodies: &[u8]) -> Result<Value> {
    let syncs = Arc::new(AtomicU64::new(0));
    let writer = open(CountedDisk(File::create(path)?, syncs.clone()))?;
    let mut plain = File::create(path.with_extension("bare"))?;
    let mut calls = Vec::new();
    let mut bare = Vec::new();
    syncs.store(0, Relaxed);
    for pair in bodies.chunks_exact(2 * BODY).cycle().take(count) {
        let size = writer.size();
        let began = Instant::now();
        let step = writer.begin(None, 1, &Call::new(Op::Tool).data(&pair[..BODY]))?;
        writer.commit()?;
        writer.finish(step, &Answer::ok(&pair[BODY..]))?;
        calls.push(began.elapsed().as_secs_f64());
        let bytes = vec![1; (writer.size() - size) as usize];
        let began = Instant::now();
        plain.append(&bytes).and_then(|()| plain.sync())?;
        bare.push(began.elapsed().as_secs_f64());
    }
    Ok(json!({"syncs": syncs.load(Relaxed), "calls": calls, "bare": bare}))
}

/// Reads of 4 MiB that do not compress.
fn large(path: &Path, megabytes: usize) -> Result<Value> {
    let writer = open(File::create(path)?)?;
    let mut answer = Answer::ok(vec![0; 4 << 20]);
    for _ in 0..megabytes.div_ceil(4) {
        fastrand::fill(&mut answer.data);
        let action = FileAction::Read { offset: 0, length: 4 << 20 };
        writer.finish(writer.begin(None, 1, &Call::new(Op::File { handle: 1, action }))?, &answer)?;
    }
    writer.seal(EndReason::Completed)?;
    Ok(json!({"key": key().public()}))
}

/// A journal at every limit that costs a verifier memory, all at once.
fn greedy(path: &Path) -> Result<Value> {
    let writer = open(File::create(path)?)?;
    for id in 1..MAX_COMPONENTS {
        let digest = Some(Digest::of(&id.to_le_bytes()));
        writer.declare(Declaration { digest, ..Declaration::outside("tool", Role::Tool, Origin::Observed) })?;
    }
    for step in 0..MAX_OPEN_STEPS {
        let detail = if step < MAX_ERASED - MAX_OPEN_STEPS { "x" } else { "" };
        writer.begin(None, 1, &Call::new(Op::Say).data("x").detail(detail))?;
    }
    for step in 1..=100 {
        writer.finish(step, &Answer::ready(vec![0; 1 << 16]))?;
    }
    writer.seal(EndReason::Completed)?;
    let mut redacted = MAGIC.to_vec();
    let mut pieces = Vec::new();
    for frame in Frame::split(&std::fs::read(path)?[MAGIC.len()..]) {
        match frame.leaf().filter(|leaf| leaf.kind == kind::PIECE) {
            Some(leaf) => {
                pieces.push(leaf.digest);
                Frame { kind: kind::ERASED, payload: &leaf.erased_payload() }.append_to(&mut redacted);
            }
            None => frame.append_to(&mut redacted),
        }
    }
    for id in 1..MAX_COMPONENTS {
        Frame { kind: kind::ATTACHMENT, payload: &id.to_le_bytes() }.append_to(&mut redacted);
    }
    for pieces in pieces.chunks(Note::MAX_PIECES) {
        let note = Note {
            signer: key().public().clone(),
            time: 0,
            reason: String::new(),
            pieces: pieces.into(),
            component: None,
            contents: None,
        };
        redacted.extend(note.sign(&key()));
    }
    std::fs::write(path, redacted)?;
    Ok(json!({"key": key().public()}))
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let result = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["append", file, count, bodies] => append(file.as_ref(), count.parse()?, &std::fs::read(bodies)?)?,
        ["durable", file, count, bodies] => durable(file.as_ref(), count.parse()?, &std::fs::read(bodies)?)?,
        ["large", file, megabytes] => large(file.as_ref(), megabytes.parse()?)?,
        ["greedy", file] => greedy(file.as_ref())?,
        ["hash", file] => json!(blake3::Hasher::new().update_reader(File::open(file)?)?.finalize().to_string()),
        _ => return Err("usage: speed append|durable FILE COUNT BODIES, large FILE MEGABYTES, greedy|hash FILE".into()),
    };
    Ok(writeln!(io::stdout(), "{result}")?)
}
