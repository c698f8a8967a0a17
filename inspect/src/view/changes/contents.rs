//! Works out what a file or a key held, from the reads and writes of it that a journal has.

use verbatim_format::{Body, Code, FileAction, Journal, Op, ReadError, Status, Step, StoreAction};

/// What a file or a key holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum KnownContent {
    /// The journal does not show it.
    #[default]
    Unknown,
    /// There is no such file or key.
    Absent,
    /// It is a folder.
    Folder,
    /// It holds these bytes.
    Bytes(Vec<u8>),
}

/// What the journal shows of one file or key.
#[derive(Default)]
pub struct ContentHistory {
    /// The content before the first change, or `None` while there has been no change.
    pub before: Option<KnownContent>,
    /// The content after the last change.
    pub now: KnownContent,
    /// The last thing written.
    pub written: Body,
    /// Whether the outcome of some change leaves it unknown if it happened.
    pub is_in_doubt: bool,
    /// Whether all that happened is that a replacement was begun.
    pub is_untouched: bool,
    /// Whether it was opened or written in a way that shows that it was there before the first change.
    pub existed: bool,
    /// The size of the largest content that is tracked.
    max_content: u64,
    /// The bytes read so far, in order from the start, while the end has not been reached.
    read: Vec<u8>,
    /// The handle and the history of a replacement, which becomes the file at a sync.
    replacement: Option<(u32, Box<ContentHistory>)>,
}

fn read_small(journal: &Journal, body: Body, limit: u64) -> Result<Option<Vec<u8>>, ReadError> {
    match (body.span <= limit).then(|| journal.read(body)) {
        None | Some(Err(ReadError::Erased)) => Ok(None),
        Some(bytes) => bytes.map(Some),
    }
}

/// Whether the step changed something, or may have. One that was refused, or failed cleanly, did not.
pub(super) fn may_have_changed(step: &Step) -> bool {
    let is_piecemeal = matches!(step.intent.call.op, Op::File { action: FileAction::Write { .. }, .. });
    step.intent.call.op.is_change()
        && match step.answer().map(|answer| answer.status) {
            Some(Status::Denied) => false,
            Some(Status::Error) => is_piecemeal,
            Some(Status::Ok | Status::Incomplete) | None => true,
        }
}

impl ContentHistory {
    pub(super) fn new(max_content: u64) -> Self {
        Self { max_content, ..Self::default() }
    }

    /// Takes the present content for the one before any change.
    pub(super) fn forget_changes(&mut self) {
        self.before = None;
        self.is_in_doubt = false;
        self.is_untouched = false;
        self.existed = false;
    }

    pub(super) fn change(&mut self, content: KnownContent) {
        let earlier = std::mem::replace(&mut self.now, content);
        self.before.get_or_insert(earlier);
        self.is_untouched = false;
        self.read.clear();
    }

    /// Changes the content with `edit`, which returns `None` if it cannot tell the result.
    fn edit(&mut self, edit: impl FnOnce(Vec<u8>) -> Option<Vec<u8>>) {
        self.before.get_or_insert_with(|| self.now.clone());
        let edited = if let KnownContent::Bytes(bytes) = std::mem::take(&mut self.now) { edit(bytes) } else { None };
        self.change(edited.map_or(KnownContent::Unknown, KnownContent::Bytes));
    }

    /// Returns whether the step belongs to a replacement, and so has been applied.
    fn apply_to_replacement(&mut self, journal: &Journal, step: &Step) -> Result<bool, ReadError> {
        let Op::File { handle, action } = &step.intent.call.op else { return Ok(false) };
        if let FileAction::Open { opened, .. } = action {
            self.replacement.take_if(|(own, _)| own == opened);
            let Some(answer) = step.answer().filter(|answer| answer.opens_replacement()) else { return Ok(false) };
            if answer.opened_identity() == Some(0) {
                self.now = KnownContent::Absent;
            } else {
                self.existed |= self.before.is_none();
            }
            self.is_untouched |= self.before.is_none();
            self.before.get_or_insert_with(|| self.now.clone());
            self.replacement =
                Some((*opened, Box::new(Self { now: KnownContent::Bytes(Vec::new()), ..Self::new(self.max_content) })));
            return Ok(true);
        }
        let Some((_, replacement)) = self.replacement.as_mut().filter(|(own, _)| own == handle) else {
            return Ok(false);
        };
        match (action, step.answer().map(|answer| answer.status)) {
            (FileAction::Sync, Some(Status::Ok)) => {
                let content = replacement.now.clone();
                self.written = replacement.written;
                self.change(content);
            }
            (FileAction::Sync, Some(Status::Incomplete) | None) => {
                self.is_in_doubt = true;
                self.change(KnownContent::Unknown);
            }
            _ => replacement.apply(journal, step)?,
        }
        Ok(true)
    }

    /// Updates the history with a step that acted on this file or key.
    pub(super) fn apply(&mut self, journal: &Journal, step: &Step) -> Result<(), ReadError> {
        if self.apply_to_replacement(journal, step)? {
            return Ok(());
        }
        let call = &step.intent.call;
        let Some(answer) = step.answer().filter(|answer| answer.is_ok()) else {
            let is_lookup =
                matches!(call.op, Op::File { action: FileAction::Open { .. } | FileAction::Stat { .. }, .. });
            if may_have_changed(step) {
                self.is_in_doubt = true;
                self.change(KnownContent::Unknown);
            } else if is_lookup && step.answer().is_some_and(|answer| answer.has_code(Code::NoEntry)) {
                self.now = KnownContent::Absent;
            }
            return Ok(());
        };
        if let Op::File { action: FileAction::Open { mode, .. }, .. } = &call.op {
            self.existed |= self.before.is_none() && !mode.create;
        }
        let limit = self.max_content;
        let is_yes = answer.is_present();
        let whole = |body| {
            Ok::<_, ReadError>(read_small(journal, body, limit)?.map_or(KnownContent::Unknown, KnownContent::Bytes))
        };
        if !call.data.is_empty() {
            self.written = call.data;
        }
        match &call.op {
            Op::Store(StoreAction::Get) if is_yes => self.now = whole(answer.data)?,
            Op::Store(StoreAction::Get | StoreAction::Exists) if !is_yes => self.now = KnownContent::Absent,
            Op::Store(StoreAction::Set) => self.change(whole(call.data)?),
            Op::Store(StoreAction::Delete) => self.change(KnownContent::Absent),
            Op::Store(StoreAction::Increment { .. }) => {
                let number = answer.incremented_value().map(|number| number.to_string().into_bytes());
                self.change(number.map_or(KnownContent::Unknown, KnownContent::Bytes));
            }
            Op::File { action: FileAction::Read { offset, .. }, .. } => {
                self.note_read(*offset, read_small(journal, answer.data, limit)?, is_yes);
            }
            Op::File { action, .. } if action.changes() => {
                self.change_file(action, read_small(journal, call.data, limit)?)
            }
            _ => {}
        }
        Ok(())
    }

    fn note_read(&mut self, offset: u64, bytes: Option<Vec<u8>>, is_at_end: bool) {
        if offset == 0 {
            self.read.clear();
        }
        if let Some(bytes) = bytes.filter(|_| offset == self.read.len() as u64 && offset <= self.max_content) {
            self.read.extend(bytes);
            if is_at_end {
                self.now = KnownContent::Bytes(std::mem::take(&mut self.read));
            }
        }
    }

    fn change_file(&mut self, action: &FileAction, data: Option<Vec<u8>>) {
        let limit = self.max_content;
        match action {
            FileAction::Open { mode, .. } => {
                if mode.create && mode.exclusive {
                    self.now = KnownContent::Absent;
                }
                if mode.truncate || (mode.create && self.now == KnownContent::Absent) {
                    self.change(KnownContent::Bytes(Vec::new()));
                } else {
                    self.edit(Some);
                }
            }
            FileAction::Write { offset } => self.edit(|mut bytes| {
                let data = data?;
                let start = offset.unwrap_or(bytes.len() as u64);
                let end = start.checked_add(data.len() as u64).filter(|end| *end <= limit)? as usize;
                bytes.resize(bytes.len().max(end), 0);
                bytes[start as usize..end].copy_from_slice(&data);
                Some(bytes)
            }),
            FileAction::Resize { size: 0 } => self.change(KnownContent::Bytes(Vec::new())),
            FileAction::Resize { size } => self.edit(|mut bytes| {
                bytes.resize(Some(*size).filter(|size| *size <= limit)? as usize, 0);
                Some(bytes)
            }),
            FileAction::RemoveFolder => {
                self.now = KnownContent::Folder;
                self.change(KnownContent::Absent);
            }
            FileAction::Remove | FileAction::Rename { .. } => self.change(KnownContent::Absent),
            FileAction::MakeFolder => {
                self.now = KnownContent::Absent;
                self.change(KnownContent::Folder);
            }
            FileAction::Symlink => self.change(KnownContent::Unknown),
            _ => self.change(self.now.clone()),
        }
    }
}
