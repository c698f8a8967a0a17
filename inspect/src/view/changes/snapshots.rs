//! Snapshots in words.

use std::path::Path;

use verbatim_format::text::{count, inert_line};
use verbatim_format::{ReadError, Status, Step};
use verbatim_snapshot::{Change, ManifestLine, Moment, RepositoryChange};

use crate::view::View;

/// The most files that a snapshot's line names.
const MAX_NAMED: usize = 3;
/// A larger manifest is not read for the sake of its line.
const MAX_SUMMARISED: u64 = 4 << 20;
const MAX_LISTED: usize = 20;

impl View<'_> {
    /// Says in a few words what a snapshot step saw change.
    pub(in crate::view) fn snapshot_summary(&self, step: &Step) -> Result<String, ReadError> {
        let call = &step.intent.call;
        if step.answer().is_none_or(|answer| answer.status != Status::Ok) || call.data.span > MAX_SUMMARISED {
            return Ok(String::new());
        }
        let manifest = match self.journal.read(call.data) {
            Err(ReadError::Erased) => return Ok("[erased]".into()),
            manifest => manifest?,
        };
        let Some(lines) = ManifestLine::parse_all(&manifest).collect::<Option<Vec<_>>>() else {
            return Ok("(its manifest is malformed)".into());
        };
        if self.label(call.target)? == Moment::Start.to_string() {
            let files = lines.iter().filter(|line| line.entry.is_some_and(|entry| entry.content.is_some()));
            return Ok(format!("({})", count(files.count() as u64, "file")));
        }
        let changes: Vec<_> = lines.iter().filter_map(|line| Some((line.change?, line.path().file_name()?))).collect();
        let named = changes.iter().take(MAX_NAMED).map(|(change, name)| format!("{change} {}", name.display()));
        let more = (changes.len() > MAX_NAMED).then(|| format!("and {} more", changes.len() - MAX_NAMED));
        let summary = named.chain(more).collect::<Vec<_>>().join(", ");
        Ok(format!("({})", if summary.is_empty() { "no captured file changed" } else { &summary }))
    }

    /// The paths of the files that a snapshot step saw change, as far as its manifest can be read.
    pub(in crate::view) fn changed_paths(&self, step: &Step) -> Result<Vec<String>, ReadError> {
        let call = &step.intent.call;
        if self.label(call.target)? == Moment::Start.to_string() {
            return Ok(Vec::new());
        }
        let manifest = self.journal.read_marked(call.data)?;
        let changed = ManifestLine::parse_all(&manifest).flatten().filter(|line| line.change.is_some());
        Ok(changed.map(|line| line.path().to_string_lossy().into()).collect())
    }
}

fn shown(path: &Path) -> String {
    inert_line(&path.to_string_lossy()).into()
}

/// A line for each path that changed in a way that the snapshots do not show. Control characters are escaped.
pub fn uncaptured_lines(changes: &[Change]) -> Vec<String> {
    let line = |change: &Change| Some(format!("{} ({})", shown(change.path), change.omission()?.reason()));
    changes.iter().filter_map(line).collect()
}

/// Says what happened in a `.git`, and lists its new commits. Control characters are escaped.
pub fn repository_lines(repository: &RepositoryChange) -> Vec<String> {
    let event = match (repository.existed, repository.exists) {
        (false, true) => "was created",
        (true, false) => "was destroyed",
        _ => "has changed",
    };
    let mut lines = vec![format!("the repository {} {event}", shown(repository.path))];
    if repository.exists {
        lines.extend(
            repository.unreadable.iter().map(|cause| format!("  its refs cannot be read: {}", inert_line(cause))),
        );
        let short = |id: &Option<String>| id.as_ref().map_or("nothing", |id| &id[..12]).to_owned();
        let refs = repository.refs.iter().map(|moved| {
            format!("  {} moved from {} to {}", inert_line(&moved.name), short(&moved.before), short(&moved.after))
        });
        let commits = repository.commits.iter();
        let commits = commits.map(|commit| format!("  new commit {} {}", commit.id, inert_line(&commit.subject)));
        for list in [refs.collect::<Vec<_>>(), commits.collect()] {
            let more = (list.len() > MAX_LISTED).then(|| format!("  and {} more", list.len() - MAX_LISTED));
            lines.extend(list.into_iter().take(MAX_LISTED).chain(more));
        }
    }
    lines
}
