//! Puts what happens in a sandbox on the record: programs, and attempts to connect or to use a path.

use std::collections::HashMap;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use verbatim_egress::MaskedCall;
use verbatim_format::{Answer, Call, Op, WriteError};
use verbatim_isolation::{Event, ProgramId};

use super::launch::Reach;
use super::party::ContainedProcess;
use crate::process::exit_answer;

const PARTIAL: &str = "its arguments were too long to keep whole, or could not be read";

/// Turns one sandbox's events into steps. None of them waits for the disk.
pub(super) struct EventRecorder {
    process: Arc<ContainedProcess>,
    reach: Reach,
    /// The step of each program, kept after its end for the children that outlive it. The journal's limit bounds them.
    steps: HashMap<ProgramId, u64>,
    /// The programs that are running, with whether their step lacks something.
    running: HashMap<ProgramId, bool>,
}

impl EventRecorder {
    pub fn new(process: Arc<ContainedProcess>, reach: Reach) -> Self {
        Self { process, reach, steps: HashMap::new(), running: HashMap::new() }
    }

    pub fn record(&mut self, event: Event) {
        match event {
            Event::Started { id, parent, path, arguments, cwd, is_partial } => {
                match self.begin(parent, &path, &arguments, &cwd) {
                    Ok(Some(step)) => {
                        self.steps.insert(id, step);
                        self.running.insert(id, is_partial);
                    }
                    Ok(None) => {}
                    Err(error) => self.process.stop_unrecorded(&error),
                }
            }
            // A failure of the journal is final, so it is reported by the next write.
            Event::Ended { id, status } => drop(self.finish(id, status)),
            Event::Connect { program, address, is_datagram } => self.connect(program, address, is_datagram),
            Event::Path { program, path, call, is_change } => self.path(program, &path, call, is_change),
        }
    }

    fn step_of(&self, program: Option<ProgramId>) -> Option<u64> {
        self.steps.get(&program?).copied()
    }

    fn begin(
        &self,
        parent: Option<ProgramId>,
        path: &Path,
        words: &[OsString],
        cwd: &Path,
    ) -> Result<Option<u64>, WriteError> {
        let arguments = serde_json::Value::from_iter(words.iter().map(|word| word.to_string_lossy())).to_string();
        let call = Call {
            op: Op::Command,
            target: path.as_os_str().as_bytes(),
            detail: cwd.as_os_str().as_bytes(),
            data: arguments.as_bytes(),
        };
        self.process.begin(self.step_of(parent), &mut MaskedCall::new(&call, &self.process.scrubber()))
    }

    fn finish(&mut self, id: ProgramId, status: Option<u8>) -> Result<(), WriteError> {
        let Some(is_partial) = self.running.remove(&id) else { return Ok(()) };
        let mut answer = status.map_or_else(Answer::default, exit_answer);
        if is_partial {
            answer.message = PARTIAL.into();
        }
        self.process.writer.finish(self.steps[&id], &answer).map(drop)
    }

    fn connect(&self, program: Option<ProgramId>, address: SocketAddr, is_datagram: bool) {
        let attempt = format!("{} connect {address}", if is_datagram { "udp" } else { "tcp" });
        let reason = "only HTTP and HTTPS to granted hosts leave the sandbox";
        self.process.refuse(self.step_of(program), Call::new(Op::Socket).target(attempt), reason);
    }

    fn path(&self, program: Option<ProgramId>, path: &Path, call: &str, is_change: bool) {
        if !self.reach.has_path(path, is_change) {
            let reason = if is_change { "no grant lets it change this path" } else { "this path is not granted" };
            let call = Call::new(Op::Path).target(path.as_os_str().as_bytes()).detail(call);
            self.process.refuse(self.step_of(program), call, reason);
        }
    }
}
