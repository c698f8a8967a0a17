//! Paths and the WASI calls on them.
//!
//! No path is judged or normalised here. The host decides, so that an attempt outside the grants is on the record.

use std::io::{self, BufReader, Read};

use crate::bindings::wasi::filesystem::preopens;
use crate::bindings::wasi::filesystem::types::{
    Descriptor, DescriptorFlags, DescriptorType, ErrorCode, OpenFlags, PathFlags,
};

const CHUNK_BYTES: usize = 64 << 10;
const NOTHING_GRANTED: &str = "no folder is granted to this tool";

pub struct Folders(Vec<(Descriptor, String)>);

/// A path inside a preopened folder.
pub struct Place<'a> {
    folder: &'a Descriptor,
    path: String,
}

impl Folders {
    pub fn granted() -> Self {
        Self(preopens::get_directories())
    }

    /// The real folders. Unless a grant is at `/`, the host puts an empty stand-in there.
    pub fn roots(&self) -> Result<Vec<&str>, String> {
        let has_entries = |folder: &Descriptor| {
            matches!(folder.read_directory().and_then(|entries| entries.read_directory_entry()), Ok(Some(_)))
        };
        let real = self.0.iter().filter(|(folder, name)| name != "/" || has_entries(folder));
        let roots: Vec<&str> = real.map(|(_, name)| name.as_str()).collect();
        if roots.is_empty() { Err(NOTHING_GRANTED.into()) } else { Ok(roots) }
    }

    pub fn locate(&self, path: &str) -> Result<Place<'_>, String> {
        let path = if path.starts_with('/') {
            path.to_owned()
        } else if let Ok([only]) = self.roots().as_deref() {
            join(only, path)
        } else {
            join("/", path)
        };
        let names = self.0.iter().map(|(_, name)| name.as_str());
        let (index, inside) = longest_match(names, &path).ok_or(NOTHING_GRANTED)?;
        Ok(Place { folder: &self.0[index].0, path: inside.to_owned() })
    }
}

impl Place<'_> {
    pub fn kind(&self) -> Result<DescriptorType, String> {
        self.folder.stat_at(PathFlags::SYMLINK_FOLLOW, &self.path).map(|stat| stat.type_).map_err(explain)
    }

    pub fn reader(&self) -> Result<BufReader<File>, String> {
        let descriptor = self.open(OpenFlags::empty(), DescriptorFlags::READ)?;
        Ok(BufReader::with_capacity(CHUNK_BYTES, File { descriptor, offset: 0, ended: false }))
    }

    /// Sorted by name. Two names that are not UTF-8 can be listed alike.
    pub fn entries(&self) -> Result<Vec<(String, DescriptorType)>, String> {
        let folder = self.open(OpenFlags::DIRECTORY, DescriptorFlags::READ)?;
        let stream = folder.read_directory().map_err(explain)?;
        let mut entries = Vec::new();
        while let Some(entry) = stream.read_directory_entry().map_err(explain)? {
            entries.push((entry.name, entry.type_));
        }
        entries.sort_by(|one, other| one.0.cmp(&other.0));
        Ok(entries)
    }

    /// Looks before it makes a folder, because each attempt at a change can prompt for approval.
    pub fn make_parents(&self) -> Result<(), String> {
        let parents = self.path.trim_end_matches('/').rmatch_indices('/').map(|(end, _)| &self.path[..end]);
        let is_missing =
            |parent: &&str| matches!(self.folder.stat_at(PathFlags::SYMLINK_FOLLOW, parent), Err(ErrorCode::NoEntry));
        let missing: Vec<&str> = parents.take_while(is_missing).collect();
        for parent in missing.into_iter().rev() {
            match self.folder.create_directory_at(parent) {
                // A call that runs beside this one may have made it.
                Ok(()) | Err(ErrorCode::Exist) => {}
                Err(code) => return Err(explain(code)),
            }
        }
        Ok(())
    }

    pub fn replace(&self, content: &[u8]) -> Result<(), String> {
        let file = self.open(OpenFlags::CREATE | OpenFlags::TRUNCATE, DescriptorFlags::WRITE)?;
        let mut done = 0;
        while done < content.len() {
            match file.write(&content[done..content.len().min(done + CHUNK_BYTES)], done as u64).map_err(explain)? {
                0 => return Err(explain(ErrorCode::Io)),
                written => done += written as usize,
            }
        }
        // The host leaves the old file as it is until this call, which puts the new one in its place.
        file.sync_data().map_err(explain)
    }

    fn open(&self, how: OpenFlags, access: DescriptorFlags) -> Result<Descriptor, String> {
        self.folder.open_at(PathFlags::SYMLINK_FOLLOW, &self.path, how, access).map_err(|code| match code {
            ErrorCode::NoEntry if self.path.contains(char::REPLACEMENT_CHARACTER) => {
                "no such name exists, or the name is not UTF-8 and so cannot be opened".into()
            }
            _ => explain(code),
        })
    }
}

pub struct File {
    descriptor: Descriptor,
    offset: u64,
    ended: bool,
}

impl Read for File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ended {
            return Ok(0);
        }
        let read = self.descriptor.read(buffer.len() as u64, self.offset);
        let (bytes, ended) = read.map_err(|code| {
            // A folder opens for reading, and hosts differ in the code that they then give.
            let is_folder = matches!(self.descriptor.get_type(), Ok(DescriptorType::Directory));
            io::Error::other(explain(if is_folder { ErrorCode::IsDirectory } else { code }))
        })?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.offset += bytes.len() as u64;
        self.ended = ended;
        Ok(bytes.len())
    }
}

pub fn join(folder: &str, name: &str) -> String {
    format!("{}/{name}", folder.trim_end_matches('/'))
}

/// Which preopen holds an absolute path, and the path inside it.
fn longest_match<'a, 'p>(names: impl Iterator<Item = &'a str>, path: &'p str) -> Option<(usize, &'p str)> {
    let (index, rest) = names
        .enumerate()
        .filter_map(|(index, name)| Some((index, path.strip_prefix(name.trim_end_matches('/'))?)))
        .filter(|(_, rest)| rest.is_empty() || rest.starts_with('/'))
        .min_by_key(|(_, rest)| rest.len())?;
    let inside = rest.trim_start_matches('/');
    Some((index, if inside.is_empty() { "." } else { inside }))
}

fn explain(code: ErrorCode) -> String {
    let cause = match code {
        ErrorCode::NotPermitted => {
            "it is outside the granted folders, or the change is not allowed; `list` with no path shows the folders"
        }
        ErrorCode::Access => "access is denied",
        ErrorCode::ReadOnly => "the folder is read-only",
        ErrorCode::NoEntry => "there is no such file or folder",
        ErrorCode::IsDirectory => "it is a folder",
        ErrorCode::NotDirectory => "the path has a file where a folder is needed",
        ErrorCode::InsufficientSpace | ErrorCode::Quota => "there is no space left",
        ErrorCode::IllegalByteSequence => "a name is not UTF-8",
        _ => "the file system gave an error",
    };
    format!("{cause} ({})", code.name())
}

#[cfg(test)]
mod tests {
    use super::longest_match;

    #[test]
    fn a_path_goes_unchanged_to_the_longest_preopen_that_holds_it() {
        for (path, expected) in [
            ("/notes/a.txt", (1, "a.txt")),
            ("/notes", (1, ".")),
            ("/notes/", (1, ".")),
            ("/notes/old/b/", (2, "b/")),
            ("/notes/older", (1, "older")),
            ("/notes/../secret", (1, "../secret")),
            ("/notes2/a", (0, "notes2/a")),
            ("/", (0, ".")),
        ] {
            assert_eq!(longest_match(["/", "/notes", "/notes/old/"].into_iter(), path), Some(expected), "{path}");
        }
    }
}
