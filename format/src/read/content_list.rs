//! Reads the list of file contents in a journal's trailer.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use super::error::ReadError;
use super::journal::Journal;
use crate::content_list::ListEntry;
use crate::frame::{self, HEADER_LEN, kind};
use crate::os;
use crate::vocabulary::Digest;

/// The file contents that a journal lists. The file may have changed since it was verified, so whoever reads a content
/// checks it against its id.
pub struct ContentList {
    file: File,
    /// For each frame, its payload's range in the list and its payload's offset in the file.
    frames: Vec<(Range<u64>, u64)>,
    ids: Vec<Digest>,
    carried: HashMap<Digest, CarriedContent>,
}

/// A content whose bytes are in the journal.
#[derive(Clone, Copy)]
pub struct CarriedContent {
    /// The salt of its id.
    pub salt: Digest,
    /// Its size in bytes.
    pub size: u64,
    position: u64,
}

impl Journal {
    /// Indexes the trailer's list of contents, which is empty if there is none. The journal must be loaded.
    pub fn content_list(&self) -> Result<ContentList, ReadError> {
        let Range { start: mut offset, end } = self.findings.read().unwrap().content_list.clone();
        let mut list =
            ContentList { file: self.file.try_clone()?, frames: Vec::new(), ids: Vec::new(), carried: HashMap::new() };
        let mut length = 0;
        while offset < end {
            let mut header = [0; HEADER_LEN];
            os::read_exact_at(&self.file, &mut header, offset)?;
            let Some((kind::CONTENTS, size)) = frame::parse_header(&header) else { return Err(ReadError::Changed) };
            list.frames.push((length..length + size as u64, offset + HEADER_LEN as u64));
            length += size as u64;
            offset += (HEADER_LEN + size) as u64;
        }
        let mut position = 0;
        while position < length {
            let mut bytes = Vec::with_capacity(ListEntry::MAX_LEN);
            ListReader { list: &list, position }.take(ListEntry::MAX_LEN as u64).read_to_end(&mut bytes)?;
            let entry = ListEntry::decode(&bytes)
                .ok_or_else(|| ReadError::Malformed("its list of file contents cannot be read".into()))?;
            position += entry.encode().len() as u64;
            list.ids.push(entry.id());
            if let ListEntry::Carried { id, salt, size } = entry {
                list.carried.insert(id, CarriedContent { salt, size, position });
                position = position.saturating_add(size);
            }
        }
        Ok(list)
    }

    /// The ids of the file contents that notes have erased, in this session or one that it forked from.
    pub fn erased_contents(&self) -> Arc<HashSet<Digest>> {
        self.findings.read().unwrap().erased_contents.clone()
    }
}

impl ContentList {
    /// Every id, carried or not, in the order of the running hash.
    pub fn ids(&self) -> &[Digest] {
        &self.ids
    }

    /// The content with this id, if the journal has its bytes.
    pub fn carried(&self, id: &Digest) -> Option<CarriedContent> {
        self.carried.get(id).copied()
    }

    /// Streams a content's bytes.
    pub fn read(&self, content: CarriedContent) -> impl Read {
        ListReader { list: self, position: content.position }.take(content.size)
    }
}

/// Reads the payloads as one text.
struct ListReader<'a> {
    list: &'a ContentList,
    position: u64,
}

impl Read for ListReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let frames = &self.list.frames;
        let Some((range, offset)) = frames.get(frames.partition_point(|(range, _)| range.end <= self.position)) else {
            return Ok(0);
        };
        let length = buffer.len().min((range.end - self.position) as usize);
        os::read_exact_at(&self.list.file, &mut buffer[..length], offset + self.position - range.start)?;
        self.position += length as u64;
        Ok(length)
    }
}
