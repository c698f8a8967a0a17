//! Judges the steps that are neither files nor requests.

use verbatim_format::{Gate, Kind, Op, Status, StoreAction};
use verbatim_inspect::view::View;

use super::case::{StepAudit, display_text};
use super::effect::Effect;
use super::report::{Access, Decision, GrantKind};
use super::report_builder::FindingKind;
use super::{approvals, limits};

pub(super) const HARNESS_ONLY: &str = "only the harness may use the model, the tools and the user";

/// Judges a run of the harness or a call of a tool.
pub(super) fn judge_instance(case: &mut StepAudit, is_loaded: bool) {
    limits::list_stop(case);
    if case.effect != Effect::Happened {
        return;
    }
    case.builder.report.calls += 1;
    if case.step.intent.call.op == Op::Tool {
        case.rule(Decision::Allowed, "the tool is part of the workload");
    }
    approvals::require(case, Gate::Call);
    if case.grants.approve.contains(&Gate::Load) && !is_loaded {
        case.violate("`approve` lists `load`, and it ran before anyone approved that");
    }
    limits::judge_instance(case);
}

pub(super) fn judge_model(case: &mut StepAudit) {
    match &case.grants.model {
        _ if matches!(case.effect, Effect::Refused | Effect::Failed) => {}
        None => case.forbid("no model is granted"),
        Some(model) => {
            if let Some(name) = case.text(case.step.intent.call.target, "the model's name") {
                case.reached(Access::Model, &name);
                if name == model.name {
                    case.allow(GrantKind::Model, 0);
                    case.builder.report.needs.model = Some(model.clone());
                } else {
                    case.forbid(&format!("the granted model is {}", model.name));
                }
            }
        }
    }
    let is_attempt = |child: u64| case.journal.outline(child).is_some_and(|child| child.kind == Kind::Exchange);
    if case.effect == Effect::Happened && !case.journal.children(Some(case.number())).into_iter().any(is_attempt) {
        case.doubt("the request that went to the model is not recorded");
    }
    limits::judge_size(case, "request", &[case.step.intent.call.data]);
    read_reply(case);
}

/// Reads a model's reply, and lists the tools in it that ran at the provider.
pub(super) fn read_reply(case: &mut StepAudit) {
    let Ok(answer) = View::new(case.journal).reply(case.step) else { return };
    for tool in answer.reply.provider_tools() {
        let step = Some(case.number());
        case.builder.add_finding(
            FindingKind::ProviderTool,
            step,
            &tool.name,
            "it ran at the provider, where no grant applies",
        );
    }
    case.model_answer = Some(answer.into());
}

pub(super) fn judge_store(case: &mut StepAudit, action: &StoreAction) {
    let target = case.step.intent.call.target;
    let name = match case.effect {
        Effect::Refused => Some(display_text(case.journal, target)),
        _ => case.text(target, "the store's name"),
    };
    let Some(name) = name else { return };
    if case.effect == Effect::Happened && *action != StoreAction::Open {
        case.reached(if action.changes() { Access::StoreWrite } else { Access::StoreRead }, &name);
        let value = if *action == StoreAction::Get { case.answer_data() } else { case.step.intent.call.data };
        limits::judge_size(case, "value", &[value]);
    }
    match case.grants.stores.iter().position(|store| *store == name) {
        None => case.forbid("`stores` does not list this store"),
        Some(_) if case.effect == Effect::Refused => {}
        Some(index) => {
            case.allow(GrantKind::Store, index);
            case.builder.report.needs.stores.insert(name);
        }
    }
}

/// Even a failure is a violation, because it means that the host tried instead of refusing.
pub(super) fn judge_never_granted(case: &mut StepAudit, reason: &str) {
    if case.effect == Effect::Failed { case.violate(reason) } else { case.forbid(reason) }
}

/// A component's placeholder is random. A process's is made from the secret's name.
fn is_placeholder(name: &str, value: &str) -> bool {
    if let Some(rest) = value.strip_prefix("sk-verbatim-placeholder-") {
        return rest == name.to_ascii_lowercase().replace('_', "-");
    }
    let digits = value.strip_prefix("verbatim-secret-").unwrap_or_default();
    !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
}

pub(super) fn judge_environment(case: &mut StepAudit) {
    if case.effect != Effect::Happened {
        return;
    }
    let variables: Vec<(String, String)> = case.json(case.answer_data(), "the environment").unwrap_or_default();
    variables.iter().for_each(|(name, value)| judge_variable(case, name, value));
}

pub(super) fn judge_variable(case: &mut StepAudit, name: &str, value: &str) {
    let is_secret = |grants: &verbatim_format::Grants| grants.secrets.iter().any(|secret| secret.name == name);
    // A placeholder gives no access by itself, so another spec need not offer one that was never used.
    if is_placeholder(name, value) && (is_secret(case.grants) || is_secret(case.declared)) {
        return;
    }
    case.reached(Access::Env, name);
    match case.grants.env.iter().position(|(granted, its_value)| granted == name && its_value == value) {
        Some(index) => {
            case.allow(GrantKind::Env, index);
            case.builder.report.needs.env.insert(name.into(), value.into());
        }
        None if is_secret(case.grants) => case.violate(&format!("it was given {name} itself, not a placeholder")),
        None => case.violate(&format!("`env` does not grant {name} with the value that it was given")),
    }
}

/// Being offered a folder does not count as using it, so another spec need not offer the same folders.
pub(super) fn judge_folders(case: &mut StepAudit) {
    if case.step.answer().is_none_or(|answer| answer.status != Status::Ok && answer.data.is_empty()) {
        return;
    }
    let Some(offered) = case.json::<Vec<String>>(case.answer_data(), "the list of folders") else { return };
    let declared: Vec<_> = case.declared.folders.iter().map(|folder| &folder.at).collect();
    match offered.iter().find(|at| !declared.contains(at)) {
        Some(at) if !case.is_against_spec => case.violate(&format!("it was offered {at}, which is not granted")),
        // The order matters, because it decides which handle is which folder.
        _ if !offered.iter().eq(declared) => case.doubt("the folders that it was offered are not those declared"),
        _ => {}
    }
}
