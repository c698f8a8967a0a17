//! Applies a patch of text, to check the code that writes one.

use std::path::Path;

use verbatim_snapshot::{PatchSide, write_patch};

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
}

/// How many of the old lines come before a hunk whose header goes on as `START,COUNT +…`.
fn lines_before(range: &[u8]) -> usize {
    let mut numbers = str::from_utf8(range).unwrap().split([',', ' ']).map(|number| number.parse::<usize>().unwrap());
    let start = numbers.next().unwrap();
    start - usize::from(numbers.next().unwrap() > 0)
}

fn apply(patch: &[u8], old: &[u8]) -> Vec<u8> {
    let old: Vec<_> = lines(old).collect();
    let mut used = 0;
    let mut new = Vec::new();
    let mut hunks = lines(patch).skip_while(|line| !line.starts_with(b"@@ ")).peekable();
    while let Some(mut line) = hunks.next() {
        if let Some(range) = line.strip_prefix(b"@@ -") {
            let start = lines_before(range);
            new.extend(old[used..start].concat());
            used = start;
            continue;
        }
        if hunks.next_if(|next| next.starts_with(b"\\")).is_some() {
            line = line.strip_suffix(b"\n").unwrap();
        }
        let (sign, text) = line.split_first().unwrap();
        if *sign != b'+' {
            assert_eq!(text, old[used]);
            used += 1;
        }
        if *sign != b'-' {
            new.extend(text);
        }
    }
    new.extend(old[used..].concat());
    new
}

/// The patch between two texts turns the first into the second.
pub fn check(old: &[u8], new: &[u8]) {
    let mut patch = Vec::new();
    write_patch(&mut patch, Path::new("file"), Some(PatchSide::bytes(old)), Some(PatchSide::bytes(new))).unwrap();
    if !old.contains(&0) && !new.contains(&0) {
        assert_eq!(apply(&patch, old), new);
    }
}
