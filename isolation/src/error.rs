//! Why there is no sandbox, and what on this machine stands in the way.

use std::path::Path;
use std::{fs, io};

use crate::mountinfo::{self, MountEntry};
use crate::protocol::{Failure, Stage};

/// Why nothing was run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// This machine does not allow a sandbox.
    #[error("{cause}")]
    Unavailable {
        /// What the evidence points to.
        obstacle: Obstacle,
        /// What failed, with the system's error.
        cause: String,
    },
    /// The command was not found or could not be run.
    #[error(transparent)]
    NotStarted(io::Error),
    /// Something that the plan asks for could not be done.
    #[error("{0}")]
    Setup(String),
}

/// What keeps a machine from allowing a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// AppArmor restricts user namespaces to programs with a profile.
    AppArmor,
    /// A container's seccomp filter or masked `/proc` forbids it.
    Container,
    /// Namespaces are turned off in the kernel or by its settings.
    Disabled,
    /// The kernel lacks a system call. Linux 5.12 has them all.
    OldKernel,
    /// Another program already holds the one seccomp listener that a process can have.
    ListenerTaken,
    /// There is no evidence for any of these.
    Unknown,
}

impl From<Failure> for Error {
    fn from(Failure { stage, errno, cause }: Failure) -> Self {
        let is_exhausted = matches!(errno, Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::EAGAIN));
        match stage {
            Stage::Command => {
                Self::NotStarted(errno.map_or_else(|| io::Error::other(cause), io::Error::from_raw_os_error))
            }
            Stage::Plan => Self::Setup(cause),
            _ if is_exhausted => Self::Setup(cause),
            _ => Self::Unavailable { obstacle: Evidence::gather().obstacle(stage, errno), cause },
        }
    }
}

/// What the machine says of itself.
#[derive(Clone, Copy, Default)]
struct Evidence {
    apparmor_restricts: bool,
    /// This process has a seccomp filter, or parts of its `/proc` are covered.
    is_confined: bool,
    /// A kind of namespace is limited to none.
    limit_is_zero: bool,
    /// Debian's switch for unprivileged user namespaces is off, and applies to this user.
    switch_is_off: bool,
}

impl Evidence {
    fn gather() -> Self {
        let read = |path: &str| fs::read_to_string(format!("/proc/{path}")).unwrap_or_default();
        let is_filtered = read("self/status").lines().any(|line| line.split_whitespace().eq(["Seccomp:", "2"]));
        let kinds = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"];
        Self {
            apparmor_restricts: read("sys/kernel/apparmor_restrict_unprivileged_userns").trim() == "1",
            is_confined: is_filtered || covers_proc(&read("self/mountinfo")),
            limit_is_zero: kinds.iter().any(|kind| read(&format!("sys/user/max_{kind}_namespaces")).trim() == "0"),
            switch_is_off: read("sys/kernel/unprivileged_userns_clone").trim() == "0"
                && !rustix::process::geteuid().is_root(),
        }
    }

    fn obstacle(self, stage: Stage, errno: Option<i32>) -> Obstacle {
        match (stage, errno.unwrap_or(0)) {
            (Stage::Filter, libc::EBUSY) => Obstacle::ListenerTaken,
            (Stage::Filter, libc::EINVAL) => Obstacle::OldKernel,
            // The kernel was built without a kind of namespace.
            (Stage::Namespaces, libc::EINVAL) => Obstacle::Disabled,
            (Stage::Namespaces, libc::ENOSPC) if self.limit_is_zero => Obstacle::Disabled,
            (Stage::Namespaces, libc::EPERM) if self.switch_is_off => Obstacle::Disabled,
            // A container sees its host's AppArmor setting too, but its own restrictions come first.
            (_, libc::EPERM | libc::EACCES | libc::ENOSYS) if self.is_confined => Obstacle::Container,
            (_, libc::EPERM | libc::EACCES) if self.apparmor_restricts => Obstacle::AppArmor,
            (_, libc::ENOSYS) => Obstacle::OldKernel,
            _ => Obstacle::Unknown,
        }
    }
}

/// Whether a mount covers a part of `/proc`, other than the empty folders that are there for that purpose.
fn covers_proc(table: &str) -> bool {
    let ordinary = ["/proc", "/proc/sys/fs/binfmt_misc", "/proc/fs/nfsd"].map(Path::new);
    let is_cover = |mount: &MountEntry| mount.point.starts_with("/proc") && !ordinary.contains(&&*mount.point);
    mountinfo::parse(table.as_bytes()).iter().any(is_cover)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_obstacle_is_named_only_on_evidence() {
        let none = Evidence::default();
        let ubuntu = Evidence { apparmor_restricts: true, ..none };
        let cases = [
            (ubuntu, Stage::Walls, libc::EPERM, Obstacle::AppArmor),
            (ubuntu, Stage::Walls, libc::EIO, Obstacle::Unknown),
            (Evidence { is_confined: true, ..ubuntu }, Stage::Namespaces, libc::EPERM, Obstacle::Container),
            (Evidence { is_confined: true, ..none }, Stage::Filter, libc::EBUSY, Obstacle::ListenerTaken),
            (Evidence { limit_is_zero: true, ..ubuntu }, Stage::Namespaces, libc::ENOSPC, Obstacle::Disabled),
            (Evidence { switch_is_off: true, ..none }, Stage::Namespaces, libc::EPERM, Obstacle::Disabled),
            (none, Stage::Walls, libc::ENOSYS, Obstacle::OldKernel),
            (none, Stage::Namespaces, libc::EPERM, Obstacle::Unknown),
            (none, Stage::Namespaces, libc::ENOSPC, Obstacle::Unknown),
        ];
        for (evidence, stage, errno, expected) in cases {
            assert_eq!(evidence.obstacle(stage, Some(errno)), expected, "{stage:?} {errno}");
        }
    }

    #[test]
    fn an_ordinary_mount_in_proc_is_no_sign_of_a_container() {
        assert!(!covers_proc("1 0 0:1 / /proc rw - proc proc rw\n2 1 0:2 / /proc/sys/fs/binfmt_misc rw - autofs x rw"));
        assert!(covers_proc("2 1 0:2 /null /proc/kcore rw - tmpfs tmpfs rw"));
    }
}
