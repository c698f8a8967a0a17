//! Makes one file that holds every component of its session.

use std::collections::HashSet;
use std::path::Path;

use serde::Serialize;
use verbatim_format::copy::{self, JournalCopy};
use verbatim_format::frame::kind;
use verbatim_format::{Digest, Journal, Report, Trust};

use super::RedactError;

/// A component whose code was attached to the copy.
#[derive(Clone, Debug, Serialize)]
pub struct AttachedComponent {
    /// The component's name.
    pub component: String,
    /// The digest of its code.
    pub digest: Digest,
    /// The size of its code.
    pub bytes: u64,
}

/// Writes a copy with every component attached. `find` looks up code by its digest. Returns the copy's report and the
/// components that were added.
pub fn pack(
    journal: &Journal,
    output: &Path,
    trust: &Trust,
    find: impl Fn(&Digest) -> Option<Vec<u8>>,
) -> Result<(Report, Vec<AttachedComponent>), RedactError> {
    let mut copy = JournalCopy::new(journal, output)?;
    let mut added = Vec::new();
    let mut seen = HashSet::new();
    copy.write_chain(&HashSet::new())?;
    for attachment in copy::attachments(journal) {
        copy.write_frame(kind::ATTACHMENT, &attachment?.1)?;
    }
    // Code that travelled in the chain and was erased there stays erased.
    for component in copy.signed_components()?.into_iter().filter(|component| component.code.is_empty()) {
        let Some(digest) = component.digest.filter(|digest| !journal.is_attached(digest) && seen.insert(*digest))
        else {
            continue;
        };
        let code = find(&digest).ok_or_else(|| RedactError::NoComponent(component.name.clone(), digest))?;
        copy.write_frame(kind::ATTACHMENT, &code)?;
        added.push(AttachedComponent { component: component.name, digest, bytes: code.len() as u64 });
    }
    Ok((copy.finish(trust)?, added))
}
