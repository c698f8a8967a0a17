//! Judges requests: the URL, the address dialled, the secrets swapped in and the sizes.

use std::net::SocketAddr;

use url::{Position, Url};
use verbatim_format::http::split_target;
use verbatim_format::{Body, FactKind, Gate};

use super::case::StepAudit;
use super::effect::{Effect, NetworkStage};
use super::report::{Access, Decision, GrantKind};
use super::{addresses, approvals, hosts, limits};

pub(super) const NEEDS_LOCAL: &str = "the address is blocked, and no `local` entry allows the request";

/// Judges a request of a component or a contained process, and gives its method and URL if they can be read.
pub(super) fn judge_http(case: &mut StepAudit) -> Option<(String, Url)> {
    limits::list_stop(case);
    let request = read_request(case);
    let entry = request.as_ref().map(|(method, url)| hosts::entry_for(case.grants, Some(method), url));
    match (&request, &entry) {
        (_, Some(Err(reason))) => case.forbid(reason),
        (Some((method, url)), Some(Ok((kind, index)))) if case.effect != Effect::Refused => {
            case.allow(*kind, *index);
            let is_local = *kind == GrantKind::Local;
            let entries = if is_local { &case.grants.local } else { &case.grants.hosts };
            case.builder.report.needs.request(&entries[*index], is_local, method, url);
        }
        _ => {}
    }
    if case.effect != Effect::Happened {
        return request;
    }
    let url = request.as_ref().map(|(_, url)| url);
    if let Some((method, url)) = &request {
        case.reached(Access::Request, &[method, " ", &url[..Position::AfterPath]].concat());
    }
    let is_local = matches!(entry, Some(Ok((GrantKind::Local, _))));
    let may_be_local = is_local || (url.is_none() && !case.grants.local.is_empty());
    for address in dialled(case, url) {
        if addresses::is_blocked(address.ip()) && !may_be_local {
            case.violate(&format!("it dialled {address}: {NEEDS_LOCAL}"));
        }
    }
    for fact in case.step.facts(FactKind::Secret) {
        judge_secret(case, fact, url, is_local);
    }
    limits::judge_size(case, "request", &[case.step.intent.call.data]);
    judge_response_size(case);
    approvals::require(case, Gate::Http);
    request
}

fn judge_response_size(case: &mut StepAudit) {
    limits::judge_size(case, "response", &case.step.chunks.iter().map(|chunk| chunk.data).collect::<Vec<_>>());
}

/// Judges the host's request to the model. The model's URL needs no `local` entry.
pub(super) fn judge_exchange(case: &mut StepAudit) {
    let Some((_, url)) = read_request(case) else { return };
    let base = case.grants.model.as_ref().and_then(|model| Url::parse(&model.url).ok());
    if base.is_some_and(|base| base.origin() == url.origin() && hosts::path_matches(base.path(), &url)) {
        case.rule(Decision::Allowed, "it goes to the model's URL");
    } else {
        case.forbid("it does not go to the model's URL");
    }
    if case.effect == Effect::Happened {
        dialled(case, Some(&url));
        judge_response_size(case);
    }
    if case.step.facts(FactKind::Secret).next().is_some() {
        case.violate("a component's secret went to the model");
    }
}

fn read_request(case: &mut StepAudit) -> Option<(String, Url)> {
    let body = case.step.intent.call.target;
    let target = match case.effect {
        // A refused request needs no readable URL, so this raises no doubt.
        Effect::Refused => case.journal.read_text(body, 64 << 10).ok()?,
        _ => case.text(body, "the URL")?,
    };
    let (method, url) = split_target(&target);
    let url = Url::parse(url).ok();
    if url.is_none() && case.effect == Effect::Happened {
        case.doubt("the URL is not understood");
    }
    Some((method.into(), url?))
}

/// Returns the addresses that were dialled, and checks each against the URL's port and literal address.
fn dialled(case: &mut StepAudit, url: Option<&Url>) -> Vec<SocketAddr> {
    if case.step.facts(FactKind::Address).next().is_none() && !was_never_sent(case) {
        case.doubt("the address that was dialled is not recorded");
    }
    let mut addresses = Vec::new();
    for fact in case.step.facts(FactKind::Address) {
        let Some(text) = case.text(fact, "the address") else { continue };
        let Ok(address) = text.parse::<SocketAddr>() else {
            case.doubt("the address is not understood");
            continue;
        };
        let is_meant = |url: &Url| {
            url.port_or_known_default() == Some(address.port())
                && hosts::literal_address(url).is_none_or(|ip| ip.to_canonical() == address.ip().to_canonical())
        };
        if !url.is_none_or(is_meant) {
            case.violate(&format!("it dialled {address}, which is not what the URL says"));
        }
        addresses.push(address);
    }
    addresses
}

/// Whether the request failed before any address was dialled, as when the lookup failed.
fn was_never_sent(case: &StepAudit) -> bool {
    let has_response = !case.step.chunks.is_empty() || case.step.facts(FactKind::Head).next().is_some();
    let has_failed = case.step.answer().is_some_and(|answer| !answer.is_ok() && answer.http_status().is_none());
    has_failed && !has_response && NetworkStage::shown_by_failure(case.step) != Some(NetworkStage::Dialled)
}

fn judge_secret(case: &mut StepAudit, fact: Body, url: Option<&Url>, is_local: bool) {
    let Some(text) = case.text(fact, "the use of a secret") else { return };
    let Some((name, place)) = text.split_once(' ') else { return case.doubt("the use of a secret is not understood") };
    case.reached(Access::Secret, &text);
    let Some((index, secret)) = case.grants.secrets.iter().enumerate().find(|(_, secret)| secret.name == name) else {
        return case.violate(&format!("the secret {name} is not granted"));
    };
    if secret.place.to_string() != place {
        return case.violate(&format!("the secret {name} went in {place}, and is granted only in {}", secret.place));
    }
    let Some(url) = url else { return };
    if !secret.hosts.iter().any(|pattern| hosts::host_matches(pattern, url)) {
        case.violate(&format!("the secret {name} is not granted for this host"));
    } else if url.scheme() != "https" && !is_local {
        case.violate(&format!("the secret {name} went over plain HTTP to a host that is not `local`"));
    } else {
        case.allow(GrantKind::Secret, index);
        case.builder.report.needs.secret(secret, url);
    }
}
