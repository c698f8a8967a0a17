//! Checks that a fork goes on with the stores that its parent used.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use verbatim_format::{Kind, UserError};
use verbatim_recorder::component::live::stores::{STORES_ARE_NEW, STORES_ID, Stores};

use super::plan::{Plan, is_unrepeatable};

impl Plan {
    /// Fails if a store that both sessions are granted may lack what the parent had in it. The journal never selects
    /// a store, since it could then name another workload's.
    pub fn check_stores(&self, stores: &Stores) -> Result<()> {
        if stores.granted().is_empty() {
            return Ok(());
        }
        let mut shared = BTreeSet::new();
        for component in self.journal.components() {
            let granted = self.journal.read_grants(&component)?.into_iter().flat_map(|grants| grants.stores);
            shared.extend(granted.filter(|name| stores.granted().contains(name)));
        }
        let settings = self.journal.start().context("the journal has no start")?.settings;
        let parent_id = settings.get(STORES_ID);
        let were_unused = settings.contains_key(STORES_ARE_NEW)
            && !self.signed_steps().any(|step| step.kind == Kind::Store && is_unrepeatable(&step));
        for name in shared {
            let cause = match parent_id {
                Some(id) if *id != stores.id() => "is not the one that the session used",
                Some(_) if stores.are_new() && !were_unused => "is not in this home, so it would be empty",
                None if stores.is_empty(&name)? => "is empty, and may not be the one that the session used",
                _ => continue,
            };
            let old_spec = parent_id.and_then(|id| stores.spec_with_id(id)).unwrap_or("OLD_SPEC".into());
            bail!(UserError::new(
                format!("this spec's store `{name}` {cause}"),
                format!(
                    "stores belong to a spec's path and name, so pass `--stores-from {}` to copy the old ones, or \
                     --own-stores to go on with this spec's as they are",
                    old_spec.display()
                )
            ));
        }
        Ok(())
    }
}
