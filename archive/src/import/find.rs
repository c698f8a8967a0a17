//! Finds the files to import, and puts each subagent's file with the transcript that it belongs to.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Error, Result};
use walkdir::WalkDir;

use super::formats::{Detected, Layout, Neighbours, NotImportable, detect};
use super::source::{Source, without_compression};

/// In a folder, only files with these endings are read.
const EXTENSIONS: [&str; 5] = ["jsonl", "ndjson", "json", "yaml", "yml"];
/// No agent nests subagents this deeply, so a longer chain of parents is a circle.
const MAX_NESTING: usize = 64;

/// A file of a known format.
#[derive(Clone, Debug)]
pub(super) struct LogFile {
    pub source: Source,
    pub detected: Detected,
}

/// A file to import, with the files of its subagents.
#[derive(Debug)]
pub struct Input {
    /// The main file comes first.
    pub(super) files: Vec<LogFile>,
    /// The folders between the one that the user named and the file.
    pub(super) subfolder: PathBuf,
    /// Whether the user named the file itself, and not a folder above it.
    pub is_named: bool,
}

impl Input {
    /// The main file.
    pub fn path(&self) -> &Path {
        &self.files[0].source.path
    }

    /// The size of all its files.
    pub fn size(&self) -> u64 {
        self.files.iter().map(|file| file.source.size).sum()
    }
}

/// A file or folder that gives no session.
#[derive(Debug)]
pub struct Rejected {
    /// Where it is.
    pub path: PathBuf,
    /// Whether the user named it, and not a folder above it.
    pub is_named: bool,
    /// Why. It is a [`NotImportable`] unless reading failed.
    pub error: Error,
}

/// What some paths lead to.
#[derive(Debug, Default)]
pub struct Found {
    /// The inputs, with transcripts in the order in which they began.
    pub inputs: Vec<Input>,
    /// Everything else.
    pub rejected: Vec<Rejected>,
}

/// Where Claude Code, Codex and Gemini CLI keep their transcripts for this user. The folders need not exist.
pub fn agent_folders() -> Vec<PathBuf> {
    let variable = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home = std::env::home_dir();
    let folder = |name: &str, default: &str| variable(name).or(home.as_ref().map(|home| home.join(default)));
    let codex = folder("CODEX_HOME", ".codex");
    let folders = [
        folder("CLAUDE_CONFIG_DIR", ".claude").map(|folder| folder.join("projects")),
        codex.as_ref().map(|folder| folder.join("sessions")),
        codex.as_ref().map(|folder| folder.join("archived_sessions")),
        variable("GEMINI_CLI_HOME").or(home.clone()).map(|folder| folder.join(".gemini/tmp")),
    ];
    folders.into_iter().flatten().collect()
}

fn has_known_extension(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    without_compression(&name).rsplit_once('.').is_some_and(|(_, extension)| EXTENSIONS.contains(&extension))
}

fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

fn read(path: &Path) -> Result<LogFile> {
    let source = Source::at(path)?;
    Ok(LogFile { detected: detect(&source)?, source })
}

struct Candidate {
    input: Input,
    /// A file that was not asked for is imported only as a subagent of one that was.
    is_asked_for: bool,
}

impl Candidate {
    fn detected(&self) -> &Detected {
        &self.input.files[0].detected
    }
}

struct Finder<'a> {
    candidates: Vec<Candidate>,
    rejected: Vec<Rejected>,
    /// Real paths, so that a file counts once however it is reached.
    seen: HashSet<PathBuf>,
    progress: &'a mut dyn FnMut(),
}

impl Finder<'_> {
    fn is_new(&mut self, path: &Path) -> bool {
        (self.progress)();
        self.seen.insert(real_path(path))
    }

    /// `folder` is the one that the user named, if they did not name the file.
    fn add_file(&mut self, path: &Path, folder: Option<&Path>) {
        let is_named = folder.is_none();
        let is_read = is_named || has_known_extension(path) && path.is_file();
        // A name that is not read must not count as seen, or a link such as `latest` would hide its target.
        if !is_read {
            (self.progress)();
            if !self.seen.contains(&real_path(path)) {
                let cause = if path.is_dir() { NotImportable::FolderLink } else { NotImportable::Unknown };
                self.rejected.push(Rejected { path: path.into(), is_named, error: cause.into() });
            }
            return;
        }
        if !self.is_new(path) {
            return;
        }
        match read(path) {
            Ok(file) => {
                let subfolder = folder.and_then(|folder| path.parent()?.strip_prefix(folder).ok());
                let subfolder = subfolder.map(PathBuf::from).unwrap_or_default();
                let input = Input { files: vec![file], subfolder, is_named };
                self.candidates.push(Candidate { input, is_asked_for: true });
            }
            Err(error) => self.rejected.push(Rejected { path: path.into(), is_named, error }),
        }
    }

    fn add_folder(&mut self, folder: &Path) {
        for entry in WalkDir::new(folder).sort_by_file_name() {
            match entry {
                Ok(entry) if entry.depth() == 0 || entry.file_type().is_dir() => {}
                Ok(entry) => self.add_file(entry.path(), Some(folder)),
                Err(error) => {
                    let path = error.path().unwrap_or(folder).into();
                    self.rejected.push(Rejected { path, is_named: false, error: std::io::Error::from(error).into() });
                }
            }
        }
    }

    /// Adds the subagents' files that lie where the agents put them, so that naming a transcript is enough.
    fn add_neighbours(&mut self) {
        let mut places = Vec::new();
        for candidate in &self.candidates {
            let Detected { format, identity, .. } = candidate.detected();
            if let (Layout::Transcript(layout), None) = (&format.layout, &identity.parent) {
                places.extend((layout.neighbours)(candidate.input.path(), &identity.id));
            }
        }
        let mut searched = HashSet::new();
        places.retain(|place| searched.insert(place.clone()));
        for Neighbours { folder, depth, prefix } in places {
            for entry in WalkDir::new(folder).min_depth(1).max_depth(depth).sort_by_file_name().into_iter().flatten() {
                let name = entry.file_name().to_string_lossy();
                let is_transcript = name.starts_with(prefix) && without_compression(&name).ends_with(".jsonl");
                if !is_transcript || !self.is_new(entry.path()) {
                    continue;
                }
                match read(entry.path()) {
                    Ok(file) => {
                        let input = Input { files: vec![file], subfolder: PathBuf::new(), is_named: false };
                        self.candidates.push(Candidate { input, is_asked_for: false });
                    }
                    // A folder of the transcript's own holds nothing but its subagents, so a failure there is a loss.
                    Err(error) if prefix.is_empty() => {
                        self.rejected.push(Rejected { path: entry.into_path(), is_named: false, error });
                    }
                    Err(_) => {}
                }
            }
        }
    }
}

/// For each candidate, the position of the one whose session it is part of: its furthest ancestor that was asked for.
fn owners(candidates: &[Candidate]) -> Vec<Option<usize>> {
    let mut by_id: HashMap<_, Vec<usize>> = HashMap::new();
    for (position, candidate) in candidates.iter().enumerate() {
        let Detected { format, identity, .. } = candidate.detected();
        by_id.entry((format.name, &identity.id)).or_default().push(position);
    }
    let parent_of = |child: &usize| {
        let Detected { format, identity, .. } = candidates[*child].detected();
        let path = candidates[*child].input.path();
        // Of several copies of a transcript, the nearest is meant.
        let nearness = |other: &usize| {
            let other = candidates[*other].input.path();
            path.components().zip(other.components()).take_while(|(ours, theirs)| ours == theirs).count()
        };
        by_id.get(&(format.name, identity.parent.as_ref()?))?.iter().copied().rev().max_by_key(nearness)
    };
    let owner_of = |position: usize| {
        let mut chain: Vec<_> = std::iter::successors(Some(position), parent_of).take(MAX_NESTING).collect();
        if chain.len() == MAX_NESTING {
            chain.truncate(1);
        }
        chain.into_iter().rfind(|ancestor| candidates[*ancestor].is_asked_for)
    };
    (0..candidates.len()).map(owner_of).collect()
}

/// Reads the first lines of each file that the paths lead to. `progress` is called for each file.
pub fn find(paths: &[PathBuf], progress: &mut dyn FnMut()) -> Found {
    let mut finder = Finder { candidates: Vec::new(), rejected: Vec::new(), seen: HashSet::new(), progress };
    let (folders, files): (Vec<_>, Vec<_>) = paths.iter().partition(|path| path.is_dir());
    files.into_iter().for_each(|file| finder.add_file(file, None));
    folders.into_iter().for_each(|folder| finder.add_folder(folder));
    finder.add_neighbours();
    let Finder { candidates, rejected, .. } = finder;

    let mut subagents: HashMap<usize, Vec<LogFile>> = HashMap::new();
    let mut adopted = HashSet::new();
    let mut mains = Vec::new();
    for (position, (owner, candidate)) in owners(&candidates).into_iter().zip(candidates).enumerate() {
        // A second copy of a subagent's file would repeat its steps, so it stands alone.
        match owner.filter(|owner| *owner != position && adopted.insert((*owner, candidate.detected().key))) {
            Some(owner) => subagents.entry(owner).or_default().extend(candidate.input.files),
            None if candidate.is_asked_for => mains.push((position, candidate.input)),
            None => {}
        }
    }
    let complete = |(position, mut input): (usize, Input)| {
        input.files.extend(subagents.remove(&position).unwrap_or_default());
        input
    };
    let mut inputs: Vec<_> = mains.into_iter().map(complete).collect();
    inputs.sort_by_key(|input| input.files[0].detected.time);
    Found { inputs, rejected }
}
