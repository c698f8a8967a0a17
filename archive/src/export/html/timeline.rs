//! The steps in order, each of which opens to show the start of its bodies.

use std::collections::HashSet;

use maud::{Markup, html};
use verbatim_audit::Report;
use verbatim_format::text::{count, inert, shorten};
use verbatim_format::{Journal, Kind, Outline, ReadError, Status};
use verbatim_inspect::redact::SecretMasker;
use verbatim_inspect::view::{self, Description, ReportedCall, Tree, View, one_line};

use super::excerpts::{self, MAX_CHARACTERS};
use super::{Anchor, recorded, summary};

/// At most this many commands are shown, as many other successful steps, and as many of the rest. Steps that are
/// linked to are always shown.
const MAX_STEPS: u64 = 1500;
/// The most prompts, and the most reported calls, that are shown for one step.
const MAX_ROWS: usize = 50;
const MAX_DEPTH: usize = 6;
const HEADLINE: usize = 120;

pub fn section(journal: &Journal, audit: &Report, linked: &HashSet<Anchor>, masker: Option<&SecretMasker>) -> Markup {
    let outlines = (1..=journal.step_count()).filter_map(|step| journal.outline(step));
    let length = outlines.map(|outline| outline.ended.unwrap_or(0).max(outline.began)).fold(1, u64::max);
    let named: HashSet<_> = linked.iter().map(|anchor| anchor.step).collect();
    let timeline = Timeline { audit, linked, masker, length };
    let mut view = View::new(journal);
    let mut rows = Vec::new();
    let mut seen = [0; 3];
    let mut routine = 0;
    let mut left_out = 0;
    for (outline, depth) in Tree::with_branches(&mut view) {
        let is_named = named.contains(&outline.step);
        // An import keeps many records that say nothing of what the agent did.
        if !is_named && (view::is_noise(journal, &outline) || outline.kind == Kind::Unrecognised) {
            routine += 1;
            continue;
        }
        let group = if outline.kind == Kind::Command { 2 } else { usize::from(outline.status == Some(Status::Ok)) };
        seen[group] += 1;
        if !is_named && seen[group] > MAX_STEPS {
            left_out += 1;
            continue;
        }
        rows.push(timeline.rows(&mut view, &outline, depth).unwrap_or_else(|error| {
            html! { p.unreadable id={ "step-" (outline.step) } { "Step " (outline.step) " cannot be shown: " (recorded(&error.to_string())) } }
        }));
    }
    html! {
        section id="timeline" {
            h2 { "Timeline" }
            p.aside {
                "Open a step to see the start of what it sent and received."
                @if routine > 0 { " Not shown: " (count(routine, "routine or unrecognised step")) "." }
                @if left_out > 0 { " " b { "The session is long, so " (count(left_out, "later step")) " did not fit." } }
                " " code { "verbatim log" } " has everything."
            }
            div.steps { @for row in rows { (row) } }
        }
    }
}

fn tone(outcome: Option<Status>) -> &'static str {
    match outcome {
        Some(Status::Ok) => "plain",
        Some(Status::Denied | Status::Error) => "bad",
        Some(Status::Incomplete) | None => "unsure",
    }
}

fn text_fact(label: &str, text: &str) -> Markup {
    html! { @if !text.is_empty() { dt { (label) } dd { pre { (inert(&shorten(text, MAX_CHARACTERS))) } } } }
}

/// The first cells of a row's summary line.
fn title(step: &Description, depth: usize, kind: Kind, headline: &str) -> Markup {
    html! {
        span.number { (step.step) }
        span.what style={ "--depth:" (depth.min(MAX_DEPTH)) } {
            @if !step.proven { span.tag.bad { "unproven" } " " }
            @if let Some(branch) = step.branch.label() { span.tag.neutral { bdi { (one_line(&branch, 40)) } } " " }
            b { (kind.into_str()) } " " bdi { (headline) }
        }
    }
}

struct Timeline<'a> {
    audit: &'a Report,
    linked: &'a HashSet<Anchor>,
    masker: Option<&'a SecretMasker>,
    /// The session's length in microseconds, which a full bar stands for.
    length: u64,
}

impl Timeline<'_> {
    /// A step's row, after those of its prompts and before those of its reported calls.
    fn rows(&self, view: &mut View, outline: &Outline, depth: usize) -> Result<Markup, ReadError> {
        let step = view.describe(outline.step)?;
        let prompts = step.prompts.iter().filter(|_| step.kind == Kind::Model).take(MAX_ROWS);
        let is_shown = |(position, call): &(usize, &ReportedCall)| {
            *position < MAX_ROWS || self.linked.contains(&Anchor::of(step.step, Some(&call.id)))
        };
        let calls: Vec<_> = step.sub.iter().enumerate().filter(is_shown).map(|(_, call)| call).collect();
        Ok(html! {
            @for prompt in prompts {
                details.plain {
                    summary { (title(&step, depth, Kind::User, &format!("asks: {}", one_line(prompt, HEADLINE)))) span.outcome { "reported" } }
                    dl.facts { (text_fact("Asked", prompt)) }
                }
            }
            (self.step_row(view, outline, &step, depth)?)
            @for call in &calls { (self.call_row(&step, call, depth)) }
            @if step.sub.len() > calls.len() { p.unreadable { "Step " (step.step) " lists " (count((step.sub.len() - calls.len()) as u64, "more call")) "." } }
        })
    }

    /// Whether a row is open from the start, as a refusal and the source of a cause are.
    fn is_open(&self, anchor: Anchor, outcome: Option<Status>) -> bool {
        let mut causes = self.audit.summary.causes.iter().filter(|cause| cause.source_step == anchor.step);
        outcome == Some(Status::Denied) || causes.any(|cause| summary::source_anchor(cause) == anchor)
    }

    fn cause_facts(&self, anchor: Anchor) -> Markup {
        let causes = &self.audit.summary.causes;
        let own = causes.iter().find(|cause| match anchor == Anchor::of(anchor.step, None) {
            true => cause.effects.contains(&anchor.step) || (cause.step == anchor.step && cause.call.is_none()),
            false => cause.step == anchor.step && summary::action_anchor(cause) == anchor,
        });
        let led_to =
            causes.iter().filter(|cause| cause.source_step == anchor.step && summary::source_anchor(cause) == anchor);
        html! {
            @if let Some(cause) = own {
                dt { "Cause" }
                dd { code { (recorded(&cause.source)) } ", read at " (summary::source_anchor(cause).link()) " " span.tag.unsure { "heuristic" } }
            }
            @for cause in led_to {
                dt { "Led to" }
                dd {
                    code { (recorded(&cause.action)) } " at " (summary::action_anchor(cause).link()) " " span.tag.unsure { "heuristic" }
                    blockquote { (summary::marked(&cause.excerpt, std::iter::once(cause), self.masker)) }
                }
            }
        }
    }

    fn call_row(&self, step: &Description, call: &ReportedCall, depth: usize) -> Markup {
        let anchor = Anchor::of(step.step, Some(&call.id));
        html! {
            details id=(anchor) class=(tone(call.outcome)) open[self.is_open(anchor, call.outcome)] {
                summary { (title(step, depth + 1, Kind::Tool, &call.headline(HEADLINE))) span.outcome { "reported " (call.result_summary()) } }
                dl.facts {
                    (self.cause_facts(anchor))
                    @if !call.target.is_empty() { (text_fact("Arguments", &call.arguments.to_string())) }
                    (text_fact("Result", call.result.as_deref().unwrap_or_default()))
                }
            }
        }
    }

    fn step_row(
        &self,
        view: &mut View,
        outline: &Outline,
        step: &Description,
        depth: usize,
    ) -> Result<Markup, ReadError> {
        let excerpts = excerpts::of(view, step)?;
        let share = |microseconds: u64| format!("{:.2}%", 100.0 * microseconds as f64 / self.length as f64);
        let bar = format!(
            "left:min({},calc(100% - 2px));width:{}",
            share(outline.began),
            share(step.duration_us.unwrap_or(0))
        );
        let anchor = Anchor::of(step.step, None);
        Ok(html! {
            details id=(anchor) class=(tone(step.outcome)) open[self.is_open(anchor, step.outcome)] {
                summary {
                    (title(step, depth, step.kind, &step.headline(HEADLINE)))
                    span.outcome { (step.result()) }
                    span.took { (step.duration_us.map(view::duration).unwrap_or_default()) }
                    span.track { span.bar style=(bar) {} }
                }
                dl.facts {
                    dt { "By" }
                    dd {
                        (recorded(&step.component)) ", at " (step.began)
                        @if step.inherited { ", taken from an earlier journal" }
                        @if step.erased { ", partly erased" }
                    }
                    @if let Some(message) = step.explanation() { dt { "Message" } dd { (recorded(message)) } }
                    @if let Some(ruling) = self.audit.ruling(step.step) { dt { "Audit" } dd { (ruling.decision.into_str()) ": " (recorded(&ruling.rule)) } }
                    (self.cause_facts(anchor))
                    @if let Some(path) = &step.facts.real_path { dt { "On the host" } dd { code { (recorded(path)) } } }
                    @for secret in &step.facts.secrets { dt { "Secret sent" } dd { (recorded(secret)) } }
                    @if let Some(masks) = step.facts.masks_summary() { dt { "Masked" } dd { (masks) } }
                    @if let Some(usage) = step.model.as_ref().and_then(|model| model.usage) {
                        dt { "Tokens" } dd { (view::token_counts(usage)) }
                    }
                    @for (label, text) in &excerpts { (text_fact(label, text)) }
                }
            }
        })
    }
}
