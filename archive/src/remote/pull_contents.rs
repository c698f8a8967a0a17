//! Brings the file contents that a journal names and the home lacks.

use std::collections::HashSet;
use std::collections::hash_map::{Entry, HashMap};
use std::fs::File;
use std::sync::Mutex;

use anyhow::Result;
use object_store::path::Path as Key;
use verbatim_format::Journal;
use verbatim_snapshot::{Store, check_bundle};

use super::bundles::{self, Bundle};
use super::receipts::Receipts;
use super::{Object, Puller, Transfer, TransferKind, TransferOutcome};

/// The bundles of each folder that one pull has listed.
pub(super) type Listings = Mutex<HashMap<Key, Vec<Bundle>>>;

impl Puller<'_> {
    /// Looks in the `contents` folder beside the journal's. A bundle may hold other contents too, even erased ones, and
    /// those are not kept.
    pub(super) fn contents(
        &self,
        object: &Object,
        journal: &Journal,
        receipts: &Receipts,
        listings: &Listings,
        notify: &dyn Fn(Transfer) -> Result<()>,
    ) -> Result<()> {
        let needed = bundles::beside(journal)?;
        if needed.is_empty() {
            return Ok(());
        }
        let report = |outcome, object: &Object, count| {
            Transfer::new(TransferKind::Contents, outcome, Some(object.url.clone()), None).counting(count)
        };
        // Sessions on one tree share most contents, and the lock keeps them from being downloaded twice.
        let mut listings = listings.lock().unwrap();
        let store = Store::open(self.home)?;
        let mut wanted: HashSet<_> = needed.iter().copied().filter(|id| !store.has(id)).collect();
        if wanted.len() < needed.len() {
            notify(report(TransferOutcome::Present, object, needed.len() - wanted.len()))?;
        }
        if wanted.is_empty() {
            return Ok(());
        }
        let folder = object.folder_beside("contents");
        let listed = match listings.entry(folder.clone()) {
            Entry::Occupied(listed) => listed.into_mut(),
            Entry::Vacant(unlisted) => unlisted.insert(bundles::list(self.bucket, &folder, receipts)?),
        };
        for bundle in listed {
            let count = bundle.count_among(&wanted);
            if count == 0 {
                continue;
            }
            let partial = receipts.state_path(&format!("{:?}", bundle.object.meta), "part");
            let _lock = self.download(&bundle.object, &partial)?;
            let transfer = match check_bundle(File::open(&partial)?, &bundle.ids) {
                Ok(()) => {
                    store.import_bundle(File::open(&partial)?, &bundle.ids, |id| wanted.contains(id))?;
                    bundle.ids.iter().for_each(|id| _ = wanted.remove(id));
                    report(TransferOutcome::Copied, &bundle.object, count)
                }
                Err(error) => report(TransferOutcome::Broken, &bundle.object, count).because(format!("{error:#}")),
            };
            std::fs::remove_file(&partial)?;
            notify(transfer)?;
        }
        if wanted.is_empty() {
            return Ok(());
        }
        notify(report(TransferOutcome::Missing, object, wanted.len()).because("the bucket has no good copy of them"))
    }
}
