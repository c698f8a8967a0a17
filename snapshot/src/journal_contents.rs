//! The contents that may be read for one journal.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, ensure};
use verbatim_format::{ContentList, Home, Journal, Origin, ReadError, UserError};

use crate::contents::{Contents, UncheckedContent};
use crate::entry::ContentId;
use crate::store::Store;

/// Gives a content from the journal's trailer, or else from the home. It never gives one that a note has erased.
pub struct JournalContents {
    list: ContentList,
    erased: Arc<HashSet<ContentId>>,
    store: Option<Store>,
}

impl JournalContents {
    /// The contents of a loaded journal in this home.
    pub fn of(journal: &Journal, home: &Home) -> Result<Self> {
        let is_contained = journal.components().iter().any(|component| component.origin == Origin::Contained);
        Ok(Self { store: is_contained.then(|| Store::open(home)).transpose()?, ..Self::carried_by(journal)? })
    }

    /// Only what the journal itself carries.
    pub fn carried_by(journal: &Journal) -> Result<Self, ReadError> {
        Ok(Self { list: journal.content_list()?, erased: journal.erased_contents(), store: None })
    }

    /// The trailer's list.
    pub fn list(&self) -> &ContentList {
        &self.list
    }

    /// Whether a note has erased a content.
    pub fn is_erased(&self, id: &ContentId) -> bool {
        self.erased.contains(id)
    }

    /// Whether the trailer has a content's bytes.
    pub fn is_carried(&self, id: &ContentId) -> bool {
        self.list.carried(id).is_some()
    }

    /// The size of a content, if it can be opened.
    pub fn size(&self, id: &ContentId) -> Option<u64> {
        let carried = self.list.carried(id).map(|content| content.size);
        carried.or_else(|| self.store.as_ref()?.size(id)).filter(|_| !self.is_erased(id))
    }
}

impl Contents for JournalContents {
    fn open(&self, id: &ContentId) -> Result<Option<UncheckedContent<'_>>> {
        ensure!(!self.is_erased(id), UserError::new("its content was erased from this copy", "use the original"));
        let Some(content) = self.list.carried(id) else {
            return self.store.as_ref().map_or(Ok(None), |store| Contents::open(store, id));
        };
        Ok(Some(UncheckedContent { salt: content.salt, size: content.size, bytes: Box::new(self.list.read(content)) }))
    }

    fn report_damage(&self, id: &ContentId) {
        self.store.iter().for_each(|store| store.report_damage(id));
    }
}
