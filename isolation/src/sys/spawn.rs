//! Starts this program again as a sandbox's init, and takes it over before its `main`.
//!
//! Init is a fresh exec because the host's memory holds keys. The program may be anyone's, such as a test binary, so it
//! cannot be asked to look for an argument itself.

use std::convert::Infallible;
use std::ffi::{CStr, c_int, c_void};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::{env, fs, io, ptr};

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use rustix::thread::{
    CapabilitySet, UnshareFlags, capabilities, configure_capability_in_ambient_set, set_capabilities,
};

use super::check;
use super::signals::{self, SignalState};

/// A program that has loaded this crate as a shared library does reach its `main`, where the second argument stops it.
const ARGUMENTS: [&CStr; 2] = [c"verbatim", c"--verbatim-sandbox-init"];
/// Where init finds its channel to the host.
const CHANNEL: RawFd = 3;
const STACK_BYTES: usize = 128 << 10;

/// The loader calls this before `main`, in every program that holds this crate.
// SAFETY: the section holds pointers to C functions, and this one needs nothing that is set up in `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = before_main;

extern "C" fn before_main() {
    let expected = || ARGUMENTS.map(CStr::to_bytes_with_nul).concat();
    if env::vars_os().next().is_none() && fs::read("/proc/self/cmdline").is_ok_and(|found| found == expected()) {
        // SAFETY: the host put the channel there, and nothing in this process has taken it.
        crate::inside::run_init(unsafe { OwnedFd::from_raw_fd(CHANNEL) }.into());
    }
    SignalState::at_start();
}

/// Shared with the new process until its exec.
struct Handover {
    channel: RawFd,
    error: Option<io::Error>,
}

/// Starts init in new namespaces, and gives its pidfd. The calling thread is left with all signals blocked, as is init.
pub(crate) fn spawn_init(namespaces: UnshareFlags, channel: BorrowedFd) -> io::Result<OwnedFd> {
    // A handler must not run in the new process while it shares this one's memory.
    signals::block_all();
    let mut handover = Handover { channel: channel.as_raw_fd(), error: None };
    let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = namespaces.bits() as c_int | libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PIDFD | libc::SIGCHLD;
    let mut pidfd: c_int = -1;
    // SAFETY: as in `posix_spawn`, this thread is suspended until the new process execs or exits, so the stack and
    // `handover` outlive their use. The new process only makes system calls: it takes no lock and allocates nothing.
    let pidfd = unsafe {
        check(libc::clone(start_init, top.cast(), flags, (&raw mut handover).cast(), &raw mut pidfd))?;
        // A kernel before 5.2 passes over the request for a pidfd.
        if pidfd == -1 {
            return Err(io::Error::from_raw_os_error(libc::ENOSYS));
        }
        OwnedFd::from_raw_fd(pidfd)
    };
    let Some(error) = handover.error else { return Ok(pidfd) };
    let _ = waitid(WaitId::PidFd(pidfd.as_fd()), WaitIdOptions::EXITED);
    Err(error)
}

extern "C" fn start_init(handover: *mut c_void) -> c_int {
    // SAFETY: `spawn_init` passes this, and does not run meanwhile.
    let handover = unsafe { &mut *handover.cast::<Handover>() };
    handover.error = exec_init(handover.channel).err();
    1
}

fn exec_init(channel: RawFd) -> io::Result<Infallible> {
    // Only ambient capabilities outlast the exec, and init needs them to build the sandbox.
    let mut sets = capabilities(None)?;
    sets.inheritable = sets.permitted;
    set_capabilities(None, sets)?;
    for bit in (0..u64::BITS).map(|number| 1 << number).filter(|bit| sets.permitted.bits() & bit != 0) {
        configure_capability_in_ambient_set(CapabilitySet::from_bits_retain(bit), true)?;
    }
    let arguments = [ARGUMENTS[0].as_ptr(), ARGUMENTS[1].as_ptr(), ptr::null()];
    // SAFETY: this process has its own table of descriptors, and both lists end with a null pointer.
    unsafe {
        check(libc::dup2(channel, CHANNEL))?;
        check(libc::fcntl(CHANNEL, libc::F_SETFD, 0))?;
        check(libc::syscall(libc::SYS_close_range, CHANNEL + 1, u32::MAX, 0))?;
        // This link still leads to the running program after its file has been replaced.
        libc::execve(c"/proc/self/exe".as_ptr(), arguments.as_ptr(), [ptr::null()].as_ptr());
    }
    Err(io::Error::last_os_error())
}

/// Forks init, which has one thread. Gives None in the new process.
pub(crate) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: no other thread can hold a lock.
    Ok(Pid::from_raw(check(unsafe { libc::fork() })?))
}

/// Closes the standard streams, which must not be used afterwards.
pub(crate) fn close_standard_streams() {
    // SAFETY: nothing owns these descriptors.
    unsafe { libc::syscall(libc::SYS_close_range, 0, 2, 0) };
}

/// Exits without running the program's destructors, whose constructors may not have run.
pub(crate) fn exit(status: u8) -> ! {
    // SAFETY: the call does not return.
    unsafe { libc::_exit(status.into()) }
}
