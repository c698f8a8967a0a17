//! What the kernel says about a process. All ids are the host's.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use rustix::process::{Pid, PidfdFlags};

const PF_FORKNOEXEC: u64 = 0x40;
const PF_RANDOMIZE: u64 = 0x40_0000;

/// Where the kernel put a program's code, stack, heap and arguments. A fork inherits it, and an exec makes a new one.
pub(super) type Layout = [u64; 4];

/// What an exec changes in a process, and the process cannot change otherwise.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Image {
    /// The process has made no exec since its fork.
    pub is_forked: bool,
    pub is_randomized: bool,
    /// None if the kernel withholds it, or the process has no memory at the moment.
    pub layout: Option<Layout>,
}

impl Image {
    /// The layout, if no other program has the same.
    pub fn unique_layout(&self) -> Option<Layout> {
        self.layout.filter(|_| self.is_randomized)
    }
}

/// The part of `/proc/PID/stat` that the watcher needs.
pub(super) struct Stat {
    pub parent: u32,
    /// Tells the process from a later one with the same pid.
    pub start_time: u64,
    pub is_leader: bool,
    /// The process has ended, and its parent has not finished reaping it. Until then its pidfd gives no status.
    pub is_zombie: bool,
    /// The wait status of a zombie. It is also zero if the kernel withholds it.
    pub wait_status: i32,
    pub image: Image,
}

impl Stat {
    pub fn read(pid: u32) -> io::Result<Self> {
        let mut line = [0; 2048];
        let length = File::open(format!("/proc/{pid}/stat"))?.read(&mut line)?;
        Self::parse(&line[..length]).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    fn parse(line: &[u8]) -> Option<Self> {
        // The process chooses its name, which may hold any bytes, so fields are counted from the last parenthesis.
        let after_name = line.rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<_> = str::from_utf8(after_name).ok()?.split_ascii_whitespace().collect();
        // These are the numbers of proc_pid_stat(5).
        let field = |number: usize| fields.get(number - 3).copied();
        let number = |number| field(number)?.parse::<u64>().ok();
        let flags = number(9)?;
        let layout = [number(26)?, number(28)?, number(47)?, number(48)?];
        Some(Self {
            parent: number(4)? as u32,
            start_time: number(22)?,
            is_leader: field(38)? != "-1",
            is_zombie: matches!(field(3)?, "Z" | "X") && number(20)? == 1,
            wait_status: field(52)?.parse().ok()?,
            image: Image {
                is_forked: flags & PF_FORKNOEXEC != 0,
                is_randomized: flags & PF_RANDOMIZE != 0,
                layout: (!layout.contains(&0)).then_some(layout),
            },
        })
    }
}

/// Whether `error`, from reading about a process, means that the process is gone.
pub(super) fn is_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH))
}

pub(super) fn process_of(thread: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{thread}/status")).ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix("Tgid:"))?.trim().parse().ok()
}

/// Whether `thread` is known to be in no exec: it waits in some other call.
pub(super) fn waits_outside_exec(thread: u32) -> bool {
    let call = fs::read_to_string(format!("/proc/{thread}/syscall")).ok();
    let number = call.and_then(|call| call.split(' ').next()?.parse::<libc::c_long>().ok());
    number.is_some_and(|number| ![-1, libc::SYS_execve, libc::SYS_execveat].contains(&number))
}

/// The device and inode of the file that a process runs.
pub(super) fn executable(pid: u32) -> Option<(u64, u64)> {
    fs::metadata(format!("/proc/{pid}/exe")).ok().map(|file| (file.dev(), file.ino()))
}

pub(super) fn open_pidfd(pid: u32) -> Option<OwnedFd> {
    rustix::process::pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok()
}
