//! Keeps the mounts on the host's files in place.
//!
//! No program inside can remove them, but the kernel drops one when the user replaces its file from outside. It is then
//! put back. The new file is exposed until then, and stays so in nested sandboxes that are already running.

use std::collections::{BTreeSet, HashSet};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{io, thread};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, statx};
use rustix::io::Errno;
use rustix::mount::MountAttrFlags;
use rustix::thread::CapabilitySet;

use super::privileges;
use super::tree::{Tree, attach, file_type, new_bind};
use crate::remount_log::RemountLog;

/// All that the thread keeps. Without the second, a program could keep a mount from coming back by closing a folder on
/// the way.
const HELD: CapabilitySet = CapabilitySet::SYS_ADMIN.union(CapabilitySet::DAC_READ_SEARCH);

/// The place of a mount in a folder of the host.
pub(super) struct MountPoint {
    pub at: PathBuf,
    /// The place of the outermost bind around it.
    pub outer: PathBuf,
}

impl MountPoint {
    /// Pins `target`, which is at this place, and the folders on the way. Such a folder could otherwise be moved into
    /// one that a nested sandbox has bound without the mounts beneath it, and so show what a cover hides.
    pub fn pin(&self, tree: &mut Tree, target: &OwnedFd) -> io::Result<()> {
        for folder in self.at.ancestors().skip(1).take_while(|folder| *folder != self.outer) {
            tree.pin(&tree.find(folder)?.ok_or(Errno::NOENT)?)?;
        }
        tree.pin(target)
    }
}

/// A mount that can be made again.
pub(super) struct Remount {
    pub point: MountPoint,
    pub kind: RemountKind,
}

pub(super) enum RemountKind {
    /// A cover, which has these contents if it is a file.
    Cover(Vec<u8>),
    /// A bind of what is there over itself.
    Bind(MountAttrFlags),
}

/// Starts the thread that keeps `mounts` in place. Outer mounts must come first.
pub(super) fn spawn(mut tree: Tree, mounts: Vec<Remount>, mut log: RemountLog) -> io::Result<()> {
    let changes = inotify::init(CreateFlags::CLOEXEC)?;
    thread::Builder::new().spawn(move || keep(&mut tree, &mounts, &mut log, &changes)).map(drop)
}

fn keep(tree: &mut Tree, mounts: &[Remount], log: &mut RemountLog, changes: &OwnedFd) -> io::Result<()> {
    privileges::limit_thread(HELD)?;
    let folders: BTreeSet<_> = mounts.iter().flat_map(|mount| mount.point.at.ancestors().skip(1)).collect();
    let names: HashSet<_> = mounts.iter().flat_map(|mount| &mount.point.at).map(OsStrExt::as_bytes).collect();
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut reader = inotify::Reader::new(changes, &mut buffer);
    loop {
        // A folder or file may be missing for now. Whatever fails, the host finds the mount missing at the end.
        for folder in &folders {
            _ = inotify::add_watch(changes, *folder, WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::ONLYDIR);
        }
        for mount in mounts {
            _ = put_back(tree, mount, log);
        }
        loop {
            let event = match reader.next() {
                Err(Errno::INTR) => continue,
                event => event?,
            };
            let is_on_the_way = event.file_name().is_some_and(|name| names.contains(name.to_bytes()));
            if is_on_the_way || event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                break;
            }
        }
    }
}

/// Gives what is at the mount's place, if the mount is gone from it.
fn exposed(tree: &Tree, mount: &Remount) -> io::Result<Option<OwnedFd>> {
    let Some(target) = tree.find(&mount.point.at)? else { return Ok(None) };
    let status = statx(&target, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?;
    Ok((!status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)).then_some(target))
}

fn put_back(tree: &mut Tree, mount: &Remount, log: &mut RemountLog) -> io::Result<()> {
    let Some(target) = exposed(tree, mount)? else { return Ok(()) };
    // The log comes first, so that no mount is back without the host's knowledge.
    log.add(&mount.point.at)?;
    let new_mount = match &mount.kind {
        RemountKind::Cover(contents) => tree.new_cover((!file_type(&target)?.is_dir()).then_some(contents)),
        RemountKind::Bind(attributes) => new_bind(&target, *attributes),
    };
    attach(&new_mount?, &target)?;
    mount.point.pin(tree, &target)
}
