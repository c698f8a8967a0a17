//! The grants that a suggestion narrows when no spec is named.

use std::collections::BTreeMap;

use verbatim_format::{Gate, Grants, Journal};

/// The grants of each component in the last session that declared it, with every approval that any session required
/// and every `hide` pattern that any session had.
#[derive(Default)]
pub struct LatestGrants(BTreeMap<String, (i64, Grants)>);

impl LatestGrants {
    /// Adds the components that a session declares.
    pub fn add(&mut self, journal: &Journal) {
        let Some(start) = journal.start() else { return };
        for component in journal.components() {
            let Ok(Some(grants)) = journal.read_grants(&component) else { continue };
            let (time, known) = self.0.entry(component.name).or_insert_with(|| (start.time, grants.clone()));
            let is_required = |gate: &Gate| known.approve.contains(gate) || grants.approve.contains(gate);
            let approve = Gate::ALL.into_iter().filter(is_required).collect();
            let mut older = grants;
            if start.time >= *time {
                *time = start.time;
                std::mem::swap(known, &mut older);
            }
            keep_hidden(known, &older);
            known.approve = approve;
        }
    }

    /// The grants by component name, or None if no session declares any.
    pub fn into_spec(self) -> Option<Vec<(String, Grants)>> {
        (!self.0.is_empty()).then(|| self.0.into_iter().map(|(name, (_, grants))| (name, grants)).collect())
    }
}

/// Adds the patterns that only `older` has. Its exceptions, which start with `!`, would show more, and are left out.
fn keep_hidden(latest: &mut Grants, older: &Grants) {
    for folder in &mut latest.folders {
        let patterns = older.folders.iter().filter(|old| old.root == folder.root).flat_map(|old| &old.hide);
        for pattern in patterns.filter(|pattern| !pattern.starts_with('!')) {
            if !folder.hide.contains(pattern) {
                folder.hide.push(pattern.clone());
            }
        }
    }
}
