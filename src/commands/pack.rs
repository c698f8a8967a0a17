use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use verbatim_format::ledger::{Checkpoint, Proof};
use verbatim_format::text::{count, inert_line};
use verbatim_format::{Home, Report, Verdict};
use verbatim_inspect::redact::{
    self, AddContents, AttachedComponent, ContentsReport, CopyJob, MatchedBody, Redaction, Selection,
};
use verbatim_inspect::view::byte_size;
use verbatim_snapshot::JournalContents;

use super::redact::{describe_erased, note_limits, run_with_progress};
use super::{ledger, verify};
use crate::arguments::TrustArguments;
use crate::exit::Exit;
use crate::{journals, output, secrets};

const NEW_CHECKPOINT: &str = "\
The proof leads to a new checkpoint, which `verbatim ledger checkpoint` prints until more is recorded.
Send that checkpoint and your key by another route.";

/// Write a copy of a journal with its components, changed files and the ledger's proof inside
#[derive(clap::Args)]
#[command(after_help = "\
It erases what looks like a secret, and the copy then replays only up to there. To erase more, redact the copy.

Example: verbatim pack last --checkpoint monday.checkpoint -o incident.vbj")]
pub struct Arguments {
    /// The original, which is left as it is
    #[arg(value_name = "JOURNAL")]
    journal: PathBuf,
    /// The copy, which must not exist yet
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Prove that the journal is in the ledger at this checkpoint, and not at a new one
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Add every file of a contained session's snapshots, with `.git` and the kept home, so that it replays
    #[arg(long)]
    replayable: bool,
    /// Do not erase what looks like a key, token or password
    #[arg(long)]
    keep_secrets: bool,
    /// Add large components to a redacted journal too, though the redaction may have dropped them
    #[arg(long)]
    add_components: bool,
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
    #[serde(skip_serializing_if = "Vec::is_empty")]
    withheld: Vec<String>,
    likely_secrets: Vec<MatchedBody>,
    /// The checkpoint that the copy's proof leads to.
    checkpoint: Option<String>,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let home = Home::from_environment()?;
    let trust = arguments.trust.trust(&home)?;
    let path = home.find_journal(&arguments.journal)?;
    let copy = arguments.output;
    let journal = journals::load(&path)?;
    let key = home.signing_key()?;
    let proof = new_proof(&home, &path, &journal.report(&trust), arguments.checkpoint.as_deref())?;
    let texts = if arguments.keep_secrets { Vec::new() } else { secrets::of_contained_session(&journal, &trust) };
    let selection =
        Selection { texts, secrets: !arguments.keep_secrets, reason: "likely secrets".into(), ..Selection::default() };
    let withheld = if arguments.add_components { Vec::new() } else { redact::possibly_erased(&journal) };
    let withheld: Vec<_> = withheld.into_iter().map(|(_, component)| component.name).collect();
    let job = CopyJob {
        journal: &journal,
        selection: &selection,
        output: &copy,
        key: &key,
        trust: &trust,
        find: &|digest| home.component(digest),
        adds_components: withheld.is_empty(),
        contents: &JournalContents::of(&journal, &home)?,
        adds_contents: if arguments.replayable { AddContents::All } else { AddContents::Changed },
        proof: proof.as_ref(),
    };
    let (mut redaction, added) =
        run_with_progress(&job, "Looking for secrets").with_context(|| format!("cannot pack {}", path.display()))?;
    // Nobody asked for these texts, so their absence is no news.
    redaction.unmatched.clear();
    let likely_secrets = match arguments.keep_secrets {
        // The copy is scanned, since a component can hold a secret too.
        true => secrets::warn_of_secrets(&journals::load(&copy)?)?,
        false => redaction.erased.clone(),
    };
    secrets::note_remaining(&redaction.remaining);
    if !redaction.written {
        output::note("no copy was written; --keep-secrets writes one that holds this");
    } else if redaction.erased.iter().any(|spot| spot.location.part != "file") {
        output::note(
            "likely secrets were erased, so the copy replays only up to the first erased input, and its audit is at \
             best unproven; --keep-secrets keeps them",
        );
    }
    if let Some(contents) = redaction.contents.as_ref().filter(|_| redaction.written) {
        if redaction.erased.iter().any(|spot| spot.location.part == "file") {
            output::note(
                "files with likely secrets were left out, so the patch of `changes` lacks them, `restore` and `replay` \
                 stop where they need one, and the copy's audit is at best unproven; --keep-secrets keeps them",
            );
        } else if arguments.replayable && contents.erased > 0 {
            output::note("warning: files were erased earlier and stay out, so `replay` stops where it needs one");
        }
        note_limits(contents, "added, so `changes` cannot print the copy's patch");
    }
    let exit = if redaction.written { Exit::Yes } else { Exit::No };
    if arguments.json {
        let checkpoint = carried_checkpoint(&redaction.report).map(|checkpoint| checkpoint.to_string());
        output::print_report(&copy, &PackReport { redaction, added, withheld, likely_secrets, checkpoint })?;
    } else if redaction.written {
        output::print(describe(&copy, &redaction, &added, &withheld, proof.is_some()))?;
        if proof.is_some() && arguments.checkpoint.is_none() {
            output::print(NEW_CHECKPOINT)?;
        }
    }
    Ok(exit)
}

/// Proves the journal against the checkpoint in a file, or else against a new one if this home sealed the journal.
fn new_proof(home: &Home, path: &Path, report: &Report, checkpoint: Option<&Path>) -> Result<Option<Proof>> {
    let prove = |history| ledger::proof_of(home, path, report, checkpoint, history).map(Some);
    if checkpoint.is_some() {
        return prove(None).context("cannot add the ledger's proof");
    }
    // A proof that is already there may have cosignatures, and its checkpoint may have been handed out.
    let needs_proof = report.sealed && report.verdict != Verdict::Broken && carried_checkpoint(report).is_none();
    let Some(session) = report.session.filter(|_| needs_proof) else { return Ok(None) };
    let history = home.ledger().read().map_err(anyhow::Error::from);
    let proof = history.and_then(|history| if history.has_seal(session) { prove(Some(history)) } else { Ok(None) });
    // A journal that its ledger contradicts is evidence too.
    proof.or_else(|error| {
        output::note_labelled("warning", format!("cannot add the ledger's proof: {error:#}"));
        Ok(None)
    })
}

fn carried_checkpoint(report: &Report) -> Option<Checkpoint> {
    Some(report.proof.as_ref()?.parse::<Proof>().ok()?.checkpoint)
}

fn describe_proof(report: &Report, is_new: bool) -> String {
    match carried_checkpoint(report) {
        // Anyone can make a proof that leads to a checkpoint of their own.
        Some(_) if !is_new => "The copy keeps the original's proof of a ledger, which was not checked".into(),
        Some(Checkpoint { origin, tree, .. }) => {
            format!("The copy proves its seal in the first {} entries of the ledger {}", tree.size, inert_line(&origin))
        }
        None if report.sealed => {
            "The copy has no proof of a ledger, since this home's does not vouch for its seal".into()
        }
        None => "The copy has no proof of a ledger, since it has no seal".into(),
    }
}

fn describe_contents(contents: &ContentsReport) -> String {
    let ContentsReport { named, carried, added, added_bytes, erased, .. } = *contents;
    let advice = if carried + erased < named { ", and --replayable adds the rest" } else { "" };
    let added = count(added, "file content");
    format!("Added {added} ({}). The copy has {carried} of {named}{advice}", byte_size(added_bytes))
}

fn describe(
    copy: &Path,
    redaction: &Redaction,
    added: &[AttachedComponent],
    withheld: &[String],
    has_new_proof: bool,
) -> String {
    let line =
        |added: &AttachedComponent| format!("Added {} ({})", inert_line(&added.component), byte_size(added.bytes));
    let mut lines: Vec<_> = added.iter().map(line).collect();
    lines.extend(withheld.iter().map(|name| {
        format!("Left out {}, which a redaction may have dropped; --add-components adds it", inert_line(name))
    }));
    let lacks_code = redaction.report.erasures.iter().any(|erasure| erasure.component.is_some());
    lines.extend(redaction.contents.as_ref().map(describe_contents));
    lines.extend(match lacks_code {
        true => Some("Code that was erased is left out".into()),
        false => lines.is_empty().then(|| "No component had to be added".into()),
    });
    lines.extend((!redaction.erased.is_empty()).then(|| describe_erased(&redaction.erased)));
    lines.push(describe_proof(&redaction.report, has_new_proof));
    lines.push(verify::describe(copy, &redaction.report));
    lines.join("\n")
}
