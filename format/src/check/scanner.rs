//! Feeds a file to the checker a batch at a time, and can go on when the file has grown.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use super::block::Block;
use super::checker::{Checker, ParsedFrame};
use super::report::{Findings, Place, ProblemKind};
use crate::frame::{
    ChainCheckpoint, Frame, HEADER_LEN, MAGIC, MAX_ATTACHMENT, MAX_PAYLOAD, header, kind, parse_header,
};
use crate::vocabulary::{Digest, Hex};

const BATCH_BYTES: usize = 1 << 20;

/// Consecutive frames that the checker has taken.
pub(crate) struct Batch<'a> {
    pub place: Place,
    pub frames: Vec<ParsedFrame<'a>>,
}

/// Whether a frame is left out of batches, since it is large and few readers need it.
fn is_unindexed(frame: &Frame) -> bool {
    frame.kind == kind::ATTACHMENT || (frame.kind == kind::CONTENTS && frame.payload.len() <= MAX_PAYLOAD)
}

pub(crate) struct Scanner<R = File> {
    file: R,
    checker: Checker,
    /// The frames from the checker's place on. One block is kept ahead, so that other cores always have work.
    blocks: VecDeque<Block>,
    /// The file after those blocks, as far as it has been read.
    buffer: Vec<u8>,
    /// Memory for the next buffer.
    spare: Vec<u8>,
    is_at_end: bool,
    /// The bytes past the last good frame hold a later commit, so a crash cannot explain the damage.
    has_later_commit: bool,
}

impl Scanner {
    pub fn open(path: &Path) -> io::Result<Self> {
        // This is checked first, since opening a pipe would wait for its writer.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        File::open(path).map(Self::on)
    }

    pub fn file(&self) -> &File {
        &self.file
    }
}

impl<R: Read + Seek> Scanner<R> {
    pub fn on(file: R) -> Self {
        Self {
            file,
            checker: Checker::default(),
            blocks: VecDeque::new(),
            buffer: Vec::new(),
            spare: Vec::new(),
            is_at_end: false,
            has_later_commit: false,
        }
    }

    pub fn position(&self) -> u64 {
        self.checker.place.offset
    }

    /// Checks one more batch, and gives it to `take`. False once there is nothing more for now.
    pub fn advance(&mut self, take: impl FnOnce(Batch)) -> io::Result<bool> {
        self.check_batch(Some(take))
    }

    /// The same, for a caller that wants only the findings.
    pub fn pass_batch(&mut self) -> io::Result<bool> {
        self.check_batch(None::<fn(Batch)>)
    }

    fn check_batch(&mut self, take: Option<impl FnOnce(Batch)>) -> io::Result<bool> {
        if self.checker.has_stopped {
            return Ok(false);
        }
        let before = self.position();
        let read = self.read_blocks()?;
        if let Some(block) = self.blocks.pop_front() {
            self.take_block(block, take);
        }
        if self.position() > 0 && self.blocks.is_empty() {
            self.take_unindexed();
            self.take_irregular_frame()?;
        }
        self.checker.check_signatures();
        self.is_at_end = self.checker.has_stopped || (read == 0 && self.position() == before);
        if self.is_at_end {
            self.blocks.clear();
            self.has_later_commit = self.find_later_commit()?;
        }
        Ok(!self.is_at_end)
    }

    /// Reads the next block, and one more if that is large. Gives the number of bytes that were read.
    fn read_blocks(&mut self) -> io::Result<usize> {
        let is_ordinary = |frame: &Frame| !is_unindexed(frame) && frame.payload.len() <= MAX_PAYLOAD;
        let mut read = 0;
        while self.blocks.len() < 2 && self.blocks.iter().all(|block| block.is_parallel) {
            let held = self.blocks.iter().map(Block::size).sum::<usize>() + self.buffer.len();
            let wanted = self.wanted().saturating_sub(self.buffer.len());
            self.buffer.reserve_exact(wanted);
            self.file.seek(SeekFrom::Start(self.position() + held as u64))?;
            read += (&mut self.file).take(wanted as u64).read_to_end(&mut self.buffer)?;
            if self.position() == 0 {
                self.take_magic();
            }
            let block = (self.position() > 0).then(|| Block::cut(&mut self.buffer, &mut self.spare, is_ordinary));
            let Some(block) = block.flatten() else { break };
            self.blocks.push_back(block);
        }
        Ok(read)
    }

    fn next_header(&self) -> Option<Option<(u8, usize)>> {
        self.buffer.first_chunk().map(parse_header)
    }

    fn wanted(&self) -> usize {
        let next = self.next_header().flatten().map_or(0, |(_, length)| HEADER_LEN + length.min(MAX_PAYLOAD));
        next.max(BATCH_BYTES)
    }

    fn take_magic(&mut self) {
        if self.buffer.starts_with(&MAGIC) {
            self.buffer.drain(..MAGIC.len());
            self.checker.skip_magic();
        } else if !MAGIC.starts_with(&self.buffer) {
            let is_torn = self.buffer.iter().zip(MAGIC).all(|(found, expected)| *found == 0 || *found == expected);
            let cause = "it does not begin as a Verbatim journal does; it may be another kind of file, a Git LFS \
                         pointer, or a journal whose line ends were converted";
            self.checker.stop(ProblemKind::Magic, cause);
            if !is_torn {
                self.checker.mark_broken();
            }
        }
    }

    fn take_block(&mut self, mut block: Block, take: Option<impl FnOnce(Batch)>) {
        let place = self.checker.place;
        let is_kept = take.is_some();
        let mut frames = Vec::with_capacity(if is_kept { block.count } else { 0 });
        block.for_each_frame(|parsed| {
            if !self.checker.has_stopped {
                self.checker.push(parsed);
            }
            if is_kept {
                frames.push(ParsedFrame { record: parsed.record.take(), ..*parsed });
            }
        });
        frames.truncate((self.checker.place.frame - place.frame) as usize);
        match take {
            Some(take) => take(Batch { place, frames }),
            None => drop(frames),
        }
        self.spare = block.into_spare();
    }

    /// Takes the attachments and file contents that are wholly in the buffer, so that a small one does not cost a batch.
    fn take_unindexed(&mut self) {
        let before = self.position();
        for frame in Frame::split(&self.buffer).take_while(is_unindexed) {
            match frame.kind {
                _ if self.checker.has_stopped => break,
                kind::CONTENTS => self.checker.push_contents(frame.payload),
                _ => self.checker.push_attachment(Digest::of(frame.payload), frame.payload.len() as u64),
            }
        }
        self.buffer.drain(..(self.position() - before) as usize);
    }

    /// Deals with whatever ended the batch, unless that was only the end of the buffer.
    fn take_irregular_frame(&mut self) -> io::Result<()> {
        match self.next_header().filter(|_| !self.checker.has_stopped) {
            Some(None) => self.checker.stop(ProblemKind::Header, "a frame's header fails its check"),
            Some(Some((kind::ATTACHMENT, length))) if length <= MAX_ATTACHMENT => {
                let mut hasher = blake3::Hasher::new();
                self.file.seek(SeekFrom::Start(self.position() + HEADER_LEN as u64))?;
                if hasher.update_reader((&mut self.file).take(length as u64))?.count() == length as u64 {
                    self.checker.push_attachment(Hex(hasher.finalize().into()), length as u64);
                    self.buffer.clear();
                } else {
                    self.checker.stop(ProblemKind::Cut, "an attached component is cut short");
                }
            }
            Some(Some((_, length))) if length > MAX_PAYLOAD => {
                self.checker.stop(ProblemKind::Size, format!("a frame of {length} bytes is past the limit"));
            }
            _ => (),
        }
        Ok(())
    }

    /// A crash can spoil only the last commit. So damage is no accident if the rest of the file holds a seal, a
    /// checkpoint with anything after it, or a checkpoint that names an earlier one which could not be proven.
    fn find_later_commit(&mut self) -> io::Result<bool> {
        const SIZE: usize = HEADER_LEN + ChainCheckpoint::LEN;
        let session = self.checker.session_id();
        let proven_count = self.checker.proven_count;
        let shows_commit = |bytes: &[u8]| {
            [kind::CHECKPOINT, kind::SEAL].into_iter().any(|kind| {
                memchr::memmem::find_iter(bytes, &header(kind, ChainCheckpoint::LEN)).any(|at| {
                    let found = bytes.get(at + HEADER_LEN..at + SIZE).and_then(ChainCheckpoint::decode);
                    let found = found.filter(|found| session.is_none_or(|session| session == found.session));
                    // A body can hold a copy of this very journal, but only of commits that are proven already.
                    found.filter(|found| found.count > proven_count).is_some_and(|found| {
                        kind == kind::SEAL || bytes.len() > at + SIZE || found.previous > proven_count
                    })
                })
            })
        };
        if !self.checker.has_stopped {
            // The file may be growing, so only the cut frame that was read is evidence.
            return Ok(shows_commit(&self.buffer));
        }
        self.file.seek(SeekFrom::Start(self.position()))?;
        let mut window = Vec::new();
        while (&mut self.file).take(BATCH_BYTES as u64).read_to_end(&mut window)? > 0 {
            if shows_commit(&window) {
                return Ok(true);
            }
            window.drain(..window.len().saturating_sub(SIZE));
        }
        Ok(false)
    }

    /// Until the end of the file has been reached, a journal is at best unsealed.
    pub fn findings(&self) -> Findings {
        let mut findings = self.checker.findings();
        if !self.is_at_end {
            findings.head = None;
            return findings;
        }
        if !self.buffer.is_empty() && !self.checker.has_stopped {
            let in_trailer = self.checker.is_in_trailer();
            let cause = if in_trailer {
                "there are stray bytes after the end of the chain"
            } else {
                "the last frame is cut short"
            };
            findings.problem.get_or_insert(ProblemKind::Cut.at(self.checker.place, cause));
            findings.is_broken |= in_trailer;
        }
        // Nothing is known of how another version commits.
        let is_other_version = findings.problem.as_ref().is_some_and(|first| first.kind == ProblemKind::Version);
        findings.is_broken |= self.has_later_commit && !is_other_version;
        // A fork that crashed while it copied its parent has not reached the parent's notes.
        let unexplained = self.checker.erased.unexplained().filter(|_| findings.proven.frame > 0);
        if let Some(problem) = unexplained.or_else(|| self.checker.contents_problem()) {
            findings.problem.get_or_insert(problem);
            findings.is_broken = true;
        }
        findings
    }
}
