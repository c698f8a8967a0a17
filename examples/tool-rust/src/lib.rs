use std::cmp::Reverse;
use std::collections::BTreeMap;

wit_bindgen::generate!();

struct Words;
export!(Words);

impl Guest for Words {
    fn top(text: String, limit: Option<u32>) -> Vec<Entry> {
        let mut counts = BTreeMap::new();
        for word in text.split_whitespace() {
            *counts.entry(word.to_lowercase()).or_default() += 1;
        }
        let mut entries: Vec<_> = counts.into_iter().map(|(word, count)| Entry { word, count }).collect();
        entries.sort_by_key(|entry| Reverse(entry.count));
        entries.truncate(limit.unwrap_or(3) as usize);
        entries
    }
}
