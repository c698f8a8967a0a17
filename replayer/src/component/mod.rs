//! Replays confined components. Each run and tool call is executed alone against its own recorded answers.
//!
//! Nothing here can reach a file, a store or the network: the only effect handlers are `ExactTape` and `RebuildTape`.

mod compare;
mod execution;
pub(crate) mod model_settings;
mod rebuild;
mod report;
mod tape;
mod tool_list;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};
use verbatim_format::{
    Code, Component, InReplay, Journal, Kind, Limits, Origin, Outline, ReadError, Role, Status, UserError,
    Verdict as Checked,
};
use verbatim_recorder::Engine;
use verbatim_recorder::component::engine::{Program, read_component};

pub(crate) use self::compare::{as_asked, call_line};
pub(crate) use self::execution::{Execution, PARENT_ENGINE, effects_of};
pub use self::report::{Comparison, Divergence, DivergenceKind, Report, Verdict};
use crate::steps::{REVOKED, is_instance, is_unknown_tool, not_replayed};

/// What to replay, and under which limits.
#[derive(Clone)]
pub struct Options {
    /// Other builds to run, by component name. Only their side effects and results are compared.
    pub replacements: Vec<(String, Arc<Program>)>,
    /// Replays only the run or tool call that holds this step.
    pub step: Option<u64>,
    /// No journal can raise a limit past these.
    pub ceiling: Limits,
    /// Whether a journal from an unknown signer is kept from matching.
    pub needs_trust: bool,
    /// Whether likely secrets are masked in what a divergence shows.
    pub masks_secrets: bool,
    /// Once set, the replay ends as incomplete.
    pub cancel: Arc<AtomicBool>,
}

impl Default for Options {
    fn default() -> Self {
        // A replay may be slower than its recording, which could use all of the usual time.
        let ceiling = Limits { time: 5 * Limits::default().time, ..Limits::default() };
        Self {
            replacements: Vec::new(),
            step: None,
            ceiling,
            needs_trust: false,
            masks_secrets: false,
            cancel: Arc::default(),
        }
    }
}

impl Options {
    /// Loads the build at `path` to run in place of the component called `name`.
    pub fn replace(&mut self, engine: &Engine, name: &str, path: &Path) -> Result<()> {
        anyhow::ensure!(self.replacements.iter().all(|(own, _)| own != name), "`{name}` has two replacements");
        let program =
            engine.load(name, &read_component(path)?).with_context(|| format!("cannot load {}", path.display()))?;
        self.replacements.push((name.into(), program));
        Ok(())
    }
}

/// Executes the components of a journal again. `checked` is the verifier's report on the whole journal. `on_matched` is
/// called with the step of each run and tool call that matches.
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
        first_unreplayed: None,
        has_compared_tools: false,
    };
    let problem = checked.problem.as_ref().map(|problem| problem.cause.as_str()).unwrap_or_default();
    match checked.verdict {
        Checked::Broken | Checked::Conflict => replay.report.mark_broken(problem),
        Checked::Unsupported => {
            replay.report.mark_incomplete(format!("this release cannot read all of the journal: {problem}"))
        }
        _ if checked.has_revoked_signer => replay.report.mark_incomplete(REVOKED),
        _ if options.needs_trust && !checked.trusted => {
            replay.report.mark_incomplete("it is not signed by the key that was given")
        }
        _ => {
            if !checked.sealed || checked.problem.is_some() {
                replay.report.mark_incomplete("the journal has no seal, so more may have happened");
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
    /// The code that has been loaded, by component number.
    programs: BTreeMap<u32, Arc<Program>>,
    /// The first step of an outside party that this replay can neither execute nor take as evidence.
    first_unreplayed: Option<Outline>,
    /// Whether the tools of the replacements have been compared, which is needed only once.
    has_compared_tools: bool,
}

/// Whether a component was started for this step. One with no outcome may have been.
fn was_executed(outline: &Outline) -> bool {
    is_instance(outline) && (outline.is_executed || outline.status.is_none())
}

impl Replay<'_> {
    fn run(&mut self, on_matched: &mut dyn FnMut(u64)) {
        let journal = self.journal;
        let lineage = |step| std::iter::successors(journal.outline(step), |below| journal.outline(below.parent?));
        let steps = match self.options.step.map(|step| lineage(step).find(is_instance)) {
            Some(Some(instance)) => instance.step..=instance.step,
            Some(None) if self.options.step.and_then(|step| journal.outline(step)).is_none() => {
                return self
                    .report
                    .mark_incomplete(format!("it has no such step: its steps are 1 to {}", journal.step_count()));
            }
            Some(None) => return self.report.mark_incomplete("that step is not part of a run or tool call"),
            None => 1..=journal.step_count(),
        };
        for outline in steps.filter_map(|step| journal.outline(step)) {
            if self.report.is_decided_before(outline.step) {
                break;
            }
            if let Err(error) = self.compare_tools(&outline) {
                self.report.add_failure(outline.step, error);
            }
            match self.visit(&outline) {
                Ok(true) => on_matched(outline.step),
                Ok(false) => {}
                Err(error) => self.report.add_failure(outline.step, error),
            }
        }
        for (name, _) in self.options.replacements.iter().filter(|(name, _)| !self.called.contains(name.as_str())) {
            self.report
                .mark_incomplete(format!("no component named `{name}` was called, so its replacement was not tried"));
        }
        if self.report.executed == 0 {
            self.report.mark_incomplete("no component was executed");
        }
        if let Some(outline) = &self.first_unreplayed {
            self.report.mark_incomplete(not_replayed(outline));
        }
    }

    /// If the step shows that a list of tools was given out, checks that the replacements would leave it as it was.
    fn compare_tools(&mut self, outline: &Outline) -> Result<()> {
        let journal = self.journal;
        let options = self.options;
        let is_wanted = !options.replacements.is_empty() && options.step.is_none() && !self.has_compared_tools;
        if !is_wanted || !matches!(outline.kind, Kind::Setup | Kind::Tool) {
            return Ok(());
        }
        let step = journal.step(outline.step)?;
        let is_implied = outline.kind == Kind::Tool && tool_list::implies_a_list(journal, &step)?;
        for component in journal.components().iter().filter(|component| component.role == Role::Tool) {
            let replacement = options.replacements.iter().find(|(name, _)| *name == component.name);
            let Some((name, program)) = replacement.filter(|(_, new)| component.digest != Some(new.digest)) else {
                continue;
            };
            let recorded = if is_implied {
                self.has_compared_tools = true;
                Some(tool_list::offered_by(name, &*self.program(component)?))
            } else {
                tool_list::recorded_in(journal, &step, name)?
            };
            if let Some(recorded) = recorded {
                self.has_compared_tools = true;
                self.report.comparison = Comparison::Outward;
                tool_list::compare(outline.step, name, &recorded, program)?;
                match self.program(component) {
                    Ok(old) if tool_list::has_moved_function(&old, program) => self
                        .report
                        .mark_incomplete("a function has moved to another interface, so its description may differ"),
                    Ok(_) => {}
                    Err(error) => self.report.add_failure(
                        outline.step,
                        error
                            .context("only the recorded build shows whether a function has moved to another interface"),
                    ),
                }
            }
        }
        Ok(())
    }

    /// Accounts for one step. Returns true if it was executed and matched.
    fn visit(&mut self, outline: &Outline) -> Result<bool> {
        let journal = self.journal;
        let parent = outline.parent.and_then(|parent| journal.outline(parent));
        // The replay of an instance compares the steps directly beneath it.
        if parent.as_ref().is_some_and(was_executed) && !is_instance(outline) {
            return Ok(false);
        }
        let component = journal.component(outline.component).context("the step's component is not declared")?;
        if component.origin != Origin::Confined {
            self.visit_outside(outline, &component);
            return Ok(false);
        }
        let is_evidence = match outline.replay {
            InReplay::Instance => return self.visit_instance(outline, &component),
            // Only an import has unrecognised records.
            InReplay::Evidence => outline.kind != Kind::Unrecognised,
            // All that the host relays for a component are the attempts of its model calls.
            InReplay::Relayed => {
                outline.kind == Kind::Exchange && parent.is_some_and(|parent| parent.kind == Kind::Model)
            }
            InReplay::SideEffect | InReplay::Query => false,
        };
        if is_evidence { Ok(false) } else { Err(execution::stray(journal, outline.step, &component.name)) }
    }

    /// Accounts for a step of a process, an MCP server or a transcript, none of which can be executed here.
    fn visit_outside(&mut self, outline: &Outline, component: &Component) {
        if outline.kind == Kind::Model && component.origin == Origin::Imported {
            return self.report.mark_incomplete("a transcript holds no code and no requests to replay");
        }
        if matches!(outline.kind, Kind::Model | Kind::Exchange | Kind::Mcp) || component.role == Role::Server {
            return self.report.mark_incomplete(
                "an outside process made calls too; `verbatim replay JOURNAL -- COMMAND` replays those",
            );
        }
        let is_evidence = match outline.replay {
            // This is the life of a process. Its calls are steps of their own.
            InReplay::Relayed => true,
            InReplay::Evidence => outline.kind != Kind::Unrecognised || component.origin == Origin::Imported,
            InReplay::Instance => is_unknown_tool(self.journal, outline),
            InReplay::SideEffect | InReplay::Query => false,
        };
        if !is_evidence && self.first_unreplayed.is_none() {
            self.first_unreplayed = self.journal.outline(outline.step);
        }
    }

    /// Executes a run or tool call again, unless it was refused or answered before any code ran.
    fn visit_instance(&mut self, outline: &Outline, component: &Component) -> Result<bool> {
        let journal = self.journal;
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
            None => self.program(component)?,
        };
        self.report.executed += 1;
        let execution = Execution::new(journal, step.clone(), component)?;
        self.report.fuel_compared &= replacement.is_none() && execution.is_same_engine;
        let options = self.options;
        // The recorded build is replayed exactly under `--with` too, so it matches whenever the journal does.
        if replacement.is_none() || component.digest == Some(program.digest) {
            return execution.replay(&program, None, options).map(|()| true);
        }
        let recorded = || self.program(component);
        let run = |program: &Program, trial| {
            Execution::new(journal, step.clone(), component)?.replay(program, Some(trial), options)
        };
        rebuild::replay_rebuild(&program, recorded, run).map(|()| true)
    }

    /// Loads a component's code. The engine's cache is no source for it, because the verdict must not depend on which
    /// other journals were replayed before.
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
            let cause = format!("the code of `{name}` is neither in the journal nor in this home");
            UserError::new(cause, "`verbatim pack` makes a copy that has it, unless it was erased")
        })?;
        let program = self
            .engine
            .load_within(name, &code, &self.options.ceiling)
            .with_context(|| format!("cannot load `{name}`"))?;
        Ok(self.programs.entry(component.id).or_insert(program).clone())
    }
}
