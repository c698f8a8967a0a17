//! Judges what was masked in a request: it is not on the record, and it may have been a secret's value.

use std::collections::{BTreeMap, BTreeSet};

use url::{Position, Url};
use verbatim_format::text::count;
use verbatim_format::{Body, FactKind, Mask, StepText};

use crate::case::StepAudit;
use crate::effect::Effect;
use crate::hosts::host_matches;
use crate::report_builder::FindingKind;

/// How the placeholders of processes and of components begin. The shorter comes first.
const PLACEHOLDER_PREFIXES: [&str; 2] = ["verbatim-secret-", "sk-verbatim-placeholder-"];

pub(super) fn judge(case: &mut StepAudit, request: Option<&(String, Url)>) {
    let has_left = case.effect == Effect::Happened;
    let step = case.step;
    let call = &step.intent.call;
    let mut with_secret = BTreeSet::<&str>::new();
    let mut totals = BTreeMap::<_, u64>::new();
    for fact in case.step.facts(FactKind::Masks) {
        let Some(text) = case.text(fact, "the list of what was masked") else { continue };
        for mask in Mask::decode_all(&text) {
            let Some(mask) = mask else {
                case.doubt("the list of what was masked is not understood");
                continue;
            };
            let (part, body) = match mask.text {
                StepText::Target => ("URL", call.target),
                StepText::RequestDetail => ("headers", call.detail),
                StepText::Request => ("body", call.data),
                StepText::ResponseHead | StepText::Response | StepText::ResponseDetail | StepText::Message => continue,
            };
            let total = totals.entry(part).or_default();
            *total = total.saturating_add(mask.length);
            if !with_secret.contains(part) && stands_for_secret(case, body, mask) {
                with_secret.insert(part);
            }
            if has_left
                && mask.text == StepText::Target
                && request.is_some_and(|request| mask.offset < judged_length(case, request))
            {
                case.doubt("a part of the URL that the grants depend on is masked");
            }
        }
    }
    for (part, total) in totals {
        case.add_finding(FindingKind::Unseen, &format!("the journal masks {} of its {part}", count(total, "byte")));
    }
    for part in with_secret {
        case.forbid(&format!("the process had a secret's value, and put it in the request's {part}"));
    }
}

/// A placeholder that the process sent has no mask, so one that is a mask's replacement took the place of the value.
fn stands_for_secret(case: &mut StepAudit, body: Body, mask: Mask) -> bool {
    let [shortest, longest] = PLACEHOLDER_PREFIXES.map(|prefix| prefix.len() as u64);
    if mask.replacement_length < shortest {
        return false;
    }
    let Ok(read) = case.journal.read_part(body, mask.offset, mask.replacement_length.min(2 * longest)) else {
        if case.effect != Effect::Refused {
            case.doubt("what stands for a masked part cannot be read");
        }
        return false;
    };
    // A value in UTF-16 is replaced in UTF-16.
    let replacement: Vec<u8> = read.iter().copied().filter(|byte| *byte != 0).collect();
    PLACEHOLDER_PREFIXES.iter().any(|prefix| replacement.starts_with(prefix.as_bytes()))
}

/// How much of `METHOD url` decides whether the request is granted.
fn judged_length(case: &StepAudit, (method, url): &(String, Url)) -> u64 {
    let mut entries = case.grants.hosts.iter().chain(&case.grants.local);
    let has_paths = entries.any(|entry| !entry.paths.is_empty() && host_matches(&entry.host, url));
    let end = if has_paths { Position::AfterPath } else { Position::BeforePath };
    (method.len() + " ".len() + url[..end].len()) as u64
}
