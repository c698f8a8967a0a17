//! Signals, processes and local sockets.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, getpgid, getpgrp, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::iterator::{Handle, SignalsInfo};
pub(crate) use tokio::net::{UnixListener as LocalListener, UnixStream as LocalStream};
use tokio::process::Child;
use tokio::sync::mpsc;

use super::group::GroupWatcher;

const CAUGHT_SIGNALS: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
/// Equal signals within this time count as one. `timeout` signals its child and then its group, and a service manager
/// signals each process in turn.
const MERGE_TIME: Duration = Duration::from_millis(50);

pub(crate) struct Caught {
    pub number: i32,
    /// The terminal sent it to the whole foreground job, so a child in that job has it already.
    pub is_from_keyboard: bool,
}

/// The signals that would otherwise end this process with its journal unsealed.
pub struct Signals {
    caught: mpsc::UnboundedReceiver<Caught>,
    handle: Handle,
    /// Those that came while a child ran.
    during_child: HashSet<i32>,
    /// When each signal was last given by [`Self::next_once`].
    given: HashMap<i32, Instant>,
}

impl Signals {
    /// Catches them from now on, until this is dropped.
    pub fn catch() -> io::Result<Self> {
        // Catching one that is ignored, as under `nohup`, would stop children from ignoring it.
        let ignored =
            process_status("self", "SigIgn").and_then(|mask| u64::from_str_radix(&mask, 16).ok()).unwrap_or(0);
        let mut signals = SignalsInfo::<WithRawSiginfo>::new(
            CAUGHT_SIGNALS.into_iter().filter(|number| ignored >> (number - 1) & 1 == 0),
        )?;
        let (handle, (sender, caught)) = (signals.handle(), mpsc::unbounded_channel());
        std::thread::spawn(move || {
            for info in &mut signals {
                let is_from_process = if cfg!(target_os = "linux") { info.si_code <= 0 } else { info.si_code > 0xffff };
                let is_from_keyboard = matches!(info.si_signo, SIGINT | SIGQUIT) && !is_from_process;
                let _ = sender.send(Caught { number: info.si_signo, is_from_keyboard });
            }
        });
        Ok(Self { caught, handle, during_child: HashSet::new(), given: HashMap::new() })
    }

    /// Waits for a signal, and gives the exit status that a shell shows for a process which it ends.
    pub async fn next(&mut self) -> u8 {
        128 + self.caught.recv().await.map_or(0, |caught| caught.number as u8)
    }

    /// Waits for a signal that does not merely repeat the one before, for a child that no signal reaches directly.
    pub(crate) async fn next_once(&mut self) -> Option<Caught> {
        loop {
            let caught = self.caught.recv().await?;
            if self.given.get(&caught.number).is_none_or(|last| last.elapsed() > MERGE_TIME) {
                self.given.insert(caught.number, Instant::now());
                return Some(caught);
            }
        }
    }

    /// Whether a signal asked for the end of the child that ended with `status`. A child may have its own use for the
    /// other signals, so those count only if it died of them.
    pub(crate) fn asked_to_end(&self, status: u8) -> bool {
        [SIGINT, SIGQUIT, SIGTERM, i32::from(status) - 128].iter().any(|number| self.during_child.contains(number))
    }

    /// Passes signals on to a child until it ends, and gives its exit status as a shell would.
    pub(crate) async fn pass_on_until_exit(&mut self, child: &mut Child) -> io::Result<u8> {
        let process = child.id().and_then(|id| Pid::from_raw(id as i32)).expect("it has not been waited for");
        let status = tokio::select! {
            status = child.wait() => status?,
            never = self.pass_on(process) => match never {},
        };
        Ok(status.code().or(status.signal().map(|number| 128 + number)).unwrap_or(1) as u8)
    }

    /// Sends the child each signal that has not reached it already.
    async fn pass_on(&mut self, child: Pid) -> Infallible {
        // It starts after the child, so the child got whatever it reports. Without it, a signal is never held back.
        let mut watcher = GroupWatcher::start(&CAUGHT_SIGNALS).ok();
        while let Some(first) = self.caught.recv().await {
            self.during_child.insert(first.number);
            tokio::time::sleep(MERGE_TIME).await;
            let mut caught = vec![first];
            caught.extend(std::iter::from_fn(|| self.caught.try_recv().ok()));
            self.during_child.extend(caught.iter().map(|caught| caught.number));

            let reported = match &mut watcher {
                Some(watcher) => watcher.take_signals().await,
                None => None,
            };
            if reported.is_none() {
                watcher = GroupWatcher::start(&CAUGHT_SIGNALS).ok();
            }
            let mut delivered = HashSet::new();
            if getpgid(Some(child)) == Ok(getpgrp()) {
                delivered.extend(reported.into_iter().flatten());
                delivered.extend(caught.iter().filter(|caught| caught.is_from_keyboard).map(|caught| caught.number));
            }
            let undelivered = caught.iter().map(|caught| caught.number).filter(|number| delivered.insert(*number));
            for signal in undelivered.filter_map(Signal::from_named_raw) {
                let _ = kill_process(child, signal);
            }
        }
        std::future::pending().await
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.handle.close();
    }
}

/// Ends this process as Ctrl-C would have. A shell stops a loop only for a command that ended so, and not for status 130.
pub fn end_by_interrupt() {
    let _ = signal_hook::low_level::emulate_default_handler(SIGINT);
}

/// One field of a process's status file in `/proc`.
pub(super) fn process_status(process: &str, field: &str) -> Option<String> {
    let status = std::fs::read(format!("/proc/{process}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
}

/// This process's parent, its parent, and so on.
pub(crate) fn ancestors() -> impl Iterator<Item = u32> {
    let parent = |process: &u32| {
        let text = if cfg!(target_os = "linux") {
            process_status(&process.to_string(), "PPid")?
        } else {
            let listing =
                std::process::Command::new("/bin/ps").args(["-o", "ppid=", "-p", &process.to_string()]).output();
            String::from_utf8(listing.ok()?.stdout).ok()?
        };
        text.trim().parse().ok().filter(|parent| *parent != 0 && parent != process)
    };
    std::iter::successors(Some(std::os::unix::process::parent_id()), parent)
}

/// The folder of session sockets. It depends on no variable, so that a process with a scrubbed environment finds it too.
pub(crate) fn socket_folder() -> PathBuf {
    format!("/tmp/verbatim-{}", geteuid().as_raw()).into()
}

/// The name of a session's socket in Linux's abstract namespace, which needs no folder. Containers may share that
/// namespace while each numbers its own processes.
pub(crate) fn abstract_socket_name(process: u32) -> String {
    let namespace = std::fs::metadata("/proc/self/ns/pid").map_or(0, |found| found.ino());
    format!("verbatim-{}-{namespace}-{process}", geteuid().as_raw())
}

/// Whether the process at the other end runs as this user.
pub(crate) fn is_same_user(stream: &LocalStream) -> bool {
    stream.peer_cred().is_ok_and(|peer| peer.uid() == geteuid().as_raw())
}

/// Whether only this user can put anything in the folder.
pub(crate) fn is_private_folder(path: &Path) -> bool {
    let is_private =
        |found: std::fs::Metadata| found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0;
    path.symlink_metadata().is_ok_and(is_private)
}
