//! What the recorded steps prove about the file at a path, for a build that looks at one which the recorded build did not.
//!
//! They prove that it exists or is absent, and often its type. Its other details are guessed.

use std::cell::OnceCell;
use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use verbatim_format::{
    Answer, Body, Call, Code, FileAction, FileHash, FileStat, FileType, Grants, Journal, Op, OpenMode, Via,
};

use super::files::{ChangeCounts, Epoch, Handle, Seen};
use super::guesses::Guesses;
use crate::component::report::Unproven;

/// Each folder above a path is noted too, so longer and deeper paths are left out.
const MAX_PATH: usize = 4096;
const MAX_DEPTH: usize = 64;
const MAX_LINKS: u64 = 65_000;
/// A listing and a status name these types alike.
const LISTED_TYPES: [FileType; 3] = [FileType::RegularFile, FileType::Directory, FileType::SymbolicLink];
const ALL_TYPES: [FileType; 8] = [
    FileType::RegularFile,
    FileType::Directory,
    FileType::BlockDevice,
    FileType::CharacterDevice,
    FileType::Fifo,
    FileType::Socket,
    FileType::Unknown,
    FileType::SymbolicLink,
];

/// A path beneath a handle, during one epoch. Through another handle, a link on the way could be refused.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Location {
    epoch: Epoch,
    base: Handle,
    names: Vec<String>,
}

impl Location {
    fn parent(&self) -> Option<Self> {
        let (_, names) = self.names.split_last()?;
        Some(Self { names: names.into(), ..self.clone() })
    }
}

/// What is known of a file that exists.
#[derive(Clone, Copy, Default, PartialEq)]
struct File {
    file_type: Option<FileType>,
    identity: Option<u64>,
}

impl File {
    const FOLDER: Self = Self { file_type: Some(FileType::Directory), identity: None };
    const LINK: Self = Self { file_type: Some(FileType::SymbolicLink), identity: None };

    fn opened(answer: &Answer<Body>) -> Self {
        Self { file_type: Some(answer.file_type()), identity: answer.opened_identity() }
    }

    fn contradicts(self, other: Self) -> bool {
        self.file_type.zip(other.file_type).is_some_and(|(one, other)| one != other)
            || self.identity.zip(other.identity).is_some_and(|(one, other)| one != other)
    }
}

/// What a step found at a path.
#[derive(Clone, Copy)]
struct Lookup {
    /// It is None if there was no file.
    file: Option<File>,
    /// Whether a link at the end of the path was followed.
    follows: bool,
    /// How many openings that could create a file had been made.
    openings: u64,
    seen: Seen,
}

impl Lookup {
    /// What this proves for a lookup that does or does not follow a link at the end of the path.
    fn implied(self, follows: bool) -> Option<Self> {
        let file = match self.file {
            file if self.follows == follows => file,
            // A link may lead to a file, or to none.
            Some(_) if self.follows => Some(File::default()),
            None if self.follows => return None,
            Some(File { file_type: None | Some(FileType::SymbolicLink), .. }) => return None,
            file => file,
        };
        Some(Self { file, follows, ..self })
    }

    /// Within an epoch the instance can only create files. So a file stays, and an absent one was absent before.
    fn holds_after(self, openings: u64) -> bool {
        if self.file.is_some() { self.openings <= openings } else { self.openings >= openings }
    }

    fn contradicts(self, other: Self) -> bool {
        match (self.file, other.file) {
            (Some(own), Some(other)) => own.contradicts(other),
            (Some(_), None) => self.openings <= other.openings,
            (None, _) => false,
        }
    }
}

struct Listing {
    data: Body,
    openings: u64,
    step: u64,
    entries: OnceCell<HashMap<String, FileType>>,
}

impl Listing {
    fn find(&self, name: &str, journal: &Journal) -> Result<Lookup> {
        let entries = match self.entries.get() {
            Some(entries) => entries,
            None => {
                let entries: Vec<(FileType, String)> = serde_json::from_slice(&journal.read(self.data)?)?;
                self.entries.get_or_init(|| entries.into_iter().map(|(file_type, name)| (name, file_type)).collect())
            }
        };
        // A name that is not UTF-8 is listed with this mark, and cannot be looked up under it.
        let listed = entries.get(name).filter(|_| !name.contains(char::REPLACEMENT_CHARACTER));
        let file =
            listed.map(|found| File { file_type: LISTED_TYPES.contains(found).then_some(*found), identity: None });
        Ok(Lookup { file, follows: false, openings: self.openings, seen: Seen::at(self.step) })
    }
}

/// A file, by its identity, between two changes to it.
type FileState = (Epoch, u64, u64);

fn state_of(changes: &ChangeCounts, identity: u64) -> FileState {
    (changes.epoch.clone(), identity, changes.version(identity))
}

#[derive(Default)]
pub(super) struct RecordedPaths {
    /// The paths of the granted folders.
    folders: Vec<String>,
    lookups: HashMap<Location, Vec<Lookup>>,
    listings: HashMap<Location, Vec<Listing>>,
    /// Where each handle of the recorded build was opened.
    opened: HashMap<u32, Location>,
    /// What the system said of open regular files, and the lengths of those that were read to their end. Each has its
    /// step, and is None if two steps disagree.
    stats: HashMap<FileState, Option<(FileStat, u64)>>,
    lengths: HashMap<FileState, Option<(u64, u64)>>,
    /// The statuses and identities that each path had at any time. They prove nothing, but are likely guesses.
    stats_by_path: HashMap<Vec<u8>, Vec<FileStat>>,
    identities_by_path: HashMap<Vec<u8>, Vec<u64>>,
    /// The upper half of each recorded hash, by its lower half.
    upper_halves: HashMap<u64, u64>,
}

fn note_for_path<T: PartialEq>(by_path: &mut HashMap<Vec<u8>, Vec<T>>, call: &Call, value: T) {
    let values = by_path.entry(call.target.clone()).or_default();
    if values.last() != Some(&value) {
        values.push(value);
    }
}

fn repeat_for_path<T: Copy>(by_path: &HashMap<Vec<u8>, Vec<T>>, call: &Call, guesses: &mut Guesses) -> Option<T> {
    guesses.repeat(by_path.get(&call.target)?.as_slice())
}

fn keep_if_same<T: PartialEq + Copy>(
    known: &mut HashMap<FileState, Option<(T, u64)>>,
    state: FileState,
    new: (T, u64),
) {
    let kept = known.entry(state).or_insert(Some(new));
    *kept = kept.filter(|(value, _)| *value == new.0);
}

impl RecordedPaths {
    pub fn new(grants: &Grants) -> Self {
        Self { folders: grants.folders.iter().map(|folder| folder.at.clone()).collect(), ..Self::default() }
    }

    /// Where a call's path is, if it is made only of names. With `..` or a slash at its end, links change its meaning.
    fn locate(&self, changes: &ChangeCounts, call: &Call) -> Option<Location> {
        let Op::File { handle, .. } = call.op else { return None };
        let base = changes.handle(handle);
        let granted = self.folders.get(base.folder.checked_sub(1)? as usize)?;
        let start = if base.path.is_empty() { granted.as_str() } else { str::from_utf8(&base.path).ok()? };
        let target = str::from_utf8(&call.target).ok().filter(|target| target.len() < MAX_PATH)?;
        let path = target.strip_prefix(if start == "/" { "" } else { start })?.strip_prefix('/')?;
        let is_plain = path.split('/').all(|name| !matches!(name, "" | "..")) && !path.ends_with("/.");
        let names: Vec<_> = path.split('/').filter(|name| *name != ".").map(String::from).collect();
        (is_plain && names.len() <= MAX_DEPTH).then(|| Location { epoch: changes.epoch.clone(), base, names })
    }

    fn add(&mut self, location: Location, new: Lookup) {
        if let Some(parent) = location.parent().filter(|_| new.file.is_some()) {
            self.add(parent, Lookup { file: Some(File::FOLDER), follows: true, ..new });
        }
        let known = self.lookups.entry(location).or_default();
        match known.iter_mut().find(|old| old.file == new.file && old.follows == new.follows) {
            Some(old) => {
                old.seen.until = new.seen.until;
                old.openings = if new.file.is_some() { old.openings } else { new.openings };
            }
            None => known.push(new),
        }
    }

    fn add_call(&mut self, changes: &ChangeCounts, call: &Call, step: u64, file: Option<File>, follows: bool) {
        if let Some(location) = self.locate(changes, call) {
            self.add(location, Lookup { file, follows, openings: changes.file_changes, seen: Seen::at(step) });
        }
    }

    /// Learns what a step proves about the moment before it took effect.
    pub fn learn_before(
        &mut self,
        changes: &ChangeCounts,
        call: &Call,
        step: u64,
        answer: &Answer<Body>,
        journal: &Journal,
    ) {
        let Op::File { handle, action } = &call.op else { return };
        let is_absent = answer.has_code(Code::NoEntry) && !action.changes();
        if !answer.is_ok() && !is_absent || answer.opens_replacement() && matches!(action, FileAction::Open { .. }) {
            return;
        }
        if answer.is_ok() {
            self.learn_details(call, action, answer);
        }
        // No call creates the folders above its path.
        if let Some(parent) = self.locate(changes, call).filter(|_| answer.is_ok()).and_then(|own| own.parent()) {
            let openings = changes.file_changes;
            self.add(parent, Lookup { file: Some(File::FOLDER), follows: true, openings, seen: Seen::at(step) });
        }
        let (file, follows) = match *action {
            FileAction::Stat { via: Via::Handle } | FileAction::Read { .. } | FileAction::List if answer.is_ok() => {
                return self.learn_of_handle(changes, *handle, action, step, answer, journal);
            }
            FileAction::Stat { via } if via != Via::Handle => {
                (Some(File { file_type: Some(answer.file_type()), identity: None }), via == Via::FollowedPath)
            }
            FileAction::Identify { via } if via != Via::Handle => {
                (Some(File { file_type: None, identity: Some(answer.file_hash().lower) }), via == Via::FollowedPath)
            }
            FileAction::Open { mode: OpenMode { create: false, follow, .. }, opened } => {
                self.opened.extend(self.locate(changes, call).map(|location| (opened, location)));
                (Some(File::opened(answer)), follow)
            }
            FileAction::Open { mode: OpenMode { exclusive: true, .. }, .. } | FileAction::MakeFolder => (None, false),
            FileAction::RemoveFolder => (Some(File::FOLDER), false),
            FileAction::Remove | FileAction::Rename { .. } => (Some(File::default()), false),
            _ => return,
        };
        self.add_call(changes, call, step, file.filter(|_| !is_absent), follows);
    }

    fn learn_details(&mut self, call: &Call, action: &FileAction, answer: &Answer<Body>) {
        match action {
            FileAction::Stat { .. } => note_for_path(&mut self.stats_by_path, call, answer.file_stat()),
            FileAction::Identify { .. } => {
                let hash = answer.file_hash();
                self.upper_halves.insert(hash.lower, hash.upper);
                note_for_path(&mut self.identities_by_path, call, hash.lower);
            }
            FileAction::Open { .. } => {
                if let Some(identity) = answer.opened_identity() {
                    note_for_path(&mut self.identities_by_path, call, identity);
                }
            }
            _ => {}
        }
    }

    /// Learns what a change proves about the moment after it.
    pub fn learn_after(&mut self, changes: &ChangeCounts, call: &Call, step: u64, answer: &Answer<Body>) {
        let Op::File { action, .. } = &call.op else { return };
        let (file, follows) = match *action {
            _ if !answer.is_ok() => return,
            FileAction::Open { mode, .. } if mode.changes() && !answer.opens_replacement() => {
                (Some(File::opened(answer)), mode.follow && !(mode.create && mode.exclusive))
            }
            FileAction::MakeFolder => (Some(File::FOLDER), false),
            FileAction::Remove | FileAction::RemoveFolder => (None, false),
            _ => return,
        };
        self.add_call(changes, call, step, file, follows);
    }

    fn learn_of_handle(
        &mut self,
        changes: &ChangeCounts,
        handle: u32,
        action: &FileAction,
        step: u64,
        answer: &Answer<Body>,
        journal: &Journal,
    ) {
        let base = changes.handle(handle);
        match *action {
            FileAction::List => {
                let own = Location { epoch: changes.epoch.clone(), base, names: Vec::new() };
                // A folder that was opened in an earlier epoch may be at another path by now.
                let by_path = self.opened.get(&handle).filter(|location| location.epoch == own.epoch).cloned();
                for location in by_path.into_iter().chain([own]) {
                    let openings = changes.file_changes;
                    let listing = Listing { data: answer.data, openings, step, entries: OnceCell::new() };
                    self.listings.entry(location).or_default().push(listing);
                }
            }
            FileAction::Stat { .. } if answer.file_type() == FileType::RegularFile => {
                let stat = FileStat { accessed: Default::default(), ..answer.file_stat() };
                keep_if_same(&mut self.stats, state_of(changes, base.file), (stat, step));
            }
            FileAction::Read { offset, .. } if answer.is_end() => {
                // An empty read may have begun past the end.
                let size = journal.size(answer.data);
                if size > 0 || offset == 0 {
                    keep_if_same(&mut self.lengths, state_of(changes, base.file), (offset.saturating_add(size), step));
                }
            }
            _ => {}
        }
    }

    /// The recorded lookup that says most about this one. Gives None if no step says anything of the path.
    /// A lookup that followed links and found nothing may stand for one that does not follow them.
    fn find(&self, location: &Location, follows: bool, openings: u64, journal: &Journal) -> Result<Option<Lookup>> {
        let mut known = self.lookups.get(location).cloned().unwrap_or_default();
        let mut unlisted = Vec::new();
        let listings = location.parent().and_then(|parent| self.listings.get(&parent));
        if let (Some(listings), Some(name)) = (listings, location.names.last()) {
            for listing in listings {
                let found = listing.find(name, journal)?;
                // Some file systems ignore case or hide names, so a listing proves no file absent.
                let lookups = if found.file.is_some() { &mut known } else { &mut unlisted };
                lookups.push(found);
            }
        }
        if known.is_empty() && unlisted.is_empty() {
            return Ok(None);
        }
        let implied = |follows| known.iter().filter_map(move |lookup| lookup.implied(follows));
        let detail = |lookup: &Lookup| lookup.file.map(|file| (file.file_type.is_some(), file.identity.is_some()));
        let best_of =
            |follows: bool| implied(follows).filter(|lookup| lookup.holds_after(openings)).rev().max_by_key(detail);
        let Some(best) = best_of(follows).or_else(|| best_of(true).filter(|lookup| lookup.file.is_none())) else {
            bail!(Unproven(
                "the new build checks whether a file exists, which the journal does not prove at that point"
            ));
        };
        let is_contradicted = |other: Lookup| {
            best.implied(other.follows).is_some_and(|own| own.contradicts(other) || other.contradicts(own))
        };
        ensure!(
            !implied(true).chain(implied(false)).chain(unlisted).any(is_contradicted),
            Unproven("the new build checks a file that someone else changed meanwhile")
        );
        Ok(Some(best))
    }

    fn stat(
        &self,
        call: &Call,
        state: Option<FileState>,
        file_type: FileType,
        guesses: &mut Guesses,
        mut on_use: impl FnMut(Seen) -> Result<()>,
    ) -> Result<FileStat> {
        let repeated = repeat_for_path(&self.stats_by_path, call, guesses);
        if let Some((stat, step)) = state.as_ref().and_then(|state| *self.stats.get(state)?) {
            on_use(Seen::at(step))?;
            return Ok(FileStat { accessed: repeated.map_or_else(|| guesses.time(), |old| old.accessed), ..stat });
        }
        let size = match state.and_then(|state| *self.lengths.get(&state)?) {
            // Files that the kernel makes up have a size of 0, whatever they hold.
            Some((length, step)) => on_use(Seen::at(step)).map(|()| guesses.up_to(1) * length)?,
            None => guesses.size(),
        };
        let [accessed, modified, changed] = std::array::from_fn(|_| guesses.time());
        // An open file may have been removed.
        let is_open = matches!(call.op, Op::File { action: FileAction::Stat { via: Via::Handle }, .. });
        let links = guesses.one_of(&[u64::from(!is_open), 1, 2, MAX_LINKS]);
        let guessed = FileStat { file_type, links, size, accessed, modified, changed };
        Ok(FileStat { file_type, ..repeated.unwrap_or(guessed) })
    }

    /// Answers a call for a file's status or identity, and calls `on_use` for each step that it draws on. Gives None for
    /// any other call, and for a file of which the journal says nothing.
    pub fn answer(
        &self,
        changes: &ChangeCounts,
        call: &Call,
        journal: &Journal,
        guesses: &mut Guesses,
        mut on_use: impl FnMut(Seen) -> Result<()>,
    ) -> Result<Option<Answer>> {
        let Op::File { handle, action: ref action @ (FileAction::Stat { via } | FileAction::Identify { via }) } =
            call.op
        else {
            return Ok(None);
        };
        let file = if via == Via::Handle {
            let own = changes.handle(handle);
            match own.folder {
                0 => return Ok(None),
                _ if own.path.is_empty() => File::FOLDER,
                _ => File { file_type: Some(own.file_type.into()), identity: Some(own.file) },
            }
        } else {
            let Some(location) = self.locate(changes, call) else { return Ok(None) };
            let found = self.find(&location, via == Via::FollowedPath, changes.file_changes, journal)?;
            let Some(lookup) = found else { return Ok(None) };
            on_use(lookup.seen)?;
            // Where following links found nothing, the path itself may be a link that leads nowhere.
            let may_be_link = lookup.file.is_none() && lookup.follows && via == Via::Path;
            let file = if may_be_link { guesses.one_of(&[None, Some(File::LINK)]) } else { lookup.file };
            let Some(file) = file else { return Ok(Some(Answer::error(Code::NoEntry, "no entry"))) };
            file
        };
        if matches!(action, FileAction::Identify { .. }) {
            let identity = file.identity.or_else(|| repeat_for_path(&self.identities_by_path, call, guesses));
            let lower = identity.unwrap_or_else(|| guesses.up_to(u64::MAX));
            let upper = self.upper_halves.get(&lower).copied().unwrap_or_else(|| guesses.up_to(u64::MAX));
            return Ok(Some(Answer::identified(FileHash { lower, upper })));
        }
        let file_type = file.file_type.unwrap_or_else(|| guesses.one_of(&ALL_TYPES));
        let state = file.identity.map(|identity| state_of(changes, identity));
        Ok(Some(Answer::stat(self.stat(call, state, file_type, guesses, on_use)?)))
    }
}
