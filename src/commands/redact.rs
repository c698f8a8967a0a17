use std::cell::LazyCell;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use verbatim_format::text::{count, inert_line, without_bom};
use verbatim_format::{Home, UserError};
use verbatim_inspect::redact::{
    AddContents, AttachedComponent, ContentsReport, CopyJob, MatchedBody, Redaction, Selection,
};
use verbatim_inspect::view::{byte_size, parse_steps};
use verbatim_snapshot::JournalContents;

use super::verify;
use crate::arguments::TrustArguments;
use crate::exit::Exit;
use crate::{files, journals, output, secrets};

/// Write a copy of a journal with text or steps erased. Its signatures still check
#[derive(clap::Args)]
#[command(after_help = "\
Text is found in resent history, compressed bodies, JSON escapes, URLs and base64, and split between stream deltas.
The pieces that hold it, of up to 4 KiB in model traffic, are erased whole, and so is a file of a snapshot.

Example: verbatim redact incident.vbj --text 'Ada Lovelace' --secrets -o shared.vbj")]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub struct Arguments {
    /// The original, which is left as it is
    #[arg(value_name = "JOURNAL")]
    journal: PathBuf,
    /// Erase this text, in any case. May be repeated
    #[arg(long = "text", value_name = "TEXT", group = "what", allow_hyphen_values = true)]
    texts: Vec<String>,
    /// Erase each line of this file as a text, which keeps it out of the shell's history
    #[arg(long, value_name = "FILE", group = "what")]
    text_file: Option<PathBuf>,
    /// Erase what this regular expression matches. May be repeated
    #[arg(long = "pattern", value_name = "REGEX", group = "what", allow_hyphen_values = true)]
    patterns: Vec<String>,
    /// Erase these steps (7, or 7..9,12), the steps beneath them, and their content wherever it is repeated
    #[arg(long = "step", value_name = "STEPS", group = "what", value_delimiter = ',', value_parser = parse_steps)]
    steps: Vec<RangeInclusive<u64>>,
    /// Erase what looks like a key, token or password
    #[arg(long, group = "what")]
    secrets: bool,
    /// Why, for whoever verifies the copy
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Write the copy even if a match cannot be erased, as in the session's name. The status is still 1
    #[arg(long)]
    partial: bool,
    /// The copy, which must not exist yet
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    trust: TrustArguments,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn read_texts(path: &Path) -> Result<Vec<String>> {
    let text = files::read_small(path)?;
    let lines = without_bom(&text).split(['\r', '\n']).map(str::trim);
    let texts: Vec<_> = lines.filter(|line| !line.is_empty()).map(String::from).collect();
    ensure!(!texts.is_empty(), UserError::new(format!("{} holds no text", path.display()), "put one on each line"));
    Ok(texts)
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let Arguments { mut texts, patterns, steps, secrets, output: copy, .. } = arguments;
    texts.extend(arguments.text_file.as_deref().map(read_texts).transpose()?.unwrap_or_default());
    let reason = arguments.reason.unwrap_or_default();
    let selection = Selection { texts, patterns, steps, secrets, reason, allows_remaining: arguments.partial };
    let home = Home::from_environment()?;
    let path = home.find_journal(&arguments.journal)?;
    let journal = journals::load(&path)?;
    let key = home.signing_key()?;
    let trust = arguments.trust.trust(&home)?;
    let job = CopyJob {
        journal: &journal,
        selection: &selection,
        output: &copy,
        key: &key,
        trust: &trust,
        find: &|digest| home.component(digest),
        adds_components: false,
        contents: &JournalContents::of(&journal, &home)?,
        adds_contents: AddContents::Nothing,
        proof: None,
    };
    let (redaction, _) =
        run_with_progress(&job, "Searching").with_context(|| format!("cannot redact {}", path.display()))?;
    if arguments.json {
        output::print_report(&copy, &redaction)?;
    } else if redaction.written {
        output::print(describe(&copy, &redaction))?;
    }
    for cause in &redaction.unmatched {
        output::note(format!("warning: {} was found nowhere; check its spelling", inert_line(&cause.to_string())));
    }
    if let Some(contents) = redaction.contents.as_ref().filter(|_| redaction.written) {
        note_limits(contents, "searched; redact in the home that recorded the session");
    }
    secrets::note_remaining(&redaction.remaining);
    if !redaction.written {
        output::note("no copy was written; --partial writes one that still holds this");
    }
    Ok(if redaction.remaining.is_empty() { Exit::Yes } else { Exit::No })
}

/// Makes a copy, with a bar for its files and then one for the journal itself.
pub fn run_with_progress(job: &CopyJob, action: &'static str) -> Result<(Redaction, Vec<AttachedComponent>)> {
    let bytes = output::byte_progress(action, job.journal.progress().1);
    let files = LazyCell::new(|| output::count_progress(action));
    let on_files = |action: &'static str, done, total| {
        files.set_message(action);
        files.set_length(total);
        files.set_position(done);
    };
    Ok(job.run(&mut |done| bytes.set_position(done), &on_files)?)
}

/// Says on stderr what a copy's files lack, and what cannot be proven of them. `undone` ends the sentence on missing ones.
pub fn note_limits(contents: &ContentsReport, undone: &str) {
    if contents.missing > 0 {
        let missing = count(contents.missing, "file content");
        output::note(format!("warning: {missing} in neither the journal nor this home could not be {undone}"));
    }
    if !contents.readable {
        output::note("the copy's snapshots are partly erased, so `changes`, `restore` and `replay` cannot use them");
    }
    if contents.git_deltas {
        output::note(
            "warning: the copy has a pack in which git keeps files as differences. They were searched, but a match may be \
             split between two, so it cannot be proven that `.git` holds none",
        );
    }
    if contents.git_hashes {
        output::note(
            "warning: if git ever held an erased file, a hash of git's that is left in the copy, such as a commit's, may \
             confirm a guess at that whole file",
        );
    }
}

fn describe(copy: &Path, redaction: &Redaction) -> String {
    let erased = match redaction.erased.is_empty() {
        true => format!("Nothing was erased in {}", inert_line(&copy.to_string_lossy())),
        false => describe_erased(&redaction.erased),
    };
    format!("{erased}\n{}", verify::describe(copy, &redaction.report))
}

/// Lists the bodies that lost something, beneath their total.
pub fn describe_erased(erased: &[MatchedBody]) -> String {
    let size = byte_size(erased.iter().map(|spot| spot.bytes).sum());
    let mut lines =
        vec![format!("Erased {size} in {}, and any later copy of it:", count(erased.len() as u64, "place"))];
    lines.extend(erased.iter().map(|spot| format!("{:>9}  {}", byte_size(spot.bytes), secrets::describe_spot(spot))));
    lines.join("\n  ")
}
