//! All the calls of a contained session's command, sorted into requests and MCP messages.

use anyhow::{Context, Result, bail};
use verbatim_format::{InReplay, Op, Origin, Status};
use verbatim_recorder::mcp::{Hello, Outbox};
use verbatim_snapshot::Contents;

use super::agents::Agent;
use super::report::Report;
use super::requests::RequestTape;
use super::results::Comparer;
use super::session::{MASKED_COMMAND, RecordedSession, is_agent_step, words_of};
use super::tools::{ToolTape, starting};
use crate::process::Rules;
use crate::process::mcp::Connection;
use crate::steps::not_replayed;

/// The calls that a replayed command must make again.
pub(super) struct Tape {
    pub requests: RequestTape,
    pub tools: ToolTape,
    agent: Option<&'static Agent>,
    /// Every rule that is applied, as it is printed.
    rules: Vec<String>,
    /// The first step that a replay has no way to check.
    unreplayed: Option<String>,
}

/// What a tape holds, and how it compares.
pub(super) struct TapeOptions<'a> {
    pub ignore: &'a [String],
    /// For a fork, the first step that is not inherited.
    pub cut: Option<u64>,
    pub masks_secrets: bool,
}

impl Tape {
    pub fn read(session: &RecordedSession, contents: &dyn Contents, options: &TapeOptions) -> Result<Self> {
        let journal = &session.journal;
        let agent = Agent::of(session);
        let rules = || -> Result<Rules> {
            let mut rules = Rules::default();
            // A contained request's URL was made from its `Host`.
            rules.uncompared_headers.push("host");
            let own = agent.iter().flat_map(|agent| agent.ignore).copied();
            own.chain(options.ignore.iter().map(String::as_str)).try_for_each(|rule| rules.add(rule))?;
            let mut background = agent.iter().flat_map(|agent| agent.background);
            background.try_for_each(|pattern| rules.add(&format!("background ~ {pattern}")))?;
            Ok(rules)
        };
        let comparer = Comparer::new(session, session.commits(contents), agent, rules()?, options.masks_secrets);
        let is_masked = session.has_masked_command() && !comparer.rules.ignores_credentials;
        let mut tape = Self {
            rules: comparer.describe_rules(),
            requests: RequestTape::new(journal.clone(), comparer, options.cut),
            tools: ToolTape::new(session, rules()?, options.cut),
            agent,
            unreplayed: is_masked.then(|| format!("{MASKED_COMMAND}; if that does not matter: --ignore credentials")),
        };
        let components = journal.components();
        for outline in (1..=journal.step_count()).filter_map(|step| journal.outline(step)) {
            // A component reaches the command only through the MCP messages of `serve`.
            if !outline.is_proven || components[outline.component as usize - 1].origin == Origin::Confined {
                continue;
            }
            let mut add = || -> Result<()> {
                let step = journal.step(outline.step)?;
                let call = &step.intent.call;
                let is_own = is_agent_step(journal, &outline);
                let is_refused = outline.status == Some(Status::Denied);
                let text = |body| journal.read_text(body, 4096);
                match call.op {
                    Op::Exchange if is_own => tape.requests.add(&step)?,
                    Op::Dns if is_own => tape.requests.add_lookup(outline.step, &text(call.target)?),
                    Op::Socket if is_own => tape.requests.add_attempt(outline.step, text(call.target)?),
                    Op::Process if is_own && is_refused => {
                        tape.requests.add_attempt(outline.step, starting(&words_of(journal, &step)?));
                    }
                    Op::Mcp { .. } if is_own && is_refused && call.detail.is_empty() && call.data.is_empty() => {
                        let cause = step.answer().map(|answer| text(answer.message)).transpose()?;
                        tape.requests.add_attempt(outline.step, cause.unwrap_or_default());
                    }
                    Op::Process | Op::Mcp { .. } => tape.tools.add(&step, is_own)?,
                    // A server is not run, so what it did is not done again.
                    Op::Exchange | Op::Dns | Op::Socket => {}
                    _ if outline.replay == InReplay::Evidence && call.op != Op::Unrecognised => {}
                    _ => drop(tape.unreplayed.get_or_insert_with(|| not_replayed(&outline))),
                }
                Ok(())
            };
            add().with_context(|| format!("step {} cannot be used", outline.step))?;
        }
        Ok(tape)
    }

    /// Opens a connection to the recorded server that a client asks for.
    pub fn connect(&mut self, hello: &Hello, out: Outbox) -> Result<Connection> {
        let Some(connection) = self.tools.connect(hello, out) else {
            self.requests.note_attempt(starting(&hello.words));
            bail!("the journal holds no tool with this command");
        };
        Ok(connection)
    }

    /// Whether every recorded call has been made.
    pub fn is_used_up(&self) -> bool {
        self.requests.is_used_up() && self.tools.first_unused().is_none()
    }

    /// Adds what has differed so far to a report. If `has_ended`, a call that was not made is a difference too.
    pub fn finish(&mut self, report: &mut Report, has_ended: bool) {
        report.agent = self.agent.map(|agent| agent.name);
        report.ignore = self.rules.clone();
        self.requests.finish(report, has_ended);
        self.tools.finish(report, has_ended);
    }

    /// Why a part of the journal could not be used.
    pub fn read_failure(&self) -> Option<String> {
        self.requests.read_failure.clone().or(self.tools.read_failure())
    }

    /// Why the replay cannot match even if nothing differs.
    pub fn doubts(&self) -> Vec<String> {
        let doubts = [self.read_failure(), self.unreplayed.clone(), self.requests.doubt(), self.tools.doubt()];
        doubts.into_iter().flatten().collect()
    }
}
