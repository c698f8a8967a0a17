//! Buffers file writes. Guests flush every 4 KiB, and each write that reaches the line costs a disk sync.

use std::sync::Arc;

use verbatim_format::{Answer, Code, FileAction, Op};
use wasmtime::Result;

use super::files::{FileResult, OpenFile, outcome};
use super::io::CHUNK;
use super::{Ended, Guest};

pub(super) struct Unwritten {
    file: Arc<OpenFile>,
    offset: Option<u64>,
    bytes: Vec<u8>,
}

impl Unwritten {
    fn goes_on_at(&self, file: &OpenFile, offset: Option<u64>) -> bool {
        self.file.handle == file.handle
            && self.offset.map(|start| start.saturating_add(self.bytes.len() as u64)) == offset
    }
}

impl Guest {
    pub(super) fn write_file(&mut self, file: &Arc<OpenFile>, offset: Option<u64>, bytes: Vec<u8>) -> FileResult<()> {
        let most = CHUNK.min(self.limits.body) as usize;
        let fits = |held: &&mut Unwritten| held.goes_on_at(file, offset) && held.bytes.len() + bytes.len() <= most;
        if let Some(held) = self.unwritten.as_mut().filter(fits) {
            held.bytes.extend(bytes);
            return Ok(Ok(()));
        }
        self.write_out()?;
        if !file.mode.write || bytes.len() >= most {
            return Ok(outcome(self.send(file.call(FileAction::Write { offset }).data(bytes))?).map(drop));
        }
        self.unwritten = Some(Unwritten { file: file.clone(), offset, bytes });
        Ok(Ok(()))
    }

    /// Only what cannot depend on the buffered bytes may overtake them.
    pub(super) fn must_write_before(&self, op: &Op) -> bool {
        self.unwritten.as_ref().is_some_and(|held| match op {
            Op::Clock { .. } | Op::Random { .. } | Op::Print { .. } => false,
            Op::File { handle, action: FileAction::Read { .. } } => self.files.is_same_file(*handle, held.file.handle),
            _ => true,
        })
    }

    /// The component was told that the write went well and cannot be told otherwise now, so a failure ends it.
    pub(super) fn write_out(&mut self) -> Result<()> {
        let Some(Unwritten { file, offset, bytes }) = self.unwritten.take() else { return Ok(()) };
        let answer = self.send(file.call(FileAction::Write { offset }).data(bytes))?;
        if answer.is_ok() {
            return Ok(());
        }
        Err(Ended(Answer::error(Code::WriteFailed, format!("cannot write to {}: {}", file.path, answer.text()))).into())
    }

    pub(super) fn has_unwritten(&self, handle: u32) -> bool {
        self.unwritten.as_ref().is_some_and(|held| held.file.handle == handle)
    }
}
