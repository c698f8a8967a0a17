use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use verbatim_format::text::{count, inert_line};
use verbatim_format::{Home, Origin, Report, Trust, Verdict};

use crate::exit::Exit;
use crate::journals::{self, TrustArguments};
use crate::output;

/// Check that journals are genuine: chain, signatures, signer and completeness
#[derive(clap::Args)]
#[command(after_help = "Example: verbatim verify incident.vbj --key recorder.pub")]
pub struct Arguments {
    /// Journals, or folders of them
    #[arg(required = true, value_name = "JOURNAL")]
    journals: Vec<PathBuf>,
    #[command(flatten)]
    trust: TrustArguments,
    /// Print one JSON object a journal
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let home = Home::from_environment()?;
    let trust = arguments.trust.trust(&home)?;
    Ok(journals::for_each(&home, &arguments.journals, |path| {
        let report = check(path, &trust)?;
        if arguments.json {
            output::print_report(path, &report)?;
        } else {
            output::print(describe(path, &report))?;
        }
        Ok(report.verdict.into())
    }))
}

pub fn check(path: &Path, trust: &Trust) -> Result<Report> {
    let progress = output::byte_progress("Checking", path.metadata().map_or(0, |metadata| metadata.len()));
    verbatim_format::verify(path, trust, |done| progress.set_position(done)).with_context(journals::cannot_read(path))
}

pub fn describe(path: &Path, report: &Report) -> String {
    let mut lines = vec![output::headline(report.verdict.name(), path)];
    if let (Some(session), Some(origin), Some(signer)) = (report.session, report.origin, &report.signer) {
        lines.push(format!("session {session}, {}, {}", origin.name(), count(report.steps, "step")));
        lines.push(match (report.proven.frame > 0, report.trusted) {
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
        let pieces = count(erasure.pieces, "piece");
        lines.push(format!(
            "{pieces} ({} bytes) erased by {} ({trust}){reason}",
            erasure.bytes,
            erasure.signer.label()
        ));
    }
    lines.extend(advice(report).map(String::from));
    lines.join("\n  ")
}

fn advice(report: &Report) -> Option<&'static str> {
    Some(match (report.verdict, report.origin?) {
        (Verdict::Untrusted, _) => {
            "Anyone can sign a journal. Get the key of the recorder (for a fork, of its parent too) by another route, and pass it with --key."
        }
        (Verdict::Unsealed, _) => {
            "It has no seal: it is still being written, its recorder crashed, or its end was cut off."
        }
        (Verdict::Unsupported, _) => "A later release of Verbatim may be able to read it.",
        (Verdict::Redacted, _) => "Anyone can erase. Pass the eraser's key with --key too, if you trust them.",
        (Verdict::Intact, Origin::Observed) => "It shows what passed through Verbatim; the process may have done more.",
        (Verdict::Intact, Origin::Imported) => "This shows only that it has not changed since it was imported.",
        _ => return None,
    })
}
