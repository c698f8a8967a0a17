//! The host's threads that answer held calls and deliver the events.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::call::Call;
use super::exec::Exec;
use super::filter::NAMESPACE_CALLS;
use super::programs::{Caller, Programs};
use super::{paths, sockets};
use crate::event::Event;
use crate::plan::Watched;
use crate::ports::PortTable;
use crate::sys::{seccomp, trace};

/// When this many events wait for delivery, the sandbox's watched calls wait too.
const MAX_UNDELIVERED: usize = 128;
const SWEEP_INTERVAL: Duration = Duration::from_millis(50);

/// Watches the processes behind one filter. Once it is finished or dropped, their watched calls fail.
pub(crate) struct Watcher {
    stop: PipeWriter,
    answering: JoinHandle<(Programs, SyncSender<Event>)>,
    delivering: JoinHandle<()>,
}

impl Watcher {
    pub(crate) fn spawn(
        listener: OwnedFd,
        watched: Watched,
        mut ports: PortTable,
        on_event: impl FnMut(Event) + Send + 'static,
    ) -> io::Result<Self> {
        // A signal can interrupt a call until it is received, so receiving must be prompt and never wait for
        // `on_event`.
        _ = seccomp::wake_on_callers_processor(listener.as_fd());
        let (events, undelivered) = mpsc::sync_channel(MAX_UNDELIVERED);
        let (stopped, stop) = io::pipe()?;
        let delivering = thread::Builder::new().name("events".into());
        let delivering = delivering.spawn(move || undelivered.into_iter().for_each(on_event))?;
        let answering = thread::Builder::new().name("watcher".into()).spawn(move || {
            let mut programs = Programs::default();
            // After a failure the listener closes, so that no further program can start unseen.
            _ = watch(&listener, watched, &mut ports, &stopped, &mut programs, &events);
            (programs, events)
        })?;
        Ok(Self { stop, answering, delivering })
    }

    /// Ends the programs that are still open and delivers all events. Every process must be gone by now.
    pub(crate) fn finish(mut self, first_status: Option<u8>) {
        // Closing the pipe is not enough while a fork of the host holds a copy.
        _ = self.stop.write_all(&[0]);
        if let Ok((mut programs, events)) = self.answering.join() {
            programs.finish(first_status);
            _ = programs.events.into_iter().try_for_each(|event| events.send(event));
        }
        _ = self.delivering.join();
    }
}

fn watch(
    listener: &OwnedFd,
    watched: Watched,
    ports: &mut PortTable,
    stopped: &PipeReader,
    programs: &mut Programs,
    events: &SyncSender<Event>,
) -> io::Result<()> {
    let interval = Timespec::try_from(SWEEP_INTERVAL).map_err(io::Error::other)?;
    let mut last_sweep = Instant::now();
    loop {
        let mut polled = vec![PollFd::new(stopped, PollFlags::IN), PollFd::new(listener, PollFlags::IN)];
        polled.extend(programs.pidfds().map(|(_, pidfd)| PollFd::from_borrowed_fd(pidfd, PollFlags::IN)));
        match poll(&mut polled, programs.needs_sweep().then_some(&interval)) {
            Err(rustix::io::Errno::INTR) => continue,
            result => result?,
        };
        let has_call = polled[1].revents().contains(PollFlags::IN);
        // The listener hangs up when the last filtered process is gone.
        let is_over = !polled[0].revents().is_empty() || (!has_call && !polled[1].revents().is_empty());
        let ended = programs.pidfds().zip(&polled[2..]).filter(|(_, pidfd)| !pidfd.revents().is_empty());
        let ended: Vec<_> = ended.map(|((pid, _), _)| pid).collect();
        let held = has_call.then(|| seccomp::receive(listener.as_fd()));
        // Ends come first, so that in `a; b` the end of `a` is reported before the start of `b`.
        programs.end_together(ended);
        match held {
            Some(Ok(held)) if NAMESPACE_CALLS.contains(&held.data.nr.into()) => keep_cgroup_namespace(listener, &held),
            Some(Ok(held)) => answer(listener, watched, ports, &held, programs),
            Some(Err(error)) if !matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => return Err(error),
            _ => {}
        }
        if last_sweep.elapsed() >= SWEEP_INTERVAL {
            programs.sweep();
            last_sweep = Instant::now();
        }
        programs.events.drain(..).try_for_each(|event| events.send(event)).map_err(io::Error::other)?;
        if is_over {
            return Ok(());
        }
    }
}

fn keep_cgroup_namespace(listener: &OwnedFd, held: &libc::seccomp_notif) {
    if trace::restart_without(listener.as_fd(), held, libc::CLONE_NEWCGROUP as u64).is_err() {
        _ = seccomp::refuse(listener.as_fd(), held.id, libc::EPERM);
    }
}

fn answer(
    listener: &OwnedFd,
    watched: Watched,
    ports: &mut PortTable,
    held: &libc::seccomp_notif,
    programs: &mut Programs,
) {
    let call = Call { thread: held.pid, number: held.data.nr.into(), arguments: held.data.args };
    let caller = watched.programs.then(|| Caller::read(call.thread)).flatten();
    let exec = watched.programs.then(|| Exec::read(&call)).flatten();
    let refusal = match &exec {
        // A program that could not be followed must not start.
        Some(_) if caller.is_none() => Some(libc::EAGAIN),
        // The kernel would say the same, but then the failure would have to be proven.
        Some(exec) if exec.is_missing(&call) => Some(libc::ENOENT),
        _ => None,
    };
    let is_exec = exec.is_some();
    let program = caller.as_ref().and_then(|caller| match exec {
        Some(_) if refusal.is_some() => programs.identify(caller),
        Some(exec) => programs.note_exec(caller, exec),
        None => programs.note_call(caller),
    });
    let mut events = if watched.paths { paths::events(&call, program) } else { Vec::new() };
    events.extend(
        sockets::event(&call, program, ports).filter(|event| watched.paths || !matches!(event, Event::Path { .. })),
    );
    let answered = match refusal {
        Some(errno) => seccomp::refuse(listener.as_fd(), held.id, errno),
        None => seccomp::resume(listener.as_fd(), held.id),
    };
    match (answered, caller) {
        (Ok(()), Some(caller)) if call.number == libc::SYS_exit_group => {
            programs.note_exit(&caller, call.arguments[0] as u8)
        }
        (Ok(()), _) => programs.events.extend(events),
        // A call that was interrupted meanwhile is not made. If it is restarted, it comes here again.
        (Err(_), Some(caller)) if is_exec && refusal.is_none() => programs.cancel_exec(&caller),
        (Err(_), _) => {}
    }
}
