//! Reading a journal. It is checked as it is indexed, and bytes that are read again are checked again.

mod index;
mod pages;
mod run;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, RwLock};

use self::index::Index;
pub use self::index::Outline;
use self::pages::Cache;
pub use self::run::Extent;
use crate::check::{Findings, Scanner};
use crate::frame::{Chain, Frame, kind};
use crate::*;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the journal cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("the journal changed after it was checked")]
    Changed,
    #[error("it was erased")]
    Erased,
    #[error("the journal is malformed: {0}")]
    Malformed(String),
    #[error("the journal has no step {0}")]
    NoStep(u64),
}

/// Everything recorded about one step.
#[derive(Clone, Debug)]
pub struct Step {
    pub intent: Intent,
    pub facts: Vec<Fact>,
    pub chunks: Vec<Chunk>,
    pub outcome: Option<Outcome>,
}

impl Step {
    pub fn answer(&self) -> Option<&Answer<Body>> {
        self.outcome.as_ref().map(|outcome| &outcome.answer)
    }

    pub fn facts(&self, kind: FactKind) -> impl Iterator<Item = Body> {
        self.facts.iter().filter(move |fact| fact.kind == kind).map(|fact| fact.value)
    }
}

/// One thread may [`advance`](Self::advance) while others read what is indexed so far.
///
/// Steps past the last good signature can be read too: see [`Outline::is_proven`].
pub struct Journal {
    path: PathBuf,
    file: File,
    scanner: Mutex<Scanner>,
    findings: RwLock<Findings>,
    index: RwLock<Index>,
    cache: Mutex<Cache>,
}

impl Journal {
    /// Opens a journal with nothing checked or indexed yet.
    pub fn open(path: &Path) -> io::Result<Self> {
        let scanner = Scanner::open(path)?;
        Ok(Self {
            path: path.into(),
            file: scanner.file().try_clone()?,
            scanner: Mutex::new(scanner),
            findings: RwLock::default(),
            index: RwLock::default(),
            cache: Mutex::default(),
        })
    }

    /// Opens, checks and indexes all of a journal.
    pub fn load(path: &Path) -> io::Result<Self> {
        let journal = Self::open(path)?;
        while journal.advance()? {}
        Ok(journal)
    }

    /// Checks and indexes about a megabyte more. False when there is no more for now; the file may yet grow.
    pub fn advance(&self) -> io::Result<bool> {
        let mut scanner = self.scanner.lock().unwrap();
        let mut indexed = Ok(());
        let has_more = scanner.advance(|batch| indexed = self.index.write().unwrap().extend(batch))?;
        indexed?;
        *self.findings.write().unwrap() = scanner.findings();
        Ok(has_more)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Bytes indexed, and bytes in the file.
    pub fn progress(&self) -> (u64, u64) {
        let done = self.index.read().unwrap().end();
        (done, self.file.metadata().map_or(done, |metadata| metadata.len()))
    }

    /// Final only once [`Self::advance`] has returned false.
    pub fn report(&self, trust: &Trust) -> Report {
        self.findings.read().unwrap().report(trust)
    }

    pub fn start(&self) -> Option<Start> {
        self.findings.read().unwrap().start.clone()
    }

    pub fn end(&self) -> Option<End> {
        self.index.read().unwrap().end.clone()
    }

    pub fn components(&self) -> Vec<Component> {
        self.index.read().unwrap().components.clone()
    }

    pub fn component(&self, id: u32) -> Option<Component> {
        self.index.read().unwrap().components.get((id as usize).checked_sub(1)?).cloned()
    }

    /// Steps are numbered from 1 to this.
    pub fn step_count(&self) -> u64 {
        self.index.read().unwrap().step_count()
    }

    /// What the index knows of a step, without touching the file.
    pub fn outline(&self, step: u64) -> Option<Outline> {
        let proven = self.findings.read().unwrap().proven.frame;
        self.index.read().unwrap().outline(step, proven)
    }

    /// The steps directly beneath a step, or at the top, in order.
    pub fn children(&self, parent: Option<u64>) -> Vec<u64> {
        self.index.read().unwrap().children(parent)
    }

    pub fn step(&self, step: u64) -> Result<Step, ReadError> {
        let frames = self.index.read().unwrap().frames_of(step).ok_or(ReadError::NoStep(step))?;
        let Record::Intent(intent) = self.record_at(frames[0])? else { return Err(ReadError::Changed) };
        let mut found = Step { intent, facts: Vec::new(), chunks: Vec::new(), outcome: None };
        for frame in &frames[1..] {
            match self.record_at(*frame)? {
                Record::Fact(fact) => found.facts.push(fact),
                Record::Chunk(chunk) => found.chunks.push(chunk),
                Record::Outcome(outcome) => found.outcome = Some(outcome),
                _ => return Err(ReadError::Changed),
            }
        }
        Ok(found)
    }

    /// The frame numbers of a step's records, the intent first. They put the records of different steps in order.
    pub fn frames_of(&self, step: u64) -> Vec<u64> {
        self.index.read().unwrap().frames_of(step).unwrap_or_default()
    }

    fn record_at(&self, frame: u64) -> Result<Record, ReadError> {
        let page = self.page_with_frame(frame, &mut 0)?;
        cbor::decode(page.frame(frame)?.payload).ok_or(ReadError::Changed)
    }

    pub fn read_call(&self, call: &Call<Body>) -> Result<Call, ReadError> {
        let (target, detail, data) = (self.read(call.target)?, self.read(call.detail)?, self.read(call.data)?);
        Ok(Call { op: call.op.clone(), target, detail, data })
    }

    pub fn read_answer(&self, answer: &Answer<Body>) -> Result<Answer, ReadError> {
        Ok(Answer {
            status: answer.status,
            code: answer.code.clone(),
            numbers: answer.numbers.clone(),
            data: self.read(answer.data)?,
            detail: self.read(answer.detail)?,
            message: self.read(answer.message)?,
            fuel: answer.fuel,
        })
    }

    /// A step's chunks, joined.
    pub fn read_stream(&self, step: &Step) -> Result<Vec<u8>, ReadError> {
        if step.chunks.iter().map(|chunk| chunk.data.span).sum::<u64>() > frame::MAX_BODY {
            return Err(ReadError::Malformed("a stream is longer than 1 GiB".into()));
        }
        let mut bytes = Vec::new();
        for chunk in &step.chunks {
            bytes.extend(self.read(chunk.data)?);
        }
        Ok(bytes)
    }

    /// None for a party that is not confined.
    pub fn read_grants(&self, component: &Component) -> Result<Option<Grants>, ReadError> {
        if component.grants.is_empty() {
            return Ok(None);
        }
        let unreadable =
            |error| ReadError::Malformed(format!("the grants of {} are not understood: {error}", component.name));
        serde_json::from_slice(&self.read(component.grants)?).map(Some).map_err(unreadable)
    }

    /// Whether the trailer holds the component that has this digest.
    pub fn is_attached(&self, digest: &Digest) -> bool {
        self.findings.read().unwrap().attachments.contains_key(digest)
    }

    /// The component's code, checked against its digest, if it travels in the chain or the trailer.
    pub fn read_code(&self, component: &Component) -> Result<Option<Vec<u8>>, ReadError> {
        let attached =
            component.digest.and_then(|digest| self.findings.read().unwrap().attachments.get(&digest).cloned());
        let code = match attached {
            Some(range) => {
                let mut code = vec![0; (range.end - range.start) as usize];
                os::read_exact_at(&self.file, &mut code, range.start)?;
                code
            }
            None if component.code.is_empty() => return Ok(None),
            None => self.read(component.code)?,
        };
        if Some(Digest::of(&code)) != component.digest {
            return Err(ReadError::Malformed(format!("the code of {} does not match its digest", component.name)));
        }
        Ok(Some(code))
    }

    /// Every indexed frame but the attachments, with its number in the file.
    pub fn for_each_frame<E: From<ReadError>>(
        &self,
        mut visit: impl FnMut(u64, Frame) -> Result<(), E>,
    ) -> Result<(), E> {
        let pages = self.index.read().unwrap().pages.len();
        for number in 0..pages {
            let page: Arc<_> = self.page(number, &mut 0)?;
            page.frames().try_for_each(|(number, frame)| visit(number, frame))?;
        }
        Ok(())
    }

    /// The frames up to the first checkpoint that covers `frame`, and the notes for what is erased in them.
    pub fn signed_prefix(&self, frame: u64, step: u64) -> Result<(Parent, Vec<u8>), ReadError> {
        let findings = self.findings.read().unwrap().clone();
        let start = findings.start.filter(|_| findings.proven.frame > 0);
        let start = start.ok_or_else(|| ReadError::Malformed("nothing in it is signed".into()))?;
        if findings.ancestors.len() >= frame::MAX_FORK_DEPTH {
            return Err(ReadError::Malformed(format!(
                "forks cannot be nested more than {} deep",
                frame::MAX_FORK_DEPTH
            )));
        }
        let own_frames = start.parent.map_or(0, |parent| parent.frames) + 1;
        let needed = frame.min(findings.proven.frame - 1);
        let (mut bytes, mut frames, mut chain, mut is_done) = (Vec::new(), 0, Chain::default(), false);
        let mut unnamed = std::collections::HashSet::new();
        self.for_each_frame(|number, frame| {
            let leaf = frame.leaf().ok_or(ReadError::Changed)?;
            let note = (frame.kind == kind::NOTE).then(|| trailer::Note::open(frame.payload)).flatten();
            let named = note.map_or(0, |note| note.pieces.iter().filter(|piece| unnamed.remove(*piece)).count());
            if is_done && named == 0 {
                return Ok(());
            }
            frame.append_to(&mut bytes);
            frames += 1;
            if frame.kind == kind::ERASED {
                unnamed.insert(leaf.digest);
            }
            if !is_done && (number == 0 || number >= own_frames) {
                chain.push(&leaf);
                is_done = number >= needed && matches!(frame.kind, kind::CHECKPOINT | kind::SEAL);
            }
            Ok::<_, ReadError>(())
        })?;
        Ok((Parent { session: start.session, frames, head: chain.head, step }, bytes))
    }
}
