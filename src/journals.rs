//! Arguments and steps that the commands which read journals share.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tempfile::TempPath;
use verbatim_archive::remote::{self, Bucket, Object, Shard};
use verbatim_format::frame::MAGIC;
use verbatim_format::ledger::{Checkpoint, LedgerError};
use verbatim_format::text::{count, inert_line};
use verbatim_format::{Home, Journal, KeyError, PublicKey, Trust, WitnessKey, key_lines};
use verbatim_inspect::redact::{self, Spot};
use verbatim_inspect::view::Filter;

use crate::exit::Exit;
use crate::output;

#[derive(clap::Args)]
pub struct FilterArguments {
    /// Text or terms, all of which must hold for one step
    #[arg(allow_hyphen_values = true)]
    filter: Option<String>,
    /// Terms that were not quoted as one argument. Apart, so that a flag after them is still a flag.
    #[arg(hide = true)]
    more: Vec<String>,
}

impl FilterArguments {
    pub fn parse(&self) -> Result<Filter> {
        Ok(Filter::parse(&self.filter.iter().chain(&self.more).cloned().collect::<Vec<_>>().join(" "))?)
    }
}

#[derive(clap::Args)]
pub struct TrustArguments {
    /// Trust only this key, as `verbatim key show` prints it, or the keys in this file. May be repeated
    #[arg(long = "key", value_name = "KEY")]
    keys: Vec<String>,
}

impl TrustArguments {
    pub fn is_given(&self) -> bool {
        !self.keys.is_empty()
    }

    pub fn trust(&self, home: &Home) -> Result<Trust> {
        if !self.is_given() {
            return Ok(home.trust()?);
        }
        Ok(home.trust_only(read_all_keys::<PublicKey>(&self.keys)?)?)
    }
}

#[derive(clap::Args)]
pub struct CheckpointArguments {
    /// Also check history against this checkpoint of the ledger, which was kept elsewhere
    #[arg(long, value_name = "FILE", group = "signed")]
    checkpoint: Option<PathBuf>,
    /// Insist that this witness, or those in this file, cosigned the checkpoint. May be repeated
    #[arg(long = "witness", value_name = "KEY", requires = "signed")]
    witnesses: Vec<String>,
}

impl CheckpointArguments {
    pub fn witnesses(&self) -> Result<Vec<WitnessKey>> {
        read_all_keys(&self.witnesses)
    }

    /// With its signatures checked.
    pub fn checkpoint(&self, trust: &Trust) -> Result<Option<Checkpoint>> {
        let Some(path) = &self.checkpoint else { return Ok(None) };
        let checkpoint: Checkpoint = read_signed(path, "a checkpoint")?;
        checkpoint
            .authenticate(trust, &self.witnesses()?)
            .with_context(|| format!("cannot rely on {}", path.display()))?;
        Ok(Some(checkpoint))
    }
}

pub fn read_small(path: &Path) -> Result<String> {
    const LIMIT: usize = 1 << 20;
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(LIMIT as u64 + 1).read_to_end(&mut bytes));
    ensure!(
        read.with_context(cannot_read(path))? <= LIMIT,
        "{} is over 1 MiB, too large for keys, texts, a checkpoint or a proof",
        path.display()
    );
    String::from_utf8(bytes).ok().with_context(|| format!("{} is not UTF-8 text", path.display()))
}

/// A checkpoint or a proof, whose signatures are still to be checked.
pub fn read_signed<T: FromStr<Err = LedgerError>>(path: &Path, what: &str) -> Result<T> {
    read_small(path)?.parse().with_context(|| format!("{} cannot be used as {what}", path.display()))
}

fn read_all_keys<K: FromStr<Err = KeyError> + Clone>(given: &[String]) -> Result<Vec<K>> {
    Ok(given.iter().map(|key| read_keys(key)).collect::<Result<Vec<Vec<K>>>>()?.concat())
}

/// `given` is a key, or a file with one key a line.
pub fn read_keys<K: FromStr<Err = KeyError>>(given: &str) -> Result<Vec<K>> {
    if !Path::new(given).exists() {
        // A key has a `+`, and is not shown, since it might be a private one.
        ensure!(
            given.contains('+'),
            "there is no file {given}; name a file of keys, or give a key as `verbatim key show` prints it"
        );
        return Ok(vec![given.trim().parse().context("the key is not a file, and cannot be used as a key")?]);
    }
    let keys = key_lines(&read_small(given.as_ref())?)
        .map(|(number, line)| line.parse().with_context(|| format!("line {number} of {given} cannot be used as a key")))
        .collect::<Result<Vec<_>>>()?;
    ensure!(!keys.is_empty(), "{given} holds no key; `verbatim key show` prints one");
    Ok(keys)
}

/// The journal that a name means, or all those beneath a folder.
pub fn find(home: &Home, name: &Path) -> Result<Vec<PathBuf>> {
    ensure!(!Bucket::is_url(name), "this command does not read buckets; `verbatim pull` brings their journals here");
    if !name.is_dir() {
        return Ok(vec![home.find_journal(name)?]);
    }
    let mut paths = Vec::new();
    for entry in walkdir::WalkDir::new(name).sort_by_file_name() {
        let path = entry?.into_path();
        if path.extension().is_some_and(|extension| extension == "vbj") && !path.is_dir() {
            paths.push(path);
        }
    }
    ensure!(!paths.is_empty(), "the folder {} holds no .vbj journal", name.display());
    Ok(paths)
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

/// A journal here or in a bucket.
pub struct Source {
    /// What reports call it.
    pub name: PathBuf,
    stored: Option<(Arc<Bucket>, Object)>,
}

impl Source {
    fn all(home: &Home, name: &Path) -> Result<Vec<Self>> {
        if !Bucket::is_url(name) {
            return Ok(find(home, name)?.into_iter().map(|name| Self { name, stored: None }).collect());
        }
        let bucket = Arc::new(Bucket::open(&name.to_string_lossy())?);
        let source = |object: Object| Self { name: (&object.url).into(), stored: Some((bucket.clone(), object)) };
        Ok(bucket.journals()?.into_iter().map(source).collect())
    }

    /// A temporary copy, if it is in a bucket.
    pub fn fetch(&self) -> Result<Option<TempPath>> {
        self.stored.as_ref().map(|(bucket, object)| bucket.fetch(object)).transpose()
    }

    /// For a journal in a bucket, brings into the home the components that are too large to travel in it.
    pub fn fetch_components(&self, journal: &Journal, home: &Home) -> Result<()> {
        let Some((bucket, object)) = &self.stored else { return Ok(()) };
        for transfer in remote::fetch_components(bucket, object, journal, home)? {
            if let Some((object, cause)) = transfer.object.zip(transfer.cause) {
                output::note(format!("warning: {} is not used: {cause}", inert_line(&object)));
            }
        }
        Ok(())
    }
}

impl JournalArguments {
    /// For work that is neither spread nor done from a bucket.
    pub fn local(&self) -> Result<&[PathBuf]> {
        let is_local = self.shard.is_none() && !self.journals.iter().any(|name| Bucket::is_url(name));
        ensure!(is_local, "this takes neither --shard nor a bucket; `verbatim pull` brings a journal here");
        Ok(&self.journals)
    }

    /// Reports the names that cannot be resolved, and gives the status for those too.
    pub fn select(&self, home: &Home) -> (Vec<Source>, Exit) {
        let (mut sources, mut exit) = (Vec::new(), Exit::Yes);
        for name in &self.journals {
            match Source::all(home, name) {
                Ok(found) => sources.extend(found),
                Err(error) => exit = output::report_error(&error),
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

/// Judges every journal, even when some cannot be read, and gives the status that goes first.
///
/// `judge` gets the name to report it by, and the file to read.
pub fn for_each(
    home: &Home,
    arguments: &JournalArguments,
    mut judge: impl FnMut(&Path, &Path) -> Result<Exit>,
) -> Exit {
    let (sources, mut exit) = arguments.select(home);
    for batch in sources.chunks(remote::CONCURRENCY) {
        std::thread::scope(|scope| {
            let fetches: Vec<_> =
                batch.iter().map(|source| source.stored.is_some().then(|| scope.spawn(|| source.fetch()))).collect();
            for (source, fetch) in batch.iter().zip(fetches) {
                let copy = fetch.map_or(Ok(None), |fetch| fetch.join().expect("a fetch does not panic"));
                let judged = copy.and_then(|copy| judge(&source.name, copy.as_deref().unwrap_or(&source.name)));
                exit = exit.max(judged.unwrap_or_else(|error| output::report_error(&error)));
            }
        });
    }
    exit
}

pub fn cannot_read(path: &Path) -> impl FnOnce() -> String {
    move || format!("cannot read {}", path.display())
}

/// Checks and indexes a journal, with progress.
pub fn load(path: &Path) -> Result<Journal> {
    let journal = Journal::open(path).with_context(cannot_read(path))?;
    let progress = output::byte_progress("Reading", journal.progress().1);
    while journal.advance().with_context(cannot_read(path))? {
        progress.set_position(journal.progress().0);
    }
    Ok(journal)
}

/// One line for people.
pub fn describe_spot(spot: &Spot) -> String {
    let causes: Vec<_> = spot.causes.iter().map(ToString::to_string).collect();
    format!("{}: {}", inert_line(&spot.location.to_string()), causes.join(", "))
}

/// For a loaded journal that is about to be handed over. Warns on stderr, and gives what it warned of.
pub fn warn_of_secrets(journal: &Journal) -> Result<Vec<Spot>> {
    const SHOWN: usize = 10;
    let progress = output::byte_progress("Looking for secrets", journal.progress().1);
    let found = redact::likely_secrets(journal, |done| progress.set_position(done));
    let found = found.with_context(|| format!("cannot look for secrets in {}", journal.path().display()))?;
    drop(progress);
    if !found.is_empty() {
        let name = journal.path().to_string_lossy();
        let mut lines = vec![format!("warning: {} may hold secrets", inert_line(&name))];
        lines.extend(found.iter().take(SHOWN).map(describe_spot));
        lines.extend(
            (found.len() > SHOWN).then(|| format!("and {}", count((found.len() - SHOWN) as u64, "more place"))),
        );
        lines.push("`verbatim redact JOURNAL --secrets -o FILE` makes a copy without them.".into());
        output::note(lines.join("\n  "));
    }
    Ok(found)
}

/// For a file that a report is about to be written over.
pub fn check_replaceable(path: &Path) -> Result<()> {
    let mut start = [0; MAGIC.len()];
    let is_journal =
        path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == MAGIC;
    ensure!(!is_journal, "{} is a journal, and a journal is never overwritten; name another file", path.display());
    let home = Home::from_environment()?;
    let mut own = home.key_files().into_iter().chain([home.root().into()]).filter_map(|own| own.canonicalize().ok());
    let is_own = path.canonicalize().is_ok_and(|real| own.any(|own| real.starts_with(own)));
    ensure!(!is_own, "{} is the signing key or part of Verbatim's home; name another file", path.display());
    Ok(())
}
