//! Does it happen again? Each run and tool call is executed alone against its own recorded answers.
//!
//! Nothing here can reach a file, a store or the network: the only lines are the tape and its outward reading.

mod compare;
mod execution;
mod outward;
mod report;
mod tape;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};
use verbatim_format::{Code, Component, Journal, Kind, Limits, Origin, Outline, ReadError, Status, Verdict as Checked};
use verbatim_recorder::Engine;
use verbatim_recorder::component::engine::{Program, read_component};

pub(crate) use self::compare::{as_asked, call_line};
pub(crate) use self::execution::{Execution, PARENT_ENGINE, effects_of};
pub use self::report::{Comparison, Divergence, DivergenceKind, Report, Verdict};

#[derive(Clone)]
pub struct Options {
    /// Other builds, by component name. These are compared outwardly.
    pub replacements: Vec<(String, Arc<Program>)>,
    /// Only the run or tool call that holds this step.
    pub step: Option<u64>,
    /// No journal can raise a limit past these.
    pub ceiling: Limits,
    /// Whether a journal from an unknown signer is kept from matching.
    pub needs_trust: bool,
    /// Once set, the replay ends as incomplete.
    pub cancel: Arc<AtomicBool>,
}

impl Default for Options {
    fn default() -> Self {
        // A replay may be slower than its recording, which could use all of the usual time.
        let ceiling = Limits { time: 5 * Limits::default().time, ..Limits::default() };
        Self { replacements: Vec::new(), step: None, ceiling, needs_trust: false, cancel: Arc::default() }
    }
}

impl Options {
    pub fn replace(&mut self, engine: &Engine, name: &str, path: &Path) -> Result<()> {
        anyhow::ensure!(self.replacements.iter().all(|(own, _)| own != name), "`{name}` has two replacements");
        let program =
            engine.load(name, &read_component(path)?).with_context(|| format!("cannot load {}", path.display()))?;
        self.replacements.push((name.into(), program));
        Ok(())
    }
}

/// `checked` is the report of this journal, read to its end. `on_matched` hears of each run and tool call that matches.
pub fn replay(
    engine: &Engine,
    journal: &Arc<Journal>,
    checked: &verbatim_format::Report,
    options: &Options,
    mut on_matched: impl FnMut(u64),
) -> Report {
    let mut replay = Replay {
        engine,
        journal,
        options,
        report: Report::new(checked),
        called: BTreeSet::new(),
        programs: BTreeMap::new(),
    };
    let problem = checked.problem.as_ref().map(|problem| problem.cause.as_str()).unwrap_or_default();
    match checked.verdict {
        Checked::Broken | Checked::Conflict => replay.report.break_down(problem),
        Checked::Unsupported => replay.report.doubt(format!("this release cannot read all of the journal: {problem}")),
        _ if options.needs_trust && !checked.trusted => {
            replay.report.doubt("it is not signed by the key that was given")
        }
        _ => {
            if !checked.sealed || checked.problem.is_some() {
                replay.report.doubt("the journal has no seal, so more may have happened");
            }
            replay.run(&mut on_matched);
        }
    }
    replay.report
}

struct Replay<'a> {
    engine: &'a Engine,
    journal: &'a Arc<Journal>,
    options: &'a Options,
    report: Report,
    /// The names of the replacements that were executed.
    called: BTreeSet<&'a str>,
    /// By component.
    programs: BTreeMap<u32, Arc<Program>>,
}

fn is_instance(outline: &Outline) -> bool {
    matches!(outline.kind, Kind::Run | Kind::Tool)
}

impl Replay<'_> {
    fn run(&mut self, on_matched: &mut dyn FnMut(u64)) {
        let journal = self.journal;
        let lineage = |step| std::iter::successors(journal.outline(step), |below| journal.outline(below.parent?));
        let steps = match self.options.step.map(|step| lineage(step).find(is_instance)) {
            Some(Some(instance)) => instance.step..=instance.step,
            Some(None) if self.options.step.and_then(|step| journal.outline(step)).is_none() => {
                return self.report.doubt(format!("it has no such step: its steps are 1 to {}", journal.step_count()));
            }
            Some(None) => return self.report.doubt("that step is not part of a run or tool call"),
            None => 1..=journal.step_count(),
        };
        for outline in steps.filter_map(|step| journal.outline(step)) {
            if self.report.is_decided_before(outline.step) {
                break;
            }
            match self.visit(&outline) {
                Ok(true) => on_matched(outline.step),
                Ok(false) => {}
                Err(error) => self.report.take(outline.step, error),
            }
        }
        for (name, _) in self.options.replacements.iter().filter(|(name, _)| !self.called.contains(name.as_str())) {
            self.report.doubt(format!("no component named `{name}` was called, so its replacement was not tried"));
        }
        if self.report.executed == 0 {
            self.report.doubt("no component was executed");
        }
    }

    /// Whether the step was executed, and matched.
    fn visit(&mut self, outline: &Outline) -> Result<bool> {
        let journal = self.journal;
        let was_executed =
            |instance: &Outline| is_instance(instance) && (instance.is_executed || instance.status.is_none());
        let parent = outline.parent.and_then(|parent| journal.outline(parent));
        let is_compared_above = parent.is_some_and(|parent| was_executed(&parent));
        if is_compared_above && !is_instance(outline) {
            return Ok(false);
        }
        let component = journal.component(outline.component).context("the step's component is not declared")?;
        if component.origin != Origin::Confined {
            // The calls that an outside client made of confined tools are all that `serve` has to show.
            if matches!(outline.kind, Kind::Model | Kind::Exchange) || component.role == verbatim_format::Role::Server {
                self.report.doubt(match outline.kind {
                    Kind::Model if component.origin == Origin::Imported => {
                        "a transcript holds no code and no requests to replay"
                    }
                    _ => "an outside process made calls too; `verbatim replay JOURNAL -- COMMAND` replays those",
                });
            }
            return Ok(false);
        }
        if !is_instance(outline) {
            let is_evidence = matches!(outline.kind, Kind::Load | Kind::Approval | Kind::Exchange | Kind::Mcp);
            return if is_evidence { Ok(false) } else { Err(execution::stray(journal, outline.step, &component.name)) };
        }
        let replacement = self.options.replacements.iter().find(|(name, _)| *name == component.name);
        let step = journal.step(outline.step)?;
        let has_code = |code| step.answer().is_some_and(|answer| answer.has_code(code));
        if !(was_executed(outline) || replacement.is_some() && has_code(Code::BadArguments)) {
            let is_supplied = has_code(Code::Supplied) && journal.start().is_some_and(|start| start.parent.is_some());
            anyhow::ensure!(
                outline.status != Some(Status::Ok) || is_supplied,
                "it has a result, but no execution is recorded"
            );
            return Ok(false);
        }
        let program = match replacement {
            Some((name, program)) => {
                self.called.insert(name);
                self.report.comparison = Comparison::Outward;
                program.clone()
            }
            None => self.program(&component)?,
        };
        self.report.executed += 1;
        let execution = Execution::new(journal, step, &component)?;
        self.report.fuel_compared &= replacement.is_none() && execution.is_same_engine;
        execution.replay(&program, replacement.is_some(), self.options).map(|()| true)
    }

    /// The verdict must not depend on what another journal has brought, so each must have the code itself.
    fn program(&mut self, component: &Component) -> Result<Arc<Program>> {
        if let Some(program) = self.programs.get(&component.id) {
            return Ok(program.clone());
        }
        let name = &component.name;
        let digest = component.digest.with_context(|| format!("`{name}` has no code"))?;
        let carried = match self.journal.read_code(component) {
            Err(ReadError::Erased) => None,
            code => code?,
        };
        let code = carried.or_else(|| self.engine.home().component(&digest)).with_context(|| {
            format!("the code of `{name}` is neither in the journal nor in this home; `verbatim pack` makes a copy that has it")
        })?;
        let program = self.engine.load(name, &code).with_context(|| format!("cannot load `{name}`"))?;
        Ok(self.programs.entry(component.id).or_insert(program).clone())
    }
}
