use std::io::{self, BufRead, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use verbatim_format::text::inert_line;
use verbatim_format::{Home, Journal, Origin, Report, Trust, UserError, Verdict};
use verbatim_recorder::process::block_on;
use verbatim_recorder::process::contained::{self, ContainedSession};
use verbatim_replayer::contained::fork::{Fork, ForkPoint};
use verbatim_replayer::fork::{Choice, Plan, Supplied, UnknownCall};
use verbatim_snapshot::JournalContents;

use super::{call, record_contained};
use crate::arguments::TrustArguments;
use crate::console::Console;
use crate::exit::Exit;
use crate::sessions::{self, SessionArguments};
use crate::{journals, output, snapshots};

/// Follow a session from its journal up to a step, then go on live into a new journal
///
/// Steps before STEP are answered from the journal, and no effect of theirs is made again. The code, the model and
/// the grants come from SPEC, and its system prompt, options and tools take effect from STEP. The user's later messages
/// are sent again. A contained session is forked at a model call, into a new folder.
#[derive(clap::Args)]
#[command(after_help = "Example: verbatim fork run.vbj --at 12 --spec verbatim.toml --result 'No such file'")]
pub struct Arguments {
    journal: PathBuf,
    /// The first step that is live
    #[arg(long, value_name = "STEP")]
    at: u64,
    /// Give this as the result of that step, in place of making the tool call or model call, or as the user's message
    #[arg(long, value_name = "TEXT")]
    result: Option<String>,
    /// Let that tool call or model call fail with this text, in place of making it
    #[arg(long, value_name = "TEXT", conflicts_with = "result")]
    error: Option<String>,
    /// For a contained session, the new folder in which its command runs
    #[arg(long, value_name = "DIR", conflicts_with_all = ["unknown", "own_stores"])]
    to: Option<PathBuf>,
    /// Let this part of a contained session's requests differ before that step, as `replay` does. May be repeated
    #[arg(long, value_name = "RULE", requires = "to")]
    ignore: Vec<String>,
    #[command(flatten)]
    continuation: ContinuationArguments,
}

#[derive(clap::Args)]
pub struct ContinuationArguments {
    /// The spec to go on with
    #[arg(long)]
    spec: PathBuf,
    /// What to do, without asking, about each call that may or may not have happened
    #[arg(long, value_name = "CHOICE")]
    unknown: Option<UnknownCallChoice>,
    /// Go on with this spec's stores as they are, even if they are not those that the session used
    #[arg(long, conflicts_with = "stores_from")]
    own_stores: bool,
    #[command(flatten)]
    trust: TrustArguments,
    #[command(flatten)]
    session: SessionArguments,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum UnknownCallChoice {
    /// Make the call again
    Retry,
    /// Tell the component that it failed
    Fail,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let home = Home::from_environment()?;
    let (journal, checked) = arguments.continuation.load_parent(&home, &home.find_journal(&arguments.journal)?)?;
    let supplied = arguments.result.map(Supplied::Result).or(arguments.error.map(Supplied::Error));
    if checked.origin == Some(Origin::Contained) {
        let no_folder = || UserError::new("a contained session is forked into a new folder", "name it with --to");
        let folder = arguments.to.as_deref().with_context(no_folder)?;
        let point = ForkPoint { at: arguments.at, supplied, folder, ignore: &arguments.ignore };
        return arguments.continuation.fork_contained(&home, journal, &checked, point);
    }
    ensure!(arguments.to.is_none(), "--to is only for a contained session, and this one has no snapshot");
    arguments.continuation.run_plan(&home, Plan::fork(journal, &checked, arguments.at, supplied)?, false)
}

/// Refuses even a journal that was sealed before the revocation. The new one would carry the revoked key's signatures
/// and be sealed after it, so it could never be trusted.
fn refuse_revoked(journal: &Journal, trust: &Trust) -> Result<()> {
    let ancestors = journal.ancestors()?;
    for start in std::iter::once(journal).chain(&ancestors).filter_map(Journal::start) {
        if trust.revocation(&start.signer).is_some() {
            let signer = start.signer.label();
            let cause =
                format!("{signer}, which signed session {}, is revoked, so nothing goes live from it", start.session);
            bail!(UserError::new(cause, "start the session again"));
        }
    }
    Ok(())
}

/// Says why a journal is not trusted, and how it can come to be.
fn untrusted(checked: &Report, trust: &Trust) -> UserError {
    let whose = match &checked.signer {
        Some(signer) if !trust.trusts(signer) => format!("the journal's signer {}", signer.label()),
        _ => "the signer of a session that the journal was forked from".into(),
    };
    UserError::new(
        format!("{whose} is not trusted, and the journal would steer an agent that has your grants"),
        "if you trust its owner, get the key from them and pass it with --key, or add it with `verbatim key trust`",
    )
}

impl ContinuationArguments {
    /// Loads and verifies the journal to continue from, and refuses it if it is not trusted.
    pub fn load_parent(&self, home: &Home, path: &Path) -> Result<(Arc<Journal>, Report)> {
        let trust = self.trust.trust(home)?;
        let journal = journals::load(path)?;
        let checked = journal.report(&trust);
        // No plan can be made from a journal that is damaged or has nothing signed, and the plan's error says why.
        let is_unusable =
            matches!(checked.verdict, Verdict::Broken | Verdict::Unsupported) || checked.proven.frame == 0;
        if !is_unusable {
            refuse_revoked(&journal, &trust)?;
            ensure!(checked.trusted, untrusted(&checked, &trust));
        }
        Ok((journal.into(), checked))
    }

    /// Follows a contained session in a new folder, and records it as it goes on under the spec.
    fn fork_contained(self, home: &Home, journal: Arc<Journal>, checked: &Report, point: ForkPoint) -> Result<Exit> {
        let mut spec = self.session.load_spec(&self.spec)?;
        // What is wrong with the spec or the machine is said before a folder is written.
        contained::check(home, &spec)?;
        verbatim_isolation::probe().map_err(contained::explain)?;
        let contents = Box::new(JournalContents::of(&journal, home)?);
        let fork = Fork::prepare(journal, checked, point, &mut spec, home, contents)?;
        for (recorded, copy) in fork.folders() {
            let [recorded, copy] = [recorded, copy].map(|path| snapshots::shown(path));
            output::note(format!("verbatim: the fork has {copy} in place of {recorded}"));
        }
        let session = ContainedSession::load(home, spec, &fork.command(), self.session.output.as_deref())?;
        let outcome =
            block_on(session.record_through(&fork, self.session.consents, record_contained::scan_progress()))??;
        fork.ensure_live().inspect_err(|_| sessions::note_journal(&outcome.path))?;
        record_contained::report(&outcome);
        Ok(Exit::Forwarded(outcome.ended.status))
    }

    /// Settles the calls whose outcome is unknown, then runs the plan and records it in a new journal.
    pub fn run_plan(self, home: &Home, mut plan: Plan, may_converse: bool) -> Result<Exit> {
        let spec = self.session.load_spec(&self.spec)?;
        let is_run = plan.is_run();
        if is_run {
            spec.ensure_harness()?;
        }
        let mut prepared = self.session.prepare(if is_run { spec } else { spec.without_harness() })?;
        let workload = Arc::get_mut(&mut prepared.workload).expect("no session shares it yet");
        if plan.keep_recorded_agent(workload, &sessions::engine(home)?)? {
            output::note("verbatim: the session goes on with the earlier build of builtin:agent that began it");
        }
        if !self.own_stores && self.session.stores_from.is_none() {
            plan.check_stores(&prepared.workload.stores)?;
        }
        plan.identify_open_files(&prepared.workload)?;
        let unknown = plan.unknown_calls()?;
        for call in &unknown {
            let choice = match self.unknown {
                Some(UnknownCallChoice::Retry) => Choice::Retry,
                Some(UnknownCallChoice::Fail) => Choice::Fail,
                None if io::stdin().is_terminal() => ask(call)?,
                None => bail!(
                    "the journal does not say whether these calls happened:{}\n\
                     Find out, then pass `--unknown retry` to make them again or `--unknown fail` to go on without them",
                    unknown.iter().map(|call| format!("\n  {}", describe(call))).collect::<String>()
                ),
            };
            plan.choose(call.step, choice)?;
        }
        prepared.opening = plan.opening(prepared.opening)?;
        let console = Console::new(plan.later_messages()?, may_converse && io::stdin().is_terminal());
        let (journal, answer) = prepared.record(Arc::new(console), |session| {
            home.add_continuation(plan.parent()?, session.writer().start().session)?;
            plan.run(session, output::note)
        })?;
        if is_run { Ok(sessions::report_end(&journal, &answer)) } else { call::print_result(&journal, &answer) }
    }
}

fn describe(call: &UnknownCall) -> String {
    format!("step {}: {}", call.step, inert_line(&call.call))
}

fn ask(call: &UnknownCall) -> Result<Choice> {
    output::note(format!("The journal does not say whether this call happened:\n  {}", describe(call)));
    loop {
        write!(io::stderr(), "[r] make it again, [f] go on as if it failed, [q] quit: ")?;
        match io::stdin().lock().lines().next().transpose()?.as_deref().map(str::trim) {
            Some("r") => return Ok(Choice::Retry),
            Some("f") => return Ok(Choice::Fail),
            Some("q") | None => bail!("nothing was done"),
            Some(_) => {}
        }
    }
}
