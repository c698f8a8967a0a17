//! Sends the file contents that a journal names and the bucket lacks.

use std::collections::HashSet;
use std::fs::File;
use std::io::BufWriter;
use std::path::Path;

use anyhow::Result;
use verbatim_format::{Journal, os};
use verbatim_snapshot::{ContentId, JournalContents, check_bundle, write_bundle};

use super::bundles::{self, Bundle, MAX_CONTENTS};
use super::push::Pusher;
use super::{Transfer, TransferKind, TransferOutcome};

/// A bundle has at most this many bytes before compression, unless it has only one content.
const BUNDLE_BYTES: u64 = 8 << 20;

/// What one push knows of the bucket's contents.
#[derive(Default)]
pub(super) struct StoredContents {
    /// The bundles that have not been checked in this push, once they have been listed.
    unchecked: Option<Vec<Bundle>>,
    checked: HashSet<ContentId>,
}

impl Pusher<'_> {
    /// Gives whether the bucket now has all that the journal needs.
    pub(super) fn contents(&self, journal: &Journal, mut needed: Vec<ContentId>) -> Result<bool> {
        if needed.is_empty() {
            return Ok(true);
        }
        // Sessions on one tree share most contents, and the lock keeps them from being sent twice.
        let mut stored = self.stored_contents.lock().unwrap();
        self.check_stored(&mut stored, &needed)?;
        let present = needed.extract_if(.., |id| stored.checked.contains(id)).count();
        self.report_contents(TransferOutcome::Present, journal, present, None)?;

        let contents = JournalContents::of(journal, self.home)?;
        let mut unsent = &needed[..];
        while !unsent.is_empty() {
            let mut bytes = 0;
            let fits = |id: &&ContentId| {
                bytes += contents.size(id).unwrap_or(0);
                bytes <= BUNDLE_BYTES
            };
            let (batch, rest) = unsent.split_at(unsent.iter().take(MAX_CONTENTS).take_while(fits).count().max(1));
            stored.checked.extend(self.bundle(&contents, batch.into())?);
            unsent = rest;
        }
        let missing = needed.iter().filter(|id| contents.size(id).is_none()).count();
        let cause = "they are neither in this home nor in the bucket, or are damaged";
        self.report_contents(TransferOutcome::Missing, journal, missing, Some(cause))?;
        Ok(needed.iter().all(|id| stored.checked.contains(id)))
    }

    fn report_contents(
        &self,
        outcome: TransferOutcome,
        journal: &Journal,
        count: usize,
        cause: Option<&str>,
    ) -> Result<()> {
        let transfer = Transfer::new(TransferKind::Contents, outcome, None, Some(journal.path())).counting(count);
        if count == 0 { Ok(()) } else { (self.notify)(Transfer { cause: cause.map(String::from), ..transfer }) }
    }

    /// The storage is not trusted, so a bundle counts only once this home has read it.
    fn check_stored(&self, stored: &mut StoredContents, needed: &[ContentId]) -> Result<()> {
        let unchecked = match &mut stored.unchecked {
            Some(unchecked) => unchecked,
            unlisted => unlisted.insert(bundles::list(self.bucket, &self.bucket.key("contents"), &self.receipts)?),
        };
        let needed: HashSet<_> = needed.iter().copied().filter(|id| !stored.checked.contains(id)).collect();
        for Bundle { object, ids } in unchecked.extract_if(.., |bundle| bundle.count_among(&needed) > 0) {
            if !self.receipts.is_whole(&object) {
                if let Err(error) = check_bundle(File::open(self.bucket.fetch(&object)?)?, &ids) {
                    let transfer =
                        Transfer::new(TransferKind::Contents, TransferOutcome::Broken, Some(object.url), None);
                    (self.notify)(transfer.counting(ids.len()).because(format!("{error:#}")))?;
                    continue;
                }
                self.receipts.add_whole(&object)?;
            }
            stored.checked.extend(ids);
        }
        Ok(())
    }

    /// Sends those of the contents that the home has, and gives the ones that arrived.
    fn bundle(&self, contents: &JournalContents, mut ids: Vec<ContentId>) -> Result<Vec<ContentId>> {
        let (name, listing, draft) = loop {
            ids.retain(|id| contents.size(id).is_some());
            if ids.is_empty() {
                return Ok(ids);
            }
            let (name, listing) = bundles::encode_ids(&ids);
            // It stays until it is sent, since an upload goes on only from the same file.
            let draft = self.receipts.state_path(&self.bucket.url(&self.bucket.key(&name.to_string())), "bundle");
            match write_draft(&draft, contents, &ids) {
                // Reading found one damaged, and the others can still be sent.
                Err(_) if ids.iter().any(|id| contents.size(id).is_none()) => (),
                written => break written.map(|()| (name, listing, draft))?,
            }
        };
        let relative = format!("contents/{name}.bundle");
        let mut transfer = Transfer { file: None, ..self.send(TransferKind::Contents, &relative, &draft)? };
        if transfer.outcome != TransferOutcome::Conflict {
            let key = self.bucket.key(&format!("contents/{name}.ids"));
            self.bucket.create(&key, listing.clone())?;
            let stored = self.bucket.find(&key)?.map(|object| self.bucket.read_whole(&object, listing.len() as u64));
            if stored.transpose()?.flatten() != Some(listing) {
                transfer =
                    Transfer::new(TransferKind::Contents, TransferOutcome::Conflict, Some(self.bucket.url(&key)), None);
            }
        }
        let has_arrived = transfer.outcome != TransferOutcome::Conflict;
        if has_arrived && let Some(object) = self.bucket.find(&self.bucket.key(&relative))? {
            self.receipts.add_whole(&object)?;
        }
        // Another push from this home may have removed it.
        let _ = std::fs::remove_file(draft);
        (self.notify)(transfer.counting(ids.len()))?;
        Ok(if has_arrived { ids } else { Vec::new() })
    }
}

fn write_draft(path: &Path, contents: &JournalContents, ids: &[ContentId]) -> Result<()> {
    if File::open(path).is_ok_and(|draft| check_bundle(draft, ids).is_ok()) {
        return Ok(());
    }
    let mut draft = tempfile::NamedTempFile::new_in(os::folder_of(path))?;
    write_bundle(contents, ids, BufWriter::new(&mut draft))?;
    Ok(draft.persist(path).map(drop)?)
}
