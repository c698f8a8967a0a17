use std::io::{self, BufRead, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use verbatim_format::text::inert_line;
use verbatim_format::{Home, Journal, Report, Trust, UserError, Verdict};
use verbatim_replayer::fork::{Choice, Plan, Supplied, UnknownCall};

use super::call;
use crate::arguments::TrustArguments;
use crate::console::Console;
use crate::exit::Exit;
use crate::sessions::{self, SessionArguments};
use crate::{journals, output};

/// Follow a session from its journal up to a step, then go on live into a new journal
///
/// Steps before STEP are answered from the journal, and no effect of theirs is made again. The code, the model and
/// the grants come from SPEC alone. The user's later messages are sent again.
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

    /// Settles the calls whose outcome is unknown, then runs the plan and records it in a new journal.
    pub fn run_plan(self, home: &Home, mut plan: Plan, may_converse: bool) -> Result<Exit> {
        let spec = self.session.load_spec(&self.spec)?;
        let is_run = plan.is_run();
        if is_run {
            spec.ensure_harness()?;
        }
        let mut prepared = self.session.prepare(if is_run { spec } else { spec.without_harness() })?;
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
            plan.run(session)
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
