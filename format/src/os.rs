//! Everything that this crate needs from the operating system beyond portable `std`.

use std::fs::{DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

/// Random bytes that are fit for keys and salts.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system gives random bytes");
    bytes
}

/// Creates a folder and its missing parents, all owner-only.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Creates an owner-only file. Fails if the file exists.
pub fn create_private_file(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path)
}

/// The folder that holds a file, which is `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes the name of a new file durable.
pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(folder_of(path))?.sync_all()
}

/// Creates an owner-only file whole and durably, or not at all. Fails if it exists.
pub fn write_new(path: &Path, bytes: &[u8]) -> io::Result<()> {
    write_new_with(path, |file| file.write_all(bytes))
}

/// As [`write_new`], for content that `fill` writes.
pub fn write_new_with(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    draft(path, fill)?.persist_noclobber(path)?;
    sync_folder_of(path)
}

/// Replaces an owner-only file whole and durably, or not at all.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    draft(path, |file| file.write_all(bytes))?.persist(path)?;
    sync_folder_of(path)
}

/// Replaces a file whole and durably, or not at all, with one that has the user's usual permissions.
pub fn replace_shared(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let mut draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder_of(path))?;
    fill(draft.as_file_mut())?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    sync_folder_of(path)
}

/// Gives a file the group and permissions of another, and its owner too if this user may give files away.
pub fn copy_access(from: &Metadata, to: &File) -> io::Result<()> {
    let own = to.metadata()?;
    if own.gid() != from.gid() {
        std::os::unix::fs::fchown(to, None, Some(from.gid()))?;
    }
    if own.uid() != from.uid() {
        let _ = std::os::unix::fs::fchown(to, Some(from.uid()), None);
    }
    to.set_permissions(from.permissions())
}

fn draft(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<tempfile::NamedTempFile> {
    let mut draft = tempfile::NamedTempFile::new_in(folder_of(path))?;
    fill(draft.as_file_mut())?;
    draft.as_file().sync_all()?;
    Ok(draft)
}

/// Opens a file for writing, and makes it owner-only if it is new.
pub fn open_private_file(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// Makes a symbolic link to `original`.
pub fn symlink(original: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(original, link)
}

/// Fills the buffer from an offset, without moving the file's cursor.
pub fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(buffer, offset)
}

/// Whether a path leads to this open file.
pub fn is_at(file: &File, path: &Path) -> bool {
    let identity = |metadata: io::Result<Metadata>| metadata.ok().map(|metadata| (metadata.dev(), metadata.ino()));
    identity(file.metadata()).is_some_and(|open| Some(open) == identity(path.metadata()))
}

/// Reads a text file of at most this many MiB. A device or a pipe has no size, so it is read only up to the limit.
pub(crate) fn read_text(path: &Path, max_mebibytes: u64) -> io::Result<String> {
    let limit = max_mebibytes << 20;
    let file = File::open(path)?;
    let mut bytes = Vec::new();
    if file.metadata()?.len() > limit || file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("it is larger than the limit of {max_mebibytes} MiB")));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text"))
}

/// A value that differs after any change to a file, even one that puts its size and modification time back.
pub type Stamp = [i64; 4];

/// The stamp of the file at a path.
pub fn stamp(path: &Path) -> io::Result<Stamp> {
    path.metadata().map(|metadata| stamp_of(&metadata))
}

/// The stamp of a file whose metadata has been read.
pub fn stamp_of(metadata: &Metadata) -> Stamp {
    [metadata.ino() as i64, metadata.len() as i64, metadata.ctime(), metadata.ctime_nsec()]
}
