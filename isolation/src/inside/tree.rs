//! The sandbox's tree of files, as init builds it. Paths in it are resolved by descriptor and follow no link.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path};

use rustix::fs::{CWD, Dev, FileType, Mode, OFlags, ResolveFlags, fstat, mkdirat, openat, openat2};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, fsconfig_create,
    fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen, move_mount, open_tree, unmount,
};
use rustix::process::{chroot, fchdir, pivot_root};

use crate::sys::mount::restrict;

/// What every mount has, but for devices.
pub(super) const HARMLESS: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
pub(super) const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
/// A full folder gives an error, where it would otherwise use up the machine's memory.
const MEMORY_OPTIONS: [(&str, &str); 3] = [("mode", "755"), ("size", "25%"), ("nr_inodes", "1m")];
const FOLDER_MODE: Mode = Mode::from_raw_mode(0o755);
const FILE_MODE: Mode = Mode::from_raw_mode(0o644);

/// The sandbox's root.
pub(super) struct Tree {
    root: OwnedFd,
    /// Holds the pins, and what is mounted as a cover. In the end the root is mounted over it, so no path leads there.
    staging: OwnedFd,
    staged: usize,
    /// The device and inode of each folder that is pinned.
    pinned_folders: HashSet<(Dev, u64)>,
    /// The file systems that are the sandbox's own memory.
    own_devices: Vec<Dev>,
}

/// A name in an open folder. Nothing may be there yet.
pub(super) struct Place<'a> {
    pub folder: OwnedFd,
    pub name: &'a OsStr,
}

impl Place<'_> {
    /// Opens what is there, even if it is a symbolic link.
    pub fn open(&self) -> io::Result<Option<OwnedFd>> {
        match openat(&self.folder, self.name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()) {
            Err(Errno::NOENT) => Ok(None),
            opened => Ok(Some(opened?)),
        }
    }
}

impl Tree {
    pub fn new() -> io::Result<Self> {
        // The host's `/proc` is the one folder that is sure to be there and is never the source of a bind.
        let staging = new_memory()?;
        attach(&staging, open_host(Path::new("/proc"))?)?;
        let root = new_memory()?;
        mkdirat(&staging, "root", FOLDER_MODE)?;
        attach(&root, open_folder(&staging, "root".as_ref())?)?;
        Ok(Self { own_devices: vec![fstat(&root)?.st_dev], root, staging, staged: 0, pinned_folders: HashSet::new() })
    }

    /// Opens the folder that holds `path`, and creates the folders that are missing on the way.
    pub fn place<'a>(&self, path: &'a Path) -> io::Result<Place<'a>> {
        self.walk(path, |folder, name| {
            self.check_own(folder)?;
            Ok(mkdirat(folder, name, FOLDER_MODE)?)
        })
    }

    /// Opens what is at `path`, if anything is.
    pub fn find(&self, path: &Path) -> io::Result<Option<OwnedFd>> {
        match self.walk(path, |_, _| Err(Errno::NOENT.into())).and_then(|place| place.open()) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
            found => found,
        }
    }

    fn walk<'a>(
        &self,
        path: &'a Path,
        on_missing: impl Fn(&OwnedFd, &OsStr) -> io::Result<()>,
    ) -> io::Result<Place<'a>> {
        let is_plain = path.has_root() && !path.components().any(|part| part == Component::ParentDir);
        let (true, Some(parent), Some(name)) = (is_plain, path.parent(), path.file_name()) else {
            return Err(io::Error::other("the path must be absolute, below the root and without `..`"));
        };
        let mut folder = self.root.try_clone()?;
        for part in parent.iter().skip(1) {
            folder = match open_folder(&folder, part) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    on_missing(&folder, part)?;
                    open_folder(&folder, part)?
                }
                opened => opened?,
            };
        }
        Ok(Place { folder, name })
    }

    /// Fails for a folder of the host, which must not be littered with mount points.
    pub fn check_own(&self, folder: &OwnedFd) -> io::Result<()> {
        let is_own = self.own_devices.contains(&fstat(folder)?.st_dev);
        is_own.then_some(()).ok_or_else(|| io::Error::other("it is missing from a folder of the host"))
    }

    /// Attaches a new mount at `path`, on a mount point of its own kind.
    pub fn mount(&self, mount: &OwnedFd, path: &Path) -> io::Result<()> {
        let place = self.place(path)?;
        if place.open()?.is_none() {
            self.check_own(&place.folder)?;
            create(&place, (!file_type(mount)?.is_dir()).then_some(&[]))?;
        }
        attach(mount, open_without_links(&place.folder, place.name.as_ref(), OFlags::empty())?)
    }

    pub fn mount_memory(&mut self, path: &Path) -> io::Result<()> {
        let memory = new_memory()?;
        self.own_devices.push(fstat(&memory)?.st_dev);
        self.mount(&memory, path)
    }

    /// Creates a file at `path`, or covers the one that is there.
    pub fn add_file(&mut self, path: &Path, contents: &[u8]) -> io::Result<()> {
        let place = self.place(path)?;
        match place.open()? {
            Some(present) => self.cover(&present, Some(contents)),
            None => self.check_own(&place.folder).and_then(|()| create(&place, Some(contents))),
        }
    }

    /// Covers `target` with a read-only file that has these contents, or with an empty folder if there are none.
    pub fn cover(&mut self, target: &OwnedFd, contents: Option<&[u8]>) -> io::Result<()> {
        attach(&self.new_cover(contents)?, target)
    }

    /// Makes such a cover without attaching it.
    pub fn new_cover(&mut self, contents: Option<&[u8]>) -> io::Result<OwnedFd> {
        new_bind(self.stage(contents)?, HARMLESS | READ_ONLY)
    }

    /// Keeps every program from deleting or renaming `target`.
    ///
    /// The kernel refuses that only for a mount point of the caller's own mount namespace, and a nested sandbox can
    /// leave the root's mounts behind. So a bind of `target` is covered in the staging folder. Every nested namespace
    /// gets a copy of that, and can neither reach nor unmount it.
    pub fn pin(&mut self, target: &OwnedFd) -> io::Result<()> {
        let status = fstat(target)?;
        let is_folder = FileType::from_raw_mode(status.st_mode).is_dir();
        if is_folder && !self.pinned_folders.insert((status.st_dev, status.st_ino)) {
            return Ok(());
        }
        let contents = (!is_folder).then_some(&[][..]);
        let bind = new_bind(target, HARMLESS | READ_ONLY)?;
        attach(&bind, self.stage(contents)?)?;
        self.cover(&bind, contents)
    }

    /// Creates a file or folder in the staging folder, and opens it.
    fn stage(&mut self, contents: Option<&[u8]>) -> io::Result<OwnedFd> {
        self.staged += 1;
        let name = format!("cover-{}", self.staged);
        let place = Place { folder: self.staging.try_clone()?, name: name.as_ref() };
        create(&place, contents)?;
        Ok(place.open()?.ok_or(Errno::NOENT)?)
    }

    /// Makes the tree this process's root, and lets go of the host's.
    pub fn enter(&self) -> io::Result<()> {
        restrict(&self.root, READ_ONLY, false)?;
        fchdir(&self.staging)?;
        pivot_root(".", ".")?;
        unmount(".", UnmountFlags::DETACH)?;
        // From a mount on the very top of another, `..` does not lead into that one.
        attach(&self.root, &self.staging)?;
        fchdir(&self.root)?;
        Ok(chroot(".")?)
    }
}

/// Creates a file with these contents, or a folder if there are none.
fn create(place: &Place, contents: Option<&[u8]>) -> io::Result<()> {
    let Some(contents) = contents else { return Ok(mkdirat(&place.folder, place.name, FOLDER_MODE)?) };
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    File::from(openat(&place.folder, place.name, flags, FILE_MODE)?).write_all(contents)
}

pub(super) fn file_type(file: impl AsFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(fstat(file)?.st_mode))
}

/// Opens a real path of the host.
pub(super) fn open_host(path: &Path) -> io::Result<OwnedFd> {
    if !path.has_root() || path.file_name().is_none() {
        return Err(io::Error::other("the path must be absolute and below the root"));
    }
    open_without_links(CWD, path, OFlags::empty())
}

fn open_folder(parent: impl AsFd, name: &OsStr) -> io::Result<OwnedFd> {
    open_without_links(parent, name.as_ref(), OFlags::DIRECTORY)
}

pub(super) fn open_without_links(folder: impl AsFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    match openat2(folder, path, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        Err(Errno::LOOP) => Err(io::Error::other("the path leads through a symbolic link")),
        opened => Ok(opened?),
    }
}

/// Makes a detached copy of `source` and of the mounts beneath it, each with `attributes` added.
pub(super) fn new_bind(source: impl AsFd, attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let mount = open_tree(source, "", flags)?;
    restrict(&mount, attributes, true)?;
    Ok(mount)
}

/// Makes a detached mount of a new file system. An option with an empty value is a flag.
pub(super) fn new_file_system(kind: &str, options: &[(&str, &str)], attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_set_string(&context, "source", kind)?;
    for &(name, value) in options {
        if value.is_empty() { fsconfig_set_flag(&context, name) } else { fsconfig_set_string(&context, name, value) }?;
    }
    fsconfig_create(&context)?;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

fn new_memory() -> io::Result<OwnedFd> {
    new_file_system("tmpfs", &MEMORY_OPTIONS, HARMLESS)
}

pub(super) fn attach(mount: &OwnedFd, target: impl AsFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(mount, "", target, "", flags)?)
}
