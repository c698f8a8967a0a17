//! The labels of the visible rows. They are read in the background, so that a large step cannot stall scrolling.

use std::collections::HashMap;
use std::sync::Arc;

use verbatim_format::{Kind, Status};
use verbatim_inspect::view::{Branch, Description, byte_size, one_line};

use super::checks::OpenJournal;
use super::row::prompt_rows;
use crate::styled::{Line, Tone};
use crate::worker::{Worker, WorkerContext};

const LABEL_LENGTH: usize = 160;
const MAX_NOTES: usize = 8;
const MAX_KEPT: usize = 4096;

#[derive(Default)]
pub struct Label {
    pub words: Line,
    /// An HTTP status or exit status.
    pub status: Option<u64>,
    /// The prompts that have no step of their own.
    pub prompts: Vec<Line>,
    /// The reported tool calls, each with its outcome.
    pub calls: Vec<(Line, Option<Status>)>,
    /// The calls that ran at the provider or were cut short, each with a remark.
    pub notes: Vec<(Line, Line)>,
    /// The revision of the journal that it was read at, if more of the journal could change it.
    provisional: Option<u64>,
}

/// Parsing model traffic can take long, so every row gets a brief label from a thread that does none.
pub struct Labels {
    brief: LabelCache,
    full: LabelCache,
}

enum LabelDetail {
    Brief,
    Full,
}

struct LabelCache {
    worker: Worker<Vec<u64>, (u64, Label)>,
    asked: Vec<u64>,
    labels: HashMap<u64, Label>,
}

impl Labels {
    pub fn new(open_journal: &Arc<OpenJournal>) -> Self {
        Self {
            brief: LabelCache::new(open_journal.clone(), LabelDetail::Brief),
            full: LabelCache::new(open_journal.clone(), LabelDetail::Full),
        }
    }

    pub fn get(&self, step: u64) -> Option<&Label> {
        self.full.labels.get(&step).or(self.brief.labels.get(&step))
    }

    /// Requests the labels of `steps`. `turns` lists those among them that are model calls.
    pub fn want(&mut self, steps: &[u64], turns: &[u64], revision: u64) {
        self.brief.want(steps, revision);
        self.full.want(turns, revision);
    }

    /// Takes the labels that have arrived, and returns whether there were any.
    pub fn collect(&mut self) -> bool {
        self.brief.collect() | self.full.collect()
    }

    pub fn is_busy(&self) -> bool {
        self.brief.worker.is_busy() || self.full.worker.is_busy()
    }
}

impl LabelCache {
    fn new(open_journal: Arc<OpenJournal>, detail: LabelDetail) -> Self {
        let worker = Worker::spawn(move |mut context: WorkerContext<Vec<u64>, (u64, Label)>| {
            let mut view = open_journal.view();
            while let Some(steps) = context.next() {
                for step in steps.into_iter().take_while(|_| !context.is_stale()) {
                    let revision = open_journal.checks().revision;
                    let described = match detail {
                        LabelDetail::Brief => view.describe_briefly(step),
                        LabelDetail::Full => view.describe(step),
                    };
                    let label = match described {
                        Ok(description) => Label::of(&description, revision),
                        Err(error) => {
                            let words = Line::of(Tone::Bad, format!("unreadable: {}", open_journal.explain(&error)));
                            Label { words, ..Label::default() }
                        }
                    };
                    context.answer((step, label));
                }
            }
        });
        Self { worker, asked: Vec::new(), labels: HashMap::new() }
    }

    fn want(&mut self, steps: &[u64], revision: u64) {
        if self.labels.len() > MAX_KEPT {
            self.labels.retain(|step, _| steps.contains(step));
        }
        let is_fresh = |label: &Label| label.provisional.is_none_or(|read_at| read_at >= revision);
        let missing: Vec<_> =
            steps.iter().copied().filter(|step| !self.labels.get(step).is_some_and(is_fresh)).collect();
        if missing.iter().any(|step| !self.worker.is_busy() || !self.asked.contains(step)) {
            self.asked = missing.clone();
            self.worker.ask(missing);
        }
    }

    fn collect(&mut self) -> bool {
        let answers = self.worker.answers();
        let has_any = !answers.is_empty();
        self.labels.extend(answers);
        has_any
    }
}

pub fn outcome_tone(status: Option<Status>) -> Tone {
    match status {
        Some(Status::Ok) => Tone::Good,
        Some(Status::Error | Status::Denied) => Tone::Bad,
        Some(Status::Incomplete) | None => Tone::Warning,
    }
}

impl Label {
    fn of(step: &Description, revision: u64) -> Self {
        let answer = step.answer(LABEL_LENGTH);
        let headline = match step.target.rsplit_once('/') {
            // The program's folder would crowd out its arguments.
            Some((_, name)) if step.kind == Kind::Command => {
                one_line(&format!("{name} {}", step.excerpt), LABEL_LENGTH)
            }
            _ if answer.is_empty() => step.headline(LABEL_LENGTH),
            _ => answer,
        };
        let tone = if matches!(step.kind, Kind::Model | Kind::Tool | Kind::User) { Tone::Accent } else { Tone::Faint };
        let mut words = Line::of(tone, step.kind.into_str());
        if step.branch == Branch::Background {
            words.push(Tone::Faint, " in the background");
        }
        words.push(Tone::Plain, format!(" {headline}"));
        if matches!(step.action.as_str(), "read" | "write")
            && step.kind == Kind::File
            && step.outcome == Some(Status::Ok)
        {
            words.push(Tone::Faint, format!(" {}", byte_size(step.request_bytes.max(step.response_bytes))));
        }

        let tool = |words: String| Line::of(Tone::Accent, "tool ").and(Tone::Plain, words);
        let at_provider = step.model.iter().flat_map(|model| &model.provider_tools).map(|used| {
            let words = format!("{} {}", one_line(&used.name, LABEL_LENGTH), one_line(&used.text, LABEL_LENGTH));
            (tool(words), Line::of(Tone::Warning, "beyond the grants"))
        });
        let calls = step.sub.iter().map(|sub| (tool(sub.headline(LABEL_LENGTH)), sub.outcome)).collect();
        let asks = |prompt: &String| {
            Line::of(Tone::Accent, "user").and(Tone::Plain, format!(" asks: {}", one_line(prompt, LABEL_LENGTH)))
        };
        let prompts = prompt_rows(step).iter().map(asks).collect();
        let cut = step.model.iter().flat_map(|model| &model.cut_tool_calls);
        let cut = cut.map(|call| (tool(call.headline(LABEL_LENGTH)), Line::of(Tone::Warning, "cut short")));
        let mut notes: Vec<_> = at_provider.chain(cut).collect();
        if notes.len() > MAX_NOTES {
            let more = Line::of(Tone::Faint, format!("and {} more", notes.len() - MAX_NOTES + 1));
            notes.splice(MAX_NOTES - 1.., [(more, Line::default())]);
        }
        let is_open = step.outcome.is_none() || step.sub.iter().any(|sub| sub.outcome.is_none());
        Self { words, status: step.status, prompts, calls, notes, provisional: is_open.then_some(revision) }
    }
}
