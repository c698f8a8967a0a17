use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use verbatim_format::text::count;
use verbatim_format::{Home, Journal, Report, UserError, Verdict};
use verbatim_inspect::view::changes::repository_lines;
use verbatim_snapshot::{ChangeKind, Contents, History, JournalContents, Omission, Restore, RestoreTo};

use crate::arguments::TrustArguments;
use crate::exit::Exit;
use crate::output;
use crate::snapshots::{self, note_list, shown};

/// Put the files back as they were before a contained session, or at one of its steps
///
/// Only what the session changed is touched, and nothing in `.git` is rolled back. If one of those files has been changed
/// since, nothing is touched. It prints the command that undoes it.
#[derive(clap::Args)]
#[command(after_help = "Example: verbatim restore last --step 12")]
pub struct Arguments {
    #[arg(value_name = "JOURNAL")]
    journal: PathBuf,
    /// Go to what the first scan at or after this step saw
    #[arg(long, value_name = "N")]
    step: Option<u64>,
    /// Write the session's first folder into this new or empty one instead
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// Bring back what the restore that printed this number replaced
    #[arg(long, value_name = "NUMBER", conflicts_with_all = ["step", "to"])]
    undo: Option<u64>,
    #[command(flatten)]
    trust: TrustArguments,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let home = Home::from_environment()?;
    let (journal, report) = snapshots::load_unbroken(&home, &arguments.journal, &arguments.trust)?;
    let history = History::read(&journal)?;
    history.start()?;
    let contents = JournalContents::of(&journal, &home)?;
    if let Some(folder) = &arguments.to {
        snapshots::warn_unless_intact(&report);
        return write_copy(&journal, &history, arguments.step, folder, &contents);
    }
    ensure_trusted(&journal, &history, &report)?;
    let to = arguments.undo.map(RestoreTo::Undo).or(arguments.step.map(RestoreTo::Step)).unwrap_or(RestoreTo::Start);
    let session = report.session.context("the journal has no start")?;
    let restore = Restore::prepare(&history, to, &contents, &home, session)?;
    if let Some(number) = restore.number() {
        // This comes first, so that it is known if the restore is killed.
        output::print(format!("To undo this: {}", undo_command(&journal, &arguments.trust, number)?))?;
    }
    let bar = output::count_progress("Restoring");
    let applied = restore.apply(&|done, total| advance(&bar, done, total));
    drop(bar);
    applied.context("the restore is not finished; run it again once this is put right")?;
    describe(&restore, &history, to, &contents)
}

fn advance(bar: &ProgressBar, done: u64, total: u64) {
    bar.set_length(total);
    bar.set_position(done);
}

/// A live restore writes to the paths that the journal names.
fn ensure_trusted(journal: &Journal, history: &History, report: &Report) -> Result<()> {
    let advice = "if you trust its signer, pass their key with --key; `--to DIR` writes the files to a new folder";
    ensure!(
        report.trusted && !report.has_revoked_signer,
        UserError::new("the journal is not trusted, and it would say which of your files to replace", advice)
    );
    ensure!(
        report.verdict != Verdict::Unsupported,
        "the journal holds something that this release does not understand"
    );
    history.scans().iter().try_for_each(|scan| ensure_proven(journal, scan.step))
}

fn ensure_proven(journal: &Journal, step: u64) -> Result<()> {
    let is_proven = journal.outline(step).is_some_and(|outline| outline.is_proven);
    ensure!(is_proven, "no signature covers the snapshot at step {step}");
    Ok(())
}

fn undo_command(journal: &Journal, trust: &TrustArguments, number: u64) -> Result<String> {
    let path = std::path::absolute(journal.path())?;
    let mut words = vec!["verbatim".into(), "restore".into(), path.to_string_lossy().into_owned()];
    words.extend(["--undo".into(), number.to_string()]);
    words.extend(trust.keys().iter().flat_map(|key| ["--key".into(), key.clone()]));
    Ok(shlex::try_join(words.iter().map(String::as_str))?)
}

fn describe(restore: &Restore, history: &History, to: RestoreTo, contents: &dyn Contents) -> Result<Exit> {
    let end = history.end()?;
    let (goal, words) = match to {
        RestoreTo::Start => (history.start()?, "as they were before the session".into()),
        RestoreTo::Step(step) => {
            let goal = history.at(step)?;
            (goal, format!("as the scan at step {} saw them", goal.step()))
        }
        RestoreTo::Undo(number) => (end, format!("as they were before restore {number}")),
    };
    let mut changed = 0;
    for (path, change) in
        restore.changes().filter(|(path, _)| !restore.revived_repositories().any(|git| path.starts_with(git)))
    {
        changed += 1;
        output::print(format!(
            "{} {}",
            if change == ChangeKind::Deleted { "removed " } else { "restored" },
            shown(path)
        ))?;
    }
    for path in restore.revived_repositories() {
        output::print(format!("restored the repository {}, which the session had destroyed", shown(path)))?;
    }
    for path in restore.made_readable() {
        output::print(format!("restored the mode of {}, and left what it holds as it is", shown(path)))?;
    }
    let has_moved = restore.moved().next().is_some();
    output::print(match restore.number() {
        Some(_) => format!("Put {} back {words}", count(changed, "file")),
        None if has_moved || restore.made_readable().next().is_some() => "No file was written or removed".to_owned(),
        None => format!("Nothing had to be done to have the captured files {words}"),
    })?;

    let omitted = goal.entries().chain(end.entries()).filter(|(path, _)| history.scope().counts_changes(path));
    let mut omitted: BTreeMap<_, _> = omitted.filter_map(|(path, entry)| Some((path, entry.omission?))).collect();
    let lost: BTreeMap<_, _> = restore.uncaptured().collect();
    omitted.retain(|path, _| !lost.contains_key(path));
    note_omitted("not restored, although the session changed them", lost.clone());
    note_omitted("left as they are, since no snapshot holds them", omitted);
    note_list("these stay, since they may hold uncaptured data that the session moved", restore.moved().map(shown));
    note_list("these folders stay, since they hold something that was not restored", restore.kept_folders().map(shown));
    for repository in end.repository_changes(&goal, contents) {
        if !restore.revived_repositories().any(|path| path == repository.path) {
            let mut lines = repository_lines(&repository);
            let has_objects_back = restore.changes().any(|(path, _)| path.starts_with(repository.path));
            lines[0].push_str(if has_objects_back {
                ", and only its deleted objects are put back"
            } else {
                ", and is left as it is"
            });
            lines.into_iter().for_each(output::note);
        }
    }
    Ok(if !has_moved && lost.values().all(|omission| omission.is_by_rule()) { Exit::Yes } else { Exit::Unproven })
}

fn note_omitted<'a>(heading: &str, omitted: impl IntoIterator<Item = (&'a Path, Omission)>) {
    note_list(heading, omitted.into_iter().map(|(path, omission)| format!("{} ({})", shown(path), omission.reason())));
}

/// The journal's paths only name what is in its snapshots, so it need not be trusted.
fn write_copy(
    journal: &Journal,
    history: &History,
    step: Option<u64>,
    folder: &Path,
    contents: &dyn Contents,
) -> Result<Exit> {
    let state = step.map_or_else(|| history.start(), |step| history.at(step))?;
    ensure_proven(journal, state.step())?;
    let root = history.scope().first_folder().context("the session's snapshots cover no folder")?;
    let bar = output::count_progress("Writing");
    let omitted = state.write_to(root, folder, contents, &|done, total| advance(&bar, done, total));
    drop(bar);
    let omitted = omitted?.into_iter().filter_map(|(path, entry)| Some((path, entry.omission?)));
    output::print(format!("Wrote {} to {}, as the scan at step {} saw it", shown(root), shown(folder), state.step()))?;
    note_omitted("not restored, since no snapshot holds them", omitted);
    Ok(Exit::Yes)
}
