//! Finds the variables that a command may load from a `.env` file.

use std::path::{Path, PathBuf};

/// The files that loaders read unasked.
const FILE_NAMES: [&str; 2] = [".env", ".env.local"];

/// The files from which the command that has these words may load variables, when it runs in `folder`.
///
/// Node's dotenv looks in that folder. python-dotenv takes the nearest file at or above the script that calls it.
pub(super) fn of_command(folder: &Path, words: &[String]) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut starts = vec![folder.to_owned()];
    let mut previous = "";
    for word in words {
        match (previous, word.split_once('=')) {
            ("--env-file", _) => files.push(folder.join(word)),
            (_, Some(("--env-file" | "--env-file-if-exists", file))) => files.push(folder.join(file)),
            ("-m", _) => starts.push(folder.join(word.replace('.', "/"))),
            // A script may also be named inside a shell's command.
            _ => starts.extend(word.split_whitespace().map(|part| folder.join(part)).filter(|path| path.is_file())),
        }
        previous = word.as_str();
    }
    for start in &starts {
        for name in FILE_NAMES {
            files.extend(start.ancestors().map(|above| above.join(name)).find(|file| file.is_file()));
        }
    }
    files.retain(|file| file.is_file());
    files
}

/// The first of `names` to which a file gives a value. One that cannot be read gives the command none either.
pub(super) fn first_set(file: &Path, names: &[&'static str]) -> Option<&'static str> {
    let bytes = std::fs::read(file).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    names.iter().copied().find(|name| text.trim_start_matches('\u{feff}').lines().any(|line| sets(line, name)))
}

fn sets(line: &str, name: &str) -> bool {
    let Some((left, value)) = line.split_once(['=', ':']) else { return false };
    let left = left.trim();
    let left = left.strip_prefix("export").unwrap_or(left).trim_start();
    left.trim_matches('\'') == name && !matches!(value.trim(), "" | "''" | "\"\"")
}

#[cfg(test)]
mod tests {
    use super::sets;

    #[test]
    fn a_line_sets_a_variable_only_if_it_gives_that_name_a_value() {
        for line in ["URL=http://a", "  export URL = 'http://a'", "URL: http://a", "'URL'=a"] {
            assert!(sets(line, "URL"), "{line}");
        }
        for line in ["# URL=http://a", "MY_URL=a", "URL_2=a", "A=URL=a", "URL=", "URL=\"\"", "URL"] {
            assert!(!sets(line, "URL"), "{line}");
        }
    }
}
