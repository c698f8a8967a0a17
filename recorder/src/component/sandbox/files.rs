//! Adapts `wasi:filesystem`. Paths are passed on unchanged, since only the handler knows where they lead.

use std::collections::BTreeMap;
use std::sync::Arc;

use verbatim_format::{Answer, Call, FileAction, FileHash, FileTime, FileType, NewTime, Op, OpenMode, Status, Via};
use wasmtime::Result;
use wasmtime::component::Resource;

use super::bindings::wasi::clocks::wall_clock::Datetime;
use super::bindings::wasi::filesystem::types::{
    Advice, DescriptorFlags, DescriptorStat, DescriptorType, DirectoryEntry, ErrorCode, HostDescriptor,
    HostDirectoryEntryStream, MetadataHashValue, NewTimestamp, OpenFlags, PathFlags,
};
use super::bindings::wasi::filesystem::{preopens, types};
use super::io::{CHUNK, Input, Output, StreamFailure};
use super::{Guest, constant, json};

pub type Descriptor = Arc<OpenFile>;
pub type DirectoryEntries = std::vec::IntoIter<(FileType, String)>;
pub(super) type FileResult<T> = Result<Result<T, ErrorCode>>;
type This = Resource<Descriptor>;

/// The file types, indexed by the numbers that the journal stores.
const FILE_TYPES: [DescriptorType; 8] = {
    use DescriptorType::*;
    [Unknown, BlockDevice, CharacterDevice, Directory, Fifo, SymbolicLink, RegularFile, Socket]
};

#[rustfmt::skip]
const ERRORS: [ErrorCode; 37] = {
    use ErrorCode::*;
    [
        Access, WouldBlock, Already, BadDescriptor, Busy, Deadlock, Quota, Exist, FileTooLarge, IllegalByteSequence,
        InProgress, Interrupted, Invalid, Io, IsDirectory, Loop, TooManyLinks, MessageSize, NameTooLong, NoDevice,
        NoEntry, NoLock, InsufficientMemory, InsufficientSpace, NotDirectory, NotEmpty, NotRecoverable, Unsupported,
        NoTty, NoSuchDevice, Overflow, NotPermitted, Pipe, ReadOnly, InvalidSeek, TextFileBusy, CrossDevice,
    ]
};

pub struct OpenFile {
    pub(super) handle: u32,
    pub(super) path: String,
    pub(super) mode: OpenMode,
    /// The host holds its writes until a sync puts them in the file's place.
    pub(super) is_replacement: bool,
    kind: DescriptorType,
}

impl OpenFile {
    pub(super) fn call(&self, action: FileAction) -> Call {
        Call::new(Op::File { handle: self.handle, action }).target(self.path.as_str())
    }

    fn join(&self, path: &str) -> String {
        format!("{}/{path}", if self.path == "/" { "" } else { &self.path })
    }
}

#[derive(Default)]
pub(super) struct FileState {
    folders: Option<Vec<Descriptor>>,
    last_handle: u32,
    /// The identity of each open file, by its handle.
    identities: BTreeMap<u32, u64>,
}

impl FileState {
    pub fn is_same_file(&self, one: u32, other: u32) -> bool {
        self.identities.get(&one) == self.identities.get(&other)
    }
}

pub(super) fn file_result(answer: Answer) -> Result<Answer, ErrorCode> {
    let named = ERRORS.into_iter().find(|error| answer.has_code(error.name().into()));
    match answer.status {
        Status::Ok => Ok(answer),
        Status::Denied => Err(ErrorCode::NotPermitted),
        Status::Error | Status::Incomplete => Err(named.unwrap_or(ErrorCode::Io)),
    }
}

fn file_type(file_type: FileType) -> DescriptorType {
    FILE_TYPES[file_type as usize]
}

fn via(flags: PathFlags) -> Via {
    if flags.contains(PathFlags::SYMLINK_FOLLOW) { Via::FollowedPath } else { Via::Path }
}

fn set_times(via: Via, accessed: NewTimestamp, modified: NewTimestamp) -> FileAction {
    let [accessed, modified] = [accessed, modified].map(|time| match time {
        NewTimestamp::NoChange => NewTime::Keep,
        NewTimestamp::Now => NewTime::Now,
        NewTimestamp::Timestamp(Datetime { seconds, nanoseconds }) => NewTime::At { seconds, nanoseconds },
    });
    FileAction::SetTimes { via, accessed, modified }
}

fn stat(answer: Answer) -> DescriptorStat {
    let stat = answer.file_stat();
    let time = |FileTime { seconds, nanoseconds }| Some(Datetime { seconds, nanoseconds });
    DescriptorStat {
        type_: file_type(stat.file_type),
        link_count: stat.links,
        size: stat.size,
        data_access_timestamp: time(stat.accessed),
        data_modification_timestamp: time(stat.modified),
        status_change_timestamp: time(stat.changed),
    }
}

fn identity(answer: Answer) -> MetadataHashValue {
    let FileHash { lower, upper } = answer.file_hash();
    MetadataHashValue { lower, upper }
}

impl Guest {
    fn on_handle(&mut self, this: &This, action: FileAction) -> FileResult<Answer> {
        Ok(file_result(self.effect(self.table.get(this)?.call(action))?))
    }

    fn on_path(&mut self, this: &This, path: &str, action: FileAction, detail: String) -> FileResult<Answer> {
        let folder = self.table.get(this)?;
        Ok(file_result(self.effect(folder.call(action).target(folder.join(path)).detail(detail))?))
    }

    fn change(&mut self, this: &This, path: &str, action: FileAction) -> FileResult<()> {
        Ok(self.on_path(this, path, action, String::new())?.map(drop))
    }

    pub(super) fn read_file(&mut self, file: &OpenFile, offset: u64, length: u64) -> FileResult<(Vec<u8>, bool)> {
        let answer = file_result(self.effect(file.call(FileAction::Read { offset, length: length.min(CHUNK) }))?);
        // Guests expect a host to report the end of a file only with an empty read.
        let is_end = answer.as_ref().is_ok_and(|answer| answer.is_end() && answer.data.is_empty());
        Ok(answer.map(|answer| (answer.data, is_end)))
    }

    /// A file stays open until its descriptor and its streams are all dropped.
    pub(super) fn release(&mut self, file: Descriptor) -> Result<()> {
        if self.has_buffered_writes(file.handle) && Arc::strong_count(&file) == 2 {
            self.flush_writes()?;
        }
        if let Some(file) = Arc::into_inner(file) {
            self.files.identities.remove(&file.handle);
            self.send(file.call(FileAction::Close))?;
        }
        Ok(())
    }

    fn stream<T: Send + 'static>(
        &mut self,
        this: &This,
        make: impl FnOnce(Descriptor) -> T,
    ) -> FileResult<Resource<T>> {
        match self.table.get(this)?.clone() {
            folder if folder.kind == DescriptorType::Directory => Ok(Err(ErrorCode::IsDirectory)),
            file => self.push(make(file)).map(Ok),
        }
    }

    /// An empty `/` is offered too: a guest's libc refuses any path outside its folders without asking the host.
    fn folders(&mut self) -> Result<Vec<Descriptor>> {
        if self.files.folders.is_none() {
            let paths: Vec<String> = json(&self.effect(Call::new(Op::Folders))?)?;
            self.files.last_handle = paths.len() as u32;
            let root = paths.iter().all(|path| path != "/").then(|| (0, "/".to_owned()));
            let mode = OpenMode { read: true, ..OpenMode::default() };
            let kind = DescriptorType::Directory;
            let folder = |(handle, path)| Arc::new(OpenFile { handle, path, mode, is_replacement: false, kind });
            self.files.folders = Some((1..).zip(paths).chain(root).map(folder).collect());
        }
        Ok(self.files.folders.clone().unwrap_or_default())
    }
}

impl preopens::Host for Guest {
    fn get_directories(&mut self) -> Result<Vec<(This, String)>> {
        self.folders()?.into_iter().map(|folder| Ok((self.push(folder.clone())?, folder.path.clone()))).collect()
    }
}

impl types::Host for Guest {
    fn filesystem_error_code(&mut self, failure: Resource<StreamFailure>) -> Result<Option<ErrorCode>> {
        Ok(if let StreamFailure::File(code) = self.table.get(&failure)? { Some(*code) } else { None })
    }
}

impl HostDescriptor for Guest {
    constant! { advise(This, u64, u64, Advice) -> Result<(), ErrorCode> = Ok(()); }

    fn read_via_stream(&mut self, this: This, offset: u64) -> FileResult<Resource<Input>> {
        self.stream(&this, |file| Input::File { file, offset })
    }

    fn write_via_stream(&mut self, this: This, offset: u64) -> FileResult<Resource<Output>> {
        self.stream(&this, |file| Output::File { file, offset: Some(offset) })
    }

    fn append_via_stream(&mut self, this: This) -> FileResult<Resource<Output>> {
        self.stream(&this, |file| Output::File { file, offset: None })
    }

    /// Every folder claims to be writable, so that an attempted change reaches the handler, which records its refusal.
    fn get_flags(&mut self, this: This) -> FileResult<DescriptorFlags> {
        let file = self.table.get(&this)?;
        let flag = |is_set: bool, flag| if is_set { flag } else { DescriptorFlags::empty() };
        Ok(Ok(flag(file.mode.read, DescriptorFlags::READ)
            | flag(file.mode.write, DescriptorFlags::WRITE)
            | flag(file.kind == DescriptorType::Directory, DescriptorFlags::MUTATE_DIRECTORY)))
    }

    fn get_type(&mut self, this: This) -> FileResult<DescriptorType> {
        Ok(Ok(self.table.get(&this)?.kind))
    }

    fn sync(&mut self, this: This) -> FileResult<()> {
        Ok(self.on_handle(&this, FileAction::Sync)?.map(drop))
    }

    fn sync_data(&mut self, this: This) -> FileResult<()> {
        self.sync(this)
    }

    fn set_size(&mut self, this: This, size: u64) -> FileResult<()> {
        Ok(self.on_handle(&this, FileAction::Resize { size })?.map(drop))
    }

    fn set_times(&mut self, this: This, accessed: NewTimestamp, modified: NewTimestamp) -> FileResult<()> {
        Ok(self.on_handle(&this, set_times(Via::Handle, accessed, modified))?.map(drop))
    }

    fn set_times_at(
        &mut self,
        this: This,
        flags: PathFlags,
        path: String,
        accessed: NewTimestamp,
        modified: NewTimestamp,
    ) -> FileResult<()> {
        self.change(&this, &path, set_times(via(flags), accessed, modified))
    }

    fn read(&mut self, this: This, length: u64, offset: u64) -> FileResult<(Vec<u8>, bool)> {
        self.read_file(&self.table.get(&this)?.clone(), offset, length)
    }

    fn write(&mut self, this: This, bytes: Vec<u8>, offset: u64) -> FileResult<u64> {
        let length = bytes.len() as u64;
        let file = self.table.get(&this)?.clone();
        let written = self.write_file(&file, Some(offset), bytes)?;
        // A descriptor has no flush, so its write is complete when it returns.
        self.flush_file(&file)?;
        Ok(written.map(|()| length))
    }

    fn read_directory(&mut self, this: This) -> FileResult<Resource<DirectoryEntries>> {
        match self.on_handle(&this, FileAction::List)? {
            Ok(answer) => self.push(json::<Vec<_>>(&answer)?.into_iter()).map(Ok),
            Err(code) => Ok(Err(code)),
        }
    }

    fn stat(&mut self, this: This) -> FileResult<DescriptorStat> {
        Ok(self.on_handle(&this, FileAction::Stat { via: Via::Handle })?.map(stat))
    }

    fn stat_at(&mut self, this: This, flags: PathFlags, path: String) -> FileResult<DescriptorStat> {
        Ok(self.on_path(&this, &path, FileAction::Stat { via: via(flags) }, String::new())?.map(stat))
    }

    fn metadata_hash(&mut self, this: This) -> FileResult<MetadataHashValue> {
        Ok(self.on_handle(&this, FileAction::Identify { via: Via::Handle })?.map(identity))
    }

    fn metadata_hash_at(&mut self, this: This, flags: PathFlags, path: String) -> FileResult<MetadataHashValue> {
        Ok(self.on_path(&this, &path, FileAction::Identify { via: via(flags) }, String::new())?.map(identity))
    }

    fn is_same_object(&mut self, this: This, other: This) -> Result<bool> {
        let [one, other] = [self.metadata_hash(this)?, self.metadata_hash(other)?]
            .map(|hash| hash.ok().map(|hash| (hash.lower, hash.upper)));
        Ok(one.is_some() && one == other)
    }

    fn open_at(
        &mut self,
        this: This,
        path_flags: PathFlags,
        path: String,
        open: OpenFlags,
        flags: DescriptorFlags,
    ) -> FileResult<This> {
        let mode = OpenMode {
            read: flags.contains(DescriptorFlags::READ),
            write: flags.contains(DescriptorFlags::WRITE),
            create: open.contains(OpenFlags::CREATE),
            truncate: open.contains(OpenFlags::TRUNCATE),
            exclusive: open.contains(OpenFlags::EXCLUSIVE),
            directory: open.contains(OpenFlags::DIRECTORY),
            follow: path_flags.contains(PathFlags::SYMLINK_FOLLOW),
        };
        let handle = self
            .files
            .last_handle
            .checked_add(1)
            .ok_or_else(|| super::past_fixed_limit(u32::MAX as usize, "opened files"))?;
        self.files.last_handle = handle;
        let answer = match self.on_path(&this, &path, FileAction::Open { opened: handle, mode }, String::new())? {
            Ok(answer) => answer,
            Err(code) => return Ok(Err(code)),
        };
        self.files.identities.insert(handle, answer.opened_identity().unwrap_or_default());
        let path = self.table.get(&this)?.join(&path);
        let is_replacement = answer.opens_replacement();
        self.push(Arc::new(OpenFile { handle, path, mode, is_replacement, kind: file_type(answer.file_type()) }))
            .map(Ok)
    }

    fn readlink_at(&mut self, this: This, path: String) -> FileResult<String> {
        Ok(self.on_path(&this, &path, FileAction::ReadLink, String::new())?.map(|answer| answer.text().into_owned()))
    }

    fn create_directory_at(&mut self, this: This, path: String) -> FileResult<()> {
        self.change(&this, &path, FileAction::MakeFolder)
    }

    fn remove_directory_at(&mut self, this: This, path: String) -> FileResult<()> {
        self.change(&this, &path, FileAction::RemoveFolder)
    }

    fn unlink_file_at(&mut self, this: This, path: String) -> FileResult<()> {
        self.change(&this, &path, FileAction::Remove)
    }

    fn rename_at(&mut self, this: This, path: String, to: This, new_path: String) -> FileResult<()> {
        let to = self.table.get(&to)?;
        Ok(self.on_path(&this, &path, FileAction::Rename { to: to.handle }, to.join(&new_path))?.map(drop))
    }

    fn link_at(&mut self, this: This, flags: PathFlags, path: String, to: This, new_path: String) -> FileResult<()> {
        let to = self.table.get(&to)?;
        let action = FileAction::Link { to: to.handle, follow: flags.contains(PathFlags::SYMLINK_FOLLOW) };
        Ok(self.on_path(&this, &path, action, to.join(&new_path))?.map(drop))
    }

    fn symlink_at(&mut self, this: This, points_to: String, path: String) -> FileResult<()> {
        Ok(self.on_path(&this, &path, FileAction::Symlink, points_to)?.map(drop))
    }

    fn drop(&mut self, this: This) -> Result<()> {
        let file = self.table.delete(this)?;
        self.release(file)
    }
}

impl HostDirectoryEntryStream for Guest {
    fn read_directory_entry(&mut self, listing: Resource<DirectoryEntries>) -> FileResult<Option<DirectoryEntry>> {
        let entry = self.table.get_mut(&listing)?.next();
        Ok(Ok(entry.map(|(kind, name)| DirectoryEntry { type_: file_type(kind), name })))
    }

    fn drop(&mut self, listing: Resource<DirectoryEntries>) -> Result<()> {
        self.discard(listing)
    }
}
