//! Checks that a fork goes on with the stores that its parent used.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use verbatim_format::{Kind, Op, Step, StoreAction, UserError};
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
        let held = self.held_keys()?;
        for name in shared {
            let had_keys = held.get(name.as_bytes()).is_some_and(|keys| !keys.is_empty());
            let cause = match parent_id {
                Some(id) if *id != stores.id() => "is not the one that the session used",
                Some(_) if stores.are_new() && !were_unused => "is not in this home, so it would be empty",
                _ if had_keys && stores.is_empty(&name)? => "is empty, but the journal shows that it held a key",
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

    /// The keys that the journal shows in each store. A resumption needs only those that were not deleted again, while
    /// a fork may go live before the deletion.
    fn held_keys(&self) -> Result<BTreeMap<Vec<u8>, BTreeSet<Vec<u8>>>> {
        let mut held = BTreeMap::<_, BTreeSet<_>>::new();
        for outline in self.signed_steps().filter(|step| step.kind == Kind::Store) {
            let step = self.journal.step(outline.step)?;
            let call = &step.intent.call;
            // A step whose store is erased shows nothing of any store.
            let Ok(store) = self.journal.read(call.target) else { continue };
            let key = self.journal.read(call.detail).unwrap_or_default();
            let keys = held.entry(store).or_default();
            if call.op == Op::Store(StoreAction::Delete) && self.cut.is_none() {
                keys.remove(&key);
            }
            keys.extend(self.keys_shown_by(&step, key));
        }
        Ok(held)
    }

    /// The keys that were in the store just after a step on `key`.
    fn keys_shown_by(&self, step: &Step, key: Vec<u8>) -> Vec<Vec<u8>> {
        let answer = step.answer().filter(|answer| answer.is_ok());
        let (Op::Store(action), Some(answer)) = (&step.intent.call.op, answer) else { return Vec::new() };
        match action {
            StoreAction::Set | StoreAction::Increment { .. } => vec![key],
            StoreAction::Get | StoreAction::Exists if answer.is_present() => vec![key],
            StoreAction::Keys { .. } => {
                let listing = self.journal.read(answer.data).unwrap_or_default();
                let keys: Vec<String> = serde_json::from_slice(&listing).unwrap_or_default();
                keys.into_iter().map(String::into_bytes).collect()
            }
            StoreAction::Open | StoreAction::Get | StoreAction::Exists | StoreAction::Delete => Vec::new(),
        }
    }
}
