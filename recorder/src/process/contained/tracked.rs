//! Keeps git from taking a hidden file for an emptied one, which the process would then commit.
//!
//! Git is told to pass over such files for as long as the session lasts. It runs in a sandbox like the process's, since
//! an earlier session may have written the repository's configuration.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use verbatim_format::UserError;
use verbatim_isolation::{Change, Mount, Plan, Stdio, Watched};

/// How `git ls-files -t` marks a tracked file that git does not pass over.
const ORDINARY: &[u8] = b"H ";

/// The tracked files that git passes over until this is dropped.
pub(super) struct PassedOverFiles {
    plan: Plan,
    /// The files' names, by the folder that they are relative to.
    files: Vec<(PathBuf, Vec<OsString>)>,
}

impl PassedOverFiles {
    /// Marks each tracked file that the plan hides in a writable folder.
    pub fn mark(plan: &Plan) -> Result<Self> {
        let plan = Plan { listeners: Vec::new(), watched: Watched::default(), ..plan.clone() };
        let mut marked = Self { plan, files: Vec::new() };
        for mount in &marked.plan.mounts {
            let Mount::Bind { source, at: folder, writable: true } = mount else { continue };
            let hidden = hidden_in(&marked.plan, folder);
            if hidden.is_empty() || !source.join(".git").exists() {
                continue;
            }
            // Without git, or with a repository that it cannot read, the process commits nothing either.
            let listing = git(&marked.plan, folder, &["ls-files", "-t", "-z"], &hidden).unwrap_or_default();
            let tracked = listing.split(|byte| *byte == 0).filter_map(|line| line.strip_prefix(ORDINARY));
            let tracked: Vec<_> = tracked.map(|name| OsString::from_vec(name.into())).collect();
            if !tracked.is_empty() {
                git(&marked.plan, folder, &["update-index", "--skip-worktree"], &tracked).with_context(|| {
                    let cause = format!(
                        "git tracks the hidden file {}, and cannot be told to pass over it",
                        tracked[0].display()
                    );
                    UserError::new(cause, "try again when no other git command is running")
                })?;
                marked.files.push((folder.clone(), tracked));
            }
        }
        Ok(marked)
    }
}

impl Drop for PassedOverFiles {
    fn drop(&mut self) {
        for (folder, names) in &self.files {
            // One at a time, since git fails for all if the process has removed one from the index.
            for name in names.chunks(1) {
                git(&self.plan, folder, &["update-index", "--no-skip-worktree"], name);
            }
        }
    }
}

fn hidden_in(plan: &Plan, folder: &Path) -> Vec<OsString> {
    let name = |mount: &Mount| match mount {
        Mount::Hidden { at } => Some(at.strip_prefix(folder).ok()?.into()),
        _ => None,
    };
    plan.mounts.iter().filter_map(name).collect()
}

/// Gives what git printed, or None if it failed.
fn git(plan: &Plan, folder: &Path, arguments: &[&str], names: &[OsString]) -> Option<Vec<u8>> {
    let options = ["git", "--literal-pathspecs", "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"];
    let words = options.iter().chain(arguments).chain(&["--"]).map(OsString::from);
    let plan = Plan { command: words.chain(names.iter().cloned()).collect(), cwd: folder.into(), ..plan.clone() };
    let null = || File::options().read(true).write(true).open("/dev/null").ok();
    let (mut printed, output) = std::io::pipe().ok()?;
    let stdio = Stdio { input: null()?.into(), output: output.into(), error: null()?.into(), terminal: None };
    let mut running = verbatim_isolation::prepare(&plan, stdio).ok()?.start(drop).ok()?;
    let mut bytes = Vec::new();
    printed.read_to_end(&mut bytes).ok()?;
    matches!(running.wait(), Ok(Change::Exited(0))).then_some(bytes)
}
