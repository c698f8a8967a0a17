//! The sandbox's init, as the host holds it. When init ends, the kernel ends every other process in the sandbox.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use rustix::io::retry_on_intr;
use rustix::process::{Signal, WaitId, WaitIdOptions, pidfd_send_signal, waitid};
use rustix::thread::UnshareFlags;

use crate::channel::Channel;
use crate::plan::Weakened;
use crate::sys::spawn::spawn_init;

/// Kills init and waits for it when dropped.
#[derive(Debug)]
pub(crate) struct InitProcess {
    pub link: Arc<InitLink>,
    /// Init is killed when the thread that started it ends, so it has a thread that lives as long as it does.
    parent: Option<JoinHandle<()>>,
}

/// The two ways to reach init.
#[derive(Debug)]
pub(crate) struct InitLink {
    pub channel: Channel,
    pidfd: OwnedFd,
}

impl InitLink {
    pub fn kill(&self) {
        // This fails only if init has ended.
        let _ = pidfd_send_signal(&self.pidfd, Signal::KILL);
    }
}

impl InitProcess {
    pub fn spawn(weakened: Weakened) -> io::Result<Self> {
        let mut namespaces = UnshareFlags::NEWUSER
            | UnshareFlags::NEWNS
            | UnshareFlags::NEWIPC
            | UnshareFlags::NEWUTS
            | UnshareFlags::NEWCGROUP;
        namespaces.set(UnshareFlags::NEWNET, !weakened.network);
        namespaces.set(UnshareFlags::NEWPID, !weakened.processes);
        let (channel, inner_end) = Channel::pair()?;
        let (sender, receiver) = mpsc::channel();
        let parent = thread::Builder::new().name("sandbox".into()).spawn(move || {
            let link = spawn_init(namespaces, inner_end.as_fd()).map(|pidfd| Arc::new(InitLink { channel, pidfd }));
            drop(inner_end);
            let kept = link.as_ref().ok().cloned();
            sender.send(link).expect("the caller is waiting");
            if let Some(link) = kept {
                // If SIGCHLD is ignored this fails, but only once init has ended.
                let _ = retry_on_intr(|| waitid(WaitId::PidFd(link.pidfd.as_fd()), WaitIdOptions::EXITED));
            }
        })?;
        Ok(Self { link: receiver.recv().expect("the thread answers")?, parent: Some(parent) })
    }

    /// Kills init, and returns when every process in the sandbox is gone.
    pub fn end(&mut self) {
        self.link.kill();
        if let Some(parent) = self.parent.take() {
            parent.join().expect("waiting does not panic");
        }
    }
}

impl Drop for InitProcess {
    fn drop(&mut self) {
        self.end();
    }
}
