//! Plain-text search through folders.

use std::io::BufRead;

use crate::bindings::wasi::filesystem::types::DescriptorType;
use crate::failure;
use crate::folders::{Folders, join};
use crate::text::{MAX_OUTPUT, is_binary, next_line, skip_line};

const MAX_LINE_BYTES: usize = 4 << 20;
const CONTEXT_BYTES: usize = 200;

pub fn search(folders: &Folders, text: &str, path: Option<String>) -> Result<String, String> {
    if text.is_empty() || text.contains('\n') {
        return Err("`text` must be one line, and not empty".into());
    }
    let mut pending = match path {
        Some(path) => {
            let kind = folders.locate(&path).and_then(|place| place.kind()).map_err(failure("search", &path))?;
            vec![(path, kind)]
        }
        None => {
            let roots = folders.roots()?;
            roots.into_iter().rev().map(|root| (root.to_owned(), DescriptorType::Directory)).collect()
        }
    };

    let mut output = String::new();
    let (mut failures, mut first_failure) = (0, None);
    while let Some((path, kind)) = pending.pop() {
        let searched = folders.locate(&path).and_then(|place| match kind {
            DescriptorType::Directory => {
                let entries = place.entries()?.into_iter().rev().filter(|(name, _)| name != ".git");
                let folder = if path.is_empty() { "." } else { &path };
                pending.extend(entries.map(|(name, kind)| (join(folder, &name), kind)));
                Ok(())
            }
            DescriptorType::RegularFile => search_file(place.reader()?, text, &path, &mut output),
            _ => Ok(()),
        });
        if let Err(cause) = searched {
            failures += 1;
            first_failure.get_or_insert_with(|| format!("{path}: {cause}"));
        }
        if output.len() >= MAX_OUTPUT {
            output.push_str("[Cut here. Search for longer text or in a smaller folder.]\n");
            break;
        }
    }

    if output.is_empty() {
        output.push_str("[No matches.]\n");
    }
    if let Some(first) = first_failure {
        output.push_str(&format!("[Paths not searched in full: {failures}. The first is {first}.]\n"));
    }
    Ok(output)
}

fn search_file(mut reader: impl BufRead, text: &str, path: &str, output: &mut String) -> Result<(), String> {
    if is_binary(&mut reader)? {
        return Ok(());
    }
    let (mut number, mut outcome) = (0u64, Ok(()));
    while output.len() < MAX_OUTPUT
        && let Some(line) = next_line(&mut reader, MAX_LINE_BYTES)?
    {
        number += 1;
        if line.is_cut {
            skip_line(&mut reader)?;
            outcome = Err(format!("line {number} is longer than {} MiB", MAX_LINE_BYTES >> 20));
        }
        let line = String::from_utf8_lossy(&line.bytes);
        let line = line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        if let Some(index) = line.find(text) {
            let start = line.floor_char_boundary(index.saturating_sub(CONTEXT_BYTES));
            let end = line.floor_char_boundary(index + text.len() + CONTEXT_BYTES);
            let [before, after] = [start > 0, end < line.len()].map(|is_cut| if is_cut { "…" } else { "" });
            output.push_str(&format!("{path}:{number}: {before}{}{after}\n", &line[start..end]));
        }
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(content: &[u8]) -> String {
        let mut output = String::new();
        search_file(content, "key", "/a", &mut output).unwrap();
        output
    }

    #[test]
    fn matches_are_numbered_in_any_text_and_binary_files_are_skipped() {
        assert_eq!(found(b"\xef\xbb\xbfkey\r\n\r\n\xe9 key"), "/a:1: key\n/a:3: \u{fffd} key\n");
        assert_eq!(found(b"key\0"), "");
    }

    #[test]
    fn output_is_bounded() {
        let (side, shown) = ("€".repeat(900), "€".repeat(66));
        assert_eq!(found(format!("{side}key{side}").as_bytes()), format!("/a:1: …€{shown}key{shown}…\n"));
        assert!(found("key\n".repeat(100_000).as_bytes()).len() < MAX_OUTPUT + 100);
    }
}
