//! The first process, from init's fork to the exec of the command.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use rustix::fs::{Access, CWD, Mode, OFlags, ResolveFlags, access, openat, openat2};
use rustix::io::Errno;
use rustix::process::{Signal, fchdir, getpid, set_parent_process_death_signal, setpgid, umask};
use rustix::termios::tcsetpgrp;

use super::privileges;
use crate::channel::Channel;
use crate::plan::Plan;
use crate::protocol::{During, Failure, Order, Reply, Stage};
use crate::sys::spawn;
use crate::watch;

/// What a shell exits with when it cannot run a command.
const NOT_RUN: u8 = 127;

/// Waits for the host's word and runs the command, or tells the host why it cannot.
pub(super) fn run(order: &Order, host: &Channel, host_proc: OwnedFd, terminal: Option<OwnedFd>) -> ! {
    let Err(failure) = exec(order, host, host_proc, terminal);
    let _ = host.send(&Reply::Failed(failure), &[]);
    spawn::exit(NOT_RUN)
}

fn exec(order: &Order, host: &Channel, host_proc: OwnedFd, terminal: Option<OwnedFd>) -> Result<Infallible, Failure> {
    let plan = &order.plan;
    if !plan.weakened().capabilities {
        privileges::drop_all().during(Stage::Walls, "drop privileges")?;
    }
    if plan.weakened().processes {
        set_parent_process_death_signal(Some(Signal::KILL)).during(Stage::Walls, "tie the command to init")?;
    }
    // The kernel discards Ctrl-Z for a group with no parent elsewhere in its session. Init is that parent.
    setpgid(None, None).during(Stage::Walls, "start a process group")?;
    terminal.map(|terminal| tcsetpgrp(terminal, getpid())).transpose().during(Stage::Plan, "take the terminal")?;
    enter(&plan.cwd).during(Stage::Plan, format_args!("enter {}", plan.cwd.display()))?;
    if let Some(mask) = plan.umask {
        umask(Mode::from_raw_mode(mask));
    }
    let command = command(plan).during(Stage::Command, "find the command")?;
    let own_folder = openat(&host_proc, "self", OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let mut descriptors = vec![own_folder.during(Stage::Walls, "find the first process in /proc")?];
    drop(host_proc);

    // From here until the host answers, nobody serves the filter.
    if !plan.weakened().filter {
        descriptors.push(watch::install_filter(plan.watched).during(Stage::Filter, "install the seccomp filter")?);
    }
    let borrowed: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
    host.send(&Reply::Waiting, &borrowed).during(Stage::Plan, "report to the host")?;
    if host.receive::<()>().during(Stage::Plan, "wait for the host")?.is_none() {
        spawn::exit(NOT_RUN);
    }
    drop(descriptors);
    order.signals.restore();
    // `exec` also gives SIGPIPE its default action.
    Err(command.map_or(Errno::NOENT.into(), |mut command| command.exec())).during(Stage::Command, "run the command")
}

/// Follows no link in `/proc/self/fd`, where this process still holds a folder of the host.
fn enter(folder: &Path) -> rustix::io::Result<()> {
    fchdir(openat2(CWD, folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_MAGICLINKS)?)
}

/// Gives None for a plan with no command, which can be prepared but not started.
fn command(plan: &Plan) -> io::Result<Option<Command>> {
    let Some((name, arguments)) = plan.command.split_first() else { return Ok(None) };
    let mut command = Command::new(find_program(name, plan)?);
    command.arg0(name).args(arguments).env_clear().envs(plan.environment.iter().cloned());
    Ok(Some(command))
}

/// Searches as `execvp` does, but ahead of time, so that a missing program is known before anything is recorded.
fn find_program(name: &OsStr, plan: &Plan) -> io::Result<PathBuf> {
    let check = |path: PathBuf| match access(&path, Access::EXEC_OK) {
        Ok(()) if path.is_dir() => Err(Errno::ACCESS),
        checked => checked.map(|()| path),
    };
    if name.is_empty() || name.as_bytes().contains(&b'/') {
        return Ok(check(name.into())?);
    }
    let search_path = plan.environment.iter().rfind(|(variable, _)| variable == "PATH");
    let mut error = Errno::NOENT;
    for folder in search_path.into_iter().flat_map(|(_, folders)| env::split_paths(folders)) {
        let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { &folder };
        match check(folder.join(name)) {
            Ok(program) => return Ok(program),
            Err(Errno::ACCESS) => error = Errno::ACCESS,
            Err(_) => {}
        }
    }
    Err(error.into())
}
