//! Performs the file effects that are granted, and records the facts that let an audit check them.

mod approval;
mod disk;
mod secrets;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Context;
use verbatim_format::{Answer, Call, Code, FactKind, FileAction, FileType, FolderGrant, OpenMode, Via};
use wasmtime_wasi::FsPerms;
use wasmtime_wasi::filesystem::Dir;

use self::disk::{Disk, Node, is_followed};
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
    identity: Option<u64>,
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
                let identity = answer.opened_identity().filter(|_| is_resumed);
                let handle = Handle::new(&String::from_utf8_lossy(&call.target), *mode, None);
                self.handles.insert(*opened, Handle { identity, ..handle });
            }
            Some((handle, FileAction::Close)) => drop(self.handles.remove(&handle)),
            Some(_) => {}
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

/// A path in a call, split into the folder that it starts from and the rest.
#[derive(Clone)]
struct RelativePath<'a> {
    node: Node,
    path: &'a str,
}

impl LiveHandler {
    pub(super) fn offer_folders(&mut self) -> Answer {
        let (declaration, loaded) = self.session.component_at(self.position);
        for (number, (grant, root)) in (1..).zip(loaded.enforced.folders.iter().zip(&declaration.folders)) {
            let node = self.files.disk.add(root.0.clone());
            self.files.handles.insert(number, Handle::new(&grant.at, OpenMode::default(), Some(node)));
        }
        as_json(&loaded.enforced.folders.iter().map(|folder| &folder.at).collect::<Vec<_>>())
    }

    /// Looks up a handle. An inherited one is opened again by its path, under this session's grants.
    fn handle(&mut self, number: u32, target: &str) -> EffectResult<(Handle, Node)> {
        let handle = self.files.handles.get_mut(&number).ok_or_else(|| not_granted(target))?;
        if handle.node.is_none() {
            let (declaration, loaded) = self.session.component_at(self.position);
            let whole = format!("{}/", handle.path.trim_end_matches('/'));
            let candidates = loaded.enforced.folders.iter().zip(&declaration.folders);
            let candidates = candidates.filter_map(|(grant, root)| Some((beneath(&grant.at, &whole)?, root)));
            let (path, root) = candidates.min_by_key(|(path, _)| path.len()).ok_or_else(|| not_granted(target))?;
            let root = self.files.disk.add(root.0.clone());
            let mode = OpenMode { create: false, truncate: false, exclusive: false, ..handle.mode };
            let node = match path.trim_end_matches('/') {
                "" => root,
                _ if mode.write && !root.is_writable => return Err(read_only(target).into()),
                path => self.files.disk.open(root, path, mode)?,
            };
            if handle.identity.is_some() && handle.identity != self.files.disk.describe(node)?.opened_identity() {
                self.files.disk.close(node);
                return Err(
                    Answer::error(Code::NoEntry, format!("the file that was open is no longer at {target}")).into()
                );
            }
            handle.node = Some(node);
        }
        Ok((handle.clone(), handle.node.expect("it is open now")))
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
                self.files
                    .handles
                    .remove(&number)
                    .and_then(|handle| handle.node)
                    .inspect(|node| self.files.disk.close(*node));
                return Ok(Answer::default());
            }
            (EMPTY_ROOT, FileAction::List) => return Ok(Answer::ok("[]")),
            (EMPTY_ROOT, FileAction::Stat { via: Via::Handle }) => return Ok(Answer::typed(FileType::Directory)),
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
            FileAction::Open { opened, mode } => {
                let node = self.files.disk.open(from.node, from.path, *mode)?;
                self.files.handles.insert(*opened, Handle::new(&target, *mode, Some(node)));
                self.record_path(step, FactKind::RealPath, self.files.disk.real_path(node))?;
                self.files.disk.describe(node)
            }
            FileAction::Read { offset, length } => self.read(from.node, *offset, *length as usize),
            _ if action.has_path() => self.act_on_path(step, action, from, to, &detail),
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
        detail: &str,
    ) -> EffectResult {
        let mut opened = Vec::new();
        let mut located = Vec::new();
        let done = (|| {
            for relative in [Some(from), to].into_iter().flatten() {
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

fn read_only(path: &str) -> Answer {
    Answer::denied(Code::ReadOnly, format!("{path} is in a folder that is granted read-only"))
}
