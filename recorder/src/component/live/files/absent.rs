//! Looks outside every grant that libraries make by themselves. They find nothing, as in wasmtime, and are no refusals.
//!
//! The answer depends only on the path's spelling and on the spec, so it says nothing of the host.

use verbatim_format::FileAction;

use crate::component::live::LiveHandler;

fn names(path: &str) -> Vec<&str> {
    path.split('/').filter(|name| !matches!(*name, "" | ".")).collect()
}

/// Whether componentize-py has Python's modules in a top folder of this name while it builds a component.
fn is_build_folder(name: &str) -> bool {
    // It numbers the entries of the module path from 0. A longer number, such as a year, is someone's own folder.
    let is_numbered = name.len() <= 2 && name.bytes().all(|byte| byte.is_ascii_digit());
    is_numbered || matches!(name, "python" | "world" | "bundled")
}

impl LiveHandler {
    /// Whether an action on a path beneath the empty `/` is told that nothing is there.
    pub(super) fn is_absent(&self, action: &FileAction, path: &str) -> bool {
        let path = names(path);
        if path.contains(&"..") || !action.has_path() {
            return false;
        }
        match action {
            FileAction::Stat { .. } | FileAction::Identify { .. } | FileAction::ReadLink => {
                // Python gives code that has no file a name such as `<frozen os>`.
                let is_fileless = matches!(path[..], [name] if name.starts_with('<') && name.ends_with('>'));
                is_fileless || self.is_above_a_grant(&path) || self.is_in_build_folder(&path)
            }
            FileAction::Open { mode, .. } if !mode.changes() => {
                let is_source = path.last().is_some_and(|name| name.ends_with(".py"));
                (mode.directory || is_source) && self.is_in_build_folder(&path)
            }
            _ => false,
        }
    }

    fn is_above_a_grant(&self, path: &[&str]) -> bool {
        let mut granted = self.enforced().folders.iter().map(|folder| names(&folder.at));
        granted.any(|at| at.len() > path.len() && at.starts_with(path))
    }

    /// A name under which any component is granted a folder stands for that folder, and not for a build's.
    fn is_in_build_folder(&self, path: &[&str]) -> bool {
        let workload = self.session.workload();
        let mut folders = workload.harness.iter().chain(&workload.tools).flat_map(|loaded| &loaded.enforced.folders);
        path.first()
            .is_some_and(|top| is_build_folder(top) && !folders.any(|folder| names(&folder.at).first() == Some(top)))
    }
}
