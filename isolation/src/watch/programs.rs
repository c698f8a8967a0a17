//! Which program each process runs, and when programs start and end.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::attempt::Attempt;
use super::exec::Exec;
use super::procfs::{self, Image, Layout, Stat};
use crate::event::{Event, ProgramId};
use crate::sys::remote;

/// More undecided execs than this are reported as starts.
const MAX_ATTEMPTS: usize = 256;
/// The sandbox must not use up the host's descriptors. The ends of further processes are found by looking.
const MAX_PIDFDS: usize = 128;
/// When more programs than this have replaced each other in one process, the oldest but one ends early.
const MAX_CHAIN: usize = 64;
const MAX_LAYOUTS: usize = 16_384;
const MAX_ANCESTORS: usize = 256;

/// The process whose thread made a call.
pub(super) struct Caller {
    pub pid: u32,
    pub thread: u32,
    stat: Stat,
}

impl Caller {
    pub fn read(thread: u32) -> Option<Self> {
        let stat = Stat::read(thread).ok()?;
        if stat.is_leader {
            return Some(Self { pid: thread, thread, stat });
        }
        let pid = procfs::process_of(thread)?;
        Some(Self { pid, thread, stat: Stat::read(pid).ok()? })
    }
}

/// A process that has tried an exec.
struct Process {
    start_time: u64,
    /// The programs that it has run. Each replaced the one before.
    programs: Vec<ProgramId>,
    /// The status that it gave to `exit_group`.
    exit_status: Option<u8>,
}

#[derive(Default)]
pub(super) struct Programs {
    processes: HashMap<u32, Process>,
    /// The undecided execs of each process, at most one a thread.
    attempts: BTreeMap<u32, Vec<Attempt>>,
    pidfds: HashMap<u32, OwnedFd>,
    /// A fork keeps its program's layout, even after that program has ended or been replaced.
    by_layout: HashMap<Layout, ProgramId>,
    layouts_by_age: VecDeque<Layout>,
    last_id: ProgramId,
    /// The programs of the first process, if it ended with a status that only its parent knows.
    awaiting_first_status: Vec<ProgramId>,
    /// What has happened and is not yet delivered.
    pub events: Vec<Event>,
}

impl Programs {
    pub fn pidfds(&self) -> impl Iterator<Item = (u32, BorrowedFd<'_>)> {
        self.pidfds.iter().map(|(&pid, pidfd)| (pid, pidfd.as_fd()))
    }

    /// Whether something may happen that neither a call nor a pidfd will announce.
    pub fn needs_sweep(&self) -> bool {
        !self.attempts.is_empty() || self.processes.len() > self.pidfds.len()
    }

    /// Brings the caller's process up to date, and returns the program that it runs.
    pub fn identify(&mut self, caller: &Caller) -> Option<ProgramId> {
        self.update(caller.pid, &caller.stat);
        if let Some(program) = self.program_of(caller.pid, &caller.stat) {
            return Some(program);
        }
        // The caller may be a fork of a program that has made no watched call yet.
        self.attempts.keys().copied().collect::<Vec<_>>().into_iter().for_each(|pid| self.look_at(pid));
        let mut pid = caller.pid;
        for _ in 0..MAX_ANCESTORS {
            let stat = Stat::read(pid).ok().filter(|_| pid != std::process::id())?;
            self.update(pid, &stat);
            if let Some(program) = self.program_of(pid, &stat) {
                return Some(program);
            }
            pid = stat.parent;
        }
        None
    }

    /// Notes a call other than an exec, and returns the program that makes it.
    pub fn note_call(&mut self, caller: &Caller) -> Option<ProgramId> {
        self.update(caller.pid, &caller.stat);
        self.note_return(caller, None);
        self.identify(caller)
    }

    /// Notes an exec, and returns the program that makes it. The exec must still be held, or the process may be gone.
    pub fn note_exec(&mut self, caller: &Caller, exec: Exec) -> Option<ProgramId> {
        let parent = self.identify(caller);
        let mut attempt = Attempt::new(caller.pid, caller.thread, exec, parent, caller.stat.image);
        self.note_return(caller, Some(&attempt));
        if self.attempts.values().map(Vec::len).sum::<usize>() >= MAX_ATTEMPTS
            && let Some(&pid) = self.attempts.keys().next()
        {
            self.start_attempts(pid);
        }
        let new = Process { start_time: caller.stat.start_time, programs: Vec::new(), exit_status: None };
        let process = self.processes.entry(caller.pid).or_insert(new);
        attempt.parent = process.programs.last().copied().or(parent);
        if self.pidfds.len() < MAX_PIDFDS && !self.pidfds.contains_key(&caller.pid) {
            self.pidfds.extend(procfs::open_pidfd(caller.pid).map(|pidfd| (caller.pid, pidfd)));
        }
        self.attempts.entry(caller.pid).or_default().push(attempt);
        parent
    }

    /// Forgets an exec that was interrupted before it could be let through.
    pub fn cancel_exec(&mut self, caller: &Caller) {
        self.take_attempt(caller.pid, caller.thread);
    }

    pub fn note_exit(&mut self, caller: &Caller, status: u8) {
        if let Some(process) = self.processes.get_mut(&caller.pid) {
            process.exit_status.get_or_insert(status);
        }
    }

    /// Looks for the starts and ends that nothing announces.
    pub fn sweep(&mut self) {
        let threads = self.attempts.iter().flat_map(|(&pid, all)| all.iter().map(move |attempt| (pid, attempt.thread)));
        for (pid, thread) in threads.collect::<Vec<_>>() {
            // The image is read second, so that an unchanged one is from after the exec.
            let is_back = procfs::waits_outside_exec(thread);
            if let Ok(stat) = Stat::read(pid) {
                self.update(pid, &stat);
                if is_back {
                    self.note_return(&Caller { pid, thread, stat }, None);
                }
            }
        }
        let unannounced = self.processes.keys().filter(|pid| !self.pidfds.contains_key(pid));
        unannounced.copied().collect::<Vec<_>>().into_iter().for_each(|pid| self.look_at(pid));
    }

    /// Ends processes that were found ended at once. The younger come first, since a parent usually waits for its child.
    pub fn end_together(&mut self, mut pids: Vec<u32>) {
        // Pids wrap around, so they only break ties.
        pids.sort_by_key(|pid| (self.processes[pid].programs.first().copied().unwrap_or(ProgramId::MAX), *pid));
        pids.into_iter().rev().for_each(|pid| self.end(pid));
    }

    /// Ends the programs of a process that has ended.
    fn end(&mut self, pid: u32) {
        let Some(process) = self.processes.get(&pid) else { return };
        let zombie = Stat::read(pid).ok().filter(|stat| stat.start_time == process.start_time && stat.is_zombie);
        // Only the remains of a fork can prove that its exec failed.
        if zombie.as_ref().is_some_and(|stat| stat.image.is_forked) {
            self.attempts.remove(&pid);
        }
        self.start_attempts(pid);
        let reaped = self.pidfds.remove(&pid).and_then(|pidfd| remote::wait_status(pidfd.as_fd()));
        let Some(process) = self.processes.remove(&pid) else { return };
        let status = match (reaped, zombie) {
            (Some(status), _) => shell_status(status),
            (None, Some(stat)) if stat.wait_status != 0 => shell_status(stat.wait_status),
            (None, Some(_)) => process.exit_status.or(Some(0)),
            (None, None) => process.exit_status,
        };
        if status.is_none() && process.programs.first() == Some(&1) {
            self.awaiting_first_status = process.programs;
        } else {
            self.end_all(process.programs, status);
        }
    }

    /// Ends every program that is still open, the newest first.
    pub fn finish(&mut self, first_status: Option<u8>) {
        self.end_together(self.processes.keys().copied().collect());
        let first = std::mem::take(&mut self.awaiting_first_status);
        self.end_all(first, first_status);
    }

    /// Settles the last exec of a thread that is in a new call. `next` is that call if it is an exec.
    fn note_return(&mut self, caller: &Caller, next: Option<&Attempt>) {
        let Some(attempt) = self.take_attempt(caller.pid, caller.thread) else { return };
        if !attempt.is_proven_failure() && !next.is_some_and(|next| attempt.is_retried_by(next)) {
            self.start(caller.pid, attempt);
        }
    }

    fn end_all(&mut self, programs: Vec<ProgramId>, status: Option<u8>) {
        self.events.extend(programs.into_iter().rev().map(|id| Event::Ended { id, status }));
    }

    fn program_of(&self, pid: u32, stat: &Stat) -> Option<ProgramId> {
        let own = self.processes.get(&pid).and_then(|process| process.programs.last());
        own.or_else(|| self.by_layout.get(&stat.image.unique_layout()?)).copied()
    }

    fn look_at(&mut self, pid: u32) {
        match Stat::read(pid) {
            Ok(stat) => self.update(pid, &stat),
            Err(error) if procfs::is_gone(&error) => self.end(pid),
            Err(_) => {}
        }
    }

    /// Draws the conclusions from a fresh `stat` of `pid`.
    fn update(&mut self, pid: u32, stat: &Stat) {
        let Some(process) = self.processes.get(&pid) else { return };
        if process.start_time != stat.start_time || stat.is_zombie {
            return self.end(pid);
        }
        // If threads raced to exec, nothing tells which one won, so all are reported.
        if self.attempts.get(&pid).is_some_and(|all| all.iter().any(|attempt| attempt.is_replaced(stat.image))) {
            self.start_attempts(pid);
        }
        self.remember_layout(pid, stat.image);
    }

    fn remember_layout(&mut self, pid: u32, image: Image) {
        let Some(&program) = self.processes[&pid].programs.last() else { return };
        let Some(layout) = image.unique_layout().filter(|_| !image.is_forked) else { return };
        if self.by_layout.insert(layout, program).is_none() {
            self.layouts_by_age.push_back(layout);
        }
        if self.layouts_by_age.len() > MAX_LAYOUTS
            && let Some(oldest) = self.layouts_by_age.pop_front()
        {
            self.by_layout.remove(&oldest);
        }
    }

    fn take_attempt(&mut self, pid: u32, thread: u32) -> Option<Attempt> {
        let all = self.attempts.get_mut(&pid)?;
        let attempt = all.remove(all.iter().position(|attempt| attempt.thread == thread)?);
        if all.is_empty() {
            self.attempts.remove(&pid);
        }
        Some(attempt)
    }

    fn start_attempts(&mut self, pid: u32) {
        self.attempts.remove(&pid).into_iter().flatten().for_each(|attempt| self.start(pid, attempt));
    }

    fn start(&mut self, pid: u32, attempt: Attempt) {
        let process = self.processes.get_mut(&pid).expect("a process is kept for as long as its attempts");
        self.last_id += 1;
        process.programs.push(self.last_id);
        process.exit_status = None;
        let Exec { path, arguments, cwd, is_partial } = attempt.exec;
        self.events.push(Event::Started { id: self.last_id, parent: attempt.parent, path, arguments, cwd, is_partial });
        if process.programs.len() > MAX_CHAIN {
            self.events.push(Event::Ended { id: process.programs.remove(1), status: None });
        }
    }
}

fn shell_status(wait_status: i32) -> Option<u8> {
    let status = ExitStatus::from_raw(wait_status);
    status.code().or(status.signal().map(|signal| 128 + signal)).map(|status| status as u8)
}
