//! Joins file writes until the component flushes them, since each write that reaches the handler costs a disk sync.
//!
//! However an instance ends, its buffer is written out, since the component was told that those bytes are accepted.

use std::sync::Arc;

use verbatim_format::{Answer, Code, FileAction, Op};
use wasmtime::Result;

use super::files::{FileResult, OpenFile, file_result};
use super::io::CHUNK;
use super::{Guest, InstanceEnded};
use crate::component::handler::Stop;

pub(super) struct WriteBuffer {
    file: Arc<OpenFile>,
    offset: Option<u64>,
    bytes: Vec<u8>,
    /// The component has flushed some of the bytes. They are still here only if a record that joined them is followed.
    is_flushed: bool,
}

impl WriteBuffer {
    fn continues_at(&self, file: &OpenFile, offset: Option<u64>) -> bool {
        self.file.handle == file.handle
            && self.offset.map(|start| start.saturating_add(self.bytes.len() as u64)) == offset
    }
}

impl Guest {
    pub(super) fn write_file(&mut self, file: &Arc<OpenFile>, offset: Option<u64>, bytes: Vec<u8>) -> FileResult<()> {
        if !bytes.is_empty() {
            self.flush_if_due()?;
        }
        let capacity = CHUNK.min(self.limits.body) as usize;
        let fits = |buffer: &&mut WriteBuffer| {
            buffer.continues_at(file, offset) && buffer.bytes.len() + bytes.len() <= capacity
        };
        if let Some(buffer) = self.write_buffer.as_mut().filter(fits) {
            buffer.bytes.extend(bytes);
            return Ok(Ok(()));
        }
        self.flush_writes()?;
        if !file.mode.write || bytes.len() >= capacity {
            return Ok(file_result(self.send(file.call(FileAction::Write { offset }).data(bytes))?).map(drop));
        }
        self.write_buffer = Some(WriteBuffer { file: file.clone(), offset, bytes, is_flushed: false });
        Ok(Ok(()))
    }

    /// Carries out the component's flush of a file. Nothing reaches a replacement's file before its sync, so its writes
    /// stay joined.
    pub(super) fn flush_file(&mut self, file: &OpenFile) -> Result<()> {
        if let Some(buffer) = self.write_buffer.as_mut().filter(|buffer| buffer.file.handle == file.handle) {
            buffer.is_flushed = !file.is_replacement;
        }
        self.flush_if_due()
    }

    /// Whether the buffer must be flushed before `op`. Only effects that cannot depend on its bytes may go first.
    pub(super) fn must_flush_before(&self, op: &Op) -> bool {
        self.write_buffer.as_ref().is_some_and(|buffer| match op {
            Op::Clock { .. } | Op::Random { .. } | Op::Print { .. } => false,
            Op::File { handle, action: FileAction::Read { .. } } => {
                self.files.is_same_file(*handle, buffer.file.handle)
            }
            _ => true,
        })
    }

    /// Writes the buffer out. The component may have been told that the write succeeded, so a failure ends it.
    pub(super) fn flush_writes(&mut self) -> Result<()> {
        let Some(buffer) = self.write_buffer.take() else { return Ok(()) };
        let file = buffer.file.clone();
        let sent = self.send(file.call(FileAction::Write { offset: buffer.offset }).data(&buffer.bytes[..]));
        // A write that is refused at a limit has not begun, so it is kept for `flush_last_write`.
        if sent.as_ref().is_err_and(|error| error.is::<Stop>()) {
            self.write_buffer = Some(buffer);
        }
        let answer = sent?;
        if answer.is_ok() {
            return Ok(());
        }
        Err(InstanceEnded(Answer::error(
            Code::WriteFailed,
            format!("cannot write to {}: {}", file.path, answer.text()),
        ))
        .into())
    }

    /// Writes the buffer out if the handler says that this is the point to do so.
    pub(super) fn flush_if_due(&mut self) -> Result<()> {
        let Some(size) = self.buffered_size() else { return Ok(()) };
        let is_flushed = self.write_buffer.as_ref().is_some_and(|buffer| buffer.is_flushed);
        if self.handler.is_write_due(size, is_flushed) { self.flush_writes() } else { Ok(()) }
    }

    /// Writes out the buffer of an instance that has been stopped. Says what went wrong, if the write failed.
    pub(super) fn flush_last_write(&mut self) -> Option<String> {
        let size = self.buffered_size()?;
        if self.handler_error.is_some() || !self.handler.admit_last_write(size) {
            return None;
        }
        let error = self.flush_writes().err()?;
        Some(self.failure_answer(error).text().into_owned())
    }

    fn buffered_size(&self) -> Option<u64> {
        self.write_buffer.as_ref().map(|buffer| buffer.bytes.len() as u64).filter(|size| *size > 0)
    }

    pub(super) fn has_buffered_writes(&self, handle: u32) -> bool {
        self.write_buffer.as_ref().is_some_and(|buffer| buffer.file.handle == handle)
    }
}
