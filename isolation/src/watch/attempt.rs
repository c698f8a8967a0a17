//! Deciding whether an exec succeeded. seccomp shows a call before it is made, and never its result.

use super::exec::Exec;
use super::procfs::{self, Image};
use crate::event::ProgramId;

/// An exec that was let through, and whose result is not known yet.
pub(super) struct Attempt {
    pub thread: u32,
    pub exec: Exec,
    pub parent: Option<ProgramId>,
    before: Image,
    /// The file that the process ran, where its image alone cannot prove a failure.
    executable: Option<(u64, u64)>,
}

impl Attempt {
    pub fn new(pid: u32, thread: u32, exec: Exec, parent: Option<ProgramId>, before: Image) -> Self {
        let executable = if shows_every_exec(before) { None } else { procfs::executable(pid) };
        Self { thread, exec, parent, before, executable }
    }

    /// Whether a process whose image is `now` has been replaced since this attempt.
    pub fn is_replaced(&self, now: Image) -> bool {
        if self.before.is_forked { !now.is_forked } else { now != self.before }
    }

    /// Whether this attempt has failed for certain, given that its thread is back and the image is not replaced.
    pub fn is_proven_failure(&self) -> bool {
        shows_every_exec(self.before)
    }

    /// Whether `next` only goes on along `PATH`: the same running file asks for the same command in another folder.
    pub fn is_retried_by(&self, next: &Attempt) -> bool {
        self.executable.is_some()
            && self.executable == next.executable
            && !self.exec.is_partial
            && self.exec.path.file_name() == next.exec.path.file_name()
            && self.exec.path != next.exec.path
            && self.exec.arguments == next.exec.arguments
    }
}

/// Without random addresses, a second exec can leave an image just as it was.
fn shows_every_exec(image: Image) -> bool {
    image.is_forked || image.unique_layout().is_some()
}
