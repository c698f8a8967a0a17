//! Reading the memory and the exit status of a process that is not a child.

use std::os::fd::{AsRawFd, BorrowedFd};

/// Fills `buffer` from `address` in the memory of `thread`, or returns None.
///
/// Unlike `/proc/PID/mem`, this serves the owner of a user namespace even after a process has made itself non-dumpable.
pub(crate) fn read_memory(thread: u32, address: u64, buffer: &mut [u8]) -> Option<()> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: std::ptr::without_provenance_mut(address as usize), iov_len: buffer.len() };
    // SAFETY: The kernel writes only to `buffer`, and checks the other address itself.
    let count = unsafe { libc::process_vm_readv(thread as i32, &local, 1, &remote, 1, 0) };
    (count == buffer.len() as isize).then_some(())
}

/// The wait status of a process that has been reaped. Linux keeps it from 6.15 on.
pub(crate) fn wait_status(pidfd: BorrowedFd) -> Option<i32> {
    let wanted = u64::from(libc::PIDFD_INFO_EXIT);
    // SAFETY: The structure holds only integers.
    let mut info: libc::pidfd_info = unsafe { std::mem::zeroed() };
    info.mask = wanted;
    // SAFETY: The request reads and writes one structure of this type.
    let result = unsafe { libc::ioctl(pidfd.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info) };
    (result == 0 && info.mask & wanted != 0).then_some(info.exit_code)
}
