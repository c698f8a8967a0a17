//! Installing a seccomp filter, and answering the calls that it holds.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::{c_ulong, seccomp_notif, seccomp_notif_resp, sock_filter, sock_fprog};

const SYNC_WAKE_UP: c_ulong = 1;

/// Installs `program` on the calling thread and returns its listener, which is closed on exec.
pub(crate) fn install(program: &[sock_filter], flags: c_ulong) -> io::Result<OwnedFd> {
    let len = program.len().try_into().map_err(io::Error::other)?;
    let program = sock_fprog { len, filter: program.as_ptr().cast_mut() };
    let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // SAFETY: The kernel only reads the program, which outlives the call.
    let listener =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) };
    if listener < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: The kernel has just made this descriptor, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) })
}

/// Asks the kernel to run the listener on the processor that a held call has just left. Linux before 6.6 refuses.
pub(crate) fn wake_on_callers_processor(listener: BorrowedFd) -> io::Result<()> {
    // SAFETY: The request takes its flags by value.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) })
}

/// Takes the next held call. Fails with `ENOENT` if its caller was interrupted meanwhile.
pub(crate) fn receive(listener: BorrowedFd) -> io::Result<seccomp_notif> {
    // SAFETY: The structure holds only integers, and the kernel wants them zero.
    let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: The request writes one structure of this type.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) })?;
    Ok(call)
}

/// Succeeds if the call is still held, and so proves that what was read under its pid was the caller's.
pub(crate) fn check_held(listener: BorrowedFd, id: u64) -> io::Result<()> {
    loop {
        // SAFETY: The request reads one integer.
        match checked(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

/// Lets a held call go on. Success proves that the caller waited until now, so its pid has not been reused.
pub(crate) fn resume(listener: BorrowedFd, id: u64) -> io::Result<()> {
    answer(listener, seccomp_notif_resp { id, val: 0, error: 0, flags: libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 })
}

/// Makes a held call fail with `errno`.
pub(crate) fn refuse(listener: BorrowedFd, id: u64, errno: i32) -> io::Result<()> {
    answer(listener, seccomp_notif_resp { id, val: 0, error: -errno, flags: 0 })
}

fn answer(listener: BorrowedFd, response: seccomp_notif_resp) -> io::Result<()> {
    loop {
        // SAFETY: The request reads one structure of this type.
        let sent = unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const response) };
        match checked(sent) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

fn checked(result: i32) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
