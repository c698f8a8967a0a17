//! Decides what becomes of the components whose code lies outside a journal's chain.

use serde::Serialize;
use verbatim_format::copy::{self, JournalCopy};
use verbatim_format::{Component, Digest, Journal, ReadError, Trust};

use super::search::Search;
use super::{Location, MatchedBody, RedactError};

/// Looks up a component's code by its digest, as a home does.
pub type FindCode<'a> = &'a dyn Fn(&Digest) -> Option<Vec<u8>>;

/// A fork has this setting if [`may_have_lost_code`] held for its parent, whose notes it may not carry.
pub const PARENT_REDACTED: &str = "parent_redacted";

/// Whether a redaction may have dropped a large component from the journal without naming it. Release 0.1.0 did so, and
/// its notes cannot be told from later ones that erased pieces.
pub fn may_have_lost_code(journal: &Journal) -> bool {
    journal.start().is_some_and(|start| start.settings.contains_key(PARENT_REDACTED))
        || journal
            .report(&Trust::default())
            .erasures
            .iter()
            .any(|erasure| erasure.component.is_none() && erasure.contents == 0)
}

/// The components that the journal lacks, and that such a redaction may have dropped. Their code is added to a copy or
/// sent with the journal only if the user asks for that.
pub fn possibly_erased(journal: &Journal) -> Vec<(Digest, Component)> {
    if !may_have_lost_code(journal) {
        return Vec::new();
    }
    let mut components = copy::outside_chain(journal, journal.components());
    components.retain(|(digest, _)| !journal.is_attached(digest));
    components
}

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

#[derive(Default)]
pub(super) struct OutsideCode {
    /// The components to attach to the copy.
    pub attached: Vec<(Digest, Component)>,
    /// Those of them that the original lacks.
    pub added: Vec<AttachedComponent>,
    /// The components that hold a match.
    pub erased: Vec<(Digest, MatchedBody)>,
}

/// Returns `None` if nothing in the code matches.
pub(super) fn spot_in_code(search: &mut Search, component: String, code: &[u8]) -> Option<MatchedBody> {
    let location = Location { component: Some(component), part: "attached_code", ..Location::default() };
    Some(MatchedBody { location, bytes: code.len() as u64, causes: search.search_code(code) })
        .filter(|spot| !spot.causes.is_empty())
}

pub(super) fn read(
    journal: &Journal,
    (digest, component): &(Digest, Component),
    find: FindCode,
) -> Result<Option<Vec<u8>>, ReadError> {
    Ok(journal.read_code(component)?.or_else(|| find(digest)))
}

impl OutsideCode {
    /// Code that is only in the home is searched too, since `pack` and `push` would send it with the copy.
    pub fn search(
        journal: &Journal,
        copy: &JournalCopy,
        search: &mut Search,
        find: FindCode,
        attaches_all: bool,
    ) -> Result<Self, RedactError> {
        let mut outside = Self::default();
        for candidate in copy::outside_chain(journal, copy.signed_components()?) {
            let digest = candidate.0;
            let name = candidate.1.name.clone();
            let Some(code) = read(journal, &candidate, find)? else {
                if attaches_all {
                    return Err(RedactError::NoComponent(name, digest));
                }
                continue;
            };
            if let Some(spot) = spot_in_code(search, name.clone(), &code) {
                outside.erased.push((digest, spot));
            } else if journal.is_attached(&digest) {
                outside.attached.push(candidate);
            } else if attaches_all {
                outside.added.push(AttachedComponent { component: name, digest, bytes: code.len() as u64 });
                outside.attached.push(candidate);
            }
        }
        Ok(outside)
    }
}
