//! Re-executes one tool call or the whole session in the background.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use verbatim_format::text::count;
use verbatim_format::{Home, Kind, Origin, Outline};
use verbatim_recorder::Engine;
use verbatim_replayer::component::{self, Options, Report, Verdict};

use super::checks::OpenJournal;
use super::session::SessionScreen;
use crate::document::Document;
use crate::keys::{Action, Tab};
use crate::panes;
use crate::styled::{Line, Tone};
use crate::worker::{Worker, WorkerContext};

#[derive(PartialEq)]
pub enum ReplayScope {
    /// The tool call or run that holds the focused step.
    Call,
    WholeSession,
}

enum ReplayUpdate {
    Matched(u64),
    Done(Result<Box<Report>, String>),
}

type ReplayRequest = (Arc<verbatim_format::Report>, Options);

pub struct Replay {
    worker: Worker<ReplayRequest, ReplayUpdate>,
    cancel: Arc<AtomicBool>,
    /// A description of what was last replayed. It is empty before the first replay.
    scope: String,
    /// The steps of the runs and tool calls that matched.
    matched: HashSet<u64>,
    diverged: Option<u64>,
    /// The result of the last replay, or that one is under way.
    pub document: Option<Arc<Document>>,
}

impl Replay {
    pub fn new(open_journal: Arc<OpenJournal>, home: Home) -> Self {
        let worker = Worker::spawn(move |mut context: WorkerContext<ReplayRequest, ReplayUpdate>| {
            let mut engine = None;
            while let Some((checked, options)) = context.next() {
                let report = engine.get_or_insert_with(|| Engine::new(&home)).as_ref().map(|engine| {
                    component::replay(engine, &open_journal.journal, &checked, &options, |step| {
                        context.answer(ReplayUpdate::Matched(step))
                    })
                });
                context.answer(ReplayUpdate::Done(report.map(Box::new).map_err(|error| format!("{error:#}"))));
            }
        });
        Self {
            worker,
            cancel: Arc::default(),
            scope: String::new(),
            matched: HashSet::new(),
            diverged: None,
            document: None,
        }
    }

    pub fn stop(&mut self) {
        self.cancel.store(true, Ordering::Relaxed);
    }

    pub fn progress(&self) -> Option<Line> {
        let words = format!("Replaying… {} matched; {} stops it", self.matched.len(), Action::Cancel.key());
        self.worker.is_busy().then(|| Line::of(Tone::Plain, words))
    }

    /// Returns a step's replay mark. A step matches if the run or tool call that made it does. The host's own steps
    /// beneath it are not compared, so they get no mark.
    pub fn mark(&self, outline: &Outline) -> Line {
        let instance = match outline.kind {
            Kind::Run | Kind::Tool => Some(outline.step),
            Kind::Approval | Kind::Load | Kind::Exchange => None,
            _ => outline.parent,
        };
        match instance.filter(|instance| outline.is_proven && self.matched.contains(instance)) {
            _ if self.diverged == Some(outline.step) => Line::of(Tone::Bad, "≠"),
            Some(_) => Line::of(Tone::Good, "="),
            None => Line::of(Tone::Plain, " "),
        }
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        self.stop();
    }
}

impl SessionScreen {
    pub(super) fn start_replay(&mut self, requested: ReplayScope) {
        let Some(checked) = self.checks.report.clone().filter(|_| self.checks.failure.is_none()) else {
            return self.notify(Tone::Warning, "Only a journal that has been checked to its end can be replayed.");
        };
        let journal = &self.open_journal.journal;
        let mut lineage =
            std::iter::successors(journal.outline(self.timeline.row().step), |below| journal.outline(below.parent?));
        let is_confined = |id| journal.component(id).is_some_and(|component| component.origin == Origin::Confined);
        let call = lineage.find(|it| matches!(it.kind, Kind::Run | Kind::Tool) && is_confined(it.component));
        let is_process = journal.start().is_some_and(|start| start.origin != Origin::Confined);
        let (step, scope) = match call {
            _ if is_process && (requested == ReplayScope::WholeSession || call.is_none()) => {
                self.replay.document = None;
                self.detail.forget();
                return self.tab = Tab::Replay;
            }
            _ if requested == ReplayScope::WholeSession => (None, "The whole session".into()),
            Some(Outline { step, kind: Kind::Tool, .. }) => (Some(step), format!("The tool call at step {step}")),
            Some(Outline { step, .. }) => (Some(step), format!("The harness's run at step {step}, without its tools")),
            None => return self.notify(Tone::Plain, "This step is no part of a tool call."),
        };
        let replay = &mut self.replay;
        replay.stop();
        if requested == ReplayScope::WholeSession {
            replay.diverged = None;
            replay.matched.clear();
        }
        replay.cancel = Arc::default();
        replay.scope = scope;
        replay.document = Some(Arc::new(Document::of(Tone::Faint, "Replaying…")));
        replay.worker.ask((checked, Options { step, cancel: replay.cancel.clone(), ..Options::default() }));
    }

    /// Takes the replay's updates, and returns whether the screen may have changed.
    pub(super) fn collect_replay(&mut self) -> bool {
        let was_busy = self.replay.worker.is_busy();
        let updates = self.replay.worker.answers();
        let has_updates = !updates.is_empty() || was_busy != self.replay.worker.is_busy();
        for update in updates {
            match update {
                ReplayUpdate::Matched(step) => _ = self.replay.matched.insert(step),
                ReplayUpdate::Done(Ok(report)) => self.show_replay_report(&report),
                ReplayUpdate::Done(Err(error)) => {
                    let document = Document::of(Tone::Bad, &format!("Cannot replay: {error}"));
                    self.replay.document = Some(Arc::new(document));
                    self.tab = Tab::Replay;
                }
            }
        }
        has_updates
    }

    fn show_replay_report(&mut self, report: &Report) {
        let replay = &mut self.replay;
        replay.document = Some(Arc::new(panes::replay(&replay.scope, report)));
        if report.verdict == Verdict::Broken {
            replay.matched.clear();
        }
        if report.verdict == Verdict::Matched {
            let words = format!("{} matched: {} executed again.", replay.scope, count(report.executed, "instance"));
            return self.notify(Tone::Good, words);
        }
        if let Some(divergence) = &report.divergence {
            replay.diverged = Some(divergence.step);
            self.jump(divergence.step);
        }
        self.tab = Tab::Replay;
    }
}
