//! Walks over a journal, finds the component of each step, and hands the step to the rule for its operation.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::atomic::AtomicBool;

use verbatim_format::{
    self as format, Code, Component, FactKind, Gate, Grants, Home, InAudit, Journal, Kind, Op, Origin, Outline, Role,
    Status, Step, Trust,
};
use verbatim_inspect::view::ModelAnswer;

use super::case::{StepAudit, display_text};
use super::contained::ContainedProcesses;
use super::effect::Effect;
use super::files::Handles;
use super::report::{Access, Decision, Report, Ruling, Rulings, Verdict};
use super::report_builder::{FindingKind, ReportBuilder};
use super::side_threads::SideThreads;
use super::summary::{Collector, JudgedStep};
use super::unconfined::UnconfinedCalls;
use super::{Progress, approvals, calls, flows, requests};

/// A declared component, with the grants that it is judged against.
struct AuditedComponent {
    component: Component,
    /// This is also false if its grants are unreadable.
    is_confined: bool,
    /// This is also false if its grants are unreadable.
    is_contained: bool,
    is_missing_from_spec: bool,
    grants: Grants,
    declared: Grants,
}

/// The handles and requests of one run or tool call.
#[derive(Default)]
struct Instance {
    handles: Handles,
    /// The requests that were not refused.
    requests: HashSet<u32>,
}

struct Walk<'a> {
    journal: &'a Journal,
    is_against_spec: bool,
    components: &'a [AuditedComponent],
    builders: Vec<ReportBuilder>,
    instances: HashMap<u64, Instance>,
    /// Finished instances are removed once `instances` has this many entries.
    prune_at: usize,
    /// Holds the frame of the approval for each component whose loading was approved.
    loaded: HashMap<u32, u64>,
    contained: ContainedProcesses,
    unconfined: UnconfinedCalls,
    rulings: Rulings,
}

pub(super) fn run(
    journal: &Journal,
    trust: &Trust,
    spec: Option<&[(String, Grants)]>,
    home: Option<&Home>,
    progress: Progress,
) -> ControlFlow<(), Report> {
    let mut doubts = index_to_end(journal, progress)?;
    // The journal may be growing, and all three threads must read the same records.
    let journal = &journal.for_thread();
    let integrity = journal.report(trust);
    let steps = journal.step_count();
    let (components, builders): (Vec<_>, Vec<_>) =
        journal.components().into_iter().map(|component| prepare_component(journal, component, spec)).unzip();
    doubts.extend(integrity_doubt(&integrity, journal).map(String::from));

    let granted_tools = components.iter().filter(|audited| match audited.component.role {
        Role::Tool => audited.is_confined,
        Role::Server => audited.is_contained,
        Role::Harness | Role::Process => false,
    });
    let mut walk = Walk {
        journal,
        is_against_spec: spec.is_some(),
        components: &components,
        builders,
        instances: HashMap::new(),
        prune_at: 64,
        loaded: HashMap::new(),
        contained: ContainedProcesses::default(),
        unconfined: UnconfinedCalls::new(spec, granted_tools.clone().map(|audited| audited.component.name.as_str())),
        rulings: Rulings::default(),
    };
    let for_summary = journal.for_thread();
    let is_cancelled = AtomicBool::new(false);
    let (collector, flows) = std::thread::scope(|scope| {
        let collector = Collector::new(&for_summary, &integrity);
        let mut threads = SideThreads::start(scope, collector, journal.for_thread(), steps, &is_cancelled);
        for outline in (1..=steps).filter_map(|step| journal.outline(step)) {
            progress(outline.step, steps)?;
            let judged = walk.judge(&outline);
            let has_read = |judged: &JudgedStep| judged.effect == Effect::Happened && flows::is_followed(&judged.step);
            if walk.component(outline.component).is_confined && judged.as_ref().is_some_and(has_read) {
                threads.follow(outline.step);
            }
            threads.add(outline, judged);
        }
        threads.finish(steps, progress)
    })?;
    walk.unconfined.judge_waiting(&mut walk.builders, &mut walk.rulings);
    let has_contained_agent = walk.contained.has_agent;
    walk.contained.finish(&mut walk.builders);

    let best_possible = match integrity.verdict {
        format::Verdict::Broken | format::Verdict::Conflict => Verdict::Broken,
        _ if !doubts.is_empty() => Verdict::Unproven,
        _ => Verdict::Held,
    };
    let mut reports: Vec<_> = walk.builders.into_iter().map(ReportBuilder::finish).collect();
    let inherited: Vec<_> = reports.iter().map(|component| component.inherited).collect();
    for (component, audited) in reports.iter_mut().zip(&components) {
        component.verdict = component.verdict.max(best_possible);
        if (audited.is_confined && component.role == Role::Harness)
            || (audited.is_contained && component.role == Role::Process)
        {
            let tools = granted_tools.clone().map(|tool| tool.component.id);
            component.through_tools = tools.filter(|id| inherited[*id as usize - 1] == component.inherited).collect();
        }
    }
    // These doubts lower the journal's verdict, but not that of a confined component whose own facts are all present.
    if integrity.verdict != format::Verdict::Redacted && !integrity.erasures.is_empty() {
        doubts.push("parts of it were erased".into());
    }
    if integrity.origin == Some(Origin::Observed) {
        doubts.push("it shows what passed through Verbatim; the observed process may have done more".into());
    } else if integrity.origin == Some(Origin::Contained) && !has_contained_agent {
        doubts.push("it says that it was contained, and shows no sandbox around its command".into());
    } else if reports.is_empty() && doubts.is_empty() {
        doubts.push("it declares no component".into());
    }
    let best_possible = if doubts.is_empty() { best_possible } else { best_possible.max(Verdict::Unproven) };
    let (mut flows, more_flows) = flows.finish();
    let summary = collector.finish(&mut flows, home, progress)?;
    ControlFlow::Continue(Report {
        verdict: reports.iter().map(|component| component.verdict).fold(best_possible, Verdict::max),
        session: integrity.session,
        origin: integrity.origin,
        integrity: integrity.verdict,
        trusted: integrity.trusted,
        steps,
        summary,
        doubts,
        components: reports,
        flows,
        more_flows,
        rulings: walk.rulings,
    })
}

/// Indexes the rest of the journal, and returns a doubt if that fails.
fn index_to_end(journal: &Journal, progress: Progress) -> ControlFlow<(), Vec<String>> {
    let mut doubts = Vec::new();
    loop {
        progress(0, journal.step_count())?;
        match journal.advance() {
            Ok(true) => {}
            Ok(false) => break,
            Err(error) => break doubts.push(format!("the journal cannot be read to its end: {error}")),
        }
    }
    ControlFlow::Continue(doubts)
}

/// Why the journal as a whole is weak evidence, if it is.
fn integrity_doubt(integrity: &format::Report, journal: &Journal) -> Option<&'static str> {
    Some(match integrity.verdict {
        format::Verdict::Broken | format::Verdict::Conflict => "the journal is broken",
        format::Verdict::Unsupported => "the journal holds records that this release does not understand",
        format::Verdict::Untrusted => "its signer is not trusted",
        format::Verdict::Unsealed => "it has no seal, so steps may be missing from its end",
        format::Verdict::Redacted => "parts were erased by someone who is not trusted",
        format::Verdict::Intact if journal.start()?.origin == Origin::Imported => {
            "it was imported, and its source may leave things out"
        }
        format::Verdict::Intact => return None,
    })
}

/// Chooses the grants that a component is judged against, and begins its report.
fn prepare_component(
    journal: &Journal,
    component: Component,
    spec: Option<&[(String, Grants)]>,
) -> (AuditedComponent, ReportBuilder) {
    let is_process = matches!(component.role, Role::Process | Role::Server);
    let declared = match (component.origin, journal.read_grants(&component)) {
        (Origin::Confined, Ok(Some(grants))) => Ok(grants),
        (Origin::Contained, Ok(Some(grants))) if grants.process.is_some() && is_process => Ok(grants),
        (Origin::Contained, Ok(Some(_))) => Err("it is declared as contained, and not as a process".into()),
        (Origin::Confined | Origin::Contained, Ok(None)) => Err("it declares no grants".into()),
        (Origin::Confined | Origin::Contained, Err(error)) => Err(format!("its grants cannot be read: {error}")),
        (Origin::Observed, _) => Err("it was not confined, so it may have done more than is recorded".into()),
        (Origin::Imported, _) => Err("it was imported, so it may have done more than is recorded".into()),
    };
    let in_spec = spec.map(|spec| spec.iter().find(|(name, _)| *name == component.name).map(|(_, grants)| grants));
    let grants = match in_spec {
        Some(grants) => grants.cloned().unwrap_or_default(),
        None => declared.clone().unwrap_or_default(),
    };
    let mut builder = ReportBuilder::new(&component, declared.is_ok().then(|| grants.clone()));
    if let Err(reason) = &declared {
        builder.add_finding(FindingKind::Doubt, None, "", reason);
    }
    let is_confined = declared.is_ok() && component.origin == Origin::Confined;
    let is_contained = declared.is_ok() && component.origin == Origin::Contained;
    let is_missing_from_spec = in_spec == Some(None);
    (
        AuditedComponent {
            component,
            is_confined,
            is_contained,
            is_missing_from_spec,
            grants,
            declared: declared.unwrap_or_default(),
        },
        builder,
    )
}

impl<'a> Walk<'a> {
    fn component(&self, id: u32) -> &'a AuditedComponent {
        &self.components[id as usize - 1]
    }

    /// Gives the step, unless it was not read or no call was made for it.
    fn judge(&mut self, outline: &Outline) -> Option<JudgedStep> {
        let audited = self.component(outline.component);
        let parent = outline.parent.and_then(|parent| self.journal.outline(parent));
        let is_under_own_instance = !audited.is_confined || self.is_under_own_instance(outline, parent.as_ref());
        // Most steps need no grant, and the index says all that matters about them.
        let needs_no_grant = outline.audit == InAudit::Free && !audited.is_contained;
        if needs_no_grant
            && is_under_own_instance
            && outline.is_proven
            && outline.status.is_some_and(|status| status != Status::Denied)
        {
            return None;
        }
        let step = match self.journal.step(outline.step) {
            Ok(step) => step,
            Err(error) => {
                let rule = format!("the step cannot be read: {error}");
                self.builders[outline.component as usize - 1].add_finding(
                    FindingKind::Doubt,
                    Some(outline.step),
                    "",
                    &rule,
                );
                self.rulings.set(outline.step, Ruling { decision: Decision::Unproven, rule });
                return None;
            }
        };
        let is_supplied = self.is_supplied(&step, audited.is_contained);
        self.builders[outline.component as usize - 1].report.inherited |= step.intent.inherited || is_supplied;
        if is_supplied && outline.is_proven {
            let rule = "its answer was supplied at the fork, and no call was made".into();
            self.rulings.set(outline.step, Ruling { decision: Decision::Allowed, rule });
            return None;
        }
        let effect = Effect::of(self.journal, &step);
        let caller = parent.map(|parent| self.component(parent.component)).filter(|caller| caller.is_confined);
        if let Some(caller) = caller.filter(|_| outline.kind == Kind::Tool) {
            if caller.component.role != Role::Harness {
                self.judge_as(caller, &step, effect, outline, |_, case| case.forbid(calls::HARNESS_ONLY));
                if effect == Effect::Refused {
                    return Some(JudgedStep { step, effect, answer: None });
                }
            } else if effect == Effect::Happened {
                let tool = display_text(self.journal, step.intent.call.target);
                self.builders[caller.component.id as usize - 1].reached(outline.step, Access::Tool, &tool);
            }
        }
        let answer = self.judge_as(audited, &step, effect, outline, |walk, case| {
            if audited.is_contained {
                return walk.judge_contained(audited, case, outline);
            }
            if !audited.is_confined {
                return walk.unconfined.judge(case);
            }
            if !is_under_own_instance {
                case.doubt("it is not beneath a run or call of its own component");
            }
            walk.dispatch(audited, case);
            case.judge_status();
        });
        if self.unconfined.is_full() {
            self.unconfined.judge_waiting(&mut self.builders, &mut self.rulings);
        }
        if self.instances.len() >= self.prune_at {
            let ended = |step: &u64| self.journal.outline(*step).and_then(|instance| instance.ended);
            self.instances.retain(|step, _| ended(step).is_none_or(|ended| ended >= outline.began));
            self.prune_at = 64 + 2 * self.instances.len();
        }
        Some(JudgedStep { step, effect, answer })
    }

    /// Runs `judge` on a step, and records the findings against `audited`. Gives the model's reply if a rule read one.
    fn judge_as(
        &mut self,
        audited: &AuditedComponent,
        step: &Step,
        effect: Effect,
        outline: &Outline,
        judge: impl FnOnce(&mut Self, &mut StepAudit),
    ) -> Option<Box<ModelAnswer>> {
        let mut builders = std::mem::take(&mut self.builders);
        let mut case = StepAudit {
            journal: self.journal,
            step,
            effect,
            is_proven: outline.is_proven,
            grants: &audited.grants,
            declared: &audited.declared,
            is_against_spec: self.is_against_spec,
            builder: &mut builders[audited.component.id as usize - 1],
            ruling: None,
            model_answer: None,
        };
        judge(self, &mut case);
        // A denied approval is not listed, because the step that it refused already counts as the refusal.
        // A process's lookups and connections are listed once it is known whether a refused request followed them.
        let is_listed_later = audited.is_contained && matches!(outline.kind, Kind::Dns | Kind::Socket);
        if effect == Effect::Refused && outline.kind != Kind::Approval && !is_listed_later {
            case.list_refusal();
        }
        if !outline.is_proven {
            case.builder.add_finding(FindingKind::Doubt, Some(outline.step), "", "no signature covers it");
            case.rule(Decision::Unproven, "no signature covers it");
        }
        if let Some(ruling) = case.ruling {
            self.rulings.set(outline.step, ruling);
        }
        let answer = case.model_answer;
        self.builders = builders;
        answer
    }

    /// Whether a step is beneath a run or call of its own component. If not, it would be judged by the wrong grants.
    fn is_under_own_instance(&self, outline: &Outline, parent: Option<&Outline>) -> bool {
        let own = &self.component(outline.component).component;
        let is_own = |parent: &Outline| {
            let other = &self.component(parent.component).component;
            other.id == own.id
                || (other.role == own.role && other.name == own.name && self.is_from_before_fork(outline.step))
        };
        match (outline.kind, parent) {
            (Kind::Load, _) | (Kind::Approval, Some(_)) | (Kind::Run | Kind::Tool, None) => true,
            (Kind::Run | Kind::Tool, Some(parent)) if !self.component(parent.component).is_confined => true,
            (Kind::Tool, Some(parent)) => matches!(parent.kind, Kind::Run | Kind::Tool),
            (Kind::Run, Some(_)) | (_, None) => false,
            (Kind::Exchange, Some(parent)) => parent.kind == Kind::Model && is_own(parent),
            (_, Some(parent)) => matches!(parent.kind, Kind::Run | Kind::Tool) && is_own(parent),
        }
    }

    /// In a fork, an inherited or supplied step keeps the parent's declaration, even inside a live instance.
    fn is_from_before_fork(&self, step: u64) -> bool {
        self.journal.step(step).is_ok_and(|step| step.intent.inherited || self.is_supplied(&step, false))
    }

    /// Whether the user supplied this answer at a fork, and nothing shows that the call was made anyway.
    fn is_supplied(&self, step: &Step, is_contained: bool) -> bool {
        // A contained process is given a whole response, so that has a head. One that was sent has an address too.
        let is_harmless = |kind| kind == FactKind::Masks || is_contained && kind == FactKind::Head;
        let op = &step.intent.call.op;
        (if is_contained { *op == Op::Exchange } else { matches!(op, Op::Model | Op::Tool | Op::Listen) })
            && step.answer().is_some_and(|answer| answer.has_code(Code::Supplied) && answer.fuel.is_none())
            && step.facts.iter().all(|fact| is_harmless(fact.kind))
            && self.journal.outline(step.intent.step).is_some_and(|outline| !outline.has_children)
            && self.journal.start().is_some_and(|start| start.parent.is_some())
    }

    fn instance(&mut self, case: &StepAudit) -> &mut Instance {
        self.instances.entry(case.step.intent.parent.unwrap_or_default()).or_default()
    }

    /// Hands a confined step to its rule. There is no wildcard, so a new operation must be given a rule.
    fn dispatch(&mut self, audited: &AuditedComponent, case: &mut StepAudit) {
        let is_harness = audited.component.role == Role::Harness;
        match &case.step.intent.call.op {
            Op::Run | Op::Tool => self.judge_instance(audited, case),
            Op::Load => self.judge_load(audited, case),
            Op::Model | Op::Exchange | Op::ListTools | Op::Listen | Op::Say if !is_harness => {
                case.forbid(calls::HARNESS_ONLY)
            }
            Op::Model => calls::judge_model(case),
            Op::Exchange => requests::judge_exchange(case),
            Op::File { handle, action } => self.instance(case).handles.judge(case, *handle, action),
            Op::Http { request } => {
                if case.effect != Effect::Refused {
                    self.instance(case).requests.insert(*request);
                }
                requests::judge_http(case);
            }
            Op::Response { request } | Op::Receive { request, .. } => {
                let has_content = case.step.answer().is_some_and(|answer| {
                    !answer.data.is_empty() || !answer.detail.is_empty() || !answer.numbers.is_empty()
                });
                if has_content && !self.instance(case).requests.contains(request) {
                    case.doubt("it answers a request that was refused or is not recorded");
                }
            }
            Op::Store(action) => calls::judge_store(case, action),
            Op::Socket | Op::Dns => calls::judge_never_granted(case, "no component may use sockets or DNS"),
            Op::Import => {
                calls::judge_never_granted(case, "no component may use an import that Verbatim does not offer")
            }
            Op::Environment => calls::judge_environment(case),
            Op::Folders => calls::judge_folders(case),
            Op::Mcp { .. }
            | Op::Process
            | Op::Unrecognised
            | Op::Sandbox
            | Op::Command
            | Op::Path
            | Op::Snapshot { .. } => case.doubt("no confined component takes such a step"),
            Op::ListTools
            | Op::Listen
            | Op::Say
            | Op::Approval { .. }
            | Op::Abandon { .. }
            | Op::Print { .. }
            | Op::Clock { .. }
            | Op::Random { .. }
            | Op::Poll { .. } => {}
        }
    }

    fn judge_contained(&mut self, audited: &AuditedComponent, case: &mut StepAudit, outline: &Outline) {
        if outline.kind == Kind::Load {
            self.judge_load(audited, case);
        }
        let is_loaded = outline.kind == Kind::Process && self.is_loaded(audited, outline.step);
        self.contained.judge(case, outline, is_loaded);
    }

    fn judge_load(&mut self, audited: &AuditedComponent, case: &mut StepAudit) {
        let is_approved = approvals::require(case, Gate::Load);
        if let Some(frame) = self.journal.frames_of(case.number()).last().filter(|_| is_approved) {
            self.loaded.entry(audited.component.id).or_insert(*frame);
        }
    }

    /// Whether loading a component was approved before a step began.
    fn is_loaded(&self, audited: &AuditedComponent, step: u64) -> bool {
        let began = self.journal.frames_of(step).first().copied();
        self.loaded.get(&audited.component.id).is_some_and(|frame| Some(*frame) < began)
    }

    fn judge_instance(&self, audited: &AuditedComponent, case: &mut StepAudit) {
        let component = &audited.component;
        let intent = &case.step.intent;
        let is_run = intent.call.op == Op::Run;
        if case.effect == Effect::Happened {
            if audited.is_missing_from_spec {
                case.violate("the spec has no component of this name");
            }
            if component.role != if is_run { Role::Harness } else { Role::Tool } {
                case.doubt("the step does not fit its component's role");
            }
        }
        calls::judge_instance(case, self.is_loaded(audited, intent.step));
    }
}
