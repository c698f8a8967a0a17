//! Keeps the folders of this machine out of the command line in a committed journal.

use std::path::Path;

use verbatim_recorder::process::file_name;

/// The words with each absolute path made relative to the current folder, or else cut to its last part.
pub(super) fn without_folders(words: &[String]) -> Vec<String> {
    let current = std::env::current_dir().unwrap_or_default();
    let home = std::env::home_dir().unwrap_or_default();
    words.iter().map(|word| without_folder(word, &current, &home)).collect()
}

fn without_folder(word: &str, current: &Path, home: &Path) -> String {
    let start = word.find("=/").filter(|_| !word.starts_with('/')).map_or(0, |sign| sign + 1);
    let (option, value) = word.split_at(start);
    let path = Path::new(value);
    // A prompt may begin with a slash too.
    if path.is_absolute() && path.parent().is_some_and(|folder| folder.parent().is_some() && folder.is_dir()) {
        return match path.strip_prefix(current) {
            Ok(inside) if current.parent().is_some() => format!("{option}./{}", inside.display()),
            _ if path == home => format!("{option}~"),
            _ => format!("{option}…/{}", file_name(value)),
        };
    }
    let folders = [(current, "."), (home, "~")].into_iter().filter(|(folder, _)| folder.parent().is_some());
    folders.fold(word.into(), |word: String, (folder, sign)| word.replace(&*folder.to_string_lossy(), sign))
}
