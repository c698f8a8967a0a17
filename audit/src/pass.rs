//! The walk over a journal: who each step belongs to, and which rule it goes to.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use verbatim_format::{
    self as format, Code, Component, Gate, Grants, InAudit, Journal, Kind, Op, Origin, Outline, Role, Status, Step,
    Trust,
};

use super::case::{Case, shown};
use super::effect::Effect;
use super::files::Handles;
use super::flows::Flows;
use super::outside::Outside;
use super::report::{Access, Decision, Report, Ruling, Rulings, Verdict};
use super::tally::{Heading, Tally};
use super::{Progress, approvals, calls, requests};

struct Party {
    component: Component,
    /// False too if its grants are unreadable.
    is_confined: bool,
    is_missing_from_spec: bool,
    grants: Grants,
    declared: Grants,
}

/// What one run or tool call holds.
#[derive(Default)]
struct Instance {
    handles: Handles,
    /// The requests that were not refused.
    requests: HashSet<u32>,
}

struct Pass<'a> {
    journal: &'a Journal,
    is_hypothetical: bool,
    parties: &'a [Party],
    tallies: Vec<Tally>,
    instances: HashMap<u64, Instance>,
    /// Finished instances are forgotten when there are this many.
    sweep_at: usize,
    /// For each component whose loading was approved, the frame that says so.
    loaded: HashMap<u32, u64>,
    outside: Outside,
    flows: Flows,
    rulings: Rulings,
}

pub(super) fn run(
    journal: &Journal,
    trust: &Trust,
    spec: Option<&[(String, Grants)]>,
    progress: Progress,
) -> ControlFlow<(), Report> {
    let mut doubts = Vec::new();
    loop {
        progress(0, journal.step_count())?;
        match journal.advance() {
            Ok(true) => {}
            Ok(false) => break,
            Err(error) => break doubts.push(format!("the journal cannot be read to its end: {error}")),
        }
    }
    // In this order, since the journal may be growing: no step may be newer than the list of components.
    let integrity = journal.report(trust);
    let steps = journal.step_count();
    let (parties, tallies): (Vec<_>, Vec<_>) =
        journal.components().into_iter().map(|component| admit(journal, component, spec)).unzip();
    doubts.extend(doubt_of(&integrity, journal).map(String::from));

    let confined_tools = parties.iter().filter(|party| party.is_confined && party.component.role == Role::Tool);
    let mut pass = Pass {
        journal,
        is_hypothetical: spec.is_some(),
        parties: &parties,
        tallies,
        instances: HashMap::new(),
        sweep_at: 64,
        loaded: HashMap::new(),
        outside: Outside::new(spec, confined_tools.clone().map(|party| party.component.name.as_str())),
        flows: Flows::of_requests(journal, steps, progress)?,
        rulings: Rulings::default(),
    };
    for outline in (1..=steps).filter_map(|step| journal.outline(step)) {
        progress(outline.step, steps)?;
        pass.judge(&outline);
    }
    pass.outside.settle(&mut pass.tallies, &mut pass.rulings);

    let floor = match integrity.verdict {
        format::Verdict::Broken | format::Verdict::Conflict => Verdict::Broken,
        _ if !doubts.is_empty() => Verdict::Unproven,
        _ => Verdict::Held,
    };
    let mut components: Vec<_> = pass.tallies.into_iter().map(Tally::finish).collect();
    let inherited: Vec<_> = components.iter().map(|component| component.inherited).collect();
    for (component, party) in components.iter_mut().zip(&parties) {
        component.verdict = component.verdict.max(floor);
        if party.is_confined && component.role == Role::Harness {
            let tools = confined_tools.clone().map(|tool| tool.component.id);
            component.through_tools = tools.filter(|id| inherited[*id as usize - 1] == component.inherited).collect();
        }
    }
    // These take nothing from the proof about a confined component whose own facts are all there.
    if integrity.verdict != format::Verdict::Redacted && !integrity.erasures.is_empty() {
        doubts.push("parts of it were erased".into());
    }
    if integrity.origin == Some(Origin::Observed) {
        doubts.push("it shows what passed through Verbatim; the observed process may have done more".into());
    } else if components.is_empty() && doubts.is_empty() {
        doubts.push("it declares no component".into());
    }
    let floor = if doubts.is_empty() { floor } else { floor.max(Verdict::Unproven) };
    let (flows, more_flows) = pass.flows.finish();
    ControlFlow::Continue(Report {
        verdict: components.iter().map(|component| component.verdict).fold(floor, Verdict::max),
        session: integrity.session,
        origin: integrity.origin,
        integrity: integrity.verdict,
        trusted: integrity.trusted,
        steps,
        doubts,
        components,
        flows,
        more_flows,
        rulings: pass.rulings,
    })
}

fn doubt_of(integrity: &format::Report, journal: &Journal) -> Option<&'static str> {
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

fn admit(journal: &Journal, component: Component, spec: Option<&[(String, Grants)]>) -> (Party, Tally) {
    let declared = match (component.origin, journal.read_grants(&component)) {
        (Origin::Confined, Ok(Some(grants))) => Ok(grants),
        (Origin::Confined, Ok(None)) => Err("it declares no grants".into()),
        (Origin::Confined, Err(error)) => Err(format!("its grants cannot be read: {error}")),
        (Origin::Observed, _) => Err("it was not confined, so it may have done more than is recorded".into()),
        (Origin::Imported, _) => Err("it was imported, so it may have done more than is recorded".into()),
    };
    let in_spec = spec.map(|spec| spec.iter().find(|(name, _)| *name == component.name).map(|(_, grants)| grants));
    let grants = match in_spec {
        Some(grants) => grants.cloned().unwrap_or_default(),
        None => declared.clone().unwrap_or_default(),
    };
    let mut tally = Tally::new(&component, declared.is_ok().then(|| grants.clone()));
    if let Err(reason) = &declared {
        tally.find(Heading::Doubt, None, "", reason);
    }
    let (is_confined, is_missing_from_spec) = (declared.is_ok(), in_spec == Some(None));
    (Party { component, is_confined, is_missing_from_spec, grants, declared: declared.unwrap_or_default() }, tally)
}

impl<'a> Pass<'a> {
    fn party(&self, id: u32) -> &'a Party {
        &self.parties[id as usize - 1]
    }

    fn judge(&mut self, outline: &Outline) {
        let party = self.party(outline.component);
        let parent = outline.parent.and_then(|parent| self.journal.outline(parent));
        let is_in_place = !party.is_confined || self.is_in_place(outline, parent.as_ref());
        // Most steps need no grant, and the index says all that matters about them.
        let needs_no_grant = outline.audit == InAudit::Free;
        if needs_no_grant
            && is_in_place
            && outline.is_proven
            && outline.status.is_some_and(|status| status != Status::Denied)
        {
            return;
        }
        let step = match self.journal.step(outline.step) {
            Ok(step) => step,
            Err(error) => {
                let rule = format!("the step cannot be read: {error}");
                self.tallies[outline.component as usize - 1].find(Heading::Doubt, Some(outline.step), "", &rule);
                return self.rulings.set(outline.step, Ruling { decision: Decision::Unproven, rule });
            }
        };
        let is_supplied = self.is_supplied(&step);
        self.tallies[outline.component as usize - 1].report.inherited |= step.intent.inherited || is_supplied;
        if is_supplied && outline.is_proven {
            let rule = "its answer was supplied at the fork, and no call was made".into();
            return self.rulings.set(outline.step, Ruling { decision: Decision::Allowed, rule });
        }
        let effect = Effect::of(self.journal, &step);
        let caller = parent.map(|parent| self.party(parent.component)).filter(|caller| caller.is_confined);
        if let Some(caller) = caller.filter(|_| outline.kind == Kind::Tool) {
            if caller.component.role != Role::Harness {
                self.charge(caller, &step, effect, outline, |_, case| case.forbid(calls::HARNESS_ONLY));
                if effect == Effect::Refused {
                    return;
                }
            } else if effect == Effect::Happened {
                let tool = shown(self.journal, step.intent.call.target);
                self.tallies[caller.component.id as usize - 1].reached(outline.step, Access::Tool, &tool);
            }
        }
        self.charge(party, &step, effect, outline, |pass, case| {
            if !party.is_confined {
                return pass.outside.judge(case);
            }
            if !is_in_place {
                case.doubt("it is not beneath a run or call of its own component");
            }
            pass.dispatch(party, case);
            match outline.status {
                None => case.doubt("it has no outcome"),
                Some(Status::Denied) if effect == Effect::Happened => {
                    case.doubt("it is marked as refused, but took effect")
                }
                _ => {}
            }
        });
        if party.is_confined && effect == Effect::Happened {
            self.flows.follow(self.journal, &step, &party.component.name);
        }
        if self.outside.is_full() {
            self.outside.settle(&mut self.tallies, &mut self.rulings);
        }
        if self.instances.len() >= self.sweep_at {
            let ended = |step: &u64| self.journal.outline(*step).and_then(|instance| instance.ended);
            self.instances.retain(|step, _| ended(step).is_none_or(|ended| ended >= outline.began));
            self.sweep_at = 64 + 2 * self.instances.len();
        }
    }

    /// Judges a step on the account of `party`.
    fn charge(
        &mut self,
        party: &Party,
        step: &Step,
        effect: Effect,
        outline: &Outline,
        judge: impl FnOnce(&mut Self, &mut Case),
    ) {
        let mut tallies = std::mem::take(&mut self.tallies);
        let mut case = Case {
            journal: self.journal,
            step,
            effect,
            is_proven: outline.is_proven,
            grants: &party.grants,
            declared: &party.declared,
            is_hypothetical: self.is_hypothetical,
            tally: &mut tallies[party.component.id as usize - 1],
            ruling: None,
        };
        judge(self, &mut case);
        // The step that an approval decides is the refusal, so that it counts once.
        if effect == Effect::Refused && outline.kind != Kind::Approval {
            case.note_refusal();
        }
        if !outline.is_proven {
            case.tally.find(Heading::Doubt, Some(outline.step), "", "no signature covers it");
            case.rule(Decision::Unproven, "no signature covers it");
        }
        if let Some(ruling) = case.ruling {
            self.rulings.set(outline.step, ruling);
        }
        self.tallies = tallies;
    }

    /// A step that names another component than its instance would be judged by the wrong grants.
    fn is_in_place(&self, outline: &Outline, parent: Option<&Outline>) -> bool {
        let own = &self.party(outline.component).component;
        let is_own = |parent: &Outline| {
            let other = &self.party(parent.component).component;
            other.id == own.id || (other.role == own.role && other.name == own.name && self.is_carried(outline.step))
        };
        match (outline.kind, parent) {
            (Kind::Load, _) | (Kind::Approval, Some(_)) | (Kind::Run | Kind::Tool, None) => true,
            (Kind::Run | Kind::Tool, Some(parent)) if !self.party(parent.component).is_confined => true,
            (Kind::Tool, Some(parent)) => matches!(parent.kind, Kind::Run | Kind::Tool),
            (Kind::Run, Some(_)) | (_, None) => false,
            (Kind::Exchange, Some(parent)) => parent.kind == Kind::Model && is_own(parent),
            (_, Some(parent)) => matches!(parent.kind, Kind::Run | Kind::Tool) && is_own(parent),
        }
    }

    /// In a fork, what is inherited or supplied stays under the parent's declarations, even inside a live instance.
    fn is_carried(&self, step: u64) -> bool {
        self.journal.step(step).is_ok_and(|step| step.intent.inherited || self.is_supplied(&step))
    }

    /// The user gave this answer at a fork, in place of the call, and nothing shows that the call was made after all.
    fn is_supplied(&self, step: &Step) -> bool {
        matches!(step.intent.call.op, Op::Model | Op::Tool | Op::Listen)
            && step.answer().is_some_and(|answer| answer.has_code(Code::Supplied) && answer.fuel.is_none())
            && step.facts.is_empty()
            && self.journal.outline(step.intent.step).is_some_and(|outline| !outline.has_children)
            && self.journal.start().is_some_and(|start| start.parent.is_some())
    }

    fn instance(&mut self, case: &Case) -> &mut Instance {
        self.instances.entry(case.step.intent.parent.unwrap_or_default()).or_default()
    }

    fn dispatch(&mut self, party: &Party, case: &mut Case) {
        let is_harness = party.component.role == Role::Harness;
        match &case.step.intent.call.op {
            Op::Run | Op::Tool => self.judge_instance(party, case),
            Op::Load => {
                let is_approved = approvals::require(case, Gate::Load);
                if let Some(frame) = self.journal.frames_of(case.number()).last().filter(|_| is_approved) {
                    self.loaded.entry(party.component.id).or_insert(*frame);
                }
            }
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
            Op::Socket | Op::Dns => calls::judge_socket(case),
            Op::Environment => calls::judge_environment(case),
            Op::Folders => calls::judge_folders(case),
            Op::Mcp { .. } | Op::Process | Op::Unrecognised => case.doubt("no confined component takes such a step"),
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

    fn judge_instance(&self, party: &Party, case: &mut Case) {
        let (component, intent) = (&party.component, &case.step.intent);
        let is_run = intent.call.op == Op::Run;
        if case.effect == Effect::Happened {
            if party.is_missing_from_spec {
                case.violate("the spec has no component of this name");
            }
            if component.role != if is_run { Role::Harness } else { Role::Tool } {
                case.doubt("the step does not fit its component's role");
            }
        }
        let began = self.journal.frames_of(intent.step).first().copied();
        let is_loaded = self.loaded.get(&component.id).is_some_and(|frame| Some(*frame) < began);
        calls::judge_instance(case, is_loaded);
    }
}
