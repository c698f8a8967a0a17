//! What each component could reach, beside what it did.

use maud::{Markup, html};
use verbatim_audit::{ComponentReport, Report};
use verbatim_format::text::count;
use verbatim_format::{Origin, Role};

use super::{audit_tone, recorded};

const MAX_USES: usize = 40;

pub fn section(report: &Report) -> Markup {
    html! {
        section id="grants" {
            h2 { "Grants" }
            @for component in &report.components { (component_card(report, component)) }
        }
    }
}

fn component_card(report: &Report, component: &ComponentReport) -> Markup {
    let role = match component.role {
        Role::Harness => "harness",
        Role::Tool => "tool",
        Role::Process => "process",
        Role::Server => "server",
    };
    let tools: Vec<_> =
        component.through_tools.iter().filter_map(|id| report.component(*id)).map(|tool| &*tool.name).collect();
    let uses = &component.used.items;
    let has_grants = matches!(component.origin, Origin::Confined | Origin::Contained);
    html! {
        article.party {
            h3 {
                (recorded(&component.name)) " " span.aside { (component.origin.into_str()) " " (role) } " "
                span class={ "tag " (audit_tone(component.verdict)) } { (component.verdict.into_str()) }
            }
            div {
                @if let Some(reference) = component.grants.as_ref().and_then(|grants| grants.reference.as_ref()) {
                    h4 { "Pulled from" }
                    ul { li { code { (recorded(reference)) } } }
                }
                h4 { "Could reach" }
                ul {
                    @for reach in &component.reach {
                        li { (recorded(&reach.grant)) " " span.aside { @if reach.count == 0 { "never used" } @else { (count(reach.count, "use")) } } }
                    }
                    @if !tools.is_empty() { li { "Whatever its tools can: " (recorded(&tools.join(", "))) } }
                    @if !has_grants {
                        li { "It was not confined: whatever its user could." }
                    } @else if component.grants.is_none() {
                        li { "Its grants cannot be read." }
                    } @else if component.reach.is_empty() && tools.is_empty() {
                        li { "Nothing." }
                    }
                }
            }
            div {
                h4 { @if has_grants { "Reached" } @else { "Named in its calls" } }
                ul {
                    @for used in uses.iter().take(MAX_USES) {
                        li { (used.access.into_str()) " " code { (recorded(&used.target)) } @if used.count > 1 { " " span.aside { "×" (used.count) } } }
                    }
                    @if uses.len() > MAX_USES { li.aside { "and at least " (uses.len() - MAX_USES) " more" } }
                    @if uses.is_empty() { li { "Nothing." } }
                }
            }
        }
    }
}
