//! The real folders as a restore sees and changes them. No link is followed, not even above a granted folder.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, ensure};
use rustix::fs::{self, AtFlags, Gid, Mode, Uid};
use rustix::io::Errno;
use verbatim_format::{Digest, SessionId};

use crate::checkout::create;
use crate::contents::{Contents, hash_all};
use crate::entry::{Entry, EntryKind};
use crate::folder::{Folder, Status, set_mode};
use crate::paths;
use crate::scan::MAX_FILE;

pub(super) struct Disk {
    root: Folder,
    /// The name under which a file is written before it takes its place. It is the same in each run, so that one can
    /// clear up after another.
    pub draft: Vec<u8>,
}

impl Disk {
    pub fn open(session: SessionId) -> io::Result<Self> {
        Ok(Self { root: Folder::open(Path::new("/"))?, draft: format!(".verbatim-restore-{session}").into() })
    }

    /// What is at a path. There is nothing beneath a link or a file.
    pub fn status(&self, path: &[u8]) -> io::Result<Option<Status>> {
        let (parent, name) = paths::split(path);
        match self.root.descend(parent).and_then(|parent| parent.status(name)) {
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)) => {
                Ok(None)
            }
            status => status.map(Some),
        }
    }

    pub fn is_folder(&self, path: &[u8]) -> io::Result<bool> {
        Ok(self.status(path)?.is_some_and(|status| status.kind == EntryKind::Folder))
    }

    /// The plain hash of a file, or of a link's target.
    pub fn hash(&self, path: &[u8], kind: EntryKind) -> io::Result<Digest> {
        let (parent, name) = paths::split(path);
        let parent = self.root.descend(parent)?;
        match kind {
            EntryKind::Link => Ok(Digest::of(&parent.read_link(name)?)),
            _ => Ok(hash_all(parent.open_file(name)?.0.take(MAX_FILE + 1))?.0),
        }
    }

    pub fn names(&self, folder: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        self.root.descend(folder)?.child(b".")?.names()?.collect()
    }

    /// Changes the names in a folder, which is made writable for that long if it is not.
    fn change_in(&self, folder: &[u8], change: impl FnOnce(&Folder) -> Result<()>) -> Result<()> {
        let folder = self.root.descend(folder)?;
        let mode = Status::of(&folder)?.mode;
        if mode & 0o200 != 0 {
            return change(&folder);
        }
        let folder = folder.child(b".")?;
        set_mode(&folder, mode | 0o200)?;
        let changed = change(&folder);
        set_mode(&folder, mode)?;
        changed
    }

    /// Removes a file, a link or an empty folder.
    pub fn remove(&self, path: &[u8], found: &Status) -> Result<()> {
        let (parent, name) = paths::split(path);
        self.ensure_unchanged(path, Some(found))?;
        let flags = if found.kind == EntryKind::Folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        self.change_in(parent, |parent| Ok(fs::unlinkat(parent, name, flags)?))
    }

    pub fn remove_draft(&self, folder: &[u8]) -> Result<()> {
        let path = paths::join(folder, &self.draft);
        self.status(&path)?.map_or(Ok(()), |draft| self.remove(&path, &draft))
    }

    /// Makes a folder, or sets the mode of the one that was found.
    pub fn put_folder(&self, path: &[u8], found: Option<&Status>, mode: u32) -> Result<()> {
        let (parent, name) = paths::split(path);
        if found.is_none() {
            self.change_in(parent, |parent| Ok(parent.create_folder(name)?))?;
        }
        Ok(set_mode(self.root.descend(parent)?.child(name)?, mode)?)
    }

    /// Sets the mode of what was found, which need not be readable.
    pub fn put_mode(&self, path: &[u8], found: &Status, mode: u32) -> Result<()> {
        let (parent, name) = paths::split(path);
        let parent = self.root.descend(parent)?;
        self.ensure_unchanged(path, Some(found))?;
        Ok(fs::chmodat(&parent, name, Mode::from_raw_mode(mode as _), AtFlags::empty())?)
    }

    /// Writes the draft. It gets the owner of what it replaces, where the user may give a file away.
    fn create_draft(
        &self,
        parent: &Folder,
        found: Option<&Status>,
        entry: &Entry,
        contents: &dyn Contents,
    ) -> Result<()> {
        let draft = self.draft.as_slice();
        create(parent, draft, &Entry { mode: 0o600, ..*entry }, contents)?;
        let file = (entry.kind == EntryKind::File).then(|| parent.open_file(draft)).transpose()?;
        if let Some((user, group)) = found.map(|found| found.owner) {
            let user = Some(Uid::from_raw(user));
            let group = Some(Gid::from_raw(group));
            match fs::chownat(parent, draft, user, group, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::PERM | Errno::INVAL | Errno::NOTSUP) => {}
                changed => changed?,
            }
        }
        // The mode comes last, since a change of owner clears the set-id bits.
        if let Some((file, _)) = file {
            set_mode(&file, entry.mode)?;
        }
        Ok(())
    }

    /// Puts a file or link in place in one step. It is dated now, so that build tools see that it has changed.
    pub fn put_file(&self, path: &[u8], found: Option<&Status>, entry: &Entry, contents: &dyn Contents) -> Result<()> {
        let (parent, name) = paths::split(path);
        self.change_in(parent, |parent| {
            let put = || -> Result<()> {
                self.create_draft(parent, found, entry, contents)?;
                self.ensure_unchanged(path, found)?;
                Ok(fs::renameat(parent, &self.draft, parent, name)?)
            };
            put().inspect_err(|_| _ = fs::unlinkat(parent, &self.draft, AtFlags::empty()))
        })
    }

    /// The time of the last change is not compared, since removing another link to a file moves it.
    fn ensure_unchanged(&self, path: &[u8], found: Option<&Status>) -> Result<()> {
        let facts = |status: &Status| {
            let file = (status.kind != EntryKind::Folder).then_some((status.stamp.size, status.stamp.modified));
            (status.stamp.identity, file)
        };
        ensure!(self.status(path)?.as_ref().map(facts) == found.map(facts), "it has changed since the restore began");
        Ok(())
    }
}
