//! The incident summary. Each line leads to its step, and each cause is quoted with the matching text marked.

use std::borrow::Cow;

use maud::{Markup, html};
use verbatim_audit::{Basis, Cause, Line, Section, Summary};
use verbatim_format::text::inert_line;
use verbatim_inspect::redact::SecretMasker;

use super::{Anchor, recorded};

/// The fewest and the most lines of a section that show before it is unfolded.
const FIRST_LINES: (usize, usize) = (4, 8);
const MAX_LINES: usize = 100;

fn shown(section: &Section) -> &[Line] {
    &section.lines[..section.lines.len().min(MAX_LINES)]
}

/// How many lines show at first. There are more where more are risky.
fn unfolded(section: &Section) -> usize {
    let risky = section.lines.iter().filter(|line| line.is_risky).count();
    risky.clamp(FIRST_LINES.0, FIRST_LINES.1).min(section.lines.len())
}

fn line_anchor(line: &Line) -> Option<Anchor> {
    Some(Anchor::of(line.step?, line.call.as_deref()))
}

pub fn source_anchor(cause: &Cause) -> Anchor {
    Anchor::of(cause.source_step, cause.source_call.as_deref())
}

pub fn action_anchor(cause: &Cause) -> Anchor {
    Anchor::of(cause.step, cause.call.as_deref())
}

/// The rows that the summary and the causes link to.
pub fn anchors(summary: &Summary, sections: &[Section]) -> impl Iterator<Item = Anchor> {
    let causes = summary.causes.iter().flat_map(|cause| [source_anchor(cause), action_anchor(cause)]);
    sections.iter().flat_map(shown).filter_map(line_anchor).chain(causes)
}

/// Shows a text with the matching text of these causes marked. It is masked before it is split, so that a mark cannot
/// hide a secret from the masker.
pub fn marked<'a>(text: &str, causes: impl Iterator<Item = &'a Cause>, masker: Option<&SecretMasker>) -> Markup {
    let text = masker.map_or(Cow::Borrowed(text), |masker| masker.mask(text));
    let ranges = causes.filter_map(|cause| text.find(&cause.text).map(|start| (start, start + cause.text.len())));
    let mut ranges: Vec<_> = ranges.collect();
    ranges.sort_unstable();
    let mut pieces = Vec::new();
    let mut done = 0;
    for (start, end) in ranges {
        if start >= done {
            pieces.push(html! { (inert_line(&text[done..start])) mark { (inert_line(&text[start..end])) } });
            done = end;
        }
    }
    html! { bdi { @for piece in pieces { (piece) } (inert_line(&text[done..])) } }
}

fn cause_of<'a>(summary: &'a Summary, line: &Line) -> Option<&'a Cause> {
    let source = line.cause?;
    let candidates = summary.causes.iter().filter(|cause| cause.source_step == source);
    candidates.min_by_key(|cause| Some(action_anchor(cause)) != line_anchor(line))
}

fn item(summary: &Summary, line: &Line, masker: Option<&SecretMasker>) -> Markup {
    let tone = |basis| match basis {
        Basis::Proven => "good",
        Basis::Reported => "neutral",
        Basis::Heuristic => "unsure",
    };
    let basis = line.shown_basis();
    let cause = cause_of(summary, line);
    let is_source = cause.map(source_anchor).is_some_and(|source| Some(source) == line_anchor(line));
    html! {
        li.risky[line.is_risky].aside[basis.is_none()] {
            span.sign { @if line.is_risky { "!" } }
            span.beneath[line.text.starts_with(' ')] {
                @if is_source {
                    (marked(&line.text, summary.causes.iter().filter(|cause| Some(cause.source_step) == line.step), masker))
                } @else {
                    (recorded(&line.text))
                }
            }
            span.links {
                @if let Some(cause) = cause.filter(|_| !is_source) { a href={ "#" (source_anchor(cause)) } { "cause" } " " }
                @if let Some(anchor) = line_anchor(line) { (anchor.link()) }
            }
            @if let Some(basis) = basis { span class={ "tag " (tone(basis)) } { (basis.into_str()) } }
        }
    }
}

pub fn section(summary: &Summary, sections: &[Section], masker: Option<&SecretMasker>) -> Markup {
    html! {
        section id="summary" {
            h2 { "Summary" }
            @for section in sections {
                @let (first, rest) = shown(section).split_at(unfolded(section));
                @let unlisted = section.unlisted + (section.lines.len() - shown(section).len()) as u64;
                div.question {
                    h3 { (section.question) }
                    div {
                        ul { @for line in first { (item(summary, line, masker)) } }
                        @if !rest.is_empty() {
                            details.more {
                                summary { (rest.len()) " more" }
                                ul { @for line in rest { (item(summary, line, masker)) } }
                            }
                        }
                        @if unlisted > 0 { p.aside { (unlisted) " more are not listed. " code { "verbatim log" } " has everything." } }
                    }
                }
            }
            p.aside {
                b { "Proven" } ": Verbatim saw it happen, and a trusted key signed that. "
                b { "Reported" } ": the agent, its transcript or its provider says so. "
                b { "Heuristic" } ": it is inferred from matching text, or from a command's words."
            }
        }
    }
}
