//! Checks a trailer's list of contents as its frames pass, in constant memory. No I/O.

use std::collections::HashSet;
use std::ops::Range;

use super::report::{Place, Problem, ProblemKind};
use crate::content_list::{ListEntry, NO_CONTENTS, content_id, running_hash};
use crate::frame::HEADER_LEN;
use crate::vocabulary::{Digest, Hex};

pub(super) struct ListChecker {
    first: Place,
    /// The offset after its last frame so far.
    end: u64,
    running_hash: Digest,
    /// The part of the next entry that has come.
    entry: Vec<u8>,
    content: Option<OpenContent>,
    failure: Option<String>,
}

/// A content whose bytes are passing.
struct OpenContent {
    id: Digest,
    salt: Digest,
    left: u64,
    hasher: blake3::Hasher,
}

impl ListChecker {
    pub fn new(first: Place) -> Self {
        Self { first, end: first.offset, running_hash: NO_CONTENTS, entry: Vec::new(), content: None, failure: None }
    }

    /// Where its frames lie in the file.
    pub fn range(&self) -> Range<u64> {
        self.first.offset..self.end
    }

    pub fn push(&mut self, offset: u64, payload: &[u8], erased: &HashSet<Digest>) {
        if offset != self.end || payload.is_empty() {
            self.failure.get_or_insert("a frame of file contents is empty, or lies apart from the others".into());
        }
        if self.failure.is_none() {
            self.end += (HEADER_LEN + payload.len()) as u64;
            self.failure = self.take(payload, erased).err();
        }
    }

    fn take(&mut self, mut bytes: &[u8], erased: &HashSet<Digest>) -> Result<(), String> {
        while !bytes.is_empty() {
            let taken = match &mut self.content {
                Some(content) => {
                    let taken = content.left.min(bytes.len() as u64);
                    content.hasher.update(&bytes[..taken as usize]);
                    content.left -= taken;
                    taken as usize
                }
                None => self.take_entry(bytes, erased)?,
            };
            bytes = &bytes[taken..];
            if let Some(OpenContent { id, salt, hasher, .. }) = self.content.take_if(|content| content.left == 0)
                && content_id(&salt, &Hex(hasher.finalize().into())) != id
            {
                return Err(format!("the file content {id} does not match its id"));
            }
        }
        Ok(())
    }

    fn take_entry(&mut self, bytes: &[u8], erased: &HashSet<Digest>) -> Result<usize, String> {
        let length = ListEntry::length(*self.entry.first().unwrap_or(&bytes[0]));
        let taken = bytes.len().min(length.ok_or("the list of file contents is malformed")? - self.entry.len());
        self.entry.extend_from_slice(&bytes[..taken]);
        let Some(entry) = ListEntry::decode(&self.entry) else { return Ok(taken) };
        self.entry.clear();
        self.running_hash = running_hash(&self.running_hash, &entry.id());
        if let ListEntry::Carried { id, salt, size } = entry {
            if erased.contains(&id) {
                return Err(format!("the file content {id} is carried, although a note says that it was erased"));
            }
            self.content = Some(OpenContent { id, salt, left: size, hasher: blake3::Hasher::new() });
        }
        Ok(taken)
    }

    /// What is wrong with the list once the file has ended, given the running hash of the session's last snapshot.
    pub fn problem(&self, signed: Option<Digest>) -> Option<Problem> {
        let cause = match &self.failure {
            Some(cause) => cause.as_str(),
            None if self.content.is_some() || !self.entry.is_empty() => "the list of file contents is cut short",
            None if signed != Some(self.running_hash) => "the file contents are not those that the snapshots name",
            None => return None,
        };
        Some(ProblemKind::Contents.at(self.first, cause))
    }
}
