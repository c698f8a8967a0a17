//! The writer on a disk that drops, reorders and tears whatever was not synced, and that can fail.

use std::io;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use verbatim_format::*;

use crate::support::*;

#[derive(Default)]
struct DiskContents {
    written: Vec<u8>,
    synced: usize,
    /// The synced and the written length after each call. The power may go at any of them.
    moments: Vec<(usize, usize)>,
    /// This call fails, a write after doing half its work. Later ones would succeed.
    failing_call: Option<usize>,
}

#[derive(Clone, Default)]
struct SimulatedDisk(Arc<Mutex<DiskContents>>);

impl SimulatedDisk {
    fn call(&self, work: impl FnOnce(&mut DiskContents, bool)) -> io::Result<()> {
        let mut contents = self.0.lock().unwrap();
        let fails = contents.failing_call == Some(contents.moments.len());
        work(&mut contents, fails);
        let moment = (contents.synced, contents.written.len());
        contents.moments.push(moment);
        if fails { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn durable(&self) -> Vec<u8> {
        let contents = self.0.lock().unwrap();
        contents.written[..contents.synced].into()
    }
}

impl Disk for SimulatedDisk {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.call(|contents, fails| contents.written.extend(&bytes[..bytes.len() >> usize::from(fails)]))
    }

    fn sync(&mut self) -> io::Result<()> {
        self.call(|contents, fails| contents.synced = if fails { contents.synced } else { contents.written.len() })
    }
}

/// What a crash may leave: the file ends anywhere past `synced`, and any block past it may still be zeros.
fn after_crash(written: &[u8], synced: usize, rng: &mut Rng) -> Vec<u8> {
    let mut left = written[..if rng.bool() { written.len() } else { rng.usize(synced..=written.len()) }].to_vec();
    let block = [1, 1, 7, 64, 512, 4096][rng.usize(..6)];
    let blocks = synced / block..left.len().div_ceil(block);
    let holes = [0, 1, 1, 3, blocks.len()][rng.usize(..5)].min(blocks.len());
    for _ in 0..holes {
        let from = rng.usize(blocks.clone()) * block;
        let length = left.len();
        left[from.max(synced)..length.min(from + block)].fill(0);
    }
    left
}

fn some_body(disk: &SimulatedDisk, rng: &mut Rng) -> Vec<u8> {
    match rng.u8(..8) {
        0 => Vec::new(),
        1 => b"yes".into(),
        // An agent may read its own journal, checkpoints and all.
        2 => disk.durable().into_iter().rev().take(600).rev().collect(),
        3 | 4 => "a history that grows. ".repeat(rng.usize(..30)).into(),
        _ => std::iter::repeat_with(|| rng.u8(..)).take(700).collect(),
    }
}

/// Makes calls as a host does, and checks at each acknowledgement that the power could go now.
fn make_calls(writer: &Writer, disk: &SimulatedDisk, rng: &mut Rng) -> Result<(), WriteError> {
    let component = writer.declare(Declaration::outside("agent", Role::Process, Origin::Confined))?;
    for _ in 0..rng.usize(1..6) {
        let op = if rng.bool() { Op::Model } else { Op::Http { request: 1 } };
        let step = writer.begin(None, component, &Call::new(op).data(some_body(disk, rng)))?;
        if rng.u8(..4) > 0 {
            writer.commit()?;
            assert!(check(&disk.durable()).proven.step >= step, "step {step} was acknowledged and is not durable");
        }
        if rng.bool() {
            writer.chunk(step, &some_body(disk, rng))?;
        }
        if rng.u8(..4) > 0 {
            writer.finish(step, &Answer::ok(some_body(disk, rng)))?;
        }
    }
    Ok(())
}

fn opening(parent: Option<&Journal>) -> Opening {
    let parent = parent.map(|parent| parent.signed_prefix(u64::MAX, u64::MAX).unwrap());
    Opening { parent, ..Opening::new("crashes", Origin::Confined) }
}

fn record(disk: &SimulatedDisk, parent: Option<&Journal>, threads: u64, seed: u64) {
    let Ok(writer) = Writer::on(Box::new(disk.clone()), opening(parent), key()) else { return };
    let called: Vec<_> = std::thread::scope(|scope| {
        let writer = &writer;
        let rngs = (0..threads).map(|thread| Rng::with_seed(seed << 8 | thread));
        let threads: Vec<_> = rngs.map(|mut rng| scope.spawn(move || make_calls(writer, disk, &mut rng))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    if writer.seal(EndReason::Completed).is_ok() {
        assert!(called.iter().all(Result::is_ok));
        assert_eq!(check(&disk.durable()).verdict, Verdict::Intact);
    } else {
        assert!(writer.commit().is_err() && writer.begin(None, 1, &Call::new(Op::Say)).is_err());
    }
}

fn assert_survives(contents: &DiskContents, (synced, written): (usize, usize), crashes: usize, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let durable = check(&contents.written[..synced]).proven;
    let whole = check(&contents.written[..written]);
    for _ in 0..crashes {
        let left = after_crash(&contents.written[..written], synced, &mut rng);
        let report = check(&left);
        let expected = if left == contents.written[..written] { whole.verdict } else { Verdict::Unsealed };
        let context = format!("seed {seed}, {synced} of {written} bytes synced: {report:?}");
        assert!(report.verdict == expected && expected <= Verdict::Unsealed, "{context}");
        assert!(report.proven.offset >= durable.offset, "{context}");
        assert!(contents.written.starts_with(&left[..report.proven.offset as usize]), "{context}");
    }
}

/// One with a seal and a note in it.
fn parent(scratch: &Scratch) -> Journal {
    scratch.load(&crate::forge::sealed().erase(3).noted("recorder", &[3]).file())
}

#[test]
fn a_crash_loses_nothing_acknowledged_and_never_reads_as_broken() {
    let scratch = Scratch::new();
    let parent = parent(&scratch);
    for seed in 0..40 {
        let disk = SimulatedDisk::default();
        record(&disk, (seed % 4 == 0).then_some(&parent), 1 + seed % 3, seed);
        let contents = disk.0.lock().unwrap();
        for moment in contents.moments.iter().filter(|(synced, written)| synced < written) {
            assert_survives(&contents, *moment, 20, seed);
        }
    }
}

#[test]
fn a_crash_in_a_commit_of_many_writes_never_reads_as_broken() {
    let disk = SimulatedDisk::default();
    let writer = Writer::on(Box::new(disk.clone()), opening(None), key()).unwrap();
    writer.declare(Declaration::outside("agent", Role::Process, Origin::Confined)).unwrap();
    let mut large = vec![0; 1 << 20];
    for seed in 0..3 {
        Rng::with_seed(seed).fill(&mut large);
        writer.begin(None, 1, &Call::new(Op::Http { request: 1 }).data(large.clone())).unwrap();
    }
    writer.commit().unwrap();
    let contents = disk.0.lock().unwrap();
    for (seed, moment) in (0..).zip(&contents.moments) {
        assert_survives(&contents, *moment, 6, seed);
    }
}

#[test]
fn after_a_failed_write_or_sync_the_writer_stays_failed_and_writes_no_more() {
    let scratch = Scratch::new();
    let parent = parent(&scratch);
    for seed in 0..8 {
        for failing_call in 0.. {
            let disk = SimulatedDisk::default();
            disk.0.lock().unwrap().failing_call = Some(failing_call);
            record(&disk, (seed % 2 == 0).then_some(&parent), 1 + seed % 3, seed);
            let contents = disk.0.lock().unwrap();
            let Some(moment) = contents.moments.get(failing_call) else { break };
            assert_eq!(contents.moments.len(), failing_call + 1, "seed {seed}");
            assert_survives(&contents, *moment, 4, seed);
        }
    }
}

#[test]
fn a_second_writer_is_refused() {
    let scratch = Scratch::new();
    let _first = scratch.writer("a.vbj", opening(None), key());
    let second = Writer::create(&scratch.path("a.vbj"), opening(None), key());
    assert_eq!(second.err().map(|error| error.kind()), Some(io::ErrorKind::AlreadyExists));
    assert!(std::fs::File::open(scratch.path("a.vbj")).unwrap().try_lock().is_err());
}
