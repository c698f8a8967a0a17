//! The one writer of a journal. It is shared between threads; whoever commits, commits for all.

mod sharing;
mod tail;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use self::sharing::Recent;
use self::tail::{Layout, Prepared, Tail};
use crate::frame::{MAGIC, MAX_BODY, MAX_COMPONENTS, MAX_OPEN_STEPS, kind};
use crate::*;

/// Larger components are named by digest only.
pub const MAX_EMBEDDED: usize = 1 << 20;
/// What nobody commits is committed in the background after about this long.
const COMMIT_INTERVAL: Duration = Duration::from_millis(100);
const MAX_LABELS: usize = 16;
const SPILL_AT: usize = 1 << 20;

/// Bytes written before a `sync` that returned survive a crash. Later ones may be lost, torn or reordered.
pub trait Disk: Send {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;
}

impl Disk for File {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum WriteError {
    /// Final: after a failed write or sync nobody knows what is on the disk.
    #[error("the journal cannot be written: {0}")]
    Disk(Arc<io::Error>),
    #[error("the journal is sealed")]
    Sealed,
    #[error("the journal cannot hold {0}")]
    Refused(&'static str),
}

#[derive(Clone, Debug)]
pub struct Opening {
    pub session: SessionId,
    /// Microseconds since the Unix epoch.
    pub time: i64,
    pub name: String,
    pub origin: Origin,
    pub engine: String,
    pub settings: BTreeMap<String, String>,
    /// For a fork: the parent, and its frames as [`Journal::signed_prefix`] gives them.
    pub parent: Option<(Parent, Vec<u8>)>,
}

impl Opening {
    pub fn new(name: &str, origin: Origin) -> Self {
        Self {
            session: Hex(os::random()),
            time: jiff::Timestamp::now().as_microsecond(),
            name: text::shorten(name, 200).into(),
            origin,
            engine: String::new(),
            settings: BTreeMap::from([("verbatim".into(), env!("CARGO_PKG_VERSION").into())]),
            parent: None,
        }
    }
}

pub struct Declaration<'a> {
    pub name: &'a str,
    pub role: Role,
    pub origin: Origin,
    pub digest: Option<Digest>,
    /// Embedded if it is small enough.
    pub code: &'a [u8],
    pub grants: Option<&'a Grants>,
}

impl<'a> Declaration<'a> {
    /// A party with no code and no grants.
    pub fn outside(name: &'a str, role: Role, origin: Origin) -> Self {
        Self { name, role, origin, digest: None, code: &[], grants: None }
    }
}

pub struct Writer {
    start: Start,
    key: SigningKey,
    began: Instant,
    /// Locked before `tail`, and held across a sync, so that nothing follows a checkpoint until it is durable.
    disk: Mutex<Box<dyn Disk>>,
    /// Locked before `tail`.
    recent: Mutex<Recent>,
    /// Locked before `recent`. Newest first.
    labels: Mutex<Vec<(Vec<u8>, Body)>>,
    tail: Mutex<Tail>,
}

impl Writer {
    /// Creates an owner-only file, never over an existing one, and locks it while the writer lives.
    pub fn create(path: &Path, opening: Opening, key: SigningKey) -> io::Result<Arc<Self>> {
        let file = os::create_private_file(path)?;
        // The file is new, so only a reader that asks whether it is live can hold the lock, and not for long.
        file.lock()?;
        let writer = Self::on(Box::new(file), opening, key).map_err(io::Error::other)?;
        os::sync_folder_of(path)?;
        Ok(writer)
    }

    pub fn on(disk: Box<dyn Disk>, opening: Opening, key: SigningKey) -> Result<Arc<Self>, WriteError> {
        let Opening { session, time, name, origin, engine, settings, parent } = opening;
        let (parent, parent_frames) = parent.unzip();
        let signer = key.public().clone();
        let start = Start { version: FORMAT_VERSION, session, signer, time, name, origin, engine, settings, parent };
        let mut tail = Tail::default();
        tail.push_unchained(&MAGIC);
        tail.push_cbor(kind::START, &start)?;
        let (disk, tail) = (Mutex::new(disk), Mutex::new(tail));
        let (recent, labels) = Default::default();
        let writer = Arc::new(Self { start, key, began: Instant::now(), disk, recent, labels, tail });
        if let Some(frames) = parent_frames {
            // With the start frame safe, a verifier knows that the parent's checkpoints are not this session's commits.
            writer.drain(&mut **writer.disk.lock().unwrap(), true, |_| Ok(()))?;
            writer.tail.lock().unwrap().push_parent(&frames);
        }
        writer.commit()?;
        let weak = Arc::downgrade(&writer);
        std::thread::spawn(move || commit_in_background(&weak));
        Ok(writer)
    }

    pub fn start(&self) -> &Start {
        &self.start
    }

    /// Bytes so far, on disk or not.
    pub fn size(&self) -> u64 {
        self.tail.lock().unwrap().size
    }

    /// Stops the clock at `at` microseconds from the start, for records of things that happened at another time.
    pub fn set_clock(&self, at: u64) {
        self.tail.lock().unwrap().clock = Some(at);
    }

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

    /// Records an intent and gives its step number. It is durable only after [`Self::commit`].
    pub fn begin(&self, parent: Option<u64>, component: u32, call: &Call<impl AsRef<[u8]>>) -> Result<u64, WriteError> {
        let store = if call.op == Op::Exchange { Self::store_label } else { Self::store };
        let call = Call {
            op: call.op.clone(),
            target: store(self, call.target.as_ref(), Layout::Fine)?,
            detail: store(self, call.detail.as_ref(), Layout::of_detail(&call.op))?,
            data: self.store(call.data.as_ref(), Layout::of_request(&call.op))?,
        };
        self.begin_stored(parent, component, call, false)
    }

    /// For a call whose bodies are in this journal already.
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

    pub fn fact(&self, step: u64, kind: FactKind, value: &[u8]) -> Result<(), WriteError> {
        let store = if kind == FactKind::Address { Self::store_label } else { Self::store };
        self.fact_stored(Fact { step, kind, value: store(self, value, Layout::Fine)? })
    }

    pub fn fact_stored(&self, fact: Fact) -> Result<(), WriteError> {
        self.append(|tail, _| tail.layout_of(fact.step).and_then(|_| tail.push_record(Record::Fact(fact))))
    }

    pub fn chunk(&self, step: u64, bytes: &[u8]) -> Result<(), WriteError> {
        let layout = self.tail.lock().unwrap().layout_of(step)?;
        self.chunk_stored(step, self.store(bytes, layout)?)
    }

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
        self.drain(&mut **disk, true, |tail| self.sign(tail, kind::CHECKPOINT))
    }

    /// Ends the journal, and gives the chain as the seal leaves it.
    pub fn seal(&self, reason: EndReason) -> Result<frame::Chain, WriteError> {
        let mut disk = self.disk.lock().unwrap();
        self.drain(&mut **disk, true, |tail| {
            tail.check_open()?;
            tail.push_record(Record::End(End { at: self.now(tail), reason }))?;
            tail.sealed = true;
            self.sign(tail, kind::CHECKPOINT)
        })?;
        // The seal has a sync of its own, so that no crash can leave damage in front of one.
        self.drain(&mut **disk, true, |tail| self.sign(tail, kind::SEAL))?;
        Ok(self.tail.lock().unwrap().chain)
    }

    fn now(&self, tail: &Tail) -> u64 {
        tail.clock.unwrap_or_else(|| self.began.elapsed().as_micros() as u64)
    }

    fn sign(&self, tail: &mut Tail, kind: u8) -> Result<(), WriteError> {
        tail.push_checkpoint(kind, self.start.session, &self.key);
        Ok(())
    }

    /// For a model's URL, its headers and an address, which are the same turn after turn. Too short to be copied,
    /// they would otherwise take more room than a short turn's text.
    fn store_label(&self, bytes: &[u8], layout: Layout) -> Result<Body, WriteError> {
        if Recent::is_worth_sharing(bytes) {
            return self.store(bytes, layout);
        }
        let mut labels = self.labels.lock().unwrap();
        if let Some((_, body)) = labels.iter().find(|(known, _)| known == bytes) {
            return Ok(*body);
        }
        let body = self.store(bytes, layout)?;
        labels.truncate(MAX_LABELS - 1);
        labels.insert(0, (bytes.to_vec(), body));
        Ok(body)
    }

    fn store(&self, bytes: &[u8], layout: Layout) -> Result<Body, WriteError> {
        if bytes.is_empty() {
            return Ok(Body::default());
        }
        if bytes.len() as u64 > MAX_BODY {
            return Err(WriteError::Refused("a body of more than 1 GiB"));
        }
        if layout == Layout::Shared && Recent::is_worth_sharing(bytes) {
            let mut recent = self.recent.lock().unwrap();
            let may_share = self.tail.lock().unwrap().may_grow_by(bytes.len() as u64);
            let plan = recent.plan(bytes, may_share);
            let body = self.append(|tail, _| Ok(tail.push_body(&plan.frames)))?;
            recent.remember(bytes, plan, body);
            return Ok(body);
        }
        let frames = Prepared::body(bytes, layout);
        self.append(|tail, _| Ok(tail.push_body(&frames)))
    }

    fn append<T>(&self, add: impl FnOnce(&mut Tail, u64) -> Result<T, WriteError>) -> Result<T, WriteError> {
        let mut tail = self.tail.lock().unwrap();
        tail.check_open()?;
        let at = self.now(&tail);
        let added = add(&mut tail, at)?;
        let is_full = tail.buffer.len() >= SPILL_AT;
        drop(tail);
        if is_full {
            self.drain(&mut **self.disk.lock().unwrap(), false, |_| Ok(()))?;
        }
        Ok(added)
    }

    fn drain(
        &self,
        disk: &mut dyn Disk,
        sync: bool,
        last: impl FnOnce(&mut Tail) -> Result<(), WriteError>,
    ) -> Result<(), WriteError> {
        let bytes = {
            let mut tail = self.tail.lock().unwrap();
            tail.failure.clone().map_or(Ok(()), Err)?;
            last(&mut tail)?;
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
