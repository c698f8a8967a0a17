//! File effects as system calls. Every path is resolved by wasmtime-wasi, which keeps it beneath its folder.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use futures_util::FutureExt;
use verbatim_format::{Answer, Code, FileAction, FileHash, FileStat, FileTime, FileType, NewTime, OpenMode, Via};
use wasmtime::component::{Resource, ResourceTable};
use wasmtime_wasi::filesystem::{Descriptor, Dir, WasiFilesystemCtx, WasiFilesystemCtxView};
use wasmtime_wasi::p2::FsResult;
use wasmtime_wasi::p2::bindings::clocks::wall_clock::Datetime;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    DescriptorFlags, DescriptorStat, DescriptorType, ErrorCode, HostDescriptor, MetadataHashValue, NewTimestamp,
    OpenFlags, PathFlags,
};

use crate::component::live::{EffectResult, Failure, as_json};
use crate::os;

const MAX_LINKS: usize = 40;

/// An open file or folder.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Node {
    entry: u32,
    /// The position of the granted folder through which it was reached.
    pub grant: usize,
}

impl Node {
    fn resource(self) -> Resource<Descriptor> {
        Resource::new_borrow(self.entry)
    }
}

pub(super) struct Disk {
    context: WasiFilesystemCtx,
    table: ResourceTable,
}

impl Default for Disk {
    fn default() -> Self {
        let mut context = wasmtime_wasi::WasiCtx::builder().allow_blocking_current_thread(true).build();
        Self { context: context.filesystem().clone(), table: ResourceTable::new() }
    }
}

fn failure(code: ErrorCode) -> Failure {
    Answer::error(code.name().into(), code.name().replace('-', " ")).into()
}

fn outside() -> Failure {
    Answer::denied(Code::Outside, "the path leads out of the granted folder").into()
}

fn io_failure(error: io::Error) -> Failure {
    Answer::error(ErrorCode::from(&error).name().into(), error.to_string()).into()
}

fn attempt<T>(work: impl Future<Output = FsResult<T>>) -> Result<T, ErrorCode> {
    let done = work.now_or_never().expect("file calls block instead of waiting");
    done.map_err(|error| error.downcast().unwrap_or(ErrorCode::Io))
}

fn run_blocking<T>(work: impl Future<Output = FsResult<T>>) -> EffectResult<T> {
    attempt(work).map_err(failure)
}

/// Whether the action inspects, or sets the times of, the target of a symbolic link.
pub(super) fn is_followed(action: &FileAction) -> bool {
    use FileAction::{Identify, SetTimes, Stat};
    matches!(action, Stat { via } | Identify { via } | SetTimes { via, .. } if *via == Via::FollowedPath)
}

fn path_flags(follow: bool) -> PathFlags {
    if follow { PathFlags::SYMLINK_FOLLOW } else { PathFlags::empty() }
}

fn timestamp(time: NewTime) -> NewTimestamp {
    match time {
        NewTime::Keep => NewTimestamp::NoChange,
        NewTime::Now => NewTimestamp::Now,
        NewTime::At { seconds, nanoseconds } => NewTimestamp::Timestamp(Datetime { seconds, nanoseconds }),
    }
}

fn file_type(kind: DescriptorType) -> FileType {
    (kind as u64).into()
}

fn stat_answer(stat: DescriptorStat) -> Answer {
    let time = |time: Option<Datetime>| {
        time.map(|Datetime { seconds, nanoseconds }| FileTime { seconds, nanoseconds }).unwrap_or_default()
    };
    Answer::stat(FileStat {
        file_type: file_type(stat.type_),
        links: stat.link_count,
        size: stat.size,
        accessed: time(stat.data_access_timestamp),
        modified: time(stat.data_modification_timestamp),
        changed: time(stat.status_change_timestamp),
    })
}

fn identity_answer(hash: MetadataHashValue) -> Answer {
    Answer::identified(FileHash { lower: hash.lower, upper: hash.upper })
}

fn done((): ()) -> Answer {
    Answer::default()
}

impl Disk {
    fn view(&mut self) -> WasiFilesystemCtxView<'_> {
        WasiFilesystemCtxView { ctx: &mut self.context, table: &mut self.table }
    }

    pub fn add(&mut self, folder: Dir, grant: usize) -> Node {
        Node { entry: self.table.push(Descriptor::Dir(folder)).expect("a spec has few folders").rep(), grant }
    }

    pub fn close(&mut self, node: Node) {
        let _ = self.table.delete(Resource::<Descriptor>::new_own(node.entry));
    }

    fn file(&self, node: Node) -> &File {
        match self.table.get(&node.resource()).expect("a node is open until it is closed") {
            Descriptor::File(file) => &file.file,
            Descriptor::Dir(folder) => &folder.dir,
        }
    }

    pub fn real_path(&self, node: Node) -> io::Result<PathBuf> {
        os::real_path(self.file(node))
    }

    /// Returns where a path leads now.
    pub fn expected_path(&mut self, node: Node, path: &str, follows: bool) -> EffectResult<PathBuf> {
        if path.is_empty() {
            return Ok(self.real_path(node).unwrap_or_default());
        }
        let (folder, name) = self.resolve(node, path, follows)?;
        let real = self.real_path(folder).unwrap_or_default().join(name);
        self.close(folder);
        Ok(real.components().collect())
    }

    /// Opens the folder in which a path ends, and returns it with the last name. It follows even a link whose target
    /// does not exist yet. The caller must close the folder.
    pub fn resolve(&mut self, node: Node, path: &str, follows: bool) -> EffectResult<(Node, String)> {
        let mut path = path.to_owned();
        for _ in 0..MAX_LINKS {
            let parent = if follows && path.ends_with('/') { None } else { self.open_parent(node, &path)? };
            let Some((folder, name)) = parent else { return Ok((self.open_folder(node, &path)?, ".".into())) };
            let link = follows.then(|| attempt(self.view().readlink_at(folder.resource(), name.into())));
            let link = match link {
                None | Some(Err(ErrorCode::Invalid | ErrorCode::NoEntry)) => return Ok((folder, name.into())),
                Some(link) => link,
            };
            self.close(folder);
            let link = link.map_err(|code| self.path_failure(code, &[(node, &path)], true))?;
            if link.starts_with('/') {
                return Err(outside());
            }
            path.replace_range(path.len() - name.len().., &link);
        }
        Err(failure(ErrorCode::Loop))
    }

    /// wasmtime-wasi gives one code both for a path that leaves its folder and for a call that the system forbids. A
    /// mere look at the path tells them apart, since only the first fails in that way too.
    fn path_failure(&mut self, code: ErrorCode, paths: &[(Node, &str)], follow: bool) -> Failure {
        let leads_out = |&(folder, path): &(Node, &str)| {
            let flags = path_flags(follow || path.ends_with('/'));
            let found = attempt(self.view().stat_at(folder.resource(), flags, path.into()));
            matches!(found, Err(ErrorCode::NotPermitted))
        };
        if code == ErrorCode::NotPermitted && paths.iter().any(leads_out) { outside() } else { failure(code) }
    }

    /// Refuses pipes and devices, since opening one could block for ever and no limit would stop it.
    fn check_type(&mut self, folder: Node, path: &str, follow: bool) -> EffectResult<()> {
        let found = run_blocking(self.view().stat_at(folder.resource(), path_flags(follow), path.into()));
        use DescriptorType::{Directory, RegularFile, SymbolicLink};
        if found.is_ok_and(|found| !matches!(found.type_, RegularFile | Directory | SymbolicLink)) {
            return Err(Answer::error(Code::Unsupported, "only files and folders can be opened").into());
        }
        Ok(())
    }

    pub fn open(&mut self, folder: Node, path: &str, mode: OpenMode) -> EffectResult<Node> {
        self.check_type(folder, path, mode.follow)?;
        let mut open = OpenFlags::empty();
        let mut rights = DescriptorFlags::empty();
        let wanted = [(mode.create, OpenFlags::CREATE), (mode.truncate, OpenFlags::TRUNCATE)];
        for (is_set, flag) in
            wanted.into_iter().chain([(mode.exclusive, OpenFlags::EXCLUSIVE), (mode.directory, OpenFlags::DIRECTORY)])
        {
            open |= if is_set { flag } else { OpenFlags::empty() };
        }
        for (is_set, flag) in [(mode.read, DescriptorFlags::READ), (mode.write, DescriptorFlags::WRITE)] {
            rights |= if is_set { flag } else { DescriptorFlags::empty() };
        }
        let opened =
            attempt(self.view().open_at(folder.resource(), path_flags(mode.follow), path.into(), open, rights));
        let opened = opened.map_err(|code| self.path_failure(code, &[(folder, path)], mode.follow))?;
        Ok(Node { entry: opened.rep(), ..folder })
    }

    /// Opens the folder that holds a path's last name, and returns it with that name. Returns `None` if the path does
    /// not end in a name.
    fn open_parent<'a>(&mut self, folder: Node, path: &'a str) -> EffectResult<Option<(Node, &'a str)>> {
        let (parent, name) = path.split_at(path.trim_end_matches('/').rfind('/').map_or(0, |slash| slash + 1));
        if matches!(name.trim_end_matches('/'), "" | "." | "..") {
            return Ok(None);
        }
        Ok(Some((self.open_folder(folder, if parent.is_empty() { "." } else { parent })?, name)))
    }

    fn open_folder(&mut self, within: Node, path: &str) -> EffectResult<Node> {
        self.open(within, path, OpenMode { read: true, directory: true, follow: true, ..OpenMode::default() })
    }

    /// Returns the nearest folder that an action can start from, and the rest of the path. If the node is new, the
    /// caller must close it.
    pub fn locate<'a>(&mut self, folder: Node, path: &'a str, action: &FileAction) -> EffectResult<(Node, &'a str)> {
        let inspects =
            matches!(action, FileAction::Stat { .. } | FileAction::Identify { .. } | FileAction::SetTimes { .. });
        // A path that can only name a folder follows a symbolic link, whatever the flags say.
        if matches!(path.trim_end_matches('/').rsplit('/').next(), Some("." | "..")) || inspects && path.ends_with('/')
        {
            return Ok((self.open_folder(folder, path)?, "."));
        }
        let within = if is_followed(action) { None } else { self.open_parent(folder, path)? };
        Ok(within.unwrap_or((folder, path)))
    }

    /// Builds the answer to the call that opened the node.
    pub fn describe(&mut self, node: Node, is_replacement: bool) -> EffectResult {
        let kind = run_blocking(self.view().get_type(node.resource()))?;
        let hash = run_blocking(self.view().metadata_hash(node.resource()))?;
        let created = self.file(node).metadata().and_then(|metadata| metadata.created()).ok();
        let created = created.and_then(|time| time.duration_since(UNIX_EPOCH).ok()).map(|time| time.as_nanos() as u64);
        Ok(Answer::opened(file_type(kind), hash.lower).with_opening(created, is_replacement))
    }

    /// Puts `content` at `name` in one step. `old` is the file that is there now.
    pub fn replace(&self, folder: Node, name: &str, old: Option<Node>, content: &[u8]) -> EffectResult {
        os::replace_file(self.file(folder), name, old.map(|old| self.file(old)), content).map(done).map_err(io_failure)
    }

    pub fn read(&self, node: Node, offset: u64, length: usize) -> EffectResult<Vec<u8>> {
        os::read_at(self.file(node), offset, length).map_err(io_failure)
    }

    /// Reads through a new descriptor, so that it works on a file that is open only for writing.
    pub fn read_reopened(&self, node: Node, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        os::read_at(&os::reopen(self.file(node))?, offset, length)
    }

    /// Lists a folder in sorted order, since the system's order differs between machines.
    fn list(&self, node: Node) -> EffectResult {
        let mut entries = os::list_folder(self.file(node)).map_err(io_failure)?;
        entries.sort_by(|one, other| one.1.cmp(&other.1));
        Ok(as_json(&entries))
    }

    pub fn act_on_handle(&mut self, node: Node, action: &FileAction, data: &[u8]) -> EffectResult {
        let this = node.resource();
        match *action {
            FileAction::List => self.list(node),
            FileAction::Write { offset } => os::write_at(self.file(node), offset, data).map(done).map_err(io_failure),
            FileAction::Resize { size } => run_blocking(self.view().set_size(this, size)).map(done),
            FileAction::Sync => run_blocking(self.view().sync(this)).map(done),
            FileAction::Stat { .. } => run_blocking(self.view().stat(this)).map(stat_answer),
            FileAction::Identify { .. } => run_blocking(self.view().metadata_hash(this)).map(identity_answer),
            FileAction::SetTimes { accessed, modified, .. } => {
                run_blocking(self.view().set_times(this, timestamp(accessed), timestamp(modified))).map(done)
            }
            _ => unreachable!("{action:?} takes a path"),
        }
    }

    /// `to` is the new name of a rename or link; `points_to` is what a symbolic link will hold.
    pub fn act_on_path(
        &mut self,
        folder: Node,
        path: &str,
        action: &FileAction,
        to: Option<(Node, &str)>,
        points_to: &str,
    ) -> EffectResult {
        if matches!(action, FileAction::SetTimes { .. }) {
            self.check_type(folder, path, is_followed(action))?;
        }
        if *action == FileAction::Symlink && points_to.starts_with('/') {
            return Err(outside());
        }
        let paths: Vec<_> = [(folder, path)].into_iter().chain(to).collect();
        let mut view = self.view();
        let this = folder.resource();
        let path = path.to_owned();
        let flags = |via| path_flags(via == Via::FollowedPath);
        let answer = match (action, to) {
            (&FileAction::Stat { via }, _) => attempt(view.stat_at(this, flags(via), path)).map(stat_answer),
            (&FileAction::Identify { via }, _) => {
                attempt(view.metadata_hash_at(this, flags(via), path)).map(identity_answer)
            }
            (&FileAction::SetTimes { via, accessed, modified }, _) => {
                attempt(view.set_times_at(this, flags(via), path, timestamp(accessed), timestamp(modified))).map(done)
            }
            (FileAction::MakeFolder, _) => attempt(view.create_directory_at(this, path)).map(done),
            (FileAction::RemoveFolder, _) => {
                attempt(view.remove_directory_at(this, path.trim_end_matches('/').into())).map(done)
            }
            (FileAction::Remove, _) => attempt(view.unlink_file_at(this, path)).map(done),
            (FileAction::Symlink, _) => attempt(view.symlink_at(this, points_to.into(), path)).map(done),
            (FileAction::ReadLink, _) => attempt(view.readlink_at(this, path)).map(Answer::ok),
            (FileAction::Rename { .. }, Some((to, name))) => {
                attempt(view.rename_at(this, path, to.resource(), name.into())).map(done)
            }
            (&FileAction::Link { follow, .. }, Some((to, name))) => {
                attempt(view.link_at(this, path_flags(follow), path, to.resource(), name.into())).map(done)
            }
            _ => unreachable!("{action:?} takes no path"),
        };
        answer.map_err(|code| self.path_failure(code, &paths, is_followed(action)))
    }
}
