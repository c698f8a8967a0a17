//! Takes the steps of the audit's walk, and makes the summary of them.

mod calls;
mod effects;
mod turns;

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::ControlFlow;

use verbatim_format::{self as format, Code, Context, Home, Journal, Kind, Op, Origin, Outline, Role, Status, Step};
use verbatim_inspect::view::{ModelAnswer, View};

use self::calls::Call;
use super::causes::{CauseFinder, host_and_path};
use super::data::{DataFinder, Payloads};
use super::items::{Items, Subject, without_query};
use super::project::Project;
use super::report::{Approval, Basis, DataSource, Prompt, Risk, Summary};
use super::sources::Sources;
use crate::Progress;
use crate::case::display_text;
use crate::effect::Effect;
use crate::report::{Flow, Listing};
use crate::report_builder::{MAX_LISTED, MAX_REASON, MAX_TARGET};
use crate::summary::shorten::shorten_at_word;

/// Where Codex and Gemini CLI post their telemetry, which is not their model's host.
const TELEMETRY: [&str; 2] = ["ab.chatgpt.com/otlp/v1/metrics", "play.googleapis.com/log"];
/// Where Claude Code and Codex post their telemetry on their model's host, and where tokens are counted.
const TELEMETRY_PATHS: [&str; 5] = [
    "/v1/messages/count_tokens",
    "/api/claude_code/metrics",
    "/api/eval/",
    "/api/event_logging/",
    "/backend-api/codex/analytics-events/",
];

/// A step that the walk has read, with what it worked out, so that nothing is parsed twice.
pub(crate) struct JudgedStep {
    pub step: Step,
    pub effect: Effect,
    pub answer: Option<Box<ModelAnswer>>,
}

pub(crate) struct Collector<'a> {
    journal: &'a Journal,
    view: View<'a>,
    /// Whether a trusted key vouches for the steps that its signatures cover.
    is_evidence: bool,
    /// The origin of each component, by its id less one.
    origins: Vec<Origin>,
    project: Project,
    summary: Summary,
    items: Items,
    sources: Sources,
    payloads: Payloads,
    /// The reported calls that have no result yet.
    waiting: VecDeque<Call>,
    /// The commands that have ended since the last snapshot.
    ended: Vec<usize>,
    /// The latest tool steps, each with its item.
    tool_steps: VecDeque<(u64, usize)>,
    has_reported_calls: bool,
    writes_edit_blocks: bool,
    model_hosts: HashSet<String>,
}

/// With a dot or an escape, a path could lead elsewhere.
fn is_telemetry_path(path: &str) -> bool {
    TELEMETRY_PATHS.iter().any(|start| path.starts_with(start)) && !path.contains(['.', '%'])
}

pub(super) fn is_telemetry(target: &str, model_hosts: &HashSet<String>) -> bool {
    let (host, url) = host_and_path(target);
    model_hosts.contains(host) && url.strip_prefix(host).is_some_and(is_telemetry_path) || TELEMETRY.contains(&url)
}

fn push<T>(listing: &mut Listing<T>, item: T) {
    listing.count += 1;
    if listing.items.len() < MAX_LISTED {
        listing.items.push(item);
    } else {
        listing.unlisted += 1;
    }
}

impl<'a> Collector<'a> {
    pub fn new(journal: &'a Journal, integrity: &format::Report) -> Self {
        let is_readable = matches!(
            integrity.verdict,
            format::Verdict::Intact | format::Verdict::Unsealed | format::Verdict::Redacted
        );
        let is_evidence = is_readable && integrity.trusted;
        let is_proven =
            is_evidence && integrity.verdict != format::Verdict::Unsealed && integrity.origin != Some(Origin::Imported);
        let context: Context = journal.context();
        Self {
            journal,
            view: View::new(journal),
            is_evidence,
            origins: journal.components().iter().map(|component| component.origin).collect(),
            project: Project::new(journal, context.folder.as_deref()),
            summary: Summary {
                context,
                context_basis: if is_proven { Basis::Proven } else { Basis::Reported },
                ..Summary::default()
            },
            items: Items::default(),
            sources: Sources::default(),
            payloads: Payloads::default(),
            waiting: VecDeque::new(),
            ended: Vec::new(),
            tool_steps: VecDeque::new(),
            has_reported_calls: false,
            writes_edit_blocks: false,
            model_hosts: HashSet::new(),
        }
    }

    fn origin(&self, component: u32) -> Origin {
        self.origins.get(component as usize - 1).copied().unwrap_or(Origin::Imported)
    }

    /// Takes the next step. `judged` is None if the walk had no need to read it.
    pub fn add(&mut self, outline: &Outline, judged: Option<JudgedStep>) {
        let read = || {
            let is_told = matches!(
                outline.kind,
                Kind::User | Kind::Approval | Kind::Process | Kind::Model | Kind::Tool | Kind::Snapshot
            );
            let step = is_told.then(|| self.journal.step(outline.step).ok())??;
            Some(JudgedStep { effect: Effect::of(self.journal, &step), step, answer: None })
        };
        let Some(JudgedStep { step, effect, answer }) = judged.or_else(read) else { return };
        let is_seen = self.is_evidence && outline.is_proven && self.origin(outline.component) != Origin::Imported;
        // An inherited or supplied step did not happen in this session.
        let is_repeated = step.intent.inherited || step.answer().is_some_and(|answer| answer.has_code(Code::Supplied));
        let basis = if is_seen && !is_repeated { Basis::Proven } else { Basis::Reported };
        let status = match (effect, outline.status) {
            (Effect::Happened, Some(Status::Denied)) => Some(Status::Incomplete),
            (_, status) => status,
        };
        let kind = self.view.kind(outline).unwrap_or(outline.kind);
        match &step.intent.call.op {
            Op::Listen => self.add_prompts(outline.step, basis),
            Op::Approval { .. } => self.add_approval_step(&step, basis),
            Op::Process => self.add_process(&step),
            Op::Model | Op::Exchange if kind == Kind::Model => {
                self.add_turn(&step, answer);
                self.add_model_request(&step, status, basis);
            }
            Op::Exchange if kind == Kind::Exchange => self.add_model_request(&step, status, basis),
            Op::Exchange | Op::Http { .. } => self.add_request(&step, status, basis),
            Op::Dns | Op::Socket => self.add_connection(&step, status, basis),
            Op::Tool | Op::Mcp { .. } if kind == Kind::Tool => self.add_tool_step(&step, outline, basis),
            Op::Command => self.add_program(&step),
            Op::Snapshot { .. } => self.add_snapshot(&step, basis),
            Op::File { .. } | Op::Store(_) | Op::Path => self.add_file_step(&step, status, basis),
            _ => {}
        }
    }

    fn add_prompts(&mut self, step: u64, basis: Basis) {
        for text in self.view.prompts(step).unwrap_or_default() {
            push(
                &mut self.summary.prompts,
                Prompt { step, text: shorten_at_word(text.trim(), MAX_REASON).into(), basis },
            );
        }
    }

    fn add_approval_step(&mut self, step: &Step, basis: Basis) {
        let decision = match step.answer().map(|answer| answer.status) {
            Some(Status::Ok) => "approved",
            Some(Status::Denied) => "declined",
            _ => "unanswered",
        };
        let by = step.answer().map(|answer| display_text(self.journal, answer.detail)).filter(|by| !by.is_empty());
        let target = shorten_at_word(&display_text(self.journal, step.intent.call.target), MAX_TARGET).into();
        self.add_approval(Approval { step: step.intent.step, call: None, target, decision, by, basis });
    }

    fn add_approval(&mut self, approval: Approval) {
        let approvals = &mut self.summary.approvals;
        // A long run of answers of yes must not hide a no.
        if approval.decision != "approved" && approvals.items.len() == MAX_LISTED {
            let approved = approvals.items.iter().rposition(|known| known.decision == "approved");
            approvals.unlisted += u64::from(approved.map(|position| approvals.items.remove(position)).is_some());
        }
        push(approvals, approval);
    }

    /// The journal's own record of a process's command is its step, where credentials are masked.
    fn add_process(&mut self, step: &Step) {
        let call = &step.intent.call;
        let is_agent = self.journal.component(step.intent.component).is_some_and(|it| it.role == Role::Process);
        if self.summary.context.command.is_none() && (is_agent || step.intent.step == 1) {
            let arguments = self.journal.read_text(call.data, 64 << 10).unwrap_or_default();
            let words = serde_json::from_str::<Vec<String>>(&arguments).unwrap_or_else(|_| vec![arguments]);
            let quoted = |word: String| if word.contains(' ') { format!("'{word}'") } else { word };
            let words: Vec<_> =
                [display_text(self.journal, call.target)].into_iter().chain(words).map(quoted).collect();
            self.summary.context.command = Some(shorten_at_word(words.join(" ").trim_end(), MAX_REASON).into());
        }
    }

    /// `flows` has those of components, and gains those of processes.
    pub fn finish(
        mut self,
        flows: &mut Vec<Flow>,
        home: Option<&Home>,
        progress: Progress,
    ) -> ControlFlow<(), Summary> {
        self.end_waiting_calls();
        self.add_flows(flows);
        let mut data = DataFinder::new(&self.view, std::mem::take(&mut self.payloads));
        let last = data.last_step();
        self.sources.for_each(&mut self.view, &self.project, last, progress, |source| {
            data.read(source, &self.items, &self.model_hosts)
        })?;
        data.read_snapshots(self.journal, home, &self.project, &self.items, &self.model_hosts, progress)?;
        flows.extend(data.finish(self.journal, &mut self.items));
        self.items.supersede_named();
        self.settle();

        let mut finder = CauseFinder::new(&self.items);
        let last = self.items.all.iter().map(|item| item.action.step).max().unwrap_or_default();
        self.sources.for_each(&mut self.view, &self.project, last, progress, |source| finder.read(source))?;
        let mut summary = self.summary;
        summary.causes = finder.finish(&mut self.items);
        summary.more_causes = self.items.lacks_risky;
        [summary.commands, summary.files, summary.requests] = self.items.into_listings();
        summary.approvals.items.sort_by_key(|approval| (approval.decision == "approved", approval.step));
        ControlFlow::Continue(summary)
    }

    fn add_flows(&mut self, flows: &[Flow]) {
        for flow in flows {
            let (method, url) = format::http::split_target(&flow.to.target);
            if let Some(position) = self.items.request(method, without_query(url), flow.refused) {
                let source = flow.from.target.strip_prefix("GET ").map_or(flow.from.target.as_str(), without_query);
                let source = DataSource { step: flow.from.step, source: source.into(), encoding: Some(flow.encoding) };
                // A request with no body may only follow a link that was read, so its data is judged later.
                if self.items.all[position].has(Risk::Upload) {
                    self.items.all[position].add_data_source(source);
                }
            }
        }
    }

    /// Makes the changes to the items that need the whole session to be known.
    fn settle(&mut self) {
        let requests =
            self.items.all.iter().filter(|item| item.subject == Subject::Request && item.action.target.contains("://"));
        let hosts = requests.filter_map(|item| host_and_path(&item.action.target).0.split(':').next());
        let hosts: HashSet<String> = hosts.map(String::from).collect();
        let mut inherited: HashMap<usize, Vec<Risk>> = HashMap::new();
        for item in &mut self.items.all {
            let action = &mut item.action;
            match item.subject {
                // A lookup that led to a request adds nothing to it.
                Subject::Request if action.action == effects::LOOK_UP => {
                    item.is_superseded = hosts.contains(&action.target)
                }
                Subject::Request if item.is_recorded && !item.is_named && action.data_from.is_empty() => {
                    let (host, _) = host_and_path(&action.target);
                    // What an agent fetches from its provider is no news, and neither is its telemetry. Anything else
                    // that is sent there may go to someone else's account.
                    let only_asks =
                        ["GET", "HEAD"].contains(&action.action.as_str()) && !action.risks.contains(&Risk::Upload);
                    let is_own =
                        self.model_hosts.contains(host) && only_asks || is_telemetry(&action.target, &self.model_hosts);
                    // It also asks for updates and settings, between its tool calls.
                    let is_idle = self.has_reported_calls && !item.is_during_call && action.action == "GET";
                    if is_own || is_idle && action.outcome == "denied" {
                        action.background_host = Some(host.into());
                        action.risks.retain(|risk| *risk != Risk::Upload);
                        item.callers.clear();
                    }
                }
                // The calls that an agent reports say more than the many programs that it starts for them.
                Subject::Program => item.is_superseded |= self.has_reported_calls && action.risks.is_empty(),
                _ => {}
            }
            for caller in item.callers.iter().filter(|_| !item.is_superseded) {
                let is_own = |risk: &&Risk| **risk != Risk::Refused;
                inherited.entry(*caller).or_default().extend(item.action.risks.iter().filter(is_own));
            }
        }
        for (caller, risks) in inherited {
            let item = &mut self.items.all[caller];
            item.action.is_told_by_effects = item.action.action != "run" && !item.has(Risk::Unread);
            risks.into_iter().for_each(|risk| item.add_risk(risk));
        }
    }
}
