//! Lets `builtin:files` replace a file in one step, which WASI cannot do without losing the file's mode.
//!
//! Its open leaves the file as it is, its writes are held here, and its sync puts them in the file's place. Other
//! components get what WASI prescribes, since they may expect a write to be seen before any sync.

use verbatim_format::{Answer, Call, Code, Digest, FactKind, FileAction, FileType, OpenMode};

use super::disk::Node;
use super::identity::Identity;
use super::{Handle, RelativePath};
use crate::component::builtin::gets_replacements;
use crate::component::live::{EffectResult, Failure, LiveHandler};

/// The node of a replacement's handle is the folder that holds the file.
#[derive(Default)]
pub(super) struct Replacement {
    name: String,
    content: Vec<u8>,
}

impl Replacement {
    pub fn write(&mut self, offset: Option<u64>, bytes: &[u8]) {
        let start = offset.map_or(self.content.len(), |offset| offset as usize);
        let end = start + bytes.len();
        self.content.resize(self.content.len().max(end), 0);
        self.content[start..end].copy_from_slice(bytes);
    }
}

/// A part of a file as the parent session read it.
pub(super) struct InheritedRead {
    offset: u64,
    length: usize,
    digest: Digest,
    is_end: bool,
}

impl InheritedRead {
    pub fn new(offset: u64, answer: &Answer) -> Self {
        Self { offset, length: answer.data.len(), digest: Digest::of(&answer.data), is_end: answer.is_end() }
    }
}

impl LiveHandler {
    pub(super) fn is_replacement(&self, mode: OpenMode) -> bool {
        mode.truncate && gets_replacements(self.loaded().program.digest)
    }

    pub(super) fn open_replacement(
        &mut self,
        step: u64,
        opened: u32,
        mode: OpenMode,
        from: &RelativePath,
        given: &str,
    ) -> EffectResult {
        let (folder, name) = self.files.disk.resolve(from.node, from.path, true)?;
        let answer = self.describe_old(folder, &name, given).inspect_err(|_| self.files.disk.close(folder))?;
        self.record_replaced_path(step, folder, &name)?;
        self.files.handles.insert(opened, Handle::new(given, mode, Some(folder)));
        self.files.replacements.insert(opened, Replacement { name, content: Vec::new() });
        Ok(answer)
    }

    pub(super) fn act_on_replacement(
        &mut self,
        step: u64,
        number: u32,
        action: &FileAction,
        call: &Call,
    ) -> EffectResult {
        let handle = self.files.handles[&number].clone();
        let folder = handle.node.map_or_else(|| self.reopen_replacement(step, number, &handle, action), Ok)?;
        let name = self.files.replacements[&number].name.clone();
        self.permit_change(step, number, action, call, [Some(&RelativePath { node: folder, path: &name }), None])?;
        self.check_unchanged(number, folder, &name, &handle.path)?;
        match action {
            FileAction::Write { offset } => {
                self.files.replacements.entry(number).and_modify(|replacement| replacement.write(*offset, &call.data));
                Ok(Answer::default())
            }
            FileAction::Sync => self.with_old(folder, &name, &handle.path, |handler, old| {
                handler.files.disk.replace(folder, &name, old, &handler.files.replacements[&number].content)
            }),
            _ => Err(Answer::error(Code::Unsupported, "a replacement can only be written and synced").into()),
        }
    }

    /// Finds the file of an inherited replacement, under this session's grants.
    fn reopen_replacement(
        &mut self,
        step: u64,
        number: u32,
        handle: &Handle,
        action: &FileAction,
    ) -> EffectResult<Node> {
        let (root, path) = self.split_inherited(&handle.path)?;
        self.check_writable(&RelativePath { node: root, path: &path }, action, &handle.path)?;
        let (folder, name) = self.files.disk.resolve(root, &path, true)?;
        self.with_old(folder, &name, &handle.path, |handler, old| {
            let Some(identity) = handle.identity else { return Ok(()) };
            // The session may have been cut off after the sync took effect.
            if *action == FileAction::Sync && old.is_some_and(|old| handler.is_in_place(number, old)) {
                return Ok(());
            }
            let found = old.map(|old| handler.files.disk.describe(old, true)).transpose()?;
            identity.check(found.as_ref().map_or(Identity::ABSENT, Identity::of), handle.mode, &handle.path)
        })?;
        self.record_replaced_path(step, folder, &name)?;
        self.files.handles.entry(number).and_modify(|handle| handle.node = Some(folder));
        self.files.replacements.entry(number).and_modify(|replacement| replacement.name = name);
        Ok(folder)
    }

    /// Fails if the file is no longer as the parent session read it, since the replacement would undo that change.
    fn check_unchanged(&mut self, number: u32, folder: Node, name: &str, given: &str) -> EffectResult<()> {
        if !self.files.inherited_reads.contains_key(given) {
            return Ok(());
        }
        self.with_old(folder, name, given, |handler, old| {
            if old.is_some_and(|old| {
                // An empty file has nothing to lose, and 0.1.0 left one if it was cut off while it opened the file.
                handler.has_content(old, &[]) || handler.is_in_place(number, old) || handler.is_as_read(old, given)
            }) {
                return Ok(());
            }
            Err(Answer::error("busy".into(), format!("{given} has changed since it was read")).into())
        })
    }

    fn is_as_read(&self, file: Node, given: &str) -> bool {
        self.files.inherited_reads[given].iter().all(|read| {
            // One byte more shows whether the file has grown.
            let found = self.files.disk.read_reopened(file, read.offset, read.length + usize::from(read.is_end));
            found.is_ok_and(|found| Digest::of(&found) == read.digest)
        })
    }

    fn is_in_place(&self, number: u32, file: Node) -> bool {
        self.has_content(file, &self.files.replacements[&number].content)
    }

    fn has_content(&self, file: Node, content: &[u8]) -> bool {
        self.files.disk.read_reopened(file, 0, content.len() + 1).is_ok_and(|found| found == content)
    }

    fn describe_old(&mut self, folder: Node, name: &str, given: &str) -> EffectResult {
        self.with_old(folder, name, given, |handler, old| match old {
            Some(old) => handler.files.disk.describe(old, true),
            None => Ok(Answer::opened(FileType::RegularFile, Identity::ABSENT.number).with_opening(None, true)),
        })
    }

    /// Runs `work` on the file that is to be replaced, if there is one. It is opened for writing, so that a file which
    /// may not be written is not replaced either.
    fn with_old<T>(
        &mut self,
        folder: Node,
        name: &str,
        given: &str,
        work: impl FnOnce(&mut Self, Option<Node>) -> EffectResult<T>,
    ) -> EffectResult<T> {
        let mode = OpenMode { write: true, ..OpenMode::default() };
        let old = match self.open(&RelativePath { node: folder, path: name }, mode, given) {
            Err(Failure::Answer(answer)) if answer.has_code(Code::NoEntry) => None,
            opened => Some(opened?),
        };
        let done = work(self, old);
        old.into_iter().for_each(|old| self.files.disk.close(old));
        done
    }

    fn record_replaced_path(&self, step: u64, folder: Node, name: &str) -> EffectResult<()> {
        self.record_path(step, FactKind::RealPath, self.files.disk.real_path(folder).map(|real| real.join(name)))
    }
}
