use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use verbatim_audit::{
    Basis, ComponentReport, Finding, Flow, Given, LatestGrants, Listing, Report, Section, Suggestion, Use, Verdict,
};
use verbatim_format::text::{count, inert_line, shorten};
use verbatim_format::{Grants, Home, Journal, Origin, Role, Trust, UserError};
use verbatim_recorder::Spec;
use verbatim_recorder::component::builtin;
use verbatim_recorder::spec::narrow::Narrowed;

use crate::arguments::TrustArguments;
use crate::exit::Exit;
use crate::journals::{self, JournalArguments};
use crate::{error, output};

/// The most items that are shown from each list. `--json` has the rest.
const MAX_SHOWN: usize = 20;
/// The summary has to fit one screen.
const MAX_SUMMARY_LINES: usize = 6;
const MAX_SUMMARY_LETTERS: usize = 200;

/// Summarise a session, and check every recorded effect against the grants
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  verbatim audit incident.vbj
  verbatim audit journals/ --suggest > narrow.toml
  verbatim audit journals/ --suggest --spec agent.toml --write
  verbatim audit journals/ --spec narrow.toml --fail-on-refusal")]
pub struct Arguments {
    #[command(flatten)]
    journals: JournalArguments,
    /// Ask whether the sessions would have fitted this spec's grants instead of their own
    #[arg(long)]
    spec: Option<PathBuf>,
    /// Print the narrowest spec that allows what the sessions did. With --spec, it is that spec, edited
    #[arg(long, conflicts_with = "json")]
    suggest: bool,
    /// Save the edited spec over the file that --spec names, and do not print it
    #[arg(long, requires_all = ["suggest", "spec"])]
    write: bool,
    /// Exit with 1 if anything was refused, even though the grants held
    #[arg(long)]
    fail_on_refusal: bool,
    #[command(flatten)]
    trust: TrustArguments,
    /// Print one JSON object a journal
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let home = Home::from_environment()?;
    let trust = arguments.trust.trust(&home)?;
    let spec = arguments.spec.as_deref().map(Spec::load).transpose()?;
    if arguments.suggest {
        return suggest(&arguments, &home, &trust, spec.as_ref());
    }
    let grants = spec.as_ref().map(Spec::grants);
    Ok(journals::for_each(&home, &arguments.journals, |path, file| {
        let report = check(&journals::load(file)?, &trust, grants.as_deref());
        if arguments.json {
            output::print_report(path, &report)?;
        } else {
            output::print(describe(path, &report))?;
        }
        Ok(exit_for(&arguments, path, &report))
    }))
}

fn exit_for(arguments: &Arguments, path: &Path, report: &Report) -> Exit {
    if arguments.fail_on_refusal && report.refusals() > 0 {
        output::note(output::headline(&count(report.refusals(), "refusal"), path));
        return Exit::No;
    }
    report.verdict.into()
}

/// Narrows the spec, or else the latest grants, and gives the result only if every session fits it.
fn suggest(arguments: &Arguments, home: &Home, trust: &Trust, spec: Option<&Spec>) -> Result<Exit> {
    let mut latest = LatestGrants::default();
    let read = journals::for_each(home, &arguments.journals, |_, file| {
        latest.add(&journals::load(file)?);
        Ok(Exit::Yes)
    });
    if read >= Exit::CouldNotRun {
        return Ok(read);
    }
    let grants = spec.map(Spec::grants).or_else(|| latest.into_spec());
    let mut suggestion = Suggestion::default();
    let mut is_proven = true;
    let exit = journals::for_each(home, &arguments.journals, |path, file| {
        let journal = journals::load(file)?;
        let report = check(&journal, trust, grants.as_deref());
        suggestion.add(&journal, &report);
        if report.verdict == Verdict::Unproven {
            is_proven = false;
            let headline = output::headline(report.verdict.into_str(), path);
            output::note(format!("{headline}: the spec may not allow all that it did; audit it to see why"));
        }
        Ok(exit_for(arguments, path, &report))
    });
    let Some(text) = suggestion.to_toml(builtin::name_of) else {
        let cause = "there is nothing to suggest, since no confined component ran in these sessions";
        return Ok(exit.max(error::report(&UserError::plain(cause).into())));
    };
    let narrowed = arguments.spec.as_deref().map(|path| Narrowed::of(path, &suggestion.grants())).transpose()?;
    let suggested = match &narrowed {
        Some(narrowed) => narrowed.grants.clone(),
        None => Spec::grants_in(&text).context("no valid spec has the grants of these sessions")?,
    };
    let fit = journals::for_each(home, &arguments.journals, |path, file| {
        let Some(reason) = misfit(&journals::load(file)?, trust, &suggested) else { return Ok(Exit::Yes) };
        output::note(format!("{}: {}", output::headline("does not fit", path), inert_line(&reason)));
        Ok(Exit::No)
    });
    if fit >= Exit::CouldNotRun {
        let cause = "no spec fits all these sessions without widening a grant or dropping an approval";
        error::report(
            &UserError::new(cause, "leave out those sessions, or name the spec to narrow with --spec").into(),
        );
        return Ok(fit);
    }
    let Some((narrowed, path)) = narrowed.zip(arguments.spec.as_deref()) else {
        output::print(text)?;
        return Ok(exit);
    };
    if arguments.write && !is_proven {
        let cause = format!("{} is unchanged, since it cannot be proven what these sessions needed", path.display());
        error::report(&UserError::new(cause, "leave out those sessions, or leave out --write").into());
        return Ok(exit);
    }
    give_edited_spec(&narrowed, path, arguments.write)?;
    suggestion.hints().iter().for_each(|hint| output::note(format!("note: {hint}")));
    Ok(exit)
}

/// Saves or prints the spec, and lists what was taken away.
fn give_edited_spec(narrowed: &Narrowed, path: &Path, saves: bool) -> Result<()> {
    let name = path.display();
    if !saves && io::stdout().is_terminal() {
        output::print(narrowed.text.replace("\r\n", "\n").trim_end())?;
    } else if !saves {
        // The text is the user's own, and escapes would change it. Only hosts, methods and URL paths were added.
        io::stdout().write_all(narrowed.text.as_bytes())?;
        io::stdout().flush()?;
    } else if !narrowed.removed.is_empty() {
        narrowed.save()?;
    }
    output::note(match (narrowed.removed.is_empty(), saves) {
        (true, _) => format!("{name} has nothing to take away."),
        (false, true) => format!("Edited {name}, and took away:"),
        (false, false) => format!("{name} is unchanged. The printed spec, which --write saves over it, takes away:"),
    });
    narrowed.removed.iter().for_each(|line| output::note(format!("  {line}")));
    Ok(())
}

/// Says why a session does not fit some grants. A doubt that it has under its own grants too is no reason.
fn misfit(journal: &Journal, trust: &Trust, grants: &[(String, Grants)]) -> Option<String> {
    let report = check(journal, trust, Some(grants));
    let first = |findings: fn(&ComponentReport) -> &Listing<Finding>| {
        report.components.iter().find_map(|component| findings(component).items.first()).map(describe_finding)
    };
    let finding = match report.verdict {
        Verdict::Held => return None,
        Verdict::Unproven if check(journal, trust, None).verdict != Verdict::Held => return None,
        Verdict::Unproven => first(|component| &component.doubts),
        Verdict::Violated => first(|component| &component.violations),
        Verdict::Broken => None,
    };
    Some(finding.unwrap_or_else(|| format!("the journal is {}", report.verdict.into_str())))
}

/// Audits a journal against its own grants or those of a spec, and shows a progress bar.
pub fn check(journal: &Journal, trust: &Trust, spec: Option<&[(String, Grants)]>) -> Report {
    let size = journal.progress().1;
    let progress = output::byte_progress("Auditing", size);
    let advance = |done: u64, steps: u64| {
        progress.set_position((size as f64 * done as f64 / steps.max(1) as f64) as u64);
        ControlFlow::Continue(())
    };
    let home = Home::from_environment().ok();
    verbatim_audit::audit_in_home(journal, trust, spec, home.as_ref(), advance).expect("nothing cancels it")
}

pub fn describe(path: &Path, report: &Report) -> String {
    let mut lines = vec![output::headline(report.verdict.into_str(), path)];
    if let (Some(session), Some(origin)) = (report.session, report.origin) {
        let steps = count(report.steps, "step");
        let refusals = count(report.refusals(), "refusal");
        lines.push(format!("  session {session}, {}, {steps}, {refusals}", origin.into_str()));
    }
    lines.extend(report.doubts.iter().map(|doubt| format!("  cannot be proven: {}", inert_line(doubt))));
    if report.integrity != verbatim_format::Verdict::Intact {
        lines.push(format!("  `verbatim verify` says {}, and gives the details", report.integrity.into_str()));
    }
    if report.integrity == verbatim_format::Verdict::Untrusted {
        lines.push("  Get the key of the recorder by another route, and pass it with --key.".into());
    }
    lines.push(String::new());
    report.summary.sections().iter().for_each(|section| describe_section(section, &mut lines));
    for component in &report.components {
        lines.push(String::new());
        describe_component(report, component, &mut lines);
    }
    if !report.flows.is_empty() {
        lines.push("\n  flows (a heuristic: matching bytes, no proof of cause)".into());
        lines.extend(report.flows.iter().take(MAX_SHOWN).map(describe_flow));
        if report.more_flows || report.flows.len() > MAX_SHOWN {
            lines.push("    and more: see --json".into());
        }
    }
    lines.join("\n")
}

fn describe_section(section: &Section, lines: &mut Vec<String>) {
    let risky = section.lines.iter().filter(|line| line.is_risky).count();
    let shown = (risky + 2).clamp(3, MAX_SUMMARY_LINES);
    // A last line that only says "and 1 more" might as well be that line.
    let shown = if section.lines.len() == shown + 1 && section.unlisted == 0 { shown + 1 } else { shown };
    let more = section.lines.len().saturating_sub(shown) as u64 + section.unlisted;
    lines.push(format!("  {}", section.question));
    for line in section.lines.iter().take(shown) {
        let step = line.step.map(|step| format!("step {step}")).unwrap_or_default();
        let basis = line.shown_basis().map_or("", Basis::into_str);
        let mark = if line.is_risky { '!' } else { ' ' };
        let text = inert_line(&shorten(&line.text, MAX_SUMMARY_LETTERS)).into_owned();
        lines.push(format!("  {mark} {step:<9} {basis:<9}  {text}"));
    }
    let (mark, note) = match section.lines.iter().skip(shown).filter(|line| line.is_risky).count() {
        0 => (' ', String::new()),
        hidden => ('!', format!(", {hidden} of them risky")),
    };
    lines.extend((more > 0).then(|| format!("  {mark}{:22}and {more} more{note}: see --json", "")));
}

fn describe_component(report: &Report, component: &ComponentReport, lines: &mut Vec<String>) {
    let has_grants = matches!(component.origin, Origin::Confined | Origin::Contained);
    let role = match component.role {
        Role::Harness => "harness".into(),
        Role::Tool if has_grants => format!("tool, {}", count(component.calls, "call")),
        Role::Tool => format!("{} tool", component.origin.into_str()),
        Role::Process => format!("{} process", component.origin.into_str()),
        Role::Server => format!("{} server", component.origin.into_str()),
    };
    let role = if component.inherited { format!("{role}, before the fork") } else { role };
    lines.push(format!("  {} ({role}): {}", inert_line(&component.name), component.verdict.into_str()));

    let grants =
        |component: &ComponentReport| component.reach.iter().map(|reach| reach.grant.clone()).collect::<Vec<_>>();
    let mut enforced = grants(component);
    if enforced.is_empty() && component.grants.is_some() {
        enforced.push("nothing".into());
    }
    let tools = component.through_tools.iter().filter_map(|id| report.component(*id));
    let through_tools = tools.flat_map(|tool| grants(tool).into_iter().map(|grant| format!("{}: {grant}", tool.name)));
    let sections = [
        ("pulled from", component.grants.iter().filter_map(|grants| grants.reference.clone()).collect()),
        ("violated", list_rows(&component.violations, describe_finding)),
        ("unproven", list_rows(&component.doubts, describe_finding)),
        ("could reach", enforced),
        ("also given", describe_given(&component.given)),
        ("hidden", path_rows(&component.given.hidden)),
        ("protected", path_rows(&component.given.protected)),
        ("through tools", through_tools.collect()),
        (if has_grants { "reached" } else { "named" }, list_rows(&component.used, describe_use)),
        ("ran, as asked", list_rows(&component.programs, describe_program)),
        ("refused", list_rows(&component.refusals, describe_finding)),
        ("stopped", list_rows(&component.stops, describe_finding)),
        ("beyond grants", list_rows(&component.provider_tools, describe_finding)),
        ("cannot see", list_rows(&component.unseen, describe_finding)),
        ("never used", component.unused().map(|reach| reach.grant.clone()).collect()),
    ];
    for (label, rows) in sections {
        let labels = std::iter::once(label).chain(std::iter::repeat(""));
        lines.extend(labels.zip(rows).map(|(label, row)| format!("    {label:<15}{}", inert_line(&row))));
    }
}

fn list_rows<T>(listing: &Listing<T>, describe: impl Fn(&T) -> String) -> Vec<String> {
    let mut rows: Vec<_> = listing.items.iter().take(MAX_SHOWN).map(describe).collect();
    if listing.items.len() > MAX_SHOWN {
        let qualifier = if listing.unlisted > 0 { "over " } else { "" };
        rows.push(format!("and {qualifier}{} more: see --json", listing.items.len() - MAX_SHOWN));
    }
    rows
}

fn describe_given(given: &Given) -> Vec<String> {
    let kinds = [
        ("read-only", &given.read_only),
        ("devices", &given.devices),
        ("private", &given.private),
        ("variables", &given.variables),
    ];
    let row = |(kind, items): (&str, &BTreeSet<String>)| {
        (!items.is_empty()).then(|| format!("{kind}: {}", Vec::from_iter(items.iter().cloned()).join(" ")))
    };
    kinds.into_iter().filter_map(row).collect()
}

fn path_rows(paths: &BTreeSet<String>) -> Vec<String> {
    list_rows(&Listing { items: Vec::from_iter(paths), ..Listing::default() }, |path| path.to_string())
}

fn describe_program(program: &Use) -> String {
    format!("{} ({})", program.target, describe_steps(program.first_step, program.count))
}

fn describe_steps(first: u64, count: u64) -> String {
    if count > 1 { format!("step {first} and {} more", count - 1) } else { format!("step {first}") }
}

fn describe_use(used: &Use) -> String {
    format!("{} {} ({})", used.access.into_str(), used.target, describe_steps(used.first_step, used.count))
}

fn describe_finding(Finding { first_step, count, target, reason }: &Finding) -> String {
    match first_step {
        Some(step) if target.is_empty() => format!("{}: {reason}", describe_steps(*step, *count)),
        Some(step) => format!("{target} ({}): {reason}", describe_steps(*step, *count)),
        None => reason.clone(),
    }
}

fn describe_flow(Flow { from, to, encoding, refused }: &Flow) -> String {
    let source = format!("{} read {} (step {})", from.component, from.target, from.step);
    let verb = if *refused { "tried to send" } else { "sent" };
    let sink = format!("{} {verb} some of it {}: {} (step {})", to.component, encoding.into_str(), to.target, to.step);
    format!(
        "    {}\n      {}{}",
        inert_line(&source),
        inert_line(&sink),
        if *refused { ", which was refused" } else { "" }
    )
}

#[cfg(test)]
mod tests {
    use verbatim_audit::Line;

    use super::*;

    #[test]
    fn the_summary_says_when_it_leaves_out_risky_lines() {
        let line = |number| Line {
            text: "run it".into(),
            step: Some(number),
            call: None,
            basis: Basis::Reported,
            is_risky: number < 8,
            cause: None,
        };
        let mut lines = Vec::new();
        describe_section(
            &Section { question: "What ran?", lines: (0..9).map(line).collect(), unlisted: 0 },
            &mut lines,
        );
        assert_eq!(lines[7], format!("  !{:22}and 3 more, 2 of them risky: see --json", ""));
    }
}
