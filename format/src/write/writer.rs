//! The one writer of a journal: it appends records, signs them and makes them durable.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::disk::Disk;
use super::error::WriteError;
use super::file::JournalFile;
use super::inputs::{Declaration, Opening};
use super::layout::Layout;
use super::queue::FrameQueue;
use super::sharing::RecentBodies;
use super::tail::Tail;
use crate::frame::{self, MAGIC, MAX_BODY, MAX_COMPONENTS, MAX_CONTEXT, MAX_OPEN_STEPS, kind};
use crate::key::SigningKey;
use crate::vocabulary::{
    Answer, Body, Call, Chunk, Component, ContextItem, ContextKind, End, EndReason, FORMAT_VERSION, Fact, FactKind,
    Intent, Op, Outcome, Record, Start,
};
use crate::{os, text};

/// The most bytes of code that are embedded in a journal. Larger components are named by digest only.
pub const MAX_EMBEDDED: usize = 1 << 20;
/// Records that no caller commits are committed in the background after about this long.
const COMMIT_INTERVAL: Duration = Duration::from_millis(100);
const MAX_REPEATED: usize = 16;
const FLUSH_AT: usize = 256 << 10;

/// Appends records to one journal. Threads share it, and a commit by any of them covers the records of all.
pub struct Writer {
    start: Start,
    key: SigningKey,
    began: Instant,
    /// Locked before `tail`, and held across a sync, so that nothing follows a checkpoint until it is durable.
    disk: Mutex<Box<dyn Disk>>,
    /// Locked before `tail`.
    recent: Mutex<RecentBodies>,
    /// Locked before `recent`. Newest first.
    repeated: Mutex<Vec<(Vec<u8>, Body)>>,
    tail: Mutex<Tail>,
}

impl Writer {
    /// Creates an owner-only file, never over an existing one, and locks it while the writer lives.
    pub fn create(path: &Path, opening: Opening, key: SigningKey) -> io::Result<Arc<Self>> {
        Self::create_with_file(path, opening, key).map(|(writer, _)| writer)
    }

    /// As [`Self::create`], and also gives the file. A journal that cannot be begun leaves no file behind.
    pub(crate) fn create_with_file(
        path: &Path,
        opening: Opening,
        key: SigningKey,
    ) -> io::Result<(Arc<Self>, Arc<JournalFile>)> {
        let file = os::create_private_file(path)?;
        let begin = || -> io::Result<_> {
            // The file is new, so only a reader that asks whether it is live can hold the lock, and not for long.
            file.lock()?;
            let file = Arc::new(JournalFile::new(file));
            let writer = Self::on(Box::new(file.clone()), opening, key).map_err(io::Error::other)?;
            os::sync_folder_of(path)?;
            Ok((writer, file))
        };
        begin().inspect_err(|_| drop(std::fs::remove_file(path)))
    }

    /// Begins a journal on a disk, and returns once its start is durable.
    pub fn on(disk: Box<dyn Disk>, opening: Opening, key: SigningKey) -> Result<Arc<Self>, WriteError> {
        let Opening { session, time, name, origin, engine, settings, parent, folder: _ } = opening;
        let (parent, parent_frames) = parent.unzip();
        let signer = key.public().clone();
        let start = Start { version: FORMAT_VERSION, session, signer, time, name, origin, engine, settings, parent };
        let mut tail = Tail::default();
        tail.push_unchained(&MAGIC);
        tail.push_cbor(kind::START, &start)?;
        let disk = Mutex::new(disk);
        let tail = Mutex::new(tail);
        let recent = Mutex::default();
        let repeated = Mutex::default();
        let writer = Arc::new(Self { start, key, began: Instant::now(), disk, recent, repeated, tail });
        if let Some(frames) = parent_frames {
            // With the start frame safe, a verifier knows that the parent's checkpoints are not this session's commits.
            writer.flush(&mut **writer.disk.lock().unwrap(), true, |_| Ok(()))?;
            writer.tail.lock().unwrap().push_parent(&frames);
        }
        writer.commit()?;
        let weak = Arc::downgrade(&writer);
        std::thread::spawn(move || commit_in_background(&weak));
        Ok(writer)
    }

    /// The session's start frame.
    pub fn start(&self) -> &Start {
        &self.start
    }

    /// The journal's size in bytes, including what is not on the disk yet.
    pub fn size(&self) -> u64 {
        self.tail.lock().unwrap().size()
    }

    /// Stops the clock at `at` microseconds from the start, for records of things that happened at another time.
    pub fn set_clock(&self, at: u64) {
        self.tail.lock().unwrap().clock = Some(at);
    }

    /// Records a component and gives its id.
    pub fn declare(&self, declaration: Declaration) -> Result<u32, WriteError> {
        let Declaration { name, role, origin, digest, code, grants } = declaration;
        let code = self.store(if code.len() <= MAX_EMBEDDED { code } else { &[] }, Layout::Bulk)?;
        let grants = grants.map(|grants| serde_json::to_vec(grants).expect("grants are plain data"));
        let grants = self.store(&grants.unwrap_or_default(), Layout::Fine)?;
        self.append(|tail, _| {
            let id = tail.components + 1;
            if id > MAX_COMPONENTS {
                return Err(WriteError::Refused("more components"));
            }
            let name = text::shorten(name, 200).into();
            tail.push_record(Record::Component(Component { id, name, role, origin, digest, code, grants }))?;
            tail.components = id;
            Ok(id)
        })
    }

    /// Records one value that describes the session.
    pub fn context(&self, kind: ContextKind, value: &str) -> Result<(), WriteError> {
        let value = self.store(value.as_bytes(), Layout::Fine)?;
        self.append(|tail, _| {
            if tail.context >= MAX_CONTEXT {
                return Err(WriteError::Refused("more context records"));
            }
            tail.push_record(Record::Context(ContextItem { kind, value }))?;
            tail.context += 1;
            Ok(())
        })
    }

    /// Records an intent and gives its step number. It is durable only after [`Self::commit`].
    pub fn begin(&self, parent: Option<u64>, component: u32, call: &Call<impl AsRef<[u8]>>) -> Result<u64, WriteError> {
        self.begin_stored(parent, component, self.store_call(call)?, false)
    }

    /// Stores the bodies of a call, for [`Self::begin_stored`].
    pub fn store_call(&self, call: &Call<impl AsRef<[u8]>>) -> Result<Call<Body>, WriteError> {
        let store = if call.op == Op::Exchange { Self::store_repeated } else { Self::store };
        Ok(Call {
            op: call.op.clone(),
            target: store(self, call.target.as_ref(), Layout::Fine)?,
            detail: store(self, call.detail.as_ref(), Layout::of_detail(&call.op))?,
            data: self.store(call.data.as_ref(), Layout::of_request(&call.op))?,
        })
    }

    /// Records an intent whose bodies are in this journal already, and gives its step number.
    pub fn begin_stored(
        &self,
        parent: Option<u64>,
        component: u32,
        call: Call<Body>,
        inherited: bool,
    ) -> Result<u64, WriteError> {
        self.append(|tail, at| {
            let step = tail.steps + 1;
            if tail.open.len() >= MAX_OPEN_STEPS {
                return Err(WriteError::Refused("more unfinished steps"));
            }
            if !(1..=tail.components).contains(&component) || parent.is_some_and(|parent| !(1..step).contains(&parent))
            {
                return Err(WriteError::Refused("a step of an unknown component or parent"));
            }
            let layout = Layout::of_response(&call.op);
            tail.push_record(Record::Intent(Intent { step, parent, component, at, call, inherited }))?;
            tail.steps = step;
            tail.open.insert(step, layout);
            Ok(step)
        })
    }

    /// Records something that the host saw during an unfinished step.
    pub fn fact(&self, step: u64, kind: FactKind, value: &[u8]) -> Result<(), WriteError> {
        let store = if kind == FactKind::Address { Self::store_repeated } else { Self::store };
        self.fact_stored(Fact { step, kind, value: store(self, value, Layout::Fine)? })
    }

    fn fact_stored(&self, fact: Fact) -> Result<(), WriteError> {
        self.append(|tail, _| tail.layout_of(fact.step).and_then(|_| tail.push_record(Record::Fact(fact))))
    }

    /// Records the next bytes of an unfinished step's response.
    pub fn chunk(&self, step: u64, bytes: &[u8]) -> Result<(), WriteError> {
        let layout = self.tail.lock().unwrap().layout_of(step)?;
        self.chunk_stored(step, self.store(bytes, layout)?)
    }

    /// Records a chunk whose body is in this journal already.
    pub fn chunk_stored(&self, step: u64, data: Body) -> Result<(), WriteError> {
        self.append(|tail, at| {
            tail.layout_of(step).and_then(|_| tail.push_record(Record::Chunk(Chunk { step, at, data })))
        })
    }

    /// Records an outcome, and gives the body of its data.
    pub fn finish(&self, step: u64, answer: &Answer) -> Result<Body, WriteError> {
        let layout = self.tail.lock().unwrap().layout_of(step)?;
        let data = self.store(&answer.data, layout)?;
        let stored = Answer {
            status: answer.status,
            code: answer.code.clone(),
            numbers: answer.numbers.clone(),
            data,
            detail: self.store(&answer.detail, Layout::Fine)?,
            message: self.store(&answer.message, Layout::Fine)?,
            fuel: answer.fuel,
        };
        self.finish_stored(step, stored).map(|()| data)
    }

    /// Records an outcome whose bodies are in this journal already.
    pub fn finish_stored(&self, step: u64, answer: Answer<Body>) -> Result<(), WriteError> {
        self.append(|tail, at| {
            tail.layout_of(step)?;
            tail.push_record(Record::Outcome(Outcome { step, at, answer }))?;
            tail.open.remove(&step);
            Ok(())
        })
    }

    /// Signs everything recorded so far and waits until it is durable.
    pub fn commit(&self) -> Result<(), WriteError> {
        let mut disk = self.disk.lock().unwrap();
        {
            let tail = self.tail.lock().unwrap();
            if tail.is_signed() {
                return tail.failure.clone().map_or(Ok(()), Err);
            }
        }
        self.flush(&mut **disk, true, |tail| self.sign(tail, kind::CHECKPOINT))
    }

    /// Ends the journal, and gives the chain as the seal leaves it.
    pub fn seal(&self, reason: EndReason) -> Result<frame::Chain, WriteError> {
        let mut disk = self.disk.lock().unwrap();
        self.flush(&mut **disk, true, |tail| {
            tail.check_open()?;
            tail.push_record(Record::End(End { at: self.now(tail), reason }))?;
            tail.sealed = true;
            self.sign(tail, kind::CHECKPOINT)
        })?;
        // The seal has a sync of its own, so that no crash can leave damage in front of one.
        self.flush(&mut **disk, true, |tail| self.sign(tail, kind::SEAL))?;
        Ok(self.tail.lock().unwrap().chain)
    }

    fn now(&self, tail: &Tail) -> u64 {
        tail.clock.unwrap_or_else(|| self.began.elapsed().as_micros() as u64)
    }

    fn sign(&self, tail: &mut Tail, kind: u8) -> Result<(), WriteError> {
        tail.push_checkpoint(kind, self.start.session, &self.key);
        Ok(())
    }

    /// Stores a short text that is the same turn after turn, such as a model's URL, its headers or an address, only
    /// once. These are too short for copy frames, and would otherwise take more room than a short turn's text.
    fn store_repeated(&self, bytes: &[u8], layout: Layout) -> Result<Body, WriteError> {
        if RecentBodies::is_worth_sharing(bytes) {
            return self.store(bytes, layout);
        }
        let mut repeated = self.repeated.lock().unwrap();
        if let Some((_, body)) = repeated.iter().find(|(known, _)| known == bytes) {
            return Ok(*body);
        }
        let body = self.store(bytes, layout)?;
        repeated.truncate(MAX_REPEATED - 1);
        repeated.insert(0, (bytes.to_vec(), body));
        Ok(body)
    }

    fn store(&self, bytes: &[u8], layout: Layout) -> Result<Body, WriteError> {
        if bytes.is_empty() {
            return Ok(Body::default());
        }
        if bytes.len() as u64 > MAX_BODY {
            return Err(WriteError::Refused("a body of more than 1 GiB"));
        }
        if layout == Layout::Shared && RecentBodies::is_worth_sharing(bytes) {
            let mut recent = self.recent.lock().unwrap();
            let may_share = self.tail.lock().unwrap().may_grow_by(bytes.len() as u64);
            let mut plan = recent.plan(bytes, may_share);
            let body = self.append(|tail, _| Ok(tail.push_body(std::mem::take(&mut plan.frames))))?;
            recent.remember(bytes, plan, body);
            return Ok(body);
        }
        let frames = FrameQueue::of_body(bytes, layout);
        self.append(|tail, _| Ok(tail.push_body(frames)))
    }

    fn append<T>(&self, add: impl FnOnce(&mut Tail, u64) -> Result<T, WriteError>) -> Result<T, WriteError> {
        let mut tail = self.tail.lock().unwrap();
        tail.check_open()?;
        let at = self.now(&tail);
        let added = add(&mut tail, at)?;
        tail.chain_excess();
        let is_full = tail.buffer.len() >= FLUSH_AT;
        drop(tail);
        if is_full {
            self.flush(&mut **self.disk.lock().unwrap(), false, |_| Ok(()))?;
        }
        Ok(added)
    }

    fn flush(
        &self,
        disk: &mut dyn Disk,
        sync: bool,
        last: impl FnOnce(&mut Tail) -> Result<(), WriteError>,
    ) -> Result<(), WriteError> {
        let bytes = {
            let mut tail = self.tail.lock().unwrap();
            tail.failure.clone().map_or(Ok(()), Err)?;
            last(&mut tail)?;
            if sync {
                tail.chain_all();
            }
            std::mem::take(&mut tail.buffer)
        };
        let written = disk.append(&bytes).and_then(|()| if sync { disk.sync() } else { Ok(()) });
        written.map_err(|error| self.tail.lock().unwrap().failure.insert(WriteError::Disk(error.into())).clone())
    }
}

fn commit_in_background(writer: &Weak<Writer>) {
    let mut last_signed = 0;
    loop {
        std::thread::sleep(COMMIT_INTERVAL);
        let Some(writer) = writer.upgrade() else { return };
        let signed = || writer.tail.lock().unwrap().signed;
        // A failure is kept, and reaches whoever records next.
        if signed() == last_signed && writer.commit().is_err() {
            return;
        }
        last_signed = signed();
    }
}
