//! Reads what the kernel says of the first process. The host does so itself, while that process waits to exec.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;

use rustix::fs::{CWD, Dir, Mode, OFlags, openat, readlinkat};

use crate::mountinfo::{self, MountEntry};
use crate::remount_log;

const NAMESPACES: [&str; 7] = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"];
/// How the lines of `status` that are kept begin.
const STATUS_LINES: [&str; 8] = ["Umask:", "Uid:", "Gid:", "NSpid:", "NSsid:", "Cap", "NoNewPrivs:", "Seccomp"];

/// Gives the report by topic. `process` is the process's folder in the host's `/proc`.
pub(crate) fn read(process: BorrowedFd) -> io::Result<BTreeMap<String, String>> {
    let mounts = text(process, "mountinfo")?;
    let devices: BTreeSet<_> = mounts.lines().map(device).collect();
    let host_mounts = lines_where(&text(CWD, "/proc/self/mountinfo")?, |line| devices.contains(&device(line)));
    let status = lines_where(&text(process, "status")?, |line| STATUS_LINES.iter().any(|name| line.starts_with(name)));
    let topics = [
        ("mounts", mounts),
        ("host_mounts", host_mounts),
        ("status", status),
        ("interfaces", text(process, "net/dev")?),
        ("namespaces", namespaces(process)?),
        ("descriptors", descriptors(process)?),
        ("uid_map", text(process, "uid_map")?),
        ("recorder", fs::read_link("/proc/self/exe")?.to_string_lossy().into()),
    ];
    Ok(topics.into_iter().map(|(topic, text)| (topic.into(), text)).collect())
}

/// The sandbox's table of mounts. Holding it keeps the mounts, so it can be read again when every process is gone.
#[derive(Debug)]
pub(crate) struct MountTable {
    file: File,
    at_start: Vec<MountEntry>,
    remount_log: OwnedFd,
}

impl MountTable {
    pub fn open(process: BorrowedFd, remount_log: OwnedFd) -> io::Result<Self> {
        let file = File::from(openat(process, "mountinfo", OFlags::CLOEXEC, Mode::empty())?);
        Ok(Self { at_start: mountinfo::parse(&read_bytes(&file)?), file, remount_log })
    }

    /// Gives the first places of the mounts that have gone, have moved or were put back.
    pub fn displaced(mut self) -> io::Result<Vec<PathBuf>> {
        self.file.rewind()?;
        let now: HashSet<_> = mountinfo::parse(&read_bytes(&self.file)?).into_iter().collect();
        let put_back = remount_log::read(self.remount_log)?;
        let is_displaced = |mount: &MountEntry| !now.contains(mount) || put_back.contains(&mount.point);
        Ok(self.at_start.into_iter().filter(is_displaced).map(|mount| mount.point).collect())
    }
}

fn device(mount: &str) -> Option<&str> {
    mount.split(' ').nth(2)
}

fn lines_where(text: &str, is_kept: impl Fn(&str) -> bool) -> String {
    text.split_inclusive('\n').filter(|line| is_kept(line)).collect()
}

fn namespaces(process: BorrowedFd) -> io::Result<String> {
    let line = |name| {
        let inside = link(process, &format!("ns/{name}"))?;
        let outside = link(CWD, &format!("/proc/self/ns/{name}"))?;
        Ok(format!("{name} {inside} {outside}\n"))
    };
    NAMESPACES.into_iter().map(line).collect()
}

/// Lists the descriptors that the exec will not close.
fn descriptors(process: BorrowedFd) -> io::Result<String> {
    let mut lines = String::new();
    for entry in Dir::new(openat(process, "fd", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)? {
        let Ok(number) = entry?.file_name().to_string_lossy().parse::<u32>() else { continue };
        let details = text(process, &format!("fdinfo/{number}"))?;
        let flags = details.lines().find_map(|line| u32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
        if flags.is_none_or(|flags| flags & OFlags::CLOEXEC.bits() == 0) {
            lines += &format!("{number} {}\n", link(process, &format!("fd/{number}"))?.replace('\n', "\\012"));
        }
    }
    Ok(lines)
}

fn text(folder: BorrowedFd, path: &str) -> io::Result<String> {
    let file = File::from(openat(folder, path, OFlags::CLOEXEC, Mode::empty())?);
    Ok(String::from_utf8_lossy(&read_bytes(&file)?).into())
}

fn read_bytes(mut file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn link(folder: BorrowedFd, path: &str) -> io::Result<String> {
    Ok(readlinkat(folder, path, [])?.to_string_lossy().into())
}
