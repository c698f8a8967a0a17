//! Plain-text search through folders.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::BufRead;

use crate::bindings::wasi::filesystem::types::DescriptorType;
use crate::folders::{Folders, join};
use crate::listing::on_one_line;
use crate::text::{MAX_OUTPUT, is_binary, next_line, skip_line};
use crate::{failure, utf16};

const MAX_LINE_BYTES: usize = 4 << 20;
const CONTEXT_BYTES: usize = 200;
/// For each cause, this many paths are named and the rest are counted.
const MAX_NAMED: usize = 20;

/// The paths that were not searched in full, by the cause.
#[derive(Default)]
struct Skipped(BTreeMap<String, (Vec<String>, usize)>);

impl Skipped {
    fn add(&mut self, cause: String, path: &str) {
        let (named, others) = self.0.entry(cause).or_default();
        if named.len() < MAX_NAMED {
            named.push(on_one_line(path).into_owned());
        } else {
            *others += 1;
        }
    }

    fn notes(&self) -> String {
        let note = |(cause, (named, others)): (&String, &(Vec<String>, usize))| {
            let more = if *others > 0 { format!(" and {others} more") } else { String::new() };
            format!("[Not searched in full, because {cause}: {}{more}]\n", named.join(", "))
        };
        self.0.iter().map(note).collect()
    }
}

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
    let mut skipped = Skipped::default();
    while let Some((path, kind)) = pending.pop() {
        let searched = folders.locate(&path).and_then(|place| match kind {
            DescriptorType::Directory => {
                let folder = if path.is_empty() { "." } else { &path };
                for (name, kind) in place.entries()?.into_iter().rev() {
                    if name == ".git" {
                        skipped.add("it is Git's own data".into(), &join(folder, &name));
                    } else {
                        pending.push((join(folder, &name), kind));
                    }
                }
                Ok(())
            }
            DescriptorType::RegularFile => search_file(utf16::decoded(place.reader()?)?, text, &path, &mut output),
            DescriptorType::SymbolicLink => Err("it is a symbolic link, which is followed only as `path`".into()),
            _ => Err("it is neither a file nor a folder".into()),
        });
        if let Err(cause) = searched {
            skipped.add(cause, &path);
        }
        if output.len() >= MAX_OUTPUT {
            output.push_str("[Cut here. Search for longer text or in a smaller folder.]\n");
            break;
        }
    }

    if output.is_empty() {
        output.push_str("[No matches.]\n");
    }
    Ok(output + &skipped.notes())
}

/// An error says why a match may have been missed.
fn search_file(mut reader: impl BufRead, text: &str, path: &str, output: &mut String) -> Result<(), String> {
    if is_binary(&mut reader)? {
        return Err("it is binary".into());
    }
    let path = on_one_line(path);
    let mut number = 0u64;
    let mut outcome = Ok(());
    while output.len() < MAX_OUTPUT
        && let Some(line) = next_line(&mut reader, MAX_LINE_BYTES)?
    {
        number += 1;
        let is_cut = line.is_cut;
        let line = String::from_utf8_lossy(&line.bytes);
        if is_cut {
            skip_line(&mut reader)?;
            outcome = Err(format!("it has a line that is longer than {} MiB", MAX_LINE_BYTES >> 20));
        } else if matches!(line, Cow::Owned(_)) && !text.is_ascii() {
            outcome = Err("it is not UTF-8, so only ASCII text can be found in it".into());
        }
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
    fn matches_are_numbered_in_any_text() {
        assert_eq!(found(b"\xef\xbb\xbfkey\r\n\r\n\xe9 key"), "/a:1: key\n/a:3: \u{fffd} key\n");
    }

    #[test]
    fn a_file_in_which_a_match_could_be_missed_gives_the_cause() {
        let cause = |content: &[u8], text| search_file(content, text, "/a", &mut String::new()).unwrap_err();
        assert_eq!(cause(b"key\0", "key"), "it is binary");
        assert!(cause(b"caf\xe9", "café").contains("not UTF-8"));
        assert!(cause(&vec![b'x'; MAX_LINE_BYTES + 1], "key").contains("longer than 4 MiB"));
    }

    #[test]
    fn skipped_paths_are_named_up_to_a_limit_and_then_counted() {
        let mut skipped = Skipped::default();
        (0..MAX_NAMED + 2).for_each(|number| skipped.add("it is binary".into(), &format!("/{number}")));
        let notes = skipped.notes();
        assert!(notes.starts_with("[Not searched in full, because it is binary: /0, /1,"));
        assert!(notes.ends_with(", /19 and 2 more]\n"));
    }

    #[test]
    fn output_is_bounded() {
        let (side, shown) = ("€".repeat(900), "€".repeat(66));
        assert_eq!(found(format!("{side}key{side}").as_bytes()), format!("/a:1: …€{shown}key{shown}…\n"));
        assert!(found("key\n".repeat(100_000).as_bytes()).len() < MAX_OUTPUT + 100);
    }
}
