//! Copies journals, components, file contents and a checkpoint from a home to a bucket.

use std::collections::HashSet;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};
use verbatim_format::ledger::Checkpoint;
use verbatim_format::{Digest, Home, Journal, SessionId, Trust, UserError, Verdict};
use verbatim_format::{copy, os};
use verbatim_inspect::redact::possibly_erased;

use super::push_contents::StoredContents;
use super::receipts::Receipts;
use super::{
    Bucket, Listener, MAX_CHECKPOINT, Transfer, TransferKind, TransferOutcome, bundles, checkpoint_path, has_same_tree,
    in_parallel,
};

const WITHHELD: &str = "code that a redaction may have dropped is left out; --add-components sends it";

pub(super) struct Pusher<'a> {
    pub bucket: &'a Bucket,
    pub home: &'a Home,
    trust: Trust,
    pub receipts: Receipts,
    adds_components: bool,
    sent_components: Mutex<HashSet<Digest>>,
    pub stored_contents: Mutex<StoredContents>,
    pub notify: &'a (dyn Fn(Transfer) -> Result<()> + Sync),
}

/// Sends the journals, each after the components and contents that it needs, and last a checkpoint of the home's ledger. A
/// component that a redaction may have dropped is sent only with `adds_components`.
pub fn push(
    bucket: &Bucket,
    home: &Home,
    journals: &[PathBuf],
    adds_components: bool,
    listener: Listener,
) -> Result<()> {
    let notify = |transfer| listener(transfer, journals.len());
    let trust = home.trust()?;
    let receipts = Receipts::open(home)?;
    let pusher = Pusher {
        bucket,
        home,
        trust,
        receipts,
        adds_components,
        sent_components: Mutex::default(),
        stored_contents: Mutex::default(),
        notify: &notify,
    };
    in_parallel(journals, |path| {
        notify(pusher.journal(path).with_context(|| format!("cannot push {}", path.display()))?)
    })?;
    if home.ledger().read()?.size() > 0 {
        let (_, checkpoint) = home.ledger().checkpoint(&home.signing_key()?).context("cannot sign a checkpoint")?;
        notify(pusher.checkpoint(&checkpoint)?)?;
    }
    Ok(())
}

fn key_of(session: SessionId) -> String {
    format!("journals/{session}.vbj")
}

impl Pusher<'_> {
    fn journal(&self, path: &Path) -> Result<Transfer> {
        let unsent = |outcome| Transfer::new(TransferKind::Journal, outcome, None, Some(path));
        let named = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
        if let Some(object) =
            named.map(|session| self.bucket.find(&self.bucket.key(&key_of(session)))).transpose()?.flatten()
            && self.receipts.has(&object, path)
            && self.receipts.is_whole(&object)
            && !self.adds_components
        {
            return Ok(Transfer { object: Some(object.url), ..unsent(TransferOutcome::Present) });
        }
        let journal = Journal::load(path)?;
        // A recorder locks its file before it writes the start, so this cannot get in its way.
        let is_locked =
            journal.start().is_some() && matches!(File::open(path)?.try_lock_shared(), Err(TryLockError::WouldBlock));
        if (is_locked && !journal.report(&self.trust).sealed) || path.metadata()?.len() == 0 {
            return Ok(unsent(TransferOutcome::Running));
        }
        // It may have been sealed meanwhile.
        while journal.advance()? {}
        let report = journal.report(&self.trust);
        let verdict = Some(report.verdict);
        let Some(session) = report.session.filter(|_| report.verdict != Verdict::Broken) else {
            return Ok(Transfer { verdict, ..unsent(TransferOutcome::Broken) }
                .because("it is not sent; `verbatim verify` says why"));
        };
        let key = key_of(session);
        let send = || anyhow::Ok(Transfer { verdict, ..self.send(TransferKind::Journal, &key, path)? });
        let withheld = if self.adds_components { Vec::new() } else { possibly_erased(&journal) };
        let mut components = copy::outside_chain(&journal, journal.components());
        components.retain(|(digest, _)| withheld.iter().all(|(other, _)| other != digest));
        let contents = bundles::beside(&journal)?;
        // What is stored already may be a copy from which these components or contents were erased.
        let is_stored =
            !(components.is_empty() && contents.is_empty()) && self.bucket.find(&self.bucket.key(&key))?.is_some();
        let compared = is_stored.then(send).transpose()?;
        let mut is_whole = false;
        if compared.as_ref().is_none_or(|transfer| transfer.outcome != TransferOutcome::Conflict) {
            components.into_iter().try_for_each(|(digest, _)| self.component(digest))?;
            is_whole = self.contents(&journal, contents)?;
        }
        let transfer = compared.map_or_else(send, Ok)?;
        if is_whole
            && transfer.outcome != TransferOutcome::Conflict
            && let Some(object) = self.bucket.find(&self.bucket.key(&key))?.filter(|it| !self.receipts.is_whole(it))
        {
            self.receipts.add_whole(&object)?;
        }
        Ok(if withheld.is_empty() || transfer.cause.is_some() { transfer } else { transfer.because(WITHHELD) })
    }

    fn component(&self, digest: Digest) -> Result<()> {
        let mut sent = self.sent_components.lock().unwrap();
        if sent.insert(digest) && self.home.component(&digest).is_some() {
            let path = self.home.component_path(&digest);
            (self.notify)(self.send(TransferKind::Component, &format!("components/{digest}.wasm"), &path)?)?;
        }
        Ok(())
    }

    pub(super) fn send(&self, item: TransferKind, relative: &str, path: &Path) -> Result<Transfer> {
        let key = self.bucket.key(relative);
        let url = self.bucket.url(&key);
        let mut stored = self.bucket.find(&key)?;
        let mut is_new = false;
        if stored.is_none() {
            let state_file = self.receipts.state_path(&format!("{url} {:?}", os::stamp(path)?), "upload");
            is_new = self.bucket.upload(&key, path, &state_file)?;
            stored = self.bucket.find(&key)?;
        }
        let stored = stored.with_context(|| match is_new {
            true => UserError::plain(format!("the storage took {url}, and does not have it")),
            false => UserError::new(format!("someone else was writing {url} at the same time"), "run this again"),
        })?;
        let outcome = match (self.receipts.are_equal(self.bucket, &stored, path)?, is_new) {
            (true, true) => TransferOutcome::Copied,
            (true, false) => TransferOutcome::Present,
            (false, _) => TransferOutcome::Conflict,
        };
        Ok(Transfer::new(item, outcome, Some(url), Some(path)))
    }

    fn checkpoint(&self, checkpoint: &Checkpoint) -> Result<Transfer> {
        let key = self.bucket.key(&checkpoint_path(checkpoint).to_string_lossy());
        let is_new = self.bucket.find(&key)?.is_none() && self.bucket.create(&key, checkpoint.to_string().into())?;
        let stored =
            self.bucket.find(&key)?.map(|object| self.bucket.read_whole(&object, MAX_CHECKPOINT)).transpose()?;
        let transfer = |outcome| Transfer::new(TransferKind::Checkpoint, outcome, Some(self.bucket.url(&key)), None);
        Ok(match (stored.flatten().is_some_and(|stored| has_same_tree(checkpoint, &stored)), is_new) {
            (true, true) => transfer(TransferOutcome::Copied),
            (true, false) => transfer(TransferOutcome::Present),
            (false, _) => {
                transfer(TransferOutcome::Conflict).because("it is not what this home's ledger says at that size")
            }
        })
    }
}
