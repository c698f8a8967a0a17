use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use verbatim_format::Home;
use verbatim_format::text::inert_line;
use verbatim_inspect::redact::{self, AttachedComponent, MatchedBody, Redaction, Selection};
use verbatim_inspect::view::byte_size;

use super::redact::describe_erased;
use super::verify;
use crate::arguments::TrustArguments;
use crate::exit::Exit;
use crate::{journals, output, secrets};

/// Write a copy of a journal with all its components inside, so that it replays on another machine
#[derive(clap::Args)]
#[command(after_help = "\
It erases what looks like a secret, and the copy then replays only up to there. To erase more, redact the copy.

Example: verbatim pack last -o incident.vbj")]
pub struct Arguments {
    /// The original, which is left as it is
    #[arg(value_name = "JOURNAL")]
    journal: PathBuf,
    /// The copy, which must not exist yet
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Do not erase what looks like a key, token or password
    #[arg(long)]
    keep_secrets: bool,
    #[command(flatten)]
    trust: TrustArguments,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct PackReport {
    #[serde(flatten)]
    redaction: Redaction,
    added: Vec<AttachedComponent>,
    likely_secrets: Vec<MatchedBody>,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let home = Home::from_environment()?;
    let trust = arguments.trust.trust(&home)?;
    let path = home.find_journal(&arguments.journal)?;
    let copy = arguments.output;
    let journal = journals::load(&path)?;
    let key = home.signing_key()?;
    let selection =
        Selection { secrets: !arguments.keep_secrets, reason: "likely secrets".into(), ..Selection::default() };
    let progress = output::byte_progress("Looking for secrets", journal.progress().1);
    let find = |digest: &_| home.component(digest);
    let (redaction, added) =
        redact::pack(&journal, &selection, &copy, (&key, &trust), &find, move |done| progress.set_position(done))
            .with_context(|| format!("cannot pack {}", path.display()))?;
    if !added.is_empty() && !journal.report(&trust).erasures.is_empty() {
        output::note(
            "warning: if this journal was redacted in a home that lacked the added components, redact this copy again",
        );
    }
    let likely_secrets = match arguments.keep_secrets {
        // The copy is scanned, since a component can hold a secret too.
        true => secrets::warn_of_secrets(&journals::load(&copy)?)?,
        false => redaction.erased.clone(),
    };
    secrets::note_remaining(&redaction.remaining);
    if !redaction.written {
        output::note("no copy was written; --keep-secrets writes one that holds this");
    } else if !redaction.erased.is_empty() {
        output::note(
            "likely secrets were erased, so the copy replays only up to the first erased input, and its audit is at \
             best unproven; --keep-secrets keeps them",
        );
    }
    let exit = if redaction.written { Exit::Yes } else { Exit::No };
    if arguments.json {
        output::print_report(&copy, &PackReport { redaction, added, likely_secrets })?;
    } else if redaction.written {
        output::print(describe(&copy, &redaction, &added))?;
    }
    Ok(exit)
}

fn describe(copy: &Path, redaction: &Redaction, added: &[AttachedComponent]) -> String {
    let line =
        |added: &AttachedComponent| format!("Added {} ({})", inert_line(&added.component), byte_size(added.bytes));
    let mut lines: Vec<_> = added.iter().map(line).collect();
    let lacks_code = redaction.report.erasures.iter().any(|erasure| erasure.component.is_some());
    lines.extend(match lacks_code {
        true => Some("Code that was erased is left out".into()),
        false => added.is_empty().then(|| "No component had to be added".into()),
    });
    lines.extend((!redaction.erased.is_empty()).then(|| describe_erased(&redaction.erased)));
    lines.push(verify::describe(copy, &redaction.report));
    lines.join("\n")
}
