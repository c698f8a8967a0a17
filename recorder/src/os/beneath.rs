//! Changes files beneath a folder that an untrusted process has written in, following no link.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Component, Path};

use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, open, openat, unlinkat};
use rustix::io::Errno;

const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Creates each folder of `path` that is missing, in place of any link or file that has its name.
pub(crate) fn create_folders_beneath(root: &Path, path: &Path) -> io::Result<OwnedFd> {
    let mut folder = open(root, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    for part in path.components() {
        let Component::Normal(name) = part else { return Err(io::ErrorKind::InvalidInput.into()) };
        folder = match openat(&folder, name, FOLDER, Mode::empty()) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {
                remove_if_present(&folder, name)?;
                mkdirat(&folder, name, Mode::RWXU)
                    .or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) })?;
                openat(&folder, name, FOLDER, Mode::empty())?
            }
            opened => opened?,
        };
    }
    Ok(folder)
}

/// Writes a new file that only its owner can read, in place of any link or file that has its name.
pub(crate) fn replace_file_beneath(root: &Path, path: &Path, contents: &[u8]) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = create_folders_beneath(root, parent)?;
    remove_if_present(&folder, name)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    File::from(openat(&folder, name, flags, Mode::RUSR | Mode::WUSR)?).write_all(contents)
}

fn remove_if_present(folder: &OwnedFd, name: &OsStr) -> io::Result<()> {
    match unlinkat(folder, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn nothing_is_written_through_a_link() {
        let root = tempfile::tempdir().unwrap();
        let outside = tempfile::tempdir().unwrap();
        symlink(outside.path(), root.path().join("folder")).unwrap();
        symlink(outside.path().join("file"), root.path().join("file")).unwrap();
        for name in ["folder/file", "file"] {
            replace_file_beneath(root.path(), Path::new(name), b"new").unwrap();
            assert_eq!(std::fs::read(root.path().join(name)).unwrap(), b"new");
        }
        assert_eq!(outside.path().read_dir().unwrap().count(), 0);
        assert!(replace_file_beneath(root.path(), Path::new("../file"), b"").is_err());
    }
}
