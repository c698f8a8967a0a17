//! Copies journals, components, file contents and checkpoints from a bucket to a home.

use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use verbatim_format::ledger::{Checkpoint, LedgerError};
use verbatim_format::{Digest, Home, Journal, Origin, SessionId, Trust, UserError, Verdict, copy, os};

use super::bucket::PART_SIZE;
use super::pull_contents::Listings;
use super::receipts::Receipts;
use super::{
    Bucket, Listener, MAX_CHECKPOINT, Object, Transfer, TransferKind, TransferOutcome, checkpoint_path, has_same_tree,
    in_parallel,
};

const MAX_COMPONENT: u64 = 1 << 30;

/// The settings of one pull.
pub struct Puller<'a> {
    /// The bucket to copy from.
    pub bucket: &'a Bucket,
    /// The home to copy to.
    pub home: &'a Home,
    /// The keys against which journals and checkpoints are verified.
    pub trust: &'a Trust,
    /// Whether to skip whatever no trusted key has signed.
    pub requires_trust: bool,
}

/// Downloads the components that a stored journal names and the home lacks, from the `components` folder beside the
/// journal's.
pub fn fetch_components(bucket: &Bucket, object: &Object, journal: &Journal, home: &Home) -> Result<Vec<Transfer>> {
    // Many journals name the same component, and the lock keeps it from being downloaded twice.
    static FETCHING: Mutex<()> = Mutex::new(());
    let mut transfers = Vec::new();
    for (digest, _) in copy::outside_chain(journal, journal.components()) {
        let _fetching = FETCHING.lock().unwrap();
        let path = home.component_path(&digest);
        if path.exists() {
            continue;
        }
        let Some(stored) = bucket.find(&object.folder_beside("components").join(format!("{digest}.wasm")))? else {
            continue;
        };
        let code = bucket.read_whole(&stored, MAX_COMPONENT)?.filter(|code| Digest::of(code) == digest);
        transfers.push(match code {
            Some(code) => {
                home.keep_component(&digest, &code)?;
                Transfer::new(TransferKind::Component, TransferOutcome::Copied, Some(stored.url), Some(&path))
            }
            None => Transfer::new(TransferKind::Component, TransferOutcome::Broken, Some(stored.url), None)
                .because("it does not have the digest in its name"),
        });
    }
    Ok(transfers)
}

/// Reads only the start of the journal.
fn is_contained(path: &Path) -> io::Result<bool> {
    let journal = Journal::open(path)?;
    journal.advance()?;
    Ok(journal.start().is_some_and(|start| start.origin == Origin::Contained))
}

impl Puller<'_> {
    /// Downloads the sessions whose ids begin with one of `sessions`. If that is empty, it downloads all journals and
    /// checkpoints.
    pub fn pull(&self, sessions: &[String], listener: Listener) -> Result<()> {
        let mut objects = self.bucket.list()?;
        let is_journal = |object: &Object| object.name().ends_with(".vbj");
        let is_named = |object: &Object, session: &String| is_journal(object) && object.name().starts_with(session);
        for session in sessions {
            ensure!(
                objects.iter().any(|object| is_named(object, session)),
                "no journal there has an id that begins with `{session}`"
            );
        }
        objects.retain(|object| match sessions {
            [] => is_journal(object) || object.name().ends_with(".checkpoint"),
            _ => sessions.iter().any(|session| is_named(object, session)),
        });
        ensure!(!objects.is_empty(), UserError::new("there is no journal or checkpoint there", "check the prefix"));
        let receipts = Receipts::open(self.home)?;
        let listings = Listings::default();
        let notify = |transfer| listener(transfer, objects.len());
        in_parallel(&objects, |object| {
            let pulled = if is_journal(object) {
                self.journal(object, &receipts, &listings, &notify)
            } else {
                self.checkpoint(object)
            };
            notify(pulled.with_context(|| format!("cannot pull {}", object.url))?)
        })
    }

    fn journal(
        &self,
        object: &Object,
        receipts: &Receipts,
        listings: &Listings,
        notify: &dyn Fn(Transfer) -> Result<()>,
    ) -> Result<Transfer> {
        let transfer = |outcome, file: Option<&Path>| {
            Transfer::new(TransferKind::Journal, outcome, Some(object.url.clone()), file)
        };
        let compare = |path: &Path| {
            let is_equal = receipts.are_equal(self.bucket, object, path)?;
            anyhow::Ok(transfer(
                if is_equal { TransferOutcome::Present } else { TransferOutcome::Conflict },
                Some(path),
            ))
        };
        let folder = self.home.folder("journals")?;
        let path_of = |session: SessionId| folder.join(format!("{session}.vbj"));
        let named: Option<SessionId> = object.name().trim_end_matches(".vbj").parse().ok();
        if let Some(path) = named.map(path_of).filter(|path| path.exists()) {
            let compared = compare(&path)?;
            // Contents that were missing or damaged last time may be there now.
            if compared.outcome == TransferOutcome::Present && is_contained(&path)? {
                self.contents(object, &Journal::load(&path)?, receipts, listings, notify)?;
            }
            return Ok(compared);
        }

        let partial = receipts.state_path(&object.version().unwrap_or_else(|| format!("{:?}", object.meta)), "part");
        let _lock = self.download(object, &partial)?;
        let journal = Journal::load(&partial)?;
        let report = journal.report(self.trust);
        let refuse = |outcome, cause: String| {
            std::fs::remove_file(&partial)?;
            Ok(Transfer { verdict: Some(report.verdict), ..transfer(outcome, None).because(cause) })
        };
        let Some(session) = report.session.filter(|_| report.verdict != Verdict::Broken) else {
            return refuse(
                TransferOutcome::Broken,
                report.problem.as_ref().map_or("it is not a journal".into(), |problem| problem.cause.clone()),
            );
        };
        if named.is_some_and(|named| named != session) {
            return refuse(TransferOutcome::Broken, format!("it holds another session, {session}"));
        }
        if self.requires_trust && !report.trusted {
            return refuse(TransferOutcome::Untrusted, "none of the given keys signed it".into());
        }
        fetch_components(self.bucket, object, &journal, self.home)?.into_iter().try_for_each(notify)?;
        // While the store is open, `prune` cannot free the contents of a journal that is not in place yet.
        let is_contained = journal.start().is_some_and(|start| start.origin == verbatim_format::Origin::Contained);
        let _store = is_contained.then(|| verbatim_snapshot::Store::open(self.home)).transpose()?;
        self.contents(object, &journal, receipts, listings, notify)?;

        let path = path_of(session);
        if path.is_symlink() && !path.exists() {
            // It was written with `-o`, and that file has gone.
            std::fs::remove_file(&path)?;
        }
        let placed = match tempfile::TempPath::try_from_path(&partial)?.persist_noclobber(&path) {
            Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => compare(&path)?,
            placed => {
                placed.map_err(io::Error::from).and_then(|()| os::sync_folder_of(&path))?;
                receipts.add(object, os::stamp(&path)?)?;
                transfer(TransferOutcome::Copied, Some(&path))
            }
        };
        Ok(Transfer { verdict: Some(report.verdict), ..placed })
    }

    /// Downloads an object, resuming after the last whole part. The file stays locked until the result is dropped.
    pub(super) fn download(&self, object: &Object, partial: &Path) -> Result<std::fs::File> {
        let mut file = os::open_private_file(partial)?;
        ensure!(
            file.try_lock().is_ok() && partial.exists(),
            UserError::new("another pull into this home is bringing it", "run this again after that one")
        );
        let kept = file.metadata()?.len().min(object.meta.size) / PART_SIZE * PART_SIZE;
        file.set_len(kept)?;
        file.seek(SeekFrom::Start(kept))?;
        self.bucket.read(object, kept, |part| file.write_all(part).and_then(|()| file.sync_data()))?;
        Ok(file)
    }

    fn checkpoint(&self, object: &Object) -> Result<Transfer> {
        let transfer = |outcome, file: Option<&Path>| {
            Transfer::new(TransferKind::Checkpoint, outcome, Some(object.url.clone()), file)
        };
        let bytes = self.bucket.read_whole(object, MAX_CHECKPOINT)?.unwrap_or_default();
        let checkpoint: Checkpoint = match String::from_utf8_lossy(&bytes).parse() {
            Ok(checkpoint) => checkpoint,
            Err(error) => {
                return Ok(transfer(TransferOutcome::Broken, None).because(format!("it is not a checkpoint: {error}")));
            }
        };
        match checkpoint.authenticate(self.trust, &[]) {
            Err(error @ LedgerError::BadSignature(_)) => {
                return Ok(transfer(TransferOutcome::Broken, None).because(error));
            }
            Err(error) if self.requires_trust => return Ok(transfer(TransferOutcome::Untrusted, None).because(error)),
            _ => {}
        }
        let path = self.home.root().join(checkpoint_path(&checkpoint));
        os::create_private_folder(os::folder_of(&path))?;
        let outcome =
            match if path.exists() { Err(io::ErrorKind::AlreadyExists.into()) } else { os::write_new(&path, &bytes) } {
                Ok(()) => TransferOutcome::Copied,
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error.into()),
                Err(_) if has_same_tree(&checkpoint, &std::fs::read(&path)?) => TransferOutcome::Present,
                Err(_) => TransferOutcome::Conflict,
            };
        Ok(transfer(outcome, Some(&path)))
    }
}
