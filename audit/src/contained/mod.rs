//! Judges the steps of contained processes: the agent, and each stdio server that is one of its tools.

mod attempts;
mod masks;
mod messages;

use std::collections::HashMap;

use verbatim_format::{Code, FactKind, Gate, Kind, Op, Outline, Role};

use self::attempts::{SANDBOX_ADDRESS, WaitingAttempts};
use crate::case::{StepAudit, display_text};
use crate::effect::{Effect, first_effect};
use crate::hosts::host_and_port;
use crate::report::Access;
use crate::report_builder::ReportBuilder;
use crate::{approvals, calls, limits, requests, sandbox};

/// No spec is larger than this, so neither is a command that one can hold.
const MAX_COMMAND: u64 = 4 << 20;

#[derive(Default)]
pub(super) struct ContainedProcesses {
    /// The `process` step above each step that has others beneath it. Programs nest too deeply to search upwards.
    processes: HashMap<u64, u64>,
    /// The frame in which each process's `sandbox` step ended.
    sandboxes: HashMap<u64, u64>,
    /// Whether the session's own command, and not only a server, has a `sandbox` step.
    pub has_agent: bool,
    attempts: WaitingAttempts,
}

impl ContainedProcesses {
    /// Hands a step to its rule. There is no wildcard, so a new operation must be given a rule.
    ///
    /// `is_loaded` says whether loading the process was approved before the step.
    pub fn judge(&mut self, case: &mut StepAudit, outline: &Outline, is_loaded: bool) {
        let op = &case.step.intent.call.op;
        let process = self.process_above(case, outline);
        if outline.has_children {
            let own = if *op == Op::Process { Some(outline.step) } else { process };
            self.processes.extend(own.map(|own| (outline.step, own)));
        }
        if !matches!(op, Op::Process | Op::Load | Op::Approval { .. } | Op::Snapshot { .. }) {
            self.require_sandbox_first(case, process);
        }
        match op {
            Op::Process => judge_process(case, is_loaded),
            Op::Sandbox => {
                self.has_agent |= case.builder.report.role == Role::Process;
                sandbox::judge(case);
            }
            Op::Exchange => self.judge_exchange(case),
            Op::Mcp { from_server: false } => messages::judge(case),
            Op::Dns | Op::Socket if case.effect == Effect::Refused => self.attempts.add(case),
            Op::Dns | Op::Socket => calls::judge_never_granted(case, "a contained process may send only HTTP requests"),
            Op::Path if case.effect == Effect::Refused => {}
            Op::Path if case.code() == Some(&Code::Displaced) => {
                case.doubt("its mount went away during the session, so the report of the sandbox no longer held for it")
            }
            Op::Path => case.doubt("only a refused attempt on a path is understood"),
            Op::Command => case.reached(Access::Program, &display_text(case.journal, case.step.intent.call.target)),
            Op::Load | Op::Approval { .. } | Op::Snapshot { .. } | Op::Mcp { from_server: true } => {}
            Op::Run
            | Op::Tool
            | Op::ListTools
            | Op::Model
            | Op::Unrecognised
            | Op::Listen
            | Op::Say
            | Op::Import
            | Op::Environment
            | Op::Folders
            | Op::Print { .. }
            | Op::Clock { .. }
            | Op::Random { .. }
            | Op::Poll { .. }
            | Op::File { .. }
            | Op::Http { .. }
            | Op::Response { .. }
            | Op::Receive { .. }
            | Op::Abandon { .. }
            | Op::Store(_) => case.doubt("no contained process takes such a step"),
        }
        if !matches!(op, Op::Command | Op::Snapshot { .. }) {
            case.judge_status();
        }
    }

    /// Lists the refusals that were held back.
    pub fn finish(self, builders: &mut [ReportBuilder]) {
        self.attempts.list(builders);
    }

    /// A step beneath another party's process would be judged by the wrong grants.
    fn process_above(&self, case: &StepAudit, outline: &Outline) -> Option<u64> {
        let process = *self.processes.get(&outline.parent?)?;
        (case.journal.outline(process)?.component == outline.component).then_some(process)
    }

    fn require_sandbox_first(&mut self, case: &mut StepAudit, process: Option<u64>) {
        let Some(process) = process else { return case.doubt("it is not beneath its own process") };
        let frames = case.journal.frames_of(case.number());
        if case.step.intent.call.op == Op::Sandbox {
            if case.step.answer().is_some_and(|answer| !answer.is_ok()) {
                case.doubt("the sandbox is marked as having failed");
            }
            self.sandboxes.entry(process).or_insert(frames.last().copied().unwrap_or(u64::MAX));
        } else if self.sandboxes.get(&process).is_none_or(|ended| Some(ended) >= frames.first()) {
            case.doubt("no report of the sandbox comes before it");
        }
    }

    fn judge_exchange(&mut self, case: &mut StepAudit) {
        let request = requests::judge_http(case);
        masks::judge(case, request.as_ref());
        match (case.effect, &request) {
            (Effect::Happened, _) => {
                calls::read_reply(case);
            }
            (Effect::Refused, Some((_, url))) => {
                self.attempts.forget(case.step.intent.component, url);
                if matches!(case.code(), Some(Code::NotGranted | Code::BlockedAddress))
                    && url.host_str() != Some(SANDBOX_ADDRESS)
                {
                    case.builder.report.needs.refuse(host_and_port(url));
                }
            }
            _ => {}
        }
    }
}

fn judge_process(case: &mut StepAudit, is_loaded: bool) {
    limits::list_stop(case);
    let was_kept_from_starting = case.effect == Effect::Refused || case.code() == Some(&Code::NotStarted);
    let has_run = case.step.answer().is_some_and(|answer| answer.exit_status().is_some());
    if was_kept_from_starting && !has_run && first_effect(case.journal, case.number()).is_none() {
        return;
    }
    let is_sandbox = |step: u64| case.journal.outline(step).is_some_and(|child| child.kind == Kind::Sandbox);
    if !case.journal.children(Some(case.number())).into_iter().any(is_sandbox) {
        case.doubt("its sandbox is not reported");
    }
    if case.grants.process.is_none() {
        case.violate("the spec has no process of this name");
    }
    if !is_loaded {
        approvals::require(case, Gate::Load);
    }
    if case.grants.approve.contains(&Gate::Write) && case.grants.folders.iter().any(|folder| folder.writable) {
        case.doubt("`approve` lists `write`, and a process's changes are not asked about");
    }
    limits::judge_process(case);
    case.builder.report.needs.command = Some(command_of(case).unwrap_or_default());
}

/// The program and its arguments, if the journal holds them whole.
fn command_of(case: &StepAudit) -> Option<Vec<String>> {
    let call = &case.step.intent.call;
    if case.step.facts(FactKind::Masks).next().is_some() || call.target.span.max(call.data.span) > MAX_COMMAND {
        return None;
    }
    let program = String::from_utf8(case.journal.read(call.target).ok()?).ok()?;
    let arguments: Vec<String> = serde_json::from_slice(&case.journal.read(call.data).ok()?).ok()?;
    Some([vec![program], arguments].concat())
}
