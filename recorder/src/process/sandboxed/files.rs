//! The files that a replayed command sees, and what becomes of its changes.

use std::collections::HashSet;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Serialize, Serializer};
use verbatim_format::UserError;
use verbatim_isolation::{FileChange, FileChangeKind, MachineView, Mount};

use super::{Sandbox, name_the_flag};
use crate::mcp::SessionSocket;
use crate::os;
use crate::process::contained::layout::TOOLS_SOCKET;

/// Where the session's socket is inside, unless the recording was contained.
const SESSION_SOCKET: &str = "/run/verbatim/session";
/// The process id of a sandbox's init, which is an ancestor of all its processes.
const INIT: &str = "1";

/// A path that a replayed command changed.
#[derive(Debug, Serialize)]
pub struct ChangedFile {
    /// Its real path.
    #[serde(serialize_with = "as_text")]
    pub path: PathBuf,
    /// What became of it.
    pub change: ChangeKind,
    /// Whether the change was made on the machine too.
    pub kept: bool,
}

/// What became of a path.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[expect(missing_docs, reason = "the names say it")]
pub enum ChangeKind {
    Created,
    Modified,
    Deleted,
}

fn as_text<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

/// The machine's files for one run. Every path here is real.
pub(super) struct Files {
    pub cwd: PathBuf,
    view: MachineView,
    writable: Vec<PathBuf>,
    home: PathBuf,
    /// Whether the command has to work in Verbatim's home, which then cannot be hidden as a whole.
    is_home_needed: bool,
    keys: Vec<PathBuf>,
}

impl Files {
    pub fn new(sandbox: &Sandbox) -> Result<Self> {
        let cwd = std::env::current_dir().context("cannot find the current folder")?;
        let real = |path: &Path| real_path(&cwd.join(path));
        let writable: Vec<_> = sandbox.writable.iter().map(|path| real(path)).collect();
        let home = real(sandbox.home.root());
        let keys = sandbox.home.key_files().iter().map(|path| real(path)).collect();

        let mut needed = vec![cwd.clone()];
        needed.extend(std::env::home_dir().map(|folder| real(&folder)));
        let is_home_needed = needed.iter().any(|folder| folder.starts_with(&home));
        needed.extend(writable.iter().filter_map(|path| path.ancestors().find(|it| it.is_dir())).map(PathBuf::from));
        let view = MachineView::new(&needed).context("cannot overlay the machine's files").map_err(name_the_flag)?;

        let files = Self { cwd, view, writable, home, is_home_needed, keys };
        for (path, given) in files.writable.iter().zip(&sandbox.writable) {
            let refusal = |why: &str| UserError::plain(format!("{} cannot be writable: {why}", given.display()));
            ensure!(!files.private().any(|it| path.starts_with(it)), refusal("it is Verbatim's home or key"));
            ensure!(files.view.is_overlaid(path), refusal("the sandbox cannot keep what is written there"));
        }
        Ok(files)
    }

    fn private(&self) -> impl Iterator<Item = &PathBuf> {
        self.keys.iter().chain([&self.home])
    }

    pub fn mounts(&self) -> Vec<Mount> {
        let mut mounts = self.view.mounts();
        // A `verbatim` that the command runs gets a new home, which is thrown away.
        if !self.is_home_needed && self.home.is_dir() {
            mounts.push(Mount::Memory { at: self.home.clone() });
        }
        mounts.extend(self.keys.iter().map(|key| Mount::Hidden { at: key.clone() }));
        mounts
    }

    /// Gives the socket's address inside, and the mounts that put it there. No other session can be reached.
    pub fn pass_in(&self, socket: &SessionSocket, is_contained: bool) -> Result<(&'static str, Vec<Mount>)> {
        let inside = if is_contained { TOOLS_SOCKET } else { SESSION_SOCKET };
        // An abstract socket belongs to the host's network, and so stays out of reach.
        let Ok(source) = Path::new(socket.address()).canonicalize() else { return Ok((inside, Vec::new())) };
        let mut mounts = vec![Mount::Bind { source, at: inside.into(), writable: false }];
        if !is_contained {
            // A server that is started with an empty environment looks here for the session of an ancestor.
            let sessions = self.view.scratch().join("sessions");
            verbatim_format::os::create_private_folder(&sessions)?;
            symlink(inside, sessions.join(INIT))?;
            mounts.push(Mount::Bind { source: sessions, at: os::socket_folder().canonicalize()?, writable: true });
        }
        Ok((inside, mounts))
    }

    /// Keeps the changes to writable paths, and throws the others away. The sandbox must be gone.
    pub fn finish(self) -> Result<Vec<ChangedFile>> {
        let changes = self.view.changes().context("cannot list the command's file changes")?;
        let wanted: Vec<_> = changes.iter().filter(|change| self.keeps(&change.path)).collect();
        let made = self.view.keep(&wanted).context("cannot keep the command's writes")?;
        let kept: HashSet<&Path> = made.iter().map(|change| change.path.as_path()).collect();
        // The folders on the way to a kept path are made with it.
        let on_the_way: HashSet<&Path> = made.iter().flat_map(|change| change.path.ancestors()).collect();
        let describe = |FileChange { path, kind, .. }: &FileChange| {
            let change = match kind {
                FileChangeKind::Created => ChangeKind::Created,
                FileChangeKind::Modified => ChangeKind::Modified,
                FileChangeKind::Deleted => ChangeKind::Deleted,
            };
            let is_made = change == ChangeKind::Created && on_the_way.contains(path.as_path());
            ChangedFile { kept: is_made || kept.contains(path.as_path()), path: path.clone(), change }
        };
        Ok(changes.iter().map(describe).collect())
    }

    fn keeps(&self, path: &Path) -> bool {
        // A link on the way to a home that does not exist yet would choose that home.
        let is_private = self.private().any(|private| path.starts_with(private) || private.starts_with(path));
        !is_private && self.writable.iter().any(|writable| path.starts_with(writable))
    }
}

/// Resolves the links in an absolute path, whose end need not exist.
fn real_path(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut real, part| {
        if part == Component::ParentDir {
            real.pop();
        } else {
            real.push(part);
        }
        real.canonicalize().unwrap_or(real)
    })
}
