//! Decides where a component may make changes. The narrowest grant that holds the real path decides, whichever grant
//! the component went through.

use std::path::Path;

use verbatim_format::{Answer, Code, FileAction, FolderGrant, OpenMode};

use super::RelativePath;
use super::disk::{Node, is_followed};
use crate::component::live::{EffectResult, LiveHandler};

/// Whether a link at the end of the action's first path is followed.
pub(super) fn follows_link(action: &FileAction, path: &str) -> bool {
    match action {
        FileAction::Open { mode, .. } => mode.follow && !(mode.create && mode.exclusive),
        FileAction::SetTimes { .. } if path.ends_with('/') => true,
        _ => is_followed(action),
    }
}

impl LiveHandler {
    /// The component's grants that lie inside this one.
    pub(super) fn inner_grants(&self, grant: usize) -> impl Iterator<Item = &FolderGrant> {
        let folders = &self.enforced().folders;
        let outer = &folders[grant].root;
        folders.iter().filter(move |inner| inner.root != *outer && Path::new(&inner.root).starts_with(outer))
    }

    fn has_inner_grants(&self, node: Node) -> bool {
        self.inner_grants(node.grant).next().is_some()
    }

    /// Refuses a change unless it is in a writable folder. `given` is the path as the component sees it.
    pub(super) fn check_writable(&mut self, at: &RelativePath, action: &FileAction, given: &str) -> EffectResult<()> {
        let read_only = || Answer::denied(Code::ReadOnly, format!("{given} is in a folder that is granted read-only"));
        if !self.has_inner_grants(at.node) {
            return if self.enforced().folders[at.node.grant].writable { Ok(()) } else { Err(read_only().into()) };
        }
        let expected = self.files.disk.expected_path(at.node, at.path, follows_link(action, at.path));
        let spelled = self.files.disk.real_path(at.node).unwrap_or_default().join(at.path);
        if !self.is_writable(at.node.grant, expected.as_ref().unwrap_or(&spelled), action) {
            return Err(read_only().into());
        }
        expected.map(drop)
    }

    fn is_writable(&self, grant: usize, real: &Path, action: &FileAction) -> bool {
        use FileAction::{Link, MakeFolder, Remove, RemoveFolder, Rename, Symlink};
        let own = &self.enforced().folders[grant];
        // To add or remove a name changes the folder that holds it.
        let changes_a_name =
            matches!(action, MakeFolder | RemoveFolder | Remove | Rename { .. } | Link { .. } | Symlink);
        let changed = real.parent().filter(|_| changes_a_name).unwrap_or(real);
        let holders = self.inner_grants(grant).filter(|inner| changed.starts_with(&inner.root));
        match holders.max_by_key(|inner| (inner.root.len(), inner.writable)) {
            Some(narrowest) => narrowest.writable,
            None => own.writable && real.starts_with(&own.root),
        }
    }

    /// Opens a path. One that is opened for changes is the very file whose rights were checked.
    pub(super) fn open(&mut self, from: &RelativePath, mode: OpenMode, given: &str) -> EffectResult<Node> {
        if !mode.changes() {
            return self.files.disk.open(from.node, from.path, mode);
        }
        let action = FileAction::Open { opened: 0, mode };
        self.check_writable(from, &action, given)?;
        if !self.has_inner_grants(from.node) {
            return self.files.disk.open(from.node, from.path, mode);
        }
        let (folder, name) = self.files.disk.resolve(from.node, from.path, follows_link(&action, from.path))?;
        let mode = OpenMode { follow: false, ..mode };
        let action = FileAction::Open { opened: 0, mode };
        let checked = self.check_writable(&RelativePath { node: folder, path: &name }, &action, given);
        let opened = checked.and_then(|()| self.files.disk.open(folder, &name, mode));
        self.files.disk.close(folder);
        opened
    }
}
