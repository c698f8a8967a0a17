//! `verbatim verify`: reads the evidence that the user names, and prints the verdicts of `verbatim-format`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use verbatim_format::ledger::{LedgerError, Standing};
use verbatim_format::text::{count, inert_line};
use verbatim_format::{Evidence, Home, Origin, ProofAnchor, Report, Trust, Verdict, Verification};

use crate::arguments::{CheckpointArguments, TrustArguments};
use crate::exit::Exit;
use crate::files::{cannot_read, read_signed};
use crate::journals::{self, JournalArguments};
use crate::output;

/// Check that journals are genuine: chain, signatures, signer and completeness
#[derive(clap::Args)]
#[command(after_help = "Example: verbatim verify incident.vbj --key recorder.pub")]
#[command(group = clap::ArgGroup::new("signed").multiple(true))]
// A packed journal brings a checkpoint of its own.
#[command(mut_arg("witnesses", |witnesses| witnesses.requires(clap::builder::Resettable::Reset)))]
pub struct Arguments {
    #[command(flatten)]
    journals: JournalArguments,
    #[command(flatten)]
    trust: TrustArguments,
    #[command(flatten)]
    kept: CheckpointArguments,
    /// Also check that the journal is in its recorder's ledger, by a proof from `verbatim ledger prove`
    #[arg(long, value_name = "FILE", group = "signed")]
    proof: Option<PathBuf>,
    /// Print one JSON object a journal
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let home = Home::from_environment()?;
    let mut trust = arguments.trust.trust(&home)?;
    let source = read_evidence(&arguments, &home, &mut trust)?;
    Ok(journals::for_each(&home, &arguments.journals, |path, file| {
        let verification = match &source {
            EvidenceSource::Given(evidence) => evidence.judge(file, check(file, &trust)?, &trust)?,
            EvidenceSource::Carried(anchor) => judge_by_carried_proof(file, anchor.clone(), trust.clone())?,
        };
        if arguments.json {
            output::print_report(path, &verification)?;
        } else {
            output::print(describe_verification(path, &verification))?;
        }
        Ok(verification.report.verdict.into())
    }))
}

/// Where the evidence about the ledger comes from.
enum EvidenceSource {
    Given(Evidence),
    /// Each journal must carry a proof that leads here.
    Carried(ProofAnchor),
}

/// Reads the proof, checkpoint and witnesses that the arguments name.
fn read_evidence(arguments: &Arguments, home: &Home, trust: &mut Trust) -> Result<EvidenceSource> {
    let anchor = match arguments.kept.checkpoint(trust)? {
        Some(kept) => ProofAnchor::Kept(kept),
        None => ProofAnchor::Witnesses(arguments.kept.witnesses()?),
    };
    let evidence = match (&arguments.proof, &anchor) {
        (Some(path), _) => Evidence::from_proof(read_signed(path, "a proof")?, anchor, trust)
            .with_context(|| format!("cannot rely on {}", path.display()))?,
        (None, ProofAnchor::Kept(kept)) => match Evidence::from_ledger(home, kept) {
            Err(LedgerError::OtherLedger(_)) => return Ok(EvidenceSource::Carried(anchor)),
            evidence => evidence?,
        },
        (None, ProofAnchor::Witnesses(witnesses)) if witnesses.is_empty() => Evidence::default(),
        (None, ProofAnchor::Witnesses(_)) => return Ok(EvidenceSource::Carried(anchor)),
    };
    Ok(EvidenceSource::Given(evidence))
}

fn judge_by_carried_proof(file: &Path, anchor: ProofAnchor, mut trust: Trust) -> Result<Verification> {
    let mut report = check(file, &trust)?;
    let context = || format!("cannot check {} against a ledger", file.display());
    let evidence = Evidence::from_carried(&report, anchor, &mut trust).with_context(context)?;
    if report.has_revoked_signer {
        // The proof may have shown that the seal is older than the revocation.
        report = check(file, &trust)?;
    }
    evidence.judge(file, report, &trust).with_context(context)
}

/// Checks a journal by itself, and shows progress.
pub fn check(path: &Path, trust: &Trust) -> Result<Report> {
    let progress = output::byte_progress("Checking", path.metadata().map_or(0, |metadata| metadata.len()));
    verbatim_format::verify(path, trust, |done| progress.set_position(done)).with_context(cannot_read(path))
}

/// Describes a report that was compared with no evidence.
pub fn describe(path: &Path, report: &Report) -> String {
    describe_verification(
        path,
        &Verification { report: report.clone(), revoked: false, checkpoint: None, ledger: None, carries_proof: false },
    )
}

fn describe_verification(path: &Path, verification: &Verification) -> String {
    let report = &verification.report;
    let mut lines = vec![output::headline(report.verdict.into_str(), path)];
    if let (Some(session), Some(origin), Some(signer)) = (report.session, report.origin, &report.signer) {
        lines.push(format!("session {session}, {}, {}", origin.into_str(), count(report.steps, "step")));
        lines.push(match (report.proven.frame > 0, report.trusted) {
            (true, true) if verification.revoked => {
                format!("signed by {} before it was revoked, as the ledger shows", signer.label())
            }
            (true, false) if verification.revoked => format!("signed by {}, which is revoked", signer.label()),
            (true, true) => format!("signed by {}, which is trusted", signer.label()),
            (true, false) => format!("signed by {signer}"),
            (false, _) => format!("no good signature by {}, the key that it names", signer.label()),
        });
    }
    if let Some(problem) = &report.problem {
        lines.push(format!(
            "at byte {}, after step {}: {}",
            problem.place.offset,
            problem.place.step,
            inert_line(&problem.cause)
        ));
    }
    if !report.sealed || report.problem.is_some() {
        lines.push(format!("signatures hold up to byte {}, step {}", report.proven.offset, report.proven.step));
    }
    for erasure in &report.erasures {
        let trust = if erasure.trusted { "trusted" } else { "not trusted" };
        let reason =
            if erasure.reason.is_empty() { String::new() } else { format!(": {}", inert_line(&erasure.reason)) };
        lines.push(format!("{} erased by {} ({trust}){reason}", erasure.extent(), erasure.signer.label()));
    }
    lines.extend(verification.checkpoint.as_ref().map(|standing| match standing {
        Standing::Covered => "the checkpoint covers its seal".into(),
        Standing::Later => "it was sealed after the checkpoint, which does not vouch for it".into(),
        Standing::Absent => "its seal is not in the ledger, so the checkpoint does not vouch for it".into(),
        Standing::Contradicted { cause } => cause.clone(),
    }));
    lines.extend(
        verification.ledger.as_ref().map(|name| format!("the checkpoint is of the ledger {}", inert_line(name))),
    );
    if verification.carries_proof && verification.checkpoint.is_none() {
        lines.push("it carries a proof of its ledger, which counts only with --checkpoint or --witness".into());
    }
    lines.extend(advice(report).map(String::from));
    lines.join("\n  ")
}

fn advice(report: &Report) -> Option<&'static str> {
    Some(match (report.verdict, report.origin?) {
        (Verdict::Untrusted, _) if report.trusted => return None,
        (Verdict::Untrusted, _) if report.has_revoked_signer => {
            "Whoever has a key can put any time in a journal. Only the ledger or a --proof can show that it is older than the revocation."
        }
        (Verdict::Untrusted, _) => {
            "Anyone can sign a journal. Get the key of the recorder (for a fork, of its parent too) by another route, and pass it with --key."
        }
        (Verdict::Unsealed, _) => {
            "It has no seal: it is still being written, its recorder crashed, or its end was cut off."
        }
        (Verdict::Unsupported, _) => "A later release of Verbatim may be able to read it.",
        (Verdict::Redacted, _) => "Anyone can erase. Pass the eraser's key with --key too, if you trust them.",
        (Verdict::Intact, Origin::Contained) => {
            "It shows what the process could reach, every request that it made, and how it left the granted folders."
        }
        (Verdict::Intact, Origin::Observed) => "It shows what passed through Verbatim; the process may have done more.",
        (Verdict::Intact, Origin::Imported) => "This shows only that it has not changed since it was imported.",
        _ => return None,
    })
}
