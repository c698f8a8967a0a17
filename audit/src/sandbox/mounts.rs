//! Judges what a sandbox's mounts let a process reach on the host.

use verbatim_format::{FolderGrant, SandboxReport};

use super::mountinfo::{Mount, MountTable, is_resolved, join, with_folders_above};
use super::privileges::is_pseudo_terminal;
use crate::case::StepAudit;
use crate::files::folder_for;
use crate::hosts::beneath;
use crate::report::GrantKind;
use crate::report_builder::describe_folder;

/// What every sandbox may read, with the folders `/etc/java-*`.
const SYSTEM: [&str; 10] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/terminfo",
];
/// What every sandbox may read and write. In a session of its own, `/dev/tty` is the process's own terminal.
const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
/// The file systems that begin with nothing of the host's in them.
const OWN_FILE_SYSTEMS: [&str; 3] = ["tmpfs", "proc", "devpts"];

pub(super) struct Mounts<'a> {
    pub inside: MountTable,
    pub host: MountTable,
    pub report: &'a SandboxReport,
    /// The real path of Verbatim's own binary.
    pub recorder: &'a str,
    pub is_user_zero: bool,
}

impl Mounts<'_> {
    pub fn judge(&self, case: &mut StepAudit) {
        let tops: Vec<_> = self.inside.mounts.iter().filter(|mount| self.inside.parent(mount).is_none()).collect();
        if !matches!(tops[..], [top] if top.at == "/") {
            case.doubt("its mounts do not form one tree from `/`");
        }
        for path in self.report.hidden.iter().chain(&self.report.protected).filter(|path| !is_resolved(path)) {
            case.doubt(&format!("{path} is hidden or protected, and is not a real path"));
        }
        for mount in self.inside.reachable() {
            if mount.receives_mounts {
                case.doubt(&format!("later mounts can appear beneath {}", mount.at));
            }
            if self.host.has_device(&mount.device) {
                self.judge_host_mount(case, mount);
            } else {
                self.judge_own_mount(case, mount);
            }
        }
        self.list_exceptions(case);
    }

    fn judge_own_mount(&self, case: &mut StepAudit, mount: &Mount) {
        let Mount { at, file_system, .. } = mount;
        if !OWN_FILE_SYSTEMS.contains(&file_system.as_str()) {
            return case.doubt(&format!("the host's mounts do not say what is behind {at} ({file_system})"));
        }
        // The machine's root needs no capability to change these, and one of them names a program for the kernel to run.
        let shows_settings = file_system == "proc" && self.shows(mount, &mount.root, "/sys");
        if shows_settings && mount.is_writable && self.is_machine_root() {
            case.violate(&format!("it runs as the machine's root, and can change the kernel's settings in {at}"));
        }
        if mount.is_writable {
            case.builder.report.given.private.insert(at.clone());
        }
    }

    /// The host's user 0 may itself be in a user namespace, as in a rootless container. The kernel then names another
    /// owner for the tmpfs that this user made as the sandbox's root.
    fn is_machine_root(&self) -> bool {
        let is_own_root = |mount: &&Mount| mount.at == "/" && !self.host.has_device(&mount.device);
        self.is_user_zero && !self.inside.mounts.iter().filter(is_own_root).any(|mount| mount.has_other_owner)
    }

    fn judge_host_mount(&self, case: &mut StepAudit, mount: &Mount) {
        let paths = self.host.paths_of(mount);
        let Some(first) = paths.first().filter(|_| is_resolved(&mount.root)) else {
            return case.doubt(&format!("no path of the host leads to what is mounted at {}", mount.at));
        };
        // The host may show one folder at several paths. A grant of any of them covers it.
        if !paths.iter().any(|path| self.is_allowed(case, mount, path)) {
            let folders = &case.grants.folders;
            let reason = match folder_for(folders, first, mount.is_writable) {
                Err(_) if is_system(first) && mount.is_writable => "the system's files must be read-only".into(),
                other => other.err().unwrap_or_default(),
            };
            let mode = if mount.is_writable { "writable" } else { "read-only" };
            case.violate(&format!("the host's {first} is mounted {mode} at {}: {reason}", mount.at));
        } else if mount.file_system == "proc" {
            case.doubt(&format!("the host's processes are mounted at {}, and lead to other files", mount.at));
        }
        for path in &paths {
            self.judge_exceptions(case, mount, path);
            self.judge_hide_patterns(case, mount, path);
        }
    }

    /// Notes what allows the mount, if anything does.
    fn is_allowed(&self, case: &mut StepAudit, mount: &Mount, path: &str) -> bool {
        let folders = &case.grants.folders;
        if let Ok(narrowest) = folder_for(folders, path, mount.is_writable) {
            let is_this = |folder: &FolderGrant| {
                folder.root == path && folder.at == mount.at && (folder.writable || !mount.is_writable)
            };
            case.allow(GrantKind::Folder, folders.iter().position(is_this).unwrap_or(narrowest));
            self.judge_read_only_folders(case, mount, path);
        } else if is_in_kept_home(case, path) {
            case.allow(GrantKind::Home, 0);
        } else if DEVICES.contains(&path) || (mount.at == "/dev/console" && is_pseudo_terminal(path)) {
            case.builder.report.given.devices.insert(path.into());
        } else if !mount.is_writable && (is_system(path) || path == self.recorder) {
            case.builder.report.given.read_only.insert(path.into());
        } else {
            return false;
        }
        true
    }

    /// Whether a mount of `source` shows any of `path`. That is so if it lies in `path`, or holds it uncovered.
    fn shows(&self, mount: &Mount, source: &str, path: &str) -> bool {
        beneath(path, source).is_some() || self.holds_uncovered(mount, source, path)
    }

    fn holds_uncovered(&self, mount: &Mount, source: &str, path: &str) -> bool {
        beneath(source, path).is_some_and(|rest| self.inside.leads_to(&join(&mount.at, rest), mount))
    }

    /// A read-only grant inside a writable one needs a mount of its own.
    fn judge_read_only_folders(&self, case: &mut StepAudit, mount: &Mount, source: &str) {
        let folders = &case.grants.folders;
        for folder in folders.iter().filter(|folder| mount.is_writable && !folder.writable) {
            if self.holds_uncovered(mount, source, &folder.root) && folder_for(folders, &folder.root, true).is_err() {
                case.violate(&format!("{} can be changed through {}", describe_folder(folder), mount.at));
            }
        }
    }

    fn judge_exceptions(&self, case: &mut StepAudit, mount: &Mount, source: &str) {
        for path in self.report.hidden.iter().filter(|path| self.shows(mount, source, path)) {
            case.violate(&format!("{path} must be hidden, and can be read through {}", mount.at));
        }
        for path in self.report.protected.iter().filter(|path| mount.is_writable && self.shows(mount, source, path)) {
            case.violate(&format!("{path} must stay read-only, and can be changed through {}", mount.at));
        }
    }

    /// The report lists only what matched the session's own patterns, so it says nothing of any others.
    fn judge_hide_patterns(&self, case: &mut StepAudit, mount: &Mount, source: &str) {
        let folders = &case.grants.folders;
        for wanted in folders.iter().filter(|folder| !folder.hide.is_empty()) {
            let is_met = |had: &FolderGrant| had.root == wanted.root && hides_as_much(&had.hide, &wanted.hide);
            if self.shows(mount, source, &wanted.root) && !case.declared.folders.iter().any(is_met) {
                let patterns = wanted.hide.join(" ");
                case.doubt(&format!("the spec hides {patterns} in {}, and the session did not", wanted.root));
            }
        }
    }

    fn list_exceptions(&self, case: &mut StepAudit) {
        let given = &mut case.builder.report.given;
        given.hidden.extend(self.report.hidden.iter().cloned());
        given.protected.extend(self.report.protected.iter().cloned());
    }
}

fn is_system(path: &str) -> bool {
    with_folders_above(path).any(|folder| SYSTEM.contains(&folder)) || path.starts_with("/etc/java-")
}

/// A spec says only that the home is kept. The host chooses its folder, which differs from spec to spec.
fn is_in_kept_home(case: &StepAudit, path: &str) -> bool {
    let [granted, declared] = [case.grants, case.declared].map(|grants| grants.process.as_ref()?.kept_home.as_ref());
    granted.and(declared).is_some_and(|home| is_resolved(home) && beneath(home, path).is_some())
}

/// A pattern that starts with `!` takes back what earlier ones hide, so a list with one is compared as a whole.
fn hides_as_much(had: &[String], wanted: &[String]) -> bool {
    let is_exception = |pattern: &String| pattern.starts_with('!');
    had == wanted
        || (!had.iter().any(is_exception)
            && wanted.iter().all(|pattern| is_exception(pattern) || had.contains(pattern)))
}
