//! Answers a fork's requests from its parent until it has caught up, and then passes them on to be sent.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::watch;
use verbatim_egress::{MaskedCall, Request, commit};
use verbatim_format::{Answer, Code, FactKind, UserError};
use verbatim_providers::api_of_path;
use verbatim_recorder::process::contained::LiveProcess;
use verbatim_recorder::process::contained::network::{NetworkHandler, Refusal};
use verbatim_recorder::process::gateway::Responder;
use verbatim_snapshot::Contents;

use super::copier::CallCopier;
use super::reply;
use crate::contained::folders::Copies;
use crate::contained::handler::Replayer;
use crate::contained::report::{Divergence, Report};
use crate::contained::requests::Found;
use crate::contained::session::RecordedSession;
use crate::fork::Supplied;

const NOT_LIVE: &str = "the fork has not gone live, and its parent has no answer to this request";
const DIVERGED: &str = "the command does not do what the journal shows";

#[derive(Clone, PartialEq)]
enum Phase {
    Following,
    Live,
    /// It will not go live, for this reason.
    Failed(String),
}

/// What the requests and the tool calls of a fork share.
pub(super) struct Following {
    pub session: RecordedSession,
    pub replayer: Replayer,
    pub copies: Copies,
    /// The first step that is not inherited.
    pub cut: u64,
    contents: Box<dyn Contents + Send>,
    supplied: Option<Supplied>,
    /// It is also touched whenever a call has been followed.
    phase: watch::Sender<Phase>,
    other_files: Mutex<Vec<Divergence>>,
}

impl Following {
    pub fn new(
        session: RecordedSession,
        replayer: Replayer,
        copies: Copies,
        contents: Box<dyn Contents + Send>,
        cut: u64,
        supplied: Option<Supplied>,
    ) -> Self {
        let phase = watch::Sender::new(Phase::Following);
        Self { session, replayer, copies, cut, contents, supplied, phase, other_files: Mutex::default() }
    }

    pub fn is_live(&self) -> bool {
        *self.phase.borrow() == Phase::Live
    }

    /// The first decision stands.
    fn decide(&self, decided: Phase) {
        self.phase.send_modify(|phase| {
            if *phase == Phase::Following {
                *phase = decided;
            }
        });
    }

    /// Call this after each use of the tape.
    pub fn note_progress(&self) {
        let tape = self.replayer.tape.lock().unwrap();
        let has_diverged = tape.requests.has_diverged() || tape.tools.has_diverged();
        let failure = tape.read_failure().or(has_diverged.then(|| DIVERGED.into()));
        drop(tape);
        self.decide(failure.map_or(Phase::Following, Phase::Failed));
    }

    async fn decided(&self) {
        let _ = self.phase.subscribe().wait_for(|phase| *phase != Phase::Following).await;
    }

    /// Waits for the calls that ran beside the one at the cut, and then checks their order and the files.
    async fn catch_up(self: &Arc<Self>) -> Result<()> {
        let mut changes = self.phase.subscribe();
        while *changes.borrow_and_update() == Phase::Following && !self.replayer.tape.lock().unwrap().is_used_up() {
            changes.changed().await?;
        }
        self.replayer.tape.lock().unwrap().tools.check_order();
        self.note_progress();
        let this = self.clone();
        let compare = move || this.copies.compare(&this.session, &this.session.history.at(this.cut)?, &*this.contents);
        let compared = tokio::task::spawn_blocking(compare).await??;
        if !compared.differences.is_empty() {
            *self.other_files.lock().unwrap() = compared.differences;
            bail!(DIVERGED);
        }
        compared.doubt.map_or(Ok(()), |doubt| bail!(doubt))
    }

    pub fn ensure_live(&self) -> Result<()> {
        let phase = self.phase.borrow().clone();
        let cause = match phase {
            Phase::Live => return Ok(()),
            Phase::Following => format!("the command ended before it came to step {}", self.cut),
            Phase::Failed(cause) => cause,
        };
        let mut report = Report::empty();
        self.replayer.tape.lock().unwrap().finish(&mut report, cause != DIVERGED);
        report.differences.append(&mut self.other_files.lock().unwrap());
        let mut lines = vec!["fork at an earlier model call, or let a difference pass with --ignore".to_owned()];
        lines.extend(report.differences.iter().map(ToString::to_string));
        lines.extend(self.copies.missing.iter().map(|path| format!("{} is missing", path.display())));
        lines.extend(self.session.excuses()?);
        bail!(UserError::new(format!("the fork did not go live: {cause}"), lines.join("\n")))
    }
}

/// Handles the network of a fork.
pub(super) struct Follower {
    following: Arc<Following>,
    live: LiveProcess,
    /// With the tool calls that are still to be copied.
    copier: Mutex<(CallCopier, BTreeSet<u64>)>,
}

impl Follower {
    /// Also starts the task that stops the command if it does not go live.
    pub fn start(following: Arc<Following>, live: LiveProcess) -> Arc<Self> {
        let process = live.process.clone();
        let watched = following.clone();
        tokio::spawn(async move {
            let limit = watched.session.time_limit();
            if tokio::time::timeout(limit, watched.decided()).await.is_err() {
                let limit = humantime::format_duration(limit);
                watched.decide(Phase::Failed(format!("the command did not come to step {} in {limit}", watched.cut)));
            }
            if let Phase::Failed(cause) = &*watched.phase.borrow() {
                process.stop(Answer::error(Code::Failed, format!("the fork did not go live: {cause}")));
            }
        });
        let copier = CallCopier::new(following.session.journal.clone(), live.process.writer.clone());
        let tool_calls = following.replayer.tape.lock().unwrap().tools.calls.clone();
        Arc::new(Self { following, live, copier: Mutex::new((copier, tool_calls)) })
    }

    /// Copies the tool calls that have been followed so far, and then this request.
    fn inherit(&self, request: Option<u64>) -> Result<()> {
        let first_unused = self.following.replayer.tape.lock().unwrap().tools.first_unused().unwrap_or(u64::MAX);
        let (copier, tool_calls) = &mut *self.copier.lock().unwrap();
        let later = tool_calls.split_off(&first_unused);
        let followed = std::mem::replace(tool_calls, later);
        followed.into_iter().chain(request).try_for_each(|step| copier.copy(step).map(drop))
    }

    async fn answer(&self, request: Request, refusal: Option<Refusal>, out: Responder) {
        let following = &self.following;
        let phase = following.phase.borrow().clone();
        let found = match phase {
            Phase::Following => Some(following.replayer.tape.lock().unwrap().requests.take(&request)),
            Phase::Live => following.replayer.tape.lock().unwrap().requests.take_background(&request),
            Phase::Failed(_) => None,
        };
        following.note_progress();
        let has_failed = matches!(*following.phase.borrow(), Phase::Failed(_));
        let fail = |error: anyhow::Error| following.decide(Phase::Failed(format!("{error:#}")));
        match found.filter(|_| !has_failed) {
            Some(Found::Recorded(step)) if step < following.cut => {
                if self.inherit(Some(step)).map_err(fail).is_ok() {
                    if api_of_path(request.url.path()).is_some() {
                        self.live.take_snapshot().await;
                    }
                    following.replayer.send(step, &request, refusal, out).await;
                    return following.note_progress();
                }
            }
            Some(Found::Recorded(_)) => {
                let caught_up = out.while_wanted(following.catch_up()).await.context("the command gave up its call");
                let ready = caught_up.flatten().and_then(|()| self.inherit(None));
                ready.map_or_else(fail, |()| following.decide(Phase::Live));
                if let Some(supplied) = following.supplied.as_ref().filter(|_| following.is_live()) {
                    let given = self.supply(supplied, &request, out).await;
                    return given.unwrap_or_else(|error| {
                        self.live.process.stop(Answer::error(Code::Failed, format!("{error:#}")))
                    });
                }
            }
            Some(Found::AfterCut) => drop(out.while_wanted(following.decided()).await),
            Some(Found::Background | Found::Nothing) | None => {}
        }
        match refusal.or((!following.is_live()).then(|| Refusal::new(403, Code::NotGranted, NOT_LIVE))) {
            Some(refusal) => self.live.requests.refused_request(request, refusal, out).await,
            None => self.live.requests.request(request, out).await,
        }
    }

    /// Records the user's answer in place of the model's, and gives it.
    async fn supply(&self, supplied: &Supplied, request: &Request, out: Responder) -> Result<()> {
        let process = &self.live.process;
        let api = api_of_path(request.url.path()).context("it is no model call")?;
        ensure!(reply::can_write(&request.url), "an answer cannot be supplied in Amazon Bedrock's own forms");
        let (head, body) = reply::write(api, supplied, &request.url, &request.body);
        let scrubber = process.scrubber();
        let step = process.begin(None, &mut MaskedCall::of_contained(request, &process.secrets, &scrubber))?;
        let step = step.context("the journal has reached its limit")?;
        let answer = match supplied {
            Supplied::Result(_) => Answer { code: Some(Code::Supplied), ..Answer::default() },
            Supplied::Error(message) => Answer::error(Code::Supplied, message),
        };
        process.writer.fact(step, FactKind::Head, &head.encode())?;
        process.writer.chunk(step, &body)?;
        process.writer.finish(step, &answer.with_http_status(Some(head.status)))?;
        self.live.take_snapshot().await;
        commit(&process.writer).await?;
        out.head(head).await;
        out.bytes(body).await;
        out.end().await;
        Ok(())
    }
}

impl NetworkHandler for Follower {
    async fn request(&self, request: Request, out: Responder) {
        self.answer(request, None, out).await;
    }

    async fn refused_request(&self, request: Request, refusal: Refusal, out: Responder) {
        self.answer(request, Some(refusal), out).await;
    }

    fn refused_connection(&self, attempt: &str, reason: &str) {
        self.live.requests.refused_connection(attempt, reason);
    }

    fn refused_lookup(&self, name: &str) {
        self.live.requests.refused_lookup(name);
    }
}
