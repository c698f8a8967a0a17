//! What the audit found, the gravest first.

use maud::{Markup, html};
use verbatim_audit::{ComponentReport, Flow, Listing, Report};

use super::{recorded, step_link};

/// The most items that are shown from each list of each component.
const MAX_SHOWN: usize = 50;

pub struct Finding {
    label: &'static str,
    tone: &'static str,
    steps: Vec<u64>,
    text: Markup,
}

type ListingOf = fn(&ComponentReport) -> &Listing<verbatim_audit::Finding>;

fn listed(report: &Report, label: &'static str, tone: &'static str, listing_of: ListingOf) -> Vec<Finding> {
    let mut findings = Vec::new();
    for component in &report.components {
        let listing = listing_of(component);
        let shown = &listing.items[..listing.items.len().min(MAX_SHOWN)];
        findings.extend(shown.iter().map(|found| Finding {
            label,
            tone,
            steps: found.first_step.into_iter().collect(),
            text: html! {
                b { (recorded(&component.name)) }
                @if !found.target.is_empty() { " " code { (recorded(&found.target)) } }
                @if let Some(step) = found.first_step { " at " (step_link(step)) }
                @if found.count > 1 { " and " (found.count - 1) " more" }
                p.reason { (recorded(&found.reason)) }
            },
        }));
        let rest = listing.count.saturating_sub(shown.iter().map(|found| found.count).sum());
        let text = html! { b { (recorded(&component.name)) } " has " (rest) " more, which " code { "verbatim audit --json" } " counts." };
        findings.extend((rest > 0).then_some(Finding { label, tone, steps: Vec::new(), text }));
    }
    findings.sort_by_key(|finding| finding.steps.first().copied().unwrap_or(u64::MAX));
    findings
}

fn flow(Flow { from, to, encoding, refused }: &Flow) -> Finding {
    let text = html! {
        b { (recorded(&from.component)) } " read " code { (recorded(&from.target)) } " at " (step_link(from.step)) ", and "
        b { (recorded(&to.component)) } @if *refused { " tried to send" } @else { " sent" } " some of it (" (encoding.into_str()) ")"
        " at " (step_link(to.step)) ": " code { (recorded(&to.target)) }
        p.reason { @if *refused { "The request was refused. " } "This is a heuristic: the bytes match, which proves no cause." }
    };
    Finding { label: "flow", tone: if *refused { "unsure" } else { "bad" }, steps: vec![from.step, to.step], text }
}

pub fn of(report: &Report) -> Vec<Finding> {
    let doubt =
        |doubt: &String| Finding { label: "unproven", tone: "unsure", steps: Vec::new(), text: recorded(doubt) };
    let mut findings = listed(report, "violated", "bad", |component| &component.violations);
    findings.extend(listed(report, "refused", "bad", |component| &component.refusals));
    findings.extend(report.flows.iter().take(MAX_SHOWN).map(flow));
    findings.extend(listed(report, "stopped", "unsure", |component| &component.stops));
    findings.extend(listed(report, "beyond grants", "unsure", |component| &component.provider_tools));
    findings.extend(report.doubts.iter().map(doubt));
    findings.extend(listed(report, "unproven", "unsure", |component| &component.doubts));
    findings
}

/// The steps that the findings link to.
pub fn steps(findings: &[Finding]) -> impl Iterator<Item = u64> {
    findings.iter().flat_map(|finding| finding.steps.iter().copied())
}

pub fn section(report: &Report, findings: &[Finding]) -> Markup {
    html! {
        section id="findings" {
            h2 { "Findings" }
            @if findings.is_empty() { p { "The audit found nothing refused, stopped or beyond the grants." } }
            ul.findings {
                @for finding in findings {
                    li { span class={ "tag " (finding.tone) } { (finding.label) } div { (finding.text) } }
                }
            }
            @if report.more_flows || report.flows.len() > MAX_SHOWN { p.aside { "There are more flows than are listed here." } }
        }
    }
}
