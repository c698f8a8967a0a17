//! Who ran a session, and where.

use std::collections::BTreeMap;

use serde::Serialize;

use super::journal::Journal;
use crate::vocabulary::{ContextItem, ContextKind};

/// Longer values are cut here.
const MAX_VALUE: u64 = 4096;

/// What a session's context records say. Any of it may read `[erased]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Context {
    /// The account that ran the session.
    pub user: Option<String>,
    /// The host name of the machine.
    pub machine: Option<String>,
    /// The working folder.
    pub folder: Option<String>,
    /// The git commit that was checked out there.
    pub commit: Option<String>,
    /// The command that began a session of components. A process has its command in its step.
    pub command: Option<String>,
    /// The labels that the user gave. One that is erased has the key `[erased]` and no value.
    pub labels: BTreeMap<String, String>,
    /// What the session cost by a transcript's account.
    pub cost_usd: Option<f64>,
}

impl Journal {
    /// The context records that are indexed so far, in order.
    pub fn context_items(&self) -> Vec<ContextItem> {
        self.index.read().unwrap().context.clone()
    }

    /// What those records say. Of two values of one kind, or two labels with one key, the later counts.
    pub fn context(&self) -> Context {
        let mut context = Context::default();
        for item in self.context_items() {
            let Ok(text) = self.read_text(item.value, MAX_VALUE) else { continue };
            match item.kind {
                ContextKind::User => context.user = Some(text),
                ContextKind::Machine => context.machine = Some(text),
                ContextKind::Folder => context.folder = Some(text),
                ContextKind::Commit => context.commit = Some(text),
                ContextKind::Command => context.command = Some(text),
                ContextKind::Label => {
                    let (key, value) = text.split_once('=').unwrap_or((&text, ""));
                    context.labels.insert(key.into(), value.into());
                }
                ContextKind::Cost => context.cost_usd = text.parse().ok().filter(|cost: &f64| cost.is_finite()),
            }
        }
        context
    }
}
