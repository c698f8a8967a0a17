//! Divides a store's keys into pages.
//!
//! A cursor is one number, so it cannot hold a key, and a count of keys would shift when some are deleted. Pages
//! therefore follow the order of the keys' hashes, and a cursor is the hash at which the next page begins.

use std::collections::BinaryHeap;

/// Every hash has this bit and no higher one, so that it is exact as a JSON number.
const HASH_BIT: u64 = 1 << 52;

/// Collects the page that begins at a cursor.
pub(super) struct Page {
    cursor: u64,
    size: usize,
    seen: u64,
    /// The keys with the lowest ranks from the cursor on, with one more than fits.
    lowest: BinaryHeap<(u64, String)>,
}

impl Page {
    pub fn new(cursor: u64, size: usize) -> Self {
        Self { cursor, size, seen: 0, lowest: BinaryHeap::new() }
    }

    /// Takes the store's next key, in sorted order.
    pub fn offer(&mut self, key: &str) {
        // A resumed session may hold a cursor from its journal that is a count of keys.
        let rank = if (1..HASH_BIT).contains(&self.cursor) { self.seen } else { hash(key) };
        self.seen += 1;
        if rank >= self.cursor {
            self.lowest.push((rank, key.into()));
        }
        if self.lowest.len() > self.size + 1 {
            self.lowest.pop();
        }
    }

    /// Returns the page's keys in sorted order, and the cursor of the next page if there is one.
    pub fn finish(self) -> (Vec<String>, Option<u64>) {
        let next = self.lowest.peek().filter(|_| self.lowest.len() > self.size).map(|(rank, _)| *rank);
        let own = self.lowest.into_iter().filter(|(rank, _)| Some(*rank) != next);
        let mut keys: Vec<_> = own.map(|(_, key)| key).collect();
        keys.sort();
        (keys, next)
    }
}

fn hash(key: &str) -> u64 {
    let start = *blake3::hash(key.as_bytes()).as_bytes().first_chunk().expect("a hash has 32 bytes");
    HASH_BIT + u64::from_le_bytes(start) % HASH_BIT
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn page(store: &BTreeSet<String>, cursor: u64, size: usize) -> (Vec<String>, Option<u64>) {
        let mut page = Page::new(cursor, size);
        store.iter().for_each(|key| page.offer(key));
        page.finish()
    }

    #[test]
    fn a_key_that_stays_is_listed_once_whatever_happens_to_others() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let size = random.usize(1..8);
            let mut store: BTreeSet<_> = (0..random.usize(..40)).map(|_| random.u8(..).to_string()).collect();
            let mut stayed = store.clone();
            let mut listed = BTreeSet::new();
            let mut next = Some(0);
            while let Some(cursor) = next {
                let keys;
                (keys, next) = page(&store, cursor, size);
                assert!(keys.len() <= size && keys.is_sorted(), "seed {seed}");
                assert!(keys.into_iter().all(|key| store.contains(&key) && listed.insert(key)), "seed {seed}");
                store.retain(|_| random.u8(..8) > 0);
                stayed.retain(|key| store.contains(key));
                store.insert(random.u8(..).to_string());
            }
            assert!(stayed.is_subset(&listed), "seed {seed}");
        }
    }

    #[test]
    fn a_cursor_that_is_a_count_goes_on_in_sorted_order() {
        let store = ["a", "b", "c", "d", "e"].map(String::from).into();
        assert_eq!(page(&store, 2, 2), (vec!["c".into(), "d".into()], Some(4)));
        assert_eq!(page(&store, 4, 2), (vec!["e".into()], None));
    }
}
