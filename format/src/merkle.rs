//! RFC 6962 Merkle trees over SHA-256. No I/O.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use sha2::{Digest, Sha256};

pub type Hash = [u8; 32];

/// Identifies the ledger at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreeHead {
    /// How many entries it had.
    pub size: u64,
    /// The root hash over those entries.
    pub root: Hash,
}

impl TreeHead {
    pub(crate) fn parse(size: &str, root: &str) -> Option<Self> {
        Some(Self { size: parse_number(size)?, root: parse_hash(root)? })
    }
}

impl fmt::Display for TreeHead {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {}", self.size, BASE64_STANDARD.encode(self.root))
    }
}

pub fn parse_number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|number: &u64| number.to_string() == text)
}

pub fn parse_hash(text: &str) -> Option<Hash> {
    BASE64_STANDARD.decode(text).ok()?.try_into().ok()
}

pub fn hash_lines(hashes: &[Hash]) -> String {
    hashes.iter().map(|hash| BASE64_STANDARD.encode(hash) + "\n").collect()
}

pub fn leaf_hash(entry: &[u8]) -> Hash {
    Sha256::new_with_prefix([0]).chain_update(entry).finalize().into()
}

fn node_hash(left: &Hash, right: &Hash) -> Hash {
    Sha256::new_with_prefix([1]).chain_update(left).chain_update(right).finalize().into()
}

/// The size of the left subtree of a tree with at least two leaves.
fn left_size(size: u64) -> u64 {
    1 << (size - 1).ilog2()
}

fn halves(leaves: &[Hash]) -> (&[Hash], &[Hash]) {
    leaves.split_at(left_size(leaves.len() as u64) as usize)
}

pub fn root(leaves: &[Hash]) -> Hash {
    match leaves {
        [] => Sha256::digest([]).into(),
        [leaf] => *leaf,
        _ => {
            let (left, right) = halves(leaves);
            node_hash(&root(left), &root(right))
        }
    }
}

/// The hashes that lead from a leaf to the root, beginning with the leaf's sibling.
pub fn inclusion_path(leaves: &[Hash], index: usize) -> Vec<Hash> {
    if leaves.len() < 2 {
        return Vec::new();
    }
    let (left, right) = halves(leaves);
    let (mut path, other) = match index.checked_sub(left.len()) {
        None => (inclusion_path(left, index), right),
        Some(index) => (inclusion_path(right, index), left),
    };
    path.push(root(other));
    path
}

/// The root that a path leads to. None if it has the wrong length for that place in a tree of that size.
pub fn follow_path(leaf: &Hash, index: u64, size: u64, path: &[Hash]) -> Option<Hash> {
    if size < 2 {
        return (index < size && path.is_empty()).then_some(*leaf);
    }
    let left = left_size(size);
    let (other, below) = path.split_last()?;
    Some(match index.checked_sub(left) {
        None => node_hash(&follow_path(leaf, index, left, below)?, other),
        Some(index) => node_hash(other, &follow_path(leaf, index, size - left, below)?),
    })
}

/// Shows that the tree of the first `old` leaves is the start of the tree of all.
pub fn consistency_path(leaves: &[Hash], old: usize) -> Vec<Hash> {
    fn below(leaves: &[Hash], old: usize, is_old_root: bool) -> Vec<Hash> {
        if old == leaves.len() {
            return if is_old_root { Vec::new() } else { vec![root(leaves)] };
        }
        let (left, right) = halves(leaves);
        let (mut path, other) = match old <= left.len() {
            true => (below(left, old, is_old_root), right),
            false => (below(right, old - left.len(), false), left),
        };
        path.push(root(other));
        path
    }
    if old == 0 { Vec::new() } else { below(leaves, old, true) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_leads_to_the_root_only_from_its_own_leaf_and_place() {
        let all: Vec<_> = (0..20).map(|number| leaf_hash(&[number])).collect();
        for size in 1..=all.len() {
            let leaves = &all[..size];
            let expected = Some(root(&all[..size]));
            for index in 0..size {
                let path = inclusion_path(leaves, index);
                for (other, leaf) in all.iter().enumerate() {
                    let from_leaf = follow_path(leaf, index as u64, size as u64, &path);
                    let from_place = follow_path(&all[index], other as u64, size as u64, &path);
                    assert_eq!([from_leaf == expected, from_place == expected], [other == index; 2]);
                }
                let longer = [&path[..], &all[..1]].concat();
                assert_eq!(follow_path(&all[index], index as u64, size as u64, &longer), None);
            }
        }
    }

    #[test]
    fn consistency_paths_are_those_of_the_example_in_rfc_6962() {
        let leaves: Vec<_> = (0..7).map(|number| leaf_hash(&[number])).collect();
        let roots = |ranges: &[(usize, usize)]| ranges.iter().map(|(from, to)| root(&leaves[*from..*to])).collect();
        let expected: [Vec<_>; 3] =
            [roots(&[(2, 3), (3, 4), (0, 2), (4, 7)]), roots(&[(4, 7)]), roots(&[(4, 6), (6, 7), (0, 4)])];
        assert_eq!([3, 4, 6].map(|old| consistency_path(&leaves, old)), expected);
    }
}
