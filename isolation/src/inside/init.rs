//! The sandbox's init. It builds the sandbox, forks the first process, and then reaps processes and passes signals on.

use std::os::fd::{AsFd, OwnedFd};
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags, open};
use rustix::io::retry_on_intr;
use rustix::process::{
    DumpableBehavior, Pid, Signal, WaitOptions, ioctl_tiocsctty, set_dumpable_behavior,
    set_parent_process_death_signal, setsid, wait,
};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

use super::{first, mounts, network, privileges, remount};
use crate::channel::Channel;
use crate::protocol::{Change, During, Failure, Order, Reply, Request, Stage};
use crate::remount_log::RemountLog;
use crate::sys::{signals, spawn};

const HOSTNAME: &[u8] = b"verbatim";

/// Does all of init's work. However this process ends, the kernel then kills the rest of the sandbox.
pub(crate) fn run_init(host: Channel) -> ! {
    let _ = match build(&host) {
        Ok(first) => supervise(&host, first),
        Err(failure) => host.send(&Reply::Failed(failure), &[]),
    };
    spawn::exit(0)
}

/// Builds the sandbox, and gives the id of the first process.
fn build(host: &Channel) -> Result<Pid, Failure> {
    // If the host is gone already, the closed channel shows it.
    let received = host.receive::<Order>().during(Stage::Plan, "read the plan")?;
    let Some((order, streams)) = received else { spawn::exit(0) };
    set_parent_process_death_signal(Some(Signal::KILL)).during(Stage::Walls, "tie the sandbox to the recorder")?;
    rustix::io::fcntl_setfd(host, rustix::io::FdFlags::CLOEXEC).during(Stage::Walls, "keep the channel private")?;
    let weakened = order.plan.weakened();
    map_ids(&order).during(Stage::Walls, "map the user into the sandbox")?;
    let terminal = start_session(streams).during(Stage::Plan, "give the sandbox its terminal and streams")?;
    rustix::system::sethostname(HOSTNAME).during(Stage::Walls, "set the sandbox's host name")?;
    if !weakened.network {
        network::configure().during(Stage::Walls, "set up the sandbox's network")?;
    }
    let host_proc = open("/proc", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).during(Stage::Walls, "open /proc")?;
    let (tree, remounts) = mounts::build(&order, host_proc.as_fd(), terminal.as_ref())?;
    for listener in &order.plan.listeners {
        let socket = network::bind(listener, &order.plan.listeners, &tree)
            .during(Stage::Plan, format_args!("listen at {listener}"))?;
        host.send(&Reply::Bound, &[socket.as_fd()]).during(Stage::Plan, "hand a socket out")?;
    }
    tree.enter().during(Stage::Walls, "enter the sandbox's root")?;

    // The first program's status would be discarded if SIGCHLD were ignored.
    signals::set_ignored(libc::SIGCHLD, false);
    let (outer_end, inner_end) = Channel::pair().during(Stage::Plan, "open a channel")?;
    let Some(first) = spawn::fork().during(Stage::Plan, "start the first process")? else {
        drop((outer_end, tree));
        first::run(&order, &inner_end, host_proc, terminal)
    };
    // The first process waits for the host, so no program runs before init is closed to tracing and to `/proc`.
    set_dumpable_behavior(DumpableBehavior::NotDumpable).during(Stage::Walls, "protect init")?;
    spawn::close_standard_streams();
    drop((host_proc, terminal, inner_end));
    let (log, hosts_log) = RemountLog::new().during(Stage::Plan, "open the log of mounts")?;
    if !remounts.is_empty() {
        remount::spawn(tree, remounts, log).during(Stage::Plan, "watch the mount points with inotify")?;
    }
    privileges::drop_all().during(Stage::Walls, "drop privileges")?;
    host.send(&Reply::Forked, &[outer_end.as_fd(), hosts_log.as_fd()]).during(Stage::Plan, "hand a channel out")?;
    Ok(first)
}

/// Maps the caller's user and group, and no others.
fn map_ids(Order { plan, uid, gid, .. }: &Order) -> io::Result<()> {
    let inner_uid = plan.uid_for_root.filter(|_| *uid == 0).unwrap_or(*uid);
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
    fs::write("/proc/self/uid_map", format!("{inner_uid} {uid} 1"))
}

/// Leaves the host's terminal, takes the standard streams, and gives the new controlling terminal if there is one.
fn start_session(mut streams: Vec<OwnedFd>) -> io::Result<Option<OwnedFd>> {
    setsid()?;
    dup2_stdin(&streams[0])?;
    dup2_stdout(&streams[1])?;
    dup2_stderr(&streams[2])?;
    let terminal = streams.drain(3..).next();
    terminal.as_ref().map(ioctl_tiocsctty).transpose()?;
    Ok(terminal)
}

/// Returns when the first program has ended or the host is gone.
fn supervise(host: &Channel, first: Pid) -> io::Result<()> {
    let pending = signals::descriptor_for(&[libc::SIGCHLD, libc::SIGHUP])?;
    // A signal cannot be sent to a process that has just ended, and that is no fault.
    let send = |target: i32, signal| drop(signals::send(target, signal));
    let process = first.as_raw_pid();
    let group = -process;
    loop {
        let mut ready = [PollFd::new(host, PollFlags::IN), PollFd::new(&pending, PollFlags::IN)];
        retry_on_intr(|| poll(&mut ready, None))?;
        if !ready[0].revents().is_empty() {
            match host.receive()? {
                Some((Request::Signal(signal), _)) => send(process, signal),
                Some((Request::SignalGroup(signal), _)) => send(group, signal),
                None => return Ok(()),
            }
        }
        if ready[1].revents().is_empty() {
            continue;
        }
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&pending, &mut record)?;
        // A terminal that hangs up tells only the session's leader, so init passes that on as a shell does.
        if record.starts_with(&libc::SIGHUP.to_ne_bytes()) {
            send(group, libc::SIGHUP);
            send(group, libc::SIGCONT);
        }
        while let Some(change) = next_change(first)? {
            host.send(&Reply::Changed(change), &[])?;
            if change != Change::Stopped {
                return Ok(());
            }
        }
    }
}

/// Reaps the processes that have ended, until it comes to news of the first.
fn next_change(first: Pid) -> io::Result<Option<Change>> {
    while let Some((process, status)) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)? {
        if process == first {
            let exited = status.exit_status().map(|status| Change::Exited(status as u8));
            return Ok(exited.or(status.terminating_signal().map(Change::Killed)).or(Some(Change::Stopped)));
        }
    }
    Ok(None)
}
