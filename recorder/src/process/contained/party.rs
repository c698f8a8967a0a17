//! One contained process, the agent or a tool's server, as the recorder sees it.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::Result;
use tokio_util::sync::CancellationToken;
use verbatim_egress::credentials::KnownCredentials;
use verbatim_egress::placeholders::placeholder;
use verbatim_egress::scrub::Scrubber;
use verbatim_egress::{MaskedCall, Secret, finish_masked};
use verbatim_format::{Answer, Call, Code, Grants, Op, Status, WriteError, Writer};

use crate::approvals::Approvals;
use crate::component::handler::Stop;
use crate::component::session::Caller;

/// The approximate size of a step's records, without its texts.
const STEP_SIZE: u64 = 512;
/// How much of each text is recorded of a call that comes after the `journal` limit is reached.
const MAX_TEXT_PAST_LIMIT: usize = 256;
/// How many such calls are recorded while the process is being stopped.
const MAX_STEPS_PAST_LIMIT: u64 = 256;
const STARTED_PAST_LIMIT: &str = "it was started, but the `journal` limit left no room to record more of it";
/// With this many different refusals, all are forgotten, and each is recorded once more if it happens again.
const MAX_REMEMBERED: usize = 1 << 16;

/// A contained process, with its grants and its share of the journal.
pub struct ContainedProcess {
    /// The session's journal.
    pub writer: Arc<Writer>,
    /// Its process step.
    pub caller: Caller,
    /// Its name in the spec.
    pub name: String,
    /// What it may reach.
    pub grants: Grants,
    /// The secrets whose placeholders it holds.
    pub secrets: Vec<Secret>,
    /// What must stay out of the journal. Nothing that a contained process sends is added to them.
    pub credentials: Arc<KnownCredentials>,
    /// Decides at the session's gates.
    pub approvals: Arc<Approvals>,
    journal_used: AtomicU64,
    steps_past_limit: AtomicU64,
    refusals: Mutex<HashSet<blake3::Hash>>,
    stop_reason: OnceLock<Answer>,
    stopping: CancellationToken,
}

/// Reads the values of the secrets in a process's grants.
pub fn load_secrets(grants: &Grants) -> Result<Vec<Secret>> {
    crate::secrets::load(grants, placeholder, &|name| std::env::var(name).ok())
}

impl ContainedProcess {
    /// Also adds `secrets` to `credentials`, which all the processes of a session share.
    pub fn new(
        writer: Arc<Writer>,
        caller: Caller,
        name: String,
        grants: Grants,
        secrets: Vec<Secret>,
        credentials: Arc<KnownCredentials>,
        approvals: Arc<Approvals>,
    ) -> Self {
        credentials.add_secrets(&secrets);
        Self {
            writer,
            caller,
            name,
            grants,
            secrets,
            credentials,
            approvals,
            journal_used: 0.into(),
            steps_past_limit: 0.into(),
            refusals: Mutex::default(),
            stop_reason: OnceLock::new(),
            stopping: CancellationToken::new(),
        }
    }

    /// Masks what must stay out of the journal, and nothing because of how the process labels it.
    pub fn scrubber(&self) -> Scrubber {
        self.credentials.scrubber_for_contained()
    }

    /// Gives false, and stops the process, once it has reached its `journal` limit.
    pub fn has_room(&self) -> bool {
        self.has_room_for(0)
    }

    fn has_room_for(&self, size: u64) -> bool {
        let has_room = self.journal_used.load(Ordering::Relaxed) + size <= self.grants.limits.journal;
        if !has_room {
            self.stop(self.journal_limit(Status::Error));
        }
        has_room
    }

    /// Counts bytes that are recorded for it towards its `journal` limit.
    pub fn count(&self, size: u64) {
        self.journal_used.fetch_add(size, Ordering::Relaxed);
    }

    /// The answer that names its `journal` limit.
    pub fn journal_limit(&self, status: Status) -> Answer {
        Stop::Journal.answer(status, &self.grants.limits)
    }

    /// Asks for the process to be killed. The first reason becomes its outcome.
    pub fn stop(&self, why: Answer) {
        self.stop_reason.get_or_init(|| why);
        self.stopping.cancel();
    }

    /// Stops a process that can no longer be recorded.
    pub fn stop_unrecorded(&self, error: &WriteError) {
        self.stop(Answer::error(Code::WriteFailed, error.to_string()));
    }

    /// Waits until the process is to be killed, and gives the reason.
    pub async fn stopped(&self) -> Answer {
        self.stopping.cancelled().await;
        self.stop_reason().expect("the reason is set first")
    }

    /// Why the process is to be killed, if it is.
    pub fn stop_reason(&self) -> Option<Answer> {
        self.stop_reason.get().cloned()
    }

    /// Records an intent beneath `parent`, or else beneath the process, and gives its step.
    ///
    /// Gives None if the `journal` limit leaves no room. The process is stopped then, and the start of the call is
    /// recorded as refused. A program has started by the time that it is reported, so it is recorded as incomplete.
    pub fn begin(&self, parent: Option<u64>, call: &mut MaskedCall) -> Result<Option<u64>, WriteError> {
        let parent = parent.or(Some(self.caller.step));
        let size = call.size() as u64;
        if self.steps_past_limit.load(Ordering::Relaxed) > 0 || !self.has_room_for(STEP_SIZE + size) {
            if self.steps_past_limit.fetch_add(1, Ordering::Relaxed) < MAX_STEPS_PAST_LIMIT {
                call.truncate(MAX_TEXT_PAST_LIMIT);
                let step = call.begin(&self.writer, parent, self.caller.component)?;
                let answer = match call.call().op {
                    Op::Command => Answer::incomplete(Code::JournalLimit, STARTED_PAST_LIMIT),
                    _ => self.journal_limit(Status::Denied),
                };
                self.writer.finish(step, &answer)?;
            }
            return Ok(None);
        }
        // History that is sent again is stored only once, so the journal's growth counts if that is less.
        let size_before = self.writer.size();
        let step = call.begin(&self.writer, parent, self.caller.component)?;
        self.count(STEP_SIZE + size.min(self.writer.size() - size_before));
        Ok(Some(step))
    }

    /// Records a call that no grant allows, beneath `parent` or else beneath the process.
    pub fn refuse(&self, parent: Option<u64>, call: Call, reason: &str) {
        let call = Call { op: call.op, target: &call.target[..], detail: &call.detail[..], data: &call.data[..] };
        let refusal = Answer::denied(Code::NotGranted, reason);
        self.record_refusal(parent, MaskedCall::new(&call, &self.scrubber()), refusal);
    }

    /// Records a refused call, unless one that would look the same is on the record already.
    pub fn record_refusal(&self, parent: Option<u64>, mut call: MaskedCall, refusal: Answer) {
        if !self.is_new_refusal(parent, &call.call(), &refusal) {
            return;
        }
        let recorded = self.begin(parent, &mut call).and_then(|step| {
            self.count(refusal.message.len() as u64);
            step.map_or(Ok(()), |step| finish_masked(&self.writer, step, refusal, &self.scrubber()))
        });
        if let Err(error) = recorded {
            self.stop_unrecorded(&error);
        }
    }

    fn is_new_refusal(&self, parent: Option<u64>, call: &Call<&[u8]>, refusal: &Answer) -> bool {
        let mut hasher = blake3::Hasher::new();
        for text in
            [format!("{parent:?} {:?}", call.op).as_bytes(), call.target, call.detail, call.data, &refusal.message]
        {
            hasher.update(&text.len().to_le_bytes()).update(text);
        }
        let mut refusals = self.refusals.lock().unwrap();
        if refusals.len() == MAX_REMEMBERED {
            refusals.clear();
        }
        refusals.insert(hasher.finalize())
    }
}
