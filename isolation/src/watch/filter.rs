//! The seccomp filter: which calls fail, and which wait for the watcher.

use std::io;
use std::mem::offset_of;
use std::os::fd::OwnedFd;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, c_long, seccomp_data, sock_filter};
use rustix::mount::FsMountFlags;

use super::paths;
use crate::plan::Watched;
use crate::sys::seccomp;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;

/// Calls newer than Linux 6.17 are absent, since they could lead past a wall. So are those of x32, which have x86_64's
/// architecture and far higher numbers.
const FIRST_UNKNOWN_CALL: u32 = 470;
/// The number is the same on every architecture, but `libc` does not have it for each.
const SYS_OPEN_TREE_ATTR: c_long = 467;

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const NOTIFY: u32 = libc::SECCOMP_RET_USER_NOTIF;

/// io_uring makes calls that no filter sees. The keyrings and the kernel's log are shared with the host. `clone3` and
/// `open_tree_attr` would get round the rules for the older calls, on which programs fall back.
const ABSENT_CALLS: [c_long; 9] = [
    libc::SYS_clone3,
    SYS_OPEN_TREE_ATTR,
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_keyctl,
    libc::SYS_syslog,
];

/// With these a program could make a cgroup namespace of its own. That would let it mount the host's cgroups, whose
/// files the user often owns. The sandbox's namespace shows the same, so the watcher has the call made without that
/// flag.
pub(super) const NAMESPACE_CALLS: [c_long; 2] = [libc::SYS_clone, libc::SYS_unshare];

/// The flags that Linux 6 knows. Later ones make mount namespaces that are no copies, and so lack the sandbox's pins.
const UNSHARE_FLAGS: u32 = (libc::CLONE_THREAD
    | libc::CLONE_FS
    | libc::CLONE_SIGHAND
    | libc::CLONE_VM
    | libc::CLONE_FILES
    | libc::CLONE_SYSVSEM
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWTIME) as u32;
const OPEN_TREE_FLAGS: u32 = libc::OPEN_TREE_CLONE
    | libc::OPEN_TREE_CLOEXEC
    | (libc::AT_EMPTY_PATH | libc::AT_NO_AUTOMOUNT | libc::AT_RECURSIVE | libc::AT_SYMLINK_NOFOLLOW) as u32;
const FSMOUNT_FLAGS: u32 = FsMountFlags::FSMOUNT_CLOEXEC.bits();

/// A network namespace confines these. Some others, such as vsock and Bluetooth, ignore it.
const SOCKET_FAMILIES: [u32; 4] =
    [libc::AF_UNIX as u32, libc::AF_INET as u32, libc::AF_INET6 as u32, libc::AF_NETLINK as u32];

/// A C library calls `set_tid_address` as a program begins, which tells the watcher at once that an exec succeeded.
const PROGRAM_CALLS: [c_long; 3] = [libc::SYS_execve, libc::SYS_execveat, libc::SYS_set_tid_address];

/// Filters the calling thread and all that it starts, and returns the listener for a [`super::Watcher`].
///
/// From here on a watched call waits for that watcher. `sendmsg`, `read`, `write` and `close` never do.
pub(crate) fn install_filter(watched: Watched) -> io::Result<OwnedFd> {
    let program = program(watched);
    rustix::thread::set_no_new_privs(true)?;
    match seccomp::install(&program, libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        // Linux before 5.19 lacks the flag, so there a signal can interrupt a call for as long as it is held.
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => seccomp::install(&program, 0),
        result => result,
    }
}

fn program(watched: Watched) -> Vec<sock_filter> {
    let mut program = vec![
        load(offset_of!(seccomp_data, arch)),
        jump(BPF_JEQ, ARCHITECTURE, 1, 0),
        decide(fail(libc::ENOSYS)),
        load(offset_of!(seccomp_data, nr)),
        jump(BPF_JGE, FIRST_UNKNOWN_CALL, 0, 1),
        decide(fail(libc::ENOSYS)),
    ];
    // Every path through a rule ends in a decision, so the next rule still finds the call's number loaded.
    let mut add = |call: c_long, rule: &[sock_filter]| {
        program.push(jump(BPF_JEQ, call as u32, 0, rule.len() as u8));
        program.extend(rule);
    };
    for call in ABSENT_CALLS {
        add(call, &[decide(fail(libc::ENOSYS))]);
    }
    for call in [libc::SYS_socket, libc::SYS_socketpair] {
        add(call, &if_among(0, &SOCKET_FAMILIES, ALLOW, fail(libc::EAFNOSUPPORT)));
    }
    add(libc::SYS_ioctl, &if_among(1, &[libc::TIOCSTI as u32, libc::TIOCLINUX as u32], fail(libc::EPERM), ALLOW));
    // This would let a process forge the addresses by which the watcher tells one program from the next.
    add(libc::SYS_prctl, &if_among(0, &[libc::PR_SET_MM as u32], fail(libc::EPERM), ALLOW));
    // The listener of a later filter would get the calls in place of the watcher.
    let new_listener = jump(BPF_JSET, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32, 0, 1);
    add(libc::SYS_seccomp, &[load_argument(1), new_listener, decide(fail(libc::EBUSY)), decide(ALLOW)]);
    let new_cgroup =
        [load_argument(0), jump(BPF_JSET, libc::CLONE_NEWCGROUP as u32, 0, 1), decide(NOTIFY), decide(ALLOW)];
    add(libc::SYS_clone, &new_cgroup);
    // Unlike the others, the flags of `unshare` have 64 bits.
    let high_bits = load(offset_of!(seccomp_data, args) + size_of::<u32>());
    let known_flags = [only_flags(high_bits, 0), only_flags(load_argument(0), UNSHARE_FLAGS)].concat();
    add(libc::SYS_unshare, &[&known_flags[..], &new_cgroup].concat());
    add(libc::SYS_open_tree, &[&only_flags(load_argument(2), OPEN_TREE_FLAGS)[..], &[decide(ALLOW)]].concat());
    add(libc::SYS_fsmount, &[&only_flags(load_argument(1), FSMOUNT_FLAGS)[..], &[decide(ALLOW)]].concat());
    add(libc::SYS_connect, &[decide(NOTIFY)]);
    // The last argument is the length of the address, and is zero on a connected socket.
    add(libc::SYS_sendto, &if_among(5, &[0], ALLOW, NOTIFY));
    if watched.programs {
        PROGRAM_CALLS.into_iter().for_each(|call| add(call, &[decide(NOTIFY)]));
        // A signal can interrupt a held exit, which the C library does not expect. So an exit is held only if it must
        // be: for its status, or because it may follow a failed exec.
        let on_success = if keeps_exit_status() { ALLOW } else { NOTIFY };
        add(libc::SYS_exit_group, &if_among(0, &[0], on_success, NOTIFY));
    }
    if watched.paths {
        paths::calls().for_each(|call| add(call.number, &[decide(NOTIFY)]));
    }
    program.push(decide(ALLOW));
    program
}

/// Whether the kernel tells the holder of a pidfd how the process ended.
pub(super) fn keeps_exit_status() -> bool {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    release.split(['.', '-']).map_while(|part| part.parse::<u32>().ok()).ge([6, 15])
}

fn if_among(argument: usize, values: &[u32], then: u32, otherwise: u32) -> Vec<sock_filter> {
    let mut rule = vec![load_argument(argument)];
    rule.extend(values.iter().enumerate().map(|(index, &value)| jump(BPF_JEQ, value, (values.len() - index) as u8, 0)));
    rule.extend([decide(otherwise), decide(then)]);
    rule
}

/// Fails a call that has any other flag, as an older kernel would, and otherwise goes on.
fn only_flags(load_flags: sock_filter, known: u32) -> [sock_filter; 3] {
    [load_flags, jump(BPF_JSET, !known, 0, 1), decide(fail(libc::EINVAL))]
}

/// Loads the low 32 bits. The kernel ignores the rest of these arguments, so a rule must ignore it too.
fn load_argument(index: usize) -> sock_filter {
    const { assert!(cfg!(target_endian = "little")) };
    load(offset_of!(seccomp_data, args) + index * size_of::<u64>())
}

fn load(offset: usize) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset as u32 }
}

fn jump(test: u32, value: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt: skip_if_true, jf: skip_if_false, k: value }
}

fn decide(action: u32) -> sock_filter {
    sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k: action }
}

fn fail(errno: i32) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno as u32
}
