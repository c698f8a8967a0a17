//! The system calls that name paths.

use std::path::{Component, Path, PathBuf};

use libc::c_long;

use super::call::Call;
use crate::event::{Event, ProgramId};

pub(super) struct PathCall {
    pub number: c_long,
    name: &'static str,
    paths: &'static [Argument],
    access: Access,
}

/// Where a call has a path, by the index of the argument.
#[derive(Clone, Copy)]
enum Argument {
    /// It is relative to the current folder.
    Plain(usize),
    /// It is relative to the descriptor in the argument before.
    At(usize),
}

#[derive(Clone, Copy)]
enum Access {
    Read,
    Change,
    /// This argument holds the flags of `open`.
    Flags(usize),
    /// This argument points to the flags of `open`.
    FlagsAt(usize),
}

use Access::{Change, Flags, FlagsAt, Read};
use Argument::{At, Plain};

const fn call(number: c_long, name: &'static str, paths: &'static [Argument], access: Access) -> PathCall {
    PathCall { number, name, paths, access }
}

/// The number is the same on every architecture, but `libc` does not have it for each.
const SYS_FCHMODAT2: c_long = 452;

const CALLS: &[PathCall] = &[
    call(libc::SYS_openat, "openat", &[At(1)], Flags(2)),
    call(libc::SYS_openat2, "openat2", &[At(1)], FlagsAt(2)),
    call(libc::SYS_newfstatat, "newfstatat", &[At(1)], Read),
    call(libc::SYS_statx, "statx", &[At(1)], Read),
    call(libc::SYS_faccessat, "faccessat", &[At(1)], Read),
    call(libc::SYS_faccessat2, "faccessat2", &[At(1)], Read),
    call(libc::SYS_readlinkat, "readlinkat", &[At(1)], Read),
    call(libc::SYS_chdir, "chdir", &[Plain(0)], Read),
    call(libc::SYS_execve, "execve", &[Plain(0)], Read),
    call(libc::SYS_execveat, "execveat", &[At(1)], Read),
    call(libc::SYS_mkdirat, "mkdirat", &[At(1)], Change),
    call(libc::SYS_mknodat, "mknodat", &[At(1)], Change),
    call(libc::SYS_unlinkat, "unlinkat", &[At(1)], Change),
    call(SYS_RENAMEAT, "renameat", &[At(1), At(3)], Change),
    call(libc::SYS_renameat2, "renameat2", &[At(1), At(3)], Change),
    call(libc::SYS_linkat, "linkat", &[At(1), At(3)], Change),
    call(libc::SYS_symlinkat, "symlinkat", &[At(2)], Change),
    call(libc::SYS_fchmodat, "fchmodat", &[At(1)], Change),
    call(SYS_FCHMODAT2, "fchmodat2", &[At(1)], Change),
    call(libc::SYS_fchownat, "fchownat", &[At(1)], Change),
    call(libc::SYS_utimensat, "utimensat", &[At(1)], Change),
    call(libc::SYS_truncate, "truncate", &[Plain(0)], Change),
    call(libc::SYS_setxattr, "setxattr", &[Plain(0)], Change),
    call(libc::SYS_lsetxattr, "lsetxattr", &[Plain(0)], Change),
    call(libc::SYS_removexattr, "removexattr", &[Plain(0)], Change),
    call(libc::SYS_lremovexattr, "lremovexattr", &[Plain(0)], Change),
];

#[cfg(target_arch = "x86_64")]
const SYS_RENAMEAT: c_long = libc::SYS_renameat;
#[cfg(target_arch = "aarch64")]
const SYS_RENAMEAT: c_long = 38;

#[cfg(target_arch = "x86_64")]
const OLDER_CALLS: &[PathCall] = &[
    call(libc::SYS_open, "open", &[Plain(0)], Flags(1)),
    call(libc::SYS_stat, "stat", &[Plain(0)], Read),
    call(libc::SYS_lstat, "lstat", &[Plain(0)], Read),
    call(libc::SYS_access, "access", &[Plain(0)], Read),
    call(libc::SYS_readlink, "readlink", &[Plain(0)], Read),
    call(libc::SYS_creat, "creat", &[Plain(0)], Change),
    call(libc::SYS_mkdir, "mkdir", &[Plain(0)], Change),
    call(libc::SYS_mknod, "mknod", &[Plain(0)], Change),
    call(libc::SYS_rmdir, "rmdir", &[Plain(0)], Change),
    call(libc::SYS_unlink, "unlink", &[Plain(0)], Change),
    call(libc::SYS_rename, "rename", &[Plain(0), Plain(1)], Change),
    call(libc::SYS_link, "link", &[Plain(0), Plain(1)], Change),
    call(libc::SYS_symlink, "symlink", &[Plain(1)], Change),
    call(libc::SYS_chmod, "chmod", &[Plain(0)], Change),
    call(libc::SYS_chown, "chown", &[Plain(0)], Change),
    call(libc::SYS_lchown, "lchown", &[Plain(0)], Change),
    call(libc::SYS_utime, "utime", &[Plain(0)], Change),
    call(libc::SYS_utimes, "utimes", &[Plain(0)], Change),
    call(libc::SYS_futimesat, "futimesat", &[At(1)], Change),
];
#[cfg(target_arch = "aarch64")]
const OLDER_CALLS: &[PathCall] = &[];

pub(super) fn calls() -> impl Iterator<Item = &'static PathCall> {
    CALLS.iter().chain(OLDER_CALLS)
}

/// An event for each path that `call` names.
pub(super) fn events(call: &Call, program: Option<ProgramId>) -> Vec<Event> {
    let Some(known) = calls().find(|known| known.number == call.number) else { return Vec::new() };
    let is_change = match known.access {
        Read => false,
        Change => true,
        Flags(index) => opens_for_change(call.arguments[index]),
        FlagsAt(index) => call.read_word(call.arguments[index]).is_none_or(opens_for_change),
    };
    let paths = known.paths.iter().filter_map(|&argument| {
        let (folder, index) = match argument {
            Plain(index) => (libc::AT_FDCWD, index),
            At(index) => (call.arguments[index - 1] as i32, index),
        };
        absolute(call, folder, &call.read_path(call.arguments[index])?)
    });
    paths.map(|path| Event::Path { program, path, call: known.name, is_change }).collect()
}

fn opens_for_change(flags: u64) -> bool {
    flags as i32 & (libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC) != 0
}

/// Resolves `path` against the caller's descriptor `folder`, and takes out `..` without following links.
pub(super) fn absolute(call: &Call, folder: i32, path: &Path) -> Option<PathBuf> {
    // An empty path stands for a descriptor, whose file was named when it was opened.
    if path.as_os_str().is_empty() {
        return None;
    }
    let mut whole = if path.is_absolute() { PathBuf::new() } else { call.path_of(folder)? };
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = whole.pop(),
            _ => whole.push(component),
        }
    }
    whole.is_absolute().then_some(whole)
}
