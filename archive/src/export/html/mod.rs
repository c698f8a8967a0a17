//! An incident report in one file, with no script and nothing to fetch.
//!
//! Recorded text is only ever an element's text, escaped by maud and made inert; it is in no attribute or link.

mod anchor;
mod excerpts;
mod findings;
mod grants;
mod summary;
mod timeline;

use std::borrow::Cow;
use std::fs::File;

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use verbatim_format::text::{count, inert_line, shorten};
use verbatim_format::{EndReason, Journal, Origin, Report, Verdict};
use verbatim_inspect::redact::SecretMasker;
use verbatim_inspect::view::{self, Summary, View};

use self::anchor::Anchor;

const STYLE: &str = include_str!("report.css");
/// A second line of defence, should any markup get through.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";

/// Recorded text on one line, kept from reordering its neighbours.
fn recorded(text: &str) -> Markup {
    html! { bdi { (inert_line(&shorten(text, 500))) } }
}

fn step_link(step: u64) -> Markup {
    Anchor::of(step, None).link()
}

fn audit_tone(verdict: verbatim_audit::Verdict) -> &'static str {
    match verdict {
        verbatim_audit::Verdict::Held => "good",
        verbatim_audit::Verdict::Unproven => "unsure",
        verbatim_audit::Verdict::Violated | verbatim_audit::Verdict::Broken => "bad",
    }
}

/// Renders the report. `spec` names the file that the audit was made against, if it did not use the journal's own
/// grants.
pub fn report(
    journal: &Journal,
    integrity: &Report,
    audit: &verbatim_audit::Report,
    spec: Option<&str>,
    masker: Option<&SecretMasker>,
) -> Result<String> {
    let totals = View::new(journal).summary().ok().flatten();
    let name = journal.start().map_or("an unreadable journal".into(), |start| start.name);
    let findings = findings::of(audit);
    let sections = audit.summary.sections();
    let linked = findings::steps(&findings).map(|step| Anchor::of(step, None));
    let linked = linked.chain(summary::anchors(&audit.summary, &sections)).collect();
    let timeline = timeline::section(journal, audit, &linked, masker);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Incident report: " (inert_line(&name)) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header {
                    p.kicker { "Verbatim incident report" }
                    h1 { (recorded(&name)) }
                    (identity(integrity))
                    @if let Some(totals) = &totals { (overview(totals)) }
                    nav {
                        a href="#summary" { "Summary" }
                        a href="#findings" { "Findings" }
                        a href="#timeline" { "Timeline" }
                        a href="#grants" { "Grants" }
                        a href="#check" { "Check it yourself" }
                    }
                }
                main {
                    (verdicts(integrity, audit, spec))
                    (summary::section(&audit.summary, &sections, masker))
                    (findings::section(audit, &findings))
                    (timeline)
                    (grants::section(audit))
                    (instructions(journal, integrity, spec)?)
                }
                footer { "Made by Verbatim " (env!("CARGO_PKG_VERSION")) ". Times are UTC, by the recorder's clock." }
            }
        }
    };
    Ok(match masker {
        Some(masker) => mask(&page.0, masker),
        None => page.into_string(),
    })
}

/// Masks the text of every element in a finished page, so that no part of the report can forget to.
fn mask(page: &str, masker: &SecretMasker) -> String {
    let mut masked = String::with_capacity(page.len());
    for part in page.split_inclusive('>') {
        let (escaped, tag) = part.split_at(part.find('<').unwrap_or(part.len()));
        let text = escaped.replace("&lt;", "<").replace("&gt;", ">").replace("&quot;", "\"").replace("&amp;", "&");
        match masker.mask(&text) {
            Cow::Borrowed(_) => masked.push_str(escaped),
            Cow::Owned(text) => masked.push_str(&html! { (text) }.0),
        }
        masked.push_str(tag);
    }
    masked
}

/// Names the journal. Unlike the file's digest, the chain head stays the same when it is packed or redacted.
fn identity(integrity: &Report) -> Markup {
    html! {
        p.identity {
            @match integrity.head {
                Some(head) => { "Made from the journal with chain head " code id="head" { (head) } }
                None => { "Made from a journal that has no good seal, and so no chain head to name it by." }
            }
        }
    }
}

fn overview(summary: &Summary) -> Markup {
    let end = match summary.end {
        Some(EndReason::Completed) => "completed",
        Some(EndReason::Failed) => "failed",
        Some(EndReason::Interrupted) => "interrupted",
        None => "no end recorded",
    };
    html! {
        dl.figures {
            div { dt { "Began" } dd { (summary.time.to_seconds()) " UTC" } }
            div { dt { "Took" } dd { (view::duration(summary.duration_us)) ", " (end) } }
            div { dt { "Model calls" } dd { (summary.model_calls) } }
            div { dt { "Tool calls" } dd { (summary.tool_calls) } }
            div { dt { "Refused" } dd { (summary.refusals) } }
            div { dt { "Tokens" } dd { (view::token_counts(summary.usage)) } }
        }
    }
}

fn verdicts(integrity: &Report, audit: &verbatim_audit::Report, spec: Option<&str>) -> Markup {
    let (tone, meaning) = match integrity.verdict {
        Verdict::Intact => {
            ("good", "It is complete and unchanged, and signed by a key that the report's maker trusts.")
        }
        Verdict::Redacted => ("unsure", "Parts were erased by someone whom the report's maker does not trust."),
        Verdict::Unsealed => {
            ("unsure", "It has no seal: it was still being written, its recorder crashed, or its end was cut off.")
        }
        Verdict::Untrusted => {
            ("unsure", "It is signed by a key that the report's maker does not trust. Anyone could have made it.")
        }
        Verdict::Unsupported => ("unsure", "It holds records that this release does not understand."),
        Verdict::Conflict => ("bad", "It contradicts a checkpoint that was kept elsewhere."),
        Verdict::Broken => ("bad", "It was changed or damaged."),
    };
    let judgement = match audit.verdict {
        verbatim_audit::Verdict::Held => "Every recorded effect was within the grants.",
        verbatim_audit::Verdict::Unproven => "The journal cannot prove that the grants held.",
        verbatim_audit::Verdict::Violated => "Something went beyond the grants.",
        verbatim_audit::Verdict::Broken => "A broken journal cannot be audited.",
    };
    html! {
        section.verdicts id="verdicts" {
            div class={ "card " (tone) } {
                h2 { "Is the journal genuine?" }
                p.verdict id="verify" { (integrity.verdict.into_str()) }
                p { (meaning) }
                @if let Some(problem) = &integrity.problem {
                    p { "At byte " (problem.place.offset) ": " (recorded(&problem.cause)) "." }
                }
                @if !integrity.sealed || integrity.problem.is_some() {
                    p { "Signatures hold up to step " (integrity.proven.step) "." }
                }
                @for erasure in integrity.erasures.iter().take(10) {
                    p {
                        @if erasure.pieces == 0 { "A component" } @else { (count(erasure.pieces, "piece")) } " erased by " (recorded(&erasure.signer.label()))
                        @if !erasure.reason.is_empty() { ": " (recorded(&erasure.reason)) }
                    }
                }
            }
            div class={ "card " (audit_tone(audit.verdict)) } {
                h2 { "Did the grants hold?" }
                p.verdict id="audit" { (audit.verdict.into_str()) }
                p { (judgement) }
                @if audit.refusals() > 0 { p { "The host refused " (count(audit.refusals(), "attempt")) "." } }
                @if let Some(spec) = spec { p { "Judged against " (recorded(spec)) "." } }
            }
            @if let Some(origin) = integrity.origin {
                div.card {
                    h2 { "How much does it show?" }
                    p.verdict id="origin" { (origin.into_str()) }
                    p {
                        @match origin {
                            Origin::Confined => "Everything that the components did.",
                            Origin::Contained => "What the process could reach, every request that it made, and how it left the granted folders.",
                            Origin::Observed => "What passed through Verbatim. The process may have done more.",
                            Origin::Imported => "Another tool's own log. It proves only that nothing has changed since the import.",
                        }
                    }
                }
            }
        }
    }
}

fn instructions(journal: &Journal, integrity: &Report, spec: Option<&str>) -> Result<Markup> {
    let digest = blake3::Hasher::new().update_reader(File::open(journal.path())?)?.finalize();
    Ok(html! {
        section id="check" {
            h2 { "Check it yourself" }
            p {
                "This page is not signed, and anyone could have edited it. Get the journal, and get the recorder's "
                "public key by another route: " code { "verbatim key show > recorder.pub" } " on its machine. Then run:"
            }
            pre {
                "verbatim verify journal.vbj --key recorder.pub\n"
                "verbatim audit journal.vbj --key recorder.pub" @if spec.is_some() { " --spec spec.toml" } "\n"
                @if integrity.origin == Some(Origin::Confined) { "verbatim replay journal.vbj --key recorder.pub\n" }
                "verbatim view journal.vbj --key recorder.pub"
            }
            @if integrity.head.is_some() {
                p { "It is the same journal if " code { "verify --json" } " gives the chain head below as " code { "head" } "." }
            }
            dl.facts {
                @if let Some(session) = integrity.session { dt { "Session" } dd { code { (session) } } }
                @if let Some(signer) = &integrity.signer { dt { "Key that it names" } dd { code { (recorded(&signer.to_string())) } } }
                @if let Some(head) = integrity.head { dt { "Chain head" } dd { code { (head) } } }
                dt { "BLAKE3 of the file" } dd { code { (digest) } }
            }
        }
    })
}
