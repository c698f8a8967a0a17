//! Journals, large components and ledger checkpoints in S3-compatible storage.
//!
//! Beneath a prefix lie `journals/SESSION.vbj`, `components/DIGEST.wasm` and `checkpoints/LEDGER/SIZE.checkpoint`. The
//! storage is not trusted: nothing is overwritten on either side, and whatever arrives is checked.

mod bucket;
mod pull;
mod push;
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

/// Requests that are under way at once.
pub const CONCURRENCY: usize = 8;
const MAX_CHECKPOINT: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    Journal,
    Component,
    Checkpoint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Outcome {
    Copied,
    /// The other side has the same already.
    Present,
    /// Its recorder is still writing it.
    Running,
    /// It is not signed by a key that was insisted on.
    Untrusted,
    /// It is not what it claims to be.
    Broken,
    /// The other side has something else under its name.
    Conflict,
}

#[derive(Debug, Serialize)]
pub struct Transfer {
    pub item: Item,
    pub outcome: Outcome,
    pub object: Option<String>,
    pub file: Option<String>,
    /// Of a journal that was checked in this run.
    pub verdict: Option<Verdict>,
    pub cause: Option<String>,
}

impl Transfer {
    fn new(item: Item, outcome: Outcome, object: Option<String>, file: Option<&std::path::Path>) -> Self {
        let cause = (outcome == Outcome::Conflict)
            .then(|| "the object and the file differ, and both are left as they are".into());
        Self { item, outcome, object, file: file.map(|file| file.to_string_lossy().into()), verdict: None, cause }
    }

    fn because(self, cause: impl ToString) -> Self {
        Self { cause: Some(cause.to_string()), ..self }
    }
}

/// Hears of each transfer as it ends, and of how many there are to do. An error stops the rest.
pub type Listener<'a> = &'a (dyn Fn(Transfer, usize) -> Result<()> + Sync);

fn in_parallel<T: Sync>(items: &[T], work: impl Fn(&T) -> Result<()> + Sync + Send) -> Result<()> {
    rayon::ThreadPoolBuilder::new().num_threads(CONCURRENCY).build()?.install(|| items.par_iter().try_for_each(work))
}

/// The same beneath a prefix and beneath a home. A ledger's name may come from anyone, so it is made harmless.
fn checkpoint_path(checkpoint: &Checkpoint) -> PathBuf {
    let letters = checkpoint.origin.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '-' });
    let ledger: String = letters.take(240).collect();
    format!("checkpoints/{ledger}/{:012}.checkpoint", checkpoint.tree.size).into()
}

/// Cosignatures may differ.
fn says_the_same(checkpoint: &Checkpoint, stored: &[u8]) -> bool {
    let stored = String::from_utf8_lossy(stored).parse::<Checkpoint>();
    stored.is_ok_and(|stored| (&stored.origin, &stored.tree) == (&checkpoint.origin, &checkpoint.tree))
}
