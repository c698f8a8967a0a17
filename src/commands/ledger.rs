use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressFinish};
use verbatim_archive::witness::{self, WitnessError};
use verbatim_format::ledger::{Checkpoint, History, Proof, SessionFault, Survey, SurveyVerdict};
use verbatim_format::text::{count, inert_line};
use verbatim_format::{Home, HomeError, Report, Trust, UserError, Verdict, WitnessKey};

use crate::arguments::{CheckpointArguments, TrustArguments};
use crate::exit::Exit;
use crate::files::read_signed;
use crate::keys::read_keys;
use crate::{error, journals, output};

/// Show that no session of this home was deleted, swapped or rewritten
#[derive(clap::Args)]
#[command(after_help = "Example: verbatim ledger checkpoint > monday.checkpoint")]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a signed checkpoint of the ledger, to be kept somewhere else
    #[command(after_help = "Example: verbatim ledger checkpoint > monday.checkpoint")]
    Checkpoint,
    /// Compare every session in the ledger with its journal
    #[command(after_help = "Example: verbatim ledger verify --checkpoint monday.checkpoint")]
    Verify {
        /// More journals, or folders of them, among which to look for those that were written with -o and moved
        #[arg(value_name = "JOURNAL")]
        journals: Vec<PathBuf>,
        #[command(flatten)]
        trust: TrustArguments,
        #[command(flatten)]
        kept: CheckpointArguments,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Print a proof that a journal is in the ledger, which `verify --proof` checks anywhere
    #[command(after_help = "Example: verbatim ledger prove last > incident.tlog-proof")]
    Prove {
        /// A sealed journal of this home, or a copy of one
        journal: PathBuf,
        /// Prove it against this earlier checkpoint, and not against a new one
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
    },
    /// Tell the home where journals that were written with -o have moved
    #[command(after_help = "Example: verbatim ledger relink ~/renamed-project")]
    Relink {
        /// The journals, or folders of them
        #[arg(required = true, value_name = "JOURNAL")]
        journals: Vec<PathBuf>,
    },
    /// Stop listing journals that were written with -o and are gone. The ledger keeps their entries
    #[command(after_help = "Example: verbatim ledger forget --all")]
    Forget {
        /// The sessions, by id or the start of one
        #[arg(required_unless_present = "all", value_name = "SESSION")]
        sessions: Vec<String>,
        /// Forget every journal that is out of reach
        #[arg(long, conflicts_with = "sessions")]
        all: bool,
    },
    /// Have a C2SP witness cosign a checkpoint, and print it
    #[command(after_help = "Example: verbatim ledger witness https://witness.example witness.pub > monday.checkpoint")]
    Witness {
        /// The witness's URL, without /add-checkpoint
        url: String,
        /// The witness's key, or a file with it
        key: String,
    },
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let home = Home::from_environment()?;
    let printed = match arguments.action {
        Action::Verify { journals, trust, kept, json } => {
            let trust = trust.trust(&home)?;
            return verify(&home, &journals, &trust, kept.checkpoint(&trust)?.as_ref(), json);
        }
        Action::Relink { journals } => return relink(&home, &journals),
        Action::Forget { sessions, all } => return forget(&home, &sessions, all),
        Action::Checkpoint => checkpoint(&home),
        Action::Prove { journal, checkpoint } => prove(&home, &journal, checkpoint.as_deref()),
        Action::Witness { url, key } => cosign(&home, &url, &key),
    };
    output::print(printed?.trim_end())?;
    Ok(Exit::Yes)
}

fn relink(home: &Home, names: &[PathBuf]) -> Result<Exit> {
    let (paths, mut exit) = journals::find_all(home, names)?;
    let history = home.ledger().read()?;
    let mut relinked = 0;
    for path in &paths {
        match home.relink(path, &history) {
            Ok(Some(session)) => {
                relinked += 1;
                output::print(format!("{}\n  session {session}", output::headline("relinked", path)))?;
            }
            Ok(None) => {}
            Err(error) => exit = exit.max(error::report(&error.into())),
        }
    }
    output::note(format!("{} relinked, {} still out of reach", count(relinked, "journal"), home.stale_links()?.len()));
    Ok(exit)
}

fn forget(home: &Home, prefixes: &[String], is_all: bool) -> Result<Exit> {
    let stale = home.stale_links()?;
    let find = |prefix: &String| {
        let found: Vec<_> = stale.iter().filter(|session| session.to_string().starts_with(prefix)).collect();
        match found[..] {
            [session] => Ok(*session),
            [] => bail!(UserError::new(
                format!("`{prefix}` is not a session whose journal was written with -o and is out of reach"),
                "`verbatim ls` names those"
            )),
            _ => bail!(HomeError::Ambiguous(prefix.clone())),
        }
    };
    let sessions = if is_all { stale.clone() } else { prefixes.iter().map(find).collect::<Result<_>>()? };
    for session in sessions {
        home.forget(session)?;
        output::print(format!("forgotten  session {session}"))?;
    }
    Ok(Exit::Yes)
}

fn checkpoint(home: &Home) -> Result<String> {
    Ok(home.ledger().checkpoint(&home.signing_key()?)?.1.to_string())
}

fn prove(home: &Home, journal: &Path, checkpoint: Option<&Path>) -> Result<String> {
    let path = home.find_journal(journal)?;
    let report = super::verify::check(&path, &Trust::default())?;
    Ok(proof_of(home, &path, &report, checkpoint, None)?.to_string())
}

/// Proves that the journal at `path` is in this home's ledger, against the checkpoint in a file or else a new one.
/// `earlier` is the ledger's history, if it has been read already.
pub fn proof_of(
    home: &Home,
    path: &Path,
    report: &Report,
    checkpoint: Option<&Path>,
    earlier: Option<History>,
) -> Result<Proof> {
    let (Some(session), Some(head), false) = (report.session, report.head, report.verdict == Verdict::Broken) else {
        let cause = format!("{} is unsealed or broken, so there is nothing to prove", path.display());
        bail!(UserError::new(cause, "`verbatim verify` says more"));
    };
    let (history, checkpoint) = match checkpoint {
        Some(path) => (home.ledger().read()?, read_signed(path, "a checkpoint")?),
        None => home.ledger().checkpoint_after(earlier, &home.signing_key()?)?,
    };
    home.ensure_own_ledger(&history, &checkpoint)?;
    Ok(history.prove(session, head, checkpoint)?)
}

fn cosign(home: &Home, url: &str, key: &str) -> Result<String> {
    let [key] = &read_keys::<WitnessKey>(key)?[..] else {
        bail!(UserError::new(format!("{key} holds several keys"), "give one"))
    };
    let (history, mut checkpoint) = home.ledger().checkpoint(&home.signing_key()?)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start")?;
    match runtime.block_on(witness::cosign(url, key, &history, &mut checkpoint)) {
        Err(WitnessError::Ledger(error)) => return Err(error.into()),
        answered => answered?,
    }
    home.ledger().keep_cosignatures(&checkpoint)?;
    Ok(checkpoint.to_string())
}

fn verify(home: &Home, names: &[PathBuf], trust: &Trust, kept: Option<&Checkpoint>, json: bool) -> Result<Exit> {
    let (elsewhere, listed) = journals::find_all(home, names)?;
    let progress = ProgressBar::new(0).with_finish(ProgressFinish::AndClear);
    let mut survey = Survey::of(home, trust, kept, &elsewhere, move |sessions| {
        progress.set_length(sessions);
        progress.inc(1);
    })?;
    if listed != Exit::Yes {
        survey.verdict = survey.verdict.max(SurveyVerdict::Unproven);
        survey.problem.get_or_insert_with(|| "part of a folder that was named cannot be read".into());
    }
    if json {
        output::print_json(&survey)?;
    } else {
        output::print(describe(&survey))?;
    }
    Ok(match survey.verdict {
        SurveyVerdict::Intact => Exit::Yes,
        SurveyVerdict::Unproven => Exit::Unproven,
        SurveyVerdict::Broken | SurveyVerdict::Conflict => Exit::No,
    })
}

fn describe_retirements(survey: &Survey) -> Vec<String> {
    if survey.retired.is_empty() {
        return Vec::new();
    }
    let later = survey.covered.map(|size| survey.retired.iter().filter(|retired| retired.index >= size).count());
    let later = later.map(|number| format!(", {number} of them after the checkpoint")).unwrap_or_default();
    let mut lines = vec![format!("{} retired by a trusted key{later}", count(survey.retired.len() as u64, "session"))];
    for lost in survey.retired.iter().map(|retired| retired.retirement).filter(|retirement| retirement.was_lost) {
        lines.push(format!(
            "lost  session {}: its journal was gone, damaged or changed before it was retired",
            lost.session
        ));
    }
    lines
}

fn describe(survey: &Survey) -> String {
    let word = |name: &dyn std::fmt::Debug| format!("{name:?}").to_lowercase();
    let origin = inert_line(survey.origin.as_deref().unwrap_or("(missing)"));
    let mut lines = vec![format!("{}  ledger {origin}", word(&survey.verdict))];
    lines.push(format!("{} in {} entries", count(survey.sessions, "session"), survey.entries));
    lines.extend(survey.problem.clone());
    lines.extend(describe_retirements(survey));
    for finding in &survey.findings {
        let state = word(&finding.state);
        let journal = inert_line(&finding.journal);
        lines.push(format!("{state}  session {}: {}\n    {journal}", finding.session, inert_line(&finding.cause)));
    }
    if survey.findings.iter().any(|finding| finding.state == SessionFault::Moved) {
        lines.push("To account for a journal that has moved, name it or its folder.".into());
    }
    lines.extend(match survey.covered {
        _ if survey.verdict == SurveyVerdict::Conflict => None,
        Some(size) => Some(format!("The checkpoint vouches for the first {size} entries.")),
        None => Some("Whoever can write this home can rewrite its ledger too; only --checkpoint shows that.".into()),
    });
    lines.join("\n  ")
}
