//! The text of a snapshot step: a line for each path that differs from the snapshot before. `docs/format.md` has its form.

use std::io::Write;
use std::path::Path;

use verbatim_format::Hex;

use crate::entry::{ChangeKind, Entry, EntryKind, Omission, Time};
use crate::paths;

/// When a snapshot was taken. It is the step's `target`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
pub enum Moment {
    /// Before the first program ran.
    #[strum(serialize = "start")]
    Start,
    /// While a model was being asked.
    #[strum(serialize = "model request")]
    ModelRequest,
    /// After the last process had ended.
    #[strum(serialize = "end")]
    End,
}

/// One line of a manifest.
#[derive(Clone, Debug, PartialEq)]
pub struct ManifestLine {
    pub(crate) path: Vec<u8>,
    /// What is there now, or None if the path is no longer in the snapshot.
    pub entry: Option<Entry>,
    /// The change that this line shows, so that a listing need not read the snapshots before.
    pub change: Option<ChangeKind>,
}

impl ManifestLine {
    /// The real path.
    pub fn path(&self) -> &Path {
        paths::as_path(&self.path)
    }

    /// Reads each line of a manifest. One that is malformed is None.
    pub fn parse_all(manifest: &[u8]) -> impl Iterator<Item = Option<Self>> {
        manifest.split_inclusive(|byte| *byte == b'\n').map(Self::parse)
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let (mark, rest) = str::from_utf8(line).ok()?.strip_suffix('\n')?.split_once(' ')?;
        let change = match mark {
            "+" => Some(ChangeKind::Created),
            "~" => Some(ChangeKind::Modified),
            "-" => Some(ChangeKind::Deleted),
            "=" => None,
            _ => return None,
        };
        let (entry, path) = match rest.strip_prefix("none ") {
            Some(path) => (None, path),
            None => parse_entry(rest).map(|(entry, path)| (Some(entry), path))?,
        };
        let path = unescape(path).filter(|path| paths::is_normal(path))?;
        Some(Self { path, entry, change })
    }

    pub(crate) fn append_to(&self, text: &mut Vec<u8>) {
        text.extend(match self.change {
            Some(ChangeKind::Created) => b"+ ",
            Some(ChangeKind::Modified) => b"~ ",
            Some(ChangeKind::Deleted) => b"- ",
            None => b"= ",
        });
        match &self.entry {
            None => text.extend(b"none"),
            Some(Entry { kind, mode, size, modified, content, omission }) => {
                let _ = write!(text, "{kind} {mode:o} {size} {}.{:09} ", modified.seconds, modified.nanoseconds);
                let _ = match (content, omission) {
                    (Some(id), _) => write!(text, "{}", blake3::Hash::from(id.0)),
                    (None, Some(omission)) => write!(text, "{omission}"),
                    (None, None) => write!(text, "-"),
                };
            }
        }
        text.push(b' ');
        escape(&self.path, text);
        text.push(b'\n');
    }
}

fn parse_entry(text: &str) -> Option<(Entry, &str)> {
    let mut fields = text.splitn(6, ' ');
    let kind: EntryKind = fields.next()?.parse().ok()?;
    let mode = u32::from_str_radix(fields.next()?, 8).ok().filter(|mode| *mode <= 0o7777)?;
    let size = fields.next()?.parse().ok()?;
    let (seconds, nanoseconds) = fields.next()?.split_once('.')?;
    let nanoseconds = nanoseconds.parse().ok().filter(|nanoseconds| *nanoseconds < 1_000_000_000)?;
    let modified = Time { seconds: seconds.parse().ok()?, nanoseconds };
    let (content, omission) = match (kind, fields.next()?) {
        (EntryKind::Folder, "-") => (None, None),
        (EntryKind::File | EntryKind::Link, id) if id.len() == 64 => {
            (Some(Hex(blake3::Hash::from_hex(id).ok()?.into())), None)
        }
        (_, reason) => (None, Some(reason.parse::<Omission>().ok()?)),
    };
    Some((Entry { kind, mode, size, modified, content, omission }, fields.next()?))
}

fn escape(path: &[u8], text: &mut Vec<u8>) {
    for chunk in path.utf8_chunks() {
        for byte in chunk.valid().bytes() {
            if byte.is_ascii_control() || byte == b'\\' {
                let _ = write!(text, "\\{byte:02x}");
            } else {
                text.push(byte);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\{byte:02x}");
        }
    }
}

fn unescape(text: &str) -> Option<Vec<u8>> {
    let mut parts = text.split('\\');
    let mut path = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        path.push(u8::from_str_radix(digits, 16).ok()?);
        path.extend(rest.as_bytes());
    }
    Some(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_survives_a_manifest() {
        let modified = Time { seconds: -5, nanoseconds: 7 };
        let content = Some(Hex([7; 32]));
        let entry = Entry { kind: EntryKind::File, mode: 0o755, size: 3, modified, content, omission: None };
        let path = b"/a/ b\n\\5c\xff\xe6\x97\xa5 ".to_vec();
        let lines = [Some(entry), None].map(|entry| ManifestLine { path: path.clone(), entry, change: None });
        let mut text = Vec::new();
        lines.iter().for_each(|line| line.append_to(&mut text));
        assert_eq!(ManifestLine::parse_all(&text).collect::<Vec<_>>(), lines.map(Some));
    }

    #[test]
    fn a_path_that_could_lead_elsewhere_is_malformed() {
        for path in ["a", "/a/../b", "/a/\\2e\\2e/b", "/a//b", "/a/", "/", "/a/./b", "/a\\00", "/a\\f"] {
            assert_eq!(ManifestLine::parse(format!("- none {path}\n").as_bytes()), None, "{path}");
        }
    }
}
