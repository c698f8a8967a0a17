//! Has a held system call made again with another first argument, which seccomp alone cannot do.

use std::io;
use std::os::fd::BorrowedFd;

use libc::{c_uint, user_regs_struct};

use super::{check, seccomp};

/// The kernel's own error for a call that is to be made again. No program sees it.
const ERESTARTNOINTR: i32 = 513;

/// Restarts a held call without `flags` in its first argument, so that it meets the filter again.
///
/// This traces the caller for a moment, and so fails if a debugger already does.
pub(crate) fn restart_without(listener: BorrowedFd, held: &libc::seccomp_notif, flags: u64) -> io::Result<()> {
    let thread = held.pid as i32;
    seccomp::check_held(listener, held.id)?;
    request(libc::PTRACE_SEIZE as _, thread, 0)?;
    let is_caller = seccomp::check_held(listener, held.id).is_ok();
    request(libc::PTRACE_INTERRUPT as _, thread, 0)?;
    // Before Linux 5.19 the interruption has already ended the wait, and the call restarts of itself.
    _ = seccomp::refuse(listener, held.id, ERESTARTNOINTR);
    let mut status = 0;
    // SAFETY: the call writes one integer.
    while let Err(error) = check(unsafe { libc::waitpid(thread, &mut status, libc::__WALL) }) {
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    if !libc::WIFSTOPPED(status) {
        return Ok(());
    }
    let changed = if is_caller { replace_argument(thread, held.data.args[0], flags) } else { Ok(()) };
    // A stop with no event is the delivery of a signal, which must be passed on.
    let signal = if status >> 16 == 0 { libc::WSTOPSIG(status) } else { 0 };
    if request(libc::PTRACE_DETACH as _, thread, signal as usize).is_err() {
        // The thread was killed meanwhile, and its parent hears of that only after its tracer has.
        // SAFETY: the call writes one integer.
        unsafe { libc::waitpid(thread, &mut status, libc::__WALL) };
    }
    changed
}

fn request(request: c_uint, thread: i32, data: usize) -> io::Result<()> {
    // SAFETY: the requests made here take `data` by value, and touch no memory.
    check(unsafe { libc::syscall(libc::SYS_ptrace, request as usize, thread, 0usize, data) }).map(drop)
}

/// Clears `flags` in the stopped thread's first argument, if that still has the value `expected`.
fn replace_argument(thread: i32, expected: u64, flags: u64) -> io::Result<()> {
    let transfer = |request: c_uint, registers: &mut user_regs_struct| {
        let mut vector = libc::iovec { iov_len: size_of_val(registers), iov_base: (&raw mut *registers).cast() };
        let set = libc::NT_PRSTATUS as usize;
        // SAFETY: the kernel reads or writes only the vector and the registers, whose size is given.
        check(unsafe { libc::syscall(libc::SYS_ptrace, request as usize, thread, set, &raw mut vector) }).map(drop)
    };
    // SAFETY: the structure holds only integers.
    let mut registers: user_regs_struct = unsafe { std::mem::zeroed() };
    transfer(libc::PTRACE_GETREGSET as _, &mut registers)?;
    #[cfg(target_arch = "x86_64")]
    let argument = &mut registers.rdi;
    #[cfg(target_arch = "aarch64")]
    let argument = &mut registers.regs[0];
    if *argument == expected {
        *argument &= !flags;
    }
    transfer(libc::PTRACE_SETREGSET as _, &mut registers)
}
