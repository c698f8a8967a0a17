//! What a scan knows of one path, and how two such entries differ.

use serde::Serialize;
use verbatim_format::Digest;

/// Names a content without confirming a guess at it. See [`content_id`](crate::content_id).
pub type ContentId = Digest;

/// What is at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EntryKind {
    /// A regular file.
    File,
    /// A symbolic link, whose content is its target.
    Link,
    /// A folder.
    Folder,
    /// A socket, FIFO or device.
    Special,
}

/// Why a scan did not capture what is at a path, or anything beneath it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Omission {
    /// It matches `skip`, or is a folder with `snapshot = false`.
    Skipped,
    /// It matches `hide`, or is the journal.
    Hidden,
    /// It is over the limit for one file, or for one scan.
    TooLarge,
    /// It is a folder that lies too deep.
    TooDeep,
    /// The recorder could not read it.
    Unreadable,
    /// It is a socket, FIFO or device, which has no content.
    Special,
}

impl Omission {
    /// Whether the spec asked for it.
    pub fn is_by_rule(self) -> bool {
        matches!(self, Self::Skipped | Self::Hidden)
    }

    /// The reason, for people.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Skipped => "skipped",
            Self::Hidden => "hidden",
            Self::TooLarge => "too large to capture",
            Self::TooDeep => "too deep to capture",
            Self::Unreadable => "unreadable",
            Self::Special => "a socket, FIFO or device",
        }
    }
}

/// A time, from the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time {
    /// Whole seconds.
    pub seconds: i64,
    /// The nanoseconds after them.
    pub nanoseconds: u32,
}

/// What a scan found at a path. One that is omitted by rule has only its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// What it is.
    pub kind: EntryKind,
    /// The permission bits.
    pub mode: u32,
    /// The size of a file, or of a link's target.
    pub size: u64,
    /// When it was last modified. For what is too large or unreadable, it is when its inode last changed.
    pub modified: Time,
    /// The content of a file or link that was captured.
    pub content: Option<ContentId>,
    /// Why it was not captured.
    pub omission: Option<Omission>,
}

impl Entry {
    /// Whether it is a folder.
    pub fn is_folder(&self) -> bool {
        self.kind == EntryKind::Folder
    }

    /// Whether it is a folder that the scan did not look into.
    pub(crate) fn is_closed(&self) -> bool {
        self.is_folder() && self.omission.is_some()
    }

    /// Whether nothing shows that the two differ. Times count only where there is no content to compare.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let is_content_alike = match (self.content, other.content) {
            (Some(own), Some(other)) => own == other,
            _ => self.is_folder() || self.modified == other.modified,
        };
        (self.kind, self.mode, self.size) == (other.kind, other.mode, other.size) && is_content_alike
    }
}

/// Whether a path holds the same in both, where None is nothing.
pub(crate) fn are_alike(one: Option<&Entry>, other: Option<&Entry>) -> bool {
    one.zip(other).map_or(one.is_none() && other.is_none(), |(one, other)| one.is_like(other))
}

/// Whether two entries are alike, and a folder could be looked into in both or in neither.
pub(crate) fn is_same(one: Option<&Entry>, other: Option<&Entry>) -> bool {
    are_alike(one, other) && one.is_some_and(Entry::is_closed) == other.is_some_and(Entry::is_closed)
}

/// What happened to a file or link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ChangeKind {
    /// It is new.
    Created,
    /// Its content, mode or kind is another.
    Modified,
    /// It is gone.
    Deleted,
}

impl ChangeKind {
    /// How the file at a path changed. A folder is no file, and nor is what the spec leaves out.
    pub(crate) fn between(before: Option<&Entry>, after: Option<&Entry>) -> Option<Self> {
        match (before.filter(|entry| is_file(entry)), after.filter(|entry| is_file(entry))) {
            (None, Some(_)) => Some(Self::Created),
            (Some(_), None) => Some(Self::Deleted),
            (Some(before), Some(after)) if !before.is_like(after) => Some(Self::Modified),
            _ => None,
        }
    }
}

pub(crate) fn is_file(entry: &Entry) -> bool {
    !entry.is_folder() && !entry.omission.is_some_and(Omission::is_by_rule)
}
