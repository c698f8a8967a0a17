//! Where things are: about fifty bytes a step, and as many for each page of frames.

use std::io;

use super::pages::{PAGE_BYTES, PageEntry, PageHasher};
use crate::check::Batch;
use crate::vocabulary::{
    Chunk, Component, ContextItem, End, Fact, InAudit, InFork, InReplay, Kind, Meaning, Record, Status,
};

/// What the index knows of a step without reading the file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outline {
    /// The step's number.
    pub step: u64,
    /// The step that it is beneath.
    pub parent: Option<u64>,
    /// The id of the component that acts.
    pub component: u32,
    /// The step's family.
    pub kind: Kind,
    /// How it ended. It is None while there is no outcome.
    pub status: Option<Status>,
    /// Microseconds from the start of the session.
    pub began: u64,
    /// When it ended, on the same clock.
    pub ended: Option<u64>,
    /// Whether any step is beneath it.
    pub has_children: bool,
    /// A component was executed for this step.
    pub is_executed: bool,
    /// What replay does with the step.
    pub replay: InReplay,
    /// What a fork does with the step.
    pub fork: InFork,
    /// What the audit asks of the step.
    pub audit: InAudit,
    /// Listings fold the step away.
    pub is_routine: bool,
    /// Good signatures cover every record of this step. Whether their key is trusted is another matter.
    pub is_proven: bool,
}

impl Outline {
    /// Whether the call asks to change a file or a store.
    pub fn is_change(&self) -> bool {
        self.audit == InAudit::Change
    }
}

/// Microseconds in six bytes, which last for eight years. The records have the exact value of any later time.
#[derive(Clone, Copy, Default)]
struct PackedTime([u16; 3]);

impl PackedTime {
    fn new(at: u64) -> Self {
        Self([0, 16, 32].map(|shift| (at.min((1 << 48) - 1) >> shift) as u16))
    }

    fn get(self) -> u64 {
        self.0.iter().rfold(0, |at, part| at << 16 | u64::from(*part))
    }
}

/// Step numbers and positions in `later_records` count from 1, with 0 for none.
#[derive(Clone)]
struct IndexedStep {
    began: PackedTime,
    ended: PackedTime,
    intent_frame: u32,
    last_record: u32,
    parent: u32,
    last_child: u32,
    previous_sibling: u32,
    /// The component's id less one, so that the highest id fits.
    component: u16,
    meaning: Meaning,
    status: Option<Status>,
    is_executed: bool,
}

/// A fact, chunk or outcome.
#[derive(Clone)]
struct LaterRecord {
    frame: u32,
    previous: u32,
}

#[derive(Clone, Default)]
pub(super) struct Index {
    pub pages: Vec<PageEntry>,
    pub components: Vec<Component>,
    pub context: Vec<ContextItem>,
    pub end: Option<End>,
    steps: Vec<IndexedStep>,
    later_records: Vec<LaterRecord>,
    last_root: u32,
    pub run: u64,
}

impl Index {
    pub fn extend(&mut self, batch: Batch) -> io::Result<()> {
        let mut offset = batch.place.offset;
        let mut frame = batch.place.frame;
        if frame + batch.frames.len() as u64 > u32::MAX.into() {
            return Err(io::Error::other("it has more than 4 billion frames"));
        }
        let mut frames = batch.frames.into_iter().peekable();
        let mut hasher = PageHasher::default();
        while frames.peek().is_some() {
            let page_offset = offset;
            let first_frame = frame;
            let run_start = self.run;
            while let Some(parsed) = frames.next_if(|_| offset - page_offset < PAGE_BYTES as u64) {
                let leaf = parsed.leaf.expect("the checker takes only frames that have a leaf");
                hasher.push(parsed.frame, || Some(leaf));
                self.run += u64::from(leaf.span);
                if let Some(record) = parsed.record {
                    self.add(record, frame as u32);
                }
                offset += parsed.frame.size() as u64;
                frame += 1;
            }
            let length = (offset - page_offset) as usize;
            let digest = hasher.finish();
            self.pages.push(PageEntry { offset: page_offset, length, first_frame, run_start, digest });
        }
        Ok(())
    }

    /// An index of the same frames, to which the records of another session can be added.
    pub fn without_records(&self) -> Self {
        Self { pages: self.pages.clone(), run: self.run, ..Self::default() }
    }

    /// The rules have made sure that every step which a record names exists.
    pub fn add(&mut self, record: Record, frame: u32) {
        match record {
            Record::Component(component) => self.components.push(component),
            Record::Context(item) => self.context.push(item),
            Record::Intent(intent) => {
                let parent = intent.parent.unwrap_or(0) as u32;
                let last =
                    if parent == 0 { &mut self.last_root } else { &mut self.steps[parent as usize - 1].last_child };
                let previous_sibling = std::mem::replace(last, intent.step as u32);
                self.steps.push(IndexedStep {
                    began: PackedTime::new(intent.at),
                    ended: PackedTime::default(),
                    intent_frame: frame,
                    last_record: 0,
                    parent,
                    last_child: 0,
                    previous_sibling,
                    component: (intent.component - 1) as u16,
                    meaning: intent.call.op.meaning(),
                    status: None,
                    is_executed: false,
                });
            }
            Record::Fact(Fact { step, .. }) | Record::Chunk(Chunk { step, .. }) => {
                self.add_to(step, frame);
            }
            Record::Outcome(outcome) => {
                let entry = self.add_to(outcome.step, frame);
                entry.ended = PackedTime::new(outcome.at);
                entry.status = Some(outcome.answer.status);
                entry.is_executed = outcome.answer.fuel.is_some();
            }
            Record::End(end) => self.end = Some(end),
        }
    }

    fn add_to(&mut self, step: u64, frame: u32) -> &mut IndexedStep {
        let entry = &mut self.steps[step as usize - 1];
        self.later_records.push(LaterRecord { frame, previous: entry.last_record });
        entry.last_record = self.later_records.len() as u32;
        entry
    }

    fn entry(&self, step: u64) -> Option<&IndexedStep> {
        self.steps.get(usize::try_from(step).ok()?.checked_sub(1)?)
    }

    fn later_record(&self, position: u32) -> Option<&LaterRecord> {
        self.later_records.get((position as usize).checked_sub(1)?)
    }

    fn last_frame(&self, entry: &IndexedStep) -> u64 {
        self.later_record(entry.last_record).map_or(entry.intent_frame, |later_record| later_record.frame).into()
    }

    pub fn end(&self) -> u64 {
        self.pages.last().map_or(0, |page| page.offset + page.length as u64)
    }

    pub fn step_count(&self) -> u64 {
        self.steps.len() as u64
    }

    pub fn outline(&self, step: u64, proven_frames: u64) -> Option<Outline> {
        let entry = self.entry(step)?;
        Some(Outline {
            step,
            parent: (entry.parent > 0).then_some(entry.parent.into()),
            component: u32::from(entry.component) + 1,
            kind: entry.meaning.kind,
            status: entry.status,
            began: entry.began.get(),
            ended: entry.status.map(|_| entry.ended.get()),
            has_children: entry.last_child > 0,
            is_executed: entry.is_executed,
            replay: entry.meaning.replay,
            fork: entry.meaning.fork,
            audit: entry.meaning.audit,
            is_routine: entry.meaning.is_routine,
            is_proven: self.last_frame(entry) < proven_frames,
        })
    }

    pub fn children(&self, parent: Option<u64>) -> Vec<u64> {
        let last = parent.map_or(self.last_root, |parent| self.entry(parent).map_or(0, |entry| entry.last_child));
        let previous = |step: &u64| self.entry(*step).map(|entry| entry.previous_sibling.into());
        let mut children: Vec<_> =
            std::iter::successors(Some(last.into()), previous).filter(|step| *step > 0).collect();
        children.reverse();
        children
    }

    /// In order, the intent first.
    pub fn frames_of(&self, step: u64) -> Option<Vec<u64>> {
        let entry = self.entry(step)?;
        let later_records =
            std::iter::successors(self.later_record(entry.last_record), |last| self.later_record(last.previous));
        let mut frames: Vec<u64> = later_records.map(|later_record| later_record.frame.into()).collect();
        frames.push(entry.intent_frame.into());
        frames.reverse();
        Some(frames)
    }
}
