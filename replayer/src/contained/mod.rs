//! Runs a contained session's command again from its first snapshot, and answers its calls from the journal.
//!
//! The sandbox has copies of the recorded folders and a network that only the tape serves. Only [`fork`] goes live.

mod agents;
mod folders;
pub mod fork;
mod handler;
mod hosts;
mod renames;
mod report;
mod requests;
mod response;
mod results;
mod sandbox;
mod session;
mod streams;
mod tape;
mod tools;
mod variation;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use verbatim_format::{Home, Journal, Limits, Report as Checked};
use verbatim_isolation::Scratch;
use verbatim_recorder::Spec;
use verbatim_recorder::process::block_on;
use verbatim_recorder::process::contained::explain;
use verbatim_recorder::spec::LimitChanges;
use verbatim_snapshot::Contents;

use self::folders::Copies;
use self::handler::Replayer;
use self::hosts::HostFolders;
pub use self::report::{BackgroundCall, Divergence, DivergenceKind, Report};
use self::sandbox::{Run, Sandbox, Stop};
use self::session::RecordedSession;
use self::tape::{Tape, TapeOptions};
use crate::component::Verdict;
use crate::steps::REVOKED;

const STRANGER: &str = "this home did not record it, so its command is run only with --spec, which says where the \
                        folders are that it may read";
const READS_INPUT: &str = "the command reads its terminal or its standard input, and what it was given is not recorded";

/// How contained sessions are replayed.
pub struct Options<'a> {
    /// The home whose journals may name paths of the host, and whose files no command may read.
    pub home: &'a Home,
    /// Says where the folders are on this machine. It lets a stranger's journal run.
    pub spec: Option<&'a Spec>,
    /// The user's ignore rules.
    pub ignore: &'a [String],
    /// Of these, only `time` applies.
    pub limits: &'a [LimitChanges],
    /// Whether a journal from an unknown signer is kept from matching.
    pub needs_trust: bool,
    /// Whether likely secrets are masked in what a difference shows.
    pub masks_secrets: bool,
}

/// Replays a contained session. It fails only if this machine allows no sandbox.
pub fn replay(journal: &Arc<Journal>, checked: &Checked, contents: &dyn Contents, options: &Options) -> Result<Report> {
    let mut report = Report::new(checked);
    if let Some((verdict, reason)) = refusal(checked, options) {
        report.verdict = verdict;
        report.reason = Some(reason);
        return Ok(report);
    }
    verbatim_isolation::probe().map_err(explain)?;
    if let Err(error) = run(journal, contents, options, &mut report) {
        report.verdict = Verdict::Incomplete;
        report.reason = Some(format!("{error:#}"));
    }
    Ok(report)
}

/// Why the command is not run at all.
fn refusal(checked: &Checked, options: &Options) -> Option<(Verdict, String)> {
    use verbatim_format::Verdict::{Broken, Conflict, Unsupported};
    let problem = checked.problem.as_ref().map_or("it is not what was signed", |problem| &problem.cause);
    let reason = match checked.verdict {
        Broken | Conflict => return Some((Verdict::Broken, problem.into())),
        Unsupported => format!("this release cannot read all of it: {problem}"),
        _ if checked.has_revoked_signer => REVOKED.into(),
        _ if options.needs_trust && !checked.trusted => "no given key signed it".into(),
        _ if !checked.sealed || checked.problem.is_some() => {
            "the journal has no seal, so it does not show how the session ended".into()
        }
        _ if !checked.erasures.is_empty() => "some of the journal was erased".into(),
        _ if options.spec.is_none() && !is_own(checked, options.home) => STRANGER.into(),
        _ => return None,
    };
    Some((Verdict::Incomplete, reason))
}

/// A trusted key says who recorded a journal, and not that its command may read this machine's folders.
fn is_own(checked: &Checked, home: &Home) -> bool {
    let has_own_key = home.own_key().is_ok_and(|key| key.is_some() && key == checked.signer);
    let sealed_head = || home.sealed_head(checked.session?).ok().flatten();
    has_own_key || checked.head.is_some() && sealed_head() == checked.head
}

fn run(journal: &Arc<Journal>, contents: &dyn Contents, options: &Options, report: &mut Report) -> Result<()> {
    let session = RecordedSession::read(journal)?;
    let recorded_status = session.exit_status()?;
    report.recorded_status = Some(recorded_status);
    let end = session.history.end()?;
    let compared_as = TapeOptions { ignore: options.ignore, cut: None, masks_secrets: options.masks_secrets };
    let tape = Tape::read(&session, contents, &compared_as)?;
    let hosts = match options.spec {
        Some(spec) => HostFolders::of_spec(&session.grants, spec, options.home)?,
        None => HostFolders::as_recorded(&session.grants)?,
    };
    let scratch = Scratch::create().context("cannot make a scratch folder")?;
    let copies = Copies::in_scratch(&session, scratch.path(), &hosts, contents)?;
    let sandbox = Sandbox::plan(&session, &copies, &hosts, scratch.path(), options)?;
    report.read_in_place = sandbox.read_in_place.clone();
    let mut excuses = sandbox.lacks.clone();
    excuses.extend(session.excuses()?);

    let limits = Limits { time: session.time_limit().as_millis() as u64, ..Limits::of_process() };
    let time = Duration::from_millis(options.limits.iter().fold(limits, |limits, change| change.apply(limits)).time);
    let replayer = Arc::new(Replayer { journal: journal.clone(), tape: Mutex::new(tape) });
    let running = block_on(sandbox.run(replayer.clone(), time))?;
    let Run { status, stop, output } = running.map_err(|error| match excuses.first() {
        Some(excuse) => error.context(excuse.clone()),
        None => error,
    })?;
    report.status = Some(status);

    let tape = &mut *replayer.tape.lock().unwrap();
    tape.finish(report, stop.is_none());
    excuses.extend(tape.read_failure());
    let mut doubts = tape.doubts();
    match stop {
        Some(Stop::Input) => excuses.insert(0, READS_INPUT.into()),
        Some(Stop::Time) => doubts.push(format!(
            "the command had not ended after {}; --limit time=DURATION gives it longer",
            humantime::format_duration(time)
        )),
        None => {
            if status != recorded_status {
                report.differences.push(Divergence::of_status(recorded_status, status));
            }
            let compared = copies.compare(&session, &end, contents)?;
            report.differences.extend(compared.differences);
            doubts.extend(compared.doubt);
        }
    }
    (report.verdict, report.reason) = match (report.differences.is_empty(), excuses.into_iter().next()) {
        (_, Some(excuse)) if stop == Some(Stop::Input) => (Verdict::Incomplete, Some(excuse)),
        (false, Some(excuse)) => (Verdict::Incomplete, Some(format!("it differs, perhaps only because {excuse}"))),
        (false, None) => (Verdict::Diverged, None),
        (true, _) if doubts.is_empty() => (Verdict::Matched, None),
        (true, _) => (Verdict::Incomplete, doubts.into_iter().next()),
    };
    report.output = Some(output).filter(|output| report.verdict != Verdict::Matched && !output.is_empty());
    Ok(())
}
