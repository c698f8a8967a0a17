//! Lists the contents that a journal names, also where some of its manifests were erased.

use std::collections::HashMap;
use std::path::PathBuf;

use verbatim_format::{Body, ContentList, Digest, Journal, Kind, Op, ReadError};

use crate::contents::{NO_CONTENTS, running_hash};
use crate::entry::ContentId;
use crate::manifest::ManifestLine;
use crate::paths;

/// The distinct contents of a journal's own session.
pub struct Inventory {
    /// In the order of the running hash.
    pub contents: Vec<NamedContent>,
    /// Whether they make the running hash of the last snapshot, as a trailer's list must.
    pub is_whole: bool,
    /// The manifests that name an object of a repository. Such a name is a plain hash of what the object holds.
    pub naming_git_objects: Vec<Body>,
}

/// A content, and where the manifests have it.
pub struct NamedContent {
    /// Its id.
    pub id: ContentId,
    /// The first step and path that have it, unless those lines were erased.
    pub first: Option<(u64, PathBuf)>,
    /// Whether some path that has it is in a `.git`.
    pub is_in_git: bool,
    /// Whether some path that has it is among the objects in a `.git`.
    pub is_git_object: bool,
}

impl NamedContent {
    fn new(id: ContentId) -> Self {
        Self { id, first: None, is_in_git: false, is_git_object: false }
    }
}

impl Inventory {
    /// Reads the snapshots that begin in the first `frames` frames. `list` is the journal's own, or None for an ancestor.
    pub fn read(journal: &Journal, list: Option<&ContentList>, frames: u64) -> Result<Self, ReadError> {
        let listed = list.map_or(&[][..], ContentList::ids);
        let mut contents: Vec<_> = listed.iter().copied().map(NamedContent::new).collect();
        let mut positions: HashMap<_, _> = listed.iter().copied().zip(0..).collect();
        let mut naming_git_objects = Vec::new();
        let mut signed = NO_CONTENTS;
        let is_snapshot = |step: &u64| journal.outline(*step).is_some_and(|outline| outline.kind == Kind::Snapshot);
        for step in (1..=journal.step_count()).filter(is_snapshot).filter(|step| journal.frames_of(*step)[0] < frames) {
            let call = journal.step(step)?.intent.call;
            if let Op::Snapshot { contents } = call.op {
                signed = contents;
            }
            let mut names_git_object = false;
            for line in ManifestLine::parse_all(&journal.read_marked(call.data)?).flatten() {
                let Some(id) = line.entry.and_then(|entry| entry.content) else { continue };
                let position = *positions.entry(id).or_insert_with(|| {
                    contents.push(NamedContent::new(id));
                    contents.len() - 1
                });
                let in_git = paths::git_folder(&line.path).map(|git| &line.path[git.len()..]);
                let is_object =
                    in_git.is_some_and(|rest| rest.split(|byte| *byte == b'/').any(|part| part == b"objects"));
                let content = &mut contents[position];
                content.first.get_or_insert_with(|| (step, line.path().into()));
                content.is_in_git |= in_git.is_some();
                content.is_git_object |= is_object;
                names_git_object |= is_object;
            }
            naming_git_objects.extend(names_git_object.then_some(call.data));
        }
        let hash: Digest = contents.iter().fold(NO_CONTENTS, |hash, content| running_hash(&hash, &content.id));
        Ok(Self { contents, is_whole: hash == signed, naming_git_objects })
    }
}
