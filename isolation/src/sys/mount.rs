//! `mount_setattr`, which rustix lacks.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use rustix::mount::MountAttrFlags;

use super::check;

/// Adds `attributes` to a mount, and to all mounts beneath it if `is_recursive`.
pub(crate) fn restrict(mount: impl AsFd, attributes: MountAttrFlags, is_recursive: bool) -> io::Result<()> {
    let change = libc::mount_attr { attr_set: attributes.bits().into(), attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = libc::AT_EMPTY_PATH | if is_recursive { libc::AT_RECURSIVE } else { 0 };
    let mount = mount.as_fd().as_raw_fd();
    // SAFETY: the kernel only reads the empty path and `change`, whose size is given.
    check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, mount, c"".as_ptr(), flags, &raw const change, size_of_val(&change))
    })
    .map(drop)
}
