//! Notes who runs a session, where, and under which labels.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::OnceLock;

use super::git;
use crate::vocabulary::{ContextKind, Origin};
use crate::write::{WriteError, Writer};

const MAX_LABEL: usize = 1024;

/// Like the user and the folder, this belongs to the whole process.
static INVOCATION: OnceLock<Invocation> = OnceLock::new();

/// How this process was started.
pub struct Invocation {
    /// Its command line, which must hold no secret.
    pub command: String,
    /// The labels for its sessions.
    pub labels: Vec<Label>,
}

impl Invocation {
    /// Puts this in the context of every session that the process begins from now on. Only the first call counts.
    pub fn apply(self) {
        INVOCATION.get_or_init(|| self);
    }
}

/// A valid `KEY=VALUE`.
#[derive(Clone, Debug)]
pub struct Label(String);

impl Label {
    /// The most labels that a session is given.
    pub const MAX_COUNT: usize = 64;

    /// The part before the equals sign.
    pub fn key(&self) -> &str {
        self.0.split('=').next().unwrap_or_default()
    }

    /// The label with what `mask` makes of its value.
    pub fn masked(&self, mask: impl FnOnce(&str) -> String) -> Self {
        let (key, value) = self.0.split_once('=').unwrap_or_default();
        Self(format!("{key}={}", mask(value)))
    }
}

impl FromStr for Label {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_key = |key: &str| !key.is_empty() && key.chars().all(|it| it.is_alphanumeric() || "._-/".contains(it));
        match text.split_once('=') {
            _ if text.len() > MAX_LABEL => Err(format!("a label has at most {MAX_LABEL} bytes")),
            Some((key, _)) if is_key(key) => Ok(Self(text.into())),
            _ => Err("write KEY=VALUE, with a key of letters, digits and the signs . _ - /".into()),
        }
    }
}

/// Writes the context of a session that has just begun.
pub(super) fn write(writer: &Writer, folder: Option<PathBuf>) -> Result<(), WriteError> {
    let start = writer.start();
    let mut items = Vec::new();
    // An imported session ran somewhere else, for all that is known.
    if start.origin != Origin::Imported {
        let folder = folder.or_else(|| std::env::current_dir().ok());
        // These would name the developer in a file that is committed. A folder's path often holds their name too.
        if !start.is_for_test_suite() {
            items.push((ContextKind::User, whoami::username().ok()));
            items.push((ContextKind::Machine, whoami::hostname().ok()));
            items.push((ContextKind::Folder, folder.as_ref().map(|folder| folder.to_string_lossy().into())));
        }
        items.push((ContextKind::Commit, folder.and_then(|folder| git::commit_in(&folder))));
    }
    if let Some(Invocation { command, labels }) = INVOCATION.get() {
        items.push((ContextKind::Command, (start.origin == Origin::Confined).then(|| command.clone())));
        items.extend(labels.iter().map(|label| (ContextKind::Label, Some(label.0.clone()))));
    }
    items.into_iter().try_for_each(|(kind, value)| value.map_or(Ok(()), |value| writer.context(kind, &value)))
}
