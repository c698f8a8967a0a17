//! What every sandbox has besides its grants. `docs/reference/sandbox.md` lists it, and the audit has its own list.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::process::{getegid, geteuid};
use verbatim_isolation::Mount;

use super::environment::user_name;
use super::{OWN_PROGRAM, UID_FOR_ROOT};

/// The system's programs and libraries. Where one of these is a link, the sandbox has the same link.
const FOLDERS: [&str; 9] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc/alternatives", "/etc/terminfo"];
/// Files that programs need, and that say nothing of the machine's users. The sandbox has copies.
const COPIED: [&str; 7] = [
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/os-release",
    "/etc/protocols",
    "/etc/services",
    "/etc/ssl/openssl.cnf",
];

/// The host's folders that are inside at their own paths.
pub(super) fn folders() -> impl Iterator<Item = PathBuf> {
    let in_etc = Path::new("/etc").read_dir().into_iter().flatten().flatten();
    // Debian's Java runtimes link to their configuration there.
    let java =
        in_etc.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"java-")).map(|entry| entry.path());
    let is_folder = |path: &PathBuf| path.symlink_metadata().is_ok_and(|found| found.is_dir());
    FOLDERS.into_iter().map(PathBuf::from).chain(java).filter(is_folder)
}

/// Whether a real path is in one of [`folders`].
pub(super) fn holds(path: &Path) -> bool {
    FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// All but [`folders`], which can hold restricted paths and are mounted with the granted ones.
pub(super) fn mounts(home: &Path) -> Result<Vec<Mount>> {
    let link = |path: &&str| Some(Mount::Link { at: path.into(), target: std::fs::read_link(path).ok()? });
    let copy = |path: &&str| Some(Mount::File { at: path.into(), contents: std::fs::read(path).ok()? });
    let file = |path: &str, text: String| Mount::File { at: path.into(), contents: text.into() };
    let own_program = std::env::current_exe().context("cannot find this program's own file")?;
    let user = user_name();
    let uid = if geteuid().is_root() { UID_FOR_ROOT } else { geteuid().as_raw() };
    let gid = getegid().as_raw();

    let mut mounts = vec![
        Mount::Proc,
        Mount::Dev,
        Mount::Memory { at: "/tmp".into() },
        Mount::Memory { at: "/var/tmp".into() },
        Mount::Bind { source: own_program, at: OWN_PROGRAM.into(), writable: false },
        file("/etc/passwd", format!("{user}:x:{uid}:{gid}::{}:/bin/sh\n", home.display())),
        file("/etc/group", format!("{user}:x:{gid}:\n")),
    ];
    mounts.extend(FOLDERS.iter().filter_map(link));
    mounts.extend(COPIED.iter().filter_map(copy));
    Ok(mounts)
}
