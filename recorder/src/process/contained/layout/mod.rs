//! Turns a process's grants into what its sandbox holds: mounts, a home and an environment.

mod environment;
mod folders;
mod git;
mod home;
mod program;
mod restrictions;
mod system;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use verbatim_format::Grants;
use verbatim_isolation::Mount;

use self::folders::View;
pub use self::restrictions::{Restrictions, SpecialPaths};
use crate::spec::process_home;

/// Where the running binary is inside. Its folder is on `PATH`.
pub(crate) const OWN_PROGRAM: &str = "/run/verbatim/bin/verbatim";
/// The socket through which a contained process reaches the tools of its spec.
pub const TOOLS_SOCKET: &str = "/run/verbatim/tools";

/// The user id that root has inside, since user 0 could not nest a sandbox of its own.
pub const UID_FOR_ROOT: u32 = 1000;

/// The files and environment of one sandbox.
pub struct Layout {
    /// Each comes after the mount that holds it.
    pub mounts: Vec<Mount>,
    /// The whole environment.
    pub environment: BTreeMap<String, String>,
    /// What is hidden or read-only inside the granted folders.
    pub restrictions: Restrictions,
}

impl Layout {
    /// Scans the granted folders for what must be hidden or stay read-only, and prepares a kept home.
    pub fn new(
        grants: &Grants,
        home_files: &BTreeMap<String, String>,
        special: &SpecialPaths,
        for_network: Vec<Mount>,
    ) -> Result<Self> {
        let process = grants.process.as_ref().context("these are the grants of a component")?;
        let views = views(grants);
        let restrictions = Restrictions::find(&grants.folders, special)?;
        let folder_mounts = folders::mounts(&views, &restrictions);
        let home = process_home(&grants.folders);

        let mut mounts = system::mounts(&home)?;
        mounts.extend(for_network);
        mounts.extend(home::mounts(&home, process.kept_home.as_deref().map(Path::new), home_files, &views)?);
        // A folder that is granted at /tmp takes the place of the sandbox's own.
        mounts.retain(|mount| !views.iter().any(|view| place(mount).starts_with(&view.at)));
        mounts.extend(folder_mounts);
        mounts.sort_by(|left, right| place(left).cmp(place(right)));
        Ok(Self { mounts, environment: environment::of(grants, &home), restrictions })
    }
}

/// Gives the command as it can be started inside, or says why its program is out of reach.
pub fn resolve_command(grants: &Grants, command: &[OsString]) -> Result<Vec<OsString>> {
    let cwd = grants.process.as_ref().map_or("/", |process| &process.cwd);
    let search_path = environment::of(grants, &process_home(&grants.folders)).remove("PATH").unwrap_or_default();
    program::resolve(command, &search_path, Path::new(cwd), &views(grants))
}

/// Every folder of the host that is inside. A grant comes after a system folder, and so replaces one at the same place.
fn views(grants: &Grants) -> Vec<View> {
    let granted = grants.folders.iter().map(View::of_grant);
    system::folders().map(View::read_only).chain(granted).collect()
}

/// Whether a sandbox with these mounts keeps a process from a path, or from changing it.
pub fn is_kept_from(mounts: &[Mount], path: &Path, is_change: bool) -> bool {
    let leads_to_mount = || mounts.iter().any(|mount| place(mount).starts_with(path));
    let misses_host_file = || !is_change && !leads_to_mount() && path.symlink_metadata().is_ok();
    match mounts.iter().rfind(|mount| path.starts_with(place(mount))) {
        Some(Mount::Hidden { .. }) => true,
        Some(Mount::Overlay { .. } | Mount::Proc | Mount::Dev) => false,
        // The private home has the path of the user's own, so reading `~/.ssh` is an attempt on that.
        Some(Mount::Memory { .. }) => misses_host_file(),
        Some(Mount::Bind { source, at, .. }) if source != at && home::of_user().as_ref() == Some(at) => {
            misses_host_file()
        }
        Some(Mount::Bind { writable, .. }) => is_change && !writable,
        Some(Mount::File { .. } | Mount::OptionalFile { .. } | Mount::Link { .. }) => is_change,
        None if is_change => true,
        // Every program looks for optional files there, which the host does not have either.
        None if path.starts_with("/etc") || path.starts_with("/run/verbatim") => misses_host_file(),
        None => !leads_to_mount(),
    }
}

/// Where a mount is inside.
pub fn place(mount: &Mount) -> &Path {
    match mount {
        Mount::Bind { at, .. }
        | Mount::OptionalFile { at }
        | Mount::Overlay { at, .. }
        | Mount::Memory { at }
        | Mount::File { at, .. }
        | Mount::Link { at, .. }
        | Mount::Hidden { at } => at,
        Mount::Proc => Path::new("/proc"),
        Mount::Dev => Path::new("/dev"),
    }
}

/// Joins without the trailing slash that an empty `rest` would leave.
fn join(base: &Path, rest: &Path) -> PathBuf {
    base.components().chain(rest.components()).collect()
}
