//! An open folder. Everything is done by descriptor and one name at a time, so no link is ever followed.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat, Timespec, Timestamps};

use crate::entry::{Entry, EntryKind, Time};

const AS_FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);
/// On Linux, passing through a folder needs no permission to list it.
#[cfg(target_os = "linux")]
const PASS_THROUGH: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const PASS_THROUGH: OFlags = OFlags::RDONLY;

/// Differs after any change to a file, even one that puts its size and modification time back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stamp {
    /// The device and the inode.
    pub identity: (u64, u64),
    pub size: u64,
    pub modified: Time,
    pub changed: Time,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Status {
    pub kind: EntryKind,
    pub mode: u32,
    /// The user and the group.
    pub owner: (u32, u32),
    pub stamp: Stamp,
}

impl Status {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between platforms")]
    fn new(stat: Stat) -> Self {
        let kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => EntryKind::File,
            FileType::Directory => EntryKind::Folder,
            FileType::Symlink => EntryKind::Link,
            _ => EntryKind::Special,
        };
        let stamp = Stamp {
            identity: (stat.st_dev as u64, stat.st_ino as u64),
            size: stat.st_size as u64,
            modified: Time { seconds: stat.st_mtime as i64, nanoseconds: stat.st_mtime_nsec as u32 },
            changed: Time { seconds: stat.st_ctime as i64, nanoseconds: stat.st_ctime_nsec as u32 },
        };
        let mode = if kind == EntryKind::Link { 0o777 } else { stat.st_mode as u32 & 0o7777 };
        Self { kind, mode, owner: (stat.st_uid, stat.st_gid), stamp }
    }

    pub fn of(file: impl AsFd) -> io::Result<Self> {
        Ok(Self::new(fs::fstat(file)?))
    }

    /// The entry, without its content.
    pub fn entry(&self) -> Entry {
        let size = if self.kind == EntryKind::Folder { 0 } else { self.stamp.size };
        Entry { kind: self.kind, mode: self.mode, size, modified: self.stamp.modified, content: None, omission: None }
    }
}

pub(crate) struct Folder(OwnedFd);

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Folder {
    /// Opens a folder that the user named. Only here are links followed.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, AS_FOLDER | PASS_THROUGH, Mode::empty())?))
    }

    /// Opens a folder beneath this one, to act on the names in it. The path must have no `..`.
    pub fn descend(&self, path: &[u8]) -> io::Result<Self> {
        let mut folder = Self(self.0.try_clone()?);
        for name in path.split(|byte| *byte == b'/').filter(|name| !name.is_empty()) {
            folder = Self(fs::openat(&folder, name, AS_FOLDER | PASS_THROUGH | OFlags::NOFOLLOW, Mode::empty())?);
        }
        Ok(folder)
    }

    /// Opens a folder in this one, also for listing it and setting its mode.
    pub fn child(&self, name: &[u8]) -> io::Result<Self> {
        Ok(Self(fs::openat(self, name, AS_FOLDER | OFlags::NOFOLLOW, Mode::empty())?))
    }

    /// The names in a folder that [`Self::child`] opened, in no order.
    pub fn names(&self) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>> + use<>> {
        let names = fs::Dir::new(self.0.try_clone()?)?.map(|entry| Ok(entry?.file_name().to_bytes().to_vec()));
        Ok(names.filter(|name| !matches!(name.as_deref(), Ok(b"." | b".."))))
    }

    pub fn status(&self, name: &[u8]) -> io::Result<Status> {
        Ok(Status::new(fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW)?))
    }

    /// Opens a regular file. It does not wait if a FIFO has taken the file's place.
    pub fn open_file(&self, name: &[u8]) -> io::Result<(File, Status)> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(fs::openat(self, name, flags, Mode::empty())?);
        let status = Status::of(&file)?;
        if status.kind == EntryKind::File {
            Ok((file, status))
        } else {
            Err(io::Error::other("it is no longer a file"))
        }
    }

    pub fn read_link(&self, name: &[u8]) -> io::Result<Vec<u8>> {
        Ok(fs::readlinkat(self, name, Vec::new())?.into_bytes())
    }

    /// Creates an owner-only file. Fails if anything has that name.
    pub fn create_file(&self, name: &[u8]) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(fs::openat(self, name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    pub fn create_link(&self, name: &[u8], target: &[u8]) -> io::Result<()> {
        Ok(fs::symlinkat(target, self, name)?)
    }

    /// Creates an owner-only folder.
    pub fn create_folder(&self, name: &[u8]) -> io::Result<()> {
        Ok(fs::mkdirat(self, name, Mode::RWXU)?)
    }

    pub fn set_modified(&self, name: &[u8], time: Time) -> io::Result<()> {
        let time = Timespec { tv_sec: time.seconds, tv_nsec: time.nanoseconds.into() };
        let times = Timestamps { last_access: time, last_modification: time };
        Ok(fs::utimensat(self, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

pub(crate) fn set_mode(file: impl AsFd, mode: u32) -> io::Result<()> {
    Ok(fs::fchmod(file, Mode::from_raw_mode(mode as _))?)
}
