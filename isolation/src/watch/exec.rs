//! What a call of `execve` or `execveat` asks for.

use std::ffi::OsString;
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::call::Call;

/// The most memory that the arguments of one program take here.
pub(super) const ARGUMENT_BYTES: usize = 256 << 10;

pub(super) struct Exec {
    pub path: PathBuf,
    pub arguments: Vec<OsString>,
    pub cwd: PathBuf,
    pub is_partial: bool,
}

impl Exec {
    /// Returns None for any other call.
    pub fn read(call: &Call) -> Option<Self> {
        let (folder, path, list) = match (call.number, call.arguments) {
            (libc::SYS_execve, [path, list, ..]) => (libc::AT_FDCWD, path, list),
            (libc::SYS_execveat, [folder, path, list, ..]) => (folder as i32, path, list),
            _ => return None,
        };
        let path = call.read_path(path).map(|path| in_folder(call, folder, path));
        let cwd = call.path_of(libc::AT_FDCWD);
        let mut arguments = Vec::new();
        let has_all_arguments = read_arguments(call, list, &mut arguments).is_some();
        let is_partial = path.is_none() || cwd.is_none() || !has_all_arguments;
        Some(Self { path: path.unwrap_or_default(), arguments, cwd: cwd.unwrap_or_default(), is_partial })
    }

    /// Whether the caller's root certainly lacks the file. A link could lead the host elsewhere, so none is followed.
    pub fn is_missing(&self, call: &Call) -> bool {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let Ok(root) = rustix::fs::open(format!("/proc/{}/root", call.thread), flags, Mode::empty()) else {
            return false;
        };
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        call.number == libc::SYS_execve
            && self.path.is_absolute()
            && rustix::fs::openat2(root, &self.path, flags, Mode::empty(), resolve).err() == Some(Errno::NOENT)
    }
}

fn in_folder(call: &Call, folder: i32, path: PathBuf) -> PathBuf {
    if folder == libc::AT_FDCWD || path.is_absolute() {
        return path;
    }
    let folder = call.path_of(folder).unwrap_or_else(|| format!("/dev/fd/{folder}").into());
    if path.as_os_str().is_empty() { folder } else { folder.join(path) }
}

/// Returns None if it had to stop before the end of the list.
fn read_arguments(call: &Call, list: u64, arguments: &mut Vec<OsString>) -> Option<()> {
    if list == 0 || call.read_word(list)? == 0 {
        return Some(());
    }
    let mut room = ARGUMENT_BYTES;
    loop {
        let address = call.read_word(list.wrapping_add(8 * (arguments.len() as u64 + 1)))?;
        if address == 0 {
            return Some(());
        }
        room = room.checked_sub(size_of::<OsString>())?;
        match call.read_text(address, room) {
            Ok(argument) => {
                room -= argument.len();
                arguments.push(argument);
            }
            Err(beginning) => {
                arguments.extend((!beginning.is_empty()).then_some(beginning));
                return None;
            }
        }
    }
}
