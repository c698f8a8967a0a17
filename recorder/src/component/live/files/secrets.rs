//! Keeps a component from reading the value of a secret out of a file, whole or in parts.

use verbatim_format::{Answer, Code, FileAction};

use super::disk::Node;
use crate::component::live::{EffectResult, LiveHandler};

impl LiveHandler {
    /// Refuses to cut or partly overwrite a secret. The rest of it would no longer be recognised, and so could be read.
    pub(super) fn keep_secrets_whole(&self, node: Node, action: &FileAction, length: usize) -> EffectResult<()> {
        let scrubber = &self.session.workload().scrubber;
        let edges = match *action {
            _ if scrubber.is_empty() => return Ok(()),
            FileAction::Write { offset: Some(offset) } => [offset, offset.saturating_add(length as u64)],
            FileAction::Resize { size } => [size; 2],
            _ => return Ok(()),
        };
        for edge in edges {
            let before = edge.min(scrubber.longest_spelling() as u64) as usize;
            // A failed read can be ignored: if the host cannot read the file, no component can.
            let bytes = self.files.disk.read_reopened(node, edge - before as u64, before + scrubber.longest_spelling());
            if scrubber.touches(&bytes.unwrap_or_default(), before..before) {
                return Err(Answer::denied(Code::Secret, "this would cut the value of a secret in two").into());
            }
        }
        Ok(())
    }

    /// Reads from a file. It also checks the bytes on each side, so that a secret cannot be read in parts.
    pub(super) fn read(&self, node: Node, offset: u64, length: usize) -> EffectResult {
        let scrubber = &self.session.workload().scrubber;
        let before = offset.min(scrubber.longest_spelling() as u64) as usize;
        let mut bytes =
            self.files.disk.read(node, offset - before as u64, before + length + scrubber.longest_spelling() + 1)?;
        if scrubber.touches(&bytes, before..before + length) {
            return Ok(Answer::denied(Code::Secret, "this part of the file holds the value of a secret"));
        }
        let is_end = bytes.len() <= before + length;
        bytes.truncate(before + length);
        bytes.drain(..before.min(bytes.len()));
        Ok(Answer::bytes(bytes, is_end))
    }
}
