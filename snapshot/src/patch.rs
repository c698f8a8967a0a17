//! Writes changes as a patch that `git apply` takes.

use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use sha1::{Digest as _, Sha1};
use similar::{Algorithm, DiffTag};

use crate::contents::Contents;
use crate::entry::{ContentId, Entry, EntryKind};
use crate::paths;

/// A larger file is written as a binary one, which is streamed.
const MAX_TEXT: u64 = 16 << 20;
/// After this long, a diff is finished coarsely. It is longer than it need be, and still right.
const DIFF_TIME: Duration = Duration::from_secs(2);
const CONTEXT_LINES: usize = 3;
const LINK_MODE: u32 = 0o120000;
const FILE_MODE: u32 = 0o100644;
const EXECUTABLE_MODE: u32 = 0o100755;

/// One side of a file's patch.
#[derive(Clone, Copy)]
pub struct PatchSide<'a> {
    /// The mode as git has it, which keeps only the kind and whether the owner may execute it.
    mode: u32,
    size: u64,
    source: Source<'a>,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Stored(&'a dyn Contents, ContentId),
    Bytes(&'a [u8]),
}

impl<'a> PatchSide<'a> {
    /// A file or link of a snapshot. It is None if its content was not captured.
    pub fn stored(entry: &Entry, contents: &'a dyn Contents) -> Option<Self> {
        let mode = match entry.kind {
            EntryKind::Link => LINK_MODE,
            _ if entry.mode & 0o100 != 0 => EXECUTABLE_MODE,
            _ => FILE_MODE,
        };
        Some(Self { mode, size: entry.size, source: Source::Stored(contents, entry.content?) })
    }

    /// A plain file that holds these bytes.
    pub fn bytes(bytes: &'a [u8]) -> Self {
        Self { mode: FILE_MODE, size: bytes.len() as u64, source: Source::Bytes(bytes) }
    }

    /// Fails if its content is missing or damaged.
    pub fn check(&self) -> Result<()> {
        self.copy(&mut io::sink())
    }

    fn copy(&self, output: &mut dyn Write) -> Result<()> {
        match self.source {
            Source::Stored(contents, id) => contents.copy(&id, self.size, output),
            Source::Bytes(bytes) => Ok(output.write_all(bytes)?),
        }
    }

    /// The bytes, if git would take them for text.
    fn text(&self) -> Result<Option<Vec<u8>>> {
        if self.size > MAX_TEXT {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        self.copy(&mut bytes)?;
        Ok(Some(bytes).filter(|bytes| !bytes.contains(&0)))
    }

    /// Git applies a binary patch only to the file that has this id.
    fn blob_id(&self) -> Result<String> {
        let mut hasher = BlobHasher(Sha1::new_with_prefix(format!("blob {}\0", self.size)));
        self.copy(&mut hasher)?;
        Ok(hasher.0.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

struct BlobHasher(Sha1);

impl Write for BlobHasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes the patch of the file at a relative path, where None is no file. It writes nothing if git would see no
/// difference.
pub fn write_patch(
    output: &mut dyn Write,
    path: &Path,
    before: Option<PatchSide>,
    after: Option<PatchSide>,
) -> Result<()> {
    if before.zip(after).is_some_and(|(before, after)| (before.mode == LINK_MODE) != (after.mode == LINK_MODE)) {
        write_patch(output, path, before, None)?;
        return write_patch(output, path, None, after);
    }
    let id = |side: Option<PatchSide>| side.map_or(Ok("0".repeat(40)), |side| side.blob_id());
    let [old_id, new_id] = [id(before)?, id(after)?];
    let [old_mode, new_mode] = [before, after].map(|side| side.map(|side| side.mode));
    if old_id == new_id && old_mode == new_mode {
        return Ok(());
    }
    let [old_name, new_name] = ["a/", "b/"].map(|prefix| quoted(prefix, paths::as_bytes(path)));
    writeln!(output, "diff --git {old_name} {new_name}")?;
    let mut same_mode = String::new();
    match (old_mode, new_mode) {
        (Some(old), Some(new)) if old == new => same_mode = format!(" {old:o}"),
        (Some(old), Some(new)) => writeln!(output, "old mode {old:o}\nnew mode {new:o}")?,
        (Some(old), None) => writeln!(output, "deleted file mode {old:o}")?,
        (None, new) => writeln!(output, "new file mode {:o}", new.unwrap_or_default())?,
    }
    if old_id == new_id {
        return Ok(());
    }
    writeln!(output, "index {old_id}..{new_id}{same_mode}")?;
    let [old, new] = [before, after].map(|side| side.unwrap_or(PatchSide::bytes(b"")));
    match old.text()?.zip(new.text()?) {
        Some((old, new)) if old == new => {}
        Some((old, new)) => {
            writeln!(output, "--- {}", if before.is_some() { &old_name } else { "/dev/null" })?;
            writeln!(output, "+++ {}", if after.is_some() { &new_name } else { "/dev/null" })?;
            write_hunks(output, &old, &new)?;
        }
        None => {
            writeln!(output, "GIT binary patch")?;
            // The second part is for `git apply --reverse`.
            write_literal(output, &new)?;
            write_literal(output, &old)?;
        }
    }
    Ok(())
}

fn quoted(prefix: &str, path: &[u8]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"\\".contains(byte);
    let mut name = String::from(prefix);
    for byte in path {
        match is_plain(byte) || *byte == b' ' {
            true => name.push(char::from(*byte)),
            false => name.push_str(&format!("\\{byte:03o}")),
        }
    }
    if path.iter().all(is_plain) { name } else { format!("\"{name}\"") }
}

fn write_hunks(output: &mut dyn Write, old: &[u8], new: &[u8]) -> io::Result<()> {
    let [old, new] = [old, new].map(|text| text.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
    let deadline = Some(Instant::now() + DIFF_TIME);
    let operations = similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
    for hunk in similar::group_diff_ops(operations, CONTEXT_LINES) {
        // A hunk begins with context unless it is at the top of the file.
        let context = hunk.first().filter(|first| first.tag() == DiffTag::Equal);
        let [old_start, new_start] = context.map_or([0, 0], |first| [first.old_range().start, first.new_range().start]);
        let old_count: usize = hunk.iter().map(|operation| operation.old_range().len()).sum();
        let new_count: usize = hunk.iter().map(|operation| operation.new_range().len()).sum();
        let range = |start: usize, count: usize| format!("{},{count}", start + usize::from(count > 0));
        writeln!(output, "@@ -{} +{} @@", range(old_start, old_count), range(new_start, new_count))?;
        for operation in hunk {
            if operation.tag() == DiffTag::Equal {
                write_lines(output, b' ', &old[operation.old_range()])?;
            } else {
                write_lines(output, b'-', &old[operation.old_range()])?;
                write_lines(output, b'+', &new[operation.new_range()])?;
            }
        }
    }
    Ok(())
}

fn write_lines(output: &mut dyn Write, sign: u8, lines: &[&[u8]]) -> io::Result<()> {
    for line in lines {
        output.write_all(&[sign])?;
        output.write_all(line)?;
        if !line.ends_with(b"\n") {
            output.write_all(b"\n\\ No newline at end of file\n")?;
        }
    }
    Ok(())
}

fn write_literal(output: &mut dyn Write, side: &PatchSide) -> Result<()> {
    writeln!(output, "literal {}", side.size)?;
    let lines = Base85Lines { output, line: Vec::new() };
    let mut encoder = flate2::write::ZlibEncoder::new(lines, flate2::Compression::fast());
    side.copy(&mut encoder)?;
    encoder.finish()?.end_line()?;
    Ok(writeln!(output)?)
}

/// Git's encoding of binary data: up to 52 bytes a line, after a letter that gives their number.
struct Base85Lines<'a> {
    output: &'a mut dyn Write,
    line: Vec<u8>,
}

impl Base85Lines<'_> {
    const DIGITS: &'static [u8; 85] =
        b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    const LINE_BYTES: usize = 52;

    fn end_line(&mut self) -> io::Result<()> {
        if self.line.is_empty() {
            return Ok(());
        }
        // The letters follow the ten digits.
        let mut text = vec![Self::DIGITS[9 + self.line.len()]];
        self.line.resize(self.line.len().next_multiple_of(4), 0);
        for group in self.line.as_chunks().0 {
            let number = u32::from_be_bytes(*group);
            text.extend([4, 3, 2, 1, 0].map(|place| Self::DIGITS[(number / 85_u32.pow(place) % 85) as usize]));
        }
        text.push(b'\n');
        self.line.clear();
        self.output.write_all(&text)
    }
}

impl Write for Base85Lines<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.line.len() == Self::LINE_BYTES {
            self.end_line()?;
        }
        let taken = bytes.len().min(Self::LINE_BYTES - self.line.len());
        self.line.extend(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}
