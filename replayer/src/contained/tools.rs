//! The MCP messages of a contained session's command. They are answered as those of an observed command are.

use std::collections::BTreeSet;

use anyhow::Result;
use verbatim_egress::scrub::Scrubber;
use verbatim_format::text::count;
use verbatim_format::{Journal, Kind, Op, Step};
use verbatim_recorder::mcp::{Hello, Outbox};

use super::report::{Divergence, DivergenceKind, Report};
use super::session::RecordedSession;
use crate::process::index::{CallIndex, SERVE, identity, is_timing};
use crate::process::mcp::Connection;
use crate::process::tape::ProcessTape;
use crate::process::{Miss, MissCause, Rules, State, document};

/// The messages between the command and its tools.
pub(super) struct ToolTape {
    state: State,
    cut: Option<u64>,
    /// The steps of the client's messages.
    pub calls: BTreeSet<u64>,
}

/// Whether a message only opens a connection or asks what a server has. A fork sends these to its own servers.
pub(super) fn is_setup(method: &str) -> bool {
    let opens =
        matches!(method, "initialize" | "server/discover" | "ping" | "logging/setLevel" | "subscriptions/listen");
    opens || method.starts_with("notifications/") || method.ends_with("/list")
}

pub(super) fn starting(words: &[String]) -> String {
    format!("starting the MCP server {}", words.join(" "))
}

/// Whether a step lies in a server that the host started for a `verbatim serve`, and that the command never spoke to.
fn is_behind_serve(journal: &Journal, step: u64) -> bool {
    let lineage = std::iter::successors(journal.outline(step), |below| journal.outline(below.parent?));
    lineage.skip_while(|step| step.kind != Kind::Process).nth(1).is_some_and(|above| above.kind == Kind::Mcp)
}

impl ToolTape {
    pub fn new(session: &RecordedSession, rules: Rules, cut: Option<u64>) -> Self {
        let journal = session.journal.clone();
        let tape = ProcessTape::new(journal.clone(), rules, true, Scrubber::default());
        let state = State { journal, index: CallIndex::default(), tape };
        Self { state, cut, calls: BTreeSet::new() }
    }

    /// Adds a server's `process` step or a message. `is_own` is set for a step of the command's own.
    pub fn add(&mut self, step: &Step, is_own: bool) -> Result<()> {
        let State { journal, index, tape } = &mut self.state;
        let number = step.intent.step;
        if is_behind_serve(journal, number) {
            return Ok(());
        }
        let Op::Mcp { from_server } = step.intent.call.op else {
            // A client may start a server and send it nothing.
            if !is_own {
                index.connect(journal, number, tape)?;
            }
            return Ok(());
        };
        let target = journal.read_text(step.intent.call.target, 4096)?;
        let method = target.split(' ').next().unwrap_or_default();
        let is_inherited = |cut| match step.intent.parent.filter(|_| from_server) {
            Some(parent) => self.calls.contains(&parent),
            None => number < cut && !is_setup(method),
        };
        if self.cut.is_none_or(is_inherited) {
            tape.tally.masked.note_answer(journal, step)?;
            index.add_message(journal, step, method, from_server, tape)?;
            self.calls.extend((!from_server && !is_timing(method)).then_some(number));
        }
        Ok(())
    }

    /// None if no such server was recorded.
    pub fn connect(&mut self, hello: &Hello, out: Outbox) -> Option<Connection> {
        let words = if hello.is_serve() { &hello.words[..SERVE.len()] } else { &hello.words };
        let is_known = self.state.index.by_identity.contains_key(&document::digest(&identity(words, &self.state.tape)));
        let hello = is_known.then(|| Hello::of_words(words.into()))?;
        Connection::open(&mut self.state, &hello, &Scrubber::default(), out).ok()
    }

    pub fn receive(&mut self, connection: &mut Connection, line: &[u8]) {
        connection.receive(&mut self.state, line, &Scrubber::default());
    }

    /// The first recorded call that has not been made.
    pub fn first_unused(&self) -> Option<u64> {
        self.state.tape.unused().first().map(|call| call.step)
    }

    /// A client has called a server of which the journal knows nothing.
    pub fn note_unknown_server(&mut self, words: &[String]) {
        self.state.tape.miss(Miss::new(&starting(words), MissCause::NoMatch, None));
    }

    /// Call this once every call has been made.
    pub fn check_order(&mut self) {
        self.state.tape.check_order();
    }

    pub fn has_diverged(&self) -> bool {
        self.state.tape.tally.missed > 0
    }

    pub fn finish(&mut self, report: &mut Report, has_ended: bool) {
        let tape = &mut self.state.tape;
        tape.check_order();
        report.recorded_calls += tape.recorded();
        report.answered_calls += tape.tally.answered;
        report.differences.extend(tape.tally.misses.iter().map(Divergence::of_miss));
        let mut add_rest = |kind, rest: u64| {
            let subject = format!("and {}", count(rest, "more MCP message"));
            report.differences.extend((rest > 0).then(|| Divergence::new(kind, None, subject)));
        };
        add_rest(DivergenceKind::ExtraCall, tape.tally.missed - tape.tally.misses.len() as u64);
        if has_ended {
            let unused = tape.unused();
            add_rest(DivergenceKind::MissingCall, tape.recorded() - tape.tally.answered - unused.len() as u64);
            let is_listed = |step: u64| tape.tally.misses.iter().any(|miss| miss.nearest_step == Some(step));
            let unused = unused.into_iter().filter(|call| !is_listed(call.step));
            let missing = unused.map(|call| Divergence::new(DivergenceKind::MissingCall, Some(call.step), call.call));
            report.differences.extend(missing);
        }
    }

    pub fn read_failure(&self) -> Option<String> {
        self.state.tape.tally.read_failure.clone()
    }

    pub fn doubt(&self) -> Option<String> {
        let tape = &self.state.tape;
        tape.tally.masked.reason(tape.rules.spelling).filter(|_| !tape.rules.ignores_credentials)
    }
}
