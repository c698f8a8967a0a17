//! The evidence of how a process was contained.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What a sandbox held before its first program ran. An unknown field is an error, since a reader that skipped one
/// would misjudge the sandbox.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxReport {
    /// What the kernel reported, in its own words and by topic. `docs/format.md` lists the topics.
    pub kernel: BTreeMap<String, String>,
    /// The environment that the first program was given.
    pub environment: BTreeMap<String, String>,
    /// The real paths of what matched a folder's `hide` patterns, and of the journal if a folder holds it.
    pub hidden: Vec<String>,
    /// The real paths in writable folders that stay read-only, because they take effect outside later.
    pub protected: Vec<String>,
}
