//! Remembers between sessions which content a file with some stamp has. Losing it only makes a scan slower.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;

use verbatim_format::{Digest, Hex, os};

use crate::entry::{ContentId, Time};
use crate::folder::Stamp;
use crate::scan::Node;
use crate::store::Store;

/// A content's id and seven numbers.
const RECORD_BYTES: usize = 32 + 7 * 8;

pub(crate) struct StatCache {
    path: PathBuf,
}

impl StatCache {
    pub fn of(store: &Store, root: &[u8]) -> Self {
        Self { path: store.stat_caches().join(Digest::of(root).to_string()) }
    }

    pub fn load_into(&self, cached: &mut HashMap<Stamp, ContentId>) {
        let bytes = std::fs::read(&self.path).unwrap_or_default();
        if let Some((records, checksum)) = bytes.split_last_chunk()
            && Digest::of(records).0 == *checksum
        {
            cached.reserve(records.len() / RECORD_BYTES);
            cached.extend(records.as_chunks().0.iter().filter_map(decode));
        }
    }

    /// It is neither synced nor locked, since the checksum shows a file that was torn.
    pub fn save(&self, tree: &Node) -> io::Result<()> {
        let mut bytes = Vec::new();
        encode(tree, &mut bytes);
        bytes.extend(Digest::of(&bytes).0);
        os::create_private_folder(os::folder_of(&self.path))?;
        let mut file = os::open_private_file(&self.path)?;
        file.write_all(&bytes)?;
        file.set_len(bytes.len() as u64)
    }
}

fn encode(node: &Node, bytes: &mut Vec<u8>) {
    if let Some((Stamp { identity, size, modified, changed }, id)) = node.stamp.zip(node.entry.content) {
        bytes.extend(id.0);
        bytes.extend([identity.0, identity.1, size].map(u64::to_le_bytes).as_flattened());
        for time in [modified, changed] {
            bytes.extend([time.seconds, time.nanoseconds.into()].map(i64::to_le_bytes).as_flattened());
        }
    }
    node.children.iter().for_each(|child| encode(child, bytes));
}

fn decode(record: &[u8; RECORD_BYTES]) -> Option<(Stamp, ContentId)> {
    let (id, rest) = record.split_first_chunk()?;
    let numbers: [u64; 7] = rest.as_chunks().0.first_chunk()?.map(u64::from_le_bytes);
    let time = |at: usize| Time { seconds: numbers[at] as i64, nanoseconds: numbers[at + 1] as u32 };
    let stamp = Stamp { identity: (numbers[0], numbers[1]), size: numbers[2], modified: time(3), changed: time(5) };
    Some((stamp, Hex(*id)))
}
