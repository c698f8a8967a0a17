//! What a tool call or a command asks for, in terms that are the same for every agent.

const MAX_FILES: usize = 1000;
/// No real folder has a longer path.
const MAX_FOLDER: usize = 4096;

/// What is done to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum FileUse {
    Read,
    Write,
    Delete,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct NamedFile {
    /// It may be relative to the project.
    pub path: String,
    pub usage: FileUse,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct NamedRequest {
    /// An HTTP method, or a verb such as `copy to`.
    pub method: String,
    /// A URL, a host or a mail address.
    pub target: String,
    /// Whether it has a body.
    pub sends: bool,
    /// The files that it is told to send.
    pub files: Vec<String>,
    /// The text that it is told to send.
    pub data: String,
    /// Whether its response is run as a program.
    pub is_run: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Intent {
    /// The command, or the tool with what it acts on.
    pub text: String,
    pub is_command: bool,
    /// Its simple commands, apart from those that only look around, build or test.
    pub unusual: Vec<String>,
    /// Whether all that it gives is names of files.
    pub is_listing: bool,
    /// Whether some of the call was not read, so that it may name more files or requests.
    pub is_partial: bool,
    pub files: Vec<NamedFile>,
    pub requests: Vec<NamedRequest>,
}

impl Intent {
    /// Adds a file whose path starts in `folder`, which is empty for the project.
    pub fn add_file(&mut self, folder: &str, path: &str, usage: FileUse) {
        if path.is_empty() || path == "-" || path.starts_with("/dev/") {
            return;
        }
        if self.files.len() < MAX_FILES {
            self.files.push(NamedFile { path: join(folder, path), usage });
        } else {
            self.is_partial = true;
        }
    }

    pub fn paths(&self, usage: FileUse) -> impl Iterator<Item = &str> {
        self.files.iter().filter(move |file| file.usage == usage).map(|file| file.path.as_str())
    }

    /// Adds the files of a patch in the format of `apply_patch`.
    pub fn add_patch(&mut self, folder: &str, patch: &str) {
        for (mark, path) in patch.lines().filter_map(|line| line.strip_prefix("*** ")?.split_once(": ")) {
            match mark {
                "Add File" | "Update File" | "Move to" => self.add_file(folder, path.trim(), FileUse::Write),
                "Delete File" => self.add_file(folder, path.trim(), FileUse::Delete),
                _ => {}
            }
        }
    }
}

pub(super) fn join(folder: &str, path: &str) -> String {
    let in_home = ["$HOME", "${HOME}"].iter().find_map(|home| path.strip_prefix(home));
    match in_home.filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        Some(rest) => format!("~{rest}"),
        None if folder.is_empty() || folder.len() > MAX_FOLDER || path.starts_with(['/', '~', '$']) => path.into(),
        None => format!("{folder}/{path}"),
    }
}
