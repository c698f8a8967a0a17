//! Re-executes one tool call or the whole session in the background.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use verbatim_format::text::count;
use verbatim_format::{Home, Kind, Outline};
use verbatim_recorder::Engine;
use verbatim_replayer::component::{self, Options, Report, Verdict};

use super::checks::Opened;
use super::session::Session;
use crate::document::Document;
use crate::keys::{Action, Tab};
use crate::panes;
use crate::styled::{Line, Tone};
use crate::worker::{Desk, Worker};

enum News {
    Matched(u64),
    Done(Result<Box<Report>, String>),
}

type Question = (Arc<verbatim_format::Report>, Options);

pub struct Replay {
    worker: Worker<Question, News>,
    cancel: Arc<AtomicBool>,
    /// What was last replayed, in words. Empty before the first time.
    scope: String,
    /// Runs and tool calls.
    matched: HashSet<u64>,
    diverged: Option<u64>,
    pub document: Arc<Document>,
}

impl Replay {
    pub fn new(opened: Arc<Opened>, home: Home) -> Self {
        let worker = Worker::spawn(move |mut desk: Desk<Question, News>| {
            let mut engine = None;
            while let Some((checked, options)) = desk.next() {
                let report = engine.get_or_insert_with(|| Engine::new(&home)).as_ref().map(|engine| {
                    component::replay(engine, &opened.journal, &checked, &options, |step| {
                        desk.answer(News::Matched(step))
                    })
                });
                desk.answer(News::Done(report.map(Box::new).map_err(|error| format!("{error:#}"))));
            }
        });
        let (one, all) = (Action::ReplayCall.key(), Action::ReplaySession.key());
        let words =
            format!("{one} executes the focused tool call again, and {all} the whole session. No effect is repeated.");
        let document = Arc::new(Document::of(Tone::Faint, &words));
        Self { worker, cancel: Arc::default(), scope: String::new(), matched: HashSet::new(), diverged: None, document }
    }

    pub fn stop(&mut self) {
        self.cancel.store(true, Ordering::Relaxed);
    }

    pub fn has_begun(&self) -> bool {
        !self.scope.is_empty()
    }

    pub fn progress(&self) -> Option<Line> {
        let words = format!("Replaying… {} matched; {} stops it", self.matched.len(), Action::Cancel.key());
        self.worker.is_busy().then(|| Line::of(Tone::Plain, words))
    }

    /// A step is compared with the run or tool call that made it. What the host did beneath it is only evidence.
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

impl Session {
    pub(super) fn start_replay(&mut self, is_whole: bool) {
        let Some(checked) = self.checks.report.clone().filter(|_| self.checks.failure.is_none()) else {
            return self.say(Tone::Warning, "Only a journal that has been checked to its end can be replayed.");
        };
        let journal = &self.opened.journal;
        let mut lineage =
            std::iter::successors(journal.outline(self.subject().step), |below| journal.outline(below.parent?));
        let (step, scope) = match lineage.find(|outline| matches!(outline.kind, Kind::Run | Kind::Tool)) {
            _ if is_whole => (None, "The whole session".into()),
            Some(Outline { step, kind: Kind::Tool, .. }) => (Some(step), format!("The tool call at step {step}")),
            Some(Outline { step, .. }) => (Some(step), format!("The harness's run at step {step}, without its tools")),
            None => return self.say(Tone::Plain, "This step is no part of a tool call."),
        };
        let replay = &mut self.replay;
        replay.stop();
        if is_whole {
            (replay.diverged, replay.matched) = Default::default();
        }
        (replay.cancel, replay.scope) = (Arc::default(), scope);
        replay.document = Arc::new(Document::of(Tone::Faint, "Replaying…"));
        replay.worker.ask((checked, Options { step, cancel: replay.cancel.clone(), ..Options::default() }));
    }

    /// Whether anything came.
    pub(super) fn collect_replay(&mut self) -> bool {
        let (was_busy, news) = (self.replay.worker.is_busy(), self.replay.worker.answers());
        let has_news = !news.is_empty() || was_busy != self.replay.worker.is_busy();
        for news in news {
            match news {
                News::Matched(step) => _ = self.replay.matched.insert(step),
                News::Done(Ok(report)) => self.conclude(&report),
                News::Done(Err(error)) => {
                    self.replay.document = Arc::new(Document::of(Tone::Bad, &format!("Cannot replay: {error}")));
                    self.tab = Tab::Replay;
                }
            }
        }
        has_news
    }

    fn conclude(&mut self, report: &Report) {
        let replay = &mut self.replay;
        replay.document = Arc::new(panes::replay(&replay.scope, report));
        if report.verdict == Verdict::Broken {
            replay.matched.clear();
        }
        if report.verdict == Verdict::Matched {
            let words = format!("{} matched: {} executed again.", replay.scope, count(report.executed, "instance"));
            return self.say(Tone::Good, words);
        }
        if let Some(divergence) = &report.divergence {
            replay.diverged = Some(divergence.step);
            self.jump(divergence.step);
        }
        self.tab = Tab::Replay;
    }
}
