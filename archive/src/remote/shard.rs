//! Divides journals among workers that do not talk to each other.

use std::path::Path;
use std::str::FromStr;

use verbatim_format::Digest;

/// One worker's share of the journals, written `I/N`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shard {
    index: u64,
    count: u64,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(index, count): (&str, &str)| {
            Some(Self { index: index.trim().parse().ok()?, count: count.trim().parse().ok()? })
        };
        let shard = text.split_once('/').and_then(parse).filter(|shard| shard.index < shard.count);
        shard.ok_or("write I/N with I from 0 to N-1, such as 0/4 for the first of four")
    }
}

impl Shard {
    /// Whether a journal is in this shard. Only the file's name decides, so that workers agree even if journals arrive
    /// between their listings.
    pub fn holds(&self, journal: &Path) -> bool {
        let digest = Digest::of(journal.file_name().unwrap_or_default().as_encoded_bytes());
        u64::from_le_bytes(*digest.0.first_chunk().expect("a digest has eight bytes")) % self.count == self.index
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_journal_is_in_one_shard_and_the_shards_are_even() {
        let shards: Vec<Shard> = (0..7).map(|index| format!("{index}/7").parse().unwrap()).collect();
        let mut sizes = [0; 7];
        for number in 0..7000 {
            let here = format!("a/{number}.vbj");
            let there = format!("s3://b/journals/{number}.vbj");
            let holders: Vec<_> = (0..7).filter(|index| shards[*index].holds(here.as_ref())).collect();
            assert!(holders.len() == 1 && shards[holders[0]].holds(there.as_ref()));
            sizes[holders[0]] += 1;
        }
        assert!(sizes.iter().all(|size| (880..1120).contains(size)), "{sizes:?}");
    }

    #[test]
    fn a_shard_that_does_not_exist_is_refused() {
        for text in ["4/4", "0/0", "-1/4", "1", "/4", "$(JOB_COMPLETION_INDEX)/4"] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }
}
