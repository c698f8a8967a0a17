//! Whether a file effect is granted and approved, and the facts that let an audit check it.

mod disk;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Context;
use verbatim_format::{Answer, Call, Code, FactKind, FileAction, FileType, FolderGrant, Gate, NewTime, OpenMode, Via};
use wasmtime_wasi::FsPerms;
use wasmtime_wasi::filesystem::Dir;

use self::disk::{Disk, Node, is_followed};
use super::{LiveHandler, Outcome, as_json, excerpt};

const EMPTY_ROOT: u32 = 0;

/// A granted folder. It is opened before any component runs, so that none can change what it is.
pub(crate) struct Root(Dir);

impl Root {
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
    /// As the component knows it.
    path: String,
    mode: OpenMode,
    /// None for one that the session before a fork opened, until it is needed.
    node: Option<Node>,
    /// Changes through the handle itself need no further approval.
    is_approved: bool,
    /// What the file was when a resumed session opened it.
    identity: Option<u64>,
}

impl Handle {
    fn new(path: &str, mode: OpenMode, node: Option<Node>) -> Self {
        Self { path: path.into(), mode, is_approved: node.is_some() && mode.changes(), node, identity: None }
    }
}

impl Files {
    /// Follows an effect that another session carried out.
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

/// What is left of a path beneath a folder's, which the adapter joined with one slash.
fn beneath<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    path.strip_prefix(if folder == "/" { "" } else { folder })?.strip_prefix('/')
}

/// A path of a call: the folder that it starts from, and the rest.
#[derive(Clone)]
struct Place<'a> {
    node: Node,
    path: &'a str,
}

impl LiveHandler {
    pub(super) fn offer_folders(&mut self) -> Answer {
        let (seat, member) = self.session.seat(self.seat);
        for (number, (grant, root)) in (1..).zip(member.reach.folders.iter().zip(&seat.roots)) {
            let node = self.files.disk.add(root.0.clone());
            self.files.handles.insert(number, Handle::new(&grant.at, OpenMode::default(), Some(node)));
        }
        as_json(&member.reach.folders.iter().map(|folder| &folder.at).collect::<Vec<_>>())
    }

    /// An inherited handle is opened again, by its path, under today's grants.
    fn handle(&mut self, number: u32, target: &str) -> Outcome<(Handle, Node)> {
        let handle = self.files.handles.get_mut(&number).ok_or_else(|| not_granted(target))?;
        if handle.node.is_none() {
            let (seat, member) = self.session.seat(self.seat);
            let whole = format!("{}/", handle.path.trim_end_matches('/'));
            let candidates = member.reach.folders.iter().zip(&seat.roots);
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

    fn place<'a>(&mut self, number: u32, target: &'a str, has_path: bool) -> Outcome<Place<'a>> {
        let (handle, node) = self.handle(number, target)?;
        Ok(Place { node, path: beneath(&handle.path, target).filter(|_| has_path).unwrap_or_default() })
    }

    fn note_path(&self, step: u64, kind: FactKind, path: std::io::Result<PathBuf>) -> Outcome<()> {
        // With no fact, an audit says that the step cannot be proven.
        Ok(path.map_or(Ok(()), |path| self.writer().fact(step, kind, path.as_os_str().as_encoded_bytes()))?)
    }

    pub(super) fn file(&mut self, step: u64, number: u32, action: &FileAction, call: &Call) -> Outcome {
        let (target, detail) = (String::from_utf8_lossy(&call.target), String::from_utf8_lossy(&call.detail));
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
        let from = self.place(number, &target, action.has_path())?;
        if !was_open && !action.has_path() {
            self.note_path(step, FactKind::RealPath, self.files.disk.real_path(from.node))?;
        }
        let to = match action {
            FileAction::Rename { to } | FileAction::Link { to, .. } => Some(self.place(*to, &detail, true)?),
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
                self.note_path(step, FactKind::RealPath, self.files.disk.real_path(node))?;
                self.files.disk.describe(node)
            }
            FileAction::Read { offset, length } => self.read(from.node, *offset, *length as usize),
            _ if action.has_path() => self.act_on_path(step, action, from, to, &detail),
            _ => self.files.disk.act_on_handle(from.node, action, &call.data),
        }
    }

    fn permit_change(
        &mut self,
        step: u64,
        number: u32,
        action: &FileAction,
        call: &Call,
        places: [Option<&Place>; 2],
    ) -> Outcome<()> {
        let (target, handle) = (String::from_utf8_lossy(&call.target), &self.files.handles[&number]);
        for (place, path) in places.iter().zip([&call.target, &call.detail]) {
            if place.is_some_and(|place| !place.node.is_writable) {
                return Err(read_only(&String::from_utf8_lossy(path)).into());
            }
        }
        if matches!(action, FileAction::Write { .. } | FileAction::Resize { .. }) && !handle.mode.write {
            return Err(Answer::error(Code::BadDescriptor, format!("{target} is not open for writing")).into());
        }
        if (action.has_path() || !handle.is_approved) && self.reach().approve.contains(&Gate::Write) {
            let mut question = describe_change(action, call);
            for (place, follows) in places.into_iter().flatten().zip([follows_link(action), false]) {
                let path = self.files.disk.expected_path(place.node, place.path, follows)?;
                question += &format!("\non this machine: {}", path.display());
            }
            self.approve(step, Gate::Write, || question)?;
            self.files.handles.entry(number).and_modify(|handle| handle.is_approved = handle.mode.changes());
        }
        Ok(self.writer().commit()?)
    }

    /// Where it can, this opens the folder that holds the name and acts there, so that the fact is what was acted on.
    fn act_on_path(&mut self, step: u64, action: &FileAction, from: Place, to: Option<Place>, detail: &str) -> Outcome {
        let (mut opened, mut located) = (Vec::new(), Vec::new());
        let done = (|| {
            for place in [Some(from), to].into_iter().flatten() {
                let (node, path) = self.files.disk.locate(place.node, place.path, action)?;
                opened.extend((node != place.node).then_some(node));
                let real = self.files.disk.real_path(node).map(|folder| folder.join(path).components().collect());
                let real = if is_followed(action) { real.and_then(std::fs::canonicalize) } else { real };
                let is_moved = matches!(action, FileAction::Rename { .. } | FileAction::RemoveFolder);
                if is_moved && real.as_ref().is_ok_and(|path| self.session.workload().grants_folder_within(path)) {
                    return Err(
                        Answer::denied(Code::GrantedFolder, "a granted folder cannot be moved or removed").into()
                    );
                }
                located.push((Place { node, path }, real));
            }
            let second = located.get(1).map(|(place, _)| (place.node, place.path));
            self.files.disk.act_on_path(located[0].0.node, located[0].0.path, action, second, detail)
        })();
        opened.into_iter().for_each(|node| self.files.disk.close(node));
        if done.is_ok() {
            for (kind, (_, real)) in [FactKind::RealPath, FactKind::NewRealPath].into_iter().zip(located) {
                self.note_path(step, kind, real)?;
            }
        }
        done
    }

    /// What was left of a secret that had been cut or partly overwritten would not be recognised, and could be read.
    fn keep_secrets_whole(&self, node: Node, action: &FileAction, length: usize) -> Outcome<()> {
        let scrubber = &self.session.workload().scrubber;
        let edges = match *action {
            _ if scrubber.is_empty() => return Ok(()),
            FileAction::Write { offset: Some(offset) } => [offset, offset.saturating_add(length as u64)],
            FileAction::Resize { size } => [size; 2],
            _ => return Ok(()),
        };
        for edge in edges {
            let before = edge.min(scrubber.reach() as u64) as usize;
            // What the host cannot read, no component can.
            let bytes = self.files.disk.read_anew(node, edge - before as u64, before + scrubber.reach());
            if scrubber.touches(&bytes.unwrap_or_default(), before..before) {
                return Err(Answer::denied(Code::Secret, "this would cut the value of a secret in two").into());
            }
        }
        Ok(())
    }

    /// Looks a little to each side, so that a secret cannot be read in parts.
    fn read(&self, node: Node, offset: u64, length: usize) -> Outcome {
        let scrubber = &self.session.workload().scrubber;
        let before = offset.min(scrubber.reach() as u64) as usize;
        let mut bytes = self.files.disk.read(node, offset - before as u64, before + length + scrubber.reach() + 1)?;
        if scrubber.touches(&bytes, before..before + length) {
            return Ok(Answer::denied(Code::Secret, "this part of the file holds the value of a secret"));
        }
        let is_end = bytes.len() <= before + length;
        bytes.truncate(before + length);
        bytes.drain(..before.min(bytes.len()));
        Ok(Answer::bytes(bytes, is_end))
    }
}

/// Whether a link at the end of the action's first path is followed.
fn follows_link(action: &FileAction) -> bool {
    match action {
        FileAction::Open { mode, .. } => mode.follow,
        _ => is_followed(action),
    }
}

fn read_only(path: &str) -> Answer {
    Answer::denied(Code::ReadOnly, format!("{path} is in a folder that is granted read-only"))
}

fn describe_change(action: &FileAction, call: &Call) -> String {
    let (path, other) = (excerpt(&call.target), excerpt(&call.detail));
    match action {
        FileAction::Open { mode, .. } => {
            let create = if mode.create { ", creating it if it is missing" } else { "" };
            let truncate = if mode.truncate { ", erasing what it holds" } else { "" };
            format!("open {path} and write anything to it{create}{truncate}")
        }
        FileAction::Write { .. } => format!("write this, and anything more, to {path}\n{}", excerpt(&call.data)),
        FileAction::Resize { size } => format!("make {path} {size} bytes long"),
        FileAction::SetTimes { modified: NewTime::Keep, .. } => format!("set the access time of {path}"),
        FileAction::SetTimes { .. } => format!("set the times of {path}"),
        FileAction::MakeFolder => format!("make the folder {path}"),
        FileAction::RemoveFolder => format!("remove the empty folder {path}"),
        FileAction::Rename { .. } => format!("rename {path} to {other}, replacing what is there"),
        FileAction::Link { .. } => format!("give {path} the further name {other}"),
        FileAction::Symlink => format!("make {path} a symbolic link to {other}"),
        _ => format!("{} {path}", action.into_str()),
    }
}
