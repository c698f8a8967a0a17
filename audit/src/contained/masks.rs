//! Lists what left in a request and is not on the record, because it was masked as a credential.

use std::collections::BTreeMap;

use url::{Position, Url};
use verbatim_format::text::count;
use verbatim_format::{FactKind, Mask, StepText};

use crate::case::StepAudit;
use crate::hosts::host_matches;
use crate::report_builder::FindingKind;

pub(super) fn list_unseen(case: &mut StepAudit, request: Option<&(String, Url)>) {
    let mut totals = BTreeMap::<_, u64>::new();
    for fact in case.step.facts(FactKind::Masks) {
        let Some(text) = case.text(fact, "the list of what was masked") else { continue };
        for mask in Mask::decode_all(&text) {
            let Some(mask) = mask else {
                case.doubt("the list of what was masked is not understood");
                continue;
            };
            let part = match mask.text {
                StepText::Target => "URL",
                StepText::RequestDetail => "headers",
                StepText::Request => "body",
                StepText::ResponseHead | StepText::Response | StepText::ResponseDetail | StepText::Message => continue,
            };
            let total = totals.entry(part).or_default();
            *total = total.saturating_add(mask.length);
            if mask.text == StepText::Target
                && request.is_some_and(|request| mask.offset < judged_length(case, request))
            {
                case.doubt("a part of the URL that the grants depend on is masked");
            }
        }
    }
    for (part, total) in totals {
        case.add_finding(FindingKind::Unseen, &format!("the journal masks {} of its {part}", count(total, "byte")));
    }
}

/// How much of `METHOD url` decides whether the request is granted.
fn judged_length(case: &StepAudit, (method, url): &(String, Url)) -> u64 {
    let mut entries = case.grants.hosts.iter().chain(&case.grants.local);
    let has_paths = entries.any(|entry| !entry.paths.is_empty() && host_matches(&entry.host, url));
    let end = if has_paths { Position::AfterPath } else { Position::BeforePath };
    (method.len() + " ".len() + url[..end].len()) as u64
}
