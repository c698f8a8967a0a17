//! Divides the machine into overlays.
//!
//! In a user namespace, a folder with a mount beneath it cannot be a lower layer, since that would show what the mount
//! covers. Such a folder is rebuilt in the scratch folder, and each folder in it is dealt with by itself.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::upper::is_writable;
use crate::mountinfo::{self, MountEntry};
use crate::plan::Mount;

/// The folders that are never overlaid.
const SPECIAL: [&str; 4] = ["/proc", "/dev", "/sys", "/run"];
/// In a rebuilt folder, a larger file is bound read-only instead of being copied.
const MAX_COPIED_BYTES: u64 = 1 << 20;

struct Layout<'a> {
    needed: &'a [PathBuf],
    scratch: &'a Path,
    host_mounts: Vec<MountEntry>,
    mounts: Vec<Mount>,
}

/// Gives the view's mounts. The overlays' own folders are left for [`super::upper`] to make.
pub(super) fn mounts(needed: &[PathBuf], scratch: &Path) -> io::Result<Vec<Mount>> {
    let host_mounts = mountinfo::parse(&fs::read("/proc/self/mountinfo")?);
    let mounts = vec![Mount::Proc, Mount::Dev, Mount::Memory { at: "/run".into() }];
    let mut layout = Layout { needed, scratch, host_mounts, mounts };
    if Path::new("/sys").is_dir() {
        layout.mounts.push(Mount::Bind { source: "/sys".into(), at: "/sys".into(), writable: false });
    }
    for (path, metadata) in layout.entries("/".as_ref()) {
        if metadata.is_dir() && !SPECIAL.map(Path::new).contains(&&*path) {
            layout.add_folder(&path)?;
        } else if metadata.is_symlink() {
            layout.mounts.push(Mount::Link { target: fs::read_link(&path)?, at: path });
        } else if metadata.is_file() {
            layout.bind(path);
        }
    }
    let is_left_out = |folder: &&PathBuf| ["/run", "/dev/shm"].iter().any(|empty| is_beneath(folder, empty.as_ref()));
    let left_out: BTreeSet<_> = needed.iter().filter(is_left_out).collect();
    for folder in left_out.iter().filter(|folder| !left_out.iter().any(|outer| is_beneath(folder, outer))) {
        layout.add_folder(folder)?;
    }
    layout.mounts.push(Mount::Hidden { at: scratch.into() });
    Ok(layout.mounts)
}

fn is_beneath(path: &Path, folder: &Path) -> bool {
    path != folder && path.starts_with(folder)
}

impl Layout<'_> {
    fn add_folder(&mut self, folder: &Path) -> io::Result<()> {
        // Some file systems cannot be overlaid. They are left empty, since a bind would lead to their sockets.
        let is_optional = folder != "/usr" && !self.needed.iter().any(|needed| needed.starts_with(folder));
        let top_mount = self.host_mounts.iter().rfind(|mount| mount.point == folder);
        let is_automatic = top_mount.is_some_and(|mount| mount.file_system == "autofs");
        let scratch = self.scratch.join(self.mounts.len().to_string());
        if !self.host_mounts.iter().any(|mount| is_beneath(&mount.point, folder)) {
            if !is_automatic {
                self.mounts.push(Mount::Overlay { source: folder.into(), at: folder.into(), scratch, is_optional });
            }
            return Ok(());
        }
        let lower = scratch.join("lower");
        fs::create_dir_all(&lower)?;
        self.mounts.push(Mount::Overlay { source: lower.clone(), at: folder.into(), scratch, is_optional: false });
        for (path, metadata) in self.entries(folder) {
            let copy = lower.join(path.file_name().expect("an entry has a name"));
            if metadata.is_dir() {
                fs::create_dir(copy)?;
                self.add_folder(&path)?;
            } else if let Ok(target) = fs::read_link(&path) {
                symlink(target, copy)?;
            } else if metadata.is_file() && !copy_if_changeable(&path, &metadata, &copy) {
                File::create(copy)?;
                self.bind(path);
            }
        }
        Ok(())
    }

    /// Other programs go on working, so a file that was listed may be gone before it is mounted.
    fn bind(&mut self, file: PathBuf) {
        self.mounts.push(Mount::OptionalFile { at: file });
    }

    /// What the user can see in a folder. One that cannot be listed may still lead to a needed folder.
    fn entries(&self, folder: &Path) -> Vec<(PathBuf, Metadata)> {
        let listed = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let on_the_way = self.needed.iter().filter_map(|path| path.ancestors().find(|it| it.parent() == Some(folder)));
        let paths: BTreeSet<_> = listed.chain(on_the_way.map(PathBuf::from)).collect();
        let paths = paths.into_iter().filter(|path| path != self.scratch);
        paths.filter_map(|path| fs::symlink_metadata(&path).ok().map(|metadata| (path, metadata))).collect()
    }
}

/// Copies a small file that the user could change or replace, and says whether it did.
fn copy_if_changeable(file: &Path, metadata: &Metadata, copy: &Path) -> bool {
    let is_changeable = is_writable(file) || file.parent().is_some_and(is_writable);
    let keep_time = || File::open(copy)?.set_modified(metadata.modified()?);
    is_changeable && metadata.len() <= MAX_COPIED_BYTES && fs::copy(file, copy).and_then(|_| keep_time()).is_ok()
}
