//! Signals, processes and local sockets.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::iterator::{Handle, SignalsInfo};
pub(crate) use tokio::net::{UnixListener as LocalListener, UnixStream as LocalStream};
use tokio::process::Child;
use tokio::sync::mpsc;

struct Caught {
    number: i32,
    /// The terminal sent it to the whole foreground job, so a child has it already.
    is_from_keyboard: bool,
}

/// The signals that would otherwise end this process with its journal unsealed.
pub struct Signals {
    caught: mpsc::UnboundedReceiver<Caught>,
    handle: Handle,
}

impl Signals {
    /// Catches them from now on, until this is dropped.
    pub fn catch() -> io::Result<Self> {
        // Catching one that is ignored, as under `nohup`, would stop children from ignoring it.
        let ignored =
            process_status("self", "SigIgn").and_then(|mask| u64::from_str_radix(&mask, 16).ok()).unwrap_or(0);
        let wanted = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
        let mut signals =
            SignalsInfo::<WithRawSiginfo>::new(wanted.into_iter().filter(|number| ignored >> (number - 1) & 1 == 0))?;
        let (handle, (sender, caught)) = (signals.handle(), mpsc::unbounded_channel());
        std::thread::spawn(move || {
            for info in &mut signals {
                let is_from_process = if cfg!(target_os = "linux") { info.si_code <= 0 } else { info.si_code > 0xffff };
                let is_from_keyboard = matches!(info.si_signo, SIGINT | SIGQUIT) && !is_from_process;
                let _ = sender.send(Caught { number: info.si_signo, is_from_keyboard });
            }
        });
        Ok(Self { caught, handle })
    }

    /// Waits for a signal, and gives the exit status that a shell shows for a process which it ends.
    pub async fn next(&mut self) -> u8 {
        128 + self.caught.recv().await.map_or(0, |caught| caught.number as u8)
    }

    /// Passes signals on to a child until it ends, and gives its exit status as a shell would.
    pub(crate) async fn pass_on_until_exit(&mut self, child: &mut Child) -> io::Result<u8> {
        loop {
            tokio::select! {
                status = child.wait() => {
                    let status = status?;
                    return Ok(status.code().or(status.signal().map(|number| 128 + number)).unwrap_or(1) as u8);
                }
                Some(caught) = self.caught.recv() => {
                    if !caught.is_from_keyboard
                        && let Some(process) = child.id().and_then(|id| Pid::from_raw(id as i32))
                        && let Some(signal) = Signal::from_named_raw(caught.number)
                    {
                        let _ = kill_process(process, signal);
                    }
                }
            }
        }
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.handle.close();
    }
}

/// One field of a process's status file in `/proc`.
fn process_status(process: &str, field: &str) -> Option<String> {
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

/// Whether only this user can put anything in the folder.
pub(crate) fn is_private_folder(path: &Path) -> bool {
    let is_private =
        |found: std::fs::Metadata| found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0;
    path.symlink_metadata().is_ok_and(is_private)
}
