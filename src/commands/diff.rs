use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;
use verbatim_format::text::{count, inert_line};
use verbatim_format::{Home, Verdict};
use verbatim_inspect::diff::{Change, StepHalf, diff};

use crate::arguments::TrustArguments;
use crate::exit::Exit;
use crate::{journals, output};

/// Align two sessions, and show where they part and what differs after
///
/// Times, token counts, call ids, printed text and routine steps are not compared. The report lists all that it ignored.
#[derive(clap::Args)]
#[command(after_help = "Example: verbatim diff incident.vbj last")]
pub struct Arguments {
    #[arg(value_name = "A")]
    a: PathBuf,
    #[arg(value_name = "B")]
    b: PathBuf,
    #[command(flatten)]
    trust: TrustArguments,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let home = Home::from_environment()?;
    let trust = arguments.trust.trust(&home)?;
    let paths = [home.find_journal(&arguments.a)?, home.find_journal(&arguments.b)?];
    let a = journals::load(&paths[0])?;
    let b = journals::load(&paths[1])?;
    let checked = [a.report(&trust), b.report(&trust)];
    let found = diff(&a, &b).context("cannot compare the journals")?;
    let is_complete = checked.iter().all(|report| {
        report.sealed
            && !report.has_revoked_signer
            && report.problem.is_none()
            && (report.trusted || !arguments.trust.is_given())
    });
    let (verdict, exit) = if checked.iter().any(|report| matches!(report.verdict, Verdict::Broken | Verdict::Conflict))
    {
        ("broken", Exit::No)
    } else if !found.changes.is_empty() {
        ("different", Exit::No)
    } else if found.has_hidden_text || !is_complete {
        ("incomplete", Exit::Unproven)
    } else {
        ("same", Exit::Yes)
    };

    let sides = [0, 1].map(|side| (paths[side].to_string_lossy(), &checked[side]));
    if arguments.json {
        let [a, b] =
            sides.map(|(path, report)| json!({"journal": path, "verdict": report.verdict, "origin": report.origin}));
        output::print_json(
            &json!({"verdict": verdict, "a": a, "b": b, "changes": found.changes, "ignored": found.ignored}),
        )?;
        return Ok(exit);
    }
    output::print(verdict)?;
    for (name, (path, report)) in ["A", "B"].into_iter().zip(sides) {
        let origin = report.origin.map(|origin| format!(", {}", origin.into_str())).unwrap_or_default();
        output::print(format!("  {name}: {} ({}{origin})", inert_line(&path), report.verdict.into_str()))?;
    }
    if let Some((first, rest)) = found.changes.split_first() {
        output::print(format!("\nThey part at\n{}", describe(first)))?;
        if !rest.is_empty() {
            output::print(format!("\nAfter that, {}", count(rest.len() as u64, "difference")))?;
        }
        rest.iter().try_for_each(|change| output::print(describe(change)))?;
    }
    output::print("\nNot compared")?;
    if found.has_hidden_text {
        output::print("  text that is erased, masked or cut short, which could hide a difference")?;
    }
    for group in found.ignored.chunk_by(|one, other| one.part == other.part) {
        let positions: Vec<_> = group.iter().map(|ignored| ignored.position).collect();
        output::print(format!("  {}: {}", group[0].part, positions.join("; ")))?;
    }
    Ok(exit)
}

fn describe(change: &Change) -> String {
    let part = if change.part == StepHalf::Call { "call" } else { "result" };
    let steps = match (change.a, change.b) {
        (Some(a), Some(b)) => format!("~ A {a}, B {b}, the {part} of"),
        (Some(a), None) => format!("- only A {a}:"),
        (None, b) => format!("+ only B {}:", b.unwrap_or_default()),
    };
    let fields = change.fields.iter().map(|field| {
        let [a, b] = [&field.a, &field.b].map(|side| inert_line(side.as_deref().unwrap_or("(nothing)")));
        format!("\n      {}\n        A: {a}\n        B: {b}", inert_line(&field.path))
    });
    format!("  {steps} {}{}", change.summary, fields.collect::<String>())
}
