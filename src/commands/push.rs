use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use verbatim_archive::remote::{self, Bucket, Listener, Transfer, TransferKind, TransferOutcome};
use verbatim_format::text::inert_line;
use verbatim_format::{Home, UserError, Verdict};

use crate::exit::Exit;
use crate::{error, journals, output};

/// Copy journals, their components and a ledger checkpoint to S3-compatible storage
#[derive(clap::Args)]
#[command(after_help = "\
Nothing is overwritten, and each object is read back and compared. If it is interrupted, run it again.
The storage is set by AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL.

Example: verbatim push s3://evidence/agents")]
pub struct Arguments {
    /// s3://BUCKET/PREFIX
    url: String,
    /// Journals, or folders of them [default: all of this home's]
    #[arg(value_name = "JOURNAL")]
    journals: Vec<PathBuf>,
    /// Print one JSON object for each thing copied or passed over
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let home = Home::from_environment()?;
    let bucket = Bucket::open(&arguments.url)?;
    let mut paths =
        arguments.journals.iter().map(|name| journals::find(&home, name)).collect::<Result<Vec<_>>>()?.concat();
    if arguments.journals.is_empty() {
        let gone: Vec<_>;
        (paths, gone) = home.journals()?.into_iter().partition(|path| path.exists());
        super::ls::note_moved(gone.len() as u64);
        ensure!(
            !paths.is_empty() || !gone.is_empty(),
            UserError::new("nothing has been recorded yet", "try `verbatim demo`")
        );
    }
    // Each file is pushed once, because two uploads of one file would share their saved progress.
    let mut seen = HashSet::new();
    paths.retain(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
    report_transfers("Pushing", arguments.json, |listener| remote::push(&bucket, &home, &paths, listener))
}

/// Prints each transfer as it ends, and then how many had each outcome.
pub fn report_transfers(
    action: &'static str,
    is_json: bool,
    work: impl FnOnce(Listener) -> Result<()>,
) -> Result<Exit> {
    let progress = output::count_progress(action);
    let counts = Mutex::new(BTreeMap::<_, u64>::new());
    let done = work(&|transfer, total| {
        *counts.lock().unwrap().entry(transfer.outcome).or_default() += 1;
        progress.set_length(total as u64);
        progress.inc((transfer.item != TransferKind::Component).into());
        Ok(progress.suspend(|| match transfer.outcome {
            _ if is_json => output::print_json(&transfer),
            TransferOutcome::Present => Ok(()),
            _ => output::print(describe(&transfer)),
        })?)
    });
    drop(progress);
    let counts = counts.into_inner().unwrap();
    if !counts.is_empty() {
        output::note(
            counts
                .iter()
                .map(|(outcome, count)| format!("{count} {}", outcome.into_str()))
                .collect::<Vec<_>>()
                .join(", "),
        );
    }
    let exits = counts.keys().map(|outcome| match outcome {
        TransferOutcome::Copied | TransferOutcome::Present | TransferOutcome::Running => Exit::Yes,
        TransferOutcome::Untrusted => Exit::Unproven,
        TransferOutcome::Broken | TransferOutcome::Conflict => Exit::No,
    });
    Ok(exits.fold(done.map_or_else(|error| error::report(&error), |()| Exit::Yes), Exit::max))
}

fn describe(transfer: &Transfer) -> String {
    let name = transfer.object.as_deref().or(transfer.file.as_deref()).unwrap_or_default();
    let verdict = transfer.verdict.filter(|verdict| *verdict != Verdict::Intact).map(|verdict| verdict.into_str());
    let remark = transfer.cause.as_deref().or(verdict).map(|remark| format!(" ({})", inert_line(remark)));
    format!("{}  {}{}", transfer.outcome.into_str(), inert_line(name), remark.unwrap_or_default())
}
