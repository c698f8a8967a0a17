//! What the audit found, as far as it had happened by a step.

use verbatim_audit::{ComponentReport, Decision, Finding, Flow, FlowEnd, Listing, Report, Verdict};

use crate::document::Document;
use crate::state::checks::Checks;
use crate::styled::{Line, Tone};

pub fn verdict_tone(verdict: Verdict) -> Tone {
    match verdict {
        Verdict::Held => Tone::Good,
        Verdict::Unproven => Tone::Warning,
        Verdict::Violated | Verdict::Broken => Tone::Bad,
    }
}

/// Describes the rule of `step`, and the session as of `last`.
pub fn grants(checks: &Checks, step: u64, last: u64) -> Document {
    if let Some(failure) = &checks.failure {
        return Document::of(Tone::Bad, failure);
    }
    let Some(audit) = checks.current_audit() else {
        return Document::of(Tone::Faint, "The audit is still being worked out.");
    };
    let mut document = Document::default();
    if audit.ruling(step).is_none() {
        let why = if step > audit.steps { "this step has not been audited yet" } else { "no grant governs this step" };
        document.field("rule", Tone::Faint, why);
    }
    this_step(&mut document, audit, step);
    audit.doubts.iter().for_each(|doubt| document.field("unproven", Tone::Warning, doubt));

    let earlier: Vec<_> = audit
        .flows
        .iter()
        .filter(|flow| flow.to.step <= last && flow.to.step != step && flow.from.step != step)
        .collect();
    if !earlier.is_empty() {
        document.heading("Earlier flows");
        earlier.into_iter().for_each(|each| flow(&mut document, each));
        if audit.more_flows {
            document.field("", Tone::Faint, "more flows were found than are listed");
        }
    }
    // Components with a bad verdict or a refusal come first, since the user is most likely looking for them.
    let mut components: Vec<_> = audit.components.iter().collect();
    components.sort_by_key(|audited| (std::cmp::Reverse(audited.verdict), audited.refusals.count == 0));
    components.into_iter().for_each(|audited| component(&mut document, audit, audited, last));
    document
}

fn flow(document: &mut Document, flow: &Flow) {
    let Flow { from, to, .. } = flow;
    let words =
        format!("{} (step {}) → {} (step {}); {}", from.target, from.step, to.target, to.step, flow_outcome(flow));
    document.field("flow", Tone::Warning, &words);
    document.link(from.step);
}

fn flow_outcome(flow: &Flow) -> String {
    if flow.refused { "refused".into() } else { format!("sent {}", flow.encoding.into_str()) }
}

/// Adds the rule for a step, and the flows that begin or end at it.
pub fn this_step(document: &mut Document, audit: &Report, step: u64) {
    if let Some(ruling) = audit.ruling(step) {
        let tone = match ruling.decision {
            Decision::Allowed => Tone::Plain,
            Decision::Unproven => Tone::Warning,
            Decision::Refused | Decision::Violated => Tone::Bad,
        };
        document.field("rule", tone, &format!("{}: {}", ruling.decision.into_str(), ruling.rule));
    }
    for flow in audit.flows_at(step) {
        let (words, FlowEnd { step: other, component, target }) = if flow.to.step == step {
            ("holds data read at", &flow.from)
        } else {
            ("its data is in the request at", &flow.to)
        };
        document.field(
            "flow",
            Tone::Warning,
            &format!("{words} step {other} by {component}: {target} ({})", flow_outcome(flow)),
        );
        document.link(*other);
    }
}

fn component(document: &mut Document, audit: &Report, audited: &ComponentReport, step: u64) {
    document.gap();
    let verdict = Line::of(verdict_tone(audited.verdict), format!("{:9} ", audited.verdict.into_str()));
    document.item(verdict, Tone::Strong, &format!("{} ({})", audited.name, audited.origin.into_str()));
    if let Some(reference) = audited.grants.as_ref().and_then(|grants| grants.reference.as_ref()) {
        document.field("pulled", Tone::Plain, reference);
    }
    for reach in &audited.reach {
        match reach.first_step.filter(|first| *first <= step) {
            Some(first) => document.field("reach", Tone::Plain, &format!("{}; used from step {first}", reach.grant)),
            None => document.field("reach", Tone::Faint, &format!("{}; unused so far", reach.grant)),
        }
    }
    let tools: Vec<_> =
        audited.through_tools.iter().filter_map(|id| Some(audit.component(*id)?.name.as_str())).collect();
    if !tools.is_empty() {
        document.field("reach", Tone::Plain, &format!("that of its tools: {}", tools.join(", ")));
    } else if audited.grants.is_none() {
        document.field("reach", Tone::Warning, "not confined: whatever its user can reach");
    } else if audited.reach.is_empty() {
        document.field("reach", Tone::Plain, "nothing");
    }
    for (label, tone, listing) in [
        ("violated", Tone::Bad, &audited.violations),
        ("refused", Tone::Bad, &audited.refusals),
        ("unproven", Tone::Warning, &audited.doubts),
        ("stopped", Tone::Warning, &audited.stops),
        ("provider", Tone::Warning, &audited.provider_tools),
    ] {
        let so_far = listing.items.iter().filter(|finding| finding.first_step.is_none_or(|first| first <= step));
        for Finding { first_step, target, reason, .. } in so_far.clone() {
            let place = first_step.map(|first| format!("step {first}: ")).unwrap_or_default();
            document.field(
                label,
                tone,
                &format!("{place}{target}{}{reason}", if target.is_empty() { "" } else { ": " }),
            );
            first_step.iter().filter(|first| **first != step).for_each(|first| document.link(*first));
        }
        remainder(document, label, listing, so_far.count());
    }
    let so_far = audited.used_by(step).count();
    for used in audited.used_by(step) {
        document.field(
            "used",
            Tone::Plain,
            &format!("step {}: {} {}", used.first_step, used.access.into_str(), used.target),
        );
    }
    remainder(document, "used", &audited.used, so_far);
}

/// Counts the items that are not shown, so that an empty pane early in a session is not mistaken for an uneventful
/// session.
fn remainder<T>(document: &mut Document, label: &str, listing: &Listing<T>, shown: usize) {
    if let later @ 1.. = listing.items.len() - shown {
        document.field(label, Tone::Faint, &format!("{later} more after this step"));
    }
    if listing.unlisted > 0 {
        document.field(label, Tone::Faint, &format!("{} more in the session, too many to list", listing.unlisted));
    }
}
