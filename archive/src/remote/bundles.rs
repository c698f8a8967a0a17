//! The bundles of file contents beneath a prefix. `contents/NAME.bundle` holds the contents, and `contents/NAME.ids`
//! their ids. `NAME` is the hash of the ids, which are written last, so a bundle that has them is whole.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use object_store::path::Path as Key;
use verbatim_format::{Digest, Hex, Journal};
use verbatim_snapshot::{ContentId, Inventory, JournalContents};

use super::receipts::Receipts;
use super::{Bucket, Object};

/// The most contents in one bundle.
pub(super) const MAX_CONTENTS: usize = 1 << 14;

pub(super) struct Bundle {
    pub object: Object,
    pub ids: Vec<ContentId>,
}

/// The bytes of a list of ids, and the name that it gives its bundle.
pub(super) fn encode_ids(ids: &[ContentId]) -> (Digest, Vec<u8>) {
    let bytes: Vec<u8> = ids.iter().flat_map(|id| id.0).collect();
    (Digest::of(&bytes), bytes)
}

/// Lists the bundles in a folder. Their ids are kept in the home, so that each list is downloaded once.
pub(super) fn list(bucket: &Bucket, folder: &Key, receipts: &Receipts) -> Result<Vec<Bundle>> {
    let objects = bucket.list_beneath(folder)?;
    let by_name: HashMap<_, _> = objects.iter().map(|object| (object.name(), object)).collect();
    let mut bundles = Vec::new();
    for listing in &objects {
        let Some(name) = listing.name().strip_suffix(".ids") else { continue };
        let Some(object) = by_name.get(format!("{name}.bundle").as_str()) else { continue };
        let has_name = |bytes: &Vec<u8>| Digest::of(bytes).to_string() == name;
        let kept = receipts.state_path(&format!("{:?}", listing.meta), "ids");
        let mut bytes = std::fs::read(&kept).ok().filter(has_name);
        if bytes.is_none() {
            bytes = bucket.read_whole(listing, 32 * MAX_CONTENTS as u64)?.filter(has_name);
            bytes.iter().try_for_each(|bytes| std::fs::write(&kept, bytes))?;
        }
        let ids = bytes.map(|bytes| bytes.as_chunks::<32>().0.iter().copied().map(Hex).collect());
        bundles.extend(ids.map(|ids| Bundle { object: (*object).clone(), ids }));
    }
    Ok(bundles)
}

impl Bundle {
    pub fn count_among(&self, wanted: &HashSet<ContentId>) -> usize {
        self.ids.iter().filter(|id| wanted.contains(id)).count()
    }
}

/// The contents that travel beside a journal: those that it names, and has neither erased nor in its trailer.
pub(super) fn beside(journal: &Journal) -> Result<Vec<ContentId>> {
    let carried = JournalContents::carried_by(journal)?;
    let named =
        Inventory::read(journal, Some(carried.list()), u64::MAX)?.contents.into_iter().map(|content| content.id);
    Ok(named.filter(|id| !carried.is_erased(id) && !carried.is_carried(id)).collect())
}
