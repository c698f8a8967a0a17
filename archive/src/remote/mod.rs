//! Journals, large components, file contents and ledger checkpoints in S3-compatible storage.
//!
//! Beneath a prefix lie `journals/SESSION.vbj`, `components/DIGEST.wasm`, `contents/` and
//! `checkpoints/LEDGER/SIZE.checkpoint`. The storage is not trusted: nothing is overwritten on either side, and whatever arrives is checked.

mod bucket;
mod bundles;
mod odd_keys;
mod pull;
mod pull_contents;
mod push;
mod push_contents;
mod receipts;
mod settings;
mod shard;

use std::path::PathBuf;

use anyhow::Result;
use rayon::prelude::*;
use serde::Serialize;
use verbatim_format::Verdict;
use verbatim_format::ledger::Checkpoint;

pub use self::bucket::{Bucket, Object};
pub use self::pull::{Puller, fetch_components};
pub use self::push::push;
pub use self::shard::Shard;

/// The number of requests that are under way at once.
pub const CONCURRENCY: usize = 8;
const MAX_CHECKPOINT: u64 = 1 << 20;

/// The kind of thing that is transferred.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TransferKind {
    /// A session's journal.
    Journal,
    /// The code of a component that is too large to be in its journal.
    Component,
    /// Contents of the files in a session's snapshots.
    Contents,
    /// A signed checkpoint of a ledger.
    Checkpoint,
}

/// How the transfer of one item ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TransferOutcome {
    /// It was copied to the other side.
    Copied,
    /// The other side has the same already.
    Present,
    /// Its recorder is still writing it.
    Running,
    /// The side that should have it does not.
    Missing,
    /// The user named the keys to trust, and none of them signed it.
    Untrusted,
    /// It is not what it claims to be.
    Broken,
    /// The other side has something else under its name.
    Conflict,
}

impl TransferOutcome {
    /// The name that is shown to users.
    pub fn into_str(self) -> &'static str {
        self.into()
    }
}

/// The report on one item of a push or pull.
#[derive(Debug, Serialize)]
pub struct Transfer {
    /// What kind of thing it is.
    pub item: TransferKind,
    /// How its transfer ended.
    pub outcome: TransferOutcome,
    /// The URL of the object, if there is one.
    pub object: Option<String>,
    /// The path of the local file, if there is one.
    pub file: Option<String>,
    /// The verdict on the journal, if it was verified in this run.
    pub verdict: Option<Verdict>,
    /// Why it was not copied, if something is wrong.
    pub cause: Option<String>,
    /// How many contents it is about, if it is about contents.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contents: Option<u64>,
}

impl Transfer {
    fn new(
        item: TransferKind,
        outcome: TransferOutcome,
        object: Option<String>,
        file: Option<&std::path::Path>,
    ) -> Self {
        let cause = (outcome == TransferOutcome::Conflict)
            .then(|| "the object and the file differ, and both are left as they are".into());
        Self {
            item,
            outcome,
            object,
            file: file.map(|file| file.to_string_lossy().into()),
            verdict: None,
            cause,
            contents: None,
        }
    }

    fn counting(self, contents: usize) -> Self {
        Self { contents: Some(contents as u64), ..self }
    }

    fn because(self, cause: impl ToString) -> Self {
        Self { cause: Some(cause.to_string()), ..self }
    }
}

/// Is called as each transfer ends, with the number of transfers to do. An error stops the rest.
pub type Listener<'a> = &'a (dyn Fn(Transfer, usize) -> Result<()> + Sync);

fn in_parallel<T: Sync>(items: &[T], work: impl Fn(&T) -> Result<()> + Sync + Send) -> Result<()> {
    rayon::ThreadPoolBuilder::new().num_threads(CONCURRENCY).build()?.install(|| items.par_iter().try_for_each(work))
}

/// A checkpoint's path beneath a prefix or a home. A ledger's name may come from anyone, so only its letters and digits
/// are kept.
fn checkpoint_path(checkpoint: &Checkpoint) -> PathBuf {
    let letters = checkpoint.origin.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '-' });
    let ledger: String = letters.take(240).collect();
    format!("checkpoints/{ledger}/{:012}.checkpoint", checkpoint.tree.size).into()
}

/// Whether the stored checkpoint has the same origin and tree. Cosignatures may differ.
fn has_same_tree(checkpoint: &Checkpoint, stored: &[u8]) -> bool {
    let stored = String::from_utf8_lossy(stored).parse::<Checkpoint>();
    stored.is_ok_and(|stored| (&stored.origin, &stored.tree) == (&checkpoint.origin, &checkpoint.tree))
}
