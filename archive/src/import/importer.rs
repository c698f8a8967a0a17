//! Makes the sessions of each input, in the home or in files that the user names.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use verbatim_format::{
    ContextKind, Digest, EndReason, Home, Journal, Opening, Origin, Recording, SessionId, UserError, Writer, os,
};
use verbatim_inspect::view::Time;

use super::counts::Counts;
use super::earlier::{EarlierImports, Part, PartHasher};
use super::find::Input;
use super::formats::{Documents, Format, Layout, NotImportable};
use super::transcript::Transcript;
use crate::prune::KeptSession;

/// Where journals are written.
#[derive(Clone, Debug)]
pub enum Destination {
    /// The home, which takes nothing twice.
    Home,
    /// This new file.
    File(PathBuf),
    /// New files in this folder, named after their sources.
    Folder(PathBuf),
}

/// What became of one session of a file.
#[derive(Serialize)]
pub struct Imported {
    /// Where its journal is.
    #[serde(skip)]
    pub journal: PathBuf,
    /// The id of the session.
    pub session: SessionId,
    /// This is always `imported`.
    pub origin: Origin,
    /// The format that the file was found to have.
    pub format: &'static Format,
    /// Whether a journal was written.
    pub outcome: Outcome,
    /// The file.
    pub file: String,
    /// The files of its subagents.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subagent_files: Vec<String>,
    /// How much was understood.
    #[serde(flatten)]
    pub counts: Counts,
    /// The number of each kind of thing that the file holds and no journal does.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub left_out: BTreeMap<&'static str, u64>,
    /// The earlier imports of which this session holds all. They are retired.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub supersedes: Vec<SessionId>,
    /// The earlier imports of the same source that stay.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<KeptSession>,
}

/// Whether a journal was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// One was.
    Imported,
    /// The home had the session already.
    Unchanged,
}

/// Imports inputs one after another. [`Self::finish`] completes the work.
pub struct Importer<'a> {
    home: &'a Home,
    destination: Destination,
    earlier: Option<EarlierImports>,
    /// For each name in a folder, the last number that was tried after it.
    numbers: HashMap<PathBuf, u64>,
    /// The session that was reported last.
    last: Option<SessionId>,
    has_written: bool,
}

type WriteSteps<'a> = Box<dyn FnOnce(&Writer) -> Result<Counts> + 'a>;

/// A session that is ready to be written.
struct Draft<'a> {
    name: String,
    time: Option<i64>,
    parts: &'a [Part],
    write: WriteSteps<'a>,
}

impl<'a> Importer<'a> {
    /// Nothing is created before the first session is.
    pub fn new(home: &'a Home, destination: Destination) -> Self {
        Self { home, destination, earlier: None, numbers: HashMap::new(), last: None, has_written: false }
    }

    /// Passes each session of an input to `report`. The input is checked before a journal is begun. `progress` is given
    /// the size of each line that has been written.
    pub fn import(
        &mut self,
        input: &Input,
        progress: &mut dyn FnMut(u64),
        report: &mut dyn FnMut(Imported) -> Result<()>,
    ) -> Result<()> {
        let main = &input.files[0];
        let format = main.detected.format;
        match &format.layout {
            Layout::Transcript(layout) => {
                let transcript = Transcript { program: format.name, layout, files: &input.files };
                ensure!(!transcript.is_empty()?, NotImportable::Empty);
                let parts = &transcript.parts(self.earlier()?)?;
                let write = Box::new(|writer: &Writer| transcript.write(writer, parts, progress));
                let draft = Draft { name: format.name.into(), time: main.detected.time, parts, write };
                report(self.import_session(input, draft)?)
            }
            Layout::Document(parse) => {
                let text = main.source.text()?;
                let digest = Digest::of(text.as_bytes());
                let Documents { sessions, rest } = parse(&text)?;
                drop(text);
                ensure!(
                    sessions.len() == 1 || !matches!(self.destination, Destination::File(_)),
                    UserError::new(
                        format!("it holds {} sessions", sessions.len()),
                        "give -o a folder, as in `-o out/`"
                    )
                );
                let mut left_out = rest.left_out;
                for document in sessions {
                    let parts = &self.document_parts(document.parts(), digest)?;
                    let name = document.name().unwrap_or_else(|| main.source.stem());
                    let time = document.time();
                    let write = Box::new(|writer: &Writer| document.write(writer));
                    let mut imported = self.import_session(input, Draft { name, time, parts, write })?;
                    imported.left_out.append(&mut left_out);
                    report(imported)?;
                }
                Ok(())
            }
        }
    }

    /// Retires the sessions that were superseded, and makes `last` mean an imported session even if none was new.
    pub fn finish(self) -> Result<()> {
        if let Some(last) = self.last.filter(|_| !self.has_written) {
            self.home.set_last(last)?;
        }
        let retired = self.earlier.map_or(Ok(()), EarlierImports::retire_superseded);
        retired.context("cannot retire the superseded sessions, so they stay")
    }

    fn earlier(&mut self) -> Result<Option<&EarlierImports>> {
        if self.earlier.is_none() && matches!(self.destination, Destination::Home) {
            self.earlier = Some(EarlierImports::open(self.home)?);
        }
        Ok(self.earlier.as_ref())
    }

    fn document_parts(&mut self, parts: Vec<(Digest, Vec<&[u8]>)>, file_digest: Digest) -> Result<Vec<Part>> {
        let Some(earlier) = self.earlier()? else { return Ok(Vec::new()) };
        if parts.is_empty() {
            return Ok(vec![PartHasher::new(file_digest).finish()]);
        }
        let hash = |(key, records): (Digest, Vec<&[u8]>)| {
            let mut hasher = earlier.hasher(key);
            records.into_iter().for_each(|record| hasher.add(record));
            hasher.finish()
        };
        Ok(parts.into_iter().map(hash).collect())
    }

    fn import_session(&mut self, input: &Input, draft: Draft) -> Result<Imported> {
        let comparison = self.earlier.as_ref().map(|earlier| earlier.compare(draft.parts)).unwrap_or_default();
        let is_new = comparison.held_by.is_none();
        let (session, journal, counts) = match comparison.held_by {
            Some((session, counts)) => (session, self.home.listed_path(session), counts),
            None => {
                let oldest_first = comparison.outgrown.iter().rev();
                let labels = oldest_first.flat_map(|(_, context)| context.labels.clone()).collect();
                self.record(input, draft, labels)?
            }
        };
        self.last = Some(session);
        self.has_written |= is_new;
        let supersedes: Vec<_> = comparison.outgrown.iter().map(|(session, _)| *session).collect();
        if let Some(earlier) = &mut self.earlier {
            supersedes.iter().try_for_each(|outgrown| earlier.supersede(*outgrown, session))?;
        }
        let mut files = input.files.iter().map(|file| file.source.path.to_string_lossy().into_owned());
        let kept = comparison.kept.into_iter().filter(|_| is_new);
        Ok(Imported {
            journal,
            session,
            origin: Origin::Imported,
            format: input.files[0].detected.format,
            outcome: if is_new { Outcome::Imported } else { Outcome::Unchanged },
            file: files.next().unwrap_or_default(),
            subagent_files: files.collect(),
            kept: kept.map(|(session, cause)| KeptSession { session, cause: cause.into() }).collect(),
            left_out: counts.left_out.clone(),
            counts,
            supersedes,
        })
    }

    /// Begins a journal, fills it, and seals it even if that fails. `labels` are those of the sessions that it
    /// supersedes.
    fn record(
        &mut self,
        input: &Input,
        draft: Draft,
        labels: BTreeMap<String, String>,
    ) -> Result<(SessionId, PathBuf, Counts)> {
        let mut opening = Opening::new(&draft.name, Origin::Imported);
        opening.settings.insert("imported_from".into(), input.files[0].detected.format.name.into());
        opening.settings.insert("imported_at".into(), Time(opening.time).to_string());
        opening.time = draft.time.unwrap_or(opening.time);
        let session = opening.session;
        let output = match self.destination.clone() {
            Destination::Home => None,
            Destination::File(path) => Some(path),
            Destination::Folder(folder) => Some(self.free_path(&folder, input)?),
        };
        let recording = self.home.record(output.as_deref(), opening)?;
        let fill = || {
            carry_labels(&recording, &labels)?;
            let counts = (draft.write)(&recording.writer)?;
            self.earlier.as_mut().map_or(Ok(()), |earlier| earlier.add(session, draft.parts, counts.records))?;
            anyhow::Ok(counts)
        };
        let counts = fill();
        let sealed = recording.seal(if counts.is_ok() { EndReason::Completed } else { EndReason::Failed });
        let counts = counts?;
        sealed?;
        Ok((session, recording.path, counts))
    }

    /// `NAME.vbj`, or else the first of `NAME-2.vbj`, `NAME-3.vbj` and so on that is free.
    fn free_path(&mut self, folder: &Path, input: &Input) -> Result<PathBuf> {
        let folder = folder.join(&input.subfolder);
        os::create_private_folder(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let stem = input.files[0].source.stem();
        let number = self.numbers.entry(folder.join(&stem)).or_default();
        loop {
            *number += 1;
            let path = folder.join(if *number == 1 { format!("{stem}.vbj") } else { format!("{stem}-{number}.vbj") });
            if path.symlink_metadata().is_err() {
                return Ok(path);
            }
        }
    }
}

/// Adds the labels of superseded sessions, except those that the user has just given again.
fn carry_labels(recording: &Recording, labels: &BTreeMap<String, String>) -> Result<()> {
    if labels.is_empty() {
        return Ok(());
    }
    recording.writer.commit()?;
    let given = Journal::load(&recording.path)?.context().labels;
    for (key, value) in labels.iter().filter(|(key, _)| !given.contains_key(*key)) {
        recording.writer.context(ContextKind::Label, &format!("{key}={value}"))?;
    }
    Ok(())
}
