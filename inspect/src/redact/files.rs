//! Decides what becomes of the file contents that a contained session's snapshots name.

use std::collections::{BTreeSet, HashSet};
use std::io::Write;

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde::Serialize;
use verbatim_format::content_list::ListEntry;
use verbatim_format::copy::JournalCopy;
use verbatim_format::text::inert_line;
use verbatim_format::{Journal, UserError};
use verbatim_snapshot::{ContentId, Contents, History, Inventory, JournalContents, NamedContent};

use super::file_search::{FileMatches, FileSearch};
use super::matcher::{Cause, TextMatcher};
use super::search::Search;
use super::{Location, MatchedBody};

/// How many contents are searched between two reports of progress.
const BATCH: usize = 64;

/// Which contents a copy gains. It keeps those that the original carries in any case, unless they are erased.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AddContents {
    /// None. All that the home has are searched even so, since `changes`, `pack` and `push` would find them there.
    Nothing,
    /// Those of the files that changed.
    Changed,
    /// All of them.
    All,
}

/// Is called with the work in hand, the number of contents that it is done with, and their total.
pub type FileProgress<'a> = &'a dyn Fn(&'static str, u64, u64);

/// What became of a session's distinct file contents.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ContentsReport {
    /// How many the snapshots name.
    pub named: u64,
    /// How many the copy carries.
    pub carried: u64,
    /// How many of those the original lacks.
    pub added: u64,
    /// The size of the added ones.
    pub added_bytes: u64,
    /// How many are erased, by this copy's notes or earlier ones.
    pub erased: u64,
    /// How many were to be added or searched, and are in neither the journal nor the home.
    pub missing: u64,
    /// Whether the copy's snapshots can be read, which they cannot once a manifest or the grants are erased.
    pub readable: bool,
    /// Whether the copy carries a pack in which git keeps differences, where a match can be split and missed.
    pub git_deltas: bool,
    /// Whether something was erased from a session that has a repository, whose hashes may be left in the copy.
    pub git_hashes: bool,
}

#[derive(Default)]
pub(super) struct Files {
    /// The copy's list, with the size of each content that it carries. It is empty if the copy needs none.
    list: Vec<(ContentId, Option<u64>)>,
    /// The contents for the note.
    pub erased: Vec<ContentId>,
    pub spots: Vec<MatchedBody>,
    /// It is None for a session with no snapshot.
    pub report: Option<ContentsReport>,
}

/// Names a content by its first path, unless that path is itself to be erased.
fn locate(content: &NamedContent, matcher: &TextMatcher) -> Location {
    let file = content.first.as_ref().map(|(_, path)| path.to_string_lossy().into_owned());
    let mut has_match = false;
    matcher.find(file.as_deref().unwrap_or_default().as_bytes(), &mut |_, _| has_match = true);
    let step = content.first.as_ref().map(|(step, _)| *step);
    Location { step, part: "file", file: file.filter(|_| !has_match), ..Location::default() }
}

fn cannot_read(content: &NamedContent) -> String {
    let name = content.first.as_ref().map_or(content.id.to_string(), |(_, path)| path.to_string_lossy().into());
    format!("cannot read {}", inert_line(&name))
}

/// The contents to add.
fn wanted(journal: &Journal, inventory: &Inventory, adds: AddContents) -> Result<HashSet<ContentId>> {
    let history = || History::read(journal).and_then(|history| history.ensure_readable().map(|()| history));
    let all = || inventory.contents.iter().map(|content| content.id);
    Ok(match adds {
        AddContents::Changed if inventory.is_whole => history().map(|it| it.changed_contents()).unwrap_or_default(),
        AddContents::Nothing | AddContents::Changed => HashSet::new(),
        AddContents::All => history().map(|_| all().collect()).context("no copy of it can be replayed")?,
    })
}

/// Searches contents that are at hand, and gives a result for each in order.
fn search_all(
    contents: &JournalContents,
    chosen: &[(&NamedContent, u64)],
    search: &Search,
    progress: FileProgress,
) -> Vec<Result<FileMatches>> {
    let search = FileSearch { matcher: search.matcher, overlap: search.overlap() };
    let search_one = |(content, size): &(&NamedContent, u64)| match search.matcher.is_empty() {
        true => Ok(FileMatches::default()),
        false => search.search(contents, &content.id, *size).with_context(|| cannot_read(content)),
    };
    let mut results = Vec::new();
    for batch in chosen.chunks(BATCH) {
        results.par_extend(batch.par_iter().map(search_one));
        progress("Searching files", results.len() as u64, chosen.len() as u64);
    }
    results
}

impl Files {
    /// Searches the contents that the first `frames` frames name.
    pub fn search(
        journal: &Journal,
        frames: u64,
        (contents, adds): (&JournalContents, AddContents),
        search: &mut Search,
        progress: FileProgress,
    ) -> Result<Self> {
        let inventory = Inventory::read(journal, Some(contents.list()), frames)?;
        if inventory.contents.is_empty() && inventory.is_whole {
            return Ok(Self::default());
        }
        let wanted = wanted(journal, &inventory, adds)?;
        let is_kept = |id: &ContentId| contents.is_carried(id) || wanted.contains(id);
        let mut report = ContentsReport { named: inventory.contents.len() as u64, ..ContentsReport::default() };
        let mut chosen = Vec::new();
        for content in &inventory.contents {
            match contents.size(&content.id) {
                _ if contents.is_erased(&content.id) => report.erased += 1,
                _ if adds != AddContents::Nothing && !is_kept(&content.id) => (),
                Some(size) => chosen.push((content, size)),
                None if adds == AddContents::All => {
                    let cause = "its content is neither in this home nor in the journal";
                    let advice = "pack it in the home that recorded it, or leave out --replayable";
                    return Err(UserError::new(cause, advice)).context(cannot_read(content));
                }
                None => report.missing += 1,
            }
        }

        let mut files = Self::default();
        let mut clean = Vec::new();
        let mut is_named_in_git = false;
        for (&(content, size), result) in chosen.iter().zip(search_all(contents, &chosen, search, progress)) {
            let FileMatches { causes, has_deltas } = match result {
                // A damaged content may be stored again, and must not show up then.
                Err(_) if adds == AddContents::Nothing && contents.size(&content.id).is_none() => {
                    FileMatches { causes: [Cause::Unsearchable].into(), has_deltas: false }
                }
                result => result?,
            };
            if causes.is_empty() {
                clean.push((content, size, has_deltas));
                continue;
            }
            let is_named = |cause: &Cause| matches!(cause, Cause::Text(_) | Cause::Pattern(_) | Cause::Repeat);
            is_named_in_git |= content.is_git_object && causes.iter().any(is_named);
            search.causes.extend(&causes);
            files.erased.push(content.id);
            files.spots.push(MatchedBody { location: locate(content, search.matcher), bytes: size, causes });
        }
        if is_named_in_git {
            files.erase_repositories(journal, &inventory, contents, search)?;
            clean.retain(|(content, ..)| !content.is_in_git);
        }

        clean.retain(|(content, ..)| is_kept(&content.id));
        for (content, size, has_deltas) in &clean {
            let is_added = !contents.is_carried(&content.id);
            report.carried += 1;
            report.added += u64::from(is_added);
            report.added_bytes += if is_added { *size } else { 0 };
            report.git_deltas |= has_deltas;
        }
        report.erased += files.erased.len() as u64;
        report.git_hashes = !files.erased.is_empty() && !inventory.naming_git_objects.is_empty();
        if !clean.is_empty() || !contents.list().ids().is_empty() {
            let mut carried = clean.iter().peekable();
            let size_of = |id| carried.next_if(|(content, ..)| content.id == id).map(|(_, size, _)| *size);
            let ids = inventory.contents.iter().map(|content| content.id);
            files.list = ids.clone().zip(ids.map(size_of)).collect();
        }
        Ok(Self { report: Some(report), ..files })
    }

    /// Git names an object by a plain hash, which confirms a guess at it. Its index, trees, commits and refs hold that
    /// hash or a hash of it, and so do the paths of its objects.
    fn erase_repositories(
        &mut self,
        journal: &Journal,
        inventory: &Inventory,
        contents: &JournalContents,
        search: &mut Search,
    ) -> Result<()> {
        let matched: HashSet<_> = self.erased.iter().copied().collect();
        let in_git = inventory.contents.iter().filter(|content| content.is_in_git).map(|content| content.id);
        let rest: Vec<_> = in_git.filter(|id| !matched.contains(id) && !contents.is_erased(id)).collect();
        self.spots.push(MatchedBody {
            location: Location { part: "repository", ..Location::default() },
            bytes: rest.iter().filter_map(|id| contents.size(id)).sum(),
            causes: BTreeSet::from([Cause::GitHash]),
        });
        self.erased.extend(rest);
        let mut manifests = inventory.naming_git_objects.clone();
        for ancestor in journal.ancestors()? {
            manifests.extend(Inventory::read(&ancestor, None, u64::MAX)?.naming_git_objects);
        }
        for manifest in manifests {
            journal.extents(manifest)?.iter().for_each(|extent| search.marks.add(extent, Cause::GitHash));
        }
        Ok(())
    }

    /// Writes the list, which must follow the notes.
    pub fn write(&self, copy: &mut JournalCopy, contents: &JournalContents, progress: FileProgress) -> Result<()> {
        let mut list = copy.content_list();
        for (done, &(id, size)) in (1..).zip(&self.list) {
            match size {
                None => list.write_all(&ListEntry::Absent(id).encode())?,
                Some(size) => {
                    let salt = contents.open(&id)?.context("a content has gone from the home")?.salt;
                    list.write_all(&ListEntry::Carried { id, salt, size }.encode())?;
                    contents.copy(&id, size, &mut list).with_context(|| format!("cannot copy the content {id}"))?;
                    progress("Writing files", done, self.list.len() as u64);
                }
            }
        }
        Ok(list.flush()?)
    }
}

/// The matches in the contents that a journal carries.
pub(super) fn spots_in_carried(journal: &Journal, search: &Search) -> Result<Vec<MatchedBody>> {
    let contents = JournalContents::carried_by(journal)?;
    if contents.list().ids().is_empty() {
        return Ok(Vec::new());
    }
    let inventory = Inventory::read(journal, Some(contents.list()), u64::MAX)?;
    let chosen: Vec<_> = inventory.contents.iter().filter_map(|it| Some((it, contents.size(&it.id)?))).collect();
    let mut spots = Vec::new();
    for (&(content, bytes), result) in chosen.iter().zip(search_all(&contents, &chosen, search, &|_, _, _| ())) {
        let causes = result?.causes;
        spots.extend((!causes.is_empty()).then(|| MatchedBody {
            location: locate(content, search.matcher),
            bytes,
            causes,
        }));
    }
    Ok(spots)
}
