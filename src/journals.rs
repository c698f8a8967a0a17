//! Finds and loads the journals that a command names, on this machine or in a bucket.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tempfile::TempPath;
use verbatim_archive::remote::{self, Bucket, Object, Shard};
use verbatim_format::text::{count, inert_line};
use verbatim_format::{Home, Journal, MissingJournal, UserError};

use crate::exit::Exit;
use crate::files::cannot_read;
use crate::folders::FolderContents;
use crate::{error, output};

/// Finds the journals that the names refer to. What cannot be read beneath a folder is reported, and decides the status.
pub fn find_all(home: &Home, names: &[PathBuf]) -> Result<(Vec<PathBuf>, Exit)> {
    let mut exit = Exit::Yes;
    let paths = names.iter().map(|name| find(home, name, &mut exit)).collect::<Result<Vec<_>>>()?.concat();
    Ok((paths, exit))
}

/// Finds the journal that a name refers to, or every journal beneath a folder. `exit` rises if some may be hidden.
fn find(home: &Home, name: &Path, exit: &mut Exit) -> Result<Vec<PathBuf>> {
    ensure!(
        !Bucket::is_url(name),
        UserError::new("this command does not read buckets", "`verbatim pull` brings their journals here")
    );
    let path = home.find_journal(name)?;
    if !path.is_dir() {
        return Ok(vec![path]);
    }
    let FolderContents { journals, others, errors } = FolderContents::of(&path);
    *exit = errors.iter().map(error::report).fold(*exit, Exit::max);
    ensure!(!journals.is_empty(), "the folder {} holds no .vbj journal", name.display());
    if let Some(first) = others.first() {
        let first = first.to_string_lossy();
        let more = if others.len() > 1 {
            format!(" and {}", count(others.len() as u64 - 1, "more file"))
        } else {
            String::new()
        };
        output::note(format!("passed over what is not a journal: {}{more}", inert_line(&first)));
    }
    Ok(journals)
}

/// Names the journals that the home lists and cannot reach, and says how to account for them.
pub fn note_missing(missing: &[MissingJournal]) {
    const SHOWN: usize = 5;
    if missing.is_empty() {
        return;
    }
    let mut lines = vec![format!("out of reach: {}", count(missing.len() as u64, "journal"))];
    let describe = |journal: &MissingJournal| format!("session {}: {}", journal.session, inert_line(&journal.cause()));
    lines.extend(missing.iter().take(SHOWN).map(describe));
    if missing.len() > SHOWN {
        lines.push(format!("and {} more", missing.len() - SHOWN));
    }
    if missing.iter().any(|journal| journal.is_linked) {
        lines.push("If one has moved, run `verbatim ledger relink FOLDER`. If it is gone, run `verbatim ledger forget SESSION`.".into());
    }
    if missing.iter().any(|journal| !journal.is_linked) {
        lines.push("If a file in the home holds another session, restore it or move it out of the home.".into());
    }
    output::note(lines.join("\n  "));
}

#[derive(clap::Args)]
pub struct JournalArguments {
    /// Journals, folders of them, or s3://BUCKET/PREFIX
    #[arg(required = true, value_name = "JOURNAL")]
    journals: Vec<PathBuf>,
    /// Take only this share of the journals, with I from 0 to N-1. Together the N shares have each journal once
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
}

/// A journal on this machine or in a bucket.
pub struct JournalSource {
    /// The path or URL by which reports name it.
    pub name: PathBuf,
    remote: Option<(Arc<Bucket>, Object)>,
}

impl JournalSource {
    fn all(home: &Home, name: &Path, exit: &mut Exit) -> Result<Vec<Self>> {
        if !Bucket::is_url(name) {
            return Ok(find(home, name, exit)?.into_iter().map(|name| Self { name, remote: None }).collect());
        }
        let bucket = Arc::new(Bucket::open(&name.to_string_lossy())?);
        let source = |object: Object| Self { name: (&object.url).into(), remote: Some((bucket.clone(), object)) };
        Ok(bucket.journals()?.into_iter().map(source).collect())
    }

    /// Downloads a temporary copy, if the journal is in a bucket.
    pub fn fetch(&self) -> Result<Option<TempPath>> {
        self.remote.as_ref().map(|(bucket, object)| bucket.fetch(object)).transpose()
    }

    /// If the journal is in a bucket, downloads into the home the components that were too large to attach to it.
    pub fn fetch_components(&self, journal: &Journal, home: &Home) -> Result<()> {
        let Some((bucket, object)) = &self.remote else { return Ok(()) };
        for transfer in remote::fetch_components(bucket, object, journal, home)? {
            if let Some((object, cause)) = transfer.object.zip(transfer.cause) {
                output::note(format!("warning: {} is not used: {cause}", inert_line(&object)));
            }
        }
        Ok(())
    }
}

impl JournalArguments {
    /// Returns the names as given, for a command that supports neither shards nor buckets.
    pub fn local(&self) -> Result<&[PathBuf]> {
        let is_local = self.shard.is_none() && !self.journals.iter().any(|name| Bucket::is_url(name));
        ensure!(
            is_local,
            UserError::new("this takes neither --shard nor a bucket", "`verbatim pull` brings a journal here")
        );
        Ok(&self.journals)
    }

    /// Resolves the names to journals. Each name that fails is reported, and decides the status that is returned.
    pub fn select(&self, home: &Home) -> (Vec<JournalSource>, Exit) {
        let mut sources = Vec::new();
        let mut exit = Exit::Yes;
        for name in &self.journals {
            match JournalSource::all(home, name, &mut exit) {
                Ok(found) => sources.extend(found),
                Err(error) => exit = exit.max(error::report(&error)),
            }
        }
        if let Some(shard) = self.shard {
            let all = count(sources.len() as u64, "journal");
            sources.retain(|source| shard.holds(&source.name));
            output::note(format!("this shard has {} of {all}", sources.len()));
        }
        (sources, exit)
    }
}

/// Judges every journal, even when some cannot be read, and returns the most serious status.
///
/// `judge` is given the journal's name for reports, and the local file to read.
pub fn for_each(
    home: &Home,
    arguments: &JournalArguments,
    mut judge: impl FnMut(&Path, &Path) -> Result<Exit>,
) -> Exit {
    let (sources, mut exit) = arguments.select(home);
    for batch in sources.chunks(remote::CONCURRENCY) {
        std::thread::scope(|scope| {
            let fetches: Vec<_> =
                batch.iter().map(|source| source.remote.is_some().then(|| scope.spawn(|| source.fetch()))).collect();
            for (source, fetch) in batch.iter().zip(fetches) {
                let copy = fetch.map_or(Ok(None), |fetch| fetch.join().expect("a fetch does not panic"));
                let judged = copy.and_then(|copy| judge(&source.name, copy.as_deref().unwrap_or(&source.name)));
                exit = exit.max(judged.unwrap_or_else(|error| error::report(&error)));
            }
        });
    }
    exit
}

/// Checks and indexes a journal, and shows a progress bar.
pub fn load(path: &Path) -> Result<Journal> {
    let journal = Journal::open(path).with_context(cannot_read(path))?;
    let progress = output::byte_progress("Reading", journal.progress().1);
    while journal.advance().with_context(cannot_read(path))? {
        progress.set_position(journal.progress().0);
    }
    Ok(journal)
}
