//! Performs the file effects that are granted, and records the facts that let an audit check them.

mod absent;
mod approval;
mod disk;
mod identity;
mod replacement;
mod rights;
mod secrets;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Context;
use verbatim_format::{Answer, Call, Code, FactKind, FileAction, FileType, FolderGrant, OpenMode, Via};
use wasmtime_wasi::FsPerms;
use wasmtime_wasi::filesystem::Dir;

use self::disk::{Disk, Node, is_followed};
use self::identity::Identity;
use self::replacement::{InheritedRead, Replacement};
use super::{EffectResult, LiveHandler, as_json};

const EMPTY_ROOT: u32 = 0;

/// A granted folder. It is opened before any component runs, so that none can change what it is.
pub(crate) struct GrantedFolder(Dir);

impl GrantedFolder {
    pub fn open(grant: &FolderGrant) -> anyhow::Result<Self> {
        let folder =
            std::fs::File::open(&grant.root).with_context(|| format!("cannot open the folder {}", grant.root))?;
        let rights = if grant.writable { FsPerms::ReadWrite } else { FsPerms::ReadOnly };
        Ok(Self(Dir::new(folder, rights, wasmtime_wasi::OpenMode::READ, true)))
    }
}

#[derive(Default)]
pub(super) struct Files {
    disk: Disk,
    handles: BTreeMap<u32, Handle>,
    /// The replacements that are being written, by their handles.
    replacements: BTreeMap<u32, Replacement>,
    /// What was read before this session resumed its parent, by the path that the component sees.
    inherited_reads: BTreeMap<String, Vec<InheritedRead>>,
}

#[derive(Clone)]
struct Handle {
    /// The path as the component sees it.
    path: String,
    mode: OpenMode,
    /// The open file. A handle that a fork inherited has none until it is first used.
    node: Option<Node>,
    /// Changes through the handle itself need no further approval.
    is_approved: bool,
    /// The file's identity when it was first opened, if this session resumes that one.
    identity: Option<Identity>,
}

impl Handle {
    fn new(path: &str, mode: OpenMode, node: Option<Node>) -> Self {
        Self { path: path.into(), mode, is_approved: node.is_some() && mode.changes(), node, identity: None }
    }
}

impl Files {
    /// Updates the handles for an effect that the parent session performed.
    pub fn inherit(&mut self, call: &Call, action: Option<(u32, &FileAction)>, answer: &Answer, is_resumed: bool) {
        match action {
            None => {
                let paths: Vec<String> = serde_json::from_slice(&answer.data).unwrap_or_default();
                self.handles.extend((1..).zip(paths.iter().map(|path| Handle::new(path, OpenMode::default(), None))));
            }
            Some((_, FileAction::Open { opened, mode })) if answer.is_ok() => {
                let identity = is_resumed.then(|| Identity::of(answer));
                let handle = Handle::new(&String::from_utf8_lossy(&call.target), *mode, None);
                self.handles.insert(*opened, Handle { identity, ..handle });
                self.replacements.extend(answer.opens_replacement().then(|| (*opened, Replacement::default())));
            }
            Some((handle, FileAction::Write { offset })) if answer.is_ok() => {
                self.replacements.entry(handle).and_modify(|replacement| replacement.write(*offset, &call.data));
            }
            Some((_, FileAction::Read { offset, .. })) if is_resumed && answer.is_ok() => {
                let path = String::from_utf8_lossy(&call.target).into_owned();
                self.inherited_reads.entry(path).or_default().push(InheritedRead::new(*offset, answer));
            }
            Some((handle, FileAction::Close)) => self.close(handle),
            Some(_) => {}
        }
    }

    fn close(&mut self, number: u32) {
        self.replacements.remove(&number);
        if let Some(node) = self.handles.remove(&number).and_then(|handle| handle.node) {
            self.disk.close(node);
        }
    }
}

fn not_granted(path: &str) -> Answer {
    Answer::denied(Code::NotGranted, format!("{path} is not in a granted folder"))
}

/// Returns the part of `path` below `folder`. The adapter joined the two with one slash.
fn beneath<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    path.strip_prefix(if folder == "/" { "" } else { folder })?.strip_prefix('/')
}

/// Splits a path into the position of the narrowest grant that holds it and the rest.
fn split_granted(folders: &[FolderGrant], path: &str) -> Option<(usize, String)> {
    let whole = format!("{}/", path.trim_end_matches('/'));
    let candidates =
        folders.iter().enumerate().filter_map(|(grant, folder)| Some((grant, beneath(&folder.at, &whole)?)));
    let (grant, rest) = candidates.min_by_key(|(_, rest)| rest.len())?;
    Some((grant, rest.trim_end_matches('/').into()))
}

/// A path in a call, split into the folder that it starts from and the rest.
#[derive(Clone)]
struct RelativePath<'a> {
    node: Node,
    path: &'a str,
}

impl LiveHandler {
    pub(super) fn offer_folders(&mut self) -> Answer {
        let paths: Vec<_> = self.enforced().folders.iter().map(|folder| folder.at.clone()).collect();
        for (grant, path) in paths.iter().enumerate() {
            let node = self.granted_folder(grant);
            self.files.handles.insert(grant as u32 + 1, Handle::new(path, OpenMode::default(), Some(node)));
        }
        as_json(&paths)
    }

    fn granted_folder(&mut self, grant: usize) -> Node {
        let mut folder = self.declaration().folders[grant].0.clone();
        if self.inner_grants(grant).any(|inner| inner.writable) {
            folder.perms = FsPerms::ReadWrite;
        }
        self.files.disk.add(folder, grant)
    }

    /// Splits the path of an inherited handle into one of this session's granted folders and the rest.
    fn split_inherited(&mut self, path: &str) -> EffectResult<(Node, String)> {
        let (grant, rest) = split_granted(&self.enforced().folders, path).ok_or_else(|| not_granted(path))?;
        Ok((self.granted_folder(grant), rest))
    }

    /// Looks up a handle. An inherited one is opened again by its path, under this session's grants.
    fn handle(&mut self, number: u32, target: &str) -> EffectResult<(Handle, Node)> {
        let handle = self.files.handles.get(&number).ok_or_else(|| not_granted(target))?.clone();
        if let Some(node) = handle.node {
            return Ok((handle, node));
        }
        let (root, path) = self.split_inherited(&handle.path)?;
        let mode = OpenMode { create: false, truncate: false, exclusive: false, ..handle.mode };
        let node =
            if path.is_empty() { root } else { self.open(&RelativePath { node: root, path: &path }, mode, target)? };
        if let Some(identity) = handle.identity {
            let found = self.files.disk.describe(node, false);
            let checked = found.and_then(|found| identity.check(Identity::of(&found), handle.mode, target));
            checked.inspect_err(|_| self.files.disk.close(node))?;
        }
        self.files.handles.entry(number).and_modify(|handle| handle.node = Some(node));
        Ok((handle, node))
    }

    fn relative_path<'a>(&mut self, number: u32, target: &'a str, has_path: bool) -> EffectResult<RelativePath<'a>> {
        let (handle, node) = self.handle(number, target)?;
        Ok(RelativePath { node, path: beneath(&handle.path, target).filter(|_| has_path).unwrap_or_default() })
    }

    fn record_path(&self, step: u64, kind: FactKind, path: std::io::Result<PathBuf>) -> EffectResult<()> {
        // If the path is unknown, no fact is recorded, and an audit says that the step cannot be proven.
        Ok(path.map_or(Ok(()), |path| self.writer().fact(step, kind, path.as_os_str().as_encoded_bytes()))?)
    }

    pub(super) fn file(&mut self, step: u64, number: u32, action: &FileAction, call: &Call) -> EffectResult {
        let target = String::from_utf8_lossy(&call.target);
        let detail = String::from_utf8_lossy(&call.detail);
        match (number, action) {
            (_, FileAction::Close) => {
                self.files.close(number);
                return Ok(Answer::default());
            }
            _ if self.files.replacements.contains_key(&number) => {
                return self.act_on_replacement(step, number, action, call);
            }
            (EMPTY_ROOT, FileAction::List) => return Ok(Answer::ok("[]")),
            (EMPTY_ROOT, FileAction::Stat { via: Via::Handle }) => return Ok(Answer::typed(FileType::Directory)),
            (EMPTY_ROOT, _) if self.is_absent(action, &target) => {
                return Ok(Answer::error(Code::NoEntry, "no entry"));
            }
            _ => {}
        }
        let was_open = self.files.handles.get(&number).is_some_and(|handle| handle.node.is_some());
        let from = self.relative_path(number, &target, action.has_path())?;
        if !was_open && !action.has_path() {
            self.record_path(step, FactKind::RealPath, self.files.disk.real_path(from.node))?;
        }
        let to = match action {
            FileAction::Rename { to } | FileAction::Link { to, .. } => Some(self.relative_path(*to, &detail, true)?),
            _ => None,
        };
        if action.changes() {
            self.keep_secrets_whole(from.node, action, call.data.len())?;
            self.permit_change(step, number, action, call, [Some(&from), to.as_ref()])?;
        }
        match action {
            FileAction::Open { opened, mode } if self.is_replacement(*mode) => {
                self.open_replacement(step, *opened, *mode, &from, &target)
            }
            FileAction::Open { opened, mode } => {
                let node = self.open(&from, *mode, &target)?;
                self.files.handles.insert(*opened, Handle::new(&target, *mode, Some(node)));
                self.record_path(step, FactKind::RealPath, self.files.disk.real_path(node))?;
                self.files.disk.describe(node, false)
            }
            FileAction::Read { offset, length } => self.read(from.node, *offset, *length as usize),
            _ if action.has_path() => self.act_on_path(step, action, from, to, &target, &detail),
            _ => self.files.disk.act_on_handle(from.node, action, &call.data),
        }
    }

    /// Where possible, this opens the folder that holds the name and acts there, so that the recorded path is the one
    /// that was acted on.
    fn act_on_path(
        &mut self,
        step: u64,
        action: &FileAction,
        from: RelativePath,
        to: Option<RelativePath>,
        target: &str,
        detail: &str,
    ) -> EffectResult {
        let mut opened = Vec::new();
        let mut located = Vec::new();
        let done = (|| {
            for (relative, given) in [Some(from), to].into_iter().flatten().zip([target, detail]) {
                let (node, path) = self.files.disk.locate(relative.node, relative.path, action)?;
                opened.extend((node != relative.node).then_some(node));
                let real = self.files.disk.real_path(node).map(|folder| folder.join(path).components().collect());
                let real = if is_followed(action) { real.and_then(std::fs::canonicalize) } else { real };
                let is_moved = matches!(action, FileAction::Rename { .. } | FileAction::RemoveFolder);
                if is_moved && real.as_ref().is_ok_and(|path| self.session.workload().grants_folder_within(path)) {
                    return Err(
                        Answer::denied(Code::GrantedFolder, "a granted folder cannot be moved or removed").into()
                    );
                }
                // The path may lead elsewhere than it did before the approval.
                if action.changes() {
                    self.check_writable(&RelativePath { node, path }, action, given)?;
                }
                located.push((RelativePath { node, path }, real));
            }
            let second = located.get(1).map(|(relative, _)| (relative.node, relative.path));
            self.files.disk.act_on_path(located[0].0.node, located[0].0.path, action, second, detail)
        })();
        opened.into_iter().for_each(|node| self.files.disk.close(node));
        if done.is_ok() {
            for (kind, (_, real)) in [FactKind::RealPath, FactKind::NewRealPath].into_iter().zip(located) {
                self.record_path(step, kind, real)?;
            }
        }
        done
    }
}
