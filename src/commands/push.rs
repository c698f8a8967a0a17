use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use verbatim_archive::remote::{self, Bucket, Listener, Transfer, TransferKind, TransferOutcome};
use verbatim_format::text::{count, inert_line};
use verbatim_format::{Home, MissingJournal, UserError, Verdict};

use crate::exit::Exit;
use crate::{error, journals, output};

/// Copy journals, their components and file contents, and a ledger checkpoint to S3-compatible storage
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
    /// Send the large components of redacted journals too, though the redaction may have dropped them
    #[arg(long)]
    add_components: bool,
    /// Print one JSON object for each thing copied or passed over
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let home = Home::from_environment()?;
    let bucket = Bucket::open(&arguments.url)?;
    let (mut paths, mut exit) = journals::find_all(&home, &arguments.journals)?;
    if arguments.journals.is_empty() {
        let listed = home.journals()?;
        ensure!(!listed.is_empty(), UserError::new("nothing has been recorded yet", "try `verbatim demo`"));
        let mut missing = Vec::new();
        for path in listed {
            let journal = MissingJournal::at(&path);
            // A file of the home that holds another session may be the only copy of that one.
            if journal.as_ref().is_none_or(|journal| !journal.is_linked && journal.replaced_by.is_some()) {
                paths.push(path);
            }
            missing.extend(journal);
        }
        missing.sort();
        exit = report_missing(&missing, arguments.json)?;
    }
    // Each file is pushed once, because two uploads of one file would share their saved progress.
    let mut seen = HashSet::new();
    paths.retain(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
    let push = |listener: Listener| remote::push(&bucket, &home, &paths, arguments.add_components, listener);
    Ok(exit.max(report_transfers("Pushing", arguments.json, push)?))
}

/// Reports the journals that cannot be sent because they are out of reach. JSON gives each the fields of a transfer.
fn report_missing(missing: &[MissingJournal], is_json: bool) -> Result<Exit> {
    journals::note_missing(missing);
    for journal in missing.iter().filter(|_| is_json) {
        output::print_json(&serde_json::json!({
            "item": TransferKind::Journal,
            "outcome": TransferOutcome::Missing,
            "object": null,
            "file": journal.path.to_string_lossy(),
            "verdict": null,
            "cause": journal.cause(),
            "session": journal.session,
        }))?;
    }
    Ok(if missing.is_empty() { Exit::Yes } else { Exit::Unproven })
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
        progress.inc(matches!(transfer.item, TransferKind::Journal | TransferKind::Checkpoint).into());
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
        TransferOutcome::Missing | TransferOutcome::Untrusted => Exit::Unproven,
        TransferOutcome::Broken | TransferOutcome::Conflict => Exit::No,
    });
    Ok(exits.fold(done.map_or_else(|error| error::report(&error), |()| Exit::Yes), Exit::max))
}

fn describe(transfer: &Transfer) -> String {
    let name = transfer.object.as_deref().or(transfer.file.as_deref()).unwrap_or_default();
    let verdict = transfer.verdict.filter(|verdict| *verdict != Verdict::Intact).map(|verdict| verdict.into_str());
    let contents = transfer.contents.map(|contents| count(contents, "file content"));
    let remarks: Vec<_> = contents.as_deref().into_iter().chain(transfer.cause.as_deref().or(verdict)).collect();
    let remark = (!remarks.is_empty()).then(|| format!(" ({})", inert_line(&remarks.join(": "))));
    format!("{}  {}{}", transfer.outcome.into_str(), inert_line(name), remark.unwrap_or_default())
}
