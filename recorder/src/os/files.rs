//! Open files and the terminal.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rustix::fs::{AtFlags, Dir, OFlags, fcntl_getfl, fcntl_setfl};
use verbatim_format::FileType;

/// Where the kernel says an open file is.
#[cfg(not(target_vendor = "apple"))]
pub fn real_path(file: &File) -> io::Result<PathBuf> {
    std::fs::read_link(link_to(file)?)
}

/// Leads to the file even when it has no name any more.
#[cfg(not(target_vendor = "apple"))]
pub(super) fn link_to(file: &File) -> io::Result<PathBuf> {
    Ok(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file)).into())
}

#[cfg(target_vendor = "apple")]
use real_path as link_to;

#[cfg(target_vendor = "apple")]
pub fn real_path(file: &File) -> io::Result<PathBuf> {
    use std::os::unix::ffi::OsStringExt;
    Ok(std::ffi::OsString::from_vec(rustix::fs::getpath(file)?.into_bytes()).into())
}

/// For reading.
pub fn reopen(file: &File) -> io::Result<File> {
    File::open(link_to(file)?)
}

/// Gives fewer than `length` bytes only at the end of the file.
pub fn read_at(file: &File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    let mut filled = 0;
    while filled < length {
        match file.read_at(&mut bytes[filled..], offset.saturating_add(filled as u64))? {
            0 => break,
            count => filled += count,
        }
    }
    bytes.truncate(filled);
    Ok(bytes)
}

/// No offset appends, safely beside other writers.
pub fn write_at(mut file: &File, offset: Option<u64>, bytes: &[u8]) -> io::Result<()> {
    if let Some(offset) = offset {
        return file.write_all_at(bytes, offset);
    }
    let flags = fcntl_getfl(file)?;
    fcntl_setfl(file, flags | OFlags::APPEND)?;
    let written = file.write_all(bytes);
    fcntl_setfl(file, flags)?;
    written
}

/// Lists a folder. Bytes of a name that are not UTF-8 are given as U+FFFD.
pub fn list_folder(folder: &File) -> io::Result<Vec<(FileType, String)>> {
    use rustix::fs::FileType as Kind;
    let mut entries = Vec::new();
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        let kind = match entry.file_type() {
            Kind::Unknown => rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)
                .map_or(Kind::Unknown, |stat| Kind::from_raw_mode(stat.st_mode)),
            kind => kind,
        };
        let file_type = match kind {
            Kind::RegularFile => FileType::RegularFile,
            Kind::Directory => FileType::Directory,
            Kind::Symlink => FileType::SymbolicLink,
            Kind::BlockDevice => FileType::BlockDevice,
            Kind::CharacterDevice => FileType::CharacterDevice,
            Kind::Fifo | Kind::Socket | Kind::Unknown => FileType::Unknown,
        };
        entries.push((file_type, name.to_string_lossy().into_owned()));
    }
    Ok(entries)
}

pub fn controlling_terminal() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/tty")
}

/// What was typed before a question is no answer to it.
pub fn discard_typed_ahead(terminal: &File) -> io::Result<()> {
    Ok(rustix::termios::tcflush(terminal, rustix::termios::QueueSelector::IFlush)?)
}
