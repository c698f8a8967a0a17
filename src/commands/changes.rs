use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use verbatim_format::text::{inert, inert_json};
use verbatim_format::{Home, Journal, Origin};
use verbatim_inspect::view::changes::{
    ChangeIndex, ChangeQuery, ChangeTarget, ComponentChange, KnownContent, repository_lines, uncaptured_lines,
};
use verbatim_snapshot::{
    Change, Contents, EntryKind, History, JournalContents, Omission, PatchSide, State, write_patch,
};

use crate::arguments::TrustArguments;
use crate::exit::Exit;
use crate::output;
use crate::snapshots::{self, note_list, shown};

/// The size of the largest file whose content is worked out from a component's reads and writes.
const MAX_CONTENT: u64 = 64 << 20;

/// Print what a session changed in its folders, as a patch that `git apply` takes
///
/// A contained session's changes are the differences between its snapshots, so one may be your own, made while it ran.
#[derive(clap::Args)]
#[command(after_help = "\
It exits with 3 if the session may have changed more than is printed, and says why on standard error.

Example: verbatim changes last | git apply --stat")]
pub struct Arguments {
    #[arg(value_name = "JOURNAL")]
    journal: PathBuf,
    /// Only what the first scan at or after this step saw change. For a component, what this step changed
    #[arg(long, value_name = "N")]
    step: Option<u64>,
    /// Print one JSON object a file
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    trust: TrustArguments,
}

/// One changed file. Its fields are what `--json` prints.
#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten, serialize_with = "serialize_path")]
    path: &'a Path,
    change: String,
    step: u64,
    last_step: u64,
    kind: EntryKind,
    omitted: Option<Omission>,
    /// The file before and after, if both are known.
    #[serde(skip)]
    sides: Option<[Option<PatchSide<'a>>; 2]>,
    /// Whether its mode changed in more than being executable, which is all that git keeps.
    #[serde(skip)]
    has_other_mode: bool,
}

fn serialize_path<S: serde::Serializer>(path: &&Path, serializer: S) -> Result<S::Ok, S::Error> {
    let bytes = path.as_os_str().as_encoded_bytes().iter();
    let exact = path.to_str().is_none().then(|| ("path_hex", bytes.map(|byte| format!("{byte:02x}")).collect()));
    serializer.collect_map([("path", path.to_string_lossy().into_owned())].into_iter().chain(exact))
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let home = Home::from_environment()?;
    let (journal, report) = snapshots::load_unbroken(&home, &arguments.journal, &arguments.trust)?;
    let mut exit = snapshots::warn_unless_intact(&report);
    let last = journal.step_count();
    let step = arguments.step.unwrap_or(last);
    ensure!(arguments.step.is_none() || (1..=last).contains(&step), "the journal has no step {step}");
    let has = |origin| journal.components().iter().any(|component| component.origin == origin);
    if has(Origin::Observed) || has(Origin::Imported) {
        output::note("warning: the journal does not hold what a party that was neither confined nor contained changed");
        exit = Exit::Unproven;
    }

    let history = History::read(&journal)?;
    let contents = JournalContents::of(&journal, &home)?;
    let mut rows = Vec::new();
    let mut scanned = None;
    if has(Origin::Contained) {
        let [earlier, later] = states(&history, arguments.step, &mut exit)?;
        let changes = later.changes_since(&earlier);
        exit = exit.max(note_what_is_no_file(&changes, [earlier, later], &contents));
        rows.extend(changes.iter().filter_map(|change| snapshot_row(change, &contents)));
        scanned = Some(later);
    }
    let is_step_alone = arguments.step.is_some();
    let query =
        ChangeQuery { step, is_step_alone, max_targets: usize::MAX, max_content: MAX_CONTENT, is_stale: &|| false };
    let by_components = ChangeIndex::default().changes(&journal, &query)?;
    let keys = by_components.iter().filter(|change| matches!(change.target, ChangeTarget::Key(..)));
    note_list("keys of stores were changed too", keys.map(|key| shown(key.name.as_ref())));
    // The snapshots show what components did in the folders that they cover.
    let is_new = |row: &Row| !scanned.is_some_and(|state| state.covers(row.path));
    rows.extend(by_components.iter().filter_map(component_row).filter(is_new));
    rows.sort_by_key(|row| row.path.as_os_str());

    let mut out = BufWriter::new(io::stdout().lock());
    if arguments.json {
        rows.iter().try_for_each(|row| writeln!(out, "{}", inert_json(row)))?;
        if rows.iter().any(|row| row.omitted.is_some()) {
            exit = exit.max(Exit::Unproven);
        }
    } else {
        exit = exit.max(print_patch(&mut out, &journal, &rows)?);
    }
    out.flush()?;
    Ok(exit)
}

/// The two states to compare.
fn states<'a>(history: &'a History, step: Option<u64>, exit: &mut Exit) -> Result<[State<'a>; 2]> {
    if let Some(step) = step {
        let later = history.at(step)?;
        let earlier = later.previous().unwrap_or(later);
        output::note(format!(
            "these changes were made between the scans at steps {} and {}",
            earlier.step(),
            later.step()
        ));
        return Ok([earlier, later]);
    }
    let later = history.latest()?;
    if let Err(error) = history.end() {
        output::note_labelled("warning", format!("{error:#}; these are the changes up to step {}", later.step()));
        *exit = Exit::Unproven;
    }
    Ok([history.start()?, later])
}

/// Names the changes that neither a patch nor a list of files has. Some leave the answer unproven.
fn note_what_is_no_file(changes: &[Change], [earlier, later]: [State; 2], contents: &dyn Contents) -> Exit {
    note_list("these changed, and were not captured", uncaptured_lines(changes));
    later.repository_changes(&earlier, contents).iter().flat_map(repository_lines).for_each(output::note);
    let hides_files = |change: &Change| {
        let mut folders = [change.before, change.after].into_iter().flatten().filter(|entry| entry.is_folder());
        folders.any(|folder| folder.omission.is_some_and(|omission| !omission.is_by_rule()))
    };
    if changes.iter().any(hides_files) { Exit::Unproven } else { Exit::Yes }
}

fn snapshot_row<'a>(change: &Change<'a>, contents: &'a JournalContents) -> Option<Row<'a>> {
    let files = change.files();
    let omitted = files.into_iter().flatten().find_map(|entry| entry.omission);
    let is_erased = files.into_iter().filter_map(|entry| entry?.content).any(|id| contents.is_erased(&id));
    let flipped = match files {
        [Some(before), Some(after)] if before.kind == after.kind => before.mode ^ after.mode,
        _ => 0,
    };
    Some(Row {
        has_other_mode: flipped != 0 && flipped & !0o011 != 0o100,
        path: change.path,
        change: change.kind()?.to_string(),
        step: change.step,
        last_step: change.last_step,
        kind: files.into_iter().flatten().last()?.kind,
        omitted,
        sides: (omitted.is_none() && !is_erased).then(|| files.map(|entry| PatchSide::stored(entry?, contents))),
    })
}

fn component_row(change: &ComponentChange) -> Option<Row<'_>> {
    let ChangeTarget::File(path) = &change.target else { return None };
    let history = &change.history;
    let word = match (change.before(), &history.now) {
        (_, KnownContent::Unknown) if history.is_in_doubt => "unknown",
        (_, KnownContent::Folder) | (KnownContent::Folder, KnownContent::Absent) => return None,
        (before, now) if history.is_untouched || (before == now && *now != KnownContent::Unknown) => return None,
        (_, KnownContent::Absent) => "deleted",
        (KnownContent::Absent | KnownContent::Folder, _) => "created",
        (KnownContent::Unknown, _) if !history.existed => "written",
        _ => "modified",
    };
    let [before, after] = [change.before(), &history.now].map(|content| match content {
        KnownContent::Unknown => None,
        KnownContent::Absent | KnownContent::Folder => Some(None),
        KnownContent::Bytes(bytes) => Some(Some(PatchSide::bytes(bytes))),
    });
    Some(Row {
        path,
        change: word.into(),
        step: change.step,
        last_step: change.last_step,
        kind: EntryKind::File,
        omitted: None,
        has_other_mode: false,
        sides: before.zip(after).map(Into::into),
    })
}

/// The folder that the patch's paths start from: the first that was granted, or else the nearest above all the changes.
fn base_folder(journal: &Journal, rows: &[Row]) -> Result<PathBuf> {
    let mut folders = Vec::new();
    for component in journal.components() {
        folders.extend(journal.read_grants(&component)?.into_iter().flat_map(|grants| grants.folders));
    }
    let first = folders.iter().find(|folder| folder.writable).map_or(Path::new("/"), |folder| folder.root.as_ref());
    let holds_all = |folder: &&Path| rows.iter().all(|row| row.path.starts_with(folder));
    let base = first.ancestors().find(holds_all).unwrap_or(Path::new(""));
    if base != first {
        output::note(format!("the patch's paths start from {}", shown(base)));
    }
    Ok(base.into())
}

fn print_patch(out: &mut dyn Write, journal: &Journal, rows: &[Row]) -> Result<Exit> {
    let cannot_show = |row: &Row| format!("cannot show the change to {}", shown(row.path));
    // Half a patch would apply as well as a whole one, so none is begun while a content is missing.
    for row in rows {
        row.sides.iter().flatten().flatten().try_for_each(PatchSide::check).with_context(|| cannot_show(row))?;
    }
    let base = base_folder(journal, rows)?;
    let is_terminal = io::stdout().is_terminal();
    for row in rows {
        let Some([before, after]) = row.sides else { continue };
        let mut for_terminal = Vec::new();
        let target = if is_terminal { &mut for_terminal } else { &mut *out };
        write_patch(target, row.path.strip_prefix(&base)?, before, after).with_context(|| cannot_show(row))?;
        out.write_all(inert(&String::from_utf8_lossy(&for_terminal)).as_bytes())?;
    }
    out.flush()?;
    let other_modes = rows.iter().filter(|row| row.has_other_mode).map(|row| shown(row.path));
    note_list("the modes of these changed in a way that a patch cannot hold", other_modes);
    let unknown = rows.iter().filter(|row| row.sides.is_none());
    let unknown: Vec<_> = unknown.map(|row| format!("{} ({})", shown(row.path), row.change)).collect();
    let exit = if unknown.is_empty() { Exit::Yes } else { Exit::Unproven };
    note_list("the patch lacks these, since their content before or after is not on the record", unknown);
    Ok(exit)
}
