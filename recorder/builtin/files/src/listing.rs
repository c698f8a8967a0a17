//! The entries of a folder as text.

use std::borrow::Cow;

use crate::bindings::wasi::filesystem::types::DescriptorType;
use crate::text::MAX_OUTPUT;

const NOT_UTF8: &str = "[In a name, \u{fffd} stands for bytes that are not UTF-8. Such an entry cannot be opened.]\n";

/// The entries from number `first` on, which counts from 1.
pub fn show(entries: &[(String, DescriptorType)], first: usize) -> Result<String, String> {
    if entries.is_empty() {
        return Ok("[The folder is empty.]".into());
    }
    if first > entries.len() {
        return Err(format!("offset {first} is past its last entry, {}", entries.len()));
    }
    let mut output = String::new();
    let mut cut = String::new();
    for (passed, (name, kind)) in entries.iter().enumerate().skip(first - 1) {
        if output.len() + name.len() > MAX_OUTPUT {
            cut = format!("[Cut after {passed} of {} entries. List on with offset {}.]", entries.len(), passed + 1);
            break;
        }
        output.push_str(&on_one_line(name));
        output.push_str(match kind {
            DescriptorType::Directory => "/\n",
            DescriptorType::SymbolicLink => "@\n",
            _ => "\n",
        });
    }
    if output.contains(char::REPLACEMENT_CHARACTER) {
        output.push_str(NOT_UTF8);
    }
    Ok(output + &cut)
}

/// Quotes a name that holds a line break, which would otherwise read as two names.
pub fn on_one_line(name: &str) -> Cow<'_, str> {
    if name.contains(['\n', '\r']) { format!("{name:?}").into() } else { name.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(names: impl IntoIterator<Item = impl Into<String>>) -> Vec<(String, DescriptorType)> {
        names.into_iter().map(|name| (name.into(), DescriptorType::RegularFile)).collect()
    }

    #[test]
    fn odd_names_are_each_listed_and_explained() {
        let listed = show(&files(["a\nb", "men\u{fffd}", "men\u{fffd}"]), 1).unwrap();
        assert_eq!(listed, format!("\"a\\nb\"\nmen\u{fffd}\nmen\u{fffd}\n{NOT_UTF8}"));
    }

    #[test]
    fn a_long_list_can_be_read_to_its_end() {
        let entries = files((1..=1000).map(|number| format!("{number:099}")));
        assert!(
            show(&entries, 1).unwrap().ends_with("0655\n[Cut after 655 of 1000 entries. List on with offset 656.]")
        );
        assert_eq!(show(&entries, 656).unwrap().lines().count(), 345);
        assert_eq!(show(&entries, 1001).unwrap_err(), "offset 1001 is past its last entry, 1000");
    }
}
