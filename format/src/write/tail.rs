//! The end of a journal in memory: the chain so far, and the frames that are not on disk yet.

use std::collections::HashMap;

use super::error::WriteError;
use super::layout::Layout;
use super::queue::{EncodedGroup, FrameQueue};
use crate::cbor;
use crate::frame::{Chain, ChainCheckpoint, Frame, MAX_BODY, MAX_PAYLOAD, MAX_START, kind, max_named, max_run};
use crate::key::SigningKey;
use crate::vocabulary::{Body, Record, SessionId};

#[derive(Default)]
pub(super) struct Tail {
    /// The frames that follow `buffer`. They are not yet in `size` or `chain`.
    queue: FrameQueue,
    pub buffer: Vec<u8>,
    size: u64,
    pub chain: Chain,
    /// The `count` of the last checkpoint.
    pub signed: u64,
    run: u64,
    /// The spans of all the bodies that records have named.
    named: u64,
    /// The frames in the whole file, including a parent's.
    frames: u64,
    pub components: u32,
    pub context: usize,
    pub steps: u64,
    pub open: HashMap<u64, Layout>,
    pub clock: Option<u64>,
    pub sealed: bool,
    pub failure: Option<WriteError>,
}

impl Tail {
    pub fn check_open(&self) -> Result<(), WriteError> {
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None if self.sealed => Err(WriteError::Sealed),
            None => Ok(()),
        }
    }

    pub fn is_signed(&self) -> bool {
        self.queue.is_empty() && self.signed > 0 && self.chain.count == self.signed + 1
    }

    pub fn layout_of(&self, step: u64) -> Result<Layout, WriteError> {
        self.check_open()?;
        self.open.get(&step).copied().ok_or(WriteError::Refused("more about a finished step"))
    }

    /// Whether the run may grow by this much through copies alone.
    pub fn may_grow_by(&self, span: u64) -> bool {
        self.run + span <= max_run(self.frames)
    }

    pub fn size(&mut self) -> u64 {
        self.chain_all();
        self.size
    }

    /// Moves every queued frame to the buffer.
    pub fn chain_all(&mut self) {
        while let Some(group) = self.queue.pop() {
            self.chain_group(&group);
        }
    }

    /// Moves frames to the buffer until the queue is within its bound.
    pub fn chain_excess(&mut self) {
        while let Some(group) = self.queue.pop_excess() {
            self.chain_group(&group);
        }
    }

    fn chain_group(&mut self, group: &EncodedGroup) {
        self.push_bytes(&group.bytes);
        group.leaves.iter().for_each(|leaf| self.chain.push(leaf));
    }

    fn push_bytes(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
        self.size += bytes.len() as u64;
    }

    pub fn push_unchained(&mut self, bytes: &[u8]) {
        self.chain_all();
        self.push_bytes(bytes);
    }

    pub fn push_parent(&mut self, frames: &[u8]) {
        for leaf in Frame::split(frames).filter_map(|frame| frame.leaf()) {
            self.run += u64::from(leaf.span);
            self.frames += 1;
        }
        self.push_unchained(frames);
    }

    fn push_payload(&mut self, kind: u8, payload: &[u8]) {
        self.queue.push_payload(kind, payload);
        self.frames += 1;
    }

    pub fn push_body(&mut self, frames: FrameQueue) -> Body {
        let body = Body { start: self.run, span: frames.span };
        self.run += frames.span;
        self.frames += frames.count;
        self.queue.append(frames);
        body
    }

    pub fn push_cbor(&mut self, kind: u8, value: &impl serde::Serialize) -> Result<(), WriteError> {
        let mut payload = Vec::with_capacity(128);
        value.serialize(&mut minicbor_serde::Serializer::new(&mut payload)).expect("records are plain data");
        if kind == kind::START && payload.len() > MAX_START {
            return Err(WriteError::Refused("settings of more than 64 KiB"));
        }
        if payload.len() > MAX_PAYLOAD {
            return Err(WriteError::Refused("a record of more than 2 MiB"));
        }
        if payload.len() > cbor::MAX_ITEMS && cbor::decode::<serde::de::IgnoredAny>(&payload).is_none() {
            return Err(WriteError::Refused("a list of more than 65,536 items"));
        }
        self.push_payload(kind, &payload);
        Ok(())
    }

    pub fn push_record(&mut self, record: Record) -> Result<(), WriteError> {
        let bodies = record.bodies();
        if bodies.iter().any(|body| body.end() > self.run || body.span > MAX_BODY) {
            return Err(WriteError::Refused("a body from another journal"));
        }
        let named = self.named + bodies.iter().map(|body| body.span).sum::<u64>();
        if named > max_named(self.frames) {
            return Err(WriteError::Refused("so many repeats of its bodies"));
        }
        self.push_cbor(kind::RECORD, &record)?;
        self.named = named;
        Ok(())
    }

    pub fn push_checkpoint(&mut self, kind: u8, session: SessionId, key: &SigningKey) {
        self.chain_all();
        let mut checkpoint =
            ChainCheckpoint { session, count: self.chain.count, previous: self.signed, signature: [0; 64] };
        checkpoint.signature = key.sign(&checkpoint.message(kind, &self.chain.head));
        self.signed = self.chain.count;
        self.push_payload(kind, &checkpoint.encode());
    }
}
