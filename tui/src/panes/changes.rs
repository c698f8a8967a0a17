//! The files and store keys that had been changed by a step, as diffs where the journal holds the earlier content.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use similar::{ChangeTag, TextDiff};
use verbatim_format::text::count;
use verbatim_format::{FileAction, FolderGrant, Journal, Kind, Op, Origin, ReadError, Step};
use verbatim_inspect::view::byte_size;

use super::contents::{Content, History, may_have_changed};
use crate::document::Document;
use crate::styled::{Line, Tone};

const MAX_SHOWN: usize = 50;
const MAX_NAME: u64 = 4096;
const DIFF_TIME: Duration = Duration::from_millis(50);

/// Builds the Changes pane. It indexes each access to a file or key in twelve bytes, so that moving the focus reads
/// little.
#[derive(Default)]
pub struct Changes {
    scanned: u64,
    accesses: Vec<Access>,
    folders: HashMap<u32, Vec<FolderGrant>>,
    hasher: RandomState,
}

struct Access {
    step: u32,
    /// The hash of the target. Targets with the same hash are told apart when their steps are read.
    hash: u32,
    is_change: bool,
    /// A sync is no change by itself, but it completes a replacement.
    is_sync: bool,
}

/// A file or a store key. A file is identified by its host path, since components may see it under different names.
#[derive(Clone, PartialEq, Eq, Hash)]
enum ChangeTarget {
    File(PathBuf),
    Key(String, String),
}

struct Changed {
    target: ChangeTarget,
    /// The name used by the component that changed it last.
    name: String,
    step: u64,
    is_proven: bool,
}

impl Changes {
    /// Returns the targets that a step names, including the new name of a rename or link.
    fn targets(&mut self, journal: &Journal, step: &Step) -> Result<Vec<(ChangeTarget, String)>, ReadError> {
        let call = &step.intent.call;
        let id = step.intent.component;
        let target = journal.read_text(call.target, MAX_NAME)?;
        let detail = || journal.read_text(call.detail, MAX_NAME);
        let names = match &call.op {
            Op::Store(_) => {
                return Ok(vec![(ChangeTarget::Key(target.clone(), detail()?), format!("{target}/{}", detail()?))]);
            }
            Op::File { action: FileAction::Rename { .. } | FileAction::Link { .. }, .. } => vec![target, detail()?],
            _ => vec![target],
        };
        let folders = self.folders.entry(id).or_insert_with(|| {
            let grants = journal.component(id).and_then(|component| journal.read_grants(&component).ok()?);
            grants.map(|grants| grants.folders).unwrap_or_default()
        });
        Ok(names.into_iter().map(|name| (ChangeTarget::File(on_host(folders, &name)), name)).collect())
    }

    fn hash(&self, target: &ChangeTarget) -> u32 {
        self.hasher.hash_one(target) as u32
    }

    fn scan(&mut self, journal: &Journal, through: u64, is_stale: &dyn Fn() -> bool) -> Result<(), ReadError> {
        while self.scanned < through && !is_stale() {
            let Some(outline) = journal.outline(self.scanned + 1) else { break };
            if matches!(outline.kind, Kind::File | Kind::Store) {
                let whole = journal.step(outline.step)?;
                let is_sync = matches!(whole.intent.call.op, Op::File { action: FileAction::Sync, .. });
                for (target, _) in self.targets(journal, &whole)? {
                    let step = outline.step as u32;
                    let hash = self.hash(&target);
                    self.accesses.push(Access { step, hash, is_change: outline.is_change(), is_sync });
                }
            }
            self.scanned += 1;
        }
        Ok(())
    }

    /// Returns the targets that were changed last, newest first. If there are too many to show, it returns one extra.
    fn latest(
        &mut self,
        journal: &Journal,
        accesses: usize,
        is_stale: &dyn Fn() -> bool,
    ) -> Result<Vec<Changed>, ReadError> {
        let mut changed: Vec<Changed> = Vec::new();
        for position in (0..accesses).rev().take_while(|_| !is_stale()) {
            if changed.len() > MAX_SHOWN {
                break;
            }
            let Access { step: number, is_change: true, .. } = self.accesses[position] else { continue };
            let is_proven = journal.outline(number.into()).is_some_and(|outline| outline.is_proven);
            let step = journal.step(number.into())?;
            for (target, name) in self.targets(journal, &step)?.into_iter().rev().filter(|_| may_have_changed(&step)) {
                if changed.iter().all(|known| known.target != target) {
                    changed.push(Changed { target, name, step: number.into(), is_proven });
                }
            }
        }
        Ok(changed)
    }

    pub fn document(
        &mut self,
        journal: &Journal,
        focus: u64,
        is_stale: &dyn Fn() -> bool,
    ) -> Result<Document, ReadError> {
        let through = last_effect(journal, focus);
        let mut document = Document::default();
        if journal.components().iter().any(|component| component.origin != Origin::Confined) {
            let words =
                "Only confined components' changes are recorded. A party that is not confined may have made more.";
            document.paragraph(Tone::Warning, words);
        }
        let is_change = |step| journal.outline(step).is_some_and(|outline| outline.is_change());
        let through = if (1..=through).rev().any(is_change) { through } else { 0 };
        self.scan(journal, through, is_stale)?;
        let accesses = self.accesses.partition_point(|access| u64::from(access.step) <= through);
        let last = self.accesses[..accesses].iter().rposition(|access| access.is_change || access.is_sync);
        let accesses = last.map_or(0, |last| last + 1);
        let changed = self.latest(journal, accesses, is_stale)?;

        let mut histories: HashMap<_, _> =
            changed.iter().map(|each| (each.target.clone(), History::default())).collect();
        let mut hashes: Vec<_> = histories.keys().map(|target| self.hash(target)).collect();
        hashes.sort_unstable();
        let relevant = self.accesses[..accesses].iter().filter(|access| hashes.binary_search(&access.hash).is_ok());
        let mut steps: Vec<_> = relevant.map(|access| access.step).collect();
        steps.dedup();
        for number in steps.into_iter().take_while(|_| !is_stale()) {
            let step = journal.step(number.into())?;
            let targets = self.targets(journal, &step)?;
            let source = histories.get_mut(&targets[0].0);
            let moved = source.as_ref().filter(|_| targets.len() > 1).map(|source| source.now.clone());
            source.map(|history| history.apply(journal, &step)).transpose()?;
            if let Some(history) = targets.get(1).and_then(|(target, _)| histories.get_mut(target))
                && may_have_changed(&step)
            {
                let is_done = step.answer().is_some_and(|answer| answer.is_ok());
                history.is_in_doubt |= !is_done;
                history.change(moved.filter(|_| is_done).unwrap_or_default());
            }
        }

        for each in changed.iter().take(MAX_SHOWN) {
            describe(&mut document, journal, each, &histories[&each.target])?;
        }
        if changed.is_empty() {
            document.gap();
            document.paragraph(Tone::Faint, "No change to a file or a store is recorded by this step.");
        } else if changed.len() > MAX_SHOWN {
            document.gap();
            document.paragraph(
                Tone::Faint,
                &format!("These are the last {MAX_SHOWN}. Earlier steps show earlier changes."),
            );
        }
        Ok(document)
    }
}

/// Returns the last step whose changes are shown. For a tool call, that is its last effect.
fn last_effect(journal: &Journal, step: u64) -> u64 {
    let is_tool = journal.outline(step).is_some_and(|outline| outline.kind == Kind::Tool);
    is_tool.then(|| journal.children(Some(step)).pop()).flatten().unwrap_or(step)
}

/// Maps a component's path to the host's by its text alone, without following symbolic links.
fn on_host(folders: &[FolderGrant], name: &str) -> PathBuf {
    let mut path = PathBuf::new();
    for part in Path::new(name).components() {
        if part != Component::ParentDir || !path.pop() {
            path.push(part);
        }
    }
    let holder = folders.iter().filter(|folder| path.starts_with(&folder.at)).max_by_key(|folder| folder.at.len());
    holder.and_then(|folder| Some(Path::new(&folder.root).join(path.strip_prefix(&folder.at).ok()?))).unwrap_or(path)
}

fn describe(document: &mut Document, journal: &Journal, changed: &Changed, history: &History) -> Result<(), ReadError> {
    let before = history.before.as_ref().unwrap_or(&Content::Unknown);
    let now = &history.now;
    let verb = match (before, now) {
        (_, Content::Unknown) if history.is_in_doubt => "in doubt",
        _ if history.is_untouched => "unchanged",
        (_, Content::Absent) => "removed",
        (Content::Absent, _) => "created",
        _ => "written",
    };
    let noun = match (&changed.target, now) {
        (ChangeTarget::Key(..), _) => "key",
        (_, Content::Folder) => "folder",
        _ => "file",
    };
    document.gap();
    let proof = Line::of(Tone::Bad, if changed.is_proven { "" } else { "UNPROVEN " });
    let title = format!("{noun} {}, at step {}", changed.name, changed.step);
    document.item(proof.and(Tone::Accent, format!("{verb:9} ")), Tone::Strong, &title);
    document.link(changed.step);
    let text = |content: &'_ Content| match content {
        Content::Bytes(bytes) if !bytes.contains(&0) => String::from_utf8(bytes.clone()).ok(),
        Content::Absent | Content::Folder => Some(String::new()),
        _ => None,
    };
    match (text(before), text(now), now) {
        (Some(_), Some(_), Content::Bytes(_)) if before == now => {
            document.paragraph(Tone::Faint, "The content is as it was.")
        }
        (Some(before), Some(now), _) => diff(document, &before, &now),
        (None, Some(now), Content::Bytes(_)) => {
            document.paragraph(Tone::Faint, "The journal does not hold the earlier text. It now holds:");
            now.lines().for_each(|line| document.quote_line("", Tone::Plain, line));
        }
        (_, _, Content::Bytes(bytes)) => {
            document.paragraph(
                Tone::Faint,
                &format!("It now holds {} that are not text.", count(bytes.len() as u64, "byte")),
            );
        }
        (_, _, Content::Unknown) if !history.written.is_empty() => {
            let size = byte_size(journal.size(history.written));
            document
                .paragraph(Tone::Faint, &format!("The whole content is not known. The last write, of {size}, began:"));
            document.quote(Tone::Plain, &journal.read_text(history.written, 1024)?);
        }
        _ => {}
    }
    Ok(())
}

fn diff(document: &mut Document, before: &str, now: &str) {
    // Only a line feed ends a line, so that a carriage return shows.
    let [before, now] = [before, now].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_slices(&before, &now);
    for group in diff.grouped_ops(3) {
        if !before.is_empty() && !now.is_empty() {
            document.paragraph(Tone::Faint, &format!("from line {}", group[0].new_range().start + 1));
        }
        for change in group.iter().flat_map(|operation| diff.iter_changes(operation)) {
            let (sign, tone) = match change.tag() {
                ChangeTag::Equal => ("  ", Tone::Plain),
                ChangeTag::Delete => ("- ", Tone::Bad),
                ChangeTag::Insert => ("+ ", Tone::Good),
            };
            document.quote_line(sign, tone, change.value().trim_end_matches('\n'));
        }
    }
}
