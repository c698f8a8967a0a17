//! Replaces a file in one step, so that it is the old one or the new one whenever the process ends.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};

use rustix::fs::{AtFlags, Mode, OFlags, XattrFlags};

/// Linux allows no larger attribute, and no longer list of their names.
const MAX_ATTRIBUTE: usize = 64 << 10;

/// Puts `content` at `name` in `folder`, with the permissions of `old`, which is the file that is there now.
pub fn replace_file(folder: &File, name: &str, old: Option<&File>, content: &[u8]) -> io::Result<()> {
    let temporary = format!(".verbatim-{:016x}.tmp", fastrand::u64(..));
    let mode = Mode::from_raw_mode(if old.is_some() { 0o600 } else { 0o666 });
    let fill = |mut file: &File| {
        old.map_or(Ok(()), |old| copy_permissions(old, file))?;
        file.write_all(content)?;
        file.sync_all()
    };
    let replaced = create(folder, &temporary, mode, fill)
        .and_then(|()| Ok(rustix::fs::renameat(folder, &temporary, folder, name)?));
    if replaced.is_err() {
        let _ = rustix::fs::unlinkat(folder, &temporary, AtFlags::empty());
    }
    replaced.and_then(|()| folder.sync_all())
}

/// Where the file system can, the file gets its name only once it is full, so that a kill leaves no part of it behind.
fn create(folder: &File, name: &str, mode: Mode, fill: impl Fn(&File) -> io::Result<()>) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CLOEXEC;
    #[cfg(target_os = "linux")]
    if let Ok(file) = rustix::fs::openat(folder, ".", flags | OFlags::TMPFILE, mode).map(File::from) {
        fill(&file)?;
        let unnamed = super::files::link_to(&file)?;
        if rustix::fs::linkat(rustix::fs::CWD, unnamed, folder, name, AtFlags::SYMLINK_FOLLOW).is_ok() {
            return Ok(());
        }
    }
    fill(&rustix::fs::openat(folder, name, flags | OFlags::CREATE | OFlags::EXCL, mode)?.into())
}

/// Copies the mode, and as much of the owner and the extended attributes as this user may set.
fn copy_permissions(old: &File, new: &File) -> io::Result<()> {
    let metadata = old.metadata()?;
    let owned = fchown(new, Some(metadata.uid()), Some(metadata.gid()));
    let grouped = owned.or_else(|_| fchown(new, None, Some(metadata.gid())));
    // The rights of the file's group must not pass to another group.
    if (metadata.mode() >> 3) & 0o7 != metadata.mode() & 0o7 && new.metadata()?.gid() != metadata.gid() {
        grouped?;
    }
    let mut names = vec![0; MAX_ATTRIBUTE];
    let mut value = vec![0; MAX_ATTRIBUTE];
    let length = rustix::fs::flistxattr(old, &mut names[..]).unwrap_or_default();
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        if let Ok(length) = rustix::fs::fgetxattr(old, name, &mut value[..]) {
            let _ = rustix::fs::fsetxattr(new, name, &value[..length], XattrFlags::empty());
        }
    }
    if new.metadata()?.permissions() == metadata.permissions() {
        return Ok(());
    }
    new.set_permissions(metadata.permissions())
}
