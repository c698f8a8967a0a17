//! Finds secrets whose values are known, where they have no label or are cut short. No I/O.

use std::collections::BTreeSet;
use std::ops::{Bound, Range};

use aho_corasick::AhoCorasick;

/// This much of a secret's start identifies it. It is longer than any prefix that a provider gives all its keys.
const ANCHOR: usize = 16;
/// Anything shorter turns up in other text.
const MIN_VALUE: usize = 6;
/// The shortest start of a secret that is masked before an ellipsis.
const MIN_BEFORE_CUT: usize = 4;

pub(super) struct KnownSecrets {
    values: BTreeSet<Vec<u8>>,
    anchors: AhoCorasick,
}

/// A password such as `postgres` is masked only beside its label, so that ordinary text is left alone.
fn is_distinctive(value: &[u8]) -> bool {
    value.len() >= ANCHOR || (value.len() >= MIN_VALUE && value.iter().any(u8::is_ascii_digit))
}

impl KnownSecrets {
    pub fn new(secrets: BTreeSet<Vec<u8>>) -> Self {
        // The lines of a private key may be shown apart.
        let lines = secrets.iter().flat_map(|secret| secret.split(|byte| *byte == b'\n')).map(<[u8]>::trim_ascii);
        let values: BTreeSet<_> = lines.filter(|line| line.len() >= MIN_VALUE).map(<[u8]>::to_vec).collect();
        let distinctive = values.iter().filter(|value| is_distinctive(value));
        let anchors: BTreeSet<_> = distinctive.map(|value| &value[..value.len().min(ANCHOR)]).collect();
        Self { anchors: AhoCorasick::new(anchors).expect("the anchors are short"), values }
    }

    /// The most bytes at the start of the text that a secret starts with too.
    fn shared_start(&self, text: &[u8]) -> usize {
        let before = self.values.range::<[u8], _>((Bound::Unbounded, Bound::Included(text))).next_back();
        let after = self.values.range::<[u8], _>((Bound::Excluded(text), Bound::Unbounded)).next();
        let shared = |value: &Vec<u8>| value.iter().zip(text).take_while(|(a, b)| a == b).count();
        before.into_iter().chain(after).map(shared).max().unwrap_or(0)
    }

    pub fn find(&self, text: &[u8], mut found: impl FnMut(Range<usize>)) {
        if self.values.is_empty() {
            return;
        }
        for hit in self.anchors.find_overlapping_iter(text) {
            found(hit.start()..hit.start() + self.shared_start(&text[hit.start()..]));
        }
        let start_before = |end: usize| {
            let mut starts = end.saturating_sub(ANCHOR)..(end + 1).saturating_sub(MIN_BEFORE_CUT);
            starts.find(|start| self.shared_start(&text[*start..end]) == end - start).map(|start| start..end)
        };
        let at_end = start_before(text.len()).filter(|start| is_distinctive(&text[start.clone()]));
        memchr::memmem::find_iter(text, "…").filter_map(start_before).chain(at_end).for_each(found);
    }
}
