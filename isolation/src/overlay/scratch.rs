//! The private folder that takes a view's writes.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// The file systems that can be an overlay's upper layer: ext4, XFS, Btrfs, F2FS and tmpfs. A container's root is itself
/// an overlay, and cannot.
const UPPER_FILE_SYSTEMS: [u32; 5] = [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x0102_1994];
const PRIVATE: u32 = 0o700;

/// Removed when dropped.
#[derive(Debug)]
pub struct Scratch(PathBuf);

impl Scratch {
    /// Makes one where it can be the upper layer of an overlay.
    pub fn create() -> io::Result<Self> {
        let can_be_upper = |folder: &PathBuf| {
            rustix::fs::statfs(folder).is_ok_and(|it| UPPER_FILE_SYSTEMS.contains(&(it.f_type as u32)))
        };
        let mut error = io::Error::other("no temporary folder can hold an overlay; set TMPDIR to one on ext4 or tmpfs");
        for parent in [std::env::temp_dir(), "/var/tmp".into(), "/dev/shm".into()].into_iter().filter(can_be_upper) {
            let mut builder = tempfile::Builder::new();
            builder.prefix("verbatim-overlay-").permissions(Permissions::from_mode(PRIVATE));
            match parent.canonicalize().and_then(|parent| builder.tempdir_in(parent)) {
                Ok(folder) => return Ok(Self(folder.keep())),
                Err(refusal) => error = refusal,
            }
        }
        Err(error)
    }

    /// Its real path.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The sandbox chose the modes and the depth. So each folder is opened up, and moved to the top before it is emptied.
    fn remove(&self) -> io::Result<()> {
        let mut pending = vec![self.0.clone()];
        let mut moved = 0;
        while let Some(folder) = pending.pop() {
            for entry in fs::read_dir(&folder)?.collect::<io::Result<Vec<_>>>()? {
                if !entry.file_type()?.is_dir() {
                    fs::remove_file(entry.path())?;
                    continue;
                }
                moved += 1;
                let top = self.0.join(format!("removed-{moved}"));
                make_accessible(&entry.path())?;
                fs::rename(entry.path(), &top)?;
                pending.push(top);
            }
            if folder != self.0 {
                fs::remove_dir(folder)?;
            }
        }
        fs::remove_dir(&self.0)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // What cannot be removed is private, and in a temporary folder.
        let _ = self.remove();
    }
}

/// Gives the owner every right to a file or folder in the scratch folder.
pub(super) fn make_accessible(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(PRIVATE))
}
